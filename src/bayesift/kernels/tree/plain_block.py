"""The leaf block of a plain subtree: see `plain_subtree`."""

from functools import partial
from typing import NamedTuple

import numpy as np

from bayesift.kernels.curves import NOISE
from bayesift.kernels.elementary import BLOCKED
from bayesift.kernels.jit import helper, inlined
from bayesift.kernels.lanes import Lanes, Strip, any_lane, sqrt, strip_from, temporary
from bayesift.kernels.tree.local_curves import LocalCurves, read_pair
from bayesift.kernels.tree.memory import CURVES, LEAF_TERMS
from bayesift.kernels.tree.schur import (
    WEIGHT,
    add_sums,
    eliminate,
    packed,
    start_sums,
    substitute,
)
from bayesift.kernels.unrolling import unrolled

SUBSETS = 2**LEAF_TERMS
MIDDLE, KNOWN_NOISE = range(2)
_SIZES = np.array([m.bit_count() for m in range(SUBSETS)])
_SLOPES = LEAF_TERMS + 1  # the room for those of one subset

new_row, _new_slopes = temporary(SUBSETS), temporary(SUBSETS * _SLOPES)


class Subtree(NamedTuple):
    """Bare addresses and numbers, which are cheap to hand from level to level."""

    coefficients: Strip  # these four are by number of terms taken in the subtree
    curves: Strip
    scale: Strip  # the weight at the local curves' peak, without the terms' factors
    size_mass: Strip
    term_factor: Strip  # these three are by term
    included: Strip
    excluded: Strip
    subset_mass: Strip  # these three are by subset of the leaf terms
    kappa: Strip
    s_kappa: Strip
    cutoffs: Strip  # by block: the mass from which it may hold a model to keep; BLOCKED if it does
    weights: Strip  # by model, in those blocks
    numbers: Strip  # MIDDLE and KNOWN_NOISE
    local: LocalCurves
    has_factors: bool  # some term's is not 1, or the prior is penalised
    penalised: bool


def descend(j: int, gram: Strip, slopes: Strip, child: Strip) -> None:
    """Take column j."""
    eliminate(j, gram, 1 / gram[packed(j) + j], slopes, child)


def ascend(j: int, sums: Strip, child: Strip, slopes: Strip) -> None:
    substitute(j, child, slopes, sums)
    add_sums(j - 1, sums, child)


@inlined
def with_term(sub: Subtree, factor: Lanes, t: int, slopes: Strip) -> Lanes:
    factor *= sub.term_factor[t]
    return factor * sqrt(slopes[t + 1]) if sub.penalised else factor


@unrolled
def _split(gram: Strip, r: Strip, slopes: Strip) -> None:
    """Find each subset's slopes and its r."""
    grams, r[0] = {0: gram}, gram[0]
    for j in range(LEAF_TERMS, 0, -1):
        for m in sorted(grams):
            child = m | 1 << (j - 1)
            grams[child] = {}
            descend(j, grams[m], slopes[child * _SLOPES :], grams[child])
            r[child] = grams[child][0]


@unrolled
def _place(r: Strip, numbers: Strip, x: Strip) -> None:
    """The local curves' variable, (r - middle) / (r + middle). Two subsets share a division."""
    middle = numbers[MIDDLE]
    for m in range(0, SUBSETS, 2):
        a, b = r[m] + middle, r[m + 1] + middle
        quotient = (middle + middle) / (a * b)
        x[m], x[m + 1] = 1 - quotient * b, 1 - quotient * a


@inlined
def _weigh(sub: Subtree, size: int, x: Strip, weight: Strip) -> None:
    """`weight` comes with the terms' factors, if there are any."""
    local, kappa, s_kappa = sub.local, sub.kappa, sub.s_kappa
    for m in range(0, SUBSETS, 2):
        taken, pair = size + _SIZES[m], strip_from(x, m)
        coefficients = strip_from(sub.coefficients, CURVES * taken)
        a, b = read_pair(coefficients, local.terms, pair)
        for _ in range(local.squarings):
            a, b = a * a, b * b
        a, b = a * sub.scale[taken], b * sub.scale[taken + 1]
        if sub.has_factors:
            a, b = a * weight[m], b * weight[m + 1]
        weight[m], weight[m + 1] = a, b
        sub.subset_mass[m] += a
        sub.subset_mass[m + 1] += b
        sub.size_mass[taken] += a
        sub.size_mass[taken + 1] += b
    if local.shrinkage_terms:
        for m in range(0, SUBSETS, 2):
            terms, pair = local.shrinkage_terms, strip_from(x, m)
            coefficients = strip_from(sub.coefficients, CURVES * (size + _SIZES[m]))
            kappa[m], kappa[m + 1] = read_pair(strip_from(coefficients, 1), terms, pair)
            s_kappa[m], s_kappa[m + 1] = read_pair(strip_from(coefficients, 2), terms, pair)


def _merge(
    kappa_varies: bool,
    weight: Strip,
    r: Strip,
    kappa: Strip,
    s_kappa: Strip,
    curves: Strip,
    numbers: Strip,
    slopes: Strip,
    out: Strip,
) -> None:
    def gather(j: int, m: int) -> dict[int, Lanes]:
        """The sums over subset m and those that add to it some of the columns 1 ... j."""
        sums: dict[int, Lanes] = {}
        if j == 0:
            per_rss, known = curves[4 * m.bit_count() + NOISE], numbers[KNOWN_NOISE]
            i = m if kappa_varies else 0
            start_sums(sums, weight[m], r[m], kappa[i], s_kappa[i], per_rss, known)
        else:
            sums, child = gather(j - 1, m), m | 1 << (j - 1)
            ascend(j, sums, gather(j - 1, child), slopes[child * _SLOPES :])
        return sums

    for i, value in gather(LEAF_TERMS, 0).items():
        out[i] = value


_merge_fixed, _merge_varying = (unrolled(partial(_merge, varies)) for varies in (False, True))


@helper
def sum_block(sub: Subtree, gram: Strip, sums: Strip, factor: Lanes, size: int, model: int) -> None:
    """Each step is taken for all subsets, so that none waits for its own last result."""
    r, x, weight, slopes = new_row(), new_row(), new_row(), _new_slopes()
    _split(gram, r, slopes)
    _place(r, sub.numbers, x)
    if sub.has_factors:
        weight[0] = factor
        for t in range(LEAF_TERMS - 1, -1, -1):
            for m in range(1 << t, SUBSETS, 2 << t):
                weight[m] = with_term(sub, weight[m - (1 << t)], t, strip_from(slopes, m * _SLOPES))
    _weigh(sub, size, x, weight)
    curves = strip_from(sub.curves, 4 * size)
    if sub.local.shrinkage_terms:
        _merge_varying(weight, r, sub.kappa, sub.s_kappa, curves, sub.numbers, slopes, sums)
    else:
        _merge_fixed(weight, r, sub.kappa, sub.s_kappa, curves, sub.numbers, slopes, sums)
    if any_lane(sums[WEIGHT] > sub.cutoffs[model >> LEAF_TERMS]):
        sub.cutoffs[model >> LEAF_TERMS] = BLOCKED
        for m in range(SUBSETS):
            sub.weights[model + m] = weight[m]
