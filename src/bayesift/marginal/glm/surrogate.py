"""A least-squares problem whose Bayes factors are near a generalised linear model's.

It is a Newton step from likely models, with the prior's curvature added to each row's.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.layout import TermLayout
from bayesift.design.partialling import PartialledDesign
from bayesift.kernels.laplace import Modes
from bayesift.marginal.base import MixtureBlock
from bayesift.marginal.curves import CurveBuilder
from bayesift.marginal.g_priors import GPriorMarginal
from bayesift.marginal.glm.likelihood import Likelihood
from bayesift.priors.base import Dimensions
from bayesift.priors.g import Shrinkage, ZellnerPrior

ENDLESS = 1e18
"""The degrees of freedom of a family that has no noise variance to estimate."""

_CELLS = 500_000


@dataclass(frozen=True)
class _KnownVariance(ZellnerPrior):
    """A prior's Bayes factors when the noise variance is 1: functions of the Wald statistic."""

    prior: ZellnerPrior
    dimensions: Dimensions
    total: float  # the base model's residual sum of squares

    def gain(self, dimensions: Dimensions, x: Floats) -> Floats:
        return self.total * x / (1 + x) / 2

    def noise_df(self, dimensions: Dimensions, k: int) -> float:
        return ENDLESS

    def shrinkage(self, dimensions: Dimensions, k: int, x: Floats) -> Shrinkage:
        return self.prior.shrinkage(self.dimensions, k, 2 * self.gain(dimensions, x) / ENDLESS)


class WorkingMarginal(GPriorMarginal):
    """Of a working response, whose noise has the variance 1."""

    def __init__(
        self,
        working: PartialledDesign,
        layout: TermLayout,
        prior: ZellnerPrior,
        dimensions: Dimensions,
        intercept_variance: float = 0.0,
        doubt: float = 1.0,
    ) -> None:
        """`doubt` is a factor on the posterior's variances."""
        known = _KnownVariance(prior, dimensions, working.rss)
        super().__init__(layout, working, known, len(layout.columns))
        self.intercept_variance, self.doubt = intercept_variance, doubt

    def block(self, columns: Ints, weights: Floats, atoms: Floats) -> MixtureBlock:
        block = super().block(columns, weights, atoms)
        block = block._replace(noise=np.full(len(block.fit), self.doubt), df=np.inf)
        return block.with_wider_intercept(self.intercept_variance)

    def tabulator(self, least_r: float) -> CurveBuilder:
        return replace(super().tabulator(least_r), known_noise=self.doubt / self.partialled.rss)


def plausible_etas(likelihood: Likelihood, columns: Ints, modes: Modes) -> Floats:
    """Draws of η from the normal approximations of some models, of shape (draws, rows).

    Near separation the curvature varies much within the posterior, and its average over these
    gives several times as many good proposals as its value at the mode.
    """
    rng, etas = np.random.default_rng(0), []
    pairs = int(np.clip(_CELLS / len(likelihood.rows), 2, 64) / len(columns)) + 1
    for own, beta, factor in zip(columns, modes.beta, modes.factor, strict=True):
        size, X = (own >= 0).sum(), likelihood.design(own[own >= 0])
        noise = np.linalg.solve(factor[:size, :size], rng.standard_normal((size, pairs))).T @ X
        noise = noise.clip(-3, 3)  # A normal tail can reach where the likelihood overflows.
        etas += [beta[:size] @ X + noise, beta[:size] @ X - noise]
    return np.vstack(etas)
