"""Could equal, normal noise have left these residuals? One pass over blocks of rows tells.

Every test is a sum over rows, with an analytic null distribution. Under normal noise the squared
studentised residuals share out their total nearly as a Dirichlet(½, ..., ½) does.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, gammaincc, ndtr

from bayesift.arrays import Floats, Ints, inverse_of, triangular_factor
from bayesift.design.collinearity import EXACT_FIT, forward_path
from bayesift.design.data import ModelData
from bayesift.design.rows import Rows
from bayesift.design.source import is_sparse
from bayesift.marginal.sandwich import Misfit

_CELLS = 2**16  # of a block that stays in the processor's cache
_LEAST_DF = 5
_FEW_STEPS = 6
_SPARE_ROWS, _MOST_COLUMNS = 20, 500  # of a full model that is checked
LEAST_ROOM = 1e-13  # A row whose leverage is nearer to 1 has no residual.
_SANDWICH_LEVEL, _TREND_LEVEL, _TAIL_LEVEL = 0.03, 0.015, 0.01  # false alarms on clean tables
_SKEW_LEVEL = 0.002
_ONSET = 20  # Robust errors are in full once a p value is this many times below its level.


@dataclass(frozen=True)
class LeastSquares:
    """One model, from the cross-products alone. Its columns are centred, and of length 1."""

    columns: Ints
    scale: Floats
    coefficients: Floats
    inverse: Floats  # of X'X; the pseudo-inverse treats collinear columns alike
    variance: float
    df: int

    @classmethod
    def of(cls, data: ModelData, columns: Ints) -> "LeastSquares | None":
        """None if too little is left over to be checked."""
        design = data.partialled.columns
        scale = design.squares[columns] ** -0.5
        root = triangular_factor(np.column_stack([design[columns] * scale, design.y]))
        root = np.pad(root, [(0, len(columns) + 1 - len(root)), (0, 0)])
        unit, y, rank = root[:, :-1], root[:, -1], len(columns)
        if np.abs(np.diag(unit)).min(initial=1) > 1e-6:
            half = inverse_of(unit[:-1])
            solution = half @ y[:-1]
        else:
            left, values, right = np.linalg.svd(unit, full_matrices=False)
            rank = int((values > 1e-6).sum())
            half = right[:rank].T / values[:rank]
            solution = half @ (y @ left[:, :rank])
        rss, df = float(((y - unit @ solution) ** 2).sum()), residual_df(data, rank)
        if df < _LEAST_DF or rss <= EXACT_FIT * design.squares[-1]:
            return None
        return cls(columns, scale, solution, half @ half.T, rss / df, df)


def residual_df(data: ModelData, columns: int) -> int:
    """Of a model with so many columns, the base's among them."""
    return data.partialled.df + len(data.layout.base) - columns


def checked_columns(data: ModelData) -> Ints | None:
    """Those of the full model, or in a wide table of the few that matter, if they are few."""
    layout, partialled = data.layout, data.partialled
    columns: Ints = np.r_[layout.base, layout.columns]
    spare = residual_df(data, len(columns)) >= min(len(columns), _SPARE_ROWS)
    if not len(layout) or not partialled.rss or (spare and len(columns) <= _MOST_COLUMNS):
        return columns
    path, left = forward_path(partialled, layout.columns, _FEW_STEPS)
    gains = -partialled.df * np.diff(np.log(np.r_[1, left] + 1e-300))
    needed = gains > 2 * np.log(len(layout.columns)) + 4
    return None if needed.all() else np.r_[layout.base, path[: needed.argmin()]]


class Block(NamedTuple):
    design: Floats  # (columns, rows), as the fit has them
    y: Floats  # centred, less the offset
    precision: Floats
    frequencies: Floats
    sampling_weights: Floats
    leverage: Floats  # from whatever was taken out of the rows beforehand


