"""Sampling against enumeration."""

import numpy as np
import pandas as pd
import pytest
from conftest import random_table, reference
from hard_posteriors import GENERATORS
from numpy.testing import assert_allclose
from scipy import sparse, stats

import bayesift as bs
from bayesift.marginal.g_priors import GPriorMarginal
from bayesift.marginal.hyperparameter import Hyperparameter, JointDensity
from bayesift.search.context import Context
from bayesift.search.dispatch import search
from bayesift.search.result import SearchOptions
from bayesift.search.sampling import active_set, tempered_gibbs


def both(*data, **options):
    return (bs.select(*data, method=method, **options) for method in ("mcmc", "exact"))


def test_growth_matches_the_sum_over_all_models():
    case = reference("large_exact")[1]
    fit = bs.select("y ~ .", bs.dataset("growth"), prior="bric", model_prior="uniform")
    assert (fit.method, fit.converged) == ("mcmc", True)
    assert 0 < fit.inclusion_error.max() < 0.005
    assert_allclose(fit.inclusion, list(case["inclusion"].values()), 0, 0.015)
    diagnostics = fit.diagnostics()
    assert diagnostics["r_hat"].max() < 1.02
    assert diagnostics["ess"].min() > 1000


@pytest.mark.parametrize("size", [3, 7])
@pytest.mark.parametrize("generator", GENERATORS)
def test_separated_modes(generator, size):
    X, y = generator(size, size=size)
    rng = np.random.default_rng(size)
    X = rng.permutation(np.column_stack([X, rng.standard_normal((len(y), 4))]), axis=1)
    sampled, exact = both(X, y)
    assert sampled.converged
    assert_allclose(sampled.inclusion, exact.inclusion, 0, 0.025)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": "hyper-g", "always": ["x0", "f1"], "weights": "w"},
        {"prior": "robust", "max_size": 3},
        {"prior": "bic", "heredity": False},
        {"prior": "eb-local", "groups": {"pair": ["x3", "x4"]}},
        {"prior": "eb-global", "model_prior": bs.Bernoulli({"x2": 0.9, "x0:x1": 0.8})},
        {"prior": "aic", "model_prior": bs.SizePrior([0, 0, 1, 0, 2, 1]), "heredity": False},
        {"prior": bs.Normal(mean={"x1": 0.05}, intercept_sd=5, noise_sd=1)},
        {"prior": "normal"},
    ],
    ids=str,
)
def test_every_prior_and_constraint(options):
    table = random_table(11, n=70, numbers=6, factors=(3, 2))
    sampled, exact = both("y ~ . - w + x0:x1 + x1:f0 + f0:f1", table, **options)
    assert sampled.converged
    assert_allclose(sampled.inclusion, exact.inclusion, 0, 0.02)
    assert_allclose(sampled.size_posterior, exact.size_posterior, 0, 0.02)
    rough, right = sampled.summary(), exact.summary()
    common = right["inclusion"] > 0.1
    assert_allclose(((rough["mean"] - right["mean"]) / right["sd"])[common], 0, 0, 0.08)
    assert_allclose(rough["sd"][common], right["sd"][common], 0.12)
    assert_allclose(sampled.top_models(3)["probability"], exact.top_models(3)["probability"], 0.1)


@pytest.mark.parametrize(
    ("prior", "time"), [("adaptive", 0), (bs.Normal(noise_sd=1), 0), ("adaptive", 24)], ids=str
)
def test_scans_and_resting_terms_give_the_posterior(prior, time, monkeypatch):
    def schedule(sampler, tuning):
        return tempered_gibbs.Schedule(time, 32 - time, np.full(len(sampler.space), 0.5), 1e-3)

    monkeypatch.setattr(tempered_gibbs.TemperedGibbsSampler, "schedule", schedule)
    table = random_table(11, n=70, numbers=18, factors=(3, 2), strength=0.3)
    sampled, exact = both("y ~ . - w + x0:x1 + x1:f0", table, prior=prior)
    assert_allclose(sampled.inclusion, exact.inclusion, 0, 0.02)
    assert_allclose(sampled.size_posterior, exact.size_posterior, 0, 0.02)
    assert_allclose(sampled.top_models(3)["probability"], exact.top_models(3)["probability"], 0.2)


def test_the_reported_error_is_honest(uscrime):
    truth = bs.select("y ~ .", uscrime).inclusion
    fits = [bs.select("y ~ .", uscrime, method="mcmc", tolerance=0.02, seed=s) for s in range(12)]
    misses = np.array([(fit.inclusion - truth) / fit.inclusion_error for fit in fits])
    assert np.mean(np.abs(misses) < 2) >= 0.92
    assert misses.std() > 0.6


def test_putting_few_terms_in_play_keeps_the_posterior(monkeypatch):
    table = random_table(12, n=60, numbers=20, factors=(3,), strength=0.2)
    options = {"model_prior": bs.Bernoulli(0.03)}
    exact = bs.select("y ~ . - w", table, **options)
    monkeypatch.setattr(active_set, "ALL_ACTIVE_UP_TO", 3)
    monkeypatch.setattr(active_set, "_SCANNED", (2, 2))
    sampled = bs.select("y ~ . - w", table, method="mcmc", **options)
    assert_allclose(sampled.inclusion, exact.inclusion, 0.2, 0.002)
    assert_allclose(sampled.size_posterior, exact.size_posterior, 0, 0.02)


