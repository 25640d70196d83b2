"""The samplers of generalised linear models against enumeration."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayesift as bs
from bayesift.search.sampling import informed, surrogate

pytestmark = pytest.mark.filterwarnings("ignore::bayesift.BayesiftWarning")


def table(rows=150, columns=10, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    data = pd.DataFrame(X).add_prefix("x")
    data["site"] = rng.choice(list("abcd"), rows)
    eta = X[:, :4] @ [0.6, 0.3, 0.2, -0.3] + 0.5 * (data.site == "b")
    data["case"] = rng.random(rows) < expit(2 * eta)
    data["side"] = X[:, 0] + X[:, 1] > 0
    data["count"] = rng.poisson(np.exp(eta))
    data["spread"] = rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, rows))
    data["huge"] = rng.poisson(1e10 * np.exp(eta))
    return data


TERMS = " + ".join(f"x{j}" for j in range(10)) + " + site"
CASES = {
    "binary": (f"case ~ {TERMS}", {}),
    "separated": (f"side ~ {TERMS}", {}),
    "poisson": (f"count ~ {TERMS}", {"family": "poisson"}),
    "huge counts": (f"huge ~ {TERMS}", {"family": "poisson"}),
    "open dispersion": ("spread ~ x0 + x1 + x2 + x3 + x4 + site", {"family": "negative-binomial"}),
    "heredity": ("case ~ (x0 + x1 + x2 + site)^2", {}),
    "largest size": (f"case ~ {TERMS}", {"max_size": 2}),
    "kept term": (f"case ~ {TERMS}", {"always": ["x1"]}),
    "criterion": (f"case ~ {TERMS}", {"prior": "bic"}),
    "normal prior": (f"case ~ {TERMS}", {"prior": bs.Normal(sd=1)}),
    "global g": ("case ~ x0 + x1 + x2 + x3 + x4 + site", {"prior": "eb-global"}),
}


def assert_agrees(formula, data, **options):
    exact = bs.select(formula, data, method="exact", **options)
    sampled = bs.select(formula, data, method="mcmc", tolerance=0.01, **options)
    assert sampled.converged
    miss = (sampled.inclusion - exact.inclusion).abs()
    assert (miss < 5 * sampled.inclusion_error + 0.002).all()
    assert miss.max() < 0.03
    best = [fit.top_models(1).log_bayes_factor.iloc[0] for fit in (sampled, exact)]
    assert best[0] == pytest.approx(best[1], abs=0.02)


@pytest.mark.parametrize("case", CASES)
def test_sampling_agrees_with_enumeration(case):
    formula, options = CASES[case]
    assert_agrees(formula, table(), **options)


@pytest.mark.parametrize("case", ["binary", "separated", "heredity", "largest size", "criterion"])
def test_the_informed_chain_is_right_without_the_surrogate(case, monkeypatch):
    monkeypatch.setattr(surrogate, "_LEAST_EFFICIENCY", 2)
    formula, options = CASES[case]
    assert_agrees(formula, table(seed=1), **options)


@pytest.mark.parametrize("efficiency", [0, 2])
def test_a_wide_table_is_scanned_in_parts(efficiency, monkeypatch):
    monkeypatch.setattr(surrogate, "_LEAST_EFFICIENCY", efficiency)
    rng = np.random.default_rng(2)
    X = rng.normal(size=(60, informed.ALL_ACTIVE_UP_TO + 30))
    X[:, 1] = X[:, 0] + 0.3 * X[:, 1]
    assert_agrees(X, rng.random(60) < expit(2 * X[:, 0]), max_size=2)


def test_threads_change_no_digit():
    formula, _ = CASES["separated"]
    one, two = (bs.select(formula, table(), method="mcmc", threads=count) for count in (1, 2))
    pd.testing.assert_series_equal(one.inclusion, two.inclusion, check_exact=True)
