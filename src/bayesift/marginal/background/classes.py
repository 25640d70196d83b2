"""Expectation propagation for an outcome with an η for each class. See `design.stacking`.

An observation's classes are left out together. Only differences between their η are read, so no
class is special.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp, ndtri, softmax

from bayesift.arrays import Floats, root_of
from bayesift.design.rows import Rows
from bayesift.marginal.background.sites import DOUBTS, MOST_LEVERAGE, Anchored, Sites

_DRAWS = 512
_LEAST_SHARE = 0.01  # of a Newton step's precision


class ClassNormals(NamedTuple):
    """One for each observation's η, less their mean over the classes."""

    means: Floats  # (observations, classes)
    root: Floats  # (observations, classes, classes), of the covariance

    @property
    def mean(self) -> Floats:
        """By stacked row, as is `variance`."""
        return self.means.T.ravel()

    @property
    def variance(self) -> Floats:
        return np.asarray((self.root**2).sum(axis=2).T.ravel() + 1e-300)

    def by_observation(self, values: Floats) -> Floats:
        return values.reshape(-1, len(self.means)).T

    def nodes(self, factor: float = 1) -> Floats:
        """Of shape (observations, classes, draws), with a factor on the variance."""
        spread = self.root @ _normals(self.means.shape[1])
        return np.asarray(self.means[..., None] + np.sqrt(factor) * spread)

    def cavity(self, sites: Sites) -> "ClassNormals":
        precision, pull = map(self.by_observation, sites)
        leverages, vectors = np.linalg.eigh(_information(precision, self.root))
        left = 1 - leverages.clip(max=MOST_LEVERAGE)
        along = self.root @ vectors
        root = root_of(along / left[:, None] @ along.swapaxes(1, 2))
        score = pull - precision * self.means
        score -= precision * (score.sum(axis=1) / precision.sum(axis=1))[:, None]
        return ClassNormals(self.means - (root @ (root @ score[..., None]))[..., 0], root)

    def matched(self, sites: Sites, likelihood: Anchored) -> Sites:
        """A site is a Newton step's but for a factor, so it matches the total variance only."""
        cavity, rows = self.cavity(sites), likelihood.likelihood.rows
        eta, seen = cavity.nodes(), self.by_observation(rows.weights * rows.y)
        logs, size = log_softmax(eta, axis=1), seen.sum(axis=1, keepdims=True)
        weights = softmax((seen[..., None] * logs).sum(axis=1), axis=1)
        mean, expected = (np.einsum("ikd,id->ik", own, weights) for own in (eta, np.exp(logs)))
        expected, normals = size * expected + 1e-9 * size, _normals(eta.shape[1])
        gain = (
            (normals**2).mean(axis=1) - weights @ normals.T**2 + (weights @ normals.T) ** 2
        ).sum(1)
        values = np.linalg.eigvalsh(_information(expected, cavity.root)).clip(1e-300)
        share = np.ones((len(mean), 1))
        for _ in range(20):
            share[:, 0] = (gain / (values / (1 + share * values)).sum(axis=1)).clip(_LEAST_SHARE, 1)
        at = mean.T.ravel()
        _, pull, precision = likelihood.derivatives(at) - likelihood.likelihood.derivatives(at)
        precision += (share * expected).T.ravel()
        return Sites(precision, precision * at + (seen - expected).T.ravel() + pull)

    def doubt_factor(self, rows: Rows) -> float:
        """As for two classes, from a cavity."""
        seen = self.by_observation(rows.weights * rows.y)
        scores = [
            (seen * logsumexp(log_softmax(self.nodes(factor), axis=1), axis=2)).sum()
            for factor in DOUBTS
        ]
        return float(DOUBTS[np.argmax(scores)])


def _information(precision: Floats, root: Floats) -> Floats:
    """What sites tell of the standard normals that the `root` multiplies."""
    weights = precision[..., None]
    root = root - (weights * root).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    return np.asarray(root.swapaxes(1, 2) @ (weights * root))


@cache
def _normals(size: int) -> Floats:
    from scipy.stats import qmc

    return np.asarray(ndtri(qmc.Sobol(size, seed=0).random(_DRAWS)).T)
