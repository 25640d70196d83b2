"""Robust errors for a generalised linear model.

A normal likelihood around the estimate would fail for a group without events, so the real one is
kept. Each row is tempered by the ratio of the naive to the robust variance of its η, which is exact
for separate groups. Then the coefficients are mapped linearly so that the curvature is the
sandwich's in every direction (Chandler and Bate 2007). That is a model with other columns and
another offset.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesift.arrays import Floats, Ints, inverse_of
from bayesift.design.adjustment import Adjustment, Overdispersion
from bayesift.design.data import ModelData
from bayesift.design.rows import Rows
from bayesift.design.source import dense
from bayesift.marginal.glm.likelihood import Distribution
from bayesift.marginal.glm.overdispersion import Residuals, variance_curve
from bayesift.marginal.glm.pilot import FLAT_VARIANCE, BaseFit
from bayesift.marginal.sandwich import Misfit, ReferenceFit, Sandwich, root_of

_LARGEST_G = 1e10  # Beyond it, an empty group's information is lost in the rounding of the rest.
_NOTICEABLE = 1.15, 1.3  # ratios of the variance that is seen to that of the fitted family
_SEPARATED = 1e-3, 0.05  # the share of its information that is left: fully, and not at all


class GLMSandwich(Sandwich):
    def __init__(self, data: ModelData, family: Distribution, parameters: dict[str, float]) -> None:
        """`parameters` are those of the family that were estimated for this."""
        super().__init__(data)
        self.family, self.parameters = family, parameters
        if data.outcome.weight_type == "sampling":
            # Scale them by the rows that carry the information, such as a study's few cases.
            likelihood = family.likelihood(self.rows, self.columns)
            score = likelihood.derivatives(np.full(len(self.rows), likelihood.average_eta))[1]
            squares = score**2 / self.rows.weights + 1e-300
            self.sampling_weights = self.rows.weights / np.average(
                self.rows.weights, weights=squares
            )
            self.rows = replace(self.rows, weights=self.sampling_weights)
        self.likelihood = family.likelihood(self.rows, self.columns)

    @property
    def most_columns(self) -> float:
        return self.family.effective_n(replace(self.rows, weights=self.frequencies)) / 2

    def misfit(self) -> Misfit | None:
        if (remedy := self.family.overdispersion_remedy(self.rows.trials)) is None:
            return None
        residuals = self._residuals(self.reference)
        strength = residuals.strength
        if not self.likelihood.family.has_edge:  # The dispersion has soaked up much of what shows.
            strength = max(strength, float(np.interp(residuals.ratio, _NOTICEABLE, [0, 1])))
        if not strength:
            return None
        finding = (
            f"Over-dispersion: {self.data.outcome.name!r} varies about {residuals.ratio:,.2f} "
            f"times as much as the {self.family.name} family allows."
        )
        return Misfit(strength, finding, remedy)

    def fit(self, columns: Ints) -> ReferenceFit:
        """At the mode of a prior that is worth one observation, which separation cannot escape."""
        g = min(self._base.n, _LARGEST_G)
        eta = self._base.mode(columns, g)
        score = self.likelihood.derivatives(eta)[1]
        # Expected, since a negative binomial's observed information gives large counts leverage.
        information = self.likelihood.information(eta) + 1e-12 * self._base.information
        design = self.within(self.likelihood.design(columns), information).T
        return ReferenceFit(columns, design, eta, score, information, self._base.information / g)

    def within(self, X: Floats, information: Floats) -> Floats:
        return self.likelihood.within(X, information)

    def floor(self, fit: ReferenceFit) -> Floats:
        residuals = self._residuals(fit)
        ratio = residuals.overdispersion().ratio(residuals.size)
        return self.family_floor(fit) * ratio

    def family_floor(self, fit: ReferenceFit) -> Floats:
        """Without over-dispersion."""
        return np.asarray(fit.information * self._expected_weights(fit))

    def tempered(self, factors: Floats, strength: float) -> Adjustment:
        rows = replace(self.rows, weights=self.rows.weights * factors)
        overdispersion = None
        if self.family.overdispersion_remedy(rows.trials) is not None:
            scale, slope = self._residuals(self.reference).overdispersion()
            overdispersion = Overdispersion(1 + strength * (scale - 1), strength * slope)
        return Adjustment(
            strength, self.fingerprint, overdispersion, rows=rows, parameters=self.parameters
        )

    def with_covariance(self, strength: float) -> Adjustment:
        fit, factors, intercept = self.reference, self.row_factors**strength, self.columns.intercept
        slopes, weights = slice(int(intercept), None), self.rows.weights * factors
        padded, g = self._padded(weights)
        eta, information = self._estimate(padded, g)
        tempered_eta, tempered_information = self._estimate(replace(padded, weights=weights), g)
        observed = self.likelihood.derivatives(fit.eta)[2] + 1e-12 * self._base.information
        have = root_of(fit.basis, observed * tempered_information / information)
        want = root_of(self.covariance(-strength / 2), np.ones(len(have)))
        if intercept:  # Its column must stay a constant, so the weights see to its curvature.
            ratio = want[0, 0] / have[0, 0]
            factors, have = factors * ratio**2, have * ratio
        # Of all the maps that give this curvature, take the one that moves the least.
        turn = np.eye(len(have))
        left, _, right = np.linalg.svd((have @ inverse_of(want))[slopes, slopes])
        turn[slopes, slopes] = left @ right
        change = fit.basis @ (inverse_of(have) @ turn @ want - np.eye(len(have)))

        # Along a direction that separates, the posterior reaches so far that any map would carry
        # its spread into the other coefficients. Without the padding, its information vanishes.
        unpadded = self._estimate(replace(self.rows, weights=weights))[1] / tempered_information
        remaining = root_of(fit.basis, fit.information * unpadded)[slopes, slopes]
        _, roots, directions = np.linalg.svd(remaining)
        bounded = (directions.T * np.interp(roots**2, _SEPARATED, [0, 1])) @ directions
        change[:, slopes] = change[:, slopes] @ bounded

        X = dense(self.rows.X)
        X = X + change @ fit.coordinates(X - self.columns.centre[slopes])
        offset = self.rows.offset + tempered_eta - eta - change @ fit.coordinates(eta)
        rows = replace(self.rows, X=X, offset=offset, weights=self.rows.weights * factors)
        return replace(self.tempered(factors, strength), rows=rows)

    def _padded(self, weights: Floats) -> tuple[Rows, float]:
        """The rows with half an event more for each coefficient, counted with these weights.

        As under Firth's penalty, a group without events then has an estimate, and that lies where
        its likelihood bends. So that is the place which the linear map leaves fixed. Also
        returns the prior for that estimate, as `_estimate` takes it.
        """
        rows, family = self.rows, self.likelihood.family
        if not family.has_edge:
            return rows, FLAT_VARIANCE
        extra = self.leverage(self.reference) * self.frequencies / weights
        _, bend = variance_curve(family, rows.y, rows.trials)
        y = (rows.y + extra / 2) / (1 - extra * np.minimum(bend, 0))
        return replace(rows, y=y), FLAT_VARIANCE

    def _estimate(self, rows: Rows, g: float = FLAT_VARIANCE) -> tuple[Floats, Floats]:
        """η and the information at the reference model's mode. g is in units of n."""
        likelihood = self.family.likelihood(rows, self.columns)
        base = BaseFit(likelihood, self.data.layout.base)
        eta = base.mode(self.reference.columns, g * base.n)
        return eta, likelihood.derivatives(eta)[2] + 1e-12 * base.information

    @cached_property
    def _base(self) -> BaseFit:
        return BaseFit(self.likelihood, self.data.layout.base)

    def _residuals(self, fit: ReferenceFit) -> Residuals:
        weights = self.frequencies * self.sampling_weights
        return Residuals.of(self.likelihood, fit.eta, self.leverage(fit), weights)

    def _expected_weights(self, fit: ReferenceFit) -> Floats:
        """Each row's sampling weight, averaged over its outcomes by their squared residuals.

        Weights may depend on the outcome, as in a case-control study. A group without events then
        shows nothing of the weight that an event would have had.
        """
        rows, weights, family = self.rows, self.sampling_weights, self.likelihood.family
        if self.data.outcome.weight_type != "sampling" or not family.has_edge:
            return weights
        has_event = np.where(rows.y > 0, 1.0, 0.0)
        apart = has_event - fit.design @ np.linalg.lstsq(fit.design, has_event)[0]
        ratio = np.exp(apart @ np.log(weights) / max(apart @ apart, 0.5))
        mean = self.likelihood.mean(fit.eta)
        none = mean**2 * family.cdf(np.zeros(len(rows)), mean, rows.trials)
        none = np.minimum(none / (family.variance(mean, rows.trials) + 1e-300), 1)
        return np.asarray(weights / ratio**has_event * (none + (1 - none) * ratio))
