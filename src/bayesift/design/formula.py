"""Read an R formula into terms.

formulaic supplies the grammar. It sees only placeholders, because it would take `^` for XOR, trip
on names such as `body mass`, and need seconds to expand `.` over thousands of columns.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from bayesift.design.expression import Expression
from bayesift.errors import BayesiftError
from bayesift.tables import find_column

MOST_INTERACTIONS = 50_000

Product = tuple[Expression, ...]
"""A term as a product of variables. The intercept is the empty product."""
_Terms = dict[frozenset[Expression], Product]

_TEXT = r"""(?P<text>"[^"]*"|'[^']*')"""
_R_SYNTAX = {
    "^": "**",
    "%%": "%",
    "%in%": " in ",
    "&": " and ",
    "|": " or ",
    "!=": "!=",
    "!": " not ",
    "as.factor": "factor",
    "as.numeric": "numeric",
}
_R_PATTERN = re.compile("|".join([_TEXT, *map(re.escape, _R_SYNTAX)]))


@dataclass(frozen=True)
class Formula:
    outcome: Expression | None
    terms: list[Product]
    intercept: bool = True
    offsets: tuple[Expression, ...] = ()
    named: frozenset[str] = frozenset()  # columns that were asked for, not swept in by "."

    @property
    def columns(self) -> list[str]:
        """Those that the terms are made from."""
        return list(dict.fromkeys(n for product in self.terms for e in product for n in e.columns))

    @classmethod
    def of_columns(cls, outcome: str | None, columns: Iterable[str]) -> "Formula":
        terms: list[Product] = [(Expression.column(name),) for name in columns if name != outcome]
        return cls(None if outcome is None else Expression.column(outcome), terms)


