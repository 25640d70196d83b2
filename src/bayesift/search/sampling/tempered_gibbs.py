"""The sampler for least-squares problems: drives `kernels.chain` and `kernels.scan`."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesift.arrays import Bools, Floats
from bayesift.deadline import check_time
from bayesift.kernels import chain
from bayesift.kernels.curves import BayesFactorCurves
from bayesift.kernels.jumps import Jumps
from bayesift.kernels.lanes import padded
from bayesift.kernels.scan import scan
from bayesift.marginal.least_squares import LeastSquaresProblem
from bayesift.search.sampling.active_set import ActiveSetGram, model_of, new_trace, segment_of
from bayesift.search.sampling.protocol import ChainSegment, Model, SegmentTask, Tuning, draw_times
from bayesift.search.space import ModelSpace

_BATCH_TIME = 128.0  # on the chain's own clock
_STEPS_AT_ONCE, _SCANS_AT_ONCE = 2048, 32
_SETTLED, _AWAKE = 0.1, 0.2  # Costly terms under this uncertainty take steps with this chance.
_CHEAP_SECONDS = 0.02  # for the steps of that time, below which there are no scans


class Schedule(NamedTuple):
    """Of one iteration."""

    time: float  # in tempered steps
    scans: int  # each takes one unit of time
    awake: Floats  # by term: the chance that the steps may flip it
    seconds: float


@dataclass
class TemperedGibbsSampler:
    """Weighs every flip at each step, and where that is costly also scans the terms in turn.

    Without `whole`, each iteration makes only some terms active: the model's own, and each other
    with its scan probability. Dividing the terms' odds by that keeps the posterior exact.
    """

    space: ModelSpace
    problem: LeastSquaresProblem
    curves: BayesFactorCurves
    whole: ActiveSetGram | None
    least_iterations: int = 4  # which share the least time of a batch

    def plan(self, tuning: Tuning) -> Tuning:
        return tuning

    def seconds_per_time(self, tuning: Tuning, size: float) -> float:
        """For one unit of the chain's own clock."""
        columns = tuning.scan_probability @ self.space.layout.widths + size
        steps = 2 * size + 2 * (tuning.uncertainty.sum() + 5)
        return float(steps * (2e-7 + columns * (size + 12) * 3e-10 + size**2 * 1e-9))

    def iteration_seconds(self, plan: Tuning, size: int) -> float:
        seconds = self.schedule(plan).seconds
        if self.whole is None:
            columns = float(plan.scan_probability @ self.space.layout.widths) + size
            seconds += 1e-3 + len(self.problem.partialled.y) * columns * (2e-9 + 3e-11 * columns)
        return float(seconds)

    def schedule(self, tuning: Tuning) -> Schedule:
        """Only steps replace a vital term by its stand-in, so they keep half of the work."""
        inclusion, widths = tuning.inclusion, self.space.layout.widths
        size, columns = float(inclusion @ widths), tuning.scan_probability @ widths
        blocks = tuning.scan_probability * np.where(widths > 1, widths, 0) * (size + 100) * 1e-9
        per_term = self.seconds_per_time(tuning, size) / (size + 1)

        def step_seconds(awake: Floats) -> float:
            return float((awake @ inclusion + 1) * (per_term + 2 * awake @ blocks))

        whole, awake = _BATCH_TIME / self.least_iterations, np.ones(len(widths))
        if step_seconds(awake) * _BATCH_TIME < _CHEAP_SECONDS:
            return Schedule(whole, 0, awake, whole * step_seconds(awake))
        awake[(tuning.uncertainty < _SETTLED) & ((inclusion > 0.5) | (widths > 1))] = _AWAKE
        flips = 2 * np.minimum(inclusion, 1 - inclusion) @ widths
        one_scan = blocks.sum() + 1e-8 * columns + flips * (2e-7 + columns * (size + 4) * 3e-10)
        share = max(_CHEAP_SECONDS / _BATCH_TIME, one_scan) / step_seconds(awake)
        scans = max(int(whole * (1 - share)), int(whole / 4))
        seconds = (whole - scans) * step_seconds(awake) + scans * one_scan
        return Schedule(whole - scans, scans, awake, seconds)

    def advance(self, task: SegmentTask[Tuning]) -> ChainSegment:
        model, rng, tuning = task.start, task.rng, task.plan
        time, scans, awake, _ = self.schedule(tuning)
        pieces, segments = 1 if self.whole and not scans else task.iterations, []
        for _ in range(pieces):
            gram = self.active_set(model, tuning, rng)
            resting = rng.random(len(gram.terms)) > awake[gram.terms] if scans else None
            moves: dict[str, Any]
            for own, moves in (time, {"resting": resting}), (scans, {"is_scan": True}):
                if duration := own * task.iterations / pieces:
                    count = math.ceil(task.draws / pieces * own / (time + scans))
                    times = draw_times(count, duration)
                    segments.append(self.run(gram, model, tuning, times, rng, **moves))
                    model = segments[-1].last
        return sum(segments[1:], segments[0])

    def active_set(self, model: Model, tuning: Tuning, rng: np.random.Generator) -> ActiveSetGram:
        if self.whole is not None:
            return self.whole
        return ActiveSetGram(self.problem, self.space, tuning.active_terms(model, rng))

    def run(
        self,
        gram: ActiveSetGram,
        model: Model,
        tuning: Tuning,
        times: Floats,
        rng: np.random.Generator,
        log_factors: Floats | None = None,
        resting: Bools | None = None,
        is_scan: bool = False,
    ) -> ChainSegment:
        """Draw at each of `times` but the last, which is the end. `log_factors` go by term."""
        check_time()
        p, terms, scanned, jumps = (
            len(self.space),
            gram.terms,
            tuning.scan_probability,
            tuning.jumps,
        )
        offsets = -np.log(scanned[terms]) + (0 if log_factors is None else log_factors[terms])
        target, state = gram.start(self.curves, model, offsets)
        target.resting[: len(terms)] = False if resting is None else resting
        own_in, own_out = padded(2, len(terms))
        most_terms = len(state.sweep.rows) + len(target.overlap.heredity)
        trace = new_trace(own_in, own_out, p, times, most_terms)
        if is_scan:
            shape = min(math.ceil(times[-1]), _SCANS_AT_ONCE), len(terms)
            while not scan(target, state, rng.standard_exponential(shape), trace):
                check_time()
        else:
            flips, sides = tuning.listed_jumps
            # A jump rebuilds the model, which costs about as much as one step for each term.
            rate = min(3.0, len(jumps) / 4 + 0.1, 60 / (tuning.inclusion.sum() + 1))
            if resting is not None:
                rate *= (1 - tuning.inclusion[terms] @ resting / (tuning.inclusion.sum() + 1)) ** 2
            own = Jumps(gram.place[flips], sides, float(rate))
            steps = _STEPS_AT_ONCE // (1 + len(model) // 64)
            while not chain.run(target, state, own, rng.random((steps, 3)), trace):
                check_time()
        own_in[target.resting > 0] = own_out[target.resting > 0] = 0
        trace.draws.sort(axis=1)
        return segment_of(trace, terms, scanned, model_of(state))
