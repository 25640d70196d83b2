"""Under a background, one least-squares problem stands for a binary or count likelihood."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesift.design.adjustment import Overdispersion
from bayesift.design.data import ModelData
from bayesift.design.partialling import PartialledDesign
from bayesift.design.source import Matrix
from bayesift.marginal.background.columns import BackgroundColumns, Spectrum, in_chunks
from bayesift.marginal.background.sites import Anchored, Normals, Sites, doubt_factor, is_binary
from bayesift.marginal.glm.likelihood import Likelihood
from bayesift.marginal.glm.overdispersion import Residuals
from bayesift.marginal.residuals.ramp import ramp
from bayesift.posterior.background import Background, with_intercept

_MOST_ROUNDS = 25
_SETTLED = 0.03  # in posterior sds of the average row's η, and in the log of the scale
_STEPS = np.linspace(-1, 1, 41)  # in that log
_SCALE_SD = 0.7  # of that log, around the pilot's
_LEAST_NOISE = 0.3
_MARGINS = np.linspace(0, 10, 41)  # of the average row, in log odds
_APART = 0.3, 0.15  # the log loss of a row that is left out, over that without any column


class Expansion(NamedTuple):
    working: PartialledDesign
    scale: float  # on the pilot's variances
    doubt: float  # the factor on the posterior's
    data: ModelData  # without the over-dispersion that the background explains


def expand(
    likelihood: Likelihood, likely: BackgroundColumns, noise: float, data: ModelData
) -> Expansion:
    """`likely` are the columns times their coefficients' prior sds, in units of the pilot's `noise`."""
    gap, scale = 0.0, noise
    if binary := is_binary(likelihood):
        gap, apart, apart_scale = _discriminant(likelihood, likely, noise)
        scale = to_log_odds(noise)
    if gap < 1:
        sites, scale, data = _propagated(likelihood, likely, scale, data)
    if gap:
        sites = apart if gap == 1 else sites.towards(apart, gap)
        scale = scale ** (1 - gap) * apart_scale**gap
    working, doubt = sites.design(likelihood, likely.partialled), 1.0
    if binary:
        columns = likely.scaled(scale)._replace(partialled=working)
        posterior = _posterior_eta(columns, columns.spectrum(), likelihood.rows.X)
        doubt = doubt_factor(likelihood, sites.cavity(posterior))
    return Expansion(working, scale, doubt, data)


def to_log_odds(noise: float) -> float:
    """The factor on variances: a slope in log odds is that of least squares over its noise."""
    return 1 / float(np.clip(noise, _LEAST_NOISE, 1))


def _propagated(
    likelihood: Likelihood, likely: BackgroundColumns, guess: float, data: ModelData
) -> tuple[Sites, float, ModelData]:
    rows, log_factor = likelihood.rows, 0.0
    before = likelihood.family.best_eta(rows.y, rows.trials, 0.25) - rows.offset
    sites, likely = Sites.at(Anchored(likelihood), before), likely.scaled(guess)
    for _ in range(_MOST_ROUNDS):
        columns = likely._replace(partialled=sites.design(likelihood, likely.partialled))
        spectrum = columns.spectrum()
        log_factor += (step := _step_in_scale(spectrum, columns.partialled, log_factor))
        factor = float(np.exp(log_factor))
        posterior = _posterior_eta(columns.scaled(factor), spectrum.scaled(factor), rows.X)
        moves = np.abs(posterior.mean - before) / np.sqrt(posterior.variance)
        if max(moves.mean(), abs(step)) < _SETTLED:
            break
        if _is_only_overdispersed(data):
            data = _with_what_is_left(data, likelihood, sites, posterior)
            likelihood = replace(likelihood, rows=data.adjusted().require_rows())
        sites, before = sites.updated(Anchored(likelihood), posterior), posterior.mean
    return sites, guess * factor, data


def _discriminant(likelihood: Likelihood, likely: BackgroundColumns, noise: float) -> tuple[float, Sites, float]:
    """How clearly the classes lie apart, from 0 to 1; and the sites and scale of Fisher's rule.

    The likelihood is then flat: it cannot tell a wide gap from a narrow one, nor which columns make
    it. Least squares on the labels can. Its slope is that under which rows best predict one another.
    """
    rows, centre = likelihood.rows, likelihood.average_eta
    edge, middle = likelihood.family.edge(rows.y, rows.trials), np.full(len(rows), centre)
    precision = likelihood.information(middle)
    sites = Sites(precision, precision * edge)
    columns = likely._replace(partialled=(working := sites.design(likelihood, likely.partialled)))
    noise *= working.rss / likely.partialled.rss
    unseen = sites.cavity(_posterior_eta(columns, columns.spectrum(), rows.X)).mean
    slopes = _MARGINS / max(np.average(np.abs(unseen), weights=rows.weights), 1e-3)
    logs = likelihood.derivatives(centre + np.outer(slopes, unseen))[0]
    losses = likelihood.saturated - logs.sum(axis=1)
    slope = slopes[1 + losses[1:].argmin()]
    scale = slope**2 * noise
    apart = Sites(precision / scale, precision / scale * (centre + slope * edge))
    return ramp(losses.min() / losses[0], _APART), apart, scale


def _step_in_scale(spectrum: Spectrum, working: PartialledDesign, log_scale: float) -> float:
    """The sites give the evidence its right slope in the scale, so steps lead to its peak."""
    logs = log_scale + _STEPS
    variances = 1 + np.outer(np.exp(logs), spectrum.values)
    deviance = (np.log(variances) + (working.y @ spectrum.vectors) ** 2 / variances).sum(axis=1)
    return float(_STEPS[np.argmin(deviance + (logs / _SCALE_SD) ** 2)])


def _posterior_eta(columns: BackgroundColumns, spectrum: Spectrum, X: Matrix) -> Normals:
    working, design = columns.partialled, columns.partialled.columns
    background = Background.of(columns, spectrum, working.base, np.zeros(len(working.base)))
    parts = [
        background.linear(with_intercept(X[rows], design.intercept))[1:]
        for rows in in_chunks(*X.shape)
    ]
    mean, variance = np.hstack(parts)
    base = np.linalg.solve(working.triangle.T, design.of_rows(X, working.base))
    mean += design.y_centre + design.y @ working.basis @ base
    return Normals(mean, variance + (base**2).sum(axis=0) + 1e-300)


def _is_only_overdispersed(data: ModelData) -> bool:
    if data.adjustment is None or data.adjustment.overdispersion is None:
        return False
    return not data.is_clustered and data.outcome.weight_type != "sampling"


def _with_what_is_left(
    data: ModelData, likelihood: Likelihood, sites: Sites, posterior: Normals
) -> ModelData:
    """The errors were chosen without the background, and took all of it for noise."""
    rows, adjustment = data.require_rows(), data.adjustment
    assert adjustment is not None
    counts = rows.counts(data.outcome.weight_type)
    residuals = Residuals.of(
        replace(likelihood, rows=rows), posterior.mean, sites.leverage(posterior) / counts, counts
    )
    scale, slope = residuals.overdispersion()
    left = Overdispersion(1 + adjustment.strength * (scale - 1), adjustment.strength * slope)
    tempered = rows.times(1 / left.ratio(residuals.size))
    return replace(data, adjustment=replace(adjustment, overdispersion=left, rows=tempered))
