"""Terms that share a direction are scored at their joint rank."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from brute_force import beta_binomial, columns_of, g_atoms, staged_prior
from scipy.special import logsumexp, softmax

import bayesift as bs

pytestmark = pytest.mark.filterwarnings("error")


def houses(seed=0, n=240, none="none"):
    """Three factors and a 0/1 column say that there is no basement. Zones lie within regions."""
    rng = np.random.default_rng(seed)
    has, zone = rng.random(n) > 0.15, rng.integers(4, size=n)
    table = pd.DataFrame(
        {
            "quality": np.where(has, rng.choice(["good", "poor"], n), none),
            "finish": np.where(has, rng.choice(["done", "rough"], n), none),
            "light": np.where(has, rng.choice(["dim", "fair", "sunny"], n), none),
            "has": has * 1.0,
            "zone": np.array(list("pqrs"))[zone],
            "region": np.where(zone < 2, "east", "west"),
            "x": rng.normal(size=n),
            "z": rng.normal(size=n),
        }
    )
    table["side"] = np.where(zone == 3, "c", rng.choice(["a", "b"], n))
    eta = 0.6 * (table.quality == "good") + 0.5 * (table.finish == "done") + 0.3 * has
    eta += 0.3 * (zone == 1) + 0.3 * table.x * (zone < 2) + 0.3 * (table.light == "dim") - 0.5
    table["y"] = eta + rng.normal(size=n)
    table["event"] = (2 * eta + rng.logistic(size=n) > 0.5) * 1
    table["count"] = rng.poisson(np.exp(0.7 * eta))
    return table


def by_column_space(table, terms, always=(), heredity=True):
    """Inclusion, and the mean of the fitted values, from each model's projection and its rank."""
    blocks = {term: columns_of(table, term).to_numpy() for term in [*always, *terms]}
    n, y = len(table), table.y.to_numpy()

    def fit(model):
        X = np.column_stack([np.ones(n), *(blocks[term] for term in [*always, *model])])
        beta, _, rank, _ = np.linalg.lstsq(X, y, rcond=1e-9)
        return rank, X @ beta

    fits = {
        (model := tuple(np.compress(held, terms).tolist())): fit(model)
        for held in product([False, True], repeat=len(terms))
    }
    (k0, base), logs, means = fits[()], [], []
    for model, (rank, fitted) in fits.items():
        log_prior = beta_binomial(terms, model)
        if heredity:
            log_prior = staged_prior(model, terms, always, beta_binomial)
        for term in model:
            is_parent = any({*term.split(":")} < {*other.split(":")} for other in model)
            if fits[tuple(t for t in model if t != term)][0] == rank and not is_parent:
                log_prior = -np.inf
        k, r = rank - k0, np.sum((y - fitted) ** 2) / np.sum((y - base) ** 2)
        g, given_g = g_atoms("zellner-siow", n, k, k0, r)
        given_g = given_g + (n - rank) / 2 * np.log1p(g) - (n - k0) / 2 * np.log1p(g * r)
        logs.append(log_prior + logsumexp(given_g))
        means.append(base + softmax(given_g) @ (g / (1 + g)) * (fitted - base))
    holds = np.array([[term in model for term in terms] for model in fits])
    return pd.Series(softmax(logs) @ holds, terms), softmax(logs) @ means


def select(terms, table, outcome="y", **options):
    options = {"prior": "zellner-siow", "model_prior": "beta-binomial", "threads": 1} | options
    return bs.select(f"{outcome} ~ {' + '.join(terms)}", table, **options)


CASES = {
    "shared level": (["quality", "finish", "light", "has", "x", "z", "zone"], ()),
    "always": (["quality", "finish", "x"], ("light",)),
    "nested": (["zone", "region", "side", "x", "region:x", "finish"], ()),
    "empty cells": (["quality", "finish", "quality:finish", "light", "zone", "side"], ()),
}


@pytest.mark.parametrize(  # "absent" is the reference level.
    ("case", "none"), [("shared level", "none"), *((case, "absent") for case in CASES)]
)
def test_a_model_is_its_column_space(case, none):
    table, (terms, always) = houses(none=none), CASES[case]
    inclusion, fitted = by_column_space(table, terms, always)
    for order in terms, terms[::-1]:
        exact = select([*order, *always], table, always=always)
        assert np.allclose(exact.inclusion[terms], inclusion, atol=1e-7)
        assert np.allclose(exact.predict(table), fitted, atol=1e-7)
    sampled = select([*terms, *always], table, always=always, method="mcmc")
    assert np.allclose(sampled.inclusion[terms], inclusion, atol=0.02)
    assert np.allclose(sampled.predict(table), fitted, atol=0.03)


