"""Two fits that all others start from: the base model, and a pilot model that fits well."""

from functools import cached_property

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.collinearity import forward_path
from bayesift.design.cross_products import cross_products
from bayesift.design.layout import TermLayout
from bayesift.design.partialling import CentredDesign, PartialledDesign
from bayesift.kernels.laplace import LOG_INTEGRAL, GNodes
from bayesift.marginal.glm.fitter import Fitter, g_nodes
from bayesift.marginal.glm.likelihood import Likelihood

FLAT_VARIANCE = 1e6
"""Of η under a flat prior. It is finite so that every model has a mode, even under separation."""

TIGHT = 1e-7  # the tolerance of a fit whose coefficients are used


class BaseFit:
    """The base model, and the g-prior that its information gives the other coefficients."""

    def __init__(self, likelihood: Likelihood, base: Ints) -> None:
        self.likelihood, self.base, self.X = likelihood, base, likelihood.design(base)
        shares = likelihood.rows.weights / likelihood.rows.weights.sum()
        self.flat_precision = (self.X * shares) @ self.X.T / FLAT_VARIANCE
        start = np.zeros(len(base))
        if likelihood.columns.intercept:
            self.flat_precision[0], self.flat_precision[:, 0] = 0, 0
            self.flat_precision[0, 0] = likelihood.intercept_precision
            start[0] = likelihood.average_eta
        fitter = Fitter(likelihood, base, self._flat, start, start @ self.X)
        fits = fitter.fit(base[None], single_g(0, 1.0), TIGHT, keep_modes=True)
        self.beta, self.eta = fits.modes.beta[0], fits.modes.beta[0] @ self.X
        information = likelihood.information(self.eta)
        # The floor keeps the rank of the columns within an empty group.
        self.information = information + 1e-11 * shares * information.sum()
        self.n = max(likelihood.worth(self.information), 2.0)

    def _flat(self, coefficients: Ints, X: Floats) -> tuple[Floats, Floats]:
        return self.flat_precision, np.zeros(len(X))

    def g_prior(self, coefficients: Ints, X: Floats) -> tuple[Floats, Floats]:
        """The information of the added columns, given the base, at the base model's mode."""
        k0, roots = len(self.base), np.sqrt(self.information)
        own = self.likelihood.within(X[k0:], self.information) * roots
        own -= np.dot(own @ self._basis, self._basis.T)  # `@` is slow for a basis of one.
        precision = np.zeros((len(X), len(X)))
        precision[:k0, :k0], precision[k0:, k0:] = self.flat_precision, own @ own.T
        return precision, np.zeros(len(X))

    @cached_property
    def _basis(self) -> Floats:
        X = self.likelihood.within(self.X, self.information)
        return np.asarray(np.linalg.qr((X * np.sqrt(self.information)).T)[0])

    def fitter(self, pilot_eta: Floats | None = None) -> Fitter:
        eta = self.eta if pilot_eta is None else pilot_eta
        return Fitter(self.likelihood, self.base, self.g_prior, self.beta, eta)

    def mode(self, columns: Ints, g: float) -> Floats:
        """η at the posterior mode of one model, whose columns start with the base."""
        nodes = single_g(len(columns) - len(self.base), g)
        beta = self.fitter().fit(columns[None], nodes, TIGHT, keep_modes=True).modes.beta[0]
        return np.asarray(beta @ self.likelihood.design(columns))

    def working_design(self, etas: Floats, g: float) -> PartialledDesign:
        """The least-squares problem that is a Newton step under the g-prior.

        The likelihood's derivatives are averaged over some values of η, of shape (values, rows).
        """
        likelihood, eta, pull = self.likelihood, etas.mean(axis=0), self.information / g
        _, score, information = likelihood.derivatives(etas).mean(axis=1)
        weights = information + pull + 1e-9 * information.mean()
        y = eta + (score - pull * (eta - self.eta)) / weights
        X, y = likelihood.within(likelihood.rows.X.T, weights).T, likelihood.within(y, weights)
        products = cross_products(X, y, weights).counted_as(likelihood.columns.n)
        return PartialledDesign(CentredDesign(products, likelihood.columns.intercept), self.base)


def single_g(columns: int, g: float) -> GNodes:
    return g_nodes([(np.log([g]), np.zeros(1))] * (columns + 1))


def pilot_model(base: BaseFit, layout: TermLayout) -> Ints:
    """Forward selection on the base model's working response, cut where noise would begin."""
    working, p = base.working_design(base.eta[None], base.n), len(layout.columns)
    if not p or not working.rss:
        return layout.base
    steps = int(np.clip(1e9 / len(base.eta) / p, 30, 150))  # Each is a pass over the data.
    path, _ = forward_path(working, layout.columns, min(max(working.df // 4, 1), steps))
    sizes = np.unique(np.geomspace(1, len(path) + 1, 20).round().astype(int)) - 1
    own = np.where(np.arange(len(path)) < sizes[:, None], path, -1)
    nested = np.column_stack([np.tile(layout.base, (len(sizes), 1)), own])
    fits = base.fitter().fit(nested, single_g(len(path), base.n), 0.1)
    size = sizes[np.argmax(fits.results[:, LOG_INTEGRAL] - np.log(p / 4 + 1) * sizes)]
    return np.concatenate([layout.base, path[:size]])
