"""Robust errors for a Gaussian outcome."""

from collections.abc import Iterator
from functools import reduce
from operator import add

import numpy as np

from bayesift.arrays import Floats, Ints, inverse_of, triangular_factor
from bayesift.design.adjustment import Adjustment
from bayesift.design.collinearity import EXACT_FIT
from bayesift.design.cross_products import QRCrossProducts, cross_products
from bayesift.design.leaks import check_leaks, check_varies
from bayesift.design.source import is_sparse
from bayesift.errors import Noiseless
from bayesift.marginal.residuals.checks import (
    Block,
    LeastSquares,
    ResidualSums,
    checked_columns,
    residual_df,
)
from bayesift.marginal.sandwich import Misfit, ReferenceFit, Sandwich, root_of


class GaussianSandwich(Sandwich):
    """The stand-in is a least-squares problem with the same noise, so the fast kernels serve it."""

    @property
    def most_columns(self) -> float:
        return self.data.n_rows / 2

    def misfit(self) -> Misfit | None:
        try:
            columns = checked_columns(self.data)
            fit = LeastSquares.of(self.data, self.reference.columns if columns is None else columns)
        except Noiseless:  # The fit will say so, unless its prior states the noise.
            return None
        if fit is None:
            return None
        sums = reduce(add, (ResidualSums.of(fit, block) for block in self._blocks(fit)))
        return sums.misfit(fit, self.data)

    def _blocks(self, fit: LeastSquares) -> Iterator[Block]:
        rows, ones = self.rows, np.ones(len(self.rows))
        X = rows.X.tocsr() if is_sparse(rows.X) else rows.X
        empty = ReferenceFit(fit.columns[:0], np.empty((len(rows), 0)), ones, ones, ones)
        by_row = (
            rows.y - rows.offset - self.columns.y_centre,
            rows.weights / (self.frequencies * self.sampling_weights),
            self.frequencies,
            self.sampling_weights,
            self.leverage(empty),
        )
        for start in range(0, len(rows), fit.rows_at_once):
            some = slice(start, start + fit.rows_at_once)
            design = self.columns.of_rows(X[some], fit.columns)
            yield Block(design, *(values[some] for values in by_row))

    def fit(self, columns: Ints) -> ReferenceFit:
        design, weights = self.columns.of_rows(self.rows.X, columns).T, self.rows.weights
        y = self.rows.y - self.rows.offset - self.columns.y_centre
        root = root_of(np.column_stack([design, y]), weights)
        if len(root) <= len(columns) or root[-1, -1] ** 2 <= EXACT_FIT * self.columns.squares[-1]:
            check_varies(self.data)
            check_leaks(self.data, self.data.layout.columns)
        eta = design @ (inverse_of(root[:-1, :-1]) @ root[:-1, -1])
        precision = weights * residual_df(self.data, len(columns)) / root[-1, -1] ** 2
        return ReferenceFit(columns, design, eta, precision * (y - eta), precision)

    def floor(self, fit: ReferenceFit) -> Floats:
        """Equal noise: without sampling weights, the classical covariance."""
        shape = self.sampling_weights * fit.information
        expected = self.sampling_weights**2 @ (self.frequencies * (1 - self.leverage(fit)))
        return np.asarray(shape * (self.sampling_weights @ self._squares(fit)) / expected)

    def tempered(self, factors: Floats, strength: float) -> Adjustment:
        """The noise is estimated from the sums, so they must also claim fewer rows."""
        fit, (X, y, _) = self.reference, self.rows.regression
        df = residual_df(self.data, len(fit.columns))
        n = self.columns.n - df + min(max(float(factors @ self._squares(fit)), 3), df)
        products = cross_products(X, y, self.rows.weights * factors)
        products = products.counted_as(n)
        return Adjustment(strength, self.fingerprint, products=products)

    def with_covariance(self, strength: float) -> Adjustment:
        fit, products, intercept = self.reference, self.columns.products, self.columns.intercept
        size, df = len(fit.columns), residual_df(self.data, len(fit.columns))
        X = self.columns.of_rows(self.rows.X, np.arange(intercept, len(self.columns.centre)))
        seen = np.column_stack([np.ones(len(self.rows)), X.T, fit.eta])
        # One row for each coefficient and one for the residual, in units of the noise.
        rows = np.zeros((size + 1, seen.shape[1]))
        rows[:size] = self.covariance(-strength / 2) @ fit.coordinates(seen)
        rows[size, -1] = np.sqrt(df)
        if not intercept:  # Then any split into means and deviations will do.
            rows[:, 0] = np.sqrt(fit.information.sum()) * np.eye(size + 1)[0]
        root = triangular_factor(rows) * np.sqrt(products.weight / fit.information.sum())
        mean = np.r_[self.columns.centre[intercept:], self.columns.y_centre]
        mean += root[0, 1:] / root[0, 0]
        adjusted = QRCrossProducts(
            products.n, root[0, 0] ** 2, products.log_weights, mean, root[1:, 1:]
        )
        return Adjustment(strength, self.fingerprint, products=adjusted)

    def _squares(self, fit: ReferenceFit) -> Floats:
        """Each row's part of the residual sum of squares, in units of the noise."""
        return fit.score**2 / fit.information
