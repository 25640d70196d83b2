"""One pass over a table, in pieces whose moments are found apart and merged in order."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import chain
from operator import add
from pathlib import Path
from typing import Any

from bayesift.design.source import Source
from bayesift.errors import BayesiftError
from bayesift.io import Reading, Table, read_chunks
from bayesift.moments.partial_moments import PartialMoments
from bayesift.moments.spec import StreamingSpec
from bayesift.parallel import Workers, single_threaded_blas

_THREADS = 2  # enough to keep up with the reader; more would only hold more pieces
_FAN_IN = 16  # partitions that one Dask task merges
_FIRST_ROWS, _FIRST_CELLS = 100_000, 10_000_000

Decide = Callable[[list[Source]], StreamingSpec]


def accumulate(table: Any, decide: Decide, reading: Reading | None) -> PartialMoments:
    """`decide` is shown the first rows, which are the same however the table is cut."""
    if type(table).__module__.startswith("dask"):
        spec, moments = _accumulate_partitions(table, decide)
    else:
        chunks = _chunks(table, reading)
        read, first = _read_ahead(chunks)
        spec = decide(first)
        pieces = chain.from_iterable(map(spec.pieces, chain(iter(read), chunks)))
        del read, first  # Their memory is free once they have been passed.
        with Workers(min(_THREADS, Workers().count)).sharing(spec) as run:
            moments = reduce(add, run(StreamingSpec.moments, pieces))
    return replace(moments, notes=(*moments.notes, *spec.notes))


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


def _accumulate_partitions(table: Any, decide: Decide) -> tuple[StreamingSpec, PartialMoments]:
    """Each partition is reduced where it lies, and only its moments travel."""
    from dask.delayed import delayed

    partitions, rows, ahead = table.to_delayed(), 0, 0
    while ahead < len(partitions) and rows < _first_rows(len(table.columns)):
        rows += delayed(len)(partitions[ahead]).compute()
        ahead += 1
    spec = delayed(decide)(delayed(_read_ahead)(partitions[:ahead])[1]).compute()
    shared = delayed(spec, traverse=False)
    parts = [delayed(_partition_moments)(shared, partition) for partition in partitions]
    while len(parts) > 1:
        groups = (parts[at : at + _FAN_IN] for at in range(0, len(parts), _FAN_IN))
        parts = [delayed(reduce)(add, group) for group in groups]
    return spec, parts[0].compute()


def _partition_moments(spec: StreamingSpec, partition: Any) -> PartialMoments:
    with single_threaded_blas():
        return reduce(add, map(spec.moments, spec.pieces(partition)))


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
