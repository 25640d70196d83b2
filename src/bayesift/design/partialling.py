"""The design's columns as vectors, numbered like the coefficients, with or without the base."""

from functools import cached_property

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.cross_products import CrossProducts, QRCrossProducts
from bayesift.design.source import Matrix, dense

COLLINEAR = 1e-14
"""A column is collinear with others if they leave less than this share of its sum of squares."""


class CentredDesign:
    """Vectors with the inner products of the weighted columns.

    With an intercept, the other columns and y are centred, unless `centred` is off. The first row
    holds what is left of the means, so the intercept is a multiple of the first unit vector.
    """

    def __init__(self, products: CrossProducts, intercept: bool, centred: bool = True) -> None:
        self.products, self.intercept, self.n = products, intercept, products.n
        mean = np.r_[1.0, products.mean] if intercept else products.mean
        centre = np.r_[0.0, mean[1:]] if intercept and centred else np.zeros(len(mean))
        self.centre, self.y_centre = centre[:-1], float(centre[-1])
        self.centred = centred
        self._leading = (mean - centre)[None] * np.sqrt(products.weight)

    def of_rows(self, X: Matrix, indices: Ints) -> Floats:
        """Those columns of the rows themselves, centred alike, of shape (columns, rows)."""
        own, centre = indices - self.intercept, self.centre[indices, None]
        block, ones = np.empty((len(own), X.shape[0])), np.count_nonzero(own < 0)
        if len(own) > ones and (np.diff(own) == 1).all():  # A run of columns needs no gathering.
            block[:ones] = 1 - centre[:ones]
            np.subtract(dense(X[:, own[ones] : own[-1] + 1]).T, centre[ones:], out=block[ones:])
            return block
        block[own < 0], block[own >= 0] = 1, dense(X[:, own[own >= 0]]).T
        block -= centre
        return block

    def with_row(self, row: Floats) -> "CentredDesign":
        """With one more observation, given as its columns and then y."""
        longer = CentredDesign(self.products, self.intercept, self.centred)
        longer._leading = np.vstack([self._leading, row])
        return longer

    @property
    def has_gram_matrix(self) -> bool:
        """Is it cheap to handle all columns at once?"""
        return isinstance(self.products, QRCrossProducts)

    @cached_property
    def y(self) -> Floats:
        return self[np.array([len(self.centre)])][:, 0]

    def __getitem__(self, indices: Ints) -> Floats:
        own = indices - self.intercept
        block = self.products.block(np.maximum(own, 0))
        block[:, own < 0] = 0
        return np.vstack([self._leading[:, indices], block])

    def inner(self, vectors: Floats) -> Floats:
        """The inner product of each vector with every column."""
        leading = len(self._leading)
        result = vectors[:leading].T @ self._leading[:, :-1]
        result[:, int(self.intercept) :] += self.products.inner(vectors[leading:])[:, :-1]
        return np.asarray(result)

    @cached_property
    def squares(self) -> Floats:
        """Sums of squares of the columns and then y; exactly 0 where there is only rounding."""
        squares, mean = self.products.squares, self.products.mean
        rounding = (32 * np.finfo(float).eps * mean) ** 2 * self.products.weight
        total = (self._leading**2).sum(axis=0)
        total[int(self.intercept) :] += np.where(squares <= rounding, 0, squares)
        return np.asarray(total)

    def orthogonal_to(self, base: Ints) -> bool:
        """Is every other column orthogonal to these already?"""
        return not len(base) or (
            self.intercept and len(base) == 1 and not self._leading[:, 1:].any()
        )


class PartialledDesign:
    """The columns with the base model projected out."""

    def __init__(self, columns: CentredDesign, base: Ints, absorbed: int = 0) -> None:
        """So many more columns of the base were `absorbed` before."""
        self.columns, self.base, self.absorbed = columns, base, absorbed
        self.basis, self.triangle = np.linalg.qr(columns[base])
        self.y = project_out(self.basis, columns.y)
        self.rss = float(self.y @ self.y)
        self.df = columns.n - len(base) - absorbed
        self._only_centred = columns.orthogonal_to(base)

    def __getitem__(self, indices: Ints) -> Floats:
        block = self.columns[indices]
        return block if self._only_centred else project_out(self.basis, block)

    def inner(self, vectors: Floats) -> Floats:
        """For vectors that are orthogonal to the base."""
        return self.columns.inner(vectors)

    @cached_property
    def squares(self) -> Floats:
        whole = self.columns.squares[:-1]
        if self._only_centred:
            return whole
        squares = whole - (self.columns.inner(self.basis) ** 2).sum(axis=0)
        cancelled = np.flatnonzero(squares < 1e-3 * whole)
        squares[cancelled] = (self[cancelled] ** 2).sum(axis=0)
        return np.where((whole > 0) & (squares > COLLINEAR * whole), squares, 0)


def project_out(basis: Floats, vectors: Floats) -> Floats:
    """Twice, since once leaves rounding errors that lie along the basis."""
    once = vectors - basis @ (basis.T @ vectors)
    return once - basis @ (basis.T @ once)


def independent(block: Floats, squares: Floats) -> Ints:
    """The places of those columns that add something to the ones before them."""
    basis: Floats = np.empty((len(block), min(block.shape)), order="F")
    kept: list[int] = []
    for j in np.flatnonzero(squares).tolist():
        rest = project_out(basis[:, : len(kept)], block[:, j])
        if rest @ rest > COLLINEAR * squares[j] and len(kept) < basis.shape[1]:
            basis[:, len(kept)] = rest / np.linalg.norm(rest)
            kept.append(j)
    return np.array(kept, dtype=np.int64)
