"""Inputs on which arithmetic goes wrong, and inputs that have no answer."""

from itertools import product

import mpmath
import numpy as np
import pandas as pd
import pytest
from brute_force import brute_force
from conftest import random_table
from numpy.testing import assert_allclose
from scipy.special import comb, softmax

import bayesift as bs


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.assign(x1=t["x1"] * 1e-5, x2=t["x2"] * 1e9, y=t["y"] * 1e-7),
        lambda t: t.assign(x1=t["x1"] + 1e8),
        lambda t: t.assign(y=t["y"] + 1e8),
        lambda t: t.iloc[::-1, ::-1],
    ],
)
@pytest.mark.parametrize("prior", ["zellner-siow", "normal"])
def test_units_and_order_do_not_matter(cement, change, prior):
    plain, changed = (bs.select("y ~ .", t, prior=prior) for t in (cement, change(cement)))
    assert_allclose(changed.inclusion[plain.inclusion.index], plain.inclusion, 0, 1e-8)


@pytest.mark.parametrize("heredity", [True, False])
@pytest.mark.parametrize("prior", ["zellner-siow", bs.Normal(), bs.Normal(intercept_sd=3)], ids=str)
@pytest.mark.parametrize("formula", ["y ~ x0 * f0 + f0 * f1", "y ~ 0 + f0 + x0 + f1"])
def test_the_reference_level_does_not_matter(formula, prior, heredity):
    table = random_table(1, n=80, numbers=1, factors=(3, 4))
    other = table.replace({"f0": {"a": "z"}, "f1": {"c": "A"}})
    fits = [bs.select(formula, t, prior=prior, heredity=heredity) for t in (table, other)]
    assert_allclose(fits[0].inclusion, fits[1].inclusion, 0, 1e-9)
    assert_allclose(fits[0].predict(table), fits[1].predict(other), 0, 1e-9)


def precise_inclusion(X, y):
    """Zellner–Siow and beta-binomial, with each r from 60-digit arithmetic."""
    with mpmath.workdps(60):
        Z = mpmath.matrix(np.column_stack([np.ones(len(y)), X, y]).tolist())
        gram, (n, p) = Z.T * Z, X.shape

        def det(kept):
            return mpmath.det(mpmath.matrix([[gram[a, b] for a in kept] for b in kept]))

        models, logs = np.array(list(product([0, 1], repeat=p))), []
        for model in models:
            own = [0, *(np.flatnonzero(model) + 1).tolist()]
            r = float(det([*own, p + 1]) / det(own) / (det([0, p + 1]) / det([0])))
            g, k = np.exp(np.arange(-20, 90, 0.05)), model.sum()
            log = (
                (n - 1 - k) / 2 * np.log1p(g)
                - (n - 1) / 2 * np.log1p(g * r)
                - np.log(g) / 2
                - n / 2 / g
            )
            logs.append(np.logaddexp.reduce(log) - np.log(comb(p, k)))
    return softmax(logs) @ models


def ill_conditioned(kind, n=60):
    rng = np.random.default_rng(3)
    X, noise = rng.standard_normal((n, 7)), rng.standard_normal(n)
    if kind == "cubic":
        year = 2010.0 + np.arange(n) % 11
        X[:, :3] = year[:, None] ** [1, 2, 3]
        return X, 0.01 * (year - 2015) ** 3 + 0.3 * X[:, 4] + 0.3 * noise
    if kind == "close fit":
        return X, X[:, 5] + X[:, 6] + 1.4e-5 * (noise + 0.3 * X[:, 0])
    X[:, 3] = X[:, 2] + 1e-6 * X[:, 3]
    return X, 1e6 * (X[:, 3] - X[:, 2]) * 0.5 + 0.3 * X[:, 0] + noise


@pytest.mark.parametrize("kind", ["close fit", "collinear", "cubic"])
def test_ill_conditioned_designs_match_high_precision(kind):
    X, y = ill_conditioned(kind)
    truth, fit = precise_inclusion(X, y), bs.select(X, y)
    assert_allclose(fit.inclusion, truth, 0, 1e-6)
    assert_allclose(bs.select(X, y, method="mcmc").inclusion, truth, 0, 0.02)
    draws = fit.draws(20_000)
    likely = fit.summary()["inclusion"] > 0.2
    assert_allclose(fit.summary()["sd"][likely], draws.std()[likely], 0.1)
    means = np.column_stack([np.ones(3), X[:3]]) @ draws.to_numpy().T
    assert_allclose(fit.predict_interval(X[:3], kind="mean")["sd"], means.std(axis=1), 0.05)


