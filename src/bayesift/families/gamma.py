"""Positive amounts whose spread is in proportion to their mean, such as costs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import exprel, gammainc

from bayesift.arrays import Bools, Floats
from bayesift.design.baselines import Baseline
from bayesift.design.data import ModelData
from bayesift.design.outcome import Outcome
from bayesift.design.rows import Rows
from bayesift.design.source import refuse
from bayesift.errors import BayesiftError
from bayesift.families.counts import log_poisson_peak
from bayesift.families.dispersed import Dispersed, DispersionMixture, Members
from bayesift.families.glm import GLM
from bayesift.families.glm_predictive import GLMPredictive
from bayesift.kernels.derivatives import by_lanes
from bayesift.kernels.elementary import exp, exp_remainder, log
from bayesift.kernels.lanes import Lanes, maximum
from bayesift.marginal.base import MarginalLikelihood
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.predictive import Eta, Predictive

_TOTALS = 1.3  # a ratio that is worth a note
_WIDEST = 300.0  # η, so that squares stay finite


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
    has_log_link = True
    ratio = "mean ratio"
    is_discrete = False
    has_edge = False
    support = "above 0"
    derivatives = _gamma
    assumes: ClassVar[Mapping[str, str]] = {"total": "The fitted means add up to the real total."}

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

    def inverse_link(self, eta: Floats) -> Floats:
        return np.exp(np.clip(eta, -_WIDEST, _WIDEST))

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

    def working_response(self, rows: Rows, eta: Floats | None) -> tuple[Floats, Floats]:
        """log y, with the weights that give the right score. Fisher's scoring would overshoot."""
        logs = np.log(rows.y) - rows.offset
        secant = 1.0 if eta is None else exprel((logs - eta).clip(max=_WIDEST))
        return logs, rows.weights * self.shape * secant

    def check_assumptions(self, data: ModelData, marginal: MarginalLikelihood) -> dict[str, str]:
        """The likelihood minds a mean that is far too high only a little, so look at the total."""
        fitter = getattr(marginal, "typical", marginal).fitter  # type: ignore[union-attr]
        rows = fitter.likelihood.rows
        ratio = rows.weights @ fitter.likelihood.mean(fitter.pilot_eta) / (rows.weights @ rows.y)
        finding = (
            "The means that the coefficients imply miss the real total, so some effect is no "
            "constant ratio. A column with a long tail may belong in the formula as its log."
        )
        return {"total": "" if 1 / _TOTALS < ratio < _TOTALS else finding}

    def predictive(self, posterior: Mixture, baseline: Baseline | None = None) -> Predictive:
        return _GammaPredictive(posterior, self)

    def variance(self, mean: Floats, trials: Floats) -> Floats:
        return mean**2 / self.shape

    def log_constant(self, y: Floats, trials: Floats) -> Floats:
        return np.asarray(log_poisson_peak(self.shape) + np.log(self.shape / y))

    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats:
        return np.asarray(gammainc(self.shape, self.shape * y / mean))


class _GammaPredictive(GLMPredictive):
    """The likelihood falls only as a power of the mean, which leaves that without a posterior mean
    in a row of high leverage. So the coefficients are taken at their own mean."""

    def mean(self, rows: Rows) -> Floats:
        eta = Eta(self.posterior.whole).mean(rows) + rows.doubt / 2
        return self.family.inverse_link(eta)

    def interval(self, rows: Rows, tails: Floats, noisy: bool) -> Floats:
        return np.column_stack([self.mean(rows), super().interval(rows, tails, noisy)[:, 1:]])


@dataclass(frozen=True)
class _Averaged(DispersionMixture, Gamma):
    pass
