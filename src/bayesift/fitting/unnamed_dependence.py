"""Find residuals that follow a grouping column, or the order of the rows."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.data import ModelData
from bayesift.design.encoding import BLANK, Variable
from bayesift.design.formula import Expression
from bayesift.design.gaps.labels import constant_within
from bayesift.design.rows import Rows
from bayesift.design.source import Source
from bayesift.families import Family

_LEVEL = 0.001  # of false alarms, for the groups and again for the order
_LEAST_EFFECT = 1.25  # on a variance, to be worth a warning
_LEAST_ROWS, _ALL_ROWS, _MOST_ROWS, _RUNS = 20, 2000, 10_000, 10
_MOST_COLUMNS, _STRONGEST = 100, 5  # of the model whose residuals are checked
_MOST_CODED = 8
_LEAST_LEVELS = 8  # Fewer are an ordinary predictor, and too few to cluster by.
_LEAST_CLUSTERS = 20  # Fewer are as often periods or doses, and would cost much precision.
_LEAST_SPREAD = 5  # of codes, in a few rows


class _Coded(NamedTuple):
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
    def is_clock(self) -> bool:
        """Does it rise or fall with every row?"""
        return self.is_ordered and bool((np.abs(np.diff(self.codes)) == 1).all())


class Dependence(NamedTuple):
    warning: str = ""
    groups: str | None = None  # the column, if it can serve as clusters


def cluster_labels(source: Source, name: str) -> "pd.Series[Any]":
    """A row without a label is a cluster of its own."""
    if not (blank := (labels := source.frame[name]).isna()).any():
        return labels
    return (f"{name} " + labels.astype(str)).mask(blank, f"{BLANK} " + blank.cumsum().astype(str))


def with_clusters(data: ModelData, name: str) -> ModelData:
    """As if cluster= had named it, but it stays among the terms."""
    rows = data.require_rows()
    assert rows.source is not None
    sources = {**data.outcome.sources, "cluster": (Expression.column(name),)}
    note = f"Rows with the same {name!r} have similar residuals, so they are taken as clusters."
    data = replace(data, outcome=replace(data.outcome, sources=sources), notes=(*data.notes, note))
    codes, _ = pd.factorize(cluster_labels(rows.source, name), sort=True)
    return replace(data, rows=replace(rows, cluster=codes))


def find_dependence(data: ModelData, family: Family, tame: Floats | float) -> Dependence | None:
    """None if the rows cannot be checked.

    `tame` is about 0 for wild rows, which would hide any pattern.
    """
    if data.rows is None or len(data.rows) < _LEAST_ROWS or not data.partialled.rss:
        return None
    places = _checked_rows(len(data.rows))
    if np.ndim(share := data.rows.share):  # Copies have been allowed for, so one of each will do.
        places = np.flatnonzero(np.diff(np.floor(np.cumsum(share) + 0.4), prepend=0))
    rows = data.rows if len(places) == len(data.rows) else data.rows[places]
    if isinstance(tame, np.ndarray):
        rows = replace(rows, weights=rows.weights * tame[places])
    if (fit := _fit(data, family, rows)) is None:
        return None
    eta, residuals = fit
    columns = list(islice(_coded_columns(data, places), _MOST_CODED))
    tests = {c.name: _grouping_p_value(residuals, c) for c in columns if c.has_groups}
    found = [c for c in columns if c.name in tests and tests[c.name] < _LEVEL / len(tests)]
    if not any(_has_constant_term(data, c.name) for c in found):  # It has the most to lose.
        found += _panel_units(data, rows, places, eta, residuals, columns)
    if found:
        name = max(found, key=lambda column: (column.levels, -tests.get(column.name, 1))).name
        return Dependence(
            f"Rows with the same {name!r} have similar residuals, which can overstate the "
            f"evidence. If they belong together, name that column with cluster=.",
            name if _are_clusters(data, name) else None,
        )
    products = residuals[1:] * residuals[:-1]
    if not any(column.is_clock for column in columns):
        outcome = rows.y / rows.trials if rows.exit is None else rows.exit
        products = products[_unsorted_pairs(outcome, eta)]
    if not (correlation := _serial_correlation(products)):
        return Dependence()
    remedy = "name their times with time=, or their groups with cluster="
    if not family.adds_noise:
        remedy = "name their groups, or long stretches of time, with cluster="
    return Dependence(
        f"Neighbouring rows have similar residuals (correlation {correlation:.2f}), which can "
        f"overstate the evidence. If their order means something, {remedy}."
    )


def _are_clusters(data: ModelData, name: str) -> bool:
    source = data.require_rows().source
    assert source is not None
    return source.frame[name].nunique() >= _LEAST_CLUSTERS or _has_constant_term(data, name)


def _has_constant_term(data: ModelData, name: str) -> bool:
    """Is a term that does not read this column constant within its groups?"""
    rows, encoding, columns = data.require_rows(), data.encoding, data.layout.columns
    assert rows.source is not None
    codes, _ = pd.factorize(rows.source.frame[name])
    constant = columns[constant_within(codes, rows.X)[columns - encoding.intercept]]
    terms = (encoding.terms[t] for t in encoding.owners(constant))
    return any(all(name not in v.expression.columns for v in term.variables) for term in terms)


def _checked_rows(n: int) -> Ints:
    """Of a long table, a few runs of neighbours."""
    if n <= _ALL_ROWS:
        return np.arange(n)
    length = min(max(n // 30, _ALL_ROWS), _MOST_ROWS) // _RUNS
    starts = np.linspace(0, n - length, _RUNS).astype(int)
    return np.ravel(starts[:, None] + np.arange(length))


def _fit(data: ModelData, family: Family, rows: Rows) -> tuple[Floats, Floats] | None:
    """η and standardised residuals, from the full model or from its strongest columns."""
    layout, partialled = data.layout, data.partialled
    columns, most = layout.columns, min(len(rows) // 2, _MOST_COLUMNS)
    if len(layout.base) + len(columns) > most:
        products = partialled.inner(partialled.y[:, None])[0, columns]
        strength = products**2 / partialled.squares[columns] * partialled.df / partialled.rss
        strongest = np.argsort(-strength)[:_STRONGEST]
        columns = columns[strongest[strength[strongest] > 2 * np.log(len(columns) + 1) + 4]]
    columns = np.r_[layout.base, columns]
    if len(columns) > len(rows) // 2:
        return None
    design = partialled.columns.of_rows(rows.X, columns)
    design /= np.sqrt(partialled.columns.squares[columns])[:, None]
    response, weights = family.working_response(rows, None)
    for _ in range(8):
        level = weights @ response / weights.sum() * data.encoding.intercept
        weighted = design * weights
        gram = weighted @ design.T
        gram.flat[:: len(gram) + 1] += 1e-12 * gram.trace() + 1e-300
        eta = level + np.linalg.solve(gram, weighted @ (response - level)) @ design
        before, (response, weights) = weights, family.working_response(rows, eta)
        if np.abs(weights - before).sum() <= 0.02 * weights.sum():
            break
    residuals = (response - eta) * np.sqrt(weights)
    if not residuals @ residuals > 1e-12 * (weights @ (response - level) ** 2):
        return None
    if data.outcome.weight_type == "sampling":  # They may depend on the outcome.
        residuals *= np.sqrt(rows.weights)
    residuals -= residuals.mean()
    return eta, residuals / (residuals.std() + 1e-300)


def _coded_columns(data: ModelData, places: Ints) -> Iterator[_Coded]:
    """Those of the table that have enough levels, and that the model does not account for."""
    source = data.require_rows().source
    if source is None or source.sparse is not None:
        return
    known = {*data.outcome.columns(), *(n for f in _factors(data) for n in f.expression.columns)}
    labels = [name for name, kind in source.column_types.items() if kind != "number"]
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
                yield _Coded(name, codes, len(levels), kind)


def _factors(data: ModelData) -> Iterator[Variable]:
    parts = (term.variables for term in data.encoding.terms if not term.plain)
    return (own[0] for own in parts if len(own) == 1 and own[0].levels)


def _panel_units(
    data: ModelData, rows: Rows, places: Ints, eta: Floats, residuals: Floats, others: list[_Coded]
) -> Iterator[_Coded]:
    """Factors of the model within whose levels each row's residual follows the one before."""
    if (source := data.require_rows().source) is None or source.sparse is not None:
        return
    outcome = rows.y / rows.trials if rows.exit is None else rows.exit
    large = (f.expression.columns for f in _factors(data) if len(f.levels or ()) >= _LEAST_CLUSTERS)
    names = [name for own in large if len(own) == 1 for name in own if name in source.frame]
    for name in names[:_MOST_CODED]:
        codes, labels = pd.factorize(source.frame[name].take(places), use_na_sentinel=False)
        sizes, order = np.bincount(codes), np.argsort(codes, kind="stable")
        centred = residuals - (np.bincount(codes, residuals) / sizes)[codes]
        # Centring makes the independent rows of a level differ, by this much.
        bias = np.bincount(codes, centred**2) / np.maximum(sizes * (sizes - 1), 1)
        products = centred[order[1:]] * centred[order[:-1]] + bias[codes[order[1:]]]
        pairs = np.diff(codes[order]) == 0
        steps = (np.diff(c.codes[order])[pairs] for c in others if c.is_ordered)
        if not any((own > 0).all() or (own < 0).all() for own in steps):  # No column is a clock.
            pairs &= _unsorted_pairs(outcome[order], eta[order])
        # The hours of one long series are no units: clusters would part its likest rows.
        across = _serial_correlation((residuals[1:] * residuals[:-1])[np.diff(codes) != 0])
        if _serial_correlation(products[pairs]) > across:
            yield _Coded(name, codes, len(labels), "factor")


