"""How terms become columns of numbers, in the same way for the fitted rows and for new ones."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import product
from math import prod
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesift.arrays import Floats, Ints
from bayesift.design.formula import Factor, label
from bayesift.design.formula.bases import State
from bayesift.design.formula.interpreter import Interpreter
from bayesift.design.formula.tree import Expression, Node
from bayesift.design.source import Matrix, Source, dense, is_sparse, refuse
from bayesift.errors import BayesiftError, listing
from bayesift.io import level_key
from bayesift.io.limits import check_fits

NO_SCOPE: Mapping[str, Any] = MappingProxyType({})


class Variable(NamedTuple):
    """One variable of a term, and its coding there."""

    expression: Expression
    levels: tuple[str, ...] | None = None  # of a factor; None for numbers
    width: int = 1  # of numbers: a spline has several columns
    coding: str = "treatment"  # of a factor; or "centred", "sum", or "full" for all levels
    centre: tuple[float, ...] | None = None  # taken off numbers
    plain: bool = False  # a column that holds numbers as they stand

    @property
    def contrasts(self) -> Floats:
        """Rows are levels, or raw columns; columns are coefficients."""
        if self.levels is None or self.coding == "full":
            return np.eye(self.width if self.levels is None else len(self.levels))
        indicators = np.eye(len(self.levels))
        if self.coding == "sum":
            return indicators[:, :-1] - indicators[:, -1:]
        return indicators[:, 1:] - (self.coding == "centred") / len(self.levels)

    @property
    def labels(self) -> list[str]:
        name = self.expression.name
        if self.levels is None:
            return [name] if self.width == 1 else [f"{name}[{i + 1}]" for i in range(self.width)]
        coded = {"full": self.levels, "sum": self.levels[:-1]}.get(self.coding, self.levels[1:])
        return [f"{name}[{level}]" for level in coded]


class Term(NamedTuple):
    name: str
    variables: tuple[Variable, ...]  # none if the term's column is empty
    plain: bool = False  # a column of numbers, used as it stands

    @property
    def width(self) -> int:
        return (
            1 if self.plain else prod(len(p.labels) for p in self.variables) * bool(self.variables)
        )

    @property
    def labels(self) -> list[str]:
        if self.plain:
            return [self.name]
        combinations = (
            product(*(variable.labels for variable in self.variables)) if self.variables else ()
        )
        return [":".join(combination) for combination in combinations]

    @property
    def level_precision(self) -> Floats:
        """The coefficients' precision under independent N(0, 1) on orthonormal contrasts."""
        blocks: list[Any] = []
        for variable in self.variables:
            contrasts = variable.contrasts
            if variable.levels is not None and variable.coding != "full":
                contrasts = contrasts - contrasts.mean(axis=0)
            blocks.append(contrasts.T @ contrasts)
        return np.asarray(reduce(np.kron, blocks), dtype=float)


@dataclass(frozen=True)
class Evaluator:
    """Computes variables, and remembers what their functions learned from the fitted rows."""

    states: dict[Node, State] = field(default_factory=dict)
    borrowed: dict[str, Any] = field(default_factory=dict)  # the caller's functions and constants

    def __call__(
        self, expression: Expression, source: Source, scope: Mapping[str, Any] = NO_SCOPE
    ) -> Floats | Factor:
        """A factor, or finite numbers of shape (rows, width)."""
        rows = len(source.frame)
        columns = {name: source.column(name) for name in expression.columns}
        interpreter = Interpreter(
            self.states,
            self.borrowed,
            scope,
            source.column_types,
            columns,
            rows,
            source.frequencies,
        )
        value = interpreter(expression)
        if isinstance(value, np.ndarray) and value.dtype.kind in "OUS" and value.ndim == 1:
            value = Factor(pd.Categorical(value))
        cells = value.values if isinstance(value, Factor) else value
        if getattr(cells, "shape", ())[:1] != (rows,):
            raise BayesiftError(f"{expression.name!r} does not give one value for each row.")
        if isinstance(value, Factor):
            if len(outside := source.frame.index[value.values.codes < 0]):
                raise BayesiftError(
                    f"{expression.name!r} has no level for the row at index {outside[0]}."
                )
            return value
        numbers = np.asarray(value, dtype=float).reshape(rows, -1 if rows else 1)
        sums = numbers.sum(axis=1)
        refuse(~np.isfinite(sums), expression.name, sums, source.frame.index)
        return numbers


