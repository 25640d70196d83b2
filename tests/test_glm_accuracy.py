"""Laplace's approximation against importance sampling, and what must leave its answers alone."""

import importance_sampling
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import bayesift as bs
from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.glm.laplace import LaplaceMarginal


def binary(seed, n, slopes, p=4):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    return X, 1.0 * (rng.random(n) < expit(X[:, : len(slopes)] @ slopes))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_ordinary_tables(family, seed):
    X, y = binary(seed, 120, [0.6, 0.3], p=3)
    if family == "poisson":
        y = np.random.default_rng(seed + 9).poisson(np.exp(X[:, :2] @ [0.3, 0.15]))
    fit = bs.select(X, y, family=family, prior="zellner-siow")
    assert_allclose(fit.inclusion, importance_sampling.inclusion(X, y, family, 0, 30_000), 0, 0.01)


@pytest.mark.parametrize("seed", range(6))
def test_near_separation(seed):
    X, y = binary(seed, 60, [3, 3], p=5)
    assert_allclose(bs.select(X, y).inclusion, importance_sampling.inclusion(X, y, sure=2), 0, 0.05)


def test_junk_columns_cause_no_jump():
    """Each pair of sizes straddles the point where all columns together separate the outcome."""
    X, y = binary(0, 50, [2, 2], p=40)
    odds = [
        bs.select(X[:, :p], y, max_size=2, prior="zellner-siow").model(["x0", "x1"])
        for p in (2, 8, 20, 40)
    ]
    assert_allclose([model.log_bayes_factor for model in odds], odds[0].log_bayes_factor, 0, 0.01)


def test_the_names_of_levels_change_nothing():
    X, y = binary(1, 90, [1.0])
    table = pd.DataFrame(X).add_prefix("x").assign(g=list("abc") * 30)
    table["y"] = y * (table.g != "a")
    renamed = table.replace({"g": {"a": "z"}})
    assert_allclose(bs.select(table, "y").inclusion, bs.select(renamed, "y").inclusion, 0, 1e-4)


def test_cutting_exposure_into_more_rows_changes_nothing():
    rng = np.random.default_rng(2)
    X = rng.standard_normal((80, 4))
    pieces = rng.poisson(np.exp(X[:, :1] * 0.3) / 12, (80, 12))
    whole = bs.select(X, pieces.sum(axis=1), family="poisson", offset=np.full(80, np.log(12)))
    cut = bs.select(X.repeat(12, axis=0), pieces.ravel(), family="poisson")
    assert_allclose(cut.inclusion, whole.inclusion, 0, 1e-5)
    assert_allclose(cut.summary()["mean"], whole.summary()["mean"], 0, 1e-3)


@pytest.mark.parametrize("prior", ["zellner-siow", "bic", "normal"])
def test_skipping_models_changes_nothing(prior, monkeypatch):
    X, y = binary(3, 1500, [1, -0.8, 0.6, 0.15], p=13)
    counts = []
    results = LaplaceMarginal.results

    def counting(self, columns):
        counts[-1] += len(columns)
        return results(self, columns)

    def inclusion():
        counts.append(0)
        return bs.select(X, y, prior=prior, threads=1, method="exact").inclusion

    monkeypatch.setattr(LaplaceMarginal, "results", counting)
    skipping = inclusion()
    monkeypatch.setattr(LaplaceMarginal, "bounds_without", MarginalLikelihood.bounds_without)
    assert_allclose(skipping, inclusion(), 0, 1e-5)
    assert counts[0] < counts[1] / 3


@pytest.mark.parametrize("rate", [1e5, 1e7, 1e10, 1e14])
@pytest.mark.parametrize("levels", ["abc", "cab"])
def test_an_empty_group_in_the_base_beside_huge_counts(rate, levels):
    rng, means = np.random.default_rng(4), rate * np.tile([0, 1, 2], 10)
    table = pd.DataFrame({"g": list(levels) * 10, "h": rng.choice(["u", "v"], 30)})
    fit = bs.select("y ~ g * h", table.assign(y=rng.poisson(means)), always="g", family="poisson")
    assert_allclose(fit.predict(table), means, 0.01, 1 + 1e-12 * rate)
