"""Workbooks, Parquet and Stata. Their rows are numbered as messages name them."""

import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from bayesift.errors import BayesiftError, choose, listing, require
from bayesift.io.cells import as_text
from bayesift.io.columns import Cleaner
from bayesift.io.frames import from_arrow, with_clean_names
from bayesift.io.layout import SheetLayout
from bayesift.io.limits import SAMPLE_ROWS, check_fits


def read_workbook(path: Path, cleaner: Cleaner) -> pd.DataFrame:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:  # A cell takes about thrice the bytes of its XML.
            check_fits(3 * max((part.file_size for part in archive.infolist()), default=0))
    # calamine asks for load_merged_cells, an argument that its older releases lack.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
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


def read_parquet(path: Path, cleaner: Cleaner, rows: int | None) -> Iterator[pd.DataFrame]:
    parquet = require("pyarrow.parquet", "parquet", "Reading Parquet")
    # Without these settings pyarrow holds whole row groups, however small the batches.
    with parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
        if rows is None:
            check_fits(8 * file.metadata.num_rows * len(file.schema_arrow))
        first = 1
        for batch in file.iter_batches(rows) if rows else [file.read()]:
            frame = from_arrow(batch)
            frame.index = pd.RangeIndex(first, first + len(frame))
            first += len(frame)
            yield with_clean_names(frame, cleaner)


def read_stata(path: Path, cleaner: Cleaner) -> pd.DataFrame:
    check_fits(2 * path.stat().st_size)
    frame = pd.read_stata(path)
    for name, column in frame.select_dtypes("category").items():
        # Labels on only some values, as in 99 = "refused", do not make a factor of a number.
        if not all(isinstance(level, str) for level in column.cat.categories):
            frame[name] = column.astype(object)
    frame.index += 1
    return with_clean_names(frame, cleaner)
