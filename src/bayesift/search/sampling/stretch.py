"""What a sampler is given for one piece of a chain, and what it gives back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats
from bayesift.marginal.base import Models, stack_models
from bayesift.search.sampling.arena import Model


class Plan(NamedTuple):
    """Where to spend the effort. It may change between stretches, and never biases them."""

    activity: Floats  # by term: the chance that it is looked at in one unit of effort
    doubt: Floats  # by term: from 0 (surely in or out) to 1
    jumps: list[Model]  # sets of terms to flip at once
    swaps: list[Model]  # small such sets, which an informed sampler finds by itself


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
