"""CSV and its kin. The start of the file is studied here, and pandas parses all of it."""

import bz2
import csv
import gzip
import io
import lzma
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import count, islice
from math import isnan
from pathlib import Path
from typing import IO, Any, AnyStr

import pandas as pd
from charset_normalizer import from_bytes

from bayesift.errors import BayesiftError
from bayesift.io.cells import MISSING_NUMBER, PLAIN, amount, are_tick_boxes, as_text, decimal_mark
from bayesift.io.columns import Cleaner
from bayesift.io.layout import Rows, SheetLayout, columns_of, too_many_cells
from bayesift.io.limits import SAMPLE_ROWS, check_fits

# Rarest in ordinary text first, since the first wins a tie.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
_ENCODINGS = {"utf_8": "utf-8-sig", "utf_16": "utf-16", "cp1252": "cp1252"}
_BLOCK, _N_BLOCKS = 2**20, 256
_NOT_TEXT = (
    "it is not text in UTF-8, UTF-16 or cp1252. If it is text, set encoding. If it has another "
    "format or is compressed, give it the usual extension."
)
# Before 3.1, pandas' usual converter reads 0.00000000000000001234 as 0.
_PRECISION = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}

Quoting = dict[str, Any]  # options that pandas and the csv module share


def read_delimited(path: Path, cleaner: Cleaner, rows: int | None) -> Iterator[pd.DataFrame]:
    reading = cleaner.reading
    encoding = reading.encoding or _find_encoding(path, cleaner)
    with _open(path) as (data, raw), io.TextIOWrapper(data, encoding) as file:
        text = _lines(file).removeprefix("\ufeff")
        share = raw.tell() / path.stat().st_size
        if file.read(1):  # A very long line may have been cut.
            text = text[: text.rfind("\n") + 1]
    if text.count("\0") > len(text) / 10:
        raise BayesiftError(_NOT_TEXT)
    separator = reading.separator or _find_separator(text)
    if not reading.separator and separator != ",":
        cleaner.note(f"Split the cells at {_SEPARATORS.get(separator, 'spaces')}.")
    quoting = _quoting(text, separator)
    sample = _split(text, separator, SAMPLE_ROWS + (reading.header or 0), quoting)
    if not any(map(any, sample)):
        raise BayesiftError("it is empty.")
    cleaner.typed = False
    cleaner.row_word = "line"
    cleaner.point_is_usual = separator in ", "
    # R quotes text, so its bare NA is never a level.
    cleaner.quotes_text = '"NA"' not in text and bool(re.search('"[A-Z]{2,5}"', text))
    layout = SheetLayout.of(sample, cleaner)
    options = _parser_options(sample, layout)
    options |= {"sep": r"\s+" if separator == " " else separator, **quoting}
    if rows is None:
        check_fits(8 * len(options["names"]) * text.count("\n") / share)

    with _open(path) as (data, raw), io.TextIOWrapper(data, encoding) as file:
        list(islice(_records(file, separator, quoting), n_skipped := layout.start))
        source: Path | IO[str] = file
        # pandas reads a path on several cores, but miscounts the lines to skip in untidy files.
        if n_skipped == 1 and rows is None and data is raw and file.newlines in ("\n", "\r\n"):
            source, n_skipped = path, 0
            options |= {"skiprows": 1, "encoding": encoding, "compression": None}
        with _parsing(n_skipped):
            parsed: Any = pd.read_csv(source, chunksize=rows, **options)
        grids = iter([parsed]) if rows is None else parsed
        is_checked = False
        while True:
            with _parsing(n_skipped):
                grid = next(grids, None)
            if grid is None:
                return
            texts = (c.unique().tolist() for _, c in grid.select_dtypes(exclude="number").items())
            if not is_checked and any("\n" in str(cell) for cells in texts for cell in cells):
                with _open(path) as (again, _), io.TextIOWrapper(again, encoding) as lines:
                    _check_quotes(lines, text, separator, quoting, grid.shape[1])
                is_checked = True
            yield layout.cut(grid)


@contextmanager
def _open(path: Path) -> Iterator[tuple[Any, IO[bytes]]]:
    """The file's unpacked bytes, and the file itself."""
    with path.open("rb") as raw, _UNPACK.get(path.suffix.lower(), nullcontext)(raw) as data:
        yield data, raw


def _unzip(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not re.search(r"(^|/)(\.[^/]*)?$", name)]
    if len(names) != 1:
        raise BayesiftError(f"it holds {len(names)} files, not one. Unpack the one to read.")
    return archive.open(names[0])


