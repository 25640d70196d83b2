"""The likelihood of a generalised linear model, and its maxima under many models."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.source import Matrix, dense
from bayesift.kernels.derivatives import BLOCK, Derivatives, in_blocks
from bayesift.kernels.lanes import scratch
from bayesift.kernels.newton import Fits, Observations, fit_models

_COPIED_CELLS = 5_000_000


class RowDistribution(ABC):
    """The distribution of one row's outcome given η, with a log link unless that is replaced.

    `trials` is 1 wherever it does not apply. Arguments broadcast against one another.
    """

    name: ClassVar[str]
    derivatives: ClassVar[Derivatives]

    @abstractmethod
    def log_constant(self, y: Floats, trials: Floats) -> Floats:
        """What `derivatives` leaves out of the log likelihood."""

    @abstractmethod
    def variance(self, mean: Floats, trials: Floats) -> Floats: ...

    @abstractmethod
    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats: ...

    def link(self, mean: Floats) -> Floats:
        return np.log(mean)

    def inverse_link(self, eta: Floats) -> Floats:
        return np.exp(np.minimum(eta, 300))

    def inside(self, y: Floats, trials: Floats, margin: float) -> Floats:
        """y, moved off the edges of its range, where the link is infinite."""
        return np.maximum(y, margin)

    @property
    def log_dispersion(self) -> float:
        return 0.0

    @property
    def estimates_dispersion(self) -> bool:
        return False

    def effective_n(self, y: Floats, trials: Floats) -> float:
        """At most how many Gaussian rows these are worth: few, if events are rare."""
        return 4.0 * np.count_nonzero(y)

    def overdispersion_remedy(self, trials: Floats) -> str | None:
        return None

    def mean(self, eta: Floats, trials: Floats) -> Floats:
        return trials * self.inverse_link(eta)

    def best_eta(self, y: Floats, trials: Floats, margin: float) -> Floats:
        """Where each row's own likelihood peaks."""
        return self.link(self.inside(y, trials, margin) / trials)

    def log_density(self, y: Floats, eta: Floats, trials: Floats) -> Floats:
        value, _, _ = self.derivatives(y, trials, eta, self.log_dispersion)
        return np.asarray(value + self.log_constant(y, trials))


@dataclass(frozen=True)
class Likelihood:
    """Columns are numbered like the coefficients, and are centred and scaled for the fits."""

    family: RowDistribution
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

    @cached_property
    def _whole(self) -> tuple[Floats, Ints] | None:
        """All columns ready for the kernel, unless that copy would be large."""
        columns = np.arange(len(self.scale))
        return (
            (in_blocks(self.design(columns)), columns)
            if len(columns) * len(self.y) <= _COPIED_CELLS
            else None
        )

    @cached_property
    def _padded(self) -> Floats:
        return in_blocks(np.array([self.y, self.trials, self.weights, self.offset]))

    def _observations(self) -> Observations:
        """Never kept, since the address holds only in this process."""
        family = self.family
        return Observations(family.derivatives.address, family.log_dispersion, *self._padded)

    def _derivatives(self, eta: Floats) -> Floats:
        """By row: the weighted log likelihood, score and information. η has its offset."""
        family = self.family
        return self.weights * family.derivatives(self.y, self.trials, eta, family.log_dispersion)

    @cached_property
    def cold_start(self) -> Floats:
        """No effects, and about the right mean."""
        start, top = np.zeros(len(self.scale)), self.offset.max()
        if self.intercept:
            exposure = self.weights @ (self.trials * np.exp(self.offset - top))
            start[0] = self.family.best_eta(self.weights @ self.y, exposure, 1e-9 * exposure) - top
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
        X, used = self._whole or (in_blocks(self.design(used)), used)
        beta = np.ascontiguousarray(self.cold_start[columns] * real * (guess is None))
        factor = np.tile(np.eye(size), (count, 1, 1))
        fits = Fits(beta, np.zeros((count, size)), factor, np.zeros(count))
        precision, centre = map(
            np.ascontiguousarray, prior or (np.empty((0, 0, 0)), np.empty((0, 0)))
        )
        work = scratch(size + size * (size + 1) // 2), scratch(5 * BLOCK), np.zeros(size)
        places = np.ascontiguousarray(np.where(real, np.searchsorted(used, columns), -1))
        eta = np.empty(0) if guess is None else np.pad(guess, (0, X.shape[1] - len(guess)))
        fit_models(X, self._observations(), places, precision, centre, eta, tolerance, fits, *work)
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
        return float(self._derivatives(self.family.best_eta(self.y, self.trials, 1e-9))[0].sum())

    def working(self, eta: Floats) -> tuple[Floats, Floats]:
        """The outcome and weights of the least-squares problem that is a Newton step from eta."""
        _, score, information = self._derivatives(eta + self.offset)
        weights = np.maximum(information, 1e-3 * information.mean())
        return eta + score / weights, weights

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
