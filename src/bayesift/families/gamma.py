"""Positive amounts whose spread is in proportion to their mean, such as costs."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import gammainc

from bayesift.arrays import Bools, Floats
from bayesift.design.outcome import Outcome
from bayesift.design.rows import Rows
from bayesift.design.source import refuse
from bayesift.errors import BayesiftError
from bayesift.families.counts import log_poisson_peak
from bayesift.families.dispersed import Dispersed, DispersionMixture, Members
from bayesift.families.glm import GLM
from bayesift.kernels.derivatives import by_lanes
from bayesift.kernels.elementary import exp, exp_remainder, log
from bayesift.kernels.lanes import Lanes, maximum


@by_lanes
def _gamma(
    y: Lanes, trials: Lanes, eta: Lanes, log_dispersion: float
) -> tuple[Lanes, Lanes, Lanes]:
    """Less the value at the peak, where η = log y."""
    shape, gap = math.exp(-log_dispersion), log(maximum(y, 1e-300)) - eta
    remainder = exp_remainder(gap)
    return 0 - shape * remainder, shape * (gap + remainder), shape * exp(gap)


@dataclass(frozen=True)
class Gamma(Dispersed):
    """η is the log of the mean, and the variance is dispersion × mean².

    If the dispersion is None, each model integrates over it.
    """

    name = "gamma"
    ratio = "mean ratio"
    is_discrete = False
    has_edge = False
    support = "above 0"
    derivatives = _gamma

    @property
    def unit_information(self) -> float:
        return self.shape

    def outside_support(self, y: Floats, trials: Floats) -> Bools:
        return np.asarray(y <= 0)

    def check_response(self, outcome: Outcome, rows: Rows) -> None:
        if outcome.levels is None and not outcome.has("exit"):
            need = (
                "above 0, for the gamma family. Fit whether it is above 0 as one model, and the "
                "rows where it is as another"
            )
            refuse(rows.y == 0, outcome.name, rows.y, rows.index, need)
        super().check_response(outcome, rows)

    def check_weights(self, weight_type: str) -> None:
        if weight_type == "precision":
            raise BayesiftError(
                "The gamma family cannot take precision weights. For rows that are averages, "
                "weight_type='sampling' gives the same estimates."
            )

    def is_constant(self, rows: Rows) -> bool:
        return not np.ptp(np.log(rows.y) - rows.offset) > 1e-12

    def inside(self, y: Floats, trials: Floats, margin: float) -> Floats:
        return y

    def effective_n(self, rows: Rows) -> float:
        return float(rows.weights.sum())

    def overdispersion_remedy(self, trials: Floats) -> str:
        return "Use errors='robust'."

    def least_dispersed(self, rows: Rows) -> GLM:
        return Gamma(float(np.var(np.log(rows.y) - rows.offset)) / 1000)

    def mixture(self, median: float, members: Members) -> Dispersed:
        return _Averaged(median, members)

    def variance(self, mean: Floats, trials: Floats) -> Floats:
        return mean**2 / self.shape

    def log_constant(self, y: Floats, trials: Floats) -> Floats:
        return np.asarray(log_poisson_peak(self.shape) + np.log(self.shape / y))

    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats:
        return np.asarray(gammainc(self.shape, self.shape * y / mean))


@dataclass(frozen=True)
class _Averaged(DispersionMixture, Gamma):
    pass
