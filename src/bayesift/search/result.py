"""What a search is told, and what it finds. Everything after a search reads only this."""

from dataclasses import dataclass

import numpy as np

from bayesift.arrays import Bools, Floats, Ints
from bayesift.errors import check_count, check_number, choose
from bayesift.marginal.base import Models
from bayesift.marginal.least_squares import ExactMoments


@dataclass(frozen=True)
class SearchOptions:
    method: str
    tolerance: float
    max_time: float | None
    seed: int

    def __post_init__(self) -> None:
        choose(self.method, dict.fromkeys(["auto", "exact", "mcmc"]), "method")
        check_number("tolerance", self.tolerance, 0, 1)
        check_count("seed", self.seed, least=0)
        if self.max_time is not None and self.max_time != np.inf:
            check_number("max_time", self.max_time)


@dataclass(frozen=True)
class SearchResult:
    method: str
    inclusion: Floats
    log_odds: Floats  # of inclusion, which keeps its digits where the probability rounds to 1
    bounded: Bools  # where the log odds are even further from 0 than stated
    error: Floats
    size: Floats  # the posterior of the number of terms
    sample: Models  # distinct models that stand for the whole posterior
    weights: Floats
    top: Ints  # rows of `sample`, best first, that have no better model missing between them
    log_total: float  # of prior × Bayes factor, with the constant of `ModelSpace.log_priors`
    moments: ExactMoments | None = None
    converged: bool = True
    chains: Ints | None = None  # (chains, draws): rows of `sample` in the order of their visits
    notes: tuple[str, ...] = ()
