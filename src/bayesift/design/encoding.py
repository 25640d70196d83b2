"""How terms become columns of numbers, in the same way for the fitted rows and for new ones."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import product
from math import prod
from types import MappingProxyType
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd

from bayesift.arrays import Floats, Ints
from bayesift.design.formula import Factor, label
from bayesift.design.formula.bases import State
from bayesift.design.formula.interpreter import Interpreter
from bayesift.design.formula.tree import Expression, Node
from bayesift.design.source import Matrix, Source, dense, is_sparse, refuse
from bayesift.errors import BayesiftError, listing, warn
from bayesift.io import level_key
from bayesift.io.dates import DateStyle
from bayesift.io.limits import check_fits

NO_SCOPE: Mapping[str, Any] = MappingProxyType({})
_MOST_DENSE = 2**24  # cells, beyond which a design that is mostly zeros is sparse
_SPARSE = 8  # cells for each that is not 0
BY_LEVEL = ("absorbed", "shrunk", "random")
"""The codings that give no columns: with a flat prior, with a scale of its own, and `(1 | g)`."""
_CELLS = 2**18  # of a term that are coded at once
BLANK = "(blank)"
"""The level of the rows that have no label, where that is an answer."""


class Variable(NamedTuple):
    """One variable of a term, and its coding there."""

    expression: Expression
    levels: tuple[str, ...] | None = None  # of a factor; None for numbers
    width: int = 1  # of numbers: a spline has several columns
    coding: str = "treatment"  # of a factor; or "centred", "sum", "full", or one `BY_LEVEL`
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
        if self.coding in BY_LEVEL:
            return []
        coded = {"full": self.levels, "sum": self.levels[:-1]}.get(self.coding, self.levels[1:])
        return [f"{name}[{level}]" for level in coded]


class Term(NamedTuple):
    name: str
    variables: tuple[Variable, ...]  # none if the term's column is empty
    plain: bool = False  # a column of numbers, used as it stands

    @property
    def is_by_level(self) -> bool:
        return len(self.variables) == 1 and self.variables[0].coding in BY_LEVEL

    @property
    def width(self) -> int:
        return (
            1 if self.plain else prod(len(p.labels) for p in self.variables) * bool(self.variables)
        )

    @property
    def nonzeros(self) -> int:
        """At most, in one row that has no gap."""
        dummies = "treatment", "full"
        return prod(
            1 if v.levels and v.coding in dummies else len(v.labels) for v in self.variables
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


class Classes(NamedTuple):
    """Of an outcome that has a linear predictor for each. The first one's is 0."""

    outcome: str
    labels: tuple[str, ...]
    centre: Floats  # of the columns


