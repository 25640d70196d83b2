"""The sampler for least-squares problems: drives `kernels.chain`."""

from dataclasses import dataclass

import numpy as np

from bayesift.kernels import chain
from bayesift.kernels.curves import BayesFactorCurves
from bayesift.marginal.base import as_models, stack_models
from bayesift.marginal.least_squares import LeastSquaresProblem
from bayesift.search.sampling.active_set import ActiveSetGram, model_of, padded
from bayesift.search.sampling.protocol import ChainSegment, SegmentTask, Tuning
from bayesift.search.space import ModelSpace

_ITERATION_TIME = 32.0  # on the chain's own clock
_STEPS_AT_ONCE = 2048


@dataclass
class TemperedGibbsSampler:
    """Weighs every flip at each step.

    Without `whole`, each iteration makes only some terms active: the model's own, and each other
    with its scan probability. Dividing the terms' odds by that keeps the posterior exact.
    """

    space: ModelSpace
    problem: LeastSquaresProblem
    curves: BayesFactorCurves
    whole: ActiveSetGram | None
    least_iterations = 4

    def plan(self, tuning: Tuning) -> Tuning:
        return tuning

    def iteration_seconds(self, plan: Tuning, size: int) -> float:
        columns = plan.scan_probability @ self.space.layout.widths + size
        steps = _ITERATION_TIME * (2 * size + 2 * (plan.uncertainty.sum() + 5))
        seconds = steps * (2e-7 + columns * (size + 12) * 3e-10 + size**2 * 1e-9)
        if self.whole is None:
            seconds += 1e-3 + len(self.problem.partialled.y) * columns * (2e-9 + 3e-11 * columns)
        return float(seconds)

    def advance(self, task: SegmentTask[Tuning]) -> ChainSegment:
        model, rng, p = task.start, task.rng, len(self.space)
        _, scanned, jumps = task.plan
        mass_in, mass_out, size = np.zeros(p), np.zeros(p), np.zeros(p + 1)
        draws, log_weights = [], []
        pieces = 1 if self.whole else task.iterations
        duration, count = _ITERATION_TIME * task.iterations / pieces, -(-task.draws // pieces)
        times = np.minimum((np.arange(count + 1) + 0.5) * duration / count, duration)
        for _ in range(pieces):
            if (gram := self.whole) is None:
                active = rng.random(p) < scanned
                active[list(model)] = True
                gram = ActiveSetGram(self.problem, self.space, np.flatnonzero(active))
            terms = gram.terms
            target, state = gram.start(self.curves, model, -np.log(scanned[terms]))
            own_in, own_out = padded(2, len(terms))
            drawn = np.full((count, max(1, len(state.sweep.rows))), p)  # p is no term
            trace = chain.Trace(own_in, own_out, size, times, drawn, np.zeros(count))
            flips = as_models([gram.place[term] for term in jump] for jump in jumps)
            # A jump rebuilds the model, which costs about as much as one step for each term.
            rate = min(3.0, len(jumps) / 4 + 0.1, 60 / (len(model) + 1))
            while not chain.run(target, state, flips, rate, rng.random((_STEPS_AT_ONCE, 3)), trace):
                pass
            model = model_of(state)
            mass_in[terms] += own_in[: len(terms)]
            mass_out[terms] += own_out[: len(terms)] / scanned[terms]
            drawn.sort(axis=1)
            draws.append(np.where(drawn == p, -1, drawn))
            log_weights.append(trace.log_weights + np.log(np.append(scanned, 1)[drawn]).sum(axis=1))
        logs = np.concatenate(log_weights)
        return ChainSegment(mass_in, mass_out, size, stack_models(draws), logs, model)
