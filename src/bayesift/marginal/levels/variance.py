"""The posterior of one factor's variance λ, with the others held where they are."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from bayesift.arrays import Floats, Ints
from bayesift.marginal.hyperparameter import explore
from bayesift.marginal.levels.likelihood import LevelLikelihood, Reduced

_POINTS = 96

VariancePrior = Callable[[Floats], Floats]
"""The log density of λ."""


def inverse_gamma(variance: Floats) -> Floats:
    """InvGamma(½, ⅛) (Rouder et al. 2012). It vanishes at 0, so noise counts against a factor."""
    return np.asarray(-1.5 * np.log(variance) - 1 / (8 * variance) - np.log(8 * np.pi) / 2)


def half_cauchy(variance: Floats) -> Floats:
    """On the sd (Gelman 2006). It leaves room for a random intercept that is not needed."""
    return np.asarray(-np.log(np.pi * np.sqrt(variance) * (1 + variance)))


class VariancePosterior(NamedTuple):
    """On a grid for each model, of shape (models, points)."""

    variances: Floats
    log_masses: Floats  # They add up to the model's evidence.
    misfits: Floats

    @property
    def log_evidence(self) -> Floats:
        return np.asarray(logsumexp(self.log_masses, axis=1))

    @property
    def mean_log_misfit(self) -> Floats:
        return np.asarray((softmax(self.log_masses, axis=1) * np.log(self.misfits)).sum(axis=1))

    def masses(self, log_priors: Floats) -> Floats:
        """Over models and points together."""
        logs = self.log_masses + log_priors[:, None]
        return np.asarray(np.exp(logs - logsumexp(logs)))


def scan(
    likelihood: LevelLikelihood, models: Ints, variances: Floats, factor: int, prior: VariancePrior
) -> VariancePosterior:
    """In t = log(1 + λ × a level's information) the likelihood is nearly a parabola, so few do."""
    totals, unit = likelihood.design.totals[likelihood.design.span(factor)], likelihood.unit
    information = totals @ totals / totals.sum()
    top = np.log1p(likelihood.most_variance * unit * information)
    spacing = min(4 * np.sqrt(2 / len(totals)), 0.6, top / 8)
    nodes = np.arange(np.ceil(top / spacing) + 1) * spacing

    def log_prior(t: Floats) -> Floats:
        return np.asarray(prior(np.expm1(t) / information / unit) + t - np.log(information * unit))

    @cache
    def reduced(node: int) -> Reduced:
        moved = variances.copy()
        moved[factor] = np.expm1(nodes[node]) / information
        return likelihood.reduce(moved)

    def evaluate(node: int, some: Ints) -> Floats:
        log_evidence, misfit = likelihood.evaluate(reduced(node), models[some])
        return np.array([log_evidence, np.log(misfit)])

    start = int(np.abs(nodes - np.log1p(variances[factor] * information)).argmin())
    guide = log_prior(np.maximum(nodes, spacing / 4))
    curve = explore(evaluate, len(models), guide, start, spacing)
    # Cells that are even in √t remove the prior's pole at 0.
    low, high = np.sqrt(spacing * np.array([curve.first, curve.last]))[:, :, None]
    roots = low + (high - low) * (np.arange(_POINTS) + 0.5) / _POINTS
    t, widths = roots**2, 2 * roots * (high - low) / _POINTS
    log_masses = curve(t) + log_prior(t) + np.log(widths)
    misfits = np.maximum(np.exp(curve(t, 1)), 1e-300)  # Separation can leave no deviance.
    return VariancePosterior(np.expm1(t) / information, log_masses, misfits)
