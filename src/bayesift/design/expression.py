"""Evaluate what a formula computes from columns, such as `log(Pop.Density)` or `I(x^2)`.

Python parses the text, and a small interpreter walks the tree: nothing is passed to `eval`.
"""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesift.design.functions import CONSTANTS, STATEFUL, STATELESS, Factor, State, label
from bayesift.errors import BayesiftError, unknown

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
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


class Interpreter:
    """Evaluates one expression.

    `state` is filled on the first rows it sees and reused afterwards. Any name that is found in
    `scope` (the caller's variables) is recorded in `borrowed`.
    """

    def __init__(
        self, states: dict[str, State], borrowed: dict[str, Any], scope: Mapping[str, Any]
    ) -> None:
        self.states, self.borrowed, self.scope = states, borrowed, scope
        self.columns: dict[str, Any] = {}

    def __call__(self, expression: Expression, columns: list[Any]) -> Any:
        if expression.code is None:
            return columns[0]
        self.columns = {f"_{i}": column for i, column in enumerate(columns)}
        try:
            with np.errstate(all="ignore"):
                return self._value(ast.parse(expression.code.strip(), mode="eval").body)
        except Exception as error:
            reason = "it is not a valid expression" if isinstance(error, SyntaxError) else error
            raise BayesiftError(
                f"Cannot compute {expression.name!r}: {str(reason).rstrip('.')}"
                + ("" if str(reason).endswith("?") else ".")
            ) from error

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

    def _named(self, name: str) -> Any:
        for known in self.columns, self.borrowed, STATELESS, CONSTANTS:
            if name in known:
                return known[name]
        first, *rest = name.split(".")
        if first not in self.scope:
            raise unknown(name, [*STATELESS, *STATEFUL], "column or function")
        value = reduce(getattr, rest, self.scope[first])
        if not callable(value) and np.size(value) > 100:
            raise BayesiftError(f"{name} is not a column: add it to the table")
        self.borrowed[name] = value
        return value

    def _call(self, node: ast.Call) -> Any:
        name = _dotted(node.func)
        arguments = [self._value(argument) for argument in node.args]
        options = {str(option.arg): self._value(option.value) for option in node.keywords}
        if any(option.startswith("_") for option in options):
            raise BayesiftError("an option cannot start with an underscore")
        short = name.removeprefix("np.").removeprefix("numpy.")
        if short in STATEFUL:
            return STATEFUL[short](
                *arguments, **options, state=self.states.setdefault(ast.unparse(node), {})
            )
        if short in STATELESS:
            return STATELESS[short](*arguments, **options)
        function = self._named(name)
        if not callable(function):
            raise BayesiftError("it calls something that is not a function")
        return function(*map(_for_caller, arguments), **options)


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
        left, right = _labels(left), _labels(right)
    return _OPERATORS[type(op)](left, right)


def _labels(value: Any) -> Any:
    if isinstance(value, Factor):
        return np.array([label(level) for level in value.values.categories])[value.values.codes]
    return [label(item) for item in value] if isinstance(value, list) else label(value)


def _for_caller(value: Any) -> Any:
    if isinstance(value, Factor):
        return pd.Series(value.values)
    if isinstance(value, np.float64) and value.is_integer():
        return int(value)
    return value.copy() if isinstance(value, np.ndarray) else value
