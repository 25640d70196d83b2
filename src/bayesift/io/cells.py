"""What the text of a cell can mean: nothing, a level, a number or a date."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice, product
from math import isnan
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MISSING = frozenset(
    {"NA", "N/A", "n/a", "N/a", "n.a.", "N.A.", "<NA>", "NaN", "nan", "NULL", "null", "."}
    | {"#N/A", "#NV", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", r"\N"}
)
# Each of these could be a level, but not a number or a date.
MISSING_NUMBER = MISSING | {"na", "Na", "NAN", "NaT", "None", "none", "Null", "missing", "Missing"}
MISSING_NUMBER |= {"-", "--", "–", "—", "?", ".."}

# In a, Mg, AAA and AaBb, letter case carries meaning.
_CODE = re.compile(r"[\W\d]*(?:[a-z][\W\d]*){1,2}|(?:([a-z])\1+\W?)+\d?|[a-c]{3}\d?")
_SHORT_WORDS = {"no", "ok", "on", "ja", "si"}


def as_text(cell: object) -> str:
    """Without padding, which in fixed-width exports may be NUL, and with 2.0 as 2."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    return unicodedata.normalize("NFC", str(cell)).rstrip("\0").strip()


def level_key(label: object) -> str:
    """What spellings of one level share: Yes, yes and ' YES ' have one key, AA and Aa have two."""
    text = " ".join(unicodedata.normalize("NFKC", str(label)).split())
    folded = text.casefold()
    if folded[-2:-1].isalpha():
        folded = folded.removesuffix(".")
    return text if _CODE.fullmatch(folded) and folded not in _SHORT_WORDS else folded


# Numbers

OTHER_MARK = {".": ",", ",": "."}
PLAIN = {
    mark: re.compile(rf"[-+]?(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)
    for mark in ".,"
}
_GROUPED = {
    mark: re.compile(rf"[1-9]\d{{0,2}}([{other} '’])(?:\d{{2,3}}\1)*\d{{3}}(?:[{mark}]\d+)?")
    for mark, other in OTHER_MARK.items()
}
_AMOUNT = re.compile(
    r"(?P<sign>[-+(]?) ?(?P<currency>[A-Z]{0,2}[$¢-¥₠-₿]|USD|EUR|GBP|CHF)? ?(?P<inner>[-+(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?(?:[eE][-+]?\d+)?|(?i:inf|infinity))"
    r"(?P<unit> ?[%$¢-¥₠-₿]| ?°[CF]?| [^\W\d][\w/]{0,7})?(?P<end>[-)]?)"
)
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}


class Amount(NamedTuple):
    """A number as written, before its decimal mark is known: -$1,234 is (-1, "1,234", "$")."""

    sign: int
    digits: str
    unit: str = ""

    def value(self, mark: str) -> float:
        """The number under this decimal mark, or NaN if it cannot be read so."""
        digits = self.digits
        if not (PLAIN[mark].fullmatch(digits) or digits.isalpha()):
            if not (grouped := _GROUPED[mark].fullmatch(digits)):
                return np.nan
            digits = digits.replace(grouped[1], "")
        return self.sign * float(digits.replace(mark, "."))


def amount(text: str) -> Amount | None:
    if PLAIN["."].fullmatch(text):
        return Amount(-1 if text[0] == "-" else 1, text.lstrip("+-"))
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-")
    parts = _AMOUNT.fullmatch(text)
    if not parts or not (sign := _SIGNS.get(parts["sign"] + parts["inner"] + parts["end"])):
        return None
    return Amount(sign, parts["digits"], (parts["currency"] or "") + (parts["unit"] or "").strip())


def decimal_mark(columns: Iterable[Collection[str]], point_is_usual: bool) -> str | None:
    """The mark that most columns show to be the decimal one; None if they do not tell."""
    shown = filter(None, (_shown_mark(column, point_is_usual) for column in columns))
    votes = Counter(islice(shown, 99))  # Enough, however wide the table.
    return None if votes["."] == votes[","] else max(".,", key=votes.__getitem__)


def _shown_mark(column: Collection[str], point_is_usual: bool) -> str | None:
    if all(map(str.isdecimal, column)):
        return None
    amounts = [found for found in map(amount, column) if found]
    if 2 * len(amounts) < len(column):
        return None
    lead = sum(isnan(found.value(",")) - isnan(found.value(".")) for found in amounts)
    if lead:
        return "." if lead > 0 else ","
    # Decimals are written either as 2.600 and 709.000 or as 2.6 and 709. So 2.600 beside 709
    # has a thousands separator.
    digits = [found.digits for found in amounts]
    if any(len(text) == 3 and text.isdigit() for text in digits):
        for mark in "." if point_is_usual else ".,":
            if any(text[-4:-3] == OTHER_MARK[mark] and text[-1] == "0" for text in digits):
                return mark
    return None


# Dates

DATE = re.compile(
    r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
    r"|\d\d?[- ]?[A-Za-z]{3,9}[- ]?(?:\d\d){1,2}|[A-Za-z]{3,9} \d\d?, \d{4})(?:[T ]\d\d?:\d\d.*)?"
)
_DAY_FIRST = ["%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d.%m.%Y", "%d.%m.%y"]
_MONTH_FIRST = ["%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y"]
_EITHER = ["%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y"]
_EITHER += ["%b %d, %Y", "%B %d, %Y"]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]


def parse_dates(texts: Sequence[str], dayfirst: bool) -> NDArray[np.datetime64]:
    """Dates in UTC, and NaT for other text.

    The layouts are spelled out because pandas' own guess swaps day and month cell by cell.
    """
    layouts = product(_TIMES, [*(_DAY_FIRST if dayfirst else _MONTH_FIRST), *_EITHER])
    cells = np.array(texts, dtype=object)
    dates = np.full(len(cells), "NaT", dtype="datetime64[us]")
    # pandas would also take "today" and "2024".
    left = np.array(
        [bool(DATE.fullmatch(t) or re.fullmatch(r"\d{8}|\d{4}-\d\d", t)) for t in texts]
    )
    for layout in ["ISO8601", *(day + time for time, day in layouts)]:
        if not left.any():
            break
        parsed = pd.to_datetime(cells[left], format=layout, errors="coerce", utc=True)
        dates[left] = parsed.tz_localize(None).to_numpy()
        left &= np.isnat(dates)
    return dates
