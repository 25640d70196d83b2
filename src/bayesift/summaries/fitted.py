"""The fitted rows beside what the fit predicts for them. That flatters it, but needs no refit."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.design.rows import Rows
from bayesift.errors import BayesiftError
from bayesift.fitting.records import FitRecord
from bayesift.summaries.prediction import in_blocks
from bayesift.summaries.scores import HeldOut, score_table

_MOST_ROWS = 3000
_MOST_GROUPS = 10


def some_rows(fit: FitRecord) -> Rows:
    """The fitted rows, or as many of them as a picture can show."""
    rows = fit.data.observed.require_rows()
    if len(rows) <= _MOST_ROWS:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), _MOST_ROWS, False))]


def own_scores(fit: FitRecord) -> "pd.Series[float]":
    """Those of `cross_validate`, without the log score."""
    rows = some_rows(fit)
    means, ones = in_blocks(fit, rows, fit.predictive.mean), np.ones(len(rows))
    fold = HeldOut(replace(rows, weights=rows.given_weights), means, ones, ones)
    return score_table(fit, {"fit": [fold]}).iloc[0].drop("log_score")


def calibration(predicted: Floats, seen: Floats, weights: Floats, counts: Floats) -> pd.DataFrame:
    """By group of similar rows: the `predicted` and `observed` shares, and the `size` in trials."""
    groups = [
        (
            *np.average([predicted[own], seen[own]], axis=1, weights=weights[own]),
            _size(weights[own], counts[own]),
        )
        for own in _similar(predicted)
    ]
    return pd.DataFrame(groups, columns=["predicted", "observed", "size"])


def survival_calibration(fit: FitRecord) -> tuple[pd.DataFrame, float]:
    """The same for the chance of an event by the median observed time, which is also returned."""
    rows = some_rows(fit)
    if rows.entry is not None:
        raise BayesiftError("Rows that have a start are not whole lives, so they have no survival.")
    assert rows.exit is not None
    time, weights = float(np.median(rows.exit)), rows.given_weights
    curves = partial(fit.predictive.survival, times=np.array([time]), tails=np.empty(0))
    risks = 1 - in_blocks(fit, rows, curves).reshape(len(rows), -1)[:, 0]
    known, counts = np.flatnonzero(~np.isnan(risks)), rows.counts(fit.data.outcome.weight_type)
    groups = []
    for own in (known[some] for some in _similar(risks[known])):
        exits, events, shares = rows.exit[own], rows.y[own], weights[own]
        times = np.unique(exits[(events > 0) & (exits <= time)])[:, None]
        hazards = (exits == times) @ (shares * events) / ((exits >= times) @ shares)
        is_seen = (exits >= time) | (events > 0)  # The others left before their fate was known.
        size = _size(shares, counts[own]) * is_seen.mean()
        groups.append((np.average(risks[own], weights=shares), 1 - np.prod(1 - hazards), size))
    return pd.DataFrame(groups, columns=["predicted", "observed", "size"]), time


def _similar(values: Floats) -> list[np.ndarray]:
    """Equal values stay together, or the order of the rows would show."""
    n = int(np.clip(np.sqrt(len(values)) / 2, 1, _MOST_GROUPS))
    values = values.round(9)
    group = np.searchsorted(np.sort(values), values) * n // len(values)
    return [np.flatnonzero(group == g) for g in np.unique(group)]


def _size(weights: Floats, counts: Floats) -> float:
    """Kish's, of rows that each hold so many observations."""
    return float(weights.sum() ** 2 / (weights**2 / counts).sum())
