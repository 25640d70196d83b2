"""From the log of an outcome back to its mean, whatever the shape of the noise.

This is Duan's (1983) smearing factor. It follows the columns as far as the residuals show that it
does, and is scaled so that the fitted rows get their own total.
"""

import numpy as np
from scipy.special import logsumexp

from bayesift.arrays import Floats
from bayesift.design.baselines import Smearing
from bayesift.design.partialling import independent
from bayesift.design.rows import Rows
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.predictive import Eta

_MOST_COLUMNS, _ROWS_PER_COLUMN = 50, 20
_SOME_ROWS = 256
_WILD = 4.0  # times the residual that one row in twenty exceeds: a miscode, on a log scale
_STEPS = 8  # of half the length, since one giant residual can make a whole step overshoot


def normal_smearing(posterior: Mixture, scale: float) -> Smearing:
    """Without the rows, the noise is taken to be normal. `scale` is the log of the base."""
    variance = min(scale**2 * posterior.noise, 100)
    return Smearing(variance / 2, np.zeros(len(posterior.used)), float(np.sqrt(np.expm1(variance))))


def learned_smearing(posterior: Mixture, scale: float, rows: Rows, counts: Floats) -> Smearing:
    """The fitted rows are as a `Predictive` takes them, and each stands for so many."""
    eta, mean = Eta(posterior), posterior.mean[posterior.used]
    gaps = rows.y - eta.mean(rows)
    gaps = np.abs(gaps - np.median(gaps))
    is_tame = np.flatnonzero(gaps <= _WILD * np.quantile(gaps, 0.95))
    rows, counts = rows[is_tame], counts[is_tame]
    weights = counts if (counts > 1).any() else rows.given_weights
    shares, fitted = weights / weights.sum(), scale * eta.mean(rows)
    residuals = (scale * rows.y - fitted) * np.sqrt(rows.certainty)
    X = rows.X - shares @ rows.X
    most = int(min(_MOST_COLUMNS, counts.sum() / _ROWS_PER_COLUMN))
    largest = np.argsort(-(mean**2) * (shares @ X**2), kind="stable")[:most]
    slopes = np.zeros(len(mean))
    for directions in mean[:, None], np.asarray(np.arange(len(mean))[:, None] == largest, float):
        left = residuals - X @ slopes
        slopes += directions @ _shrunk_slopes(X @ directions, left, shares, counts)
    moved = fitted + X @ slopes
    # A row far out in its columns must not take the whole total with it.
    real = logsumexp(fitted + residuals, b=shares)
    level = real - logsumexp(np.minimum(moved, (fitted + residuals).max()), b=shares)
    variation = np.sqrt(shares @ np.expm1(fitted + residuals - moved - level) ** 2)
    # A new row is further from its prediction than a fitted one, by twice the doubt about η.
    some = rows[:: 1 + len(rows) // _SOME_ROWS]
    doubt = np.median(eta(some).variance) if posterior.least_df > 2 else 0
    level += scale**2 * doubt - shares @ rows.X @ slopes
    return Smearing(float(level), slopes, float(variation))


def _shrunk_slopes(X: Floats, residuals: Floats, shares: Floats, counts: Floats) -> Floats:
    """Of a gamma regression of exp(residuals), shrunk unless its robust χ² is well above chance."""
    slopes, roots = np.zeros(X.shape[1]), np.sqrt(shares)[:, None]
    if not len(kept := independent(X * roots, 1e4 * shares @ X**2)):
        return slopes
    basis, triangle = np.linalg.qr(X[:, kept] * roots)

    def scores() -> Floats:
        left = residuals - X @ slopes
        return np.asarray(basis * roots * np.expm1(left - logsumexp(left, b=shares))[:, None])

    first = scores()
    total = first.sum(axis=0)
    statistic = total @ np.linalg.pinv((first.T / counts) @ first, hermitian=True) @ total
    for _ in range(_STEPS):
        slopes[kept] += np.linalg.solve(triangle, scores().sum(axis=0)) / 2
    return slopes * max(1 - (len(kept) + 2) / float(statistic + 1e-300), 0)
