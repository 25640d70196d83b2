"""A Parquet file, or a folder of them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd

from bayesift.errors import BayesiftError, require
from bayesift.io.columns import Cleaner
from bayesift.io.frames import from_arrow, with_clean_names
from bayesift.io.limits import check_fits

SUFFIXES = (".parquet", ".pq")


def read_parquet(path: Path, cleaner: Cleaner, rows: int | None) -> Iterator[pd.DataFrame]:
    pa, parquet = (require(m, "parquet", "Reading Parquet") for m in ("pyarrow", "pyarrow.parquet"))
    files = _files_in(path) if path.is_dir() else {str(path): {}}

    def parts() -> Iterator[Any]:
        # Without a buffer pyarrow holds whole row groups. Spark's dates overflow in nanoseconds.
        options = {"pre_buffer": False, "buffer_size": 2**20, "coerce_int96_timestamp_unit": "us"}
        for name, keys in files.items():
            with parquet.ParquetFile(name, **options) as file:
                for part in file.iter_batches(rows) if rows else [file.read()]:
                    for key in (key for key in keys if key not in part.column_names):
                        part = part.append_column(key, pa.repeat(keys[key], len(part)))
                    yield part

    if rows is None:
        check_fits(sum(8 * f.num_rows * f.num_columns for f in map(parquet.read_metadata, files)))
    first = 1
    for part in parts() if rows else [pa.concat_tables(parts(), promote_options="permissive")]:
        frame = from_arrow(part, cleaner)
        frame.index = pd.RangeIndex(first, first + len(frame))
        first += len(frame)
        yield with_clean_names(frame, cleaner)


def _files_in(folder: Path) -> dict[str, dict[str, Any]]:
    """In the order of their numbers, each with the columns that its folders name: year=2024."""
    from pyarrow import dataset, parquet

    files = [
        file.as_posix()
        for file in folder.rglob("*")
        if file.suffix.lower() in SUFFIXES and file.is_file()
        if not any(part[0] in "._" for part in file.relative_to(folder).parts)
    ]
    if not files:
        raise BayesiftError("it is a directory that holds no Parquet files.")
    files.sort(key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
    # polars stores those columns in the files too, with types that names cannot tell.
    keys = re.findall(r"([^/=]+)=[^/]*/", files[0].removeprefix(folder.as_posix()))
    if set(map(unquote, keys)) <= set(parquet.read_schema(files[0]).names):
        return {name: {} for name in files}
    whole = dataset.dataset(files, partitioning="hive", partition_base_dir=folder.as_posix())
    return {
        f.path: dataset.get_partition_keys(f.partition_expression) for f in whole.get_fragments()
    }
