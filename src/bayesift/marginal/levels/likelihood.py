"""The restricted likelihood of the factors' variances: levels and coefficients integrated out."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.collinearity import forward_path
from bayesift.design.data import ModelData
from bayesift.design.levels.effects import LevelCovariance
from bayesift.design.levels.equations import Equations, LevelDesign
from bayesift.design.partialling import PartialledDesign
from bayesift.design.rows import Rows
from bayesift.priors.base import Dimensions, Prior
from bayesift.priors.g import Reference, ZellnerPrior


class Reduced(NamedTuple):
    """A least-squares problem from which the levels have been eliminated."""

    gram: Floats  # of the columns, and then the outcome
    log_factor: float  # what all models' evidence shares
    spare_misfit: float = 0.0


class Evaluation(NamedTuple):
    log_evidence: Floats  # by model
    misfit: Floats  # the residual sum of squares or the deviance, with the levels' penalty


class Working(NamedTuple):
    """The least-squares problem that gives the posterior at some variances."""

    equations: Equations
    response: Floats  # less the offset
    covariance: LevelCovariance
    skew: Floats | float = 0.0  # by level: from its solution to the posterior mean


class LevelLikelihood(ABC):
    """For models of some `columns`, each of which holds the base."""

    most_variance: ClassVar[float]
    flat_variance: ClassVar[float]  # that of an absorbed factor
    prior: ZellnerPrior | None = None  # on the whitened columns; None is flat

    def __init__(self, data: ModelData, rows: Rows, columns: Ints) -> None:
        assert rows.levels is not None
        self.data, self.rows = data, rows
        self.codes, self.sizes = rows.levels, rows.levels.max(axis=0) + 1
        self.columns = np.union1d(data.layout.base, columns)
        X = data.partialled.columns.of_rows(rows.X, self.columns).T
        self.scale = np.sqrt(rows.weights @ X**2 / rows.weights.sum())
        self.X = X / self.scale
        self.noise_df = 1e12  # as good as endless, if the family knows its variance
        self.unit = 1.0  # the variance that the priors count as 1

    @property
    @abstractmethod
    def design(self) -> LevelDesign:
        """With about the information that the rows have."""

    @abstractmethod
    def reduce(self, variances: Floats) -> Reduced: ...

    @abstractmethod
    def log_fit(self, misfit: Floats, size: Ints | int) -> Floats:
        """The misfit's part of the log evidence, with `size` columns beyond the base."""

    @abstractmethod
    def noise_variance(self, misfit: Floats, size: Ints | int) -> Floats: ...

    @abstractmethod
    def working(self, variances: Floats) -> Working: ...

    def keeping_mode(self, stand_in: Rows, working: Working) -> tuple[Rows, float]:
        """The whitened rows, put right if they only approximate, and the log likelihood lost."""
        return stand_in, 0.0

    def tempering(self, variances: Floats) -> Floats | float:
        """A factor for each row's weight, which allows for more noise than the family has."""
        return 1.0

    def whitened(self, stand_in: Rows) -> ModelData:
        return self.data.with_rows(stand_in)

    def forward_path(self, whitened: ModelData, most: int) -> Ints:
        """The columns that forward selection takes, in their order."""
        working, columns = self._working_design(whitened), whitened.layout.columns
        among = columns[working.squares[columns] > 0]
        return forward_path(working, among, most)[0] if working.rss else among[:0]

    def _working_design(self, whitened: ModelData) -> PartialledDesign:
        """A least-squares problem that ranks the columns as the whitened rows do."""
        rows = replace(whitened.require_rows(), weights=self.rows.weights)
        return whitened.with_rows(rows).partialled

    def under(self, prior: Prior) -> Self:
        """A prior that does not depend on the variances is as good as flat here."""
        own = copy(self)
        if isinstance(prior, ZellnerPrior) and not isinstance(prior, Reference):
            own.prior = prior
        return own

    def evaluate(self, reduced: Reduced, models: Ints) -> Evaluation:
        """`models` has each one's columns beyond the base, padded with -1."""
        base, known = self.data.layout.base, len(reduced.gram)
        own = np.where(
            models >= 0, np.searchsorted(self.columns, models), known + np.arange(models.shape[1])
        )
        ends = np.searchsorted(self.columns, base), [known - 1]
        first, last = (np.tile(places, (len(models), 1)) for places in ends)
        places = np.hstack([first, own, last])
        gram = np.eye(known + models.shape[1])
        gram[:known, :known] = reduced.gram
        lower = np.linalg.cholesky(gram[places[:, :, None], places[:, None, :]])
        pivots = np.diagonal(lower, axis1=1, axis2=2)
        misfit = np.maximum(pivots[:, -1] ** 2 + reduced.spare_misfit, 1e-300)
        sizes, volumes = (models >= 0).sum(axis=1), np.log(pivots[:, :-1])
        if self.prior is None:
            logs = self.log_fit(misfit, sizes) - volumes.sum(axis=1)
        else:
            explained = (lower[:, -1, len(base) : -1] ** 2).sum(axis=1)
            logs = self.log_fit(misfit, 0) - volumes[:, : len(base)].sum(axis=1)
            fit = explained / self.noise_variance(misfit, 0) / self.noise_df
            n, p = self.data.n_rows, len(self.data.layout.columns)
            dimensions = Dimensions(n, len(base), p, self.noise_df, self.data.absorbed)
            for k in np.unique(sizes[sizes > 0]).tolist():
                logs[sizes == k] += self.prior.shrinkage(dimensions, k, fit[sizes == k]).penalty
        return Evaluation(reduced.log_factor + logs, misfit)


class GaussianLevels(LevelLikelihood):
    """The rows are read once. Variances are relative to the noise, which is integrated out."""

    most_variance, flat_variance = 1e8, np.inf

    def __init__(self, data: ModelData, rows: Rows, columns: Ints) -> None:
        super().__init__(data, rows, columns)
        self._design = LevelDesign(self.codes, rows.weights, rows.serial)
        self.noise_df = data.partialled.df
        self.unit = data.n_rows / self._design.trace
        block = np.column_stack([self.X, rows.y - rows.offset - data.partialled.columns.y_centre])
        self._sums, self._gram = self._design.sums(block), block.T @ self._design.weigh(block)
        self._gram *= 1 + 1e-11 * np.eye(len(self._gram))  # for a column that the levels hold

    @property
    def design(self) -> LevelDesign:
        return self._design

    def reduce(self, variances: Floats) -> Reduced:
        equations = Equations(self._design, variances)
        gram = self._gram - self._sums.T @ equations.solve(self._sums)
        return Reduced(gram, -equations.log_determinant / 2)

    def log_fit(self, misfit: Floats, size: Ints | int) -> Floats:
        return np.asarray(-(self.noise_df - size) / 2 * np.log(misfit))

    def noise_variance(self, misfit: Floats, size: Ints | int) -> Floats:
        return np.asarray(misfit / np.maximum(self.noise_df - size, 1))

    def working(self, variances: Floats) -> Working:
        equations = Equations(self._design, variances)
        return Working(equations, self.rows.y - self.rows.offset, LevelCovariance.of(equations))
