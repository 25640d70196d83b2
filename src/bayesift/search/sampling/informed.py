"""The sampler for Gaussian evidence: drives `kernels.chain`."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bayesift.kernels import chain
from bayesift.kernels.curves import BayesFactorCurves
from bayesift.marginal.base import MarginalLikelihood, as_models, stack_models
from bayesift.marginal.least_squares import LeastSquaresProblem
from bayesift.search.sampling.arena import Arena, Model, padded
from bayesift.search.sampling.stretch import Job, Plan, Stretch
from bayesift.search.space import ModelSpace

_UNIT_TIME = 32.0
_STEPS_AT_ONCE = 2048


class Stage(NamedTuple):
    problem: LeastSquaresProblem
    curves: BayesFactorCurves
    whole: Arena | None  # if all terms are in play at once


@dataclass(frozen=True)
class Informed:
    """Weighs every flip at each step.

    Among many terms, each unit of effort puts only some in play: the model's own, and each other
    with the probability `activity`. Dividing the terms' odds by that keeps the posterior exact.
    """

    space: ModelSpace
    stage: Stage
    least_units = 4  # in a batch

    def unit_seconds(self, plan: Plan, size: int) -> float:
        columns = plan.activity @ self.space.layout.widths + size
        steps = _UNIT_TIME * (2 * size + 2 * (plan.doubt.sum() + 5))
        set_up = (
            0
            if self._pieces(2) == 1
            else 1e-3 + len(self.stage.problem.partialled.y) * columns * (2e-9 + 3e-11 * columns)
        )
        return float(set_up + steps * (2e-7 + columns * (size + 12) * 3e-10 + size**2 * 1e-9))

    def advance(self, job: Job) -> Stretch:
        model, rng, (activity, _, jumps, _), p = job.model, job.rng, job.plan, len(self.space)
        on, off, size = np.zeros(p), np.zeros(p), np.zeros(p + 1)
        draws, log_weights = [], []
        pieces = self._pieces(job.units)
        duration = _UNIT_TIME * job.units / pieces
        for _ in range(pieces):
            problem, curves, arena = self._stage(model, rng)
            if arena is None:
                active = rng.random(p) < activity
                active[list(model)] = True
                arena = Arena(problem, self.space, np.flatnonzero(active))
            terms, count = arena.terms, -(-job.draws // pieces)
            seat = arena.seat(curves, model, -np.log(activity[terms]))
            times = np.arange(1, count + 2) * duration / count - duration / count / 2
            record = chain.Record(
                padded(len(terms)),
                padded(len(terms)),
                size,
                np.minimum(times, duration),
                np.full((count, len(seat[0].rows) or 1), -1),
                np.zeros(count),
            )
            flips = as_models([arena.place[term] for term in jump] for jump in jumps)
            # A jump rebuilds the model, which costs about as much as one step for each term.
            rate = min(3.0, len(jumps) / 4 + 0.1, 60 / (len(model) + 1))
            while not chain.run(*seat, flips, rate, rng.random((_STEPS_AT_ONCE, 3)), record):
                pass
            model = arena.model_of(seat[-1])
            on[terms] += record.on[: len(terms)]
            off[terms] += record.off[: len(terms)] / activity[terms]
            drawn = np.sort(np.where(record.draws < 0, p, record.draws), axis=1)
            draws.append(np.where(drawn == p, -1, drawn))
            log_weights.append(
                record.log_weights + np.log(np.append(activity, 1)[drawn]).sum(axis=1)
            )
        return Stretch(on, off, size, stack_models(draws), np.concatenate(log_weights), model)

    def _pieces(self, units: int) -> int:
        return 1 if self.stage.whole else units

    def _stage(self, model: Model, rng: np.random.Generator) -> Stage:
        return self.stage


@dataclass(frozen=True)
class InformedGivenNoise(Informed):
    """Draws the hyperparameter given the model before each unit."""

    marginal: MarginalLikelihood
    stages: dict[int, Stage] = field(default_factory=dict)

    def advance(self, job: Job) -> Stretch:
        stretch = super().advance(job)
        return replace(stretch, log_weights=self.space.log_weights(self.marginal, stretch.draws))

    def _pieces(self, units: int) -> int:
        return units

    def _stage(self, model: Model, rng: np.random.Generator) -> Stage:
        [(_, columns)] = self.marginal.by_width(as_models([model]))
        parameter = self.marginal.hyperparameter
        assert parameter is not None
        if (node := parameter.joint(columns).draw(parameter.step, rng)) not in self.stages:
            problem = parameter.given(node * parameter.step).least_squares()
            assert problem is not None
            whole = self.stage.whole and Arena(problem, self.space, np.arange(len(self.space)))
            curves = problem.curves(len(self.stage.curves.by_size) - 2)
            self.stages[node] = Stage(problem, curves, whole)
        return self.stages[node]
