"""Codes for missing, such as 999, that are so far from a predictor's values as to be beyond doubt.

They are read as missing. `design.suspects` gives the doubtful ones a note.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.design.formula import Expression, Formula
from bayesift.design.source import Source, dense
from bayesift.errors import listing

Codes = Mapping[str, tuple[float, ...]]  # by column

_NINES = 10.0 ** np.arange(1, 10) - 1
_CODES = np.r_[_NINES, 99.9, 999.9, 9999.9, 99.99, 999.99, 9999.99]
HIGH = np.r_[_CODES, _NINES[1:] - 1, _NINES[2:] / 9 * 8, _NINES[2:] / 9 * 7]
LOW = -np.r_[HIGH, 1, 88, 77]
COMPANIONS = np.r_[HIGH, LOW, _NINES - 2, 2 - _NINES, 8, 77, 88, -2, -3, -8]
"""Beside a code, these stand for "refused", "not asked" and the like."""
_UNUSUAL = COMPANIONS[(COMPANIONS >= 77) | (COMPANIONS <= -7)]  # 9 and -1 are often real.

_MOST_CELLS, _LEAST_ROWS = 2_000_000, 20
_MOST_REACH = 1 / 3  # of the other values, on the way from 0 to a code
_MOST_SHARE = 1 / 3  # beyond which a code is rather an answer, such as "does not apply"
_TAIL_CHANCE = 1e-3
_CHI_SQUARE = 10
_SMOOTH = {"I", "log", "log2", "log10", "log1p", "sqrt", "scale", "poly", "bs", "ns"}


def find_codes(source: Source, formula: Formula, spared: Collection[str], y: Floats) -> Codes:
    """`y` is NaN in the rows that are not fitted."""
    rows = np.flatnonzero(~np.isnan(y))
    counts = np.ones(len(rows)) if source.frequencies is None else source.frequencies[rows]
    if source.sparse is not None or counts.sum() < _LEAST_ROWS:
        return {}
    written = (e for term in formula.terms for e in term if e.tree and not _is_amount(e))
    spared = {*spared, *(name for e in (*written, *formula.groupings) for name in e.columns)}
    names = [n for n in formula.columns if source.column_types[n] == "number" and n not in spared]
    step = len(y) // max(_MOST_CELLS // (len(names) + 1), 200) | 1
    sample = source.frame.iloc[::step].iloc[:, source.places(names)].to_numpy(dtype=float)
    ends = np.fmin.reduce(sample), np.fmax.reduce(sample)
    found, ranks = {}, None
    for j in np.flatnonzero(np.isin(ends, _UNUSUAL).any(axis=0)):
        cells = np.asarray(source.column(names[j]))[rows]
        if codes := _far_codes(cells, counts):
            ranks = _ranks(y[rows], counts) if ranks is None else ranks
            if not _tells_outcome(cells, codes, ranks, counts):
                found[names[j]] = codes
    return found


def without_codes(source: Source, codes: Codes) -> Source:
    """With NaN in their place. The caller's table stays as it is."""
    names = [name for name in codes if source.column_types.get(name) == "number"]
    if not names:
        return source
    cells = dense(source.block(names))
    is_code = np.column_stack([np.isin(cells[:, j], codes[name]) for j, name in enumerate(names)])
    if not is_code.any():
        return source
    frame, columns = source.frame, list(source.column_types)
    if source.sparse is not None:
        frame = pd.DataFrame(dense(source.sparse), frame.index, columns)
    blanked = pd.DataFrame(np.where(is_code, np.nan, cells), frame.index, names)
    frame = pd.concat([frame.drop(columns=names), blanked], axis=1)[columns]
    return replace(source, table=replace(source.table, frame=frame), sparse=None)


def code_notes(codes: Codes) -> list[str]:
    if not codes:
        return []
    values = list(dict.fromkeys(f"{code:.10g}" for own in codes.values() for code in own))
    return [
        f"Read {' or '.join(values[:6])}{' and the like' * (len(values) > 6)} as missing in "
        f"{listing(list(codes))}, far from the other values there, and so in new rows too. To "
        "keep such a number, write I(name), or name a prior."
    ]


def _is_amount(expression: Expression) -> bool:
    """I(x) asks for x as it stands, and a comparison or a factor may deal with a code itself."""
    assert expression.tree is not None
    if expression.calls == ["I"] and expression.tree.children[0][1].kind == "column":
        return False
    return {*expression.calls} <= _SMOOTH and not re.search(r"[<>%]|[=!]=", expression.name)


def _far_codes(cells: Floats, counts: Floats) -> tuple[float, ...]:
    is_known = ~np.isnan(cells)
    values, places = np.unique(cells[is_known], return_inverse=True)
    times, is_unusual = np.bincount(places, counts[is_known]), np.isin(values, _UNUSUAL)
    usual = values[~is_unusual]
    if len(usual) < 2 or (usual % 10 == 9).all():  # Prices end in 9.
        return ()
    is_code = np.zeros(len(values), dtype=bool)
    for side, customary in (values, HIGH), (-values, -LOW):
        is_far = is_unusual & (side > 0) & (_MOST_REACH * side >= side[~is_unusual].max())
        if not np.isin(side[is_far], customary).any():
            continue
        # If these were a cap on a tail as heavy as Cauchy's, each had this chance to be so far out.
        reach = max(side[~is_far].max() / side[is_far].min(), 0.01)
        if reach <= _MOST_REACH and reach ** times[is_far].sum() < _TAIL_CHANCE:
            is_code |= is_far
    is_rare = times[is_code].sum() <= _MOST_SHARE * times.sum()
    return tuple(values[is_code].tolist()) if is_rare else ()


def _ranks(y: Floats, counts: Floats) -> Floats:
    places = np.unique(y, return_inverse=True)[1]
    times = np.bincount(places, counts)
    return np.asarray(np.cumsum(times) - times / 2)[places]


def _tells_outcome(cells: Floats, codes: tuple[float, ...], ranks: Floats, counts: Floats) -> bool:
    """Does the column predict clearly better with them? Then they may be real, or an answer."""
    is_known = ~np.isnan(cells)
    x, y, counts = cells[is_known], ranks[is_known], counts[is_known]
    is_code = np.isin(x, codes)
    filled = np.where(is_code, np.average(x[~is_code], weights=counts[~is_code]), x)
    cov = np.cov([y, x, filled], aweights=counts, ddof=0)
    kept, blanked = cov[0, 1:] ** 2 / cov.diagonal()[1:]
    return bool(counts.sum() * (kept - blanked) > _CHI_SQUARE * cov[0, 0])
