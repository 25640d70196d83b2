"""The fitted rows with one column set to other values, and all else as it was."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.encoding import BLANK, Encoding, Term, Variable, level_codes
from bayesift.design.formula import Expression, Factor
from bayesift.design.rows import Rows
from bayesift.design.source import Source, dense
from bayesift.design.terms import find_term
from bayesift.errors import BayesiftError
from bayesift.io import Table

_SMALL_STEP = 0.01  # of the column's sd


class Scenario(NamedTuple):
    label: str  # empty for the lower of two numbers, unless there are no others
    X: Floats  # (rows, the columns that change)
    level: int | None = None  # of a factor that has no columns


class Change:
    """What moves with a column, or with a function such as log(x) that alone uses its columns."""

    def __init__(self, encoding: Encoding, name: str) -> None:
        products = {t.name: tuple(v.expression for v in t.variables) for t in encoding.terms}
        self.encoding, self.changed = encoding, changed_by(name, products)
        variables = (v for term in encoding.terms for v in term.variables)
        if any(v.expression == self.changed and v.width > 1 for v in variables):
            self.changed = _only_column(name, self.changed.columns)
        self.name, touched = self.changed.name, {*self.changed.columns}
        self.terms = [
            t for t, own in enumerate(products.values()) if any(touched & {*e.columns} for e in own)
        ]
        self.columns = _columns_of(encoding, self.terms)
        self._part = replace(encoding, terms=tuple(map(self._as_column, self.terms)))
        own = self._variables(self.name)
        named = [v for v in own if v.expression.name == name] or own
        self.factor = named[0] if named and all(v.levels for v in named) else None
        self.place = None  # among the factors that have no columns
        if by_level := list(self._part.by_level):
            if len(self.terms) > 1:
                raise BayesiftError(
                    f"{self.name!r} is in other terms beside {by_level[0]!r}. Use contrast, or "
                    "group_effects."
                )
            self.place = list(encoding.by_level).index(by_level[0])

    @property
    def is_simple(self) -> bool:
        """Is its effect on η the same in every row?"""
        first, *others = self._part.terms
        is_bare = first.variables[0].expression.tree is None
        return not others and len(first.variables) == 1 and (is_bare or bool(self.factor))

    def of_any_row(self) -> tuple[list[Scenario], float]:
        """For a change that is simple. See `of_rows`."""
        if (factor := self.factor) is None:
            return [Scenario("", np.zeros((1, 1))), Scenario(self.name, np.ones((1, 1)))], 1.0
        coded = np.empty((len(factor.levels or ()), 0))
        coded = factor.contrasts if self.place is None else coded
        return [
            Scenario(label, coded[k : k + 1], None if self.place is None else k)
            for k, label in enumerate(_labels(factor))
        ], 1.0

    def of_rows(self, source: Source, fitted: Rows) -> tuple[Iterator[Scenario], float]:
        """The reference and then the others; and how many of the column's units lie between."""
        if self.is_simple and self.factor is not None:
            return iter(self.of_any_row()[0]), 1.0
        cells = {name: self._filled(name, source, fitted) for name in self._part.columns()}
        own, factor = cells[self.name], self.factor
        if factor is None and isinstance(own, pd.Categorical):
            factor = Variable(Expression.column(self.name), tuple(Factor(own).levels))
        if factor is None and len(values := np.unique(own)) == 2:
            labels = [f"{self.name} = {value:.10g}" for value in values]
            labels[1] = self.name if values.tolist() == [0, 1] else labels[1]
            both = zip(labels, values, strict=True)
            return (self._given(label, cells, np.full(len(own), v)) for label, v in both), 1.0
        if factor is None:
            step = _step(own)
            low = np.minimum(own, own.max() - step)
            return iter(
                [self._given("", cells, low), self._given(self.name, cells, low + step)]
            ), step
        value = self.encoding.evaluator(factor.expression, _source(cells))
        codes = level_codes(factor.expression.name, factor.levels or (), value)
        # A level such as "over 65" is had by taking the value of some row that is in it.
        rows = (np.full(len(own), np.argmax(codes == k)) for k in range(len(factor.levels or ())))
        pairs = zip(_labels(factor), rows, strict=True)
        return (self._given(label, cells, own[same]) for label, same in pairs), 1.0

    def along(
        self, source: Source, fitted: Rows, is_taken: Bools, points: int
    ) -> tuple[list[Any], int, Any, Iterator[Scenario]]:
        """Levels, or values over the column's range, and the place of the reference among them.

        Also what the column holds in the rows that are taken, and those rows at each value.
        """
        cells = {n: self._filled(n, source, fitted)[is_taken] for n in self._part.columns()}
        own = cells[self.name]
        if self.factor is not None or isinstance(own, pd.Categorical):
            scenarios = list(self.of_rows(source, fitted)[0])
            levels = [s.label.removesuffix("]").partition("[")[2] for s in scenarios]
            taken = (s if len(s.X) == 1 else s._replace(X=s.X[is_taken]) for s in scenarios)
            return levels, 0, own, taken
        grid, middle = np.unique(own), np.quantile(own, 0.5, method="lower")
        if len(grid) > points:  # The knots of a spline lie where the rows do.
            even = np.linspace(0, 1, points // 2)
            grid = np.unique(
                [*np.quantile(own, even), *(grid[0] + even * np.ptp(grid))[:-1], middle]
            )
        at = (self._given("", cells, np.full(len(own), value)) for value in grid)
        if len(grid) == 2:
            return [f"{value:g}" for value in grid], 0, own, at
        return grid.tolist(), int(np.searchsorted(grid, middle)), own, at

    def _as_column(self, t: int) -> Term:
        """The function that changes is read from a column of its own name."""
        term, column = self.encoding.terms[t], Expression.column(self.name)
        own = (
            v._replace(expression=column) if v.expression == self.changed else v
            for v in term.variables
        )
        return term._replace(variables=tuple(own))

    def _given(self, label: str, cells: dict[str, Any], values: Any) -> Scenario:
        return Scenario(label, dense(self._part.matrix(_source(cells | {self.name: values}))))

    def _variables(self, column: str) -> list[Variable]:
        variables = (v for term in self._part.terms for v in term.variables)
        return [v for v in variables if v.expression.columns == (column,)]

    def _filled(self, column: str, source: Source, fitted: Rows) -> Any:
        """A gap takes the known value that is nearest to what was imputed for it."""
        expression = self.changed if column == self.name else Expression.column(column)
        value = self.encoding.evaluator(expression, source)
        values = value.values if isinstance(value, Factor) else value[:, 0]
        missing = np.asarray(pd.isna(values))
        if not missing.any() or any(BLANK in (v.levels or ()) for v in self._variables(column)):
            return values
        from scipy.spatial import KDTree

        alone = [
            t
            for t, term in enumerate(self.encoding.terms)
            if [v.expression.columns for v in term.variables] == [expression.columns]
        ]
        columns = _columns_of(self.encoding, alone)
        imputed = dense(fitted.X[:, columns if len(columns) else self.columns])
        distinct, first = np.unique(imputed[~missing], axis=0, return_index=True)
        donors = np.arange(len(values))
        donors[missing] = donors[~missing][first[KDTree(distinct).query(imputed[missing])[1]]]
        return values[donors]


def changed_by(name: str, products: Mapping[str, tuple[Expression, ...]]) -> Expression:
    """What `name` means, among these terms and the columns that they are made from."""
    expressions = {expression for product in products.values() for expression in product}
    columns = sorted({column for expression in expressions for column in expression.columns})
    choices = {column: (Expression.column(column),) for column in columns} | dict(products)
    product = choices[find_term(name, choices)]
    used = {column for expression in product for column in expression.columns}
    if len(product) == 1 and sum(not used.isdisjoint(e.columns) for e in expressions) == 1:
        return product[0]
    return _only_column(name, used)


def _only_column(name: str, columns: Collection[str]) -> Expression:
    if len(columns) != 1:
        cause = "is made from several columns" if columns else "is empty"
        raise BayesiftError(f"{name!r} {cause}, but an effect is that of changing one column.")
    return Expression.column(*columns)


def _columns_of(encoding: Encoding, terms: list[int]) -> Ints:
    return np.array([c for t in terms for c in range(*encoding.edges[t : t + 2])], dtype=np.int64)


def _labels(factor: Variable) -> list[str]:
    return [f"{factor.expression.name}[{level}]" for level in factor.levels or ()]


def _source(cells: dict[str, Any]) -> Source:
    return Source(Table(pd.DataFrame(cells)))


def _step(values: Floats) -> float:
    """From one value to the next where they are few, as whole numbers are, and else a short way."""
    return float(max(np.diff(np.unique(values)).min(), _SMALL_STEP * values.std()))
