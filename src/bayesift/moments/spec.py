"""What the first rows of a stream decide, and the moments of any piece under those decisions."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from math import prod
from operator import add
from typing import Any

import numpy as np

from bayesift.design.build import encode, outcome_of, with_frequencies
from bayesift.design.cross_products import QRCrossProducts
from bayesift.design.encoding import Evaluator
from bayesift.design.formula import Expression, Formula
from bayesift.design.formula.functions import STATEFUL
from bayesift.design.profile import ColumnProfile
from bayesift.design.row_counts import RowCounts
from bayesift.design.source import Source
from bayesift.design.spec import ModelSpec
from bayesift.design.suspects import Suspect, find_suspects
from bayesift.errors import BayesiftError, NeedsRows
from bayesift.io import find_column
from bayesift.io.rules import na_is_a_code
from bayesift.moments.levels import row_for_each_level
from bayesift.moments.partial_moments import (
    EVERY_LEVEL,
    ONLY_GAUSSIAN,
    PartialMoments,
    first_distinct,
)

GROUPINGS_NEED_ROWS = "Moments cannot serve (1 | g). Fit the table itself."
_CELLS = 2**22  # of a piece, once its factors are columns


@dataclass(frozen=True)
class StreamingSpec:
    model: ModelSpec
    formula: Formula
    columns: list[str]  # of the terms, and then of the outcome, weights and offset
    factors: dict[str, list[str]]
    watched: list[str]  # the columns that did not begin as ordinary numbers
    maybe_empty: frozenset[str]  # without a value in the first rows
    match_case: bool
    notes: list[str]
    suspects: tuple[Suspect, ...]  # in the first rows
    template: PartialMoments | None = None

    @classmethod
    def of(
        cls, model: ModelSpec, keep: Collection[str], match_case: bool, first: list[Source]
    ) -> "StreamingSpec":
        if not first:
            raise BayesiftError("The table has no rows.")
        formula = model.formula_for(first[0])
        outcome = outcome_of(model, formula, first[0])
        if outcome.has("trials") or outcome.has("exit"):
            raise NeedsRows(ONLY_GAUSSIAN)
        if formula.groupings:
            raise NeedsRows(GROUPINGS_NEED_ROWS)
        columns = formula.columns + outcome.columns()
        for source in first:
            _check_columns(source, columns)
        counted = [with_frequencies(model, source) for source in first]
        profile = reduce(add, (ColumnProfile.of(source, columns) for source in counted))
        formula, notes = profile.without_identifiers(formula, keep)
        formula = replace(formula, named=formula.named.union(keep))
        columns = formula.columns + outcome.columns()
        factors = {n: list(map(str, profile.levels[n])) for n in columns if n in profile.levels}
        for levels in filter(na_is_a_code, factors.values()):
            levels.append("NA")
        odd = profile.empty.union(profile.dates, profile.levels, profile.counters)
        watched = [name for name in formula.columns if name in odd]
        empty = profile.empty.intersection(watched)
        suspects = find_suspects(counted, formula, outcome)
        spec = cls(model, formula, columns, factors, watched, empty, match_case, notes, suspects)

        filled = [name for name in columns if name not in empty]
        quickest_first = [first[0].slice(0, 100), *first]
        complete = (source.take(source.complete(filled)[0]) for source in quickest_first)
        row = next((rows for rows in complete if len(rows.frame)), first[0]).slice(0, 1)
        expressions = list(chain(*outcome.sources.values(), *formula.terms))
        for expression in expressions:
            _check_stateless(expression, row)
        # If the terms and the outcome are all bare columns of numbers, one row shows their coding.
        bare = all(e.tree is None for e in expressions) and not model.companions
        if bare and not empty and len(expressions) == len(formula.terms) + 1 > 1:
            template = spec.moments(row)
            if template.products and not template.encoding.column_types:
                return replace(spec, template=template)
        return spec

    def pieces(self, chunk: Any) -> list[Source]:
        """Cut a chunk so that its columns for every level take little memory."""
        source = Source.of(chunk, self.factors)
        _check_columns(source, self.columns)
        frame = source.frame
        levels = {n: frame[n].nunique() for n in self.columns if source.column_types[n] == "factor"}
        width = sum(
            prod(levels.get(name, 1) for e in term for name in e.columns)
            for term in self.formula.terms
        )
        step = max(_CELLS // (width + 1), 2 * width)
        return [source.slice(start, start + step) for start in range(0, len(frame) or 1, step)]

    def moments(self, piece: Source) -> PartialMoments:
        piece = with_frequencies(self.model, piece)
        profile = ColumnProfile.of(piece, self.watched)
        profile = replace(profile, empty=profile.empty & self.maybe_empty, suspects=self.suspects)
        moments = self._uncoded(piece) or self._coded(piece, profile)
        return replace(moments, profile=profile, notes=piece.table.notes)

    def _uncoded(self, piece: Source) -> PartialMoments | None:
        """Complete columns of numbers need no coding, which would double the time."""
        types = {piece.column_types[name] for name in self.columns}
        if self.template is None or types != {"number"}:
            return None
        *X, y = columns = [piece.frame[name].to_numpy(dtype=float) for name in self.columns]
        with np.errstate(all="ignore"):
            if not len(y) or not np.isfinite([column @ column for column in columns]).all():
                return None
        moments = replace(self.template, products=QRCrossProducts.of(X, y, None))
        return replace(moments, counts=RowCounts(len(y)), outcome_values=first_distinct(y))

    def _coded(self, piece: Source, profile: ColumnProfile) -> PartialMoments:
        design = encode(self.model, self.formula, piece, EVERY_LEVEL, profile.empty)
        if design.outcome.levels is not None:
            raise NeedsRows(f"The outcome {design.outcome.name!r} is text. {ONLY_GAUSSIAN}")
        factors = {v.expression for t in design.encoding.terms for v in t.variables if v.levels}
        products = QRCrossProducts.of(*design.rows.regression) if len(design.rows) else None
        if products is not None and piece.frequencies is not None:
            products = products.counted_as(products.weight)
        return PartialMoments(
            self.formula,
            design.outcome,
            design.encoding,
            products,
            design.counts,
            profile,
            first_distinct(design.rows.y),
            {e: row_for_each_level(e, piece.frame[list(e.columns)][design.kept]) for e in factors},
            self.match_case,
        )


def _check_columns(source: Source, names: list[str]) -> None:
    if source.sparse is not None:
        raise NeedsRows("Moments cannot be made of a sparse matrix. Fit the matrix itself.")
    for name in names:
        if (found := find_column(name, source.column_types)) != name:
            raise BayesiftError(f"The column {name!r} is called {found!r} in later rows.")


def _check_stateless(expression: Expression, row: Source) -> None:
    """Some functions learn from the rows only with certain arguments, as `cut(x, 3)` does."""
    if any(name in STATEFUL for name in expression.calls):
        evaluator = Evaluator()
        with suppress(BayesiftError):  # One row may be too few to learn from.
            evaluator(expression, row)
            if not any(evaluator.states.values()):
                return
        raise NeedsRows(
            f"{expression.name!r} must see all rows at once, so it cannot be streamed. Add its "
            "columns to the table beforehand."
        )
