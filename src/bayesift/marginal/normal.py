"""Gaussian evidence under independent normal priors, with the noise known or integrated out."""

from collections.abc import Callable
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
from bayesift.marginal.least_squares import LeastSquaresProblem
from bayesift.marginal.slab import Slab
from bayesift.priors.g import ZellnerSiow
from bayesift.priors.normal import Normal

_NEGLIGIBLE = 30.0  # in log units below the peak of an integrand
_NODES = 64
_FINE_NODES = 384  # for a posterior of σ² that is shown on its own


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


class NormalMarginal(MarginalLikelihood):
    def __init__(
        self, encoding: Encoding, layout: TermLayout, partialled: PartialledDesign, prior: Normal
    ) -> None:
        self.layout, self.partialled, self.prior = layout, partialled, prior
        self.columns = columns = partialled.columns
        products = columns.products
        spread = products.squares[-1] * (columns.squares[-1] > 0) / products.weight
        sd_y = float(np.sqrt(spread * products.n / max(1, products.n - 1)))
        self.slab = Slab.of(prior, encoding, layout, columns, sd_y)
        if self.slab.proper[layout.base].any():
            # The intercept's prior is about x = 0, so centring would change it.
            self.columns = CentredDesign(products, intercept=True, centred=False)
        self.flat = layout.base[~self.slab.proper[layout.base]]
        self.effective_n = partialled.df + 1
        self.most_columns = partialled.df - 1 if prior.noise_sd is None else len(layout.columns)

    def score_alike(self, columns: Ints) -> Scores:
        spectrum, _ = self._spectrum(columns)
        r2 = 1 - spectrum.rss / (self.partialled.rss or np.nan)
        return Scores(self._log_marginal(spectrum) - self._log_base, r2, np.nan * r2)

    def block(self, columns: Ints, weights: Floats, atoms: Floats) -> MixtureBlock:
        spectrum, (columns, factor) = self._spectrum(columns)
        grid, logs = self.noise_posterior(spectrum, _FINE_NODES if len(columns) == 1 else _NODES)
        fit, place, share = stratify(np.exp(logs - logs.max(axis=1, keepdims=True)), atoms)
        variance = np.exp(grid[fit, place])
        root = self.slab.root(columns)
        prior_rows = np.concatenate([root, root @ self.slab.mean[columns][:, :, None]], axis=2)
        stacked = np.concatenate(
            [factor[fit], prior_rows[fit] * np.sqrt(variance)[:, None, None]], axis=1
        )
        posterior = triangular_factor(stacked)
        root, theta = inverse_of(posterior[:, :-1, :-1]), posterior[:, :-1, -1]
        own, ones = np.arange(len(fit)), np.ones(len(fit))
        return MixtureBlock(
            columns[fit], root, theta, own, weights[fit] * share, ones, variance, np.inf
        )

    def log_base_marginal(self) -> float:
        volume = np.log(np.abs(np.diag(PartialledDesign(self.columns, self.flat).triangle))).sum()
        constant = self.columns.products.log_weights - self._base_spectrum.df * np.log(2 * np.pi)
        return float(self._log_base - volume + constant / 2)

    def least_squares(self) -> LeastSquaresProblem | None:
        return None if self.prior.noise_sd is None else self.given_noise(self.prior.noise_sd)

    def approximation(self) -> LeastSquaresProblem:
        similar = GPriorMarginal(
            self.layout, self.partialled, ZellnerSiow(), len(self.layout.columns)
        )
        return self.least_squares() or similar.least_squares()

    def given_noise(self, sd: float) -> LeastSquaresProblem:
        """With S the base's sum of squares over σ², prior rows included, curve = S (1 - r) / 2."""
        slab, layout, partialled = self.slab, self.layout, self.partialled
        if len(self.flat) < len(layout.base):
            row = np.zeros(len(slab.mean) + 1)
            row[[0, -1]] = sd * slab.least[0] * np.array([1, slab.mean[0]])
            partialled = PartialledDesign(self.columns.with_row(row), layout.base)
        own, starts = layout.columns, layout.edges[:-1]
        places = np.minimum(
            slab.first[own, None] + np.arange(slab.band.shape[1]), len(slab.mean) - 1
        )
        pulls = (slab.band[own] * slab.mean[places]).sum(axis=1) ** 2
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

    def log_base_density(self, log_variance: float) -> float:
        """The base model's posterior density of log σ²."""
        likelihood = self._base_spectrum.log_likelihood(np.array([[log_variance]]))
        return float(likelihood[0, 0] - self._log_base)

    @property
    def noise_step(self) -> float:
        """The spacing of log σ² at which the trapezoid rule is good to 1e-9 in every model."""
        return float(1 / np.sqrt(self.partialled.df / 2 + 8))

    def draw_noise_node(self, columns: Ints, rng: np.random.Generator) -> int:
        """Draw log σ² given one model, as a multiple of `noise_step`."""
        spectrum, _ = self._spectrum(columns)
        grid = self.noise_posterior(spectrum, 2)[0][0] / self.noise_step
        nodes = np.arange(np.floor(grid[0]), grid[-1] + 1)
        logs = spectrum.log_likelihood(nodes[None] * self.noise_step)[0]
        return int(nodes[np.argmax(logs + rng.gumbel(size=len(nodes)))])

    def likeliest_noise(self, columns: Ints) -> Floats:
        """The mode of log σ² in each model."""
        grid, logs = self.noise_posterior(self._spectrum(columns)[0], _NODES)
        return np.asarray(grid[np.arange(len(grid)), logs.argmax(axis=1)])

    def noise_posterior(self, spectrum: Spectrum, nodes: int) -> tuple[Floats, Floats]:
        """An even grid of log σ² over each model's posterior, and the log likelihood there."""
        if self.prior.noise_sd is not None:
            grid = np.full((len(spectrum.rss), 1), 2 * np.log(self.prior.noise_sd))
            return grid, spectrum.log_likelihood(grid)
        most = spectrum.rss + spectrum.squares.sum(axis=1)
        low = np.log(np.maximum(spectrum.rss, 1e-30 * most) / spectrum.df) - 5
        high = np.log(most / spectrum.df) + 2 + 3 * _NEGLIGIBLE / spectrum.df
        zooms = 2 + int(np.log10(spectrum.df) / 2)
        for _ in range(zooms):
            low, high = _narrow(spectrum.log_likelihood, low, high)
        grid = np.linspace(low, high, nodes * (1 + 2 * (spectrum.df < 12)), axis=1)
        return grid, spectrum.log_likelihood(grid)

    def seconds_per_model(self, k: float) -> float:
        return super().seconds_per_model(k) + 1e-5 + 3e-6 * k

    @property
    def stack_height(self) -> int:
        return max(len(self.columns.y), 4 * _NODES)

    def _spectrum(self, columns: Ints) -> tuple[Spectrum, tuple[Ints, Floats]]:
        """Also returns the columns with the flat ones first, and their QR factors."""
        columns = columns[:, np.argsort(self.slab.proper[columns[0]], kind="stable")]
        factor, flat = triangles(self.columns, columns), len(self.flat)
        design, y, proper = factor[:, flat:-1, flat:-1], factor[:, flat:-1, -1:], columns[:, flat:]
        left, values, _ = np.linalg.svd(design @ inverse_of(self.slab.root(proper)))
        along = left.mT @ (y - design @ self.slab.mean[proper][:, :, None])
        rss, df = factor[:, -1, -1] ** 2, self.columns.n - flat
        return Spectrum(values**2, along[:, :, 0] ** 2, rss, df), (columns, factor)

    def _log_marginal(self, spectrum: Spectrum) -> Floats:
        grid, logs = self.noise_posterior(spectrum, _NODES)
        step = grid[:, 1] - grid[:, 0] if grid.shape[1] > 1 else 1
        peak = logs.max(axis=1)
        return np.asarray(peak + np.log(np.exp(logs - peak[:, None]).sum(axis=1) * step))

    @cached_property
    def _base_spectrum(self) -> Spectrum:
        return self._spectrum(self.layout.base[None])[0]

    @cached_property
    def _log_base(self) -> float:
        return float(self._log_marginal(self._base_spectrum)[0])


def _narrow(
    log_density: Callable[[Floats], Floats], low: Floats, high: Floats
) -> tuple[Floats, Floats]:
    grid = np.linspace(low, high, 32, axis=1)
    logs = log_density(grid)
    matters = logs > logs.max(axis=1, keepdims=True) - _NEGLIGIBLE
    step = grid[:, 1] - grid[:, 0]
    return low + step * (matters.argmax(axis=1) - 1), high - step * (
        matters[:, ::-1].argmax(axis=1) - 1
    )


def _curve(total: float, k: int, x: Floats) -> Curve:
    return Curve(total / 2 * x / (1 + x), 0 * x, 0 * x)


def _one(k: int) -> float:
    return 1.0


def _zero(k: int) -> float:
    return 0.0
