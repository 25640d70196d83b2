"""The levels' effects as functions of a mixture's coefficients, with noise of their own."""

from dataclasses import replace

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.encoding import Encoding
from bayesift.design.levels.effects import Combinations, LevelEffects
from bayesift.design.rows import Rows
from bayesift.design.stacking import stacked_levels, with_blur
from bayesift.posterior.mixture import Mixture


class LevelPosterior:
    def __init__(self, effects: LevelEffects, mixture: Mixture, encoding: Encoding) -> None:
        self.mixture, self.intercept = mixture, encoding.stacked.intercept
        self.classes = 0 if encoding.classes is None else len(encoding.classes.labels)
        # A flat prior says nothing about a new level, so it is taken to be like the known ones.
        variances = np.where(effects.is_absorbed, 0, effects.variances)
        self.effects = replace(effects, variances=variances)
        for factor in np.flatnonzero(effects.is_absorbed).tolist():
            means, shares = self.means(factor), effects.shares[effects.span(factor)]
            if effects.variances[factor] == np.inf:
                variances[factor] = np.mean(means**2) / mixture.noise
            else:  # The normal with their mean rate, which levels without events do not inflate.
                variances[factor] = 2 * np.log(shares @ np.exp(means))

    def of_factor(self, factor: int) -> Combinations:
        """Each level's effect; or in turn, its effects on the log odds against the first class."""
        if not self.classes:
            return self.effects.of_factor(factor)
        size = np.diff(self.effects.edges)[factor] // self.classes
        codes = np.full((size, len(self.effects.variances)), -1)
        codes[:, factor] = np.arange(size)
        return self._of_rows(codes)

    def means(self, factor: int) -> Floats:
        x, shift, _ = self.linear(self.of_factor(factor))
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
        added = replace(rows, X=rows.X + x, offset=rows.offset + shift)
        if self.classes:
            return with_blur(added, self._among_classes(rows.levels))
        return replace(added, doubt=rows.doubt + variance)

    def _among_classes(self, codes: Ints) -> Floats:
        """Each observation's covariance about its classes' mean, from the variances of pairs."""
        by_class, pairs = (
            codes.reshape(self.classes, -1, codes.shape[1]),
            np.triu_indices(self.classes, 1),
        )
        one, other = (self.effects.of_rows(np.concatenate(by_class[k])) for k in pairs)
        apart = np.zeros((by_class.shape[1], self.classes, self.classes))
        variances = self.effects.given(one - other, pairs[0][:0])[2]
        apart[:, *pairs] = variances.reshape(len(pairs[0]), -1).T
        centring = np.eye(self.classes) - 1 / self.classes
        return np.asarray(-centring @ (apart + apart.swapaxes(1, 2)) @ centring / 2)

    def _of_rows(self, codes: Ints) -> Combinations:
        """For rows that are not stacked, as `of_factor` has them."""
        if not self.classes:
            return self.effects.of_rows(codes)
        long = np.stack(np.split(stacked_levels(codes, self.classes), self.classes), axis=1)
        first = long[:, 0].repeat(self.classes - 1, axis=0)
        return self.effects.of_rows(np.concatenate(long[:, 1:])) - self.effects.of_rows(first)

    def covariance(self, a: Rows, b: Rows) -> Floats:
        """Of the noise in the effects of two single rows, on average over any classes."""
        assert a.levels is not None
        assert b.levels is not None
        differ = a.levels != b.levels
        codes = a.levels, b.levels, np.where(differ, a.levels, -1), np.where(differ, b.levels, -1)
        first, second, own, other = map(self._of_rows, codes)
        x, y, apart = (self._of_mixture(sums)[2].mean() for sums in (first, second, own - other))
        shared = (x + y - apart) / 2
        return np.array([[x, shared], [shared, y]])
