"""Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import fromstring

import pandas as pd

from bayesift.errors import BayesiftError, choose, listing
from bayesift.io.cells import as_text
from bayesift.io.columns import Cleaner
from bayesift.io.layout import SheetLayout
from bayesift.io.limits import SAMPLE_ROWS, check_fits

_CELL_BYTES = 80  # in calamine and then in Python, even if it is empty
_FILLED = re.compile(rb'<c r="([A-Z]+\d+)"[^>/]*>')
_UNCOMPUTED = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>/]*><f\b[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(path: Path, cleaner: Cleaner, _: int | None) -> Iterator[pd.DataFrame]:
    sheet = _choose_sheet(path, cleaner)
    last_row, last_column = sheet.end or (0, 0)
    _check_extent(path, sheet.name, last_row + 1, last_column + 1)
    rows = sheet.to_python(skip_empty_area=False)
    if _has_merges(path):
        _fill_merged(rows, sheet.merged_cell_ranges)
    start = rows[: SAMPLE_ROWS + (cleaner.reading.header or 0)]
    sample = [[as_text(cell) for cell in row] for row in start]
    if not any(map(any, sample)):
        raise BayesiftError(f"its sheet {sheet.name!r} is empty.")
    cleaner.typed = cleaner.point_is_usual = False
    layout = SheetLayout.of(sample, cleaner)
    yield layout.cut(pd.DataFrame(rows[layout.start :], dtype=object))


def _fill_merged(rows: list[list[Any]], ranges: Any) -> None:
    """Repeat a merged cell in each of its rows, unless the whole record is merely taller."""
    blank = [i for i, row in enumerate(rows) if i and row.count("") == len(row)]
    for (top, left), (bottom, _) in ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    for i in reversed(blank):
        if rows[i] == rows[i - 1]:
            rows[i] = [""] * len(rows[i])


def _has_merges(path: Path) -> bool:
    return path.suffix.lower() != ".ods"  # calamine does not read them there.


def _choose_sheet(path: Path, cleaner: Cleaner) -> Any:
    import python_calamine as calamine

    def load(name: str) -> Any:
        _check_sheet(path, name)
        return book.get_sheet_by_name(name, load_merged_cells=_has_merges(path))

    misnamed = path.suffix.lower() == ".xls" and zipfile.is_zipfile(path)  # as many exports are
    try:
        book = calamine.load_workbook(BytesIO(path.read_bytes()) if misnamed else path)
    except calamine.PasswordError:
        raise BayesiftError("it has a password. Save a copy without one.") from None
    with book:
        sheets = [s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
        if (wanted := cleaner.reading.sheet) is not None:
            return load(_find_sheet(wanted, [sheet.name for sheet in sheets]))
        names = [s.name for s in sheets if s.visible == calamine.SheetVisibleEnum.Visible]
        chosen = next(filter(_holds_table, map(load, names)), None) or load(names[0])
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


def _check_sheet(path: Path, name: str) -> None:
    """calamine takes a formula without a value for a blank, and aborts if memory runs out."""
    xml = _sheet_xml(path, name)
    if found := _UNCOMPUTED.search(xml):
        raise BayesiftError(
            f"the formula in cell {found[1].decode()} of the sheet {name!r} has no stored value. "
            "Open the file in a spreadsheet program and save it."
        )
    if cells := _FILLED.findall(xml):
        last = max({cell.rstrip(b"0123456789") for cell in cells}, key=lambda c: (len(c), c))
        n_columns = sum((letter - 64) * 26**i for i, letter in enumerate(reversed(last)))
        _check_extent(path, name, int(re.sub(rb"\D", b"", cells[-1])), n_columns)


def _check_extent(path: Path, name: str, n_rows: int, n_columns: int) -> None:
    if n_rows * n_columns > 100_000 + 30 * path.stat().st_size:  # A value takes several bytes.
        raise BayesiftError(
            f"the sheet {name!r} is nearly empty, yet reaches to {_letters(n_columns)}{n_rows}. "
            "Delete the stray cells in that row or column."
        )
    check_fits(_CELL_BYTES * n_rows * n_columns, advice="Save it as CSV, which takes less.")


def _letters(column: int) -> str:
    return _letters((column - 1) // 26) + chr(65 + (column - 1) % 26) if column else ""


def _sheet_xml(path: Path, name: str) -> bytes:
    """Of an Excel workbook; nothing for the other formats."""
    if not zipfile.is_zipfile(path):
        return b""
    with zipfile.ZipFile(path) as parts:
        check_fits(3 * max(part.file_size for part in parts.infolist()))
        if "xl/workbook.xml" not in parts.namelist():
            return b""
        sheets = fromstring(parts.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        keys = next(sheet.attrib for sheet in sheets if sheet.get("name") == name)
        key = next(value for attribute, value in keys.items() if attribute.endswith("}id"))
        links = fromstring(parts.read("xl/_rels/workbook.xml.rels"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        return parts.read("xl/" + target.removeprefix("/").removeprefix("xl/"))
