"""Normal noise around η, for which the cross-products of the rows are sufficient."""

from dataclasses import dataclass

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.baselines import Baseline
from bayesift.design.data import ModelData
from bayesift.design.leaks import check_leaks, check_varies, check_varies_within_levels
from bayesift.design.rows import Rows
from bayesift.families.base import Family
from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.blurred import Blurred, blurred_gaussian
from bayesift.marginal.clustered_sandwich import ClusteredGaussianSandwich
from bayesift.marginal.conjugate import ConjugateMarginal
from bayesift.marginal.g_priors import GPriorMarginal
from bayesift.marginal.gaussian_sandwich import GaussianSandwich
from bayesift.marginal.levels.likelihood import GaussianLevels, LevelLikelihood
from bayesift.marginal.normal import NormalMarginal
from bayesift.marginal.sandwich import Sandwich
from bayesift.marginal.shifted import ShiftedGPriorMarginal
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.noise import NoiseVariance
from bayesift.posterior.predictive import Eta, Predictive
from bayesift.priors.base import Prior
from bayesift.priors.g import GPrior, ZellnerPrior
from bayesift.priors.normal import Normal, NormalInverseGamma

_FAR = 3.0  # predictive sds


@dataclass(frozen=True)
class Gaussian(Family):
    """Normal noise around η."""

    name = "gaussian"
    needs_rows = False
    adds_noise = True
    default_weight_type = "precision"

    def marginal(self, data: ModelData, prior: Prior) -> MarginalLikelihood:
        if not data.partialled.columns.has_gram_matrix:
            data.require_rows()
        if not prior.has_proper_noise:
            check_varies(data)
        if data.adjustment is not None:
            prior.check_takes_robust_errors()
        observed, data = data.observed.partialled.columns, data.adjusted()
        match prior:
            case Normal():
                return NormalMarginal(data.encoding, data.layout, data.partialled, prior, observed)
            case NormalInverseGamma():
                return ConjugateMarginal(data, prior)
            case GPrior() if prior.mean != 0:
                return ShiftedGPriorMarginal(data, prior)
            case ZellnerPrior():
                return GPriorMarginal(data.layout, data.partialled, prior, len(data.layout.columns))
        raise prior.unsuited_to(self.name)

    def sandwich(self, data: ModelData) -> Sandwich:
        kind = ClusteredGaussianSandwich if data.is_clustered else GaussianSandwich
        return kind(data)

    def checks_variance(self, data: ModelData) -> bool:
        return True

    def check_rows(self, data: ModelData) -> None:
        check_varies(data)
        check_varies_within_levels(data)

    def level_likelihood(
        self, data: ModelData, rows: Rows, columns: Ints, reference: Ints
    ) -> LevelLikelihood:
        return GaussianLevels(data, rows, columns)

    def blurred(self, rows: Rows, eta: Floats, variance: Floats, noise: float) -> Blurred:
        return blurred_gaussian(rows, eta, variance, noise)

    def check_models(self, data: ModelData, prior: Prior, columns: Ints) -> list[str]:
        return [] if prior.has_proper_noise else check_leaks(data, columns)

    def predictive(self, posterior: Mixture, baseline: Baseline | None = None) -> Predictive:
        return GaussianPredictive(posterior)

    def noise_variance(self, posterior: Mixture) -> NoiseVariance:
        [block] = posterior.blocks
        return NoiseVariance(block.weight, block.noise, block.df)


class GaussianPredictive(Predictive):
    is_linear = True

    def __init__(self, posterior: Mixture) -> None:
        self.eta = Eta(posterior)

    def mean(self, rows: Rows) -> Floats:
        return self.eta.mean(rows)

    def interval(self, rows: Rows, tails: Floats, noisy: bool) -> Floats:
        eta = self.eta(rows, 1 / rows.weights if noisy else 0, tails)
        return np.column_stack([eta.mean, np.sqrt(eta.variance), eta.quantiles])

    def log_score(self, rows: Rows) -> Floats:
        noise, residuals = 1 / rows.weights + rows.doubt, rows.y - rows.offset
        usual = self.eta.without_dust.linear(rows.X, noise, density_at=residuals)
        scores = usual.log_density
        # Far out in a tail, even the lightest models may hold most of the density.
        if (far := ~((residuals - usual.mean) ** 2 < _FAR**2 * usual.variance)).any():
            whole = self.eta.posterior.linear(rows.X[far], noise[far], density_at=residuals[far])
            scores[far] = whole.log_density
        return scores

    def mean_given(self, eta: Floats, rows: Rows) -> Floats:
        return eta
