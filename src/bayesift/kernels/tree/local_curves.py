"""Stand-ins for the prior's tables, within one batch of prefixes.

Under one prefix, r keeps to a narrow range, where a single polynomial for each size is usually as
accurate as the table and twice as quick to evaluate. Where it is not, the tables are used.
"""

import numpy as np
from numpy.polynomial import chebyshev

from bayesift.arrays import Floats
from bayesift.kernels.curves import read_table
from bayesift.kernels.elementary import BLOCKED, polynomial
from bayesift.kernels.jit import helper, inlined
from bayesift.kernels.lanes import (
    Lanes,
    absolute,
    any_lane,
    maximum,
    minimum,
    row,
    spread,
    sqrt,
    strip,
    strip_from,
    where,
)
from bayesift.kernels.tree.memory import LONG, SHORT, Tree, Workspace

_TOLERANCE = 1e-9


def _fitting_matrix(terms: int) -> Floats:
    """From values at the Chebyshev points to coefficients, the lowest power first."""
    series = np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts1(LONG), LONG - 1))
    powers = [np.pad(chebyshev.cheb2poly(row), (0, LONG))[:LONG] for row in np.eye(terms)]
    return np.ascontiguousarray(np.array(powers).T @ series[:terms])


_PLACES = np.r_[chebyshev.chebpts1(LONG), -1, 1]  # The error is largest at the two ends.
_FITS = np.array([_fitting_matrix(terms) for terms in (LONG, SHORT, SHORT)])


@helper
def fit_local_curves(tree: Tree, work: Workspace, low: Lanes, high: Lanes) -> bool:
    """Fit polynomials for r from low to high, and say whether they will do.

    Their variable, stretch (r - middle) / (r + middle), runs from -1 to 1 and is nearly log r.
    """
    curves = tree.curves
    middle = sqrt(minimum(maximum(low / high, 1e-3), 1 - 1e-6)) * high
    stretch = (high + middle) / (high - middle)
    strip(work.local_range)[0], strip(work.local_range)[1] = middle, stretch
    alive, values = strip(work.log_factor)[tree.free] > BLOCKED / 2, strip(work.local_values)
    if any_lane(where(alive, high - 10 * low, 0.0) > 0):
        return False
    for columns in range(tree.edge[tree.free] + 1):
        for which in range(3 if curves.fixed_kappa < 0 else 1):
            table = (curves.log_bayes_factor, curves.kappa, curves.s_kappa)[which]
            for i in range(LONG + 2):
                r = middle * (stretch + _PLACES[i]) / (stretch - _PLACES[i])
                values[i] = read_table(table, row(work.curves, columns), r, curves)
            coefficients = strip_from(work.local, (3 * columns + which) * LONG)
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


@inlined
def read_local_curves(tree: Tree, work: Workspace, size: int, columns: int) -> None:
    """`leaf_block.read_tables`, from the polynomials."""
    leaf = work.leaf
    middle, stretch = strip(work.local_range)[0], strip(work.local_range)[1]
    for m in range(len(leaf.r)):
        r = strip(leaf.r)[m]
        x = stretch * (r - middle) / (r + middle)
        own = strip_from(work.local, 3 * LONG * (columns + tree.leaf_width[m]))
        prior = strip(work.size_prior)[size + tree.leaf_size[m]] + strip(leaf.log_factor)[m]
        strip(leaf.log_weight)[m] = polynomial(own, LONG, x) + prior
        if tree.curves.fixed_kappa < 0:
            strip(leaf.kappa)[m] = polynomial(strip_from(own, LONG), SHORT, x)
            strip(leaf.s_kappa)[m] = polynomial(strip_from(own, 2 * LONG), SHORT, x)
