"""One model's least-squares state, which gains or loses a column in O(columns × size) steps.

With A the Gram matrix and W'W the inverse of its block for the model S, `rows` is W A[S, :],
except that the model's own columns hold W. Only orthogonal transformations touch old rows, so
errors do not grow as they do when an inverse is updated.
"""

import math
from typing import NamedTuple

from bayesift.arrays import Floats
from bayesift.kernels.jit import helper, inlined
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
    block: Floats  # (widest term + 1, widest term): working memory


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


@helper
def block_change(sweep: Sweep, k: int, first: int, size: int) -> tuple[float, float, float]:
    """For flipping several columns at once, by the Cholesky factor of their block: the size of the
    change in r, the change in the log determinant, and the least relative pivot."""
    block, inside = sweep.block, sweep.inside[first] > 0.5
    change, log_determinant, least = 0.0, 0.0, 1.0
    for a in range(size):
        for b in range(a + 1):
            entry = 0.0
            for m in range(k):
                entry += sweep.rows[m, first + a] * sweep.rows[m, first + b]
            entry = entry if inside else sweep.gram[first + a, first + b] - entry
            for c in range(b):
                entry -= block[a, c] * block[b, c]
            block[a, b] = entry / block[b, b] if b < a else math.sqrt(max(entry, 1e-300))
        effect = sweep.effects[first + a]
        for c in range(a):
            effect -= block[a, c] * block[size, c]
        block[size, a] = effect / block[a, a]
        change += block[size, a] ** 2
        log_determinant += 2 * math.log(block[a, a])
        if not inside:
            least = min(least, block[a, a] ** 2 / sweep.diagonal[first + a])
    return change, log_determinant, least
