"""One normal likelihood for each row in place of its own, by expectation propagation.

A row's site is matched to its likelihood where the other rows and the prior say that its η lies.
Unlike an expansion at the mode, that holds where the columns separate two classes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from bayesift.arrays import Floats
from bayesift.design.cross_products import cross_products
from bayesift.design.partialling import CentredDesign, PartialledDesign
from bayesift.design.rows import Rows
from bayesift.marginal.glm.likelihood import Likelihood, RowDistribution
from bayesift.marginal.hyperparameter import Estimate

_GRID = np.linspace(-6, 6, 61)[:, None]  # in posterior sds
_DAMPING = 0.7
_ANCHOR = 0.1  # rows
MOST_LEVERAGE = 1 - 1e-6
DOUBTS = np.geomspace(1, 0.03, 15)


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
        precision += 1e-9 * self.likelihood.rows.weights
        pull = precision * self.likelihood.within(eta - centre, precision)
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
        X, y = (
            likelihood.within(v, self.precision)
            for v in (likelihood.rows.X.T, self.pull / self.precision)
        )
        products = cross_products(X.T, y, self.precision)
        columns = CentredDesign(products.counted_as(like.columns.n), like.columns.intercept)
        return PartialledDesign(columns, like.base)

    def towards(self, other: "Sites", share: float) -> "Sites":
        precision = self.precision ** (1 - share) * other.precision**share
        own, others = self.pull / self.precision, other.pull / other.precision
        return Sites(precision, precision * (own + share * (others - own)))

    def leverage(self, posterior: Normals) -> Floats:
        return np.minimum(self.precision * posterior.variance, MOST_LEVERAGE)

    def cavity(self, posterior: Normals) -> Normals:
        """The posterior of each η without its own row."""
        variance = posterior.variance / (1 - self.leverage(posterior))
        score = self.pull - self.precision * posterior.mean
        return Normals(posterior.mean - variance * score, variance)

    def updated(self, likelihood: Anchored, posterior: Normals) -> "Sites":
        if not likelihood.likelihood.is_sum_over_rows:  # No row has a likelihood to be matched to.
            return self.damped(Sites.at(likelihood, posterior.mean))
        cavity, eta = self.cavity(posterior), posterior.nodes
        logs, score, information = likelihood.derivatives(eta)
        weights = softmax(logs + cavity.log_density(eta), axis=0)
        mean = (weights * eta).sum(axis=0)
        variance = np.maximum((weights * (eta - mean) ** 2).sum(axis=0), 1e-300)
        score, information = ((weights * own).sum(axis=0) for own in (score, information))
        # A likelihood that falls between the nodes, or beyond them, is left to Newton's step.
        precision = (1 / variance - 1 / cavity.variance).clip(information / 20, information)
        return self.damped(Sites(precision, precision * mean + score))

    def damped(self, new: "Sites") -> "Sites":
        return Sites._make(a + _DAMPING * (b - a) for a, b in zip(self, new, strict=True))


def left_out_dispersion(
    family_at: Callable[[float], RowDistribution], rows: Rows, sites: Sites, posterior: Normals
) -> Estimate:
    """From each row's likelihood given the others, under a prior that is flat in its root."""
    from scipy.interpolate import CubicSpline

    eta = posterior.nodes
    unseen = sites.cavity(posterior).log_density(eta)
    least = 0.01 / (1 + rows.y.max()) if family_at(1).has_edge else 1e-5
    values, eta = np.geomspace(least, 30, 40), eta + rows.offset
    by_row = [
        logsumexp(family_at(value).log_density(rows.y, eta, rows.trials) + unseen, axis=0)
        for value in values
    ]
    curve = CubicSpline(np.log(values), by_row @ rows.weights + np.log(values) / 2)
    fine = np.linspace(np.log(values[0]), np.log(values[-1]), 2000)
    return Estimate.of(np.exp(fine), softmax(curve(fine)))


def has_classes(likelihood: Likelihood) -> bool:
    """Two, or more that have no order."""
    return likelihood.family.is_stacked or (
        likelihood.is_sum_over_rows and likelihood.can_be_perfect
    )


def doubt_factor(likelihood: Likelihood, cavity: Normals) -> float:
    """The share of the posterior variance under which the rows best predict one another.

    Classes with a wide gap between them are no draw from the prior, which expects rows near the
    boundary.
    """
    rows, scores = likelihood.rows, []
    for factor in DOUBTS:
        eta = cavity._replace(variance=factor * cavity.variance).nodes
        logs = likelihood.derivatives(eta)[0] / rows.weights
        scores.append(logsumexp(logs - _GRID**2 / 2, axis=0) @ rows.weights)
    return float(DOUBTS[np.argmax(scores)])
