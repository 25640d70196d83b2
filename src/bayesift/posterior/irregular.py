"""Predictions under noise that is unequal, skewed or heavy in the tails."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, ndtr

from bayesift.arrays import Floats
from bayesift.design.noise import Noise, spread_of
from bayesift.design.rows import Rows
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.predictive import Eta, Predictive

_BISECTIONS = 26


class IrregularPredictive(Predictive):
    """A normal η plus the noise that was found, blended with `textbook` by the noise's strength."""

    is_linear = True

    def __init__(self, textbook: Predictive, posterior: Mixture, noise: Noise) -> None:
        self.textbook, self.eta, self.noise = textbook, Eta(posterior), noise
        self.sigma = np.sqrt(posterior.noise)

    def with_precisions(self, centred: Rows, rows: Rows) -> Rows:
        spread = spread_of(self.noise.effects, rows.X, self.mean(centred) - rows.offset)
        return replace(centred, weights=rows.weights / spread ** (2 * self.noise.strength))

    def mean(self, rows: Rows) -> Floats:
        return self.textbook.mean(rows)

    def mean_given(self, eta: Floats, rows: Rows) -> Floats:
        return eta

    def interval(self, rows: Rows, tails: Floats, noisy: bool) -> Floats:
        if not noisy:
            return self.textbook.interval(rows, tails, noisy)
        mean, locations, scales = self._components(rows)
        sd = np.sqrt((locations**2 + scales**2) @ self.noise.weights)
        ends = [mean + self._quantile(locations, scales, sd, tail) for tail in tails]
        found, share = np.column_stack([mean, sd, *ends]), self.noise.strength
        if share == 1:
            return found
        return np.asarray(share * found + (1 - share) * self.textbook.interval(rows, tails, noisy))

    def log_score(self, rows: Rows) -> Floats:
        mean, locations, scales = self._components(rows)
        z, share = ((rows.y - mean)[:, None] - locations) / scales, self.noise.strength
        found = logsumexp(-(z**2) / 2, 1, self.noise.weights / scales / np.sqrt(2 * np.pi))
        if share == 1:
            return np.asarray(found)
        textbook = self.textbook.log_score(rows)
        return np.asarray(np.logaddexp(np.log(share) + found, np.log1p(-share) + textbook))

    def _components(self, rows: Rows) -> tuple[Floats, Floats, Floats]:
        """The mean, and by row and component the location around it and the scale."""
        eta, size = self.eta(rows), self.sigma / np.sqrt(rows.weights)[:, None]
        scales = np.sqrt(eta.variance[:, None] + (size * self.noise.scales) ** 2)
        return eta.mean, size * self.noise.locations, scales

    def _quantile(self, locations: Floats, scales: Floats, sd: Floats, tail: float) -> Floats:
        """By bisection in asinh, within Chebyshev's bound."""
        least = min(tail, 1 - tail)
        counts = self.noise.weights > 1e-6 * least
        locations, scales = locations[:, counts], scales[:, counts]
        place, step = np.zeros(len(sd)), np.arcsinh(least**-0.5)
        for _ in range(_BISECTIONS):
            z = ((sd * np.sinh(place))[:, None] - locations) / scales
            step /= 2
            place += np.where(ndtr(z) @ self.noise.weights[counts] < tail, step, -step)
        return np.asarray(sd * np.sinh(place))
