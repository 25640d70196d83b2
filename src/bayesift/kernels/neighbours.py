"""Guess the odds of every move from one model's fit: score tests to add, Wald tests to drop.

With A the penalised information, V its inverse within the model, and for a column j outside it
t = V A[model, j], the pivot d = A[j, j] − A[j, model] t and the score u:

    adding j gains u² / 2d;  dropping a loses β[a]² / 2V[a, a];
    and after dropping a, u grows by t[a] β[a] / V[a, a] and d by t[a]² / V[a, a].

Lanes run over the columns.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.kernels.derivatives import BLOCK, BLOCK_ROWS, call_family
from bayesift.kernels.elementary import exp
from bayesift.kernels.expansion import Observations
from bayesift.kernels.jit import helper
from bayesift.kernels.lanes import LANES, maximum, minimum, scratch, spread, strip, strip_from
from bayesift.kernels.laplace import ColumnSet
from bayesift.kernels.profile import DIAGONAL, maximise_at, read_block

BOOST = 0.7
"""Added to guessed log odds: a rate that is too low costs more than one that is too high."""

_AT_ONCE = 4  # inner products that share one reading of a column


class Guesses(NamedTuple):
    """`width` is the number of columns, padded to whole lanes."""

    flips: Floats  # (width,): by column, the change in the log marginal likelihood
    swaps: Floats  # (K, width): the rate of putting a column in the place of the model's a-th


class Workspace(NamedTuple):
    rows: Floats  # (K + 1 + _AT_ONCE, BLOCK_ROWS): information × each column, then the score
    family: Floats  # (4 BLOCK, LANES)
    products: Floats  # (K + 1 + _AT_ONCE, width): of those rows with every column
    squares: Floats  # (width,): A's diagonal
    inverse: Floats  # (K, K)
    slopes: Floats  # (K, LANES): t


def workspace(size: int, width: int) -> Workspace:
    """For models of up to `size` coefficients, among `width` lanes of columns."""
    height = size + 1 + _AT_ONCE
    return Workspace(
        scratch(height, BLOCK).reshape(height, -1),
        scratch(4 * BLOCK),
        scratch(height, width).reshape(height, -1),
        scratch(width).ravel(),
        np.zeros((size, size)),
        scratch(size),
    )


@helper
def _products(
    columns: ColumnSet,
    by_row: Floats,
    data: Observations,
    model: Ints,
    beta: Floats,
    work: Workspace,
) -> None:
    """The score of every column, its information, and its information with the model's columns."""
    size, height, width = len(model), columns.X.shape[1] // LANES, by_row.shape[1] // LANES
    eta, values, products = strip(work.family), strip_from(work.family, BLOCK), strip(work.products)
    for i in range((size + 1 + _AT_ONCE) * width):
        products[i] = 0.0
    for v in range(width):
        strip(work.squares)[v] = 0.0
    if data.profile.maximise:
        maximise_at(data.profile, columns.X, data.offset, model, beta)
    for start in range(0, height, BLOCK):
        if data.profile.maximise:
            read_block(data.profile, start, DIAGONAL, values)
        else:
            for v in range(BLOCK):
                eta[v] = strip(data.offset)[start + v]
                for a in range(size):
                    eta[v] += beta[a] * strip_from(columns.X, model[a] * height + start)[v]
            y, trials = strip_from(data.y, start), strip_from(data.trials, start)
            call_family(data.family, y, trials, eta, data.log_dispersion, values)
        for v in range(BLOCK):
            weight = strip(data.weights)[start + v]
            eta[v] = weight * values[2 * BLOCK + v]
            strip(work.rows)[size * BLOCK + v] = weight * values[BLOCK + v]
            for a in range(size):
                x = strip_from(columns.X, model[a] * height + start)[v]
                strip(work.rows)[a * BLOCK + v] = eta[v] * x
        count = min(BLOCK_ROWS, len(by_row) - start * LANES)
        for v in range(width):
            column, square = strip_from(by_row, start * LANES * width + v), spread(0.0)
            for i in range(count):
                square += work.family[i // LANES, i % LANES] * column[i * width] * column[i * width]
            strip(work.squares)[v] += square
            for a in range(0, size + 1, _AT_ONCE):
                first = second = third = fourth = spread(0.0)
                for i in range(count):
                    first += work.rows[a, i] * column[i * width]
                    second += work.rows[a + 1, i] * column[i * width]
                    third += work.rows[a + 2, i] * column[i * width]
                    fourth += work.rows[a + 3, i] * column[i * width]
                products[a * width + v] += first
                products[(a + 1) * width + v] += second
                products[(a + 2) * width + v] += third
                products[(a + 3) * width + v] += fourth


@helper
def _invert(matrix: Floats, size: int) -> None:
    """Gauss–Jordan elimination in place, for a positive definite matrix."""
    for c in range(size):
        scale = 1 / max(matrix[c, c], 1e-300)
        matrix[c, c] = 1.0
        for b in range(size):
            matrix[c, b] *= scale
        for a in range(size):
            if a != c:
                factor, matrix[a, c] = matrix[a, c], 0.0
                for b in range(size):
                    matrix[a, b] -= factor * matrix[c, b]


@helper
def guess_moves(
    columns: ColumnSet,
    by_row: Floats,
    data: Observations,
    model: Ints,
    beta: Floats,
    inverse_g: float,
    cost: float,
    preference: Floats,
    least_affinity: float,
    work: Workspace,
    out: Guesses,
) -> None:
    """`by_row` is X as (rows, width). `cost`, if any, is a column's penalty in place of Occam's.

    A swap's rate is min(1, its odds) times the pair's affinity, which is their squared partial
    correlation or more. Its odds include the columns' prior log odds, `preference`.
    """
    size, width, inverse = len(model), by_row.shape[1] // LANES, work.inverse
    _products(columns, by_row, data, model, beta, work)
    for j in range(len(columns.mean)):
        scale = inverse_g if j >= columns.base else 1.0
        own = scale * columns.precision[j, j]
        work.squares[j] += own
        out.flips[j] = cost if cost else math.log(work.squares[j] / max(own, 1e-300)) / 2
        for a in range(size):
            entry = scale * columns.precision[model[a], j]
            work.products[a, j] += entry
            work.products[size, j] -= entry * (beta[a] - columns.mean[model[a]])
    for a in range(size):
        for b in range(size):
            inverse[a, b] = work.products[a, model[b]]
    _invert(inverse, size)
    for a in range(columns.base, size):  # From here on, this row holds the gain from dropping a.
        work.rows[a, 0] = out.flips[model[a]] - beta[a] ** 2 / inverse[a, a] / 2
    products, slopes = strip(work.products), strip(work.slopes)
    for v in range(width):
        pivot, score, penalty = (
            strip(work.squares)[v],
            products[size * width + v],
            strip(out.flips)[v],
        )
        for a in range(size):
            slope = spread(0.0)
            for b in range(size):
                slope += inverse[a, b] * products[b * width + v]
            slopes[a] = slope
            pivot -= slope * products[a * width + v]
        pivot = maximum(pivot, 1e-12 * strip(work.squares)[v] + 1e-300)
        strip(out.flips)[v] = score * score / pivot / 2 - penalty
        for a in range(columns.base, size):
            shared = slopes[a] * slopes[a] / inverse[a, a]
            freed = score + slopes[a] * (beta[a] / inverse[a, a])
            log_odds = freed * freed / (pivot + shared) / 2 - penalty + work.rows[a, 0]
            log_odds += strip(preference)[v] - preference[model[a]]
            overlap = shared / (pivot + shared)
            affinity = overlap * overlap + least_affinity
            strip(out.swaps)[a * width + v] = affinity * exp(minimum(log_odds + BOOST, 0.0))
    for a in range(columns.base, size):
        out.flips[model[a]] = work.rows[a, 0]
        for b in range(size):
            out.swaps[a, model[b]] = 0.0
