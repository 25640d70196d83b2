"""Missing labels: some are an answer, such as "no garage", and others were not recorded."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.encoding import BLANK
from bayesift.design.formula import Factor
from bayesift.design.source import Source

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


def dealt(levels: Ints, order: Ints) -> Ints:
    """For factors without columns: each level takes its share of the rows that lack one.

    They are dealt evenly along this order of the rows, so they make no level differ from another.
    """
    levels = levels.copy(order="F")
    for codes in levels.T:
        blank, known = order[codes[order] < 0], np.sort(codes[codes >= 0])
        codes[blank] = known[((0.5 + _GOLDEN * np.arange(len(blank))) % 1 * len(known)).astype(int)]
    return levels


def _marks(column: Floats | Factor, blank: Bools, source: Source) -> bool:
    """Does it have one value in these rows, and in hardly any other?"""
    if isinstance(column, Factor):
        column = np.where(column.values.codes < 0, np.nan, column.values.codes)
    marked = column == np.sort(column[blank])[blank.sum() // 2]
    return source.count(marked & blank) >= _AGREEMENT * source.count(marked | blank)
