"""What the default prior leaves open in a wide table: the background, and the effects.

Each of these priors narrows to the usual model as the rows become plenty.
"""

from dataclasses import dataclass

import numpy as np

from bayesift.arrays import Floats
from bayesift.priors.models import Candidates, Tapered

_SPARE_ROWS = 20  # keeps a table of few columns from counting as wide
_LEAST_G = 4.0
_EVEN = 0.05  # as for twenty independent columns to a row
_MANY = 3, 12  # effects: `Tapered` suits fewer than the first as it is


def wideness(columns: int, effective_n: float) -> float:
    """0 while there are about two rows for each column, and 1 once there is about one."""
    return float(np.clip(2 * columns / (effective_n + _SPARE_ROWS) - 1, 0, 1))


def background_prior(wideness: float, unevenness: float) -> tuple[Floats, Floats]:
    """Ratios of the background's variance to the noise's, from 0, and their log probabilities.

    There is one at even odds, and then its share of the two is uniform up to the wideness. The odds
    fall if its eigenvalues are too even for it to be told from noise, or to predict anything.
    `unevenness` is their squared coefficient of variation.
    """
    edges = np.r_[0, np.exp(np.arange(-4, 9, 0.25))]
    below = np.minimum(edges / (1 + edges), wideness)
    masses = np.diff(below)
    shares = (below[1:] - masses / 2)[masses > 0]
    masses = np.r_[1 + _EVEN / max(unevenness, 1e-9), masses[masses > 0] / masses.sum()]
    return np.r_[0, shares / (1 - shares)], np.log(masses / masses.sum())


def slab_prior(wideness: float, n: float) -> tuple[Floats, Floats]:
    """Values of g and their log weights: level in log g up to n, and then Zellner–Siow's tail."""
    least = np.log(n) + wideness * np.log(min(_LEAST_G / n, 1))
    log_g = np.arange(least, np.log(n) + 25, 0.4)
    return np.exp(log_g), -np.logaddexp(0, log_g - np.log(n)) / 2


def size_prior(easing: float, columns: int, effective_n: float, most: int) -> Floats:
    """The log weight of one choice of each number of columns, up to `most`.

    An `easing` of up to 1 makes it flatter than `Tapered` among sizes that the rows can bear.
    """
    sizes = np.arange(most + 1)
    tapered = Tapered().log_prior(Candidates((), columns, effective_n), columns, sizes)
    flatter = 2 * np.log1p(sizes) - 14 * sizes * (sizes / effective_n) ** 3
    return np.where(sizes < effective_n / 2 + 1, tapered + easing * flatter, -1e6 * sizes)


@dataclass(frozen=True)
class LearnedSize(Tapered):
    """`Tapered`, times a gamma density that peaks near the size that was learned."""

    size: float

    @property
    def leaning(self) -> float:
        return float(np.interp(self.size, _MANY, [0, 1]))

    def log_masses(self, candidates: Candidates, eligible: int) -> Floats:
        masses = super().log_masses(candidates, eligible)
        sizes = np.arange(len(masses))
        leaning = self.leaning * wideness(eligible, candidates.effective_n)
        return np.asarray(masses + leaning * (self.size * np.log1p(sizes) - sizes))
