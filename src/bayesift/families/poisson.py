"""Counts whose variance equals their mean."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, pdtr

from bayesift.arrays import Floats
from bayesift.families.glm import GLM
from bayesift.kernels.derivatives import by_lanes
from bayesift.kernels.elementary import exp, log
from bayesift.kernels.lanes import Lanes, absolute, maximum, where


@by_lanes
def _poisson(y: Lanes, trials: Lanes, eta: Lanes, _: float) -> tuple[Lanes, Lanes, Lanes]:
    """Less the value at the peak, where η = log y, so that huge counts keep their digits."""
    size = maximum(y, 1.0)
    gap = eta - log(size)
    mean = size * exp(gap)
    series = gap * gap * (0.5 + gap * (1 / 6 + gap * (1 / 24 + gap / 120)))
    near_peak = (y - size) * gap - size * series
    return where(absolute(gap) < 0.01, near_peak, y * gap + size - mean), y - mean, mean


def _log_peak(y: Floats) -> Floats:
    """The log probability of y at the mean max(y, 1); for a large y, by Stirling's series."""
    size = np.maximum(y, 1)
    exact = y * np.log(size) - size - gammaln(y + 1)
    return np.where(y < 1000, exact, -np.log(2 * np.pi * size) / 2 - 1 / (12 * size))


@dataclass(frozen=True)
class Poisson(GLM):
    """Counts whose variance equals their mean: η is its log."""

    name = "poisson"
    ratio = "rate ratio"
    derivatives = _poisson

    def variance(self, mean: Floats, trials: Floats) -> Floats:
        return mean

    def log_constant(self, y: Floats, trials: Floats) -> Floats:
        return _log_peak(y)

    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats:
        return np.asarray(pdtr(y, mean))

    def overdispersion_remedy(self, trials: Floats) -> str:
        return "Use family='negative-binomial'."
