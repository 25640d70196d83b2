"""Give the data the clusters or times that were found, as a caller would have."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesift.arrays import Ints
from bayesift.design.data import ModelData
from bayesift.design.encoding import BLANK
from bayesift.design.formula import Expression
from bayesift.design.rows import Rows
from bayesift.design.source import Source
from bayesift.errors import quietly
from bayesift.fitting.independence.drift import LEAST_STRETCHES, stretches

_IN_SEQUENCE = 0.95  # the correlation of a row's place with the middle of its level
_TAKEN_AS_CLUSTERS = (
    "The residuals seem to drift from row to row, so stretches of rows are taken as clusters. "
    "If their order means nothing, set errors='robust'."
)
_TAKEN_AS_TIME = (
    "Neighbouring rows have similar residuals, so their order is taken as time. If it is not, set "
    "errors='robust'."
)


def found_arrays(prepared: ModelData, fitted: ModelData) -> "dict[str, pd.Series[Any]]":
    """By role, the clusters or times that the fit has found, as a caller would give them."""
    source, outcome = prepared.require_rows().source, fitted.outcome
    assert source is not None
    if outcome.has("cluster") and not prepared.outcome.has("cluster"):
        if names := outcome.columns("cluster"):
            return {"cluster": _cluster_labels(source, *names)}
        return {"cluster": _stretch_labels(fitted.require_rows())}
    if outcome.has("time") and not prepared.outcome.has("time"):
        return {"time": pd.Series(fitted.require_rows().time, source.frame.index, name="time")}
    return {}


def _cluster_labels(source: Source, name: str) -> "pd.Series[Any]":
    """A row without a label is a cluster of its own."""
    if not (blank := (labels := source.frame[name]).isna()).any():
        return labels
    return (f"{name} " + labels.astype(str)).mask(blank, f"{BLANK} " + blank.cumsum().astype(str))


def _stretch_labels(rows: Rows) -> "pd.Series[Any]":
    assert rows.cluster is not None
    ends = pd.Series(rows.index.to_flat_index()).groupby(rows.cluster).agg(["first", "last"])
    labels = [f"{code + 1}: rows {first} to {last}" for code, first, last in ends.itertuples()]
    return pd.Series(pd.Categorical.from_codes(rows.cluster, pd.Index(labels)), rows.index)


def with_clusters(data: ModelData, name: str) -> ModelData:
    """As if cluster= had named it, but it stays among the terms."""
    rows = data.require_rows()
    assert rows.source is not None
    sources = {**data.outcome.sources, "cluster": (Expression.column(name),)}
    note = f"Rows with the same {name!r} have similar residuals, so they are taken as clusters."
    data = replace(data, outcome=replace(data.outcome, sources=sources), notes=(*data.notes, note))
    codes, _ = pd.factorize(_cluster_labels(rows.source, name), sort=True)
    return replace(data, rows=replace(rows, cluster=codes))


def in_row_order(data: ModelData, prepare: Callable[[Source], ModelData] | None) -> ModelData:
    """As if time= had numbered the rows. Gaps are filled anew, from the neighbours too."""
    rows = data.require_rows()
    time, source = np.arange(len(rows), dtype=float), rows.source
    assert source is not None
    notes = (*data.notes, _TAKEN_AS_TIME)
    if data.imputed and prepare is not None:
        arrays = {**source.arrays, "time": pd.Series(time, source.frame.index)}
        with quietly():
            timed = prepare(replace(source, arrays=arrays))
        return replace(timed, notes=notes, fingerprint=data.fingerprint)
    outcome = replace(data.outcome, arrays=(*data.outcome.arrays, "time"))
    return replace(data, rows=replace(rows, time=time), outcome=outcome, notes=notes)


def in_stretches(data: ModelData, count: int) -> ModelData:
    """As if cluster= had cut the rows into about this many stretches."""
    rows = data.require_rows()
    blocks = _blocks(rows)
    codes = stretches(blocks.max() + 1, min(count, blocks.max() + 1))[blocks]
    outcome = replace(data.outcome, arrays=(*data.outcome.arrays, "cluster"))
    notes = (*data.notes, _TAKEN_AS_CLUSTERS)
    return replace(data, rows=replace(rows, cluster=codes), outcome=outcome, notes=notes)


def _blocks(rows: Rows) -> Ints:
    """The rows, or a factor's levels if they follow one another, but for some stray rows.

    Levels that straddled the stretches would seem to explain the drift within them.
    """
    places = pd.Series(np.arange(len(rows)))
    blocks = [places.to_numpy()]
    for codes in () if rows.levels is None else rows.levels.T:
        middles = places.groupby(codes).transform("median")
        if middles.nunique() >= LEAST_STRETCHES and middles.corr(places) > _IN_SEQUENCE:
            blocks.append(pd.factorize(middles, sort=True)[0])
    return min(blocks, key=np.max)
