"""Dates that are written as text."""

import re
from collections.abc import Collection, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_DATE = re.compile(
    r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
    r"|\d\d?[- ]?[A-Za-z]{3,9}[- ]?(?:\d\d){1,2}|[A-Za-z]{3,9} (?:\d\d?, )?\d{4}"
    r"|\d{4} [A-Za-z]{3})(?:[T ]\d\d?:\d\d.*)?"
)
_MONTH = re.compile(r"(?:18|19|20)(\d\d)-(\d\d)")
_SHORT_YEAR = re.compile(r"^(\d\d?(?:[/.]\d\d?[/.]|[- ]?[A-Za-z]{3,9}[- ]?))(\d\d)\b")
_DAY_FIRST = ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"]
_MONTH_FIRST = ["%m/%d/%Y", "%m-%d-%Y"]
_EITHER = ["%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d%b%Y"]
_EITHER += ["%b %d, %Y", "%B %d, %Y", "%b %Y", "%B %Y", "%Y %b"]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]

FIRST_YEARS = (1969, 1930)
"""Where POSIX and spreadsheets start the century of two-digit years."""


class DateStyle(NamedTuple):
    """What a date may leave unsaid. See the options of these names."""

    dayfirst: bool | None = None
    first_year: int | None = None


def look_like_dates(texts: Collection[str]) -> NDArray[np.bool_]:
    """2019-01 is a month, but not among seasons or periods, such as 2010-11 and 2011-12."""
    pairs = [(int(found[1]), int(found[2])) for found in map(_MONTH.fullmatch, texts) if found]
    lengths = {(last - first) % 100 for first, last in pairs}
    months = len(lengths) > 1 and all(1 <= last <= 12 for _, last in pairs)
    return np.array([bool(_DATE.fullmatch(t) or (months and _MONTH.fullmatch(t))) for t in texts])


def with_full_years(texts: Sequence[str], first_year: int) -> list[str]:
    def in_full(found: re.Match[str]) -> str:
        return f"{found[1]}{first_year + (int(found[2]) - first_year) % 100}"

    return [_SHORT_YEAR.sub(in_full, text) for text in texts]


def parse_dates(texts: Sequence[str], dayfirst: bool, first_year: int) -> NDArray[np.datetime64]:
    """Dates in UTC, and NaT for other text.

    The layouts are spelled out because pandas' own guess swaps day and month cell by cell.
    """
    layouts = product(_TIMES, [*(_DAY_FIRST if dayfirst else _MONTH_FIRST), *_EITHER])
    texts = [
        t.removesuffix(" UTC").removesuffix(" GMT") for t in with_full_years(texts, first_year)
    ]
    cells = np.array(texts, dtype=object)
    dates = np.full(len(cells), "NaT", dtype="datetime64[us]")
    # pandas would also take "today" and "2024".
    left = np.array(
        [bool(_DATE.fullmatch(t) or re.fullmatch(r"\d{8}|\d{4}-\d\d", t)) for t in texts]
    )
    for layout in ["ISO8601", *(day + time for time, day in layouts)]:
        if not left.any():
            break
        parsed = pd.to_datetime(cells[left], format=layout, errors="coerce", utc=True)
        dates[left] = parsed.tz_localize(None).to_numpy()
        left &= np.isnat(dates)
    return dates
