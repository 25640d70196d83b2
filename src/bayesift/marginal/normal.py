"""Gaussian evidence under independent normal priors, with the noise known or integrated out."""

from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints, inverse_of, triangular_factor
from bayesift.design.encoding import Encoding
from bayesift.design.layout import TermLayout
from bayesift.design.partialling import CentredDesign, PartialledDesign
from bayesift.marginal.base import MarginalLikelihood, MixtureBlock, Scores, stratify, triangles
from bayesift.marginal.curves import Curve, CurveBuilder
from bayesift.marginal.g_priors import GPriorMarginal
from bayesift.marginal.hyperparameter import NEGLIGIBLE, Hyperparameter, JointDensity
from bayesift.marginal.least_squares import LeastSquaresProblem
from bayesift.marginal.slab import Slab
from bayesift.priors.g import ZellnerSiow
from bayesift.priors.normal import Normal


class Spectrum(NamedTuple):
    """The data of each model in coordinates where its prior and its likelihood are diagonal."""

    signal: Floats  # (models, k): the prior variance of y along each direction
    squares: Floats  # (models, k): y's squared deviation from its prior mean along it
    rss: Floats  # (models,): what lies in no direction
    df: int  # rows, less the flat coefficients

    def log_likelihood(self, log_variance: Floats) -> Floats:
        """Given log σ² of shape (models, nodes), and without the factors that all models share."""
        variance = np.exp(log_variance)
        total = variance[:, :, None] + self.signal[:, None, :]
        along = (np.log(total) + self.squares[:, None, :] / total).sum(axis=2)
        across = (self.df - self.signal.shape[1]) * log_variance + self.rss[:, None] / variance
        return np.asarray(-(along + across) / 2)

    def joint(self, noise_sd: float | None = None) -> JointDensity:
        """With log σ², which has a flat prior unless the noise is known."""
        if noise_sd is not None:
            known = np.full(len(self.rss), 2 * np.log(noise_sd))
            return JointDensity(self.log_likelihood, known, known, nodes=1)
        most = self.rss + self.squares.sum(axis=1)
        low = np.log(np.maximum(self.rss, 1e-30 * most) / self.df) - 5
        high = np.log(most / self.df) + 2 + 3 * NEGLIGIBLE / self.df
        joint = JointDensity(self.log_likelihood, low, high, 192 if self.df < 12 else 64)
        for _ in range(2 + int(np.log10(self.df) / 2)):
            joint = joint.narrowed()
        return joint


