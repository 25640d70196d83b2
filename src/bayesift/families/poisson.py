"""Counts whose variance equals their mean."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, pdtr

from bayesift.arrays import Floats
from bayesift.families.glm import GLM
from bayesift.kernels.derivatives import by_lanes
from bayesift.kernels.elementary import exp
from bayesift.kernels.lanes import Lanes


@by_lanes
def _poisson(y: Lanes, trials: Lanes, eta: Lanes, _: float) -> tuple[Lanes, Lanes, Lanes]:
    mean = exp(eta)
    return y * eta - mean, y - mean, mean


@dataclass(frozen=True)
class Poisson(GLM):
    """Counts whose variance equals their mean: η is its log."""

    name = "poisson"
    ratio = "rate ratio"
    derivatives = _poisson

    def variance(self, mean: Floats, trials: Floats) -> Floats:
        return mean

    def log_constant(self, y: Floats, trials: Floats) -> Floats:
        return np.asarray(-gammaln(y + 1))

    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats:
        return np.asarray(pdtr(y, mean))

    def overdispersion_remedy(self, trials: Floats) -> str:
        return "Use family='negative-binomial'."
