"""Fit a file: read it whole, or stream it if it is large."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from bayesift.cli.options import Model, Reader, split
from bayesift.errors import BayesiftError

if TYPE_CHECKING:
    from bayesift.io import Table

Result = TypeVar("Result")

LARGE = 100_000_000  # bytes
_FIRST_ROWS = 10_000


def fit_file(
    verb: Callable[..., Result],
    file: str,
    model: Model,
    reader: Reader,
    groups: Mapping[str, list[str]] | None = None,
) -> Result:
    if (model.target is None) == (model.formula is None):
        raise BayesiftError('Name the outcome with either --target y or --formula "y ~ a + b".')
    from bayesift.io import read_chunks, read_table
    from bayesift.moments import Moments, NeedsRows

    reading, grouping = reader.reading(), {"groups": groups} if groups else {}
    roles = {"weights": model.weights, "offset": model.offset}

    def whole(table: "Table") -> Result:
        columns = table.frame.columns
        data = (table, model.target) if model.formula is None else (model.formula, table)
        drop, always = split(model.drop, columns), split(model.always, columns)
        return verb(
            *data,
            drop=drop,
            always=always,
            family=model.family,
            trials=model.trials,
            **roles,
            **grouping,
        )

    def streamed(columns: Any) -> Result:
        if model.trials is not None:
            raise NeedsRows("An outcome with trials cannot be streamed.")
        always = split(model.always, columns)
        moments = Moments.from_table(
            file,
            model.target,
            formula=model.formula,
            drop=split(model.drop, columns),
            keep=[*always, *(term for terms in (groups or {}).values() for term in terms)],
            family=model.family,
            reading=reading,
            **roles,
        )
        return verb(moments, always=always, family=model.family, **grouping)

    path = Path(file).expanduser()
    is_file = file != "-" and os.path.isfile(path)
    if model.stream and not is_file:
        return streamed(())
    if model.stream or (model.stream is None and is_file and path.stat().st_size > LARGE):
        first = next(read_chunks(file, reading, rows=_FIRST_ROWS))
        if model.stream:
            return streamed(first.frame.columns)
        # A wide table, or a format that has no chunks, is all there already.
        if len(first.frame) > _FIRST_ROWS:
            return whole(first)
        if len(first.frame) == _FIRST_ROWS:
            with suppress(NeedsRows):
                return streamed(first.frame.columns)
        del first
    return whole(read_table(file, reading))
