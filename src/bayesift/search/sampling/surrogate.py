"""Long, cheap moves for a costly marginal likelihood that has a least-squares surrogate.

The tempered Gibbs kernel runs on the surrogate, forwards and backwards from the current model,
which gives a path of proposals. They are scored exactly, all in one call, and the next model is
drawn among them by the ratio of exact to surrogate weight. That is a Gibbs step on the place within
the path, so it is exact however poor the surrogate is. With a good one it is importance sampling
from nearly independent draws, and a poor one is left unused.
"""

from dataclasses import replace
from typing import Generic, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from bayesift.arrays import Bools, Floats
from bayesift.marginal.base import MarginalLikelihood, as_models
from bayesift.search.sampling.protocol import (
    ChainSegment,
    Model,
    Plan,
    Sampler,
    ScoreCache,
    SegmentTask,
    Tuning,
    as_sets,
)
from bayesift.search.sampling.tempered_gibbs import TemperedGibbsSampler

_STEPS = 32  # models on a path, for each iteration
_LONGEST = 8  # iterations
_TRIALS = 8
_RARE = 1e-3  # Paths seldom show such a term, so the local sampler must estimate it.
_LEAST_EFFICIENCY = 0.25
_TRAINING_DRAWS, _TRAINED_TERMS = 400, 200


class Paths(NamedTuple):
    tuning: Tuning
    log_factors: Floats  # by term: what the surrogate misses
    spacing: float  # between a path's models, on the surrogate chain's clock
    log_ratio: float = 0  # the mean ratio of exact to surrogate weight
    efficiency: float = 0  # the effective sample size of those ratios, as a share
    rare: Bools | bool = False  # by term


