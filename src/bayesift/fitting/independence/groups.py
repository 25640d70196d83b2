"""Columns whose groups the residuals may follow."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from bayesift.arrays import Floats, Ints
from bayesift.design.data import ModelData
from bayesift.design.encoding import Variable
from bayesift.design.gaps.labels import constant_within
from bayesift.design.leaks import blank_by_outcome
from bayesift.design.rows import Rows
from bayesift.design.source import Source
from bayesift.fitting.independence.order import serial_correlation, unsorted_pairs
from bayesift.fitting.independence.residuals import LEAST_EFFECT, LEAST_ROWS

MOST_CODED = 8
_LEAST_LEVELS = 8  # Fewer are an ordinary predictor, and too few to cluster by.
_LEAST_CLUSTERS = 20  # Fewer are as often periods or doses, and would cost much precision.
_LEAST_SPREAD = 5  # of codes, in a few rows


class Coded(NamedTuple):
    """A column of labels, dates or whole numbers."""

    name: str
    codes: Ints  # A row without a value has its own.
    levels: int
    kind: str

    @property
    def is_ordered(self) -> bool:
        return self.kind != "factor"

    @property
    def has_groups(self) -> bool:
        return self.levels < len(self.codes) - 5 and not self.is_measurement

    @property
    def is_measurement(self) -> bool:
        """Its frequencies rise and fall with its value, as those of codes have no reason to."""
        sizes = np.bincount(self.codes)[: self.levels]
        excess = sizes - sizes.mean()
        is_uneven = excess.std() > sizes.mean() / 2
        is_smooth = excess[1:] @ excess[:-1] > excess @ excess / 2
        return bool(self.kind == "number" and is_uneven and is_smooth)

    @property
    def is_calendar(self) -> bool:
        """Does it only rise, or only fall, as the years do?"""
        steps = np.diff(self.codes)
        return self.is_ordered and bool((steps >= 0).all() or (steps <= 0).all())

    @property
    def is_clock(self) -> bool:
        """Does it rise or fall with every row?"""
        return self.is_ordered and bool((np.abs(np.diff(self.codes)) == 1).all())


def coded_columns(data: ModelData, places: Ints) -> Iterator[Coded]:
    """Those of the table that have enough levels, and that the model does not account for."""
    source = data.require_rows().source
    if source is None or source.sparse is not None:
        return
    known = {*data.outcome.columns(), *(n for f in _factors(data) for n in f.expression.columns)}
    labels = [name for name, kind in source.column_types.items() if kind != "number"]
    if labels:
        known.update(blank_by_outcome(source, labels, data.require_rows().y))
    for name in [*labels, *_whole_numbers(source, places)]:
        if name not in known:
            kind, column = source.column_types[name], source.frame[name]
            is_number = kind != "factor"
            values = (column if is_number else column.cat.codes).to_numpy()[places]
            codes, levels = pd.factorize(values, sort=True)
            missing = (codes if is_number else values) < 0
            # Labels that many rows lack may follow from the outcome, as a cause of death does.
            if len(levels) >= _LEAST_LEVELS and missing.mean() < 0.5:
                codes = np.where(missing, len(levels) + np.cumsum(missing), codes)
                yield Coded(name, codes, len(levels), kind)


def _factors(data: ModelData) -> Iterator[Variable]:
    parts = (term.variables for term in data.encoding.terms if not term.plain)
    return (own[0] for own in parts if len(own) == 1 and own[0].levels)


def _whole_numbers(source: Source, places: Ints) -> list[str]:
    """By a few of the rows, those that could be codes."""
    is_number = np.array(list(source.column_types.values())) == "number"
    few = source.frame.take(places[np.linspace(0, len(places) - 1, LEAST_ROWS).astype(int)])
    values = few.to_numpy()[:, is_number].astype(float)
    spread = np.fmax.reduce(values) - np.fmin.reduce(values)
    whole = ~(np.abs(values - np.rint(values)) > 0).any(axis=0) & (spread >= _LEAST_SPREAD)
    return list(source.frame.columns[is_number][whole][: 4 * MOST_CODED])


def grouping_p_value(residuals: Floats, column: Coded) -> float:
    """From the products of the pairs within groups, whatever the size of each row's noise."""
    codes, sizes = column.codes, np.bincount(column.codes)
    weights, fitted = (sizes > 1) / np.maximum(sizes, 1), 0.0
    if column.is_ordered:  # A smooth effect of a number is a missing term, and no sign of groups.
        if _follows_value(residuals, column):
            return 1.0
        trend = np.vander((np.cumsum(sizes) - sizes / 2) / len(codes) - 0.5, 4)
        gram = (trend.T * sizes) @ trend + 1e-9 * np.eye(4)
        slopes = np.linalg.solve(gram, np.bincount(codes, residuals) @ trend)
        residuals, fitted = residuals - (trend @ slopes)[codes], 3 * np.mean(sizes > 1)
    totals = np.bincount(codes, residuals)
    excess = weights @ (totals**2 - np.bincount(codes, residuals**2)) + fitted
    if excess <= (LEAST_EFFECT - 1) * (sizes > 1).sum():
        return 1.0
    # A large group's mean is no part of its noise. In a small one, it may be two rare events.
    noise = (residuals - (totals * weights * (1 - 2 * weights))[codes]) ** 2
    seen = np.bincount(codes, noise) ** 2 - np.bincount(codes, noise**2)
    pairs = weights**2 * np.maximum(seen, sizes * (sizes - 1) * noise.mean() ** 2)
    df = pairs.sum() ** 3 / (pairs**1.5).sum() ** 2  # of a chi-squared with the same skewness
    return float(chdtrc(df, df + excess * np.sqrt(df / pairs.sum())))


