"""What the text of a cell can mean: nothing, a level, a number or a duration."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from itertools import islice
from math import isnan
from typing import NamedTuple

import numpy as np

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
    r"(?P<unit> ?[%$¢-¥₠-₿]| ?°[CF]?| (?![QW]\d)[^\W\d][\w/]{0,7})?(?P<end>[-)]?)"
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
    """The point if it is usual and a column shows it, else the mark of most distinct cells."""
    leads = (_lead_of_point(set(column), point_is_usual) for column in columns)
    shown = list(islice(filter(None, leads), 99))  # Enough, however wide the table.
    if not shown:
        return None
    return "." if (max(shown) if point_is_usual else sum(shown)) >= 0 else ","


def are_tick_boxes(texts: Collection[str]) -> bool:
    """Whether the cells could list options, as 2 and 1,3 do, but not 0,7, 2,2 or halves."""
    if not all(re.fullmatch(r"-?\d+|[1-9]\d?(, ?[1-9]\d?)+", text) for text in texts):
        return False
    lists = [re.findall(r"\d+", text) for text in texts if "," in text]
    alone = {text for text in texts if "," not in text}
    if any(len(set(a)) < len(a) or not set(a) <= alone.union("123456789") for a in lists):
        return False
    # Options that follow a comma also come first or alone, which decimal digits need not.
    later = {option for answer in lists for option in answer[1:]}
    recur = later & alone.union(answer[0] for answer in lists)
    return not later <= {"5"} and (2 * len(recur) >= len(later) or max(map(len, lists)) > 2)


def _lead_of_point(column: Collection[str], point_is_usual: bool) -> int:
    if all(map(str.isdecimal, column)) or are_tick_boxes(column):
        return 0
    amounts = [found for found in map(amount, column) if found]
    if 2 * len(amounts) < len(column):
        return 0
    if lead := sum(isnan(found.value(",")) - isnan(found.value(".")) for found in amounts):
        return lead
    # Decimals are written either as 2.600 and 709.000 or as 2.6 and 709. So 2.600 beside 709
    # has a thousands separator.
    digits = [found.digits for found in amounts]
    if any(len(text) == 3 and text.isdigit() for text in digits):
        for mark in "." if point_is_usual else ".,":
            if any(text[-4:-3] == OTHER_MARK[mark] and text[-1] == "0" for text in digits):
                return 1 if mark == "." else -1
    return 0


# Durations and times of day, also as Python and pandas print them

DURATION = re.compile(
    r"(?:(?P<days>-?\d+) days?,? \+?)?(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>(?i:[AP]M))?"
)


def in_days(text: str) -> float:
    if not (parts := DURATION.fullmatch(text)):
        return np.nan
    days, hours, minutes, seconds = (float(n.replace(",", ".")) for n in parts.groups("0")[:4])
    if parts["half"]:
        hours = hours % 12 + 12 * (parts["half"].upper() == "PM")
    return days + (3600 * hours + 60 * minutes + seconds) / 86_400
