"""Predictions from a fixed set of posterior draws, for outcomes that η alone does not settle."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.rows import Rows
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.predictive import Predictive

_DRAWS = 2000


class DrawnPredictive(Predictive):
    """All rows share the draws, so a row's result does not depend on which others come with it."""

    has_noise = False
    rows_at_once = 64

    def __init__(self, posterior: Mixture) -> None:
        self.posterior, self.centre = posterior, posterior.mean[posterior.used]

    @cached_property
    def draws(self) -> Floats:
        """Components are picked systematically, and the mean is made exact."""
        weights = np.cumsum(self.posterior.weights)
        picks = np.searchsorted(weights, (np.arange(_DRAWS) + 0.5) / _DRAWS * weights[-1])
        rng = np.random.default_rng(0)
        draws = self.posterior.draw_from(rng.permutation(picks), rng)
        return np.asarray(draws + self.centre - draws.mean(axis=0))

    @staticmethod
    def normals(draws: int, count: int) -> Floats:
        """Of shape (count, draws), in pairs of opposite sign."""
        half = np.random.default_rng(1).standard_normal((count, -(-draws // 2)))
        return np.hstack([half, -half])[:, :draws]

    def noise(self, rows: Rows) -> Floats:
        """What the rows' doubt adds to η, by row and draw."""
        return np.asarray(
            np.sqrt(rows.doubt + np.zeros(len(rows)))[:, None] * self.normals(_DRAWS, 1)
        )


class ClassPredictive(DrawnPredictive):
    """The outcome's mean is the chance of each class. Results have the classes as a second axis."""

    has_classes = True

    @abstractmethod
    def means_under(self, rows: Rows, draws: Floats, noise: Floats) -> Floats:
        """Of shape (rows, classes, draws)."""

    @abstractmethod
    def classes_of(self, rows: Rows) -> Floats:
        """Each row's own, from 0."""

    def mean_given(self, eta: Floats, rows: Rows) -> Floats:
        return self.means_under(
            replace(rows, X=0 * rows.X, offset=0 * rows.offset), self.centre[None], eta
        )

    def mean(self, rows: Rows) -> Floats:
        return np.asarray(self._chances(rows).mean(axis=2))

    def interval(self, rows: Rows, tails: Floats, noisy: bool) -> Floats:
        return described(self._chances(rows), tails)

    def log_score(self, rows: Rows) -> Floats:
        chances = self.mean(rows)
        own = chances[np.arange(len(chances)), self.classes_of(rows).astype(int)]
        return np.asarray(np.log(own + 1e-300))

    def _chances(self, rows: Rows) -> Floats:
        return self.means_under(rows, self.draws, self.noise(rows))


def described(draws: Floats, tails: Floats) -> Floats:
    """The last axis becomes their mean, sd and quantiles."""
    quantiles = []
    if len(tails):  # A vectorised sort is several times quicker than NumPy's own quantiles.
        ordered, places = np.sort(draws), np.asarray(tails) * (draws.shape[-1] - 1)
        low, high = (ordered[..., near(places).astype(int)] for near in (np.floor, np.ceil))
        quantiles = list(np.moveaxis(low + (high - low) * (places % 1), -1, 0))
    return np.stack([draws.mean(axis=-1), draws.std(axis=-1), *quantiles], axis=-1)
