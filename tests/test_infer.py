"""`infer` against conjugate formulas, quadrature and enumeration."""

import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp
from scipy.stats import norm

import bayesift as bs
from bayesift.api.infer import infer
from bayesift.priors.zero_inflated import ZeroInflated
from bayesift.smc.surrogate import Surrogate


class LinearModel:
    """y = b0 + b1 x1 + ... + standard normal noise, with standard normal priors or slabs."""

    def __init__(self, X, y):
        X = np.column_stack([np.ones(len(y)), X])
        self.n, self.xx, self.xy, self.yy = len(y), X.T @ X, X.T @ y, y @ y
        self.names = [f"b{j}" for j in range(X.shape[1])]

    def __call__(self, draws):
        b = np.column_stack([draws[name] for name in self.names])
        variance = draws.get("variance", 1.0)
        squares = self.yy - 2 * b @ self.xy + ((b @ self.xx) * b).sum(axis=1)
        return -0.5 * (squares / variance + self.n * np.log(2 * np.pi * variance))

    @property
    def priors(self):
        return {name: ZeroInflated(norm()) for name in self.names} | {"b0": norm()}

    def exact(self, variances=(1.0,), log_masses=(0.0,)):
        """Inclusion and log evidence, summed over all models and a grid of noise variances."""
        slopes = itertools.product([False, True], repeat=len(self.names) - 1)
        models = np.array([(True, *rest) for rest in slopes])
        v, joint = np.array(variances), []
        for model in models:
            values, vectors = np.linalg.eigh(self.xx[np.ix_(model, model)])
            fitted = ((self.xy[model] @ vectors) ** 2 / (values + v[:, None])).sum(axis=1)
            log_det = self.n * np.log(2 * np.pi * v) + np.log1p(values / v[:, None]).sum(axis=1)
            joint.append(logsumexp(log_masses - 0.5 * (log_det + (self.yy - fitted) / v)))
        return np.exp(joint - logsumexp(joint)) @ models, logsumexp(joint) - np.log(len(models))


def borderline(n, p, correlation=0.0):
    """Data whose first terms have inclusion far from 0 and 1."""
    rng = np.random.default_rng(n + p)
    X = np.sqrt(1 - correlation) * rng.normal(size=(n, p))
    X += np.sqrt(correlation) * rng.normal(size=(n, 1))
    design, noise = np.column_stack([np.ones(n), X]), rng.normal(size=n)
    noise -= design @ np.linalg.lstsq(design, noise)[0]
    effects = np.array([1, 1.5, -1, 0.8] + [0] * p)[:p] * np.sqrt(np.log(n) / n / (1 - correlation))
    return LinearModel(X, 0.2 + X @ effects + noise)


def experiment(outcome):
    table = bs.dataset("one_predictor")
    return LinearModel(table["x"].to_numpy(), table[outcome].to_numpy())


def measurement(value, sd):
    return lambda draws: norm.logpdf(value, draws["a"], sd)


def assert_within_errors(fit, inclusion, log_evidence):
    assert fit.converged
    assert (abs(fit.inclusion - inclusion) <= 4 * fit.inclusion_error + 1e-9).all()
    assert abs(fit.log_marginal_likelihood - log_evidence) < 4 * fit.log_marginal_likelihood_error


@pytest.mark.parametrize("method", ["auto", "weighting"])
@pytest.mark.parametrize(
    ("outcome", "means", "log_evidence"),
    [
        ("y_signal", [0.209789, 0.652664], -141.810005),
        ("y_noise", [0.209672, -0.040787], -141.595847),
    ],
)
def test_experiments_without_an_indicator(outcome, means, log_evidence, method):
    fit = infer(experiment(outcome), {"b0": norm(), "b1": norm()}, method=method)
    summary, sds = fit.summary(level=0.9), np.array([0.099519, 0.096725])
    error = 0.1 / np.sqrt(fit.ess)
    assert_within_errors(fit, 1, log_evidence)
    np.testing.assert_allclose(summary["mean"], means, atol=4 * error)
    np.testing.assert_allclose(summary["sd"], sds, atol=4 * error)
    np.testing.assert_allclose(summary["lower"], norm.ppf(0.05, means, sds), atol=9 * error)
    np.testing.assert_allclose(summary["upper"], norm.ppf(0.95, means, sds), atol=9 * error)
    np.testing.assert_allclose(summary["p_positive"], norm.sf(0, means, sds), atol=20 * error)
    assert (fit.particles != 0).all(axis=None)
    assert (fit.inclusion_error == 0).all()