class SurrogateSampler(Generic[Plan]):
    """Each path is followed by an iteration of a `local` sampler, which sees what paths miss."""

    least_iterations = 1

    def __init__(
        self,
        exact: ScoreCache,
        surrogate: MarginalLikelihood,
        gibbs: TemperedGibbsSampler,
        local: Sampler[Plan],
    ) -> None:
        self.exact, self.surrogate, self.gibbs, self.local = exact, surrogate, gibbs, local
        self.marginal, self.space = exact.marginal, gibbs.space

    def plan(self, tuning: Tuning) -> tuple[Paths | None, Plan]:
        rng, size = np.random.default_rng(0), tuning.inclusion.sum()
        drawn = as_sets(tuning.draws[rng.permutation(len(tuning.draws))[:_TRAINING_DRAWS]])
        costs = self.marginal.seconds_per_model(size) / self.gibbs.seconds_per_time(tuning, size)
        paths = Paths(tuning, self._log_factors(tuning, drawn), float(np.clip(3 * costs, 1, 5)))
        trials = [self._path(drawn[i % len(drawn)], paths, 1, rng) for i in range(_TRIALS)]
        log_ratios = np.concatenate([log_ratios for _, log_ratios in trials])
        shown = np.mean([path.mass_in / path.size.sum() for path, _ in trials], axis=0)
        # Either estimate alone may have missed a term that needs its parents.
        rare = (np.maximum(shown, tuning.inclusion) < _RARE) | (tuning.inclusion > 1 - _RARE)
        efficiency = 1 / (softmax(log_ratios) ** 2).sum() / len(log_ratios)
        log_ratio = float(logsumexp(log_ratios) - np.log(len(log_ratios)))
        paths = paths._replace(log_ratio=log_ratio, efficiency=float(efficiency), rare=rare)
        return paths if efficiency > _LEAST_EFFICIENCY else None, self.local.plan(tuning)

    def iteration_seconds(self, plan: tuple[Paths | None, Plan], size: int) -> float:
        paths, seconds = plan[0], self.local.iteration_seconds(plan[1], size)
        if paths is None:
            return seconds
        walking = paths.spacing * self.gibbs.seconds_per_time(paths.tuning, size)
        return seconds / 2 + _STEPS * (walking + self.marginal.seconds_per_model(size))

    def advance(self, task: SegmentTask[tuple[Paths | None, Plan]]) -> ChainSegment:
        model, rng, (paths, local_plan), iterations, draws = task
        if paths is None:
            return self.local.advance(SegmentTask(model, rng, local_plan, iterations, draws))
        whole = None
        for piece in np.array_split(np.arange(iterations), -(-iterations // _LONGEST)):
            path, log_ratios = self._path(model, paths, len(piece), rng)
            path = self._weighed(path, log_ratios, paths, -(-draws * len(piece) // iterations), rng)
            local = self.local.advance(SegmentTask(path.last, rng, local_plan, 1, 1))
            both = path + replace(local, draws=local.draws[:0], log_weights=local.log_weights[:0])
            whole, model = both if whole is None else whole + both, local.last
        assert whole is not None
        return whole

    def _weighed(
        self,
        path: ChainSegment,
        log_ratios: Floats,
        paths: Paths,
        draws: int,
        rng: np.random.Generator,
    ) -> ChainSegment:
        """From the surrogate's estimates and draws to the posterior's."""
        weights, held, p = softmax(log_ratios), path.draws >= 0, len(self.space)
        terms, sizes = path.draws[held], held.sum(axis=1)
        inclusion = np.bincount(terms, np.repeat(weights, sizes), p)
        # The surrogate's own estimate is far sharper than its draws, so their gap is known noise.
        noise = np.bincount(terms, minlength=p) / len(weights) - path.mass_in / path.size.sum()
        log_mean = logsumexp(log_ratios) - np.log(len(weights))
        inclusion = inclusion - noise * np.exp(min(paths.log_ratio - log_mean, 1.0))
        worth = len(weights) * paths.efficiency / (1.1 - paths.efficiency)  # in independent draws
        kept = rng.choice(len(weights), draws + 1, p=weights)
        return ChainSegment(
            np.where(paths.rare, 0, worth * inclusion),
            np.where(paths.rare, 0, worth * (1 - inclusion)),
            np.asarray(worth * np.bincount(sizes, weights, p + 1), float),
            path.draws[kept[1:]],
            (path.log_weights + log_ratios)[kept[1:]],
            as_sets(path.draws[kept[:1]])[0],
        )

    def _path(
        self, model: Model, paths: Paths, iterations: int, rng: np.random.Generator
    ) -> tuple[ChainSegment, Floats]:
        """Models with this one at a random place, and the log ratios of their two weights."""
        length = _STEPS * iterations
        gram, before = self.gibbs.active_set(model, paths.tuning, rng), rng.integers(length)

        def run(steps: Floats) -> ChainSegment:
            times = np.r_[steps, steps.max(initial=0) + 0.5] * paths.spacing
            return self.gibbs.run(gram, model, paths.tuning, times, rng, paths.log_factors)

        path = run(np.arange(float(length - before))) + run(np.arange(1.0, before + 1))
        models = as_sets(path.draws)
        if models[0] != model or path.log_weights[0] < -1e9:  # The surrogate rules it out.
            alone = np.bincount(list(model), minlength=len(self.space)).astype(float)
            models, one = [model], np.ones(1)
            path = ChainSegment(alone, 1 - alone, one, as_models(models), 0 * one, model)
        return path, self.exact.log_weights(models) - path.log_weights

    def _log_factors(self, tuning: Tuning, drawn: list[Model]) -> Floats:
        """Regress the surrogate's error on the terms, in drawn models and their neighbours."""
        terms = np.argsort(-tuning.inclusion, kind="stable")[:_TRAINED_TERMS]
        moves = [frozenset([term]) for term in terms.tolist()] + [*dict.fromkeys(tuning.jumps)]
        models = drawn + [drawn[i % len(drawn)] ^ move for i, move in enumerate(moves)]
        listed, logs = as_models(models), self.exact.log_weights(models)
        guessed = self.space.log_weights(self.surrogate, listed)
        usable = (logs > -np.inf) & (guessed > -np.inf)
        # A neighbour that is far less likely than the draws should settle only its own factor.
        roots = 1 / (1 + np.maximum(np.median(logs[: len(drawn)]) - 3 - logs[usable], 0))
        held, sizes = (
            (listed[usable, :, None] == terms).any(axis=1),
            (listed[usable] >= 0).sum(axis=1),
        )
        X = np.column_stack([np.ones(len(sizes)), sizes, held]) * roots[:, None]
        errors = (logs[usable] - guessed[usable]) * roots
        ridge = np.diag(np.r_[1e-9, 1e-3, np.full(len(terms), 3e-3)])
        beta = np.linalg.solve(X.T @ X + ridge, X.T @ errors)
        log_factors = np.full(len(self.space), beta[1])
        log_factors[terms] += beta[2:]
        return log_factors