@dataclass(frozen=True)
class Evaluator:
    """Computes variables, and remembers what their functions learned from the fitted rows."""

    states: dict[Node, State] = field(default_factory=dict)
    borrowed: dict[str, Any] = field(default_factory=dict)  # the caller's functions and constants

    def __call__(
        self, expression: Expression, source: Source, scope: Mapping[str, Any] = NO_SCOPE
    ) -> Floats | Factor:
        """A factor, or numbers of shape (rows, width). It is missing where any column is."""
        known = np.ones(len(source.frame), dtype=bool)
        for name in expression.columns:
            column = source.column(name)
            known &= column.values.codes >= 0 if isinstance(column, Factor) else ~np.isnan(column)
        if known.all():
            return self._of_complete(expression, source, scope)
        if not known.any():
            return np.full((len(known), 1), np.nan)
        value = self._of_complete(expression, source.take(known, expression.columns), scope)
        places = np.where(known, np.cumsum(known) - 1, -1)
        if isinstance(value, Factor):
            return value._replace(values=value.values.take(places, allow_fill=True))
        return np.where(known[:, None], value[places], np.nan)

    def _of_complete(
        self, expression: Expression, source: Source, scope: Mapping[str, Any]
    ) -> Floats | Factor:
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
    date_styles: dict[str, DateStyle] = field(default_factory=dict)  # for new rows to follow
    classes: Classes | None = None
    missing_codes: Mapping[str, tuple[float, ...]] = field(default_factory=dict)  # by column

    @property
    def predictors(self) -> int:
        """How many coefficients each column has."""
        return 1 if self.classes is None else len(self.classes.labels) - 1

    @cached_property
    def stacked(self) -> "Encoding":
        """That of the coefficients: terms crossed with the classes. See `design.stacking`."""
        if self.classes is None:
            return self
        factor = Variable(Expression.column(self.classes.outcome), self.classes.labels)
        intercept = Term("Intercept", (Variable(Expression.column("Intercept")),))
        terms = (
            Term(term.name, term.variables and (*term.variables, factor))
            for term in (intercept, *self.terms)
        )
        return Encoding(tuple(terms), False, {})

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

    @cached_property
    def by_level(self) -> dict[str, Variable]:
        """The factors that have no columns, by their terms' names."""
        return {t.name: t.variables[0] for t in self.terms if not t.plain and t.is_by_level}

    @cached_property
    def of_one_level(self) -> list[int]:
        """The terms that are factors of one level, and so have no columns."""
        narrow = np.flatnonzero(np.diff(self.edges) == 0).tolist()
        return [t for t in narrow if [len(v.levels or ()) for v in self.terms[t].variables] == [1]]

    @cached_property
    def places(self) -> dict[str, int]:
        """Each term's number, by its name."""
        return {term.name: t for t, term in enumerate(self.terms)}

    @cached_property
    def column_owners(self) -> Ints:
        """The term of each column."""
        return np.repeat(np.arange(len(self.terms)), np.diff(self.edges))

    def owners(self, coefficients: Ints) -> Ints:
        """The term of each, and -1 for the intercept."""
        return np.searchsorted(self.edges, coefficients - self.intercept, side="right") - 1

    def span(self, t: int) -> slice:
        return slice(self.edges[t], self.edges[t + 1])

    def terms_without(self, coefficients: Ints) -> frozenset[str]:
        """The terms that have none of these coefficients."""
        held = np.diff(np.searchsorted(np.sort(coefficients) - self.intercept, self.edges))
        names = frozenset(self.terms[t].name for t in np.flatnonzero(held == 0))
        return names.difference(self.by_level)

    def columns(self, skip: Collection[str] = ()) -> list[str]:
        """The table's columns that the terms are made from."""
        variables = (
            variable for term in self.terms if term.name not in skip for variable in term.variables
        )
        return list(
            dict.fromkeys(name for variable in variables for name in variable.expression.columns)
        )

    def matrix(self, source: Source, skip: Collection[str] = ()) -> Matrix:
        """Encode rows, with NaN for their gaps and unseen levels. The terms in `skip` get zeros."""
        kept = [t for t, term in enumerate(self.terms) if term.variables and term.name not in skip]
        if self.by_level:
            kept = [t for t in kept if not self.terms[t].is_by_level]
        plain = [t for t in kept if self.terms[t].plain]
        block = source.block([self.terms[t].name for t in plain])
        shape = len(source.frame), int(self.edges[-1])
        if len(plain) == shape[1]:
            return block
        if source.sparse is not None and len(plain) == len(kept):
            from scipy.sparse import eye

            return (block @ eye(shape[1], format="csr")[self.edges[plain]]).tocsc()
        advice = "Use fewer rows or terms, merge rare levels, or write a large factor as (1 | g)."
        check_fits(8 * shape[0] * shape[1], f"The {shape[1]:,} columns of the terms", advice)
        others = sorted({*kept} - {*plain})
        variables = dict.fromkeys(v for t in others for v in self.terms[t].variables)
        coded = {v: _code(v, self.evaluator(v.expression, source)) for v in variables}

        def pieces(t: int) -> Iterator[tuple[slice, Floats]]:
            step = 1 + _CELLS // (self.terms[t].width + 1)
            for rows in (slice(start, start + step) for start in range(0, shape[0], step)):
                yield rows, reduce(_crossed, (coded[v](rows) for v in self.terms[t].variables))

        nonzeros = len(plain) + sum(self.terms[t].nonzeros for t in others)
        if prod(shape) > _MOST_DENSE and _SPARSE * nonzeros < shape[1]:
            from scipy.sparse import csc_matrix, csr_matrix, eye, hstack, vstack

            blocks = [vstack([csr_matrix(part) for _, part in pieces(t)]) for t in others]
            places = np.r_[self.edges[plain], np.r_[tuple(map(self.span, others))]].astype(int)
            return csc_matrix(hstack([csr_matrix(block), *blocks]) @ eye(shape[1]).tocsr()[places])
        matrix = np.zeros(shape, order="F")
        matrix[:, self.edges[plain]] = dense(block) if is_sparse(block) else block
        for t in others:
            for rows, part in pieces(t):
                matrix[rows, self.span(t)] = part
        return matrix

    def level_matrix(self, source: Source, skip: Collection[str] = ()) -> Ints | None:
        """See `Rows.levels`."""
        if not self.by_level:
            return None
        codes = np.full((len(source.frame), len(self.by_level)), -1, order="F")
        for j, (name, variable) in enumerate(self.by_level.items()):
            if name not in skip:
                value = self.evaluator(variable.expression, source)
                codes[:, j] = _codes_with_warning(variable, value)
        return codes


