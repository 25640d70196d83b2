"""Stand-ins for the prior's tables, within one batch of prefixes of equal width.

There r keeps to a narrow range, where a high root of the Bayes factor is close to a polynomial.
Squaring that a few times gives the weight, far more cheaply than a table and an exponential.
The variable is (r - middle) / (r + middle), which is nearly linear in log r.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from bayesift.kernels.curves import OFFSET, read_table
from bayesift.kernels.elementary import exp
from bayesift.kernels.jit import helper, inlined
from bayesift.kernels.lanes import (
    LANES,
    Lanes,
    Strip,
    absolute,
    any_lane,
    lane,
    number,
    row,
    spread,
    strip,
    strip_from,
)
from bayesift.kernels.tree.memory import CURVES, Shortcuts, Tree, Workspace

_MOST_TERMS = LANES - 2  # The rest show whether the series has converged.
_SHRINKAGE_TOLERANCE = 10  # in tolerances: it touches only means and sds
_WIDEST_LOG_RANGE = 200  # of the Bayes factor, which must not underflow

# The lanes hold in turn the points of a fit, its Chebyshev series, and its coefficients.
_PLACES, _DEGREES = chebyshev.chebpts2(LANES), np.arange(LANES, dtype=float)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_PLACES, LANES - 1)).T.copy()
_TO_POWERS = np.array([np.pad(chebyshev.cheb2poly(t), (0, LANES))[:LANES] for t in np.eye(LANES)])


class LocalCurves(NamedTuple):
    middle: float
    terms: int  # of the polynomial for the root of the Bayes factor; 0 if there are no curves
    squarings: int
    shrinkage_terms: int  # of those for E[κ] and E[s κ]; 0 if κ is fixed


NO_CURVES = LocalCurves(0.0, 0, 0, 0)


@helper
def _fit(values: Lanes, tolerance: float, scales: Lanes, out: Strip) -> int:
    """Write the shortest polynomial that will do, and return its number of terms.

    A Chebyshev series that is cut short errs by at most the sum of the coefficients cut.
    """
    out[0], series, powers = values, spread(0.0), spread(0.0)
    for i in range(LANES):
        series += strip(_TO_SERIES)[i] * number(out, i)
    out[0], terms, error = series, LANES, 0.0
    while terms > 1 and error + abs(number(out, terms - 1)) < tolerance:
        terms -= 1
        error += abs(number(out, terms))
    for i in range(terms):
        powers += strip(_TO_POWERS)[i] * number(out, i)
    out[0] = powers * scales
    return terms


@helper
def fit_local_curves(
    tree: Tree, work: Workspace, shortcuts: Shortcuts, low: float, high: float
) -> LocalCurves:
    """For r from low to high."""
    curves, offsets = tree.curves, row(work.curves, 0)[OFFSET]
    if any_lane(absolute(offsets - lane(offsets, 0)) > 0) or not 0 < high < 100 * low:
        return NO_CURVES
    middle = math.sqrt(min(low / high, 1 - 1e-6)) * high
    stretch = (high + middle) / (high - middle)
    r = middle * (stretch + strip(_PLACES)[0]) / (stretch - strip(_PLACES)[0])
    scales = exp(strip(_DEGREES)[0] * math.log(stretch))
    squarings = terms = shrinkage_terms = 0
    for columns in range(tree.edge[tree.free] + 1):
        logs = read_table(curves.log_bayes_factor, row(work.curves, columns), r, curves)
        shortcuts.log_peak[columns] = lane(logs, 0)
        row(shortcuts.coefficients, columns)[0] = logs = logs - lane(logs, 0)
        if any_lane(absolute(logs) > _WIDEST_LOG_RANGE):
            return NO_CURVES
        while any_lane(absolute(logs) > 1 << squarings):
            squarings += 1
    for columns in range(tree.edge[tree.free] + 1):
        own = row(shortcuts.coefficients, columns)
        root = exp(own[0] / (1 << squarings))
        tolerance = shortcuts.tolerance * lane(root, LANES - 1) / (1 << squarings)
        terms = max(terms, _fit(root, tolerance, scales, own))
        for which in range(1, CURVES if curves.fixed_kappa < 0 else 1):
            table = curves.kappa if which == 1 else curves.s_kappa
            values = read_table(table, row(work.curves, columns), r, curves)
            tolerance = _SHRINKAGE_TOLERANCE * shortcuts.tolerance
            needed = _fit(values, tolerance, scales, strip_from(own, which))
            shrinkage_terms = max(shrinkage_terms, needed)
    if max(terms, shrinkage_terms) > _MOST_TERMS:
        return NO_CURVES
    return LocalCurves(middle, terms, squarings, shrinkage_terms)


@inlined
def read_pair(coefficients: Strip, terms: int, x: Strip) -> tuple[Lanes, Lanes]:
    """A polynomial at x[0], and that for one more column at x[1]. Each fills the other's waits."""
    wider, first, second = strip_from(coefficients, CURVES), x[0], x[1]
    a, b = spread(number(coefficients, terms - 1)), spread(number(wider, terms - 1))
    for i in range(terms - 2, -1, -1):
        a, b = a * first + number(coefficients, i), b * second + number(wider, i)
    return a, b
