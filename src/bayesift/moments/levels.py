"""Give the factors of two sets of rows the levels that all the rows together would have had.

The order of levels can come from a column's type, from sorting, or from the formula. So each factor
keeps one row of its columns for each level, and the formula is run on those.
"""

from typing import Any

import pandas as pd

from bayesift.design.encoding import Evaluator
from bayesift.design.formula import Expression, Factor, label
from bayesift.design.source import Source
from bayesift.io import Table, level_key
from bayesift.io.rules import sort_levels


def factor_of(expression: Expression, rows: pd.DataFrame) -> Factor:
    factor = Evaluator()(expression, Source(Table(rows)))
    assert isinstance(factor, Factor)
    return factor


def row_for_each_level(expression: Expression, rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.drop_duplicates()
    repeated = pd.Series(factor_of(expression, rows).values).duplicated().to_numpy()
    return rows[~repeated]


def stacked(first: pd.DataFrame, second: pd.DataFrame, match_case: bool) -> pd.DataFrame:
    both = pd.concat([first, second], ignore_index=True)
    for name in first.select_dtypes("category"):
        if not isinstance(both[name].dtype, pd.CategoricalDtype):
            known = (list(rows[name].cat.categories) for rows in (first, second))
            both[name] = _as_one_factor(both[name], *known, match_case=match_case)
    return both


def _as_one_factor(values: "pd.Series[Any]", *known: list[Any], match_case: bool) -> Any:
    levels = [level for own in known for level in own]
    longest = max(known, key=len)
    if set(longest) == set(levels):
        return pd.Categorical(values, longest)
    case_matters = match_case or any(len(set(map(level_key, own))) < len(own) for own in known)
    key = label if case_matters else level_key
    spelling = {key(level): level for level in reversed(levels)}
    named = {label(level): level for level in spelling.values()}
    order = [named[name] for name in sort_levels(named)]
    return pd.Categorical([spelling[key(value)] for value in values], order)
