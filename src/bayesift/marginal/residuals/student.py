"""Regression with Student-t errors, by reweighted least squares."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesift.arrays import Floats
from bayesift.marginal.autoregression import NO_STARTS, Starts

DF = 4
_MOST_STEPS = 200
_TOLERANCE = 0.01  # of a standard error
_CELLS = 2**15  # of a block that stays in the processor's cache
_MEDIANS = 1.6  # of the residuals' sizes; Student's own scale is 1.35 of them
_LEAST_SCALE = 1e-13  # of the largest residual


def t_weights(z: Floats) -> Floats:
    return (DF + 1) / (DF + z**2)


def t_scale(residuals: Floats, counts: Floats, df: float, start: float | None = None) -> float:
    """By maximum likelihood, with `df` in place of the number of rows."""
    squares = residuals**2
    least = max(_LEAST_SCALE**2 * float(squares.max(initial=0, where=counts > 0)), 1e-300)
    variance = start**2 if start else max(float(counts @ squares) / df, least)
    for _ in range(_MOST_STEPS):
        shares = squares / (DF * variance + squares)
        total, slope = counts @ shares, counts @ (shares - shares**2)
        step = float(np.clip((total - df / (DF + 1)) / (slope + 1e-300), -2, 2))
        variance = max(variance * np.exp(step), least)
        if abs(step) < 1e-4 or variance == least:
            break
    return float(np.sqrt(variance))


def _scale(residuals: Floats, counts: Floats, df: float, start: float | None = None) -> float:
    """A fifth of the rows could carry Student's scale off, so the median sets it a limit."""
    scale, sizes = t_scale(residuals, counts, df, start), np.abs(residuals)
    limit = _MEDIANS * counts.sum() / df
    if counts @ (sizes < scale / limit) <= counts.sum() / 2:
        return scale
    median = np.quantile(sizes, 0.5, weights=counts, method="inverted_cdf")
    return float(max(limit * median, _LEAST_SCALE * sizes.max(), 1e-150))


@dataclass(frozen=True)
class StudentFit:
    residuals: Floats
    spread: Floats  # each row's, up to `scale`
    counts: Floats  # frequency or sampling weights
    scale: float
    starts: Starts

    @classmethod
    def at(
        cls,
        residuals: Floats,
        spread: Floats,
        counts: Floats,
        df: float,
        starts: Starts = NO_STARTS,
    ) -> "StudentFit":
        return cls(residuals, spread, counts, _scale(residuals / spread, counts, df), starts)

    def refitted(self, basis: Floats, weights: Floats, y: Floats, df: float) -> "StudentFit":
        """From this start. The spread says which rows are far out, and only `weights` weigh."""
        fit, residuals = self, y
        for _ in range(_MOST_STEPS):
            # Even Student's weight would let a wild row of great leverage draw the fit back.
            tame = tameness(fit.z, round(df))
            residuals = left_by(basis, weights * fit.factors * tame, residuals)
            moved = (fit.counts * fit.factors) @ ((residuals - fit.residuals) / fit.spread) ** 2
            scale = _scale(residuals / fit.spread, fit.counts, df, fit.scale)
            fit = replace(fit, residuals=residuals, scale=scale)
            if np.sqrt(moved) < _TOLERANCE * scale:
                break
        return fit

    @cached_property
    def z(self) -> Floats:
        return self.starts.judged(self.residuals / self.spread / self.scale)

    @cached_property
    def factors(self) -> Floats:
        return t_weights(self.z)

    @cached_property
    def slopes(self) -> Floats:
        """Of each row's score, factors × z."""
        return self.factors * (DF - self.z**2) / (DF + self.z**2)

    def mean(self, values: Floats) -> float:
        return float(self.counts @ values / self.counts.sum())

    def variance(self, values: Floats) -> float:
        return self.mean((values - self.mean(values)) ** 2)

    @cached_property
    def influence(self) -> Floats:
        """What takes the place of z in the error of the estimate."""
        return self.factors * self.z / self.mean(self.slopes)

    @property
    def gain(self) -> float:
        """The variance of least squares over that of this fit. It is 0.9 for normal noise."""
        return self.variance(self.z) / max(self.mean(self.influence**2), 1e-300)


def tameness(z: Floats, rows: int) -> Floats:
    """1, or 0 for a wild row: one that alone would move the mean by over its standard error."""
    reach = np.clip(1.5 * np.sqrt(rows), 6, 50)
    squares = np.minimum((z / reach) ** 2, 1e4)
    return np.asarray(1 / (1 + np.square(np.square(squares))))


def left_by(basis: Floats, weights: Floats, y: Floats) -> Floats:
    """The residuals of weighted least squares, on columns that are nearly orthonormal."""
    size = basis.shape[1]
    gram, products, step = np.zeros((size, size)), np.zeros(size), _CELLS // (size + 1) + size
    for start in range(0, len(y), step):
        some = slice(start, start + step)
        weighted = basis[some].T * weights[some]
        gram += weighted @ basis[some]
        products += weighted @ y[some]
    gram += 1e-15 * np.trace(gram) * np.eye(len(gram))
    return np.asarray(y - basis @ np.linalg.solve(gram, products))
