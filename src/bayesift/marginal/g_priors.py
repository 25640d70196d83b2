"""Gaussian evidence under the g-priors and the information criteria."""

from functools import cached_property, partial

import numpy as np
from scipy.special import gammaln

from bayesift.arrays import Bools, Floats, Ints, inverse_of
from bayesift.design.collinearity import least_squares, unit_columns
from bayesift.design.layout import TermLayout
from bayesift.design.partialling import COLLINEAR, PartialledDesign
from bayesift.marginal.base import MarginalLikelihood, MixtureBlock, Scores, stratify, triangles
from bayesift.marginal.curves import Curve, CurveBuilder
from bayesift.marginal.global_g import GlobalG
from bayesift.marginal.least_squares import LeastSquaresProblem
from bayesift.priors.base import Dimensions
from bayesift.priors.g import Criterion, EmpiricalBayes, GPrior, Shrinkage, ZellnerPrior

_LEAST_R = 1e-30  # the rounding error of a QR factor, squared
_LEAST_GRAM_R = 1e-15


class GPriorMarginal(MarginalLikelihood):
    prior: ZellnerPrior

    def __init__(
        self, layout: TermLayout, partialled: PartialledDesign, prior: ZellnerPrior, p: int
    ) -> None:
        """`p` is the number of candidate columns, as the rules for g know it."""
        self.layout, self.partialled, self.prior = layout, partialled, prior
        self.columns = partialled.columns
        n, k0 = self.columns.n, len(layout.base)
        self.dimensions = Dimensions(n, k0, p, partialled.df, partialled.absorbed)
        self.most_columns = partialled.df - 1
        self.effective_n = partialled.df + 1
        if prior == EmpiricalBayes("global"):
            self.hyperparameter = GlobalG(self, partial(GPriorMarginal, layout, partialled, p=p))

    def score_alike(self, columns: Ints) -> Scores:
        k0 = self.dimensions.k0
        factor = triangles(self.columns, columns)[:, k0:, k0:]
        x = _fit(factor)
        penalty = shrinkage_of(self.prior, self.dimensions, columns.shape[1] - k0, x).penalty
        full_rank = has_full_rank(factor[:, :-1, :-1])
        log_bayes_factor = np.where(
            full_rank, self.prior.gain(self.dimensions, x) + penalty, -np.inf
        )
        return Scores(log_bayes_factor, x / (1 + x), x)

    def block(self, columns: Ints, weights: Floats, atoms: Floats) -> MixtureBlock:
        k0, k = self.dimensions.k0, columns.shape[1] - self.dimensions.k0
        factor = triangles(self.columns, columns)
        x = _fit(factor[:, k0:, k0:])
        posterior = shrinkage_of(self.prior, self.dimensions, k, x)
        fit, place, share = stratify(posterior.weights, atoms)
        shrunk, df = posterior.shrunk[fit, place], self.prior.noise_df(self.dimensions, k)
        noise = self.partialled.rss * (1 + shrunk * x[fit]) / (1 + x[fit]) / df
        root, theta = inverse_of(factor[:, :-1, :-1]), factor[:, :-1, -1]
        return MixtureBlock(columns, root, theta, fit, weights[fit] * share, 1 - shrunk, noise, df)

    def shrinkage(self, columns: Ints) -> float:
        block = self.block(columns[None], np.ones(1), np.full(1, 2.0**40))
        return float(block.weight @ block.shrinkage)

    def log_base_marginal(self) -> float:
        half = self.partialled.df / 2
        volume = np.log(np.abs(np.diag(self.partialled.triangle))).sum()
        noise = gammaln(half) - half * np.log(np.pi * self.partialled.rss)
        return float(noise - volume + self.columns.products.log_weights / 2)

    def least_squares(self) -> LeastSquaresProblem:
        return self._problem

    def approximation(self) -> LeastSquaresProblem:
        return self._problem

    def tabulator(self, least_r: float) -> CurveBuilder:
        prior = self.prior
        fixed = isinstance(prior, GPrior | Criterion)
        return CurveBuilder(
            partial(_curve, prior, self.dimensions),
            partial(_f_ratio, self.dimensions),
            partial(_noise, prior, self.dimensions),
            least_r,
            prior.shrinkage(self.dimensions, 1, np.ones(1)).shrunk[0, 0] if fixed else -1,
        )

    @cached_property
    def _problem(self) -> LeastSquaresProblem:
        partialled, among = self.partialled, self.layout.columns
        y_scale, least_r = np.sqrt(partialled.rss), _LEAST_GRAM_R
        if self.columns.has_gram_matrix and len(among) < partialled.df:
            r = least_squares(unit_columns(partialled, among), partialled.y / y_scale)[2]
            least_r = max(r / 2, _LEAST_R)
        scale = np.where(partialled.squares > 0, partialled.squares, 1) ** -0.5
        factors = np.zeros(len(self.layout))
        return LeastSquaresProblem(
            self.layout,
            partialled,
            scale,
            y_scale,
            factors,
            self.tabulator(least_r),
            self.most_columns,
        )


def shrinkage_of(prior: ZellnerPrior, dimensions: Dimensions, k: int, x: Floats) -> Shrinkage:
    return prior.shrinkage(dimensions, k, x) if k else Shrinkage.none(len(x))


def has_full_rank(factor: Floats) -> Bools:
    """By the largest variance inflation factor of each triangular factor in a stack."""
    unit = factor / np.sqrt((factor**2).sum(axis=1, keepdims=True) + 1e-300)
    pivots = np.diagonal(unit, axis1=1, axis2=2) ** 2
    full = (pivots > COLLINEAR).all(axis=1)
    # The determinant bounds the inflation, and spares nearly all models the inverse.
    unsure = full & (pivots.prod(axis=1) < COLLINEAR)
    inflation = (inverse_of(unit[unsure]) ** 2).sum(axis=2)
    full[unsure] = inflation.max(axis=1, initial=1) <= 1 / COLLINEAR
    return np.asarray(full)


def _fit(factor: Floats) -> Floats:
    explained, left = (factor[:, :-1, -1] ** 2).sum(axis=1), factor[:, -1, -1] ** 2
    return np.asarray(explained / np.maximum(left, _LEAST_R * explained))


def _curve(prior: ZellnerPrior, dimensions: Dimensions, k: int, x: Floats) -> Curve:
    posterior = prior.shrinkage(dimensions, k, x)
    shrunk = posterior.mean(posterior.shrunk)
    spread = shrunk - posterior.mean(posterior.shrunk**2)
    return Curve(prior.gain(dimensions, x) + posterior.penalty, shrunk, spread)


def _f_ratio(dimensions: Dimensions, k: int) -> float:
    return (dimensions.df - k) / k


def _noise(prior: ZellnerPrior, dimensions: Dimensions, k: int) -> float:
    df = prior.noise_df(dimensions, k)
    return 1 / (df - 2) if df > 2 else 0.0
