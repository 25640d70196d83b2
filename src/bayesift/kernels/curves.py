"""A prior as the kernels see it: tables over a model's number of columns k and its fit r.

r is the model's residual sum of squares over the base model's, s = g / (1 + g) is the shrinkage
factor, and κ = 1 - s is the weight on the prior mean.
"""

from typing import NamedTuple

from bayesift.arrays import Floats
from bayesift.kernels.jit import inlined
from bayesift.kernels.lanes import Lanes, Strip, interpolate, maximum, minimum

ORIGIN, SLOPE, OFFSET, NOISE = range(4)


class BayesFactorCurves(NamedTuple):
    log_bayes_factor: Floats  # (panels, PANEL_TERMS), as are the next two
    kappa: Floats  # E[κ]
    s_kappa: Floats  # E[s κ]
    by_size: Floats  # (k, 4): ORIGIN, SLOPE, OFFSET, NOISE. The last row blocks all larger models
    least_r: float
    fixed_kappa: float  # κ if all models share it, or else -1
    known_noise: float  # E[σ²] = known_noise + NOISE * (E[κ] + r E[s])
    penalised: bool  # the Gram matrix is I + X'X, and the evidence holds -½ of its log determinant


@inlined
def table_argument(r: Lanes, least_r: float, origin: Lanes, slope: Lanes) -> Lanes:
    """Where to read the tables: a linear function of the F statistic."""
    r = minimum(maximum(r, least_r), 1.0)
    return origin + slope * (1 - r) / r


@inlined
def read_table(table: Floats, by_size: Strip, r: Lanes, curves: BayesFactorCurves) -> Lanes:
    z = table_argument(r, curves.least_r, by_size[ORIGIN], by_size[SLOPE])
    return interpolate(table, by_size[OFFSET], z)
