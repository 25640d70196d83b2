"""Write results as CSV that is safe to open in a spreadsheet."""

import re
import sys

import pandas as pd

from bayesift.files import FilePath, replacing
from bayesift.io.cells import PLAIN

_FORMULA = re.compile(r"\t|\s*[-=+@＝＋－＠]")


def write_csv(frame: pd.DataFrame, path: FilePath | None) -> None:
    """Write `frame` whole or not at all; None or "-" is standard output.

    The index is written if it has a name or holds labels.
    """
    if any(frame.index.names) or frame.index.dtype.kind not in "iu":
        frame = frame.reset_index(allow_duplicates=True)
    safe = frame.rename(columns=_defused)
    for place, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "fiubMm":
            safe.isetitem(place, frame.iloc[:, place].astype(object).map(_defused).array)
    if path is None or path == "-":
        safe.to_csv(sys.stdout, index=False, lineterminator="\n")
    else:
        with replacing(path) as scratch:
            safe.to_csv(scratch, index=False, lineterminator="\n")


def _defused(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    # A bare carriage return goes unquoted, and what follows it would start a row.
    text = re.sub("\r\n?", "\n", cell)
    return f"'{text}" if _FORMULA.match(text) and not PLAIN["."].fullmatch(text) else text
