"""What the reader gives, and the options that overrule its decisions."""

import codecs
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Annotated

import numpy as np
import pandas as pd

from bayesift.errors import BayesiftError, check_count, listing, unknown
from bayesift.io.dates import DateStyle
from bayesift.signatures import documented


@dataclass(frozen=True)
class Table:
    """Columns of numbers, booleans, factors and dates, with what was decided in reading them.

    `faults` holds a message for each column that could not be read. Such a column stays in
    `frame`, with its unreadable cells missing, and must not be used.
    """

    frame: pd.DataFrame
    notes: tuple[str, ...] = ()
    faults: Mapping[str, str] = field(default_factory=dict)
    reading: "Reading | None" = None  # if it came from a file
    remarks: Mapping[str, Collection[str]] = field(default_factory=dict)  # see `remark_on`
    date_styles: Mapping[str, DateStyle] = field(default_factory=dict)  # of dates that were text
    indicators: Collection[str] = ()  # the factors that were stored as 0 and 1, with labels

    def notes_on(self, columns: Collection[str]) -> list[str]:
        """The notes, less what they say about other columns."""
        used, narrowed = set(columns), {}
        for sentence, names in self.remarks.items():
            some = [name for name in names if name in used]
            narrowed[remark_on(sentence, names)] = remark_on(sentence, some) if some else ""
        return [kept for note in self.notes if (kept := narrowed.get(note, note))]


def remark_on(sentence: str, names: Collection[str]) -> str:
    """A note, from a sentence with {} for the columns' names."""
    return sentence.replace("{}", listing(names), 1)


@documented
@dataclass(frozen=True)
class Reading:
    """How to read a file. What is left unset is decided from the file."""

    sheet: Annotated[str | int | None, "A workbook's sheet, by name or by number from 1."] = None
    header: Annotated[int | None, "The line of column names, from 1; 0 if there is none."] = None
    separator: Annotated[str | None, 'The character between cells, or "tab" or "space".'] = None
    decimal: Annotated[
        str | None, 'The decimal mark, "." or ",". The other one then separates thousands.'
    ] = None
    encoding: Annotated[str | None, 'The text encoding, such as "cp1251".'] = None
    missing: Annotated[
        tuple[str, ...] | Mapping[str, tuple[str, ...]] | None,
        "The cells that mean missing, in place of NA, n/a and the like; or more of them for each "
        "column. Empty cells always do.",
    ] = None
    numeric: Annotated[tuple[str, ...], "Columns to read as numbers. Other cells are missing."] = ()
    factors: Annotated[tuple[str, ...], "Columns to read as factors."] = ()
    dates: Annotated[tuple[str, ...], "Columns to read as dates."] = ()
    dayfirst: Annotated[bool | None, "Whether 01/02/2024 is in February."] = None
    row_names: Annotated[bool | None, "Whether the first column is row names, to leave out."] = None
    match_case: Annotated[bool, "Keep Yes and yes as two levels."] = False
    all_rows: Annotated[bool, "Keep rows that look like units, totals or comments."] = False
    first_year: Annotated[int | None, "The earliest year that two digits can stand for."] = None

    def __post_init__(self) -> None:
        for option, (kinds, what) in _TYPES.items():
            if (given := getattr(self, option)) is not None and not isinstance(given, kinds):
                raise BayesiftError(f"{option} must be {what}, not {given!r}.")
        for option in "numeric", "factors", "dates":
            object.__setattr__(self, option, _as_list(option, getattr(self, option)))
        if isinstance(self.missing, Mapping):
            codes = {str(name): _as_list("missing", own) for name, own in self.missing.items()}
            object.__setattr__(self, "missing", codes)
        elif self.missing is not None:
            object.__setattr__(self, "missing", _as_list("missing", self.missing))
        for option, least in ("header", 0), ("first_year", 1000):
            if (given := getattr(self, option)) is not None:
                check_count(option, given, least)
        if self.decimal not in (None, ".", ","):
            raise BayesiftError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.separator is not None:
            mark = {"tab": "\t", r"\t": "\t", "space": " "}.get(self.separator, self.separator)
            if len(mark.encode()) != 1 or mark in '"\r\n':
                raise BayesiftError(
                    f"separator must be one ASCII character, 'tab' or 'space', not {mark!r}."
                )
            object.__setattr__(self, "separator", mark)
        if self.encoding is not None:
            try:
                codecs.lookup(self.encoding)
            except LookupError:
                common = ["utf-8", "utf-16", "cp1252", "cp1251", "latin-1", "shift_jis", "gbk"]
                raise unknown(self.encoding, common, "encoding") from None


_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "sheet": ((str, Integral), "a name or a number"),
    **dict.fromkeys(["separator", "encoding"], ((str,), "text")),
    **dict.fromkeys(
        ["dayfirst", "row_names", "match_case", "all_rows"], ((bool, np.bool_), "True or False")
    ),
}


def _as_list(option: str, given: object) -> tuple[str, ...]:
    if isinstance(given, Mapping | bool):
        raise BayesiftError(f"{option} must be a list, not {given!r}.")
    return () if given is None else as_strings(given)


def as_strings(given: object) -> tuple[str, ...]:
    """One value or several, as a tuple of text."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return tuple(map(str, given))
    return (str(given),)


def matching_columns(name: str, columns: Collection[str]) -> list[str]:
    """The column called `name`, or else those that differ from it in letter case or padding."""

    def fold(text: str) -> str:
        return " ".join(unicodedata.normalize("NFC", str(text)).casefold().split())

    return [name] if name in columns else [other for other in columns if fold(other) == fold(name)]


def find_column(name: str, columns: Collection[str]) -> str:
    """The column that `name` means, whatever its letter case and padding."""
    matches = matching_columns(name, columns)
    if len(matches) == 1:
        return matches[0]
    if matches:
        choices = " or ".join(map(repr, matches))
        raise BayesiftError(f"There is no column {name!r}. Did you mean {choices}?")
    raise unknown(name, list(columns), "column")