def _whole_numbers(source: Source, places: Ints) -> list[str]:
    """By a few of the rows, those that could be codes."""
    is_number = np.array(list(source.column_types.values())) == "number"
    few = source.frame.take(places[np.linspace(0, len(places) - 1, _LEAST_ROWS).astype(int)])
    values = few.to_numpy()[:, is_number].astype(float)
    spread = np.fmax.reduce(values) - np.fmin.reduce(values)
    whole = ~(np.abs(values - np.rint(values)) > 0).any(axis=0) & (spread >= _LEAST_SPREAD)
    return list(source.frame.columns[is_number][whole][: 4 * _MOST_CODED])


def _grouping_p_value(residuals: Floats, column: _Coded) -> float:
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
    if excess <= (_LEAST_EFFECT - 1) * (sizes > 1).sum():
        return 1.0
    # A large group's mean is no part of its noise. In a small one, it may be two rare events.
    noise = (residuals - (totals * weights * (1 - 2 * weights))[codes]) ** 2
    seen = np.bincount(codes, noise) ** 2 - np.bincount(codes, noise**2)
    pairs = weights**2 * np.maximum(seen, sizes * (sizes - 1) * noise.mean() ** 2)
    df = pairs.sum() ** 3 / (pairs**1.5).sum() ** 2  # of a chi-squared with the same skewness
    return float(chdtrc(df, df + excess * np.sqrt(df / pairs.sum())))


