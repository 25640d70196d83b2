"""Errors that follow an AR(1) in time: their correlation, and rows from which it is taken out."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Bools, Floats, Ints, triangular_factor
from bayesift.design.cross_products import cross_products
from bayesift.design.data import ModelData
from bayesift.design.rows import Rows
from bayesift.design.source import Matrix, is_sparse
from bayesift.errors import BayesiftError
from bayesift.marginal.covariance_parameter import merged, posterior_grid, restricted_likelihood

_LEAST_GAP = 0.1  # in steps: rows that are nearer would have to have nearly the same error
_WIDEST_ANGLE = np.arcsin(1 - 1e-9)


class Correlation(NamedTuple):
    """Between rows that are one step apart: its posterior centre, and a 95% interval."""

    estimate: float
    lower: float
    upper: float


class Pairs(NamedTuple):
    earlier: Ints
    later: Ints
    across: Floats  # their correlation


_NO_PAIRS = Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


class Starts(NamedTuple):
    """The rows that follow no other. Their residual is the level of their series.

    Under a strong correlation no other row holds that, and a fit that discounted it could trade
    the level for any trend. So they are as far out as they are from the row after them.
    """

    first: Pairs = _NO_PAIRS  # with the second row of its series
    skipped: Pairs = _NO_PAIRS  # with the first row, which it comes before

    @property
    def rows(self) -> Ints:
        return np.asarray(np.r_[self.first.earlier, self.skipped.earlier])

    def judged(self, z: Floats) -> Floats:
        """For the standardised residuals of the whitened rows."""
        judged, (first, second, across) = z.copy(), self.first
        size = np.hypot(np.sqrt(1 - across**2) * z[first], across * z[second])
        judged[first] = np.copysign(size, z[first])
        skipped, first, across = self.skipped
        judged[skipped] = (z[skipped] - across * z[first]) / np.sqrt(1 - across**2)
        return judged


NO_STARTS = Starts()


@dataclass(frozen=True)
class Timeline:
    """Which rows follow which, within each cluster."""

    later: Ints
    earlier: Ints
    gaps: Floats  # between them, in steps
    step: float

    @classmethod
    def of(cls, rows: Rows, step: float | None = None, skipped: Bools | None = None) -> "Timeline":
        """The step is by default the median gap. No row follows one that is `skipped`."""
        assert rows.time is not None
        cluster = rows.series
        order = np.lexsort((rows.time, cluster))
        before = np.arange(len(rows) - 1)
        if skipped is not None:
            before = np.maximum.accumulate(np.where(skipped[order[:-1]], -1, before))
        follows = (before >= 0) & (cluster[order[1:]] == cluster[order[before]])
        later, earlier = order[1:][follows], order[before][follows]
        gaps = rows.time[later] - rows.time[earlier]
        if not len(gaps):
            raise BayesiftError("time= needs two rows or more in some cluster.")
        if not gaps.all():
            raise _tied(rows, earlier[gaps.argmin()], later[gaps.argmin()])
        step = step or float(np.quantile(gaps, 0.5, method="lower"))
        return cls(later, earlier, np.maximum(gaps / step, _LEAST_GAP), step)

    def correlation(self, rows: Rows, design: Floats, df: int) -> Correlation:
        """The design's last column is the outcome. The prior is uniform in the arcsine."""
        design = design * np.sqrt(rows.weights)[:, None]
        first = triangular_factor(np.delete(design, self.later, axis=0))
        pairs = np.hstack([design[self.later], design[self.earlier]])
        pairs, pair_gaps, gaps = merged(pairs, self.gaps, 0.01)
        later, earlier = np.hsplit(pairs, 2)
        gaps, counts = np.unique(gaps, return_counts=True)

        def log_likelihood(angle: float) -> float:
            across = _across(np.sin(angle), pair_gaps)[:, None]
            whitened = np.vstack([first, (later - across * earlier) / np.sqrt(1 - across**2)])
            volume = counts @ np.log1p(-(_across(np.sin(angle), gaps) ** 2))
            return float(restricted_likelihood(whitened, df)[0] - volume / 2)

        angles, weights = posterior_grid(log_likelihood, -_WIDEST_ANGLE, _WIDEST_ANGLE)
        ends = np.interp([0.025, 0.975], np.cumsum(weights) - weights / 2, angles)
        return Correlation(*np.sin([weights @ angles, *ends]).tolist())

    def starts(self, rows: Rows, correlation: float) -> Starts:
        assert rows.time is not None
        # Skipped rows follow the first one too. The last that does so is the second.
        pairs = np.flatnonzero(~np.isin(self.earlier, self.later))[::-1]
        pairs = pairs[np.unique(self.earlier[pairs], return_index=True)[1]]
        first = Pairs(
            self.earlier[pairs], self.later[pairs], _across(correlation, self.gaps[pairs])
        )
        cluster = rows.series
        first_of = np.full(cluster.max() + 1, -1)
        first_of[cluster[first.earlier]] = first.earlier
        is_skipped = first_of[cluster] >= 0
        is_skipped[self.earlier] = is_skipped[self.later] = False
        skipped, later = np.flatnonzero(is_skipped), first_of[cluster[is_skipped]]
        gaps = np.maximum((rows.time[later] - rows.time[skipped]) / self.step, _LEAST_GAP)
        return Starts(first, Pairs(skipped, later, _across(correlation, gaps)))

    def precision(self, correlation: float, rows: int) -> Matrix:
        """The inverse of the errors' correlation matrix."""
        across, scale = _across(correlation, self.gaps), np.ones(rows)
        scale[self.later] = (1 - across**2) ** -0.5
        innovations = self._differences(scale, across)
        return innovations.T @ innovations

    def _differences(self, scale: Floats, lag: Floats) -> Matrix:
        """Each row less `lag` times the one before it, and then times its scale."""
        from scipy.sparse import csr_matrix

        every = np.arange(len(scale))
        places = np.r_[every, self.later], np.r_[every, self.earlier]
        return csr_matrix((np.r_[scale, -lag * scale[self.later]], places))

    def whitened(self, data: ModelData, correlation: float) -> ModelData:
        """Rows with independent errors, the same coefficients and the same noise.

        These are Prais and Winsten's, each divided by its intercept, which moves to its weight.
        """
        rows, across = data.require_rows(), _across(correlation, self.gaps)
        lag, innovation, n = np.zeros(len(rows)), np.ones(len(rows)), len(rows)
        lag[self.later] = across * np.sqrt(rows.weights[self.earlier] / rows.weights[self.later])
        innovation[self.later] = 1 - across**2
        intercept = np.where(np.abs(1 - lag) < 1e-9, 1e-9, 1 - lag)
        differences = self._differences(1 / intercept, lag[self.later])
        X, y = differences @ rows.X, differences @ (rows.y - rows.offset)
        weights = rows.weights * intercept**2 / innovation
        rows = replace(
            rows, X=X.tocsc() if is_sparse(X) else X, y=y, offset=np.zeros(n), weights=weights
        )
        jacobian = float(np.log(weights / intercept**2).sum())
        products = cross_products(*rows.regression).counted_as(n, jacobian)
        return replace(data, rows=rows, products=products, checksum=None, original=data.observed)


def _across(correlation: float, gaps: Floats) -> Floats:
    """The correlation to the power of the gaps. A negative one turns like a cosine."""
    turn = np.cos(np.pi * gaps) if correlation < 0 else 1
    return np.asarray(abs(correlation) ** gaps * turn)


def _tied(rows: Rows, first: int, second: int) -> BayesiftError:
    found = f"The rows at index {rows.index[first]} and {rows.index[second]} have the same time"
    if rows.cluster is None:
        return BayesiftError(
            f"{found}. If the table holds several series, name the column that tells them apart "
            "with cluster=."
        )
    return BayesiftError(
        f"{found} and cluster. Give cluster= a column that tells the series apart, or leave out "
        "time=."
    )
