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
from bayesift.kernels.tree.memory import KEPT, Accumulators, Cutoffs, LeafBlock, Tree, Workspace
from bayesift.kernels.tree.schur import VARIANCE, WEIGHT, ascend, descend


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
def split(tree: Tree, work: Workspace, gram: Strip) -> None:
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
def merge(tree: Tree, leaf: LeafBlock, sums: Strip, out: Accumulators) -> None:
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
def read_tables(tree: Tree, work: Workspace, size: int, columns: int) -> None:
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
def weigh(
    tree: Tree, work: Workspace, sums: Strip, size: int, columns: int, out: Accumulators
) -> Lanes:
    """Start each subset's sums with its own model, and return the largest weight.

    Given s, E[σ²] = known + per_rss (κ + r s). E[s²] is E[s] - E[s κ].
    """
    leaf, known = work.leaf, tree.curves.known_noise
    heaviest, noise = spread(0.0), strip(out.sums)[len(out.sums) - 1]
    for m in range(len(leaf.r)):
        weight, r = exp(strip(leaf.log_weight)[m]), strip(leaf.r)[m]
        heaviest = maximum(heaviest, weight)
        kappa, s_kappa = strip(leaf.kappa)[m], strip(leaf.s_kappa)[m]
        per_rss = row(work.curves, columns + tree.leaf_width[m])[NOISE]
        s = 1 - kappa
        noise += weight * (known + per_rss * (kappa + r * s))
        own = row(leaf.sums, m) if m else sums
        own[VARIANCE] = weight * (known + per_rss * (s_kappa + r * (s - s_kappa)))
        own[WEIGHT] = weight
        own[WEIGHT + 1] = weight * (kappa - 1)
        own[WEIGHT + 2] = weight * (s - s_kappa)
        strip(work.size_mass)[size + tree.leaf_size[m]] += weight
    strip(out.sums)[len(out.sums) - 1] = noise
    return heaviest


@inlined
def lightest_kept(cut: Cutoffs, uniform: Lanes, subsets: int) -> Lanes:
    """The cutoff for the least of the subsets' uniforms, which are evenly spaced from `uniform`."""
    least = uniform - floor(uniform * subsets) * (1 / subsets)
    return minimum(least * cut.priority, cut.weight)


@inlined
def keep(
    cut: Cutoffs, leaf: LeafBlock, prefixes: Ints, model: int, uniform: Lanes, out: Accumulators
) -> None:
    """List the models that the sample may want."""
    for m in range(len(leaf.r)):
        log_weight, own = strip(leaf.log_weight)[m], uniform + m / len(leaf.r)
        own -= floor(own)
        margin = exp(log_weight) - minimum(own * cut.priority, cut.weight)
        strip(out.best)[0] = maximum(log_weight, strip(out.best)[0])
        if any_lane(margin > 0):
            for i in range(len(prefixes)):
                if lane(margin, i) > 0 and leaf.log_weight[m, i] > BLOCKED / 2:
                    kept = out.counts[KEPT]
                    out.models[kept] = prefixes[i] | model | m
                    out.log_weights[kept] = leaf.log_weight[m, i]
                    out.uniforms[kept] = lane(own, i)
                    out.counts[KEPT] += 1
