"""Suit the default prior to a wide table: how many effects, how large, and over what background."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bayesift.arrays import Floats
from bayesift.design.data import ModelData
from bayesift.design.partialling import PartialledDesign
from bayesift.design.source import Matrix
from bayesift.families import Family
from bayesift.marginal.background.columns import BackgroundColumns, Spectrum, in_chunks
from bayesift.marginal.background.pilot import learn_sizes
from bayesift.marginal.base import Linearisation, MarginalLikelihood
from bayesift.marginal.g_priors import GPriorMarginal
from bayesift.marginal.glm.surrogate import WorkingMarginal
from bayesift.marginal.least_squares import LeastSquaresProblem
from bayesift.posterior.background import Background, with_intercept
from bayesift.priors import Adaptive, ModelPrior, Tapered
from bayesift.priors.wide import LearnedSize, wideness
from bayesift.search.space import ModelSpace

_MOST_HEIGHT = 4_000  # of a matrix whose eigenvectors are found
_MOST_OPERATIONS = 1e12  # to form it
_MOST_ROUNDS = 12
_SETTLED = 0.03  # in the average row's η
_LARGEST_STEP = 2.0
_NODES = ndtri((np.arange(24) + 0.5) / 24)
_TOO_LARGE = (
    "The table is too large for the prior to be learned from it, so many weak effects would be "
    "missed."
)


class Suited(NamedTuple):
    plain: MarginalLikelihood  # without a background
    marginal: MarginalLikelihood
    space: ModelSpace
    notes: list[str]
    background: tuple[BackgroundColumns, Spectrum] | None = None
    starts: Sequence[frozenset[int]] = ()  # for the search


def suit_to_width(
    marginal: MarginalLikelihood, space: ModelSpace, data: ModelData, family: Family
) -> Suited:
    prior, layout, df = marginal.prior, marginal.layout, data.partialled.df
    p, effective_n = len(layout.columns), min(marginal.effective_n, df + 1)
    if not isinstance(prior, Adaptive) or df < 4 or not (width := wideness(p, effective_n)):
        return Suited(marginal, marginal, space, [])
    problem = marginal.approximation()
    working = problem.partialled
    if not can_learn(len(working.y), p):
        return Suited(marginal, marginal, space, [_TOO_LARGE])
    columns, n = BackgroundColumns.standardised(working, layout), marginal.dimensions.n
    spectrum = columns.spectrum()
    starts = _starts(problem, space)
    mode = np.flatnonzero(np.isin(layout.owner, list(starts[0])))
    sizes = learn_sizes(columns, spectrum, df, effective_n, n, width, mode)
    scale = float(f"{min(1, np.sqrt(sizes.g / n)):.2g}")
    prior = replace(prior, scale=max(scale * prior.scale, 1e-6))
    if space.prior == Tapered():
        space = replace(space, prior=LearnedSize(round(sizes.size * len(layout) / p, 1)))
    notes = [_note(p, data.n_rows, scale, space.prior, sizes.ratio)]
    plain = family.marginal(data, prior)
    if not sizes.ratio:
        return Suited(plain, plain, space, notes, starts=starts)
    if (linear := plain.linearisation()) is None:
        columns, spectrum = columns.scaled(sizes.variance), spectrum.scaled(sizes.variance)
        marginal = GPriorMarginal(layout, columns.whitened(spectrum), prior, p)
    else:
        data, likely = data.adjusted(), columns.scaled(sizes.variance + sizes.own_variances)
        working = _expansion(linear, data.require_rows().X, likely)
        columns = columns.scaled(sizes.variance)._replace(partialled=working)
        spectrum, variance = columns.spectrum(), data.intercept_variance
        marginal = WorkingMarginal(
            columns.whitened(spectrum), layout, prior, plain.dimensions, variance
        )
    return Suited(plain, marginal, space, notes, (columns, spectrum), starts)


def can_learn(height: int, columns: int) -> bool:
    return height <= _MOST_HEIGHT and height**2 * columns <= _MOST_OPERATIONS


def _starts(problem: LeastSquaresProblem, space: ModelSpace) -> list[frozenset[int]]:
    from bayesift.search.sampling.modes import ModeFinder  # It would slow an exact run's start.

    return ModeFinder(problem, space.searched()).explore()[1]


def _expansion(linear: Linearisation, X: Matrix, columns: BackgroundColumns) -> PartialledDesign:
    """The least squares of the best normal approximation, under a normal prior on these columns.

    Each row's derivatives are averaged over the posterior of its η. At the mode alone, they would
    leave a binary outcome's predictions too timid.
    """
    eta, sd = linear.eta, np.zeros(len(linear.eta))
    for _ in range(_MOST_ROUNDS):
        working = linear.working_design(eta + np.outer(_NODES, sd))
        mean, variance = _posterior_eta(columns._replace(partialled=working), X)
        step = np.clip(mean - eta, -_LARGEST_STEP, _LARGEST_STEP)
        change = np.abs(step).mean() + np.abs(np.sqrt(variance) - sd).mean()
        eta, sd = eta + step, np.sqrt(variance)
        if change < _SETTLED:
            break
    return working


def _posterior_eta(columns: BackgroundColumns, X: Matrix) -> tuple[Floats, Floats]:
    """By row: the mean and the variance."""
    working, design = columns.partialled, columns.partialled.columns
    background = Background.of(
        columns, columns.spectrum(), working.base, np.zeros(len(working.base))
    )
    on_base = np.linalg.solve(working.triangle, working.basis.T @ design.y)
    parts = [
        background.linear(with_intercept(X[rows], design.intercept))[1:]
        for rows in in_chunks(*X.shape)
    ]
    mean, variance = np.hstack(parts)
    return mean + design.y_centre + on_base @ design.of_rows(X, working.base), variance


def _note(columns: int, rows: int, scale: float, model_prior: ModelPrior, ratio: float) -> str:
    effects = "effects"
    if isinstance(model_prior, LearnedSize):
        effects = (
            f"about {model_prior.size:.0f} effects" if model_prior.leaning else "a few effects"
        )
    size = "the usual size" if scale == 1 else f"{scale:g} times the usual size"
    return (
        f"With {columns:,} columns for {rows:,} rows, the prior was learned from the table. It "
        f"allows for {effects} of {size}, and {'a' if ratio else 'no'} background of small ones."
    )