@pytest.mark.parametrize("method", ["auto", "weighting"])
@pytest.mark.parametrize(
    ("outcome", "inclusion", "log_evidences", "slope"),
    [
        ("y_noise", 0.0956105, [-139.348870, -141.595847], -0.040787),
        ("y_signal", 0.9999999987, [-162.239434, -141.810005], 0.652664),
    ],
)
def test_experiments_with_an_indicator(outcome, inclusion, log_evidences, slope, method):
    model = experiment(outcome)
    fit = infer(model, model.priors, method=method)
    assert fit.method == {"auto": "tempering", "weighting": "weighting"}[method]
    assert_within_errors(fit, [1, inclusion], logsumexp(log_evidences) - np.log(2))
    assert fit.summary().loc["b1", "mean"] == pytest.approx(inclusion * slope, abs=0.01)
    assert fit.summary(conditional=True).loc["b1", "mean"] == pytest.approx(slope, abs=0.01)
    assert (fit.draws(20_000)["b1"] != 0).mean() == pytest.approx(fit.inclusion["b1"], abs=0.01)


@pytest.mark.parametrize(
    ("n", "p", "correlation", "tolerance"),
    [(100, 1, 0, 0.01), (20_000, 1, 0, 0.01), (100, 10, 0, 0.03), (20_000, 10, 0.95, 0.03)],
)
def test_defaults_match_enumeration_in_few_evaluations(n, p, correlation, tolerance):
    model = borderline(n, p, correlation)
    inclusion, log_evidence = model.exact()
    assert ((inclusion > 0.2) & (inclusion < 0.8)).any()
    fit = infer(model, model.priors)
    np.testing.assert_allclose(fit.inclusion, inclusion, atol=tolerance)
    assert_within_errors(fit, inclusion, log_evidence)
    assert fit.n_evaluations < 300_000


def test_unknown_noise():
    model, prior = borderline(200, 3, 0.8), stats.invgamma(2)
    grid, width = np.linspace(0.3, 3, 500, retstep=True)
    inclusion, log_evidence = model.exact(grid, prior.logpdf(grid) + np.log(width))
    fit = infer(model, model.priors | {"variance": prior}, n_draws=40_000)
    assert_within_errors(fit, [*inclusion, 1], log_evidence)


def test_collinear_terms_share_their_inclusion():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    model = LinearModel(np.column_stack([x, x]), 0.5 * x + rng.normal(size=len(x)))
    assert_within_errors(infer(model, model.priors, n_draws=40_000), *model.exact())


@pytest.mark.parametrize(("method", "n_draws"), [("tempering", 5_000), ("weighting", 20_000)])
def test_monte_carlo_errors_are_calibrated(method, n_draws):
    model = borderline(30, 1)
    inclusion, log_evidence = model.exact()
    scores = []
    for seed in range(60):
        fit = infer(model, model.priors, n_draws=n_draws, seed=seed, method=method, threads=1)
        misses = [fit.inclusion["b1"] - inclusion[1], fit.log_marginal_likelihood - log_evidence]
        errors = [fit.inclusion_error["b1"], fit.log_marginal_likelihood_error]
        scores.append(np.divide(misses, errors))
    assert ((np.abs(scores) < 2).mean(axis=0) > 0.86).all()
    np.testing.assert_allclose(np.sqrt(np.square(scores).mean(axis=0)), 1, atol=0.3)


@pytest.mark.parametrize(("slab_sd", "prior_inclusion"), [(1e6, 0.5), (1, 1e-6)])
def test_a_term_with_a_vague_slab_or_low_prior_inclusion_is_found(slab_sd, prior_inclusion):
    value, sd = 0.06, 0.01
    slab = prior_inclusion * norm.pdf(value, 0, np.hypot(slab_sd, sd))
    total = slab + (1 - prior_inclusion) * norm.pdf(value, 0, sd)
    priors = {"a": ZeroInflated(norm(0, slab_sd), prior_inclusion)}
    assert 0.3 < slab / total < 0.7
    assert_within_errors(
        infer(measurement(value, sd), priors, n_draws=30_000), slab / total, np.log(total)
    )


def test_separate_modes_get_their_own_mass():
    def log_likelihood(draws):
        return np.logaddexp(-1e4 * (draws["a"] + 1) ** 2, -1e4 / 9 * (draws["a"] - 1) ** 2)

    fit = infer(log_likelihood, {"a": norm()}, n_draws=50_000)
    assert fit.converged
    assert fit.summary().loc["a", "p_positive"] == pytest.approx(0.75, abs=2 / np.sqrt(fit.ess))


