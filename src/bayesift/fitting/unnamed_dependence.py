"""Find residuals that follow a grouping column, or the order of the rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import orth
from scipy.special import chdtrc, ndtr

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.data import ModelData
from bayesift.design.encoding import BLANK, Variable
from bayesift.design.formula import Expression
from bayesift.design.gaps.labels import constant_within
from bayesift.design.leaks import blank_by_outcome
from bayesift.design.rows import Rows
from bayesift.design.source import Source
from bayesift.errors import quietly
from bayesift.families import Family

_LEVEL = 0.001  # of false alarms, for the groups and again for the order
_LEAST_EFFECT = 1.25  # on a variance, to be worth a warning
_LEAST_ROWS, _ALL_ROWS, _MOST_ROWS, _RUNS = 20, 2000, 10_000, 10
_MOST_COLUMNS, _STRONGEST = 100, 5  # of the model whose residuals are checked
_MOST_CODED = 8
_LEAST_LEVELS = 8  # Fewer are an ordinary predictor, and too few to cluster by.
_LEAST_CLUSTERS = 20  # Fewer are as often periods or doses, and would cost much precision.
_LEAST_SPREAD = 5  # of codes, in a few rows
_PIECE, _SHORTEST_RUN = 50, 10  # rows that get a curve of their own
_MOST_KEYS = 3
_LEAST_SLOPE = 0.9  # of the whitened outcome on η
_LOCAL_LEVEL = 0.01
_LEAST_LEFT = 0.05  # of the residuals' variance: less is what the curves have missed of a curve
_LEAST_UNSORTED = 0.9  # of the pairs of neighbours: an AR(1) would bias rows sorted by outcome
_TAKEN_AS_TIME = (
    "Neighbouring rows have similar residuals, so their order is taken as time. If it is not, set "
    "errors='robust' or 'normal'."
)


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


class _Fit(NamedTuple):
    eta: Floats
    residuals: Floats  # standardised
    signal: Floats  # η about its mean, on their scale
    columns: int


class Dependence(NamedTuple):
    warning: str = ""
    groups: str | None = None  # the column, if it can serve as clusters
    is_series: bool = False  # the order of the rows can serve as time


def found_arrays(prepared: ModelData, fitted: ModelData) -> "dict[str, pd.Series[Any]]":
    """By role, the clusters or times that the fit has found, as a caller would give them."""
    source, outcome = prepared.require_rows().source, fitted.outcome
    assert source is not None
    if outcome.has("cluster") and not prepared.outcome.has("cluster"):
        return {"cluster": _cluster_labels(source, *outcome.columns("cluster"))}
    if outcome.has("time") and not prepared.outcome.has("time"):
        return {"time": pd.Series(fitted.require_rows().time, source.frame.index, name="time")}
    return {}


def _cluster_labels(source: Source, name: str) -> "pd.Series[Any]":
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
    codes, _ = pd.factorize(_cluster_labels(rows.source, name), sort=True)
    return replace(data, rows=replace(rows, cluster=codes))


def in_row_order(data: ModelData, prepare: Callable[[Source], ModelData] | None) -> ModelData:
    """As if time= had numbered the rows. Gaps are filled anew, from the neighbours too."""
    rows = data.require_rows()
    time, source = np.arange(len(rows), dtype=float), rows.source
    assert source is not None
    notes = (*data.notes, _TAKEN_AS_TIME)
    if data.imputed and prepare is not None:
        arrays = {**source.arrays, "time": pd.Series(time, source.frame.index)}
        with quietly():
            timed = prepare(replace(source, arrays=arrays))
        return replace(timed, notes=notes, fingerprint=data.fingerprint)
    outcome = replace(data.outcome, arrays=(*data.outcome.arrays, "time"))
    return replace(data, rows=replace(rows, time=time), outcome=outcome, notes=notes)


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
    columns = list(islice(_coded_columns(data, places), _MOST_CODED))
    tests = {c.name: _grouping_p_value(fit.residuals, c) for c in columns if c.has_groups}
    order = _serial_dependence(data, family, rows, places, fit, any(c.is_clock for c in columns))
    found = [c for c in columns if c.name in tests and tests[c.name] < _LEVEL / len(tests)]
    if not any(_has_constant_term(data, c.name) for c in found):  # It has the most to lose.
        found += _panel_units(data, rows, places, fit.eta, fit.residuals, columns)
    if found:
        name = max(found, key=lambda column: (column.levels, -tests.get(column.name, 1))).name
        return Dependence(
            f"Rows with the same {name!r} have similar residuals, which can overstate the "
            f"evidence. If they belong together, name that column with cluster=.",
            name if _are_clusters(data, name) else None,
            order.is_series,
        )
    return order


def _serial_dependence(
    data: ModelData, family: Family, rows: Rows, places: Ints, fit: _Fit, has_clock: bool
) -> Dependence:
    eta, residuals = fit.eta, fit.residuals
    products = residuals[1:] * residuals[:-1]
    unsorted = _unsorted_pairs(rows.y / rows.trials if rows.exit is None else rows.exit, eta)
    if not (correlation := _serial_correlation(products if has_clock else products[unsorted])):
        return Dependence()
    remedy = "name their times with time=, or their groups with cluster="
    if not family.adds_noise:
        remedy = "name their groups, or long stretches of time, with cluster="
    warning = (
        f"Neighbouring rows have similar residuals (correlation {correlation:.2f}), which can "
        f"overstate the evidence. If their order means something, {remedy}."
    )
    source = data.require_rows().source
    # Factors without columns may part the rows into several series.
    takes_time = family.adds_noise and data.outcome.weight_type == "precision"
    if source is None or not takes_time or data.encoding.by_level:
        return Dependence(warning)
    is_series = bool(unsorted.mean() > _LEAST_UNSORTED) and _is_local(residuals, source, places)
    return Dependence(warning, is_series=is_series and not _whitening_shrinks(fit))


def _whitening_shrinks(fit: _Fit) -> bool:
    """Beyond chance, as it does if the order follows the outcome. A Hausman test along η."""
    signal, y, slope = fit.signal, fit.signal + fit.residuals, 1.0
    if not (size := signal @ signal) > 1e-9:
        return False
    for _ in range(5):
        errors = y - slope * signal
        lag = np.clip(1 - np.mean(np.diff(errors) ** 2) / errors.var() / 2, 0, 0.999)
        x, whitened = (values[1:] - lag * values[:-1] for values in (signal, y))
        slope = (x @ whitened) / (x @ x)
    fading = lag ** np.arange(len(y))
    plain = 2 * fading @ np.correlate(signal, signal, "full")[len(y) - 1 :] / size - 1
    # What least squares has more of variance, in units of that under independence.
    excess = errors.var() * max(plain - (1 - lag**2) * size / (x @ x), 1e-9)
    z = ((1 - slope) * size - fit.columns * excess) / np.sqrt(size * excess)  # η is overfitted.
    return bool(slope < _LEAST_SLOPE and ndtr(-z) < _LOCAL_LEVEL)


def _is_local(residuals: Floats, source: Source, places: Ints) -> bool:
    """Are neighbours still alike about a curve? Sorting leaves independent noise about one."""
    n, products, left, df = len(places), [], 0.0, 0
    pieces = np.clip(n // _PIECE, 1, _RUNS)
    keys = list(islice(_sort_keys(source, places), _MOST_KEYS))
    cuts = np.unique(np.concatenate([np.arange(pieces) * n // pieces, *(k[1] for k in keys)]))
    table = np.column_stack([residuals, np.arange(n), *(k[0] for k in keys)])
    for piece in np.split(table, cuts[1:]):
        x = (piece[:, 1:] - piece[:, 1:].mean(axis=0)) / (piece[:, 1:].std(axis=0) + 1e-300)
        basis = orth(np.c_[np.ones(len(x)), x, x**2], 1e-8)
        if (own := len(x) - basis.shape[1]) > 1:
            rest = piece[:, 0] - basis @ (piece[:, 0] @ basis)
            # Fitting the curve makes independent neighbours differ, by this much.
            bias = (basis[1:] * basis[:-1]).sum(axis=1) * (rest @ rest) / own
            products.append(rest[1:] * rest[:-1] + bias)
            left, df = left + rest @ rest, df + own
    if not df:
        return False
    variance = max(left / df, _LEAST_LEFT)
    return bool(_serial_correlation(np.concatenate(products) / variance, _LOCAL_LEVEL))


def _sort_keys(source: Source, places: Ints) -> Iterator[tuple[Floats, Ints]]:
    """Columns that are sorted, perhaps within groups: their values, and where a curve must end."""
    numbers = source.frame.iloc[:, :_MOST_COLUMNS].take(places).select_dtypes("number")
    for values in numbers.ffill().bfill().to_numpy(float).T:
        if np.isfinite(values).all():
            steps = np.diff(values)
            back, on = sorted([np.flatnonzero(steps > 0), np.flatnonzero(steps < 0)], key=len)
            if len(on) and len(back) <= min(len(on) / 3, len(places) / _SHORTEST_RUN):
                # Replicates of a dose share whatever a curve misses of its effect.
                has_replicates = len(on) < len(places) / 2
                yield values, 1 + (np.r_[back, on] if has_replicates else back)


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


def _fit(data: ModelData, family: Family, rows: Rows) -> _Fit | None:
    """Of the full model, or of its strongest columns."""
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
    signal, scale = (eta - level) * np.sqrt(weights), residuals.std() + 1e-300
    return _Fit(eta, residuals / scale, signal / scale, len(columns))


def _coded_columns(data: ModelData, places: Ints) -> Iterator[_Coded]:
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
        sizes, order = np.bincount(codes), _panel_order(codes, others)
        centred = residuals - (np.bincount(codes, residuals) / sizes)[codes]
        # Centring makes the independent rows of a level differ, by this much.
        bias = np.bincount(codes, centred**2) / np.maximum(sizes * (sizes - 1), 1)
        products = centred[order[1:]] * centred[order[:-1]] + bias[codes[order[1:]]]
        pairs = np.diff(codes[order]) == 0
        steps = (np.diff(c.codes[order])[pairs] for c in others if c.is_ordered)
        if not any((own > 0).all() or (own < 0).all() for own in steps):  # No column is a clock.
            pairs &= _unsorted_pairs(outcome[order], eta[order])
        # The hours of one long series are no units: clusters would part its likest rows.
        apart = (np.diff(codes) != 0) & _unsorted_pairs(outcome, eta)
        across = _serial_correlation((residuals[1:] * residuals[:-1])[apart])
        if _serial_correlation(products[pairs]) > across:
            yield _Coded(name, codes, len(labels), "factor")


def _panel_order(units: Ints, columns: list[_Coded]) -> Ints:
    """By unit, and then by a column of periods that the units share, or else as the rows stand."""
    for column in columns:
        if column.is_ordered and column.levels <= 2 * np.bincount(units).max():
            order = np.lexsort((column.codes, units))
            if (np.diff(units[order]) | np.diff(column.codes[order])).all():  # None comes twice.
                return order
    return np.argsort(units, kind="stable")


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


def _serial_correlation(products: Floats, level: float = _LEVEL) -> float:
    """From the products of neighbours; 0 unless it is beyond doubt and large enough to matter."""
    if len(products) < _LEAST_ROWS - 1:
        return 0.0
    z = products.sum() / np.sqrt(np.maximum(products @ products, len(products)))
    correlation = float(products.mean())
    matters = 1 + correlation > _LEAST_EFFECT * (1 - correlation)
    return correlation if matters and ndtr(-z) < level else 0.0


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
