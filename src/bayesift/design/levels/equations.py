"""The mixed-model equations (Z'WZ + Λ⁻¹) u = s, where Z has an indicator for each level.

Λ holds each factor's variance, in units of the noise. At 0 the factor is out, and at infinity its
levels have a flat prior. The block of the largest factor is diagonal, so it is eliminated first,
and only the levels of the other factors ever meet in a dense matrix. Where a level has an effect on
each class, that block is diagonal once each level's effects have been rotated.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.source import Matrix, dense
from bayesift.errors import BayesiftError

MOST_CROSSED_LEVELS = 3_000  # that are solved for directly, beside those of the largest factor
_DENSE_CELLS = 1_000_000


def sparse_rows(values: Any, columns: Ints, starts: Ints, width: int) -> Matrix:
    from scipy.sparse import csr_array  # It would slow the start of every other fit.

    return csr_array((values, columns, starts), shape=(len(starts) - 1, width))


class Blocks(NamedTuple):
    """Z'WZ for some factors, split into the levels of the largest and the rest."""

    first: Ints
    rest: Ints
    coupling: Matrix  # (first, rest)
    within_rest: Matrix
    totals: Floats  # the diagonal of the first block
    rotation: Matrix = None  # which makes it diagonal; the totals and the coupling are after it

    def turned(self, values: Floats) -> Floats:
        return values if self.rotation is None else np.asarray(self.rotation.T @ values)

    def turned_back(self, values: Matrix) -> Matrix:
        return values if self.rotation is None else self.rotation @ values


