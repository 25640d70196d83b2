"""Weigh all subsets of the lowest terms, under a node that has taken `size` terms and `columns`.

Subset m is the child of m without its lowest bit. Subset 0 is the node itself, and lives in the
node's own memory.
"""

from bayesift.arrays import Ints
from bayesift.kernels.curves import NOISE, OFFSET, ORIGIN, SLOPE, table_argument
from bayesift.kernels.elementary import BLOCKED, exp
from bayesift.kernels.jit import inlined
from bayesift.kernels.lanes import (
    Lanes,
    Strip,
    any_lane,
    floor,
    interpolate,
    lane,
    maximum,
    minimum,
    row,
    spread,
    strip,
)
from bayesift.kernels.tree.memory import Accumulators, Cutoffs, LeafBlock, Path, Tree, Workspace
from bayesift.kernels.tree.schur import WEIGHT, ascend, descend, start_sums


@inlined
def _split(
    leaf: LeafBlock, gram: Strip, factor: Lanes, t: int, low: int, high: int, penalised: bool
) -> None:
    log_factors = strip(leaf.log_factor)
    for m in range(0, len(leaf.r), 2 << t):
        own = m + (1 << t)
        parent, child = row(leaf.gram, m) if m else gram, row(leaf.gram, own)
        log_factors[own] = descend(
            low, high, parent, child, row(leaf.slopes, own), log_factors[m] + factor, penalised
        )
        strip(leaf.r)[own] = child[0]


@inlined
def _split_all(tree: Tree, work: Workspace, gram: Strip) -> None:
    """Find every subset's r and log factor. Constant arguments let the compiler unroll."""
    leaf, penalised = work.leaf, tree.curves.penalised
    strip(leaf.r)[0] = gram[0]
    for t in range(tree.leaf_terms - 1, -1, -1):
        factor = strip(work.term_factor)[t]
        if penalised or tree.edge[t + 1] != t + 1 or t > 2:
            _split(leaf, gram, factor, t, tree.edge[t], tree.edge[t + 1], penalised)
        elif t == 0:
            _split(leaf, gram, factor, t, 0, 1, False)
        elif t == 1:
            _split(leaf, gram, factor, t, 1, 2, False)
        else:
            _split(leaf, gram, factor, t, 2, 3, False)


@inlined
def _merge(leaf: LeafBlock, sums: Strip, t: int, low: int, high: int, out: Accumulators) -> None:
    included = excluded = spread(0.0)
    for m in range(0, len(leaf.r), 2 << t):
        own = m + (1 << t)
        parent, child = row(leaf.sums, m) if m else sums, row(leaf.sums, own)
        included += child[WEIGHT]
        excluded += parent[WEIGHT]
        ascend(low, high, parent, child, row(leaf.slopes, own))
    strip(out.included)[t] += included
    strip(out.excluded)[t] += excluded


@inlined
def _merge_all(tree: Tree, leaf: LeafBlock, sums: Strip, out: Accumulators) -> None:
    """Gather the subsets' sums into the node's."""
    for t in range(tree.leaf_terms):
        if tree.edge[t + 1] != t + 1 or t > 2:
            _merge(leaf, sums, t, tree.edge[t], tree.edge[t + 1], out)
        elif t == 0:
            _merge(leaf, sums, t, 0, 1, out)
        elif t == 1:
            _merge(leaf, sums, t, 1, 2, out)
        else:
            _merge(leaf, sums, t, 2, 3, out)


@inlined
def _read_tables(tree: Tree, work: Workspace, size: int, columns: int) -> None:
    """Find each subset's log weight and shrinkage."""
    curves, leaf, z = tree.curves, work.leaf, strip(work.leaf.z)
    for m in range(len(leaf.r)):
        by_size = row(work.curves, columns + tree.leaf_width[m])
        z[m] = table_argument(strip(leaf.r)[m], curves.least_r, by_size[ORIGIN], by_size[SLOPE])
    for m in range(len(leaf.r)):
        offset = row(work.curves, columns + tree.leaf_width[m])[OFFSET]
        prior = strip(work.size_prior)[size + tree.leaf_size[m]] + strip(leaf.log_factor)[m]
        strip(leaf.log_weight)[m] = interpolate(curves.log_bayes_factor, offset, z[m]) + prior
    if curves.fixed_kappa < 0:
        for m in range(len(leaf.r)):
            offset = row(work.curves, columns + tree.leaf_width[m])[OFFSET]
            strip(leaf.kappa)[m] = interpolate(curves.kappa, offset, z[m])
            strip(leaf.s_kappa)[m] = interpolate(curves.s_kappa, offset, z[m])


@inlined
def _weigh(tree: Tree, work: Workspace, sums: Strip, size: int, columns: int) -> Lanes:
    """Start each subset's sums with its own model, and return the largest weight."""
    leaf, known, heaviest = work.leaf, spread(tree.curves.known_noise), spread(0.0)
    for m in range(len(leaf.r)):
        weight, r = exp(strip(leaf.log_weight)[m]), strip(leaf.r)[m]
        heaviest = maximum(heaviest, weight)
        kappa, s_kappa = strip(leaf.kappa)[m], strip(leaf.s_kappa)[m]
        per_rss = row(work.curves, columns + tree.leaf_width[m])[NOISE]
        start_sums(row(leaf.sums, m) if m else sums, weight, r, kappa, s_kappa, per_rss, known)
        strip(work.size_mass)[size + tree.leaf_size[m]] += weight
    return heaviest


@inlined
def lightest_kept(cut: Cutoffs, uniform: Lanes, subsets: int) -> Lanes:
    """The cutoff for the least of the subsets' uniforms, which are evenly spaced from `uniform`."""
    least = uniform - floor(uniform * subsets) * (1 / subsets)
    return minimum(least * cut.priority, cut.weight)


@inlined
def keep(
    cut: Cutoffs, log_weight: Lanes, prefixes: Ints, model: int, uniform: Lanes, out: Accumulators
) -> None:
    """List one subset in those lanes where the sample may want it."""
    margin = exp(log_weight) - lightest_kept(cut, uniform, 1)
    strip(out.best)[0] = maximum(log_weight, strip(out.best)[0])
    if any_lane(margin > 0):
        for i in range(len(prefixes)):
            if lane(margin, i) > 0 and lane(log_weight, i) > BLOCKED / 2:
                kept = out.kept[0]
                out.models[kept] = prefixes[i] | model
                out.log_weights[kept] = lane(log_weight, i)
                out.uniforms[kept] = lane(uniform - floor(uniform), i)
                out.kept[0] += 1


@inlined
def sum_subsets(
    tree: Tree, cut: Cutoffs, prefixes: Ints, work: Workspace, out: Accumulators, path: Path
) -> None:
    """Start a node's sums with the subsets of the leaf terms."""
    leaf, sums, subsets = work.leaf, row(work.sums, path.node), len(work.leaf.r)
    strip(leaf.log_factor)[0] = strip(work.log_factor)[path.node] - cut.log_unit
    _split_all(tree, work, row(work.gram, path.node))
    _read_tables(tree, work, path.size, path.columns)
    heaviest = _weigh(tree, work, sums, path.size, path.columns)
    uniform = strip(work.uniform)[0] + path.shift
    if any_lane(heaviest > lightest_kept(cut, uniform, subsets)):
        for m in range(subsets):
            log_weight = strip(leaf.log_weight)[m]
            keep(cut, log_weight, prefixes, path.model | m, uniform + m / subsets, out)
    _merge_all(tree, leaf, sums, out)
