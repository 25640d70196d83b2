"""The likelihood of a binary or count outcome, and its maxima under many models."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, xlog1py, xlogy

from bayesift.arrays import Floats, Ints
from bayesift.design.source import Matrix, dense
from bayesift.families import CountFamily
from bayesift.kernels.lanes import scratch, whole_lanes
from bayesift.kernels.newton import BLOCK, Fits, Observations, fit_models

_COPIED_CELLS = 5_000_000


@dataclass(frozen=True)
class Likelihood:
    """Columns are numbered like the coefficients, and are centred and scaled for the fits."""

    family: CountFamily
    X: Matrix
    intercept: bool
    centre: Floats
    scale: Floats
    y: Floats
    weights: Floats
    trials: Floats
    offset: Floats

    def design(self, columns: Ints) -> Floats:
        """Of shape (columns, rows)."""
        own = columns - self.intercept
        block = np.ones((len(columns), len(self.y)))
        block[own >= 0] = dense(self.X[:, own[own >= 0]]).T
        return np.asarray((block - self.centre[columns, None]) / self.scale[columns, None])

    @property
    def _height(self) -> int:
        return -(-whole_lanes(len(self.y)) // BLOCK) * BLOCK

    def _in_lanes(self, columns: Ints) -> Floats:
        X = scratch(len(columns), self._height).reshape(len(columns), len(self.observations.y))
        X[:, : len(self.y)] = self.design(columns)
        return X

    @cached_property
    def _whole(self) -> tuple[Floats, Ints] | None:
        """All columns ready for the kernel, unless that copy would be large."""
        columns = np.arange(len(self.scale))
        return (
            (self._in_lanes(columns), columns)
            if len(columns) * len(self.y) <= _COPIED_CELLS
            else None
        )

    @cached_property
    def observations(self) -> Observations:
        m, shift = self.family.softplus_form(self.y, self.trials)
        padded = scratch(3, self._height).reshape(3, -1)
        padded[:, : len(self.y)] = self.weights * self.y, self.weights * m, self.offset + shift
        return Observations(*padded)

    @cached_property
    def cold_start(self) -> Floats:
        """No effects, and about the right mean."""
        y, m, offset = self.observations
        top = offset[m > 0].max()
        start = np.zeros(len(self.scale))
        if self.intercept:
            start[0] = (
                np.log(y.sum() / max((m - y) @ np.exp(np.minimum(offset - top, 0)), 1e-9)) - top
            )
        return start

    def fit(
        self,
        columns: Ints,
        guess: Floats | None = None,
        prior: tuple[Floats, Floats] | None = None,
        tolerance: float = 1e-11,
    ) -> Fits:
        """`columns` is (models, K), padded with -1. `prior` is (precisions, means).

        A `guess` at η, such as a good model's, saves most of the steps.
        """
        count, size = columns.shape
        real = columns >= 0
        used = np.unique(columns[real])
        X, used = self._whole or (self._in_lanes(used), used)
        beta = np.ascontiguousarray(self.cold_start[columns] * real * (guess is None))
        factor = np.tile(np.eye(size), (count, 1, 1))
        fits = Fits(beta, np.zeros((count, size)), factor, np.zeros(count))
        precision, centre = map(
            np.ascontiguousarray, prior or (np.empty((0, 0, 0)), np.empty((0, 0)))
        )
        work = scratch(size + size * (size + 1) // 2), scratch(3 * BLOCK), np.zeros(size)
        places = np.ascontiguousarray(np.where(real, np.searchsorted(used, columns), -1))
        eta = np.empty(0) if guess is None else np.pad(guess, (0, X.shape[1] - len(guess)))
        fit_models(X, self.observations, places, precision, centre, eta, tolerance, fits, *work)
        if guess is not None and (lost := fits.value == -np.inf).any():
            again = self.fit(
                columns[lost], None, prior and (prior[0][lost], prior[1][lost]), tolerance
            )
            for whole, part in zip(fits, again, strict=True):
                whole[lost] = part
        return fits

    def diverges(self, columns: Ints) -> bool:
        """Under separation each Newton step moves some η by about 1, however little it gains."""
        fits = self.fit(columns[None], tolerance=1e-6)
        return bool(
            fits.value[0] == -np.inf or np.abs(fits.step[0] @ self.design(columns)).max() > 0.2
        )

    def eta(self, columns: Ints, beta: Floats) -> Floats:
        """Without the offset."""
        return beta @ self.design(columns)

    def best_eta(self, columns: Ints, tolerance: float = 1e-11) -> Floats:
        return self.eta(columns, self.fit(columns[None], tolerance=tolerance).beta[0])

    def value_at(self, eta: Floats) -> float:
        """The log likelihood with all its constants."""
        return float(self.weights @ self.family.log_density(self.y, eta + self.offset, self.trials))

    @cached_property
    def saturated(self) -> float:
        """The largest value that `fit` could reach."""
        y, m, offset = (values[: len(self.y)] for values in self.observations)
        return float(
            (xlogy(y, y / (m - y + (m == y))) + xlog1py(m * (m > y), -y / m) - y * offset).sum()
        )

    def working(self, eta: Floats) -> tuple[Floats, Floats]:
        """The outcome and weights of the least-squares problem that is a Newton step from eta."""
        y, m, offset = (values[: len(self.y)] for values in self.observations)
        mean = m * expit(eta + offset)
        weights = mean * expit(-eta - offset)
        weights = np.maximum(weights, 1e-3 * weights.mean())
        return eta + (y - mean) / weights, weights

    def mean(self, eta: Floats) -> Floats:
        return self.family.mean(eta + self.offset, self.trials)

    def smoothed(self, leverage: Floats | None = None, mean: Floats | None = None) -> "Likelihood":
        """With fractional rows that have this mean, so that the maximum is finite in every model.

        Each unit of leverage brings as much information as one toss of a coin, or five trials if
        that is less. By default, one unit is spread over the table at the overall mean.
        """
        if leverage is None or mean is None:
            mean = self.mean(np.full(len(self.y), self.cold_start[0]))
            leverage = self.family.variance(mean, self.trials)
            leverage = leverage / leverage.sum()
        extra = leverage / np.maximum(4 * self.family.variance(mean, self.trials), self.trials / 5)
        weights = self.weights + extra
        return replace(self, y=(self.weights * self.y + extra * mean) / weights, weights=weights)
