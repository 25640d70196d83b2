"""Encode rows to predict as the fitted rows were, or say why they cannot be."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesift.arrays import Bools, Floats
from bayesift.design.source import Matrix, Source, dense, values_of
from bayesift.errors import BayesiftError, count, listing
from bayesift.posterior.mixture import Mixture
from bayesift.study import Study
from bayesift.tables import Table
from bayesift.tables.table import matching_columns

_USUAL = {"weights": 1.0, "offset": 0.0, "trials": 1.0}
_KINDS = {"number": "numbers", "factor": "text", "date": "dates"}


@dataclass(frozen=True)
class NewRows:
    index: pd.Index  # of all rows
    complete: Bools
    X: Matrix  # of the complete rows, as are the rest
    roles: dict[str, Floats]

    def centred(self, mixture: Mixture, intercept: bool, rows: slice) -> tuple[Floats, Floats]:
        """x over the mixture's `used` columns, and the part of η that is certain."""
        own = mixture.used - intercept
        part = self.X[rows]
        x = np.ones((part.shape[0], len(own)))
        x[:, own >= 0] = dense(part[:, own[own >= 0]])
        certain = x @ mixture.origin[mixture.used] + self.roles["offset"][rows]
        return x - mixture.centre[mixture.used], certain

    def spread(self, values: Floats) -> Floats:
        """Back among the incomplete rows, which get NaN."""
        full = np.full((len(self.complete), *values.shape[1:]), np.nan)
        full[self.complete] = values
        return full


def as_source(study: Study, new: Any) -> Source:
    """One row may come as a dict or a Series."""
    if isinstance(new, pd.Series) and {*study.encoding.columns()} & {*map(str, new.index)}:
        new = pd.DataFrame([new.to_dict()], index=[0 if new.name is None else new.name])
    elif isinstance(new, Mapping):
        lengths = [len(value) for value in new.values() if np.ndim(value)]
        new = {k: v if np.ndim(v) else [v] * max(lengths, default=1) for k, v in new.items()}
    return Source.of(new, text_columns(study))


def text_columns(study: Study) -> dict[str, tuple[str, ...]]:
    """The columns that were factors in the fit, with their levels."""
    parts = (part for term in study.encoding.terms for part in term.parts)
    return {p.expression.name: p.levels for p in parts if p.expression.code is None and p.levels}


def encode_new(study: Study, new: Any, skip: Collection[str], given: Mapping[str, Any]) -> NewRows:
    """`given` has the roles that are needed, each with a name, an array, a number or None."""
    if study.standardised:
        raise BayesiftError(
            "This fit knows only correlations. To predict, give Moments means and sds."
        )
    encoding, outcome, source = study.encoding, study.outcome, as_source(study, new)
    if source.positional:
        source = _by_position(
            source,
            [term.name for term in encoding.terms],
            all(t.plain or not t.parts for t in encoding.terms),
        )
    from_table = [role for role, value in given.items() if value is None and outcome.has(role)]
    if "weights" in from_table and not (
        outcome.columns("weights") and {*outcome.columns("weights")} <= source.kinds.keys()
    ):
        from_table.remove("weights")
    if lacking := [role for role in from_table if role in outcome.arrays]:
        raise BayesiftError(
            f"The fit was given {lacking[0]} as an array, so new rows need {lacking[0]}= too."
        )
    named = [value for value in given.values() if isinstance(value, str)]
    needed = [*encoding.columns(skip), *(c for role in from_table for c in outcome.columns(role))]
    source = _with_columns(source, [*needed, *named])
    source.check({*needed, *named})
    beside = {
        role: source.frame[value]
        if isinstance(value, str)
        else source.beside(
            np.full(len(source.frame), value) if np.ndim(value) == 0 else value, role
        )
        for role, value in given.items()
        if value is not None
    }
    gaps = [
        *source.gaps(list(dict.fromkeys(needed))).values(),
        *(s.isna().to_numpy() for s in beside.values()),
    ]
    complete = ~np.any([np.zeros(len(source.frame), bool), *gaps], axis=0)
    roles = {role: np.full(complete.sum(), usual) for role, usual in _USUAL.items()}
    if not complete.any():
        return NewRows(
            source.frame.index,
            complete,
            np.empty((0, len(encoding.labels))),
            {"y": np.empty(0), **roles},
        )
    for name in needed:
        was, now = encoding.kinds.get(name, "number"), source.kinds[name]
        if was != now and was != "factor":
            raise BayesiftError(
                f"{name!r} held {_KINDS[was]} in the fit, but now holds {_KINDS[now]}."
            )
    rows = source.take(complete)
    for role in [*from_table, *beside]:
        pieces = (
            [values_of(beside[role][complete])]
            if role in beside
            else outcome.compute(role, rows, encoding.evaluator)
        )
        if role == "offset" and role in beside and role in outcome.arrays:
            pieces += outcome.compute(role, rows, encoding.evaluator)
        roles[role] = outcome.numbers(role, pieces, rows)
    return NewRows(source.frame.index, complete, encoding.matrix(rows, skip), roles)


def _by_position(source: Source, names: list[str], plain: bool) -> Source:
    if list(source.kinds) == names or (not plain and {*names} <= source.kinds.keys()):
        return source
    if len(source.kinds) != len(names) or not plain or source.sparse is not None:
        raise BayesiftError(
            f"The new rows are an array of {count(len(source.kinds), 'column')}, but the fit needs "
            f"{listing(names)}. Pass a table, or a two-dimensional array with just those columns."
        )
    return Source(Table(source.frame.set_axis(names, axis=1)))


def _with_columns(source: Source, names: list[str]) -> Source:
    """A name may have changed its letter case or padding since the fit."""
    renamed = {}
    for name in (name for name in names if name not in source.kinds):
        matches = [match for match in matching_columns(name, source.kinds) if match not in names]
        if len(matches) != 1:
            missing = [name for name in dict.fromkeys(names) if name not in source.kinds]
            raise BayesiftError(f"The new rows lack {listing(missing)}, which the fit needs.")
        renamed[matches[0]] = name
    if not renamed:
        return source
    faults = {renamed.get(name, name): fault for name, fault in source.table.faults.items()}
    return Source(Table(source.frame.rename(columns=renamed), faults=faults))
