"""The posterior under a likelihood of the user's own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.errors import check_count
from bayesift.posterior.effects import COLUMNS, tails


@dataclass(frozen=True, eq=False, repr=False)
class WeightedDraws:
    """A posterior as weighted draws. `Inference` explains the fields."""

    priors: Mapping[str, Any]
    particles: pd.DataFrame
    included: pd.DataFrame
    weights: Floats
    inclusion: "pd.Series[float]"
    inclusion_error: "pd.Series[float]"
    log_marginal_likelihood: float
    log_marginal_likelihood_error: float
    ess: float
    method: str
    n_evaluations: int
    converged: bool
    notes: tuple[str, ...]

    def summary(self, level: float = 0.95, conditional: bool = False) -> pd.DataFrame:
        """Each parameter's mean, sd, equal-tailed interval and probability of being positive.

        The zeros are counted, unless `conditional`: that is given inclusion, and is NaN for a
        parameter that no draw includes.
        """
        ends = tails(level)
        weights = self.weights[:, None] * (self.included.to_numpy() | (not conditional))
        columns = zip(self.particles.to_numpy().T, weights.T, strict=True)
        table = pd.DataFrame(
            [_describe(values, weight, ends) for values, weight in columns],
            index=self.inclusion.index,
            columns=[*COLUMNS, "p_positive"],
        )
        table.insert(0, "inclusion", self.inclusion)
        return table

    def draws(self, n: int, seed: int = 0) -> pd.DataFrame:
        """`n` posterior draws of equal weight, resampled from the particles, with exact zeros."""
        rng = np.random.default_rng(check_count("seed", seed, least=0))
        rows = rng.choice(len(self.weights), check_count("n", n), p=self.weights)
        return self.particles.iloc[rows].reset_index(drop=True)


def _describe(values: Floats, weights: Floats, ends: Floats) -> list[float]:
    if not weights.any():
        return [np.nan] * 5
    weights = weights / weights.sum()
    mean = weights @ values
    interval = np.quantile(values, ends, weights=weights, method="inverted_cdf")
    positive = np.average(values > 0, weights=weights)
    return [mean, np.sqrt(weights @ (values - mean) ** 2), *interval, positive]
