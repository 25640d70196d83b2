"""Take from filled columns the information that they only seem to have.

The model of the columns was learned from the same rows. Shrinking a column towards its mean widens
its coefficient's interval, and an offset leaves the estimate where it was.
"""

from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, solve_scaled


class Shares(NamedTuple):
    """Of the information that is left."""

    every: float  # in all columns alike
    whole: Floats  # in each column of the outcome's model
    unique: Floats  # in what the other columns leave of it


def weakened(X: Floats, weights: Floats, shares: Shares) -> Floats:
    """The centred columns of the outcome's model, but for the share of `every` column."""
    gram, mapping = (X.T * weights) @ X, np.diag(np.sqrt(shares.whole))
    for share in np.unique(shares.unique[shares.unique != 1]):
        own, now = shares.unique == share, mapping.T @ gram @ mapping
        explained = solve_scaled(now[np.ix_(~own, ~own)], now[np.ix_(~own, own)])
        unique = mapping[:, own] - mapping[:, ~own] @ explained
        mapping[:, own] -= (1 - np.sqrt(share)) * unique
    return np.asarray(X @ mapping)