_UNPACK: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _unzip}


def _lines(file: IO[AnyStr]) -> AnyStr:
    """A block that ends with a line, and holds several even if they are long."""
    block = file.read(_BLOCK)
    return block + block[:0].join(file.readline(4 * _BLOCK) for _ in range(8))


def _find_encoding(path: Path, cleaner: Cleaner) -> str:
    """From the first block that is not plain ASCII, on which all candidates agree."""
    with _open(path) as (data, _):
        blocks = (_lines(data) for _ in range(_N_BLOCKS))
        block = next((block for block in blocks if not block.isascii()), b"")
    # UTF-16 may be cut within a line end. The library's scores fail on words with many accents.
    matches = from_bytes(block + b" " * (len(block) % 2), cp_isolation=[*_ENCODINGS], threshold=10)
    if not matches:
        raise BayesiftError(_NOT_TEXT)
    name = min((match.encoding for match in matches), key=[*_ENCODINGS].index)
    if name != "utf_8":
        cleaner.note(f"Read the text as {_ENCODINGS[name]}.")
    return _ENCODINGS[name]


def _records(lines: Iterable[str], separator: str, quoting: Quoting) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, **quoting)


def _split(text: str, separator: str, n_rows: int, quoting: Quoting) -> Rows:
    records = _records(io.StringIO(text), separator, quoting)
    return [[as_text(cell) for cell in row] for row in islice(records, n_rows)]


def _find_separator(text: str) -> str:
    """The separator that gives most rows the same number of cells."""
    # What a backslash means is settled once the separator is known.
    text = re.sub(r'(?<![^\s,;|])"(?:[^"\n]*\\")+[^"\n]*"(?![^\s,;|])', '"x"', text)
    text = text.replace('\\"', '"')

    def score(separator: str) -> tuple[int, int]:
        """The number of such rows, and of the cells in the last ones that are not numbers."""
        try:
            rows = [
                row for row in _split(text, separator, 50, _quoting(text, separator)) if any(row)
            ]
        except csv.Error:  # Under the wrong separator, a wide row is one enormous cell.
            return 0, 0
        widths = Counter(map(len, rows))
        wide = max((n for width, n in widths.items() if width > 1), default=0)
        amounts = (amount(cell) for row in rows[1:][-10:] for cell in row[:100])
        words = sum(not a or all(isnan(a.value(mark)) for mark in ".,") for a in amounts)
        return wide if wide > 1 or wide >= widths[1] else 0, words

    unquoted = re.sub(r'"[^"\n]*"', "", text)
    scores = {separator: score(separator) for separator in _SEPARATORS if separator in unquoted}
    best = max(scores, key=lambda separator: scores[separator][0], default=",")
    (regular, words), (spaced, spaced_words) = scores.get(best, (0, 0)), score(" ")
    if regular:  # Text has spaces too, so they must turn words into numbers, or explain the commas.
        decimal_commas = best == "," and not re.search(r"^.*,|\D,|,\D", unquoted)
        return " " if spaced >= regular and (spaced_words < words or decimal_commas) else best
    return " " if spaced and len(_split(text.lstrip(), " ", 1, {})[0]) > 1 else ","


def _quoting(text: str, separator: str) -> Quoting:
    """Quotes within quotes are doubled, or follow a backslash, as R and Spark write them."""
    edge = rf"[^{re.escape(separator)}\t\n]"

    def outside(content: str, end: str = '"') -> str:
        return re.sub(rf'(?<!{edge}) *"(?:{content})*+(?:{end}) *(?!{edge})', "", text)

    if '\\"' in text and '"' in (rest := outside('""|[^"]')):
        # The parsers would drop any other backslash. The text may end within a cell.
        only_escapes = "\\" not in re.sub(r'\\[\\"]', "", text)
        if only_escapes and '"' not in outside(r'\\.|[^"\\]', r'"|\Z'):
            return {"escapechar": "\\"}
        if found := re.search(rf'(?<!{edge}) *"[^"]*\\"', rest):
            line = text.count("\n", 0, text.find(found[0])) + 1
            raise BayesiftError(
                f"line {line} has a quote after a backslash, but not every backslash is an escape. "
                "Save the file with doubled quotes, as R's write.csv does."
            )
    # Between tabs, a lone quote in a line that has all its cells is a ditto or inch mark.
    lines = text.split("\n") if separator == "\t" and '"' in text else []
    odd = [line for line in lines if line.count('"') % 2]
    opens = any(cell.count('"') % 2 and cell[0] == '"' for o in odd for cell in o.split("\t"))
    if opens and min(o.count("\t") for o in odd) >= max(line.count("\t") for line in lines):
        return {"quoting": csv.QUOTE_NONE}
    return {}


