"""Sample models until every inclusion probability is known well enough."""

import time
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import expit

from bayesift.arrays import Floats
from bayesift.deadline import OutOfTime, until
from bayesift.errors import BayesiftError
from bayesift.marginal.base import MarginalLikelihood, Models, as_models, stack_models
from bayesift.parallel import Run
from bayesift.search.context import Context
from bayesift.search.result import SearchOptions, SearchResult
from bayesift.search.sampling import active_set
from bayesift.search.sampling.chains import CHAINS, Batch, Chains, joined
from bayesift.search.sampling.choice import choose_sampler
from bayesift.search.sampling.estimate import Estimate
from bayesift.search.sampling.landmarks import Landmarks
from bayesift.search.sampling.modes import ModeFinder
from bayesift.search.sampling.protocol import ChainSegment, Model, Sampler, Tuning, as_sets
from bayesift.search.space import ModelSpace

_BATCHES = 8  # of each chain; they merge in pairs as the run doubles
_CHECKS = (6, 8)  # the numbers of batches that end a round
_BURN_IN = 2  # batches
_NEAR = 15.0  # a mode this close to the best, in log weight, may hold real mass


class McmcSearch:
    def __init__(
        self,
        marginal: MarginalLikelihood,
        space: ModelSpace,
        options: SearchOptions,
        starts: Sequence[Model] = (),
        deadline: float = np.inf,
    ) -> None:
        if space.has_gaps:
            raise BayesiftError(
                "Sampling cannot cross the sizes that have no prior weight. Give them a little, "
                "or use method='exact'."
            )
        self.marginal, self.space, self.options = marginal, space, options
        self.finder = ModeFinder(marginal.approximation(), space)
        self.modes: dict[Model, float] = {}
        self.deadline = deadline
        self.batches: list[Batch] = []  # the latest, in case time runs out within the next
        with until(deadline):
            self._add_modes(self.finder.modes(starts))
        self.guess = self._guess()
        self.landmarks = Landmarks()
        widest = space.layout.widths_of(as_models(self._near_modes())).max()
        if 2 * widest > len(self.finder.curves.by_size):
            self.finder.grow()  # To outgrow the tables later would start the chains over.

    def run(self, context: Context) -> SearchResult:
        while True:
            sampler = choose_sampler(self.marginal, self.finder, as_models(self._near_modes()))
            try:
                with context.workers.sharing(sampler) as run:
                    return self._sample(sampler, run, context)
            except active_set.TablesTooSmall:
                self.finder.grow()
            except OutOfTime:
                estimate = Estimate(self.batches or [self._standing_still()], self.guess)
                return estimate.result(self.modes, False, self.options)

    def _standing_still(self) -> Batch:
        """Chains that have not left the best mode, and so leave the guess as it is."""
        (model, log_weight), p = next(iter(self.modes.items())), len(self.space)
        size, logs = np.bincount([len(model)], [1.0], p + 1), np.array([log_weight])
        return CHAINS * [
            ChainSegment(
                np.zeros(p), np.zeros(p), np.asarray(size, float), as_models([model]), logs, model
            )
        ]

    def _sample(self, sampler: Sampler[Any], run: Run, context: Context) -> SearchResult:
        tolerance, modes = self.options.tolerance, list(self.modes)
        tuning = self._tuning(self.guess, as_models(self._near_modes()))
        plan = sampler.plan(tuning)
        starts = modes[: CHAINS // 2] + modes[-CHAINS // 2 :]
        chains = Chains(sampler, run, starts, self.options.seed, self.deadline)
        # At the least, every term should be looked at twice.
        iterations = round(2 / tuning.scan_probability.min() / CHAINS / _BATCHES)
        iterations = max(iterations, sampler.least_iterations)
        batches: list[Batch] = []
        burning_in, passed, worst = True, 0, 1.0
        while passed < 2:
            batches.append(chains.batch(plan, iterations))
            self.batches = batches
            if time.monotonic() > self.deadline:
                break
            done = 0.7 * min(1.0, tolerance / worst) ** 2
            context.report(done, f"Sampling: error {worst:.2g}, tolerance {tolerance:g}")
            if len(batches) not in ([_BURN_IN] if burning_in else _CHECKS):
                continue
            estimate = Estimate(batches, self.guess)
            worst = max(estimate.error.max(), 1e-300)
            draws = stack_models(segment.draws for segment in batches[-1])
            self.landmarks.update(self.modes, [segment for batch in batches for segment in batch])
            if self._found_better(batches) or burning_in:
                batches, burning_in, passed = [], False, 0
            else:
                passed = passed + 1 if worst < tolerance and estimate.chains_agree else 0
            plan = sampler.plan(
                self._tuning(np.maximum(estimate.inclusion, self.guess / 10), draws)
            )
            if len(batches) == _BATCHES and passed < 2:
                batches = list(map(joined, batches[::2], batches[1::2]))
                iterations *= 2
        return Estimate(batches, self.guess).result(self.modes, passed == 2, self.options)

    def _add_modes(self, models: list[Model]) -> None:
        logs = self.space.log_weights(self.marginal, as_models(models))
        modes = {**self.modes, **dict(zip(models, logs.tolist(), strict=True))}
        ranked = sorted(modes.items(), key=lambda item: -item[1])
        self.modes = {model: log_weight for model, log_weight in ranked if log_weight > -np.inf}
        if not self.modes:
            raise BayesiftError("No model is allowed by the model prior, max_size and the rank.")

    def _near_modes(self) -> list[Model]:
        best = max(self.modes.values())
        return [model for model, weight in self.modes.items() if weight > best - _NEAR][:12]

    def _guess(self) -> Floats:
        """Inclusion probabilities as they look from the modes."""
        near = self._near_modes()
        shares = np.exp([self.modes[model] - self.modes[near[0]] for model in near])
        guess = np.zeros(len(self.space))
        for model, share in zip(near, shares / shares.sum(), strict=True):
            own = expit(self.finder.entry_log_odds(model))
            own[list(model)] = 1
            guess += share * own
        return np.clip(guess, 1e-300, 0.99)

    def _tuning(self, inclusion: Floats, draws: Models) -> Tuning:
        best, *others = list(self.modes)[:40]
        pairs = [(best, other) for other in others] + 3 * [*combinations(self._near_modes()[:6], 2)]
        pairs = [(a, b) for a, b in pairs if len(a ^ b) > 1] + self.landmarks.pairs()
        least = active_set.least_scan_probability(len(self.space))
        scan_probability = np.clip(50 * inclusion, least, 1)
        scan_probability[
            list(self.space.layout.with_parents(best.union(*(a ^ b for a, b in pairs))))
        ] = 1
        return Tuning(inclusion, scan_probability, pairs, draws)

    def _found_better(self, batches: list[Batch]) -> bool:
        """Has a chain outdone every mode by far? Then what came before it cannot be trusted."""
        segment = max((s for batch in batches for s in batch), key=lambda s: s.log_weights.max())
        [model] = as_sets(segment.draws[[segment.log_weights.argmax()]])
        known = max(self.modes.values())
        if segment.log_weights.max() > known + 1e-3:
            self._add_modes([model, self.finder.climb(model)[0]])
        return max(self.modes.values()) > known + 5
