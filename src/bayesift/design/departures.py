"""How far new rows depart from what held in all the fitted ones."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.data import ModelData
from bayesift.design.encoding import unseen_codes
from bayesift.design.rows import Rows
from bayesift.design.source import dense
from bayesift.errors import BayesiftError

_ROUNDING = 1e-6


class Held(NamedTuple):
    """Some of the `Dependences`."""

    columns: Ints  # the coefficients of the dependences, and then the constants
    centre: Floats
    null: Floats  # in the columns' own units
    labels: list[int]  # the terms that are factors of one level


class Departures:
    """The rows need not have the terms that were left out. What they lack is no departure."""

    def __init__(self, data: ModelData, rows: Rows, held: Held, unused: frozenset[str]) -> None:
        columns, self.centre, self.null, labels = held
        encoding, source = data.encoding, rows.source
        assert source is not None
        self.data, self.rows, self.columns = data, rows, columns
        owners = encoding.owners(columns)
        given = {
            term.name
            for term in (encoding.terms[t] for t in {*owners.tolist(), *labels})
            if all(n in source.column_types for v in term.variables for n in v.expression.columns)
        }
        self.is_known = np.array([encoding.terms[t].name not in unused for t in owners], dtype=bool)
        self.X = rows.X[:, columns - encoding.intercept]
        is_given = np.array([encoding.terms[t].name in given for t in owners], dtype=bool)
        if (more := is_given & ~self.is_known).any():
            names = {encoding.terms[t].name for t in owners[more]}
            with suppress(BayesiftError, TypeError, ValueError):  # They may hold anything.
                X = encoding.matrix(source, {term.name for term in encoding.terms} - names)
                self.X = self.X + X[:, columns - encoding.intercept].astype(float)
                self.is_known |= more
        self.labels = np.zeros((len(rows), len(labels)))
        for place, term in enumerate(encoding.terms[t] for t in labels):
            if term.name in given:
                [factor] = term.variables
                with suppress(BayesiftError):
                    value = encoding.evaluator(factor.expression, source)
                    self.labels[:, place] = unseen_codes(factor, value)

    def of(self, some: slice) -> Floats:
        """From each dependence, each constant and each label; NaN where it is unknown."""
        centre, null = self.centre, self.null
        X = np.where(self.is_known, dense(self.X[some]), np.nan) - centre
        tied, constant = np.split(X, [len(null)], axis=1)
        tied -= self._held_by_levels(some, self.columns[: len(null)], centre[: len(null)])
        is_unknown = ~np.isfinite(tied)
        along = np.where(is_unknown @ (null != 0), np.nan, np.where(is_unknown, 0, tied) @ null)
        along[np.abs(along) < _ROUNDING] = 0
        constant[np.abs(constant) <= _ROUNDING * np.abs(centre[len(null) :]) + 1e-12] = 0
        return np.hstack([along, constant, self.labels[some]])

    def _held_by_levels(self, some: slice, columns: Ints, centre: Floats) -> Floats | float:
        """A new level has its own doubt, so nothing is asked of it."""
        levels, codes = self.data.levels, self.rows.levels
        if levels is None or codes is None or not self.data.absorbed:
            return 0.0
        slopes = levels.of_rows(codes[some]).known @ levels.slopes[:, np.r_[0, columns]]
        is_new = (codes[some][:, levels.is_absorbed] < -1).any(axis=1, keepdims=True)
        return np.where(is_new, np.nan, slopes[:, 1:] - slopes[:, :1] * centre)
