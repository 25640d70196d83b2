"""Tables that are already in memory: pandas, polars, pyarrow and dicts of columns."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bayesift.errors import BayesiftError, listing
from bayesift.io.columns import Cleaner
from bayesift.io.layout import ROW_NAMES, holds_row_names
from bayesift.io.rules import sort_levels


def to_pandas(source: Any, cleaner: Cleaner) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, Mapping):
        try:
            return pd.DataFrame(dict(source))
        except (ValueError, TypeError) as error:
            raise BayesiftError(f"The dict is not a table of equal columns: {error}.") from error
    if type(source).__module__.startswith("pyarrow") and hasattr(source, "column_names"):
        return from_arrow(source, cleaner)
    import narwhals as nw

    table = nw.from_native(source, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        table = table.collect()
    if not isinstance(table, nw.DataFrame):
        raise BayesiftError(
            "Expected a pandas, polars or pyarrow table, a dict of columns or a file's path, "
            f"not {type(source).__name__}."
        )
    return pd.DataFrame({c.name: _from_narwhals(c) for c in table.iter_columns()}, copy=False)


def _from_narwhals(column: Any) -> Any:
    """Convert through NumPy, since polars' own way to pandas needs pyarrow."""
    import narwhals as nw

    dtype = column.dtype
    if dtype == nw.Enum:
        return pd.Categorical(column.to_list(), categories=dtype.categories)
    if dtype == nw.Categorical:
        return _sorted(pd.Categorical(column.to_list()))
    if dtype.is_numeric() or dtype == nw.Boolean:
        widen = column.null_count() or dtype in (nw.Decimal, nw.Int128, nw.UInt128)
        return (column.cast(nw.Float64) if widen else column).to_numpy()
    if dtype == nw.Datetime and dtype.time_zone:
        column = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        return column.to_numpy()
    return pd.Series(column.to_list(), dtype=object)


def from_arrow(table: Any, cleaner: Cleaner) -> pd.DataFrame:
    import pyarrow as pa

    from_pandas = table.schema.pandas_metadata or {}
    index = [name for name in from_pandas.get("index_columns", ()) if isinstance(name, str)]
    named = [name for name in index if not name.startswith("__")]
    if cleaner.reading.row_names is False or cleaner.follows_fit:
        index = [name for name in index if name not in named]
    elif named:
        cleaner.note(f"Left out the index, {listing(named)}. Set row_names to false to keep it.")
    table = table.select([i for i, name in enumerate(table.column_names) if name not in index])
    factors = {
        c["name"] for c in from_pandas.get("columns", ()) if c["pandas_type"] == "categorical"
    }
    frame: pd.DataFrame = table.to_pandas(
        ignore_metadata=True, split_blocks=True, date_as_object=False, use_threads=False
    )
    for place, column in enumerate(table.columns):
        kind = column.type
        if table.column_names[place] in factors and not pa.types.is_dictionary(kind):
            frame.isetitem(place, pd.Categorical(frame.iloc[:, place]))
        elif pa.types.is_decimal(kind) or (pa.types.is_floating(kind) and column.null_count):
            frame.isetitem(place, frame.iloc[:, place].to_numpy(float, na_value=float("nan")))
        # Any other dictionary is in order of appearance, which declares nothing.
        elif pa.types.is_dictionary(kind) and not (kind.ordered or from_pandas):
            frame.isetitem(place, _sorted(pd.Categorical(frame.iloc[:, place])))
    return frame


def _sorted(factor: "pd.Categorical[Any]") -> "pd.Categorical[Any]":
    levels = {str(level): level for level in factor.categories}
    return factor.reorder_categories([levels[label] for label in sort_levels(levels)])


def with_clean_names(frame: pd.DataFrame, cleaner: Cleaner) -> pd.DataFrame:
    """Name the columns with distinct text, and leave out row names."""
    if frame.columns.inferred_type != "string" or frame.columns.hasnans:
        frame = frame.copy(deep=False)
        frame.columns = pd.Index(
            ["_".join(map(str, n)) if isinstance(n, tuple) else str(n) for n in frame.columns]
        )
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise BayesiftError(f"Several columns are called {listing(repeated)}. Rename them.")
    if frame.shape[1] > 1 and holds_row_names(frame.columns[0], cleaner.reading.row_names):
        cleaner.note(ROW_NAMES)
        return frame.iloc[:, 1:]
    return frame
