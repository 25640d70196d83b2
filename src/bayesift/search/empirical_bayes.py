"""Find the hyperparameter under which the data are likeliest, summed over all models."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.hyperparameter import maximise
from bayesift.search.enumeration.sums import SAMPLE_SIZE, log
from bayesift.search.result import SearchResult


def search_at_maximum(
    marginal: MarginalLikelihood, search: Callable[[MarginalLikelihood], SearchResult]
) -> tuple[MarginalLikelihood, SearchResult]:
    """Reweight each search's sample to find the next t. Return the last conditional and search."""
    parameter = marginal.hyperparameter
    assert parameter is not None
    t, step = parameter.start, 0.0
    for _ in range(12):
        t += step
        result = search(conditional := parameter.given(t))
        joints, log_weights = [], []
        for rows, columns in marginal.by_width(result.sample):
            joints.append(joint := parameter.joint(columns))
            log_weights.append(log(result.weights[rows]) - joint.at(t))
        step = maximise(joints, np.concatenate(log_weights), parameter.step) - t
        sampled = result.method == "mcmc" or len(result.sample) >= SAMPLE_SIZE
        if abs(step) < (0.05 if sampled else 1e-6) or not result.converged:
            break
    base = parameter.joint(marginal.layout.base[None])
    if result.method == "exact" and sampled and t > base.low[0] + 1:
        for _ in range(3):  # Newton's method on the exact total removes the sample's error.
            here = result.log_total + base.at(t)[0]
            low, high = (
                search(parameter.given(near)).log_total + base.at(near)[0] - here
                for near in (t - 2e-3, t + 2e-3)
            )
            step = 1e-3 * (low - high) / (low + high) if low + high < 0 else 0
            if not 1e-6 < abs(step) < 1:
                break
            t += step
            result = search(conditional := parameter.given(t))
    return conditional, replace(result, notes=result.notes + parameter.notes(t))
