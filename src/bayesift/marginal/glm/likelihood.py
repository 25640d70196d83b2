"""The likelihood of a generalised linear model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.partialling import CentredDesign
from bayesift.design.rows import Rows
from bayesift.kernels.derivatives import Derivatives


class RowDistribution(ABC):
    """The distribution of one row's outcome given η, with a log link unless that is replaced.

    `trials` is 1 wherever it does not apply. Arguments broadcast against one another.
    """

    name: ClassVar[str]
    derivatives: ClassVar[Derivatives]
    unit_information: ClassVar[float] = 1.0  # of what the priors count as one observation
    has_heavy_tail: ClassVar[bool] = False  # as the mean grows, the likelihood falls as a power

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

    def effective_n(self, rows: Rows) -> float:
        """At most how many Gaussian rows these are worth: few, if events are rare."""
        return float(4 * rows.weights @ rows.y)

    def overdispersion_remedy(self, trials: Floats) -> str | None:
        return None

    def mean(self, eta: Floats, trials: Floats) -> Floats:
        return trials * self.inverse_link(eta)

    def edge(self, y: Floats, trials: Floats) -> Floats:
        """1 where y is as high as it can be, -1 where it is as low, and otherwise 0."""
        return np.asarray(np.sign(y - self.inside(y, trials, 1e-6)))

    def best_eta(self, y: Floats, trials: Floats, margin: float) -> Floats:
        """Where each row's own likelihood peaks."""
        return self.link(self.inside(y, trials, margin) / trials)

    def extra_variance(self, mean: Floats, trials: Floats) -> Floats:
        """The ratio of `variance` to that which `derivatives` imply."""
        return np.ones(np.shape(mean))

    def log_density(self, y: Floats, eta: Floats, trials: Floats) -> Floats:
        value, _, _ = self.derivatives(y, trials, eta, self.log_dispersion)
        return np.asarray(value + self.log_constant(y, trials))


@dataclass(frozen=True)
class Likelihood:
    """Columns are numbered like the coefficients, and are centred and scaled for the fits."""

    family: RowDistribution
    rows: Rows
    columns: CentredDesign

    @cached_property
    def scale(self) -> Floats:
        squares = self.columns.squares[:-1]
        return np.sqrt(np.where(squares > 0, squares / self.columns.products.weight, 1))

    def design(self, columns: Ints) -> Floats:
        """Of shape (columns, rows)."""
        block = self.columns.of_rows(self.rows.X, columns)
        block /= self.scale[columns, None]
        return block

    def derivatives(self, eta: Floats) -> Floats:
        """By row: the weighted log likelihood, score and information. η is without the offset."""
        family, rows = self.family, self.rows
        eta = eta + rows.offset
        return rows.weights * family.derivatives(rows.y, rows.trials, eta, family.log_dispersion)

    def information(self, eta: Floats) -> Floats:
        """By row: the weighted information that is expected at η, whatever the outcome."""
        family, rows = self.family, self.rows
        eta, mean = eta + rows.offset, self.mean(eta)
        _, _, information = family.derivatives(mean, rows.trials, eta, family.log_dispersion)
        return np.asarray(rows.weights * information)

    def mean(self, eta: Floats) -> Floats:
        return self.family.mean(eta + self.rows.offset, self.rows.trials)

    @cached_property
    def constant(self) -> float:
        """What `derivatives` leaves out of the log likelihood."""
        return float(self.rows.weights @ self.family.log_constant(self.rows.y, self.rows.trials))

    @cached_property
    def saturated(self) -> float:
        """The largest value that any model could reach, without the constant."""
        rows = self.rows
        best = self.family.best_eta(rows.y, rows.trials, 1e-9)
        return float(self.derivatives(best - rows.offset)[0].sum())

    @cached_property
    def average_eta(self) -> float:
        """About the intercept of a model without effects."""
        rows, top = self.rows, self.rows.offset.max()
        exposure = rows.weights @ (rows.trials * np.exp(rows.offset - top))
        return float(self.family.best_eta(rows.weights @ rows.y, exposure, 1e-9 * exposure) - top)
