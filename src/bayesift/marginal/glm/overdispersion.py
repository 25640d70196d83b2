"""Do counts vary more than their family allows, and by how much?"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from bayesift.arrays import Floats
from bayesift.design.adjustment import Overdispersion
from bayesift.marginal.glm.likelihood import Likelihood, RowDistribution

_ONSET = 2.33, 3.5  # the z at which robust errors begin, and at which they are in full


def variance_curve(family: RowDistribution, mean: Floats, trials: Floats) -> tuple[Floats, Floats]:
    """The slope of the variance function, and the coefficient of mean² in it. It is quadratic."""
    at_0, at_1, at_2 = (family.variance(np.full(np.shape(mean), m), trials) for m in (0.0, 1, 2))
    bend = (at_2 - 2 * at_1 + at_0) / 2
    return at_1 - at_0 + bend * (2 * mean - 1), bend


@dataclass(frozen=True)
class Residuals:
    """By row. A precision weight divides the variance, and so its slope and bend too."""

    residual: Floats
    variance: Floats
    slope: Floats
    bend: Floats
    size: Floats  # the information, less the one trial that cannot be over-dispersed
    leverage: Floats
    weights: Floats  # frequency or sampling

    @classmethod
    def of(
        cls, likelihood: Likelihood, eta: Floats, leverage: Floats, weights: Floats
    ) -> "Residuals":
        family, rows, mean = likelihood.family, likelihood.rows, likelihood.mean(eta)
        precision = rows.weights / weights
        variance = family.variance(mean, rows.trials) / precision
        slope, bend = variance_curve(family, mean, rows.trials)
        size = likelihood.information(eta) / rows.weights * (1 + bend)
        unit: Floats | float = 1.0
        if not family.has_edge:  # An amount has no unit, and tells as much as a large count does.
            unit, size = np.sqrt(variance) / 10, 0 * size
        curve = variance / unit**2, slope / precision / unit, bend / precision
        return cls((rows.y - mean) / unit, *curve, size, leverage, weights)

    @property
    def strength(self) -> float:
        """How far robust errors are called for, from 0 to 1.

        Of the two tests, one counts all large counts alike, and the other looks at the largest.
        """
        z = max(self.z(1 / (1 + self.variance)), self.z(np.ones(len(self.variance))))
        return float(np.interp(z, _ONSET, [0, 1]))

    def z(self, emphasis: Floats) -> float:
        """Dean and Lawless's score statistic, made normal by a gamma of the same skewness.

        The skewness is great where counts are sparse, or where a few rows dominate.
        """
        r, variance, room = self.residual, self.variance, np.maximum(1 + self.bend, 0)
        excess = r**2 - self.slope * r - variance * (1 - self.leverage * room)
        second = 2 * variance**2 * room * (1 - self.leverage)
        third = 2 * second * (self.slope**2 + 2 * variance * (1 + 2 * self.bend))
        counted = self.weights * (room > 0)
        total, spread = (
            float(counted @ (emphasis * excess)),
            float(counted @ (emphasis**2 * second)),
        )
        if total <= 0 or spread <= 0 or self.df < 0.5:
            return 0.0
        scale = max(float(counted @ (emphasis**3 * third)) / spread / 2, 1e-3 * spread**0.5)
        relative = total * scale / spread
        return float(np.sqrt(2 * spread * max(relative - np.log1p(relative), 0)) / scale)

    @property
    def df(self) -> float:
        return float(self.weights @ (1 - self.leverage))

    @property
    def ratio(self) -> float:
        """The variance that is seen over the family's, on average."""
        return float(self._pearson.sum() / (self._shares @ (1 - self.leverage)))

    def overdispersion(self) -> Overdispersion:
        """By moments for each ratio of slope to scale, and averaged by how well those fit."""
        shares = self._shares * (1 - self.leverage)
        if self.df < 0.5:
            return Overdispersion()
        ratios = np.zeros(1)
        if self.size.max() > 1e-3:
            ratios = np.r_[0, np.geomspace(0.3 / self.size.max(), 1e3, 20)]
        scales, deviances = np.empty((2, len(ratios)))
        for i, ratio in enumerate(ratios):
            shape = 1 + ratio * self.size
            squares = (self._pearson / shape).sum()
            scales[i] = max(squares / shares.sum(), 1)
            deviances[i] = shares @ np.log(scales[i] * shape) + squares / scales[i]
        # The last factor allows for a variance that rests on few rows.
        scales *= softmax(-deviances / 2) * (1 + 2 / max(self.df, 1))
        return Overdispersion(float(scales.sum()), float(scales @ ratios))

    @property
    def _shares(self) -> Floats:
        """A row that expects far less than one event tells little about the variance."""
        return self.weights * self.variance / (1 + self.variance)

    @property
    def _pearson(self) -> Floats:
        """The squared Pearson residuals, times the shares."""
        return self.weights * self.residual**2 / (1 + self.variance)