def _check_quotes(lines: IO[str], text: str, separator: str, quoting: Quoting, width: int) -> None:
    """Refuse a record of several lines that is badly quoted, or whose lines look like rows."""
    gap = re.compile(" +" if separator == " " else re.escape(separator))
    is_padded = f"{separator} " in re.sub('"[^"]*"?', "x", text)

    def is_row(line: str, row: list[str]) -> bool:
        cells = gap.split(line)
        # Prose has separators too, but with a space after them, or words where numbers belong.
        numbers = [c.strip() for c, own in zip(cells, row, strict=False) if amount(own)]
        words = sum(c[:1].isalpha() and c not in MISSING_NUMBER for c in numbers)
        is_prose = 2 * words > len(numbers) or (f"{separator} " in line and not is_padded)
        return max(len(row), 2) <= len(cells) <= width and (len(row) < len(cells) or not is_prose)

    records = _records(lines, separator, {**quoting, "strict": True})
    for number in count(1):
        start, row = records.line_num, list[str]()
        with suppress(csv.Error):
            row = next(records, row)
        if records.line_num == start:
            return
        if records.line_num > start + 1:
            outline = separator.join(f'"{cell}"' if "\n" in cell else "0" for cell in row)
            votes = [is_row(line, row) for line in outline.split("\n") if line]
            if not row or 3 * sum(votes) > 2 * len(votes):
                raise BayesiftError(
                    f"the quote opened on line {number} takes in later lines. Close it, or if it "
                    "is a ditto mark, write out the value."
                )


def _parser_options(sample: Rows, layout: SheetLayout) -> dict[str, Any]:
    """Let pandas convert the columns that start as plain numbers, and keep the rest as text."""
    cleaner, reading = layout.cleaner, layout.cleaner.reading
    columns = dict(enumerate(columns_of(sample[layout.start :])))
    named = cleaner.declared_kinds(list(layout.names.values()))
    filled = {
        place: [cell for cell in columns.get(place, ()) if cell and cell not in MISSING_NUMBER]
        for place, name in layout.names.items()
        if named.get(name, "numeric") == "numeric"
    }
    mark = reading.decimal or decimal_mark(filled.values(), cleaner.point_is_usual)
    if not (mark or cleaner.point_is_usual) and any(map(are_tick_boxes, filled.values())):
        mark = ","  # A decimal comma is the usual reason for another separator.
    cleaner.set_decimal(mark)
    mark = cleaner.decimal or ("." if cleaner.point_is_usual else None)
    is_plain = PLAIN[mark].fullmatch if mark else str.isdecimal
    numeric = {place for place, cells in filled.items() if all(map(is_plain, cells))}
    places = range(max(max(map(len, sample[layout.start :])), max(layout.names) + 1))
    # One column keeps its NA as text, which tells a row of missing values from an empty row.
    witness = min(places, key=lambda place: (place in numeric, "NA" in columns.get(place, ())))
    markers = [""] if isinstance(reading.missing, tuple) else ["", "NA", "NaN", "nan"]
    fast = {place for place in numeric if place != witness and filled[place]}
    return {
        "header": None,
        "names": list(places),
        "index_col": False,
        "dtype": {place: object for place in layout.names if place not in numeric} or None,
        # While the mark is unknown, a later 1.234 must arrive as text.
        "decimal": mark or "\x01",
        "keep_default_na": False,
        "na_values": {place: markers if place in fast else [""] for place in places},
        "skip_blank_lines": False,
        "skipinitialspace": True,
        **_PRECISION,
    }


@contextmanager
def _parsing(lines_skipped: int) -> Iterator[None]:
    try:
        # Mixed columns are examined later.
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            yield
    except pd.errors.ParserError as error:
        if found := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", str(error)):
            expected, line, cells = map(int, found.groups())
            raise too_many_cells(line + lines_skipped, cells, expected) from error
        if found := re.search(r"EOF inside string starting at row (\d+)", str(error)):
            line = int(found[1]) + lines_skipped + 1
            raise BayesiftError(f"the quote opened on line {line} is never closed.") from error
        raise
