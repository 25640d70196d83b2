"""Weighted draws: their effective number, resampling, and Monte Carlo errors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from bayesift.arrays import Floats, Ints
from bayesift.smc.target import Particles


def log_mean_exp(log_weights: Floats) -> float:
    return float(logsumexp(log_weights) - np.log(len(log_weights)))


def effective_size(weights: Floats) -> float:
    return float(1 / (weights @ weights))


def resample(weights: Floats, n: int, rng: np.random.Generator) -> Ints:
    """Systematic resampling: each row is taken n × weight times, rounded up or down."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges / edges[-1], (rng.random() + np.arange(n)) / n, side="right")


@dataclass(frozen=True)
class WeightedSample:
    """Weighted particles that stand for the posterior.

    Each descends from one of `n_ancestors` independent draws from the prior. Relatives are alike,
    so errors treat each lineage as one cluster. Under plain weighting every draw is its own
    lineage, and the same formulas are the delta method of importance sampling.
    """

    particles: Particles
    weights: Floats
    log_marginal_likelihood: float
    ancestor: Ints
    n_ancestors: int
    n_steps: int

    @classmethod
    def by_weighting(cls, draws: Particles) -> "WeightedSample":
        weights, n = softmax(draws.log_likelihood), len(draws)
        return cls(draws, weights, log_mean_exp(draws.log_likelihood), np.arange(n), n, n_steps=0)

    @property
    def n_lineages(self) -> float:
        """The effective number of lineages."""
        return effective_size(np.bincount(self.ancestor, self.weights).astype(float))

    @property
    def log_marginal_likelihood_error(self) -> float:
        return float(np.sqrt(max(0, 1 / self.n_lineages - 1 / self.n_ancestors)))

    def standard_errors(self, columns: Floats) -> Floats:
        """The standard error of each column's weighted mean."""
        deviations = self.weights * (columns - self.weights @ columns).T
        totals = np.array([np.bincount(self.ancestor, row) for row in deviations])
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
        squared_errors = self.standard_errors(lower) ** 2 / (share * (1 - share)).clip(1e-9)
        return float(1 / max(squared_errors.max(), self.weights @ self.weights))

    @property
    def slab_ess(self) -> Floats:
        """For each parameter, the effective size under weighting of the draws that include it."""
        slabs = (self.particles.log_likelihood[rows] for rows in self.particles.included.T)
        return np.array([effective_size(softmax(s)) if np.isfinite(s).any() else 0 for s in slabs])
