"""The ways in: a table in memory, a whole file, or a file in chunks."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from bayesift.errors import BayesiftError, check_count, unknown
from bayesift.files import FilePath
from bayesift.io.columns import Cleaner, Factors
from bayesift.io.delimited import read_delimited
from bayesift.io.formats import read_parquet, read_stata, read_workbook
from bayesift.io.frames import to_pandas, with_clean_names
from bayesift.io.rules import START
from bayesift.io.table import Reading, Table, as_strings, find_column

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


def as_table(source: Any, factors: Factors = (), reading: Reading | None = None) -> Table:
    """Clean a pandas, polars or pyarrow table or a dict of columns, or read a path.

    `factors` names the columns whose text is to stay text; absent ones are ignored. As a mapping
    to their levels, it also tells whether a cell such as NA is a level; a column mapped to
    None is kept as it is spelled.
    """
    if isinstance(source, Table):
        return source
    known = factors if isinstance(factors, Mapping) else as_strings(factors)
    cleaner = Cleaner(reading or Reading(), known)
    if isinstance(source, str | os.PathLike):
        (table,) = _read(source, cleaner)
        return table
    return cleaner.clean(with_clean_names(to_pandas(source), cleaner))


def read_table(path: FilePath, reading: Reading | None = None, **options: Any) -> Table:
    """Read a CSV, TSV, Excel, Parquet or Stata file; "-" is standard input.

    The result can be given wherever a table is. Its `frame` is a pandas DataFrame, its `notes`
    tell what was decided about the file, and its `faults` name the cells that could not be read.

    The options overrule those decisions: `sheet`, `header`, `separator`, `decimal`, `encoding`,
    `missing`, `numeric`, `factors`, `dates`, `dayfirst`, `row_names`, `match_case` and `all_rows`.
    `Reading` describes each.
    """
    (table,) = _read(path, Cleaner(_amended(reading, options)))
    return table


def read_chunks(
    path: FilePath,
    reading: Reading | None = None,
    *,
    rows: int = 100_000,
    columns: Sequence[str] | None = None,
    **options: Any,
) -> Iterator[Table]:
    """Read a CSV or Parquet file in tables of at most `rows` rows, and other formats in one.

    A chunk has the notes so far. Its levels and faults are those of the block of rows that it was
    read with: itself, or 10,000 rows if it is smaller.
    """
    wanted = None if columns is None else as_strings(columns)
    return _read(path, Cleaner(_amended(reading, options)), check_count("rows", rows), wanted)


def _amended(reading: Reading | None, options: dict[str, Any]) -> Reading:
    known = [option.name for option in fields(Reading)]
    for name in options:
        if name not in known:
            raise unknown(name, known, "reading option")
    return replace(reading or Reading(), **options)


def _read(
    path: FilePath, cleaner: Cleaner, rows: int | None = None, columns: Sequence[str] | None = None
) -> Iterator[Table]:
    done = 0
    for frame, streamed in _frames(path, cleaner, rows and max(rows, START), columns):
        cleaner.named(frame.columns)
        if columns is not None:
            wanted = list(dict.fromkeys(find_column(name, frame.columns) for name in columns))
            frame = frame if wanted == frame.columns.tolist() else frame[wanted]
        if len(frame):
            table = cleaner.clean(frame)
            if rows and not cleaner.typed:
                cleaner.settle(table.frame)
            table.frame.index = pd.RangeIndex(done, done := done + len(frame))
            if rows and streamed and len(frame) > rows:
                for first in range(0, len(frame), rows):
                    yield replace(table, frame=table.frame.iloc[first : first + rows])
            else:
                yield table
    if not done:
        raise BayesiftError(f"Cannot read {_shown(path)}: it has no rows of data.")


def _frames(
    path: FilePath, cleaner: Cleaner, rows: int | None, columns: Sequence[str] | None
) -> Iterator[tuple[pd.DataFrame, bool]]:
    """Each raw frame of the file, and whether its format is streamed."""
    try:
        with _local(path) as file:
            suffix = file.suffix.lower()
            if not file.stat().st_size:
                raise BayesiftError("it is empty.")
            if suffix in _WORKBOOKS:
                yield read_workbook(file, cleaner), False
            elif cleaner.reading.sheet is not None:
                raise BayesiftError("sheet is set, but only a workbook has sheets.")
            elif suffix == ".dta":
                yield read_stata(file, cleaner), False
            elif suffix in (".parquet", ".pq"):
                yield from ((frame, True) for frame in read_parquet(file, cleaner, rows, columns))
            else:
                yield from ((frame, True) for frame in read_delimited(file, cleaner, rows))
    # The parsers share no kind of error for a damaged file.
    except Exception as error:
        if isinstance(error, BayesiftError):
            reason = str(error)
        elif isinstance(error, OSError) and error.strerror:
            reason = f"{error.strerror.lower()}."
        elif isinstance(error, MemoryError):
            reason = "it does not fit in memory."
        else:
            detail = " ".join(str(error).split())[:200]
            reason = f"it is damaged, or not what its extension says ({detail})."
        raise BayesiftError(f"Cannot read {_shown(path)}: {reason}") from error


@contextmanager
def _local(path: FilePath) -> Iterator[Path]:
    """The file itself, or a copy of a pipe, whose start must be read twice."""
    if "://" in str(path):
        raise BayesiftError("only local files are read. Download it first.")
    file = Path(path).expanduser().absolute()
    if path != "-" and not file.is_fifo():
        yield file
        return
    with (
        nullcontext(sys.stdin.buffer) if path == "-" else file.open("rb") as pipe,
        tempfile.TemporaryDirectory() as folder,
    ):
        copy = Path(folder, "piped.csv")
        with copy.open("wb") as target:
            shutil.copyfileobj(pipe, target)
        yield copy


def _shown(path: FilePath) -> str:
    return "standard input" if path == "-" else repr(str(path))
