"""Fit a file: read it whole, or stream it if it is large."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TypeVar

from bayesift.cli.flags import pop_reading, split_lists
from bayesift.design.spec import COMPANIONS
from bayesift.errors import BayesiftError, NeedsRows
from bayesift.fitting.robust import check_errors
from bayesift.io import Table, read_chunks, read_table
from bayesift.io.limits import memory
from bayesift.moments import Moments
from bayesift.priors import as_model_prior, as_prior

Result = TypeVar("Result")

LARGE = 100_000_000  # bytes
_FIRST_ROWS = 10_000
_ROOM = 20  # times a file's size, to read it and impute its gaps
_OF_THE_PASS = ("weights", "weight_type", "offset", "drop")


def fit_file(
    fit: Callable[..., Result],
    file: str,
    target: Annotated[str | None, "The outcome's column. Every other column is a term."] = None,
    formula: Annotated[str | None, 'In place of --target, as in R: "y ~ a + log(b) + c*d".'] = None,
    stream: Annotated[
        bool | None,
        "Whether to read the rows in one pass and keep none. By default a large CSV or Parquet "
        "file is streamed if the model allows.",
    ] = None,
    **flags: Any,
) -> Result:
    if (target is None) == (formula is None):
        raise BayesiftError('Name the outcome with either --target y or --formula "y ~ a + b".')
    reading = pop_reading(flags)
    for name, check in {
        "prior": as_prior,
        "model_prior": as_model_prior,
        "errors": check_errors,
    }.items():
        if name in flags:
            check(flags[name])  # A slip should not wait for a large file to be read.

    def whole(table: Table) -> Result:
        data = (table, target) if formula is None else (formula, table)
        return fit(*data, **split_lists(flags, table.frame.columns))

    def streamed(columns: Collection[str], first: Table | None = None) -> Result:
        options = split_lists(flags, columns)
        rows = {name: options.pop(name) for name in _OF_THE_PASS if name in flags}
        for role in options.keys() & {*COMPANIONS, "treatment"}:
            raise NeedsRows(f"A fit with --{role} cannot be streamed.")
        keep = list(chain(options.get("always", ()), *options.get("groups", {}).values()))
        family = options.get("family")
        given: Any = dict(formula=formula, keep=keep, family=family, reading=reading, **rows)
        if first is None:
            return fit(Moments.from_table(file, target, **given), **options)
        # A file that starts as binary, or has gaps, is read whole, which is never wrong.
        imputes = options.get("incomplete") != "drop" and path.stat().st_size < memory() / _ROOM
        for table in first, file:
            moments = Moments.from_table(table, target, **given)
            if imputes and moments.n_incomplete:
                raise NeedsRows("Moments cannot impute.")
        return fit(moments, **options)

    path = Path(file).expanduser()
    is_file = file != "-" and os.path.isfile(path)
    if stream and not is_file:
        return streamed(())
    if stream or (stream is None and is_file and path.stat().st_size > LARGE):
        first = next(read_chunks(file, reading, rows=_FIRST_ROWS))
        if stream:
            return streamed(first.frame.columns)
        # A wide table, or a format that has no chunks, is all there already.
        if len(first.frame) > _FIRST_ROWS:
            return whole(first)
        if len(first.frame) == _FIRST_ROWS:
            with suppress(NeedsRows):
                return streamed(first.frame.columns, first)
        del first
    return whole(read_table(file, reading))
