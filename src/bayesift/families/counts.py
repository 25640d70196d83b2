"""Counts with no upper limit: η is the log of their mean."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betainc, betaln, gammaln, pdtr

from bayesift.arrays import Floats
from bayesift.errors import check_number
from bayesift.families.base import CountFamily

_ENDLESS = 1e30  # A negative binomial of this size is a Poisson to the last digit.


class _LogLink(CountFamily):
    ratio = "rate ratio"
    support = "a whole number, 0 or more"

    def mean(self, eta: Floats, trials: Floats) -> Floats:
        return np.exp(np.minimum(eta, 300))


@dataclass(frozen=True)
class Poisson(_LogLink):
    """The variance equals the mean."""

    name = "poisson"

    def softplus_form(self, y: Floats, trials: Floats) -> tuple[Floats, float]:
        return y + _ENDLESS, -np.log(_ENDLESS)

    def variance(self, mean: Floats, trials: Floats) -> Floats:
        return mean

    def log_density(self, y: Floats, eta: Floats, trials: Floats) -> Floats:
        return np.asarray(y * eta - self.mean(eta, trials) - gammaln(y + 1))

    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats:
        return np.asarray(pdtr(y, mean))

    def overdispersion_remedy(self, trials: Floats) -> str:
        return "Use family='negative-binomial'."


@dataclass(frozen=True)
class NegativeBinomial(_LogLink):
    """The variance is mean + dispersion × mean². None estimates it; R's theta is its inverse."""

    dispersion: float | None = None
    name = "negative-binomial"

    def __post_init__(self) -> None:
        if self.dispersion is not None:
            check_number("dispersion", self.dispersion)

    @property
    def _size(self) -> float:
        return 1 / (self.dispersion or 1)

    def softplus_form(self, y: Floats, trials: Floats) -> tuple[Floats, float]:
        return y + self._size, -np.log(self._size)

    def variance(self, mean: Floats, trials: Floats) -> Floats:
        return mean + mean**2 / self._size

    def log_density(self, y: Floats, eta: Floats, trials: Floats) -> Floats:
        size, log_odds = self._size, eta - np.log(self._size)
        ways = -np.log(y + size) - betaln(y + 1, size)
        return np.asarray(ways + y * log_odds - (y + size) * np.logaddexp(0, log_odds))

    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats:
        return np.asarray(betainc(self._size, y + 1, self._size / (self._size + mean)))

    @property
    def estimates_dispersion(self) -> bool:
        return self.dispersion is None

    def with_dispersion(self, dispersion: float) -> Self:
        return type(self)(dispersion)
