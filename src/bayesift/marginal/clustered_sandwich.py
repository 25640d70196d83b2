"""Robust errors for rows that depend on one another within clusters."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, chdtri

from bayesift.arrays import Floats, Ints, inverse_of
from bayesift.design.adjustment import Adjustment
from bayesift.design.cross_products import ImplicitCrossProducts, QRCrossProducts, cross_products
from bayesift.design.layout import TermLayout
from bayesift.design.source import dense
from bayesift.io.limits import check_fits
from bayesift.marginal.clusters import (
    ClusteredScores,
    Clusters,
    RandomIntercept,
    excess,
    safe_excess,
)
from bayesift.marginal.gaussian_sandwich import GaussianSandwich
from bayesift.marginal.residuals.checks import residual_df
from bayesift.marginal.sandwich import ReferenceFit, Sandwich

_FALSE_ALARMS = 0.05  # among all the terms of a wide table


class ClusteredSandwich(Sandwich):
    """To be mixed into a family's sandwich, whose floor then gives the shape of the rows' noise."""

    @abstractmethod
    def decorrelated(self, scores: ClusteredScores, factor: float) -> Adjustment:
        """The reference's rows with their random intercepts allowed for, and then tempered."""

    def least_floor(self, fit: ReferenceFit) -> Floats:
        """The part of the floor that cannot be put down to the clusters."""
        return np.zeros(len(self.rows))

    @cached_property
    def clusters(self) -> Clusters:
        assert self.rows.cluster is not None
        return Clusters(self.rows.cluster)

    @cached_property
    def scores(self) -> ClusteredScores:
        return self._scores_of(self.reference)

    @property
    def own_share(self) -> float:
        own, shared = self._noise_parts
        return own / (own + shared)

    @property
    def _noise_parts(self) -> tuple[float, float]:
        """A typical row's own and its cluster's, in units of what the reference leaves."""
        scores = self.scores
        own = scores.within.sum() / self.floor(self.reference).sum()
        return float(own), float(scores.between * scores.information.sum() / self.data.n_rows)

    def adjustment(self, strength: float) -> Adjustment:
        if self.has_full_model:
            return self.with_covariance(strength)
        return self.decorrelated(self.scores, 1 / self._common_effect(self.scores))

    def least_ratios(self, directions: Floats) -> Floats:
        """Enough clusters overrule the random intercept, as where they only part over time."""
        return np.minimum(self.scores.upper_bounds(self.reference.basis @ directions), 1)

    def design_effects(self, layout: TermLayout) -> Floats:
        measures = self.by_term(layout, self.reference, lambda X: _measures(self.scores, X, X))
        return measures[:, 0] * safe_excess(measures[:, 1:])

    def floor_and_scores(self) -> tuple[Floats, Floats]:
        """The floor is the working model's, raised for each term to what its clusters show.

        With more columns than clusters the meat is singular, but a term's own variance is not.
        """
        fit, scores = self.reference, self.scores
        floor = scores.floor_root(fit.basis)
        # By coefficient: the direction that its estimate reads, where the floor is the identity.
        directions = floor @ inverse_of(fit.coordinates(fit.design)).T
        white, spreads = fit.basis @ inverse_of(floor), [np.empty((0, 2))]
        _, terms = np.unique(self.data.encoding.owners(fit.columns), return_inverse=True)
        for own in (terms == term for term in np.unique(terms)):
            directions[:, own] = np.linalg.qr(directions[:, own])[0]
            spreads.append(scores.spread((white @ directions[:, own]).T[None]))
        raised = safe_excess(np.vstack(spreads))[terms]
        left, _, right = np.linalg.svd(directions)  # gives the nearest orthogonal directions
        return (left @ right * np.sqrt(raised)).T @ floor, scores.totals(fit.basis)

    def working_problem(
        self, fit: ReferenceFit, weights: Floats
    ) -> tuple[ImplicitCrossProducts, float]:
        scores = self._scores_of(fit)
        X, y, weights = self.whitened(scores, fit.score / weights, weights)
        return ImplicitCrossProducts(X, y, weights), self._common_effect(scores)

    def most_steps(self, fit: ReferenceFit) -> int:
        """A strong column changes the share of the noise that the clusters have."""
        return 1 + (len(fit.columns) - len(self.data.layout.base)) // 3

    def whitened(
        self, scores: ClusteredScores, y: Floats, weights: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """X, y and weights whose least squares is generalised least squares.

        The usual way shrinks the clusters' means. To lower the weights and stretch the deviations
        is the same, and leaves the intercept a constant.
        """
        shares, codes = scores.mean_shares, self.clusters.codes
        X, y = (
            self.clusters.with_means_scaled(values, weights, np.sqrt(shares))
            for values in (self.dense_X, y)
        )
        stretch = shares[codes] ** -0.5
        return X * stretch[:, None], y * stretch, weights * shares[codes]

    @property
    def dense_X(self) -> Floats:
        check_fits(16 * np.prod(self.rows.X.shape, dtype=float), "With cluster=, the table")
        return dense(self.rows.X)

    def _scores_of(self, fit: ReferenceFit) -> ClusteredScores:
        clusters, information, base = self.clusters, fit.information, len(self.data.layout.base)
        floor, least = self.floor(fit), self.least_floor(fit)
        precision = information.sum() / floor.sum()
        ratio = precision * np.average(floor / information, weights=self.frequencies)
        columns = np.column_stack([fit.basis, fit.score / information])
        model = RandomIntercept(clusters, columns, precision * information, ratio)
        explained = fit.coordinates(fit.eta - self._base_fit.eta)
        scale, between = model.variances(
            base, explained, self.data.partialled.df, least.sum() / floor.sum()
        )
        if self._has_cluster_factor(fit.columns):
            between = 0
        scores = clusters.unbiased_scores(fit.basis, information, fit.score)
        within = np.maximum(scale * floor, least)
        return ClusteredScores(clusters, information, scores, within, between)

    @cached_property
    def _base_fit(self) -> ReferenceFit:
        return self.fit(self.data.layout.base)

    def _has_cluster_factor(self, columns: Ints) -> bool:
        """Then the clusters' own levels are coefficients, and no part of the noise."""
        encoding, cluster = self.data.encoding, self.data.outcome.columns("cluster")
        terms = (encoding.terms[t] for t in np.unique(self.data.encoding.owners(columns)) if t >= 0)
        return any(
            variable.levels is not None and list(variable.expression.columns) == cluster
            for term in terms
            if len(term.variables) == 1
            for variable in term.variables
        )

    def _common_effect(self, scores: ClusteredScores) -> float:
        """One design effect for all the whitened terms, with as many false alarms as their own."""

        def measure(X: Floats) -> Floats:
            influence = self.clusters.with_means_scaled(X.T, scores.information, scores.mean_shares)
            return _measures(scores, X, influence.T)

        base = replace(self._base_fit, information=scores.information)
        measures = self.by_term(self.data.layout.searched(), base, measure)
        own = measures[:, 0] * excess(measures[:, 1:])
        least = scores.within.sum() / scores.information.sum()
        return max(_with_same_tail(np.maximum(own, 1e-9 * least)), float(least))


def _measures(scores: ClusteredScores, X: Floats, influence: Floats) -> Floats:
    """By term: the floor of influence × score over the information about X, and then the spread."""
    information = (influence * scores.information) @ X.transpose(0, 2, 1)
    ratios = np.linalg.pinv(information, hermitian=True) @ scores.floors(influence)
    average = np.trace(ratios, axis1=1, axis2=2) / X.shape[1]
    return np.column_stack([average, scores.spread(influence)])


def _with_same_tail(effects: Floats) -> float:
    from scipy.optimize import brentq

    critical = chdtri(1, _FALSE_ALARMS / len(effects))

    def surplus(log_effect: float) -> float:
        return float(chdtrc(1, critical * np.exp(log_effect) / effects).sum() - _FALSE_ALARMS)

    return float(np.exp(brentq(surplus, np.log(effects.min()) - 1, np.log(effects.max()) + 1)))


class ClusteredGaussianSandwich(ClusteredSandwich, GaussianSandwich):
    def with_covariance(self, strength: float) -> Adjustment:
        """The noise is that of a row in a new cluster, of which the full model has taken some."""
        adjustment, ratio = super().with_covariance(strength), max(sum(self._noise_parts), 1)
        products = adjustment.products
        assert isinstance(products, QRCrossProducts)
        scaled = replace(products, weight=products.weight * ratio, root=products.root * ratio**0.5)
        return replace(adjustment, products=scaled, design_effect=self._design_effect)

    @property
    def _design_effect(self) -> float:
        """The candidates' mean (Rao and Scott). A cluster is worth one row at the least.

        Other families need none: their rows are tempered, and their prior counts the information.
        """
        fit, own = self.reference, slice(len(self.data.layout.base), None)
        if not (basis := fit.basis[:, own]).size:
            return 1.0
        independent = (basis.T * self.floor(fit)) @ basis
        effects = np.linalg.solve(independent, self.covariance(1)[own, own])
        most = self.data.n_rows / (self.clusters.codes.max() + 1)
        return float(np.clip(effects.trace() / len(effects), 1, max(most, 1)))

    def decorrelated(self, scores: ClusteredScores, factor: float) -> Adjustment:
        """The noise is estimated from the sums, so they claim as many rows as will keep it."""
        fit = self.reference
        X, y, weights = self.whitened(scores, self.rows.y - self.rows.offset, self.rows.weights)
        residuals = self.clusters.with_means_scaled(
            fit.score / fit.information, fit.information, np.sqrt(scores.mean_shares)
        )
        df = residual_df(self.data, len(fit.columns))
        claimed = min(max(factor * float(fit.information @ residuals**2), 3), df)
        products = cross_products(X, y, weights * factor).counted_as(self.columns.n - df + claimed)
        return Adjustment(1, self.fingerprint, products=products)