class LevelDesign:
    """Z and W. Levels are numbered through all the factors."""

    def __init__(
        self, codes: Ints, weights: Floats, serial: Matrix = None, classes: int = 1
    ) -> None:
        """`codes` is of shape (rows, factors), and every level occurs in it.

        Given `serial`, the inverse of the errors' correlations, W is √weights serial √weights.
        With `classes`, the codes are those of `design.stacking`.
        """
        self.codes, self.weights, self.classes = codes, weights, classes
        self.sizes = sizes = codes.max(axis=0) + 1
        self.edges = np.cumsum([0, *sizes])
        self.owner = np.repeat(np.arange(len(sizes)), sizes)
        places, starts = (codes + self.edges[:-1]).ravel(), len(sizes) * np.arange(len(codes) + 1)
        self.indicators = sparse_rows(np.ones(codes.size), places, starts, len(self.owner))
        self._weighted = sparse_rows(weights.repeat(len(sizes)), places, starts, len(self.owner)).T
        self.totals: Floats = self._weighted @ np.ones(len(codes))
        self._blocks: dict[tuple[bytes, bytes], Blocks] = {}
        self._precision, self.is_diagonal = None, np.ones(len(sizes), dtype=bool)
        if serial is not None:
            self._correlate(serial)

    def _correlate(self, serial: Matrix) -> None:
        """A factor's block stays diagonal only if no two of its levels are neighbours in time."""
        roots, (one, other) = np.sqrt(self.weights), serial.nonzero()
        own = self.codes // self.classes
        is_diagonal = (own[one] == own[other]).all(axis=0)
        if self.sizes.sum() - (self.sizes * is_diagonal).max() > MOST_CROSSED_LEVELS:
            return  # The levels' means then ignore the correlation, which costs only precision.
        self._precision = serial.multiply(roots).multiply(roots[:, None]).tocsr()
        self._weighted, self.is_diagonal = self.indicators.T @ self._precision, is_diagonal
        self.totals = self.gram.diagonal()

    def weigh(self, values: Floats) -> Floats:
        """W values"""
        if self._precision is None:
            return np.asarray((values.T * self.weights).T)
        return np.asarray(self._precision @ values)

    @property
    def trace(self) -> float:
        return float(
            (self.weights if self._precision is None else self._precision.diagonal()).sum()
        )

    def sums(self, values: Floats) -> Floats:
        """Z'W values"""
        return np.asarray(self._weighted @ values)

    def span(self, factor: int) -> slice:
        return slice(self.edges[factor], self.edges[factor + 1])

    @cached_property
    def gram(self) -> Matrix:
        """Z'WZ, from each pair of factors, which is several times quicker than the product."""
        from scipy.sparse import coo_array, diags_array

        if self._precision is not None:
            return (self._weighted @ self.indicators).tocsr()
        size, places = len(self.owner), self.codes + self.edges[:-1]
        rows, columns = (places[:, own].ravel() for own in np.triu_indices(len(self.sizes), 1))
        weights = self.weights.repeat(len(rows) // len(self.weights))
        upper = coo_array((weights, (rows, columns)), shape=(size, size))
        if size**2 <= _DENSE_CELLS:
            cells = upper.toarray()
            return cells + cells.T + np.diag(self.totals)
        by_row = upper.tocsr()
        return (by_row + by_row.T + diags_array(self.totals)).tocsr()

    @cached_property
    def overlaps(self) -> Floats:
        """The mean squared canonical correlation of each pair of factors."""
        if self._precision is not None:
            return LevelDesign(self.codes, self.weights).overlaps
        members = (self.owner[:, None] == np.arange(len(self.sizes))) / self.totals[:, None]
        shared = members.T @ (self.gram**2 @ members) - 1
        return np.asarray(shared / np.maximum(np.minimum.outer(self.sizes, self.sizes) - 1, 1))

    def blocks(self, variances: Floats) -> Blocks:
        is_in, is_flat = variances > 0, variances == np.inf
        if (key := (is_in.tobytes(), is_flat.tobytes())) not in self._blocks:
            largest = np.argmax(self.sizes * is_in * self.is_diagonal)
            is_first = (self.owner == largest) & self.is_diagonal[largest]
            first = np.flatnonzero(is_first & is_in[self.owner])
            rest = np.flatnonzero(~is_first & is_in[self.owner])
            if len(flat := rest[is_flat[self.owner[rest]]]) and is_flat[self.owner[first]].any():
                rest = np.setdiff1d(rest, self._redundant(first, flat))
            elif len(np.unique(self.owner[flat])) > 1:
                rest = np.setdiff1d(rest, self._redundant(first[:0], flat))
            self._blocks[key] = self._split(first, rest)
        return self._blocks[key]

    def _split(self, first: Ints, rest: Ints) -> Blocks:
        totals, rotation = self.totals[first], None
        if self.classes > 1 and len(first):
            totals, rotation = self._rotation(first)
        if not len(rest):
            return Blocks(
                first, rest, np.empty((len(first), 0)), np.empty((0, 0)), totals, rotation
            )
        coupling, within_rest = self.gram[first][:, rest], self.gram[rest][:, rest]
        if rotation is not None:
            coupling = (rotation.T @ coupling).tocsr()
        if len(first) * len(rest) <= _DENSE_CELLS:
            coupling = dense(coupling)
        return Blocks(first, rest, coupling, within_rest, totals, rotation)

    def _rotation(self, levels: Ints) -> tuple[Floats, Matrix]:
        """The eigenvalues and eigenvectors of each level's information about its classes."""
        size, count = self.classes, len(levels)
        places = np.arange(count).reshape(-1, size).repeat(size, axis=0).ravel()
        cells = np.asarray(self.gram[levels.repeat(size), levels[places]])
        values, vectors = np.linalg.eigh(cells.reshape(-1, size, size))
        rotation = sparse_rows(vectors.ravel(), places, size * np.arange(count + 1), count)
        return np.maximum(values, 1e-9 * values[:, -1:]).ravel(), rotation

    def _redundant(self, first: Ints, flat: Ints) -> Ints:
        """Of these flat levels, some that the others and those in `first` determine."""
        from scipy.linalg.lapack import dpstrf

        if len(flat) > MOST_CROSSED_LEVELS:
            return self._one_for_each_component(first, flat)
        schur = _schur(self._split(first, flat), self.totals[first])
        scale = self.totals[flat] ** -0.5
        _, pivots, rank, _ = dpstrf(schur * np.outer(scale, scale), tol=1e-10)
        # The routine takes its first pivot unseen.
        return flat[pivots[rank:] - 1] if (np.diag(schur) * scale**2).max() > 1e-10 else flat

    def _one_for_each_component(self, first: Ints, flat: Ints) -> Ints:
        """All that are redundant with two factors. With more it may miss some, which is safe."""
        from scipy.sparse.csgraph import connected_components

        redundant = []
        for factor in np.unique(self.owner[flat]):
            both = np.r_[flat[self.owner[flat] == factor], first]
            _, components = connected_components(self.gram[both][:, both], directed=False)
            redundant.append(both[np.unique(components, return_index=True)[1]])
        return np.concatenate(redundant)


def _schur(blocks: Blocks, diagonal: Floats) -> Floats:
    coupling = blocks.coupling
    return dense(blocks.within_rest) - dense(coupling.T @ (coupling / diagonal[:, None]))


class Equations:
    def __init__(self, design: LevelDesign, variances: Floats) -> None:
        self.design, self.variances, self.blocks = design, variances, design.blocks(variances)
        first, rest = self.blocks[:2]
        self.precision = (1 / np.where(variances > 0, variances, np.inf))[design.owner]
        self.diagonal = self.blocks.totals + self.precision[first]
        self.lower: Floats | None = None  # the Cholesky factor for the rest, if it is not too large
        if len(rest) <= MOST_CROSSED_LEVELS:
            schur = _schur(self.blocks, self.diagonal) + np.diag(self.precision[rest])
            self.lower = np.asarray(np.linalg.cholesky(schur))

    @property
    def flat_levels(self) -> int:
        """The degrees of freedom that the flat factors take."""
        return int((self.precision[np.r_[self.blocks.first, self.blocks.rest]] == 0).sum())

    @property
    def log_determinant(self) -> float:
        """Of I + Λ Z'WZ, where a flat level counts with the variance 1."""
        if self.lower is None:  # Then all are flat, and all models share it.
            return 0.0
        precision = self.precision[self.precision > 0]
        pivots = np.log(self.diagonal).sum() + 2 * np.log(np.diag(self.lower)).sum()
        return float(pivots - np.log(precision).sum())

    @property
    def own_precisions(self) -> Floats:
        """Of the first factor's effects, given the others.

        Classes get the independent variances that come nearest to those of their differences.
        """
        if (rotation := self.blocks.rotation) is None:
            return self.diagonal
        size = self.design.classes
        roots = rotation.data.reshape(-1, size, size) / np.sqrt(self.diagonal).reshape(-1, 1, size)
        spread = ((roots - roots.mean(axis=1, keepdims=True)) ** 2).sum(axis=2)
        mean = spread.mean(axis=1, keepdims=True)
        variances = size * (mean / (size - 1) + (spread - mean) / max(size - 2, 1))
        return np.ravel(1 / np.maximum(variances, 1e-3 * mean))

    def solve(self, sums: Floats) -> Floats:
        """The levels' effects, for `sums` of shape (levels, columns)."""
        first, rest, coupling = self.blocks[:3]
        effects = np.zeros(sums.shape)
        effects[rest] = self._solve_rest(self.reduced(sums))
        left = self.blocks.turned(sums[first]) - coupling @ effects[rest]
        effects[first] = self.blocks.turned_back(left / self.diagonal[:, None])
        return effects

    def reduced(self, sums: Floats) -> Floats:
        """The sums of the rest, once the first factor is eliminated."""
        first, rest, coupling = self.blocks[:3]
        alone = self.blocks.turned(sums[first]) / self.diagonal[:, None]
        return np.asarray(sums[rest] - coupling.T @ alone)

    def _solve_rest(self, sums: Floats) -> Floats:
        from scipy.linalg import cho_solve

        if not len(sums):
            return sums
        if self.lower is not None:
            return np.asarray(cho_solve((self.lower, True), sums, check_finite=False))
        return np.column_stack([self._conjugate_gradients(column) for column in sums.T])

    def _conjugate_gradients(self, sums: Floats) -> Floats:
        from scipy.sparse.linalg import LinearOperator, cg

        rest, coupling, within_rest = self.blocks[1:4]
        shape, totals = (len(rest), len(rest)), self.design.totals[rest]
        schur = LinearOperator(
            shape, lambda v: within_rest @ v - coupling.T @ (coupling @ v / self.diagonal)
        )
        size = np.linalg.norm(sums)
        effects, failed = cg(
            schur,
            sums,
            rtol=1e-12,
            atol=1e-12 * size,
            M=LinearOperator(shape, lambda v: v / totals),
        )
        if failed:
            raise BayesiftError("The factors in always overlap too much to be absorbed. Drop one.")
        return np.asarray(effects)
