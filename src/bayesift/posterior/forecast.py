"""Predictive distributions for blocks of rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri, softmax

from bayesift.arrays import Floats
from bayesift.families import CountFamily, Family
from bayesift.posterior.mixture import Linear, Mixture

_COMPONENTS = 2048
_AROUND_PEAK = np.arange(-12, 12.1, 0.6)  # in widths of the likelihood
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
        doubt = (means - mean[:, None]) ** 2 @ weights
        if not noisy:
            return np.column_stack([mean, np.sqrt(doubt), family.mean(eta.quantiles, trials)])
        noise = family.variance(means, trials) @ weights
        sd, ends = np.sqrt(doubt + noise), np.empty((len(x), 2))
        # A few nodes will do only where the noise smooths over the gaps between them.
        sharp = doubt > noise / 2
        for kind in np.unique(sharp):
            rows = sharp == kind
            if kind:
                nodes, weights = self._fine_nodes(x[rows], certain[rows])
            else:
                nodes, weights = self._nodes(x, certain, eta, 8, 40)
                nodes = nodes[rows]
            means = family.mean(nodes, trials[rows])
            for end, q in enumerate(tails):
                guess = (mean + ndtri(q) * sd)[rows]
                ends[rows, end] = _count_quantile(family, means, weights, trials[rows], q, guess)
        return np.column_stack([mean, sd, ends])

    def log_score(self, x: Floats, certain: Floats, roles: dict[str, Floats]) -> Floats:
        family, y, trials = self.family, roles["y"], roles["trials"]
        if not isinstance(family, CountFamily):
            return self.mixture.linear(x, 1 / roles["weights"], density_at=y - certain).log_density
        eta = self._eta(x, certain)
        nodes, weights = self._nodes(x, certain, eta, _COMPONENTS, 8 * _COMPONENTS)
        scores = logsumexp(
            family.log_density(y[:, None], nodes, trials[:, None]), axis=1, b=weights
        )

        # Where the likelihood is the narrower factor, the nodes must sit on its peak instead.
        m, shift = family.softplus_form(y, trials)
        peak, width = (
            np.log((y + 0.5) / (m - y + 0.5)) - shift,
            np.sqrt(1 / (y + 0.5) + 1 / (m - y + 0.5)),
        )
        if (rows := (width**2 < eta.variance) & (np.minimum(y, m - y) >= 2)).any():
            grid = peak[rows] + width[rows] * _AROUND_PEAK[:, None]
            logs = [
                self._thin.linear(x[rows], density_at=at - certain[rows]).log_density for at in grid
            ]
            joint = family.log_density(y[rows], grid, trials[rows]) + logs
            scores[rows] = logsumexp(joint, axis=0) + np.log(grid[1] - grid[0])
        return np.asarray(scores)

    def _fine_nodes(self, x: Floats, certain: Floats) -> tuple[Floats, Floats]:
        """Closely spaced quantiles of η, interpolated between fewer exact ones."""
        exact, fine = np.linspace(-4.5, 4.5, 25), np.linspace(-4.5, 4.5, 451)
        between = np.array([np.interp(fine, exact, unit) for unit in np.eye(len(exact))])
        return self._eta(x, certain, 0, ndtr(exact)).quantiles @ between, softmax(-(fine**2) / 2)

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
