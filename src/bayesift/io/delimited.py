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
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pandas as pd
from charset_normalizer import from_bytes

from bayesift.errors import BayesiftError
from bayesift.io.cells import MISSING_NUMBER, PLAIN, as_text, decimal_mark
from bayesift.io.columns import Cleaner
from bayesift.io.layout import Rows, SheetLayout, columns_of, too_many_cells
from bayesift.io.limits import SAMPLE_ROWS, check_fits

# Rarest in ordinary text first, since the first wins a tie.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_delimited(path: Path, cleaner: Cleaner, rows: int | None) -> Iterator[pd.DataFrame]:
    reading = cleaner.reading
    text, encoding, share = _read_start(path, cleaner)
    separator = reading.separator or _find_separator(text)
    if not reading.separator and separator != ",":
        cleaner.note(f"Split the cells at {_SEPARATORS.get(separator, 'spaces')}.")
    sample = _split(text, separator, SAMPLE_ROWS + (reading.header or 0))
    if not any(map(any, sample)):
        raise BayesiftError("it is empty.")
    cleaner.typed = False
    cleaner.row_word = "line"
    cleaner.point_is_usual = separator in ", "
    # R quotes text, so its bare NA is never a level.
    cleaner.quotes_text = '"NA"' not in text and bool(re.search('"[A-Z]{2,5}"', text))
    layout = SheetLayout.of(sample, cleaner)
    options = _parser_options(sample, layout)
    if rows is None:
        check_fits(8 * len(options["names"]) * max(map(text.count, "\r\n")) / share)

    with ExitStack() as stack:
        source: Path | IO[str] = path
        n_skipped = 0
        # pandas is fastest on a path, but miscounts the lines that it skips in untidy files.
        if layout.start == 1 and path.suffix.lower() not in _UNPACK and "\n" in text:
            options.update(skiprows=1, encoding=encoding, compression=None)
        else:
            file, _ = stack.enter_context(_open(path))
            source = stack.enter_context(io.TextIOWrapper(file, encoding))
            n_skipped = len(list(islice(_records(source, separator), layout.start)))
        with _parsing(n_skipped):
            parsed: Any = pd.read_csv(source, sep=separator, chunksize=rows, **options)
        grids = iter([parsed]) if rows is None else stack.enter_context(parsed)
        while True:
            with _parsing(n_skipped):
                grid = next(grids, None)
            if grid is None:
                return
            yield layout.cut(grid)


@contextmanager
def _open(path: Path) -> Iterator[tuple[Any, IO[bytes]]]:
    """The file's unpacked bytes, and the file itself."""
    with path.open("rb") as raw, _UNPACK.get(path.suffix.lower(), nullcontext)(raw) as data:
        yield data, raw


def _unzip(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not re.search("^__MACOSX/|/$", name)]
    if len(names) != 1:
        raise BayesiftError(f"it holds {len(names)} files, not one. Unpack the one to read.")
    return archive.open(names[0])


_UNPACK: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _unzip}


def _read_start(path: Path, cleaner: Cleaner) -> tuple[str, str, float]:
    """The first whole lines, their encoding, and the share of the file that they make up."""
    with _open(path) as (file, raw):
        data = file.read(2**20) + b"".join(file.readline(2**22) for _ in range(8))
        share = raw.tell() / max(1, path.stat().st_size) or 1
        is_cut = bool(file.read(1))
    if is_cut and len(data) % 2:
        data += b" "  # The cut may fall within a UTF-16 line end.
    encoding = cleaner.reading.encoding
    if encoding is None:
        # Take the first that fits. The library's scores fail on short words with several accents.
        matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=10)
        encoding = min((match.encoding for match in matches), key=_ENCODINGS.index, default=None)
        if encoding in ("utf_16", "cp1252") and not data.isascii():
            cleaner.note(f"Read the text as {encoding.replace('_', '-')}.")
    text = data.decode(encoding, "replace").removeprefix("\ufeff") if encoding else ""
    if encoding is None or text.count("\0") > len(text) / 10:
        raise BayesiftError(
            "it is not text in UTF-8, UTF-16 or cp1252. If it is text, set encoding. If it is a "
            "workbook or a Parquet, Stata or compressed file, give it the usual extension."
        )
    if is_cut:
        text = text[: max(map(text.rfind, "\r\n")) + 1]
    return text, "utf_8_sig" if encoding == "utf_8" else encoding, share


def _records(lines: IO[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _split(text: str, separator: str, n_rows: int) -> list[list[str]]:
    records = _records(io.StringIO(text, newline=None), separator)
    return [[as_text(cell) for cell in row] for row in islice(records, n_rows)]


def _find_separator(text: str) -> str:
    """The separator that gives most rows the same number of cells."""

    def regular_rows(separator: str) -> int:
        try:
            widths = Counter(len(row) for row in _split(text, separator, 50) if any(row))
        except csv.Error:  # Under the wrong separator, a wide row is one enormous cell.
            return 0
        wide = max((n for width, n in widths.items() if width > 1), default=0)
        return wide if wide > 1 or wide >= widths[1] else 0

    scores = {separator: regular_rows(separator) for separator in _SEPARATORS if separator in text}
    if any(scores.values()):
        return max(scores, key=scores.__getitem__)
    return " " if regular_rows(" ") and len(_split(text.lstrip(), " ", 1)[0]) > 1 else ","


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
    cleaner.set_decimal(reading.decimal or decimal_mark(filled.values(), cleaner.point_is_usual))
    mark = cleaner.decimal or ("." if cleaner.point_is_usual else None)
    is_plain = PLAIN[mark].fullmatch if mark else str.isdecimal
    numeric = {place for place, cells in filled.items() if all(map(is_plain, cells))}
    places = range(max(max(map(len, sample[layout.start :])), max(layout.names) + 1))
    # One column keeps its NA as text, which tells a row of missing values from an empty row.
    witness = min(places, key=lambda place: (place in numeric, "NA" in columns.get(place, ())))
    markers = ["", "NA", "NaN", "nan"] if reading.missing is None else [""]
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
    except UnicodeError as error:
        raise BayesiftError(
            f"part of it is not in the encoding of its start ({error}). Set encoding, for "
            "example to cp1252."
        ) from error
