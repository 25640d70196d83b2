"""Single models, spike and slab, and screening, against published figures and plain algebra."""

import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
from conftest import DATA, random_table
from numpy.testing import assert_allclose
from pytest import approx  # noqa: PT013
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax

import bayesift as bs

CRICKETS = bs.dataset("crickets")
ONE = bs.dataset("one_predictor")
X, Y = np.column_stack([np.ones(15), CRICKETS["temp"]]), CRICKETS["chirps"].to_numpy()
KNOWN = bs.Normal(sd=1, intercept_sd=1, noise_sd=1)


def crickets(prior):
    return bs.regress("chirps ~ temp", CRICKETS, prior=prior)


def test_reference_prior():
    fit = crickets(bs.Reference())
    summary = fit.summary()
    assert_allclose(summary["mean"], [-0.6152146, 0.2156787], 0, 1e-7)
    assert_allclose(
        summary[["lower", "upper"]], [[-7.4081577, 6.1777286], [0.1310169, 0.3003406]], 0, 1e-7
    )
    assert_allclose(summary["sd"] / np.sqrt(13 / 11), [3.14434, 0.03919], 0, 5e-6)
    assert np.sqrt(fit.sigma2.mean() * 11 / 13) == approx(0.9849, abs=5e-5)
    with pytest.raises(bs.BayesiftError, match="improper"):
        _ = fit.log_bayes_factor


def test_conjugate_prior():
    b0, B0, a, b = np.array([1, 0.1]), np.array([[50, -0.3], [-0.3, 0.5]]), 2, 3
    fit = crickets(bs.NormalInverseGamma(b0, B0, a, b))
    Bn, spread = np.linalg.inv(np.linalg.inv(B0) + X.T @ X), X @ B0 @ X.T + np.eye(15)
    bn = Bn @ (np.linalg.solve(B0, b0) + X.T @ Y)
    noise = stats.invgamma(
        a + 7.5, scale=b + (Y - X @ b0) @ np.linalg.solve(spread, Y - X @ b0) / 2
    )
    assert_allclose(fit.summary()["mean"], bn, 1e-10)
    assert_allclose(fit.summary()["sd"], np.sqrt(noise.mean() * np.diag(Bn)), 1e-10)
    assert_allclose(
        [fit.sigma2.std(), *fit.sigma2.interval(0.9)], [noise.std(), *noise.interval(0.9)]
    )
    marginal = stats.multivariate_t(X @ b0, spread * b / a, 2 * a).logpdf(Y)
    assert fit.log_marginal_likelihood == approx(marginal, abs=1e-9)
    base = stats.multivariate_t(np.ones(15), (50 + np.eye(15)) * b / a, 2 * a).logpdf(Y)
    assert fit.log_bayes_factor == approx(marginal - base, abs=1e-9)


def test_independent_normals_with_unknown_noise():
    fit = crickets(bs.Normal(sd=1, intercept_sd=10))
    assert_allclose(fit.summary()["mean"], [-0.525558, 0.214562], 0, 1e-6)
    assert_allclose(fit.summary()["sd"], [3.186422, 0.039730], 0, 1e-6)
    assert fit.sigma2.mean() == approx(1.133972, abs=1e-6)
    grid = np.exp(np.linspace(-4, 5, 4001))
    logs = [
        stats.multivariate_normal(cov=X * [100, 1] @ X.T + v * np.eye(15)).logpdf(Y) for v in grid
    ]
    assert fit.log_marginal_likelihood == approx(logsumexp(logs) + np.log(9 / 4000), abs=1e-8)
    ends = np.interp([0.05, 0.95], np.cumsum(softmax(logs)) - softmax(logs) / 2, grid)
    assert_allclose(fit.sigma2.interval(0.9), ends, 1e-3)


def test_a_tighter_prior_shrinks_the_slope_to_zero():
    variances = [100, 1, 0.01, 1e-3, 1e-4, 1e-8]
    fits = [
        crickets(bs.Normal(sd=np.sqrt(v), intercept_sd=10)).summary()["mean"] for v in variances
    ]
    slopes = [fit["temp"] for fit in fits]
    assert slopes == sorted(slopes, reverse=True)
    assert (slopes[0], slopes[-1]) == (approx(0.2146, abs=1e-3), approx(0, abs=1e-4))
    assert fits[-1]["Intercept"] == approx(Y.mean(), abs=0.05)


