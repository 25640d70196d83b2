"""Learn one parameter of the errors' covariance from the restricted likelihood."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from bayesift.arrays import Floats, triangular_factor

_NODES = 16
_NEGLIGIBLE = 10  # below the highest log density


def posterior_grid(
    log_density: Callable[[float], float], low: float, high: float
) -> tuple[Floats, Floats]:
    """The middles of equal cells that close in on the mass, and their probabilities."""
    for _ in range(8):
        step = (high - low) / _NODES
        nodes = low + step * (np.arange(_NODES) + 0.5)
        logs = np.array([log_density(node) for node in nodes.tolist()])
        first, last = nodes[logs >= logs.max() - _NEGLIGIBLE][[0, -1]]
        if last - first > (high - low) * 0.6:
            break
        low, high = max(low, first - step), min(high, last + step)
    return nodes, softmax(logs)


def merged(rows: Floats, sizes: Floats, precision: float) -> tuple[Floats, Floats, Floats]:
    """Fewer rows with the same cross-products among those of about one size.

    The cost of a likelihood then stops growing with the table. Returns the new rows, their sizes,
    and the sizes that the old rows were taken to have.
    """
    _, bins = np.unique(np.round(np.log(sizes) / precision), return_inverse=True)
    counts = np.bincount(bins)
    means = np.bincount(bins, sizes) / counts
    parts = np.split(rows[np.argsort(bins, kind="stable")], np.cumsum(counts)[:-1])
    roots = [triangular_factor(part) for part in parts]
    return np.vstack(roots), np.repeat(means, [len(root) for root in roots]), means[bins]


def restricted_likelihood(
    rows: Floats, df: float, limits: tuple[float, float] = (0, np.inf)
) -> tuple[float, float]:
    """Its log, and the noise variance within its limits. The rows are whitened, with y last."""
    *pivots, rss = np.diag(triangular_factor(rows)) ** 2 + 1e-300
    scale = min(max(rss / df, limits[0]), limits[1])
    return float(-(np.log(pivots).sum() + df * np.log(scale) + rss / scale) / 2), float(scale)
