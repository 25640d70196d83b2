"""Bring every column to numbers, booleans, a factor or dates, alike in each chunk of a table."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd

from bayesift.errors import BayesiftError, listing
from bayesift.io.cells import MISSING, MISSING_NUMBER, PLAIN, are_tick_boxes, as_text, decimal_mark
from bayesift.io.dates import DateStyle
from bayesift.io.rules import (
    MAX_CODES,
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

Factors = Collection[str] | Mapping[str, Collection[object] | DateStyle | None]
"""Names, perhaps each with its levels or its style of dates. None keeps text as it is."""

IN_DAYS = "Read the durations in {} as days."
_STORED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


class FittedColumns(dict[str, Collection[object] | DateStyle | None]):
    """`Factors` that are complete: any other column that the fit needs held numbers."""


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
    fitted: dict[str, Any] = field(default_factory=dict)  # `known`, by this table's names
    indicators: list[str] = field(default_factory=list)

    @property
    def follows_fit(self) -> bool:
        return isinstance(self.known, FittedColumns)

    def codes(self, name: str) -> tuple[str, ...]:
        """The cells that the caller has called missing in this column."""
        if not isinstance(missing := self.reading.missing, Mapping):
            return missing or ()
        return tuple(c for key in missing if matching_columns(key, [name]) for c in missing[key])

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
                for found in matching_columns(name, columns):
                    self.declared[found] = "known"
                    self.fitted[found] = self.known[name] if isinstance(self.known, Mapping) else ()
        return self.declared

    def clean(self, frame: pd.DataFrame) -> Table:
        faults: dict[str, str] = {}
        for name in self.reading.missing if isinstance(self.reading.missing, Mapping) else ():
            find_column(name, frame.columns)
        if index := list(filter(_STORED_INDEX.fullmatch, frame.columns.tolist())):
            frame = frame.drop(columns=index)
            self.note(f"Left out the index that pandas or Dask stored, {listing(index)}.")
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
            frame = frame.copy(deep=False)
            for name in frame.columns:
                if codes := self.codes(name):
                    frame[name] = without_codes(frame[name], codes)
        remarks = {sentence: tuple(names) for sentence, names in self.remarks.items()}
        notes = (*self.notes, *starmap(remark_on, remarks.items()))
        styles = {name: rule.style for name, rule in self.rules.items() if isinstance(rule, Dates)}
        return Table(frame, notes, faults, None, remarks, styles, self.indicators)

    def fix_kinds(self, frame: pd.DataFrame) -> None:
        """Hold later chunks to the kinds that the parser found in this one."""
        for name in frame.columns.difference(list(self.rules)):
            if (kind := frame[name].dtype.kind) in "fiub" and frame[name].notna().any():
                markers = self._markers(name, MISSING_NUMBER)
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
            if dtype in plain and (name not in as_cells or (self.typed and name in self.fitted)):
                continue
            column = _in_numpy(frame[name])
            if column.dtype.kind == "m":
                column = column.dt.total_seconds() / 86_400
                self.remark(IN_DAYS, name)
            elif column.dtype.kind not in "fiubMO":
                faults[name] = _unusable(name, f"values of type {dtype}")
                column = pd.Series(np.nan, index=frame.index)
            elif name in declared and name not in self.fitted:
                if declared[name] != "factors" or not isinstance(column.dtype, pd.CategoricalDtype):
                    if column.dtype.kind == "f":
                        column = without_codes(column, self.codes(name))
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
            if not cells.outside(self._markers(name, MISSING - {"NA"})).any():
                return np.full(len(cells.rows), np.nan)
            self.rules[name] = self._decide(name, cells, marks)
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
        unasked = set(rule.markers) - {"NA", "NaN", "nan", *self.codes(name)}
        for marker in sorted(unasked.intersection(cells.texts)):
            remarks.append(f"Took {marker!r} as missing in {{}}.")
        for remark in remarks:
            self.remark(remark, name)
        return values

    def _decide(self, name: str, cells: Cells, marks: str) -> Rule:
        reading, option = self.reading, self.declared.get(name)
        markers, fitted = self._markers(name, MISSING_NUMBER), self.fitted.get(name, ())
        style = DateStyle(reading.dayfirst, reading.first_year)
        if isinstance(fitted, DateStyle):
            return Dates(markers, style, fitted)
        if fitted is None:
            return Levels((), match_case=True)
        if option == "numeric":
            return Numbers.of(cells, markers, forced=True)
        if option == "dates":
            return Dates(markers, style)
        is_open = not option and not self.follows_fit
        if is_open and self.typed and cells.are_digit_codes():
            if len(cells.texts) > MAX_CODES:
                self.remark("Read {} as levels, since its digits have leading zeros.", name)
        elif is_open and marks != "," and are_tick_boxes(cells.where(cells.outside(markers))):
            self.remark("Read {} as levels, since cells such as 1,2 seem to list answers.", name)
        elif not option:
            if rule := infer_rule(cells, markers, marks, style):
                return rule
            if not cells.outside(self._markers(name, MISSING)).any():
                return Numbers(markers)
            if any(found and not found.unit for found in cells.amounts):
                self.remark("Read {} as levels, since not all its cells are numbers.", name)
        markers = self._markers(name, MISSING) - set(map(str, fitted))
        has_levels = isinstance(self.known, Mapping) and name in self.fitted
        settled = has_levels or self.quotes_text or "NA" in self.codes(name)
        if not settled and na_is_a_code(cells.where(cells.outside(markers))):
            markers -= {"NA"}
        return Levels(markers, reading.match_case).learn(cells)

    def _markers(self, name: str, usual: frozenset[str]) -> frozenset[str]:
        replaced = isinstance(self.reading.missing, tuple)
        return frozenset(self.codes(name)).union(() if replaced else usual)

    def remark(self, sentence: str, name: str) -> None:
        self.remarks.setdefault(sentence, {})[name] = None


def without_codes(column: "pd.Series[Any]", codes: Collection[str]) -> "pd.Series[Any]":
    """Blank codes such as -99 in a column that arrived as numbers or as a factor."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        absent = [level for level in column.cat.categories if as_text(level) in codes]
        return column.cat.remove_categories(absent)
    with_points = (code.replace(",", ".") for code in codes)
    numbers = [float(code) for code in with_points if PLAIN["."].fullmatch(code)]
    # In single precision, even if widened since, 99.9 is 99.90000153.
    singles = [float(np.float32(number)) for number in numbers if abs(number) < 1e38]
    numbers += [single for single in singles if single % 1 or column.dtype == np.float32]
    if column.dtype.kind in "fiu" and (found := column.isin(numbers)).any():
        return column.astype(float).mask(found)
    return column


def as_integers(values: Any) -> Any:
    """Integers, if all are whole: a workbook, or a blank row, makes floats of them."""
    exact = values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and not (values % 1).any()
    return values.astype(np.int64) if exact else values


def _in_numpy(column: Any) -> Any:
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return column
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