@pytest.mark.parametrize("g", [1e-9, 0.5, 15, 1e12])
def test_g_prior_with_a_mean(g):
    fit = crickets(bs.GPrior(g, mean=0.5))
    slope = fit.summary()["mean"]["temp"]
    assert slope == approx((0.5 + g * 0.2156787) / (1 + g), abs=1e-7)
    assert fit.predict({"temp": X[:, 1].mean()}).iloc[0] == approx(Y.mean())
    moved = bs.regress("I(chirps - 0.5 * temp) ~ temp", CRICKETS, prior=bs.GPrior(g))
    assert fit.log_marginal_likelihood == approx(moved.log_marginal_likelihood)


def test_unit_information_prior():
    fit = crickets("unit")
    assert np.exp(fit.log_bayes_factor) == approx(438.2629, abs=1e-4)
    assert (fit.g, fit.shrinkage) == (15, approx(0.9375))
    slope = fit.summary().loc["temp"] * CRICKETS["temp"].std()
    assert (slope["mean"], slope["sd"]) == (approx(1.358165, abs=1e-6), approx(0.2839367, abs=1e-7))
    centre = fit.predict_interval({"temp": X[:, 1].mean()}, kind="mean").iloc[0]
    assert (centre["mean"], centre["sd"]) == (
        approx(16.63333, abs=1e-5),
        approx(0.283305, abs=1e-6),
    )
    assert (fit.sigma2.mean(), fit.sigma2.std()) == (
        approx(1.203926, abs=1e-6),
        approx(0.53841, abs=1e-5),
    )
    constants = gammaln(7) - 7 * np.log(np.pi) - np.log(15) / 2
    assert fit.log_marginal_likelihood - constants == approx(-20.07976, abs=1e-5)


def test_the_marginal_likelihood_is_likelihood_plus_penalty_anywhere():
    fit, x = crickets("unit"), X[:, 1] - X[:, 1].mean()
    level, slope, variance = 16.0, 0.1, 2.0
    likelihood = stats.norm.logpdf(Y, level + slope * x, np.sqrt(variance)).sum()
    prior = stats.norm.logpdf(slope, 0, np.sqrt(15 * variance / (x @ x))) - np.log(variance)
    posterior = stats.invgamma.logpdf(variance, 7, scale=6 * fit.sigma2.mean())
    posterior += stats.norm.logpdf(level, Y.mean(), np.sqrt(variance / 15))
    mean = fit.summary()["mean"]["temp"]
    posterior += stats.norm.logpdf(slope, mean, np.sqrt(0.9375 * variance / (x @ x)))
    assert fit.log_marginal_likelihood == approx(likelihood + prior - posterior)


def test_lindleys_paradox():
    logs = [crickets(bs.GPrior(g)).log_bayes_factor for g in (1e2, 1e8, 1e14, 1e20)]
    assert_allclose(np.diff(logs[1:]), -np.log(1e6) / 2, 1e-6)
    assert logs[0] > 0 > logs[-1]


def test_information_paradox():
    r2 = 1 - np.array([1e-6, 1e-10, 1e-14])
    assert_allclose(bs.GPrior().log_bayes_factor(n=15, k=1, r2=r2), 6.5 * np.log(16), 1e-5)
    for prior in bs.EmpiricalBayes(), bs.ZellnerSiow():
        assert (np.diff(prior.log_bayes_factor(n=15, k=1, r2=r2)) > 50).all()


def test_consistency():
    rng, medians = np.random.default_rng(0), {}
    for n, slope in product([100, 10_000], [0, 0.3]):
        x, noise = rng.standard_normal((2, 100, n))
        r2 = (stats.zscore(x, axis=1) * stats.zscore(slope * x + noise, axis=1)).mean(axis=1) ** 2
        for prior in bs.ZellnerSiow(), bs.EmpiricalBayes():
            medians[type(prior), slope, n] = np.median(prior.log_bayes_factor(n=n, k=1, r2=r2))
    assert medians[bs.ZellnerSiow, 0, 10_000] < medians[bs.ZellnerSiow, 0, 100] - 1.5 < -3
    assert medians[bs.EmpiricalBayes, 0, 10_000] >= 0
    assert medians[bs.ZellnerSiow, 0.3, 10_000] > 300


