"""Apply a predictive distribution to any number of rows, and label the results."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.design.new_rows import NewRows
from bayesift.design.rows import Rows
from bayesift.errors import BayesiftError, choose, count, warn
from bayesift.fitting.records import FitRecord
from bayesift.io.limits import check_fits
from bayesift.parallel import Workers
from bayesift.posterior.effects import COLUMNS, tails
from bayesift.posterior.predictive import Predictive
from bayesift.summaries.ceiling import Held
from bayesift.summaries.undetermined import widened

_MOST_TIMES = 10_000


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


def held(fit: FitRecord, predictive: Predictive, rows: Rows) -> Held:
    if predictive.is_linear or fit.ceiling is None:
        return Held(rows)
    return Held.of(fit, rows, in_blocks(fit, rows, fit.log_means))


def held_means(fit: FitRecord, predictive: Predictive, own: Held) -> Floats:
    return np.minimum(in_blocks(fit, own.rows, predictive.mean), own.most)


def log_scores(fit: FitRecord, rows: Rows) -> Floats:
    rows = held(fit, fit.predictive, widened(fit, rows)).rows
    return in_blocks(fit, rows, fit.predictive.log_score)


def means(fit: FitRecord, predictive: Predictive, new: NewRows, name: str) -> Any:
    """A Series, or for classes a DataFrame."""
    widened(fit, new.rows)  # for its warning
    (own := held(fit, predictive, new.rows)).warn()
    values = held_means(fit, predictive, own)
    if (classes := class_index(fit)) is None:
        return pd.Series(new.among_all(values), index=new.index, name=name)
    return pd.DataFrame(new.among_all(values.reshape(-1, len(classes))), new.index, classes)


def is_noisy(fit: FitRecord, kind: str | None) -> bool:
    """Is the interval one for a new outcome, and not for its mean?"""
    has_noise = fit.predictive.has_noise
    if kind is None:
        return has_noise and fit.event is None
    if (noisy := choose(kind, {"mean": False, "observation": True}, "kind")) and not has_noise:
        raise BayesiftError(f"The {fit.family.name} family has intervals only of kind='mean'.")
    return noisy


def intervals(
    fit: FitRecord, predictive: Predictive, new: NewRows, ends: Floats, noisy: bool
) -> pd.DataFrame:
    (own := held(fit, predictive, new.rows)).warn()
    rows = widened(fit, own.rows)
    table = in_blocks(fit, rows, partial(predictive.interval, tails=ends, noisy=noisy))
    if rows is not own.rows:  # A wide prior on a log rate would inflate its mean.
        table[..., 0] = in_blocks(fit, own.rows, predictive.mean)
    if len(rows) and np.ndim(own.most):
        table[:, :2] /= np.maximum(table[:, 0] / own.most, 1)[:, None]
    return _labelled(new, table, class_index(fit))


def survival(fit: FitRecord, new: NewRows, times: Any, level: float | None) -> pd.DataFrame:
    try:
        index = pd.Index(np.atleast_1d(times), name="time")
        values = index.to_numpy(dtype=float)
    except (TypeError, ValueError):
        values = np.full(1, np.nan)
    if not (0 < len(values) <= _MOST_TIMES and (values >= 0).all()):
        raise BayesiftError(f"times must be from 1 to {_MOST_TIMES:,} numbers, each 0 or more.")
    check_fits(32 * len(new.index) * len(values), "The curves", "Ask for fewer rows or times.")
    ends = np.empty(0) if level is None else tails(level)
    rows, curves = widened(fit, new.rows), partial(fit.predictive.survival, times=values)
    table = in_blocks(fit, rows, partial(curves, tails=ends)).reshape(
        -1, len(values), 2 + len(ends)
    )
    if late := int(np.isnan(table[:, :, 0]).any(axis=0).sum()):
        warn(f"There is no survival at {count(late, 'time')}: no fitted row was followed so long.")
    if level is None:
        return pd.DataFrame(new.among_all(table[:, :, 0]), new.index, index)
    return _labelled(new, table, index).drop(columns="sd")


def class_index(fit: FitRecord) -> pd.Index | None:
    outcome = fit.data.outcome
    return pd.Index(outcome.levels or (), name=outcome.name) if fit.predictive.has_classes else None


def _labelled(new: NewRows, table: Floats, within: pd.Index | None) -> pd.DataFrame:
    """With several lines for each row, if there is an index `within` them."""
    if within is None:
        return pd.DataFrame(new.among_all(table.reshape(-1, 4)), new.index, COLUMNS)
    table = new.among_all(table.reshape(-1, len(within), 4)).reshape(-1, 4)
    outer = new.index.repeat(len(within))
    levels = [*map(outer.get_level_values, range(outer.nlevels))]
    inner = within[np.tile(np.arange(len(within)), len(new.index))]
    return pd.DataFrame(table, pd.MultiIndex.from_arrays([*levels, inner]), COLUMNS)
