"""Sum over every subset of the *free* terms, for one subset of the rest, a *prefix*, in each lane.

The subsets form a tree of Schur complements, with constant work for each model. Node t of a path
has just taken term t, and has the terms below t left; the root is node `free`.
"""

from bayesift.arrays import Ints
from bayesift.kernels.elementary import BLOCKED
from bayesift.kernels.jit import ZERO, helper, inlined, kernel
from bayesift.kernels.lanes import LANES, any_lane, row, strip, strip_from
from bayesift.kernels.model_prior import PriorTable
from bayesift.kernels.tree import leaf_block, plain_subtree
from bayesift.kernels.tree.local_curves import NO_CURVES
from bayesift.kernels.tree.memory import (
    PLAIN_TERMS,
    Accumulators,
    Cutoffs,
    Path,
    Shortcuts,
    Tree,
    Workspace,
)
from bayesift.kernels.tree.prefixes import collect_prefixes, load_prefixes, project_prefixes
from bayesift.kernels.tree.schur import WEIGHT, ascend, descend, packed, sums_length
from bayesift.kernels.tree.skipping import skip

_LEAST_BOUNDED_NODE = 8
"""Bounding a subtree costs about as much as visiting one with fewer terms than this."""


@inlined
def _root(tree: Tree) -> Path:
    return Path(tree.free, ZERO, ZERO, ZERO, 0.0)


@kernel
def sum_prefixes(
    tree: Tree,
    prior: PriorTable,
    cut: Cutoffs,
    prefixes: Ints,
    work: Workspace,
    shortcuts: Shortcuts | None,
    out: Accumulators,
) -> int:
    """Add the models under `prefixes` to `out` while it has room; return how many were done."""
    done = 0
    while done < len(prefixes) and out.kept[0] + (LANES << tree.free) <= len(out.models):
        batch = prefixes[done : done + LANES]
        done += len(batch)
        load_prefixes(tree, prior, batch, work)
        project_prefixes(tree, work)
        if shortcuts is not None:
            shortcuts.unspent[0] += len(batch) * shortcuts.allowance
            if skip(tree, cut.log_unit, work, shortcuts, _root(tree), tree.free):
                continue
        _traverse(tree, cut, batch, work, shortcuts, out)
        collect_prefixes(tree, work, out)
    return done


@helper
def _traverse(
    tree: Tree,
    cut: Cutoffs,
    prefixes: Ints,
    work: Workspace,
    shortcuts: Shortcuts | None,
    out: Accumulators,
) -> None:
    """Visit the nodes depth first. Gram matrices go down the tree, and sums come up."""
    edge, log_factors = tree.edge, strip(work.log_factor)
    deepest = tree.free
    while deepest > 0 and not any_lane(strip(work.size_prior)[deepest] > BLOCKED / 2):
        deepest -= 1
    local = NO_CURVES
    if shortcuts is not None and deepest > PLAIN_TERMS // 2:
        local = plain_subtree.prepare(tree, work, shortcuts)
    node, size, columns, model, shift = _root(tree)
    while True:
        path, sums = Path(node, size, columns, model, shift), row(work.sums, node)
        child = tree.leaf_terms  # the first whose subtree is still to do
        if shortcuts is not None and local.terms and node >= PLAIN_TERMS:
            lowest = ZERO + PLAIN_TERMS
            if node > lowest and skip(tree, cut.log_unit, work, shortcuts, path, lowest):
                child = lowest
                for i in range(sums_length(lowest)):
                    sums[i] = 0.0
            elif size + PLAIN_TERMS // 2 < deepest and plain_subtree.sum_subsets(
                tree, cut, prefixes, work, shortcuts, out, local, path
            ):
                child = lowest
        if child == tree.leaf_terms:
            leaf_block.sum_subsets(tree, cut, prefixes, work, out, path)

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
                wider, shifted, skipped = columns + high - low, shift + tree.shift[child], False
                path = Path(child, size + 1, wider, model | 1 << child, shifted)
                if shortcuts is not None and child >= _LEAST_BOUNDED_NODE:
                    skipped = skip(tree, cut.log_unit, work, shortcuts, path, child)
                if not skipped:
                    work.parent[child] = node
                    node, size, columns, model, shift = path
                    break
            for i in range(sums_length(low), sums_length(high)):
                sums[i] = 0.0
            child += 1
