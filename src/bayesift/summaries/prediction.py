"""Apply a predictive distribution to any number of rows."""

from collections.abc import Callable

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.rows import Rows
from bayesift.fitting.records import FitRecord
from bayesift.parallel import Workers


def in_blocks(fit: FitRecord, rows: Rows, method: Callable[[Rows], Floats]) -> Floats:
    """`method` is one of `fit.predictive`'s."""
    step = fit.predictive.rows_at_once

    def predict(_: None, start: int) -> Floats:
        block = fit.filled(rows[start : start + step])
        return method(fit.predictive.with_precisions(fit.centred(block), block))

    if not len(rows):
        return np.empty(0)
    # The first block runs here: it may compile, and it fills the caches that the rest share.
    parts = [predict(None, 0)]
    if later := range(step, len(rows), step):
        parts += Workers(fit.threads).map(predict, None, later)
    return np.concatenate(parts)