def blocks_of(
    data: ModelData,
    fit: LeastSquares,
    rows: Rows,
    frequencies: Floats,
    sampling_weights: Floats,
    leverage: Floats,
) -> Iterator[Block]:
    columns, step = data.partialled.columns, max(_CELLS // (len(fit.columns) + 1), 512)
    X = rows.X.tocsr() if is_sparse(rows.X) else rows.X
    for start in range(0, len(rows), step):
        some = slice(start, start + step)
        y = rows.y[some] - rows.offset[some] - columns.y_centre
        counts = frequencies[some], sampling_weights[some]
        precision = rows.weights[some] / (counts[0] * counts[1])
        design = columns.of_rows(X[some], fit.columns)
        design *= fit.scale[:, None]
        yield Block(design, y, precision, *counts, leverage[some])


@dataclass(frozen=True)
class ResidualSums:
    """With u a squared studentised residual, and c a quantity that its size may follow."""

    moments: Floats  # the sums of 1, u, u² and the residual's cube
    largest: float  # u
    sandwich: Floats  # (4, columns): of c u, c, c² and c³, for each row's share in a variance
    trend: Floats  # (4, columns + 1): the same for each column, and for the fitted value

    @classmethod
    def of(cls, fit: LeastSquares, block: Block) -> "ResidualSums":
        design, weights = block.design, block.precision * block.sampling_weights
        fitted, pull = fit.coefficients @ design, fit.inverse @ design
        room = 1 - block.leverage - weights * np.einsum("ij,ij->j", pull, design)
        counts = block.frequencies * (room > LEAST_ROOM)
        t = (block.y - fitted) * np.sqrt(block.precision / fit.variance / room.clip(LEAST_ROOM))
        u, fitted = t * t, fitted[None] / np.sqrt(fit.variance)
        shares = weights * block.sampling_weights
        return cls(
            np.array([counts.sum(), counts @ u, counts @ (u * u), counts @ (u * t)]),
            float((u * (counts > 0)).max()),
            _power_sums(np.square(pull, out=pull), u, counts, shares),
            np.hstack([_power_sums(design, u, counts), _power_sums(fitted, u, counts)]),
        )

    def __add__(self, other: "ResidualSums") -> "ResidualSums":
        return ResidualSums(
            self.moments + other.moments,
            max(self.largest, other.largest),
            self.sandwich + other.sandwich,
            self.trend + other.trend,
        )

    def misfit(self, fit: LeastSquares, data: ModelData) -> Misfit | None:
        names = [repr(data.encoding.coefficients[column]) for column in fit.columns]
        falling = self.trend * np.array([[-1], [-1], [1], [-1]])
        sandwich = self._p_values(self.sandwich) / _SANDWICH_LEVEL
        trend = np.minimum(self._p_values(self.trend), self._p_values(falling)) * 2 / _TREND_LEVEL
        if data.encoding.intercept:  # It stands for no column, and the others speak for it.
            sandwich[0] = np.inf
        spread = np.minimum(np.append(sandwich, np.inf), trend)
        tails = min(self._kurtosis_p_value(), self._largest_p_value(fit.df)) / _TAIL_LEVEL
        tails = min(tails, self._skewness_p_value() / _SKEW_LEVEL)
        least = max(min(spread.min(), tails), 1e-300)
        if least >= 1:
            return None
        strength, outcome = min(-np.log(least) / np.log(_ONSET), 1), repr(data.outcome.name)
        if tails <= max(spread.min(), 1e-300):
            return far_out(data, float(strength))
        follows = [*names, "the fitted value"][int(spread.argmin())]
        finding = f"The noise in {outcome} is unequal: its size changes with {follows}."
        return Misfit(float(strength), finding, "Use errors='robust'.")

    def _p_values(self, sums: Floats) -> Floats:
        """That u rises with c, by a gamma of the same skewness, times the number of tests."""
        n, total, *_ = self.moments
        with_u, mean, second, third = sums / n
        variance, skew = second - mean**2, third - 3 * mean * second + 2 * mean**3
        varies = variance > 1e-9 * second
        variance = np.where(varies, variance, 1)
        z = (with_u * n / total - mean) * np.sqrt((n + 2) / (2 * variance))
        skewness = skew / variance**1.5 * np.sqrt(8 * (n + 2)) / (n + 4)
        shape = 4 / np.maximum(skewness, 0.01) ** 2
        p = gammaincc(shape, np.maximum(shape + z * np.sqrt(shape), 0))
        return np.where(varies, p * varies.sum(), np.inf)

    def _kurtosis_p_value(self) -> float:
        """By the transformation of Anscombe and Glynn."""
        n, total, squares, _ = self.moments
        variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
        x = (n * squares / total**2 - 3 * (n - 1) / (n + 1)) / np.sqrt(variance)
        if x <= 0 or n < 8:
            return 1.0
        skewness = 6 * (n**2 - 5 * n + 2) / ((n + 7) * (n + 9))
        skewness *= np.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
        a = 6 + 8 / skewness * (2 / skewness + np.sqrt(1 + 4 / skewness**2))
        root = np.cbrt((1 - 2 / a) / (1 + x * np.sqrt(2 / (a - 4))))
        return float(ndtr((root - 1 + 2 / (9 * a)) / np.sqrt(2 / (9 * a))))

    def _skewness_p_value(self) -> float:
        """Many wild rows hide one another from the other tests."""
        n, total, _, cubes = self.moments
        variance = 6 * (n - 2) / ((n + 1) * (n + 3))
        return float(2 * ndtr(-abs(cubes / n) / (total / n) ** 1.5 / np.sqrt(variance)))

    def _largest_p_value(self, df: int) -> float:
        n, total, *_ = self.moments
        share = min(self.largest / max(total / n, 1) / df, 1)
        return float(n * betainc((df - 1) / 2, 0.5, 1 - share))


def far_out(data: ModelData, strength: float) -> Misfit:
    finding = f"Some rows of {data.outcome.name!r} lie further out than equal, normal noise allows."
    remedy = "Use errors='student-t' to discount them, or errors='robust' to keep them."
    return Misfit(strength, finding, remedy)


def _power_sums(values: Floats, u: Floats, counts: Floats, factors: Floats | float = 1) -> Floats:
    """Of c u, c, c² and c³, where c is the values times their rows' factors."""
    weights, power = counts * factors, values * values
    sums = [values @ (weights * u), values @ weights, power @ (weights * factors)]
    power *= values
    return np.array([*sums, power @ (weights * factors**2)])
