"""Rows to fit or predict, as a table, an array or a sparse matrix, behind one interface."""

import sys
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.formula import Factor
from bayesift.errors import BayesiftError, count
from bayesift.io import Table, as_table
from bayesift.io.columns import Factors

Matrix = Any
"""A two-dimensional NumPy array of any real type, or a SciPy CSC matrix."""

_TYPES = {"O": "factor", "M": "date"}


def is_sparse(data: object) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(data))


def dense(matrix: Matrix) -> Floats:
    return np.asarray(matrix.toarray() if is_sparse(matrix) else matrix, dtype=float)


def columns_with_gaps(matrix: Matrix) -> Ints:
    with np.errstate(over="ignore"):
        return np.flatnonzero(np.isnan(np.asarray(matrix.sum(axis=0)).ravel()))


def put(matrix: Matrix, columns: Ints, cells: Bools, values: Floats) -> None:
    """Set those `cells` of these columns. A sparse matrix must store them already."""
    rows, places = np.nonzero(cells)
    matrix[rows, columns[places]] = values[rows, places]


@dataclass(frozen=True)
class Source:
    table: Table
    sparse: Matrix = None  # holds the columns, if the table has none
    positional: bool = False  # the columns came without names
    arrays: Mapping[str, pd.Series] = field(default_factory=dict)  # given beside it, by role
    frequencies: Floats | None = None  # how many rows each stands for, under frequency weights

    @classmethod
    def of(cls, data: Any, factors: Factors = ()) -> "Source":
        if isinstance(data, Source):
            return data
        if isinstance(data, pd.Series) or type(data).__name__ == "Series":  # or one of polars
            data = data.to_frame("x0" if data.name in (None, "") else data.name)
        if is_sparse(data):
            return cls(Table(pd.DataFrame(index=range(data.shape[0]))), data.tocsc(), True)
        if isinstance(data, list) and data and isinstance(data[0], dict):
            data = pd.DataFrame(data)
        if not isinstance(data, np.ndarray | list | tuple):
            return cls(as_table(data, factors))
        data = _unmasked(data)
        try:
            array = np.asarray(data, dtype=None if isinstance(data, np.ndarray) else object)
            frame = pd.DataFrame(array, copy=False)
            if array.dtype.kind not in "fiub":  # pandas 2 would copy numbers.
                frame = frame.infer_objects()
        except ValueError as error:
            raise BayesiftError(f"X must be a table or a two-dimensional array: {error}") from error
        if array.dtype.names is None:
            frame.columns = pd.Index(_positions(frame.shape[1]))
        return cls(as_table(frame, factors), positional=array.dtype.names is None)

    @property
    def frame(self) -> pd.DataFrame:
        return self.table.frame

    @cached_property
    def column_types(self) -> dict[str, str]:
        """Each is "number", "factor" or "date"."""
        if self.sparse is not None:
            return dict.fromkeys(_positions(self.sparse.shape[1]), "number")
        types = [_TYPES.get(dtype.kind, "number") for dtype in self.frame.dtypes.tolist()]
        return dict(zip(self.frame.columns.tolist(), types, strict=True))

    def check(self, names: Collection[str]) -> None:
        """Raise the reader's complaint about any of these columns."""
        for name, fault in self.table.faults.items():
            if name in names:
                raise BayesiftError(fault)

    def column(self, name: str) -> Floats | Factor:
        if self.sparse is not None:
            return dense(self.block([name]))[:, 0]
        return values_of(self.frame[name])

    def block(self, names: Sequence[str]) -> Matrix:
        """Columns of numbers, without a copy where the storage allows."""
        places = self.places(names)
        if self.sparse is not None:
            return (
                self.sparse
                if places == list(range(len(self.column_types)))
                else self.sparse[:, places]
            )
        if not names:
            return np.empty((len(self.frame), 0))
        run = range(places[0], places[0] + len(places))
        part = self.frame.iloc[:, slice(run.start, run.stop) if places == list(run) else places]
        return part.to_numpy(dtype=np.result_type(*set(part.dtypes.tolist())))

    def places(self, names: Sequence[str]) -> list[int]:
        return [self._places[name] for name in names]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.column_types)}

    def complete(self, names: Sequence[str]) -> tuple[Bools, Counter[str]]:
        """The rows that have these columns and the arrays; and how many rows lack each."""
        self.check(set(names))
        gaps = self.gaps(names)
        gaps |= {str(s.name): s.isna().to_numpy() for s in self.arrays.values() if s.hasnans}
        lacking = reduce(np.logical_or, gaps.values(), np.zeros(len(self.frame), bool))
        return ~lacking, Counter({name: self.count(cells) for name, cells in gaps.items()})

    def gaps(self, names: Sequence[str]) -> dict[str, Bools]:
        """The missing cells of those columns that have any. Infinity is an error."""
        numbers = [name for name in names if self.column_types[name] == "number"]
        with np.errstate(all="ignore"):
            if self.sparse is not None or len(numbers) > len(self.frame) // 100:
                sums = np.asarray(self.block(numbers).sum(axis=0)).ravel()
            else:
                sums = np.array([self.frame[name].to_numpy().sum() for name in numbers])
        gaps = {
            n: self.frame[n].isna().to_numpy() for n in names if self.column_types[n] != "number"
        }
        for place in np.flatnonzero(~np.isfinite(sums)):
            values = np.asarray(self.column(numbers[place]))
            refuse(np.isinf(values), numbers[place], values, self.frame.index)
            gaps[numbers[place]] = np.isnan(values)
        return {name: missing for name, missing in gaps.items() if missing.any()}

    def take(self, rows: Bools, columns: Sequence[str] | None = None) -> "Source":
        """Naming the `columns` that are needed spares a copy of the others."""
        if rows.all():
            return self
        if columns is not None and self.sparse is None:
            few = replace(self.table, frame=self.frame[list(dict.fromkeys(columns))])
            return replace(self, table=few).take(rows)
        sparse = None if self.sparse is None else self.sparse[np.flatnonzero(rows)]
        arrays = {role: values[rows] for role, values in self.arrays.items()}
        table = replace(self.table, frame=self.frame[rows])
        frequencies = None if self.frequencies is None else self.frequencies[rows]
        return replace(self, table=table, sparse=sparse, arrays=arrays, frequencies=frequencies)

    def count(self, rows: Bools) -> int:
        """How many rows these stand for."""
        return int(rows.sum() if self.frequencies is None else self.frequencies @ rows)

    def slice(self, start: int, stop: int) -> "Source":
        """Some rows of a table, without a copy."""
        return replace(self, table=replace(self.table, frame=self.frame.iloc[start:stop]))

    def with_arrays(self, arrays: Mapping[str, Any]) -> "Source":
        if not arrays:
            return self
        return replace(self, arrays={role: self.beside(v, role) for role, v in arrays.items()})

    def beside(self, values: Any, role: str) -> pd.Series:
        """An outcome, weights or the like, given as an array with one value for each row."""
        index: Any = getattr(values, "index", None)
        if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
            values = values.iloc[:, 0]
        name = getattr(values, "name", None) or role
        if not isinstance(values, pd.Series | pd.Categorical):
            values = values if isinstance(values, list) else np.asarray(_unmasked(values))
            values = np.ravel(values) if np.shape(values)[1:] == (1,) else values
        if np.shape(values) != (len(self.frame),):
            raise BayesiftError(
                f"{role} needs one value for each of the {count(len(self.frame), 'row')}, but "
                f"has the shape {np.shape(values)}."
            )
        own = self.frame.index
        shuffled = isinstance(index, pd.Index) and not self.positional and not index.equals(own)
        if shuffled and own.isin(index).all():
            raise BayesiftError(
                f"{role} has the table's index in another order, so it is unclear which rows "
                f"belong together. Reindex it, or pass {role}.to_numpy() to go by position."
            )
        table = as_table(pd.Series(values).reset_index(drop=True).to_frame(str(name)))
        Source(table).check([str(name)])
        return table.frame.iloc[:, 0].set_axis(own)


def refuse(bad: Bools, name: str, values: Floats, index: pd.Index, need: str = "finite") -> None:
    """Name the first of the `bad` rows, if there is one."""
    if bad.any():
        first = int(np.argmax(bad))
        more = f" (and {count(int(bad.sum()) - 1, 'other row')})" if bad.sum() > 1 else ""
        raise BayesiftError(
            f"{name!r} is {values[first]:.10g} in the row at index {index[first]}{more}, but must "
            f"be {need}."
        )


def values_of(column: pd.Series) -> Floats | Factor:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return Factor(pd.Categorical(column))
    if column.dtype.kind == "M":
        return np.asarray((column.to_numpy() - np.datetime64("1970")) / np.timedelta64(1, "D"))
    return column.to_numpy(dtype=float)


def _unmasked(data: Any) -> Any:
    return np.ma.filled(data.astype(float), np.nan) if isinstance(data, np.ma.MaskedArray) else data


def _positions(size: int) -> list[str]:
    return [f"x{i}" for i in range(size)]
