"""The marginal likelihood of a generalised linear model.

The g-priors use the base model's information (Sabanés Bové and Held 2011), which no added column
can make collapse. So every model has a posterior mode, and separation is no special case.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy.special import chdtrc, softmax

from bayesift.arrays import Floats, Ints
from bayesift.design.data import ModelData
from bayesift.design.partialling import CentredDesign
from bayesift.kernels.laplace import (
    LOG_G,
    LOG_INTEGRAL,
    LOG_LIKELIHOOD,
    LOG_MAXIMUM,
    PASSES,
    PENALTY,
    TOLERANCE,
    GNodes,
)
from bayesift.marginal.base import (
    Linearisation,
    MarginalLikelihood,
    MixtureBlock,
    Models,
    Scores,
    as_models,
)
from bayesift.marginal.glm.correction import Corrector, GPosterior
from bayesift.marginal.glm.fitter import Fitter, g_nodes
from bayesift.marginal.glm.jeffreys import Jeffreys
from bayesift.marginal.glm.likelihood import Distribution, Likelihood
from bayesift.marginal.glm.pilot import (
    FLAT_VARIANCE,
    TIGHT,
    BaseFit,
    pilot_model,
    single_g,
)
from bayesift.marginal.glm.prior_rows import with_prior_rows
from bayesift.marginal.glm.surrogate import ENDLESS, WorkingMarginal, plausible_etas
from bayesift.marginal.global_g import GlobalG
from bayesift.marginal.least_squares import LeastSquaresProblem
from bayesift.marginal.slab import Slab
from bayesift.priors.base import Dimensions
from bayesift.priors.g import Criterion, EmpiricalBayes, Reference, ZellnerPrior, ZellnerSiow
from bayesift.priors.normal import Normal

_FEW_TERMS = 10  # for which all digits are worth their time
_MOST_BOUNDED = 100  # columns
_LARGEST_SCORE = 1e9


class LaplaceMarginal(MarginalLikelihood):
    prior: ZellnerPrior | Normal
    scores_any_widths = True
    least_residual_df = 0
    takes_informed_moves = True

    def __init__(
        self,
        data: ModelData,
        family: Distribution,
        prior: ZellnerPrior | Normal,
        like: "LaplaceMarginal | None" = None,
    ) -> None:
        """`like` differs only in a parameter of the family, and lends its pilot and columns."""
        rows = data.require_rows()
        layout = data.layout.without_overlap() if isinstance(prior, Normal) else data.layout
        self.layout, self.partialled, self.prior = layout, data.partialled, prior
        self.slab, self.columns = _slab_and_columns(data, prior)
        self.likelihood = family.likelihood(rows, self.columns)
        self.real = family.likelihood(data.real_rows, self.columns) if data.real_rows else None
        self.intercept_variance = data.intercept_variance
        self.base = base = BaseFit(self.likelihood, layout.base)
        self.pilot: Ints = like.pilot if like else pilot_model(base, layout)
        self.fitter: Fitter = self._fitter(like)
        n = self.likelihood.n if isinstance(prior, Criterion) else base.n
        self.dimensions = Dimensions(n, len(layout.base), len(layout.columns), ENDLESS)
        self.most_columns = data.partialled.df
        self.effective_n = family.effective_n(rows)
        self.tolerance = TOLERANCE if len(layout) > _FEW_TERMS else TIGHT
        self._nodes = self._nodes_up_to(0)
        if prior == EmpiricalBayes("global"):
            self.hyperparameter = GlobalG(self, partial(type(self), data, family))

    def _fitter(self, like: "LaplaceMarginal | None") -> Fitter:
        base = self.base
        prior = base.g_prior if self.slab is None else self._slab_prior
        eta = like.fitter.pilot_eta if like else base.mode(self.pilot, base.n)
        lender = like.fitter if like else None
        return Fitter(self.likelihood, base.base, prior, base.beta, eta, lender)

    def score_alike(self, columns: Ints) -> Scores:
        return self.scores_of(columns, self.results(columns))

    def results(self, columns: Ints) -> Floats:
        """Those of `kernels.laplace`."""
        return self.fitter.fit(columns, self.nodes(columns.shape[1]), self.tolerance).results

    def scores_of(self, columns: Ints, results: Floats) -> Scores:
        which, cost, zero = self.scoring
        k = (columns[:, len(self.layout.base) :] >= 0).sum(axis=1)
        log_bayes_factor = results[:, which] - zero - cost * k
        # The Wald statistic that the mode implies, which is what the rules for g know as the fit.
        g = np.exp(np.maximum(results[:, LOG_G], -30))
        wald = 2 * np.maximum(results[:, PENALTY], 0) * (1 + g) ** 2 / g
        return Scores(log_bayes_factor, self.explained(results[:, LOG_LIKELIHOOD]), wald / ENDLESS)

    @cached_property
    def scoring(self) -> tuple[int, float, float]:
        """A score is one of the results, less a cost for each column, less its zero."""
        which, cost = LOG_INTEGRAL, 0.0
        if isinstance(self.prior, Criterion):
            which, cost = LOG_LIKELIHOOD, self.prior.cost(self.dimensions)
        elif isinstance(self.prior, EmpiricalBayes):
            which = LOG_MAXIMUM
        return which, cost, float(self._zero[which])

    def block(self, columns: Ints, weights: Floats, atoms: Floats) -> MixtureBlock:
        """For each model and value of g, one normal, or draws where that is poor."""
        nodes, k = self.nodes(columns.shape[1]), columns.shape[1] - len(self.layout.base)
        g = GPosterior(nodes.log_g[k], nodes.log_weight[k], self._g_posterior(columns))
        tolerance = self.tolerance if len(columns) > 1 else TIGHT
        # A level on which the caller has put a prior is left alone.
        is_free = self.slab is None or (self.columns.intercept and self.columns.centred)
        real = self.real if is_free else None
        block = self._corrector(columns, real, tolerance).block(columns, weights, g, atoms)
        return block.with_wider_intercept(self.intercept_variance)

    def _corrector(self, columns: Ints, real: Likelihood | None, tolerance: float) -> Corrector:
        jeffreys = partial(self._jeffreys, columns)
        return Corrector(self.fitter, self._for_draws, jeffreys, self.base, real, tolerance)

    def shrinkage(self, columns: Ints) -> float | None:
        if self.slab is not None or isinstance(self.prior, Criterion):
            return None if self.slab is not None else 1.0
        log_g = self.nodes(len(columns)).log_g[len(columns) - len(self.layout.base)]
        return float(self._g_posterior(columns[None])[0] @ (1 / (1 + np.exp(-log_g))))

    def log_base_marginal(self) -> float:
        return float(self.log_marginals(self._zero[None])[0])

    def log_marginals(self, results: Floats) -> Floats:
        """With all constants. Under an information criterion, the prior is the flat one."""
        which = LOG_MAXIMUM if isinstance(self.prior, EmpiricalBayes) else LOG_INTEGRAL
        return np.asarray(results[:, which] + self.likelihood.constant + self._log_base_volume)

    @cached_property
    def _log_base_volume(self) -> float:
        base, flat, scale = self.layout.base, self._flat_base, self.likelihood.scale
        volume = (np.log(2 * np.pi) / 2 - np.log(scale[flat])).sum()
        if self.slab is not None:
            proper = np.setdiff1d(base, flat)
            volume += np.log(self.slab.diagonal[proper] / scale[proper]).sum()
        return float(volume)

    def classical(self, models: Ints, r2: Floats) -> tuple[Floats, Floats, Floats]:
        """In place of F, the likelihood ratio statistic for each column."""
        base, k = self._base_results[LOG_LIKELIHOOD], self.layout.widths_of(models)
        ratio = np.zeros(len(models))
        for rows, columns in self.by_width(models, padded=True):
            ratio[rows] = 2 * np.maximum(self.maximum(columns) - base, 0)
        return (
            self.explained(base + ratio / 2),
            ratio / k,
            np.asarray(chdtrc(k, ratio), dtype=float),
        )

    def maximum(self, columns: Ints) -> Floats:
        """The largest log likelihood of each model, without the constant."""
        nodes = single_g(columns.shape[1], self._flat_g)
        return self._flat_fitter.fit(columns, nodes, 1e-3).results[:, LOG_LIKELIHOOD]

    def bounds_without(self) -> Floats:
        return self.bounds_from(lambda columns: self.maximum(columns) - self._zero[LOG_LIKELIHOOD])

    def bounds_from(self, maximum_gain: Callable[[Ints], Floats]) -> Floats:
        """No such model fits better than that of all the other terms, whatever the prior."""
        layout, bounds = self.layout, super().bounds_without()
        if len(layout.columns) > min(self.most_columns, _MOST_BOUNDED):
            return bounds
        if self.slab is not None and self.slab.proper[layout.base].any():
            return bounds  # The base model may pay for its intercept, where others do not.
        terms = np.arange(len(layout))
        for rows, columns in self.by_width(
            as_models(np.delete(terms, t) for t in terms), padded=True
        ):
            gain = maximum_gain(columns)
            # A better fit can leave each flat coefficient many times more room.
            bounds[rows] = np.where(gain > -np.inf, gain + 3 * len(layout.base), np.inf)
        return bounds

    def approximation(self) -> LeastSquaresProblem:
        return self._least_squares(self.fitter.pilot_eta[None], self.base.n).approximation()

    def linearisation(self) -> Linearisation:
        return Linearisation(self.likelihood, self.base.eta)

    def surrogate(self, models: Models) -> MarginalLikelihood:
        [(_, columns)] = self.by_width(models, padded=True)
        fits = self.fitter.fit(columns, self.nodes(columns.shape[1]), TOLERANCE, keep_modes=True)
        g = self.base.n if self.slab else np.exp(fits.results[:, LOG_G].mean())
        etas = plausible_etas(self.likelihood, columns, fits.modes)
        return self._least_squares(etas, np.clip(g, self.base.n, 100 * self.base.n))

    def _least_squares(self, etas: Floats, g: float) -> MarginalLikelihood:
        prior = self.prior if isinstance(self.prior, ZellnerPrior) else ZellnerSiow()
        working = self.base.working_design(etas, g)
        return WorkingMarginal(working, self.layout, prior, self.dimensions)

    def seconds_per_model(self, k: float) -> float:
        size = k + len(self.layout.base)
        one_pass = 5e-7 + len(self.likelihood.rows) * (2e-9 + 3e-11 * size**2) + 3e-10 * size**3
        return 1e-6 + self._passes * one_pass

    @property
    def score_offset(self) -> float:
        return float(self._zero[LOG_LIKELIHOOD] - self._base_results[LOG_LIKELIHOOD])

    @property
    def origin(self) -> Floats:
        return np.zeros(len(self.columns.centre))

    @property
    def stack_height(self) -> int:
        return 16

    def nodes(self, size: int) -> GNodes:
        """For models of up to that many coefficients. A table that is outgrown is made anew."""
        nodes, k = self._nodes, size - len(self.layout.base)
        if len(nodes.length) <= k:
            nodes = self._nodes = self._nodes_up_to(min(2 * k, len(self.layout.columns)))
        return nodes

    def _nodes_up_to(self, columns: int) -> GNodes:
        if isinstance(self.prior, Normal):
            return single_g(columns, 1.0)
        if isinstance(self.prior, Criterion):
            return single_g(columns, self._flat_g)
        rules = [self.prior.quadrature(self.dimensions, k) for k in range(1, columns + 1)]
        return g_nodes([(np.zeros(1), np.zeros(1)), *rules])

    def _g_posterior(self, columns: Ints) -> Floats:
        nodes = self.nodes(columns.shape[1])
        if nodes.length.max() == 1:
            return np.eye(1, nodes.log_g.shape[1]).repeat(len(columns), axis=0)
        log_mass = self.fitter.fit(columns, nodes, self.tolerance, keep_modes=True).modes.log_mass
        if isinstance(self.prior, EmpiricalBayes):
            return np.asarray(np.eye(log_mass.shape[1])[log_mass.argmax(axis=1)])
        return np.asarray(softmax(log_mass, axis=1))

    def _slab_prior(self, coefficients: Ints, X: Floats) -> tuple[Floats, Floats]:
        assert self.slab is not None
        scale, k0 = self.likelihood.scale[coefficients], len(self.layout.base)
        root = self.slab.root(coefficients[None])[0] / scale
        precision = root.T @ root
        precision[:k0, :k0] += self.base.flat_precision
        return precision, self.slab.mean[coefficients] * scale

    @property
    def _flat_g(self) -> float:
        return FLAT_VARIANCE * float(self.base.information.sum())

    @cached_property
    def _flat_fitter(self) -> Fitter:
        return self.fitter if self.slab is None else self.base.fitter(self.fitter.pilot_eta)

    @cached_property
    def _for_draws(self) -> Fitter:
        family = self.likelihood.family
        if not family.has_edge or (self.real is None and not family.has_heavy_tail):
            return self.fitter
        return with_prior_rows(self.fitter, self.real or self.likelihood, self.pilot)

    def _jeffreys(self, columns: Ints) -> Jeffreys | None:
        if isinstance(self.prior, Reference) and columns.shape[1] > len(self.layout.base):
            [model] = columns  # This prior cannot weigh several.
            return Jeffreys(
                self._for_draws, self.real or self.likelihood, model, model, self._flat_g
            )
        return self._base_jeffreys

    @cached_property
    def _base_jeffreys(self) -> Jeffreys | None:
        """An intercept alone needs none: an outcome that varies bounds it."""
        if len(self.layout.base) == int(self.columns.intercept):
            return None
        real = self.real or self.likelihood
        return Jeffreys(self._for_draws, real, self._flat_base, self.pilot, self.base.n)

    @property
    def _flat_base(self) -> Ints:
        base = self.layout.base
        return base if self.slab is None else base[~self.slab.proper[base]]

    @cached_property
    def _passes(self) -> float:
        """Over the rows, for a likely model: about 2, or several times that near separation."""
        fits = self.fitter.fit(self.pilot[None], self.nodes(len(self.pilot)), self.tolerance)
        return max(float(fits.results[0, PASSES]), 1.5)

    @cached_property
    def _base_results(self) -> Floats:
        return np.asarray(self.fitter.fit(self.layout.base[None], self._nodes, TIGHT).results[0])

    @cached_property
    def _zero(self) -> Floats:
        """The results that score 0: the base model's, unless huge counts put it far behind."""
        pilot = self.likelihood.derivatives(self.fitter.pilot_eta)[0].sum()
        return np.asarray(np.maximum(self._base_results, pilot - _LARGEST_SCORE))

    def explained(self, log_likelihood: Floats) -> Floats:
        """The share of the base model's deviance."""
        gain = log_likelihood - self._base_results[LOG_LIKELIHOOD]
        most = max(self.likelihood.saturated - self._base_results[LOG_LIKELIHOOD], 1e-300)
        return np.where(gain > -np.inf, np.minimum(gain / most, 1), np.nan)


def _slab_and_columns(
    data: ModelData, prior: ZellnerPrior | Normal
) -> tuple[Slab | None, CentredDesign]:
    columns = data.partialled.columns
    if not isinstance(prior, Normal):
        return None, columns
    slab = Slab.of(prior, data.encoding, data.layout, columns, 1.0)
    if slab.proper[data.layout.base].any():  # The intercept's prior is about x = 0.
        columns = CentredDesign(columns.products, intercept=True, centred=False)
    return slab, columns
