"""Sum over every subset of the *tail* terms, for one subset of the *head* terms in each lane.

The tail is a tree of Schur complements, with constant work for each model. Node t of a path has
just taken term t, and has the terms below t left; the root is node `tail`.
"""

from bayesift.arrays import Ints
from bayesift.kernels.curves import OFFSET, ORIGIN, SLOPE, BayesFactorCurves, table_argument
from bayesift.kernels.elementary import BLOCKED
from bayesift.kernels.jit import helper, kernel
from bayesift.kernels.lanes import (
    LANES,
    Lanes,
    any_lane,
    floor,
    interpolate,
    maximum,
    minimum,
    spread,
    strip,
    strip_from,
    where,
)
from bayesift.kernels.model_prior import PriorTable
from bayesift.kernels.tree.leaf_block import (
    keep_models,
    merge_twig,
    read_local_curves,
    read_tables,
    split_twig,
    start_sums,
)
from bayesift.kernels.tree.local_curves import fit_local_curves
from bayesift.kernels.tree.memory import Desk, Limits, Totals, Tree
from bayesift.kernels.tree.prefixes import collect_heads, project_heads, seat_heads
from bayesift.kernels.tree.schur import (
    LEAST_PIVOT,
    WEIGHT,
    ascend,
    descend,
    eliminate,
    packed,
    sums_length,
)

_LEAST_LOCAL_TAIL = 10
_LEAST_BOUNDED_NODE = 8
"""Bounding a subtree costs about as much as walking one with fewer terms than this."""


@kernel
def sum_heads(
    tree: Tree,
    rules: PriorTable,
    curves: BayesFactorCurves,
    limits: Limits,
    heads: Ints,
    desk: Desk,
    out: Totals,
) -> int:
    """Add the models under `heads` to `out` while it has room; return how many heads were done."""
    done = 0
    while done < len(heads) and out.counts[0] + (LANES << tree.tail) <= len(out.models):
        batch = heads[done : done + LANES]
        seat_heads(tree, rules, curves, batch, desk)
        project_heads(tree, curves.penalised, desk)
        if _may_matter(tree, curves, limits, desk, tree.tail, done * 0, done * 0):
            _walk(tree, curves, limits, batch, desk, out)
            collect_heads(tree, desk, out)
        else:
            out.counts[1] += 1
        done += len(batch)
    return done


@helper
def _least_r(tree: Tree, desk: Desk, node: int) -> Lanes:
    """The r of the largest model under a node."""
    stride = desk.gram.shape[1]
    gram, spare = (
        strip_from(desk.gram, node * stride),
        strip_from(desk.gram, (tree.tail + 1) * stride),
    )
    for j in range(tree.edge[node], 0, -1):
        pivot = gram[packed(j) + j]
        inverse = where(pivot > LEAST_PIVOT, 1 / pivot, 0.0)
        eliminate(gram, j, inverse, strip_from(spare, stride), spare)
        gram = spare
    return gram[0]


@helper
def _may_matter(
    tree: Tree,
    curves: BayesFactorCurves,
    limits: Limits,
    desk: Desk,
    node: int,
    size: int,
    columns: int,
) -> bool:
    """Could any model under this node be heavy enough? None fits better than the largest."""
    if limits.log_skip <= BLOCKED:
        return True
    r = _least_r(tree, desk, node)
    room = limits.log_skip - strip(desk.log_factor)[node]
    for t in range(node):
        room -= maximum(strip(desk.allowed)[t], 0.0)
    single_columns, prior = tree.edge[node] == node, spread(BLOCKED)
    for more in range(tree.edge[node] + 1):
        own = strip(desk.prior)[size + min(more, node)]
        prior = own if single_columns else maximum(prior, own)
        row = strip_from(desk.curves, 4 * (columns + more))
        z = table_argument(r, curves.least_r, row[ORIGIN], row[SLOPE])
        if any_lane(prior + interpolate(curves.log_bayes_factor, row[OFFSET], z) > room):
            return True
    return False


@helper
def _walk(
    tree: Tree, curves: BayesFactorCurves, limits: Limits, heads: Ints, desk: Desk, out: Totals
) -> None:
    """Visit the tail's subsets depth first. Gram matrices go down the tree, and sums come up."""
    edge, log_factors = tree.edge, strip(desk.log_factor)
    gram_stride, sums_stride = desk.gram.shape[1], desk.sums.shape[1]
    node, size, columns, model, jitter, deepest = tree.tail, 0, 0, 0, 0.0, tree.tail
    while deepest > 0 and not any_lane(strip(desk.prior)[deepest] > BLOCKED / 2):
        deepest -= 1
    head_r = strip(desk.gram)[node * gram_stride]
    local = deepest >= _LEAST_LOCAL_TAIL and fit_local_curves(
        tree, curves, desk, _least_r(tree, desk, node), head_r
    )
    while True:
        sums = strip_from(desk.sums, node * sums_stride)
        strip(desk.twig_log_factor)[0] = log_factors[node] - limits.log_unit
        split_twig(tree, desk, strip_from(desk.gram, node * gram_stride), curves.penalised)
        if local:
            read_local_curves(tree, curves, desk, size, columns)
        else:
            read_tables(tree, curves, desk, size, columns)
        heaviest = start_sums(tree, curves, desk, sums, size, columns, out)
        lot = strip(desk.lot)[0] + jitter
        least_lot = lot - floor(lot * (1 << tree.twig)) * (1 / (1 << tree.twig))
        if any_lane(heaviest > minimum(least_lot * limits.keep_priority, limits.keep_weight)):
            keep_models(tree, limits, desk, heads, model, lot, out)
        merge_twig(tree, desk, sums, out)

        child = tree.twig
        while True:
            if child == node:  # All its children are done: hand its sums to its parent.
                if node == tree.tail:
                    return
                low, high = edge[node], edge[node + 1]
                strip(out.included)[node] += sums[WEIGHT]
                above = strip_from(desk.sums, desk.path[node] * sums_stride)
                ascend(low, high, above, sums, strip_from(desk.slopes, packed(low + 1)))
                size, columns = size - 1, columns - (high - low)
                model, jitter = model ^ 1 << node, jitter - tree.jitter[node]
                node, child, sums = desk.path[node], node + 1, above
                continue

            # The models so far under this node are just those that pass over the child's term.
            strip(out.excluded)[child] += sums[WEIGHT]
            low, high = edge[child], edge[child + 1]
            log_factor = log_factors[node] + strip(desk.allowed)[child]
            if size < deepest and any_lane(log_factor > BLOCKED / 2):
                log_factors[child] = descend(
                    low,
                    high,
                    strip_from(desk.gram, node * gram_stride),
                    strip_from(desk.gram, child * gram_stride),
                    strip_from(desk.slopes, packed(low + 1)),
                    log_factor,
                    curves.penalised,
                )
                wider = columns + high - low
                if child < _LEAST_BOUNDED_NODE or _may_matter(
                    tree, curves, limits, desk, child, size + 1, wider
                ):
                    desk.path[child] = node
                    node, size, columns = child, size + 1, wider
                    model, jitter = model | 1 << child, jitter + tree.jitter[child]
                    break
                out.counts[1] += 1
            for i in range(sums_length(low), sums_length(high)):
                sums[i] = 0.0
            child += 1
