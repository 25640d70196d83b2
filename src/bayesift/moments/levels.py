"""Give the factors of two sets of rows the levels that all the rows together would have had.

The order of levels can come from a column's type, from sorting, or from the formula. So each factor
keeps a specimen, one row of its columns for each level, and the formula is run on that.
"""

from typing import Any

import numpy as np
import pandas as pd

from bayesift.design.encoding import Evaluator, Part
from bayesift.design.formula import Expression, Factor, label
from bayesift.design.source import Source
from bayesift.io import Table, level_key
from bayesift.io.rules import sort_levels


def specimen_of(part: Part, frame: pd.DataFrame, usable: pd.Index) -> pd.DataFrame:
    rows = frame[list(part.expression.columns)]
    rows = rows if len(usable) == len(rows) else rows[rows.index.isin(usable)]
    rows = rows.drop_duplicates().dropna()
    values, used = _factor(part.expression, rows).values, {*(part.levels or ())}
    first = np.flatnonzero(~pd.Series(values).duplicated()).tolist()
    return rows.iloc[[row for row in first if label(values[row]) in used]].reset_index(drop=True)


def part_of(expression: Expression, specimen: pd.DataFrame) -> Part:
    factor = _factor(expression, specimen)
    levels = tuple(map(label, factor.values.remove_unused_categories().categories))
    return Part(expression, levels, coding="sum" if factor.sum_to_zero else "treatment")


def check_reference(expression: Expression, specimen: pd.DataFrame) -> None:
    _factor(expression, specimen).check(expression.name)


def _factor(expression: Expression, rows: pd.DataFrame) -> Factor:
    factor = Evaluator()(expression, Source(Table(rows)))
    assert isinstance(factor, Factor)
    return factor


def joined(
    expression: Expression, first: pd.DataFrame, second: pd.DataFrame, match_case: bool
) -> pd.DataFrame:
    """The specimen of both sets of rows."""
    both = pd.concat([first, second], ignore_index=True)
    for name in first.select_dtypes("category"):
        if not isinstance(both[name].dtype, pd.CategoricalDtype):
            known = (list(own[name].cat.categories) for own in (first, second))
            both[name] = _united(both[name], *known, match_case=match_case)
    repeated = pd.Series(_factor(expression, both).values).duplicated()
    return both[~repeated].reset_index(drop=True)


def _united(values: "pd.Series[Any]", *known: list[Any], match_case: bool) -> Any:
    levels = [level for own in known for level in own]
    if (longest := max(known, key=len)) and {*longest} == {*levels}:
        return pd.Categorical(values, longest)
    apart = match_case or any(len({*map(level_key, own)}) < len(own) for own in known)
    key = label if apart else level_key
    spelling = {key(level): level for level in reversed(levels)}
    named = {label(level): level for level in spelling.values()}
    order = [named[name] for name in sort_levels(named)]
    return pd.Categorical([spelling[key(value)] for value in values], order)
