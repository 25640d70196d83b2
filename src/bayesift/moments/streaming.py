"""One pass over a table, in pieces that are tallied apart and merged in order."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from math import prod
from operator import add
from pathlib import Path
from typing import Any

import pandas as pd

from bayesift.crossproducts import Root
from bayesift.design.build import encode, survey
from bayesift.design.encoding import Evaluator
from bayesift.design.expression import Expression
from bayesift.design.formula import Formula
from bayesift.design.functions import STATEFUL
from bayesift.design.request import Request
from bayesift.design.source import Source
from bayesift.errors import BayesiftError
from bayesift.moments.levels import specimen_of
from bayesift.moments.tally import EVERY_LEVEL, ONLY_GAUSSIAN, NeedsRows, Tally, check_width
from bayesift.parallel import Workers, single_threaded_blas
from bayesift.tables import Reading, Table, find_column, read_chunks
from bayesift.tables.rules import na_is_a_code

_CELLS = 2**22  # of a piece, once its factors are columns
_THREADS = 2  # enough to keep up with the reader; more would only hold more pieces
_FAN_IN = 16  # tallies that one Dask task merges
_MAY_LEARN = re.compile(rf"\b(?:{'|'.join(STATEFUL)})\(")


@dataclass(frozen=True)
class Order:
    """What the caller asked of the pass."""

    request: Request
    keep: tuple[str, ...]
    match_case: bool
    refuse_binary: bool


def tally_table(table: Any, order: Order, reading: Reading | None) -> Tally:
    if type(table).__module__.startswith("dask"):
        return _tally_partitions(table.to_delayed(), order)
    chunks = _chunks(table, reading)
    recipe, chunks = _first_look(chunks, order)
    pieces = chain.from_iterable(map(recipe.pieces, chunks))
    workers = Workers(min(_THREADS, Workers().count))
    with workers.sharing(recipe) as run:
        return recipe.noted(reduce(add, run(Recipe.tally, pieces)))


def _first_look(chunks: Iterator[Any], order: Order) -> tuple["Recipe", Iterator[Any]]:
    for chunk in chunks:
        if recipe := Recipe.of(order, chunk):
            return recipe, chain(iter([chunk]), chunks)
    raise BayesiftError("The table has no rows.")


def _tally_partitions(partitions: list[Any], order: Order) -> Tally:
    """Each partition is tallied where it lies, and only the tallies travel."""
    from dask.delayed import delayed

    looks = (delayed(Recipe.of)(delayed(order, traverse=False), p).compute() for p in partitions)
    if (recipe := next(filter(None, looks), None)) is None:
        raise BayesiftError("The table has no rows.")
    shared = delayed(recipe, traverse=False)
    tallies = [delayed(_tally_partition)(shared, partition) for partition in partitions]
    while len(tallies) > 1:
        groups = (tallies[at : at + _FAN_IN] for at in range(0, len(tallies), _FAN_IN))
        tallies = [delayed(reduce)(add, group) for group in groups]
    return recipe.noted(tallies[0].compute())  # type: ignore[no-any-return]


def _tally_partition(recipe: "Recipe", partition: pd.DataFrame) -> Tally:
    with single_threaded_blas():
        return reduce(add, map(recipe.tally, recipe.pieces(partition)))


def _chunks(table: Any, reading: Reading | None) -> Iterator[Any]:
    if isinstance(table, str | os.PathLike):
        is_folder = Path(table).expanduser().is_dir()
        for path in _parquet_files(Path(table).expanduser()) if is_folder else [table]:
            for chunk in read_chunks(path, reading):
                yield replace(chunk, notes=())
            # A chunk's notes supersede those before it, so only the last ones count.
            yield Table(chunk.frame.iloc[:0], chunk.notes)
    elif isinstance(table, Iterator) or (isinstance(table, list | tuple) and _are_tables(table)):
        for part in table:
            yield from _chunks(part, reading)
    else:
        yield table


def _are_tables(parts: Iterable[Any]) -> bool:
    return all(isinstance(p, str | os.PathLike | Table) or hasattr(p, "columns") for p in parts)


def _parquet_files(folder: Path) -> list[Path]:
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    files = sorted(
        path
        for path in found
        if path.suffix.lower() in (".parquet", ".pq") and all(p[0] not in "._" for p in path.parts)
    )
    if not files:
        raise BayesiftError(f"The folder {str(folder)!r} holds no Parquet files.")
    if keyed := [path.parent for path in files if "=" in str(path.parent)]:
        raise BayesiftError(
            f"The folder {str(folder)!r} keeps columns in the names of its subfolders, such as "
            f"{str(keyed[0])!r}. Pass dask.dataframe.read_parquet(folder), which reads them."
        )
    return [folder / path for path in files]


@dataclass(frozen=True)
class Recipe:
    """What the first rows decided, for all rows."""

    order: Order
    formula: Formula
    needed: list[str]  # columns
    factors: dict[str, list[str]]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, order: Order, first: Any) -> "Recipe | None":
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
        return cls(order, formula, needed, factors, tuple(notes))

    def pieces(self, chunk: Any) -> Iterator[Source]:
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
        for start in range(0, max(1, len(frame)), step):
            yield Source(replace(source.table, frame=frame.iloc[start : start + step]))

    def tally(self, source: Source) -> Tally:
        empty = _empty(source, self.formula.columns)
        design = encode(self.order.request, self.formula, source, EVERY_LEVEL, empty)
        encoding, outcome, rows = design.encoding, design.outcome, design.rows
        check_width(len(encoding.labels))
        binary = bool(len(rows.y) and ((rows.y == 0) | (rows.y == 1)).all())
        if outcome.levels is not None or (binary and self.order.refuse_binary):
            found = "0 or 1" if outcome.levels is None else "text"
            raise NeedsRows(f"The outcome {outcome.name!r} is {found}. {ONLY_GAUSSIAN}")
        y = rows.y if rows.offset is None else rows.y - rows.offset
        factors = {p.expression: p for term in encoding.terms for p in term.parts if p.levels}
        return Tally(
            self.formula,
            outcome,
            design.omissions,
            encoding,
            Root.of(rows.X, y, rows.weights) if len(y) else None,
            empty,
            {e: specimen_of(part, source.frame, rows.index) for e, part in factors.items()},
            self.order.match_case,
            binary,
            notes=source.table.notes,
        )

    def noted(self, tally: Tally) -> Tally:
        return replace(tally, notes=(*tally.notes, *self.notes))


def _check_stateless(expression: Expression, source: Source) -> None:
    """Some functions learn from the rows only with certain arguments, as `cut(x, 3)` does."""
    if _MAY_LEARN.search(expression.code or ""):
        evaluator = Evaluator()
        with suppress(BayesiftError):  # It may be that only the first rows are too few.
            evaluator(expression, source.take(source.complete(expression.columns)[0]))
            if not any(evaluator.states[expression.name].values()):
                return
        raise NeedsRows(
            f"{expression.name!r} must see all rows at once, so it cannot be streamed. Add its "
            "columns to the table beforehand."
        )


def _empty(source: Source, names: list[str]) -> frozenset[str]:
    frame = source.frame
    lacking = frame.columns[frame.iloc[:1].isna().all().to_numpy()]
    return frozenset(name for name in {*lacking} & {*names} if frame[name].isna().all())
