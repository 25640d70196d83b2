"""The exact search against reference values and brute force."""

import numpy as np
import pandas as pd
import pytest
from brute_force import beta_binomial, brute_force, columns_of, uniform
from conftest import random_table, reference
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import comb, logsumexp

import bayesift as bs
from bayesift.priors import as_prior
from bayesift.search import dispatch
from bayesift.search.enumeration import tree_task


@pytest.mark.parametrize("case", reference("selection"), ids=lambda c: f"{c['data']}-{c['prior']}")
def test_reference_selections(case):
    fit = bs.select(
        bs.dataset(case["data"].removesuffix(".csv")),
        case["target"],
        drop=case.get("drop", ()),
        **{name: case[name] for name in ("prior", "model_prior", "always", "weights")},
    )
    assert_allclose(
        fit.inclusion[list(case["inclusion"])], list(case["inclusion"].values()), 0, 1e-9
    )
    summary = fit.summary().rename(lambda name: name.replace("[", "_").rstrip("]"))
    for moment in "mean", "sd":
        assert_allclose(summary[moment][list(case[moment])], list(case[moment].values()), 0, 1e-7)
    best, expected = fit.top_models(1).iloc[0], case["best_model"]
    assert best["terms"] == tuple(expected["terms"])
    assert best["probability"] == pytest.approx(expected["probability"], abs=1e-9)
    assert best["log_bayes_factor"] == pytest.approx(expected["log_bayes_factor"], abs=1e-8)


@pytest.mark.parametrize("case", reference("bayes_factors"), ids=lambda c: f"{c['prior']}-{c['n']}")
def test_reference_bayes_factors(case):
    n, k, expected = case["n"], case["k"], case["log_bayes_factor"]
    r2 = 1 - case["one_minus_r2"]
    # Rounding r2 to a float moves 1 - r2, by an amount that is known exactly.
    moved = -(n - 1 - k) / 2 * np.log1p((1 - r2 - case["one_minus_r2"]) / case["one_minus_r2"])
    found = as_prior(case["prior"]).log_bayes_factor(n=n, k=k, r2=r2)
    assert abs(found - moved - expected) < 1e-7 + 1e-13 * abs(expected)


def agree(fit, truth, tolerance=1e-9):
    terms = list(truth.inclusion.index)
    assert_allclose(fit.inclusion[terms], truth.inclusion, 0, tolerance)
    assert_allclose(fit.term_summary()["prior_inclusion"][terms], truth.prior_inclusion, 0, 1e-12)
    assert_allclose(fit.size_posterior, truth.size, 0, tolerance)
    summary = fit.summary().loc[truth.mean.index]
    assert_allclose((summary["mean"] - truth.mean) / (truth.sd + 1e-12), 0, 0, 100 * tolerance)
    assert_allclose(summary["sd"], truth.sd, 100 * tolerance)
    top = fit.top_models(5)
    assert_allclose(top["probability"], truth.models.nlargest(len(top)), 0, tolerance)


PRIORS = ["zellner-siow", "hyper-g", "hyper-g-n", "robust", "eb-local", "bic", "aic", 30.0]


@pytest.mark.parametrize("seed", range(24))
def test_random_designs_with_all_constraints(seed):
    rng = np.random.default_rng(seed)
    table = random_table(seed, n=int(rng.integers(40, 90)), numbers=5, factors=(3, 4))
    crossed = rng.choice(["x0:x1", "x1:f0", "x2:x3", "x0:f1"], rng.integers(3), replace=False)
    terms = ["x0", "x1", "x2", "x3", "x4", "f0", "f1", *crossed]
    always = [str(t) for t in rng.choice(terms[:7], rng.integers(3), replace=False)]
    prior = PRIORS[seed % 8]
    rule = uniform if seed % 3 == 0 else beta_binomial
    options = {"always": always, "weights": "w" if seed % 2 else None}
    if seed % 5 < 2:
        options["max_size"] = int(rng.integers(2, 6))
    fit = bs.select(
        f"y ~ {' + '.join(terms)}",
        table,
        prior=prior if isinstance(prior, str) else bs.GPrior(prior),
        model_prior=rule.__name__,
        **options,
        errors="normal",
    )
    agree(
        fit, brute_force(table, [str(t) for t in terms if t not in always], prior, rule, **options)
    )


