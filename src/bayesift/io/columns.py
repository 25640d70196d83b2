"""Bring every column to numbers, booleans, a factor or dates, alike in each chunk of a table."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd

from bayesift.errors import BayesiftError
from bayesift.io.cells import MISSING, MISSING_NUMBER, PLAIN, as_text, decimal_mark
from bayesift.io.rules import (
    Booleans,
    Cells,
    Dates,
    Levels,
    Numbers,
    Rule,
    infer_rule,
    na_is_a_code,
)
from bayesift.io.table import Reading, Table, find_column, matching_columns, remark_on

# The text factors of a fit, with or without their levels. None is for text to keep as it is.
Factors = Collection[str] | Mapping[str, Collection[object] | None]


@dataclass
class Cleaner:
    """The decisions about one table's columns. Each is made once and holds for later chunks."""

    reading: Reading
    known: Factors = ()
    notes: list[str] = field(default_factory=list)
    # What the format tells. A typed one keeps numbers apart from text, as CSV cannot.
    typed: bool = True
    row_word: str = "row"
    decimal: str | None = None
    point_is_usual: bool = True
    quotes_text: bool = False
    rules: dict[str, Rule] = field(default_factory=dict)
    remarks: dict[str, dict[str, None]] = field(default_factory=dict)
    declared: dict[str, str] = field(default_factory=dict)

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def declared_kinds(self, columns: Collection[str]) -> dict[str, str]:
        """The columns whose kind the caller has set, each with the option that sets it."""
        if not self.declared:
            for option in ("numeric", "factors", "dates"):
                for name in getattr(self.reading, option):
                    if self.declared.setdefault(find_column(name, columns), option) != option:
                        raise BayesiftError(
                            f"List {name!r} under only one of numeric, factors and dates."
                        )
            for name in self.known:
                self.declared |= dict.fromkeys(matching_columns(name, columns), "known")
        return self.declared

    def clean(self, frame: pd.DataFrame) -> Table:
        faults: dict[str, str] = {}
        changed = self._simplify(frame, faults)
        cells = {}
        for name, column in changed.items():
            if column.dtype == object or isinstance(column.dtype, pd.StringDtype):
                try:
                    cells[name] = Cells(column)
                except TypeError:
                    faults[name] = _unusable(name, "lists or other containers")
                    changed[name] = pd.Series(np.nan, index=frame.index)
        marks = self._possible_marks(cells) if cells else ""
        for name, column_cells in cells.items():
            changed[name] = pd.Series(self._parse(name, column_cells, marks, faults))
        if changed:
            frame = frame.copy(deep=False)
            for name, column in changed.items():
                frame[name] = column.array
        if self.reading.missing:
            frame = _without_missing_codes(frame, self.reading.missing)
        remarks = {sentence: tuple(names) for sentence, names in self.remarks.items()}
        notes = (*self.notes, *starmap(remark_on, remarks.items()))
        return Table(frame, notes, faults, remarks=remarks)

    def fix_kinds(self, frame: pd.DataFrame) -> None:
        """Hold later chunks to the kinds that the parser found in this one."""
        markers = self._markers(MISSING_NUMBER)
        for name in frame.columns.difference(list(self.rules)):
            if (kind := frame[name].dtype.kind) in "fiub" and frame[name].notna().any():
                self.rules[name] = Booleans(markers) if kind == "b" else Numbers(markers)

    def _simplify(self, frame: pd.DataFrame, faults: dict[str, str]) -> dict[str, "pd.Series[Any]"]:
        """The columns that need work, in NumPy's types. Plain numbers are never touched."""
        dtypes = frame.dtypes.tolist()
        plain = {d for d in set(dtypes) if isinstance(d, np.dtype) and d.kind in "fiub"}
        declared = self.declared_kinds(frame.columns)
        # A parser may take a later chunk of a text column for numbers.
        as_cells = {name for name, option in declared.items() if option != "numeric"}
        as_cells |= {name for name, rule in self.rules.items() if not isinstance(rule, Numbers)}
        if not as_cells and plain.issuperset(dtypes):
            return {}
        changed = {}
        for name, dtype in zip(frame.columns.tolist(), dtypes, strict=True):
            if dtype in plain and (name not in as_cells or (self.typed and name in self.known)):
                continue
            column = _in_numpy(frame[name])
            if column.dtype.kind == "m":
                column = column.dt.total_seconds() / 86_400
                self._remark("Read the durations in {} as days.", name)
            elif column.dtype.kind not in "fiubMO":
                faults[name] = _unusable(name, f"values of type {dtype}")
                column = pd.Series(np.nan, index=frame.index)
            elif name in declared and name not in self.known:
                if declared[name] != "factors" or not isinstance(column.dtype, pd.CategoricalDtype):
                    column = column.astype(object)
            elif name in as_cells and not self.typed:
                column = column.astype(object)
            changed[name] = column
        return changed

    def _possible_marks(self, cells: dict[str, Cells]) -> str:
        """The decimal marks that the table may have."""
        if not (self.reading.decimal or self.decimal):
            texts = (
                column.where(column.is_text & column.outside(MISSING_NUMBER))[:1000]
                for name, column in cells.items()
                if self.declared.get(name, "numeric") == "numeric"
            )
            self.set_decimal(decimal_mark(texts, self.point_is_usual))
        return self.reading.decimal or self.decimal or ".,"

    def set_decimal(self, mark: str | None) -> None:
        self.decimal = mark
        if mark == "," and not self.reading.decimal:
            self.note("Read the comma as the decimal mark.")

    def _parse(self, name: str, cells: Cells, marks: str, faults: dict[str, str]) -> Any:
        if name not in self.rules:
            if not cells.outside(self._markers(MISSING - {"NA"})).any():
                return np.full(len(cells.rows), np.nan)
            self.rules[name] = self._decide(name, cells)
        rule = self.rules[name]
        if self.point_is_usual and len(marks) == 2 and not any("," in t for t in cells.texts):
            marks = "."
        values, remarks, fault = rule.parse(cells, marks)
        if fault:
            faults[name] = f"Column {name!r}, {self.row_word} {fault}"
        if isinstance(rule, Numbers) and not self.typed:
            values = as_integers(values)
        elif isinstance(rule, Numbers) and cells.is_text.any() and not remarks:
            remarks.append("Read the text in {} as numbers.")
        # NA and NaN are how a clean file spells a missing value.
        if self.reading.missing is None:
            for marker in sorted(set(cells.texts) & set(rule.markers) - {"NA", "NaN", "nan"}):
                remarks.append(f"Took {marker!r} as missing in {{}}.")
        for remark in remarks:
            self._remark(remark, name)
        return values

    def _decide(self, name: str, cells: Cells) -> Rule:
        reading, option = self.reading, self.declared.get(name)
        markers = self._markers(MISSING_NUMBER)
        if option == "numeric":
            return Numbers.of(cells, markers, forced=True)
        if option == "dates":
            return Dates(markers, reading.dayfirst)
        if not option and not (self.typed and cells.are_digit_codes()):
            if rule := infer_rule(cells, markers, reading.dayfirst):
                return rule
            if not cells.outside(self._markers(MISSING)).any():
                return Numbers(markers)
            if any(PLAIN["."].fullmatch(text) for text in cells.where(cells.outside(markers))):
                self._remark("Read {} as levels, since words stand beside the numbers.", name)
        markers = self._markers(MISSING)
        na_in_doubt = reading.missing is None and not self.quotes_text
        if isinstance(self.known, Mapping) and name in self.known:
            if (levels := self.known[name]) is None:
                return Levels((), match_case=True)
            markers -= set(map(str, levels))
        elif na_in_doubt and na_is_a_code(cells.where(cells.outside(markers))):
            markers -= {"NA"}
        return Levels(markers, reading.match_case).learn(cells)

    def _markers(self, usual: frozenset[str]) -> frozenset[str]:
        return usual if self.reading.missing is None else frozenset(self.reading.missing)

    def _remark(self, sentence: str, name: str) -> None:
        self.remarks.setdefault(sentence, {})[name] = None


