"""Problems whose posterior over models has modes that single flips cannot travel between.

Each gives 20 columns. All are built from orthogonal vectors, so the posterior is the same for
every seed, and the columns that a docstring does not mention are pure noise.
"""

import numpy as np


def _basis(seed, n):
    """20 columns, one spare direction, and the noise."""
    draws = np.random.default_rng(seed).standard_normal((n, 22))
    vectors = np.linalg.qr(draws - draws.mean(axis=0))[0] * np.sqrt(n)
    return vectors[:, :20].copy(), vectors[:, 20], vectors[:, 21]


def _summing_to(columns, total):
    return columns + ((total - columns.sum(axis=1)) / columns.shape[1])[:, None]


def suppressors(seed, size=6, n=2000):
    """The signal is the small sum of `size` columns, of which no fewer explain anything."""
    X, signal, noise = _basis(seed, n)
    X[:, :size] = _summing_to(X[:, :size], 0.005 * size * signal)
    return X, 0.5 * signal + noise


def rival_sets(seed, size=4, n=20_000):
    """Either of two disjoint sets explains y, at odds of about 7 to 3."""
    X, spare, noise = _basis(seed, n)
    signal, angle = X[:, :size].sum(axis=1) / np.sqrt(size), np.sqrt(2 * np.log(7 / 3) / n)
    rival = np.sqrt(size) * (np.cos(angle) * signal + np.sin(angle) * spare)
    X[:, size : 2 * size] = _summing_to(X[:, size : 2 * size], rival)
    return X, signal + noise


def decoy(seed, size=7, n=3000):
    """One column nearly equals the sum of the true ones, and is far better than any of them."""
    X, _, noise = _basis(seed, n)
    signal = X[:, :size].sum(axis=1) / np.sqrt(size)
    X[:, size] = signal + 10 / np.sqrt(n) * X[:, size]
    return X, signal + noise


def twins(seed, size=3, n=20_000, odds=9):
    """`size` pairs of strong columns. One of each is needed, and the first is better by `odds`."""
    X, _, noise = _basis(seed, n)
    first, second, angle = (
        slice(0, 2 * size, 2),
        slice(1, 2 * size, 2),
        np.sqrt(8 * np.log(odds) / n),
    )
    X[:, second] = np.cos(angle) * X[:, first] + np.sin(angle) * X[:, second]
    return X, 0.5 * X[:, first].sum(axis=1) + noise


def exact_twins(seed, size=3):
    return twins(seed, size, odds=1)


GENERATORS = [suppressors, rival_sets, decoy, twins, exact_twins]
