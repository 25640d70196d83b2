"""Workbooks, Parquet and Stata. Their rows are numbered as messages name them."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bayesift.errors import BayesiftError, choose, listing, require
from bayesift.io.columns import Cleaner
from bayesift.io.frames import from_arrow, with_clean_names
from bayesift.io.layout import SheetLayout
from bayesift.io.limits import SAMPLE_ROWS, check_fits
from bayesift.io.rules import as_text
from bayesift.io.table import find_column


def read_workbook(path: Path, cleaner: Cleaner) -> pd.DataFrame:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:  # A cell takes about thrice the bytes of its XML.
            check_fits(3 * max((part.file_size for part in archive.infolist()), default=0))
    with warnings.catch_warnings():
        # Older releases of calamine lack the argument that this warning asks for.
        warnings.filterwarnings("ignore", ".*load_merged_cells", DeprecationWarning)
        sheet = _load_sheet(path, cleaner)
    last_row, last_column = sheet.end or (0, 0)
    check_fits(40 * (last_row + 1) * (last_column + 1))
    rows = sheet.to_python(skip_empty_area=False)
    start = rows[: SAMPLE_ROWS + (cleaner.reading.header or 0)]
    sample = [[as_text(cell) for cell in row] for row in start]
    if not any(map(any, sample)):
        raise BayesiftError(f"its sheet {sheet.name!r} is empty.")
    cleaner.typed = cleaner.point_is_usual = False
    layout = SheetLayout.of(sample, cleaner)
    return layout.cut(pd.DataFrame(rows[layout.start :], dtype=object))


def _load_sheet(path: Path, cleaner: Cleaner) -> Any:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if (wanted := cleaner.reading.sheet) is not None:
        return book.get_sheet_by_name(_find_sheet(wanted, [sheet.name for sheet in sheets]))
    names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    tables = filter(_holds_table, map(book.get_sheet_by_name, names))
    chosen = next(tables, None) or book.get_sheet_by_name(names[0])
    if others := [name for name in names if name != chosen.name]:
        cleaner.note(f"Read the sheet {chosen.name!r}, not {listing(others)}.")
    return chosen


def _holds_table(sheet: Any) -> bool:
    """Tell data from a page of notes: there are columns, and several rows with numbers."""
    rows = sheet.to_python(nrows=SAMPLE_ROWS) if sheet.width > 1 else []
    return sum(any(isinstance(cell, int | float) for cell in row) for row in rows) > 1


def _find_sheet(wanted: str | int, names: list[str]) -> str:
    numbered = {str(number): name for number, name in enumerate(names, 1)}
    if str(wanted) in numbered and wanted not in names:
        return numbered[str(wanted)]
    return choose(str(wanted), {name: name for name in names}, "sheet")


def read_parquet(
    path: Path, cleaner: Cleaner, rows: int | None, columns: Sequence[str] | None
) -> Iterator[pd.DataFrame]:
    parquet = require("pyarrow.parquet", "parquet", "Reading Parquet")
    # Without these settings pyarrow holds whole row groups, however small the batches.
    with parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
        names = file.schema_arrow.names
        cleaner.named(names)
        wanted = None if columns is None else [find_column(name, names) for name in columns]
        if rows is None or not file.metadata.num_rows:
            check_fits(8 * file.metadata.num_rows * len(names))
            batches = [file.read(wanted)]
        else:
            batches = file.iter_batches(rows, columns=wanted)
        first = 1
        for batch in batches:
            frame = from_arrow(batch)
            frame.index = pd.RangeIndex(first, first + len(frame))
            first += len(frame)
            yield with_clean_names(frame, cleaner) if wanted is None else frame


def read_stata(path: Path, cleaner: Cleaner) -> pd.DataFrame:
    check_fits(2 * path.stat().st_size)
    frame = pd.read_stata(path)
    for name, column in frame.select_dtypes("category").items():
        # Labels on only some values, as in 99 = "refused", do not make a factor of a number.
        if not all(isinstance(level, str) for level in column.cat.categories):
            frame[name] = column.astype(object)
    frame.index += 1
    return with_clean_names(frame, cleaner)