def test_a_mixture_of_g_priors_in_one_model():
    fit, g = crickets("zellner-siow"), np.exp(np.arange(-10, 60, 0.01))
    logs = stats.invgamma.logpdf(g, 0.5, scale=7.5) + np.log(g) + 6.5 * np.log1p(g)
    weights, s = softmax(logs - 7 * np.log1p(g * (1 - fit.r2))), g / (1 + g)
    assert (fit.g, fit.shrinkage) == (None, approx(weights @ s, abs=1e-9))
    noise = 15 * Y.var() * (1 - s * fit.r2)
    scale, upper = np.sqrt(s * noise / 14 / 15 / X[:, 1].var()), fit.summary()["upper"]["temp"]
    assert weights @ stats.t.cdf(upper, 14, s * 0.2156787459, scale) == approx(0.975, abs=1e-7)
    assert weights @ stats.invgamma.cdf(fit.sigma2.ppf(0.1), 7, scale=noise / 2) == approx(0.1)


def test_longley_to_ten_digits():
    certified = [
        -3482258.63459582,
        15.0618722713733,
        -0.358191792925910e-1,
        -2.02022980381683,
        -1.03322686717359,
        -0.511041056535807e-1,
        1829.15146461355,
    ]
    assert_allclose(bs.regress("y ~ .", DATA / "longley.csv").summary()["mean"], certified, 1e-10)


def test_weights_reach_errors_intervals_and_the_marginal_likelihood():
    table = random_table(1, n=20, numbers=2, factors=())
    fit, Z = (
        bs.regress("y ~ .", table, weights="w", errors="normal"),
        np.column_stack([np.ones(20), table[["x0", "x1"]]]),
    )
    inverse = np.linalg.inv(Z.T * table["w"].to_numpy() @ Z)
    beta = inverse @ Z.T @ (table["w"] * table["y"])
    s2 = table["w"] @ (table["y"] - Z @ beta) ** 2 / 17
    scale = np.sqrt(s2 * (np.einsum("ij,jk,ik->i", Z, inverse, Z) + 1 / table["w"]))
    assert_allclose(fit.predict_interval(table)["upper"], stats.t.ppf(0.975, 17, Z @ beta, scale))
    known = bs.regress("y ~ .", table, weights="w", prior=KNOWN).log_marginal_likelihood
    assert known == approx(
        stats.multivariate_normal(cov=Z @ Z.T + np.diag(1 / table["w"])).logpdf(table["y"])
    )


def test_a_model_of_a_selection_is_its_regression(uscrime):
    fit = bs.select("y ~ .", uscrime, prior="robust", always="So")
    best = fit.top_models(1).iloc[0]
    own = fit.model(best["terms"])
    alone = bs.regress(f"y ~ {'+'.join(own.terms)}", uscrime, prior="robust", always="So")
    assert own.log_bayes_factor == approx(best["log_bayes_factor"])
    pd.testing.assert_frame_equal(own.summary(), alone.summary())
    assert_allclose(own.predict(uscrime[own.terms]), alone.predict(uscrime))


def test_compare(cement):
    def fit(formula, table=cement, **options):
        return bs.regress(formula, table, **{"prior": "zellner-siow", **options})

    table = bs.compare(
        {"a": fit("y ~ x1 + x2"), "b": fit("y ~ x1 + x4", cement[::-1]), "c": fit("y ~ 1")}
    )
    assert table["log_bayes_factor"]["a"] == approx(15.211118755194736)
    assert_allclose(table["probability"], softmax(table["log_bayes_factor"]))
    gaps = cement.assign(x3=cement["x3"].mask(cement.index == 2))
    for other, what in [
        (fit("log(y) ~ x1"), "outcome"),
        (fit("y ~ x3", gaps), "rows"),
        (fit("y ~ x1", weights="x3"), "weights"),
        (fit("y ~ x1 + x2", always="x2"), "base"),
        (fit("y ~ x1", prior=bs.Normal(noise_sd=2)), "proper prior"),
        (fit("y ~ x1", prior="reference"), "improper"),
    ]:
        with pytest.raises(bs.BayesiftError, match=what):
            bs.compare({"a": fit("y ~ x1"), "b": other})


