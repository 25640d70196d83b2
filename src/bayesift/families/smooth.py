"""Families whose likelihood is smooth and concave in η, served by Laplace's approximation."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import numpy as np
from scipy.special import chdtrc

from bayesift.arrays import Floats, Ints
from bayesift.design.data import ModelData
from bayesift.design.outcome import Outcome
from bayesift.design.rows import Rows
from bayesift.design.stacking import stacked
from bayesift.errors import BayesiftError
from bayesift.families.base import Family
from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.glm.clustered_sandwich import ClusteredGLMSandwich
from bayesift.marginal.glm.laplace import LaplaceMarginal
from bayesift.marginal.glm.likelihood import Distribution
from bayesift.marginal.glm.sandwich import GLMSandwich
from bayesift.marginal.levels.laplace import LaplaceLevels
from bayesift.marginal.levels.likelihood import LevelLikelihood
from bayesift.marginal.profile.laplace import ProfileMarginal
from bayesift.marginal.profile.likelihood import ProfileDistribution
from bayesift.marginal.profile.sandwich import ClusteredProfileSandwich, ProfileSandwich
from bayesift.marginal.sandwich import Sandwich
from bayesift.priors.base import Prior
from bayesift.priors.g import GPrior, ZellnerPrior
from bayesift.priors.normal import Normal

_WIDEST_OFFSET = 50
_MOST_CHECKED, _FALSE_ALARMS = 200, 0.05  # columns, and the chance that any of them fails


class SmoothFamily(Distribution, Family):
    is_discrete = True
    sandwiches: ClassVar[tuple[type[GLMSandwich], ...]] = GLMSandwich, ClusteredGLMSandwich

    def is_constant(self, rows: Rows) -> bool:
        return not np.ptp(rows.y)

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
                return family.laplace(stacked(data).adjusted(), prior)
        raise prior.unsuited_to(self.name)

    def laplace(self, data: ModelData, prior: ZellnerPrior | Normal) -> MarginalLikelihood:
        return LaplaceMarginal(data, self, prior)

    def sandwich(self, data: ModelData) -> Sandwich:
        self.check_rows(data)
        return self.sandwich_given(stacked(data), {})

    def sandwich_given(self, data: ModelData, parameters: dict[str, float]) -> Sandwich:
        """`parameters` are those of this family that were estimated for it."""
        return self.sandwiches[data.is_clustered](data, self, parameters)

    def level_likelihood(
        self, data: ModelData, rows: Rows, columns: Ints, reference: Ints
    ) -> LevelLikelihood:
        return LaplaceLevels(data, rows, columns, reference, self)

    def checks_variance(self, data: ModelData) -> bool:
        return self.overdispersion_remedy(data.require_rows().trials) is not None


class ProfileFamily(ProfileDistribution, SmoothFamily):
    """A subclass states how its nuisance parameters are maximised out, and how it predicts."""

    has_nuisance = has_baseline = True
    sandwiches: ClassVar[tuple[type[GLMSandwich], ...]] = ProfileSandwich, ClusteredProfileSandwich

    def check_response(self, outcome: Outcome, rows: Rows) -> None:
        self.check_roles(outcome)

    def laplace(self, data: ModelData, prior: ZellnerPrior | Normal) -> MarginalLikelihood:
        if not prior.has_flat_base:
            raise BayesiftError(f"The {self.name} family cannot take a prior on the intercept.")
        return ProfileMarginal(data, self, prior)

    def working_response(self, rows: Rows, eta: Floats | None) -> tuple[Floats, Floats]:
        eta = np.zeros(len(rows)) if eta is None else eta
        structure = self.structure(rows)
        score = self.derivatives(structure, eta + rows.offset)[1]
        information = self.information(rows, structure, eta + rows.offset) + 1e-8 * rows.weights
        return eta + score / information, information

    def terms_with_trends(
        self,
        data: ModelData,
        marginal: MarginalLikelihood,
        test: Callable[[Rows, Floats, Floats], Floats],
    ) -> list[str]:
        """Those whose effect is not proportional. From the rows, η and X, `test` gives each z."""
        assert isinstance(marginal, LaplaceMarginal)
        rows, layout = data.observed.require_rows(), marginal.layout
        columns = np.r_[layout.base, layout.columns]
        columns = (columns if len(columns) <= _MOST_CHECKED else marginal.pilot)[1:]
        if not len(columns):
            return []
        eta = marginal.fitter.pilot_eta + marginal.likelihood.rows.offset
        z = test(rows, eta, data.observed.partialled.columns.of_rows(rows.X, columns))
        order = np.argsort(-np.abs(z))
        failed = columns[order][chdtrc(1, z[order] ** 2) < _FALSE_ALARMS / len(columns)]
        return [*dict.fromkeys(data.encoding.terms[t].name for t in data.encoding.owners(failed))]

    def design_effect(self, data: ModelData, rows: Rows, eta: Floats) -> float:
        """The factor by which robust errors raise the variance of the nuisance parameters."""
        if data.errors == "normal":
            return 1.0
        _, score, information = self.derivatives(self.structure(rows), eta)
        if rows.cluster is not None:
            score = np.asarray(np.bincount(rows.cluster, score), dtype=float)
        elif data.outcome.weight_type == "frequency":
            score = score / np.sqrt(rows.given_weights)
        return max(float(score @ score / information.sum()), 1.0)
