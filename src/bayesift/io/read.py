"""The ways in: a table in memory, a whole file, or a file in chunks."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from bayesift.errors import BayesiftError, unknown
from bayesift.files import FilePath
from bayesift.io.columns import Cleaner, Factors
from bayesift.io.delimited import read_delimited
from bayesift.io.frames import to_pandas, with_clean_names
from bayesift.io.labelled import READSTAT, read_spss_or_sas, read_stata
from bayesift.io.parquet import SUFFIXES, read_parquet
from bayesift.io.rules import FIRST_BLOCK
from bayesift.io.table import Reading, Table, as_strings
from bayesift.io.workbooks import read_workbook

READERS = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], read_workbook),
    **dict.fromkeys(SUFFIXES, read_parquet),
    **dict.fromkeys(READSTAT, read_spss_or_sas),
    ".dta": read_stata,
}
"""By extension. Any other file is delimited text."""


def as_table(source: Any, factors: Factors = (), reading: Reading | None = None) -> Table:
    """Clean a pandas, polars or pyarrow table or a dict of columns, or read a path.

    `factors` names the columns whose text is to stay text; absent ones are ignored. As a mapping
    it says more: see `Factors`.
    """
    if isinstance(source, Table):
        return source
    known = factors if isinstance(factors, Mapping) else as_strings(factors)
    cleaner = Cleaner(reading or Reading(), known)
    if isinstance(source, str | os.PathLike):
        (table,) = _read(source, cleaner)
        return table
    return cleaner.clean(with_clean_names(to_pandas(source, cleaner), cleaner))


def read_table(path: FilePath, reading: Reading | None = None, **options: Any) -> Table:
    """Read a CSV, TSV, Excel, Parquet, Stata, SPSS or SAS file; "-" is standard input.

    The result can be given wherever a table is. Its `frame` is a pandas DataFrame, its `notes`
    tell what was decided about the file, and its `faults` name the cells that could not be read.

    The options overrule those decisions: `sheet`, `header`, `separator`, `decimal`, `encoding`,
    `missing`, `numeric`, `factors`, `dates`, `dayfirst`, `first_year`, `row_names`, `match_case`
    and `all_rows`. `Reading` describes each.
    """
    if not isinstance(path, str | os.PathLike):
        raise BayesiftError(
            f"read_table takes a file's path, not {type(path).__name__}. "
            "A table in memory can be given to a fit as it is."
        )
    known = [option.name for option in fields(Reading)]
    for name in options:
        if name not in known:
            raise unknown(name, known, "reading option")
    (table,) = _read(path, Cleaner(replace(reading or Reading(), **options)))
    return table


def read_chunks(
    path: FilePath, reading: Reading | None = None, *, rows: int = 100_000
) -> Iterator[Table]:
    """Read a CSV or Parquet file in tables of at most `rows` rows, and other formats in one.

    A chunk has the notes so far. Its levels and faults are those of the block of rows that it was
    read with: itself, or 10,000 rows if it is smaller.
    """
    streams = _reader_of(Path(path)) in (read_delimited, read_parquet)
    for block in _read(path, Cleaner(reading or Reading()), max(rows, FIRST_BLOCK)):
        step = rows if streams else len(block.frame)
        for first in range(0, len(block.frame), step):
            yield replace(block, frame=block.frame.iloc[first : first + step])


def _read(path: FilePath, cleaner: Cleaner, rows: int | None = None) -> Iterator[Table]:
    n_read = 0
    for frame in _raw_frames(path, cleaner, rows):
        if len(frame):
            table = cleaner.clean(frame)
            if rows and not cleaner.typed:
                cleaner.fix_kinds(table.frame)
            table.frame.index = pd.RangeIndex(n_read, n_read + len(frame))
            n_read += len(frame)
            yield replace(table, reading=cleaner.reading)
    if not n_read:
        raise _cannot_read(path, "it has no rows of data.")


def _reader_of(path: Path) -> Callable[[Path, Cleaner, int | None], Iterator[pd.DataFrame]]:
    return read_parquet if os.path.isdir(path) else READERS.get(path.suffix.lower(), read_delimited)


def _raw_frames(path: FilePath, cleaner: Cleaner, rows: int | None) -> Iterator[pd.DataFrame]:
    try:
        with _local(path) as file:
            if not file.stat().st_size and file.is_file():
                raise BayesiftError("it is empty.")
            if cleaner.reading.sheet is not None and _reader_of(file) is not read_workbook:
                raise BayesiftError("sheet is set, but only a workbook has sheets.")
            yield from _reader_of(file)(file, cleaner, rows)
    except Exception as error:  # The parsers share no kind of error for a damaged file.
        if isinstance(error, BayesiftError):
            reason = str(error)
        elif isinstance(error, OSError) and error.strerror:
            reason = f"{error.strerror.lower()}."
        elif isinstance(error, UnicodeError):
            reason = f"part of it is in another encoding ({error}). Set encoding, say to cp1252."
        elif isinstance(error, MemoryError):
            reason = "it does not fit in memory."
        else:
            detail = " ".join(str(error).split())[:200]
            reason = f"it is damaged, or not what its extension says ({detail})."
        raise _cannot_read(path, reason) from error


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


def _cannot_read(path: FilePath, reason: str) -> BayesiftError:
    source = "standard input" if path == "-" else repr(str(path))
    return BayesiftError(f"Cannot read {source}: {reason}")
