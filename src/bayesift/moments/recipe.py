"""Tally any piece of a table by the decisions that its first rows gave."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.build import Omissions, encode, survey
from bayesift.design.cross_products import QRCrossProducts
from bayesift.design.encoding import Evaluator
from bayesift.design.formula import Expression, Formula
from bayesift.design.formula.functions import STATEFUL
from bayesift.design.source import Source
from bayesift.design.spec import ModelSpec
from bayesift.errors import BayesiftError, NeedsRows
from bayesift.io import Table, find_column
from bayesift.io.rules import na_is_a_code
from bayesift.moments.levels import specimen_of
from bayesift.moments.tally import EVERY_LEVEL, ONLY_GAUSSIAN, PartialMoments, check_width

_CELLS = 2**22  # of a piece, once its factors are columns
_FEW = 100  # rows


@dataclass(frozen=True)
class Order:
    """What the caller asked of the pass."""

    request: ModelSpec
    keep: tuple[str, ...]
    match_case: bool
    refuse_binary: bool


@dataclass(frozen=True)
class StreamingSpec:
    """What the first rows decided, for all rows."""

    order: Order
    formula: Formula
    needed: list[str]  # columns
    factors: dict[str, list[str]]
    notes: tuple[str, ...]
    plain: PartialMoments | None = (
        None  # of any complete rows, if the fit takes columns as they stand
    )

    @classmethod
    def of(cls, order: Order, first: Any) -> "StreamingSpec | None":
        source = Source.of(first)
        if not len(source.frame):
            return None
        formula = order.request.formula_for(source)
        assert formula.outcome is not None
        if formula.trials is not None:
            raise NeedsRows(ONLY_GAUSSIAN)
        beside = [formula.outcome, *formula.offsets]
        beside += order.request.companion_columns(source).values()
        for expression in chain(beside, *formula.terms):
            _check_stateless(expression, source)
        # Whether a column is empty can be told only at the end.
        empty = _empty(source, formula.columns)
        filled = [p for p in formula.terms if not any(empty & {*e.columns} for e in p)]
        kept, _, notes = survey(replace(formula, terms=filled), source, order.keep)
        gone = {*filled} - {*kept.terms}
        terms = [product for product in formula.terms if product not in gone]
        formula = replace(formula, terms=terms, named=formula.named | {*order.keep})
        needed = [*formula.columns, *(name for e in beside for name in e.columns)]
        texts = [name for name in needed if source.kinds[name] == "factor"]
        factors = {name: [*map(str, source.frame[name].cat.categories)] for name in texts}
        for levels in filter(na_is_a_code, factors.values()):
            levels.append("NA")
        recipe = cls(order, formula, needed, factors, tuple(notes))
        bare = all(len(p) == 1 and p[0].tree is None for p in [*formula.terms, beside])
        numbers = {*map(source.kinds.get, needed)} == {"number"}
        if bare and numbers and len(needed) == len(formula.terms) + 1 > 1:
            check_width(len(formula.terms))
            few = recipe._encoded(Source(Table(source.frame.iloc[:_FEW])))
            return replace(recipe, plain=few if few.root and not few.empty else None)
        return recipe

    def pieces(self, chunk: Any) -> list[Source]:
        """Cut a chunk so that its columns for every level take little memory."""
        source = Source.of(chunk, self.factors)
        if source.sparse is not None:
            raise NeedsRows("Moments cannot be made of a sparse matrix. Fit the matrix itself.")
        for name in self.needed:
            if (found := find_column(name, source.kinds)) != name:
                raise BayesiftError(f"The column {name!r} is called {found!r} in later rows.")
        source.check(self.needed)
        frame = source.frame
        levels = {n: frame[n].nunique() for n in self.needed if source.kinds[n] == "factor"}
        width = sum(
            prod(levels.get(name, 1) for e in product for name in e.columns)
            for product in self.formula.terms
        )
        check_width(width)
        step = max(_CELLS // (width + 1), 2 * width)
        if len(frame) <= step:
            return [source]
        parts = (frame.iloc[start : start + step] for start in range(0, len(frame), step))
        return [Source(replace(source.table, frame=part)) for part in parts]

    def tally(self, source: Source) -> PartialMoments:
        tally = self._as_it_stands(source) or self._encoded(source)
        if tally.outcome.levels is not None or (tally.binary and self.order.refuse_binary):
            found = "0 or 1" if tally.outcome.levels is None else "text"
            raise NeedsRows(f"The outcome {tally.outcome.name!r} is {found}. {ONLY_GAUSSIAN}")
        return replace(tally, notes=source.table.notes)

    def _as_it_stands(self, source: Source) -> PartialMoments | None:
        """Complete columns of numbers need no encoding, which would double the time."""
        if self.plain is None or {*map(source.kinds.get, self.needed)} != {"number"}:
            return None
        *X, y = columns = [source.frame[name].to_numpy(dtype=float) for name in self.needed]
        with np.errstate(all="ignore"):
            if not len(y) or not np.isfinite([column @ column for column in columns]).all():
                return None
        root = QRCrossProducts.of(X, y, None)
        return replace(self.plain, omissions=Omissions(len(y)), root=root, binary=_is_binary(y))

    def _encoded(self, source: Source) -> PartialMoments:
        empty = _empty(source, self.formula.columns)
        design = encode(self.order.request, self.formula, source, EVERY_LEVEL, empty)
        encoding, outcome, rows = design.encoding, design.outcome, design.rows
        check_width(len(encoding.labels))
        factors = {p.expression: p for term in encoding.terms for p in term.parts if p.levels}
        return PartialMoments(
            self.formula,
            outcome,
            design.omissions,
            encoding,
            QRCrossProducts.of(*rows.regression) if len(rows) else None,
            empty,
            {e: specimen_of(part, source.frame, rows.index) for e, part in factors.items()},
            self.order.match_case,
            _is_binary(rows.y),
        )

    def noted(self, tally: PartialMoments) -> PartialMoments:
        return replace(tally, notes=(*tally.notes, *self.notes))


def _check_stateless(expression: Expression, source: Source) -> None:
    """Some functions learn from the rows only with certain arguments, as `cut(x, 3)` does."""
    if any(name in STATEFUL for name in expression.calls):
        evaluator = Evaluator()
        with suppress(BayesiftError):  # It may be that only the first rows are too few.
            evaluator(expression, source.take(source.complete(expression.columns)[0]))
            if not any(evaluator.states.values()):
                return
        raise NeedsRows(
            f"{expression.name!r} must see all rows at once, so it cannot be streamed. Add its "
            "columns to the table beforehand."
        )


def _is_binary(y: Floats) -> bool:
    return bool(len(y) and y[0] in (0, 1) and ((y == 0) | (y == 1)).all())


def _empty(source: Source, names: list[str]) -> frozenset[str]:
    frame = source.frame
    lacking = frame.columns[frame.iloc[:1].isna().all().to_numpy()]
    return frozenset(name for name in {*lacking} & {*names} if frame[name].isna().all())
