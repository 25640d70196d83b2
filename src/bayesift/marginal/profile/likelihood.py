"""A profile likelihood, as the fits of `marginal.glm` take it."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.partialling import CentredDesign
from bayesift.design.rows import Rows
from bayesift.design.source import dense
from bayesift.kernels.expansion import Observations
from bayesift.kernels.profile import Structure, evaluate
from bayesift.marginal.clusters import Clusters
from bayesift.marginal.glm.likelihood import Distribution, Likelihood

_PINNED = 1e8


class ProfileDistribution(Distribution):
    has_level: ClassVar[bool]  # as its `Family` says

    @abstractmethod
    def structure(self, rows: Rows) -> Structure: ...

    @staticmethod
    def derivatives(structure: Structure, eta: Floats) -> Floats:
        """As `Likelihood` has them, but η has the offset."""
        return evaluate(structure, eta)[0]

    def n(self, rows: Rows) -> float:
        """The number of observations, for an information criterion."""
        return float(rows.weights.sum())

    def information(self, rows: Rows, structure: Structure, eta: Floats) -> Floats:
        """By row, a smooth estimate of its score's variance. η has the offset."""
        return np.asarray(self.derivatives(structure, eta)[2])

    def worth(self, rows: Rows, information: Floats) -> float:
        """The n of a g-prior."""
        return float(information.sum()) / self.unit_information

    def saturated(self, rows: Rows) -> float:
        return 0.0

    def likelihood(self, rows: Rows, columns: CentredDesign) -> Likelihood:
        return ProfileLikelihood(self, rows, columns)


@dataclass(frozen=True)
class ProfileLikelihood(Likelihood):
    """Its information by row is d, which bounds the real one. That is what Newton's steps in
    NumPy use, while the kernels have it exactly."""

    family: ProfileDistribution  # type: ignore[assignment]

    is_sum_over_rows = False

    @cached_property
    def structure(self) -> Structure:
        return self.family.structure(self.rows)

    def derivatives(self, eta: Floats) -> Floats:
        return self.family.derivatives(self.structure, eta + self.rows.offset)

    def information(self, eta: Floats) -> Floats:
        return self.family.information(self.rows, self.structure, eta + self.rows.offset)

    def expansion(self, eta: Floats, at: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        # The score's slope along the step, since B' is not at hand.
        near = self.derivatives(np.array([eta, eta + 1e-6 * (at - eta)]))[1]
        return near[0] + (near[1] - near[0]) * 1e6, partial(self.gram, eta)

    def gram(self, eta: Floats, X: Floats) -> Floats:
        """The information about the coefficients of X, which is (columns, rows)."""
        (_, _, information), profile = evaluate(self.structure, eta + self.rows.offset, X)
        return np.asarray((X * information) @ X.T - profile.reduced @ profile.reduced.T)

    def within(self, X: Floats, information: Floats) -> Floats:
        if self.rows.stratum is None:
            return X
        if self.family.is_stacked and not self.columns.intercept:
            return _within_observations(dense(X), information, int(self.rows.stratum[-1]) + 1)
        return within_strata(self._strata, X, information, self.columns.intercept)

    @cached_property
    def _strata(self) -> Clusters:
        assert self.rows.stratum is not None
        return Clusters(self.rows.stratum)

    @property
    def kernel_rows(self) -> Floats:
        ones = np.ones(len(self.rows))  # The structure has the outcome and the weights.
        return np.array([ones, ones, ones, self.rows.offset])

    def observations(self, kernel_rows: Floats, size: int) -> Observations:
        y, trials, weights, offset = kernel_rows
        return Observations(0, 0.0, y, trials, weights, offset, self.structure.profile(size))

    @property
    def intercept_precision(self) -> float:
        return 0.0 if self.family.has_level else _PINNED

    @property
    def n(self) -> float:
        return self.family.n(self.rows)

    def worth(self, information: Floats) -> float:
        return self.family.worth(self.rows, information)

    @property
    def can_be_perfect(self) -> bool:
        return True

    @cached_property
    def constant(self) -> float:
        """It undoes the integral over an intercept that is pinned."""
        return 0.0 if self.family.has_level else float(np.log(_PINNED / 2 / np.pi) / 2)

    @cached_property
    def saturated(self) -> float:
        return self.family.saturated(self.rows)

    @cached_property
    def average_eta(self) -> float:
        mean = np.average(self.rows.offset, weights=self.rows.weights)
        return -float(mean) * self.family.has_level


def within_strata(strata: Clusters, X: Floats, weights: Floats, keeps_mean: bool) -> Floats:
    """Less each stratum's mean. The last axis runs over the rows, and the weights broadcast."""
    X = dense(X)
    if not X.size:
        return X
    totals, sizes = (strata.sums(values.T).T for values in (X * weights, weights))
    mean = totals.sum(axis=-1, keepdims=True) / sizes.sum(axis=-1, keepdims=True) * keeps_mean
    return np.asarray(X - np.take(totals / sizes - mean, strata.codes, axis=-1))


def _within_observations(X: Floats, weights: Floats, n: int) -> Floats:
    """The same for stacked rows, whose regular order makes it several times quicker."""
    by_class, weights = (v.reshape(*v.shape[:-1], v.shape[-1] // n, n) for v in (X, weights))
    means = np.einsum("...ki,...ki->...i", by_class, weights) / weights.sum(axis=-2)
    return np.asarray(by_class - means[..., None, :]).reshape(X.shape)
