"""Counts that vary more than their mean."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, betaln

from bayesift.arrays import Floats
from bayesift.errors import check_number
from bayesift.families.glm import GLM
from bayesift.kernels.derivatives import by_lanes, logistic
from bayesift.kernels.lanes import Lanes, spread


@by_lanes
def _negative_binomial(
    y: Lanes, trials: Lanes, eta: Lanes, log_dispersion: float
) -> tuple[Lanes, Lanes, Lanes]:
    """y successes before 1 / dispersion failures, at the odds mean × dispersion."""
    return logistic(y, spread(math.exp(-log_dispersion)), eta + log_dispersion)


@dataclass(frozen=True)
class NegativeBinomial(GLM):
    """The variance is mean + dispersion × mean². None estimates it; R's theta is its inverse."""

    dispersion: float | None = None

    name = "negative-binomial"
    ratio = "rate ratio"
    derivatives = _negative_binomial

    def __post_init__(self) -> None:
        if self.dispersion is not None:
            check_number("dispersion", self.dispersion)

    @property
    def estimates_dispersion(self) -> bool:
        return self.dispersion is None

    @property
    def log_dispersion(self) -> float:
        return math.log(self.dispersion or 1)

    @property
    def _size(self) -> float:
        return 1 / (self.dispersion or 1)

    def variance(self, mean: Floats, trials: Floats) -> Floats:
        return mean + mean**2 / self._size

    def log_constant(self, y: Floats, trials: Floats) -> Floats:
        return np.asarray(-np.log(y + self._size) - betaln(y + 1, self._size))

    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats:
        return np.asarray(betainc(self._size, y + 1, self._size / (self._size + mean)))
