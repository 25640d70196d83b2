"""The cumulative logit likelihood, with its cut-points α maximised out: P(y ≤ k) = σ(α[k] − η).

A row of class k has the probability σ(α[k] − η) σ(η − α[k − 1]) (1 − exp(α[k − 1] − α[k])), so the
information about α is tridiagonal. A weighted mean of α is held fixed, and the intercept takes its
place. The rows are sorted by class into slots, with each class starting on a whole lane.
"""

import math

import numpy as np
from scipy.special import logit

from bayesift.arrays import Floats, Ints
from bayesift.design.rows import Rows
from bayesift.kernels.derivatives import logistic
from bayesift.kernels.jit import helper
from bayesift.kernels.lanes import LANES, spread, strip, total, whole_lanes
from bayesift.kernels.profile import (
    DIAGONAL,
    INFORMATION,
    LOG_LIKELIHOOD,
    SCORE,
    Structure,
    evaluate,
    side_by_side,
)
from bayesift.marginal.blurred import LOGISTIC_BLUR

_SIZES, _STARTS, _ROW = range(3)
_WEIGHT, _CLASS_WEIGHT, _BASE_CUTS, _CONSTRAINT = range(4)
_ETA, _SCORE, _UPPER, _LOWER, _CUTS, _GRADIENT, _MAIN, _SIDE, _STEP, _NORMAL = range(10)
"""Of the state. _UPPER and _LOWER are a slot's information about its two cuts; _MAIN and _SIDE are
the diagonals of the cuts' information, and then of its Cholesky factor."""


@helper
def _expand(places: Ints, table: Floats, state: Floats) -> float:
    """The log likelihood at the state's cuts, with its derivatives."""
    count, value = places[_SIZES, 0], spread(0.0)
    cuts, gradient, main, side = state[_CUTS], state[_GRADIENT], state[_MAIN], state[_SIDE]
    eta, weights, scores = strip(state[_ETA]), strip(table[_WEIGHT]), strip(state[_SCORE])
    for v in range(places[_STARTS, count + 1]):
        scores[v] = 0.0
    gaps = 0.0
    for k in range(count):
        slope = curvature = spread(0.0)
        for v in range(places[_STARTS, k], places[_STARTS, k + 2]):
            sign = 1.0 if v < places[_STARTS, k + 1] else -1.0
            own, score, information = logistic(weights[v], spread(0.0), sign * (cuts[k] - eta[v]))
            value, slope, curvature = value + own, slope + sign * score, curvature + information
            scores[v] -= sign * score
            strip(state[_UPPER if sign > 0 else _LOWER])[v] = information
        gradient[k], side[k] = total(slope), 0.0
        main[k] = total(curvature) + 1e-12 * table[_CLASS_WEIGHT, k]
        if k:
            weight, gap = table[_CLASS_WEIGHT, k], cuts[k] - cuts[k - 1]
            odds = 1 / math.expm1(min(gap, 600.0))
            gaps -= weight * math.log1p(odds)
            side[k] = -weight * odds * (1 + odds)
            gradient[k] += weight * odds
            gradient[k - 1] -= weight * odds
            main[k] -= side[k]
            main[k - 1] -= side[k]
    for k in range(count):
        side[k] /= main[k - 1] if k else 1.0
        main[k] = math.sqrt(max(main[k] - side[k] ** 2, 1e-14 * main[k]))
        state[_NORMAL, k] = table[_CONSTRAINT, k]
    _solve_forwards(state, count, state[_NORMAL])
    return float(total(value) + gaps)


@helper
def _solve_forwards(state: Floats, count: int, b: Floats) -> None:
    for k in range(count):
        b[k] = (b[k] - (state[_SIDE, k] * b[k - 1] if k else 0.0)) / state[_MAIN, k]


@helper
def _whiten(state: Floats, count: int, b: Floats) -> float:
    """In place, L⁻¹b without its part along the constraint. Return its squared length."""
    _solve_forwards(state, count, b)
    normal, along, length, rest = state[_NORMAL], 0.0, 1e-300, 0.0
    for k in range(count):
        along, length = along + normal[k] * b[k], length + normal[k] ** 2
    for k in range(count):
        b[k] -= along / length * normal[k]
        rest += b[k] ** 2
    return rest


