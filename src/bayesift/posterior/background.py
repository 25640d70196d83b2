"""The background as a function of a mixture's coefficients, with noise of its own."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesift.arrays import Floats, Ints, inverse_of, triangular_factor
from bayesift.design.collinearity import forward_path
from bayesift.design.levels.equations import sparse_rows
from bayesift.design.source import Matrix, dense, is_sparse
from bayesift.marginal.background.columns import BackgroundColumns, Spectrum, in_chunks

_MOST_ENTRIES = 2_000_000  # of the directions
_LEAST_DIRECTIONS = 20
_SPARED_OF_FIT, _SPARED_OF_ALL = 0.05, 0.02  # of the variation, which the carriers may miss
_MOST_PRODUCTS = 1e9  # to find them


@dataclass(frozen=True)
class Background:
    """It adds `root` v to the coefficients on the data's scale. Before the data, v ~ N(0, σ² I).

    Given the mixture's w, v has the mean `mean` − Q P (w − E[w]) and the covariance σ² (I − Q Q'),
    for the `directions` Q and the `pulls` P. A large table keeps only the leading directions, which
    leaves the means exact and the variances a little too large.
    """

    values: Floats  # with the next two, the sparse `root`, of shape (coefficients, v)
    columns: Ints
    starts: Ints
    mean: Floats  # (v,)
    directions: Floats  # (v, directions)
    pulls: Floats  # (directions, used)
    centre: Floats  # (used,): E[w]
    share: float  # of the variation in the fitted values
    r2: float  # the posterior mean for the whole fit; of the working response, if there is one
    carriers: Ints  # a few coefficients whose columns reproduce most of its fit, the best first

    @classmethod
    def of(
        cls,
        columns: BackgroundColumns,
        spectrum: Spectrum,
        used: Ints,
        centre: Floats,
        noise: float = 0,
        whole: bool = False,
    ) -> "Background":
        """For columns that are scaled by the background's sd, and their spectrum.

        Without the `noise` variance, it is only for predictions. `whole` keeps every direction.
        """
        partialled, (values, vectors) = columns.partialled, spectrum
        chunks = in_chunks(len(used), len(values))
        own_fit = sum(partialled[used[some]] @ centre[some] for some in chunks)
        left = vectors.T @ (partialled.y - own_fit) / (1 + values)
        own_fit, fit = vectors.T @ own_fit, values * left
        share = fit @ (own_fit + fit) / max(((own_fit + fit) ** 2).sum(), 1e-300)
        missed = left @ left + noise * (values / (1 + values)).sum()
        rank = len(values) if whole else max(_LEAST_DIRECTIONS, _MOST_ENTRIES // len(columns.among))
        leading = (vectors / np.sqrt(1 + values))[:, : min(rank, np.count_nonzero(values))]
        root = _with_base(columns)
        return cls(
            root.data,
            root.indices.astype(np.int64),
            root.indptr.astype(np.int64),
            columns.inner(vectors @ left[:, None])[0],
            np.ascontiguousarray(columns.inner(leading).T),
            np.hstack([leading.T @ partialled[used[some]] for some in chunks]),
            centre,
            float(np.clip(share, 0, 1)),
            float(np.clip(1 - missed / partialled.rss, 0, 1)),
            _carriers(columns, vectors @ fit) if noise else used[:0],
        )

    def fits(self, coefficients: int, used: int) -> bool:
        """Do its parts agree with one another, and with a mixture of these sizes?"""
        size, rank = len(self.mean), len(self.pulls)
        steps = np.diff(self.starts, prepend=0, append=len(self.values))
        return bool(
            (self.directions.shape, self.pulls.shape) == ((size, rank), (rank, used))
            and (len(self.starts), len(self.centre)) == (coefficients + 1, used)
            and self.columns.shape == self.values.shape
            and ((self.columns >= 0) & (self.columns < size)).all()
            and (steps >= 0).all()
            and ((self.carriers >= 0) & (self.carriers < coefficients)).all()
        )

    @cached_property
    def root(self) -> Matrix:
        return sparse_rows(self.values, self.columns, self.starts, len(self.mean))

    @cached_property
    def coefficients(self) -> Floats:
        """Its part of their posterior means."""
        return np.asarray(self.root @ self.mean)

    def linear(self, sums: Matrix) -> tuple[Floats, Floats, Floats]:
        """Each row of `sums` weighs all the coefficients. The background adds shift + x'w.

        Returns x, the shift, and the variance that is left, in units of the noise.
        """
        parts = []
        for some in in_chunks(sums.shape[0], len(self.mean)):
            weights = dense(sums[some]) @ self.root
            parts.append(self._linear(weights, np.einsum("ij,ij->i", weights, weights)))
        along, mean, variance = map(np.concatenate, zip(*parts, strict=True))
        x = -along @ self.pulls
        return x, mean - x @ self.centre, variance

    def covariance(self, sums: Floats) -> Floats:
        """Among what `linear` leaves of a few sums."""
        weights = sums @ self.root
        along = weights @ self.directions
        return np.asarray(weights @ weights.T - along @ along.T)

    def among_classes(self, sums: Floats, classes: int) -> Floats:
        """For stacked rows, each observation's `covariance`, about the mean over its classes."""
        by_class, parts = sums.reshape(classes, -1, sums.shape[1]), []
        for some in in_chunks(by_class.shape[1], classes * len(self.mean)):
            own = by_class[:, some] - by_class[:, some].mean(axis=0)
            weights = np.concatenate(own.swapaxes(0, 1)) @ self.root
            whole, along = (
                part.reshape(len(some), classes, part.shape[1])
                for part in (weights, weights @ self.directions)
            )
            parts.append(whole @ whole.swapaxes(1, 2) - along @ along.swapaxes(1, 2))
        return np.concatenate(parts)

    def variances(self, w: Floats, noise: float) -> Floats:
        """Of its part of each coefficient, given draws of w and the noise variance."""
        along, _, own = self._linear(self.root, self.root.multiply(self.root).sum(axis=1))
        spread = triangular_factor((w - self.centre) @ self.pulls.T) / np.sqrt(len(w))
        return np.asarray(noise * own + ((along @ spread.T) ** 2).sum(axis=1))

    def draw(self, w: Floats, noise: float, rng: np.random.Generator) -> Floats:
        """Its part of the coefficients, given draws of w and the noise variance."""
        v = rng.standard_normal((len(w), len(self.mean))) * np.sqrt(noise)
        # The directions are orthogonal, so this is the symmetric root of the covariance.
        kept = np.sqrt(np.maximum(1 - (self.directions**2).sum(axis=0), 0))
        along = v @ self.directions / (1 + kept) + (w - self.centre) @ self.pulls.T
        v += self.mean - along @ self.directions.T
        return np.asarray(v @ self.root.T)

    def _linear(self, weights: Matrix, squares: Floats) -> tuple[Floats, Floats, Floats]:
        along = weights @ self.directions
        return along, weights @ self.mean, np.maximum(squares - (along**2).sum(axis=1), 0)


