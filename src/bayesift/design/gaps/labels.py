"""Missing labels: some are an answer, such as "no garage", and others were not recorded."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.encoding import BLANK
from bayesift.design.formula import Factor
from bayesift.design.source import Matrix, Source, dense

_LEAST_ROWS = 5
_AGREEMENT = 0.9  # of the rows in either set, the share that is in both
_MOST_COLUMNS = 1_000
_GOLDEN = (5**0.5 - 1) / 2


def is_an_answer(factor: Factor, source: Source, others: Iterable[str]) -> bool:
    """It is if most rows are blank, if there is one label only, or if another column marks them.

    Otherwise a level of its own would be unsafe: whatever makes cells go missing, the outcome
    included, would pass for an effect of the factor.
    """
    blank = factor.values.codes < 0
    if 2 * source.count(blank) > source.count(blank | True) or len(factor.levels) == 1:
        return True
    if source.count(blank) < _LEAST_ROWS:
        return False
    columns = (source.column(name) for name in list(others)[:_MOST_COLUMNS])
    return any(_marks(column, blank, source) for column in columns)


def with_blank_level(factor: Factor) -> Factor:
    values = factor.values.remove_unused_categories()
    labels = list(dict.fromkeys([*factor.levels, BLANK]))
    codes = np.where(values.codes < 0, labels.index(BLANK), values.codes)
    return factor._replace(values=pd.Categorical.from_codes(codes, pd.Index(labels)))


def dealt(levels: Ints, order: Ints, X: Matrix) -> Ints:
    """For factors without columns: each level takes its share of the rows that lack one.

    They are dealt evenly along this order of the rows, so they make no level differ from another.
    A row goes only to levels that agree with it in the columns that are constant within levels.
    Otherwise those would seem to vary there, and be credited with the levels' effects.
    """
    levels = levels.copy(order="F")
    for codes in (codes for codes in levels.T if (codes < 0).any()):
        kinds, known = _kinds(codes, X), codes >= 0
        blank = order[~known[order]]
        pool = np.lexsort((codes, kinds))
        pool = pool[known[pool]]
        first, last = (
            np.searchsorted(kinds[pool], kinds[blank], side) for side in ("left", "right")
        )
        sizes = np.where(last > first, last - first, len(pool))
        steps = (0.5 + _GOLDEN * np.arange(len(blank))) % 1
        codes[blank] = codes[pool[first * (last > first) + (steps * sizes).astype(int)]]
    return levels


def _kinds(codes: Ints, X: Matrix) -> Ints:
    """A code for each row's values in the columns that are constant within the known levels."""
    known = np.flatnonzero(codes >= 0)
    own = dense(X[:, constant_within(codes[known], X[known])])
    return np.ravel(np.unique(own, axis=0, return_inverse=True)[1])


def constant_within(codes: Ints, X: Matrix) -> Bools:
    """By column: has it one value in each group?"""
    _, first, place = np.unique(codes, return_index=True, return_inverse=True)
    return np.ravel((X[first[place]] != X).sum(axis=0) == 0)


def _marks(column: Floats | Factor, blank: Bools, source: Source) -> bool:
    """Does it have one value in these rows, and in hardly any other?"""
    if isinstance(column, Factor):
        column = np.where(column.values.codes < 0, np.nan, column.values.codes)
    marked = column == np.sort(column[blank])[blank.sum() // 2]
    return source.count(marked & blank) >= _AGREEMENT * source.count(marked | blank)
