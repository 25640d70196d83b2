"""One normal likelihood for each row in place of its own, by expectation propagation.

A row's site is matched to its likelihood where the other rows and the prior say that its η lies.
Unlike an expansion at the mode, that holds where the columns separate two classes.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from bayesift.arrays import Floats
from bayesift.design.cross_products import cross_products
from bayesift.design.partialling import CentredDesign, PartialledDesign
from bayesift.marginal.glm.likelihood import Likelihood

_GRID = np.linspace(-6, 6, 61)[:, None]  # in posterior sds
_DAMPING = 0.7
_ANCHOR = 0.1  # rows
_MOST_LEVERAGE = 1 - 1e-6
_NORMAL_LEFT = 0.5  # A normal η leaves 1 − 2/π of a binary outcome's variance, even without noise.
_DOUBTS = np.geomspace(1, 0.03, 15)


class Normals(NamedTuple):
    """One for each row's η."""

    mean: Floats
    variance: Floats

    @property
    def nodes(self) -> Floats:
        return np.asarray(self.mean + np.sqrt(self.variance) * _GRID)

    def log_density(self, eta: Floats) -> Floats:
        return np.asarray(-((eta - self.mean) ** 2 / self.variance + np.log(self.variance)) / 2)


class Anchored(NamedTuple):
    """With a slight pull on every η towards the average, which bounds it under separation."""

    likelihood: Likelihood

    def derivatives(self, eta: Floats) -> Floats:
        centre = np.full(eta.shape[-1], self.likelihood.average_eta)
        precision = _ANCHOR / self.likelihood.columns.n * self.likelihood.information(centre)
        logs, score, information = self.likelihood.derivatives(eta)
        pull = precision * (eta - centre)
        return np.array([logs - pull * (eta - centre) / 2, score - pull, information + precision])


class Sites(NamedTuple):
    precision: Floats
    pull: Floats  # the precision times the working response

    @classmethod
    def at(cls, likelihood: Anchored, eta: Floats) -> "Sites":
        """Those of a Newton step."""
        _, score, information = likelihood.derivatives(eta)
        return cls(information, information * eta + score)

    def design(self, likelihood: Likelihood, like: PartialledDesign) -> PartialledDesign:
        products = cross_products(likelihood.rows.X, self.pull / self.precision, self.precision)
        columns = CentredDesign(products.counted_as(like.columns.n), like.columns.intercept)
        return PartialledDesign(columns, like.base)

    def towards(self, other: "Sites", share: float) -> "Sites":
        precision = self.precision ** (1 - share) * other.precision**share
        own, others = self.pull / self.precision, other.pull / other.precision
        return Sites(precision, precision * (own + share * (others - own)))

    def leverage(self, posterior: Normals) -> Floats:
        return np.minimum(self.precision * posterior.variance, _MOST_LEVERAGE)

    def cavity(self, posterior: Normals) -> Normals:
        """The posterior of each η without its own row."""
        variance = posterior.variance / (1 - self.leverage(posterior))
        score = self.pull - self.precision * posterior.mean
        return Normals(posterior.mean - variance * score, variance)

    def updated(self, likelihood: Anchored, posterior: Normals) -> "Sites":
        cavity, eta = self.cavity(posterior), posterior.nodes
        logs, score, information = likelihood.derivatives(eta)
        weights = softmax(logs + cavity.log_density(eta), axis=0)
        mean = (weights * eta).sum(axis=0)
        variance = np.maximum((weights * (eta - mean) ** 2).sum(axis=0), 1e-300)
        score, information = ((weights * own).sum(axis=0) for own in (score, information))
        # A likelihood that falls between the nodes, or beyond them, is left to Newton's step.
        precision = (1 / variance - 1 / cavity.variance).clip(information / 20, information)
        new = Sites(precision, precision * mean + score)
        return Sites._make(a + _DAMPING * (b - a) for a, b in zip(self, new, strict=True))


def is_binary(likelihood: Likelihood) -> bool:
    return bool(likelihood.family.edge(likelihood.rows.y, likelihood.rows.trials).all())


def doubt_factor(likelihood: Likelihood, cavity: Normals) -> float:
    """The share of the posterior variance under which the rows best predict one another.

    Classes with a wide gap between them are no draw from the prior, which expects rows near the
    boundary. Only so far as there is such a gap may the factor be below 1.
    """
    rows, scores = likelihood.rows, []
    if not np.ptp(cavity.mean):
        return 1.0
    covariance = np.cov(rows.y / rows.trials, cavity.mean + rows.offset, aweights=rows.weights)
    left = 1 - max(covariance[0, 1], 0) ** 2 / covariance[0, 0] / covariance[1, 1]
    factors = np.maximum(_DOUBTS, min(left / _NORMAL_LEFT, 1) ** 3)
    for factor in factors:
        eta = cavity._replace(variance=factor * cavity.variance).nodes
        logs = likelihood.derivatives(eta)[0] / rows.weights
        scores.append(logsumexp(logs - _GRID**2 / 2, axis=0) @ rows.weights)
    return float(factors[np.argmax(scores)])