def test_factors_and_interactions_among_the_free_terms():
    table = random_table(1, n=150, numbers=2, factors=(2, 3, 3, 4, 3, 2, 3))
    terms = ["x0", "x1", *(f"f{i}" for i in range(7))]
    agree(bs.select("y ~ . - w", table, errors="normal"), brute_force(table, terms))
    table = random_table(2, n=80, numbers=4, factors=())
    fit = bs.select("y ~ (. - w)^2", table, prior="robust")
    agree(fit, brute_force(table, list(fit.inclusion.index), "robust"))


def test_three_way_interactions():
    table = random_table(3, n=100, numbers=3, factors=(2,))
    fit = bs.select("y ~ x0 * x1 * f0 + x2", table)
    agree(fit, brute_force(table, list(fit.inclusion.index)))


def test_groups_and_no_intercept():
    table, groups = random_table(4, numbers=7, factors=()), {"both": ["x1", "x4"]}
    # The weights are not those of the noise, and y has an intercept: the default sees a misfit.
    fit = bs.select("y ~ . - 1", table, groups=groups, weights="w", errors="normal")
    terms = ["x0", "both", "x2", "x3", "x5", "x6"]
    assert list(fit.inclusion.index) == terms
    agree(fit, brute_force(table, terms, groups=groups, intercept=False, weights="w"))


def bernoulli(eligible, chosen):
    odds = {"x0": 0.9, "x2": 0.05, "x0:x1": 0.2}
    return sum(np.log(odds.get(t, 0.5) if t in chosen else 1 - odds.get(t, 0.5)) for t in eligible)


def by_size(eligible, chosen):
    weights = np.array([1, 0, 3, 2, 0, 0, 0, 0.0])[: len(eligible) + 1]
    with np.errstate(divide="ignore"):
        return np.log(weights[len(chosen)] / weights.sum() / comb(len(eligible), len(chosen)))


@pytest.mark.parametrize("max_size", [np.inf, 3])
@pytest.mark.parametrize(
    ("model_prior", "rule"),
    [
        (bs.Bernoulli({"x0": 0.9, "x2": 0.05, "x1:x0": 0.2}), bernoulli),
        (bs.SizePrior([1, 0, 3, 2]), by_size),
        (
            bs.Bernoulli(expected_size=1.5),
            lambda e, c: np.log(0.25 ** len(c) * 0.75 ** (len(e) - len(c))),
        ),
    ],
)
def test_model_priors(model_prior, rule, max_size):
    table = random_table(5, numbers=5)
    terms = ["x0", "x1", "x2", "x3", "x4", "f0", "x0:x1", "x1:x2"]
    limit = {"max_size": max_size} if max_size < np.inf else {}
    fit = bs.select(f"y ~ {'+'.join(terms)}", table, model_prior=model_prior, **limit)
    agree(fit, brute_force(table, terms, rule=rule, max_size=max_size))


def test_tapered_is_its_formula_on_a_wide_table():
    table = random_table(6, n=9, numbers=10, factors=())
    sizes = np.arange(11)
    masses = (sizes + 1.0) ** -2 * 2.0 ** -np.maximum(0, sizes - 9 / 2)
    truth = brute_force(
        table,
        [f"x{i}" for i in range(10)],
        rule=lambda e, c: np.log(masses[len(c)] / comb(10, len(c))),
    )
    agree(bs.select("y ~ . - w", table), truth)


def test_global_empirical_bayes_maximises_the_total(cement):
    terms = ["x1", "x2", "x3", "x4"]
    r2 = bs.select("y ~ .", cement).top_models(16).set_index("size")["r2"]

    def loss(log_g):
        k, g = r2.index.to_numpy(), np.exp(log_g)
        return -logsumexp((12 - k) / 2 * np.log1p(g) - 6 * np.log1p(g * (1 - r2)))

    g = float(np.exp(minimize_scalar(loss, bounds=(0, 10), options={"xatol": 1e-10}).x))
    fit = bs.select("y ~ .", cement, prior="eb-global", model_prior="uniform")
    agree(fit, brute_force(cement, terms, g, uniform), 1e-6)
    assert f"g = {g:.4g}" in fit.notes[-1]


