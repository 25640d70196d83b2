"""Weigh all subsets of the last few terms, under one node of the tree.

Subset m is the child of m without its lowest bit. Subset 0 is the node itself, and lives in the
node's own memory.
"""

from bayesift.arrays import Ints
from bayesift.kernels.curves import NOISE, OFFSET, ORIGIN, SLOPE, BayesFactorCurves, table_argument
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
    spread,
    strip,
    strip_from,
)
from bayesift.kernels.tree.local_curves import LONG, SHORT, polynomial
from bayesift.kernels.tree.memory import Desk, Limits, Totals, Tree
from bayesift.kernels.tree.schur import SPREAD, WEIGHT, ascend, descend


@inlined
def _split(
    tree: Tree, desk: Desk, gram: Strip, t: int, low: int, high: int, penalised: bool
) -> None:
    log_factors, stride = strip(desk.twig_log_factor), desk.twig_gram.shape[1]
    for m in range(0, 1 << tree.twig, 2 << t):
        own = m + (1 << t)
        child = strip_from(desk.twig_gram, own * stride)
        log_factors[own] = descend(
            low,
            high,
            strip_from(desk.twig_gram, m * stride) if m else gram,
            child,
            strip_from(desk.twig_slopes, own * desk.twig_slopes.shape[1]),
            log_factors[m] + strip(desk.allowed)[t],
            penalised,
        )
        strip(desk.twig_r)[own] = child[0]


@inlined
def _merge(tree: Tree, desk: Desk, sums: Strip, t: int, low: int, high: int, out: Totals) -> None:
    included, excluded, stride = spread(0.0), spread(0.0), desk.twig_sums.shape[1]
    for m in range(0, 1 << tree.twig, 2 << t):
        own = m + (1 << t)
        parent = strip_from(desk.twig_sums, m * stride) if m else sums
        child = strip_from(desk.twig_sums, own * stride)
        included, excluded = included + child[WEIGHT], excluded + parent[WEIGHT]
        ascend(
            low, high, parent, child, strip_from(desk.twig_slopes, own * desk.twig_slopes.shape[1])
        )
    strip(out.included)[t] += included
    strip(out.excluded)[t] += excluded


@inlined
def split_twig(tree: Tree, desk: Desk, gram: Strip, penalised: bool) -> None:
    """Find every subset's r and log factor. Constant arguments let the compiler unroll."""
    strip(desk.twig_r)[0] = gram[0]
    for t in range(tree.twig - 1, -1, -1):
        low, high = tree.edge[t], tree.edge[t + 1]
        if penalised or high != t + 1 or t > 2:
            _split(tree, desk, gram, t, low, high, penalised)
        elif t == 0:
            _split(tree, desk, gram, t, 0, 1, False)
        elif t == 1:
            _split(tree, desk, gram, t, 1, 2, False)
        else:
            _split(tree, desk, gram, t, 2, 3, False)


@inlined
def merge_twig(tree: Tree, desk: Desk, sums: Strip, out: Totals) -> None:
    """Gather the subsets' sums into the node's."""
    for t in range(tree.twig):
        low, high = tree.edge[t], tree.edge[t + 1]
        if high != t + 1 or t > 2:
            _merge(tree, desk, sums, t, low, high, out)
        elif t == 0:
            _merge(tree, desk, sums, t, 0, 1, out)
        elif t == 1:
            _merge(tree, desk, sums, t, 1, 2, out)
        else:
            _merge(tree, desk, sums, t, 2, 3, out)