def wide_problem(n=150, p=700):
    rng = np.random.default_rng(13)
    X = rng.binomial(2, 0.1, (n, p)).astype(np.int8)
    return X, X[:, [3, 300, 699]] @ [1.5, -1.2, 0.8] + rng.standard_normal(n)


def test_a_wide_table_matches_the_walk():
    X, y = wide_problem(p=700)
    X = X[:, np.r_[:150, 200:300, 300:560, 699]]
    sampled, exact = both(X, y, max_size=2)
    assert_allclose(sampled.inclusion, exact.inclusion, 0, 0.01)


@pytest.mark.parametrize("convert", [np.asarray, np.float32, sparse.csr_matrix, sparse.csc_array])
def test_wide_input_of_any_storage(convert):
    X, y = wide_problem()
    options = {"tolerance": 0.02, "weights": np.linspace(0.5, 2, len(y))}
    fit, plain = bs.select(convert(X), y, **options), bs.select(X.astype(float), y, **options)
    assert {"x3", "x300"} <= {*fit.selected()} <= {"x3", "x300", "x699"}
    assert_allclose(fit.inclusion, plain.inclusion, 0, 0.03)
    assert_allclose(fit.predict_interval(convert(X[:5])), plain.predict_interval(X[:5]), 0, 0.1)


def test_a_large_true_model_outgrows_the_first_tables():
    rng = np.random.default_rng(14)
    X = rng.standard_normal((400, 90))
    fit = bs.select(X, X[:, :60].sum(axis=1) + rng.standard_normal(400), tolerance=0.02)
    assert fit.inclusion[:60].min() > 0.99
    assert fit.inclusion[60:].mean() < 0.3


@pytest.mark.parametrize(("n", "p"), [(20, 18), (50, 60), (60, 400)])
def test_pure_noise_selects_nothing_as_a_rule(n, p):
    rng = np.random.default_rng(n)
    fits = (
        bs.select(rng.normal(size=(n, p)), rng.normal(size=n), tolerance=0.02) for _ in range(10)
    )
    assert sum(bool(fit.selected()) for fit in fits) <= 1


def test_running_out_of_time_warns():
    with pytest.warns(bs.BayesiftWarning, match="reached max_time"):
        fit = bs.select("y ~ .", bs.dataset("growth"), tolerance=1e-5, max_time=0.3)
    assert not fit.converged
    assert "NOT CONVERGED" in str(fit)
    assert fit.inclusion["GDP60"] > 0.9


def test_the_seed_alone_decides(uscrime):
    one, two, other = (
        bs.select("y ~ .", uscrime, method="mcmc", tolerance=0.02, **options)
        for options in ({"threads": 1}, {"threads": 2}, {"seed": 1})
    )
    pd.testing.assert_frame_equal(one.summary(), two.summary(), check_exact=True)
    assert not one.inclusion.equals(other.inclusion)


def test_a_size_prior_that_cuts_the_space_in_two_is_refused(uscrime):
    with pytest.raises(bs.BayesiftError, match="cannot cross"):
        bs.select("y ~ .", uscrime, method="mcmc", model_prior=bs.SizePrior([1, 0, 0, 0, 1]))


class RandomG(Hyperparameter):
    """Zellner and Siow's prior, spelt out as a g that all models share."""

    step = 0.4

    def __init__(self, marginal):
        self.marginal = marginal

    def given(self, t):
        own = self.marginal
        return GPriorMarginal(own.layout, own.partialled, bs.GPrior(np.exp(t)), own.dimensions.p)

    def joint(self, columns):
        n, k = self.marginal.dimensions.n, columns.shape[1] - 1
        r2 = self.given(0).score_alike(columns).r2[:, None]

        def log_density(t):
            g = np.exp(t)
            log_factor = (n - 1 - k) / 2 * np.log1p(g) - (n - 1) / 2 * np.log1p(g * (1 - r2))
            return log_factor + stats.invgamma.logpdf(g, 0.5, scale=n / 2) + t

        return JointDensity(log_density, np.full(len(r2), -5.0), np.full(len(r2), 70.0), 300)


class RandomGMarginal(GPriorMarginal):
    def __init__(self, data):
        super().__init__(data.layout, data.partialled, bs.GPrior(), len(data.layout.columns))
        self.hyperparameter = RandomG(self)

    def score_alike(self, columns):
        integral = self.hyperparameter.joint(columns).log_integral()
        return super().score_alike(columns)._replace(log_bayes_factor=integral)

    def least_squares(self):
        return None


@pytest.mark.parametrize(("method", "error"), [("exact", 1e-7), ("mcmc", 0.03)])
def test_a_new_hyperparameter_is_integrated_by_either_search(method, error):
    fit = bs.select("y ~ . - w", random_table(15, n=50, numbers=7, factors=(3,)))
    marginal, right = RandomGMarginal(fit._record.data), fit._record.result
    options = SearchOptions(method, tolerance=0.01, max_time=600, seed=0)
    _, result = search(marginal, fit._record.space, options, Context())
    assert result.method == method
    assert_allclose(result.inclusion, right.inclusion, 0, error)
    assert_allclose(result.size, right.size, 0, error)
    assert_allclose(result.log_total, right.log_total, 0, error)
    if method == "exact":  # Only the lattice of trees gives moments.
        assert_allclose(result.moments.second, right.moments.second, 0, error)
