"""The linear algebra of the subset tree, for one model in each lane.

Symmetric matrices are packed by rows, so a leading block is a prefix. In a Gram matrix, index 0
is y and index j is column j. A block of sums starts with SPREAD and NOISE; the packed second
moments of the vector (1, -s, β₁, β₂, ...) follow, all weighted by the models' weights.
"""

from bayesift.kernels.jit import inlined
from bayesift.kernels.lanes import Lanes, Strip, spread, strip_from

SPREAD, NOISE, WEIGHT = range(3)
"""The sums of w E[s σ²], w E[σ²] and w."""


@inlined
def packed(row: int) -> int:
    """Where a row starts, and so the length of the rows before it."""
    return row * (row + 1) >> 1


@inlined
def sums_length(columns: int) -> int:
    return WEIGHT + packed(columns + 2)


@inlined
def eliminate(gram: Strip, j: int, inverse: Lanes, slopes: Strip, out: Strip) -> None:
    """out = gram[:j, :j] - slopes gram[j, :j]', where slopes = gram[j, :j] / gram[j, j]."""
    pivot_row = strip_from(gram, packed(j))
    i = 0
    for a in range(j):
        slope = pivot_row[a] * inverse
        slopes[a] = slope
        for b in range(a + 1):
            out[i] = gram[i] - slope * pivot_row[b]
            i += 1


@inlined
def substitute(sums: Strip, j: int, inverse: Lanes, slopes: Strip) -> None:
    """Append βⱼ's moments, from βⱼ = -slopes · (-s, β₁ ... βⱼ₋₁) + N(0, s σ² inverse)."""
    moments = strip_from(sums, WEIGHT)
    new = strip_from(moments, packed(j + 1))
    square = sums[SPREAD] * inverse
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
def absorb(parent: Strip, child: Strip, shared: int, length: int) -> None:
    """Add a child's sums to its parent's, which so far has only the first `shared`."""
    for i in range(shared):
        parent[i] += child[i]
    for i in range(shared, length):
        parent[i] = child[i]
