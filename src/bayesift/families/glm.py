"""Generalised linear models: the likelihood is a sum over rows."""

import numpy as np

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.baselines import Baseline
from bayesift.design.data import ModelData
from bayesift.design.leaks import near_leak_notes
from bayesift.design.outcome import Outcome
from bayesift.design.rows import Rows
from bayesift.design.separation import separation_notes
from bayesift.design.source import refuse
from bayesift.families.glm_predictive import GLMPredictive
from bayesift.families.smooth import SmoothFamily
from bayesift.marginal.blurred import Blurred, blurred_glm
from bayesift.marginal.glm.likelihood import RowDistribution
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.predictive import Predictive
from bayesift.priors.base import Prior

LARGEST_COUNT = 9e15  # just under 2⁵³


class GLM(RowDistribution, SmoothFamily):
    """A subclass states the distribution of one row, and gets the rest."""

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
            refuse(self.is_discrete & (counts > LARGEST_COUNT), name, counts, rows.index, need)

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

    def predictive(self, posterior: Mixture, baseline: Baseline | None = None) -> Predictive:
        return GLMPredictive(posterior, self)
