"""Advance a fixed number of chains side by side, in tasks short enough to be interrupted."""

import time
from itertools import count
from typing import Any

import numpy as np

from bayesift.deadline import OutOfTime
from bayesift.parallel import Run
from bayesift.search.sampling.protocol import ChainSegment, Model, Sampler, SegmentTask

CHAINS = 8
_DRAWS = 128  # kept from each batch
_TASK_SECONDS = 0.1

Batch = list[ChainSegment]  # one of each chain


class Chains:
    def __init__(
        self, sampler: Sampler[Any], run: Run, starts: list[Model], seed: int, deadline: float
    ) -> None:
        self.sampler, self.run, self.seed, self.deadline = sampler, run, seed, deadline
        self.models = [starts[chain % len(starts)] for chain in range(CHAINS)]
        self.pieces = count()

    def batch(self, plan: object, iterations: int) -> Batch:
        """It is cut short at the deadline. `OutOfTime` means that no piece of it is done."""
        seconds = iterations * self.sampler.iteration_seconds(plan, max(map(len, self.models)))
        pieces = int(np.clip(np.ceil(seconds / _TASK_SECONDS), 1, iterations))
        batch: Batch = []
        for piece in np.array_split(np.arange(iterations), pieces):
            try:
                new = self._advance(plan, len(piece), -(-_DRAWS // pieces))
            except OutOfTime:
                if batch:
                    break
                raise
            batch = [a + b for a, b in zip(batch, new, strict=True)] if batch else new
            if time.monotonic() > self.deadline:
                break
        return [segment.thinned(_DRAWS) for segment in batch]

    def _advance(self, plan: object, iterations: int, draws: int) -> Batch:
        piece = next(self.pieces)
        if piece == 0:  # Compile here, where Ctrl-C can reach.
            self.sampler.advance(SegmentTask(self.models[0], np.random.default_rng(0), plan, 1, 1))
        tasks = []
        for chain, model in enumerate(self.models):
            rng = np.random.default_rng([self.seed, piece, chain])
            tasks.append(SegmentTask(model, rng, plan, iterations, draws))
        batch = list(self.run(_advance, tasks))
        self.models = [segment.last for segment in batch]
        return batch


def joined(earlier: Batch, later: Batch) -> Batch:
    return [(a + b).thinned(_DRAWS) for a, b in zip(earlier, later, strict=True)]


def _advance(sampler: Sampler[Any], task: SegmentTask[Any]) -> ChainSegment:
    return sampler.advance(task)
