"""The predictive distribution of new rows, which each family builds on that of η."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.outcome import Outcome
from bayesift.design.rows import Rows
from bayesift.errors import BayesiftError
from bayesift.posterior.mixture import Linear, Mixture

COMPONENTS = 2048
_DUST = 1e-6


class Intercepts(NamedTuple):
    """What a summary shows in place of the fitted ones. Each is shift + x'w, with more noise."""

    names: list[str]
    x: Floats
    shift: Floats
    variance: Floats


class Predictive(ABC):
    """The rows come as `Mixture.centred` gives them, so that η = offset + X w."""

    is_linear = False  # the outcome's mean is η itself
    has_noise = True  # there are intervals for the outcome, and not only for its mean
    has_classes = False  # the mean is the chance of each of the outcome's levels
    rows_at_once = 512

    def with_precisions(self, centred: Rows, rows: Rows) -> Rows:
        """For noise whose size follows the columns of the `rows` as they were."""
        return centred

    @abstractmethod
    def mean(self, rows: Rows) -> Floats: ...

    @abstractmethod
    def interval(self, rows: Rows, tails: Floats, noisy: bool) -> Floats:
        """The columns mean, sd, lower and upper: of the outcome if `noisy`, or else of its mean."""

    @abstractmethod
    def log_score(self, rows: Rows) -> Floats: ...

    @abstractmethod
    def mean_given(self, eta: Floats, rows: Rows) -> Floats:
        """The outcome's mean at η of shape (rows, values)."""

    def means_under(self, rows: Rows, draws: Floats, noise: Floats) -> Floats:
        """The outcome's mean by row and draw of w, with this noise in η."""
        return self.mean_given(self.eta_under(rows, draws, noise), rows)

    @staticmethod
    def eta_under(rows: Rows, draws: Floats, noise: Floats) -> Floats:
        return np.asarray(rows.offset[:, None] + rows.X @ draws.T + noise)

    def intercepts(self, zeros: Rows, outcome: Outcome) -> Intercepts | None:
        """From a row whose columns are all 0. None for the usual one."""
        return None

    def survival(self, rows: Rows, times: Floats, tails: Floats) -> Floats:
        raise BayesiftError("Survival curves need an outcome of the form Surv(time, event).")

    def survival_under(self, rows: Rows, draws: Floats, noise: Floats, time: float) -> Floats:
        """The chance of no event up to this time, by row and draw of w."""
        raise NotImplementedError


class Eta:
    """The posterior of new rows' η, from few enough components to be quick."""

    def __init__(self, posterior: Mixture) -> None:
        self.posterior = posterior

    @cached_property
    def thinned(self) -> dict[int, Mixture]:
        """By the largest number of components."""
        finest = self.posterior.thinned(COMPONENTS)
        return {COMPONENTS: finest, 256: finest.thinned(256), 8: finest.thinned(8)}

    @cached_property
    def without_dust(self) -> Mixture:
        """In a long table most components weigh next to nothing, and a few stand for them all."""
        needed = np.minimum(self.posterior.weights / _DUST, 1).sum()
        return self.posterior.thinned(int(needed) + 1)

    def mean(self, rows: Rows) -> Floats:
        return np.asarray(rows.offset + rows.X @ self.posterior.mean[self.posterior.used])

    def __call__(
        self, rows: Rows, noise: Floats | float = 0, tails: Floats | None = None
    ) -> Linear:
        """From the thinned mixture, moved and stretched to the best mean and variance there are."""
        noise = noise + rows.doubt
        rough = self.thinned[COMPONENTS].linear(rows.X, noise, tails)
        mean, variance = self.mean(rows), rough.variance
        stretch = np.ones(len(rows))
        if self.posterior.least_df > 2:
            exact = self.posterior.exact_variance(rows.X, noise)
            variance = np.where(np.isnan(exact), variance, exact)
            stretch = np.sqrt(variance / np.maximum(rough.variance, 1e-300))
        quantiles = mean[:, None] + (rough.quantiles - rough.mean[:, None]) * stretch[:, None]
        return rough._replace(mean=mean, variance=variance, quantiles=quantiles)
