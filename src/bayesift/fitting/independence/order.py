"""Do the residuals follow the order of the rows, and is that order more than a sorting?"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy.linalg import orth
from scipy.special import ndtr

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.source import Source
from bayesift.fitting.independence.residuals import (
    LEAST_EFFECT,
    LEAST_ROWS,
    LEVEL,
    MOST_COLUMNS,
    QuickFit,
)

_PIECE, _SHORTEST_RUN, _MOST_PIECES = 50, 10, 10  # A piece of the rows gets a curve of its own.
_MOST_KEYS = 3
_LEAST_SLOPE = 0.9  # of the whitened outcome on η
_LOCAL_LEVEL = 0.01
_NEARLY_SORTED = 0.85  # the largest cumulative sum, over that of sorted rows
_LEAST_LEFT = 0.05  # of the residuals' variance: less is what the curves have missed of a curve


def serial_correlation(products: Floats, level: float = LEVEL) -> float:
    """From the products of neighbours; 0 unless it is beyond doubt and large enough to matter."""
    if len(products) < LEAST_ROWS - 1:
        return 0.0
    z = products.sum() / np.sqrt(np.maximum(products @ products, len(products)))
    correlation = float(products.mean())
    matters = 1 + correlation > LEAST_EFFECT * (1 - correlation)
    return correlation if matters and ndtr(-z) < level else 0.0


def unsorted_pairs(y: Floats, eta: Floats) -> Bools:
    """Neighbours are alike anyway if rows are sorted by y, as a whole or within equal rows of X."""
    steps, same = np.diff(y), np.abs(np.diff(eta)) <= 1e-12 * np.ptp(eta)
    sorted_runs = same & _is_sorted(steps[same])
    return np.asarray(~(sorted_runs | _is_sorted(steps) | _has_zeros_apart(y)))


def seldom_changes(y: Floats) -> bool:
    """As a lasting state does, but not as cases do that come first, apart from some stragglers."""
    own, if_sorted = (np.abs(np.cumsum(values - y.mean())).max() for values in (y, np.sort(y)))
    return bool(np.mean(np.diff(y) == 0) > 0.9 and own < _NEARLY_SORTED * if_sorted)


def _has_zeros_apart(y: Floats) -> bool:
    """Many rows have the least outcome, and they are stored in one block."""
    least = y == y.min()
    return bool(least.mean() > 0.05 and np.count_nonzero(np.diff(least)) <= 2)


def _is_sorted(steps: Floats) -> bool:
    """Also if that holds only within groups, or with some slips."""
    fewer, more = sorted([np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)])
    return bool(fewer <= max(more / 3, len(steps) / 50, 1))


def whitening_shrinks(fit: QuickFit) -> bool:
    """Beyond chance, as it does if the order follows the outcome. A Hausman test along η."""
    signal, y, slope = fit.signal, fit.signal + fit.residuals, 1.0
    if not (size := signal @ signal) > 1e-9:
        return False
    for _ in range(5):
        errors = y - slope * signal
        lag = np.clip(1 - np.mean(np.diff(errors) ** 2) / errors.var() / 2, 0, 0.999)
        x, whitened = (values[1:] - lag * values[:-1] for values in (signal, y))
        slope = (x @ whitened) / (x @ x)
    fading = lag ** np.arange(len(y))
    plain = 2 * fading @ np.correlate(signal, signal, "full")[len(y) - 1 :] / size - 1
    # What least squares has more of variance, in units of that under independence.
    excess = errors.var() * max(plain - (1 - lag**2) * size / (x @ x), 1e-9)
    z = ((1 - slope) * size - len(fit.design) * excess) / np.sqrt(size * excess)  # η is overfitted.
    return bool(slope < _LEAST_SLOPE and ndtr(-z) < _LOCAL_LEVEL)


def is_local(residuals: Floats, source: Source, places: Ints) -> bool:
    """Are neighbours still alike about a curve? Sorting leaves independent noise about one."""
    n, products, left, df = len(places), [], 0.0, 0
    pieces = np.clip(n // _PIECE, 1, _MOST_PIECES)
    keys = list(islice(_sort_keys(source, places), _MOST_KEYS))
    cuts = np.unique(np.concatenate([np.arange(pieces) * n // pieces, *(k[1] for k in keys)]))
    table = np.column_stack([residuals, np.arange(n), *(k[0] for k in keys)])
    for piece in np.split(table, cuts[1:]):
        x = (piece[:, 1:] - piece[:, 1:].mean(axis=0)) / (piece[:, 1:].std(axis=0) + 1e-300)
        basis = orth(np.c_[np.ones(len(x)), x, x**2], 1e-8)
        if (own := len(x) - basis.shape[1]) > 1:
            rest = piece[:, 0] - basis @ (piece[:, 0] @ basis)
            # Fitting the curve makes independent neighbours differ, by this much.
            bias = (basis[1:] * basis[:-1]).sum(axis=1) * (rest @ rest) / own
            products.append(rest[1:] * rest[:-1] + bias)
            left, df = left + rest @ rest, df + own
    if not df:
        return False
    variance = max(left / df, _LEAST_LEFT)
    return bool(serial_correlation(np.concatenate(products) / variance, _LOCAL_LEVEL))


def _sort_keys(source: Source, places: Ints) -> Iterator[tuple[Floats, Ints]]:
    """Columns that are sorted, perhaps within groups: their values, and where a curve must end."""
    numbers = source.frame.iloc[:, :MOST_COLUMNS].take(places).select_dtypes("number")
    for values in numbers.ffill().bfill().to_numpy(float).T:
        if np.isfinite(values).all():
            steps = np.diff(values)
            back, on = sorted([np.flatnonzero(steps > 0), np.flatnonzero(steps < 0)], key=len)
            if len(on) and len(back) <= min(len(on) / 3, len(places) / _SHORTEST_RUN):
                # Replicates of a dose share whatever a curve misses of its effect.
                has_replicates = len(on) < len(places) / 2
                yield values, 1 + (np.r_[back, on] if has_replicates else back)
