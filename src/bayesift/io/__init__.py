"""Files and foreign tables in, clean pandas tables out."""

from bayesift.io.cells import level_key as level_key
from bayesift.io.read import as_table as as_table
from bayesift.io.read import read_chunks as read_chunks
from bayesift.io.read import read_table as read_table
from bayesift.io.table import Reading as Reading
from bayesift.io.table import Table as Table
from bayesift.io.table import find_column as find_column
from bayesift.io.write import write_table as write_table
