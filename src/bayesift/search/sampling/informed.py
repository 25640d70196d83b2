"""The sampler for generalised linear models: drives `kernels.informed`."""

from functools import cached_property
from typing import Any

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.deadline import check_time
from bayesift.kernels import informed, laplace, neighbours
from bayesift.kernels.elementary import BLOCKED
from bayesift.kernels.lanes import padded, whole_lanes
from bayesift.kernels.overlap import new_basis
from bayesift.marginal.base import as_models
from bayesift.marginal.glm.laplace import LaplaceMarginal
from bayesift.search.sampling.active_set import (
    ALL_ACTIVE_UP_TO,
    TablesTooSmall,
    new_trace,
    segment_of,
)
from bayesift.search.sampling.protocol import ChainSegment, Model, SegmentTask, Tuning, draw_times
from bayesift.search.space import ModelSpace

_STEPS_AT_ONCE, _CALL_SECONDS = 1024, 0.1
_FLOOR = 0.1  # The least rate at which a term is proposed, since a guess may be far too low.
_CACHE_SLOTS, _CACHED_COLUMNS = 2**16, 21


class InformedSampler:
    """Among many terms, each iteration makes only some active, as `TemperedGibbsSampler` does."""

    least_iterations = 1

    def __init__(self, space: ModelSpace, most_columns: int, marginal: LaplaceMarginal) -> None:
        self.marginal, self.space = marginal, space
        self.limit = min(marginal.most_columns, len(space.layout.columns))
        self.most_columns = min(most_columns, self.limit)
        self.all_active = len(space) <= ALL_ACTIVE_UP_TO
        self.iteration_time = 2.0 if self.all_active else 8.0  # on the chain's own clock
        self.keys = np.random.default_rng(0).integers(2**44, size=len(space)).astype(float)

    def __getstate__(self) -> dict[str, Any]:
        """Another process has its own cache, and its own address for the family."""
        return {
            name: value for name, value in vars(self).items() if name not in ("_cache", "_whole")
        }

    def plan(self, tuning: Tuning) -> Tuning:
        return tuning

    def iteration_seconds(self, plan: Tuning, size: int) -> float:
        rows, columns = (
            len(self.marginal.likelihood.rows),
            plan.scan_probability @ self.space.layout.widths,
        )
        steps = self.iteration_time * (2 * size + plan.uncertainty.sum() + 3)
        guessing = rows * columns * (size + 4) * 5e-11
        seconds = steps * (self.marginal.seconds_per_model(size) + guessing) / 2
        if not self.all_active:
            seconds += 1e-3 + rows * columns * (1e-8 + 1e-10 * columns)
        return float(seconds)

    def advance(self, task: SegmentTask[Tuning]) -> ChainSegment:
        model, rng, tuning = task.start, task.rng, task.plan
        pieces = 1 if self.all_active else task.iterations
        duration, count = self.iteration_time * task.iterations / pieces, -(-task.draws // pieces)
        times = draw_times(count, duration)
        segment = self._run(model, tuning, times, rng)
        for _ in range(pieces - 1):
            segment += self._run(segment.last, tuning, times, rng)
        return segment

    def _run(
        self, model: Model, tuning: Tuning, times: Floats, rng: np.random.Generator
    ) -> ChainSegment:
        check_time()
        p, scanned = len(self.space), tuning.scan_probability
        if not self.all_active:
            active = tuning.active_terms(model, rng)
            target = self._target(active, -np.log(scanned[active]))
        else:
            size = self._whole.columns.base + self.most_columns
            target = self._whole._replace(data=self.marginal.fitter.observations(size))
        terms = target.terms
        state = self._state(target, model)
        own_in, own_out = np.zeros((2, len(terms)))
        most_terms = self.most_columns + len(target.overlap.heredity)
        trace = new_trace(own_in, own_out, p, times, most_terms)
        jumps = as_models(np.searchsorted(terms, list(jump)).tolist() for jump in tuning.jumps)
        steps = int(
            np.clip(_CALL_SECONDS / self.marginal.seconds_per_model(len(model)), 8, _STEPS_AT_ONCE)
        )
        while not informed.run(target, state, jumps, rng.random((steps, 3)), trace):
            check_time()
        if state.counts[informed.AT_LIMIT]:
            raise TablesTooSmall
        last = frozenset(terms[state.visits[state.counts[informed.CURRENT]].included].tolist())
        return segment_of(trace, terms, scanned, last)

    @cached_property
    def _whole(self) -> informed.Target:
        return self._target(np.arange(len(self.space)), np.zeros(len(self.space)))

    @cached_property
    def _cache(self) -> Floats:
        return np.zeros((_CACHE_SLOTS, informed.BETA + _CACHED_COLUMNS))

    def _target(self, terms: Ints, offsets: Floats) -> informed.Target:
        marginal, space, layout = self.marginal, self.space, self.marginal.layout
        columns = marginal.fitter.column_set(np.r_[layout.base, layout.columns_of(terms)])
        rows, width = len(marginal.likelihood.rows), len(columns.mean)
        by_row = padded(rows, width)
        by_row[:, :width] = columns.X[:, :rows].T
        edges = len(layout.base) + np.r_[0, np.cumsum(layout.widths[terms])]
        single = np.flatnonzero(((layout.widths == 1) & (layout.overlap_table.group < 0))[terms])
        owner, preference = np.full(by_row.shape[1], -1), padded(width) + BLOCKED
        owner[edges[single]] = single
        preference[edges[single]] = (space.prior_table.log_odds[terms] + offsets)[single]
        return informed.Target(
            columns,
            by_row,
            marginal.fitter.observations(len(layout.base) + self.most_columns),
            marginal.nodes(len(layout.base) + self.most_columns),
            marginal.tolerance,
            *marginal.scoring,
            space.prior_table,
            terms,
            edges,
            layout.overlap_table,
            np.r_[np.full(len(layout.base), -1), layout.shared_places(terms)],
            owner,
            offsets,
            preference,
            self.keys[terms],
            floor=min(_FLOOR, 2 / len(terms)),
            least_affinity=0.2 if space.is_size_pinned else 0.0,
            can_grow=self.most_columns < self.limit,
        )

    def _state(self, target: informed.Target, model: Model) -> informed.State:
        size, width = target.columns.base + self.most_columns, target.by_row.shape[1]

        def visit() -> informed.Visit:
            return informed.Visit(
                included=np.isin(target.terms, list(model)),
                model=np.arange(size),
                members=np.zeros(len(target.terms), dtype=np.int64),
                counts=np.zeros(2, dtype=np.int64),
                fit=np.zeros(informed.BETA + size),
                sums=np.zeros(3),
                rates=np.zeros(len(target.terms)),
                guesses=neighbours.Guesses(padded(width), padded(size, width)),
            )

        return informed.State(
            (visit(), visit()),
            counts=np.zeros(4, dtype=np.int64),
            time=np.zeros(1),
            present=np.zeros(len(self.space), dtype=bool),
            stage_counts=self.space.stage_counts(),
            basis=new_basis(target.overlap),
            cache=self._cache,
            results=np.zeros(6),
            fitting=laplace.workspace(size),
            guessing=neighbours.workspace(size, whole_lanes(width)),
        )
