"""Global empirical Bayes: find the one g under which the data are likeliest, over all models."""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from bayesift.marginal.base import MarginalLikelihood
from bayesift.priors.base import Dimensions
from bayesift.priors.g import penalty_given_g
from bayesift.search.enumeration.sums import SAMPLE_SIZE, log
from bayesift.search.result import SearchResult

_LEAST_LOG_G = -14.0  # as good as g = 0


def best_g(
    search_with: Callable[[float], tuple[MarginalLikelihood, SearchResult]], dimensions: Dimensions
) -> tuple[float, MarginalLikelihood, SearchResult]:
    """Reweight each search's sample to find the next g. Return g and its search."""
    log_g, step = float(np.log(dimensions.n)), 0.0
    for _ in range(12):
        log_g += step
        marginal, result = search_with(np.exp(log_g))
        step = _best_for_sample(marginal, result, dimensions, log_g) - log_g
        sampled = result.method == "mcmc" or len(result.sample) >= SAMPLE_SIZE
        if abs(step) < (0.05 if sampled else 1e-6) or not result.converged:
            break
    for _ in range(3 if result.method == "exact" and sampled and log_g > _LEAST_LOG_G + 1 else 0):
        # Newton's method on the exact total removes the sample's error.
        low, high = (
            search_with(np.exp(log_g + h))[1].log_total - result.log_total for h in (-2e-3, 2e-3)
        )
        step = 1e-3 * (low - high) / (low + high) if low + high < 0 else 0
        if not 1e-6 < abs(step) < 1:
            break
        log_g += step
        marginal, result = search_with(np.exp(log_g))
    return float(np.exp(log_g)), marginal, result


def _best_for_sample(
    marginal: MarginalLikelihood, result: SearchResult, dimensions: Dimensions, log_g: float
) -> float:
    from scipy.optimize import minimize_scalar

    fit = marginal.score(result.sample).fit
    k = marginal.layout.widths_of(result.sample)[:, None]
    rest = log(result.weights)[:, None] - penalty_given_g(
        dimensions, k, fit, np.logaddexp(0, [log_g])
    )

    def loss(t: float) -> float:
        return -float(logsumexp(rest + penalty_given_g(dimensions, k, fit, np.logaddexp(0, [t]))))

    start = min(np.arange(_LEAST_LOG_G, 60, 0.5), key=loss)
    if start == _LEAST_LOG_G:
        return _LEAST_LOG_G
    return float(
        minimize_scalar(loss, bounds=(start - 0.5, start + 0.5), options={"xatol": 1e-9}).x
    )