@inlined
def read_tables(tree: Tree, curves: BayesFactorCurves, desk: Desk, size: int, columns: int) -> None:
    """Find each subset's log weight and shrinkage, given the tail terms and columns above it."""
    rows, z = strip_from(desk.curves, 4 * columns), strip(desk.twig_z)
    for m in range(1 << tree.twig):
        row = strip_from(rows, 4 * tree.twig_shape[m, 1])
        z[m] = table_argument(strip(desk.twig_r)[m], curves.least_r, row[ORIGIN], row[SLOPE])
    for m in range(1 << tree.twig):
        offset = rows[4 * tree.twig_shape[m, 1] + OFFSET]
        prior = strip(desk.prior)[size + tree.twig_shape[m, 0]] + strip(desk.twig_log_factor)[m]
        strip(desk.twig_log_weight)[m] = interpolate(curves.log_bayes_factor, offset, z[m]) + prior
    for m in range(1 << tree.twig if curves.fixed_shrunk < 0 else 0):
        offset = rows[4 * tree.twig_shape[m, 1] + OFFSET]
        strip(desk.twig_shrunk)[m] = interpolate(curves.shrunk, offset, z[m])
        strip(desk.twig_spread)[m] = interpolate(curves.spread, offset, z[m])


@inlined
def read_local_curves(
    tree: Tree, curves: BayesFactorCurves, desk: Desk, size: int, columns: int
) -> None:
    """The same, from the batch's own polynomials."""
    middle, stretch = strip(desk.local_range)[0], strip(desk.local_range)[1]
    for m in range(1 << tree.twig):
        r = strip(desk.twig_r)[m]
        x = stretch * (r - middle) / (r + middle)
        own = strip_from(desk.local, 3 * LONG * (columns + tree.twig_shape[m, 1]))
        prior = strip(desk.prior)[size + tree.twig_shape[m, 0]] + strip(desk.twig_log_factor)[m]
        strip(desk.twig_log_weight)[m] = polynomial(own, LONG, x) + prior
        if curves.fixed_shrunk < 0:
            strip(desk.twig_shrunk)[m] = polynomial(strip_from(own, LONG), SHORT, x)
            strip(desk.twig_spread)[m] = polynomial(strip_from(own, 2 * LONG), SHORT, x)


@inlined
def start_sums(
    tree: Tree,
    curves: BayesFactorCurves,
    desk: Desk,
    sums: Strip,
    size: int,
    columns: int,
    out: Totals,
) -> Lanes:
    """Give each subset the sums of its own model, and return the largest weight."""
    heaviest, noise = spread(0.0), strip(out.noise)[0]
    for m in range(1 << tree.twig):
        weight, r = exp(strip(desk.twig_log_weight)[m]), strip(desk.twig_r)[m]
        heaviest = maximum(heaviest, weight)
        shrunk, spread_ = strip(desk.twig_shrunk)[m], strip(desk.twig_spread)[m]
        per_rss = strip(desk.curves)[4 * (columns + tree.twig_shape[m, 1]) + NOISE]
        s = 1 - shrunk
        noise += weight * (curves.known_noise + per_rss * (shrunk + r * s))
        own = strip_from(desk.twig_sums, m * desk.twig_sums.shape[1]) if m else sums
        own[SPREAD] = weight * (curves.known_noise + per_rss * (spread_ + r * (s - spread_)))
        own[WEIGHT], own[WEIGHT + 1], own[WEIGHT + 2] = (
            weight,
            weight * (shrunk - 1),
            weight * (s - spread_),
        )
        strip(desk.size)[size + tree.twig_shape[m, 0]] += weight
    strip(out.noise)[0] = noise
    return heaviest


@inlined
def keep_models(
    tree: Tree, limits: Limits, desk: Desk, heads: Ints, model: int, lot: Lanes, out: Totals
) -> None:
    """Note the models that the pool may want. The subsets' lots are evenly spaced from `lot`."""
    for m in range(1 << tree.twig):
        log_weight, own = strip(desk.twig_log_weight)[m], lot + m / (1 << tree.twig)
        own -= floor(own)
        margin = exp(log_weight) - minimum(own * limits.keep_priority, limits.keep_weight)
        strip(out.best)[0] = maximum(log_weight, strip(out.best)[0])
        if any_lane(margin > 0):
            for seat in range(len(heads)):
                if lane(margin, seat) > 0 and desk.twig_log_weight[m, seat] > BLOCKED / 2:
                    i = out.counts[0]
                    out.models[i] = heads[seat] << tree.tail | model | m
                    out.log_weights[i], out.uniforms[i] = (
                        desk.twig_log_weight[m, seat],
                        lane(own, seat),
                    )
                    out.counts[0] += 1
