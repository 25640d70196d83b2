"""Decide what a column of text or mixed cells holds, and read it by that decision."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesift.errors import count
from bayesift.io.cells import (
    DURATION,
    OTHER_MARK,
    PLAIN,
    Amount,
    amount,
    as_text,
    in_days,
    level_key,
)
from bayesift.io.dates import FIRST_YEARS, DateStyle, look_like_dates, parse_dates, with_full_years

MAX_CODES = 10  # So many distinct numbers may still be the codes of a factor.
FIRST_BLOCK = 10_000  # The rows that every reading sees at once, streamed or not.
_TRUTH = {"true": 1.0, "false": 0.0}

_UNCLEAR_MARK = (
    "could have a decimal mark or a thousands separator, and no other cell tells which. "
    "Set decimal to '.' or ','."
)
_WRONG_MARK = (
    "is not a number, since the table's decimal mark is {!r}. Correct the cell, set decimal, or "
    "list the column under factors."
)
_REMEDY = "Correct the cell, list it under missing, or list the column under"
_NOT_A_NUMBER = f"is not a number like the others. {_REMEDY} numeric or factors."
_NOT_A_DATE = f"is not a date in the column's layout. {_REMEDY} factors."
_UNCLEAR_DATE = "could have the day or the month first. Set dayfirst to say which."
_UNCLEAR_CENTURY = (
    "could be in either of two centuries. Set first_year to the earliest year that the column "
    "may hold, such as 1925."
)
_NOT_A_TIME = f"is not a time in the column's layout. {_REMEDY} factors."
_OPEN_CLASS = re.compile(r"\d+ ?\+|[<>≤≥]=? ?\d+|\d+ or \w+")


class Cells:
    """A column as its distinct cells, so that the work in Python is done once for each."""

    def __init__(self, column: "pd.Series[Any]") -> None:
        self.rows = column.index
        self.codes, distinct = pd.factorize(column)
        self.values: list[Any] = [
            value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
            for value in distinct.tolist()
        ]
        self.texts = [as_text(value) for value in self.values]
        self.counts = np.bincount(self.codes + 1, minlength=len(distinct) + 1)[1:]

    @cached_property
    def amounts(self) -> list[Amount | None]:
        return [amount(text) for text in self.texts]

    @cached_property
    def is_text(self) -> NDArray[np.bool_]:
        return self.mask(isinstance(value, str) for value in self.values)

    def mask(self, flags: Iterable[object]) -> NDArray[np.bool_]:
        return np.fromiter(map(bool, flags), dtype=bool, count=len(self.texts))

    def outside(self, markers: Collection[str]) -> NDArray[np.bool_]:
        return self.mask(text and text not in markers for text in self.texts)

    def where(self, mask: NDArray[np.bool_]) -> list[str]:
        return [self.texts[i] for i in np.flatnonzero(mask)]

    def spread(self, values: NDArray[Any], missing: Any) -> NDArray[Any]:
        """From one value for each distinct cell to one for each row."""
        return np.append(values, missing)[self.codes]

    def are_digit_codes(self) -> bool:
        """Whether all is text of digits, with few values or with leading zeros."""
        texts = [text for text in self.texts if text]
        if not (self.is_text.all() and all(map(str.isdecimal, texts))):
            return False
        return len(texts) <= MAX_CODES or any(text[0] == "0" and text[1:] for text in texts)

    def fault(self, bad: NDArray[np.bool_], problem: str) -> str | None:
        """Name the first row that holds one of the `bad` cells, if any does."""
        if not bad.any():
            return None
        first, *rest = np.flatnonzero(self.spread(bad, False)).tolist()
        others = f" (and {count(len(rest), 'more cell')})" if rest else ""
        return f"{self.rows[first]}{others}: {self.texts[self.codes[first]][:60]!r} {problem}"


class Parsed(NamedTuple):
    values: Any
    remarks: list[str]  # with {} for the column's name
    fault: str | None = None


@dataclass
class Numbers:
    markers: Collection[str]
    unit: str = ""
    forced: bool = False

    @classmethod
    def of(cls, cells: Cells, markers: Collection[str], forced: bool = False) -> "Numbers":
        units = Counter(found.unit for found in cells.amounts if found)
        bare = units.pop("", 0)
        unit, times = units.most_common(1)[0] if units else ("", 0)
        # "10 mg" and "20 mg" are levels, and "12 approx" among plain numbers is a slip.
        is_word = unit[:1].isalpha() and unit[-1].isalpha() and not unit.isupper()
        if is_word and not forced and times <= max(MAX_CODES, bare):
            unit = ""
        return cls(markers, unit, forced)

    def values_under(self, cells: Cells, mark: str) -> NDArray[np.float64]:
        values = np.full(len(cells.texts), np.nan)
        for i, (cell, found) in enumerate(zip(cells.values, cells.amounts, strict=True)):
            # Beside 50%, a bare 0.5 could mean either of two numbers.
            units = {"%"} if self.unit == "%" and cells.texts[i] != "0" else {self.unit, ""}
            if found and found.unit in units:
                values[i] = found.value(mark if isinstance(cell, str) else ".")
        return values

    def parse(self, cells: Cells, marks: str) -> Parsed:
        """Read with each decimal mark that is still possible, and insist that they agree."""
        filled = cells.outside(self.markers)
        readings = [self.values_under(cells, mark) for mark in marks]
        values = np.where(filled, np.fmax(readings[0], readings[-1]), np.nan)
        unclear = filled & ~np.isnan(values) & (values != np.fmin(readings[0], readings[-1]))
        stray = filled & np.isnan(values)
        written = cells.where(cells.is_text & filled & ~stray)
        remarks = []
        if self.unit:
            remarks.append(f"Read {{}} as numbers, without the {self.unit!r}.")
        elif not all(PLAIN[marks[0]].fullmatch(text) or "inf" in text.lower() for text in written):
            remarks.append("Read formatted numbers, such as 1,234 or (5), in {}.")
        fault = cells.fault(unclear, _UNCLEAR_MARK)
        if stray.any() and not fault:
            if self.forced:
                remarks.append("Took the cells of {} that are not numbers as missing.")
            elif np.isnan(self.values_under(cells, OTHER_MARK[marks[0]])[stray]).any():
                fault = cells.fault(stray, _NOT_A_NUMBER)
            else:
                fault = cells.fault(stray, _WRONG_MARK.format(marks[0]))
        return Parsed(cells.spread(np.where(unclear, np.nan, values), np.nan), remarks, fault)


@dataclass
class Dates:
    markers: Collection[str]
    style: DateStyle
    fitted: DateStyle = field(default_factory=DateStyle)  # for what options and cells leave open

    def parse(self, cells: Cells, marks: str) -> Parsed:
        filled, texts = cells.outside(self.markers), cells.texts
        dayfirst, first_year = self.style.dayfirst, self.style.first_year or self.fitted.first_year
        orders = [True, False] if dayfirst is None else [dayfirst]
        readings = {day: parse_dates(texts, day, first_year or FIRST_YEARS[0]) for day in orders}
        failures = {day: np.isnat(dates).sum() for day, dates in readings.items()}
        if len(set(failures.values())) > 1:
            dayfirst = bool(failures[True] < failures[False])
        self.style = DateStyle(dayfirst, first_year)
        dayfirst = self.fitted.dayfirst if dayfirst is None else dayfirst
        orders = orders if dayfirst is None else [dayfirst]
        dates, nat = readings[orders[0]], np.datetime64("NaT", "us")
        stray = filled & np.isnat(dates)
        unclear = filled & ~stray & (dates != readings[orders[-1]])
        late, early = (np.array(with_full_years(texts, year), object) for year in FIRST_YEARS)
        in_doubt = filled & (late != early) & (first_year is None)
        fault = cells.fault(stray, _NOT_A_DATE) or cells.fault(unclear, _UNCLEAR_DATE)
        how = {None: "", True: ", with the day first", False: ", with the month first"}[dayfirst]
        if first_year is None and late.tolist() != texts:
            how += ", and took two-digit years for 1969 to 2029"
        return Parsed(
            cells.spread(np.where(filled & ~unclear & ~in_doubt, dates, nat), nat),
            [f"Read {{}} as dates{how}."] if cells.is_text[filled].any() else [],
            fault or cells.fault(in_doubt, _UNCLEAR_CENTURY),
        )


@dataclass
class Durations:
    markers: Collection[str]

    def parse(self, cells: Cells, marks: str) -> Parsed:
        filled = cells.outside(self.markers)
        days = np.where(filled, [in_days(text) for text in cells.texts], np.nan)
        # Beside 1:02:10, 59:30 may be minutes and seconds.
        colons = np.array([text.count(":") for text in cells.texts])
        fault = cells.fault(filled & (np.isnan(days) | (colons < colons.max())), _NOT_A_TIME)
        remark = "Read the times in {} as days, so that 6:00 is 0.25."
        return Parsed(cells.spread(days, np.nan), [remark], fault)


@dataclass
class Booleans:
    markers: Collection[str]

    def parse(self, cells: Cells, marks: str) -> Parsed:
        filled = cells.outside(self.markers)
        truth = np.array([_TRUTH.get(text.lower(), np.nan) for text in cells.texts])
        values = cells.spread(np.where(filled, truth, np.nan), np.nan)
        problem = "is neither true nor false. Correct the cell, or list the column under factors."
        fault = cells.fault(filled & np.isnan(truth), problem)
        return Parsed(values if np.isnan(values).any() else values == 1, [], fault)


@dataclass
class Levels:
    markers: Collection[str]
    match_case: bool
    spellings: dict[str, str] = field(default_factory=dict)

    def learn(self, cells: Cells) -> "Levels":
        """Name each level by its commonest spelling at the start of the column."""
        codes = cells.codes[:FIRST_BLOCK].tolist()
        for text, _ in Counter(cells.texts[code] for code in codes if code >= 0).most_common():
            self.label(text)
        return self

    def label(self, text: str) -> str | None:
        if not text or text in self.markers:
            return None
        return self.spellings.setdefault(text if self.match_case else level_key(text), text)

    def parse(self, cells: Cells, marks: str) -> Parsed:
        labels = [self.label(text) for text in cells.texts]
        levels = sort_levels({label for label in labels if label})
        places = {level: place for place, level in enumerate(levels)}
        codes = np.array([places[label] if label else -1 for label in labels], dtype=np.intp)
        parsed = Parsed(pd.Categorical.from_codes(cells.spread(codes, -1), pd.Index(levels)), [])
        if any(label and label != text for label, text in zip(labels, cells.texts, strict=True)):
            parsed.remarks.append("Merged spellings of one level, such as Yes and yes, in {}.")
        if not self.match_case and len({level.casefold() for level in levels}) < len(levels):
            parsed.remarks.append("Kept codes that differ only in letter case apart in {}.")
        if "NA" in places:
            parsed.remarks.append("Kept NA as a level of {}; set missing if it is not one.")
        return parsed


Rule = Numbers | Dates | Durations | Booleans | Levels


def sort_levels(levels: Collection[str]) -> list[str]:
    """Sort whatever the letter case, so that a capital cannot change the reference level."""
    if all(PLAIN["."].fullmatch(level) for level in levels):
        return sorted(levels, key=lambda level: (float(level), level))
    return sorted(levels, key=lambda level: (level.casefold(), level))


def na_is_a_code(levels: Collection[str]) -> bool:
    """Among EU and APAC, or DE and ZA, NA is a place."""
    are_capitals = all(re.fullmatch("[A-Z]{2,5}", level) for level in levels)
    return are_capitals and {"YES", "MALE", "HIGH", "POS"}.isdisjoint(levels)


def infer_rule(cells: Cells, markers: Collection[str], marks: str, style: DateStyle) -> Rule | None:
    """The rule for numbers, dates, times or booleans, stray cells apart; None for a factor."""
    filled = cells.outside(markers)
    texts, counts = cells.where(filled), cells.counts[filled]
    if not texts:
        return None
    if all(text.lower() in _TRUTH for text in texts):
        return Booleans(markers)
    # Codes such as 10-20-3000 only look like dates.
    if 2 * counts[look_like_dates(texts)].sum() > counts.sum() and not all(
        np.isnat(parse_dates(texts[:100], day, FIRST_YEARS[0])).all() for day in (True, False)
    ):
        return Dates(markers, style)
    # Dilutions such as 1:20 and 1:40 only look like times.
    timed = [text for text in texts if DURATION.fullmatch(text)]
    if 10 * len(timed) > 9 * len(texts) and not all(re.fullmatch(r"1:\d\d", t) for t in timed):
        return Durations(markers)
    rule = Numbers.of(cells, markers)
    # Percentages written both ways, or amounts in several units, are still no factor.
    n_amounts = sum(found is not None for found in cells.amounts)
    if n_amounts > MAX_CODES and 10 * n_amounts > 9 * len(texts):
        return rule
    is_number = filled & ~np.isnan([rule.values_under(cells, mark) for mark in marks]).all(axis=0)
    numbers, words = cells.where(is_number), filled & ~is_number
    repeated = 2 * len(texts) <= counts.sum()
    if len(numbers) > MAX_CODES or not (repeated or all(map(str.isdigit, numbers))):
        return rule if 2 * len(numbers) >= len(texts) else None
    # A rare word among 0, 1 and 2 is a slip. A common one, or a class such as "3+", is a level.
    n_words = cells.counts[words].sum()
    rare = n_words <= max(1, counts.sum() / 50) and 2 * n_words < counts.sum()
    return rule if rare and not any(map(_OPEN_CLASS.fullmatch, cells.where(words))) else None
