"""Suit the default prior to a wide table: how many effects, how large, and over what background."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Ints
from bayesift.design.data import ModelData
from bayesift.design.partialling import PartialledDesign
from bayesift.design.stacking import neutral_coding
from bayesift.families import Family
from bayesift.fitting.expansion import expand, to_log_odds
from bayesift.marginal.background.columns import BackgroundColumns, Spectrum
from bayesift.marginal.background.pilot import Sizes, learn_sizes
from bayesift.marginal.background.sites import Anchored, Sites, has_classes
from bayesift.marginal.base import Linearisation, MarginalLikelihood
from bayesift.marginal.g_priors import GPriorMarginal
from bayesift.marginal.glm.surrogate import WorkingMarginal
from bayesift.marginal.hyperparameter import Estimate
from bayesift.marginal.least_squares import LeastSquaresProblem
from bayesift.priors import Adaptive, Tapered
from bayesift.priors.wide import LearnedSize, wideness
from bayesift.search.space import ModelSpace

_MOST_HEIGHT = 4_000  # of a matrix whose eigenvectors are found
_MOST_OPERATIONS = 1e12  # to form it
_LESS_DISPERSED = "Only the over-dispersion that the background leaves counts as noise."
_TOO_LARGE = (
    "The table is too large for the prior to be learned from it, so many weak effects would be "
    "missed."
)


class Suited(NamedTuple):
    data: ModelData
    plain: MarginalLikelihood  # without a background
    marginal: MarginalLikelihood
    space: ModelSpace
    notes: list[str]
    background: tuple[BackgroundColumns, Spectrum] | None = None
    starts: Sequence[frozenset[int]] = ()  # for the search
    estimates: dict[str, Estimate] | None = None  # of open parameters, beside the background


def suit_to_width(
    marginal: MarginalLikelihood,
    space: ModelSpace,
    data: ModelData,
    family: Family,
    predictors: int,
) -> Suited:
    """The `data` are stacked, if each column has several linear `predictors`."""
    prior, layout, df = marginal.prior, marginal.layout, data.partialled.df
    p, effective_n = len(layout.columns), min(marginal.effective_n, df + 1)
    if not isinstance(prior, Adaptive):
        return Suited(data, marginal, marginal, space, [])
    # The prior is worth one row. Clusters make a row worth less, but effects no larger.
    widest = 1.0 if data.adjustment is None else data.adjustment.design_effect**-0.5
    if df < 4 or not (width := wideness(p, effective_n)):
        if widest < 1:
            marginal = family.marginal(data, _scaled(prior, widest))
        return Suited(data, marginal, marginal, space, [])
    problem, linear = marginal.approximation(), marginal.linearisation()
    if not can_learn(len(problem.partialled.y), p):
        return Suited(data, marginal, marginal, space, [_TOO_LARGE])
    starts = _starts(problem, space)
    mode = np.flatnonzero(np.isin(layout.owner, list(starts[0])))
    columns, spectrum, sizes = _pilot(marginal, problem.partialled, linear, mode, width)
    prior = _scaled(prior, min(widest, np.sqrt(sizes.g / marginal.dimensions.n)))
    if space.prior == Tapered():
        space = replace(space, prior=LearnedSize(round(sizes.size * len(layout) / p, 1)))
    notes = [_note(p // predictors, data.n_rows, sizes.ratio)]
    plain = family.marginal(data, prior)
    if not sizes.ratio:
        return Suited(data, plain, plain, space, notes, starts=starts)
    if linear is None:
        columns, spectrum = columns.scaled(sizes.variance), spectrum.scaled(sizes.variance)
        marginal = GPriorMarginal(layout, columns.whitened(spectrum), prior, p)
        return Suited(data, plain, marginal, space, notes, (columns, spectrum), starts)
    sites, factor, left, dispersion, doubt = expand(linear, columns, sizes, data)
    working = sites.design(linear.likelihood, columns.partialled)
    columns = columns.scaled(sizes.variance * factor)._replace(partialled=working)
    spectrum, variance = columns.spectrum(), data.adjusted().intercept_variance
    marginal = WorkingMarginal(
        columns.whitened(spectrum), layout, prior, plain.dimensions, variance, doubt
    )
    if left is not data:
        notes = [f"{notes[0]} {_LESS_DISPERSED}"]
    estimates = {} if dispersion is None else {"dispersion": dispersion}
    return Suited(left, plain, marginal, space, notes, (columns, spectrum), starts, estimates)


def _scaled(prior: Adaptive, scale: float) -> Adaptive:
    return replace(prior, scale=max(float(f"{scale:.2g}") * prior.scale, 1e-6))


def _pilot(
    marginal: MarginalLikelihood,
    working: PartialledDesign,
    linear: Linearisation | None,
    mode: Ints,
    width: float,
) -> tuple[BackgroundColumns, Spectrum, Sizes]:
    coding = None
    if classes := linear is not None and has_classes(linear.likelihood):
        # A few columns can separate the classes, and near their fit no others would show.
        assert linear is not None
        sites = Sites.at(Anchored(linear.likelihood), linear.base_eta)
        working = sites.design(linear.likelihood, working)
        if linear.likelihood.family.is_stacked:  # The pilot draws one coefficient at a time.
            coding = neutral_coding(linear.likelihood.rows)
    columns = BackgroundColumns.standardised(working, marginal.layout, coding)
    df = marginal.partialled.df
    spectrum, effective_n = columns.spectrum(), min(marginal.effective_n, df + 1)
    sizes = learn_sizes(columns, spectrum, df, effective_n, marginal.dimensions.n, width, mode)
    return columns, spectrum, sizes._replace(g=sizes.g * to_log_odds(sizes.noise) ** classes)


def can_learn(height: int, columns: int) -> bool:
    return height <= _MOST_HEIGHT and height**2 * columns <= _MOST_OPERATIONS


def _starts(problem: LeastSquaresProblem, space: ModelSpace) -> list[frozenset[int]]:
    from bayesift.search.sampling.modes import ModeFinder  # It would slow an exact run's start.

    return ModeFinder(problem, space.searched()).explore()[1]


def _note(columns: int, rows: int, ratio: float) -> str:
    return (
        f"With {columns:,} columns for {rows:,} rows, the prior was learned from the table: "
        "how many effects to expect, and how large."
        + ("" if ratio else " It has no background of small effects.")
    )
