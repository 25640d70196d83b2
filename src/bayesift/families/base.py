"""What a family must provide."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from bayesift.arrays import Bools, Floats


class Family:
    name: ClassVar[str]

    @property
    def estimates_dispersion(self) -> bool:
        return False


@dataclass(frozen=True)
class Gaussian(Family):
    """Normal noise around η."""

    name = "gaussian"


class CountFamily(Family, ABC):
    """A family whose log likelihood is y η − m log(1 + exp(η + shift)), up to a constant.

    `trials` is 1 wherever it does not apply. Arguments broadcast against one another.
    """

    ratio: ClassVar[str]  # what exp(coefficient) is called
    support: ClassVar[str]  # completes "y must be ..."

    @abstractmethod
    def softplus_form(self, y: Floats, trials: Floats) -> tuple[Floats, float]:
        """m and shift."""

    @abstractmethod
    def mean(self, eta: Floats, trials: Floats) -> Floats: ...

    @abstractmethod
    def variance(self, mean: Floats, trials: Floats) -> Floats: ...

    @abstractmethod
    def log_density(self, y: Floats, eta: Floats, trials: Floats) -> Floats: ...

    @abstractmethod
    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats: ...

    def unsuited(self, y: Floats, trials: Floats) -> Bools:
        return np.asarray((y < 0) | (y % 1 != 0))

    def is_constant(self, y: Floats, trials: Floats) -> bool:
        """Does the outcome lie wholly on an edge of its range?"""
        return not y.any()

    def observations(self, trials: Floats) -> float:
        """The n of the priors."""
        return float(trials.sum())

    def effective_n(self, y: Floats, trials: Floats) -> float:
        """At most how many Gaussian rows these are worth: few, if events are rare."""
        return 4.0 * np.count_nonzero(y)

    def with_dispersion(self, dispersion: float) -> Self:
        """For a family that `estimates_dispersion`."""
        return self

    def overdispersion_remedy(self, trials: Floats) -> str | None:
        return None
