"""Read an R formula into terms."""

import ast
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bayesift.design.expression import Expression
from bayesift.design.masking import Masked
from bayesift.errors import BayesiftError
from bayesift.io import find_column
from bayesift.io.table import matching_columns

MOST_INTERACTIONS = 50_000

Product = tuple[Expression, ...]
"""A term as a product of variables."""
_Terms = dict[frozenset[Expression], Product]


@dataclass(frozen=True)
class Formula:
    outcome: Expression | None
    terms: list[Product]
    intercept: bool = True
    offsets: tuple[Expression, ...] = ()
    named: frozenset[str] = frozenset()  # columns that were asked for, not swept in by "."
    trials: Expression | None = None  # from cbind(successes, failures)

    @cached_property
    def columns(self) -> list[str]:
        """Those that the terms are made from."""
        return list(dict.fromkeys(n for product in self.terms for e in product for n in e.columns))

    @classmethod
    def of_columns(cls, outcome: str | None, columns: Iterable[str]) -> "Formula":
        terms: list[Product] = [(Expression.column(name),) for name in columns if name != outcome]
        return cls(None if outcome is None else Expression.column(outcome), terms)


def parse(text: str, columns: Sequence[str], spare: Collection[str] = ()) -> Formula:
    """`.` stands for every column but the outcome's and the `spare` ones."""
    masked = Masked(text, columns)
    left, right = _sides(masked, text)
    outcome = masked.variable(left.token)
    used = {*spare, *outcome.columns}
    algebra = _Algebra(masked, [name for name in columns if name not in used])
    terms = algebra.expand(right).values()
    if any(outcome in product for product in terms):
        raise BayesiftError(f"The outcome {outcome.name!r} stands on both sides of the formula.")
    offsets = [product for product in terms if any(_calls(e, "offset") for e in product)]
    if any(len(product) > 1 for product in offsets):
        raise BayesiftError("An offset cannot be part of an interaction.")
    outcome, trials = _counts(outcome) if _calls(outcome, "cbind") else (outcome, None)
    return Formula(
        outcome,
        [product for product in terms if product not in offsets],
        algebra.intercept,
        tuple(e._replace(code=f"I{str(e.code).removeprefix('offset')}") for (e,) in offsets),
        frozenset(masked.columns),
        trials,
    )


def parse_variable(text: str, columns: Sequence[str]) -> Expression:
    """A column's name, or a call such as `log(t)`."""
    if "(" in text and not matching_columns(text, columns):
        masked = Masked(text, columns)
        return masked.variable(masked.skeleton.strip())
    return Expression.column(find_column(text, columns))


def _sides(masked: Masked, text: str) -> tuple[Any, Any]:
    from formulaic.errors import FormulaicError  # type: ignore[import-untyped]
    from formulaic.parser import DefaultFormulaParser  # type: ignore[import-untyped]

    start, skeleton = f"Cannot read the formula {text[:200]!r}:", masked.skeleton
    if not re.fullmatch(r"\s*[^~\s][^~]*~\s*[^~\s][^~]*", skeleton):
        raise BayesiftError(f"{start} it needs the form 'outcome ~ terms'.")
    if "|" in skeleton:
        raise BayesiftError(f"{start} there are no random effects. Make the group a factor.")
    if re.search("[<>=!&{]", skeleton):
        raise BayesiftError(f"{start} put comparisons and arithmetic inside I(), as in I(x > 0).")
    try:
        tree: Any = DefaultFormulaParser().get_ast(skeleton)
    except (FormulaicError, RecursionError) as error:
        raise BayesiftError(f"{start} {masked.spelled(str(error).splitlines()[0])}") from error
    if tree.operator.symbol != "~" or hasattr(tree.args[0], "operator"):
        raise BayesiftError(f"{start} it takes one outcome. To compute it, write I(a + b) ~ ...")
    return tree.args[0], tree.args[1]


def _calls(expression: Expression, function: str) -> bool:
    return expression.code is not None and expression.code.startswith(f"{function}(")


