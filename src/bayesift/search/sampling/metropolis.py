"""The sampler for any marginal likelihood: it scores one proposed model at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.collinearity import unit_columns
from bayesift.marginal.base import MarginalLikelihood, as_models
from bayesift.search.sampling.protocol import ChainSegment, Model, ScoreCache, SegmentTask, Tuning
from bayesift.search.space import ModelSpace

_BATCH_SECONDS = 2e-4
_PASSES = 8  # over the uncertain terms, for each look at the others


class Proposals(NamedTuple):
    sets: list[Model]  # of terms to flip at once
    passes: list[Floats]  # in each pass, the chance of proposing each term, and then each set
    ahead: int  # proposals to score at once, at first


class MetropolisSampler:
    """Steps between a model and its image under a flip of one or several terms."""

    least_iterations = 2

    def __init__(self, marginal: MarginalLikelihood, space: ModelSpace) -> None:
        self.marginal, self.space = marginal, space
        self.scores = ScoreCache(marginal, space)

    def plan(self, tuning: Tuning) -> Proposals:
        jumps, swaps = tuning.jumps, list(self._swaps(tuning.inclusion))
        chances = np.r_[tuning.uncertainty, np.full(len(jumps), 0.25), np.full(len(swaps), 0.5)]
        # A batch costs about as much to set up as this many models do to score.
        ahead = np.clip(
            _BATCH_SECONDS / self.marginal.seconds_per_model(tuning.inclusion.sum()), 2, 16
        )
        return Proposals(jumps + swaps, [tuning.scan_probability] + [chances] * _PASSES, int(ahead))

    def iteration_seconds(self, plan: Proposals, size: int) -> float:
        moves = sum(chances.sum() for chances in plan.passes)
        return float(moves * (self.marginal.seconds_per_model(size) + 1e-5) / 2)

    def advance(self, task: SegmentTask[Proposals]) -> ChainSegment:
        model, rng, p = task.start, task.rng, len(self.space)
        mass_in, mass_out, size = np.zeros(p), np.zeros(p), np.zeros(p + 1)
        here, ahead, visited = float(self.scores.log_weights([model])[0]), task.plan.ahead, []
        for chances in task.plan.passes * task.iterations:
            picks = rng.permutation(np.flatnonzero(rng.random(len(chances)) < chances)).tolist()
            moves = [frozenset([pick]) if pick < p else task.plan.sets[pick - p] for pick in picks]
            uniforms = rng.random(len(picks)).tolist()
            for i, pick in enumerate(picks):
                there = self.scores.cache.get(proposed := model ^ moves[i])
                if there is None:
                    # Most moves fail, so the next ones will likely start from here too.
                    there = float(
                        self.scores.log_weights([model ^ m for m in moves[i : i + ahead]])[0]
                    )
                    ahead = min(2 * ahead, 256)
                flips, stays = _shares(there - here)
                if pick < p:
                    mass_in[pick] += stays if pick in model else flips
                    mass_out[pick] += flips if pick in model else stays
                if uniforms[i] * stays < flips:
                    model, here, ahead = proposed, there, task.plan.ahead
            size[len(model)] += 1
            visited.append((model, here))
        models, logs = zip(*visited[:: max(1, len(visited) // task.draws)], strict=True)
        return ChainSegment(mass_in, mass_out, size, as_models(models), np.array(logs), model)

    def _swaps(self, inclusion: Floats) -> Iterator[Model]:
        """Pairs of likely terms that are correlated, and likely terms with their parents."""
        space, layout = self.space, self.space.layout
        likely = np.argsort(-inclusion, kind="stable")[:40]
        unit = unit_columns(self.marginal.partialled, layout.columns_of(likely))
        starts = np.cumsum(layout.widths[likely]) - layout.widths[likely]
        alike = np.maximum.reduceat(np.maximum.reduceat(np.abs(unit.T @ unit), starts), starts, 1)
        affinity = alike**4
        if space.is_size_pinned:
            affinity += 0.2
        pairs = np.array(np.triu_indices(len(likely), 1))
        worth = (affinity * np.sqrt(np.outer(inclusion[likely], inclusion[likely])))[*pairs]
        for pair in np.argsort(-worth, kind="stable")[: np.clip((worth > 0.01).sum(), 1, 60)]:
            yield frozenset(likely[pairs[:, pair]].tolist())
        for term in likely.tolist():
            if term in layout.parents:
                yield frozenset(layout.with_parents([term]))


def _shares(log_odds: float) -> tuple[float, float]:
    small = math.exp(-abs(log_odds))
    likelier = 1 / (1 + small)
    return (likelier, small * likelier) if log_odds > 0 else (small * likelier, likelier)
