"""The levels' effects as functions of a mixture's coefficients, with noise of their own."""

from dataclasses import replace

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.levels.effects import Combinations, LevelEffects
from bayesift.design.rows import Rows
from bayesift.posterior.mixture import Mixture


class LevelPosterior:
    def __init__(self, effects: LevelEffects, mixture: Mixture, intercept: bool) -> None:
        self.mixture, self.intercept = mixture, intercept
        # A flat prior says nothing about a new level, so it is taken to be like the known ones.
        variances = np.where(effects.is_absorbed, 0, effects.variances)
        self.effects = replace(effects, variances=variances)
        for factor in np.flatnonzero(effects.is_absorbed).tolist():
            means, shares = self.means(factor), effects.shares[effects.span(factor)]
            if effects.variances[factor] == np.inf:
                variances[factor] = np.mean(means**2) / mixture.noise
            else:  # The normal with their mean rate, which levels without events do not inflate.
                variances[factor] = 2 * np.log(shares @ np.exp(means))

    def means(self, factor: int) -> Floats:
        x, shift, _ = self.linear(self.effects.of_factor(factor))
        return np.asarray(shift + x @ self.mixture.mean[self.mixture.used])

    def linear(self, sums: Combinations) -> tuple[Floats, Floats, Floats]:
        """Each sum is shift + x'w, with more variance. Returns x, the shift and that variance."""
        x, shift, variance = self._of_mixture(sums)
        if (background := self.mixture.background) is None:
            return x, shift, variance
        more = background.linear(-self.slopes(sums))
        return x + more[0], shift + more[1], variance + more[2]

    def slopes(self, sums: Combinations) -> Floats:
        """How far the sums fall as each of all the coefficients rises."""
        return self.effects.given(sums, np.arange(len(self.mixture.centre)))[1]

    def _of_mixture(self, sums: Combinations) -> tuple[Floats, Floats, Floats]:
        used = self.mixture.used
        mean, slopes, variance = self.effects.given(sums, used)
        shift = mean - slopes @ self.mixture.origin[used]
        if self.intercept:
            slopes -= slopes[:, :1] * self.mixture.centre[used]
        return -slopes, shift, variance

    def added_to(self, rows: Rows) -> Rows:
        """For rows from `Mixture.centred`. Like `covariance`, it leaves out any background."""
        assert rows.levels is not None
        x, shift, variance = self._of_mixture(self.effects.of_rows(rows.levels))
        return replace(rows, X=rows.X + x, offset=rows.offset + shift, doubt=rows.doubt + variance)

    def covariance(self, a: Rows, b: Rows) -> Floats:
        """Of the noise in the effects of two single rows."""
        assert a.levels is not None
        assert b.levels is not None
        differ = a.levels != b.levels
        codes = a.levels, b.levels, np.where(differ, a.levels, -1), np.where(differ, b.levels, -1)
        first, second, own, other = map(self.effects.of_rows, codes)
        [x], [y], [apart] = (self._of_mixture(sums)[2] for sums in (first, second, own - other))
        shared = (x + y - apart) / 2
        return np.array([[x, shared], [shared, y]])
