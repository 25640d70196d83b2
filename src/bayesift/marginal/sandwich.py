"""Robust errors: give the likelihood the curvature that a sandwich covariance calls for.

A reference model is fitted once. With H its information and M the variance of its score, its
estimate has the covariance H⁻¹ M H⁻¹. All is worked out in a basis in which H is the identity, so
that M is both the covariance and its ratio to the one that the family claims.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints, inverse_of, triangular_factor
from bayesift.design.adjustment import Adjustment
from bayesift.design.collinearity import forward_path
from bayesift.design.cross_products import ImplicitCrossProducts
from bayesift.design.data import ModelData
from bayesift.design.layout import TermLayout
from bayesift.design.partialling import CentredDesign, PartialledDesign, independent

_MOST_COLUMNS = 500  # of a full model that serves as the reference
_MOST_CELLS = 50_000_000
_CELLS_AT_ONCE = 2**22
_FEW_ROWS = 12  # too few for forward selection to tell effects from noise
_MOST_LEVERAGE = 0.95


class Misfit(NamedTuple):
    """How the residuals contradict the family's variance."""

    strength: float  # how far robust errors are called for, up to 1
    finding: str
    remedy: str


@dataclass(frozen=True)
class ReferenceFit:
    """One model at its estimate, by row. Scores and information have the weights in them."""

    columns: Ints  # the base first
    design: Floats  # (rows, columns)
    eta: Floats
    score: Floats
    information: Floats
    prior_precision: Floats | None = None  # if the estimate is a posterior mode

    @cached_property
    def basis(self) -> Floats:
        """Combinations of each column and those before it, orthonormal under the information."""
        return self.design @ inverse_of(root_of(self.design, self.information))

    @cached_property
    def variance(self) -> Floats:
        """Of each row's η, if the family is right."""
        return np.asarray(np.einsum("ij,ij->i", self.basis, self.basis))

    @cached_property
    def leverage(self) -> Floats:
        """How far each row draws its own fitted value, against the others and the prior."""
        if self.prior_precision is None:
            return self.information * self.variance
        root = root_of(self.basis, self.information + self.prior_precision)
        return np.asarray(self.information * ((self.basis @ inverse_of(root)) ** 2).sum(axis=1))

    def coordinates(self, vectors: Floats) -> Floats:
        return np.asarray((self.basis.T * self.information) @ vectors)


def root_of(design: Floats, weights: Floats) -> Floats:
    """The Cholesky factor of design' diag(weights) design."""
    root = triangular_factor(design * np.sqrt(weights)[:, None])
    return np.asarray(root * np.sign(np.diag(root))[:, None])


def hc3(scores: Floats, leverage: Floats, mean_leverage: float) -> Floats:
    """The squared scores of HC3, scaled to be unbiased where the leverages are equal."""
    left = 1 - np.minimum(leverage, _MOST_LEVERAGE)
    return np.asarray((scores / left) ** 2 * (1 - mean_leverage))


