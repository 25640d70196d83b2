"""Stand-ins for the prior's tables, within one batch of heads.

Under one head, r keeps to a narrow range, where a single polynomial for each size is usually as
accurate as the table and twice as quick to evaluate. Where it is not, the tables are used.
"""

import numpy as np
from numpy.polynomial import chebyshev

from bayesift.arrays import Floats
from bayesift.kernels.curves import OFFSET, ORIGIN, SLOPE, BayesFactorCurves, table_argument
from bayesift.kernels.elementary import BLOCKED
from bayesift.kernels.jit import helper, inlined
from bayesift.kernels.lanes import (
    Lanes,
    Strip,
    absolute,
    any_lane,
    interpolate,
    maximum,
    minimum,
    spread,
    sqrt,
    strip,
    strip_from,
    where,
)
from bayesift.kernels.tree.memory import Desk, Tree

LONG, SHORT = 12, 8
"""The coefficients for the log Bayes factor, and for each of the two moments of the shrinkage."""
_TOLERANCE = 1e-9


def _fitting_matrix(terms: int) -> Floats:
    """From values at the Chebyshev points to coefficients, the lowest power first."""
    series = np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts1(LONG), LONG - 1))
    powers = [np.pad(chebyshev.cheb2poly(row), (0, LONG))[:LONG] for row in np.eye(terms)]
    return np.ascontiguousarray(np.array(powers).T @ series[:terms])


_PLACES = np.r_[chebyshev.chebpts1(LONG), -1, 1]  # The error is largest at the two ends.
_FITS = np.array([_fitting_matrix(terms) for terms in (LONG, SHORT, SHORT)])


@inlined
def polynomial(coefficients: Strip, terms: int, x: Lanes) -> Lanes:
    square, value = x * x, coefficients[terms - 1] * x + coefficients[terms - 2]
    for i in range(terms - 4, -1, -2):
        value = value * square + (coefficients[i + 1] * x + coefficients[i])
    return value


@helper
def fit_local_curves(
    tree: Tree, curves: BayesFactorCurves, desk: Desk, low: Lanes, high: Lanes
) -> bool:
    """Fit polynomials for r from low to high, and say whether they will do.

    Their variable, stretch (r - middle) / (r + middle), runs from -1 to 1 and is nearly log r.
    """
    middle = sqrt(minimum(maximum(low / high, 1e-3), 1 - 1e-6)) * high
    stretch = (high + middle) / (high - middle)
    strip(desk.local_range)[0], strip(desk.local_range)[1] = middle, stretch
    alive, values = strip(desk.log_factor)[tree.tail] > BLOCKED / 2, strip(desk.local_values)
    if any_lane(where(alive, high - 10 * low, 0.0) > 0):
        return False
    for columns in range(tree.edge[tree.tail] + 1):
        row = strip_from(desk.curves, 4 * columns)
        for which in range(3 if curves.fixed_shrunk < 0 else 1):
            table = (curves.log_bayes_factor, curves.shrunk, curves.spread)[which]
            for i in range(LONG + 2):
                r = middle * (stretch + _PLACES[i]) / (stretch - _PLACES[i])
                z = table_argument(r, curves.least_r, row[ORIGIN], row[SLOPE])
                values[i] = interpolate(table, row[OFFSET], z)
            coefficients = strip_from(desk.local, (3 * columns + which) * LONG)
            for power in range(LONG):
                value = values[0] if power == 0 else spread(0.0)
                for i in range(1, LONG):
                    value += _FITS[which, power, i] * (values[i] - values[0])
                coefficients[power] = value
            for i in range(LONG, LONG + 2):
                error = absolute(polynomial(coefficients, LONG, spread(_PLACES[i])) - values[i])
                if any_lane(where(alive, error, 0.0) > _TOLERANCE + 1e-14 * absolute(values[i])):
                    return False
    return True