@pytest.mark.parametrize("method", ["weighting", "tempering"])
@pytest.mark.parametrize("slab", [stats.uniform(0.05, 1), stats.expon(), stats.beta(0.5, 2)])
def test_draws_stay_in_the_support_of_bounded_priors(slab, method):
    def log_likelihood(draws):
        assert ((draws["a"] == 0) | (slab.pdf(draws["a"]) > 0)).all()
        assert ((draws["share"] > 0) & (draws["share"] < 1) & (draws["scale"] > 2)).all()
        return norm.logpdf(0.1, draws["a"], 0.05)

    priors = {"a": ZeroInflated(slab, 0.3), "share": stats.uniform(), "scale": stats.gamma(3, 2)}
    held = 0.3 * norm.pdf(0.1, slab.ppf((np.arange(10**5) + 0.5) / 10**5), 0.05).mean()
    total = held + 0.7 * norm.pdf(0.1, 0, 0.05)
    fit = infer(log_likelihood, priors, n_draws=15_000, method=method, chunk_size=5_000)
    assert_within_errors(fit, [held / total, 1, 1], np.log(total))
    assert fit.summary().loc["scale", "mean"] == pytest.approx(5, abs=4 * np.sqrt(3 / fit.ess))


@pytest.mark.parametrize(
    ("prior", "atoms"),
    [
        (stats.poisson(1), np.arange(30.0)),
        (stats.binom(9, 0.3, loc=0.5), np.arange(10) + 0.5),
        (stats.rv_discrete(values=([0.1, 4.25, 7], [0.8, 0.15, 0.05])), np.array([0.1, 4.25, 7])),
    ],
)
def test_discrete_priors(prior, atoms):
    def log_likelihood(draws):
        assert np.isin(draws["a"], atoms).all()
        return norm.logpdf(6, draws["a"], 0.7)

    joint = prior.pmf(atoms) * norm.pdf(6, atoms, 0.7)
    fit = infer(log_likelihood, {"a": prior}, n_draws=20_000, method="tempering")
    assert_within_errors(fit, 1, np.log(joint.sum()))
    masses = fit.weights @ np.equal.outer(fit.particles["a"].to_numpy(), atoms)
    np.testing.assert_allclose(masses, joint / joint.sum(), atol=0.03)


def test_weak_data_get_plain_importance_sampling():
    fit = infer(measurement(0.5, 2), {"a": ZeroInflated(norm())}, n_draws=10_000)
    assert (fit.method, fit.n_evaluations, len(fit.particles)) == ("weighting", 10_000, 10_000)
    likelihood = norm.pdf(0.5, fit.particles["a"], 2)
    np.testing.assert_allclose(fit.weights, likelihood / likelihood.sum())
    assert fit.ess == pytest.approx(likelihood.sum() ** 2 / np.square(likelihood).sum())
    assert fit.included["a"].equals(fit.particles["a"] != 0)
    assert list(fit.summary()) == ["inclusion", "mean", "sd", "lower", "upper", "p_positive"]
    assert fit.draws(50, seed=1).equals(fit.draws(50, seed=1))
    assert not fit.draws(50, seed=1).equals(fit.draws(50, seed=2))


@pytest.mark.parametrize(
    ("prior", "options", "words"),
    [
        (norm(), {"method": "weighting"}, "weights have collapsed: the effective"),
        (ZeroInflated(norm(0, 99)), {"method": "weighting"}, "draws that include 'a'"),
        (norm(), {"n_draws": 100}, "Tempering has not converged"),
        (norm(), {"n_draws": 1, "method": "tempering"}, "Tempering has not converged"),
    ],
)
def test_too_few_effective_draws_are_reported(prior, options, words):
    with pytest.warns(bs.BayesiftWarning, match=words) as caught:
        fit = infer(measurement(0.003, 0.001), {"a": prior}, **{"n_draws": 10_000} | options)
    assert not fit.converged
    assert fit.notes[-1] == str(caught[0].message)


def test_minus_infinity_is_legal():
    def log_likelihood(draws):
        return np.where(abs(draws["a"] - 1) < 0.002, 0, -np.inf)

    fit = infer(log_likelihood, {"a": ZeroInflated(norm())})
    assert_within_errors(fit, 1, np.log(0.5 * (norm.cdf(1.002) - norm.cdf(0.998))))
    assert fit.draws(1_000)["a"].between(0.998, 1.002).all()


def test_a_term_that_cannot_be_included_has_no_conditional_summary():
    priors = {"a": ZeroInflated(norm())}
    fit = infer(lambda draws: np.where(draws["a"], -np.inf, 0), priors, n_draws=5_000)
    assert (fit.summary().loc["a"] == 0).all()
    assert fit.summary(conditional=True).loc["a", "mean":].isna().all()


