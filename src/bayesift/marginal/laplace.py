"""Evidence for binary and count outcomes, by Laplace's approximation.

Under a g-prior (Li and Clyde 2018), with J the information of the base columns and Q the Wald
statistic of the others:

    log BF = Δ log likelihood − ½ log(|J| / |J₀|)
             + log ∫ (1 + g)^(−k/2) exp(−Q / (2 (1 + g))) π(g) dg

The integral is the Gaussian one with endless degrees of freedom. Near separation Q and J collapse,
which would reward it. So in a separable design the likelihood ratio statistic takes Q's place and J
is left out, which gives the Bayes factor of that statistic alone.
"""

from functools import cached_property, partial

import numpy as np
from scipy.special import chdtrc

from bayesift.arrays import Floats, Ints, inverse_of
from bayesift.design.data import ModelData
from bayesift.design.partialling import CentredDesign
from bayesift.kernels.curves import BayesFactorCurves
from bayesift.kernels.newton import Fits
from bayesift.marginal.base import MarginalLikelihood, MixtureBlock, Scores, stratify
from bayesift.marginal.curves import Curve, CurveBuilder, read_curve
from bayesift.marginal.g_priors import GPriorMarginal, shrinkage_of
from bayesift.marginal.global_g import GlobalG
from bayesift.marginal.groundwork import lay_groundwork, working_residuals
from bayesift.marginal.least_squares import LeastSquaresProblem
from bayesift.marginal.likelihood import Likelihood, RowDistribution
from bayesift.marginal.slab import Slab
from bayesift.priors.base import Dimensions
from bayesift.priors.g import Criterion, EmpiricalBayes, Shrinkage, ZellnerPrior, ZellnerSiow
from bayesift.priors.normal import Normal

_ENDLESS = 1e18


