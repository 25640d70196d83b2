"""The posterior of the levels' effects given the coefficients β, which is normal."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Bools, Floats, Ints, inverse_of
from bayesift.design.levels.equations import Equations, sparse_rows
from bayesift.design.rows import Rows
from bayesift.design.source import Matrix, dense

_CELLS = 2**22


class LevelCovariance(NamedTuple):
    """The inverse of the mixed-model equations' matrix, in the factors that elimination leaves.

    The variance of z'u is Σ z² / diagonal + |root (z T)|², where the sparse T is held by rows.
    """

    diagonal: Floats  # (levels,): infinite where it plays no part
    values: Floats
    columns: Ints
    starts: Ints
    root: Floats

    @classmethod
    def of(cls, equations: Equations) -> "LevelCovariance":
        from scipy.sparse import coo_array

        first, rest, coupling = equations.blocks[:3]
        diagonal = np.full(len(equations.precision), np.inf)
        diagonal[first] = equations.own_precisions
        if equations.lower is None:  # Too many to invert, so each level counts as if alone.
            diagonal[rest] = equations.design.totals[rest]
            none = np.zeros(len(diagonal) + 1, dtype=np.int64)
            return cls(diagonal, np.empty(0), none[:0], none, np.empty((0, 0)))
        links = coo_array(coupling)
        links.data = -links.data / equations.diagonal[links.row]
        links = coo_array(equations.blocks.turned_back(links))
        values = np.r_[links.data, np.ones(len(rest))]
        places = np.r_[first[links.row], rest], np.r_[links.col, np.arange(len(rest))]
        T = coo_array((values, places), shape=(len(diagonal), len(rest))).tocsr()
        columns, starts = T.indices.astype(np.int64), T.indptr.astype(np.int64)
        return cls(diagonal, T.data, columns, starts, inverse_of(equations.lower))

    def variance(self, z: Matrix) -> Floats:
        """For each row of a sparse z."""
        variance = np.asarray(z**2 @ (1 / self.diagonal))
        if size := len(self.root):
            reduced, step = z @ self._reduction(), max(1, _CELLS // size)
            for start in range(0, len(variance), step):
                some = slice(start, start + step)
                variance[some] += ((reduced[some] @ self.root.T) ** 2).sum(axis=1)
        return variance

    def times(self, vectors: Floats) -> Floats:
        T = self._reduction()
        rest = T @ (self.root.T @ (self.root @ (T.T @ vectors)))
        return np.asarray(vectors / self.diagonal[:, None] + rest)

    def _reduction(self) -> Matrix:
        return sparse_rows(self.values, self.columns, self.starts, len(self.root))


class RowErrors(NamedTuple):
    """What the choice of errors has found, and the levels must allow for."""

    factors: Floats | float = 1.0  # on the rows' weights
    shift: Floats | float = 0.0  # from the centre that such weights find to the mean
    serial: Matrix = None  # see `Rows`

    def applied_to(self, rows: Rows) -> Rows:
        return replace(rows.times(self.factors), y=rows.y + self.shift, serial=self.serial)


class Pilot(NamedTuple):
    """What a few likely models say about the factors' variances."""

    rows: Rows  # as they were weighted for that
    tempering: Floats | float  # by row: the factor on its weight that over-dispersion calls for
    reference: Ints  # the best model's columns
    centres: Floats  # (subsets of the factors, factors), the likeliest first
    log_widths: Floats  # likewise
    variances: Floats  # their posterior means, with which the rows are whitened
    inclusion: Floats  # by factor
    overlaps: Floats  # see `LevelDesign`
    notes: list[str]

    def with_inclusion(self, inclusion: Floats) -> "Pilot":
        """For the factors about which a search came to another view."""
        if_in = self.centres[(self.centres > 0).argmax(axis=0), np.arange(len(inclusion))]
        variances = np.where(inclusion == self.inclusion, self.variances, inclusion * if_in)
        return self._replace(variances=variances, inclusion=inclusion)


class Combinations(NamedTuple):
    """Sums of effects: of known levels, of each factor's average, and of new levels."""

    known: Matrix  # (sums, levels), sparse
    average: Floats  # (sums, factors)
    new: Floats  # (sums, factors): how many independent new levels

    def __sub__(self, other: "Combinations") -> "Combinations":
        return Combinations(
            self.known - other.known, self.average - other.average, self.new + other.new
        )


@dataclass(frozen=True)
class LevelEffects:
    """u = means − slopes β, plus noise. Variances are in units of the family's noise variance."""

    edges: Ints  # factor j has the levels edges[j]:edges[j + 1]
    variances: Floats  # by factor: of a new level's effect
    is_absorbed: Bools  # Then only differences from its average level mean anything.
    shares: Floats  # (levels,): of its factor's rows
    means: Floats  # (levels,)
    slopes: Floats  # (levels, coefficients)
    covariance: LevelCovariance
    intercept_variance: float  # which the stand-in rows do not show
    log_factor: float  # what their marginal likelihood lacks

    @property
    def is_learned(self) -> bool:
        return not self.is_absorbed.all()

    def span(self, factor: int) -> slice:
        return slice(self.edges[factor], self.edges[factor + 1])

    def of_rows(self, codes: Ints) -> Combinations:
        """For `Rows.levels`."""
        is_known, is_new = codes >= 0, codes < -1
        starts = np.r_[0, np.cumsum(is_known.sum(axis=1))]
        places = (codes + self.edges[:-1])[is_known]
        known = sparse_rows(np.ones(len(places)), places, starts, len(self.means))
        return Combinations(known, (is_new & self.is_absorbed).astype(float), is_new.astype(float))

    def of_factor(self, factor: int) -> Combinations:
        codes = np.full((np.diff(self.edges)[factor], len(self.variances)), -1)
        codes[:, factor] = np.arange(len(codes))
        own = self.of_rows(codes)
        own.average[:, factor] -= self.is_absorbed[factor]
        return own

    def given(self, sums: Combinations, coefficients: Ints) -> tuple[Floats, Floats, Floats]:
        """The sums' means at β = 0, their slopes on these coefficients, and their variances."""
        averages, towards, among = self._averages
        mean = sums.known @ self.means + sums.average @ (averages.T @ self.means)
        slopes = dense(sums.known @ self.slopes)[:, coefficients]
        slopes += sums.average @ self._average_slopes[:, coefficients]
        shared = 2 * (sums.known @ towards) + sums.average @ among
        variance = self.covariance.variance(sums.known) + (shared * sums.average).sum(axis=1)
        return mean, slopes, np.maximum(variance, 0) + sums.new @ self.variances

    @cached_property
    def _averages(self) -> tuple[Floats, Floats, Floats]:
        """Each factor's average level, and its covariances with the levels and the averages."""
        owner = np.repeat(np.arange(len(self.variances)), np.diff(self.edges))
        averages = self.shares[:, None] * (owner[:, None] == np.arange(len(self.variances)))
        towards = self.covariance.times(averages)
        return averages, towards, averages.T @ towards

    @cached_property
    def _average_slopes(self) -> Floats:
        return np.asarray(self._averages[0].T @ self.slopes)
