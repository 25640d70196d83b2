"""Generalised linear models for counts, served by Laplace's approximation."""

from dataclasses import replace

import numpy as np

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.data import ModelData
from bayesift.design.leaks import near_leak_notes
from bayesift.design.outcome import Outcome
from bayesift.design.rows import Rows
from bayesift.design.separation import separation_notes
from bayesift.design.source import refuse
from bayesift.errors import BayesiftError
from bayesift.families.base import Family
from bayesift.families.glm_predictive import GLMPredictive
from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.blurred import Blurred, blurred_glm
from bayesift.marginal.glm.clustered_sandwich import ClusteredGLMSandwich
from bayesift.marginal.glm.laplace import LaplaceMarginal
from bayesift.marginal.glm.likelihood import RowDistribution
from bayesift.marginal.glm.sandwich import GLMSandwich
from bayesift.marginal.levels.laplace import LaplaceLevels
from bayesift.marginal.levels.likelihood import LevelLikelihood
from bayesift.marginal.sandwich import Sandwich
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.predictive import Predictive
from bayesift.priors.base import Prior
from bayesift.priors.g import GPrior, ZellnerPrior
from bayesift.priors.normal import Normal

LARGEST_COUNT = 9e15  # just under 2⁵³
_WIDEST_OFFSET = 50


class GLM(RowDistribution, Family):
    """A subclass states the distribution of one row, and gets the rest."""

    is_discrete = True
    support = "a whole number, 0 or more"  # completes "y must be ..."

    def outside_support(self, y: Floats, trials: Floats) -> Bools:
        return np.asarray((y < 0) | (y % 1 != 0))

    def is_constant(self, rows: Rows) -> bool:
        """Does the outcome lie wholly on an edge of its range?"""
        return not rows.y.any()

    def check_response(self, outcome: Outcome, rows: Rows) -> None:
        super().check_response(outcome, rows)
        need = f"{self.support}, for the {self.name} family"
        refuse(self.outside_support(rows.y, rows.trials), outcome.name, rows.y, rows.index, need)
        need = f"at most {LARGEST_COUNT:.0e}, beyond which whole numbers are rounded"
        for name, counts in (outcome.name, rows.y), ("trials", rows.trials):
            refuse(counts > LARGEST_COUNT, name, counts, rows.index, need)

    def check_rows(self, data: ModelData) -> None:
        rows = data.require_rows()
        if self.is_constant(rows):
            raise BayesiftError(
                f"The outcome {data.outcome.name!r} is constant, so there is nothing to explain."
            )
        if data.outcome.has("offset") and np.ptp(rows.offset) > _WIDEST_OFFSET:
            raise BayesiftError(
                f"The offset spans {np.ptp(rows.offset):,.0f} on the link scale. Is it an exposure "
                "whose log is meant? Write offset='log(name)'."
            )

    def marginal(self, data: ModelData, prior: Prior) -> MarginalLikelihood:
        self.check_rows(data)
        family = self
        if data.adjustment is not None:  # It already allows for parameters that are off.
            family = replace(family, **data.adjustment.parameters)  # type: ignore[type-var]
        match prior:
            case GPrior() if prior.mean != 0:
                raise BayesiftError(
                    "A g-prior's mean needs a Gaussian outcome. Use Normal(mean=...)."
                )
            case ZellnerPrior() | Normal(noise_sd=None):
                return family.laplace(data.adjusted(), prior)
        raise prior.unsuited_to(self.name)

    def laplace(self, data: ModelData, prior: ZellnerPrior | Normal) -> MarginalLikelihood:
        return LaplaceMarginal(data, self, prior)

    def sandwich(self, data: ModelData) -> Sandwich:
        self.check_rows(data)
        return self.sandwich_given(data, {})

    def sandwich_given(self, data: ModelData, parameters: dict[str, float]) -> Sandwich:
        """`parameters` are those of this family that were estimated for it."""
        kind = ClusteredGLMSandwich if data.is_clustered else GLMSandwich
        return kind(data, self, parameters)

    def level_likelihood(
        self, data: ModelData, rows: Rows, columns: Ints, reference: Ints
    ) -> LevelLikelihood:
        return LaplaceLevels(data, rows, columns, reference, self)

    def checks_variance(self, data: ModelData) -> bool:
        return self.overdispersion_remedy(data.require_rows().trials) is not None

    def working_response(self, rows: Rows, eta: Floats | None) -> tuple[Floats, Floats]:
        y, trials = rows.y, rows.trials
        eta = self.best_eta(y, trials, 0.25) if eta is None else eta + rows.offset
        score = self.derivatives(y, trials, eta, self.log_dispersion)[1]
        information = self.derivatives(self.mean(eta, trials), trials, eta, self.log_dispersion)[2]
        information = np.maximum(information, 1e-8)
        return eta - rows.offset + score / information, rows.weights * information

    def blurred(self, rows: Rows, eta: Floats, variance: Floats, noise: float) -> Blurred:
        return blurred_glm(self, rows, eta, variance, noise)

    def check_models(self, data: ModelData, prior: Prior, columns: Ints) -> list[str]:
        rows = data.require_rows()
        edge = self.edge(rows.y, rows.trials)
        notes = separation_notes(data.observed, np.r_[data.layout.base, columns], edge)
        return notes or near_leak_notes(data.observed, columns)

    def predictive(self, posterior: Mixture) -> Predictive:
        return GLMPredictive(posterior, self)
