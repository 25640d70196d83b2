"""Counts whose variance equals their mean."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, pdtr

from bayesift.arrays import Floats
from bayesift.design.adjustment import Overdispersion
from bayesift.families.counts import beta_cdf, log_poisson_peak
from bayesift.families.glm import GLM
from bayesift.kernels.derivatives import by_lanes
from bayesift.kernels.elementary import exp, exp_remainder, log
from bayesift.kernels.lanes import Lanes, maximum


@by_lanes
def _poisson(y: Lanes, trials: Lanes, eta: Lanes, _: float) -> tuple[Lanes, Lanes, Lanes]:
    """Less the value at the peak, where η = log y, so that huge counts keep their digits."""
    size = maximum(y, 1.0)
    gap = eta - log(size)
    mean = size * exp(gap)
    return (y - size) * gap - size * exp_remainder(gap), y - mean, mean


@dataclass(frozen=True)
class Poisson(GLM):
    """Counts whose variance equals their mean: η is its log."""

    name = "poisson"
    has_log_link = True
    ratio = "rate ratio"
    derivatives = _poisson

    def variance(self, mean: Floats, trials: Floats) -> Floats:
        return mean

    def log_constant(self, y: Floats, trials: Floats) -> Floats:
        return np.where(y > 0, log_poisson_peak(y), -1.0)

    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats:
        return np.asarray(pdtr(y, mean))

    def overdispersion_remedy(self, trials: Floats) -> str:
        return "Use family='negative-binomial' or errors='robust'."

    def overdispersed(self, overdispersion: Overdispersion) -> "Poisson":
        return _Overdispersed(overdispersion)


@dataclass(frozen=True)
class _Overdispersed(Poisson):
    """For predictions: a negative binomial whose variance is the one that was seen."""

    overdispersion: Overdispersion

    def variance(self, mean: Floats, trials: Floats) -> Floats:
        return mean * self.extra_variance(mean, trials)

    def extra_variance(self, mean: Floats, trials: Floats) -> Floats:
        return np.maximum(self.overdispersion.ratio(mean), 1 + 1e-6)

    def log_density(self, y: Floats, eta: Floats, trials: Floats) -> Floats:
        mean = np.exp(np.clip(eta, -230, 230))
        odds = self.extra_variance(mean, trials) - 1
        size = mean / odds
        constant = -betaln(size, y + 1) - np.log(size + y)
        return np.asarray(constant - size * np.log1p(odds) - y * np.log1p(1 / odds))

    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats:
        size = (mean + 1e-100) / (self.extra_variance(mean, trials) - 1)
        return beta_cdf(size, y + 1, size, mean)
