"""Likely models that lie apart, as the chains come upon them, and jumps between them."""

from itertools import combinations

import numpy as np

from bayesift.search.sampling.protocol import ChainSegment, Model, as_sets

_MOST_MODELS = 20
_MOST_JUMPS = 100
_NEAR = 3  # flips that the samplers make well enough unaided
_FAR = 18  # flips that would hardly ever suit the chain's model
_READ = 8  # of each segment's best draws


class Landmarks:
    def __init__(self) -> None:
        self.log_weights: dict[Model, float] = {}  # the best first

    def update(self, modes: dict[Model, float], segments: list[ChainSegment]) -> None:
        known, self.log_weights = modes | self.log_weights, {}
        for segment in segments:
            best = np.argsort(-segment.log_weights, kind="stable")[:_READ]
            known.update(zip(as_sets(segment.draws[best]), segment.log_weights[best], strict=True))
        # Rounding keeps the order of twins from resting on the last digits.
        for model in sorted(known, key=lambda model: -round(known[model], 6)):
            if all(len(model ^ other) > _NEAR for other in self.log_weights):
                self.log_weights[model] = known[model]
            if len(self.log_weights) == _MOST_MODELS:
                break

    def pairs(self) -> list[tuple[Model, Model]]:
        """The likelier its lesser end, the more often each is listed."""
        pairs = [(a, b) for a, b in combinations(self.log_weights, 2) if len(a ^ b) <= _FAR]
        best = max(self.log_weights.values(), default=0)
        flows = np.exp([(self.log_weights[lesser] - best) / 2 for _, lesser in pairs])
        ends = np.round(np.cumsum(flows) * _MOST_JUMPS / max(flows.sum(), 10)).astype(int)
        counts = np.diff(ends, prepend=0)
        return [pair for pair, count in zip(pairs, counts, strict=True) for _ in range(count)]
