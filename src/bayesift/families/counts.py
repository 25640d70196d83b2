"""Constants and tails of count distributions, in forms that keep their digits for huge counts."""

import numpy as np
from scipy.special import betainc, gammaln, ndtr, xlog1py, xlogy

from bayesift.arrays import Floats
from bayesift.kernels.derivatives import MANY


def log_poisson_peak(y: Floats | float) -> Floats:
    """y log y − y − log y!, the log probability of y at the mean y; by Stirling if y is large."""
    large = np.maximum(y, 1000)
    stirling = -np.log(2 * np.pi * large) / 2 - 1 / (12 * large)
    return np.where(y < 1000, xlogy(y, y) - y - gammaln(y + 1), stirling)


def logistic_constant(successes: Floats, failures: Floats | float) -> Floats:
    """What `kernels.derivatives.logistic` leaves out of the log of a binomial probability."""
    total = successes + failures
    peak = log_poisson_peak(successes) + log_poisson_peak(failures) - log_poisson_peak(total)
    entropy = xlog1py(successes, failures / np.maximum(successes, 1e-100))
    entropy += xlog1py(failures, successes / np.maximum(failures, 1e-100))
    return np.where(np.minimum(successes, failures) > MANY, peak, peak + entropy)


def beta_cdf(a: Floats | float, b: Floats, u: Floats | float, v: Floats) -> Floats:
    """Of Beta(a, b) at u / (u + v), which may be too near 1 to be written down."""
    a, b, u, v = np.broadcast_arrays(a, b, np.maximum(u, 1e-100), np.maximum(v, 1e-100))
    cdf, huge = np.empty(a.shape), np.minimum(a, b) > 1e6
    low, high = ~huge & (u <= v), ~huge & (u > v)
    cdf[low] = betainc(a[low], b[low], (u / (u + v))[low])
    cdf[high] = 1 - betainc(b[high], a[high], (v / (u + v))[high])
    # There betainc is slow and rough, but the log odds are normal but for a slight skew.
    a, b = a[huge], b[huge]
    sd = np.sqrt(1 / a + 1 / b)
    z = np.clip((np.log(u[huge] / a * b / v[huge]) + (1 / a - 1 / b) / 2) / sd, -40, 40)
    cdf[huge] = ndtr(z - (1 / b**2 - 1 / a**2) / sd**3 * (z * z - 1) / 6)
    return cdf
