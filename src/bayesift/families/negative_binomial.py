"""Counts that vary more than their mean."""

import math
from dataclasses import dataclass

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.rows import Rows
from bayesift.families.counts import beta_cdf, logistic_constant
from bayesift.families.dispersed import Dispersed, DispersionMixture, Members
from bayesift.families.glm import GLM
from bayesift.families.poisson import Poisson
from bayesift.kernels.derivatives import by_lanes, logistic
from bayesift.kernels.lanes import Lanes, spread


@by_lanes
def _negative_binomial(
    y: Lanes, trials: Lanes, eta: Lanes, log_dispersion: float
) -> tuple[Lanes, Lanes, Lanes]:
    """y successes before 1 / dispersion failures, at the odds mean × dispersion."""
    return logistic(y, spread(math.exp(-log_dispersion)), eta + log_dispersion)


@dataclass(frozen=True)
class NegativeBinomial(Dispersed):
    """The variance is mean + dispersion × mean². R's theta is the dispersion's inverse.

    If it is None, each model integrates over it.
    """

    name = "negative-binomial"
    has_log_link = True
    ratio = "rate ratio"
    derivatives = _negative_binomial
    has_heavy_tail = True

    def least_dispersed(self, rows: Rows) -> GLM:
        return Poisson()

    def mixture(self, median: float, members: Members) -> Dispersed:
        return _Averaged(median, members)

    def variance(self, mean: Floats, trials: Floats) -> Floats:
        return mean + mean**2 / self.shape

    def log_constant(self, y: Floats, trials: Floats) -> Floats:
        return np.asarray(logistic_constant(y, self.shape) - np.log1p(y / self.shape))

    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats:
        return beta_cdf(self.shape, y + 1, self.shape, mean)


@dataclass(frozen=True)
class _Averaged(DispersionMixture, NegativeBinomial):
    pass
