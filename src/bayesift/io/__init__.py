"""Files and foreign tables in, clean pandas tables out."""

from bayesift.io.cells import level_key
from bayesift.io.read import as_table, read_chunks, read_table
from bayesift.io.table import Reading, Table, find_column
from bayesift.io.write import write_csv

__all__ = [
    "Reading",
    "Table",
    "as_table",
    "find_column",
    "level_key",
    "read_chunks",
    "read_table",
    "write_csv",
]