def _follows_value(residuals: Floats, column: Coded) -> bool:
    """As under a step or a curve. The groups of neighbouring codes have nothing in common."""
    sizes, totals, squares = (
        np.bincount(column.codes, values)[: column.levels]
        for values in (None, residuals, residuals**2)
    )
    # The mean product of two rows, with each value's pairs weighted as in the test itself.
    within = np.sum((totals**2 - squares) / sizes) / max(np.sum(sizes - 1), 1)
    scaled, roots = totals / np.sqrt(sizes), np.sqrt(sizes)
    between = scaled[1:] @ scaled[:-1] / (roots[1:] @ roots[:-1])
    return bool(between > within / 2)


def panel_units(
    data: ModelData, rows: Rows, places: Ints, eta: Floats, residuals: Floats, others: list[Coded]
) -> Iterator[Coded]:
    """Factors of the model within whose levels each row's residual follows the one before."""
    if (source := data.require_rows().source) is None or source.sparse is not None:
        return
    outcome = rows.y / rows.trials if rows.exit is None else rows.exit
    large = (f.expression.columns for f in _factors(data) if len(f.levels or ()) >= _LEAST_CLUSTERS)
    names = [name for own in large if len(own) == 1 for name in own if name in source.frame]
    for name in names[:MOST_CODED]:
        codes, labels = pd.factorize(source.frame[name].take(places), use_na_sentinel=False)
        sizes, order = np.bincount(codes), _panel_order(codes, others)
        centred = residuals - (np.bincount(codes, residuals) / sizes)[codes]
        # Centring makes the independent rows of a level differ, by this much.
        bias = np.bincount(codes, centred**2) / np.maximum(sizes * (sizes - 1), 1)
        products = centred[order[1:]] * centred[order[:-1]] + bias[codes[order[1:]]]
        pairs = np.diff(codes[order]) == 0
        steps = (np.diff(c.codes[order])[pairs] for c in others if c.is_ordered)
        if not any((own > 0).all() or (own < 0).all() for own in steps):  # No column is a clock.
            pairs &= unsorted_pairs(outcome[order], eta[order])
        # The hours of one long series are no units: clusters would part its likest rows.
        apart = (np.diff(codes) != 0) & unsorted_pairs(outcome, eta)
        across = serial_correlation((residuals[1:] * residuals[:-1])[apart])
        if serial_correlation(products[pairs]) > across:
            yield Coded(name, codes, len(labels), "factor")


def _panel_order(units: Ints, columns: list[Coded]) -> Ints:
    """By unit, and then by a column of periods that the units share, or else as the rows stand."""
    for column in columns:
        if column.is_ordered and column.levels <= 2 * np.bincount(units).max():
            order = np.lexsort((column.codes, units))
            if (np.diff(units[order]) | np.diff(column.codes[order])).all():  # None comes twice.
                return order
    return np.argsort(units, kind="stable")


def are_clusters(data: ModelData, name: str) -> bool:
    source = data.require_rows().source
    assert source is not None
    return source.frame[name].nunique() >= _LEAST_CLUSTERS or has_constant_term(data, name)


def has_constant_term(data: ModelData, name: str) -> bool:
    """Is a term that does not read this column constant within its groups?"""
    rows, encoding, columns = data.require_rows(), data.encoding, data.layout.columns
    assert rows.source is not None
    codes, _ = pd.factorize(rows.source.frame[name])
    constant = columns[constant_within(codes, rows.X)[columns - encoding.intercept]]
    terms = (encoding.terms[t] for t in encoding.owners(constant))
    return any(all(name not in v.expression.columns for v in term.variables) for term in terms)
