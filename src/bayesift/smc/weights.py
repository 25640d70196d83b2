"""Weighted draws: their effective number, resampling, and Monte Carlo errors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.smc.target import Particles


def normalize(log_weights: Floats) -> tuple[Floats, float]:
    """Weights that sum to 1, and the log of their mean before that."""
    top = log_weights.max()
    weights = np.exp(log_weights - top)
    return weights / weights.sum(), float(top + np.log(weights.mean()))


def effective_size(weights: Floats) -> float:
    return float(1 / (weights @ weights))


def resample(weights: Floats, n: int, rng: np.random.Generator) -> Ints:
    """Systematic resampling: each row is taken n × weight times, rounded up or down."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges / edges[-1], (rng.random() + np.arange(n)) / n, side="right")


@dataclass(frozen=True)
class Sample:
    """Weighted particles that stand for the posterior.

    Each descends from one of `n_founders` independent draws from the prior. Relatives are alike,
    so errors treat each lineage as one cluster. Under plain weighting every draw is its own
    lineage, and the same formulas are the delta method of importance sampling.
    """

    particles: Particles
    weights: Floats
    log_marginal_likelihood: float
    founder: Ints
    n_founders: int
    n_steps: int

    @classmethod
    def by_weighting(cls, draws: Particles) -> "Sample":
        return cls(draws, *normalize(draws.log_likelihood), np.arange(len(draws)), len(draws), 0)

    @property
    def n_lineages(self) -> float:
        """The effective number of lineages."""
        return effective_size(np.bincount(self.founder, self.weights).astype(float))

    @property
    def log_marginal_likelihood_error(self) -> float:
        return float(np.sqrt(max(0, 1 / self.n_lineages - 1 / self.n_founders)))

    def errors(self, columns: Floats) -> Floats:
        """The standard error of each column's weighted mean."""
        deviations = self.weights * (columns - self.weights @ columns).T
        totals = np.array([np.bincount(self.founder, row) for row in deviations])
        # Centring costs one lineage, as it costs one degree of freedom in a sample variance.
        correction = self.n_lineages / max(self.n_lineages - 1, 1)
        return np.asarray(np.sqrt(correction * np.square(totals).sum(axis=1)))

    @cached_property
    def ess(self) -> float:
        """The weights' effective size or, once moves repeat particles, the worst parameter's."""
        if not self.n_steps:
            return effective_size(self.weights)
        if self.n_lineages < 2:  # there is nothing to compare the one lineage with
            return self.n_lineages
        # Being in the lower half has a variance whatever the tails.
        position = self.particles.position
        lower = (position <= np.median(position, axis=0)).astype(float)
        share = self.weights @ lower
        squared_errors = self.errors(lower) ** 2 / (share * (1 - share)).clip(1e-9)
        return float(1 / max(squared_errors.max(), self.weights @ self.weights))

    @property
    def slab_sizes(self) -> Floats:
        """For each parameter, the effective size under weighting of the draws that include it."""
        log_likelihood = self.particles.log_likelihood
        slabs = (log_likelihood[held] for held in self.particles.included.T)
        return np.array(
            [effective_size(normalize(s)[0]) if np.isfinite(s).any() else 0 for s in slabs]
        )
