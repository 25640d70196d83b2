"""Evaluate what a formula computes from columns, such as `log(Pop.Density)` or `I(x^2)`.

Python parses the text, and a small interpreter walks the tree: nothing is passed to `eval`.
"""

import ast
import operator
import re
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesift.design.bases import State
from bayesift.design.functions import (
    CONSTANTS,
    STATEFUL,
    STATELESS,
    TAKE_TEXT,
    Factor,
    days,
    labels,
)
from bayesift.errors import BayesiftError, choose, unknown

_LONGEST_CONSTANT = 100
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: np.isin,
}


class Expression(NamedTuple):
    name: str  # as the formula spells it
    columns: tuple[str, ...]
    code: str | None = None  # Python, in which _0, _1, ... are the columns; None for a bare column

    @classmethod
    def column(cls, name: str) -> "Expression":
        return cls(name, (name,))

    @property
    def tree(self) -> ast.expr:
        return ast.parse(str(self.code).strip(), mode="eval").body

    @property
    def foreign_calls(self) -> list[str]:
        """The functions that it calls and that are not on the lists."""
        nodes = () if self.code is None else ast.walk(self.tree)
        called = (_dotted(node.func) for node in nodes if isinstance(node, ast.Call))
        return [name for name in called if _short(name) not in STATEFUL | STATELESS]


class Interpreter:
    """Evaluates one expression.

    `states` is filled on the first rows it sees and reused afterwards. Any name that is found in
    `scope` (the caller's variables) is recorded in `borrowed`. `known` names the table's columns.
    """

    def __init__(
        self,
        states: dict[str, State],
        borrowed: dict[str, Any],
        scope: Mapping[str, Any],
        known: Collection[str],
    ) -> None:
        self.states, self.borrowed, self.scope, self.known = states, borrowed, scope, known
        self.columns: dict[str, Any] = {}

    def __call__(self, expression: Expression, columns: list[Any]) -> Any:
        if expression.code is None:
            return columns[0]
        self.columns = {f"_{i}": column for i, column in enumerate(columns)}
        try:
            with np.errstate(all="ignore"):
                return self._value(expression.tree)
        except Exception as error:  # The caller's own function may raise anything.
            reason = "it is not a valid expression" if isinstance(error, SyntaxError) else error
            reason = re.sub(r"^[\w.<>]+\(\)", "its function", str(reason).rstrip("."))
            stop = "" if reason.endswith("?") else "."
            raise BayesiftError(f"Cannot compute {expression.name!r}: {reason}{stop}") from error

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=str() | bool() as value):
                return value
            case ast.Constant(value=int() | float() as value):
                return np.float64(value)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._value(item) for item in items]
            case ast.Name() | ast.Attribute():
                return self._named(_dotted(node))
            case ast.Call():
                return self._call(node)
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _OPERATORS:
                return _compare(op, self._value(left), self._value(right))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._number(left), self._number(right))
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._number(operand))
            case ast.BoolOp(op=op, values=values):
                return reduce(_OPERATORS[type(op)], map(self._number, values))
        raise BayesiftError("formulas allow only arithmetic, comparisons and function calls")

    def _number(self, node: ast.expr) -> Any:
        value = self._value(node)
        if isinstance(value, Factor | str):
            raise BayesiftError("it does arithmetic on text")
        return np.asarray(value, dtype=float)

    def _named(self, name: str, what: str = "column") -> Any:
        for known in self.columns, self.borrowed, CONSTANTS:
            if name in known:
                return known[name]
        if name.startswith("contr.") or name in ("Sum", "Treatment"):
            return choose(name, {n: f for n, f in STATELESS.items() if n[:6] == name[:6]}, "coding")
        first, *rest = name.split(".")
        if first not in self.scope:
            raise unknown(name, self.known if what == "column" else [*STATEFUL, *STATELESS], what)
        value = reduce(getattr, rest, self.scope[first])
        if not callable(value):
            column = self.columns["_0"]
            rows = len(column.values if isinstance(column, Factor) else column)
            if np.size(value) > _LONGEST_CONSTANT or np.size(value) == rows > 1:
                raise BayesiftError(f"{name} is not a column: add it to the table")
            value = np.asarray(value).tolist()  # The caller may change its own.
        self.borrowed[name] = value
        return value

    def _call(self, node: ast.Call) -> Any:
        name, arguments = _dotted(node.func), [self._value(argument) for argument in node.args]
        options = {str(option.arg): self._value(option.value) for option in node.keywords}
        short = _short(name)
        if short not in STATEFUL | STATELESS:
            function = self._named(name, "function")
            if not callable(function):
                raise BayesiftError(f"{name} is not a function")
            options = {key: _for_caller(value) for key, value in options.items()}
            value = function(*map(_for_caller, arguments), **options)
            if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype):
                return Factor(pd.Categorical(value))
            return np.asarray(value)
        if short not in TAKE_TEXT and any(isinstance(value, Factor) for value in arguments):
            raise BayesiftError(f"{short} needs numbers, not text")
        if short in STATELESS:
            return STATELESS[short](*arguments, **options)
        key = f"{short} at {node.col_offset}"
        state = self.states.get(key, {})
        value = STATEFUL[short](*arguments, **options, state=state)
        if state:
            self.states[key] = state
        return value


def _short(name: str) -> str:
    return name.removeprefix("np.").removeprefix("numpy.")


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    if isinstance(node, ast.Name):
        return node.id
    raise BayesiftError("only named functions can be called")


def _compare(op: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(left, Factor) or isinstance(right, Factor):
        if not isinstance(op, ast.Eq | ast.NotEq | ast.In):
            raise BayesiftError("text can be compared only with ==, != and %in%")
        left, right = labels(left), labels(right)
    elif isinstance(right, str) and np.asarray(left).dtype.kind == "f":
        if not re.match(r"\d{4}-\d\d-\d\d", right):
            raise BayesiftError("it compares numbers with text that is no date, such as 2024-01-31")
        right = days(right)
    return _OPERATORS[type(op)](left, right)


def _for_caller(value: Any) -> Any:
    """Columns go as copies, in Series, and whole numbers as integers."""
    if isinstance(value, Factor):
        return pd.Series(value.values, copy=True)
    if isinstance(value, np.ndarray):
        return pd.Series(value, copy=True) if value.ndim == 1 else value.copy()
    if isinstance(value, list):
        return [_for_caller(item) for item in value]
    return int(value) if isinstance(value, np.float64) and value.is_integer() else value
