"""Robust errors for a Gaussian outcome."""

from functools import cached_property, reduce
from operator import add

import numpy as np

from bayesift.arrays import Floats, Ints, inverse_of, triangular_factor
from bayesift.design.adjustment import Adjustment
from bayesift.design.collinearity import EXACT_FIT
from bayesift.design.cross_products import QRCrossProducts, cross_products
from bayesift.design.data import ModelData
from bayesift.design.leaks import check_leaks, check_varies
from bayesift.design.partialling import project_out
from bayesift.errors import Noiseless
from bayesift.marginal.residuals.checks import (
    LeastSquares,
    ResidualSums,
    blocks_of,
    checked_columns,
    far_out,
    residual_df,
)
from bayesift.marginal.residuals.student import left_by
from bayesift.marginal.residuals.tally import plainly_coded
from bayesift.marginal.sandwich import Misfit, ReferenceFit, Sandwich, root_of


class GaussianSandwich(Sandwich):
    """The stand-in is a least-squares problem with the same noise, so the fast kernels serve it."""

    @property
    def most_columns(self) -> float:
        return self.data.n_rows / 2

    @cached_property
    def _checked(self) -> LeastSquares | None:
        columns = checked_columns(self.data)
        try:
            return LeastSquares.of(
                self.data, self.reference.columns if columns is None else columns
            )
        except Noiseless:  # The fit will say so, if it cannot do without noise.
            return None

    @property
    def can_be_checked(self) -> bool:
        return self._checked is not None

    def average_row(self, weights: Floats) -> Floats | None:
        if not self.columns.intercept:
            return None
        shares = weights / weights.sum()
        eta = shares @ self.reference.eta + self.columns.y_centre
        return np.asarray(np.r_[1, shares @ self.rows.X, eta])

    def misfit(self) -> Misfit | None:
        if (fit := self._checked) is None:
            return None
        if plainly_coded(self.data.observed.require_rows().y, self.frequencies).any():
            return far_out(self.data, 1)  # In a small table they hide one another from the checks.
        ones = np.ones(len(self.rows))
        no_model = ReferenceFit(fit.columns[:0], np.empty((len(ones), 0)), ones, ones, ones)
        by_row = self.frequencies, self.sampling_weights, self.leverage(no_model)
        blocks = blocks_of(self.data, fit, self.rows, *by_row)
        return reduce(add, (ResidualSums.of(fit, block) for block in blocks)).misfit(fit, self.data)

    def fit(self, columns: Ints) -> ReferenceFit:
        design, weights = self.columns.of_rows(self.rows.X, columns).T, self.rows.weights
        y = self.rows.y - self.rows.offset - self.columns.y_centre
        sums = np.column_stack([self.columns[columns], self.columns.y])
        root = root_of(sums, np.ones(len(sums)))
        if len(root) <= len(columns) or root[-1, -1] ** 2 <= EXACT_FIT * self.columns.squares[-1]:
            check_varies(self.data)
            check_leaks(self.data, self.data.layout.columns)
        unit = inverse_of(root[:-1, :-1])
        eta, variance = design @ (unit @ root[:-1, -1]), root[-1, -1] ** 2
        variance /= residual_df(self.data, len(columns))
        precision = weights / variance
        fit = ReferenceFit(columns, design, eta, precision * (y - eta), precision)
        vars(fit)["basis"] = design @ (unit * np.sqrt(variance))  # The sums spare it a QR factor.
        return fit

    def floor_and_scores(self) -> tuple[Floats, Floats]:
        """A row that has a coefficient to itself, as a rare level's may, leaves no residual.

        Its noise could be all of that coefficient, so it is judged as if that were average.
        """
        (floor, scores), fit = super().floor_and_scores(), self.reference
        if not (moves := self._moves_of_lone_rows()).size:
            return floor, scores
        triangle = fit.coordinates(fit.design)
        beta = np.linalg.solve(triangle, fit.coordinates(fit.eta))
        lengths = np.linalg.norm(triangle, axis=0) * (fit.columns >= self.columns.intercept)
        residuals = np.linalg.lstsq(moves * lengths[:, None], beta * lengths)[0]
        return floor, np.vstack([scores, (triangle @ moves * residuals).T])

    def _moves_of_lone_rows(self) -> Floats:
        """How the coefficients follow each one's outcome. Whitening by levels would blur that."""
        fit, observed = self.reference, self.data.original or self.data
        rows = np.flatnonzero((fit.leverage > 0.5) & (self.frequencies == 1))
        if not len(rows):
            return np.empty((len(fit.columns), 0))
        columns, own = observed.partialled.columns, observed.require_rows()[rows]
        inverse = inverse_of(triangular_factor(columns[fit.columns]))
        unit = inverse.T @ columns.of_rows(own.X, fit.columns)
        is_lone = own.weights * (unit**2).sum(axis=0) > 1 - 1e-6
        return np.asarray((inverse @ unit * own.weights)[:, is_lone])

    def floor(self, fit: ReferenceFit) -> Floats:
        """Equal noise: without sampling weights, the classical covariance."""
        shape = self.sampling_weights * fit.information
        expected = self.sampling_weights**2 @ (self.frequencies * (1 - self.leverage(fit)))
        return np.asarray(shape * (self.sampling_weights @ self._squares(fit)) / expected)

    def tempered(self, factors: Floats, strength: float) -> Adjustment:
        """The noise is estimated from the sums, so they must also claim fewer rows.

        Large outcomes get small factors, which would draw the effects on a skewed one towards 0.
        So the outcome is moved along the reference's columns, until that has its estimate again.
        """
        fit, (X, y, _) = self.reference, self.rows.regression
        residuals = fit.score / fit.information
        y = y - residuals + left_by(fit.basis, fit.information * factors, residuals)
        df = residual_df(self.data, len(fit.columns))
        n = self.columns.n - df + min(max(float(factors @ self._squares(fit)), 3), df)
        products = cross_products(X, y, self.rows.weights * factors)
        products = products.counted_as(n)
        return Adjustment(strength, self.fingerprint, products=products)

    def with_covariance(self, strength: float) -> Adjustment:
        products = with_curvature(self.data, self.reference.columns, self.covariance(-strength / 2))
        return Adjustment(strength, self.fingerprint, products=products)

    def _squares(self, fit: ReferenceFit) -> Floats:
        """Each row's part of the residual sum of squares, in units of the noise."""
        return fit.score**2 / fit.information


