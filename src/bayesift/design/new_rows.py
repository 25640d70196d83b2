"""Encode rows to predict as the fitted rows were, or say why they cannot be."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from bayesift.arrays import Bools, Floats
from bayesift.design.data import ModelData
from bayesift.design.encoding import Encoding
from bayesift.design.formula import parse_variable
from bayesift.design.gaps.codes import without_codes
from bayesift.design.outcome import Outcome
from bayesift.design.rows import Rows
from bayesift.design.source import Source, dense, refuse
from bayesift.errors import BayesiftError, count, listing
from bayesift.io import Table
from bayesift.io.columns import FittedColumns
from bayesift.io.table import matching_columns

_TYPES = {"number": "numbers", "factor": "text", "date": "dates"}


@dataclass(frozen=True)
class NewRows:
    rows: Rows  # those that have an offset, trials or whatever else is needed beside the terms
    complete: Bools
    index: pd.Index  # of all

    def among_all(self, values: Floats) -> Floats:
        """Put the complete rows' values in their places. The other rows get NaN."""
        full = np.full((len(self.complete), *values.shape[1:]), np.nan)
        full[self.complete] = values
        return full


def as_source(data: ModelData, new: Any) -> Source:
    """One row may come as a dict or a Series."""
    if isinstance(new, Source):
        return new
    if isinstance(new, pd.Series) and _is_row(new, data.encoding.columns()):
        new = pd.DataFrame([new.to_dict()], index=[0 if new.name is None else new.name])
    elif isinstance(new, Mapping):
        lengths = [len(value) for value in new.values() if np.ndim(value)]
        new = {k: v if np.ndim(v) else [v] * max(lengths, default=1) for k, v in new.items()}
    return Source.of(new, text_columns(data))


def _is_row(values: pd.Series, columns: list[str]) -> bool:
    """Or else it is the one column of a fit that has no other."""
    return len(columns) != 1 or (values.index.dtype.kind not in "iu" and columns[0] in values.index)


def text_columns(data: ModelData) -> FittedColumns:
    """The fit's factors, with their levels where those are known, and its dates that were text."""
    encoding = data.encoding
    text = [name for name, kind in encoding.column_types.items() if kind == "factor"]
    variables = (v for term in encoding.terms if not term.plain for v in term.variables)
    levels = {v.expression.columns[0]: v.levels for v in variables if v.levels}
    return FittedColumns({name: levels.get(name, ()) for name in text} | encoding.date_styles)


def encode_new(
    data: ModelData, new: Any, skip: Collection[str], given: Mapping[str, Any]
) -> NewRows:
    """`given` has the roles that are needed, each with a name, an array, a number or None."""
    if data.standardised:
        raise BayesiftError(
            "This fit knows only correlations. To predict, give Moments means and sds."
        )
    encoding, source = data.encoding, as_source(data, new)
    source = _by_position(source, encoding) if source.positional else source
    outcome = _outcome(data.outcome, source, given)
    needed = list(dict.fromkeys([*encoding.columns(skip), *outcome.columns()]))
    source = without_codes(_with_columns(source, needed, outcome), encoding.missing_codes)
    arrays = {role: given[role] for role in outcome.arrays}
    source = source.with_arrays(
        {role: np.full(len(source.frame), v) if np.isscalar(v) else v for role, v in arrays.items()}
    )
    source.check(set(needed))
    source.gaps(needed)  # Refuses infinity.
    complete, _ = source.complete(outcome.columns())
    usable, index = source.take(complete), source.frame.index
    if not complete.any():
        return NewRows(Rows.of(np.empty((0, len(encoding.labels))), index[:0]), complete, index)
    _check_types(source, encoding, needed)
    roles = {r: outcome.values(r, usable, encoding.evaluator) for r in given if outcome.has(r)}
    levels = encoding.level_matrix(usable, skip)
    rows = Rows.of(encoding.matrix(usable, skip), index[complete], 0, levels=levels, **roles)
    refuse(rows.weights <= 0, "weights", rows.weights, rows.index, "above 0")
    return NewRows(replace(rows, source=usable), complete, index)


def _outcome(fitted: Outcome, source: Source, given: Mapping[str, Any]) -> Outcome:
    """Where the new rows have each role: where the fitted rows had it, unless it is given."""
    sources, arrays = {}, []
    for role, value in given.items():
        own = fitted.sources.get(role, ())
        if role == "weights" and value is None:
            there = all(
                matching_columns(name, source.column_types) for name in fitted.columns(role)
            )
            own = own if there and fitted.weight_type == "precision" else ()
        elif value is None and role in fitted.arrays:
            raise BayesiftError(
                f"The fit was given {role} as an array, so new rows need {role}= too."
            )
        elif value is not None:
            # Beside an array, the fit may have had an offset in its formula. That one stays.
            own = own if role in fitted.arrays else ()
            if isinstance(value, str):
                own = (*own, parse_variable(value, list(source.column_types)))
            else:
                arrays.append(role)
        if own:
            sources[role] = own
    return replace(fitted, sources=sources, arrays=tuple(arrays))


def _by_position(source: Source, encoding: Encoding) -> Source:
    """An array has the columns of the array that was fitted, or else one for each term."""
    width, names = len(source.column_types), [term.name for term in encoding.terms]
    if width == encoding.array_width or list(source.column_types) == names:
        return source
    variables = (v for term in encoding.terms for v in term.variables)
    if width != len(names) or not {*names} >= {n for v in variables for n in v.expression.columns}:
        raise BayesiftError(
            f"The new rows are an array of {count(width, 'column')}, but the fit needs "
            f"{listing(names)}. Pass a table, or a two-dimensional array with just those columns."
        )
    frame = source.frame if source.sparse is None else pd.DataFrame(dense(source.sparse))
    renamed = dict(zip(source.column_types, names, strict=True))
    return _renamed(replace(source.table, frame=frame.set_axis(list(renamed), axis=1)), renamed)


def _with_columns(source: Source, names: list[str], outcome: Outcome) -> Source:
    """A name may have changed its letter case or padding since the fit."""
    renamed, missing = {}, [name for name in names if name not in source.column_types]
    spare = source.column_types.keys() - names
    for name in missing:
        if len(matches := matching_columns(name, spare)) != 1:
            near = get_close_matches(name, spare, n=1, cutoff=0.8)
            hint = f" Is {near[0]!r} meant for {name!r}?" if near else ""
            if name in outcome.columns("trials"):
                hint += " For probabilities, set trials to 1."
            raise BayesiftError(f"The new rows lack {listing(missing)}, which the fit needs.{hint}")
        renamed[matches[0]] = name
    return _renamed(source.table, renamed) if renamed else source


def _renamed(table: Table, names: dict[str, str]) -> Source:
    faults = {names.get(name, name): fault for name, fault in table.faults.items()}
    return Source(Table(table.frame.rename(columns=names), faults=faults))


def _check_types(source: Source, encoding: Encoding, names: list[str]) -> None:
    """A factor may arrive as numbers, which are then matched with its levels."""
    for name in names:
        was, now = encoding.column_types.get(name, "number"), source.column_types[name]
        if was not in (now, "factor") and (source.sparse is not None or source.frame[name].count()):
            raise BayesiftError(
                f"{name!r} held {_TYPES[was]} in the fit, but now holds {_TYPES[now]}."
            )
