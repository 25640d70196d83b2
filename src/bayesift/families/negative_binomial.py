"""Counts that vary more than their mean."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.data import ModelData
from bayesift.design.rows import Rows
from bayesift.errors import check_number
from bayesift.families.counts import beta_cdf, logistic_constant
from bayesift.families.glm import GLM
from bayesift.families.poisson import Poisson
from bayesift.kernels.derivatives import by_lanes, logistic
from bayesift.kernels.lanes import Lanes, spread
from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.glm.dispersion import Dispersion, DispersionMarginal
from bayesift.marginal.hyperparameter import Estimate
from bayesift.marginal.levels.likelihood import LevelLikelihood
from bayesift.marginal.sandwich import Sandwich
from bayesift.priors.g import ZellnerPrior, ZellnerSiow
from bayesift.priors.normal import Normal


@by_lanes
def _negative_binomial(
    y: Lanes, trials: Lanes, eta: Lanes, log_dispersion: float
) -> tuple[Lanes, Lanes, Lanes]:
    """y successes before 1 / dispersion failures, at the odds mean × dispersion."""
    return logistic(y, spread(math.exp(-log_dispersion)), eta + log_dispersion)


@dataclass(frozen=True)
class NegativeBinomial(GLM):
    """The variance is mean + dispersion × mean². R's theta is the dispersion's inverse.

    If it is None, each model integrates over it.
    """

    dispersion: float | None = None

    name = "negative-binomial"
    ratio = "rate ratio"
    has_dispersion = True
    derivatives = _negative_binomial
    has_heavy_tail = True

    def __post_init__(self) -> None:
        if self.dispersion is not None:
            check_number("dispersion", self.dispersion)

    @property
    def log_dispersion(self) -> float:
        return math.log(self.dispersion or 1)

    @property
    def _size(self) -> float:
        return 1 / (self.dispersion or 1)

    def laplace(self, data: ModelData, prior: ZellnerPrior | Normal) -> MarginalLikelihood:
        if self.dispersion is None:
            return DispersionMarginal(data, type(self), prior)
        return super().laplace(data, prior)

    def sandwich(self, data: ModelData) -> Sandwich:
        """An open dispersion is held at its mode in the reference model."""
        first = super().sandwich(data)
        if self.dispersion is not None:
            return first
        posterior = Dispersion(data, type(self), ZellnerSiow())
        mode = float(posterior.value(posterior.joint(first.reference.columns[None]).mode()))
        return type(self)(mode).sandwich_given(data, {"dispersion": mode})

    def level_likelihood(
        self, data: ModelData, rows: Rows, columns: Ints, reference: Ints
    ) -> LevelLikelihood:
        """An open dispersion is allowed for as a Poisson's over-dispersion is."""
        if self.dispersion is None:
            return Poisson().level_likelihood(data, rows, columns, reference)
        return super().level_likelihood(data, rows, columns, reference)

    def averaged_over(self, estimates: Mapping[str, Estimate]) -> "NegativeBinomial":
        if self.dispersion is not None:
            return self
        estimate = estimates["dispersion"]
        members = map(NegativeBinomial, estimate.nodes.tolist())
        return _Averaged(estimate.median, tuple(zip(estimate.weights, members, strict=True)))

    def variance(self, mean: Floats, trials: Floats) -> Floats:
        return mean + mean**2 / self._size

    def log_constant(self, y: Floats, trials: Floats) -> Floats:
        return np.asarray(logistic_constant(y, self._size) - np.log1p(y / self._size))

    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats:
        return beta_cdf(self._size, y + 1, self._size, mean)


@dataclass(frozen=True)
class _Averaged(NegativeBinomial):
    """A mixture over the dispersion. The median's `derivatives` serve to place nodes."""

    members: tuple[tuple[float, NegativeBinomial], ...] = ()

    def variance(self, mean: Floats, trials: Floats) -> Floats:
        return np.asarray(sum(w * own.variance(mean, trials) for w, own in self.members))

    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats:
        return np.asarray(sum(w * own.cdf(y, mean, trials) for w, own in self.members))

    def log_density(self, y: Floats, eta: Floats, trials: Floats) -> Floats:
        logs = (np.log(w) + own.log_density(y, eta, trials) for w, own in self.members)
        return np.asarray(reduce(np.logaddexp, logs))