class Sandwich(ABC):
    """Nothing is fitted until it is asked for."""

    def __init__(self, data: ModelData) -> None:
        self.data, self.rows, self.columns = data, data.require_rows(), data.partialled.columns
        weights, ones = self.rows.given_weights, np.ones(len(self.rows))
        self.frequencies = self.rows.counts(data.outcome.weight_type)
        self.sampling_weights = weights if data.outcome.weight_type == "sampling" else ones

    @abstractmethod
    def fit(self, columns: Ints) -> ReferenceFit: ...

    @abstractmethod
    def floor(self, fit: ReferenceFit) -> Floats:
        """The variance of each row's score under a smooth model, which holds where rows are few."""

    @abstractmethod
    def tempered(self, factors: Floats, strength: float) -> Adjustment:
        """Each row's log likelihood times its factor."""

    @abstractmethod
    def with_covariance(self, strength: float) -> Adjustment:
        """Give the full model the covariance to this power, and leave its estimate where it is."""

    @property
    @abstractmethod
    def most_columns(self) -> float:
        """That the rows can determine well enough to leave residuals that mean something."""

    @property
    def can_be_checked(self) -> bool:
        """Or else the lack of a misfit says nothing."""
        return self.data.n_rows > len(self.reference.columns)

    def average_row(self, weights: Floats) -> Floats | None:
        """See `Adjustment`. None unless predictions are linear, and have an intercept."""
        return None

    def misfit(self) -> Misfit | None:
        return None

    def within(self, X: Floats, information: Floats) -> Floats:
        """Columns, of shape (columns, rows), without what the likelihood cannot see."""
        return X

    @property
    def own_share(self) -> float:
        """Of a row's noise: the part that it shares with no other row."""
        return 1.0

    def adjustment(self, strength: float) -> Adjustment:
        if self.has_full_model:
            return self.with_covariance(strength)
        # The other columns are unrelated to the noise as far as is known, so they get its average.
        fit, factors = self.reference, self.row_factors
        noise = max(factors**2 @ self.meat(fit), factors**2 @ self.floor(fit))
        return self.tempered((factors * (factors @ fit.information) / noise) ** strength, strength)

    @cached_property
    def has_full_model(self) -> bool:
        layout, n = self.data.layout, self.data.n_rows
        width = len(layout.base) + len(layout.columns)
        most = min(self.most_columns, _MOST_COLUMNS, _MOST_CELLS / len(self.rows))
        return not len(layout) or (width <= most and (width <= n or n <= _FEW_ROWS))

    @cached_property
    def reference(self) -> ReferenceFit:
        layout, partialled = self.data.layout, self.data.partialled
        if not self.has_full_model:
            return self._forward_selection()
        # Stricter than the test of rank elsewhere, so that this model is sure to pass that.
        kept = independent(partialled[layout.columns], 1e3 * partialled.squares[layout.columns])
        return self.fit(np.r_[layout.base, layout.columns[kept]])

    def leverage(self, fit: ReferenceFit) -> Floats:
        return np.asarray(
            np.minimum((fit.leverage + self._absorbed_leverage) / self.frequencies, 1)
        )

    @cached_property
    def _absorbed_leverage(self) -> Floats | float:
        """Beyond the intercept's. It is exact for one factor, and for balanced ones."""
        if not self.data.absorbed or self.rows.levels is None:
            return 0.0
        weights, leverage = self.rows.weights, np.zeros(len(self.rows))
        factors = self.data.encoding.by_level.values()
        for factor, codes in zip(factors, self.rows.levels.T, strict=True):
            if factor.coding == "absorbed":
                leverage += weights / np.bincount(codes, weights)[codes] - weights / weights.sum()
        return np.asarray(leverage * self.data.absorbed / leverage.sum())

    def meat(self, fit: ReferenceFit) -> Floats:
        used = (len(fit.columns) + self.data.absorbed) / self.data.n_rows
        leverage = self.leverage(fit)
        if self.data.outcome.has("time"):
            # A series' first row holds its level, whose residual is no noise to be scaled up.
            shares = fit.information / fit.information.sum()
            leverage = (leverage - (shares - shares.mean()).clip(0)).clip(0)
        return hc3(fit.score, leverage, used) / self.frequencies

    def covariance(self, power: float) -> Floats:
        """In the reference's basis. It is the meat's, held up by the floor in every direction."""
        values, vectors = self._spectrum
        return np.asarray((vectors * values**power) @ vectors.T)

    @property
    def fingerprint(self) -> Floats:
        values, _ = self._spectrum
        return np.array([len(values), np.log(values).sum()])

    def floor_and_scores(self) -> tuple[Floats, Floats]:
        """Square roots of the floor and of the meat, in the reference's basis."""
        fit = self.reference
        return root_of(fit.basis, self.floor(fit)), fit.basis * np.sqrt(self.meat(fit))[:, None]

    def least_ratios(self, directions: Floats) -> Floats | float:
        """Of the variance to the floor's. The directions make that 1, and the meat diagonal."""
        return 1.0

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        floor, scores = self.floor_and_scores()
        scores = scores @ inverse_of(floor)
        ratios, directions = np.linalg.eigh(scores.T @ scores)
        least = self.least_ratios(inverse_of(floor) @ directions)
        root = floor.T @ directions * np.sqrt(np.maximum(ratios, least))
        if self.data.spares_base:
            # A dropped term would move the base along their covariance, whose errors follow those
            # of the estimate where the noise is skewed. Without it the base is least squares.
            in_base = np.arange(len(root))[:, None] < len(self.data.layout.base)
            root = np.hstack([root * in_base, root * ~in_base])
        vectors, roots, _ = np.linalg.svd(root, full_matrices=False)
        return roots**2, vectors

    @cached_property
    def row_factors(self) -> Floats:
        """For each row, the variance of its η if the family is right, over its robust variance."""
        fit = self.reference
        robust = ((fit.basis @ self.covariance(0.5)) ** 2).sum(axis=1)
        return np.where(robust > 0, fit.variance / np.maximum(robust, 1e-300), 1)

    def design_effects(self, layout: TermLayout) -> Floats:
        """For each term added alone to the reference: its score's variance over its information.

        That of a term with several columns is the average over its directions (Rao and Scott).
        """
        fit = self.reference
        by_row = np.array([fit.information, self.meat(fit), self.floor(fit)])

        def effects(X: Floats) -> Floats:
            information, *noise = ((X * values) @ X.transpose(0, 2, 1) for values in by_row)
            ratios = np.linalg.pinv(information, hermitian=True) @ np.array(noise)
            return np.asarray(np.trace(ratios, axis1=2, axis2=3).max(axis=0) / X.shape[1])

        return self.by_term(layout, fit, effects)

    def by_term(
        self, layout: TermLayout, fit: ReferenceFit, measure: Callable[[Floats], Floats]
    ) -> Floats:
        """Measure what the fit leaves of the terms, in stacks of shape (terms, width, rows)."""
        values = []
        for width in np.unique(layout.widths):
            terms = np.flatnonzero(layout.widths == width)
            pieces = len(terms) * width * len(self.rows) // _CELLS_AT_ONCE + 1
            for some in np.array_split(terms, min(pieces, len(terms))):
                X = self.columns.of_rows(self.rows.X, layout.columns_of(some))
                X = self.within(X, fit.information)
                X -= (fit.basis @ fit.coordinates(X.T)).T
                values.append(measure(X.reshape(len(some), width, -1)))
        return np.concatenate(values)[np.argsort(np.argsort(layout.widths, kind="stable"))]

    def working_problem(
        self, fit: ReferenceFit, weights: Floats
    ) -> tuple[ImplicitCrossProducts, float]:
        """The least squares that leads on from this fit, and the variance of its noise."""
        noise = max(self.meat(fit).sum(), self.floor(fit).sum()) / weights.sum()
        return ImplicitCrossProducts(self.rows.X, fit.score / weights, weights), noise

    def most_steps(self, fit: ReferenceFit) -> int:
        """That forward selection may take on one working problem."""
        return 15

    def _forward_selection(self) -> ReferenceFit:
        """Columns are judged against the noise that is seen, or they would soak up its excess."""
        layout, n = self.data.layout, self.data.n_rows
        fit, penalty = self.fit(layout.base), 2 * np.log(len(layout.columns)) + 4
        most = len(layout.base) + min(self.most_columns, (n - len(layout.base)) / 3, 150)
        while (steps := int(min(most - len(fit.columns), self.most_steps(fit)))) > 0:
            share = self.rows.weights / self.rows.weights.sum()
            weights = fit.information + 1e-6 * fit.information.sum() * share
            products, noise = self.working_problem(fit, weights)
            working = PartialledDesign(CentredDesign(products, self.columns.intercept), fit.columns)
            among = layout.columns[working.squares[layout.columns] > 0]
            if not working.rss:
                break
            path, left = forward_path(working, among, steps)
            criterion = working.rss / noise * np.log(np.r_[1, left] + 1e-300)
            size = np.argmin(criterion + penalty * np.arange(len(criterion)))
            if size == 0:
                break
            fit = self.fit(np.r_[fit.columns, path[:size]])
        return fit
