"""Robust errors for a Gaussian outcome."""

import numpy as np

from bayesift.arrays import Floats, Ints, inverse_of, triangular_factor
from bayesift.design.adjustment import Adjustment
from bayesift.design.cross_products import QRCrossProducts, cross_products
from bayesift.marginal.sandwich import ReferenceFit, Sandwich, root_of


class GaussianSandwich(Sandwich):
    """The stand-in is a least-squares problem with the same noise, so the fast kernels serve it."""

    @property
    def most_columns(self) -> float:
        return self.data.n_rows / 2

    def fit(self, columns: Ints) -> ReferenceFit:
        design, weights = self.columns.of_rows(self.rows.X, columns).T, self.rows.weights
        y = self.rows.y - self.rows.offset - self.columns.y_centre
        root = root_of(np.column_stack([design, y]), weights)
        eta = design @ (inverse_of(root[:-1, :-1]) @ root[:-1, -1])
        precision = weights * (self.data.n_rows - len(columns)) / root[-1, -1] ** 2
        return ReferenceFit(columns, design, eta, precision * (y - eta), precision)

    def floor(self, fit: ReferenceFit) -> Floats:
        """Equal noise: without sampling weights, the classical covariance."""
        shape = self.sampling_weights * fit.information
        expected = self.sampling_weights**2 @ (self.frequencies * (1 - self.leverage(fit)))
        return np.asarray(shape * (self.sampling_weights @ self._squares(fit)) / expected)

    def tempered(self, factors: Floats, strength: float) -> Adjustment:
        """The noise is estimated from the sums, so they must also claim fewer rows."""
        fit, (X, y, _) = self.reference, self.rows.regression
        n = len(fit.columns) + max(float(factors @ self._squares(fit)), 3)
        products = cross_products(X, y, self.rows.weights * factors)
        products = products.counted_as(min(n, self.data.n_rows))
        return Adjustment(strength, self.fingerprint, products=products)

    def with_covariance(self, strength: float) -> Adjustment:
        fit, products, intercept = self.reference, self.columns.products, self.columns.intercept
        size, df = len(fit.columns), self.data.n_rows - len(fit.columns)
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