def parse(text: str, columns: Sequence[str], spare: Collection[str] = ()) -> Formula:
    """`.` stands for every column but the outcome's and the `spare` ones."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    masked = _Masked(text, columns)
    try:
        tree: Any = DefaultFormulaParser().get_ast(masked.skeleton)
    except (FormulaicError, RecursionError) as error:
        reason = masked.spelled(str(error).splitlines()[0])
        raise BayesiftError(f"Cannot read the formula {text[:200]!r}: {reason}") from error
    if not hasattr(tree, "operator") or tree.operator.symbol != "~" or len(tree.args) != 2:
        raise BayesiftError(f"The formula {text[:200]!r} needs the form 'outcome ~ terms'.")
    left, right = tree.args
    if hasattr(left, "operator"):
        raise BayesiftError("A formula takes one outcome. To compute it, write I(a + b) ~ ...")
    outcome = masked.variable(left.token)
    used = {*spare, *outcome.columns}
    terms = _Algebra(masked, [name for name in columns if name not in used]).expand(right)
    intercept = terms.pop(frozenset(), None) is not None
    if any(outcome in product for product in terms):
        raise BayesiftError(f"The outcome {outcome.name!r} stands on both sides of the formula.")
    offsets = [product for product in terms.values() if any(map(_is_offset, product))]
    if any(len(product) > 1 for product in offsets):
        raise BayesiftError("An offset cannot be part of an interaction.")
    return Formula(
        outcome,
        [product for product in terms.values() if product not in offsets],
        intercept,
        tuple(e._replace(code=f"I{str(e.code).removeprefix('offset')}") for (e,) in offsets),
        frozenset(masked.columns),
    )


def _is_offset(expression: Expression) -> bool:
    return expression.code is not None and expression.code.startswith("offset(")


class _Masked:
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
        self.skeleton = self._mask_calls(re.sub(f"{pattern}|{_TEXT}", self._mask_column, text))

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
            name = name if name in self.known else find_column(name, list(self.known))
            return Expression.column(name)
        text, columns = self.calls[int(call[1])], []

        def renumber(match: re.Match[str]) -> str:
            columns.append(self.columns[int(match[1])])
            return f"_{len(columns) - 1}"

        code = re.sub(r"_c(\d+)_", renumber, re.sub(r"\s*\(", "(", text, count=1))
        code = _R_PATTERN.sub(lambda match: match["text"] or _R_SYNTAX[match[0]], code)
        if not columns:
            words = re.findall(r"(?<![\w.])[^\W\d][\w.]*+(?!\s*[(=])", text)
            find_column(words[0] if words else text, list(self.known))
        expression = Expression(self.spelled(text), tuple(columns), code)
        return self.variables.setdefault((code.replace(" ", ""), expression.columns), expression)


class _Algebra:
    """R's operators on ordered sets of terms."""

    def __init__(self, masked: _Masked, rest: list[str]) -> None:
        self.masked, self.rest = masked, rest

    def expand(self, node: Any) -> _Terms:
        # A long sum leans to the left: take it in a loop, since it can outgrow the stack.
        steps = []
        while hasattr(node, "operator") and len(node.args) == 2 and node.operator.symbol in "+-":
            steps.append((node.operator.symbol, node.args[1]))
            node = node.args[0]
        terms = self._operate(node) if hasattr(node, "operator") else self._atom(node.token)
        for symbol, operand in reversed(steps):
            for key, product in self.expand(operand).items():
                if symbol == "+":
                    terms.setdefault(key, product)
                else:
                    terms.pop(key, None)
        return terms

    def _atom(self, token: str) -> _Terms:
        if token == "1":
            return {frozenset(): ()}
        if token == ".":
            return _ordered((Expression.column(name),) for name in self.rest)
        return _ordered([(self.masked.variable(token),)])

    def _operate(self, node: Any) -> _Terms:
        symbol = node.operator.symbol
        if not node.args:
            return self._atom(symbol)
        left = self.expand(node.args[0])
        if len(node.args) == 1 and symbol in "+-":
            return left if symbol == "+" else {}
        if symbol in ("^", "**"):
            return _power(left, getattr(node.args[1], "token", ""))
        if symbol not in (":", "*", "/", "in"):
            raise BayesiftError(f"Formulas here have no {symbol!r} operator, nor random effects.")
        right = self.expand(node.args[1])
        if symbol == "/":
            return _ordered([*left.values(), *_cross(_merged(left), right).values()])
        crossed = _cross(left, _merged(right) if symbol == "in" else right)
        main = [*left.values(), *right.values()] if symbol == "*" else []
        return _ordered([*main, *crossed.values()])


def _ordered(products: Iterable[Product]) -> _Terms:
    terms: _Terms = {}
    for product in products:
        terms.setdefault(frozenset(product), product)
    return terms


def _merged(terms: _Terms) -> _Terms:
    return _ordered([tuple(dict.fromkeys(e for product in terms.values() for e in product))])


def _cross(left: _Terms, right: _Terms) -> _Terms:
    terms: _Terms = {}
    for a in left.values():
        for b in right.values():
            product = tuple(dict.fromkeys(a + b))
            terms.setdefault(frozenset(product), product)
        if len(terms) > MOST_INTERACTIONS:
            raise BayesiftError(
                f"The formula expands to more than {MOST_INTERACTIONS:,} interactions, which is "
                "the limit. Cross fewer terms, or lower the power."
            )
    return terms


def _power(terms: _Terms, exponent: str) -> _Terms:
    if not exponent.isdecimal() or int(exponent) < 1:
        raise BayesiftError("The ^ of a formula takes a whole number. For a power, write I(x^0.5).")
    if len(terms) == 1 and int(exponent) > 1:
        name = ":".join(e.name for e in next(iter(terms.values())))
        raise BayesiftError(
            f"In a formula, {name}^{exponent} is just {name}. For the power, write "
            f"I({name}^{exponent})."
        )
    result = terms
    for _ in range(min(int(exponent), len(terms)) - 1):
        result = _ordered([*result.values(), *_cross(result, terms).values()])
    return result
