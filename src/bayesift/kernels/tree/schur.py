"""The linear algebra of the subset tree, for one model in each lane.

Symmetric matrices are packed by rows, so a leading block comes first. In a Gram matrix, index 0
is y and index j is column j. A block of sums starts with NOISE_VARIANCE and VARIANCE; the packed
second moments of the vector (1, -s, β₁, β₂, ...) follow, all weighted by the models' weights.
Eliminating column j leaves a row of slopes: the j coefficients of y and the lower columns on it,
and then 1 / pivot.
"""

from bayesift.arrays import Floats
from bayesift.kernels.elementary import BLOCKED, log
from bayesift.kernels.jit import helper, inlined, shared
from bayesift.kernels.lanes import Lanes, Strip, minimum, row, spread, strip_from, where

NOISE_VARIANCE, VARIANCE, WEIGHT = range(3)
"""The sums of w E[σ²], of w E[s σ²] and of w."""
LEAST_PIVOT = 1e-12


@shared
def packed(i: int) -> int:
    """Where row i starts, and so the length of the rows before it."""
    return i * (i + 1) >> 1


@shared
def sums_length(columns: int) -> int:
    return WEIGHT + packed(columns + 2)


@shared
def eliminate(j: int, gram: Strip, inverse: Lanes, slopes: Strip, out: Strip) -> None:
    """out = gram[:j, :j] - slopes gram[j, :j]', where slopes = gram[j, :j] / gram[j, j]."""
    slopes[j] = inverse
    pivot_row, i = packed(j), 0
    for a in range(j):
        slope = gram[pivot_row + a] * inverse
        slopes[a] = slope
        for b in range(a + 1):
            out[i] = gram[i] - slope * gram[pivot_row + b]
            i += 1


@helper
def largest_model(grams: Floats, node: int, columns: int) -> tuple[Lanes, Lanes]:
    """Its r and its least pivot: no subset of the columns has less. Two of `grams` are spare."""
    gram, out, least = row(grams, node), row(grams, len(grams) - 2), spread(-BLOCKED)
    for j in range(columns, 0, -1):
        pivot = gram[packed(j) + j]
        least = minimum(least, pivot)
        inverse = where(pivot > LEAST_PIVOT, 1 / pivot, 0.0)
        eliminate(j, gram, inverse, row(grams, len(grams) - 1), out)
        gram = out
    return gram[0], least


@shared
def start_sums(
    sums: Strip, weight: Lanes, r: Lanes, kappa: Lanes, s_kappa: Lanes, per_rss: Lanes, known: Lanes
) -> None:
    """The sums of one model. Given s, E[σ²] = known + per_rss (κ + r s). E[s²] is E[s] - E[s κ]."""
    s = 1 - kappa
    sums[NOISE_VARIANCE] = weight * (known + per_rss * (kappa + r * s))
    sums[VARIANCE] = weight * (known + per_rss * (s_kappa + r * (s - s_kappa)))
    sums[WEIGHT] = weight
    sums[WEIGHT + 1] = weight * (kappa - 1)
    sums[WEIGHT + 2] = weight * (s - s_kappa)


@shared
def substitute(j: int, sums: Strip, slopes: Strip, out: Strip) -> None:
    """Write βⱼ's row of moments, from βⱼ = -slopes · (-s, β₁ ... βⱼ₋₁) + N(0, s σ² / pivot)."""
    square, new = sums[VARIANCE] * slopes[j], sums_length(j - 1)
    for a in range(j + 1):
        cross = 0 - sums[WEIGHT + (packed(a) + 1 if a else packed(1))] * slopes[0]
        for b in range(2, a):
            cross -= sums[WEIGHT + packed(a) + b] * slopes[b - 1]
        for b in range(max(a, 2), j + 1):
            cross -= sums[WEIGHT + packed(b) + a] * slopes[b - 1]
        out[new + a] = cross
        if a > 0:
            square -= cross * slopes[a - 1]
    out[new + j + 1] = square


@shared
def add_sums(columns: int, parent: Strip, child: Strip) -> None:
    for i in range(sums_length(columns)):
        parent[i] += child[i]


@inlined
def descend(
    low: int, high: int, gram: Strip, out: Strip, slopes: Strip, log_factor: Lanes, penalised: bool
) -> Lanes:
    """Take a term with the columns low + 1 ... high. Write the child's Gram matrix to `out`."""
    for j in range(high, low, -1):
        pivot = gram[packed(j) + j]
        if penalised:
            log_factor -= 0.5 * log(pivot)
        log_factor = where(pivot > LEAST_PIVOT, log_factor, BLOCKED)
        inverse = where(log_factor > BLOCKED / 2, 1 / pivot, 0.0)
        eliminate(j, gram, inverse, strip_from(slopes, packed(j) - packed(low + 1)), out)
        gram = out
    return log_factor


@inlined
def ascend(low: int, high: int, parent: Strip, child: Strip, slopes: Strip) -> None:
    """Add the child's sums to its parent's, which so far stop short of the term's columns."""
    for j in range(low + 1, high + 1):
        out = parent if j == high else child
        substitute(j, child, strip_from(slopes, packed(j) - packed(low + 1)), out)
    add_sums(low, parent, child)
    for i in range(sums_length(low), sums_length(high - 1)):
        parent[i] = child[i]