def _counts(both: Expression) -> tuple[Expression, Expression]:
    """The successes and the trials of cbind(successes, failures)."""
    try:
        call: Any = both.tree
        successes, failures = map(ast.unparse, [*call.args, *(k.value for k in call.keywords)])
    except (SyntaxError, ValueError):
        raise BayesiftError("cbind takes two columns: the successes and the failures.") from None
    name = re.sub(r"\b_(\d+)\b", lambda match: both.columns[int(match[1])], successes)
    trials = both._replace(code=f"({successes}) + ({failures})")
    return both._replace(name=name, code=successes), trials


class _Algebra:
    """R's operators on ordered sets of terms. The last 1 or 0, at any depth, sets the intercept."""

    def __init__(self, masked: Masked, rest: list[str]) -> None:
        self.masked, self.rest, self.intercept = masked, rest, True

    def expand(self, node: Any, adding: bool = True) -> _Terms:
        # A long sum leans to the left: take it in a loop, since it can outgrow the stack.
        steps = []
        while hasattr(node, "operator") and len(node.args) == 2 and node.operator.symbol in "+-":
            steps.append((node.operator.symbol, node.args[1]))
            node = node.args[0]
        if getattr(node, "args", None):
            terms = self._operate(node, adding)
        else:
            terms = self._atom(getattr(node, "token", None) or node.operator.symbol, adding)
        for symbol, operand in reversed(steps):
            for key, product in self.expand(operand, adding == (symbol == "+")).items():
                if symbol == "+":
                    terms.setdefault(key, product)
                else:
                    terms.pop(key, None)
        return terms

    def _atom(self, token: str, adding: bool) -> _Terms:
        if token == "1":  # formulaic spells 0 as -1.
            self.intercept = adding
            return {}
        if token == ".":
            return _ordered((Expression.column(name),) for name in self.rest)
        return _ordered([(self.masked.variable(token),)])

    def _operate(self, node: Any, adding: bool) -> _Terms:
        symbol = node.operator.symbol
        left = self.expand(node.args[0], adding == (symbol != "-"))
        if symbol in "+-":
            return left if symbol == "+" else {}
        if symbol in ("^", "**"):
            return _power(left, getattr(node.args[1], "token", ""))
        if symbol not in (":", "*", "/", "in"):
            raise BayesiftError(f"Formulas here have no {symbol!r} operator.")
        right = self.expand(node.args[1], adding)
        if symbol == "/":
            return _ordered([*left.values(), *_cross(_merged(left), right).values()])
        crossed = _cross(left, _merged(right) if symbol == "in" else right)
        main = [*left.values(), *right.values()] if symbol == "*" else []
        return _ordered([*main, *crossed.values()])


def _ordered(products: Iterable[Product], terms: _Terms | None = None) -> _Terms:
    """Add to `terms` those products that are new."""
    terms = {} if terms is None else terms
    for product in products:
        terms.setdefault(frozenset(product), product)
    return terms


def _merged(terms: _Terms) -> _Terms:
    return _ordered([tuple(dict.fromkeys(e for product in terms.values() for e in product))])


def _cross(left: _Terms, right: _Terms) -> _Terms:
    _check_size(len(left) * len(right) // 20)  # Many pairs may give one term, but they take time.
    terms: _Terms = {}
    for a in left.values():
        terms = _ordered((tuple(dict.fromkeys(a + b)) for b in right.values()), terms)
        _check_size(len(terms))
    return terms


def _check_size(interactions: int) -> None:
    if interactions > MOST_INTERACTIONS:
        raise BayesiftError(
            f"The formula expands to more than {MOST_INTERACTIONS:,} interactions, which is the "
            "limit. Cross fewer terms, or lower the power."
        )


def _power(terms: _Terms, exponent: str) -> _Terms:
    if not exponent.isdecimal() or int(exponent) < 1:
        raise BayesiftError("The ^ of a formula takes a whole number. For a power, write I(x^0.5).")
    if len(terms) == 1 and int(exponent) > 1:
        name = ":".join(e.name for e in next(iter(terms.values())))
        raise BayesiftError(
            f"In a formula, {name}^{exponent} is just {name}. For the power, write "
            f"I({name}^{exponent})."
        )
    result, newest = dict(terms), terms
    for _ in range(min(int(exponent), len(terms)) - 1):
        newest = {
            key: product for key, product in _cross(newest, terms).items() if key not in result
        }
        result |= newest
        _check_size(len(result) - len(terms))
    return result