@dataclass(frozen=True)
class Encoding:
    terms: tuple[Term, ...]
    intercept: bool
    column_types: dict[str, str]  # of the table's columns that are not plain numbers
    evaluator: Evaluator = field(default_factory=Evaluator)
    array_width: int | None = None  # if the rows came as an array, whose columns go by position

    @cached_property
    def labels(self) -> list[str]:
        """The names of the columns, which the intercept is not among."""
        return [name for term in self.terms for name in term.labels]

    @cached_property
    def edges(self) -> Ints:
        """Term t has the columns edges[t]:edges[t + 1]."""
        return np.cumsum([0, *(term.width for term in self.terms)])

    @cached_property
    def coefficients(self) -> list[str]:
        return ["Intercept"] * self.intercept + self.labels

    def span(self, t: int) -> slice:
        return slice(self.edges[t], self.edges[t + 1])

    def terms_without(self, coefficients: Ints) -> frozenset[str]:
        """The terms that have none of these coefficients."""
        held = np.diff(np.searchsorted(np.sort(coefficients) - self.intercept, self.edges))
        return frozenset(self.terms[t].name for t in np.flatnonzero(held == 0))

    def columns(self, skip: Collection[str] = ()) -> list[str]:
        """The table's columns that the terms are made from."""
        variables = (
            variable for term in self.terms if term.name not in skip for variable in term.variables
        )
        return list(
            dict.fromkeys(name for variable in variables for name in variable.expression.columns)
        )

    def matrix(self, source: Source, skip: Collection[str] = ()) -> Matrix:
        """Encode complete rows. The terms in `skip` get zeros."""
        kept = [t for t, term in enumerate(self.terms) if term.variables and term.name not in skip]
        plain = [t for t in kept if self.terms[t].plain]
        block = source.block([self.terms[t].name for t in plain])
        shape = len(source.frame), int(self.edges[-1])
        if len(plain) == shape[1]:
            return block
        if source.sparse is not None and len(plain) == len(kept):
            from scipy.sparse import eye

            return (block @ eye(shape[1], format="csr")[self.edges[plain]]).tocsc()
        check_fits(8 * shape[0] * shape[1], f"The {shape[1]:,} columns of the terms")
        matrix = np.zeros(shape, order="F")
        matrix[:, self.edges[plain]] = dense(block) if is_sparse(block) else block
        coded: dict[Variable, Floats] = {}
        for t in sorted({*kept} - {*plain}):
            columns = np.ones((shape[0], 1))
            for variable in self.terms[t].variables:
                if variable not in coded:
                    coded[variable] = _code(variable, self.evaluator(variable.expression, source))
                columns = (columns[:, :, None] * coded[variable][:, None, :]).reshape(shape[0], -1)
            matrix[:, self.span(t)] = columns
        return matrix


def _code(variable: Variable, value: Floats | Factor) -> Floats:
    if variable.levels is None:
        if isinstance(value, Factor):
            raise BayesiftError(f"{variable.expression.name!r} must give numbers, but gives text.")
        return value if variable.centre is None else value - variable.centre
    return variable.contrasts[level_codes(variable.expression.name, variable.levels, value)]


def level_codes(name: str, levels: tuple[str, ...], value: Floats | Factor) -> Ints:
    """Each row's place among `levels`. Letter case and padding count only if they must."""
    values = value.values if isinstance(value, Factor) else pd.Categorical(np.ravel(value))
    values = values.remove_unused_categories()
    places = {level_key(level): place for place, level in enumerate(levels)}
    places = places if len(places) == len(levels) else {}
    exact = {level: place for place, level in enumerate(levels)}
    given = [label(level) for level in values.categories]
    codes = [exact.get(level, places.get(level_key(level), -1)) for level in given]
    if unseen := [level for level, code in zip(given, codes, strict=True) if code < 0]:
        what = "the level" if isinstance(value, Factor) else "numbers, such as"
        raise BayesiftError(
            f"The factor {name!r} holds {what} {unseen[0]!r}, which the fit has not seen. "
            f"Its levels are {listing(levels)}."
        )
    return np.take(np.array(codes, dtype=np.int64), values.codes)
