"""Under a background, one least-squares problem stands for a binary or count likelihood."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, root_of
from bayesift.design.adjustment import Overdispersion
from bayesift.design.data import ModelData
from bayesift.design.likeness import twins
from bayesift.design.partialling import PartialledDesign
from bayesift.design.source import dense
from bayesift.design.stacking import class_weights
from bayesift.marginal.background.classes import ClassNormals
from bayesift.marginal.background.columns import BackgroundColumns, Spectrum, in_chunks
from bayesift.marginal.background.pilot import Sizes
from bayesift.marginal.background.sites import (
    Anchored,
    Normals,
    Sites,
    doubt_factor,
    has_classes,
    left_out_dispersion,
)
from bayesift.marginal.base import Linearisation
from bayesift.marginal.glm.likelihood import Likelihood
from bayesift.marginal.glm.overdispersion import Residuals
from bayesift.marginal.hyperparameter import Estimate
from bayesift.marginal.residuals.ramp import ramp
from bayesift.posterior.background import Background, with_intercept

_MOST_ROUNDS = 25
_SETTLED = 0.03  # in posterior sds of the average row's η, and in the log of the scale
_STEPS = np.linspace(-1, 1, 41)  # in that log
_SCALE_SD = 1.2  # of that log, around the pilot's
_LEAST_NOISE = 0.3
_MARGINS = np.linspace(0, 10, 41)  # of the average row, in log odds
_COPY = 0.9  # a share of a row, below which it was taken for a copy
_APART = 0.8, 0.5  # the log loss of a row that is left out, over that without any column


class Expansion(NamedTuple):
    sites: Sites
    scale: float  # on the pilot's variances
    data: ModelData  # without the over-dispersion that the background explains
    dispersion: Estimate | None = None  # if the family left it open
    doubt: float = 1.0  # the factor on the posterior's variances


def expand(
    linear: Linearisation, columns: BackgroundColumns, sizes: Sizes, data: ModelData
) -> Expansion:
    likelihood, likely = linear.likelihood, columns.scaled(sizes.variance + sizes.own_variances)
    if not has_classes(likelihood):
        return _propagated(linear, likely, sizes.noise, data)
    # Own effects were chosen with every row in sight, so only the background can be put to a test.
    alone = columns.scaled(sizes.variance)
    gap, sites, scale = _discriminant(linear, alone, sizes.noise)
    if gap < 1:
        usual = _propagated(linear, likely, to_log_odds(sizes.noise), data)
        if not gap:
            return usual
        sites, scale = usual.sites.towards(sites, gap), usual.scale ** (1 - gap) * scale**gap
    cavity = _cavity(likelihood, alone.scaled(scale), sites)
    if isinstance(cavity, ClassNormals):
        return Expansion(sites, scale, data, doubt=cavity.doubt_factor(likelihood.rows) ** gap)
    return Expansion(sites, scale, data, doubt=doubt_factor(likelihood, cavity) ** gap)


def to_log_odds(noise: float) -> float:
    """The factor on variances: a slope in log odds is that of least squares over its noise."""
    return 1 / float(np.clip(noise, _LEAST_NOISE, 1))


def _propagated(
    linear: Linearisation, likely: BackgroundColumns, guess: float, data: ModelData
) -> Expansion:
    """`likely` are the columns times their coefficients' prior sds, but for a scale near `guess`.

    The errors and any dispersion were chosen without the background, and took it for noise. So they
    are estimated again.
    """
    likelihood, log_factor, dispersion = linear.likelihood, 0.0, None
    rows, likely = likelihood.rows, likely.scaled(guess)
    eta = linear.base_eta
    if likelihood.is_sum_over_rows:
        eta = likelihood.family.best_eta(rows.y, rows.trials, 0.25) - rows.offset
    sites = Sites.at(Anchored(likelihood), eta)
    before: Normals | ClassNormals = Normals(eta, np.ones(len(eta)))
    for _ in range(_MOST_ROUNDS):
        columns = likely._replace(partialled=sites.design(likelihood, likely.partialled))
        spectrum = columns.spectrum()
        log_factor += (step := _step_in_scale(spectrum, columns.partialled, log_factor))
        factor = float(np.exp(log_factor))
        posterior = _posterior_eta(columns.scaled(factor), spectrum.scaled(factor), likelihood)
        moves = np.abs(posterior.mean - before.mean) / np.sqrt(posterior.variance)
        moves += np.abs(np.log(posterior.variance / before.variance)) / 2
        if max(moves.mean(), abs(step)) < _SETTLED:
            break
        before = posterior
        if isinstance(posterior, ClassNormals):
            sites = sites.damped(posterior.matched(sites, Anchored(likelihood)))
            continue
        if linear.family_at is not None:
            dispersion = left_out_dispersion(linear.family_at, rows, sites, posterior)
            likelihood = replace(likelihood, family=linear.family_at(dispersion.median))
        elif _is_only_overdispersed(data):
            data = _with_what_is_left(data, likelihood, sites, posterior)
            likelihood = replace(likelihood, rows=data.adjusted().require_rows())
        sites = sites.updated(Anchored(likelihood), posterior)
    return Expansion(sites, guess * factor, data, dispersion)


def _discriminant(
    linear: Linearisation, columns: BackgroundColumns, noise: float
) -> tuple[float, Sites, float]:
    """How clearly the classes lie apart, from 0 to 1; and the sites and scale of Fisher's rule.

    The likelihood is then flat: it cannot tell a wide gap from a narrow one, nor which columns make
    it. Least squares on the labels can. Its slope is that under which rows best predict each other.
    """
    likelihood, rows = linear.likelihood, linear.likelihood.rows
    centre, precision, edge = _labels(likelihood)
    sites = Sites(precision, precision * edge)
    cavity = _cavity(likelihood, columns, sites)
    shift = _to_midpoints(likelihood, cavity.mean)
    edge, unseen = edge + shift, cavity.mean + shift
    margins = np.abs(unseen)
    if isinstance(cavity, ClassNormals):
        margins = np.resize(np.diff(np.sort(cavity.by_observation(unseen)))[:, -1], len(rows))
    slopes = _MARGINS / max(np.average(margins, weights=rows.weights), 1e-3)
    logs = likelihood.derivatives(centre + np.outer(slopes, unseen))[0]
    losses = likelihood.saturated - logs.sum(axis=1)
    slope, pilot = slopes[1 + losses[1:].argmin()], columns.partialled
    scale = slope**2 * noise * sites.design(likelihood, pilot).rss / pilot.rss
    apart = Sites(precision / scale, precision / scale * (centre + slope * edge))
    return ramp(losses.min() / losses[0], _APART), apart, scale


def _labels(likelihood: Likelihood) -> tuple[Floats, Floats, Floats]:
    """By row: η without any column, the information there, and the label as a number."""
    rows = likelihood.rows
    if not likelihood.family.is_stacked:
        centre = np.full(len(rows), likelihood.average_eta)
        return centre, likelihood.information(centre), likelihood.family.edge(rows.y, rows.trials)
    seen = class_weights(rows)
    shares = np.repeat(seen.sum(axis=1) / seen.sum(), seen.shape[1])
    # Over its share, a label has the noise that the information implies, as in Fisher's rule.
    return np.log(shares), rows.weights * shares, (2 * rows.y - 1) / shares


def _to_midpoints(likelihood: Likelihood, unseen: Floats) -> Floats:
    """What to add to the labels, for the boundaries to lie midway between the classes' fits.

    A fit goes only part of the way from the average label to a row's own. A rare class would
    seldom get half way.
    """
    rows, (_, precision, edge) = likelihood.rows, _labels(likelihood)
    size = len(class_weights(rows)) if likelihood.family.is_stacked else 1
    edge, unseen, precision = (own.reshape(size, -1) for own in (edge, unseen, precision))
    average = np.average(edge, axis=1, weights=precision)[:, None]
    apart = likelihood.within(np.ravel(edge - average), precision.ravel())
    reach = precision.ravel() @ (apart * unseen.ravel()) / (precision.ravel() @ apart**2)
    return np.repeat((np.clip(reach, 0, 1) - 1) * average, edge.shape[1])


def _cavity(
    likelihood: Likelihood, columns: BackgroundColumns, sites: Sites
) -> Normals | ClassNormals:
    """A row is left out with its copies, which would give its label away."""
    columns = columns._replace(partialled=sites.design(likelihood, columns.partialled))
    posterior = _posterior_eta(columns, columns.spectrum(), likelihood)
    rows = likelihood.rows
    n = len(posterior.means) if isinstance(posterior, ClassNormals) else len(rows)
    own = twins(rows.X[-n:], rows.weights[-n:], (rows.share * np.ones(len(rows)))[-n:] < _COPY)
    codes = np.ravel(n * np.arange(len(rows) // n)[:, None] + own)
    sites = Sites._make(np.bincount(codes, part)[codes] for part in sites)
    return sites.cavity(posterior) if isinstance(posterior, Normals) else posterior.cavity(sites)


def _step_in_scale(spectrum: Spectrum, working: PartialledDesign, log_scale: float) -> float:
    """The sites give the evidence its right slope in the scale, so steps lead to its peak."""
    logs = log_scale + _STEPS
    variances = 1 + np.outer(np.exp(logs), spectrum.values)
    deviance = (np.log(variances) + (working.y @ spectrum.vectors) ** 2 / variances).sum(axis=1)
    return float(_STEPS[np.argmin(deviance + (logs / _SCALE_SD) ** 2)])


def _posterior_eta(
    columns: BackgroundColumns, spectrum: Spectrum, likelihood: Likelihood
) -> Normals | ClassNormals:
    X, is_stacked = likelihood.rows.X, likelihood.family.is_stacked
    working, design = columns.partialled, columns.partialled.columns
    background = Background.of(
        columns, spectrum, working.base, np.zeros(len(working.base)), whole=is_stacked
    )
    parts = [
        background.linear(with_intercept(X[rows], design.intercept))[1:]
        for rows in in_chunks(*X.shape)
    ]
    mean, variance = np.hstack(parts)
    base = np.linalg.solve(working.triangle.T, design.of_rows(X, working.base))
    mean += design.y_centre + design.y @ working.basis @ base
    if not is_stacked:
        return Normals(mean, variance + (base**2).sum(axis=0) + 1e-300)
    size = len(class_weights(likelihood.rows))
    means, base = mean.reshape(size, -1), base.reshape(len(base), size, -1)
    base = base - base.mean(axis=1, keepdims=True)
    covariance = background.among_classes(dense(X), size) + np.einsum("bki,bli->ikl", base, base)
    return ClassNormals((means - means.mean(axis=0)).T, root_of(covariance))


def _is_only_overdispersed(data: ModelData) -> bool:
    if data.adjustment is None or data.adjustment.overdispersion is None:
        return False
    return not data.is_clustered and data.outcome.weight_type != "sampling"


def _with_what_is_left(
    data: ModelData, likelihood: Likelihood, sites: Sites, posterior: Normals
) -> ModelData:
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
