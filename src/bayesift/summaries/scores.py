"""Measures of how well held-out rows were predicted."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.design.rows import Rows
from bayesift.fitting.records import FitRecord
from bayesift.posterior.mixture import thin

_MOST_EVENTS = 2000  # of a fold, which are compared with all its rows


class HeldOut(NamedTuple):
    """One fold's rows, and what was predicted for them."""

    rows: Rows
    means: Floats
    log_scores: Floats
    counts: Floats  # how many rows each stands for


def score_table(fit: FitRecord, held: Mapping[str, Sequence[HeldOut]]) -> pd.DataFrame:
    table = pd.DataFrame([_scores(fit, folds) for folds in held.values()])
    return table.set_axis(pd.Index(list(held), name="model"))


def _scores(fit: FitRecord, folds: Sequence[HeldOut]) -> dict[str, float]:
    y, weights, trials, log_scores, counts = np.hstack(
        [[f.rows.y, f.rows.weights, f.rows.trials, f.log_scores, f.counts] for f in folds]
    )
    means = np.concatenate([fold.means for fold in folds])
    scores = {"log_score": float(np.average(log_scores, weights=counts))}
    if fit.data.outcome.has("exit"):
        return scores | {"concordance": _share(map(_ordered_times, folds))}
    if fit.predictive.has_classes:
        is_own = y[:, None] == np.arange(means.shape[1])
        brier = np.average(((is_own - means) ** 2).sum(axis=1), weights=weights)
        accuracy = np.average(means.argmax(axis=1) == y, weights=weights)
        return scores | {"brier": float(brier), "accuracy": float(accuracy)}
    if fit.family.models_events:
        chances = means / trials
        misses = y * (1 - chances) ** 2 + (trials - y) * chances**2
        auc = _share(map(_ordered_pairs, folds))
        return scores | {"brier": weights @ misses / (weights @ trials), "auc": auc}
    error = float(np.average((y - means) ** 2, weights=weights))
    spread = float(np.average((y - np.average(y, weights=weights)) ** 2, weights=weights))
    mae = float(np.average(np.abs(y - means), weights=weights))
    return scores | {"rmse": error**0.5, "mae": mae, "r2": 1 - error / spread if spread else np.nan}


def _share(pairs: Iterable[tuple[float, float]]) -> float:
    """Folds differ in their intercepts, so only rows of the same fold are compared."""
    right, total = np.sum(list(pairs), axis=0)
    return float(right / total) if total else np.nan


def _ordered_times(fold: HeldOut) -> tuple[float, float]:
    """Of the pairs of an event and a row of its stratum that outlasted it: those right, and all."""
    rows, risks = fold.rows, np.log(fold.means).round(10)
    assert rows.exit is not None
    events = np.flatnonzero(rows.y)
    events = events[np.argsort(rows.exit[events], kind="stable")]
    kept, weights = thin(rows.weights[events], _MOST_EVENTS)
    right, total = np.zeros((2, len(kept)))
    for place, i in enumerate(events[kept]):
        others = (rows.exit > rows.exit[i]) | ((rows.exit == rows.exit[i]) & (rows.y == 0))
        if rows.entry is not None:
            others &= rows.entry < rows.exit[i]
        if rows.stratum is not None:
            others &= rows.stratum == rows.stratum[i]
        own = rows.weights[others]
        right[place], total[place] = own @ (1 + np.sign(risks[i] - risks[others])) / 2, own.sum()
    weights = weights * rows.weights[events].sum() / max(weights.sum(), 1e-300)
    return float(weights @ right), float(weights @ total)


def _ordered_pairs(fold: HeldOut) -> tuple[float, float]:
    """Of the pairs of an event and a non-event: those that are ranked right, and all."""
    rows = fold.rows
    ranks = np.unique((fold.means / rows.trials).round(12), return_inverse=True)[1]
    events, others = (np.bincount(ranks, rows.weights * n) for n in (rows.y, rows.trials - rows.y))
    return float(events @ (np.cumsum(others) - others / 2)), float(events.sum() * others.sum())
