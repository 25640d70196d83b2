"""The residuals that are checked, and the bars that all the checks share."""

from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.data import ModelData
from bayesift.design.rows import Rows
from bayesift.families import Family

LEVEL = 0.001  # of false alarms, for the groups and again for the order
LEAST_EFFECT = 1.25  # on a variance, to be worth a warning
LEAST_ROWS, _ALL_ROWS, _MOST_ROWS, _RUNS = 20, 2000, 10_000, 10
MOST_COLUMNS, _STRONGEST = 100, 5  # of the model whose residuals are checked


class QuickFit(NamedTuple):
    eta: Floats
    residuals: Floats  # standardised
    signal: Floats  # η about its mean, on their scale
    design: Floats  # (columns, rows), weighted as they are


def checked_rows(n: int) -> Ints:
    """Of a long table, a few runs of neighbours."""
    if n <= _ALL_ROWS:
        return np.arange(n)
    length = min(max(n // 30, _ALL_ROWS), _MOST_ROWS) // _RUNS
    starts = np.linspace(0, n - length, _RUNS).astype(int)
    return np.ravel(starts[:, None] + np.arange(length))


def quick_fit(data: ModelData, family: Family, rows: Rows) -> QuickFit | None:
    """Of the full model, or of its strongest columns."""
    layout, partialled = data.layout, data.partialled
    columns, most = layout.columns, min(len(rows) // 2, MOST_COLUMNS)
    if len(layout.base) + len(columns) > most:
        products = partialled.inner(partialled.y[:, None])[0, columns]
        strength = products**2 / partialled.squares[columns] * partialled.df / partialled.rss
        strongest = np.argsort(-strength)[:_STRONGEST]
        columns = columns[strongest[strength[strongest] > 2 * np.log(len(columns) + 1) + 4]]
    columns = np.r_[layout.base, columns]
    if len(columns) > len(rows) // 2:
        return None
    design = partialled.columns.of_rows(rows.X, columns)
    design /= np.sqrt(partialled.columns.squares[columns])[:, None]
    response, weights = family.working_response(rows, None)
    for _ in range(8):
        level = weights @ response / weights.sum() * data.encoding.intercept
        weighted = design * weights
        gram = weighted @ design.T
        gram.flat[:: len(gram) + 1] += 1e-12 * gram.trace() + 1e-300
        eta = level + np.linalg.solve(gram, weighted @ (response - level)) @ design
        before, (response, weights) = weights, family.working_response(rows, eta)
        if np.abs(weights - before).sum() <= 0.02 * weights.sum():
            break
    residuals = (response - eta) * np.sqrt(weights)
    if not residuals @ residuals > 1e-12 * (weights @ (response - level) ** 2):
        return None
    if data.outcome.weight_type == "sampling":  # They may depend on the outcome.
        residuals *= np.sqrt(rows.weights)
    residuals -= residuals.mean()
    signal, scale = (eta - level) * np.sqrt(weights), residuals.std() + 1e-300
    return QuickFit(eta, residuals / scale, signal / scale, design * np.sqrt(weights))
