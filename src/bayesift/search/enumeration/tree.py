"""The exact search for Gaussian evidence: drives `kernels.enumeration`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesift.arrays import Floats, Ints, triangular_factor
from bayesift.kernels.lanes import LANES
from bayesift.kernels.tree.memory import TWIG, Tree
from bayesift.kernels.tree.prefixes import list_heads
from bayesift.kernels.tree.schur import WEIGHT
from bayesift.marginal.base import MarginalLikelihood, Models, as_models
from bayesift.marginal.least_squares import ExactMoments, LeastSquaresProblem
from bayesift.search.context import Context
from bayesift.search.enumeration.sums import ModelSums, add_up, jitter
from bayesift.search.enumeration.tree_task import SKIP_FROM, TreeTask, sum_under
from bayesift.search.result import SearchResult
from bayesift.search.space import ModelSpace

MOST_TERMS = 62  # the bits of a model
_LONGEST_TAIL = 14
_WIDEST_TAIL = 48  # columns
_GRAM_ERROR = 1e-7  # a term that could cause more goes among the heads
_TASK_SECONDS = 0.2


class TreeSearch:
    """Orders the terms so that the fragile and the decisive ones are heads."""

    def __init__(
        self, marginal: MarginalLikelihood, problem: LeastSquaresProblem, space: ModelSpace
    ) -> None:
        self.marginal, self.problem, self.space = marginal, problem, space
        layout, survey, p = space.layout, problem.survey, len(space)
        weak_first = np.argsort(survey.strength, kind="stable")
        free = ~space.has_children & (survey.rounding < _GRAM_ERROR)
        if len(layout.columns) >= problem.partialled.df and p <= _LONGEST_TAIL:
            free[:] = False  # The survey sees only part of a wide table.
        self.stage = int(np.bincount(layout.stage[free], minlength=1).argmax())
        tail = weak_first[(free & (layout.stage == self.stage))[weak_first]]
        tail = tail[np.argsort(layout.widths[tail], kind="stable")]
        tail = tail[np.cumsum(layout.widths[tail]) <= _WIDEST_TAIL]
        tail = tail[: np.clip(p - LANES.bit_length(), 0, _LONGEST_TAIL)]
        heads = weak_first[~np.isin(weak_first, tail)]
        heads = heads[np.argsort(-layout.stage[heads], kind="stable")]
        self.terms, self.tail = np.r_[tail, heads], len(tail)

        self.max_size = min(space.max_size, problem.most_columns)
        self.heads = np.exp(space.log_count(heads, self.max_size))
        models = np.exp(space.log_count(self.terms, self.max_size))
        nodes = max(self.heads, min(self.heads * 2.0 ** len(tail), 4 * LANES * models))
        width = layout.widths[tail[:4]].mean() if len(tail) else 1
        columns = len(layout.columns)
        self.seconds = self.heads * (2e-7 + 4e-11 * columns**3) + nodes * 3.5e-9 * width**1.5

    def run(self, context: Context) -> SearchResult:
        guess, log_unit = self.best_guess()
        sums = self.sum(self.problem, guess, log_unit, 0, context)
        return self.result(sums, log_unit, self.moments(self.problem, sums.averages))

    def best_guess(self) -> tuple[Models, float]:
        """The best of the nested models that take the strongest terms first, and its log weight."""
        order = np.argsort(-self.problem.survey.strength, kind="stable")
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
        terms = self.terms
        root = triangular_factor(problem.matrix(terms)[:, ::-1])
        twig = min(TWIG, self.tail)
        subsets = np.arange(2**twig)[:, None] >> np.arange(twig) & 1
        tree = Tree(
            np.ascontiguousarray(root[:, ::-1].T),
            np.r_[0, np.cumsum(self.space.layout.widths[terms])],
            terms,
            problem.log_factor[terms],
            jitter(len(terms)),
            self.tail,
            self.stage,
            twig,
            np.column_stack(
                [subsets.sum(axis=1), subsets @ self.space.layout.widths[terms[:twig]]]
            ),
        )
        widest = np.sort(self.space.layout.widths)[::-1][: self.max_size].sum()
        task = TreeTask(tree, self.space.prior_table, problem.curves(widest), log_unit, log_floor)
        plan = terms.tolist(), self.tail, guess.tolist()
        return add_up(sum_under, task, self._heads(guess[0]), self.heads, plan, context)

    def _heads(self, guess: Ints) -> Iterator[Ints]:
        """The allowed heads, from the guess's own outwards, so that the bars rise early."""
        bit = {int(term): 1 << place for place, term in enumerate(self.terms[self.tail :])}
        parents = self.space.layout.parents
        needs = np.array(
            [sum(bit[p] for p in parents.get(term, ())) for term in bit], dtype=np.int64
        )
        first, counter = sum(bit.get(int(term), 0) for term in guess), 0
        # Short runs too need enough tasks to keep the threads busy.
        seconds = min(_TASK_SECONDS, max(self.seconds / 48, 0.004))
        step = LANES * int(np.clip(self.heads * seconds / self.seconds / LANES, 1, 4096))
        size = 0
        while counter >> len(needs) == 0:
            # The first rounds have few tasks and keep nearly every model, so they are short.
            size = min(step, size + LANES * (1 + size // LANES // 4))
            heads = np.empty(size, dtype=np.int64)
            count, counter = list_heads(needs, self.max_size, first, counter, heads)
            if count:
                yield heads[:count]

    def moments(self, problem: LeastSquaresProblem, averages: Floats) -> ExactMoments:
        size = len(self.space.layout.columns) + 2
        joint = np.zeros((size, size))
        joint[np.tril_indices(size)] = averages[WEIGHT:-1]
        joint += np.tril(joint, -1).T
        return problem.with_base(self.terms, joint[0, 2:], joint[2:, 2:], averages[-1])

    def result(self, sums: ModelSums, log_unit: float, moments: ExactMoments) -> SearchResult:
        p, sample = len(self.terms), sums.sample
        bits = sample.models[:, None] >> np.argsort(self.terms) & 1
        models = np.sort(np.where(bits, np.arange(p), p), axis=1)[
            :, : max(1, bits.sum(axis=1).max(initial=0))
        ]
        models[models == p] = -1
        log_weights = np.where(self.space.log_priors(models) > -np.inf, sample.log_weights, -np.inf)
        if len(models) and sample.priority_threshold == -np.inf and p < SKIP_FROM:
            # Every model is on the list, whose logs resolve any odds.
            sums = ModelSums.of_list(models, log_weights, sample.uniforms, p)
        else:
            sums = replace(
                sums, sample=replace(sample, models=models, log_weights=log_weights).trimmed()
            )
        return sums.result(log_unit if log_unit > -np.inf else 0, moments)
