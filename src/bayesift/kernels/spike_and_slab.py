"""Gibbs steps on single coefficients, each of which is 0 or else normal around 0."""

import math
from typing import NamedTuple

from bayesift.arrays import Floats
from bayesift.kernels.jit import kernel
from bayesift.kernels.lanes import LANES, spread, strip, strip_from, total


class Regression(NamedTuple):
    """With independent errors of known precisions. The rows fill whole lanes."""

    columns: Floats  # (columns, rows)
    precisions: Floats  # (rows,)
    squares: Floats  # (columns,): weighted by those
    noise: float  # the variance at a precision of 1
    ridge: float  # the noise over the slab's variance
    log_odds: Floats  # the prior's, for a column to join so many others


@kernel
def draw_coefficients(
    problem: Regression, beta: Floats, residuals: Floats, logistics: Floats, normals: Floats
) -> None:
    """Draw each coefficient given the others, with one standard logistic and normal variate each.

    The `residuals` are weighted by the precisions, and are kept up to date.
    """
    width, size = len(residuals) // LANES, 0
    for j in range(len(beta)):
        size += beta[j] != 0
    for j in range(len(beta)):
        column, product = strip_from(problem.columns, j * width), spread(0.0)
        for v in range(width):
            product += column[v] * strip(residuals)[v]
        old, precision = beta[j], problem.squares[j] + problem.ridge
        size -= old != 0
        mean = (total(product) + old * problem.squares[j]) / precision
        evidence = mean**2 * precision / problem.noise / 2
        beta[j] = 0.0
        margin = problem.log_odds[size] + evidence - logistics[j]
        if margin > 0 and margin > math.log(precision / problem.ridge) / 2:
            beta[j] = mean + math.sqrt(problem.noise / precision) * normals[j]
            size += 1
        if beta[j] != old:
            for v in range(width):
                strip(residuals)[v] -= (beta[j] - old) * column[v] * strip(problem.precisions)[v]
