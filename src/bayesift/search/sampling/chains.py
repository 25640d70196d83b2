"""Advance a fixed number of chains side by side, in tasks short enough to be interrupted."""

import time
from itertools import count

import numpy as np

from bayesift.parallel import Run
from bayesift.search.sampling.arena import Model
from bayesift.search.sampling.informed import Informed
from bayesift.search.sampling.plain import Plain
from bayesift.search.sampling.stretch import Job, Plan, Stretch

CHAINS = 8
_DRAWS = 128  # kept from each batch
_TASK_SECONDS = 0.1


class Chains:
    def __init__(
        self, sampler: Informed | Plain, run: Run, starts: list[Model], seed: int, deadline: float
    ) -> None:
        self.sampler, self.run, self.seed, self.deadline = sampler, run, seed, deadline
        self.models = [starts[chain % len(starts)] for chain in range(CHAINS)]
        self.pieces = count()

    def batch(self, plan: Plan, units: int) -> list[Stretch]:
        """One stretch of each chain, which is cut short at the deadline."""
        seconds = units * self.sampler.unit_seconds(plan, max(map(len, self.models)))
        pieces = int(np.clip(np.ceil(seconds / _TASK_SECONDS), 1, units))
        stretches: list[Stretch] = []
        for piece in np.array_split(np.arange(units), pieces):
            new = self._advance(plan, len(piece), -(-_DRAWS // pieces))
            stretches = [a + b for a, b in zip(stretches, new, strict=True)] if stretches else new
            if time.monotonic() > self.deadline:
                break
        return [stretch.thinned(_DRAWS) for stretch in stretches]

    def _advance(self, plan: Plan, units: int, draws: int) -> list[Stretch]:
        piece = next(self.pieces)
        if piece == 0:  # Compile here, where Ctrl-C can reach.
            self.sampler.advance(Job(self.models[0], np.random.default_rng(0), plan, 1, 1))
        jobs = [
            Job(model, np.random.default_rng([self.seed, piece, chain]), plan, units, draws)
            for chain, model in enumerate(self.models)
        ]
        stretches = list(self.run(_advance, jobs))
        self.models = [stretch.last for stretch in stretches]
        return stretches


def joined(earlier: list[Stretch], later: list[Stretch]) -> list[Stretch]:
    """Two batches as one."""
    return [(a + b).thinned(_DRAWS) for a, b in zip(earlier, later, strict=True)]


def _advance(sampler: Informed | Plain, job: Job) -> Stretch:
    return sampler.advance(job)
