"""Global empirical Bayes: one g for all models, the one under which the data are likeliest."""

from collections.abc import Callable

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.hyperparameter import Hyperparameter, JointDensity
from bayesift.priors.g import GPrior, penalty_given_g


class GlobalG(Hyperparameter[MarginalLikelihood]):
    integrated = False
    step = 0.5

    def __init__(
        self, marginal: MarginalLikelihood, under: Callable[[GPrior], MarginalLikelihood]
    ) -> None:
        self.marginal, self.under = marginal, under
        self.start = float(np.log(marginal.dimensions.n))

    def given(self, t: float) -> MarginalLikelihood:
        return self.under(GPrior(np.exp(t)))

    def joint(self, columns: Ints) -> JointDensity:
        dimensions, fit = self.marginal.dimensions, self.marginal.score_alike(columns).fit
        k = columns.shape[1] - dimensions.k0

        def log_density(t: Floats) -> Floats:
            return penalty_given_g(dimensions, k, fit, np.logaddexp(0, t))

        return JointDensity(log_density, np.full(len(fit), -14.0), np.full(len(fit), 60.0))

    def notes(self, t: float) -> tuple[str, ...]:
        if np.exp(t) > 1e-5:
            return (f"Global empirical Bayes chose g = {np.exp(t):.4g}.",)
        return (
            "Global empirical Bayes chose g = 0: it sees no effects at all, so the inclusion "
            "probabilities are just the prior's.",
        )
