"""Slow drift in the residuals, which columns that wander would pass for effects of their own.

Noise hides it from a test of neighbours, as a binary outcome does. So do the columns themselves,
for the fit has already given them much of it. They show more plainly that the rows are a series.
"""

import numpy as np
import pandas as pd
from scipy.special import fdtrc, ndtr

from bayesift.arrays import Floats, Ints
from bayesift.design.source import Source
from bayesift.fitting.independence.residuals import LEAST_EFFECT, LEVEL, MOST_COLUMNS, QuickFit

_DRIFT_LEVEL = 0.1  # It is asked only of a series, where a miss costs more than a false alarm.
_STRETCHES = 5, 15, 45  # of the tests
LEAST_STRETCHES = 10  # that serve as clusters
_UNRELATED = 0.1  # the correlation of neighbouring stretches
_LASTING = 0.7  # the correlation of neighbouring fitted values
_REGULAR = 0.8  # the share of a column's runs that have one length
_LEAST_RUNS, _LONG_RUN = 4, 3  # their number, and the mean length of irregular ones that count
_LAG, _MOST_STEP = 5, 0.75  # the step to the next row, over that to the fifth
_LEAST_MOVES = 0.2  # the share of the steps that go up, and of those that go down


def stretches(rows: int, count: int) -> Ints:
    return np.arange(rows) * count // rows


def stretch_count(residuals: Floats, rows: int) -> int:
    """Few, so that they outlast the drift; twice as many if even shorter ones are unrelated."""
    count = max(round(rows ** (1 / 3)), LEAST_STRETCHES)
    totals = np.bincount(stretches(len(residuals), 4 * count), residuals)
    is_brief = totals[1:] @ totals[:-1] < _UNRELATED * (totals @ totals)
    return 2 * count if is_brief and rows >= 8 * count else count


def has_wandering_column(source: Source, places: Ints, outcomes: list[str]) -> bool:
    """One that goes up and down by small steps. Sorting leaves a rise, or noise about a curve."""
    types = list(source.column_types.items())[:MOST_COLUMNS]
    names = [name for name, kind in types if kind == "number" and name not in outcomes]
    if source.sparse is not None or not names:
        return False
    values = source.frame.take(places).take(source.places(names), axis=1).to_numpy(float)
    near, far = _steps(values, 1), _steps(values, _LAG)
    turns = np.minimum((near > 0).mean(axis=0), (near < 0).mean(axis=0)) > _LEAST_MOVES
    wanders = turns & (np.abs(near).mean(axis=0) < _MOST_STEP * np.abs(far).mean(axis=0))
    if not wanders.any():
        return False
    ranks = pd.DataFrame(values[:, wanders]).rank()
    scores = ((ranks - ranks.mean()) / ranks.std()).fillna(0).to_numpy()
    z = (scores[1:] * scores[:-1]).sum(axis=0) / np.sqrt(ranks.count().to_numpy())
    return bool(ndtr(-z.max()) < LEVEL / len(names))


def is_lasting(signal: Floats) -> bool:
    """Do the fitted values follow one another more closely than sorting would make them?"""
    return bool(signal[1:] @ signal[:-1] > _LASTING * (signal @ signal))


def is_designed(source: Source, places: Ints, outcomes: list[str]) -> bool:
    """Of the columns that come in runs, do most have runs of one length?

    The cells of an experiment look like a series. A series may have its seasons among the others.
    """
    regular = irregular = 0
    for name, column in source.frame.iloc[places, :MOST_COLUMNS].items():
        runs = np.diff(np.flatnonzero(np.diff(pd.factorize(column)[0], prepend=-2, append=-2)))
        if name in outcomes or len(runs) < _LEAST_RUNS:
            continue
        if np.bincount(runs, minlength=3)[2:].max() >= _REGULAR * len(runs):
            regular += 1
        elif runs.mean() >= _LONG_RUN:
            irregular += 1
    return regular > irregular


def _steps(values: Floats, lag: int) -> Floats:
    with np.errstate(invalid="ignore"):
        steps = values[lag:] - values[:-lag]
    return np.where(np.isfinite(steps), steps, 0)


def drifts(fit: QuickFit) -> bool:
    """By F tests of a mean for each stretch of the rows, at a few lengths."""
    table = np.vstack([fit.design, fit.residuals])
    total, df = _rss_within(table, 1), len(fit.residuals) - len(fit.design)
    for count in (count for count in _STRETCHES if 3 * count <= df):
        left = _rss_within(table, count)
        ratio = (total - left) / (count - 1) / (left / (df - count))
        if ratio > LEAST_EFFECT and fdtrc(count - 1, df - count, ratio) < _DRIFT_LEVEL:
            return True
    return False


def _rss_within(table: Floats, count: int) -> float:
    """Of the last row of the table on the others, about the means of the stretches."""
    codes = stretches(table.shape[1], count)
    sizes = np.bincount(codes)
    means = np.add.reduceat(table, np.cumsum(sizes) - sizes, axis=1) / sizes
    within = table - means[:, codes]
    gram = within @ within.T
    slopes = np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1], rcond=1e-12)[0]
    return max(float(gram[-1, -1] - slopes @ gram[:-1, -1]), 1e-12)
