"""The posterior of the noise variance in one model."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaincc, gammainccinv, ndtr, ndtri

from bayesift.arrays import Floats
from bayesift.posterior.effects import tails


@dataclass(frozen=True)
class NoiseVariance:
    """A mixture of inverse gamma distributions; with endless `df`, a fine grid of values."""

    weights: Floats
    scales: Floats  # each component is InverseGamma(df / 2, df scale / 2)
    df: float

    def mean(self) -> float:
        return float(self.weights @ self.scales / (1 - 2 / self.df)) if self.df > 2 else np.inf

    def var(self) -> float:
        if self.df <= 4:
            return np.inf
        means = self.scales / (1 - 2 / self.df)
        return float(self.weights @ ((means - self.mean()) ** 2 + 2 * means**2 / (self.df - 4)))

    def std(self) -> float:
        return float(np.sqrt(self.var()))

    def median(self) -> float:
        return self.ppf(0.5)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        lower, upper = tails(level)
        return self.ppf(lower), self.ppf(upper)

    def cdf(self, x: float) -> float:
        if x <= 0:
            return 0.0
        if self.df < np.inf:
            return float(self.weights @ gammaincc(self.df / 2, self.df * self.scales / (2 * x)))
        if len(self.scales) == 1:
            return float(x >= self.scales[0])
        return float(ndtr(np.interp(np.log(x), np.log(self.scales), self._scores)))

    def ppf(self, q: float) -> float:
        from scipy.optimize import brentq

        if self.df == np.inf:
            return float(np.exp(np.interp(ndtri(q), self._scores, np.log(self.scales))))
        own = self.df * self.scales / 2 / gammainccinv(self.df / 2, q)
        low, high = np.log(own.min()) - 1e-6, np.log(own.max()) + 1e-6
        return float(np.exp(brentq(lambda t: self.cdf(np.exp(t)) - q, low, high)))

    @property
    def _scores(self) -> Floats:
        return np.asarray(
            ndtri((np.cumsum(self.weights) - self.weights / 2).clip(1e-16, 1 - 1e-16))
        )
