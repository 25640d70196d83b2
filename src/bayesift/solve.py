"""From a study and its priors to the posterior over models."""

from dataclasses import dataclass

import numpy as np

from bayesift.errors import BayesiftError, check_count
from bayesift.families import Gaussian
from bayesift.marginal.base import MarginalLikelihood
from bayesift.priors import GPrior, ModelPrior, Prior, Reference
from bayesift.priors.g import IMPROPER, Criterion
from bayesift.search.context import Context
from bayesift.search.dispatch import search
from bayesift.search.result import SearchOptions, SearchResult
from bayesift.search.space import ModelSpace
from bayesift.study import ModelData


@dataclass(frozen=True)
class Priors:
    prior: Prior
    model_prior: ModelPrior
    max_size: int | None = None

    def __post_init__(self) -> None:
        if self.max_size is not None:
            check_count("max_size", self.max_size, least=0)
        if isinstance(self.prior, Reference):
            raise BayesiftError(IMPROPER)
        if isinstance(self.prior, GPrior) and self.prior.mean != 0:
            raise BayesiftError("A g-prior's mean is for regress. To select, use Normal(mean=...).")


@dataclass(frozen=True)
class Solution:
    prior: Prior  # with global empirical Bayes settled
    space: ModelSpace
    result: SearchResult


def solve(
    study: ModelData, beliefs: Priors, options: SearchOptions, context: Context
) -> tuple[MarginalLikelihood, Solution]:
    prior, layout = beliefs.prior, study.layout
    marginal = study.marginal(prior)
    max_size = len(layout) if beliefs.max_size is None else min(len(layout), beliefs.max_size)
    effective_n = marginal.effective_n * max(1, len(layout)) / max(1, len(layout.columns))
    space = ModelSpace(layout, beliefs.model_prior, int(max_size), effective_n)
    widest = np.sort(layout.widths)[::-1][:max_size].sum()
    spare = 3 if isinstance(study.family, Gaussian) else 0
    if isinstance(prior, Criterion) and widest > max(0, study.partialled.df - spare):
        raise BayesiftError(
            f"With {len(layout.columns):,} columns and {study.n_rows:,} rows, "
            f"{type(prior).__name__} would run to a model that fits perfectly. Set a max_size well "
            "below the number of rows, or use the default prior."
        )
    marginal, result = search(marginal, space, options, context)
    return marginal, Solution(marginal.prior, space, result)
