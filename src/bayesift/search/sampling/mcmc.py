"""Sample models until every inclusion probability is known well enough."""

import time
from itertools import combinations

import numpy as np
from scipy.special import expit

from bayesift.arrays import Floats
from bayesift.errors import BayesiftError
from bayesift.marginal.base import MarginalLikelihood, as_models
from bayesift.parallel import Run
from bayesift.search.context import Context
from bayesift.search.result import SearchOptions, SearchResult
from bayesift.search.sampling.arena import Model, Outgrown, as_terms
from bayesift.search.sampling.chains import CHAINS, Chains, joined
from bayesift.search.sampling.estimate import Estimate
from bayesift.search.sampling.informed import Informed, InformedGivenNoise, Stage
from bayesift.search.sampling.modes import FEW, Scout
from bayesift.search.sampling.plain import Plain
from bayesift.search.sampling.stretch import Plan, Stretch
from bayesift.search.space import ModelSpace

_BATCHES = 8  # of each chain; they merge in pairs as the run doubles
_CHECKS = (6, 8)  # the numbers of batches that end a round
_BURN_IN = 2  # batches
_LOOKED_AT = 100  # unlikely terms in each unit of effort, when there are many
_NEAR = 15.0  # a mode this close to the best, in log weight, may hold real mass
_GRAM_ERROR = 1e-3  # beyond it, only the evidence itself is precise enough


class Sampling:
    def __init__(
        self, marginal: MarginalLikelihood, space: ModelSpace, options: SearchOptions
    ) -> None:
        if space.has_gaps:
            raise BayesiftError(
                "Sampling cannot cross the sizes that have no prior weight. Give them a little, "
                "or use method='exact'."
            )
        self.marginal, self.space, self.options = marginal, space, options
        self.scout = Scout(marginal.approximation(), space)
        self.modes: dict[Model, float] = {}
        self._add_modes(list(self.scout.modes()))
        self.guess = self._guess()

    def run(self, context: Context) -> SearchResult:
        while True:
            sampler = self._sampler()
            try:
                with context.workers.sharing(sampler) as run:
                    return self._sample(sampler, run, context)
            except Outgrown:
                self.scout.grow()

    def _sample(self, sampler: Informed | Plain, run: Run, context: Context) -> SearchResult:
        tolerance, plan, modes = (
            self.options.tolerance,
            self._plan(sampler, self.guess),
            list(self.modes),
        )
        starts = modes[: CHAINS // 2] + modes[-CHAINS // 2 :]
        deadline = context.started + (self.options.max_time or np.inf)
        chains = Chains(sampler, run, starts, self.options.seed, deadline)
        # At the least, every term should be looked at twice.
        units = max(sampler.least_units, round(2 / plan.activity.min() / CHAINS / _BATCHES))
        batches: list[list[Stretch]] = []
        burn_in, passed, worst = _BURN_IN, 0, 1.0
        while passed < 2:
            batches.append(chains.batch(plan, units))
            if time.monotonic() > deadline:
                break
            done = 0.7 * min(1.0, tolerance / worst) ** 2
            context.report(done, f"Sampling: error {worst:.2g}, tolerance {tolerance:g}")
            if len(batches) not in ([burn_in] if burn_in else _CHECKS):
                continue
            estimate = Estimate(batches, self.guess)
            worst = max(estimate.error.max(), 1e-300)
            if self._found_better(batches) or burn_in:
                batches, burn_in, passed = [], 0, 0
            else:
                passed = passed + 1 if worst < tolerance and estimate.chains_agree else 0
            plan = self._plan(sampler, np.maximum(estimate.inclusion, self.guess / 10))
            if len(batches) == _BATCHES and passed < 2:
                batches, units = list(map(joined, batches[::2], batches[1::2])), 2 * units
        return Estimate(batches, self.guess).result(self.modes, passed == 2, self.options)

    def _sampler(self) -> Informed | Plain:
        marginal, scout = self.marginal, self.scout
        if marginal.least_squares() is not None or marginal.is_least_squares_given_hyperparameter:
            survey = scout.problem.survey
            # Exact dependence is harmless: such models are blocked either way.
            if not ((survey.rounding > _GRAM_ERROR) & (survey.inflation < 1e14)).any():
                stage = Stage(scout.problem, scout.curves, scout.whole)
                if marginal.least_squares() is None:
                    return InformedGivenNoise(self.space, stage, marginal)
                return Informed(self.space, stage)
        return Plain(marginal, self.space)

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
            own = expit(self.scout.scan(model))
            own[list(model)] = 1
            guess += share * own
        return np.clip(guess, 1e-300, 0.99)

    def _plan(self, sampler: Informed | Plain, inclusion: Floats) -> Plan:
        best, *others = list(self.modes)[:40]
        rivals = [a ^ b for a, b in combinations(self._near_modes()[:6], 2)]
        jumps = [j for j in [best ^ other for other in others] + 3 * rivals if len(j) > 1]
        p = len(self.space)
        activity = np.clip(50 * inclusion, 1.0 if p <= FEW else _LOOKED_AT / p, 1)
        activity[as_terms(self.space.layout.with_parents(best.union(*jumps)))] = 1
        doubt = np.minimum(1, 20 * inclusion * (1 - np.minimum(inclusion, 1)))
        swaps = list(sampler.swaps(inclusion)) if isinstance(sampler, Plain) else []
        return Plan(activity, doubt, jumps, swaps)

    def _found_better(self, batches: list[list[Stretch]]) -> bool:
        """Has a chain outdone every mode by far? Then what came before it cannot be trusted."""
        stretch = max((s for batch in batches for s in batch), key=lambda s: s.log_weights.max())
        terms = stretch.draws[stretch.log_weights.argmax()]
        model, known = frozenset(terms[terms >= 0].tolist()), max(self.modes.values())
        if stretch.log_weights.max() > known + 1e-3:
            self._add_modes([model, self.scout.climb(model)[0]])
        return max(self.modes.values()) > known + 5
