"""Weigh down the rows that would mislead a wide fit: copies, and rows with wild predictors.

Many columns fit a row's noise, which its copies then seem to confirm. And they can cancel one
another in a wild row, so that any real term brings false ones with it.
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from bayesift.arrays import Floats
from bayesift.design.cross_products import cross_products
from bayesift.design.data import ModelData
from bayesift.design.dependences import find_dependences
from bayesift.design.likeness import Pairs, chance_of_a_tie, near_pairs, positions, rarity, tameness
from bayesift.design.partialling import CentredDesign, PartialledDesign
from bayesift.design.rows import Rows
from bayesift.errors import count, listing
from bayesift.families import Family
from bayesift.fitting.background import can_learn
from bayesift.marginal.background.columns import BackgroundColumns
from bayesift.marginal.background.pilot import learn_sizes
from bayesift.marginal.residuals.ramp import ramp
from bayesift.priors import Adaptive, Prior
from bayesift.priors.wide import wideness

_ROWS_TO_A_COLUMN = 12, 8  # at which copies begin to be looked for, and count in full
_ONSET = 0, 0.2  # in the wideness that the table has without its copies
_LEAST_WEIGHT = 1e-30
_CONFIDENCE = 0.8
_MOST_ROUNDS = 3
_SETTLED = 0.03  # a relative change in the number of rows


def weigh_odd_rows(data: ModelData, family: Family, prior: Prior) -> ModelData:
    """Its `n_rows` counts each set of copies as the one row, or few, that it is worth."""
    rows, p = data.rows, len(data.layout.columns)
    if rows is None or not isinstance(prior, Adaptive) or not wideness(p, 0):
        return data
    if not (few := ramp(data.n_rows / p, _ROWS_TO_A_COLUMN)) or not can_learn(len(rows), p):
        return data
    counts = rows.counts(data.outcome.weight_type)
    room = min(family.effective_n(rows) / data.encoding.predictors, data.partialled.df + 1)
    points, notes = positions(rows.X, counts), []
    if (power := ramp(wideness(p, room), _ONSET)) and (tame := tameness(points, counts)).min() < 1:
        # A wild row sets the scale of its columns, which hides how far out it is.
        points = positions(rows.X, counts * tame.clip(_LEAST_WEIGHT))
        tame = tameness(points, counts).clip(_LEAST_WEIGHT) ** power
        rows = rows.shared(tame)
        counts = counts * tame
        notes += _far_note(rows.index[tame < 0.5].tolist())
    # Neighbours in time have a correlation of their own, and a subject's spells are no copies.
    if not (data.outcome.has("time") or data.outcome.has("entry")):
        tie = chance_of_a_tie(rows.y, counts)
        pairs = near_pairs(points, counts, rarity(rows.X, counts))
        distinct = counts @ _shares(pairs, 1, len(rows)) / counts.sum()
        strength = few * ramp(wideness(p, room * distinct), _ONSET)
        if strength and len(pairs.copies):
            shares = _settled_shares(
                data, rows, family, pairs._replace(copies=strength * pairs.copies), tie
            )
            rows = rows.shared(shares)
            data = _with_dependences_of(data, distinct * counts.sum())
            notes += _copies_note(counts.sum(), float(counts @ shares))
    if rows is data.rows:
        return data
    data = data.with_rows(rows)
    return replace(data, n_rows=data.partialled.columns.n, notes=(*data.notes, *notes))


def _with_dependences_of(data: ModelData, distinct: float) -> ModelData:
    """Among fewer distinct rows than columns, some columns are bound to combine to 0."""
    design, old = data.partialled.columns, data.dependences
    if data.absorbed or not old.null.size:
        return data
    design = CentredDesign(design.products.counted_as(distinct), design.intercept)
    found = find_dependences(data.encoding, data.layout, design, design, lambda: old.spread)
    return replace(data, dependences=found)


def _shares(pairs: Pairs, correlation: Floats | float, rows: int) -> Floats:
    """One over the design effect, so that a set of copies has the weight of its mean."""
    return 1 / (1 + np.bincount(pairs.first, pairs.copies * correlation, rows))


def _settled_shares(
    data: ModelData, rows: Rows, family: Family, pairs: Pairs, tie: float
) -> Floats:
    """Copies share their noise as far as their outcomes differ by less than the noise would.

    Outcomes that often `tie` have next to no noise in places, so they must differ by far less.
    """
    counts, (y, weights) = (
        rows.counts(data.outcome.weight_type),
        family.working_response(rows, None),
    )
    variances = counts / weights if data.outcome.weight_type != "sampling" else np.ones(len(y))
    first, second = pairs.first, pairs.second
    squares = (y[first] - y[second]) ** 2 / (variances[first] + variances[second])
    semivariance = _rising_in(pairs.distance, squares, counts[first] * pairs.copies)
    shares = _shares(pairs, 1, len(y))
    for _ in range(_MOST_ROUNDS if semivariance.any() else 0):
        before = float(counts @ shares)
        noise = _noise(data, rows, y, shares * counts / variances, before) * max(1 - tie, 1e-9)
        shares = _shares(pairs, (1 - semivariance / noise).clip(0), len(y))
        if abs(counts @ shares / before - 1) < _SETTLED or (shares == 1).all():
            break
    return shares


def _rising_in(distance: Floats, values: Floats, weights: Floats) -> Floats:
    """A variogram that never falls with the distance. It is on the high side if pairs are few."""
    from scipy.optimize import isotonic_regression

    _, bins = np.unique(np.ceil(20 * np.sqrt(distance)), return_inverse=True)
    totals = np.bincount(bins, weights)
    means = np.bincount(bins, weights * values) / totals
    fit = isotonic_regression(means, weights=totals)
    pairs = np.repeat(fit.weights, np.diff(fit.blocks)).clip(2) / 2
    return np.asarray((fit.x * pairs / chdtri(pairs, _CONFIDENCE))[bins])


def _noise(data: ModelData, rows: Rows, y: Floats, weights: Floats, n: float) -> float:
    """Its variance, beside the effects and the background that a pilot run finds."""
    products = cross_products(rows.X, y, weights).counted_as(n)
    working = PartialledDesign(CentredDesign(products, data.encoding.intercept), data.layout.base)
    if working.df < 4 or not working.rss:
        return (working.rss or 1) / max(working.df, 1)
    columns, df = BackgroundColumns.standardised(working, data.layout), working.df
    return learn_sizes(columns, columns.spectrum(), df, df + 1, n, 1, data.layout.base[:0]).noise


def _far_note(labels: list[object]) -> list[str]:
    note = (
        f"The predictors of {count(len(labels), 'row')} lie far beyond those of the others, so "
        f"{'it counts' if len(labels) == 1 else 'they count'} for little: {listing(labels)}. "
        "Are the units right?"
    )
    return [note] if labels else []


def _copies_note(rows: float, worth: float) -> list[str]:
    note = (
        "Some rows are copies or near copies of others, in the outcome too. So the "
        f"{rows:,.0f} rows count as {worth:,.0f}."
    )
    return [note] if rows - worth > 0.9 else []