def test_a_model_that_cannot_be_fitted_is_named(cement):
    with pytest.raises(bs.BayesiftError, match="'x1', 'x2' and 'both' are copies"):
        bs.regress("y ~ .", cement.assign(both=cement["x1"] + cement["x2"]))
    with pytest.raises(bs.BayesiftError, match="4 rows cannot determine 5"):
        bs.regress("y ~ .", cement[:4])
    assert len(bs.regress("y ~ .", cement[:4], prior=KNOWN).summary()) == 5


def test_no_indicator():
    signal, noise = (bs.regress(f"{y} ~ x", ONE, prior=KNOWN) for y in ("y_signal", "y_noise"))
    assert_allclose(
        signal.summary()[["mean", "sd"]].T, [[0.209789, 0.652664], [0.099519, 0.096725]], 0, 1e-6
    )
    assert_allclose(noise.summary()["mean"], [0.209672, -0.040787], 0, 1e-6)
    assert (noise.draws(1000)["x"] != 0).all()


@pytest.mark.parametrize(
    ("y", "inclusion", "digits", "evidence"),
    [
        ("y_noise", 0.0956105, 1e-7, [-139.348870, -141.595847]),
        ("y_signal", 0.9999999987, 1e-10, [-162.239434, -141.810005]),
    ],
)
def test_indicator_by_both_routes(y, inclusion, digits, evidence):
    fit = bs.select(f"{y} ~ x", ONE, prior=KNOWN, model_prior=bs.Bernoulli(0.5))
    assert fit.inclusion["x"] == approx(inclusion, abs=digits)
    assert_allclose(
        [fit.model(terms).log_marginal_likelihood for terms in ([], "x")], evidence, 0, 1e-6
    )
    assert (fit.draws(4000)["x"] == 0).mean() == approx(1 - inclusion, abs=0.02)

    def log_likelihood(draw):
        means = draw["b0"][:, None] + draw["b1"][:, None] * ONE["x"].to_numpy()
        return -((ONE[y].to_numpy() - means) ** 2).sum(axis=1) / 2 - 50 * np.log(2 * np.pi)

    weighed = bs.infer(log_likelihood, {"b0": stats.norm(), "b1": bs.ZeroInflated(stats.norm())})
    assert_allclose(
        weighed.summary()[["inclusion", "mean", "sd"]],
        fit.summary()[["inclusion", "mean", "sd"]],
        0,
        0.01,
    )


def test_a_constant_outcome_is_allowed_with_known_noise():
    fit = bs.select("y ~ x", ONE.assign(y=0.7), prior=KNOWN, model_prior="uniform")
    covariances = 1 + np.eye(100), 1 + np.eye(100) + np.outer(ONE["x"], ONE["x"])
    logs = [stats.multivariate_normal(cov=c).logpdf(np.full(100, 0.7)) for c in covariances]
    assert fit.inclusion["x"] == approx(softmax(logs)[1])


@pytest.mark.parametrize("noise_sd", [1.2, None])
@pytest.mark.parametrize("intercept_sd", [2.0, None])
def test_spike_and_slab_against_brute_force(noise_sd, intercept_sd):
    table = random_table(2, n=14, numbers=6, factors=(3,))
    means, sds = {"x1": 0.05, "x4": -0.1}, {"x1": 0.2, "x2": 0.05, "f0": 0.7}
    prior = bs.Normal(means, sds, 1.5, intercept_sd, noise_sd)
    fit = bs.select("y ~ . - w", table, prior=prior, model_prior="uniform", always="x0")

    contrasts = np.linalg.svd(np.eye(3) - 1 / 3)[0][:, :2]
    Z = np.column_stack(
        [np.ones(14), table.filter(like="x"), pd.get_dummies(table["f0"]) @ contrasts]
    )
    y, names = table["y"].to_numpy(), [f"x{i}" for i in range(1, 6)]
    sd = [
        intercept_sd or np.inf,
        np.inf,
        *(sds.get(n, y.std() / table[n].std(ddof=0)) for n in names),
        0.7,
        0.7,
    ]
    precision, centre = (
        np.power(sd, -2.0),
        np.array([1.5, 0, *(means.get(n, 0) for n in names), 0, 0]),
    )
    models = np.array(list(product([False, True], repeat=6)))
    logs, moments = [], []
    for model, v in product(models, [noise_sd**2] if noise_sd else np.exp(np.arange(-6, 8, 0.2))):
        own = np.r_[True, True, model, model[-1]]
        A, P, m = Z[:, own], precision[own], centre[own]
        cov = np.linalg.inv(A.T @ A / v + np.diag(P))
        b = cov @ (A.T @ y / v + P * m)
        misfit = ((y - A @ b) ** 2).sum() / v + P @ (b - m) ** 2
        logs.append(
            (np.log(P[P > 0]).sum() + np.linalg.slogdet(cov)[1] - misfit - 14 * np.log(v)) / 2
        )
        moments.append([A @ b, (A @ b) ** 2 + np.einsum("ij,jk,ik->i", A, cov, A) + v])
    weights = softmax(logs)
    assert_allclose(fit.inclusion[1:], weights.reshape(64, -1).sum(axis=1) @ models, 0, 1e-8)
    assert fit.top_models(1)["probability"][0] == approx(weights.reshape(64, -1).sum(axis=1).max())
    mean, second = np.tensordot(weights, moments, 1)
    assert_allclose(
        fit.predict_interval(table)[["mean", "sd"]].T, [mean, np.sqrt(second - mean**2)], 1e-7
    )


