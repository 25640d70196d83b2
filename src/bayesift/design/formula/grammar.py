"""From text to a tree, with R's precedence. Terms and arithmetic share this one grammar."""

import re
from collections.abc import Collection, Iterator

from bayesift.design.formula.tree import Node, check_depth
from bayesift.errors import BayesiftError
from bayesift.io import find_column

# From loose to tight. Python's `in`, `%` and `//` keep the places that they have in Python.
_LEVELS = ["~", "| ||", "& &&", "== != < <= > >= in", "+ -", "* / % //", "%% %/% %in%", ":", "^"]
_BINARY = {symbol: level for level, row in enumerate(_LEVELS, 1) for symbol in row.split()}
_UNARY = {"!": _BINARY["&"], "+": _BINARY[":"], "-": _BINARY[":"]}  # Each is just above that level.
_SYNONYMS = {"**": "^", "and": "&", "or": "|", "not": "!", "in": "in"}
_NAME = r"[^\W\d][\w.]*"
_TOKEN = r"""(?x) (?P<space>\s*) (?:[\w.]+::)? (?:
      (?P<column>%s) (?![\w.] | \s*(?:\( | =[^=]))
    | `(?P<quoted>[^`]*)`
    | (?P<string>(?P<quote>["']) (?:[^\\] | \\[\\"'nt] | \\u[0-9a-fA-F]{4})*? (?P=quote))
    | (?P<number>(?:\d+(?:_\d+)*\.?\d* | \.\d+) (?:[eE][+-]?\d+)? L?)
    | (?P<name>%s)
    | (?P<symbol>%%(?:in|/)?%% | [=!<>]= | \*\* | // | && | \|\| | \S)
)"""


def parse_tree(text: str, columns: Collection[str]) -> Node:
    parser = _Parser(text, columns)
    tree = parser.expression(0, 0)
    parser.expect("end")
    return tree


def _tokenize(text: str, columns: Collection[str]) -> Iterator[Node]:
    """Leaves of the tree, and symbols as their own kinds. Each text has the space before it."""
    odd = [name for name in columns if name in text and _needs_no_quotes(name, columns)]
    names = "|".join([*map(re.escape, sorted(odd, key=len, reverse=True)), _NAME])
    for match in re.finditer(_TOKEN % (names, _NAME), text.strip()):
        kind = str(match.lastgroup)
        word = value = match[kind]
        if kind == "quoted" or (kind == "column" and word in columns):
            kind = "column"
            word = value = find_column(word, columns)
        elif kind == "number":
            value = repr(float(word.removesuffix("L")))
        elif kind == "string":
            value = word[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape")
        elif kind == "symbol" or word in _SYNONYMS:
            kind = _SYNONYMS.get(word, word)
        else:
            kind, value = "name", re.sub(r"^numpy\.", "np.", word)
        yield Node(kind, value, text=f" {word}" if match["space"] else word)
    yield Node("end")


def _needs_no_quotes(name: str, columns: Collection[str]) -> bool:
    """Is it an odd name with no other meaning, as `1` has, or `a-b` beside `a` and `b`?"""
    words = re.findall(r"(?<![\w.])(?![\d.]+(?![\w.]))[\w.]++(?!\()", name)
    if words == [name]:
        return not re.fullmatch(_NAME, name)
    return any(word not in columns for word in words)


class _Parser:
    """Precedence climbing."""

    def __init__(self, text: str, columns: Collection[str]) -> None:
        self.text, self.tokens, self.place = text, list(_tokenize(text, columns)), 0

    def expression(self, floor: int, depth: int) -> Node:
        """Read on while the operators bind tighter than `floor`."""
        check_depth(depth)
        start = self.place
        node = self._operand(depth + 1)
        while (level := _BINARY.get(self._peek(), 0)) > floor:
            operands = [("", node)]
            while _BINARY.get(operator := self._peek()) == level:
                if len(operands) > 1 and level == _BINARY["=="]:
                    raise self._error("comparisons do not chain. Join them with &")
                self.place += 1
                right_floor = level - 1 if operator == "^" else level  # a^b^c is a^(b^c).
                operands.append((operator, self.expression(right_floor, depth + 1)))
            node = Node("operation", "", tuple(operands), self._spelled(start))
        return node

    def expect(self, *kinds: str) -> Node:
        token = self.tokens[self.place]
        if token.kind in kinds:
            self.place += 1
            return token
        if token.kind == "end" and "," in kinds:
            raise self._error(f"it lacks a {kinds[-1]!r}")
        if "~" in (token.kind, self._peek(-1)):
            raise self._error("it needs the form 'outcome ~ terms'")
        found = "the end" if token.kind == "end" else repr(token.value)
        raise self._error(
            f"{found} cannot follow {self._spelled(0)[-40:]!r}. Formulas "
            "allow only arithmetic, comparisons and function calls, and odd names take backticks"
        )

    def _operand(self, depth: int) -> Node:
        start = self.place
        token = self.expect("number", "string", "column", "name", ".", "(", "[", *_UNARY)
        if token.kind in _UNARY:
            operand = self.expression(_UNARY[token.kind], depth)
            return Node("operation", "", ((token.kind, operand),), self._spelled(start))
        if token.kind == "name" and self._peek() == "(":
            self.place += 1
            return Node("call", token.value, self._arguments(")", depth), self._spelled(start))
        if token.kind in ("(", "["):
            items = self._arguments(")" if token.kind == "(" else "]", depth)
            if token.kind == "(" and [key for key, _ in items] == [""] and self._peek(-2) != ",":
                return items[0][1]
            return Node("call", "list", items, self._spelled(start))  # Python's list or tuple
        return Node(token.kind, token.value, text=self._spelled(start))

    def _arguments(self, closer: str, depth: int) -> tuple[tuple[str, Node], ...]:
        arguments: list[tuple[str, Node]] = []
        while self._peek() != closer:
            keyword = ""
            if self._peek() == "name" and self._peek(1) == "=":
                keyword = self.tokens[self.place].value
                if keyword in dict(arguments):
                    raise self._error(f"it gives the argument {keyword!r} twice")
                self.place += 2
            arguments.append((keyword, self.expression(0, depth)))
            if self._peek() != closer:
                self.expect(",", closer)
        self.place += 1
        return tuple(arguments)

    def _peek(self, ahead: int = 0) -> str:
        return self.tokens[self.place + ahead].kind

    def _spelled(self, start: int) -> str:
        return "".join(token.text for token in self.tokens[start : self.place]).lstrip()

    def _error(self, reason: str) -> BayesiftError:
        return BayesiftError(f"Cannot read the formula {self.text[:200]!r}: {reason}.")
