"""What every sampler is given for one segment of a chain, and what it gives back."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from bayesift.arrays import Bools, Floats, Ints
from bayesift.deadline import check_time
from bayesift.marginal.base import MarginalLikelihood, Models, as_models, stack_models
from bayesift.search.space import ModelSpace

Model = frozenset[int]
Plan = TypeVar("Plan")

_CACHED_MODELS = 200_000


def as_sets(models: Models) -> list[Model]:
    sizes = (models >= 0).sum(axis=1).tolist()
    return [frozenset(row[:size]) for row, size in zip(models.tolist(), sizes, strict=True)]


def draw_times(count: int, duration: float) -> Floats:
    """Evenly spaced on a chain's own clock, and then the end."""
    return np.minimum((np.arange(count + 1) + 0.5) * duration / count, duration)


@dataclass(frozen=True)
class Tuning:
    """Where to spend the effort. It may change between segments, and never biases them."""

    inclusion: Floats  # as estimated so far
    scan_probability: Floats  # by term: the chance that an iteration looks at it
    pairs: list[tuple[Model, Model]]  # of likely models, to jump between
    draws: Models  # the latest, or at first the modes

    @cached_property
    def jumps(self) -> list[Model]:
        """Sets of terms to flip at once."""
        return [a ^ b for a, b in self.pairs]

    @cached_property
    def listed_jumps(self) -> tuple[Models, Bools]:
        """Their terms, and which of those the first of each pair holds."""
        terms = as_models(self.jumps)
        sides = [np.isin(row, list(a)) for row, (a, _) in zip(terms, self.pairs, strict=True)]
        return terms, np.array(sides, dtype=bool).reshape(terms.shape)

    @cached_property
    def uncertainty(self) -> Floats:
        """By term: from 0 (surely in or out) to 1."""
        return np.clip(20 * self.inclusion * (1 - self.inclusion), 0, 1)

    def active_terms(self, model: Model, rng: np.random.Generator) -> Ints:
        """Those that one iteration looks at: the model's own, and each other by chance."""
        active = rng.random(len(self.scan_probability)) < self.scan_probability
        active[list(model)] = True
        return np.flatnonzero(active)


class SegmentTask(NamedTuple, Generic[Plan]):
    start: Model
    rng: np.random.Generator
    plan: Plan
    iterations: int
    draws: int


@dataclass(frozen=True)
class ChainSegment:
    mass_in: Floats  # mass_in / (mass_in + mass_out) estimates inclusion
    mass_out: Floats
    size: Floats
    draws: Models
    log_weights: Floats  # of the draws
    last: Model

    def __add__(self, later: "ChainSegment") -> "ChainSegment":
        return ChainSegment(
            self.mass_in + later.mass_in,
            self.mass_out + later.mass_out,
            self.size + later.size,
            stack_models([self.draws, later.draws]),
            np.concatenate([self.log_weights, later.log_weights]),
            later.last,
        )

    def thinned(self, draws: int) -> "ChainSegment":
        kept = np.unique(np.linspace(0, len(self.draws), draws, endpoint=False).astype(int))
        return replace(self, draws=self.draws[kept], log_weights=self.log_weights[kept])


class Sampler(Protocol[Plan]):
    """All chains share one, across threads or processes, so a segment depends on its task alone."""

    least_iterations: int  # in a batch

    def plan(self, tuning: Tuning) -> Plan:
        """Whatever `advance` needs to know of the tuning."""

    def iteration_seconds(self, plan: Plan, size: int) -> float:
        """From operation counts, at a model of that many terms."""

    def advance(self, task: SegmentTask[Plan]) -> ChainSegment: ...


class ScoreCache:
    """The log weights of models, each worked out once for all chains."""

    def __init__(self, marginal: MarginalLikelihood, space: ModelSpace) -> None:
        self.marginal, self.space = marginal, space
        self.cache: dict[Model, float] = {}

    def log_weights(self, models: list[Model]) -> Floats:
        known = {model: self.cache.get(model) for model in models}
        if new := [model for model, log_weight in known.items() if log_weight is None]:
            check_time()
            # Rounding hides what the batch does to the last digits, so any chain's entry will do.
            logs = np.round(self.space.log_weights(self.marginal, as_models(new)), 6).tolist()
            if len(self.cache) > _CACHED_MODELS:
                self.cache.clear()
            known.update(fresh := dict(zip(new, logs, strict=True)))
            self.cache.update(fresh)
        return np.array([known[model] for model in models])