def _crossed(left: Floats, right: Floats) -> Floats:
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


def _code(variable: Variable, value: Floats | Factor) -> Callable[[slice], Floats]:
    """Gives the columns of some rows, since those of all may be far larger than the table."""
    if variable.levels is None:
        if isinstance(value, Factor):
            raise BayesiftError(f"{variable.expression.name!r} must give numbers, but gives text.")
        value = np.broadcast_to(value, (len(value), variable.width))  # if no row has it
        return (value if variable.centre is None else value - variable.centre).__getitem__
    codes, contrasts = _codes_with_warning(variable, value), variable.contrasts
    return lambda rows: np.where(codes[rows, None] < 0, np.nan, contrasts[codes[rows].clip(0)])


def _codes_with_warning(variable: Variable, value: Floats | Factor) -> Ints:
    """An unseen level may be a slip, unless it is a new group."""
    name, levels = variable.expression.name, variable.levels or ()
    if not isinstance(value, Factor) and variable.coding not in BY_LEVEL:
        return level_codes(name, levels, value)
    codes, unseen = _codes(levels, value)
    if unseen and variable.coding != "random":
        warn(f"{name!r} holds {listing(unseen)}, predicted as a new level.")
    return codes


def unseen_codes(variable: Variable, value: Floats | Factor) -> Ints:
    """0 for a row with a known level or with none, and else a number that stands for its label."""
    codes, _ = _codes(variable.levels or (), value)
    return np.where(codes < -2, codes, 0)


def level_codes(name: str, levels: tuple[str, ...], value: Floats | Factor) -> Ints:
    """Each row's place among `levels`."""
    codes, unseen = _codes(levels, value)
    if unseen:
        what = "the level" if isinstance(value, Factor) else "numbers, such as"
        raise BayesiftError(
            f"The factor {name!r} holds {what} {unseen[0]!r}, which the fit has not seen. "
            f"Its levels are {listing(levels)}."
        )
    return codes


def _codes(levels: tuple[str, ...], value: Floats | Factor) -> tuple[Ints, list[str]]:
    """Also the labels that are unseen, each of which has its own code below -1.

    So has a missing label, unless it is a level. Letter case and padding count only if they must.
    """
    values = value.values if isinstance(value, Factor) else pd.Categorical(np.ravel(value))
    values = values.remove_unused_categories()
    given = [label(level) for level in values.categories.tolist()]
    codes = pd.Index(levels, dtype=object).get_indexer(pd.Index(given, dtype=object))
    if len(inexact := np.flatnonzero(codes < 0)):
        places = {level_key(level): place for place, level in enumerate(levels)}
        places = places if len(places) == len(levels) else {}
        keys = (level_key(given[i]) for i in inexact)
        codes[inexact] = [places.get(key, -2 - crc32(ascii(key).encode())) for key in keys]
    unseen = [given[i] for i in np.flatnonzero(codes < 0)]
    return np.append(codes, levels.index(BLANK) if BLANK in levels else -2)[values.codes], unseen