@pytest.mark.parametrize("method", ["exact", "mcmc"])
def test_collinear_columns_share_the_credit(method):
    table = random_table(2, n=50, numbers=4, factors=(3,), strength=1).drop(columns="w")
    table = pd.get_dummies(table, dtype=float).assign(
        copy=table["x1"] * 2, total=table["x0"] + table["x2"]
    )
    fit = bs.select("y ~ .", table, method=method)
    truth = brute_force(table, list(fit.inclusion.index))
    assert_allclose(fit.inclusion, truth.inclusion, 0, 1e-9 if method == "exact" else 0.02)
    [note] = fit.notes
    assert all(f"'{name}'" in note for name in ["x1", "copy", "total", "f0_a", "f0_c"])
    assert "'x3'" not in note


def test_copies_in_a_wide_table_are_noted():
    rng = np.random.default_rng(4)
    X = rng.standard_normal((40, 600))
    X[:, 500] = 1 - 3 * X[:, 2]
    fit = bs.select(X, 2 * X[:, 2] + rng.standard_normal(40))
    assert_allclose(fit.inclusion[["x2", "x500"]], 0.5, 0, 0.02)
    assert fit.selected() == ["x2"]
    assert "'x2' and 'x500' are copies" in fit.notes[-1]


def test_constant_empty_and_collinear_columns_are_left_out(cement):
    table = cement.assign(flat=0.1 + 0.2, one="a", empty=np.nan, twice=2 * cement["x1"])
    table.loc[::2, "flat"] = 0.3
    fit, plain = (bs.select("y ~ .", t, always="x1") for t in (table, cement))
    assert_allclose(fit.inclusion, [*plain.inclusion, 0, 0, 0, 0])
    assert all(f"'{name}'" in " ".join(fit.notes) for name in ["flat", "one", "empty", "twice"])
    assert_allclose(fit.predict(cement), plain.predict(cement))


def test_an_empty_cell_does_not_rule_out_the_interaction():
    table = random_table(5, n=120, numbers=0, factors=(3, 3))
    table = table[(table["f0"] != "c") | (table["f1"] != "c")]
    table["y"] += 3 * ((table["f0"] == "b") & (table["f1"] == "b"))
    assert bs.select("y ~ f0 * f1", table).inclusion["f0:f1"] > 0.99


@pytest.mark.parametrize("p", [6, 80, 900])
def test_a_leak_is_named(p):
    X = np.random.default_rng(6).standard_normal((50, p))
    with pytest.raises(bs.BayesiftError, match="exact function of 'x1' and 'x4', "):
        bs.select(X, X[:, 1] - 2 * X[:, 4] + 7)


def test_outcomes_without_noise(cement):
    with pytest.raises(bs.BayesiftError, match="'y' is constant"):
        bs.select("y ~ .", cement.assign(y=0.1))
    with pytest.raises(bs.BayesiftError, match="exact function of 'x1'"):
        bs.select("y ~ .", cement.assign(y=cement["x1"] / 3), always="x1")
    assert (
        "'close' alone explains"
        in bs.select("y ~ .", cement.assign(close=cement["y"].round())).notes[0]
    )


@pytest.mark.parametrize(("n", "p"), [(14, 15), (30, 1), (4, 6), (3, 2), (8, 60), (10, 0)])
@pytest.mark.parametrize("method", ["auto", "mcmc"])
def test_every_method_works_at_awkward_sizes(n, p, method):
    rng = np.random.default_rng(n)
    X, y = rng.standard_normal((n, p)), rng.standard_normal(n)
    fit = bs.select(X, y, method=method, tolerance=0.02)
    summary, interval = fit.summary(), fit.predict_interval(X)
    assert np.isfinite(summary[["lower", "upper"]]).all().all()
    assert np.isfinite(summary["sd"]).all() == (n > 3)
    assert ((interval["lower"] < interval["mean"]) & (interval["mean"] < interval["upper"])).all()
    assert np.isfinite(fit.log_score(X, y)).all()
    assert fit.size_posterior.sum() == pytest.approx(1)
    assert fit.size_posterior[n - 1 :].sum() == 0
    assert fit.draws(3).shape == (3, p + 1)
    assert len(fit.credible_sets()) <= len(fit.jointness()) <= p
    assert "What predicts y?" in str(fit)