def test_global_empirical_bayes_beyond_the_sample(uscrime):
    fit = bs.select("y ~ .", uscrime, prior="eb-global")
    g = fit.model(["Ed"]).g

    def log_total(g):
        best = bs.select("y ~ .", uscrime, prior=bs.GPrior(g)).top_models(1).iloc[0]
        return best["log_bayes_factor"] - np.log(best["probability"] * comb(15, best["size"]))

    assert log_total(g) > max(log_total(g * 1.001), log_total(g / 1.001))


@pytest.mark.parametrize("prior", ["zellner-siow", "bic"])
def test_intervals_and_predictions_are_the_mixtures(prior):
    table, terms = random_table(7, n=25, numbers=3), ["x0", "x1", "x2", "f0"]
    fit = bs.select("y ~ .", table, weights="w", prior=prior)
    truth = brute_force(table, terms, prior, weights="w")
    for x, row in zip(np.eye(6), fit.summary(level=0.9).itertuples(), strict=True):
        assert row.p_positive == pytest.approx(1 - truth.cdf(x, 0), abs=1e-4)
        for end, level in (row.lower, 0.05), (row.upper, 0.95):
            assert truth.cdf(x, end - 1e-9) - 1e-4 <= level <= truth.cdf(x, end + 1e-9) + 1e-4
    new = table[:4]
    X = np.column_stack([np.ones(4), *(columns_of(table, t)[:4] for t in terms)])
    assert_allclose(fit.predict(new), X @ truth.mean, 1e-10)
    for kind, noises in ("mean", np.zeros(4)), ("observation", 1 / new["w"]):
        rows = fit.predict_interval(new, kind=kind).itertuples()
        for x, noise, row in zip(X, noises, rows, strict=True):
            assert row.sd**2 == pytest.approx(x @ truth.covariance @ x + noise * truth.noise, 1e-9)
            ends = [truth.cdf(x, end, noise) for end in (row.lower, row.upper)]
            assert_allclose(ends, [0.025, 0.975], 0, 1e-4)
    for x, row, score in zip(X, new.itertuples(), fit.log_score(new), strict=True):
        rise = truth.cdf(x, row.y + 1e-4, 1 / row.w) - truth.cdf(x, row.y - 1e-4, 1 / row.w)
        assert score == pytest.approx(np.log(rise / 2e-4), abs=1e-3)


def test_draws_and_conditional_summary_match_the_exact_moments(uscrime):
    fit = bs.select("y ~ .", uscrime)
    draws, summary, given = fit.draws(60_000), fit.summary(), fit.summary(conditional=True)
    assert_allclose((draws != 0).mean(), summary["inclusion"], 0, 0.015)
    assert_allclose((draws.mean() - summary["mean"]) / summary["sd"], 0, 0, 0.03)
    assert_allclose(draws.std(), summary["sd"], 0.03)
    slab = draws.where(draws != 0)
    assert_allclose((slab.mean() - given["mean"]) / given["sd"], 0, 0, 0.04)
    assert_allclose((slab.quantile(0.975) - given["upper"]) / given["sd"], 0, 0, 0.08)
    pd.testing.assert_frame_equal(fit.draws(5, seed=1), fit.draws(5, seed=1))


def test_intervals_cover_data_drawn_from_the_prior():
    rng, n, p, g = np.random.default_rng(0), 30, 5, 30.0
    coefficients, observations = [], []
    for _ in range(150):
        X = rng.standard_normal((n + 20, p))
        X -= X[:n].mean(axis=0)
        held, beta = rng.random(p) < 0.5, np.zeros(p)
        root = np.linalg.cholesky(g * np.linalg.inv(X[:n, held].T @ X[:n, held]))
        beta[held] = root @ rng.standard_normal(held.sum())
        y = X @ beta + rng.standard_normal(n + 20)
        fit = bs.select(X[:n], y[:n], prior=bs.GPrior(g), model_prior="uniform", errors="normal")
        given, ahead = fit.summary(conditional=True)[1:], fit.predict_interval(X[n:])
        coefficients += list(((given["lower"] < beta) & (beta < given["upper"]))[held])
        observations += list((ahead["lower"] < y[n:]) & (y[n:] < ahead["upper"]))
    assert np.mean(coefficients) == pytest.approx(0.95, abs=0.03)
    assert np.mean(observations) == pytest.approx(0.95, abs=0.015)


