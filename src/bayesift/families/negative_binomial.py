"""Counts that vary more than their mean."""

import math
from dataclasses import dataclass

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.data import ModelData
from bayesift.errors import check_number
from bayesift.families.counts import beta_cdf, logistic_constant
from bayesift.families.glm import GLM
from bayesift.kernels.derivatives import by_lanes, logistic
from bayesift.kernels.lanes import Lanes, spread
from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.glm.dispersion import DispersionMarginal
from bayesift.priors.g import ZellnerPrior
from bayesift.priors.normal import Normal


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

    def laplace(self, data: ModelData, prior: ZellnerPrior | Normal) -> MarginalLikelihood:
        if self.dispersion is None:
            return DispersionMarginal(data, type(self), prior)
        return super().laplace(data, prior)

    def variance(self, mean: Floats, trials: Floats) -> Floats:
        return mean + mean**2 / self._size

    def log_constant(self, y: Floats, trials: Floats) -> Floats:
        return np.asarray(logistic_constant(y, self._size) - np.log1p(y / self._size))

    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats:
        return beta_cdf(self._size, y + 1, self._size, mean)
