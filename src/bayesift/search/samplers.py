"""Two ways to move a chain: informed steps for Gaussian evidence, and plain ones for any other."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats
from bayesift.evidence.base import Evidence, Models, as_models, stack_models
from bayesift.evidence.quadratic import Quadratic
from bayesift.kernels import chain
from bayesift.kernels.curves import Curves
from bayesift.search.arena import Arena, Model, padded
from bayesift.search.space import Space


class Plan(NamedTuple):
    """Where to spend the effort. It may change between stretches, and never biases them."""

    activity: Floats  # by term: the chance that it is looked at in one unit of effort
    doubt: Floats  # by term: from 0 (surely in or out) to 1
    jumps: list[Model]  # sets of terms to flip at once


class Job(NamedTuple):
    model: Model
    rng: np.random.Generator
    plan: Plan
    units: int  # of effort
    draws: int


@dataclass(frozen=True)
class Stretch:
    """A piece of one chain. on / (on + off) estimates inclusion."""

    on: Floats
    off: Floats
    size: Floats
    draws: Models
    log_weights: Floats  # of the draws
    last: Model

    def __add__(self, later: "Stretch") -> "Stretch":
        return Stretch(
            self.on + later.on,
            self.off + later.off,
            self.size + later.size,
            stack_models([self.draws, later.draws]),
            np.r_[self.log_weights, later.log_weights],
            later.last,
        )

    def thinned(self, draws: int) -> "Stretch":
        kept = np.unique(np.linspace(0, len(self.draws), draws, endpoint=False).astype(int))
        return Stretch(
            self.on, self.off, self.size, self.draws[kept], self.log_weights[kept], self.last
        )


_UNIT_TIME = 32.0
_STEPS_AT_ONCE = 2048


@dataclass(frozen=True)
class Informed:
    """Weighs every flip at each step.

    Among many terms, each unit of effort puts only some in play: the model's own, and each other
    with the probability `activity`. Dividing the terms' odds by that keeps the posterior exact.
    """

    quadratic: Quadratic
    space: Space
    curves: Curves
    whole: Arena | None

    def unit_seconds(self, plan: Plan, size: int) -> float:
        columns = plan.activity @ self.space.layout.widths + size
        steps = _UNIT_TIME * (2 * size + 2 * (plan.doubt.sum() + 5))
        set_up = (
            0
            if self.whole
            else 5e-4 + len(self.quadratic.residuals.y) * columns * (2e-9 + 3e-11 * columns)
        )
        return float(set_up + steps * (2e-7 + columns * (size + 12) * 3e-10 + size**2 * 1e-9))

    def advance(self, job: Job) -> Stretch:
        model, rng, (activity, _, jumps), p = job.model, job.rng, job.plan, len(self.space)
        on, off, size = np.zeros(p), np.zeros(p), np.zeros(p + 1)
        draws, log_weights = [], []
        pieces = 1 if self.whole else job.units
        duration = _UNIT_TIME * job.units / pieces
        for _ in range(pieces):
            if (arena := self.whole) is None:
                active = rng.random(p) < activity
                active[list(model)] = True
                arena = Arena(self.quadratic, self.space, np.flatnonzero(active))
            terms, count = arena.terms, -(-job.draws // pieces)
            seat = arena.seat(self.curves, model, -np.log(activity[terms]))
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


_CACHED_MODELS = 200_000
_PASSES = 8  # over the doubtful terms, for each look at the others


@dataclass(frozen=True)
class Plain:
    """Gibbs steps between a model and its image under a flip of one or several terms."""

    evidence: Evidence
    space: Space
    swaps: list[Model]
    cache: dict[Model, float] = field(default_factory=dict)

    def unit_seconds(self, plan: Plan, size: int) -> float:
        moves = plan.activity.sum() + _PASSES * (plan.doubt.sum() + len(plan.jumps) / 4)
        return float(moves * (self.evidence.seconds_per_model(size) + 1e-5) / 2)

    def advance(self, job: Job) -> Stretch:
        rng, plan, p = job.rng, job.plan, len(self.space)
        on, off, size = [0.0] * p, [0.0] * p, np.zeros(p + 1)
        model, sets, visited = job.model, plan.jumps + self.swaps, []
        rates = np.r_[plan.doubt, np.full(len(plan.jumps), 0.25), np.full(len(self.swaps), 0.5)]
        [here], ahead = self._weigh([model]), 8
        for _ in range(job.units):
            for chances in plan.activity, *[rates] * _PASSES:
                picks = rng.permutation(np.flatnonzero(rng.random(len(chances)) < chances)).tolist()
                moves = [frozenset([pick]) if pick < p else sets[pick - p] for pick in picks]
                for i, (pick, luck) in enumerate(
                    zip(picks, rng.random(len(picks)).tolist(), strict=True)
                ):
                    there = self.cache.get(other := model ^ moves[i])
                    if there is None:
                        # Most moves fail, so the next ones will likely start from here too.
                        there = self._weigh([model ^ move for move in moves[i : i + ahead]])[0]
                        ahead = min(2 * ahead, 128)
                    flips, stays = _shares(there - here)
                    if pick < p:
                        on[pick] += stays if pick in model else flips
                        off[pick] += flips if pick in model else stays
                    if luck < flips:
                        model, here, ahead = other, there, 8
                size[len(model)] += 1
                visited.append((model, here))
        models, log_weights = zip(*visited[:: max(1, len(visited) // job.draws)], strict=True)
        return Stretch(
            np.array(on), np.array(off), size, as_models(models), np.array(log_weights), model
        )

    def _weigh(self, models: list[Model]) -> list[float]:
        known = {model: self.cache.get(model, math.nan) for model in models}
        if new := [model for model, log_weight in known.items() if math.isnan(log_weight)]:
            # Rounding hides what the batch does to the last digits, so any chain's entry will do.
            logs = np.round(self.space.log_weights(self.evidence, as_models(new)), 6)
            if len(self.cache) > _CACHED_MODELS:
                self.cache.clear()
            known.update(fresh := dict(zip(new, logs.tolist(), strict=True)))
            self.cache.update(fresh)
        return [known[model] for model in models]


def _shares(log_odds: float) -> tuple[float, float]:
    small = math.exp(-abs(log_odds))
    likelier = 1 / (1 + small)
    return (likelier, small * likelier) if log_odds > 0 else (small * likelier, likelier)


def advance(sampler: Informed | Plain, job: Job) -> Stretch:
    return sampler.advance(job)
