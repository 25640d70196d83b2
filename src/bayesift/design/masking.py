"""Find the columns and the calls in a formula's text, and put placeholders in their stead.

formulaic's grammar sees only those, because it would take `^` for XOR, trip on names such as
`body mass`, and need seconds to expand `.` over thousands of columns.
"""

import re
from collections.abc import Sequence

from bayesift.design.expression import Expression
from bayesift.errors import BayesiftError, unknown
from bayesift.io import find_column

_TEXT = r"""(?P<text>"[^"]*"|'[^']*')"""
_R_SYNTAX = {
    "^": "**",
    "%%": "%",
    "%/%": "//",
    "%in%": " in ",
    "&": " and ",
    "|": " or ",
    "!=": "!=",
    "!": " not ",
    "as.Date": "date",
    "as.factor": "factor",
    "as.integer": "integer",
    "as.numeric": "numeric",
    "Boundary.knots": "boundary",
}
_R_NUMBERS = r"(?<![\w.])(?:(?P<first>\d{1,4}):(?P<last>\d{1,4})(?![\w.])|(?P<whole>\d+)L)"
_R_PATTERN = re.compile("|".join([_TEXT, _R_NUMBERS, *map(re.escape, _R_SYNTAX)]))


class Masked:
    """A formula with `_c0_` in place of each column, and then `_t0_` in place of each call."""

    def __init__(self, text: str, columns: Sequence[str]) -> None:
        self.known = dict.fromkeys(columns)
        self.columns: list[str] = []
        self.calls: list[str] = []
        self.variables: dict[tuple[str | None, tuple[str, ...]], Expression] = {}
        odd = sorted(
            (name for name in columns if name in text and self._needs_no_quotes(name)),
            key=len,
            reverse=True,
        )
        names = "|".join([*map(re.escape, odd), r"[^\W\d][\w.]*"])
        pattern = rf"`(?P<quoted>[^`]*)`|(?<![\w.%])(?P<name>{names})(?![\w.]|\s*(?:\(|=[^=]))"
        text = re.sub(f"{pattern}|{_TEXT}", self._mask_column, text)
        text = re.sub(rf"{_TEXT}|(\s+)|\w+::", lambda m: m["text"] or " " * bool(m[2]), text)
        self.skeleton = self._mask_calls(text)

    def _needs_no_quotes(self, name: str) -> bool:
        """Is it an odd name with no other meaning, as `1` has, or `a-b` beside `a` and `b`?"""
        words = re.findall(r"(?<![\w.])(?![\d.]+(?![\w.]))[\w.]++(?!\()", name)
        return (words == [name] and not name.isidentifier()) or not set(words) <= self.known.keys()

    def _mask_column(self, match: re.Match[str]) -> str:
        name = match["name"]
        if match["quoted"] is not None:
            name = find_column(match["quoted"], list(self.known))
        if name not in self.known:
            return match[0]
        self.columns.append(name)
        return f"_c{len(self.columns) - 1}_"

    def _mask_calls(self, text: str) -> str:
        pieces, depth, start = [], 0, 0
        for match in re.finditer(rf"{_TEXT}|(?P<call>[^\W\d][\w.]*\s*\()|[()]", text):
            if depth == 0 and match["call"]:
                pieces.append(text[start : match.start()])
                depth, start = 1, match.start()
            elif depth > 0 and not match["text"]:
                depth += -1 if match[0] == ")" else 1
                if depth == 0:
                    self.calls.append(text[start : match.end()])
                    pieces.append(f"_t{len(self.calls) - 1}_")
                    start = match.end()
        if depth > 0:
            raise BayesiftError(f"The formula lacks a ')' after {self.spelled(text[start:])!r}.")
        return "".join([*pieces, text[start:]])

    def spelled(self, text: str) -> str:
        text = re.sub(r"_t(\d+)_", lambda match: self.calls[int(match[1])], text)
        return re.sub(r"_c(\d+)_", lambda match: self.columns[int(match[1])], text)

    def variable(self, token: str) -> Expression:
        if not (call := re.fullmatch(r"_t(\d+)_", token)):
            name = self.spelled(token)
            if re.fullmatch(r"[\d.]+", token):
                raise BayesiftError(
                    f"The number {token} is no term. Put arithmetic inside I(), and a column's "
                    "name in backticks."
                )
            name = name if name in self.known else find_column(name, list(self.known))
            return Expression.column(name)
        text, columns = self.calls[int(call[1])], []

        def renumber(match: re.Match[str]) -> str:
            columns.append(self.columns[int(match[1])])
            return f"_{len(columns) - 1}"

        code = re.sub(r"_c(\d+)_", renumber, re.sub(r"\s*\(", "(", text, count=1))
        code = _R_PATTERN.sub(_in_python, code)
        if not columns:
            words = re.findall(r"(?<![\w.])[^\W\d][\w.]*+(?!\s*[(=])", text)
            if words:
                raise unknown(words[0], self.known, "column")
            raise BayesiftError(f"{text!r} uses no column.")
        bare = re.sub(f"{_TEXT}| ", lambda match: match["text"] or "", code)
        expression = Expression(self.spelled(text), tuple(columns), code)
        return self.variables.setdefault((bare, expression.columns), expression)


def _in_python(match: re.Match[str]) -> str:
    if match["first"]:
        first, last = int(match["first"]), int(match["last"])
        step = 1 if first <= last else -1
        return str(list(range(first, last + step, step)))
    return match["text"] or match["whole"] or _R_SYNTAX[match[0]]
