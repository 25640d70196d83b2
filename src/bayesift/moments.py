"""A table boiled down to what a Gaussian fit needs, in one pass and constant memory."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.correlations import check_precision, read_correlations
from bayesift.crossproducts import Root
from bayesift.design.build import Omissions, encode, survey
from bayesift.design.encoding import Encoding, Part, Term
from bayesift.design.expression import Expression
from bayesift.design.formula import Formula, parse
from bayesift.design.outcome import Outcome
from bayesift.design.request import Names, Request, as_names
from bayesift.design.source import Source
from bayesift.design.terms import Style, code_terms
from bayesift.errors import BayesiftError, listing
from bayesift.families import Family, Gaussian
from bayesift.tables import Reading, find_column, read_chunks

_MOST_COLUMNS = 5_000
_EVERY_LEVEL = Style(every_level=True)


@dataclass(frozen=True)
class Moments:
    """Centred cross-products of a table, which `select`, `regress` and `screen` take in its place.

    Those of two sets of rows merge with `+`, even if their factors have different levels.
    """

    _encoding: Encoding  # every factor has a column for each level
    _outcome: Outcome
    _root: Root | None  # None if no row was usable
    _omissions: Omissions
    _notes: tuple[str, ...] = ()
    _binary: bool = False  # the outcome has been 0 or 1 in every row
    standardised: bool = False
    _rounding: float = 0  # of published correlations

    @classmethod
    def from_table(
        cls,
        table: Any,
        target: str | None = None,
        *,
        formula: str | None = None,
        weights: str | None = None,
        offset: str | None = None,
        drop: Names = (),
        reading: Reading | None = None,
    ) -> "Moments":
        """Read a table, a CSV or Parquet file, a Dask DataFrame, or an iterator of tables.

        Give the outcome as `target`, or a `formula` whose functions need no look at all rows.
        """
        if (target is None) == (formula is None):
            raise BayesiftError("Moments.from_table needs either a target or a formula.")
        if not all(isinstance(name, str | None) for name in (target, weights, offset)):
            raise BayesiftError("Moments.from_table takes the names of columns, not arrays.")
        companions = {
            role: name for role, name in [("weights", weights), ("offset", offset)] if name
        }
        request = Request(None, formula, target, tuple(as_names(drop)), companions)
        if hasattr(table, "to_delayed"):
            return _from_dask(table, request)
        if isinstance(table, str | os.PathLike):
            table = read_chunks(table, reading)
        chunks = table if isinstance(table, Iterator) else iter([table])
        if (first := next(chunks, None)) is None:
            raise BayesiftError("The table has no rows.")
        recipe = _Recipe.of(request, first)
        chunks, first = chain([first], chunks), None
        return reduce(cls.__add__, map(recipe.moments, chunks))

    @classmethod
    def from_correlation(
        cls,
        correlation: Any,
        n: int,
        target: str,
        *,
        means: Mapping[str, float] | Sequence[float] | None = None,
        sds: Mapping[str, float] | Sequence[float] | None = None,
        names: Sequence[str] | None = None,
    ) -> "Moments":
        """From a published correlation matrix of n rows, which includes the outcome.

        Without `means` and `sds`, coefficients are standardised and nothing can be predicted.
        """
        names, root, rounding = read_correlations(correlation, n, target, means, sds, names)
        terms = tuple(
            Term(name, (Part(Expression.column(name), plain=True),), True) for name in names[:-1]
        )
        outcome = Outcome(names[-1], None, {"y": (Expression.column(names[-1]),)})
        notes = ("The coefficients are standardised: no means and sds were given.",) * (sds is None)
        return cls(
            Encoding(terms, True, {}),
            outcome,
            root,
            Omissions(n),
            notes,
            False,
            sds is None,
            rounding,
        )

    @property
    def n_rows(self) -> int:
        return 0 if self._root is None else self._root.n

    def __repr__(self) -> str:
        terms = listing(term.name for term in self._encoding.terms)
        return f"<Moments of {self.n_rows:,} rows: {self._outcome.name!r} on {terms}>"

    def __radd__(self, other: int) -> "Moments":
        return self if other == 0 else NotImplemented  # So that sum() works.

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        omissions, notes = (
            self._omissions + other._omissions,
            _merged_notes(self._notes, other._notes),
        )
        if self._root is None or other._root is None:
            return replace(
                other if self._root is None else self, _omissions=omissions, _notes=notes
            )
        if self.standardised or other.standardised:
            raise BayesiftError("Moments from correlations merge only if both have means and sds.")
        mine, theirs = self._encoding, other._encoding
        names = [
            {term.name for term in encoding.terms if term.parts} for encoding in (mine, theirs)
        ]
        if self._outcome != other._outcome or mine.intercept != theirs.intercept:
            raise BayesiftError("These Moments have different outcomes, weights or offsets.")
        if odd := sorted(names[0] ^ names[1]) or [
            n for n, k in mine.kinds.items() ^ theirs.kinds.items()
        ]:
            raise BayesiftError(
                f"These Moments cannot merge: {listing(dict.fromkeys(odd))} is missing, empty or of "
                "another type in one of them. Drop it from both."
            )
        if mine.terms == theirs.terms:
            root = self._root + other._root
        else:
            parts = _parts(mine)
            for expression, part in _parts(theirs).items():
                if part.levels is not None:
                    parts[expression] = part._replace(
                        levels=_united(parts[expression].levels or (), part.levels)
                    )
            terms = tuple(
                t._replace(parts=tuple(parts[p.expression] for p in t.parts)) for t in mine.terms
            )
            united = replace(mine, terms=terms)
            root, mine = (
                self._root @ _recoding(mine, united) + other._root @ _recoding(theirs, united),
                united,
            )
        rounding = max(self._rounding, other._rounding)
        return Moments(
            mine,
            self._outcome,
            root,
            omissions,
            notes,
            self._binary and other._binary,
            False,
            rounding,
        )

    def coded(
        self, request: Request, family: Family | None, style: Style
    ) -> tuple[Encoding, Outcome, Root, Family, list[str]]:
        """Recode for a fit, which may use only some of the terms."""
        notes = [*self._notes, *self._omissions.notes()]
        if self._root is None:
            raise BayesiftError("No row has both a weight and all its values.")
        if request.companions or request.outcome not in (None, self._outcome.name):
            raise BayesiftError("Give the outcome, weights and offset when the Moments are made.")
        if not isinstance(family, Gaussian) and (family is not None or self._binary):
            raise BayesiftError(
                "Moments serve only the gaussian family. For a binary or count outcome, fit the "
                "table itself; for a linear model of a 0/1 outcome, say family='gaussian'."
            )
        whole, parts = self._encoding, _parts(self._encoding)
        held = {
            term.name: tuple(p.expression for p in term.parts) or (Expression.column(term.name),)
            for term in whole.terms
        }
        products, intercept = list(held.values()), whole.intercept
        if request.formula is not None:
            columns = [*self._outcome.columns("y"), *whole.columns()]
            formula = parse(request.formula, columns)
            products, intercept = formula.terms, formula.intercept
            if (
                formula.outcome != self._outcome.sources["y"][0]
                or formula.offsets
                or not {*products} <= {*held.values()}
            ):
                raise BayesiftError(
                    f"These Moments hold only {self._outcome.name!r} on {listing(held)}."
                )
        dropped = {find_column(name, whole.columns()) for name in request.drop}
        products = [p for p in products if not any(dropped & {*e.columns} for e in p)]
        if style.crossed_numbers and any(len(product) > 1 for product in products):
            raise BayesiftError("Interactions without heredity need the table itself, not Moments.")
        parts = {e: part._replace(coding="treatment") for e, part in parts.items()}
        encoding = replace(
            whole, terms=code_terms(products, parts, intercept, style), intercept=intercept
        )
        root = self._root @ _recoding(whole, encoding)
        if self._rounding:
            notes += check_precision(root, self._rounding)
        return encoding, self._outcome, root, Gaussian(), notes


@dataclass(frozen=True)
class _Recipe:
    """What the first chunk decided, for all chunks."""

    request: Request
    formula: Formula
    empty: frozenset[str]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, request: Request, first: Any) -> "_Recipe":
        source = Source.of(first)
        formula, empty, notes = survey(request.formula_for(source), source)
        return cls(request, formula, frozenset(empty), tuple(notes))

    def moments(self, chunk: Any) -> Moments:
        source = Source.of(chunk)
        for name in [*self.formula.columns, *(self.formula.outcome or Expression("", ())).columns]:
            find_column(name, source.kinds)
        if late := [name for name in self.empty if source.frame[name].count()]:
            raise BayesiftError(
                f"{listing(late)} is empty in the first rows and filled later. Drop it, or remove "
                "the rows that lack it."
            )
        design = encode(self.request, self.formula, source, _EVERY_LEVEL, self.empty)
        encoding, rows, notes = design.encoding, design.rows, (*source.table.notes, *self.notes)
        if learners := [name for name, states in encoding.evaluator.states.items() if states]:
            raise BayesiftError(
                f"{listing(learners)} must see all rows at once, so it cannot be streamed. Add its "
                "columns to the table beforehand."
            )
        if design.outcome.levels is not None:
            raise BayesiftError(
                f"Moments need an outcome of numbers, and {design.outcome.name!r} is text."
            )
        if len(encoding.labels) > _MOST_COLUMNS:
            raise BayesiftError(
                f"Moments hold at most {_MOST_COLUMNS:,} columns. Fit the table itself."
            )
        y = rows.y if rows.offset is None else rows.y - rows.offset
        root = Root.of(rows.X, y, rows.weights) if len(y) else None
        binary = bool(((rows.y == 0) | (rows.y == 1)).all())
        return Moments(encoding, design.outcome, root, design.omissions, notes, binary)


def _from_dask(table: Any, request: Request) -> Moments:
    """Each partition is reduced where it lies, and only the small results travel."""
    import dask

    partitions = table.to_delayed()
    filled = (part for part in partitions if dask.delayed(len)(part).compute())
    recipe = dask.delayed(_Recipe.of)(
        dask.delayed(request, traverse=False), next(filled, partitions[0])
    ).compute()
    parts = dask.compute(*(dask.delayed(recipe.moments)(part) for part in partitions))
    return reduce(Moments.__add__, parts)


def _parts(encoding: Encoding) -> dict[Expression, Part]:
    return {part.expression: part for term in encoding.terms for part in term.parts}


def _united(first: Sequence[str], second: Sequence[str]) -> tuple[str, ...]:
    """Levels in the order that the whole table would have had."""
    both = list(dict.fromkeys([*first, *second]))
    numbers = pd.to_numeric(pd.Series(both), errors="coerce")
    orders: list[Iterable[str]] = [sorted(both, key=lambda level: (level.casefold(), level))]
    if numbers.notna().all():
        orders.insert(0, sorted(both, key=float))
    for order in map(list, [*orders, first, second]):
        if all(
            [level for level in order if level in {*own}] == list(own) for own in (first, second)
        ):
            return tuple(order)
    return tuple(both)


def _merged_notes(first: Sequence[str], second: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*first, *second]))


def _recoding(source: Encoding, target: Encoding) -> Floats:
    """From the columns of every level, and y, to the target's."""
    matrix = np.zeros((len(source.labels) + 1, len(target.labels) + 1))
    matrix[-1, -1] = 1
    number = {term.name: t for t, term in enumerate(source.terms)}
    for t, term in enumerate(target.terms):
        s = number[term.name]
        blocks = [
            new.contrasts[[new.levels.index(level) for level in old.levels or ()]]
            if new.levels
            else new.contrasts
            for old, new in zip(source.terms[s].parts, term.parts, strict=True)
        ]
        if blocks:
            matrix[source.edges[s] : source.edges[s + 1], target.edges[t] : target.edges[t + 1]] = (
                reduce(np.kron, blocks)
            )
    return matrix
