"""Each term's inclusion probability under the model prior alone, whatever the rank."""

from functools import cache

import numpy as np
from scipy.special import logsumexp, softmax

from bayesift.arrays import Floats
from bayesift.priors.models import log_choose
from bayesift.search.enumeration.listing import list_models
from bayesift.search.space import ModelSpace

_MOST_LISTED = 300_000
_DRAWS = 2**23  # of a term, in all


def prior_inclusion(space: ModelSpace) -> Floats:
    if not len(space):
        return np.empty(0)
    staged, truncated = bool(space.layout.stage.any()), space.max_size < len(space)
    probabilities = space.prior.probabilities(space.candidates)
    if probabilities is not None and not truncated:
        inclusion = probabilities.copy()
        for child in space.layout.parents:
            inclusion[child] = probabilities[list(space.layout.with_parents([child]))].prod()
        return inclusion
    exchangeable = probabilities is None or np.ptp(probabilities) == 0
    projective = not truncated and space.prior.is_projective(space.candidates)
    if exchangeable and (projective or not staged):
        return _exchangeable(space)
    if space.log_count(np.arange(len(space)), space.max_size) < np.log(_MOST_LISTED):
        models = np.vstack(list(list_models(space, space.max_size)))
        held = models >= 0
        weights = np.repeat(softmax(space.log_priors(models)), held.sum(axis=1))
        return np.bincount(models[held], weights, len(space)).astype(float)
    return _simulated(space)


def _size_masses(space: ModelSpace, eligible: int) -> Floats:
    """The log mass of each size up to max_size, with the terms' odds at their average."""
    sizes = np.arange(min(eligible, space.max_size) + 1)
    logs = space.prior.log_prior(space.candidates, eligible, sizes) + log_choose(eligible, sizes)
    odds = logsumexp(space.prior_table.log_odds) - np.log(len(space))
    return np.asarray(logs + sizes * odds + eligible * space.prior_table.log_out.mean())


def _exchangeable(space: ModelSpace) -> Floats:
    """A term is in if, at each stage, it or its ancestors there are among those chosen."""
    layout, totals = space.layout, np.bincount(space.layout.stage)

    @cache
    def all_in(stage: int, number: int) -> float:
        logs, total = _size_masses(space, totals[stage]), totals[stage]
        chances = np.prod([(np.arange(len(logs)) - i) / (total - i) for i in range(number)], axis=0)
        return float(softmax(logs) @ chances)

    by_stage = [all_in(stage, 1) if total else 0 for stage, total in enumerate(totals)]
    inclusion = np.array(by_stage)[layout.stage]
    for child in layout.parents:
        stages = np.unique(layout.stage[list(layout.with_parents([child]))], return_counts=True)
        inclusion[child] = np.prod(list(map(all_in, *stages)))
    return np.asarray(inclusion)


def _simulated(space: ModelSpace) -> Floats:
    """Importance sampling, stage by stage: a size that fits, and then terms by their odds."""
    layout, table, rng = space.layout, space.prior_table, np.random.default_rng(0)
    draws = max(200, min(200_000, _DRAWS // len(space)))
    present, log_weights = np.zeros((draws, len(space)), dtype=bool), np.zeros(draws)
    for stage in np.unique(layout.stage):
        terms = np.flatnonzero(layout.stage == stage)
        eligible = np.ones((draws, len(terms)), dtype=bool)
        for place, term in enumerate(terms.tolist()):
            if term in layout.parents:
                eligible[:, place] = present[:, list(layout.parents[term])].all(axis=1)
        counts, room = eligible.sum(axis=1), space.max_size - present.sum(axis=1)
        sizes = np.zeros(draws, dtype=int)
        for number in np.unique(counts):
            own, logs = counts == number, np.maximum(_size_masses(space, number), -1e4)
            logs = np.where(np.arange(len(logs)) <= room[own, None], logs, -np.inf)
            sizes[own] = (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)
            log_weights[own] += logsumexp(logs, axis=1)
        # The terms with the smallest keys are a draw without replacement, in order.
        odds = eligible * softmax(table.log_odds)[terms] * len(space)
        order = np.argsort(rng.exponential(size=odds.shape) / np.maximum(odds, 1e-300), axis=1)
        taken = np.arange(len(terms)) < sizes[:, None]
        present[np.arange(draws)[:, None], terms[order]] = taken
        left = np.cumsum(np.take_along_axis(odds, order, axis=1)[:, ::-1], axis=1)[:, ::-1]
        usual = np.maximum(counts[:, None] - np.arange(len(terms)), 1)
        log_weights += np.log(np.where(taken, left / usual, 1)).sum(axis=1)
        log_weights += eligible @ (table.log_out[terms] - table.log_out.mean())
    return np.asarray(softmax(log_weights) @ present)
