"""A least-squares problem whose Bayes factors are near a generalised linear model's.

It is a Newton step from the pilot fit, with the prior's curvature added to each row's.
"""

from dataclasses import dataclass

from bayesift.arrays import Floats
from bayesift.design.layout import TermLayout
from bayesift.marginal.g_priors import GPriorMarginal
from bayesift.marginal.glm.pilot import BaseFit
from bayesift.priors.base import Dimensions
from bayesift.priors.g import Shrinkage, ZellnerPrior

ENDLESS = 1e18
"""The degrees of freedom of a family that has no noise variance to estimate."""


@dataclass(frozen=True)
class _KnownVariance(ZellnerPrior):
    """A prior's Bayes factors when the noise variance is 1: functions of the Wald statistic."""

    prior: ZellnerPrior
    dimensions: Dimensions
    total: float  # the base model's residual sum of squares

    def gain(self, dimensions: Dimensions, x: Floats) -> Floats:
        return self.total * x / (1 + x) / 2

    def shrinkage(self, dimensions: Dimensions, k: int, x: Floats) -> Shrinkage:
        return self.prior.shrinkage(self.dimensions, k, 2 * self.gain(dimensions, x) / ENDLESS)


def least_squares_surrogate(
    base: BaseFit, eta: Floats, layout: TermLayout, prior: ZellnerPrior, dimensions: Dimensions
) -> GPriorMarginal:
    working = base.working_design(eta)
    known = _KnownVariance(prior, dimensions, working.rss)
    return GPriorMarginal(layout, working, known, len(layout.columns))
