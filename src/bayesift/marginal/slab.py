"""A `Normal` prior, worked out for one design."""

from dataclasses import dataclass

import numpy as np

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.encoding import Encoding, Term
from bayesift.design.layout import TermLayout
from bayesift.design.partialling import CentredDesign
from bayesift.errors import BayesiftError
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
        cls,
        prior: Normal,
        encoding: Encoding,
        layout: TermLayout,
        columns: CentredDesign,
        sd_y: float,
    ) -> "Slab":
        names, slopes = encoding.coefficients, np.sort(layout.columns)
        coded = _coded_terms(encoding, slopes)
        members = {term.name: [names[c] for c in own] for term, _, own in coded}
        mean, sd = np.zeros(len(names)), np.full(len(names), np.inf)
        mean[slopes] = spread_over(prior.mean, [names[c] for c in slopes], 0, members)
        sd[slopes] = spread_over(prior.sd, [names[c] for c in slopes], np.nan, members)
        if encoding.intercept and prior.intercept_sd is not None:
            mean[0], sd[0] = prior.intercept_mean, prior.intercept_sd
        if np.isnan(sd).any() and sd_y == 0:
            raise BayesiftError("The outcome is constant, so Normal needs an sd.")

        variance = _variances(columns)
        band = np.zeros((len(names), max([1, *np.diff(encoding.edges)])))
        band[:, 0] = least = np.where(np.isnan(sd), np.sqrt(variance) / (sd_y or 1), 1 / sd)
        first = np.arange(len(names))
        for term, start, own in coded:
            named = {*prior.sd} - {term.name} if isinstance(prior.sd, dict) else set()
            if isinstance(prior.sd, tuple) or named & {*members[term.name]}:
                continue
            precision = term.level_precision[np.ix_(own - start, own - start)]
            if np.isnan(sd[own[0]]):
                # The x of sd(y) / sd(x) is an average orthonormal contrast.
                block = columns.products.block(own - encoding.intercept)
                shape = block.T @ block if block.any() else np.diag(variance[own])  # a constant
                covariance = shape * variance[own].sum() / np.trace(shape)
                precision *= np.trace(np.linalg.solve(precision, covariance)) / len(own) / sd_y**2
            else:
                precision /= sd[own[0]] ** 2
            band[own], first[own] = 0, own[0]
            band[own[:, None], own - own[0]] = np.linalg.cholesky(precision).T
            least[own] = np.sqrt(np.linalg.eigvalsh(precision)[0])
        return cls(mean, band, first, least)


def _coded_terms(encoding: Encoding, slopes: Ints) -> list[tuple[Term, int, Ints]]:
    """Each term that is more than a plain column, its first coefficient, and its `slopes`."""
    edges = encoding.edges + encoding.intercept
    ends = np.searchsorted(slopes, edges)
    return [
        (term, int(edges[t]), slopes[ends[t] : ends[t + 1]])
        for t, term in enumerate(encoding.terms)
        if not term.plain and ends[t] < ends[t + 1]
    ]


def _variances(columns: CentredDesign) -> Floats:
    """By coefficient. A constant, which a model without intercept may hold, gets its square."""
    products, shift = columns.products, int(columns.intercept)
    centred = products.squares[:-1]
    squares = np.pad(np.where(centred > 0, centred, columns.squares[shift:-1]), (shift, 0))
    return np.asarray(squares * products.n / max(1, products.n - 1) / products.weight)
