"""Write results as Parquet, or as CSV that is safe in a spreadsheet and in a terminal."""

import io
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from bayesift.errors import BayesiftError, require
from bayesift.files import FilePath, replacing
from bayesift.io.cells import PLAIN
from bayesift.io.parquet import SUFFIXES
from bayesift.io.read import READERS

_FORMULA = re.compile(r"\t|\s*[-=+@＝＋－＠]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def check_format(path: FilePath) -> None:
    suffix = Path(path).suffix.lower()
    if suffix in SUFFIXES:
        require("pyarrow", "parquet", "Writing Parquet")
    elif suffix in (*READERS, ".json", ".html", ".feather", ".rds", ".zst"):
        raise BayesiftError(f"Cannot write {str(path)!r}: give a .csv, .tsv or .parquet file.")


def write_table(frame: pd.DataFrame, path: FilePath | None) -> None:
    """Write `frame` whole or not at all, as its extension says; None or "-" is standard output.

    The index is written if it has a name or holds labels.
    """
    if any(frame.index.names) or frame.index.dtype.kind not in "iu":
        frame = frame.reset_index(allow_duplicates=True)
    if path is None or path == "-":
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        _mapped(frame, _inert).to_csv(sys.stdout, index=False, lineterminator="\n")
        return
    check_format(path)
    suffixes = Path(str(path).lower()).suffixes
    with replacing(path) as scratch:
        if Path(path).suffix.lower() in SUFFIXES:
            if not frame.columns.is_unique:
                raise BayesiftError(f"Cannot write {str(path)!r}: two columns have one name.")
            frame.to_parquet(scratch, index=False)
        else:
            separator = "\t" if ".tsv" in suffixes[-2:] else ","
            packing = _compression(Path(path))
            with scratch.open("wb") as file:
                _mapped(frame, _defused).to_csv(
                    file, sep=separator, index=False, lineterminator="\n", compression=packing
                )


def _compression(path: Path) -> Any:
    """pandas' option, with the name that the file gets when it is unpacked."""
    name = path.stem if Path(path.stem).suffix else f"{path.stem}.csv"
    return {
        ".gz": {"method": "gzip", "filename": name},
        ".zip": {"method": "zip", "archive_name": name},
        ".tar": {"method": "tar", "archive_name": name},
        ".bz2": "bz2",
        ".xz": "xz",
    }.get(path.suffix.lower())


def _mapped(frame: pd.DataFrame, change: Callable[[Any], Any]) -> pd.DataFrame:
    changed = frame.rename(columns=change)
    for place, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "fiubMm":
            changed.isetitem(place, frame.iloc[:, place].astype(object).map(change).array)
    return changed


def _inert(cell: object) -> object:
    cell = _defused(cell)
    return _CONTROL.sub(lambda c: ascii(c[0])[1:-1], cell) if isinstance(cell, str) else cell


def _defused(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    # A bare carriage return goes unquoted, and what follows it would start a row.
    text = re.sub("\r\n?", "\n", cell)
    return f"'{text}" if _FORMULA.match(text) and not PLAIN["."].fullmatch(text) else text
