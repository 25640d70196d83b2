"""Predictions of y from a fit of log(y)."""

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.rows import Rows
from bayesift.errors import BayesiftError
from bayesift.fitting.records import FitRecord
from bayesift.posterior.predictive import Predictive


class OriginalUnits(Predictive):
    def __init__(self, fit: FitRecord) -> None:
        if fit.smearing is None:
            raise BayesiftError(
                f"original_units is for a Gaussian outcome that is written as log(y), but this "
                f"one is {fit.data.outcome.name!r}."
            )
        self.logs, self.smearing, self.noise = fit.predictive, fit.smearing, fit.posterior.noise
        self.scale = fit.ratio_scale

    def mean(self, rows: Rows) -> Floats:
        blur = self.scale * self.noise * rows.doubt / 2
        return np.asarray(self.mean_given((self.logs.mean(rows) + blur)[:, None], rows)[:, 0])

    def mean_given(self, eta: Floats, rows: Rows) -> Floats:
        factor = self.smearing.level + rows.X @ self.smearing.slopes
        return np.asarray(np.exp((self.scale * eta + factor[:, None]).clip(max=700)))

    def interval(self, rows: Rows, tails: Floats, noisy: bool) -> Floats:
        mean, of_mean = self.mean(rows), self.logs.interval(rows, tails, False)
        relative = np.expm1(((self.scale * of_mean[:, 1]) ** 2).clip(max=700))
        if not noisy:
            ends = self.mean_given(of_mean[:, 2:], rows)
            return np.column_stack([mean, mean * np.sqrt(relative), ends])
        ends = np.exp((self.scale * self.logs.interval(rows, tails, True)[:, 2:]).clip(max=700))
        relative += (1 + relative) * self.smearing.variation**2
        return np.column_stack([mean, mean * np.sqrt(relative), ends])

    def log_score(self, rows: Rows) -> Floats:
        return np.asarray(self.logs.log_score(rows) - self.scale * rows.y - np.log(self.scale))
