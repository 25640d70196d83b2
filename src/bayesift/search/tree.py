"""The exact search for Gaussian evidence: drives `kernels.enumeration`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints, triangular_factor
from bayesift.evidence.base import Evidence, Models, as_models
from bayesift.evidence.quadratic import ExactMoments, Quadratic
from bayesift.kernels.curves import Curves
from bayesift.kernels.elementary import BLOCKED, EXP_RANGE
from bayesift.kernels.enumeration import sum_heads
from bayesift.kernels.heads import list_heads
from bayesift.kernels.lanes import LANES, scratch
from bayesift.kernels.local_curves import LONG
from bayesift.kernels.model_prior import Rules
from bayesift.kernels.schur import WEIGHT
from bayesift.kernels.tree_data import TWIG, Desk, Limits, Totals, Tree
from bayesift.search.context import Context
from bayesift.search.result import SearchResult
from bayesift.search.space import Space
from bayesift.search.sums import SAMPLED, Bars, Pool, Sums, add_up, jitter, log

MOST_TERMS = 62  # the bits of a model
_LONGEST_TAIL = 14
_WIDEST_TAIL = 48  # columns
_GRAM_ERROR = 1e-7  # a term that could cause more goes among the heads
_SKIPPED_MASS = 1e-12
_SKIP_FROM = 21  # terms; below, skipping would save little and leave bounds for Bayes factors
_TASK_SECONDS = 0.2


class _Problem(NamedTuple):
    tree: Tree
    rules: Rules
    curves: Curves
    log_unit: float
    log_floor: float  # the total is at least this, in that unit


class TreeSearch:
    """Orders the terms so that the fragile and the decisive ones are heads."""

    def __init__(self, evidence: Evidence, quadratic: Quadratic, space: Space) -> None:
        self.evidence, self.quadratic, self.space = evidence, quadratic, space
        layout, survey, p = space.layout, quadratic.survey, len(space)
        weak_first = np.argsort(survey.strength, kind="stable")
        free = ~space.has_children & (survey.rounding < _GRAM_ERROR)
        if len(layout.columns) >= quadratic.residuals.df and p <= _LONGEST_TAIL:
            free[:] = False  # The survey sees only part of a wide table.
        self.stage = int(np.bincount(layout.stage[free], minlength=1).argmax())
        tail = weak_first[(free & (layout.stage == self.stage))[weak_first]]
        tail = tail[np.argsort(layout.widths[tail], kind="stable")]
        tail = tail[np.cumsum(layout.widths[tail]) <= _WIDEST_TAIL]
        tail = tail[: np.clip(p - LANES.bit_length(), 0, _LONGEST_TAIL)]
        heads = weak_first[~np.isin(weak_first, tail)]
        heads = heads[np.argsort(-layout.stage[heads], kind="stable")]
        self.terms, self.tail = np.r_[tail, heads], len(tail)

        self.max_size = min(space.max_size, quadratic.most_columns)
        self.heads = np.exp(space.log_count(heads, self.max_size))
        models = np.exp(space.log_count(self.terms, self.max_size))
        nodes = max(self.heads, min(self.heads * 2.0 ** len(tail), 4 * LANES * models))
        width = layout.widths[tail[:4]].mean() if len(tail) else 1
        columns = len(layout.columns)
        self.seconds = self.heads * (2e-7 + 4e-11 * columns**3) + nodes * 3.5e-9 * width**1.5

    def run(self, context: Context) -> SearchResult:
        guess, log_unit = self.best_guess()
        sums = self.sum(self.quadratic, guess, log_unit, 0, context)
        return self.result(sums, log_unit, self.moments(self.quadratic, sums.averages))

    def best_guess(self) -> tuple[Models, float]:
        """The best of the nested models that take the strongest terms first, and its log weight."""
        order = np.argsort(-self.quadratic.survey.strength, kind="stable")
        nested = [self.space.layout.with_parents(order[:k]) for k in range(self.max_size + 1)]
        models = as_models(nested)
        logs = self.space.log_weights(self.evidence, models)
        return models[[int(np.argmax(logs))]], float(logs.max())

    def sum(
        self,
        quadratic: Quadratic,
        guess: Models,
        log_unit: float,
        log_floor: float,
        context: Context,
    ) -> Sums:
        """The masses over exp(log_unit), leaving out what is negligible beside exp(log_floor)."""
        if log_unit == -np.inf:
            log_unit, log_floor = 0, -np.inf
        terms = self.terms
        root = triangular_factor(quadratic.matrix(terms)[:, ::-1])
        twig = min(TWIG, self.tail)
        subsets = np.arange(2**twig)[:, None] >> np.arange(twig) & 1
        tree = Tree(
            np.ascontiguousarray(root[:, ::-1].T),
            np.r_[0, np.cumsum(self.space.layout.widths[terms])],
            terms,
            quadratic.log_factor[terms],
            jitter(len(terms)),
            self.tail,
            self.stage,
            twig,
            np.column_stack(
                [subsets.sum(axis=1), subsets @ self.space.layout.widths[terms[:twig]]]
            ),
        )
        widest = np.sort(self.space.layout.widths)[::-1][: self.max_size].sum()
        problem = _Problem(tree, self.space.rules, quadratic.curves(widest), log_unit, log_floor)
        plan = terms.tolist(), self.tail, guess.tolist()
        return add_up(_sum_heads, problem, self._heads(guess[0]), self.heads, plan, context)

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

    def moments(self, quadratic: Quadratic, averages: Floats) -> ExactMoments:
        size = len(self.space.layout.columns) + 2
        joint = np.zeros((size, size))
        joint[np.tril_indices(size)] = averages[WEIGHT:-1]
        joint += np.tril(joint, -1).T
        return quadratic.with_base(self.terms, joint[0, 2:], joint[2:, 2:], averages[-1])

    def result(self, sums: Sums, log_unit: float, moments: ExactMoments) -> SearchResult:
        p, pool = len(self.terms), sums.pool
        bits = pool.models[:, None] >> np.argsort(self.terms) & 1
        models = np.sort(np.where(bits, np.arange(p), p), axis=1)[
            :, : max(1, bits.sum(axis=1).max(initial=0))
        ]
        models[models == p] = -1
        log_weights = np.where(self.space.log_priors(models) > -np.inf, pool.log_weights, -np.inf)
        if (
            len(models)
            and pool.log_priority == -np.inf
            and p < _SKIP_FROM
            and len(models) <= SAMPLED
        ):
            # Every model is on the list, whose logs resolve any odds.
            sums = Sums.of_list(models, log_weights, pool.lots, p)
        else:
            sums = replace(
                sums, pool=replace(pool, models=models, log_weights=log_weights).trimmed()
            )
        return sums.result(log_unit if log_unit > -np.inf else 0, moments)


def _sum_heads(problem: _Problem, job: tuple[Ints, Bars]) -> Sums:
    """Weights are in a unit near the best known model's. A far better one means starting over."""
    tree, (heads, bars) = problem.tree, job
    p, desk = len(tree.term), _desk(tree, problem.rules, problem.curves.fixed_shrunk)
    log_floor = max(problem.log_floor, bars.log_total)
    log_skipped = log_floor + np.log(_SKIPPED_MASS) if p >= _SKIP_FROM else -np.inf
    log_skip = max(BLOCKED, problem.log_unit + log_skipped - p * np.log(2))
    shift = log_floor if log_floor > -np.inf else 0.0
    while True:
        totals, rest = _totals(tree), heads
        pool = Pool(heads[:0], np.empty(0), np.empty(0), bars.log_heavy, bars.log_priority)
        while len(rest):
            # A negative bar keeps even the models whose weight rounds to zero.
            keep = (
                np.exp(min(bar - shift, EXP_RANGE))
                if bar > -np.inf or log_skipped > -np.inf
                else -1.0
                for bar in (pool.log_heavy, pool.log_priority)
            )
            limits = Limits(problem.log_unit + shift, log_skip, *keep)
            rest = rest[
                sum_heads(tree, problem.rules, problem.curves, limits, rest, desk, totals) :
            ]
            kept, totals.counts[0] = slice(totals.counts[0]), 0
            pool += Pool(totals.models[kept], totals.log_weights[kept] + shift, totals.lots[kept])
        best = totals.best.max()
        if best < EXP_RANGE / 2 and (
            log_floor > -np.inf or not BLOCKED / 2 < best < -EXP_RANGE / 2
        ):
            break
        shift += best
    sums, back = np.r_[totals.sums, totals.noise].sum(axis=1), np.argsort(tree.term)
    masses = totals.included[back], totals.excluded[back], totals.size
    log_in, log_out, log_size = (log(mass.sum(axis=1)) + shift for mass in masses)
    share = np.log(len(heads)) + (tree.tail - p) * np.log(2)
    unseen = max(log_skipped if totals.counts[1] else -np.inf, shift - EXP_RANGE + p * np.log(2))
    return Sums(log_in, log_out, log_size, pool, sums / (sums[WEIGHT] or 1), unseen + share)


