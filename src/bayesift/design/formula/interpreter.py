"""Compute an expression such as `log(Pop.Density)` from columns. Nothing is passed to `eval`."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from operator import add, eq, floordiv, ge, gt, le, lt, mod, mul, ne, neg, pos, sub, truediv
from typing import Any

import numpy as np
import pandas as pd

from bayesift.design.formula.bases import State
from bayesift.design.formula.functions import CONSTANTS, FUNCTIONS, STATEFUL, Factor, days, labels
from bayesift.design.formula.statistics import Counts
from bayesift.design.formula.tree import Expression, Node
from bayesift.errors import BayesiftError, choose, unknown

_LONGEST_CONSTANT = 100
_LONGEST_RANGE = 10_000
_TAKE_TEXT = {"C", "I", "factor", "ifelse", "interaction", "ordered", "relevel", "np.where"}
_TAKE_TEXT |= {"as.factor", "as.integer", "as.numeric"}


def _range(first: Any, last: Any) -> list[Any]:
    if first.size > 1 or last.size > 1 or not abs(last - first) < _LONGEST_RANGE:
        raise BayesiftError(f"a range takes two numbers, and has at most {_LONGEST_RANGE:,} values")
    return list(first + np.sign(last - first) * np.arange(abs(last - first).item() + 1e-10))


_Operators = dict[str, Callable[..., Any]]
_UNARY: _Operators = {"+": pos, "-": neg, "!": np.logical_not}
_BINARY: _Operators = {"+": add, "-": sub, "*": mul, "/": truediv, "^": pow, ":": _range}
_BINARY |= {"%%": mod, "%": mod, "%/%": floordiv, "//": floordiv}
_BINARY |= {"&": np.logical_and, "|": np.logical_or}
_EQUALITIES: _Operators = {"==": eq, "!=": ne, "%in%": np.isin, "in": np.isin}
_COMPARISONS: _Operators = {"<": lt, "<=": le, ">": gt, ">=": ge, **_EQUALITIES}


@dataclass(frozen=True)
class Interpreter:
    states: dict[Node, State]  # filled on the first rows that a call sees, and reused afterwards
    borrowed: dict[str, Any]  # filled with whatever is found in `scope`
    scope: Mapping[str, Any]  # the caller's variables
    known: Collection[str]  # all the table's columns, to suggest one
    columns: Mapping[str, Any]  # the values of those that the expression uses
    rows: int
    counts: Counts  # the frequency weights

    def __call__(self, expression: Expression) -> Any:
        try:
            with np.errstate(all="ignore"):
                return self._value(expression.tree or Node("column", expression.columns[0]))
        except Exception as error:  # The caller's own function may raise anything.
            reason = re.sub(r"^[\w.<>]+\(\)", "its function", str(error).rstrip("."))
            stop = "" if reason.endswith("?") else "."
            raise BayesiftError(f"Cannot compute {expression.name!r}: {reason}{stop}") from error

    def _value(self, node: Node) -> Any:
        match node.kind:
            case "number":
                return np.float64(node.value)
            case "string":
                return node.value
            case "column":
                return self.columns[node.value]
            case "call":
                value = self._call(node)
                # One column of a basis must not broadcast against a vector into a square.
                return value[:, 0] if getattr(value, "shape", ())[1:] == (1,) else value
            case "operation":
                (prefix, first), *rest = node.children
                value = self._value(first)
                for symbol, operand in rest:
                    value = _operate(value, symbol, self._value(operand))
                return _UNARY[prefix](_number(value)) if prefix else value
        return self._named(node.value, self.known, "column")

    def _named(self, name: str, choices: Collection[str], what: str) -> Any:
        """As in R, the caller's variable hides a constant such as T or pi."""
        if name in self.borrowed:
            return self.borrowed[name]
        if name in CONSTANTS and (name not in self.scope or name in FUNCTIONS):
            return CONSTANTS[name]
        if name not in self.scope:
            raise unknown(name, choices, what)
        value = self.scope[name]
        if not callable(value):
            if np.size(value) > _LONGEST_CONSTANT or np.size(value) == self.rows > 1:
                raise BayesiftError(f"{name} is not a column: add it to the table")
            value = np.asarray(value).tolist()  # The caller may change its own.
        self.borrowed[name] = value
        return value

    def _call(self, call: Node) -> Any:
        name = call.value
        arguments = [self._value(node) for keyword, node in call.children if not keyword]
        options = {keyword: self._value(node) for keyword, node in call.children if keyword}
        if name not in FUNCTIONS:
            function = self._named(name, FUNCTIONS, "function")
            if not callable(function):
                raise BayesiftError(f"{name} is not a function")
            options = {key: _for_caller(value) for key, value in options.items()}
            value = function(*map(_for_caller, arguments), **options)
            if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype):
                return Factor(pd.Categorical(value))
            return np.asarray(value)
        if name not in _TAKE_TEXT and any(isinstance(value, Factor) for value in arguments):
            raise BayesiftError(f"{name} needs numbers, not text")
        options = {key.lower().replace(".", "_"): value for key, value in options.items()}
        if name not in STATEFUL:
            return FUNCTIONS[name](*arguments, **options)
        is_column = np.shape(arguments[0] if arguments else options.get("x", 0)) == (self.rows,)
        state, counts = self.states.setdefault(call, {}), self.counts if is_column else None
        return FUNCTIONS[name](*arguments, **options, state=state, counts=counts)


def _number(value: Any) -> Any:
    if isinstance(value, Factor | str):
        raise BayesiftError("it does arithmetic on text")
    return np.asarray(value, dtype=float)


def _operate(left: Any, symbol: str, right: Any) -> Any:
    if symbol not in _COMPARISONS:
        return choose(symbol, _BINARY, "operator")(_number(left), _number(right))
    if isinstance(left, Factor) or isinstance(right, Factor):
        if symbol not in _EQUALITIES:
            raise BayesiftError("text can be compared only with ==, != and %in%")
        left, right = labels(left), labels(right)
    elif isinstance(right, str) and np.asarray(left).dtype.kind == "f":
        if not re.match(r"\d{4}-\d\d-\d\d", right):
            raise BayesiftError("it compares numbers with text that is no date, such as 2024-01-31")
        right = days(right)
    return _COMPARISONS[symbol](left, right)


def _for_caller(value: Any) -> Any:
    """Columns go as copies, in Series, and whole numbers as integers."""
    if isinstance(value, Factor):
        return pd.Series(value.values, copy=True)
    if isinstance(value, np.ndarray):
        return pd.Series(value, copy=True) if value.ndim == 1 else value.copy()
    if isinstance(value, list):
        return [_for_caller(item) for item in value]
    return int(value) if isinstance(value, np.float64) and value.is_integer() else value
