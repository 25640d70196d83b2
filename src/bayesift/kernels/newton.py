"""Newton's method for a log likelihood that is a sum over rows, each a function of η = X β."""

import math
from typing import NamedTuple

from bayesift.arrays import Floats, Ints
from bayesift.kernels.derivatives import BLOCK, call_family
from bayesift.kernels.jit import helper, inlined, kernel
from bayesift.kernels.lanes import LANES, Lanes, Strip, spread, strip, strip_from, total, where

_MOST_STEPS = 200
_LEAST_PIVOT = 1e-13


class Observations(NamedTuple):
    """The arrays are padded with zeros to whole blocks."""

    family: int  # the address of its `Derivatives`
    log_dispersion: float
    y: Floats
    trials: Floats
    weights: Floats
    offset: Floats


class Fits(NamedTuple):
    beta: Floats  # (models, K): the start, and then the mode
    step: Floats  # (models, K): the step that would come next
    factor: Floats  # (models, K, K): upper Cholesky factor of the information, prior included
    value: Floats  # (models,): the log likelihood plus the prior's exponent; -inf if singular


@inlined
def _dot(a: Strip, b: Strip) -> Lanes:
    product = a[0] * b[0]
    for v in range(1, BLOCK):
        product += a[v] * b[v]
    return product


@helper
def _evaluate(
    X: Floats,
    data: Observations,
    columns: Ints,
    beta: Floats,
    guess: Floats,
    sums: Floats,
    row: Floats,
) -> float:
    """Return the log likelihood. `sums` gets the gradient and then the packed information.

    If there is a `guess` at η, they are those of the quadratic expansion around it, at β = 0.
    """
    size, height = len(columns), X.shape[1] // LANES
    out, value = strip(sums), spread(0.0)
    weighted, eta, values = strip(row), strip_from(row, BLOCK), strip_from(row, 2 * BLOCK)
    residuals, weights = strip_from(values, BLOCK), strip_from(values, 2 * BLOCK)
    for i in range(size + size * (size + 1) // 2):
        out[i] = 0.0
    # Short loops over a block of rows pipeline far better than one long body for each row.
    for start in range(0, height, BLOCK):
        for v in range(BLOCK):
            weighted[v] = strip(guess)[start + v] if len(guess) else spread(0.0)
        for a in range(size):
            x = strip_from(X, columns[a] * height + start)
            for v in range(BLOCK):
                weighted[v] += beta[a] * x[v]
        for v in range(BLOCK):
            eta[v] = weighted[v] + strip(data.offset)[start + v]
        y, trials = strip_from(data.y, start), strip_from(data.trials, start)
        call_family(data.family, y, trials, eta, data.log_dispersion, values)
        for v in range(BLOCK):
            weight = strip(data.weights)[start + v]
            value += where(weight > 0, weight * values[v], 0.0)
            residuals[v] *= weight
            weights[v] *= weight
            if len(guess):
                residuals[v] += weights[v] * weighted[v]
        i = size
        for a in range(size):
            x = strip_from(X, columns[a] * height + start)
            out[a] += _dot(residuals, x)
            for v in range(BLOCK):
                weighted[v] = weights[v] * x[v]
            for b in range(a + 1):
                out[i] += _dot(weighted, strip_from(X, columns[b] * height + start))
                i += 1
    return float(total(value))


@helper
def _solve(factor: Floats, step: Floats) -> float:
    """Factor the upper triangle in place, and turn the gradient into the step.

    Returns twice the gain that the step promises, or -1 if the matrix is singular.
    """
    size, decrement = len(step), 0.0
    for a in range(size):
        diagonal = factor[a, a]
        for c in range(a):
            step[a] -= factor[c, a] * step[c]
            for b in range(a, size):
                factor[a, b] -= factor[c, a] * factor[c, b]
        if not factor[a, a] > _LEAST_PIVOT * diagonal:
            return -1.0
        scale = 1 / math.sqrt(factor[a, a])
        for b in range(a, size):
            factor[a, b] *= scale
        step[a] *= scale
        decrement += step[a] ** 2
    for a in range(size - 1, -1, -1):
        for b in range(a + 1, size):
            step[a] -= factor[a, b] * step[b]
        step[a] /= factor[a, a]
    return decrement


@kernel
def fit_models(
    X: Floats,
    data: Observations,
    columns: Ints,
    precision: Floats,
    centre: Floats,
    guess: Floats,
    tolerance: float,
    fits: Fits,
    sums: Floats,
    row: Floats,
    move: Floats,
) -> None:
    """X is (columns, rows), and a row of `columns` may end in -1s.

    Each model has a prior `precision` and `centre`, or else none has. With a `guess` at η, the
    betas come as zeros, and the first step goes to the best fit to that guess.
    """
    for model in range(len(columns)):
        size = columns.shape[1]
        while size > 0 and columns[model, size - 1] < 0:
            size -= 1
        beta, step, factor = fits.beta[model], fits.step[model, :size], fits.factor[model]
        best, fits.value[model] = -math.inf, -math.inf
        for steps in range(_MOST_STEPS):
            first = guess[: len(guess) * (steps == 0)]
            value, i = _evaluate(X, data, columns[model, :size], beta, first, sums, row), size
            for a in range(size):
                step[a] = total(strip(sums)[a])
                for b in range(a + 1):
                    factor[b, a] = total(strip(sums)[i])
                    i += 1
            for a in range(size if len(precision) else 0):
                pull = 0.0
                for b in range(size):
                    pull += precision[model, a, b] * (beta[b] - centre[model, b])
                    factor[a, b] += precision[model, a, b] if b >= a else 0.0
                step[a] -= pull
                value -= pull * (beta[a] - centre[model, a]) / 2
            decrement = _solve(factor, step)
            if best > -math.inf and (decrement < 0 or not value > best - 1e-12 * abs(best) - 1e-9):
                for a in range(size):  # The step overshot: go back by half.
                    move[a] /= 2
                    beta[a] -= move[a]
                continue
            if decrement < 0:
                break
            best = -math.inf if len(first) else value
            if decrement < tolerance and not len(first):
                fits.value[model] = value
                break
            for a in range(size):
                move[a] = step[a]
                beta[a] += move[a]