def _packed(rows: int) -> int:
    return rows * (rows + 1) // 2


def _sums_length(columns: int) -> int:
    return WEIGHT + _packed(columns + 2)


def _desk(tree: Tree, rules: Rules, fixed_shrunk: float) -> Desk:
    (width, rows), tail, terms = tree.root.shape, tree.tail, len(tree.term)
    tail_columns = int(tree.edge[tail])
    head_columns = width - 1 - tail_columns
    subsets, twig_columns = 2**tree.twig, int(tree.edge[tree.twig])
    shrunk, spread = scratch(2, subsets)
    shrunk[:], spread[:] = fixed_shrunk, fixed_shrunk * (1 - fixed_shrunk)
    return Desk(
        residuals=scratch(width, rows + head_columns),
        inflation=scratch(head_columns),
        slopes=scratch(_packed(width)),
        gram=scratch(tail + 3, _packed(tail_columns + 1)),
        sums=scratch(tail + 1, _sums_length(width - 1)),
        log_factor=scratch(tail + 1),
        taken=scratch(terms),
        allowed=scratch(tail),
        prior=scratch(tail + 1),
        curves=scratch(tail_columns + 1, 4),
        lot=scratch(1),
        size=scratch(tail + 1),
        head_size=np.zeros(LANES, dtype=np.int64),
        members=np.zeros(terms, dtype=np.int64),
        present=np.zeros(terms, dtype=bool),
        tally=np.zeros((len(rules.unconditional), 2), dtype=np.int64),
        path=np.zeros(tail + 1, dtype=np.int64),
        local=scratch(tail_columns + 1, 3, LONG),
        local_range=scratch(2),
        local_values=scratch(LONG + 2),
        # Odd strides spread the subsets over the cache's sets.
        twig_gram=scratch(subsets, _packed(twig_columns) | 1),
        twig_sums=scratch(subsets, _sums_length(twig_columns) | 1),
        twig_slopes=scratch(subsets, _packed(twig_columns + 1) | 1),
        twig_log_factor=scratch(subsets),
        twig_r=scratch(subsets),
        twig_z=scratch(subsets),
        twig_log_weight=scratch(subsets),
        twig_shrunk=shrunk,
        twig_spread=spread,
    )


def _totals(tree: Tree) -> Totals:
    terms, room = len(tree.term), (LANES << tree.tail) + 2 * SAMPLED
    return Totals(
        sums=scratch(_sums_length(len(tree.root) - 1)),
        noise=scratch(1),
        included=scratch(terms),
        excluded=scratch(terms),
        size=scratch(terms + 1),
        best=scratch(1) + BLOCKED,
        models=np.empty(room, dtype=np.int64),
        log_weights=np.empty(room),
        lots=np.empty(room),
        counts=np.zeros(2, dtype=np.int64),
    )
