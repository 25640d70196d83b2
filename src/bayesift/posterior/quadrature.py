"""Nodes and weights for the posterior of new rows' η, to integrate a family's functions over.

A posterior's normal components and its draws each have their own rules.
"""

from abc import ABC, abstractmethod
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from bayesift.arrays import Floats, Ints
from bayesift.design.rows import Rows
from bayesift.marginal.base import stratify
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.predictive import COMPONENTS, Eta

_DRAWS = 4096
_hermite_rule = cache(np.polynomial.hermite_e.hermegauss)


class Nodes(NamedTuple):
    eta: Floats  # (rows, nodes)
    weights: Floats  # (nodes,)


class Rules(ABC):
    """For one batch of rows. Each rule is for `some` of them."""

    quantiles: Floats  # of η, if they were asked for

    @abstractmethod
    def usual(self, some: Ints) -> Nodes:
        """For a mean or a variance."""

    @abstractmethod
    def few(self, some: Ints) -> Nodes:
        """For a costly function that varies little."""

    @abstractmethod
    def closely_spaced(self, some: Ints) -> Nodes:
        """For a costly function that is almost a step."""


class NormalRules(Rules):
    """Gauss–Hermite within a few components, moved and stretched to the moments of them all."""

    def __init__(self, eta: Eta, rows: Rows, tails: Floats | None = None) -> None:
        self.eta, self.rows, self.summary = eta, rows, eta(rows, 0, tails)
        self.quantiles = self.summary.quantiles

    def usual(self, some: Ints) -> Nodes:
        return self._hermite(some, 256, 1024)

    def few(self, some: Ints) -> Nodes:
        return self._hermite(some, 8, 40)

    def far_reaching(self, some: Ints) -> Nodes:
        """For a function whose weight may lie in a tail."""
        return self._hermite(some, COMPONENTS, 8 * COMPONENTS)

    def closely_spaced(self, some: Ints) -> Nodes:
        exact, fine = np.linspace(-4.5, 4.5, 25), np.linspace(-4.5, 4.5, 451)
        between = np.array([np.interp(fine, exact, unit) for unit in np.eye(len(exact))])
        quantiles = self.eta(self.rows[some], 0, ndtr(exact)).quantiles
        return Nodes(quantiles @ between, softmax(-(fine**2) / 2))

    def _hermite(self, some: Ints, components: int, budget: int) -> Nodes:
        coarse, rows = self.eta.thinned[components], self.rows[some]
        z, hermite = _hermite_rule(min(32, budget // len(coarse.weights)))
        parts = coarse.linear(rows.X, rows.doubt, components=True)
        nodes = (parts.locations[:, :, None] + parts.scales[:, :, None] * z).reshape(len(some), -1)
        weights = np.outer(coarse.weights, hermite / hermite.sum()).ravel()
        nodes -= (nodes @ weights)[:, None]
        variance = np.maximum(nodes**2 @ weights, 1e-300)
        nodes *= np.sqrt(self.summary.variance[some] / variance)[:, None]
        return Nodes(nodes + self.summary.mean[some, None], weights)


class DrawnRules(Rules):
    """The draws as they are. To move or stretch them would cross the limits that the data set."""

    def __init__(self, draws: Floats, rows: Rows) -> None:
        self.eta = rows.X @ draws.T
        self.eta += rows.offset[:, None]
        if np.ndim(rows.doubt):
            scores = ndtri((np.arange(len(draws)) + 0.5) / len(draws))
            self.eta += np.outer(np.sqrt(rows.doubt), np.random.default_rng(0).permutation(scores))

    def usual(self, some: Ints) -> Nodes:
        count = self.eta.shape[1]
        return Nodes(self.eta[some], np.full(count, 1 / count))

    def few(self, some: Ints) -> Nodes:
        return self._binned(some, 16)

    def closely_spaced(self, some: Ints) -> Nodes:
        return self._binned(some, 256)

    def _binned(self, some: Ints, bins: int) -> Nodes:
        """The means of runs of the sorted draws. Runs are short in the tails."""
        count = self.eta.shape[1]
        inner = np.floor(count * ndtr(np.linspace(-3, 3, bins - 1))).astype(int)
        edges = np.unique(np.r_[0, inner, count])
        sums = np.add.reduceat(np.sort(self.eta[some], axis=1), edges[:-1], axis=1)
        return Nodes(sums / np.diff(edges), np.diff(edges) / count)


class JoinedRules(Rules):
    def __init__(self, parts: list[tuple[float, Rules]], quantiles: Floats) -> None:
        self.shares, self.parts = zip(*parts, strict=True)
        self.quantiles = quantiles

    def usual(self, some: Ints) -> Nodes:
        return self._joined([part.usual(some) for part in self.parts])

    def few(self, some: Ints) -> Nodes:
        return self._joined([part.few(some) for part in self.parts])

    def closely_spaced(self, some: Ints) -> Nodes:
        return self._joined([part.closely_spaced(some) for part in self.parts])

    def _joined(self, nodes: list[Nodes]) -> Nodes:
        if len(nodes) == 1:
            return nodes[0]
        weights = [share * own.weights for share, own in zip(self.shares, nodes, strict=True)]
        return Nodes(np.hstack([own.eta for own in nodes]), np.concatenate(weights))


class SplitPosterior:
    """A posterior's normal components and its draws, and their shares of it."""

    def __init__(self, posterior: Mixture) -> None:
        self.whole, weights = posterior, posterior.weights
        self.drawn_share = float(weights[posterior.is_draw].sum() / weights.sum())
        self.normal_share = float(weights[~posterior.is_draw].sum() / weights.sum())

    @cached_property
    def normal(self) -> Eta:
        if not self.drawn_share:
            return Eta(self.whole)
        kept = np.flatnonzero(~self.whole.is_draw)
        weights = self.whole.weights[kept]
        normal = self.whole.reweighted(kept, weights / weights.sum())
        if self.normal_share < 0.5:  # Few components keep its part of the error as small.
            normal = normal.thinned(1 + int(4 * COMPONENTS * self.normal_share**2))
        return Eta(normal)

    @cached_property
    def draws(self) -> Floats:
        """Of equal weight. A small share needs few."""
        count = np.ceil(_DRAWS * np.sqrt([self.drawn_share]))
        _, kept, shares = stratify((self.whole.weights * self.whole.is_draw)[None], count)
        picks = np.repeat(kept, np.rint(shares * count).astype(int))
        return self.whole.draw_from(picks, np.random.default_rng(0))

    def parts(self, rows: Rows) -> list[tuple[float, Rules]]:
        parts: list[tuple[float, Rules]] = []
        if self.normal_share:
            parts.append((self.normal_share, NormalRules(self.normal, rows)))
        if self.drawn_share:
            parts.append((self.drawn_share, DrawnRules(self.draws, rows)))
        return parts

    def rules(self, rows: Rows, tails: Floats) -> Rules:
        if not self.drawn_share:
            return NormalRules(self.normal, rows, tails if len(tails) else None)
        parts = self.parts(rows)
        if not len(tails):
            quantiles = np.empty((len(rows), 0))
        elif self.normal_share < np.minimum(tails, 1 - tails).min() / 20:  # too little to move them
            eta, _ = parts[-1][1].usual(np.arange(len(rows)))
            eta.sort(axis=1)
            quantiles = eta[:, (tails * eta.shape[1]).astype(int)]
        else:
            quantiles = self._thinned.linear(rows.X, rows.doubt, tails).quantiles
            quantiles += rows.offset[:, None]
        return JoinedRules(parts, quantiles)

    @cached_property
    def _thinned(self) -> Mixture:
        return self.whole.thinned(max(COMPONENTS, len(self.draws)))
