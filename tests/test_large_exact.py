"""The shortcuts of a large exact search: local curves, plain subtrees and skipping."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import bayesift as bs
from bayesift.search.enumeration import tree_task

EXACT = {"method": "exact", "errors": "normal"}


def diffuse_table(seed, n=80, p=23):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))
    y = X @ rng.normal(0, 0.1, p) + rng.standard_normal(n)
    return pd.DataFrame(X).add_prefix("x").assign(y=y, f=rng.choice(list("abc"), n))


def without_shortcuts(monkeypatch, *args, **options):
    with monkeypatch.context() as patch:
        patch.setattr(tree_task, "SKIP_FROM", 99)
        return bs.select(*args, **options)


def test_orthogonal_columns_enter_independently():
    rng, n, p, sd = np.random.default_rng(0), 100, 26, 0.3
    X = np.linalg.qr(np.c_[np.ones(n), rng.standard_normal((n, p))])[0][:, 1:] * np.sqrt(n)
    y = X @ rng.normal(0, 0.15, p) + rng.standard_normal(n)
    fit = bs.select(X, y, prior=bs.Normal(sd=sd, noise_sd=1), model_prior="uniform", **EXACT)
    variance = 1 / (n + sd**-2)
    mean = variance * X.T @ y
    inclusion = expit(np.log(variance / sd**2) / 2 + mean**2 / variance / 2)
    assert_allclose(fit.inclusion, inclusion, 0, 1e-8)
    summary = fit.summary()[1:]
    assert_allclose(summary["mean"], inclusion * mean, 0, 1e-8)
    assert_allclose(
        summary["sd"] ** 2 + summary["mean"] ** 2, inclusion * (variance + mean**2), 1e-7
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ . - f", {"prior": "unit", "model_prior": "uniform"}),
        ("y ~ . - x22", {"prior": "zellner-siow"}),
        ("y ~ . - f", {"model_prior": bs.Bernoulli({"x0": 0.9, "x2": 0.05, "x9": 0.3})}),
        ("y ~ . - f - x21 - x22 + x0:x1 + x2:x3", {"max_size": 14}),
    ],
)
def test_shortcuts_agree_with_the_tables(formula, options, monkeypatch):
    table = diffuse_table(1)
    monkeypatch.setattr(tree_task, "tolerance", lambda terms: 3e-8)  # that of the largest searches
    fit = bs.select(formula, table, **options, **EXACT)
    full = without_shortcuts(monkeypatch, formula, table, **options, **EXACT)
    assert 0 < np.abs(fit.inclusion - full.inclusion).max() < 6e-8
    assert_allclose(fit.summary()[["mean", "sd"]], full.summary()[["mean", "sd"]], 1e-6, 1e-8)
    pd.testing.assert_frame_equal(fit.top_models(200), full.top_models(200), rtol=1e-6)


@pytest.mark.parametrize("prior", ["unit", "zellner-siow", bs.Normal(sd=1, noise_sd=1)])
def test_the_error_stays_within_a_tolerance_that_is_loose_enough_to_show(prior, monkeypatch):
    monkeypatch.setattr(tree_task, "tolerance", lambda terms: 1e-2)
    for seed in range(3):
        table = diffuse_table(seed, n=400, p=21).drop(columns="f")
        fit = bs.select(table, "y", prior=prior, **EXACT)
        full = without_shortcuts(monkeypatch, table, "y", prior=prior, **EXACT)
        assert 1e-9 < np.abs(fit.inclusion - full.inclusion).max() < 2e-2


def test_a_bound_never_points_the_wrong_way(monkeypatch):
    table = diffuse_table(0, p=22).drop(columns="f")
    options = {"model_prior": bs.Bernoulli(1e-15), **EXACT}
    shown = bs.select(table, "y", **options).term_summary()["log_bayes_factor"]
    truth = without_shortcuts(monkeypatch, table, "y", **options).term_summary()["log_bayes_factor"]
    assert (shown.isna() | (shown / truth).between(0, 1.001)).all()
