"""The posterior of one model."""

from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesift.errors import BayesiftError
from bayesift.fitting.records import RegressionRecord
from bayesift.posterior.noise import NoiseVariance
from bayesift.priors.base import Prior
from bayesift.priors.g import IMPROPER
from bayesift.results.fit import Fit
from bayesift.summaries.coefficients import coefficient_table
from bayesift.views import summary as view
from bayesift.views.tables import Summary

if TYPE_CHECKING:
    from bayesift.views.plots import RegressionPlots


class Regression(Fit):
    """What `regress` and `Selection.model` return."""

    _record: RegressionRecord

    @property
    def prior(self) -> Prior:
        return self._record.prior

    @property
    def r2(self) -> float:
        """The share of the base model's residual sum of squares, or deviance, that is explained."""
        return self._record.r2

    @property
    def g(self) -> float | None:
        """g, where it is one number."""
        return self._record.g

    @property
    def terms(self) -> list[str]:
        layout = self._record.data.layout
        return layout.with_always(layout.names[t] for t in self._record.terms)

    def summary(self, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """By coefficient: `mean`, `sd`, the credible interval's ends, and `p_positive`."""
        table = coefficient_table(self._record, level, False, exponentiate)
        return table[table.pop("inclusion") > 0]

    def draws(self, n: int = 4000, seed: int = 0) -> pd.DataFrame:
        """Posterior draws of the coefficients."""
        fit, draws = self._record, super().draws(n, seed)
        is_out = np.repeat(fit.coefficient_inclusion == 0, fit.data.encoding.predictors)
        return draws.drop(columns=list(compress(fit.coefficients.coefficients, is_out)))

    @property
    def sigma2(self) -> NoiseVariance:
        """The noise variance's posterior, with `mean()`, `std()` and `interval(level)`."""
        if (noise := self.family.noise_variance(self._record.mixture)) is None:
            raise BayesiftError(f"The {self.family.name} family has no noise variance.")
        return noise

    @property
    def shrinkage(self) -> float | None:
        """E[g / (1 + g)], the factor on the least-squares slopes; None under a normal prior."""
        return self._record.shrinkage

    @property
    def log_marginal_likelihood(self) -> float:
        """With all constants. A flat prior counts as the density 1, and σ²'s as 1/σ²."""
        if self._record.log_marginals is None:
            raise BayesiftError(IMPROPER)
        return self._record.log_marginals.model

    @property
    def log_bayes_factor(self) -> float:
        """Against the base model: the intercept and the `always` terms."""
        return self._record.log_bayes_factor

    @property
    def plot(self) -> "RegressionPlots":
        from bayesift.views.plots import RegressionPlots

        return RegressionPlots(self._record)

    def _summary(self) -> Summary:
        return view.of_regression(self._record)