def test_the_exact_moments_are_those_of_the_mixture():
    fit = select(CASES["shared level"][0], houses())
    posterior = fit._record.posterior
    summary, draws = fit.summary()[1:], posterior.draw(40_000, np.random.default_rng(0))[:, 1:]
    assert np.allclose(summary["mean"], draws.mean(axis=0), atol=0.01)
    assert np.allclose(summary["sd"], draws.std(axis=0), atol=0.01)
    assert np.allclose(summary["inclusion"], (draws != 0).mean(axis=0), atol=0.01)


@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ("event", {}),
        ("count", {"family": "poisson", "errors": "robust"}),
        ("y", {"errors": "robust"}),
    ],
)
def test_neither_order_nor_reference_level_nor_search_matters(outcome, options):
    terms = ["quality", "finish", "light", "has", "x"]
    fit = select(terms, houses(n=500), outcome, **options)
    assert fit.inclusion[["quality", "finish"]].sum() > 1.2
    other = select(terms[::-1], houses(n=500, none="absent"), outcome, **options)
    assert np.allclose(other.inclusion[terms], fit.inclusion, atol=0.01)
    sampled = select(terms, houses(n=500), outcome, method="mcmc", **options)
    assert np.allclose(sampled.inclusion, fit.inclusion, atol=0.025)


@pytest.mark.parametrize(
    ("outcome", "family"), [("y", None), ("event", None), ("count", "poisson")]
)
def test_a_model_has_the_bayes_factor_of_its_independent_columns(outcome, family):
    table, options = houses(), {"family": family, "prior": "zellner-siow"}
    table = table.assign(good=(table.quality == "good") * 1, done=(table.finish == "done") * 1)
    by_hand = bs.regress(f"{outcome} ~ has + good + done", table, **options)
    whole = bs.regress(f"{outcome} ~ quality + finish + has", table, **options)
    chosen = select(["quality", "finish"], table, outcome, family=family).model(
        ["quality", "finish"]
    )
    groups = {"basement": ["quality", "finish"]}
    grouped = select(["quality", "finish"], table, outcome, family=family, groups=groups)
    for fit in whole, chosen, grouped.model(["basement"]):
        assert fit.log_bayes_factor == pytest.approx(by_hand.log_bayes_factor, abs=1e-4)
        assert np.allclose(fit.predict(table), by_hand.predict(table), atol=0.02)
    assert "already hold it: 'finish[none]' and 'has'." in whole.notes[-1]


def test_twin_factors_share_the_credit():
    table = houses(n=600).assign(twin=lambda table: table.quality.str[::-1])
    for method, atol in ("exact", 1e-9), ("mcmc", 0.03):
        inclusion = select(["quality", "twin", "finish"], table, method=method).inclusion
        assert np.allclose(inclusion, [0.5, 0.5, 1], atol=max(atol, 0.01))
        assert inclusion["quality"] == pytest.approx(inclusion["twin"], abs=atol)


@pytest.mark.parametrize(("factors", "none"), [(4, "none"), (52, "absent")])
def test_factors_share_a_level_in_a_wide_table(factors, none):
    rng = np.random.default_rng(0)
    has = rng.random(100) > 0.2
    table = pd.DataFrame(rng.normal(size=(100, 110))).add_prefix("x")
    for j in range(factors):
        table[f"f{j}"] = np.where(has, rng.choice(["b", "c"], 100), none)
    table["y"] = 2.0 * (table[["f0", "f1", "f2"]] == "b").sum(axis=1) + rng.normal(size=100)
    fit = select(["."], table.copy(), errors="normal", max_size=4, tolerance=0.05)
    assert fit.selected() == ["f0", "f1", "f2"]


def test_a_stored_fit_knows_what_its_terms_share(tmp_path):
    fit = select(["quality", "finish", "x"], houses())
    assert "'quality' and 'finish' overlap" in fit.notes[0]
    fit.save(tmp_path / "fit")
    first, second = (f.model(["quality", "finish"]) for f in (fit, bs.load(tmp_path / "fit")))
    assert second.log_bayes_factor == pytest.approx(first.log_bayes_factor)
