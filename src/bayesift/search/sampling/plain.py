"""The sampler for any evidence: it scores one proposed model at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.collinearity import unit_columns
from bayesift.marginal.base import MarginalLikelihood, as_models
from bayesift.search.sampling.arena import Model
from bayesift.search.sampling.stretch import Job, Plan, Stretch
from bayesift.search.space import ModelSpace

_BATCH_SECONDS = 2e-4
_CACHED_MODELS = 200_000
_PASSES = 8  # over the doubtful terms, for each look at the others


@dataclass(frozen=True)
class Plain:
    """Metropolis steps between a model and its image under a flip of one or several terms."""

    marginal: MarginalLikelihood
    space: ModelSpace
    cache: dict[Model, float] = field(default_factory=dict)
    least_units = 2  # in a batch

    def unit_seconds(self, plan: Plan, size: int) -> float:
        moves = plan.activity.sum() + _PASSES * (
            plan.doubt.sum() + len(plan.jumps) / 4 + len(plan.swaps) / 2
        )
        return float(moves * (self.marginal.seconds_per_model(size) + 1e-5) / 2)

    def advance(self, job: Job) -> Stretch:
        rng, plan, p = job.rng, job.plan, len(self.space)
        on, off, size = [0.0] * p, [0.0] * p, np.zeros(p + 1)
        model, sets, visited = job.model, plan.jumps + plan.swaps, []
        rates = np.r_[plan.doubt, np.full(len(plan.jumps), 0.25), np.full(len(plan.swaps), 0.5)]
        # A batch costs about as much to set up as this many models do to score.
        least = int(np.clip(_BATCH_SECONDS / self.marginal.seconds_per_model(len(model)), 2, 16))
        [here], ahead = self._weigh([model]), least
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
                    if luck * stays < flips:
                        model, here, ahead = other, there, least
                size[len(model)] += 1
                visited.append((model, here))
        models, log_weights = zip(*visited[:: max(1, len(visited) // job.draws)], strict=True)
        return Stretch(
            np.array(on), np.array(off), size, as_models(models), np.array(log_weights), model
        )

    def swaps(self, inclusion: Floats) -> Iterator[Model]:
        """Pairs of likely terms that are correlated, and likely terms with their parents."""
        layout, partialled = self.space.layout, self.marginal.partialled
        likely = np.argsort(-inclusion, kind="stable")[:40]
        columns, widths = layout.columns_of(likely), layout.widths[likely]
        unit, starts = unit_columns(partialled, columns), np.cumsum(widths) - widths
        alike = np.maximum.reduceat(np.maximum.reduceat(np.abs(unit.T @ unit), starts), starts, 1)
        # Where the size is pinned, even unrelated terms can change places only in pairs.
        pinned = (
            self.space.max_size < len(layout) or self.space.prior_table.by_size[:, 0].min() < -1e9
        )
        worth = (alike**4 + 0.2 * pinned) * np.sqrt(np.outer(inclusion[likely], inclusion[likely]))
        pairs = np.array(np.triu_indices(len(likely), 1))
        ranked = np.argsort(-worth[*pairs], kind="stable")
        for pair in ranked[: np.clip((worth[*pairs] > 0.01).sum(), 1, 60)]:
            yield frozenset(likely[pairs[:, pair]].tolist())
        for term in filter(layout.parents.__contains__, likely.tolist()):
            yield frozenset(layout.with_parents([term]))

    def _weigh(self, models: list[Model]) -> list[float]:
        known = {model: self.cache.get(model, math.nan) for model in models}
        if new := [model for model, log_weight in known.items() if math.isnan(log_weight)]:
            # Rounding hides what the batch does to the last digits, so any chain's entry will do.
            logs = np.round(self.space.log_weights(self.marginal, as_models(new)), 6)
            if len(self.cache) > _CACHED_MODELS:
                self.cache.clear()
            known.update(fresh := dict(zip(new, logs.tolist(), strict=True)))
            self.cache.update(fresh)
        return [known[model] for model in models]


def _shares(log_odds: float) -> tuple[float, float]:
    small = math.exp(-abs(log_odds))
    likelier = 1 / (1 + small)
    return (likelier, small * likelier) if log_odds > 0 else (small * likelier, likelier)
