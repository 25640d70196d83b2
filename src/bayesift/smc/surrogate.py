"""A quadratic fitted to the log density, which gives every model a Gaussian and an evidence.

It only shapes proposals. Where it fits badly they are rejected, and the answer stays right.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bayesift.arrays import Bools, Floats, Ints
from bayesift.smc.target import Particles, Temperature

_MAX_PRODUCTS = 1_000
_POINTS_PER_PRODUCT = 4
# No direction is given more than 1 / this times the variance that the particles show in it.
_MIN_CURVATURE = 0.25
_RIDGE = 1e-10


class Gaussians(NamedTuple):
    """One for each distinct model; particle i has number `model[i]`. Units are standardised."""

    model: Ints
    mean: Floats
    root: Floats  # precision = root root', with the identity where a parameter is left out
    log_volume: Floats  # −log of the density at the mean, in the positions' own units
    log_evidence: Floats


@dataclass(frozen=True)
class Surrogate:
    """log density ≈ log_odds·included + slope·u − ½ u' curvature u, for standardised positions u.

    Leaving a parameter out is conditioning on its being 0, so correlated ones make up for it.
    """

    centre: Floats
    scale: Floats
    log_odds: Floats
    slope: Floats
    curvature: Floats

    @classmethod
    def fit(cls, points: Particles, temperature: Temperature, last_scale: Floats) -> Self:
        """By least squares: exact for a linear model with normal priors and known noise."""
        n, d = points.position.shape
        # Zeros say nothing of a term's width, so each counts as a draw of its usual size.
        n_in = points.included.sum(axis=0)
        usual = np.where(n_in, np.square(points.position).sum(axis=0) / n_in.clip(1), last_scale**2)
        unseen = (1 - n_in / n) * usual
        centre, variance = points.position.mean(axis=0), points.position.var(axis=0) + unseen
        scale = np.where(variance > 0, np.sqrt(variance), last_scale)
        u = (points.position - centre) / scale
        variances, axes = np.linalg.eigh(u.T @ u / n + np.diag(unseen / scale**2))
        whiten = axes / np.sqrt(variances.clip(1e-12))
        z = u @ whiten

        i, j = np.triu_indices(d)
        if len(i) > min(_MAX_PRODUCTS, n / _POINTS_PER_PRODUCT):
            i = j = np.arange(d)
        features = np.column_stack([points.included, z, z[:, i] * z[:, j]])
        features -= features.mean(axis=0)
        # What the points leave open stays as in the Gaussian that has their covariance.
        excess = points.log_density(temperature) + np.square(z).sum(axis=1) / 2
        gram = features.T @ features
        gram += _RIDGE * np.diag(gram.diagonal() + 1)
        solution = np.linalg.solve(gram, features.T @ (excess - excess.mean()))
        log_odds, slope, products = np.split(solution, [d, 2 * d])

        upper = np.zeros((d, d))
        upper[i, j] = products
        curvatures, directions = np.linalg.eigh(np.eye(d) - upper - upper.T)
        root = whiten @ directions * np.sqrt(curvatures.clip(_MIN_CURVATURE))
        curvature = root @ root.T
        curvature += 1e-12 * np.diag(curvature.diagonal())
        return cls(centre, scale, log_odds, whiten @ slope, curvature)

    def given(self, included: Bools) -> Gaussians:
        bits = np.packbits(included, axis=1)
        keys = bits.view(f"V{bits.shape[1]}").ravel()  # far quicker to sort than rows
        _, first, model = np.unique(keys, return_index=True, return_inverse=True)
        models = included[first]
        pairs = models[:, :, None] & models[:, None, :]
        precision = np.where(pairs, self.curvature, np.eye(len(self.scale)))
        start = np.where(models, 0, -self.centre / self.scale)
        gradient = models * (self.slope - start @ self.curvature)
        mean = start + np.linalg.solve(precision, gradient[..., None])[..., 0]
        root = np.linalg.cholesky(precision)
        widths = np.sqrt(2 * np.pi) * self.scale / root.diagonal(axis1=1, axis2=2)
        log_volume = (models * np.log(widths)).sum(axis=1)
        height = ((self.slope - mean @ self.curvature / 2) * mean).sum(axis=1)
        peak = models @ self.log_odds + height
        return Gaussians(model, mean, root, log_volume, peak + log_volume)

    def log_evidence(self, included: Bools) -> Floats:
        gaussians = self.given(included)
        return gaussians.log_evidence[gaussians.model]

    def to_scores(self, position: Floats, included: Bools) -> tuple[Floats, Floats]:
        """Each point as standard normal scores under its model's Gaussian, and its log density."""
        model, mean, root, log_volume, _ = self.given(included)
        offset = included * ((position - self.centre) / self.scale - mean[model])
        scores = np.einsum("ni,nij->nj", offset, root[model])
        return scores, -np.square(scores).sum(axis=1) / 2 - log_volume[model]

    def from_scores(self, scores: Floats, included: Bools) -> tuple[Floats, Floats]:
        """The inverse of `to_scores`: positions, and their log density."""
        model, mean, root, log_volume, _ = self.given(included)
        scores = included * scores
        u = mean[model] + np.einsum("ni,nij->nj", scores, np.linalg.inv(root)[model])
        position = np.where(included, self.centre + self.scale * u, 0.0)
        return position, -np.square(scores).sum(axis=1) / 2 - log_volume[model]
