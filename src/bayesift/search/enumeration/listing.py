"""The exact search for any evidence: list the allowed models, and score each."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesift.arrays import Ints
from bayesift.kernels.elementary import BLOCKED
from bayesift.marginal.base import MarginalLikelihood, Models, as_models
from bayesift.search.context import Context
from bayesift.search.enumeration.sums import ModelSums, add_up, random_shifts
from bayesift.search.result import SearchResult
from bayesift.search.space import ModelSpace

_TASK_SECONDS = 0.05
_TASKS = 32  # Short runs too need enough to keep the threads busy.
_SKIP_FROM = 2048  # models; below, skipping would save little and leave bounds for Bayes factors
_SKIPPED_MASS = 1e-4  # far below the error of any evidence that is costly enough to be listed


class ListSearch:
    def __init__(self, marginal: MarginalLikelihood, space: ModelSpace) -> None:
        self.marginal, self.space = marginal, space
        self.max_size = min(space.max_size, marginal.most_columns)
        self.models = np.exp(min(700, space.log_count(np.arange(len(space)), self.max_size)))
        typical = min(self.max_size, len(space) / 2) * space.layout.edges[-1] / max(1, len(space))
        self.per_model = marginal.seconds_per_model(typical)
        self.seconds = self.models * self.per_model
        self.log_skipped = -np.inf

    def run(self, context: Context) -> SearchResult:
        seconds = min(_TASK_SECONDS, max(self.seconds / _TASKS, self.marginal.least_batch_seconds))
        step = int(np.clip(seconds / self.per_model, 1, 4096))
        jobs = _in_batches(self._worth_scoring(), step)
        self.space.log_priors(as_models([[]]))  # Compile here, where Ctrl-C can reach.
        data = self.marginal, self.space
        sums = add_up(_sum_models, data, jobs, self.models, step, context, first_round=_TASKS)
        return replace(sums, log_unseen=self.log_skipped).result()

    def _worth_scoring(self) -> Iterator[Models]:
        """All models, but for those that a bound shows to be negligible."""
        marginal, space = self.marginal, self.space
        bounds = marginal.bounds_without() if self.models >= _SKIP_FROM else np.empty(0)
        needed = np.argsort(bounds, kind="stable")[: min(np.isfinite(bounds).sum(), self.max_size)]
        if not len(needed):
            yield from list_models(space, self.max_size)
            return
        # The total weight is at least that of the best model of the most needed terms.
        nested = as_models(space.layout.with_parents(needed[:k]) for k in range(len(needed) + 1))
        threshold = space.log_weights(marginal, nested).max() + np.log(_SKIPPED_MASS / self.models)
        for models in list_models(space, self.max_size):
            held = np.zeros((len(models), len(space) + 1), dtype=bool)
            np.put_along_axis(held, models, True, axis=1)
            least = np.where(held[:, needed], -BLOCKED, bounds[needed]).min(axis=1)
            at_most = space.log_priors(models) + least
            skipped = at_most < threshold
            self.log_skipped = np.logaddexp.reduce(at_most[skipped], initial=self.log_skipped)
            yield models[~skipped]


def _in_batches(lists: Iterator[Models], size: int) -> Iterator[Models]:
    """Short lists are joined, since each call of a costly evidence has its overhead."""
    left = next(lists)
    for models in lists:
        left = np.concatenate([left, models])
        while len(left) > size:
            yield left[:size]
            left = left[size:]
    if len(left):
        yield left


def list_models(space: ModelSpace, max_size: int) -> Iterator[Models]:
    """Extend models by one later term at a time, in an order that has parents first."""
    layout, p, width = space.layout, len(space), max(1, max_size)
    order = np.argsort(layout.stage, kind="stable")
    parents = np.full((p, max([0, *map(len, layout.parents.values())])), -1)
    for child, own in layout.parents.items():
        parents[child, : len(own)] = own

    def extend(places: Ints) -> Iterator[Models]:
        size = places.shape[1]
        terms = np.sort(order[places], axis=1)
        yield np.pad(terms, [(0, 0), (0, width - size)], constant_values=-1)
        if size >= max_size:
            return
        step = max(1, 2**16 // max(1, p))
        for start in range(0, len(places), step):
            short = places[start : start + step]
            row, new = np.nonzero(np.arange(p) > short.max(axis=1, initial=-1)[:, None])
            needs = parents[order[new]]
            met = (needs[:, :, None] == order[short[row]][:, None, :]).any(axis=2)
            allowed = (met | (needs < 0)).all(axis=1)
            if allowed.any():
                yield from extend(np.column_stack([short[row], new])[allowed])

    return extend(np.empty((1, 0), dtype=np.int64))


def _sum_models(
    data: tuple[MarginalLikelihood, ModelSpace], job: tuple[Models, object]
) -> ModelSums:
    marginal, space = data
    models, _ = job
    log_weights = space.log_weights(marginal, models)
    shifts = random_shifts(len(space))
    uniforms = (np.where(models >= 0, shifts[models], 0).sum(axis=1) + shifts[-1]) % 1
    return ModelSums.of_list(models, log_weights, uniforms, len(space))
