"""Tell a blank label that is an answer, such as "no garage", from one that was not recorded."""

from collections.abc import Iterable

import numpy as np

from bayesift.arrays import Bools, Floats
from bayesift.design.formula import Factor
from bayesift.design.source import Source

_LEAST_ROWS = 5
_AGREEMENT = 0.9  # of the rows in either set, the share that is in both
_MOST_COLUMNS = 1_000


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


def _marks(column: Floats | Factor, blank: Bools, source: Source) -> bool:
    """Does it have one value in these rows, and in hardly any other?"""
    if isinstance(column, Factor):
        column = np.where(column.values.codes < 0, np.nan, column.values.codes)
    marked = column == np.sort(column[blank])[blank.sum() // 2]
    return source.count(marked & blank) >= _AGREEMENT * source.count(marked | blank)
