"""Terms that separate a binary or count outcome, so that the data set their effects no limit."""

import numpy as np
import pandas as pd

from bayesift.arrays import Bools, Floats, Ints, chunks_of
from bayesift.design.data import ModelData
from bayesift.design.encoding import Encoding
from bayesift.design.layout import lower_terms
from bayesift.design.source import Matrix, dense
from bayesift.errors import listing

_FEW_ROWS = 32


def separation_notes(
    data: ModelData, coefficients: Ints, *edges: Floats, at_all: bool = False
) -> list[str]:
    """An edge is 1 for a row whose outcome is as high as can be, -1 for as low, and otherwise 0.

    A term must separate at one edge, or `at_all`. Joint separation is not looked for.
    """
    each = [_separating(data, coefficients, edge) if edge.any() else set() for edge in edges]
    if not (found := set.intersection(*each) if at_all else set.union(*each)):
        return []
    names = listing(data.encoding.terms[int(t)].name for t in sorted(found))
    verb = "predicts" if len(found) == 1 else "each predict"
    return [
        f"Separation: {names} {verb} some outcomes perfectly. The data limit such an effect on one "
        "side only, so its size rests on the prior."
    ]


def _separating(data: ModelData, coefficients: Ints, edge: Floats) -> set[int]:
    encoding, X = data.encoding, data.require_rows().X
    columns = coefficients[coefficients >= encoding.intercept] - encoding.intercept
    owner = encoding.column_owners[columns]
    # A few rows acquit most columns.
    few = np.r_[np.flatnonzero(edge < 1)[:_FEW_ROWS], np.flatnonzero(edge > -1)[:_FEW_ROWS]]
    suspect = _has_threshold(X[few], columns, edge[few], encoding.intercept)
    found = {*owner[suspect][_has_threshold(X, columns[suspect], edge, encoding.intercept)]}
    lower = _lower_places(encoding)
    for t in np.intersect1d(owner, [*lower, *np.flatnonzero(np.diff(encoding.edges) > 1)]):
        own = columns[np.isin(owner, [t, *lower.get(t, ())])]
        if _has_pure_cell(X, own, edge, encoding.intercept):
            found.add(t)
    return found - {t for t in found if found.intersection(lower.get(t, ()))}  # Lower ones say it.


def _has_threshold(X: Matrix, columns: Ints, edge: Floats, intercept: bool) -> Bools:
    """Is there a value with only highest outcomes on one side of it, and lowest on the other?"""
    separates = []
    for some in chunks_of(columns, len(edge)):
        block = dense(X[:, some])
        low, high = block[edge < 1], block[edge > -1]
        if not intercept:  # The value can only be 0.
            low, high = np.pad(low, [(0, 1), (0, 0)]), np.pad(high, [(0, 1), (0, 0)])
        separates.append((low.max(0) <= high.min(0)) | (high.max(0) <= low.min(0)))
    return np.concatenate(separates)


def _has_pure_cell(X: Matrix, columns: Ints, edge: Floats, intercept: bool) -> bool:
    """Do the columns give each distinct row its own η, and one of those only an extreme outcome?"""
    weights = np.random.default_rng(0).random(len(columns))
    key = np.zeros(len(edge))
    for column, weight in zip(columns, weights, strict=True):
        key += weight * dense(X[:, [column]])[:, 0]
    cell, keys = pd.factorize(key)
    if len(keys) > len(columns) + intercept:
        return False
    return bool((np.abs(np.bincount(cell, edge)) == np.bincount(cell)).any())


def _lower_places(encoding: Encoding) -> dict[int, list[int]]:
    """For each interaction, the terms that it contains."""
    lower: dict[int, list[int]] = {}
    for term, name in lower_terms(encoding):
        lower.setdefault(encoding.places[term.name], []).append(encoding.places[name])
    return lower