class LaplaceMarginal(MarginalLikelihood):
    prior: ZellnerPrior | Normal
    scores_any_widths = True
    _curves: BayesFactorCurves | None = None

    least_residual_df = 0

    def __init__(
        self, data: ModelData, family: RowDistribution, prior: ZellnerPrior | Normal
    ) -> None:
        encoding, layout, partialled, rows = data.encoding, data.layout, data.partialled, data.rows
        assert rows is not None
        self.layout, self.partialled, self.prior = layout, partialled, prior
        self.columns = columns = partialled.columns
        self.slab = (
            Slab.of(prior, encoding, layout, columns, 1.0) if isinstance(prior, Normal) else None
        )
        if self.slab is not None and self.slab.proper[layout.base].any():
            self.columns = CentredDesign(columns.products, intercept=True, centred=False)
        squares = self.columns.squares[:-1]
        likelihood = Likelihood(
            family,
            rows.X,
            columns.intercept,
            self.columns.centre,
            np.sqrt(np.where(squares > 0, squares / columns.products.weight, 1)),
            rows.y,
            rows.weights,
            rows.trials,
            rows.offset,
        )
        self.ground = lay_groundwork(likelihood, layout, partialled, proper=self.slab is not None)
        self.likelihood, self.notes, self.warnings = (
            self.ground.likelihood,
            self.ground.notes,
            self.ground.warnings,
        )
        if family.estimates_dispersion:
            self.estimates = {"dispersion": float(np.exp(self.likelihood.family.log_dispersion))}
        observations = float(rows.trials.sum())
        self.dimensions = Dimensions(observations, len(layout.base), len(layout.columns), _ENDLESS)
        self.most_columns = partialled.df - family.estimates_dispersion
        self.effective_n = min(
            observations - len(layout.base) + 1, family.effective_n(rows.y, likelihood.trials)
        )
        self._base_fit = self._fit(layout.base[None])
        if prior == EmpiricalBayes("global"):
            under = partial(LaplaceMarginal, data, family)
            self.hyperparameter = GlobalG(self, under)

    def score_alike(self, columns: Ints) -> Scores:
        fits = self._fit(columns)
        found = fits.value > -np.inf
        fits.factor[~found], fits.beta[~found] = np.eye(columns.shape[1]), 0
        x, (log_base, at_base) = self._statistic(fits), self._base_values
        logs = self._log_marginal(columns, fits) - log_base
        if isinstance(self.prior, ZellnerPrior):
            k = (columns[:, self.dimensions.k0 :] >= 0).sum(axis=1)
            logs += read_curve(self._penalties(self.prior, int(k.max())), k, x * _ENDLESS)
        gain = self._log_likelihood(columns, fits) - at_base
        return Scores(logs, np.where(found, 2 * gain / self._null_deviance, np.nan), x)

    def _penalties(self, prior: ZellnerPrior, columns: int) -> BayesFactorCurves:
        """The integral over g as a table in Q, which is remade whole if it is outgrown."""
        curves = self._curves
        if curves is None or len(curves.by_size) - 2 < columns:

            def curve(k: int, q: Floats) -> Curve:
                return Curve(
                    prior.shrinkage(self.dimensions, k, q / _ENDLESS).penalty, 0 * q, 0 * q
                )

            largest_q = 1e3 * (self._null_deviance + 1)
            tabulator = CurveBuilder(curve, lambda k: 1 / k, lambda k: 0.0, 1 / largest_q)
            curves = self._curves = tabulator.up_to(min(2 * columns + 8, len(self.layout.columns)))
        return curves

    def block(self, columns: Ints, weights: Floats, atoms: Floats) -> MixtureBlock:
        fits = self._fit(columns)
        posterior = self._shrinkage(columns, self._statistic(fits))
        fit, place, share = stratify(posterior.weights, atoms)
        root = inverse_of(fits.factor) / self.likelihood.scale[columns][:, :, None]
        theta, s = np.einsum("mij,mj->mi", fits.factor, fits.beta), 1 - posterior.shrunk[fit, place]
        return MixtureBlock(
            columns, root, theta, fit, weights[fit] * share, s, np.ones(len(fit)), np.inf
        )

    def log_base_marginal(self) -> float:
        base, fits, likelihood = self.layout.base, self._base_fit, self.likelihood
        constant = likelihood.value_at(likelihood.eta(base, fits.beta[0])) - self._log_likelihood(
            base[None], fits
        )
        flat = base if self.slab is None else base[~self.slab.proper[base]]
        volume = (np.log(2 * np.pi) / 2 - np.log(likelihood.scale[flat])).sum()
        laplace = self._log_marginal(base[None], fits, occam=True)
        return float((laplace + constant)[0] + volume)

    def test(self, r2: Floats, k: Ints) -> tuple[Floats, Floats]:
        """The likelihood ratio statistic for each column, and its p value."""
        ratio = np.maximum(r2 * self._null_deviance, 0)
        return ratio / k, chdtrc(k, ratio)

    def approximation(self) -> LeastSquaresProblem:
        layout = self.layout
        working = working_residuals(self.likelihood, self.ground.eta, layout.base)
        return GPriorMarginal(layout, working, ZellnerSiow(), len(layout.columns)).least_squares()

    def seconds_per_model(self, k: float) -> float:
        size = k + len(self.layout.base)
        return 5e-6 + len(self.likelihood.y) * (9e-9 + 1e-10 * size**2)

    @property
    def origin(self) -> Floats:
        return np.zeros(len(self.columns.centre))

    @property
    def stack_height(self) -> int:
        return max(256, len(self.likelihood.y) // 8)

    def _fit(self, columns: Ints) -> Fits:
        prior = None
        if self.slab is not None:
            root, centre = self._prior(self.slab, columns)
            prior = root.mT @ root, centre
        return self.likelihood.fit(columns, self.ground.eta, prior)

    def _prior(self, slab: Slab, columns: Ints) -> tuple[Floats, Floats]:
        """The root of the precision, and the mean, for the scaled columns."""
        scale, real = self.likelihood.scale[columns], columns >= 0
        root = slab.root(columns * real) * real[:, :, None] * (real / scale)[:, None, :]
        return root, slab.mean[columns] * scale * real

    def _log_likelihood(self, columns: Ints, fits: Fits) -> Floats:
        if self.slab is None:
            return fits.value
        root, centre = self._prior(self.slab, columns)
        return np.asarray(
            fits.value + (np.einsum("mij,mj->mi", root, fits.beta - centre) ** 2).sum(axis=1) / 2
        )

    def _log_marginal(self, columns: Ints, fits: Fits, occam: bool = False) -> Floats:
        """Without the integral over g, and without what all models share."""
        log_roots = np.log(np.diagonal(fits.factor, axis1=1, axis2=2))
        if self.slab is not None:
            proper = self.slab.proper[columns] & (columns >= 0)
            precisions = np.where(
                proper, self.slab.diagonal[columns] / self.likelihood.scale[columns], 1
            )
            return np.asarray(fits.value + (np.log(precisions) - log_roots).sum(axis=1))
        counted = occam or not (isinstance(self.prior, Criterion) or self.ground.separable)
        return np.asarray(fits.value - counted * log_roots[:, : self.dimensions.k0].sum(axis=1))

    def _statistic(self, fits: Fits) -> Floats:
        """Q, as the x of a g-prior."""
        if self.ground.separable:
            return np.asarray(2 * np.maximum(fits.value - self._base_fit.value, 0) / _ENDLESS)
        theta = np.einsum("mij,mj->mi", fits.factor, fits.beta)
        return np.asarray((theta[:, self.dimensions.k0 :] ** 2).sum(axis=1) / _ENDLESS)

    def _shrinkage(self, columns: Ints, x: Floats) -> Shrinkage:
        if isinstance(self.prior, Normal):
            return Shrinkage.none(len(x))
        return shrinkage_of(self.prior, self.dimensions, columns.shape[1] - self.dimensions.k0, x)

    @cached_property
    def _base_values(self) -> tuple[float, float]:
        base = self.layout.base[None], self._base_fit
        return float(self._log_marginal(*base)[0]), float(self._log_likelihood(*base)[0])

    @cached_property
    def _null_deviance(self) -> float:
        return max(2 * (self.likelihood.saturated - self._base_values[1]), 1e-300)
