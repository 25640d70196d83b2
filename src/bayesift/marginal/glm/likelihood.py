"""The likelihood of a generalised linear model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.partialling import CentredDesign
from bayesift.design.rows import Rows
from bayesift.kernels.derivatives import Derivatives
from bayesift.kernels.expansion import Observations
from bayesift.kernels.profile import NO_PROFILE


class Distribution(ABC):
    """That of an outcome whose log likelihood is smooth and concave in the rows' η."""

    name: ClassVar[str]
    is_stacked: ClassVar[bool] = False  # Its rows are those of `design.stacking`.

    @abstractmethod
    def likelihood(self, rows: Rows, columns: CentredDesign) -> "Likelihood": ...

    @abstractmethod
    def effective_n(self, rows: Rows) -> float:
        """At most how many Gaussian rows these are worth: few, if events are rare."""

    @property
    def unit_information(self) -> float:
        """Of what the priors count as one observation."""
        return 1.0

    def overdispersion_remedy(self, trials: Floats) -> str | None:
        return None


class RowDistribution(Distribution):
    """The distribution of one row's outcome given η, with a log link unless that is replaced.

    `trials` is 1 wherever it does not apply. Arguments broadcast against one another.
    """

    derivatives: ClassVar[Derivatives]
    has_edge: ClassVar[bool] = True  # an outcome can be as low as can be, as a count of 0 is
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

    def likelihood(self, rows: Rows, columns: CentredDesign) -> "Likelihood":
        return Likelihood(self, rows, columns)

    def effective_n(self, rows: Rows) -> float:
        return float(4 * rows.weights @ rows.y)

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

    is_sum_over_rows = True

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

    def expansion(self, eta: Floats, at: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        """Around η: its score by row `at` another η, and a function from X to its information."""
        _, score, information = self.derivatives(eta)
        return score + information * (eta - at), partial(_gram, information)

    def within(self, X: Floats, information: Floats) -> Floats:
        """Columns without what the likelihood cannot see. The last axis runs over the rows."""
        return X

    @property
    def kernel_rows(self) -> Floats:
        return np.array([self.rows.y, self.rows.trials, self.rows.weights, self.rows.offset])

    def observations(self, kernel_rows: Floats, size: int) -> Observations:
        y, trials, weights, offset = kernel_rows
        address, log_dispersion = self.family.derivatives.address, self.family.log_dispersion
        return Observations(address, log_dispersion, y, trials, weights, offset, NO_PROFILE)

    @property
    def intercept_precision(self) -> float:
        """Of its prior. An outcome that varies always bounds it, so that can be flat."""
        return 0.0

    @property
    def n(self) -> float:
        """The number of observations, for an information criterion."""
        return float(self.rows.weights @ self.rows.trials)

    def worth(self, information: Floats) -> float:
        """The n of a g-prior, from the base model's information."""
        return float(information.sum()) / self.family.unit_information

    @property
    def can_be_perfect(self) -> bool:
        return bool(self.family.edge(self.rows.y, self.rows.trials).all())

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


def _gram(information: Floats, X: Floats) -> Floats:
    return np.asarray((X * information) @ X.T)