def _without_missing_codes(frame: pd.DataFrame, markers: Collection[str]) -> pd.DataFrame:
    """Blank codes such as -99 in the columns that arrived as numbers or as factors."""
    with_points = (marker.replace(",", ".") for marker in markers)
    numbers = [float(marker) for marker in with_points if PLAIN["."].fullmatch(marker)]
    frame = frame.copy(deep=False)
    for name, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            absent = [level for level in column.cat.categories if as_text(level) in markers]
            frame[name] = column.cat.remove_categories(absent)
        elif column.dtype.kind in "fiu" and (found := column.isin(numbers)).any():
            frame[name] = column.astype(float).mask(found)
    return frame


def as_integers(values: Any) -> Any:
    """Integers, if all are whole: a workbook, or a blank row, makes floats of them."""
    exact = values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and not (values % 1).any()
    return values.astype(np.int64) if exact else values


def _in_numpy(column: Any) -> Any:
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return column.cat.as_unordered()
    if isinstance(dtype, pd.SparseDtype):
        return _in_numpy(column.sparse.to_dense())
    if isinstance(dtype, pd.PeriodDtype):
        return _in_numpy(column.dt.to_timestamp())
    if isinstance(dtype, pd.ArrowDtype):
        converted = column.array.__arrow_array__().to_pandas(date_as_object=False)
        return _in_numpy(converted.set_axis(column.index))
    if dtype.kind == "M":
        return (column.dt.tz_convert(None) if column.dt.tz else column).dt.as_unit("us")
    if isinstance(dtype, np.dtype | pd.StringDtype):
        return column
    if dtype.kind in "fiub":
        return column.astype(float if column.hasnans else dtype.numpy_dtype)
    return column.astype(object)


def _unusable(name: str, content: str) -> str:
    return f"Column {name!r} holds {content}. Convert it to numbers, text or dates, or drop it."
