"""Predictive distributions for blocks of rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, ndtri

from bayesift.arrays import Floats
from bayesift.families import CountFamily, Family
from bayesift.posterior.mixture import Linear, Mixture

_COMPONENTS = 2048
_HERMITE = np.polynomial.hermite_e.hermegauss


@dataclass(frozen=True)
class Forecaster:
    """Each method takes the rows' centred x, the certain part of η, and their roles by name."""

    mixture: Mixture
    family: Family

    @cached_property
    def _thin(self) -> Mixture:
        return self.mixture.thinned(_COMPONENTS)

    @cached_property
    def _coarse(self) -> dict[int, Mixture]:
        return {size: self._thin.thinned(size) for size in (8, 256, _COMPONENTS)}

    def mean(self, x: Floats, certain: Floats, roles: dict[str, Floats]) -> Floats:
        if not isinstance(self.family, CountFamily):
            return certain + x @ self.mixture.mean[self.mixture.used]
        nodes, weights = self._nodes(x, certain, self._eta(x, certain), 256, 1024)
        return self.family.mean(nodes, roles["trials"][:, None]) @ weights

    def interval(
        self, x: Floats, certain: Floats, roles: dict[str, Floats], tails: Floats, noisy: bool
    ) -> Floats:
        """Columns: mean, sd, lower, upper."""
        family = self.family
        if not isinstance(family, CountFamily):
            eta = self._eta(x, certain, noisy / roles["weights"], tails)
            return np.column_stack([eta.mean, np.sqrt(eta.variance), eta.quantiles])
        trials, eta = roles["trials"][:, None], self._eta(x, certain, 0, None if noisy else tails)
        nodes, weights = self._nodes(x, certain, eta, 256, 1024)
        means = family.mean(nodes, trials)
        mean = means @ weights
        variance = ((means - mean[:, None]) ** 2 + noisy * family.variance(means, trials)) @ weights
        if not noisy:
            return np.column_stack([mean, np.sqrt(variance), family.mean(eta.quantiles, trials)])
        nodes, weights = self._nodes(x, certain, eta, 8, 40)
        means, sd = family.mean(nodes, trials), np.sqrt(variance)
        ends = (
            _count_quantile(family, means, weights, trials, q, mean + ndtri(q) * sd) for q in tails
        )
        return np.column_stack([mean, sd, *ends])

    def log_score(self, x: Floats, certain: Floats, roles: dict[str, Floats]) -> Floats:
        y = roles["y"]
        if not isinstance(self.family, CountFamily):
            return self.mixture.linear(x, 1 / roles["weights"], density_at=y - certain).log_density
        nodes, weights = self._nodes(
            x, certain, self._eta(x, certain), _COMPONENTS, 8 * _COMPONENTS
        )
        logs = self.family.log_density(y[:, None], nodes, roles["trials"][:, None])
        return np.asarray(logsumexp(logs, axis=1, b=weights))

    def _eta(
        self, x: Floats, certain: Floats, noise: Floats | float = 0, tails: Floats | None = None
    ) -> Linear:
        """From the thinned mixture, moved and stretched to the best mean and variance there are."""
        rough = self._thin.linear(x, noise, tails)
        mean, variance = certain + x @ self.mixture.mean[self.mixture.used], rough.variance
        stretch = np.ones(len(x))
        if self.mixture.least_df > 2:
            exact = self.mixture.exact_variance(x, noise)
            variance = np.where(np.isnan(exact), variance, exact)
            stretch = np.sqrt(variance / np.maximum(rough.variance, 1e-300))
        quantiles = mean[:, None] + (rough.quantiles - rough.mean[:, None]) * stretch[:, None]
        return rough._replace(mean=mean, variance=variance, quantiles=quantiles)

    def _nodes(
        self, x: Floats, certain: Floats, eta: Linear, components: int, budget: int
    ) -> tuple[Floats, Floats]:
        """A quadrature rule for η: Gauss–Hermite within a few components, with η's own moments."""
        coarse = self._coarse[components]
        z, hermite = _HERMITE(min(32, budget // len(coarse.weights)))
        parts = coarse.linear(x, components=True)
        nodes = (parts.locations[:, :, None] + parts.scales[:, :, None] * z).reshape(len(x), -1)
        weights = np.outer(coarse.weights, hermite / hermite.sum()).ravel()
        nodes -= (nodes @ weights)[:, None]
        nodes *= np.sqrt(eta.variance / np.maximum(nodes**2 @ weights, 1e-300))[:, None]
        return nodes + eta.mean[:, None], weights


def _count_quantile(
    family: CountFamily, means: Floats, weights: Floats, trials: Floats, q: float, guess: Floats
) -> Floats:
    """The least count whose cdf reaches q: gallop away from the guess, and then bisect."""
    low, high = np.full(len(guess), -1.0), np.full(len(guess), np.inf)
    trial, reach = np.floor(guess.clip(0, 1e15)), 1.0
    while len(rows := np.flatnonzero((high - low > 1) & (low < 1e15))):
        enough = family.cdf(trial[rows, None], means[rows], trials[rows]) @ weights >= q
        high[rows[enough]], low[rows[~enough]] = trial[rows[enough]], trial[rows[~enough]]
        middle = np.floor((low + high) / 2)
        trial = np.where(
            trial == high, np.maximum(high - reach, middle), np.minimum(low + reach, middle)
        )
        reach *= 2
    return high
