"""Average new rows over their missing cells."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.gaps.columns import Block, BlockValues
from bayesift.design.gaps.conditional import JointCells
from bayesift.design.rows import Rows
from bayesift.design.source import dense, put
from bayesift.posterior.mixture import Mixture

_DRAWS = 1_000


class NewGaps:
    def __init__(
        self, blocks: tuple[Block, ...], columns: Ints, mixture: Mixture, intercept: bool, n: int
    ) -> None:
        """`columns` are the coefficients that new rows must have; the others tell nothing."""
        self.blocks = [block.among(columns - intercept) for block in blocks]
        self.mixture, self.intercept, self.n = mixture, intercept, n
        self._used = mixture.used if mixture.background is None else np.arange(len(mixture.centre))

    def filled(self, rows: Rows, lacking: Ints) -> Rows:
        """With their cells' conditional means, and the variance that this leaves in η."""
        X, doubt = rows.X.copy(), np.zeros(len(rows))
        for block in self.blocks:
            if block.covariance.ndim == 1:
                block = block.among(lacking)
            if not np.isin(block.columns, lacking).any():
                continue
            values = BlockValues(dense(X[:, block.columns]))
            cells, draws = values.given(block), self._draws_of(block.columns + self.intercept)
            means, variance = cells.means, cells.variance(draws)
            if isinstance(cells, JointCells):
                # No fitted row is as far out as n. Beyond that, the other cells tell ever less.
                trust = self.n / np.maximum(cells.distances(), self.n)
                alone = values.given(block._replace(covariance=block.variances))
                means = means * trust[:, None]
                variance += (1 - trust) * alone.variance(draws)
            put(X, block.columns, values.missing, block.mean + means)
            doubt += variance
        return replace(rows, X=X, doubt=rows.doubt + doubt)

    def _draws_of(self, coefficients: Ints) -> Floats:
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
