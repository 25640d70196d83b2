"""Predictions for the rows of a file."""

from collections.abc import Callable, Sequence

import pandas as pd

from bayesift.cli.options import Reader, split
from bayesift.design.new_rows import text_columns
from bayesift.errors import count, warn
from bayesift.io import Table, as_table, find_column
from bayesift.io.table import matching_columns
from bayesift.results.fit import Fit


def predictions(
    fit: Fit,
    interval: Callable[[Table], pd.DataFrame],
    file: str,
    reader: Reader,
    keep: Sequence[str],
) -> pd.DataFrame:
    """The columns to `keep`, and then the `interval` of each row."""
    data = fit._record.data
    used = [*data.encoding.columns(), *data.outcome.columns()]
    # An identifier such as 007 must come out as it went in.
    verbatim = {name: None for name in [*keep, *split(keep)] if not matching_columns(name, used)}
    table = as_table(file, {**verbatim, **text_columns(data)}, reader.reading())
    kept = [find_column(name, table.frame.columns) for name in split(keep, table.frame.columns)]
    result = interval(table)
    remarks = list(table.notes)
    if blank := int(result["mean"].isna().sum()):
        remarks.append(f"No prediction for {count(blank, 'row')} with missing values.")
    for remark in remarks:
        warn(remark)
    return pd.concat([table.frame[kept], result], axis=1)