def test_results_are_the_same_wherever_they_run():
    model = borderline(1_000, 3, 0.5)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        places = [{"threads": 1}, {"threads": 2}, {"executor": pool}]
        first, *others = [infer(model, model.priors, n_draws=8_000, **place) for place in places]
    for fit in others:
        pd.testing.assert_frame_equal(fit.particles, first.particles, check_exact=True)
        assert np.array_equal(fit.weights, first.weights)
        assert fit.log_marginal_likelihood == first.log_marginal_likelihood
    assert not infer(model, model.priors, n_draws=8_000, seed=1).particles.equals(first.particles)


def test_the_likelihood_gets_small_chunks_of_its_own():
    sizes = []

    def in_place(draws):
        sizes.append(len(draws["a"]))
        draws["a"] -= 1
        return -50 * draws["a"] ** 2

    fit = infer(in_place, {"a": norm()}, n_draws=5_000, chunk_size=64)
    assert (max(sizes), sum(sizes)) == (64, fit.n_evaluations)
    assert fit.summary().loc["a", "mean"] == pytest.approx(100 / 101, abs=0.015)


@pytest.mark.parametrize(
    ("log_likelihood", "words"),
    [
        (lambda d: np.where(d["a"] < 0, np.nan, 0), "returned NaN at a=-"),
        (lambda d: np.where(d["a"] < 0, np.inf, 0), r"returned \+inf at a=-"),
        (lambda d: np.full(len(d["a"]), -np.inf), "-inf at all 2,000 draws"),
        (lambda d: d["a"].sum(), r"256 draws and returned shape \(\)"),
        (lambda d: np.outer(d["a"], [1, 2, 3]), r"returned shape \(256, 3\)"),
        (lambda d: None, "real numbers, not None"),
        (lambda d: d["a"] > 0, "real numbers, not bool values"),
        ("normal", "must be a function"),
    ],
)
def test_a_bad_likelihood_is_named(log_likelihood, words):
    with pytest.raises(bs.BayesiftError, match=words):
        infer(log_likelihood, {"a": norm()}, n_draws=2_000)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"priors": {}}, "priors must map"),
        ({"priors": [norm()]}, "priors must map"),
        ({"priors": {"a": 1.0}}, "prior of 'a' must be a frozen SciPy"),
        ({"priors": {"a": stats.gamma}}, "prior of 'a' must be a frozen SciPy"),
        ({"priors": {"a": norm([0, 1])}}, "of one variable"),
        ({"priors": {"a": stats.multivariate_normal([0, 0])}}, "of one variable"),
        ({"priors": {"a": norm(0, -1)}}, r"norm\(0, -1\), has arguments"),
        ({"method": "temper"}, "Did you mean 'tempering'"),
        ({"n_draws": 0}, "n_draws must be"),
        ({"chunk_size": 0.5}, "chunk_size must be"),
        ({"seed": None}, "seed must be"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(bs.BayesiftError, match=words):
        infer(measurement(0, 1), **{"priors": {"a": norm()}} | options)


def test_zero_inflated_checks_and_shows_itself():
    shown = "ZeroInflated(norm(0, scale=2), inclusion=0.1)"
    assert repr(ZeroInflated(norm(0, scale=2), 0.1)) == shown
    with pytest.raises(bs.BayesiftError, match="inclusion must be"):
        ZeroInflated(norm(), inclusion=1)
    with pytest.raises(bs.BayesiftError, match="slab of ZeroInflated must be"):
        ZeroInflated(ZeroInflated(norm()))


@pytest.mark.parametrize("d", [6, 60])
def test_the_surrogate_gives_each_model_its_own_gaussian(d):
    rng = np.random.default_rng(0)
    root, (centre, log_odds, slope) = rng.normal(size=(d, 2 * d)), rng.normal(size=(3, d))
    scale, curvature = rng.uniform(0.5, 2, d), root @ root.T / d
    surrogate = Surrogate(centre, scale, log_odds, slope, curvature)
    included = rng.random((40, d)) < np.linspace(0, 1, 40)[:, None]
    scores = included * rng.normal(size=included.shape)
    position, log_density = surrogate.from_scores(scores, included)
    assert not position[~included].any()
    assert_allclose(surrogate.to_scores(position, included)[0], scores, atol=1e-10)
    # At any point, the evidence is the quadratic over the Gaussian's own density.
    u = (position - centre) / scale
    quadratic = included @ log_odds + u @ slope - (u @ curvature * u).sum(axis=1) / 2
    assert_allclose(surrogate.log_evidence(included), quadratic - log_density)