def _follows_value(residuals: Floats, column: _Coded) -> bool:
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


def _serial_correlation(products: Floats) -> float:
    """From the products of neighbours; 0 unless it is beyond doubt and large enough to matter."""
    if len(products) < _LEAST_ROWS - 1:
        return 0.0
    z = products.sum() / np.sqrt(np.maximum(products @ products, len(products)))
    correlation = float(products.mean())
    matters = 1 + correlation > _LEAST_EFFECT * (1 - correlation)
    return correlation if matters and ndtr(-z) < _LEVEL else 0.0


def _unsorted_pairs(y: Floats, eta: Floats) -> Bools:
    """Neighbours are alike anyway if rows are sorted by y, as a whole or within equal rows of X."""
    steps, same = np.diff(y), np.abs(np.diff(eta)) <= 1e-12 * np.ptp(eta)
    sorted_runs = same & _is_sorted(steps[same])
    return np.asarray(~(sorted_runs | _is_sorted(steps) | _has_zeros_apart(y)))


def _has_zeros_apart(y: Floats) -> bool:
    """Many rows have the least outcome, and they are stored in one block."""
    least = y == y.min()
    return bool(least.mean() > 0.05 and np.count_nonzero(np.diff(least)) <= 2)


def _is_sorted(steps: Floats) -> bool:
    """Also if that holds only within groups, or with some slips."""
    fewer, more = sorted([np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)])
    return bool(fewer <= max(more / 3, len(steps) / 50, 1))