def sparse_problem(n=400, p=22):
    rng = np.random.default_rng(8)
    X = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))
    return X, X[:, [1, 5, 20]] @ [1, -0.6, 0.15] + rng.standard_normal(n)


@pytest.mark.parametrize("prior", ["zellner-siow", bs.Normal(sd=1, noise_sd=1)])
def test_skipping_changes_nothing_and_owns_up_to_bounds(prior, monkeypatch):
    X, y = sparse_problem()
    fit = bs.select(X, y, prior=prior)
    monkeypatch.setattr(tree_task, "SKIP_FROM", 99)
    full = bs.select(X, y, prior=prior)
    assert_allclose(fit.inclusion, full.inclusion, 0, 1e-12)
    assert_allclose(fit.summary()[["mean", "sd"]], full.summary()[["mean", "sd"]], 1e-9)
    terms, exact = fit.term_summary(), full.term_summary()["log_bayes_factor"]
    assert list(terms.index[terms["is_bound"]]) == ["x1", "x5"]
    assert (terms["log_bayes_factor"][["x1", "x5"]].between(25, exact[["x1", "x5"]])).all()
    assert_allclose(terms["log_bayes_factor"].drop(["x1", "x5"]), exact.drop(["x1", "x5"]), 1e-8)


def test_the_tree_and_the_listing_agree_under_max_size(monkeypatch):
    X, y = sparse_problem(n=60, p=24)
    fit = bs.select(X, y, max_size=3)
    monkeypatch.setattr(dispatch, "MOST_TERMS", 0)
    listed = bs.select(X, y, max_size=3)
    assert_allclose(fit.inclusion, listed.inclusion, 0, 1e-10)
    assert_allclose(fit.summary(), listed.summary(), 0, 1e-3)


def test_a_mode_far_above_the_first_guess_does_not_overflow():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50_000, 16))
    y = X[:, 0] + X[:, 1] + rng.standard_normal(len(X))
    # Each is redundant in the full model, so the guess takes two of the weak columns.
    X[:, 2:4] = X[:, :2] + 1e-3 * rng.standard_normal((len(X), 2))
    y += 0.05 * X[:, 4:8].sum(axis=1) + 0.3 * X[:, 8:10].sum(axis=1)
    fit = bs.select(X, y, max_size=2)
    assert fit.inclusion[["x0", "x2"]].sum() == pytest.approx(1)
    assert fit.inclusion[["x1", "x3"]].sum() == pytest.approx(1)


def test_results_do_not_depend_on_threads():
    X, y = sparse_problem(n=50)
    one, two = (bs.select(X, y, threads=threads) for threads in (1, 2))
    pd.testing.assert_frame_equal(one.summary(), two.summary(), check_exact=True)
    pd.testing.assert_frame_equal(one.top_models(50), two.top_models(50), check_exact=True)


def test_too_long_an_exact_search_is_refused_with_an_estimate():
    with pytest.raises(bs.BayesiftError, match=r"would take about \d+ (minutes|hours).*max_time"):
        bs.select("y ~ .", bs.dataset("growth"), method="exact", threads=1)


def test_prior_inclusion_under_heredity():
    table = random_table(9, n=300, numbers=10, factors=()).drop(columns="w")
    fit = bs.select("y ~ .^2", table, tolerance=0.05)
    assert_allclose(fit.term_summary()["prior_inclusion"], [0.5] * 10 + [1 / 6] * 45)


def test_simulated_prior_inclusion_matches_the_listed(monkeypatch):
    table = random_table(5, numbers=5)
    options = {"model_prior": bs.Bernoulli({"x0": 0.9, "x2": 0.05, "x0:x1": 0.2}), "max_size": 4}
    listed = bs.select("y ~ . - w + x0:x1 + x1:x2", table, **options).term_summary()
    monkeypatch.setattr("bayesift.search.prior_inclusion._MOST_LISTED", 1)
    simulated = bs.select("y ~ . - w + x0:x1 + x1:x2", table, **options).term_summary()
    assert_allclose(simulated["prior_inclusion"], listed["prior_inclusion"], 0, 0.01)
