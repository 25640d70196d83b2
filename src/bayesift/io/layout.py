"""Find the table in a grid of cells: its header, its columns and the rows that are not data."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesift.errors import BayesiftError, listing
from bayesift.io.cells import MISSING_NUMBER, amount, as_text
from bayesift.io.columns import Cleaner, as_integers

Rows = Sequence[Sequence[str]]

_TOTAL = re.compile(r"(?i)((grand |overall )?totals?|totale|sum|summe|gesamt):?")
_COMMENT = re.compile(r"(?i)# |```|(sources?|notes?):")
_ROW_NAME_HEADERS = "", "Unnamed: 0", "rownames", "rowname", "row.names", "Row.names", "row_names"


def holds_row_names(name: str, row_names: bool | None) -> bool:
    """R and pandas leave that column unnamed; pandas then reads it as "Unnamed: 0"."""
    return name in _ROW_NAME_HEADERS if row_names is None else row_names


ROW_NAMES = "Left out the first column, which holds row names."


@dataclass
class SheetLayout:
    """Where a table lies. `names` maps the places of the wanted columns to their names."""

    cleaner: Cleaner
    names: dict[int, str]
    start: int

    @classmethod
    def of(cls, rows: Rows, cleaner: Cleaner) -> "SheetLayout":
        """Decide from the first rows, given as tidied text."""
        reading, word = cleaner.reading, cleaner.row_word
        start = _find_header(rows, word) + 1 if reading.header is None else reading.header
        if not any(map(any, rows[start:])):
            raise BayesiftError(f"it has no rows of data below {word} {start}.")
        if reading.header is None and any(map(any, rows[: start - 1])):
            cleaner.note(f"Took the header from {word} {start}, and skipped what is above.")
        header = rows[start - 1] if start else [f"x{j}" for j in range(max(map(len, rows)))]
        while start and rows[start] == header and start + 1 < len(rows):  # as when merged downwards
            start += 1
        if header[0:1] == ["#"] and len(header) == len(columns_of(rows[start:])) + 1:  # np.savetxt
            header = header[1:]
        if start and not reading.all_rows and _holds_units(rows[start:]):
            start += 1
            cleaner.note(f"Skipped {word} {start}, which seems to hold units.")
        return cls(cleaner, _name_columns(header, rows, start, cleaner), start)

    def cut(self, grid: pd.DataFrame) -> pd.DataFrame:
        """The named columns and the data rows of a grid whose index counts from `start`."""
        grid.index = grid.index + self.start + 1
        frame = grid[list(self.names)] if len(self.names) < grid.shape[1] else grid.copy(deep=False)
        frame.columns = pd.Index(list(self.names.values()))
        # In a table of one column, an empty line is a missing value.
        if grid.shape[1] > 1 and (skipped := self._not_data(grid)):
            frame = frame.drop(index=skipped)
            frame = pd.DataFrame({name: as_integers(column) for name, column in frame.items()})
        return frame

    def _not_data(self, grid: pd.DataFrame) -> list[int]:
        note, word = self.cleaner.note, self.cleaner.row_word
        sparse = np.arange(len(grid))
        # Last column first: in a clean table that one look rules out every row.
        for place in range(grid.shape[1] - 1, 0, -1):
            sparse = sparse[_are_blank(grid[place].iloc[sparse])]
            if not sparse.size:
                break
        first = grid[0].iloc[sparse]
        skipped: list[int] = first.index[_are_blank(first)].tolist()
        if skipped:
            note("Skipped empty rows.")
        if self.cleaner.reading.all_rows:
            return skipped
        if comments := [row for row, cell in first.items() if _COMMENT.match(str(cell))]:
            skipped += comments  # type: ignore[arg-type]
            note("Skipped rows that hold only a comment.")
        if len(tail := grid.index[-len(skipped) - 1 :].difference(skipped)):
            last = tail[-1]
            for place in range(min(3, grid.shape[1])):
                label = grid.at[last, place]
                if _TOTAL.fullmatch(as_text(label)) and (grid[place] == label).sum() == 1:
                    note(f"Skipped {word} {last}, which seems to hold totals.")
                    return [*skipped, last]
        return skipped


def _are_blank(cells: "pd.Series[str]") -> NDArray[np.bool_]:
    if cells.dtype.kind == "O":
        cells = cells.mask(cells.astype(str).str.strip() == "")
    return cells.isna().to_numpy()


def columns_of(rows: Rows) -> list[tuple[str, ...]]:
    return list(zip_longest(*filter(any, rows), fillvalue=""))


def _find_header(rows: Rows, word: str) -> int:
    """The row with the most labels, down to the first that spans the table and is no comment."""
    columns = columns_of(rows)
    used = [j for j, column in enumerate(columns) if 2 * column.count("") <= len(column)]
    filled = [i for i, row in enumerate(rows) if any(row)]
    spanning = (i for i in filled if _spans(rows[i], used) and not rows[i][0].startswith("#"))
    last = next(spanning, filled[0])

    def labels(i: int) -> int:
        row = rows[i][: len(rows[last])] if rows[i][0].startswith("#") else rows[i]
        cells = zip(row, columns, strict=False)
        return sum(bool(c) and not amount(c) and column.count(c) == 1 for c, column in cells)

    header = max(reversed([i for i in filled if i <= last]), key=labels)
    # A title has more labels than a header of years. But a lone cell above bare numbers is
    # rather the name of a column with decimal commas.
    if 2 * sum(map(bool, rows[header])) <= len(used) and (labels(last) or rows[header][1:]):
        header = last
    names = [cell for cell in rows[header] if cell]
    counted = all(map(str.isdecimal, names)) and all(int(a) < int(b) for a, b in pairwise(names))
    if any(map(amount, names)) and not labels(header) and not counted:
        raise BayesiftError(
            f"{word} {header + 1} holds values such as {names[0]!r}, not column names. Set header "
            f"to the {word} that holds the names, or to 0 if there is none."
        )
    return header


def _spans(row: Sequence[str], used: list[int]) -> bool:
    """Whether the row could name every column but the first, which may hold row names."""
    if len(used) > 2 and len(row) == used[-1] and all(row):
        return True
    return all(j < len(row) and row[j] for j in used[1:])


def _holds_units(rows: Rows) -> bool:
    """Whether the first row has no value, and words above the columns of numbers."""
    if len(rows) < 4 or any(amount(cell.lstrip("<>≤≥= ")) for cell in rows[0]):
        return False
    words = []
    for cell, column in zip(rows[0], columns_of(rows[1:]), strict=False):
        if cell and cell != "-" and cell in MISSING_NUMBER:
            continue
        if cell and 2 * sum(amount(text) is not None for text in column) > len(column):
            words.append(cell)
        elif cell and cell in column:
            return False
    return len(words) > 1 or any(cell[0] in "([" for cell in words)


def _name_columns(
    header: Sequence[str], rows: Rows, start: int, cleaner: Cleaner
) -> dict[int, str]:
    note, word = cleaner.note, cleaner.row_word
    body = {i + 1: row for i, row in enumerate(rows) if i >= start and any(row)}
    columns = columns_of(rows[start:])
    if overlong := [i for i, row in body.items() if any(row[len(header) :])]:
        # R's write.table leaves out the header's first cell. Row names are distinct.
        by_one = all(len(row) == len(header) + 1 for row in body.values())
        distinct = len(header) > 1 and len(set(columns[0])) == len(body)
        if not (by_one and (distinct or cleaner.reading.row_names)):
            raise too_many_cells(overlong[0], len(body[overlong[0]]), len(header))
        header = ["", *header]
    if short := [i for i, row in body.items() if any(row[1:]) and any(header[len(row) :])]:
        note(f"Some {word}s end early, first {word} {short[0]}; the rest is missing.")
    cells = zip_longest(header, map(any, columns), fillvalue="")
    names = {j: str(name) for j, (name, filled) in enumerate(cells) if name or filled}
    first = min(names)
    if len(names) > 1 and holds_row_names(names[first], cleaner.reading.row_names):
        del names[first]
        note(ROW_NAMES)
    seen = Counter[str]()
    taken = set(names.values())
    renamed = []
    for place, name in names.items():
        seen[name] += 1
        if not name or seen[name] > 1:
            name = f"{name}_{seen[name]}" if name else f"column_{place + 1}"
            while name in taken:
                name += "_"
            names[place] = name
            taken.add(name)
            renamed.append(name)
    if renamed:
        note(f"Named columns with no name, or a repeated one, {listing(renamed)}.")
    return names


def too_many_cells(line: int, found: int, expected: int) -> BayesiftError:
    return BayesiftError(
        f"line {line} has {found} cells where {expected} are expected. Put quotes around cells "
        "that hold the separator, or set separator or header."
    )
