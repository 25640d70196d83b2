"""The exact search for Gaussian evidence: drives `kernels.tree`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesift.arrays import Floats, Ints, triangular_factor
from bayesift.kernels.lanes import LANES
from bayesift.kernels.tree.memory import LEAF_TERMS, PLAIN_TERMS, Tree
from bayesift.kernels.tree.prefixes import list_prefixes
from bayesift.kernels.tree.schur import NOISE_VARIANCE, WEIGHT
from bayesift.marginal.base import MarginalLikelihood, Models, as_models
from bayesift.marginal.least_squares import ExactMoments, LeastSquaresProblem
from bayesift.search.context import Context
from bayesift.search.enumeration.sums import ModelSums, add_up, random_shifts
from bayesift.search.enumeration.tree_task import SKIP_FROM, TreeTask, sum_under
from bayesift.search.result import SearchResult
from bayesift.search.space import ModelSpace

MOST_TERMS = 62  # the bits of a model
_FREE_TERMS = 14  # and one more from 29 terms, where there are batches to spare
_MOST_FREE_COLUMNS = 48
_GRAM_ERROR = 5e-8  # a term that could cause more goes in the prefixes
_TASK_SECONDS = 0.2
_SORTED_TOGETHER = 2**16  # prefixes


class TreeSearch:
    """Orders the terms so that the fragile and the decisive ones are in the prefixes."""

    def __init__(
        self, marginal: MarginalLikelihood, problem: LeastSquaresProblem, space: ModelSpace
    ) -> None:
        self.marginal, self.problem, self.space = marginal, problem, space
        layout, survey, p = space.layout, problem.diagnostics, len(space)
        weak_first = np.argsort(survey.strength, kind="stable")
        safe = ~space.has_children & (survey.rounding < _GRAM_ERROR)
        safe &= problem.layout.overlap_table.group < 0
        if len(layout.columns) >= problem.partialled.df and p <= _FREE_TERMS:
            safe[:] = False  # The survey sees only part of a wide table.
        self.stage = int(np.bincount(layout.stage[safe], minlength=1).argmax())
        free = weak_first[(safe & (layout.stage == self.stage))[weak_first]]
        free = free[np.argsort(layout.widths[free], kind="stable")]
        free = free[np.cumsum(layout.widths[free]) <= _MOST_FREE_COLUMNS]
        free = free[: np.clip(p - LANES.bit_length(), 0, _FREE_TERMS + (p >= 29))]
        rest = weak_first[~np.isin(weak_first, free)]
        rest = rest[np.argsort(-layout.stage[rest], kind="stable")]
        self.terms, self.free = np.r_[free, rest], len(free)

        self.max_size = min(space.max_size, problem.most_columns)
        self.prefixes = np.exp(space.log_count(rest, self.max_size))
        models = np.exp(space.log_count(self.terms, self.max_size))
        nodes = max(self.prefixes, min(self.prefixes * 2.0**self.free, 4 * LANES * models))
        width = layout.widths[free[:LEAF_TERMS]].mean() if self.free else 1
        per_prefix = 2e-7 + 4e-11 * len(layout.columns) ** 3
        is_plain = p >= SKIP_FROM and (layout.widths[free] == 1).sum() >= PLAIN_TERMS
        per_node = 1.7e-9 if is_plain else 4e-9 * width**1.5
        self.seconds = self.prefixes * per_prefix + nodes * per_node

    def run(self, context: Context) -> SearchResult:
        guess, log_unit = self.best_guess()
        sums = self.sum(self.problem, guess, log_unit, 0, context)
        return self.result(sums, log_unit, self.moments(self.problem, sums.averages))

    def best_guess(self) -> tuple[Models, float]:
        """The best of the nested models that take the strongest terms first, and its log weight."""
        order = np.argsort(-self.problem.diagnostics.strength, kind="stable")
        nested = [self.space.layout.with_parents(order[:k]) for k in range(self.max_size + 1)]
        models = as_models(nested)
        logs = self.space.log_weights(self.marginal, models)
        return models[[int(np.argmax(logs))]], float(logs.max())

    def sum(
        self,
        problem: LeastSquaresProblem,
        guess: Models,
        log_unit: float,
        log_floor: float,
        context: Context,
    ) -> ModelSums:
        """The masses over exp(log_unit), leaving out what is negligible beside exp(log_floor)."""
        if log_unit == -np.inf:
            log_unit, log_floor = 0, -np.inf
        terms, widths = self.terms, self.space.layout.widths[self.terms]
        root = triangular_factor(problem.matrix(terms)[:, ::-1])
        leaf_terms = min(LEAF_TERMS, self.free)
        subsets = _bits(np.arange(2**leaf_terms), np.arange(leaf_terms))
        edges, overlap = np.r_[0, np.cumsum(widths)], problem.layout.overlap_table
        tree = Tree(
            np.ascontiguousarray(root[:, ::-1].T),
            edges,
            terms,
            problem.log_factor[terms],
            random_shifts(len(terms)),
            problem.curves(np.sort(widths)[::-1][: self.max_size].sum()),
            self.free,
            self.stage,
            leaf_terms,
            subsets.sum(axis=1),
            subsets @ widths[:leaf_terms],
            overlap,
            edges[np.argsort(terms)[overlap.term]] + overlap.place + 1,
        )
        task = TreeTask(tree, self.space.prior_table, log_unit, log_floor)
        plan = terms.tolist(), self.free, guess.tolist()
        return add_up(sum_under, task, self._jobs(guess[0]), self.prefixes, plan, context)

    def _jobs(self, guess: Ints) -> Iterator[Ints]:
        # Short runs too need enough tasks to keep the threads busy.
        seconds = min(_TASK_SECONDS, max(self.seconds / 48, 0.004))
        most = int(np.clip(self.prefixes * seconds / self.seconds / LANES, 1, 4096))
        batches = 0
        for prefixes in self._prefixes(guess):
            while len(prefixes):
                # The first rounds have few tasks and keep nearly every model, so they are short.
                batches = min(most, batches + 1 + batches // 4)
                job, prefixes = np.split(prefixes, [batches * LANES])
                yield job << self.free

    def _prefixes(self, guess: Ints) -> Iterator[Ints]:
        """The allowed ones, from the guess's own outwards, so that thresholds rise early.

        Those of equal width come together, so that a batch can share its local curves.
        """
        terms, layout = self.terms[self.free :], self.space.layout
        bit = {int(term): 1 << place for place, term in enumerate(terms)}
        masks = np.array([sum(bit[p] for p in layout.parents.get(t, ())) for t in bit], np.int64)
        first, counter = sum(bit.get(int(term), 0) for term in guess), 0
        widths = layout.widths[terms]
        by_width = {width: sum(bit[t] for t in terms[widths == width]) for width in set(widths)}
        while counter < 2 ** len(bit):
            prefixes = np.empty(_SORTED_TOGETHER, dtype=np.int64)
            count, counter = list_prefixes(masks, self.max_size, first, counter, prefixes)
            excess = np.full(count, -widths[np.isin(terms, guess)].sum())
            for width, mask in by_width.items():
                excess += width * np.bitwise_count(prefixes[:count] & mask)
            yield prefixes[np.argsort(np.abs(excess + 0.25), kind="stable")]

    def moments(self, problem: LeastSquaresProblem, averages: Floats) -> ExactMoments:
        size = len(self.space.layout.columns) + 2
        joint = np.zeros((size, size))
        joint[np.tril_indices(size)] = averages[WEIGHT:]
        joint += np.tril(joint, -1).T
        return problem.with_base(self.terms, joint[0, 2:], joint[2:, 2:], averages[NOISE_VARIANCE])

    def result(self, sums: ModelSums, log_unit: float, moments: ExactMoments) -> SearchResult:
        p, sample = len(self.terms), sums.sample
        held = _bits(sample.models, np.argsort(self.terms))
        largest = held.sum(axis=1).max(initial=1)
        models = np.sort(np.where(held, np.arange(p), p), axis=1)[:, :largest]
        models[models == p] = -1
        allowed = self.space.log_priors(models) > -np.inf
        log_weights = np.where(allowed, sample.log_weights, -np.inf)
        if len(models) and sample.priority_threshold == -np.inf and p < SKIP_FROM:
            # Every model is on the list, whose logs resolve any odds.
            sums = ModelSums.of_list(models, log_weights, sample.uniforms, p)
        else:
            sample = replace(sample, models=models, log_weights=log_weights)
            sums = replace(sums, sample=sample.trimmed())
        return sums.result(log_unit if log_unit > -np.inf else 0, moments)


def _bits(numbers: Ints, places: Ints) -> Ints:
    return (numbers[:, None] >> places) & 1