def _maximise(places: Ints, table: Floats, state: Floats, eta: Floats, out: Floats) -> None:
    count, cuts, step = places[_SIZES, 0], state[_CUTS], state[_STEP]
    slots, mass, mean, square, centre = LANES * places[_STARTS, count + 1], 0.0, 0.0, 0.0, 0.0
    for i in range(slots):
        state[_ETA, i] = own = eta[places[_ROW, i]]
        weight = table[_WEIGHT, i]
        mass, mean, square = mass + weight, mean + weight * own, square + weight * own * own
    stretch = math.sqrt(1 + LOGISTIC_BLUR * max(square / mass - (mean / mass) ** 2, 0.0))
    for k in range(count):
        centre += table[_CONSTRAINT, k] * table[_BASE_CUTS, k]
    for k in range(count):
        cuts[k] = centre + stretch * (table[_BASE_CUTS, k] - centre)
    value = _expand(places, table, state)
    for _ in range(100):
        for k in range(count):
            step[k] = state[_GRADIENT, k]
        if not _whiten(state, count, step) > 1e-11:
            break
        share = 1.0
        for k in range(count - 1, -1, -1):
            later = state[_SIDE, k + 1] * step[k + 1] if k < count - 1 else 0.0
            step[k] = (step[k] - later) / state[_MAIN, k]
        for k in range(1, count):  # No gap may close.
            if step[k] < step[k - 1]:
                share = min(share, 0.9 * (cuts[k] - cuts[k - 1]) / (step[k - 1] - step[k]))
        before, move = value, share
        for _ in range(50):
            for k in range(count):
                cuts[k] += move * step[k]
            value = _expand(places, table, state)
            if value >= before - 1e-12 * abs(before):
                break
            share /= 2
            move = -share
        if value <= before and share < 1:
            break
    for i in range(slots):
        if table[_WEIGHT, i] > 0:
            row = places[_ROW, i]
            out[SCORE, row] = state[_SCORE, i]
            out[INFORMATION, row] = out[DIAGONAL, row] = state[_UPPER, i] + state[_LOWER, i]
    out[LOG_LIKELIHOOD, 0] = value


@helper
def _coupling(places: Ints, state: Floats, x: Floats, out: Floats) -> None:
    """The information between the cuts and a coefficient of x."""
    for k in range(places[_SIZES, 0]):
        total = 0.0
        for i in range(LANES * places[_STARTS, k], LANES * places[_STARTS, k + 1]):
            total += state[_UPPER, i] * x[np.uint64(places[_ROW, i])]
        for i in range(LANES * places[_STARTS, k + 1], LANES * places[_STARTS, k + 2]):
            total += state[_LOWER, i] * x[np.uint64(places[_ROW, i])]
        out[k] = total


def _reduce(places: Ints, table: Floats, state: Floats, x: Floats, out: Floats) -> None:
    _coupling(places, state, x, out[0])
    _whiten(state, places[_SIZES, 0], out[0])


def cut_structure(rows: Rows) -> Structure:
    """For the classes that these rows have."""
    _, classes, sizes = np.unique(rows.y, return_inverse=True, return_counts=True)
    starts = np.cumsum([0, *map(whole_lanes, sizes)])
    order = np.argsort(classes, kind="stable")
    slots = np.arange(len(rows)) + (LANES * starts[:-1] - np.cumsum(sizes) + sizes)[classes[order]]
    row, weights = np.zeros((2, LANES * starts[-1]))
    row[slots], weights[slots] = order, rows.weights[order]
    totals = np.bincount(classes, rows.weights)
    below = np.cumsum(totals)[:-1] / totals.sum()
    # With these weights, the base model's intercept tells nothing of the gaps.
    constraint = (totals[:-1] + totals[1:]) * below * (1 - below)
    table = [weights, totals, logit(below), constraint / constraint.sum()]
    places = side_by_side([[len(below)], starts, row], len(row), np.int64)
    table_array = side_by_side(table, len(row), float)
    return Structure(_maximise, _reduce, places, table_array, _NORMAL + 1, len(rows), len(below))


def cuts_at(structure: Structure, eta: Floats) -> Floats:
    return np.asarray(evaluate(structure, eta)[1].state[_CUTS, : structure.height])