def with_intercept(X: Matrix, intercept: bool) -> Matrix:
    """Rows as weights on all the coefficients."""
    from scipy.sparse import hstack

    ones: Matrix = np.ones((X.shape[0], int(intercept)))
    return hstack([ones, X], format="csr") if is_sparse(X) else np.hstack([ones, X])


def _carriers(columns: BackgroundColumns, fit: Floats) -> Ints:
    """Forward selection on the fitted values, which have no noise to chase."""
    partialled, total = copy(columns.partialled), float(fit @ fit)
    if total <= (spared := max(_SPARED_OF_FIT * total, _SPARED_OF_ALL * partialled.rss)):
        return columns.among[:0]
    partialled.y, partialled.rss = fit, total
    steps = np.clip(_MOST_PRODUCTS / len(fit) / len(columns.among), 20, 100)
    path, left = forward_path(partialled, columns.among, min(int(steps), partialled.df // 2))
    return path[: 1 + np.count_nonzero(left * total > spared)]


def _with_base(columns: BackgroundColumns) -> Matrix:
    """The columns' root, with a row for every coefficient. The base gives back what it took up."""
    from scipy.sparse import coo_array

    partialled, own = columns.partialled, columns.root.tocoo()
    design, base, p = partialled.columns, partialled.base, len(columns.among)
    on_base = -inverse_of(partialled.triangle) @ design.inner(partialled.basis)[:, columns.among]
    if design.intercept:
        on_base[0] -= design.centre[columns.among] + design.centre[base] @ on_base
    values = np.r_[own.data, (on_base @ columns.root).ravel()]
    rows = np.r_[columns.among[own.row], np.repeat(base, p)]
    places = np.r_[own.col, np.tile(np.arange(p), len(base))]
    return coo_array((values, (rows, places)), shape=(len(design.centre), p)).tocsr()
