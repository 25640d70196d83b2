"""Numbers that may not be amounts: codes for missing, identifiers, and the codes of classes.

They only earn a note. A sample of the rows is looked at, so the cost does not grow with the table.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from bayesift.arrays import Floats, Ints
from bayesift.design.formula import Formula
from bayesift.design.gaps.codes import COMPANIONS, HIGH, LOW
from bayesift.design.outcome import Outcome
from bayesift.design.source import Source
from bayesift.errors import listing, notes_on

_MOST_ROWS, _MOST_COLUMNS, _MOST_CELLS = 20_000, 1_000, 500_000
_LEAST_ROWS = 20
_MOST_CLASSES = 30
_MOST_TESTED = 100  # columns that get a closer look
_FALSE_ALARMS = 1e-4  # in one table, of the test against the outcome

_IDENTIFIERS = {"id", "pid", "uid", "identifier"}
_SERIALS = {"no", "nr", "number", "key", "serial", "code", "subject", "patient", "case", "record"}
_CLASSES = {"category", "class", "cluster", "code", "group", "kind", "label", "species", "type"}
_CLASSES |= {"country", "county", "district", "fips", "postcode", "region", "zip", "zipcode"}
_CLASSES |= {"brand", "ethnicity", "industry", "marital", "occupation", "race", "religion", "site"}

_NOTES = {
    "identifier": "Kept, but looks like an identifier: {}. If it is one, drop it, or if it groups "
    "the rows, name it in cluster=.",
    "classes": "Fitted as an amount, but looks like the codes of classes: {}. If it is, write "
    "factor(name), or read the file with factors=.",
}


class Suspect(NamedTuple):
    column: str
    kind: str  # "missing", or one of `_NOTES`
    code: float = 0


def find_suspects(
    sources: Sequence[Source], formula: Formula, outcome: Outcome, y: Floats | None = None
) -> tuple[Suspect, ...]:
    """The `sources` are pieces of one table, and `y` is its outcome if that is at hand."""
    sizes = [source.count(np.ones(len(source.frame), dtype=bool)) for source in sources]
    rows, terms = sum(sizes), formula.terms
    if sources[0].sparse is not None or rows < _LEAST_ROWS:
        return ()
    if len(terms) > _MOST_COLUMNS:
        terms = terms[: _MOST_COLUMNS // 2] + terms[-_MOST_COLUMNS // 2 :]
    variables = [e for term in terms for e in term]
    names = list(dict.fromkeys([*outcome.columns("y"), *(n for e in variables for n in e.columns)]))
    names = [n for n in names if all(source.column_types[n] == "number" for source in sources)]
    size = min(_MOST_ROWS, _MOST_CELLS // (len(names) + 1))
    step = -(-rows // size) | 1  # It is odd, in case the rows come in pairs.
    starts = -np.cumsum([0, *sizes[:-1]]) % step
    picks = [_spaced(source, start, step) for source, start in zip(sources, starts, strict=True)]
    parts = (
        source.frame.iloc[own, source.places(names)]
        for source, own in zip(sources, picks, strict=True)
    )
    sample = np.vstack([part.to_numpy(dtype=float) for part in parts])
    low, high = np.fmin.reduce(sample), np.fmax.reduce(sample)

    may_have_code = np.flatnonzero(np.isin(high, HIGH) | np.isin(low, LOW))[:_MOST_TESTED]
    codes = {names[j]: _missing_code(sample[:, j]) for j in may_have_code}
    suspects = [Suspect(name, "missing", code) for name, code in codes.items() if code]

    bare = {e.name for e in variables if e.tree is None and not codes.get(e.name)}
    has_range = np.flatnonzero((low >= 0) & (high >= low + 2) & np.isfinite(high))
    is_whole = ~(sample[:: 1 + len(sample) // 50, has_range] % 1 > 0).any(axis=0)
    whole = [j for j in has_range[is_whole].tolist() if names[j] in bare]
    ranks: Floats | None = None
    if y is not None and 0 < len(whole) <= _MOST_TESTED:
        ranks = np.asarray(pd.Series(y[picks[0]]).rank(), dtype=np.float64)
    for j in whole:
        word, cells, span = _last_word(names[j]), sample[:, j], high[j] - low[j]
        if word in _IDENTIFIERS or (span > 0.9 * rows and _is_serial(cells, word, rows)):
            suspects.append(Suspect(names[j], "identifier"))
        elif word in _CLASSES or (
            ranks is not None
            and low[j] <= 1
            and span < _MOST_CLASSES
            and _disorder(cells, ranks) < _FALSE_ALARMS / len(whole)
        ):
            suspects.append(Suspect(names[j], "classes"))
    return tuple(suspects)


def numeric_identifiers(source: Source, names: Sequence[str]) -> list[str]:
    """The sure ones: whole numbers that all differ, under a name such as patient_id."""
    if source.sparse is not None:
        return []
    endings, types = tuple(_IDENTIFIERS), source.column_types
    named = [n for n in names if n.lower().endswith(endings) and _last_word(n) in _IDENTIFIERS]
    columns = {name: source.frame[name] for name in named if types[name] == "number"}
    return [
        name
        for name, cells in columns.items()
        if cells.nunique() == source.count(cells.notna().to_numpy()) >= _LEAST_ROWS
        if not (cells % 1 > 0).any()
    ]


def suspect_notes(suspects: Sequence[Suspect]) -> list[str]:
    notes = []
    if coded := {s.column: f"{s.code:.10g}" for s in suspects if s.kind == "missing"}:
        codes = list(dict.fromkeys(coded.values()))
        notes.append(
            f"{' or '.join(codes[:4])} lies apart from the other values of {listing(coded)}, and "
            "may be a code for missing. If so, make it NaN, or read the file with missing=."
        )
    for kind, note in _NOTES.items():
        notes += notes_on(note, [suspect.column for suspect in suspects if suspect.kind == kind])
    return notes


def outcome_notes(name: str, y: Floats) -> list[str]:
    """For an outcome that is fitted as an amount by default. A stream gives its distinct values."""
    if len(pd.unique(y[:200])) > 10:
        return _skew_notes(name, y)
    values, counts = np.unique(y[:: 1 + len(y) // _MOST_ROWS], return_counts=True)
    if not 1 < len(values) <= 10 or (values % 1).any() or len(pd.unique(y)) > len(values):
        return []
    if len(values) == 2:
        return [
            f"{name!r} is either {values[0]:.10g} or {values[1]:.10g}, and is fitted as an amount. "
            f"For a binary outcome, recode it to 0 and 1, or write factor({name})."
        ]
    is_even = counts.min() >= 5 and counts.max() <= 1.5 * counts.min()
    is_named = _last_word(name) in {*_CLASSES, "target"}
    is_run = values[0] in (0, 1) and np.ptp(values) < len(values)
    if is_run and (len(values) <= 4 or is_even or is_named):
        return [
            f"{name!r} has only the values {values[0]:.0f} to {values[-1]:.0f}, and is fitted as "
            "an amount. If they are classes, use family='ordinal' or family='multinomial'."
        ]
    return []


def _skew_notes(name: str, y: Floats) -> list[str]:
    """For a positive outcome whose bulk has a long right tail, so one wild value earns none."""
    if len(y) < 50 or y.min() <= 0:
        return []
    low, middle, high = np.quantile(y[:: 1 + len(y) // _MOST_ROWS], [0.05, 0.5, 0.95])
    if high - middle < 3 * (middle - low) or high < 3 * middle:
        return []
    return [
        f"{name!r} is positive and skewed, and its effects are fitted as sums. If they are rather "
        f"ratios, use family='gamma', or write log({name}) and predict with original_units=True."
    ]


def _spaced(source: Source, start: int, step: int) -> slice | Ints:
    """Rows count as often as their frequency says."""
    if source.frequencies is None:
        return slice(start, None, step)
    ends = np.cumsum(source.frequencies)
    return np.searchsorted(ends, np.arange(start, source.frequencies.sum(), step), side="right")


def _missing_code(cells: Floats) -> float:
    """A customary code that is the largest or the least value, and lies apart; or else 0."""
    values, counts = np.unique(cells[np.isfinite(cells)], return_counts=True)
    for end, codes in (-1, HIGH), (0, LOW):
        if not len(values) or (code := values[end]) not in codes:
            continue
        is_code = np.isin(values, COMPANIONS) & (values / code > 0.7)
        if code < 0 and np.isin(values[values < 0], COMPANIONS).all():
            is_code = values < 0
        rest, times = values[~is_code], counts[is_code].sum()
        if len(rest) < 2:
            continue
        gap = values[is_code][0] - rest[-1] if code > 0 else rest[0] - values[is_code][-1]
        if code == -1:  # It may be a step of a scale around 0.
            is_apart = len(rest) > 2 and times >= 3 * (
                1 + counts[(values > -1) & (values < 1)].sum()
            )
        elif code < 0 <= rest[0]:
            is_apart = counts[end] >= 2 or gap > np.ptp(rest)
        elif code == 9:
            is_apart = counts[end] >= 3 and gap >= 3 and rest[-1] <= 5 and not (rest % 1).any()
        else:  # The more often it comes, the less can it be a tail.
            spans = 0.2 if counts[end] >= 5 else 1 if times >= 2 else 4
            is_apart = gap > max(spans * np.ptp(rest), 9)
        if is_apart:
            return float(code)
    return 0.0


def _is_serial(cells: Floats, word: str, rows: int) -> bool:
    """Do whole numbers all differ, and have the name, the density or the length of serial ones?"""
    cells = cells[~np.isnan(cells)]
    values = np.unique(cells)
    if len(values) < max(len(cells), _LEAST_ROWS) or (values % 1).any():
        return False
    if word in _SERIALS or np.ptp(values) < 1.5 * rows:
        return True
    # Long numbers that were drawn at random fill their range evenly, and have no trend.
    places = (values - values[0]) / np.ptp(values)
    is_even = np.abs(places - np.linspace(0, 1, len(places))).max() < 1.6 / np.sqrt(len(places))
    is_shuffled = abs(np.corrcoef(cells[1:], cells[:-1])[0, 1]) < 0.5
    is_long = len(values) >= 100 and values[-1] >= 5 * max(values[0], 1e5)
    return bool(is_long and is_even and is_shuffled)


def _disorder(cells: Floats, ranks: Floats) -> float:
    """The p value against a smooth curve through the values' mean ranks, if that misses most."""
    is_known = ~np.isnan(cells + ranks)
    codes, ranks = cells[is_known].astype(int), ranks[is_known]
    counts = np.bincount(codes)
    means, is_common = np.bincount(codes, ranks) / counts.clip(1), counts >= 5
    within, df = ((ranks - means[codes]) ** 2).sum(), len(codes) - np.count_nonzero(counts)
    # Classes are numbered without gaps, and have no tail of rare values as counts do.
    if (size := is_common.sum()) < max(3, 0.75 * (len(counts) - 1)) or not within:
        return 1.0
    roots, degree = np.sqrt(counts[is_common]), min(size // 2, 3)
    powers = np.vander(np.linspace(-1, 1, size), degree + 1, increasing=True) * roots[:, None]
    along = (np.linalg.qr(powers, mode="complete")[0].T @ (means[is_common] * roots)) ** 2
    smooth, rough = along[1 : degree + 1].sum(), along[degree + 1 :]
    if rough.sum() < smooth:
        return 1.0
    return float(fdtrc(len(rough), df, rough.mean() / (within / df)))


def _last_word(name: str) -> str:
    """That of patient_id, patientId and PatientID is "id"."""
    return "".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)[-1:]).lower()
