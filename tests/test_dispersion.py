"""The negative binomial's unknown dispersion, and huge counts."""

import math
from decimal import Decimal, localcontext
from functools import cache
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, gammaln, logsumexp, softmax

import bayesift as bs
from bayesift.marginal.base import as_models
from bayesift.marginal.hyperparameter import explore

FAMILY, QUINE = "negative-binomial", bs.dataset("quine")
MODELS = np.array(list(product([False, True], repeat=2)))
TABLES = {  # rows, the log mean and the dispersion
    "small": (20, 2.0, 0.5),
    "low counts": (80, 0.0, 1.0),
    "poisson": (60, 1.5, 1e-9),
    "high counts": (150, 7.0, 0.3),
}


def simulated(n, log_mean, dispersion, p=2, slopes=(0.2,), seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    mean = np.exp(log_mean + X[:, : len(slopes)] @ slopes)
    return X, rng.poisson(mean * rng.gamma(1 / dispersion, dispersion, n)).astype(float)


def log_pmf(y, eta, dispersion):
    size, odds = 1 / dispersion, np.exp(eta) * dispersion
    constant = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
    return constant + y * np.log(odds) - (y + size) * np.log1p(odds)


def log_prior(X, slopes):
    """Zellner–Siow without offsets: a Cauchy whose scale is the inverse covariance of X."""
    if not X.shape[1]:
        return 0
    shape = np.linalg.inv(np.atleast_2d(np.cov(X.T, bias=True)))
    return stats.multivariate_t(shape=shape, df=1).logpdf(slopes)


@cache
def importance_sample(table, draws=20_000):
    """For each model: draws of the coefficients and the dispersion, and their log weights."""
    (X, y), rng, samples = simulated(*TABLES[table]), np.random.default_rng(1), []
    for model in MODELS:
        Z = np.column_stack([np.ones(len(y)), X[:, model]])
        centre = np.r_[np.log(y.mean()), np.zeros(model.sum()), 0.5]
        shape = 2 / len(y) * np.eye(len(centre))
        for size in 2000, 2000, draws:  # The proposal adapts. Its last entry is √dispersion.
            proposal = stats.multivariate_t(centre, shape, df=5)
            points = proposal.rvs(size, rng)
            beta, root = points[:, :-1], np.maximum(points[:, -1], 1e-4)
            logs = log_pmf(y, beta @ Z.T, root[:, None] ** 2).sum(axis=1) - root
            logs += log_prior(X[:, model], beta[:, 1:]) - proposal.logpdf(points) - np.log(size)
            logs[points[:, -1] < 0] = -np.inf
            centre, shape = softmax(logs) @ points, np.cov(points.T, aweights=softmax(logs))
        full = np.zeros((draws, 3))
        full[:, np.r_[True, model]] = beta
        samples.append((full, root**2, logs))
    return samples


@pytest.mark.parametrize("table", TABLES)
def test_the_posterior_agrees_with_importance_sampling(table):
    X, y = simulated(*TABLES[table])
    fit = bs.select(X, y, family=FAMILY, model_prior="uniform")
    beta, dispersion, logs = map(np.concatenate, zip(*importance_sample(table), strict=True))
    by_model, weights = logsumexp(logs.reshape(4, -1), axis=1), softmax(logs)
    assert_allclose(fit.inclusion, softmax(by_model) @ MODELS, 0, 0.01)
    full = fit.model(["x0", "x1"])
    assert full.log_marginal_likelihood == pytest.approx(by_model[-1], abs=0.02 + 2 / len(y))
    assert full.log_bayes_factor == pytest.approx(by_model[-1] - by_model[0], abs=0.05)

    words = fit.notes[-1].rstrip(".").split()
    quantiles = np.array([float(words[-3]), fit.family.dispersion, float(words[-1])])
    reached = (dispersion < quantiles[:, None]) @ weights
    assert (np.abs(reached - [0.025, 0.5, 0.975]) < [0.006, 0.025, 0.006]).all()

    summary, mean = fit.summary(), weights @ beta
    sd = np.sqrt(weights @ (beta - mean) ** 2)
    assert_allclose(summary["mean"][1:] / sd[1:], mean[1:] / sd[1:], 0, 0.05)
    assert_allclose(summary["sd"], sd, 0.05)


@pytest.mark.parametrize("table", ["small", "high counts"])
def test_predictions_carry_the_uncertainty_of_the_dispersion(table, tmp_path):
    X, y = simulated(*TABLES[table])
    bs.select(X, y, family=FAMILY, model_prior="uniform").save(tmp_path / "fit")
    fit = bs.load(tmp_path / "fit")
    beta, dispersion, logs = map(np.concatenate, zip(*importance_sample(table), strict=True))
    eta, weights = beta @ np.r_[1, X[0]], softmax(logs)
    kept = weights > 1e-9
    eta, dispersion, weights = eta[kept], dispersion[kept], weights[kept]
    outcome = stats.nbinom(1 / dispersion, 1 / (1 + dispersion * np.exp(eta)))
    upper = fit.predict_interval(X[:1], level=0.998)["upper"].iloc[0]
    assert 1 - outcome.cdf(upper) @ weights < 0.00125
    assert 1 - outcome.cdf(upper - 1) @ weights > 0.0008
    for seen in 0, np.median(y) // 1, upper:
        truth = logsumexp(log_pmf(seen, eta, dispersion), b=weights)
        assert fit.log_score(X[:1], [seen]).iloc[0] == pytest.approx(truth, abs=0.15)


def test_the_reference_posterior_is_close_to_glm_nb():
    # MASS::glm.nb(Days ~ ., quine)
    mean = [2.894580, -0.569372, 0.082320, -0.448428, 0.088080, 0.356901, 0.292109]
    se = np.array([0.228425, 0.153333, 0.159915, 0.239747, 0.236193, 0.248324, 0.186475])
    fit = bs.regress("Days ~ .", QUINE, family=FAMILY)
    assert_allclose(fit.summary()["mean"] / se, mean / se, 0, 0.1)
    assert_allclose(fit.summary()["sd"], se, 0.07)  # R's leave out the doubt about theta.
    assert 1 / fit.family.dispersion == pytest.approx(1.274893, abs=0.161035 / 2)


def test_criteria_and_likelihood_ratios_maximise_over_the_dispersion():
    # logLik of MASS::glm.nb, for each term alone and for all, less that of Days ~ 1
    gains = np.array([-553.316903, -558.637155, -553.907812, -558.988845]) + 559.133481
    table = bs.screen("Days ~ .", QUINE, family=FAMILY, prior="aic")
    assert_allclose(table["f"] * [1, 1, 3, 1], 2 * gains, 0, 0.01)
    assert_allclose(table["log_bayes_factor"], gains - [1, 1, 3, 1], 0, 0.005)
    full = bs.regress("Days ~ .", QUINE, family=FAMILY, prior="bic")
    assert full.log_bayes_factor == pytest.approx(12.557972 - 3 * np.log(146), abs=0.005)


def test_global_empirical_bayes_finds_the_best_g():
    X, y = simulated(100, 2, 0.5, slopes=(0.4, 0.2))

    def loss(log_g):
        fit = bs.select(X, y, family=FAMILY, prior=bs.GPrior(np.exp(log_g)), model_prior="uniform")
        return -logsumexp(fit.top_models(4)["log_bayes_factor"])

    best = optimize.minimize_scalar(loss, bounds=(0, 6), options={"xatol": 0.02})
    fit = bs.select(X, y, family=FAMILY, prior="eb-global", model_prior="uniform")
    assert loss(np.log(fit.model(["x0"]).g)) < best.fun + 0.01


def test_a_score_does_not_depend_on_its_batch():
    fit = bs.select(*simulated(60, 6, 0.01, p=3, slopes=(1, 0.3)), family=FAMILY)._record
    models = as_models(np.flatnonzero(held) for held in product([0, 1], repeat=3))
    together, alone = (fit.family.marginal(fit.data, fit.prior) for _ in range(2))
    singly = [alone.score(model[None]).log_bayes_factor[0] for model in models[::-1]]
    assert_allclose(together.score(models).log_bayes_factor, singly[::-1], 0, 1e-8)


def test_the_bounds_for_skipping_hold():
    X, y = simulated(50, 5, 0.05, p=4, slopes=(1, 0.3))
    held = np.array(list(product([0, 1], repeat=4)))
    for prior in "zellner-siow", "aic":
        fit = bs.select(X, y, family=FAMILY, prior=prior)._record
        marginal = fit.family.marginal(fit.data, fit.prior)
        logs = marginal.score(as_models(map(np.flatnonzero, held))).log_bayes_factor
        best, bounds = np.where(held, -np.inf, logs[:, None]).max(axis=0), marginal.bounds_without()
        assert (best < bounds).all()
        assert bounds[0] < logs.max() - 20


def test_exploring_reaches_far_modes_and_boundaries_with_few_fits():
    modes, fits = np.array([0, 0.33, 5.02, 5.5, 31.7]), np.zeros(5)

    def evaluate(node, models):
        fits[models] += 1
        gap = node * 0.1 - modes[models]
        return -2000 * (gap + np.exp(-gap) - 1)[None]

    joint = explore(evaluate, 5, np.zeros(500), 50, 0.1).joint(np.zeros_like)
    below = stats.gamma(2000).cdf(2000 * np.exp(modes))
    truth = 2000 + gammaln(2000) - 2000 * np.log(2000) + np.log(below)
    assert_allclose(joint.midpoints().log_integral(), truth, 0, 0.005)
    assert_allclose(joint.modes(), modes, 0, 1e-3)
    assert (fits <= 5 + 4 * np.log2(1 + np.abs(modes - 5) / 0.1)).all()


def test_poisson_counts_give_nearly_the_poisson_answer():
    for seed in range(4):
        X, y = simulated(200, 1.5, 1e-9, p=4, slopes=(0.3, 0.08), seed=seed)
        open_, known = (bs.select(X, y, family=family) for family in (FAMILY, "poisson"))
        assert_allclose(open_.inclusion, known.inclusion, 0, 0.05)
        assert open_.family.dispersion < 0.05


def test_a_dependent_model_is_refused_and_passed_over():
    X, y = simulated(40, 2, 0.5)
    X = np.column_stack([X, X.sum(axis=1)])
    assert bs.select(X, y, family=FAMILY).top_models(8)["size"].max() == 2
    with pytest.raises(bs.BayesiftError, match="combinations"):
        bs.regress(X, y, family=FAMILY)


def huge(kind, size):
    """Counts up to about that size, whose standardised noise is the same for every size."""
    rng = np.random.default_rng(0)
    X, noise = rng.standard_normal((100, 4)), rng.standard_normal(100)
    share = expit(X[:, :2] @ [0.4, 0.2])
    if kind == "over-dispersed":
        return X, np.round(size * share * np.exp(noise / 2)), {"family": FAMILY}
    if kind == "binomial":
        y = np.round(size * share + np.sqrt(size * share * (1 - share)) * noise)
        return X, y, {"trials": np.full(100, size)}
    mean = size * share / (1 - share) / 3
    return X, np.round(mean + np.sqrt(mean) * noise), {"family": kind}


@pytest.mark.parametrize("kind", ["poisson", FAMILY, "over-dispersed", "binomial"])
def test_huge_counts_give_the_answers_of_large_ones_rescaled(kind):
    answers = []
    for size in 1e8, 1e15:
        X, y, options = huge(kind, size)
        fit, new = bs.select(X, y, **options), {"trials": size} if kind == "binomial" else {}
        unit = size if kind == "over-dispersed" else np.sqrt(size)  # of the noise
        sharpness, table = size / unit, fit.predict_interval(X[:5], **new)
        one = bs.regress(X[:, :2], y, prior="zellner-siow", **options)
        unknowns = 4 if kind == FAMILY else 3  # The dispersion too is then pinned near 0.
        answers.append(
            np.r_[
                np.log(fit.inclusion[2:] * sharpness),
                np.log(fit.summary()["sd"][:3] * sharpness),
                (fit.predict(X[:5], **new) - y[:5]) / unit,
                (table[["lower", "upper"]].to_numpy() - y[:5, None]).ravel() / unit,
                fit.log_score(X[:5], y[:5], **new) + np.log(unit),
                one.log_marginal_likelihood + 100 * np.log(unit) + unknowns * np.log(sharpness),
            ]
        )
        best = fit.top_models(1)["log_bayes_factor"].iloc[0]
        assert best == pytest.approx(one.log_bayes_factor, rel=1e-6)
    assert_allclose(*answers, 0, 0.01)


def log_factorial(x):
    """To about 1e-12, however large the Decimal x is."""
    if x < 100:
        return Decimal(math.lgamma(float(x) + 1))
    return x * x.ln() - x + (Decimal(math.tau) * x).ln() / 2 + 1 / (12 * x) - 1 / (360 * x**3)


@pytest.mark.parametrize("y", [0, 3, 9_999, 10_001, 10**9, 10**15])
@pytest.mark.parametrize("other", [2, 10**5, 10**11, 10**15])
def test_log_probabilities_keep_their_digits(y, other):
    eta = np.log(y + 1) + 1.5 * np.sqrt(1 / (y + 1) + 1 / other)
    with localcontext(prec=60):
        k, r, mean = Decimal(y), Decimal(other), Decimal(eta).exp()
        poisson = k * mean.ln() - mean - log_factorial(k)
        binomial = log_factorial(k + r) - log_factorial(k) - log_factorial(r)
        binomial += k * (mean / (mean + r)).ln() + r * (r / (mean + r)).ln()
        negative_binomial = binomial + (r / (k + r)).ln()
    row = np.array([y], dtype=float), np.array([eta]), np.ones(1)
    found = [
        bs.Poisson().log_density(*row),
        bs.NegativeBinomial(1 / other).log_density(*row),
        bs.Binomial().log_density(row[0], row[1] - np.log(other), row[0] + other),
    ]
    assert_allclose(
        np.ravel(found), np.array([poisson, negative_binomial, binomial], float), 1e-9, 1e-6
    )


@pytest.mark.parametrize("size", [3, 2e6, 5e7])
def test_the_tails_of_large_counts(size):
    truth = stats.nbinom(size, size / (size + 4e6))
    y = truth.ppf([0.001, 0.3, 0.975])
    assert_allclose(bs.NegativeBinomial(1 / size).cdf(y, 4e6, 1), truth.cdf(y), 0, 1e-6)
    # Next to the Poisson limit, 1 - p rounds to 0.
    assert bs.NegativeBinomial(1e-20).cdf(2, 3.0, 1) == pytest.approx(stats.poisson(3).cdf(2))


def test_all_or_none_of_a_huge_number_of_trials():
    X, trials = np.linspace(-1, 1, 8)[:, None], np.full(8, 1e15)
    rare = np.array([0, 1, 0, 3, 5, 9, 20, 41])
    fits = (bs.regress(X, y, trials=trials) for y in (rare, trials - rare))
    poisson = bs.regress(X, rare, family="poisson")
    for fit, sign in zip(fits, [1, -1], strict=True):
        assert_allclose(
            sign * fit.summary()["mean"].iloc[1], poisson.summary()["mean"].iloc[1], 1e-3
        )
        assert fit.r2 == pytest.approx(poisson.r2, abs=1e-4)


def test_counts_that_are_no_longer_whole_numbers_are_refused():
    X, y = simulated(20, 2, 0.5)
    with pytest.raises(bs.BayesiftError, match=r"at most 9e\+15"):
        bs.select(X, y * 1e17, family=FAMILY)
    with pytest.raises(bs.BayesiftError, match=r"'trials' .* at most 9e\+15"):
        bs.select(X, y, trials=np.full(20, 1e17))


def test_sampling_agrees_with_enumeration():
    X, y = simulated(60, 2, 0.3, p=7, slopes=(0.6, 0.25, 0.15))
    sampled, exact = (
        bs.select(X, y, family=FAMILY, method=method, tolerance=0.01)
        for method in ("mcmc", "exact")
    )
    assert_allclose(sampled.inclusion, exact.inclusion, 0, 0.03)
    assert sampled.family.dispersion == pytest.approx(exact.family.dispersion, rel=0.03)


def test_high_counts_do_not_make_the_model_prior_bolder():
    X, y = simulated(12, 8, 0.5, p=10, slopes=(0,))
    counts, gaussian = bs.select(X, y, family=FAMILY), bs.select(X, np.log(y))
    assert_allclose(counts._record.prior_inclusion, gaussian._record.prior_inclusion)
