"""Sample models until every inclusion probability is known well enough."""

import time
from collections.abc import Iterator
from itertools import combinations, count

import numpy as np
from scipy.special import expit, logsumexp

from bayesift.arrays import Floats
from bayesift.errors import BayesiftError
from bayesift.evidence.base import Evidence, as_models, stack_models
from bayesift.parallel import Run
from bayesift.search.arena import Model, Outgrown, as_terms
from bayesift.search.context import Context
from bayesift.search.modes import FEW, Scout
from bayesift.search.result import SearchOptions, SearchResult
from bayesift.search.samplers import Informed, Job, Plain, Plan, Stretch, advance
from bayesift.search.space import Space

CHAINS = 8
_BATCHES = 8  # of each chain; they merge in pairs as the run doubles
_BURN_IN = 2  # batches
_DRAWS = 128  # kept from each batch
_TASK_SECONDS = 0.1
_NEAR = 15.0  # a mode this close to the best, in log weight, may hold real mass
_GRAM_ERROR = 1e-3  # beyond it, only the evidence itself is precise enough


class Sampling:
    def __init__(self, evidence: Evidence, space: Space, options: SearchOptions) -> None:
        if space.has_gaps:
            raise BayesiftError(
                "Sampling cannot cross several sizes in a row that have no prior weight. Give "
                "them a little, or use method='exact'."
            )
        self.evidence, self.space, self.options = evidence, space, options
        self.deadline = time.monotonic() + (options.max_time or np.inf)
        self.scout = Scout(evidence.approximation(), space)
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
        tolerance, plan = self.options.tolerance, self._plan(self.guess)
        starts = list(self.modes)[: CHAINS // 2] + list(self.modes)[-CHAINS // 2 :]
        models = [starts[chain % len(starts)] for chain in range(CHAINS)]
        # At the least, every term should be looked at twice.
        units = max(4, round(2 / plan.activity.min() / CHAINS / _BATCHES))
        seeds = count()
        advance(sampler, Job(models[0], np.random.default_rng(0), plan, 1, 1))  # Compile here.

        def batch() -> list[Stretch]:
            seconds = sampler.unit_seconds(plan, max(map(len, models)))
            pieces = int(np.clip(np.ceil(units * seconds / _TASK_SECONDS), 1, units))
            stretches: list[Stretch] = []
            for piece in np.array_split(np.arange(units), pieces):
                seed, draws = next(seeds), -(-_DRAWS // pieces)
                rngs = (np.random.default_rng([self.options.seed, seed, c]) for c in range(CHAINS))
                jobs = [
                    Job(m, rng, plan, len(piece), draws)
                    for m, rng in zip(models, rngs, strict=True)
                ]
                new = list(run(advance, jobs))
                stretches = _joined(stretches, new) if stretches else new
                models[:] = [stretch.last for stretch in new]
                if time.monotonic() > self.deadline:
                    break
            return [stretch.thinned(_DRAWS) for stretch in stretches]

        batches: list[list[Stretch]] = []
        burn_in, passed, worst = _BURN_IN, 0, 1.0
        while not batches or time.monotonic() < self.deadline:
            batches.append(batch())
            done = min(1.0, (tolerance / worst) ** 2) * len(batches) / _BATCHES
            context.report(done, f"Sampling: error {worst:.2g}, tolerance {tolerance:g}")
            if len(batches) < (burn_in or _BATCHES) or time.monotonic() > self.deadline:
                continue
            estimate = Estimate(batches, self.guess)
            worst = max(estimate.error.max(), 1e-300)
            if self._found_better(batches):
                burn_in, passed = burn_in or 1, 0
            elif not burn_in:
                passed = passed + 1 if worst < tolerance and estimate.chains_agree else 0
                if passed == 2:
                    break
            plan = self._plan(np.maximum(estimate.inclusion, self.guess / 10))
            if burn_in:
                batches, burn_in = [], 0
            else:
                pairs = zip(batches[::2], batches[1::2], strict=True)
                batches = [[s.thinned(_DRAWS) for s in _joined(*pair)] for pair in pairs]
                units *= 2
        return Estimate(batches, self.guess).result(self.modes, passed == 2, self.options)

    def _sampler(self) -> Informed | Plain:
        exact, scout = self.evidence.quadratic(), self.scout
        if exact is not None:
            survey = exact.survey
            # Exact dependence is harmless: such models are blocked either way.
            if not ((survey.rounding > _GRAM_ERROR) & (survey.inflation < 1e14)).any():
                return Informed(exact, self.space, scout.curves, scout.whole)
        return Plain(self.evidence, self.space, list(self._swaps()))

    def _swaps(self) -> Iterator[Model]:
        """Pairs of likely terms that are correlated, and likely terms with their parents."""
        layout, residuals = self.space.layout, self.scout.quadratic.residuals
        likely = np.argsort(-self.guess, kind="stable")[:40]
        columns = layout.columns_of(likely)
        unit = residuals[columns] / np.sqrt(residuals.squares[columns])
        starts = np.r_[0, np.cumsum(layout.widths[likely])[:-1]]
        alike = np.maximum.reduceat(np.maximum.reduceat(np.abs(unit.T @ unit), starts), starts, 1)
        stuck = (
            self.space.max_size < len(layout)
            or self.space.log_priors(as_models([[]]))[0] == -np.inf
        )
        first, second = np.triu_indices(len(likely), 1)
        worth = (alike[first, second] ** 2 + 0.2 * stuck) * np.sqrt(
            self.guess[likely[first]] * self.guess[likely[second]]
        )
        for pair in np.argsort(-worth, kind="stable")[: max(1, min(60, (worth > 0.01).sum()))]:
            yield frozenset(likely[[first[pair], second[pair]]].tolist())
        for term in filter(layout.parents.__contains__, likely.tolist()):
            yield frozenset(layout.with_parents([term]))

    def _add_modes(self, models: list[Model]) -> None:
        logs = self.space.log_weights(self.evidence, as_models(models))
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
        shares = np.exp([self.modes[model] for model in near] - np.float64(self.modes[near[0]]))
        guess = np.zeros(len(self.space))
        for model, share in zip(near, shares / shares.sum(), strict=True):
            own = expit(self.scout.scan(model))
            own[list(model)] = 1
            guess += share * own
        return np.clip(guess, 1e-300, 0.99)

    def _plan(self, inclusion: Floats) -> Plan:
        best, *others = list(self.modes)[:40]
        rivals = [a ^ b for a, b in combinations(self._near_modes()[:6], 2)]
        jumps = [j for j in [best ^ other for other in others] + 3 * rivals if len(j) > 1]
        p = len(self.space)
        activity = np.clip(50 * inclusion, 1.0 if p <= FEW else 100 / p, 1)
        activity[as_terms(self.space.layout.with_parents(best.union(*jumps)))] = 1
        return Plan(activity, np.minimum(1, 20 * inclusion * (1 - np.minimum(inclusion, 1))), jumps)

    def _found_better(self, batches: list[list[Stretch]]) -> bool:
        """Has a chain outdone every mode by far? Then what came before it cannot be trusted."""
        stretch = max((s for batch in batches for s in batch), key=lambda s: s.log_weights.max())
        terms = stretch.draws[stretch.log_weights.argmax()]
        model, known = frozenset(terms[terms >= 0].tolist()), max(self.modes.values())
        if stretch.log_weights.max() > known + 1e-3:
            self._add_modes([model, self.scout.climb(model)[0]])
        return max(self.modes.values()) > known + 5


def _joined(earlier: list[Stretch], later: list[Stretch]) -> list[Stretch]:
    return [a + b for a, b in zip(earlier, later, strict=True)]


class Estimate:
    """Ratio estimates from batches, and their standard errors."""

    def __init__(self, batches: list[list[Stretch]], guess: Floats) -> None:
        self.chains = list(zip(*batches, strict=True))
        on = np.array([[stretch.on for stretch in chain] for chain in self.chains])
        off = np.array([[stretch.off for stretch in chain] for chain in self.chains])
        self.on, self.off = on.sum(axis=(0, 1)), off.sum(axis=(0, 1))
        unseen = self.on + self.off == 0
        self.on[unseen], self.off[unseen] = guess[unseen], 1 - guess[unseen]
        self.inclusion = self.on / (self.on + self.off)
        errors = (on * (1 - self.inclusion) - off * self.inclusion) / (self.on + self.off)
        # Batches give a steady figure; whole chains also see what changes slowly.
        units = errors.reshape(-1, len(guess)), errors.sum(axis=1)
        spreads = [(unit**2).sum(axis=0) * len(unit) / (len(unit) - 1) for unit in units]
        self.error = np.sqrt(np.maximum(*spreads))
        self.error[unseen] = guess[unseen]

    @property
    def chains_agree(self) -> bool:
        """Has no chain seen far better models than another?"""
        logs = [np.concatenate([stretch.log_weights for stretch in chain]) for chain in self.chains]
        return bool(
            np.ptp([own.max() for own in logs]) < 5 + 3 * np.median([own.std() for own in logs])
        )

    def result(
        self, modes: dict[Model, float], converged: bool, options: SearchOptions
    ) -> SearchResult:
        whole = [sum(chain[1:], chain[0]) for chain in self.chains]
        whole = [stretch.thinned(min(len(other.draws) for other in whole)) for stretch in whole]
        listed = stack_models([*(stretch.draws for stretch in whole), as_models(modes)])
        logs = np.concatenate([*(stretch.log_weights for stretch in whole), list(modes.values())])
        sample, first, row = np.unique(listed, axis=0, return_index=True, return_inverse=True)
        chains, logs = row[: -len(modes)].reshape(len(whole), -1), logs[first]
        # The models that half of the chains found have a known weight, and the other half says
        # what share of the posterior that is.
        found = np.union1d(chains[::2], row[-len(modes) :])
        share = max(np.isin(chains[1::2], found).mean(), 1 / chains.size)
        size, floor = sum(stretch.size for stretch in whole), 1e-200 * (self.on + self.off)
        notes = () if converged else (self._warning(options),)
        return SearchResult(
            "mcmc",
            self.inclusion,
            np.log(np.maximum(self.on, floor)) - np.log(np.maximum(self.off, floor)),
            np.minimum(self.on, self.off) < floor,
            self.error,
            size / np.sum(size),
            sample,
            np.bincount(chains.ravel(), minlength=len(sample)) / chains.size,
            np.argsort(-logs, kind="stable"),
            max(float(logsumexp(logs[found]) - np.log(share)), float(logsumexp(logs))),
            converged=converged,
            chains=chains,
            notes=notes,
        )

    def _warning(self, options: SearchOptions) -> str:
        if self.error.max() >= options.tolerance:
            why = f"the largest error is {self.error.max():.2g}, and the tolerance {options.tolerance:g}"
        else:
            why = "it was too short to be checked" if self.chains_agree else "the chains disagree"
        return (
            f"Sampling reached max_time ({options.max_time:g} s) before it converged: {why}. Treat "
            "these probabilities as rough. Raise max_time, or drop terms."
        )