def test_overwhelming_evidence_keeps_its_bayes_factor():
    x = np.random.default_rng(7).standard_normal((3000, 2))
    fit, r2 = bs.select(x[:, :1], x.sum(axis=1)), np.corrcoef(x[:, 0], x.sum(axis=1))[0, 1] ** 2
    expected = bs.ZellnerSiow().log_bayes_factor(n=3000, k=1, r2=r2)
    assert fit.term_summary()["log_bayes_factor"]["x0"] == pytest.approx(expected, abs=1e-8)


def test_rare_terms_have_a_conditional_summary():
    rng = np.random.default_rng(8)
    X = rng.standard_normal((2000, 40))
    y = X[:, 0] + rng.standard_normal(2000)
    given = bs.select(X, y, prior="zellner-siow", model_prior=bs.Bernoulli(1e-4))
    given = given.summary(conditional=True)
    alone = bs.regress(X[:, [0, 9]], y, prior="zellner-siow").summary().iloc[2]
    assert_allclose(given.loc["x9", alone.index], alone, 0, 0.02 * alone["sd"] + 1e-3)
    assert not given.isna().any().any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "zelner-siow"}, "Did you mean 'zellner-siow'"),
        ({"prior": "g=lots"}, "needs a number"),
        ({"prior": "reference"}, "improper"),
        ({"prior": bs.ZellnerSiow}, "prior must be like"),
        ({"prior": bs.GPrior(mean=1)}, "is for regress"),
        ({"prior": bs.NormalInverseGamma(0, 1, 1, 1)}, "Use it with regress"),
        ({"prior": bs.Normal(sd={"x9": 1})}, "no selectable term 'x9'"),
        ({"model_prior": "unifrom"}, "Did you mean 'uniform'"),
        ({"model_prior": bs.Bernoulli(expected_size=4)}, "less than the 4 terms"),
        ({"model_prior": bs.SizePrior([0, 0, 1]), "max_size": 1}, "no weight"),
        ({"always": ["x11"]}, "Did you mean 'x1'"),
        ({"groups": {"a": ["x1", "x2"], "b": ["x2"]}}, "in two groups"),
        ({"max_size": -1}, "max_size must be a whole number"),
        ({"method": "exakt"}, "Did you mean 'exact'"),
        ({"family": "gausian"}, "Did you mean 'gaussian'"),
        ({"max_sise": 2}, "Did you mean 'max_size'"),
        ({"tolerance": 0}, "tolerance must be"),
        ({"threads": 0}, "threads must be"),
        ({"weights": -np.ones(13)}, "0 or more"),
        ({"weights": np.ones(3)}, "one value for each"),
    ],
)
def test_bad_options_are_named(cement, options, message):
    with pytest.raises(bs.BayesiftError, match=message):
        bs.select("y ~ .", cement, **options)


def test_information_criteria_need_a_largest_size_on_a_wide_table(uscrime):
    with pytest.raises(bs.BayesiftError, match="Set a max_size"):
        bs.select("y ~ .", uscrime[:14], prior="bic")
    assert bs.select("y ~ .", uscrime[:14], prior="bic", max_size=4).size_posterior[5:].sum() == 0


def test_the_callers_array_can_change_after_the_fit():
    rng = np.random.default_rng(9)
    X, y = rng.standard_normal((30, 600)), rng.standard_normal(30)
    expected = bs.select(X, y, tolerance=0.05).summary()
    fit = bs.select(X, y, tolerance=0.05)
    X[:] = 0
    pd.testing.assert_frame_equal(fit.summary(), expected)


def test_a_factor_of_one_level_is_a_constant_under_a_normal_prior():
    table = random_table(3).assign(label="a", one=1.0)
    label, one = (bs.select(f"y ~ 0 + x0 + {c}", table, prior="normal") for c in ("label", "one"))
    assert_allclose(label.summary(), one.summary())


def test_a_term_too_wide_for_any_model_is_noted():
    fit = bs.select("y ~ g", pd.DataFrame({"g": list("abcdef"), "y": [1, 2, 3, 50, 60, 70]}))
    assert fit.notes == ["Never in a model, since the rows are too few for it: 'g'."]


@pytest.mark.parametrize("prior", ["zellner-siow", "normal"])
def test_the_zero_of_a_crossed_number_does_not_matter(prior):
    table = random_table(10, n=120, numbers=3)
    moved = table.assign(x0=table["x0"] + 1e4, x1=table["x1"] + 100)
    fits = [bs.select("y ~ x0 * f0 + x1 * x2", t, prior=prior) for t in (table, moved)]
    assert_allclose(fits[0].inclusion, fits[1].inclusion, 0, 1e-7)
