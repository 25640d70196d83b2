"""The sampler for a costly marginal likelihood that has a least-squares surrogate.

The tempered Gibbs kernel runs on the surrogate, forwards and backwards from the current model,
which gives a path of informed proposals. They are scored exactly, all in one call, and the next
model is drawn among them by the ratio of exact to surrogate weight. That is a Gibbs step on the
place within the path, so it is exact however poor the surrogate is. With a good one it is as
efficient as importance sampling, and with a poor one the steps shrink to single flips.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesift.arrays import Floats
from bayesift.marginal.base import MarginalLikelihood, Models, as_models, stack_models
from bayesift.search.sampling.metropolis import MetropolisSampler, Proposals
from bayesift.search.sampling.protocol import ChainSegment, Model, SegmentTask, Tuning, as_sets
from bayesift.search.sampling.tempered_gibbs import TemperedGibbsSampler

_RARE = 0.005  # Paths seldom show such a term, so its own odds must give its inclusion.
_TRAINING_DRAWS = 400
_TRAINED_TERMS = 200


class PathPlan(NamedTuple):
    tuning: Tuning
    log_factors: Floats  # by term: what the surrogate misses
    length: int  # models on a path
    spacing: float  # between them, on the surrogate chain's clock
    path_weight: Floats  # by term: of a path's estimate, against that of one exact flip
    flips: Proposals


class SurrogateSampler:
    least_iterations = 1

    def __init__(
        self,
        marginal: MarginalLikelihood,
        surrogate: MarginalLikelihood,
        gibbs: TemperedGibbsSampler,
    ) -> None:
        self.marginal, self.surrogate, self.gibbs, self.space = (
            marginal,
            surrogate,
            gibbs,
            gibbs.space,
        )
        self.exact = MetropolisSampler(marginal, gibbs.space)

    def plan(self, tuning: Tuning) -> PathPlan:
        log_factors, error = self._calibrate(tuning)
        size = tuning.inclusion.sum()
        costs = self.marginal.seconds_per_model(size) / self.gibbs.seconds_per_time(tuning, size)
        spacing = float(np.clip(3 * costs, 1, 16) / (1 + error**4 / 3))
        length = int(np.clip(256 / (1 + error**2), 32, 256))
        rare = np.minimum(tuning.inclusion, 1 - tuning.inclusion) < _RARE
        looks = np.where(rare, tuning.scan_probability, 0.1)
        chances = np.r_[looks, np.full(len(tuning.jumps), min(0.25, 4 / (len(tuning.jumps) + 1)))]
        flips = Proposals(tuning.jumps, [chances], ahead=256)
        return PathPlan(tuning, log_factors, length, spacing, np.where(rare, 0.0, length), flips)

    def iteration_seconds(self, plan: PathPlan, size: int) -> float:
        scored = plan.length + plan.flips.passes[0].sum()
        walking = plan.length * plan.spacing * self.gibbs.seconds_per_time(plan.tuning, size)
        return float(1e-3 + walking + scored * self.marginal.seconds_per_model(size))

    def advance(self, task: SegmentTask[PathPlan]) -> ChainSegment:
        model, rng, plan, p = task.start, task.rng, task.plan, len(self.space)
        mass_in, mass_out, size = np.zeros(p), np.zeros(p), np.zeros(p + 1)
        draws, log_weights, count = [], [], -(-task.draws // task.iterations)
        for _ in range(task.iterations):
            path, surrogate_logs = self._path(model, plan, rng)
            models = as_sets(path)
            logs = self.exact.log_weights(models)
            weights, held = softmax(logs - surrogate_logs), path >= 0
            inclusion = np.bincount(path[held], np.repeat(weights, held.sum(axis=1)), p)
            size += np.bincount(held.sum(axis=1), weights, p + 1)
            kept = np.searchsorted(np.cumsum(weights), (np.arange(count) + rng.random()) / count)
            draws.append(path[kept := np.minimum(kept, len(path) - 1)])
            log_weights.append(logs[kept])
            # Exact flips estimate the rare terms, and find what the surrogate cannot see.
            model = models[rng.choice(len(models), p=weights)]
            flipped = self.exact.advance(SegmentTask(model, rng, plan.flips, 1, 1))
            mass_in += plan.path_weight * inclusion + flipped.mass_in
            mass_out += plan.path_weight * np.maximum(1 - inclusion, 0) + flipped.mass_out
            model = flipped.last
        logs = np.concatenate(log_weights)
        return ChainSegment(mass_in, mass_out, size, stack_models(draws), logs, model)

    def _path(
        self, model: Model, plan: PathPlan, rng: np.random.Generator
    ) -> tuple[Models, Floats]:
        """Models, with this one at a random place, and their log weights under the surrogate."""
        gram, before = self.gibbs.active_set(model, plan.tuning, rng), rng.integers(plan.length)
        forwards = np.arange(plan.length - before) * plan.spacing
        backwards = np.arange(1, before + 1) * plan.spacing
        halves = [
            self.gibbs.run(gram, model, plan.tuning, np.r_[times, times[-1]], rng, plan.log_factors)
            for times in (backwards, forwards)
            if len(times)
        ]
        if halves[-1].draws[0].tolist()[: len(model)] != sorted(model):
            return as_models([model]), np.zeros(1)  # The surrogate rules it out.
        whole = halves[0] + halves[1] if before else halves[0]
        return whole.draws, whole.log_weights

    def _calibrate(self, tuning: Tuning) -> tuple[Floats, float]:
        """Regress the surrogate's error on the terms that a model holds.

        Returns each term's log factor, and the sd of the error that is left in likely models.
        """
        rng, p = np.random.default_rng(0), len(self.space)
        drawn = as_sets(tuning.draws[rng.permutation(len(tuning.draws))[:_TRAINING_DRAWS]])
        terms = np.argsort(-tuning.inclusion, kind="stable")[:_TRAINED_TERMS]
        moves = [frozenset([term]) for term in terms.tolist()] + tuning.jumps
        models = drawn + [drawn[i % len(drawn)] ^ move for i, move in enumerate(moves)]
        listed, logs = as_models(models), self.exact.log_weights(models)
        guessed = self.space.log_weights(self.surrogate, listed)
        usable = np.flatnonzero((logs > -np.inf) & (guessed > -np.inf))
        if len(usable) < 2:
            return np.zeros(p), 1.0
        # A neighbour that is far less likely than the draws should settle only its own factor.
        typical = np.median(logs[: len(drawn)])
        roots = 1 / (1 + np.maximum(typical - 3 - logs[usable], 0))
        held = (listed[usable, :, None] == terms).any(axis=1)
        X = np.column_stack([np.ones(len(usable)), (listed[usable] >= 0).sum(axis=1), held])
        X, errors = X * roots[:, None], (logs[usable] - guessed[usable]) * roots
        ridge = np.diag(np.r_[1e-9, 1e-3, np.full(len(terms), 3e-3)])
        inverse = np.linalg.inv(X.T @ X + ridge)
        beta = inverse @ (X.T @ errors)
        leverage = np.minimum(((X @ inverse) * X).sum(axis=1), 0.9)
        left_out = ((errors - X @ beta) / (1 - leverage))[usable < len(drawn)]
        log_factors = np.full(p, beta[1])
        log_factors[terms] += beta[2:]
        return log_factors, float(np.sqrt(np.mean(left_out**2))) if len(left_out) > 20 else 1.0
