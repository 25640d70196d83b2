"""The levels of a generalised linear model, by Laplace's approximation at the joint mode."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.data import ModelData
from bayesift.design.levels.effects import LevelCovariance
from bayesift.design.levels.equations import Equations, LevelDesign
from bayesift.design.partialling import PartialledDesign
from bayesift.design.rows import Rows
from bayesift.marginal.glm.likelihood import Distribution
from bayesift.marginal.glm.overdispersion import Residuals
from bayesift.marginal.glm.pilot import BaseFit
from bayesift.marginal.levels.likelihood import LevelLikelihood, Reduced, Working

_RIDGE = 0.1  # observations' worth, on columns of unit spread, so that separation has a mode
_CONVERGED = 1e-4  # what a Newton step may still gain
_MOST_STEPS = 100
_WIDEST_POSTERIOR = (
    4.0  # variance of a level: without events, a wider normal overshoots their limit
)
_WEAK = 4.0  # a squared z statistic, below which slopes say little about their own attenuation


class Expansion(NamedTuple):
    equations: Equations
    working: Floats  # the response
    reduced: Reduced


class LaplaceLevels(LevelLikelihood):
    """The mode is that of the `reference` model. Other models get a Newton step from there."""

    most_variance = flat_variance = 100.0

    def __init__(
        self, data: ModelData, rows: Rows, columns: Ints, reference: Ints, family: Distribution
    ) -> None:
        super().__init__(data, rows, np.union1d(columns, reference))
        self.likelihood = family.likelihood(rows, data.partialled.columns)
        self.reference = np.searchsorted(self.columns, np.union1d(data.layout.base, reference))
        self.ridge = np.full(len(self.columns), _RIDGE * family.unit_information)
        self.beta, self.effects = np.zeros(len(self.columns)), np.zeros(self.sizes.sum())
        if data.encoding.intercept:
            self.ridge[0], self.beta[0] = 1e-8, self.likelihood.average_eta
        self._design = self._design_at(self._derivatives(self.X @ self.beta)[2])

    @property
    def design(self) -> LevelDesign:
        return self._design

    def reduce(self, variances: Floats) -> Reduced:
        return self._expand(variances).reduced

    def log_fit(self, misfit: Floats, size: Ints | int) -> Floats:
        return -misfit / 2

    def noise_variance(self, misfit: Floats, size: Ints | int) -> Floats:
        return np.ones(np.shape(misfit))

    def working(self, variances: Floats) -> Working:
        """The mode ignores the skewness that few events give a level, and this makes up for it.

        The coefficients then maximise Laplace's approximation. That does not mend the bias from
        absorbed levels but adds to it, so their part moves only the levels.
        """
        equations, response, _ = self._expand(variances)
        design, eta = equations.design, self._eta
        rise = (self._derivatives(eta + 1e-4)[2] - self._derivatives(eta - 1e-4)[2]) / 2e-4
        narrow = np.minimum(variances, _WIDEST_POSTERIOR)
        absorbed = np.where(variances == self.flat_variance, narrow, 0)
        covariances = [LevelCovariance.of(Equations(design, own)) for own in (narrow, absorbed)]
        whole, flat = (
            -rise / design.weights / 2 * c.variance(design.indicators) for c in covariances
        )
        skew = Equations(design, narrow).solve(design.sums(flat[:, None]))[:, 0]
        return Working(equations, response + whole - flat, covariances[0], skew)

    def tempering(self, variances: Floats) -> Floats | float:
        """Or else over-dispersion would pass for differences between the levels."""
        if self.likelihood.family.overdispersion_remedy(self.rows.trials) is None:
            return 1.0
        equations = self._expand(variances).equations
        own = LevelCovariance.of(equations).variance(self._design.indicators)
        repeats = self.rows.counts(self.data.outcome.weight_type)
        leverage = own * equations.design.weights / repeats
        leverage += (1 - leverage) * len(self.reference) / self.data.n_rows
        residuals = Residuals.of(self.likelihood, self._eta, leverage, repeats)
        return np.asarray(residuals.overdispersion().ratio(residuals.size) ** -residuals.strength)

    def _working_design(self, whitened: ModelData) -> PartialledDesign:
        rows = replace(whitened.require_rows(), weights=self.rows.weights)
        likelihood = self.likelihood.family.likelihood(rows, whitened.partialled.columns)
        base = BaseFit(likelihood, whitened.layout.base)
        return base.working_design(base.eta[None], base.n)

    def keeping_mode(self, stand_in: Rows, working: Working) -> tuple[Rows, float]:
        """Whitening leaves part of the levels' effects out of η, which weakens the slopes.

        All columns are scaled to make up for that, and the offset sees to what remains.
        """
        own, centred = self.reference, self.data.partialled.columns
        target = self._solve(working.equations, working.response)[0][own]
        X, beta, _ = self._mode(stand_in, target)
        weights = working.equations.design.weights
        share = weights / weights.sum() * centred.intercept
        wanted, found = (self._varying(X @ slopes, weights) for slopes in (target, beta))
        ratio = (weights @ (wanted * found) + _WEAK) / (weights @ wanted**2 + _WEAK)
        mean = share @ stand_in.X
        stand_in = replace(stand_in, X=mean + np.clip(ratio, 0.5, 2) * (stand_in.X - mean))
        X, beta, value = self._mode(stand_in, target)
        best = self._log_posterior(np.r_[self.beta, self.effects], working.equations.variances)
        return replace(stand_in, offset=stand_in.offset + X @ (beta - target)), best - value

    def _design_at(self, information: Floats) -> LevelDesign:
        return LevelDesign(self.codes, information)

    def _varying(self, eta: Floats, weights: Floats) -> Floats:
        """Less what an intercept could give."""
        return np.asarray(eta - np.average(eta, weights=weights) * self.data.encoding.intercept)

    def _mode(self, stand_in: Rows, beta: Floats) -> tuple[Floats, Floats, float]:
        """The reference's columns in the whitened rows, its mode there, and the log posterior."""
        own, ridge = self.reference, self.ridge[self.reference]
        X = self.data.partialled.columns.of_rows(stand_in.X, self.columns[own]).T / self.scale[own]
        likelihood = replace(self.likelihood, rows=replace(self.rows, offset=stand_in.offset))

        def log_posterior(beta: Floats) -> float:
            return float(likelihood.derivatives(X @ beta)[0].sum() - ridge @ beta**2 / 2)

        for _ in range(_MOST_STEPS):
            _, score, information = likelihood.derivatives(X @ beta)
            gradient = X.T @ score - ridge * beta
            seen = likelihood.within(X.T, information + 1e-300)
            step = np.linalg.solve((seen * information) @ seen.T + np.diag(ridge), gradient)
            beta = _ascend(log_posterior, beta, step)
            if gradient @ step < _CONVERGED:
                break
        return X, beta, log_posterior(beta)

    @property
    def _eta(self) -> Floats:
        return np.asarray(self.X @ self.beta + self._design.indicators @ self.effects)

    def _derivatives(self, eta: Floats) -> Floats:
        derivatives = self.likelihood.derivatives(eta)
        derivatives[2] += 1e-9 * self.rows.weights
        return derivatives

    def _log_posterior(self, both: Floats, variances: Floats) -> float:
        beta, effects = np.split(both, [len(self.beta)])
        eta = self.X @ beta + self._design.indicators @ effects
        squares = np.bincount(self._design.owner, effects**2)[variances > 0]
        penalty = self.ridge @ beta**2 + squares @ (1 / variances[variances > 0])
        return float(self.likelihood.derivatives(eta)[0].sum() - penalty / 2)

    def _solve(self, equations: Equations, response: Floats) -> tuple[Floats, Floats, Floats]:
        """The reference's coefficients and effects, and the Gram matrix without the levels."""
        design, own = equations.design, self.reference
        block = np.column_stack([self.X, response])
        effects = equations.solve(design.sums(block))
        block -= design.indicators @ effects  # A difference of Gram matrices loses huge counts.
        gram = block.T @ design.weigh(block) + (effects.T * equations.precision) @ effects
        gram += np.diag(np.r_[self.ridge, 0] + 1e-13 * np.diag(gram))
        beta = np.zeros(len(self.beta))
        beta[own] = np.linalg.solve(gram[np.ix_(own, own)], gram[own, -1])
        return beta, effects @ np.r_[-beta, 1], gram

    def _expand(self, variances: Floats) -> Expansion:
        """Newton's method, from the last mode."""
        self.effects[variances[self._design.owner] == 0] = 0
        for _ in range(_MOST_STEPS):
            value, score, information = self._derivatives(eta := self._eta)
            equations = Equations(self._design_at(information), variances)
            beta, effects, gram = self._solve(equations, working := eta + score / information)
            old, new = np.r_[self.beta, self.effects], np.r_[beta, effects]
            new = _ascend(lambda both: self._log_posterior(both, variances), old, new - old)
            self.beta, self.effects = np.split(new, [len(beta)])
            if information @ (self._eta - eta) ** 2 < _CONVERGED:
                break
        spare = 2 * (self.likelihood.saturated - value.sum()) - score @ (score / information)
        return Expansion(equations, working, Reduced(gram, -equations.log_determinant / 2, spare))


def _ascend(objective: Callable[[Floats], float], start: Floats, step: Floats) -> Floats:
    """Halve the step until it is no way down."""
    here = objective(start)
    for _ in range(60):
        if objective(start + step) >= here - 1e-12 * abs(here):
            break
        step = step / 2
    return start + step
