"""What a column's other rows say about a cell: those of its groups, and its neighbours in time.

Models with large factors or serial errors compare a row with just those rows. A cell that was
filled without regard to them would stand out, and its column's effect would be lost.
"""

import numpy as np

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.levels.equations import sparse_rows
from bayesift.design.rows import Rows

_SWEEPS = 5


class Baseline:
    def __init__(self, rows: Rows, counts: Floats) -> None:
        """`counts` is how many observed rows each stands for."""
        self.rows, self.counts = rows, counts
        self.factors = [] if rows.levels is None else list(rows.levels.T)

    @property
    def is_flat(self) -> bool:
        return not self.factors and self.rows.time is None

    @property
    def lacks_level(self) -> Bools:
        return np.asarray(np.any([levels < 0 for levels in self.factors], axis=0))

    def __call__(self, values: Floats, weights: Floats) -> Floats:
        """By cell, or by column if flat. The values may hold NaN."""
        known = ~np.isnan(values)
        cell_weights, filled = known * weights[:, None], np.where(known, values, 0)
        mean = (cell_weights * filled).sum(axis=0) / np.maximum(cell_weights.sum(axis=0), 1e-300)
        if self.is_flat:
            return np.asarray(mean)
        left, n = filled - mean, self.counts @ known
        effects = [np.zeros(1)] * len(self.factors)
        for _ in range(_SWEEPS if len(self.factors) > 1 else 1):
            for j, levels in enumerate(self.factors):
                left += effects[j]
                has_level, codes = levels[:, None] >= 0, levels.clip(0)
                means = _shrunk_means(left, cell_weights * has_level, codes, n)
                effects[j] = means[codes] * has_level
                left -= effects[j]
        if self.rows.time is not None:
            left -= self._interpolated(left, known, self.rows.time)
        return np.asarray(filled - left)

    def _interpolated(self, values: Floats, known: Bools, time: Floats) -> Floats:
        """From the nearest known cell on each side, as in an AR(1) that is fitted to the column."""
        series = self.rows.series
        order = np.lexsort((time, series))
        values, known, series = values[order], known[order], series[order]
        before, since = _last_known(values, known, series)
        after, until = (a[::-1] for a in _last_known(values[::-1], known[::-1], series[::-1]))
        pairs = known & (since == 1)
        squares = (pairs * (values**2 + before**2)).sum(axis=0) / 2
        correlation = (pairs * values * before).sum(axis=0) / np.maximum(squares, 1e-300)
        a, b = (correlation.clip(0, 0.9999) ** steps for steps in (since, until))
        expected = (a * (1 - b**2) * before + b * (1 - a**2) * after) / (1 - (a * b) ** 2)
        return np.asarray(expected[np.argsort(order)])


def _shrunk_means(values: Floats, weights: Floats, codes: Ints, n: Floats) -> Floats:
    """By level and column, with the variances of a one-way analysis of variance."""
    rows = np.arange(len(codes) + 1)
    by_level = sparse_rows(np.ones(len(codes)), codes, rows, codes.max() + 1).T
    totals = by_level @ weights
    means = by_level @ (weights * values) / np.maximum(totals, 1e-300)
    levels, total = (totals > 0).sum(axis=0), np.maximum(totals.sum(axis=0), 1e-300)
    within = (weights * (values - means[codes]) ** 2).sum(axis=0) / np.maximum(n - levels, 1)
    excess = (totals * means**2).sum(axis=0) - (levels - 1) * within
    between = excess.clip(0) / np.maximum(total - (totals**2).sum(axis=0) / total, 1e-9 * total)
    between *= n > levels
    return np.asarray(means * between * totals / np.maximum(between * totals + within, 1e-300))


def _last_known(values: Floats, known: Bools, series: Ints) -> tuple[Floats, Floats]:
    """The last known value above each cell in its series, and how many rows back that is."""
    rows = np.arange(len(values))[:, None]
    last = np.roll(np.maximum.accumulate(np.where(known, rows, -1)), 1, axis=0)
    last[0] = -1
    found = (last >= 0) & (series[last] == series[:, None])
    return found * np.take_along_axis(values, last, axis=0), np.where(found, rows - last, np.inf)
