"""What the default prior leaves open in a wide table: the background, and the effects.

Each of these priors narrows to the usual model as the rows become plenty.
"""

from dataclasses import dataclass

import numpy as np

from bayesift.arrays import Floats
from bayesift.priors.models import Candidates, Tapered

_SPARE_ROWS = 20  # keeps a table of few columns from counting as wide
_NO_BACKGROUND = 0.6
_LEAST_G = 4.0


def wideness(columns: int, effective_n: float) -> float:
    """0 while there are about two rows for each column, and 1 once there is about one."""
    return float(np.clip(2 * columns / (effective_n + _SPARE_ROWS) - 1, 0, 1))


def background_prior(wideness: float) -> tuple[Floats, Floats]:
    """Ratios of the background's variance to the noise's, from 0, and their log probabilities.

    If there is a background, its share of the two is uniform between 0 and the wideness.
    """
    edges = np.r_[0, np.exp(np.arange(-4, 9, 0.25))]
    below = np.minimum(edges / (1 + edges), wideness)
    masses = np.diff(below)
    shares = (below[1:] - masses / 2)[masses > 0]
    masses = np.r_[_NO_BACKGROUND, (1 - _NO_BACKGROUND) * masses[masses > 0] / masses.sum()]
    return np.r_[0, shares / (1 - shares)], np.log(masses)


def slab_prior(wideness: float, n: float) -> tuple[Floats, Floats]:
    """Values of g and their log weights: level in log g up to n, and then Zellner–Siow's tail."""
    least = np.log(n) + wideness * np.log(min(_LEAST_G / n, 1))
    log_g = np.arange(least, np.log(n) + 25, 0.4)
    return np.exp(log_g), -np.logaddexp(0, log_g - np.log(n)) / 2


def size_prior(wideness: float, columns: int, effective_n: float, most: int) -> Floats:
    """The log weight of one choice of each number of columns, up to `most`.

    It is flatter than `Tapered` among small sizes, which would push effects into the background.
    """
    sizes = np.arange(most + 1)
    tapered = Tapered().log_prior(Candidates((), columns, effective_n), columns, sizes)
    flatter = 2 * np.log1p(sizes) - 0.05 * sizes - 0.4 * sizes**2 / effective_n
    return np.where(sizes < effective_n / 2 + 1, tapered + wideness * flatter, -1e6 * sizes)


@dataclass(frozen=True)
class LearnedSize(Tapered):
    """`Tapered`, times a gamma density that peaks near the size that was learned."""

    size: float

    def log_masses(self, candidates: Candidates, eligible: int) -> Floats:
        masses = super().log_masses(candidates, eligible)
        sizes, leaning = np.arange(len(masses)), wideness(eligible, candidates.effective_n)
        return np.asarray(masses + leaning * (self.size * np.log1p(sizes) - sizes))
