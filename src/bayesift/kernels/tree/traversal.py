"""Sum over every subset of the *free* terms, for one subset of the rest, a *prefix*, in each lane.

The subsets form a tree of Schur complements, with constant work for each model. Node t of a path
has just taken term t, and has the terms below t left; the root is node `free`.
"""

from bayesift.arrays import Ints
from bayesift.kernels.curves import read_table
from bayesift.kernels.elementary import BLOCKED
from bayesift.kernels.jit import ZERO, helper, kernel
from bayesift.kernels.lanes import LANES, any_lane, maximum, row, spread, strip, strip_from
from bayesift.kernels.model_prior import PriorTable
from bayesift.kernels.tree import leaf_block
from bayesift.kernels.tree.local_curves import fit_local_curves, read_local_curves
from bayesift.kernels.tree.memory import KEPT, SKIPPED, Accumulators, Cutoffs, Tree, Workspace
from bayesift.kernels.tree.prefixes import collect_prefixes, load_prefixes, project_prefixes
from bayesift.kernels.tree.schur import WEIGHT, ascend, descend, least_r, packed, sums_length

_LEAST_LOCAL_DEPTH = 10
_LEAST_BOUNDED_NODE = 8
"""Bounding a subtree costs about as much as visiting one with fewer terms than this."""


@kernel
def sum_prefixes(
    tree: Tree, prior: PriorTable, cut: Cutoffs, prefixes: Ints, work: Workspace, out: Accumulators
) -> int:
    """Add the models under `prefixes` to `out` while it has room; return how many were done."""
    done = 0
    while done < len(prefixes) and out.counts[KEPT] + (LANES << tree.free) <= len(out.models):
        batch = prefixes[done : done + LANES]
        load_prefixes(tree, prior, batch, work)
        project_prefixes(tree, work)
        if _may_matter(tree, cut.log_skip, work, tree.free, ZERO, ZERO):
            _traverse(tree, cut, batch, work, out)
            collect_prefixes(tree, work, out)
        else:
            out.counts[SKIPPED] += 1
        done += len(batch)
    return done


@helper
def _may_matter(
    tree: Tree, log_skip: float, work: Workspace, node: int, size: int, columns: int
) -> bool:
    """Could any model under this node be heavy enough? None fits better than the largest."""
    if log_skip <= BLOCKED:
        return True
    curves = tree.curves
    r = least_r(work.gram, node, tree.edge[node])
    needed = log_skip - strip(work.log_factor)[node]
    for t in range(node):
        needed -= maximum(strip(work.term_factor)[t], 0.0)
    single_columns, prior = tree.edge[node] == node, spread(BLOCKED)
    for more in range(tree.edge[node] + 1):
        own = strip(work.size_prior)[size + min(more, node)]
        prior = own if single_columns else maximum(prior, own)
        bound = read_table(curves.log_bayes_factor, row(work.curves, columns + more), r, curves)
        if any_lane(prior + bound > needed):
            return True
    return False


@helper
def _traverse(tree: Tree, cut: Cutoffs, prefixes: Ints, work: Workspace, out: Accumulators) -> None:
    """Visit the nodes depth first. Gram matrices go down the tree, and sums come up."""
    edge, log_factors = tree.edge, strip(work.log_factor)
    node = deepest = tree.free
    while deepest > 0 and not any_lane(strip(work.size_prior)[deepest] > BLOCKED / 2):
        deepest -= 1
    local = deepest >= _LEAST_LOCAL_DEPTH and fit_local_curves(
        tree, work, least_r(work.gram, node, edge[node]), row(work.gram, node)[0]
    )
    size = columns = model = ZERO  # of the free terms taken so far
    shift = 0.0
    while True:
        sums = row(work.sums, node)
        strip(work.leaf.log_factor)[0] = log_factors[node] - cut.log_unit
        leaf_block.split(tree, work, row(work.gram, node))
        if local:
            read_local_curves(tree, work, size, columns)
        else:
            leaf_block.read_tables(tree, work, size, columns)
        heaviest = leaf_block.weigh(tree, work, sums, size, columns, out)
        uniform = strip(work.uniform)[0] + shift
        if any_lane(heaviest > leaf_block.lightest_kept(cut, uniform, len(work.leaf.r))):
            leaf_block.keep(cut, work.leaf, prefixes, model, uniform, out)
        leaf_block.merge(tree, work.leaf, sums, out)

        child = tree.leaf_terms
        while True:
            if child == node:  # All its children are done: hand its sums to its parent.
                if node == tree.free:
                    return
                low, high = edge[node], edge[node + 1]
                strip(out.included)[node] += sums[WEIGHT]
                above = row(work.sums, work.parent[node])
                ascend(low, high, above, sums, strip_from(work.slopes, packed(low + 1)))
                size, columns = size - 1, columns - (high - low)
                model, shift = model ^ (1 << node), shift - tree.shift[node]
                node, child, sums = work.parent[node], node + 1, above
                continue

            # The models so far under this node are just those that pass over the child's term.
            strip(out.excluded)[child] += sums[WEIGHT]
            low, high = edge[child], edge[child + 1]
            log_factor = log_factors[node] + strip(work.term_factor)[child]
            if size < deepest and any_lane(log_factor > BLOCKED / 2):
                gram, smaller = row(work.gram, node), row(work.gram, child)
                slopes = strip_from(work.slopes, packed(low + 1))
                log_factors[child] = descend(
                    low, high, gram, smaller, slopes, log_factor, tree.curves.penalised
                )
                wider = columns + high - low
                if child < _LEAST_BOUNDED_NODE or _may_matter(
                    tree, cut.log_skip, work, child, size + 1, wider
                ):
                    work.parent[child] = node
                    node, size, columns = child, size + 1, wider
                    model, shift = model | (1 << child), shift + tree.shift[child]
                    break
                out.counts[SKIPPED] += 1
            for i in range(sums_length(low), sums_length(high)):
                sums[i] = 0.0
            child += 1
