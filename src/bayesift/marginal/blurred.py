"""The likelihood of rows whose η is known only to be normal, as it is when cells are missing."""

from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.rows import Rows
from bayesift.marginal.glm.likelihood import RowDistribution

LOGISTIC_BLUR = 0.346
"""σ(η) averaged over a normal of variance v is nearly σ(η / √(1 + LOGISTIC_BLUR v))."""

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
_WEIGHTS /= _WEIGHTS.sum()
_LEAST_SD, _LARGEST_SD = 1e-4, 4.0  # that the nodes can serve
_NEWTON_STEPS = 8


class Blurred(NamedTuple):
    """By row. An ordinary row with this shift and certainty has the right mean and information."""

    shift: Floats  # of η
    certainty: Floats  # the factor on its weight
    slope: Floats  # of the shifted η in the one given
    tilt: Floats  # The shifted η follows β along x̂ + tilt × S β, since the variance grows with β.
    score: Floats  # the first derivative of the true log likelihood in the mean of η
    information: Floats  # minus the second


def blurred_gaussian(rows: Rows, eta: Floats, variance: Floats, noise: float) -> Blurred:
    precision = 1 / (noise / rows.weights + variance)
    certainty, ones = noise / rows.weights * precision, np.ones(len(rows))
    return Blurred(
        0 * ones, certainty, ones, 0 * ones, precision * (rows.y - rows.offset - eta), precision
    )


def blurred_glm(
    family: RowDistribution, rows: Rows, eta: Floats, variance: Floats, noise: float
) -> Blurred:
    """`noise` is the factor by which the outcome is over-dispersed."""
    given, sd = eta + rows.offset, np.sqrt(variance).clip(_LEAST_SD)
    # So wide a spread swamps the link's own, and then only the ratio of η to it matters.
    scale = np.minimum(_LARGEST_SD / sd, 1)
    eta, sd = (given * scale).clip(-30, 30), sd * scale
    trials, weights = rows.trials, rows.weights / noise
    means = family.mean(eta[:, None] + sd[:, None] * _NODES, trials[:, None])
    mean = means @ _WEIGHTS
    shifted, at_mean = family.link(mean / trials), family.variance(mean, trials)
    derivative = means @ (_WEIGHTS * _NODES) / sd  # of the mean in η, by Stein's identity
    information = family.derivatives(mean, trials, shifted, family.log_dispersion)[2]
    slope = (derivative / np.sqrt(information * at_mean)).clip(0.1, 1)
    spread = weights * ((means - mean[:, None]) ** 2 @ _WEIGHTS)
    certainty = slope**2 * at_mean / (family.variance(means, trials[:, None]) @ _WEIGHTS + spread)
    tilt = (means @ (_WEIGHTS * (_NODES**2 - 1)) / sd**2 / (derivative + 1e-300)).clip(-1, 1)
    moved, left = _given_outcome(family, rows.times(1 / noise), eta, sd)
    shift, score = shifted - eta + (scale - 1) * given, scale * moved / sd
    information = (1 - left).clip(0) * (scale / sd) ** 2
    return Blurred(shift, certainty * scale**2, slope * scale, tilt * scale**2, score, information)


def _given_outcome(
    family: RowDistribution, rows: Rows, eta: Floats, sd: Floats
) -> tuple[Floats, Floats]:
    """The posterior mean and variance of the standardised η, by nodes around its mode."""

    def log_posterior(z: Floats) -> tuple[Floats, Floats, Floats]:
        value, score, information = family.derivatives(
            rows.y, rows.trials, eta + sd * z, family.log_dispersion
        )
        w = rows.weights
        return w * value - z**2 / 2, w * sd * score - z, w * sd**2 * information + 1

    mode = np.zeros(len(rows))
    for _ in range(_NEWTON_STEPS):
        _, score, information = log_posterior(mode)
        mode += (score / information).clip(-1 / sd, 1 / sd)
    z = mode + _NODES[:, None] / np.sqrt(information)
    logs = log_posterior(z)[0] + _NODES[:, None] ** 2 / 2
    shares = _WEIGHTS[:, None] * np.exp(logs - logs.max(axis=0))
    shares /= shares.sum(axis=0)
    mean = (shares * z).sum(axis=0)
    return mean, (shares * (z - mean) ** 2).sum(axis=0)
