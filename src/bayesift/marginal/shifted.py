"""A g-prior whose mean is not zero: the usual one, for the outcome less X times that mean."""

from dataclasses import replace

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.cross_products import QRCrossProducts
from bayesift.design.data import ModelData
from bayesift.errors import BayesiftError
from bayesift.marginal.base import Scores
from bayesift.marginal.g_priors import GPriorMarginal
from bayesift.priors.base import spread_over
from bayesift.priors.g import GPrior


class ShiftedGPriorMarginal(GPriorMarginal):
    """For the model with all the terms. Its Bayes factor is still against slopes of zero."""

    def __init__(self, data: ModelData, prior: GPrior) -> None:
        if not isinstance(data.products, QRCrossProducts):
            raise BayesiftError("A g-prior's mean needs fewer columns. Use Normal(mean=...).")
        slopes, names = data.layout.columns, data.encoding.coefficients
        self.mean = np.zeros(len(names))
        self.mean[slopes] = spread_over(prior.mean, [names[c] for c in slopes], 0)
        recoding = np.eye(len(data.products.mean))
        recoding[:-1, -1] = -self.mean[int(data.encoding.intercept) :]
        shifted = replace(data, products=data.products @ recoding)
        super().__init__(data.layout, shifted.partialled, prior, len(slopes))
        self.unshifted = GPriorMarginal(data.layout, data.partialled, prior, len(slopes))

    def score_alike(self, columns: Ints) -> Scores:
        scores = super().score_alike(columns)
        shift = super().log_base_marginal() - self.log_base_marginal()
        r2 = self.unshifted.score_alike(columns).r2
        return Scores(scores.log_bayes_factor + shift, r2, scores.fit)

    def log_base_marginal(self) -> float:
        return self.unshifted.log_base_marginal()

    @property
    def origin(self) -> Floats:
        return super().origin + self.mean
