"""Weigh all subsets of the last few terms, under one node of the tree.

Subset m is the child of m without its lowest bit. Subset 0 is the node itself, and lives in the
node's own memory.
"""

from bayesift.arrays import Ints
from bayesift.kernels.curves import NOISE, OFFSET, ORIGIN, SLOPE, Curves, argument
from bayesift.kernels.elementary import BLOCKED, exp
from bayesift.kernels.jit import inlined
from bayesift.kernels.lanes import (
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
from bayesift.kernels.schur import SPREAD, WEIGHT, ascend, descend
from bayesift.kernels.tree_data import Desk, Limits, Totals, Tree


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
        if high == 1:
            _split(tree, desk, gram, 0, 0, 1, penalised)
        elif high == 2 and low == 1:
            _split(tree, desk, gram, 1, 1, 2, penalised)
        else:
            _split(tree, desk, gram, t, low, high, penalised)


@inlined
def merge_twig(tree: Tree, desk: Desk, sums: Strip, out: Totals) -> None:
    """Gather the subsets' sums into the node's."""
    for t in range(tree.twig):
        low, high = tree.edge[t], tree.edge[t + 1]
        if high == 1:
            _merge(tree, desk, sums, 0, 0, 1, out)
        elif high == 2 and low == 1:
            _merge(tree, desk, sums, 1, 1, 2, out)
        elif high == 3 and low == 2:
            _merge(tree, desk, sums, t, 2, 3, out)
        else:
            _merge(tree, desk, sums, t, low, high, out)


@inlined
def read_tables(tree: Tree, curves: Curves, desk: Desk, size: int, columns: int) -> None:
    """Find each subset's log weight and shrinkage, given the tail terms and columns above it."""
    rows, z = strip_from(desk.curves, 4 * columns), strip(desk.twig_z)
    for m in range(1 << tree.twig):
        row = strip_from(rows, 4 * tree.twig_shape[m, 1])
        z[m] = argument(strip(desk.twig_r)[m], curves.least_r, row[ORIGIN], row[SLOPE])
    for m in range(1 << tree.twig):
        offset = rows[4 * tree.twig_shape[m, 1] + OFFSET]
        prior = strip(desk.prior)[size + tree.twig_shape[m, 0]] + strip(desk.twig_log_factor)[m]
        strip(desk.twig_log_weight)[m] = interpolate(curves.log_bayes_factor, offset, z[m]) + prior
    for m in range(1 << tree.twig if curves.fixed_shrunk < 0 else 0):
        offset = rows[4 * tree.twig_shape[m, 1] + OFFSET]
        strip(desk.twig_shrunk)[m] = interpolate(curves.shrunk, offset, z[m])
        strip(desk.twig_spread)[m] = interpolate(curves.spread, offset, z[m])


@inlined
def start_sums(
    tree: Tree,
    curves: Curves,
    limits: Limits,
    desk: Desk,
    sums: Strip,
    size: int,
    columns: int,
    out: Totals,
) -> None:
    """Give each subset the sums of its own model. Its weight takes the place of its z."""
    weights, best, noise = strip(desk.twig_z), strip(out.best)[0], strip(out.noise)[0]
    for m in range(1 << tree.twig):
        log_weight = strip(desk.twig_log_weight)[m] - limits.log_unit
        weights[m], best = exp(log_weight), maximum(best, log_weight)
    for m in range(1 << tree.twig):
        weight, r = weights[m], strip(desk.twig_r)[m]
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
    strip(out.best)[0], strip(out.noise)[0] = best, noise


@inlined
def keep_models(
    tree: Tree, limits: Limits, desk: Desk, heads: Ints, model: int, jitter: float, out: Totals
) -> None:
    """Note the models that the pool may want."""
    for m in range(1 << tree.twig):
        weight, lot = strip(desk.twig_z)[m], strip(desk.lot)[0] + (jitter + tree.twig_jitter[m])
        lot -= floor(lot)
        bar = minimum(lot * limits.keep_priority, limits.keep_weight)
        if any_lane(weight > bar):
            for seat in range(len(heads)):
                log_weight = desk.twig_log_weight[m, seat] - limits.log_unit
                if desk.twig_z[m, seat] > lane(bar, seat) and log_weight > BLOCKED / 2:
                    i = out.counts[0]
                    out.models[i] = heads[seat] << tree.tail | model | m
                    out.log_weights[i], out.lots[i] = log_weight, lane(lot, seat)
                    out.counts[0] += 1
