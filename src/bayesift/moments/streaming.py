"""One pass over a table, in pieces that are tallied apart and merged in order."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import chain
from operator import add
from pathlib import Path
from typing import Any

import pandas as pd

from bayesift.errors import BayesiftError
from bayesift.io import Reading, Table, read_chunks
from bayesift.moments.recipe import Order, StreamingSpec
from bayesift.moments.tally import PartialMoments
from bayesift.parallel import Workers, single_threaded_blas

_THREADS = 2  # enough to keep up with the reader; more would only hold more pieces
_FAN_IN = 16  # tallies that one Dask task merges


def tally_table(table: Any, order: Order, reading: Reading | None) -> PartialMoments:
    if type(table).__module__.startswith("dask"):
        return _tally_partitions(table.to_delayed(), order)
    chunks = _chunks(table, reading)
    recipe, chunks = _first_look(chunks, order)
    pieces = chain.from_iterable(map(recipe.pieces, chunks))
    workers = Workers(min(_THREADS, Workers().count))
    with workers.sharing(recipe) as run:
        return recipe.noted(reduce(add, run(StreamingSpec.tally, pieces)))


def _first_look(chunks: Iterator[Any], order: Order) -> tuple[StreamingSpec, Iterator[Any]]:
    for chunk in chunks:
        if recipe := StreamingSpec.of(order, chunk):
            return recipe, chain(iter([chunk]), chunks)
    raise BayesiftError("The table has no rows.")


def _tally_partitions(partitions: list[Any], order: Order) -> PartialMoments:
    """Each partition is tallied where it lies, and only the tallies travel."""
    from dask.delayed import delayed

    looks = (
        delayed(StreamingSpec.of)(delayed(order, traverse=False), p).compute() for p in partitions
    )
    if (recipe := next(filter(None, looks), None)) is None:
        raise BayesiftError("The table has no rows.")
    shared = delayed(recipe, traverse=False)
    tallies = [delayed(_tally_partition)(shared, partition) for partition in partitions]
    while len(tallies) > 1:
        groups = (tallies[at : at + _FAN_IN] for at in range(0, len(tallies), _FAN_IN))
        tallies = [delayed(reduce)(add, group) for group in groups]
    return recipe.noted(tallies[0].compute())  # type: ignore[no-any-return]


def _tally_partition(recipe: StreamingSpec, partition: pd.DataFrame) -> PartialMoments:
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
