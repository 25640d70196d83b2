"""Statistics of a column whose rows stand for `counts` rows each, or with None for one."""

import numpy as np

from bayesift.arrays import Floats

Counts = Floats | None


def size(x: Floats, counts: Counts) -> float:
    return np.size(x) if counts is None else float(counts.sum())


def total(x: Floats, counts: Counts) -> float:
    return float(np.sum(x) if counts is None else counts @ x)


def mean(x: Floats, counts: Counts) -> float:
    return total(x, counts) / size(x, counts)


def deviation(x: Floats, counts: Counts, middle: float | None = None) -> float:
    """The standard deviation about `middle`, which is the mean by default."""
    squares = np.subtract(x, mean(x, counts) if middle is None else middle) ** 2
    return float(np.sqrt(np.divide(total(squares, counts), size(x, counts) - 1)))


def quantiles(x: Floats, counts: Counts, shares: Floats) -> Floats:
    """Interpolated between neighbours, as NumPy and R do by default."""
    if counts is None:
        return np.asarray(np.quantile(x, shares))
    order = np.argsort(x)
    ends = np.cumsum(counts[order])
    place = shares * (ends[-1] - 1)
    low, high = x[order][np.searchsorted(ends, [np.floor(place), np.ceil(place)], side="right")]
    return np.asarray(low + (high - low) * (place % 1))


def median(x: Floats, counts: Counts) -> float:
    return float(quantiles(x, counts, np.array([0.5]))[0])
