"""Families with a dispersion, over which each model integrates unless it is given."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.data import ModelData
from bayesift.design.rows import Rows
from bayesift.errors import check_number
from bayesift.families.glm import GLM
from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.glm.dispersion import Dispersion, DispersionMarginal
from bayesift.marginal.hyperparameter import Estimate
from bayesift.marginal.levels.likelihood import LevelLikelihood
from bayesift.marginal.sandwich import Sandwich
from bayesift.priors.g import ZellnerPrior, ZellnerSiow
from bayesift.priors.normal import Normal


@dataclass(frozen=True)
class Dispersed(GLM):
    dispersion: float | None = None

    has_dispersion = True

    def __post_init__(self) -> None:
        if self.dispersion is not None:
            check_number("dispersion", self.dispersion)

    @abstractmethod
    def least_dispersed(self, rows: Rows) -> GLM:
        """A family that varies less than these rows do."""

    @abstractmethod
    def mixture(self, median: float, members: "Members") -> "Dispersed": ...

    @property
    def log_dispersion(self) -> float:
        return math.log(self.dispersion or 1)

    @property
    def shape(self) -> float:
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
            family = self.least_dispersed(data.require_rows())
            return family.level_likelihood(data, rows, columns, reference)
        return super().level_likelihood(data, rows, columns, reference)

    def averaged_over(self, estimates: Mapping[str, Estimate]) -> "Dispersed":
        if self.dispersion is not None:
            return self
        estimate = estimates["dispersion"]
        members = map(type(self), estimate.nodes.tolist())
        return self.mixture(estimate.median, tuple(zip(estimate.weights, members, strict=True)))


Members = tuple[tuple[float, Dispersed], ...]


@dataclass(frozen=True)
class DispersionMixture(Dispersed):
    """A mixture over the dispersion. The median's `derivatives` serve to place nodes."""

    members: Members = ()

    def variance(self, mean: Floats, trials: Floats) -> Floats:
        return np.asarray(sum(w * own.variance(mean, trials) for w, own in self.members))

    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats:
        return np.asarray(sum(w * own.cdf(y, mean, trials) for w, own in self.members))

    def log_density(self, y: Floats, eta: Floats, trials: Floats) -> Floats:
        logs = np.array([np.log(w) + own.log_density(y, eta, trials) for w, own in self.members])
        peak = logs.max(axis=0)
        logs -= np.maximum(peak, -1e300)
        return np.asarray(peak + np.log(np.exp(logs.clip(-600, out=logs), out=logs).sum(axis=0)))
