"""A `Normal` prior, worked out for one design."""

from dataclasses import dataclass

import numpy as np

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.encoding import Encoding
from bayesift.design.layout import Layout
from bayesift.errors import BayesiftError
from bayesift.evidence.columns import Columns
from bayesift.priors.base import spread_over
from bayesift.priors.normal import Normal


@dataclass(frozen=True)
class Slab:
    """A normal prior whose precision is T'T, with T upper triangular within each term."""

    mean: Floats  # by coefficient, as are the rest
    band: Floats  # (coefficients, widest term): row j of T, from its term's first column on
    first: Ints  # the first column of the coefficient's term
    least: Floats  # the root of the least eigenvalue of the term's precision; 0 if it is flat

    @property
    def proper(self) -> Bools:
        return self.least > 0

    @property
    def diagonal(self) -> Floats:
        own = np.arange(len(self.first))
        return np.asarray(self.band[own, own - self.first])

    def root(self, columns: Ints) -> Floats:
        """T for each model, of shape (models, K, K)."""
        first = self.first[columns]
        entries = self.band[columns[:, :, None], (columns - first)[:, None, :]]
        return np.where(first[:, :, None] == first[:, None, :], entries, 0)

    @classmethod
    def of(
        cls, prior: Normal, encoding: Encoding, layout: Layout, columns: Columns, sd_y: float
    ) -> "Slab":
        names, shift = encoding.coefficients, int(encoding.intercept)
        slopes = np.sort(layout.columns)
        chosen = np.zeros(len(names), dtype=bool)
        chosen[slopes] = True
        terms = {
            t: edge + np.flatnonzero(chosen[edge : encoding.edges[t + 1] + shift])
            for t, edge in enumerate(encoding.edges[:-1] + shift)
            if not encoding.terms[t].plain
        }
        members = {encoding.terms[t].name: [names[c] for c in own] for t, own in terms.items()}
        mean, sd = np.zeros(len(names)), np.full(len(names), np.inf)
        mean[slopes] = spread_over(prior.mean, [names[c] for c in slopes], 0, members)
        sd[slopes] = spread_over(prior.sd, [names[c] for c in slopes], np.nan, members)
        if encoding.intercept and prior.intercept_sd is not None:
            mean[0], sd[0] = prior.intercept_mean, prior.intercept_sd
        if np.isnan(sd).any() and sd_y == 0:
            raise BayesiftError("The outcome is constant, so Normal needs an sd.")

        products = columns.products
        centred = products.squares[:-1]
        variance = np.where(centred > 0, centred, columns.squares[shift:-1])
        variance = np.pad(
            variance * products.n / (products.n - 1 or 1) / products.weight, (shift, 0)
        )
        band = np.zeros((len(names), max([1, *np.diff(encoding.edges)])))
        band[:, 0] = least = np.where(np.isnan(sd), np.sqrt(variance) / (sd_y or 1), 1 / sd)
        first = np.arange(len(names))
        for t, own in terms.items():
            named = {*prior.sd} - {encoding.terms[t].name} if isinstance(prior.sd, dict) else set()
            by_name = isinstance(prior.sd, tuple) or any(names[c] in named for c in own)
            if by_name or not len(own):
                continue
            places = own - encoding.edges[t] - shift
            precision = encoding.terms[t].level_precision[np.ix_(places, places)]
            if np.isnan(sd[own[0]]):
                block = products.block(own - shift)
                spread = np.trace(np.linalg.solve(precision, block.T @ block)) / len(own)
                precision = precision * spread * variance[own].sum() / (block**2).sum() / sd_y**2
            else:
                precision = precision / sd[own[0]] ** 2
            band[own], first[own] = 0, own[0]
            band[own[:, None], own - own[0]] = np.linalg.cholesky(precision).T
            least[own] = np.sqrt(np.linalg.eigvalsh(precision)[0])
        return cls(mean, band, first, least)
