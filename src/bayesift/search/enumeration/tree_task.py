"""One task of the exact Gaussian search: the sums over all models under some prefixes."""

from typing import NamedTuple

import numpy as np

from bayesift.arrays import Ints
from bayesift.kernels.elementary import BLOCKED, EXP_RANGE
from bayesift.kernels.model_prior import PriorTable
from bayesift.kernels.tree import memory
from bayesift.kernels.tree.schur import WEIGHT
from bayesift.kernels.tree.traversal import sum_prefixes
from bayesift.search.enumeration.sums import SAMPLE_SIZE, ModelSums, PrioritySample, Thresholds, log

SKIP_FROM = 21  # terms; below, skipping would save little and leave bounds for Bayes factors


def tolerance(terms: int) -> float:
    """The share of the mass that may be skipped, and half the relative error allowed in a weight.

    Each moves an inclusion probability by at most this much. It is smaller where the search is over
    in a moment anyway.
    """
    return float(np.clip(1e-12 * 8.0 ** (terms - 22), 1e-12, 3e-8))


class TreeTask(NamedTuple):
    tree: memory.Tree
    prior: PriorTable
    log_unit: float
    log_floor: float  # the total is at least this, in that unit


def sum_under(task: TreeTask, job: tuple[Ints, Thresholds]) -> ModelSums:
    """Weights are in a unit near the best known model's. A far better one means starting over."""
    prefixes, known = job
    tree = task.tree
    log_floor = max(task.log_floor, known.log_total)
    shift = log_floor if log_floor > -np.inf else 0.0
    while True:
        shortcuts = None
        if len(tree.term) >= SKIP_FROM and log_floor > -np.inf:
            error = tolerance(len(tree.term))
            allowance = error * np.exp(log_floor - shift) / 2.0 ** (len(tree.term) - tree.free)
            shortcuts = memory.new_shortcuts(tree, 2 * error, allowance)
        out, sample = _run_kernel(task, prefixes, known, shift, shortcuts)
        best = out.best.max()
        underflowed = log_floor == -np.inf and BLOCKED / 2 < best < -EXP_RANGE / 2
        if best < EXP_RANGE / 2 and not underflowed:
            break
        shift += best
    sums, back = out.sums.sum(axis=1), np.argsort(tree.term)
    masses = out.included[back], out.excluded[back], out.size
    log_in, log_out, log_size = (log(mass.sum(axis=1)) + shift for mass in masses)
    unseen = len(prefixes) * 2.0**tree.free * np.exp(-EXP_RANGE)
    if shortcuts is not None:
        unseen = unseen * np.exp(EXP_RANGE / 2) + shortcuts.skipped[0]  # Products underflow sooner.
    log_unseen = shift + np.log(unseen)
    return ModelSums(log_in, log_out, log_size, sample, sums / (sums[WEIGHT] or 1), log_unseen)


def _run_kernel(
    task: TreeTask,
    prefixes: Ints,
    known: Thresholds,
    shift: float,
    shortcuts: memory.Shortcuts | None,
) -> tuple[memory.Accumulators, PrioritySample]:
    """The kernel returns whenever its list is full, and goes on with higher thresholds."""
    tree, prior, log_unit, *_ = task
    work = memory.new_workspace(tree, len(prior.unconditional))
    out = memory.new_accumulators(tree, SAMPLE_SIZE)
    sample = PrioritySample(prefixes[:0], np.empty(0), np.empty(0), known.top, known.priority)
    while len(prefixes):
        logs = np.array([sample.top_threshold, sample.priority_threshold]) - shift
        weight, priority = np.exp(np.minimum(logs, EXP_RANGE))
        if sample.priority_threshold == -np.inf and shortcuts is None:
            weight = -1.0  # Keep even the models whose weight rounds to zero.
        cut = memory.Cutoffs(log_unit + shift, weight, priority)
        done = sum_prefixes(tree, prior, cut, prefixes, work, shortcuts, out)
        prefixes = prefixes[done:]
        n = out.kept[0]
        sample += PrioritySample(out.models[:n], out.log_weights[:n] + shift, out.uniforms[:n])
        out.kept[0] = 0
    return out, sample
