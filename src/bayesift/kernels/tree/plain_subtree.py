"""The quick way through the lowest terms of a large search, where it spends nearly all its time.

It serves if they have one column each, no subset lacks full rank, and local curves fit. Each level
is then straight code, and weights are products: no logs are taken.
"""

from collections.abc import Callable
from functools import partial

from bayesift.arrays import Ints
from bayesift.kernels.elementary import BLOCKED, exp, log
from bayesift.kernels.jit import ZERO, helper, inlined
from bayesift.kernels.lanes import (
    LANES,
    Lanes,
    Strip,
    absolute,
    any_lane,
    lane,
    row,
    spread,
    strip,
    strip_from,
    temporary,
    where,
)
from bayesift.kernels.tree import plain_block
from bayesift.kernels.tree.leaf_block import keep, lightest_kept
from bayesift.kernels.tree.local_curves import NO_CURVES, LocalCurves, fit_local_curves
from bayesift.kernels.tree.memory import (
    LEAF_TERMS,
    PLAIN_TERMS,
    Accumulators,
    Cutoffs,
    Path,
    Shortcuts,
    Tree,
    Workspace,
)
from bayesift.kernels.tree.plain_block import KNOWN_NOISE, MIDDLE, SUBSETS, Subtree, new_row
from bayesift.kernels.tree.schur import LEAST_PIVOT, WEIGHT, largest_model, packed, sums_length
from bayesift.kernels.unrolling import unrolled

# Within these, no product overflows, and one that underflows is negligible.
_LARGEST_LOG_TERM_FACTOR, _LARGEST_LOG_SCALE = 25, 200


def _level(j: int) -> Callable[..., None]:
    """The function that sums over the subsets of the columns 1 ... j."""
    if j == LEAF_TERMS:
        return plain_block.sum_block
    lower, t = _level(j - 1), j - 1
    descend, ascend = (unrolled(partial(f, j)) for f in (plain_block.descend, plain_block.ascend))
    new_gram, new_slopes, new_sums = map(temporary, (packed(j), j + 1, sums_length(j - 1)))

    @helper
    def level(sub: Subtree, gram: Strip, sums: Strip, factor: Lanes, size: int, model: int) -> None:
        child_gram, slopes, child_sums = new_gram(), new_slopes(), new_sums()
        descend(gram, slopes, child_gram)
        lower(sub, gram, sums, factor, size, model)
        factor = plain_block.with_term(sub, factor, t, slopes)
        lower(sub, child_gram, child_sums, factor, size + 1, model | 1 << t)
        sub.excluded[t] += sums[WEIGHT]
        sub.included[t] += child_sums[WEIGHT]
        ascend(sums, child_sums, slopes)

    return level


_top_level = _level(PLAIN_TERMS)


@helper
def prepare(tree: Tree, work: Workspace, shortcuts: Shortcuts) -> LocalCurves:
    """The local curves for a batch of prefixes, or NO_CURVES if its lowest terms are not plain."""
    if tree.free < PLAIN_TERMS or tree.edge[PLAIN_TERMS] != PLAIN_TERMS:
        return NO_CURVES
    for t in range(PLAIN_TERMS):
        log_factor = strip(work.term_factor)[t]
        strip(shortcuts.term_factor)[t] = exp(log_factor)
        allowed = where(log_factor > BLOCKED / 2, log_factor, 0.0)
        if any_lane(absolute(allowed) > _LARGEST_LOG_TERM_FACTOR):
            return NO_CURVES
    least_r, least_pivot = largest_model(work.gram, tree.free, tree.edge[tree.free])
    if any_lane(least_pivot < 2 * LEAST_PIVOT):
        return NO_CURVES
    low, high = lane(least_r, 0), 0.0
    for i in range(LANES):
        low, high = min(low, lane(least_r, i)), max(high, work.gram[tree.free, 0, i])
    return fit_local_curves(tree, work, shortcuts, low, high)


@inlined
def sum_subsets(
    tree: Tree,
    cut: Cutoffs,
    prefixes: Ints,
    work: Workspace,
    shortcuts: Shortcuts,
    out: Accumulators,
    local: LocalCurves,
    path: Path,
) -> bool:
    """Start a node's sums with the subsets of the plain terms, unless weights may overflow."""
    log_factor = strip(work.log_factor)[path.node] - cut.log_unit
    for more in range(PLAIN_TERMS + 1):
        log_scale = log_factor + strip(work.size_prior)[path.size + more]
        log_scale += shortcuts.log_peak[path.columns + more]
        if any_lane(log_scale > _LARGEST_LOG_SCALE):
            return False
        strip(shortcuts.scale)[more] = exp(log_scale)
    uniform = strip(work.uniform)[0] + path.shift
    for block, shift in enumerate(shortcuts.block_shift):
        strip(shortcuts.cutoffs)[block] = lightest_kept(cut, uniform + shift, SUBSETS)

    sub = _subtree(tree, work, shortcuts, out, local, path, new_row(), new_row())
    _top_level(sub, row(work.gram, path.node), row(work.sums, path.node), spread(1.0), ZERO, ZERO)
    for t in range(LEAF_TERMS):
        for m in range(SUBSETS):
            (sub.included if m >> t & 1 else sub.excluded)[t] += sub.subset_mass[m]

    for block, shift in enumerate(shortcuts.block_shift):
        if shortcuts.cutoffs[block, 0] == BLOCKED:
            for m in range(SUBSETS):
                subset, own = block << LEAF_TERMS | m, uniform + (shift + m / SUBSETS)
                weight = sub.weights[subset]
                if any_lane(weight > lightest_kept(cut, own, 1)):
                    log_weight = where(weight > 1e-300, log(weight), BLOCKED)
                    keep(cut, log_weight, prefixes, path.model | subset, own, out)
    return True


@inlined
def _subtree(
    tree: Tree,
    work: Workspace,
    shortcuts: Shortcuts,
    out: Accumulators,
    local: LocalCurves,
    path: Path,
    subset_mass: Strip,
    numbers: Strip,
) -> Subtree:
    for m in range(SUBSETS):
        subset_mass[m] = 0.0
    numbers[MIDDLE], numbers[KNOWN_NOISE] = local.middle, tree.curves.known_noise
    has_factors = tree.curves.penalised
    for t in range(PLAIN_TERMS):
        has_factors |= any_lane(absolute(strip(work.term_factor)[t]) > 0)
    return Subtree(
        row(shortcuts.coefficients, path.columns),
        row(work.curves, path.columns),
        strip(shortcuts.scale),
        strip_from(work.size_mass, path.size),
        strip(shortcuts.term_factor),
        strip(out.included),
        strip(out.excluded),
        subset_mass,
        strip(work.leaf.kappa),
        strip(work.leaf.s_kappa),
        strip(shortcuts.cutoffs),
        strip(shortcuts.weights),
        numbers,
        local,
        has_factors,
        tree.curves.penalised,
    )
