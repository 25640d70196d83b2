"""The linear algebra of the subset tree, for one model in each lane.

Symmetric matrices are packed by rows, so a leading block comes first. In a Gram matrix, index 0
is y and index j is column j. A block of sums starts with VARIANCE; the packed second moments of
the vector (1, -s, β₁, β₂, ...) follow, all weighted by the models' weights. Eliminating column j
leaves a row of slopes: the j coefficients of y and the lower columns on it, and then 1 / pivot.
"""

from bayesift.arrays import Floats
from bayesift.kernels.elementary import BLOCKED, log
from bayesift.kernels.jit import helper, inlined, shared
from bayesift.kernels.lanes import Lanes, Strip, row, spread, strip_from, where

VARIANCE, WEIGHT = range(2)
"""The sums of w E[s σ²] and of w."""
_LEAST_PIVOT = 1e-12


@shared
def packed(i: int) -> int:
    """Where row i starts, and so the length of the rows before it."""
    return i * (i + 1) >> 1


@shared
def sums_length(columns: int) -> int:
    return WEIGHT + packed(columns + 2)


@inlined
def _eliminate(gram: Strip, j: int, inverse: Lanes, slopes: Strip, out: Strip) -> None:
    """out = gram[:j, :j] - slopes gram[j, :j]', where slopes = gram[j, :j] / gram[j, j]."""
    pivot_row = strip_from(gram, packed(j))
    slopes[j] = inverse
    i = 0
    for a in range(j):
        slope = pivot_row[a] * inverse
        slopes[a] = slope
        for b in range(a + 1):
            out[i] = gram[i] - slope * pivot_row[b]
            i += 1


@helper
def least_r(grams: Floats, node: int, columns: int) -> Lanes:
    """The r of the largest model under a node. The last two of `grams` are spare."""
    gram, out = row(grams, node), row(grams, len(grams) - 2)
    for j in range(columns, 0, -1):
        pivot = gram[packed(j) + j]
        inverse = where(pivot > _LEAST_PIVOT, 1 / pivot, 0.0)
        _eliminate(gram, j, inverse, row(grams, len(grams) - 1), out)
        gram = out
    return gram[0]


@inlined
def substitute(sums: Strip, j: int, slopes: Strip, out: Strip) -> None:
    """Write βⱼ's row of moments, from βⱼ = -slopes · (-s, β₁ ... βⱼ₋₁) + N(0, s σ² / pivot)."""
    moments, new = strip_from(sums, WEIGHT), strip_from(out, sums_length(j - 1))
    square = sums[VARIANCE] * slopes[j]
    for a in range(j + 1):
        cross = spread(0.0)
        for b in range(1, a):
            cross -= moments[packed(a) + b] * slopes[b - 1]
        for b in range(max(a, 1), j + 1):
            cross -= moments[packed(b) + a] * slopes[b - 1]
        new[a] = cross
        if a > 0:
            square -= cross * slopes[a - 1]
    new[j + 1] = square


@inlined
def descend(
    low: int, high: int, gram: Strip, out: Strip, slopes: Strip, log_factor: Lanes, penalised: bool
) -> Lanes:
    """Take a term with the columns low + 1 ... high. Write the child's Gram matrix to `out`."""
    for j in range(high, low, -1):
        pivot = gram[packed(j) + j]
        if penalised:
            log_factor -= 0.5 * log(pivot)
        log_factor = where(pivot > _LEAST_PIVOT, log_factor, BLOCKED)
        inverse = where(log_factor > BLOCKED / 2, 1 / pivot, 0.0)
        _eliminate(gram, j, inverse, strip_from(slopes, packed(j) - packed(low + 1)), out)
        gram = out
    return log_factor


@inlined
def ascend(low: int, high: int, parent: Strip, child: Strip, slopes: Strip) -> None:
    """Add the child's sums to its parent's, which so far stop short of the term's columns."""
    for j in range(low + 1, high + 1):
        out = parent if j == high else child
        substitute(child, j, strip_from(slopes, packed(j) - packed(low + 1)), out)
    for i in range(sums_length(low)):
        parent[i] += child[i]
    for i in range(sums_length(low), sums_length(high - 1)):
        parent[i] = child[i]