def with_curvature(data: ModelData, columns: Ints, curvature: Floats) -> QRCrossProducts:
    """Sums that give the model of these columns its estimate and its noise, and a new precision.

    `curvature` is the square root of that, in the basis that the columns give in their order.
    """
    design, size = data.partialled.columns, len(columns)
    products, intercept = design.products, design.intercept
    basis, triangle = np.linalg.qr(design[columns])
    basis = basis * np.sign(np.diag(triangle))
    ones = np.sqrt(products.weight) * np.eye(len(basis), 1)
    seen = np.column_stack([ones, design[np.arange(intercept, len(design.centre))], design.y])
    # One row for each coefficient and one for the residual.
    rows = np.zeros((size + 1, seen.shape[1]))
    rows[:size] = curvature @ (basis.T @ seen)
    rows[size, -1] = np.linalg.norm(project_out(basis, design.y))
    if not intercept:  # Then any split into means and deviations will do.
        rows[:, 0] = np.sqrt(products.weight) * np.eye(size + 1)[0]
    root = triangular_factor(rows)
    mean = np.r_[design.centre[intercept:], design.y_centre] + root[0, 1:] / root[0, 0]
    return QRCrossProducts(products.n, root[0, 0] ** 2, products.log_weights, mean, root[1:, 1:])
