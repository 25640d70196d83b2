"""Stand-ins, credible sets, jointness and the other summaries that a selection is defended with."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from brute_force import brute_force, uniform
from conftest import random_table
from scipy.special import expit

import bayesift as bs

METHODS = pytest.mark.parametrize("method", ["exact", "mcmc"])


def select(*data, **options):
    return bs.select(*data, threads=1, **{"tolerance": 0.02, **options})


def from_the_prior(seed, blocks=4, width=3, n=60, share=0.2, **options):
    """A fit to correlated blocks, and the true terms, drawn from the very prior that it assumes."""
    rng = np.random.default_rng(seed)
    spread = np.repeat(rng.choice([0.1, 0.25, 0.5], blocks), width)
    X = rng.standard_normal((n, blocks)).repeat(width, axis=1)
    X += spread * rng.standard_normal(X.shape)
    true = np.flatnonzero(rng.random(blocks * width) < share)
    basis = np.linalg.qr(X[:, true] - X[:, true].mean(axis=0))[0]
    y = basis @ rng.normal(0, np.sqrt(n), len(true)) + rng.standard_normal(n)
    fit = select(
        X, y, prior=bs.GPrior("unit"), model_prior=bs.Bernoulli(share), errors="normal", **options
    )
    return fit, {f"x{j}" for j in true}


def rates(fits):
    """Whether each credible set holds a true term, its size, and each list's false share."""
    sets = [(terms, true) for fit, true in fits for terms in fit.credible_sets()["terms"]]
    lists = [({*fit.selected(fdr=0.1)}, true) for fit, true in fits]
    return (
        np.array([bool(true & {*terms}) for terms, true in sets]),
        np.array([len(terms) for terms, _ in sets]),
        np.array([len(chosen - true) / len(chosen) for chosen, true in lists if chosen]),
    )


def test_sets_and_lists_keep_their_promises_under_the_prior():
    holds, sizes, false = rates([from_the_prior(seed) for seed in range(300)])
    assert (sizes > 1).sum() > 100
    assert holds.mean() >= 0.93
    assert holds[sizes > 1].mean() >= 0.93
    assert len(false) > 100
    assert false.mean() <= 0.1


def blocks_table(seed, n=70):
    rng = np.random.default_rng(seed)
    hidden = rng.standard_normal((n, 3))
    X = hidden[:, [0, 0, 0, 1, 1, 1, 2, 2]] + 0.2 * rng.standard_normal((n, 8))
    y = X[:, 1] + 0.6 * X[:, 3] + 0.3 * X[:, 7] + rng.standard_normal(n)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


@pytest.mark.parametrize("level", [0.8, 0.95])
@pytest.mark.parametrize("seed", range(4))
def test_credible_sets_against_brute_force(seed, level):
    table = blocks_table(seed)
    terms = list(table.columns[:-1])
    models, correlation = brute_force(table, terms, prior=70).models, table.corr().abs()

    def any_in(members):
        return sum(p for model, p in models.items() if {*model} & {*members})

    def purity(members):
        return correlation.loc[list(members), list(members)].min(axis=None)

    sets = select(table, "y", prior="unit").credible_sets(level)
    used = [term for members in sets["terms"] for term in members]
    assert len(used) == len({*used}) > 0
    for members, size, probability, least in sets.itertuples(index=False):
        assert size == len(members)
        assert level <= probability == pytest.approx(any_in(members), abs=1e-7)
        assert 0.7 <= least == pytest.approx(purity(members))
        assert all(any_in(fewer) < level for fewer in combinations(members, size - 1))
    left = [term for term in terms if term not in used]
    missed = (members for size in (1, 2, 3) for members in combinations(left, size))
    assert not any(purity(members) >= 0.7 and any_in(members) >= level for members in missed)


def test_noise_has_no_credible_set_and_no_selection():
    table = blocks_table(0).assign(y=np.random.default_rng(1).standard_normal(70))
    fit = select(table, "y")
    assert fit.credible_sets().empty
    assert fit.selected() == fit.selected(fdr=0.1) == []


def test_fdr_gives_the_longest_list_within_the_rate(uscrime):
    fit = select(uscrime, "y")
    chosen, ranked = fit.selected(fdr=0.1), fit.inclusion.sort_values(ascending=False)
    assert {*chosen} == {*ranked.index[: len(chosen)]}
    assert 1 - ranked[: len(chosen)].mean() <= 0.1 < 1 - ranked[: len(chosen) + 1].mean()


@pytest.mark.parametrize(("method", "error"), [("exact", 1e-7), ("mcmc", 0.02)])
def test_jointness_against_brute_force(method, error):
    table = random_table(3, numbers=5, factors=(3, 2)).drop(columns="w")
    models = brute_force(table, list(table.columns[:-1])).models
    joint = select(table, "y", method=method, tolerance=0.005).jointness()
    assert list(joint.index) == list(joint.columns) == list(table.columns[:-1])
    truth = [
        [sum(p for model, p in models.items() if a in model and b in model) for a in joint]
        for b in joint
    ]
    np.testing.assert_allclose(joint, truth, atol=error)


