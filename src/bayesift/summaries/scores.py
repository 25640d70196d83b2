"""Measures of how well held-out rows were predicted."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.design.rows import Rows
from bayesift.fitting.records import FitRecord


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
    y, means, weights, trials, log_scores, counts = np.hstack(
        [[f.rows.y, f.means, f.rows.weights, f.rows.trials, f.log_scores, f.counts] for f in folds]
    )
    scores = {"log_score": float(np.average(log_scores, weights=counts))}
    if fit.family.models_events:
        chances = means / trials
        misses = y * (1 - chances) ** 2 + (trials - y) * chances**2
        # Folds differ in their intercepts, so only rows of the same fold are compared.
        right, pairs = np.sum([_ordered_pairs(fold) for fold in folds], axis=0)
        auc = right / pairs if pairs else np.nan
        return scores | {"brier": weights @ misses / (weights @ trials), "auc": auc}
    error = float(np.average((y - means) ** 2, weights=weights))
    spread = float(np.average((y - np.average(y, weights=weights)) ** 2, weights=weights))
    mae = float(np.average(np.abs(y - means), weights=weights))
    return scores | {"rmse": error**0.5, "mae": mae, "r2": 1 - error / spread if spread else np.nan}


def _ordered_pairs(fold: HeldOut) -> tuple[float, float]:
    """Of the pairs of an event and a non-event: those that are ranked right, and all."""
    rows = fold.rows
    ranks = np.unique((fold.means / rows.trials).round(12), return_inverse=True)[1]
    events, others = (np.bincount(ranks, rows.weights * n) for n in (rows.y, rows.trials - rows.y))
    return float(events @ (np.cumsum(others) - others / 2)), float(events.sum() * others.sum())
