"""Gaussian evidence under the g-priors and the information criteria."""

from functools import cached_property, partial

import numpy as np
from scipy.special import gammaln

from bayesift.arrays import Bools, Floats, Ints, inverse_of
from bayesift.design.layout import Layout
from bayesift.evidence.base import Block, Evidence, Scores, stratify, triangles
from bayesift.evidence.columns import DEPENDENT, Residuals
from bayesift.evidence.curves import Curve, Tabulator
from bayesift.evidence.quadratic import Quadratic
from bayesift.evidence.rank import least_squares, unit_columns
from bayesift.priors.base import Setting
from bayesift.priors.g import Criterion, FitPrior, GPrior, Shrinkage

_LEAST_R = 1e-30  # the rounding error of a QR factor, squared
_LEAST_GRAM_R = 1e-15


class GEvidence(Evidence):
    def __init__(self, layout: Layout, residuals: Residuals, prior: FitPrior, p: int) -> None:
        """`p` is the number of candidate columns, as the rules for g know it."""
        self.layout, self.residuals, self.prior = layout, residuals, prior
        self.columns = residuals.columns
        self.setting = Setting(self.columns.n, len(layout.base), p, residuals.df)
        self.most_columns = residuals.df - 1
        self.rows_worth = residuals.df + 1

    def score_alike(self, columns: Ints) -> Scores:
        k0 = self.setting.k0
        factor = triangles(self.columns, columns)[:, k0:, k0:]
        x = _fit(factor)
        penalty = shrinkage_of(self.prior, self.setting, columns.shape[1] - k0, x).penalty
        full_rank = has_full_rank(factor[:, :-1, :-1])
        log_bayes_factor = np.where(full_rank, self.prior.gain(self.setting, x) + penalty, -np.inf)
        return Scores(log_bayes_factor, x / (1 + x), x)

    def block(self, columns: Ints, weights: Floats, atoms: Floats) -> Block:
        k0, k = self.setting.k0, columns.shape[1] - self.setting.k0
        factor = triangles(self.columns, columns)
        x = _fit(factor[:, k0:, k0:])
        posterior = shrinkage_of(self.prior, self.setting, k, x)
        fit, place, share = stratify(posterior.weights, atoms)
        shrunk, df = posterior.shrunk[fit, place], self.prior.noise_df(self.setting, k)
        noise = self.residuals.rss * (1 + shrunk * x[fit]) / (1 + x[fit]) / df
        root, theta = inverse_of(factor[:, :-1, :-1]), factor[:, :-1, -1]
        return Block(columns, root, theta, fit, weights[fit] * share, 1 - shrunk, noise, df)

    def log_base_marginal(self) -> float:
        half = self.residuals.df / 2
        volume = np.log(np.abs(np.diag(self.residuals.triangle))).sum()
        noise = gammaln(half) - half * np.log(np.pi * self.residuals.rss)
        return float(noise - volume + self.columns.products.log_weights / 2)

    def quadratic(self) -> Quadratic:
        return self._quadratic

    def approximation(self) -> Quadratic:
        return self._quadratic

    def tabulator(self, least_r: float) -> Tabulator:
        prior = self.prior
        fixed = isinstance(prior, GPrior | Criterion)
        return Tabulator(
            partial(_curve, prior, self.setting),
            partial(_f_ratio, self.setting),
            partial(_noise, prior, self.setting),
            least_r,
            prior.shrinkage(self.setting, 1, np.ones(1)).shrunk[0, 0] if fixed else -1,
        )

    @cached_property
    def _quadratic(self) -> Quadratic:
        residuals, among = self.residuals, self.layout.columns
        y_scale, least_r = np.sqrt(residuals.rss), _LEAST_GRAM_R
        if self.columns.in_full and len(among) < residuals.df:
            r = least_squares(unit_columns(residuals, among), residuals.y / y_scale)[2]
            least_r = max(r / 2, _LEAST_R)
        scale = np.where(residuals.squares > 0, residuals.squares, 1) ** -0.5
        factors = np.zeros(len(self.layout))
        return Quadratic(
            self.layout,
            residuals,
            scale,
            y_scale,
            factors,
            self.tabulator(least_r),
            self.most_columns,
        )


def shrinkage_of(prior: FitPrior, setting: Setting, k: int, x: Floats) -> Shrinkage:
    return prior.shrinkage(setting, k, x) if k else Shrinkage.none(len(x))


def has_full_rank(factor: Floats) -> Bools:
    """By the largest variance inflation factor of each triangular factor in a stack."""
    unit = factor / np.sqrt((factor**2).sum(axis=1, keepdims=True) + 1e-300)
    pivots = np.diagonal(unit, axis1=1, axis2=2) ** 2
    full = (pivots > DEPENDENT).all(axis=1)
    # The determinant bounds the inflation, and spares nearly all models the inverse.
    unsure = full & (pivots.prod(axis=1) < DEPENDENT)
    inflation = (inverse_of(unit[unsure]) ** 2).sum(axis=2)
    full[unsure] = inflation.max(axis=1, initial=1) <= 1 / DEPENDENT
    return np.asarray(full)


def _fit(factor: Floats) -> Floats:
    explained, left = (factor[:, :-1, -1] ** 2).sum(axis=1), factor[:, -1, -1] ** 2
    return np.asarray(explained / np.maximum(left, _LEAST_R * explained))


def _curve(prior: FitPrior, setting: Setting, k: int, x: Floats) -> Curve:
    posterior = prior.shrinkage(setting, k, x)
    shrunk = posterior.mean(posterior.shrunk)
    spread = shrunk - posterior.mean(posterior.shrunk**2)
    return Curve(prior.gain(setting, x) + posterior.penalty, shrunk, spread)


def _f_ratio(setting: Setting, k: int) -> float:
    return (setting.df - k) / k


def _noise(prior: FitPrior, setting: Setting, k: int) -> float:
    df = prior.noise_df(setting, k)
    return 1 / (df - 2) if df > 2 else 0.0
