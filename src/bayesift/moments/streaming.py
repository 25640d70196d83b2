"""A pass over a table, in pieces whose sums are found apart and merged in order."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from operator import add
from pathlib import Path
from typing import Any, TypeVar

from bayesift.design.source import Source
from bayesift.io import Reading, Table, read_chunks
from bayesift.moments.partial_moments import PartialMoments
from bayesift.moments.spec import StreamingSpec
from bayesift.parallel import Workers, single_threaded_blas

_THREADS = 2  # enough to keep up with the reader; more would only hold more pieces
_FAN_IN = 16  # partitions that one Dask task merges
_FIRST_ROWS, _FIRST_CELLS = 100_000, 10_000_000

Decide = Callable[[list[Source]], StreamingSpec]
Sum = TypeVar("Sum")
Work = Callable[[StreamingSpec, Source], Sum]


def accumulate(
    table: Any, decide: Decide, reading: Reading | None
) -> tuple[PartialMoments, StreamingSpec]:
    """`decide` is shown the first rows, which are the same however the table is cut."""
    if _is_dask(table):
        spec = _decide_on_partitions(table, decide)
        moments = _fold_partitions(table, spec, StreamingSpec.moments)
    else:
        chunks = _chunks(table, reading)
        read, first = _read_ahead(chunks)
        spec = decide(first)
        chunks = chain(iter(read), chunks)
        del read, first  # Their memory is free once they have been passed.
        moments = _fold_chunks(chunks, spec, StreamingSpec.moments)
    return replace(moments, notes=(*moments.notes, *spec.notes)), spec


def can_be_read_again(table: Any) -> bool:
    """An iterator is used up, and to hold on to a table would defeat the purpose of its moments."""
    if isinstance(table, list | tuple):
        return all(map(can_be_read_again, table))
    is_path = isinstance(table, str | os.PathLike) and table != "-"
    path = Path(table).expanduser() if is_path else None
    return _is_dask(table) or (path is not None and (path.is_file() or path.is_dir()))


def fold(table: Any, spec: StreamingSpec, reading: Reading | None, work: Work[Sum]) -> Sum:
    """Another pass, which adds up what `work` makes of each piece."""
    if _is_dask(table):
        return _fold_partitions(table, spec, work)
    return _fold_chunks(_chunks(table, reading), spec, work)


def _is_dask(table: Any) -> bool:
    return type(table).__module__.startswith("dask")


def _fold_chunks(chunks: Iterator[Any], spec: StreamingSpec, work: Work[Sum]) -> Sum:
    with Workers(min(_THREADS, Workers().count)).sharing(spec) as run:
        total: Sum = reduce(add, run(work, chain.from_iterable(map(spec.pieces, chunks))))
    return total


def _first_rows(columns: int) -> int:
    return min(_FIRST_ROWS, _FIRST_CELLS // max(columns, 1))


def _read_ahead(chunks: Iterable[Any]) -> tuple[list[Any], list[Source]]:
    """The chunks that hold the first rows, and those rows."""
    read, first, rows = [], [], 0
    for chunk in chunks:
        read.append(chunk)
        source = Source.of(chunk)
        if len(source.frame):
            wanted = _first_rows(len(source.column_types))
            first.append(source.slice(0, wanted - rows))
            rows += len(source.frame)
            if rows >= wanted:
                break
    return read, first


def _decide_on_partitions(table: Any, decide: Decide) -> StreamingSpec:
    from dask.delayed import delayed

    partitions, rows, ahead = table.to_delayed(), 0, 0
    while ahead < len(partitions) and rows < _first_rows(len(table.columns)):
        rows += delayed(len)(partitions[ahead]).compute()
        ahead += 1
    spec: StreamingSpec = delayed(decide)(delayed(_read_ahead)(partitions[:ahead])[1]).compute()
    return spec


def _fold_partitions(table: Any, spec: StreamingSpec, work: Work[Sum]) -> Sum:
    """Each partition is reduced where it lies, and only its sums travel."""
    from dask.delayed import delayed

    shared = delayed(spec, traverse=False)
    parts = [delayed(partial(_fold_partition, work))(shared, part) for part in table.to_delayed()]
    while len(parts) > 1:
        groups = (parts[at : at + _FAN_IN] for at in range(0, len(parts), _FAN_IN))
        parts = [delayed(reduce)(add, group) for group in groups]
    total: Sum = parts[0].compute()
    return total


def _fold_partition(work: Work[Sum], spec: StreamingSpec, partition: Any) -> Sum:
    with single_threaded_blas():
        return reduce(add, (work(spec, piece) for piece in spec.pieces(partition)))


def _chunks(table: Any, reading: Reading | None) -> Iterator[Any]:
    if isinstance(table, str | os.PathLike):
        for chunk in read_chunks(table, reading):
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
