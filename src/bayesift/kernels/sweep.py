"""One model's least-squares state, which gains or loses a column in O(columns × size) steps.

With A the Gram matrix and W'W the inverse of its block for the model S, `rows` is W A[S, :],
except that the model's own columns hold W. Only orthogonal transformations touch old rows, so
errors do not grow as they do when an inverse is updated.
"""

import math
from typing import NamedTuple

from bayesift.arrays import Floats, Ints
from bayesift.kernels.jit import inlined
from bayesift.kernels.lanes import LANES, spread, strip, strip_from, total, where


class Sweep(NamedTuple):
    """`width` is a multiple of LANES, and y is the last column before the padding."""

    gram: Floats  # (columns + 1, width)
    diagonal: Floats  # (width,)
    rows: Floats  # (most columns, width)
    inside: Floats  # (width,): 1 for the model's columns, else 0
    pivots: Floats  # (width,): outside, a column's residual sum of squares; inside, its variance
    effects: Floats  # (width,): outside, its residual product with y; inside, its coefficient
    spare: Floats  # (most columns,): working memory
    flips: Ints  # the columns that one move changes: those that leave, and then those that enter
    gathered: Floats  # (len(flips), most columns in whole lanes): working memory
    block: Floats  # (len(flips) + 2, len(flips)): working memory


@inlined
def add_column(sweep: Sweep, k: int, j: int) -> float:
    """Add column j to a model of k columns, and return its pivot."""
    pivot = sweep.diagonal[j]
    for m in range(k):
        sweep.spare[m], sweep.rows[m, j] = sweep.rows[m, j], 0.0
        pivot -= sweep.spare[m] ** 2
    scale, width = 1 / math.sqrt(max(pivot, 1e-300)), len(sweep.inside) // LANES
    gram, rows = strip_from(sweep.gram, j * width), strip(sweep.rows)
    for v in range(width):
        value = where(strip(sweep.inside)[v] > 0.5, 0.0, gram[v])
        for m in range(k):
            value -= sweep.spare[m] * rows[m * width + v]
        rows[k * width + v] = value * scale
    sweep.rows[k, j], sweep.inside[j] = scale, 1.0
    return float(pivot)


@inlined
def drop_column(sweep: Sweep, k: int, j: int) -> float:
    """Reflect the rows so that only the last involves column j, and forget it. Return j's pivot."""
    last, pivot = k - 1, 0.0
    for m in range(k):
        sweep.spare[m] = sweep.rows[m, j]
        pivot += sweep.spare[m] ** 2
    norm = math.copysign(math.sqrt(pivot), sweep.spare[last])
    sweep.spare[last] += norm
    scale, width = 1 / (norm * sweep.spare[last]), len(sweep.inside) // LANES
    rows = strip(sweep.rows)
    for v in range(width):
        along = spread(0.0)
        for m in range(k):
            along += sweep.spare[m] * rows[m * width + v]
        along *= scale
        for m in range(last):
            rows[m * width + v] -= sweep.spare[m] * along
    sweep.inside[j] = 0.0
    gram = strip_from(sweep.gram, j * width)
    for m in range(last):
        product = spread(0.0)
        for v in range(width):
            product += rows[m * width + v] * gram[v] * strip(sweep.inside)[v]
        sweep.rows[m, j] = total(product)
    return pivot


@inlined
def refresh(sweep: Sweep, k: int) -> float:
    """Recompute the pivots and effects, and return r."""
    y, width = len(sweep.gram) - 1, len(sweep.inside) // LANES
    rows, with_y = strip(sweep.rows), strip_from(sweep.gram, y * width)
    for v in range(width):
        square, cross = spread(0.0), spread(0.0)
        for m in range(k):
            entry = rows[m * width + v]
            square += entry * entry
            cross += entry * sweep.rows[m, y]
        inside = strip(sweep.inside)[v] > 0.5
        strip(sweep.pivots)[v] = where(inside, square, strip(sweep.diagonal)[v] - square)
        strip(sweep.effects)[v] = where(inside, cross, with_y[v] - cross)
    return float(sweep.pivots[y])


@inlined
def block_change(sweep: Sweep, k: int, size: int) -> tuple[float, float]:
    """For the first `size` of `flips` at once: the fall in r, and the least relative pivot.

    It leaves their block's signed Cholesky factor in `block`, with the diagonal inverted.
    """
    block, flips, signs = sweep.block, sweep.flips, sweep.block[size + 1]
    fall, least = 0.0, 1.0
    height, stride = (k + LANES - 1) // LANES, sweep.gathered.shape[1] // LANES
    for a in range(size):  # Ahead, since lanes just written cell by cell are slow to read.
        strip_from(sweep.gathered, a * stride)[max(height - 1, 0)] = 0.0
        j = flips[a]
        for m in range(k):
            sweep.gathered[a, m] = sweep.rows[m, j]
    for a in range(size):
        j, own = flips[a], strip_from(sweep.gathered, a * stride)
        sign = signs[a] = 1 - 2 * sweep.inside[j]
        pivot, effect = sweep.pivots[j], sweep.effects[j]
        for b in range(a):
            other, product = strip_from(sweep.gathered, b * stride), spread(0.0)
            for v in range(height):
                product += own[v] * other[v]
            entry = total(product)
            entry = sweep.gram[j, flips[b]] - entry if signs[b] > 0 else sign * entry
            for c in range(b):
                entry -= signs[c] * block[a, c] * block[b, c]
            entry *= block[b, b]
            block[a, b] = signs[b] * entry
            pivot -= sign * signs[b] * entry * entry
            effect -= entry * block[size, b]
        block[a, a] = 1 / math.sqrt(max(pivot, 1e-300))
        block[size, a] = sign * effect * block[a, a]
        fall += sign * block[size, a] ** 2
        if sign > 0:
            least = min(least, pivot / sweep.diagonal[j])
    return fall, least
