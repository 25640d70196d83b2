"""All that a Gaussian fit needs from the rows: the centred, weighted cross-products of (X, y).

They are kept as a square root B, with B'B the cross-products, because forming B'B loses half the
digits. `QRCrossProducts` is a small triangular B. `ImplicitCrossProducts` takes the rows themselves
as B, and copies nothing.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from bayesift.arrays import Floats, Ints, triangular_factor
from bayesift.design.source import Matrix, dense, is_sparse

_CELLS = 2**17  # of a block that stays in the processor's cache
_WELL_CONDITIONED = 1e-4  # least eigenvalue of correlations whose Cholesky factor is accurate


@dataclass(frozen=True)
class QRCrossProducts:
    n: int
    weight: float  # the sum of the weights
    log_weights: float  # the sum of their logs
    mean: Floats  # (columns + 1,), y last
    root: Floats  # (at most columns + 1, columns + 1)

    @classmethod
    def of(cls, X: Matrix, y: Floats, weights: Floats | None) -> "QRCrossProducts":
        """X may also be a list of columns, which saves copying them into one array."""
        X = X.tocsr() if is_sparse(X) else X
        n, width = len(y), (len(X) if isinstance(X, list) else X.shape[1]) + 2
        step = min(n, max(_CELLS // width, 4 * width))
        buffer = np.empty(step * width)

        def fill(rows: slice) -> Floats:
            block = buffer[: len(y[rows]) * width].reshape(width, -1)
            block[0], block[-1] = 1, y[rows]
            if isinstance(X, list):
                np.concatenate([column[rows] for column in X], out=block[1:-1].reshape(-1))
            else:
                block[1:-1] = dense(X[rows]).T
            return block.T

        # Any typical value takes off a large offset; the leading column of ones does the centring.
        shift = np.r_[0, np.median(fill(slice(min(9, step)))[:, 1:], axis=0)]

        def blocks() -> Iterator[Floats]:
            for start in range(0, n, step):
                block = fill(rows := slice(start, start + step))
                block -= shift
                if weights is not None:
                    block *= np.sqrt(weights[rows, None])
                yield block

        root = _cholesky(blocks()) if n * width > _CELLS and n > width else None
        if root is None:
            root = np.empty((0, width))
            for block in blocks():
                root = triangular_factor(np.vstack([root, block]))
        log_weights = 0.0 if weights is None else float(np.log(weights).sum())
        total = float(n if weights is None else weights.sum())
        return cls(n, total, log_weights, shift[1:] + root[0, 1:] / root[0, 0], root[1:, 1:])

    def counted_as(self, n: float, log_weights: float = 0.0) -> "QRCrossProducts":
        """The same sums, taken to come from n rows, by default without weights."""
        return replace(self, n=round(n), log_weights=log_weights)

    def __add__(self, other: "QRCrossProducts") -> "QRCrossProducts":
        weight, gap = self.weight + other.weight, other.mean - self.mean
        between = gap * np.sqrt(self.weight * other.weight / weight)
        return QRCrossProducts(
            self.n + other.n,
            weight,
            self.log_weights + other.log_weights,
            self.mean + gap * (other.weight / weight),
            triangular_factor(np.vstack([self.root, other.root, between])),
        )

    def __matmul__(self, recoding: Floats) -> "QRCrossProducts":
        """The cross-products of (X, y) @ recoding."""
        return replace(self, mean=self.mean @ recoding, root=self.root @ recoding)

    @property
    def squares(self) -> Floats:
        return np.asarray(np.einsum("ij,ij->j", self.root, self.root))

    def block(self, columns: Ints) -> Floats:
        return self.root[:, columns]

    def inner(self, vectors: Floats) -> Floats:
        return vectors.T @ self.root


def _cholesky(blocks: Iterator[Floats]) -> Floats | None:
    """Several times quicker than a QR factor, and as good if no column is nearly collinear."""
    with np.errstate(over="ignore", invalid="ignore"):
        gram = reduce(np.add, (block.T @ block for block in blocks))
    if not np.isfinite(gram).all():
        return None
    varies = np.flatnonzero(np.diag(gram))
    scale = np.sqrt(np.diag(gram)[varies])
    correlation = gram[np.ix_(varies, varies)] / np.outer(scale, scale)
    try:
        np.linalg.cholesky(correlation - _WELL_CONDITIONED * np.eye(len(varies)))
    except np.linalg.LinAlgError:
        return None
    root = np.zeros((len(varies), len(gram)))
    root[:, varies] = np.linalg.cholesky(correlation).T * scale
    return root


class ImplicitCrossProducts:
    """The same interface as `QRCrossProducts`, for more columns than a square matrix could hold."""

    def __init__(self, X: Matrix, y: Floats, weights: Floats | None) -> None:
        self.X, self.y, self.n = X, y, len(y)
        self.weights = np.ones(self.n) if weights is None else weights
        self.weight = float(self.weights.sum())
        self.log_weights = float(np.log(self.weights).sum())
        self.mean = self._sums(self.weights[:, None])[0] / self.weight

    def counted_as(self, n: float, log_weights: float = 0.0) -> "ImplicitCrossProducts":
        counted = copy(self)
        counted.n, counted.log_weights = round(n), log_weights
        return counted

    def _chunks(self) -> Iterator[tuple[slice, Matrix]]:
        step = self.X.shape[1] if is_sparse(self.X) else max(64, 4 * _CELLS // len(self.y))
        for start in range(0, self.X.shape[1], step):
            columns = slice(start, min(start + step, self.X.shape[1]))
            yield columns, self.X[:, columns]

    def _sums(self, vectors: Floats) -> Floats:
        """vectors' (X, y)"""
        direct = self.X.dtype == np.float64 or is_sparse(self.X)
        parts = [self.X] if direct else (dense(chunk) for _, chunk in self._chunks())
        return np.hstack([*(vectors.T @ part for part in parts), vectors.T @ self.y[:, None]])

    @cached_property
    def squares(self) -> Floats:
        squares = np.full(len(self.mean), self.weights @ (self.y - self.mean[-1]) ** 2)
        for columns, chunk in self._chunks():
            mean = self.mean[columns]
            if is_sparse(chunk):
                stored = chunk.astype(float)
                stored.sum_duplicates()
                owner = np.repeat(np.arange(len(mean)), np.diff(stored.indptr))
                weights = self.weights[stored.indices]
                zeros = self.weight - np.bincount(owner, weights, len(mean))
                zeros[np.diff(stored.indptr) == len(self.y)] = 0
                own = np.bincount(owner, weights * (stored.data - mean[owner]) ** 2, len(mean))
                squares[columns] = own + zeros * mean**2
            else:
                centred = chunk - mean
                squares[columns] = self.weights @ np.square(centred, out=centred)
        return squares

    def block(self, columns: Ints) -> Floats:
        is_y = columns == self.X.shape[1]
        block = dense(self.X[:, np.where(is_y, 0, columns)])
        block[:, is_y] = self.y[:, None]
        block -= self.mean[columns]
        block *= np.sqrt(self.weights)[:, None]
        return block

    def inner(self, vectors: Floats) -> Floats:
        weighted = vectors * np.sqrt(self.weights)[:, None]
        return np.asarray(self._sums(weighted) - np.outer(weighted.sum(axis=0), self.mean))


CrossProducts = QRCrossProducts | ImplicitCrossProducts


def cross_products(X: Matrix, y: Floats, weights: Floats | None) -> CrossProducts:
    n, width = X.shape
    if width <= 500 or (width < n and width <= 2_000) or (4 * width <= n and width <= 5_000):
        return QRCrossProducts.of(X, y, weights)
    return ImplicitCrossProducts(X, y, weights)
