"""One task of the exact Gaussian search: the sums over all models under some heads."""

from typing import NamedTuple

import numpy as np

from bayesift.arrays import Ints
from bayesift.kernels.curves import BayesFactorCurves
from bayesift.kernels.elementary import BLOCKED, EXP_RANGE
from bayesift.kernels.lanes import LANES, scratch
from bayesift.kernels.model_prior import PriorTable
from bayesift.kernels.tree.local_curves import LONG
from bayesift.kernels.tree.memory import Desk, Limits, Totals, Tree
from bayesift.kernels.tree.schur import WEIGHT
from bayesift.kernels.tree.traversal import sum_heads
from bayesift.search.enumeration.sums import SAMPLE_SIZE, ModelSums, PrioritySample, Thresholds, log

SKIP_FROM = 21  # terms; below, skipping would save little and leave bounds for Bayes factors
_SKIPPED_MASS = 1e-12


class TreeTask(NamedTuple):
    tree: Tree
    rules: PriorTable
    curves: BayesFactorCurves
    log_unit: float
    log_floor: float  # the total is at least this, in that unit


def sum_under(task: TreeTask, job: tuple[Ints, Thresholds]) -> ModelSums:
    """Weights are in a unit near the best known model's. A far better one means starting over."""
    tree, (heads, bars) = task.tree, job
    log_models, log_floor = len(tree.term) * np.log(2), max(task.log_floor, bars.log_total)
    log_skipped = log_floor + np.log(_SKIPPED_MASS) if len(tree.term) >= SKIP_FROM else -np.inf
    shift = log_floor if log_floor > -np.inf else 0.0
    while True:
        totals, sample = _run_kernel(task, heads, bars, shift, log_skipped - log_models)
        best = totals.best.max()
        underflowed = log_floor == -np.inf and BLOCKED / 2 < best < -EXP_RANGE / 2
        if best < EXP_RANGE / 2 and not underflowed:
            break
        shift += best
    sums, back = np.r_[totals.sums, totals.noise].sum(axis=1), np.argsort(tree.term)
    masses = totals.included[back], totals.excluded[back], totals.size
    log_in, log_out, log_size = (log(mass.sum(axis=1)) + shift for mass in masses)
    unseen = max(log_skipped if totals.counts[1] else -np.inf, shift - EXP_RANGE + log_models)
    share = np.log(len(heads)) + tree.tail * np.log(2) - log_models
    return ModelSums(log_in, log_out, log_size, sample, sums / (sums[WEIGHT] or 1), unseen + share)


def _run_kernel(
    task: TreeTask, heads: Ints, bars: Thresholds, shift: float, log_skip: float
) -> tuple[Totals, PrioritySample]:
    """The kernel returns whenever its list of models is full, and goes on with higher bars."""
    tree, rules, curves, log_unit, _ = task
    desk, totals = _desk(tree, rules, curves.fixed_shrunk), _totals(tree)
    sample = PrioritySample(
        heads[:0], np.empty(0), np.empty(0), bars.top_threshold, bars.priority_threshold
    )
    while len(heads):
        logs = np.array([sample.top_threshold, sample.priority_threshold]) - shift
        heavy, priority = np.exp(np.minimum(logs, EXP_RANGE))
        if sample.priority_threshold == log_skip == -np.inf:
            heavy = -1.0  # Keep even the models whose weight rounds to zero.
        limits = Limits(log_unit + shift, max(BLOCKED, log_unit + log_skip), heavy, priority)
        heads = heads[sum_heads(tree, rules, curves, limits, heads, desk, totals) :]
        kept, totals.counts[0] = slice(totals.counts[0]), 0
        sample += PrioritySample(
            totals.models[kept], totals.log_weights[kept] + shift, totals.uniforms[kept]
        )
    return totals, sample


def _packed(rows: int) -> int:
    return rows * (rows + 1) // 2


def _sums_length(columns: int) -> int:
    return WEIGHT + _packed(columns + 2)


def _desk(tree: Tree, rules: PriorTable, fixed_shrunk: float) -> Desk:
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
    terms, room = len(tree.term), (LANES << tree.tail) + 2 * SAMPLE_SIZE
    return Totals(
        sums=scratch(_sums_length(len(tree.root) - 1)),
        noise=scratch(1),
        included=scratch(terms),
        excluded=scratch(terms),
        size=scratch(terms + 1),
        best=scratch(1) + BLOCKED,
        models=np.empty(room, dtype=np.int64),
        log_weights=np.empty(room),
        uniforms=np.empty(room),
        counts=np.zeros(2, dtype=np.int64),
    )
