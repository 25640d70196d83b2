"""Binary and count outcomes."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from conftest import reference
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, logsumexp, softmax
from sklearn.datasets import load_breast_cancer

import bayesift as bs

PIMA, QUINE = bs.dataset("pima"), bs.dataset("quine")
DISTRIBUTIONS = {
    "binomial": lambda eta: stats.bernoulli(expit(eta)),
    "poisson": lambda eta: stats.poisson(np.exp(eta)),
    bs.NegativeBinomial(0.5): lambda eta: stats.nbinom(2, 2 / (2 + np.exp(eta))),
}


def simulated(family, n=120, p=2, seed=0, slopes=(0.35,)):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))
    eta = 0.3 + X[:, : len(slopes)] @ slopes
    return X, DISTRIBUTIONS[family](eta).rvs(random_state=rng).astype(float)


@pytest.mark.parametrize("case", reference("logistic"), ids=lambda case: case["prior"])
def test_reference_logistic(case):
    fit = bs.select("type ~ .", PIMA, prior=case["prior"], model_prior=case["model_prior"])
    assert_allclose(fit.inclusion, list(case["inclusion"].values()), 0, 1e-4)


@pytest.mark.filterwarnings("ignore:Over-dispersion")
@pytest.mark.parametrize("family", DISTRIBUTIONS, ids=str)
def test_the_reference_posterior_is_at_the_maximum_likelihood(family):
    X, y = simulated(family)
    weights, offset, Z = (
        np.linspace(0.5, 2, 120),
        np.cos(np.arange(120)) / 2,
        np.column_stack([np.ones(120), X]),
    )

    def loss(beta):
        return -weights @ DISTRIBUTIONS[family](Z @ beta + offset).logpmf(y)

    best = optimize.minimize(loss, np.zeros(3), jac="3-point", tol=1e-9).x
    steps = 1e-3 * np.eye(3)
    hessian = [
        [
            sum(i * j * loss(best + i * a + j * b) for i, j in product([1, -1], repeat=2)) / 4e-6
            for a in steps
        ]
        for b in steps
    ]
    summary = bs.regress(
        X,
        y,
        family=family,
        prior="reference",
        weights=weights,
        weight_type="precision",
        offset=offset,
    ).summary()
    assert_allclose(summary["mean"], best, 0, 1e-6)
    assert_allclose(summary["sd"], np.sqrt(np.diag(np.linalg.inv(hessian))), 1e-4)


def quadrature(family, X, y):
    """The log marginal likelihood of each model, with N(0, 1) priors, by Gauss–Hermite."""
    nodes, masses = np.polynomial.hermite_e.hermegauss(14)
    logs = {}
    for model in product([False, True], repeat=X.shape[1]):
        Z = np.column_stack([np.ones(len(y)), X[:, list(model)]])
        centre = optimize.minimize(
            lambda b, Z=Z: b @ b / 2 - DISTRIBUTIONS[family](Z @ b).logpmf(y).sum(),
            np.zeros(Z.shape[1]),
        ).x
        grid, scale = np.array(list(product(nodes, repeat=Z.shape[1]))), 1.7 / np.sqrt(len(y))
        beta = centre + scale * grid
        values = DISTRIBUTIONS[family](beta @ Z.T).logpmf(y).sum(axis=1) + stats.norm.logpdf(
            beta
        ).sum(axis=1)
        log_masses = np.log(list(product(masses * scale, repeat=Z.shape[1]))).sum(axis=1)
        logs[model] = logsumexp(values + log_masses + (grid**2).sum(axis=1) / 2)
    return logs


@pytest.mark.parametrize("family", DISTRIBUTIONS, ids=str)
def test_laplace_is_close_to_quadrature(family):
    X, y = simulated(family, n=60, seed=1)
    logs = quadrature(family, X, y)
    fit = bs.select(
        X, y, family=family, prior=bs.Normal(sd=1, intercept_sd=1), model_prior="uniform"
    )
    assert_allclose(fit.inclusion, softmax(list(logs.values())) @ np.array(list(logs)), 0, 0.005)
    # Laplace's relative error is of the order coefficients / rows.
    assert fit.model(["x0", "x1"]).log_marginal_likelihood == pytest.approx(
        logs[True, True], abs=3 / 60
    )


@pytest.mark.parametrize("family", DISTRIBUTIONS, ids=str)
@pytest.mark.parametrize("options", [{}, {"prior": "normal", "max_size": 3}], ids=str)
def test_sampling_agrees_with_enumeration(family, options):
    X, y = simulated(family, p=7, seed=2, slopes=(0.5, 0.3, 0.2))
    X[:, 6] = X[:, 0] + 0.05 * X[:, 6]
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, g=list("abc") * 40)
    sampled, exact = (
        bs.select(
            "y ~ . + x0:g + x1:x2", table, family=family, method=method, tolerance=0.008, **options
        )
        for method in ("mcmc", "exact")
    )
    assert sampled.converged
    assert_allclose(sampled.inclusion, exact.inclusion, 0, 0.025)


def test_trials_give_what_their_single_rows_give(birthwt):
    grouped = birthwt.groupby(["race", "smoke", "ui"])["low"].agg(["sum", "size"]).reset_index()
    counted = bs.select("sum ~ .", grouped, trials="size")
    single = bs.select("low ~ race + smoke + ui", birthwt)
    assert_allclose(counted.inclusion, single.inclusion, 0, 1e-7)
    assert_allclose(counted.predict(grouped), single.predict(grouped) * grouped["size"], 1e-6)
    assert (counted.predict_interval(grouped)["upper"] <= grouped["size"]).all()


@pytest.mark.parametrize("family", DISTRIBUTIONS, ids=str)
def test_predictions_match_simulation_from_the_draws(family):
    X, y = simulated(family, n=80, p=4, seed=3, slopes=(0.8, 0.3))
    fit, new = bs.select(X, y, family=family), np.abs(X[:4]) + 0.5
    draws = fit.draws(100_000).to_numpy()
    outcome = DISTRIBUTIONS[family](draws[:, :1] + draws[:, 1:] @ new.T)
    means, future = outcome.mean(), outcome.rvs(random_state=np.random.default_rng(0))
    risk = fit.predict_interval(new, kind="mean")
    assert_allclose(fit.predict(new), means.mean(axis=0), 0.005)
    assert_allclose(risk["sd"], means.std(axis=0), 0.03)
    assert_allclose(risk[["lower", "upper"]].T, np.quantile(means, [0.025, 0.975], axis=0), 0.02)
    counts = fit.predict_interval(new, kind="observation")
    assert_allclose(counts["sd"], future.std(axis=0), 0.03)
    assert_allclose(
        counts[["lower", "upper"]].T, np.quantile(future, [0.025, 0.975], axis=0), 0.02, 1
    )
    assert_allclose(fit.log_score(new, y[:4]), np.log(outcome.pmf(y[:4]).mean(axis=0)), 0, 0.05)


def test_two_labels_are_binomial_and_the_last_is_the_event():
    labelled = bs.select("type ~ .", PIMA)
    assert (labelled.family, labelled.event) == (bs.Binomial(), "Yes")
    assert "binomial" in labelled.notes[0]
    assert "the chance that type is Yes" in str(labelled)
    for coded in PIMA["type"] == "Yes", (PIMA["type"] == "Yes").astype(int):
        assert_allclose(
            bs.select("type ~ .", PIMA.assign(type=coded)).summary(), labelled.summary()
        )
    ratios, logs = labelled.summary(exponentiate=True), labelled.summary()
    assert_allclose(ratios[["mean", "lower", "upper"]], np.exp(logs[["mean", "lower", "upper"]]))


@pytest.mark.parametrize(
    ("y", "family", "message"),
    [
        ([0, 1, 2, 1] * 5, "binomial", "'y' is 2 in the row at index 2"),
        ([0, 1.5, 2, 1] * 5, "poisson", "'y' is 1.5"),
        ([0, -1, 2, 1] * 5, "negative-binomial", "'y' is -1"),
        (list("abca") * 5, "binomial", "3 labels"),
        (list("abba") * 5, "poisson", "labels 'a' and 'b'"),
        ([1] * 20, "binomial", "is constant"),
        ([0] * 20, "poisson", "is constant"),
    ],
)
def test_an_outcome_that_does_not_suit_is_named(y, family, message):
    with pytest.raises(bs.BayesiftError, match=message):
        bs.select("y ~ x", pd.DataFrame({"x": np.cos(np.arange(20)), "y": y}), family=family)


@pytest.mark.parametrize("prior", ["zellner-siow", "bic", "normal"])
@pytest.mark.parametrize("complete", [True, False])
def test_separation_selects_the_term_and_stays_finite(prior, complete):
    X, y = simulated("binomial", n=100, p=5, seed=1)
    X[:, 3] = y - 0.5 + 0.1 * np.tanh(X[:, 3]) if complete else y * (np.arange(100) < 50)
    fit = bs.select(X, y, prior=prior)
    assert "x3" in fit.selected()
    assert not {"x1", "x2", "x4"} & {*fit.selected()}
    assert "Separation: 'x3'" in fit.notes[-1]
    summary = fit.summary()
    assert np.isfinite(summary).all().all()
    assert summary["lower"]["x3"] > 0
    assert fit.predict(X)[X[:, 3] > 0].min() > 0.8


def test_a_level_with_no_counts_is_separation():
    X, y = simulated("poisson", n=90)
    table = pd.DataFrame({"x": X[:, 0], "g": list("abc") * 30, "y": y * (np.arange(90) % 3 > 0)})
    fit = bs.select("y ~ .", table, family="poisson")
    assert fit.inclusion["g"] > 0.99
    assert fit.predict(table)[::3].max() < 0.2


def test_overdispersion_is_caught_and_its_remedy_keeps_noise_out():
    noise = pd.DataFrame(np.random.default_rng(4).standard_normal((len(QUINE), 8))).add_prefix("z")
    table = pd.concat([QUINE, noise], axis=1)
    with pytest.warns(bs.BayesiftWarning, match="negative-binomial"):
        assert any(
            name.startswith("z")
            for name in bs.select(
                "Days ~ .", table, family="poisson", prior="zellner-siow"
            ).selected()
        )
    fit = bs.select("Days ~ .", table, family="negative-binomial")
    assert fit.inclusion.filter(like="z").max() < 0.25
    # R's theta for the likeliest model, and for that of all real terms
    assert 1 / fit.family.dispersion == pytest.approx(1.157, abs=0.1)
    real = fit.model(["Eth", "Sex", "Age", "Lrn"])
    assert 1 / real.family.dispersion == pytest.approx(1.27, abs=0.1)


@pytest.mark.parametrize(("n", "p", "rate"), [(40, 35, 0.5), (2000, 12, 0.01)])
def test_noise_and_rare_events_select_nothing_as_a_rule(n, p, rate):
    rng, y = np.random.default_rng(5), np.arange(n) < rate * n
    fits = (bs.select(rng.standard_normal((n, p)), y, tolerance=0.03) for _ in range(6))
    assert sum(bool(fit.selected()) for fit in fits) <= 1


def test_a_wide_logistic_problem():
    X, y = simulated("binomial", n=400, p=300, seed=6, slopes=(1, -1, 1))
    fit = bs.select(X, y, tolerance=0.02)
    assert fit.converged
    assert fit.selected(fdr=0.02) == ["x0", "x1", "x2"]


def test_screen_uses_the_likelihood_ratio():
    row = bs.screen("type ~ .", PIMA).loc["bp"]
    full, base = (bs.regress(f"type ~ {terms}", PIMA, prior="bic") for terms in ("bp", "1"))
    ratio = 2 * (full.log_marginal_likelihood - base.log_marginal_likelihood) + np.log(200)
    assert_allclose(row[["f", "p_value"]], [ratio, stats.chi2.sf(ratio, 1)])


def test_a_log_linear_table_can_be_saturated():
    table = pd.DataFrame({"a": list("aabb"), "b": list("cdcd"), "y": [100, 10, 10, 100]})
    assert bs.select("y ~ a * b", table, family="poisson").inclusion["a:b"] > 0.999
    fit = bs.regress("y ~ a + b", table.assign(y=[2, 20, 90, 900]), family="poisson")
    assert_allclose(fit.summary()["mean"], np.log([2, 45, 10]), 1e-6)


@pytest.mark.parametrize("p", [25, 70])
def test_smoothing_does_not_swamp_small_counts(p):
    rng = np.random.default_rng(7)
    X, offset = rng.standard_normal((60, p)), rng.uniform(0, 14, 60)
    y = rng.poisson(np.exp(offset - 1 + 0.3 * X[:, 0]))
    fit = bs.select(X, y, family="poisson", offset=offset, tolerance=0.02)
    assert fit.selected() == ["x0"]
    assert fit.summary()["mean"]["x0"] == pytest.approx(0.3, abs=0.005)


def test_separation_leaves_the_other_counts_alone():
    table = pd.DataFrame({"g": list("abc") * 10, "y": [2, 5000, 0] * 10})
    assert_allclose(
        bs.select("y ~ g", table, family="poisson").predict(table[:3]), [2, 5000, 0], 0.001, 0.2
    )


def test_a_separable_full_model_leaves_small_models_alone():
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    terms = ["worst radius", "worst texture", "worst concave points"]
    within, alone = bs.select(X, y, max_size=1).model(terms), bs.regress(X[terms], y)
    gaps = (within.summary()["mean"] - alone.summary()["mean"]) / alone.summary()["sd"]
    assert gaps.abs().max() < 1


def test_many_real_effects_are_not_taken_for_overdispersion():
    rng = np.random.default_rng(8)
    X = rng.standard_normal((1500, 260))
    fit = bs.select(
        X, rng.poisson(np.exp(1 + 0.12 * X[:, :45].sum(axis=1))), family="poisson", max_size=1
    )
    assert fit.notes == []


def test_rare_levels_of_a_noise_factor_do_not_shrink_the_rest():
    rng = np.random.default_rng(9)
    x = rng.standard_normal(500)
    table = pd.DataFrame({"x": x, "y": rng.random(500) < expit(4 * x), "flag": x == x.max()})
    table["g"] = pd.Categorical(np.minimum(rng.zipf(1.5, 500), 30))
    fit, alone = bs.select("y ~ .", table, prior="zellner-siow"), bs.select("y ~ x", table)
    assert "Separation" in fit.notes[-1]
    assert fit.summary()["mean"]["x"] == pytest.approx(alone.summary()["mean"]["x"], rel=0.06)
    assert fit.selected() == ["x"]


@pytest.mark.parametrize("exposure", [30, 1000, 100_000])
def test_forecasts_for_far_more_exposure_than_was_seen(exposure):
    X, y = simulated("poisson", n=60, p=3, seed=10)
    fit, offset = bs.select(X, y, family="poisson", offset=np.zeros(60)), np.log(exposure)
    outcome = stats.poisson(np.exp(fit.draws(200_000) @ np.r_[1, X[0]] + offset))
    row = fit.predict_interval(X[:1], offset=offset).iloc[0]
    assert (
        outcome.cdf(row["lower"] - 1).mean() - 0.002
        < 0.025
        < outcome.cdf(row["lower"]).mean() + 0.002
    )
    assert (
        outcome.cdf(row["upper"] - 1).mean() - 0.002
        < 0.975
        < outcome.cdf(row["upper"]).mean() + 0.002
    )
    seen = round(1.1 * row["mean"])
    score = fit.log_score(X[:1], [seen], offset=offset).iloc[0]
    assert score == pytest.approx(np.log(outcome.pmf(seen).mean()), abs=0.05)


def test_each_comparison_has_the_dispersion_that_suits_it():
    rng = np.random.default_rng(11)
    X = rng.standard_normal((100, 8))
    y = rng.poisson(rng.gamma(10, np.exp(3 + 1.5 * X[:, 0]) / 10))
    assert bs.screen(X, y, family="negative-binomial")["p_value"][1:].min() > 1e-4
    strong, empty = (
        bs.regress(own, y, family="negative-binomial", prior="unit") for own in (X[:, :1], X[:, :0])
    )
    gap = strong.log_marginal_likelihood - empty.log_marginal_likelihood
    assert strong.log_bayes_factor == pytest.approx(gap)


def test_slips_in_offsets_and_contrasts_are_named():
    X, y = simulated("poisson", p=3)
    with pytest.raises(bs.BayesiftError, match="whose log is meant"):
        bs.select(X, y, family="poisson", offset=np.linspace(100, 2000, len(y)))
    fit = bs.select(X, y, family="poisson")
    with pytest.raises(bs.BayesiftError, match="Did you mean 'x1'"):
        fit.contrast({"x0": 1, "x_1": 5}, {"x0": 0, "x_1": 0}, ratio=True)