class NormalMarginal(MarginalLikelihood):
    prior: Normal

    def __init__(
        self,
        encoding: Encoding,
        layout: TermLayout,
        partialled: PartialledDesign,
        prior: Normal,
        observed: CentredDesign,
    ) -> None:
        """The prior takes its default scales from the `observed` columns."""
        self.layout, self.partialled, self.prior = layout.without_overlap(), partialled, prior
        self.columns, products = partialled.columns, observed.products
        spread = products.squares[-1] * (observed.squares[-1] > 0) / products.weight
        sd_y = float(np.sqrt(spread * products.n / max(1, products.n - 1)))
        self.slab = Slab.of(prior, encoding, layout, observed, sd_y)
        if self.slab.proper[layout.base].any():
            # The intercept's prior is about x = 0, so centring would change it.
            self.columns = CentredDesign(self.columns.products, intercept=True, centred=False)
        self.flat = layout.base[~self.slab.proper[layout.base]]
        self.effective_n = partialled.df + 1
        self.most_columns = len(layout.columns)
        if prior.noise_sd is None:
            self.most_columns = partialled.df - 1
            self.hyperparameter = UnknownNoise(self)

    def score_alike(self, columns: Ints) -> Scores:
        spectrum = self.spectrum(columns)[0]
        r2 = 1 - spectrum.rss / (self.partialled.rss or np.nan)
        logs = spectrum.joint(self.prior.noise_sd).log_integral()
        return Scores(logs - self._log_base, r2, np.nan * r2)

    def block(self, columns: Ints, weights: Floats, atoms: Floats) -> MixtureBlock:
        spectrum, columns, factor = self.spectrum(columns)
        joint = spectrum.joint(self.prior.noise_sd)
        # The posterior of σ² in a single model is shown on its own, so it needs a finer grid.
        fine = len(columns) == 1 and self.prior.noise_sd is None
        grid, logs = joint.grid(6 * joint.nodes if fine else None)
        fit, place, share = stratify(np.exp(logs - logs.max(axis=1, keepdims=True)), atoms)
        variance = np.exp(grid[fit, place])
        root = self.slab.root(columns)
        prior_rows = np.concatenate([root, root @ self.slab.mean[columns][:, :, None]], axis=2)
        prior_rows = prior_rows[fit] * np.sqrt(variance)[:, None, None]
        posterior = triangular_factor(np.concatenate([factor[fit], prior_rows], axis=1))
        root, theta = inverse_of(posterior[:, :-1, :-1]), posterior[:, :-1, -1]
        own, ones = np.arange(len(fit)), np.ones(len(fit))
        return MixtureBlock(
            columns[fit], root, theta, own, weights[fit] * share, ones, variance, np.inf
        )

    def log_base_marginal(self) -> float:
        volume = np.log(np.abs(np.diag(PartialledDesign(self.columns, self.flat).triangle))).sum()
        df = self.columns.n - len(self.flat) - self.partialled.absorbed
        constant = self.columns.products.log_weights - df * np.log(2 * np.pi)
        return float(self._log_base - volume + constant / 2)

    def approximation(self) -> LeastSquaresProblem:
        p = len(self.layout.columns)
        similar = GPriorMarginal(self.layout, self.partialled, ZellnerSiow(), p)
        return self.least_squares() or similar.least_squares()

    def least_squares(self) -> LeastSquaresProblem | None:
        """With S the base's sum of squares over σ², prior rows included, curve = S (1 - r) / 2."""
        if (sd := self.prior.noise_sd) is None:
            return None
        slab, layout, partialled = self.slab, self.layout, self.partialled
        if len(self.flat) < len(layout.base):
            row = np.zeros(len(slab.mean) + 1)
            row[[0, -1]] = sd * slab.least[0] * np.array([1, slab.mean[0]])
            partialled = PartialledDesign(self.columns.with_row(row), layout.base)
        own, starts = layout.columns, layout.edges[:-1]
        places = slab.first[own, None] + np.arange(slab.band.shape[1])
        pulls = (slab.band[own] * slab.mean.take(places, mode="clip")).sum(axis=1) ** 2
        factors = np.log(slab.diagonal[own] / slab.least[own]) - pulls / 2
        total = partialled.rss / sd**2 + pulls.sum() + 1  # The 1 spares a constant y a 0 / 0.
        tabulator = CurveBuilder(
            partial(_curve, total), _one, _zero, 0.5 / total, 0, 1 / total, penalised=True
        )
        scale = 1 / (sd * np.where(slab.proper, slab.least, 1))
        by_term = np.add.reduceat(factors, starts) if len(own) else factors
        y_scale = sd * np.sqrt(total)
        return LeastSquaresProblem(
            layout, partialled, scale, y_scale, by_term, tabulator, self.most_columns, slab, sd
        )

    def seconds_per_model(self, k: float) -> float:
        return super().seconds_per_model(k) + 1e-5 + 3e-6 * k

    @property
    def stack_height(self) -> int:
        return max(len(self.columns.y), 256)

    def spectrum(self, columns: Ints) -> tuple[Spectrum, Ints, Floats]:
        """Also returns the columns with the flat ones first, and their QR factors."""
        columns = columns[:, np.argsort(self.slab.proper[columns[0]], kind="stable")]
        factor, flat = triangles(self.columns, columns), len(self.flat)
        design, y, proper = factor[:, flat:-1, flat:-1], factor[:, flat:-1, -1:], columns[:, flat:]
        left, values, _ = np.linalg.svd(design @ inverse_of(self.slab.root(proper)))
        along = left.mT @ (y - design @ self.slab.mean[proper][:, :, None])
        rss, df = factor[:, -1, -1] ** 2, self.columns.n - flat - self.partialled.absorbed
        return Spectrum(values**2, along[:, :, 0] ** 2, rss, df), columns, factor

    @cached_property
    def _log_base(self) -> float:
        base = self.spectrum(self.layout.base[None])[0]
        return float(base.joint(self.prior.noise_sd).log_integral()[0])


class UnknownNoise(Hyperparameter[NormalMarginal]):
    def __init__(self, marginal: NormalMarginal) -> None:
        self.marginal = copy(marginal)  # as yet without a hyperparameter, or anything cached
        self.step = 1 / np.sqrt(marginal.partialled.df / 2 + 8)  # for integrals good to 1e-9

    def given(self, t: float) -> NormalMarginal:
        known = copy(self.marginal)
        known.prior = replace(known.prior, noise_sd=np.exp(t / 2))
        return known

    def joint(self, columns: Ints) -> JointDensity:
        return self.marginal.spectrum(columns)[0].joint()


def _curve(total: float, k: int, x: Floats) -> Curve:
    return Curve(total / 2 * x / (1 + x), 0 * x, 0 * x)


def _one(k: int) -> float:
    return 1.0


def _zero(k: int) -> float:
    return 0.0