def test_screen_is_each_regression_alone(birthwt):
    options = {"prior": "zellner-siow", "always": "age", "errors": "normal"}
    table = bs.screen("bwt ~ . - low", birthwt, prior_inclusion=0.2, **options)
    assert list(table.columns) == ["r2", "f", "p_value", "log_bayes_factor", "inclusion"]
    for term, row in table.iterrows():
        alone = bs.regress(f"bwt ~ age + {term}", birthwt, **options)
        assert_allclose(row[["r2", "log_bayes_factor"]], [alone.r2, alone.log_bayes_factor], 1e-9)
        assert row["inclusion"] == approx(1 / (1 + 4 * np.exp(-alone.log_bayes_factor)))
    anova = stats.f_oneway(*(rows["bwt"] for _, rows in birthwt.groupby("race")))
    assert_allclose(bs.screen(birthwt, "bwt").loc["race", ["f", "p_value"]], anova)


def test_screen_learns_the_share_of_real_terms(birthwt):
    alone = bs.screen("bwt ~ lwt", birthwt)
    assert_allclose(alone, bs.screen("bwt ~ lwt", birthwt, prior_inclusion=0.5), 1e-6)
    table = bs.screen("bwt ~ . - low", birthwt)
    p, factors = len(table), np.exp(table["log_bayes_factor"].to_numpy())
    subsets, shape = np.arange(2**p)[:, None] >> np.arange(p) & 1, 1 / np.log1p(p / 10)
    sizes = subsets.sum(axis=1)
    weights = stats.betabinom.pmf(sizes, p, shape, shape) / [math.comb(p, k) for k in sizes]
    weights *= (factors**subsets).prod(axis=1)
    expected = np.minimum(weights @ subsets / weights.sum(), factors / (1 + factors))
    assert_allclose(table["inclusion"], expected, atol=0.002)


def test_screen_keeps_noise_out_of_a_wide_table_and_gains_from_many_effects():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 3000))
    passed = [(bs.screen(X, y)["inclusion"] > 0.5).sum() for y in rng.standard_normal((12, 100))]
    assert sum(passed) <= 1
    y = rng.standard_normal(100)
    X[:, :300] += 0.4 * y[:, None]
    passed = bs.screen(X, y)["inclusion"].to_numpy() > 0.5
    assert passed[:300].mean() > 0.75
    assert passed[300:].sum() < 0.1 * passed.sum()


def test_screen_ranks_by_f_and_by_inclusion_alike():
    rng = np.random.default_rng(3)
    columns, y = rng.standard_normal((40, 3000)), rng.standard_normal(40)
    columns[:, 0], columns[:, 1] = 1, y + 1e-7 * columns[:, 1]
    table = bs.screen(columns, y)
    assert table["inclusion"]["x0"] == 0
    assert table["r2"]["x5"] == approx(np.corrcoef(columns[:, 5], y)[0, 1] ** 2)
    assert table[1:].sort_values("f")["log_bayes_factor"].is_monotonic_increasing
