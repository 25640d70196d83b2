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
    """One for each distinct model; particle i has number `model[i]`. Units are standardised.

    The last axis runs over the models. Each has its own parameters first, and then others, whose
    values must be 0, up to the size of the largest.
    """

    model: Ints
    parameters: Ints  # (size, models)
    root: Floats  # (size, size, models): precision = root root'
    mean_scores: Floats  # (size, models): root' mean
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
        z = whiten.T @ u.T

        i, j = np.triu_indices(d)
        if len(i) > min(_MAX_PRODUCTS, n / _POINTS_PER_PRODUCT):
            i = j = np.arange(d)
        features = np.vstack([points.included.T, z, z[i] * z[j]])
        features -= features.mean(axis=1, keepdims=True)
        # What the points leave open stays as in the Gaussian that has their covariance.
        excess = points.log_density(temperature) + np.square(z).sum(axis=0) / 2
        gram = features @ features.T
        gram += _RIDGE * np.diag(gram.diagonal() + 1)
        solution = np.linalg.solve(gram, features @ (excess - excess.mean()))
        log_odds, slope, products = np.split(solution, [d, 2 * d])

        upper = np.zeros((d, d))
        upper[i, j] = products
        curvatures, directions = np.linalg.eigh(np.eye(d) - upper - upper.T)
        root = whiten @ directions * np.sqrt(curvatures.clip(_MIN_CURVATURE))
        curvature = root @ root.T
        curvature += 1e-12 * np.diag(curvature.diagonal())
        return cls(centre, scale, log_odds, whiten @ slope, curvature)

    def given(self, included: Bools) -> Gaussians:
        _, first, model = np.unique(_keys(included), return_index=True, return_inverse=True)
        sizes = included[first].sum(axis=1)
        order = np.argsort(-sizes, kind="stable")
        models, sizes, model = included[first[order]], sizes[order], np.argsort(order)[model]
        parameters = np.argsort(~models, axis=1, kind="stable")[:, : sizes[0]].T.copy()
        start = np.where(models, 0, -self.centre / self.scale)
        gradient = self.slope - start @ self.curvature
        own_gradient = np.take_along_axis(gradient.T, parameters, axis=0)
        root, mean_scores = self._factorise(parameters, own_gradient, sizes)
        log_volume = models @ np.log(np.sqrt(2 * np.pi) * self.scale)
        log_volume -= np.log(root.diagonal()).sum(axis=1)
        height = np.einsum("mi,mi->m", self.slope + gradient, start) + (mean_scores**2).sum(axis=0)
        peak = models @ self.log_odds + height / 2
        return Gaussians(model, parameters, root, mean_scores, log_volume, peak + log_volume)

    def _factorise(self, parameters: Ints, gradient: Floats, sizes: Ints) -> tuple[Floats, Floats]:
        """Cholesky's method for all models at once, the largest first, and root⁻¹ gradient.

        Most models are small, and LAPACK would spend its time on being called.
        """
        size, count = parameters.shape
        root, solved = np.zeros((size, size, count)), np.zeros((size, count))
        for j in range(size):
            m = np.count_nonzero(sizes > j)
            row = root[j, :j, :m]
            column = self.curvature.take(parameters[j:, :m] + len(self.scale) * parameters[j, :m])
            column -= np.einsum("ikm,km->im", root[j:, :j, :m], row)
            root[j:, j, :m], root[j, j, m:] = column / np.sqrt(column[0]), 1
            solved[j, :m] = gradient[j, :m] - np.einsum("km,km->m", row, solved[:j, :m])
            solved[j] /= root[j, j]
        return root, solved

    def log_evidence(self, included: Bools) -> Floats:
        gaussians = self.given(included)
        return gaussians.log_evidence[gaussians.model]

    def to_scores(self, position: Floats, included: Bools) -> tuple[Floats, Floats]:
        """Each point as standard normal scores under its model's Gaussian, and its log density."""
        model, parameters, root, mean_scores, log_volume, _ = self.given(included)
        places = np.arange(len(model)), parameters[:, model]
        u = (included * (position - self.centre) / self.scale)[places]
        scores = np.zeros(position.shape)
        scores[places] = np.einsum("in,ijn->jn", u, root.take(model, 2)) - mean_scores[:, model]
        return scores, -np.square(scores).sum(axis=1) / 2 - log_volume[model]

    def from_scores(self, scores: Floats, included: Bools) -> tuple[Floats, Floats]:
        """The inverse of `to_scores`: positions, and their log density."""
        model, parameters, root, mean_scores, log_volume, _ = self.given(included)
        places, scores = (np.arange(len(model)), parameters[:, model]), included * scores
        own, root = scores[places] + mean_scores[:, model], root.take(model, 2)
        for j in reversed(range(len(own))):
            own[j] /= root[j, j]
            own[:j] -= root[j, :j] * own[j]
        u = np.zeros(scores.shape)
        u[places] = own
        position = np.where(included, self.centre + self.scale * u, 0.0)
        return position, -np.square(scores).sum(axis=1) / 2 - log_volume[model]


def _keys(included: Bools) -> np.ndarray:
    """One for each row. They are far quicker to sort than rows, and numbers are the quickest."""
    if included.shape[1] <= 52:  # the bits of a float
        return included @ 2.0 ** np.arange(included.shape[1])
    bits = np.packbits(included, axis=1)
    return bits.view(f"V{bits.shape[1]}").ravel()
