"""The posterior of sums of coefficients, which is exact and needs no rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.design.levels.equations import sparse_rows
from bayesift.design.source import dense
from bayesift.fitting.records import FitRecord
from bayesift.posterior.effects import describe_effects

Sum = dict[int, float]
"""Weights on the columns of the terms."""


def describe_sums(
    fit: FitRecord, sums: Sequence[Sum], ends: Floats, conditional: bool = False
) -> pd.DataFrame:
    """On the scale of η. Each sum has a row, or one for each class but the first.

    `conditional` is given that it is not 0. It leaves out a background, except in the base model.
    """
    posterior, encoding = fit.posterior, fit.data.encoding
    first, width = int(encoding.intercept), encoding.predictors
    rows = [{(c + first) * width + k: w for c, w in s.items()} for s in sums for k in range(width)]
    picks = sparse_rows(
        np.array([w for row in rows for w in row.values()], dtype=float),
        np.array([c for row in rows for c in row], dtype=np.int64),
        np.cumsum([0, *map(len, rows)]),
        len(posterior.centre),
    )
    x, shift = dense(picks[:, posterior.used]), picks @ posterior.origin
    known = fit.coefficient_inclusion[first:]
    inclusion = np.repeat([known[list(s)].max(initial=0) for s in sums], width)
    if (several := np.array([len(row) != 1 for row in rows])).any():
        inclusion[several] = posterior.linear(x[several]).mass
    table = describe_effects(posterior, x, shift, ends, inclusion, conditional)
    if posterior.background is not None:
        pulled, mean, noise = posterior.background.linear(picks)
        base = {*(fit.data.layout.base - first).tolist()}
        is_whole = np.repeat([not conditional or base >= s.keys() for s in sums], width)
        whole = describe_effects(posterior, x + pulled, shift + mean, ends, noise=noise)
        table.loc[is_whole] = whole.loc[is_whole]
    return table