def copies_of_a_signal(seed, copies, spread, others=2, n=100):
    rng = np.random.default_rng(seed)
    hidden, rest = rng.standard_normal((n, 1)), rng.standard_normal((n, others))
    X = np.hstack([hidden + spread * rng.standard_normal((n, copies)), rest])
    return X, hidden[:, 0] + rest[:, :1].sum(axis=1) + rng.standard_normal(n)


@METHODS
@pytest.mark.parametrize("copies", [2, 3, 20])
@pytest.mark.parametrize("spread", [0, 0.01, 0.1])
def test_one_of_the_copies_is_kept(method, copies, spread):
    for seed in range(2 if spread else 1):
        fit = select(*copies_of_a_signal(seed, copies, spread), method=method)
        [kept] = [term for term in fit.selected() if int(term[1:]) < copies]
        assert f"x{copies}" in fit.selected()
        if spread == 0:
            assert kept == "x0"
        elif method == "exact":
            assert kept == fit.inclusion[:copies].idxmax()


def test_one_of_twenty_copies_is_kept_in_a_wide_table():
    selected = select(*copies_of_a_signal(0, 20, 0.05, others=280)).selected()
    assert [int(term[1:]) < 20 for term in selected] == [True, False]
    assert selected[1] == "x20"


@METHODS
def test_each_of_two_correlated_signals_keeps_one_copy(method):
    rng = np.random.default_rng(0)
    hidden = rng.standard_normal((400, 2)) + 2 * rng.standard_normal((400, 1))
    X = hidden.repeat(4, axis=1) + 0.01 * rng.standard_normal((400, 8))
    fit = select(X, hidden.sum(axis=1) + rng.standard_normal(400), method=method)
    assert [int(term[1:]) // 4 for term in fit.selected()] == [0, 1]


@METHODS
@pytest.mark.parametrize("totals", [1, 2, 3])
def test_two_parts_with_their_totals_give_two_terms(method, totals):
    rng = np.random.default_rng(1)
    parts = rng.standard_normal((300, 2)) + 2 * rng.standard_normal((300, 1))
    X = np.hstack([parts, parts @ np.array([[1, 1, 2], [1, 2, 1]])[:, :totals]])
    y = parts @ [2, -1] + rng.standard_normal(300)
    for seed in range(3):
        assert len(select(X, y, method=method, seed=seed).selected()) == 2  # Any two are as good.


def test_twins_whose_difference_matters_are_both_kept():
    X, _ = copies_of_a_signal(0, 2, 0.05)
    y = 30 * (X[:, 0] - X[:, 1]) + np.random.default_rng(1).standard_normal(len(X))
    assert select(X, y).selected() == ["x0", "x1"]


@pytest.mark.parametrize("model_prior", ["tapered", "uniform"])
def test_copies_of_noise_do_not_add_up_to_a_term(model_prior):
    X, _ = copies_of_a_signal(0, 12, 0.05)
    y = X[:, 12] + np.random.default_rng(1000).standard_normal(len(X))
    fit = select(X, y, model_prior=model_prior)
    assert fit.selected() == fit.selected("median") == ["x12"]
    assert model_prior == "tapered" or fit.inclusion[:12].sum() > 1


def test_a_factor_and_its_relabelled_copy_stand_in_for_one_another():
    table = random_table(0, n=120, numbers=1, strength=2).drop(columns="w")
    table["copy"] = table["f0"].map({"a": "z", "b": "y", "c": "x"})
    fit = select(table, "y")
    assert {"f0", "copy"} & {*fit.selected()} == {"f0"}
    assert ("f0", "copy") in list(fit.credible_sets()["terms"])
    assert fit.jointness().loc["f0", "copy"] == pytest.approx(0, abs=1e-9)


def test_a_stored_fit_gives_the_same_company(tmp_path):
    fit = select(blocks_table(0), "y")
    fit.save(tmp_path / "fit")
    loaded = bs.load(tmp_path / "fit")
    assert loaded.selected() == fit.selected()
    pd.testing.assert_frame_equal(loaded.credible_sets(), fit.credible_sets())
    pd.testing.assert_frame_equal(loaded.jointness(), fit.jointness())


@METHODS
def test_sensitivity_equals_refits(method):
    table, options = random_table(1), {"weights": "w", "always": "x0", "method": method}
    priors = {"unit": "unit", "robust": bs.Robust()}
    model_priors = {"flat": "uniform", "sparse": bs.Bernoulli(0.1)}
    found = select(table, "y", **options).sensitivity(priors, model_priors)
    assert found.shape == (5, 4)
    for name in found:
        first, second = name.split(", ")
        refit = select(table, "y", prior=priors[first], model_prior=model_priors[second], **options)
        np.testing.assert_allclose(found[name][refit.inclusion.index], refit.inclusion, atol=1e-12)
    truth = brute_force(table, ["x1", "x2", "x3", "f0"], "robust", uniform, ["x0"], "w").inclusion
    error = 1e-4 if method == "exact" else 0.04
    np.testing.assert_allclose(found["robust, flat"][truth.index], truth, atol=error)


def test_default_sensitivity_starts_from_the_fit(cement):
    fit = select(cement, "y")
    found = fit.sensitivity()
    np.testing.assert_array_equal(found.iloc[:, 0], fit.inclusion.sort_values(ascending=False))
    assert len(found.T.drop_duplicates()) == found.shape[1] >= 5


def test_gaussian_contrast_against_brute_force():
    table = random_table(2, strength=1).drop(columns="w")
    truth, fit = brute_force(table, list(table.columns[:-1])), select(table, "y")
    gap = pd.Series({"x0": 3.0, "f0[b]": 1, "f0[c]": -1}).reindex(truth.mean.index, fill_value=0)
    found = fit.contrast({"x0": 5, "f0": "b"}, {"x0": 2, "f0": "c"}, level=0.9)
    assert found["mean"] == pytest.approx(gap @ truth.mean, rel=1e-5)
    assert found["sd"] == pytest.approx(np.sqrt(gap @ truth.covariance @ gap), rel=1e-4)
    below = [truth.cdf(gap.to_numpy(), at) for at in (found["lower"], found["upper"], 0)]
    np.testing.assert_allclose(below, [0.05, 0.95, 1 - found["p_positive"]], atol=2e-3)
    others = {"x1": 40, "x2": -7, "x3": 1}
    whole = fit.contrast({"x0": 5, "f0": "b", **others}, {"x0": 2, "f0": "c", **others}, level=0.9)
    pd.testing.assert_series_equal(found, whole)


def test_a_contrast_needs_the_columns_that_do_not_cancel():
    fit = select("y ~ x0 * x1 + x2", random_table(2, strength=1))
    with pytest.raises(bs.BayesiftError, match="x1"):
        fit.contrast({"x0": 1}, {"x0": 0})
    with pytest.raises(bs.BayesiftError, match="x2"):
        fit.contrast({"x0": 1, "x1": 1, "x2": 1}, {"x0": 0, "x1": 1})
    with pytest.raises(bs.BayesiftError, match="binary or count"):
        fit.contrast({"x2": 1}, {"x2": 0}, ratio=True)


def test_odds_ratio_and_risk_difference_against_a_grid():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(600)
    y = rng.random(600) < expit(x - 0.5)
    fit = select(pd.DataFrame({"x": x, "y": y}), "y", prior=bs.Normal(sd=1))

    a, b = np.reshape(np.meshgrid(np.linspace(-1.1, 0.1, 81), np.linspace(0.4, 1.7, 201)), (2, -1))
    eta = a[:, None] + b[:, None] * x
    logs = (y * eta - np.logaddexp(0, eta)).sum(axis=1) - b**2 / 2
    mass = np.exp(logs - logs.max())

    def summary(values):
        ends = np.quantile(values, [0.025, 0.975], weights=mass, method="inverted_cdf")
        return np.r_[np.average(values, weights=mass), ends]

    shown = ["mean", "lower", "upper"]
    ratio = fit.contrast({"x": 1}, {"x": -1}, ratio=True)
    assert ratio.name == "odds ratio"
    np.testing.assert_allclose(np.log(ratio[shown]), summary(2 * b), atol=0.04)
    difference = fit.contrast({"x": 1}, {"x": -1})
    np.testing.assert_allclose(difference[shown], summary(expit(a + b) - expit(a - b)), atol=0.008)


def test_a_risk_difference_needs_whole_rows_and_an_odds_ratio_does_not():
    table = random_table(2, n=200, factors=(), strength=1).drop(columns="w")
    fit = select(table.assign(y=table["y"] > table["y"].median()), "y")
    a, b = table.iloc[[0]], table.iloc[[0]].assign(x0=20.0)
    short = fit.contrast(a[["x0"]], b[["x0"]], ratio=True)
    pd.testing.assert_series_equal(short, fit.contrast(a, b, ratio=True))
    gap = fit.predict(a).item() - fit.predict(b).item()
    assert fit.contrast(a, b)["mean"] == pytest.approx(gap, abs=0.003)
    with pytest.raises(bs.BayesiftError, match="x1"):
        fit.contrast(a[["x0"]], b[["x0"]])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_gets_draws_from_the_posterior():
    table = random_table(4).drop(columns="w")
    truth = brute_force(table, list(table.columns[:-1]))
    beta = select(table, "y").to_arviz(draws=5000, chains=3).posterior["beta"]
    assert dict(beta.sizes) == {"chain": 3, "draw": 5000, "coefficient": 7}
    draws = pd.DataFrame(beta.to_numpy().reshape(-1, 7), columns=beta["coefficient"].to_numpy())
    assert list(draws) == list(truth.mean.index)
    np.testing.assert_allclose((draws.mean() - truth.mean) / truth.sd, 0, atol=0.03)
    np.testing.assert_allclose(draws.std() / truth.sd, 1, atol=0.05)
    assert (draws["x0"] != 0).mean() == pytest.approx(truth.inclusion["x0"], abs=0.015)
