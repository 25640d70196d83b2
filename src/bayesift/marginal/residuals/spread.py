"""How the size of the noise follows the columns.

Its log is a sum of curves, each in one column's normal scores, so neither a column's scale nor a
miscoded value matters. The likelihood is Student's, so neither does a wild outcome.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtri

from bayesift.arrays import Floats, Ints
from bayesift.design.cross_products import ImplicitCrossProducts
from bayesift.design.noise import FITTED, SpreadEffect
from bayesift.design.source import Matrix, dense
from bayesift.marginal.residuals.checks import residual_df
from bayesift.marginal.residuals.student import DF, StudentFit, t_weights
from bayesift.marginal.sandwich import ReferenceFit, Sandwich

_MOST_EFFECTS = 6
_MOST_CANDIDATES = 30
_MOST_ROWS = 10_000
_LEVELS = 0.05, 0.005  # the p values at which a curve begins to count, and counts in full
_SCORES = np.linspace(-2.5, 2.5, 21)
_INFORMATION = 2 * DF / (DF + 3)  # of one row, on the log of the scale


class Residuals:
    """Those of one model, with the weights taken apart by what they mean."""

    def __init__(self, sandwich: Sandwich, fit: ReferenceFit) -> None:
        self.sandwich, self.fit, self.rows, self.data = sandwich, fit, sandwich.rows, sandwich.data
        self.counts = sandwich.frequencies * sandwich.sampling_weights
        self.spread = np.sqrt(self.counts / self.rows.weights)  # that the precisions state
        self.values = fit.score / fit.information
        self.df = residual_df(self.data, len(fit.columns))
        # New rows come with their columns as they are, and with their levels' effects.
        is_whitened = self.data.original is not None and not self.data.outcome.has("time")
        self.seen = self.data.observed.require_rows() if is_whitened else self.rows

    def fitted(self, residuals: Floats) -> Floats:
        return self.rows.y - self.seen.offset - residuals

    def spread_effects(self, residuals: Floats, frequencies: Floats) -> tuple[SpreadEffect, ...]:
        layout, intercept = self.data.layout, int(self.data.encoding.intercept)
        columns = np.r_[layout.base, layout.columns][intercept:] - intercept
        X, fitted = self.seen.X, self.fitted(residuals)
        return _fit_spread(X, columns, fitted, residuals / self.spread, frequencies)


@dataclass(frozen=True)
class _Curve:
    """A line in the normal scores, with a bend at the median if the column has enough values."""

    column: int
    knots: Floats
    at_knots: Floats  # (knots, 1 or 2)
    at_rows: Floats  # centred and orthonormal

    @classmethod
    def of(cls, column: int, x: Floats, counts: Floats) -> "_Curve | None":
        every, places = np.unique(x, return_inverse=True)
        masses = np.bincount(places, counts)
        values, own = every[masses > 0], masses[masses > 0]
        if len(values) < 2:
            return None
        scores = ndtri((np.cumsum(own) - own / 2) / own.sum())
        knots = np.unique(np.interp(_SCORES, scores, values))
        scores = np.interp(knots, values, scores)
        at_knots = np.array([scores, np.abs(scores)][: len(values) - 1])
        at_every = np.array([np.interp(every, knots, part) for part in at_knots])
        mean = (at_every @ masses / own.sum())[:, None]
        at_every -= mean
        sizes, directions = np.linalg.eigh((at_every * masses) @ at_every.T)
        unit = directions[:, sizes > 1e-6] / np.sqrt(sizes[sizes > 1e-6])
        return cls(column, knots, (at_knots - mean).T @ unit, (unit.T @ at_every).take(places, 1).T)

    def p_value(self, score: Floats) -> float:
        return float(chdtrc(self.at_rows.shape[1], ((score @ self.at_rows) ** 2).sum()))

    def coefficients(self, z: Floats, counts: Floats) -> Floats:
        """By scoring, with a free level, and a prior worth two rows that keeps them finite."""
        n = counts.sum()
        design = np.column_stack([np.full(len(z), n**-0.5), self.at_rows])
        found = np.zeros(design.shape[1])
        for _ in range(12):
            score = counts * _score(z * np.exp(-design @ found))
            step = score @ design / _INFORMATION - 2 / n * found
            found += step / max(1 + 2 / n, np.abs(design @ step).max())
        return found[1:]


def _score(z: Floats) -> Floats:
    return t_weights(z) * z**2 - 1


def _fit_spread(
    X: Matrix, columns: Ints, fitted: Floats, residuals: Floats, counts: Floats
) -> tuple[SpreadEffect, ...]:
    """`columns` are those of X that may serve, and the residuals are those of unit precision."""
    tests = len(columns) + 1
    if counts.sum() > _MOST_ROWS:
        some, counts = _evenly_by(residuals, counts)
        X, fitted, residuals = X[some], fitted[some], residuals[some]
    ones, n = np.ones(len(counts)), float(counts.sum())
    fit = StudentFit.at(residuals, ones, counts, n)
    columns = _likeliest(X, columns, counts * _score(fit.z), counts)
    # Rows that are alike must stay tied, whatever the rounding of their fitted values.
    step = 1e-7 * np.ptp(fitted) or 1
    candidates = {FITTED: fitted.min() + np.round((fitted - fitted.min()) / step) * step}
    candidates |= {int(c): x for c, x in zip(columns, dense(X[:, columns]).T, strict=True)}
    curves = [curve for c, x in candidates.items() if (curve := _Curve.of(c, x, counts))]
    curves = [curve for curve in curves[::-1] if curve.at_rows.size]  # A tie goes to a column.
    effects: list[SpreadEffect] = []
    while curves and len(effects) < _MOST_EFFECTS:
        score = _score(fit.z)
        score = counts * score / np.sqrt(fit.variance(score) + 1e-300)
        logs = np.log([max(curve.p_value(score) * tests, 1e-300) for curve in curves]).round(6)
        sizes = [round(float(((score @ curve.at_rows) ** 2).sum()), 3) for curve in curves]
        best = int(np.lexsort((np.negative(sizes), logs))[0])
        share = np.interp(-logs[best], -np.log(_LEVELS), [0, 1])
        if not share:
            break
        curve = curves.pop(best)
        found = share * curve.coefficients(fit.z, counts)
        spread = np.exp(curve.at_rows @ found)
        level = np.log(fit.mean(spread**2)) / 2
        effects.append(SpreadEffect(curve.column, curve.knots, curve.at_knots @ found - level))
        fit = StudentFit.at(residuals, fit.spread * spread, counts, n)
    return tuple(effects)


def _evenly_by(values: Floats, counts: Floats) -> tuple[Ints, Floats]:
    """A sample of the rows, with its counts, that does not depend on their order."""
    order = np.argsort(np.abs(values))
    ends = np.cumsum(counts[order])
    places = np.searchsorted(ends, (np.arange(_MOST_ROWS) + 0.5) * ends[-1] / _MOST_ROWS)
    some, repeats = np.unique(order[places], return_counts=True)
    return some, repeats.astype(float)


def _likeliest(X: Matrix, columns: Ints, score: Floats, counts: Floats) -> Ints:
    """Of many columns, those along which the score has the clearest trend."""
    if len(columns) <= _MOST_CANDIDATES:
        return columns
    products = ImplicitCrossProducts(X, score, counts + 1e-300)
    trends = products.inner((score / np.sqrt(products.weights))[:, None])[0, columns] ** 2
    trends /= np.maximum(products.squares[columns], 1e-300)
    return columns[np.argsort(-trends)[:_MOST_CANDIDATES]]
