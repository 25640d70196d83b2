"""Average new rows over their missing cells."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesift.arrays import Floats, Ints, root_of
from bayesift.design.encoding import Encoding
from bayesift.design.gaps.columns import Block, BlockValues
from bayesift.design.gaps.conditional import JointCells, covariance_of
from bayesift.design.rows import Rows
from bayesift.design.source import dense, put
from bayesift.posterior.mixture import Mixture

_DRAWS = 1_000


class NewGaps:
    def __init__(
        self, blocks: tuple[Block, ...], columns: Ints, mixture: Mixture, encoding: Encoding, n: int
    ) -> None:
        """`columns` are the coefficients that new rows must have; the others tell nothing."""
        intercept, self.classes, self.width = (
            encoding.intercept,
            encoding.classes,
            encoding.predictors,
        )
        self.blocks = [block.among(columns - intercept) for block in blocks]
        self.mixture, self.intercept, self.n = mixture, intercept, n
        self._used = mixture.used if mixture.background is None else np.arange(len(mixture.centre))

    def filled(self, rows: Rows, lacking: Ints) -> Rows:
        """With their cells' conditional means, and the variance that this leaves in η."""
        X, doubt, covariance = rows.X.copy(), np.zeros(len(rows)), np.zeros((len(rows), 1, 1))
        for block in self.blocks:
            if block.covariance.ndim == 1:
                block = block.among(lacking)
            if not np.isin(block.columns, lacking).any():
                continue
            values = BlockValues(dense(X[:, block.columns]))
            cells, draws = values.given(block), self._draws_of(block.columns + self.intercept)
            if self.classes is not None:
                slopes, draws = _by_class(draws, self.width)
                covariance = covariance + covariance_of(cells, slopes)
            means, variance = cells.means, cells.variance(draws)
            if isinstance(cells, JointCells):
                # No fitted row is as far out as n. Beyond that, the other cells tell ever less.
                trust = self.n / np.maximum(cells.distances(), self.n)
                alone = values.given(block._replace(covariance=block.variances))
                means = means * trust[:, None]
                variance += (1 - trust) * alone.variance(draws)
            put(X, block.columns, values.missing, block.mean + means)
            doubt += variance
        rows = replace(rows, X=X, doubt=rows.doubt + doubt)
        if not covariance.any():
            return rows
        return replace(rows, class_blur=root_of(covariance))

    def _draws_of(self, coefficients: Ints) -> Floats:
        coefficients = np.ravel(coefficients[:, None] * self.width + np.arange(self.width))
        used, draws = self._used, np.zeros((len(self._draws), len(coefficients)))
        is_used = np.isin(coefficients, used)
        draws[:, is_used] = self._draws[:, np.searchsorted(used, coefficients[is_used])]
        return draws

    @cached_property
    def _draws(self) -> Floats:
        """Of the coefficients that are not always zero, in units of the noise."""
        mixture, rng = self.mixture, np.random.default_rng(0)
        w = mixture.draw(int(np.clip(2**23 // len(self._used), 50, _DRAWS)), rng)
        draws = own = w + mixture.origin[mixture.used]
        if mixture.background is not None:
            draws = mixture.background.draw(w, mixture.noise, rng)
            draws[:, mixture.used] += own
        return np.asarray(draws / np.sqrt(mixture.noise))


def _by_class(draws: Floats, others: int) -> tuple[Floats, Floats]:
    """The mean slopes of each class; and draws of what they leave in the log odds of any pair."""
    slopes = np.pad(draws.reshape(len(draws), -1, others), [(0, 0), (0, 0), (1, 0)])
    slopes = (slopes - slopes.mean(axis=2, keepdims=True)).transpose(0, 2, 1)
    mean = slopes.mean(axis=0)
    return mean, np.concatenate(slopes - mean) * np.sqrt(2 + 2 / others)
