"""The variance of a score whose rows depend on one another within clusters.

The clusters' own totals assume nothing, but are noisy where clusters are few, and are silent on a
column that varies in only one. A working model with a random intercept covers for them there.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import chdtri, ndtri, stdtrit

from bayesift.arrays import Floats, Ints, inverse_of, triangular_factor
from bayesift.marginal.covariance_parameter import merged, posterior_grid, restricted_likelihood
from bayesift.marginal.sandwich import root_of

_PRIOR_DF = 2
_QUANTILE = 0.985
_CONFIDENCE = 0.95
_SLIGHT_LEVERAGE = 0.01
_MOST_LEVERAGE = 0.999
_MOST_LOG_EFFECT = 20


@dataclass(frozen=True)
class Clusters:
    codes: Ints

    @cached_property
    def _members(self) -> Any:
        from scipy.sparse import csr_matrix

        n = len(self.codes)
        return csr_matrix((np.ones(n), (self.codes, np.arange(n))))

    def sums(self, values: Floats, weights: Floats | None = None) -> Floats:
        """Over the first axis."""
        members = self._members if weights is None else self._members.multiply(weights).tocsr()
        sums = np.asarray(members @ values.reshape(len(values), -1))
        return sums.reshape(len(sums), *values.shape[1:])

    def means(self, values: Floats, weights: Floats) -> Floats:
        return self.sums(values, weights / self.sums(weights)[self.codes])

    def with_means_scaled(self, values: Floats, weights: Floats, scale: Floats) -> Floats:
        """Each cluster's mean times its scale, and the deviations from it as they were."""
        return values + (self.means(values, weights).T * (scale - 1)).T[self.codes]

    def unbiased_scores(self, basis: Floats, information: Floats, score: Floats) -> Floats:
        """By row, those of CR2 (Bell and McCaffrey 2002): the fit's pull on each cluster is undone.

        The basis is orthonormal under the information.
        """
        root = np.sqrt(information)
        basis, residuals = basis * root[:, None], score / root
        # For most clusters, the first term of the series for (I − H)^-½ will do.
        pull = np.einsum("ij,ij->i", basis, self.sums(basis, residuals)[self.codes]) / 2
        leverage = self.sums(np.einsum("ij,ij->i", basis, basis))
        starts, members = self._members.indptr, self._members.indices
        for cluster in np.flatnonzero(leverage > _SLIGHT_LEVERAGE):
            own = members[starts[cluster] : starts[cluster + 1]]
            directions, roots, _ = np.linalg.svd(basis[own], full_matrices=False)
            growth = (1 - np.minimum(roots**2, _MOST_LEVERAGE)) ** -0.5 - 1
            pull[own] = directions @ (growth * (residuals[own] @ directions))
        return np.asarray(root * (residuals + pull))


class RandomIntercept:
    """The restricted likelihood of weighted least squares with a random intercept.

    Its parameter s is the log of the factor by which that inflates the variance of a typical
    cluster's mean. The rows' own variance is a scale times what their weights imply.
    """

    def __init__(self, clusters: Clusters, columns: Floats, weights: Floats, ratio: float) -> None:
        """The last column is the response.

        The weights are precisions for means. A row's square times its weight has the mean `ratio`,
        which is 1 unless they are sampling weights.
        """
        totals, means = clusters.sums(weights), clusters.means(columns, weights)
        within = (columns - means[clusters.codes]) * np.sqrt(weights / ratio)[:, None]
        self.typical, within = float(totals.mean()), triangular_factor(within)
        between, sizes, self.sizes = merged(
            means * np.sqrt(totals)[:, None], totals / self.typical, 0.1
        )
        self._rows = np.vstack([within, between])
        self._row_sizes = np.r_[np.zeros(len(within)), sizes]

    def variances(
        self, base: int, coefficients: Floats, base_df: float, least_scale: float
    ) -> tuple[float, float]:
        """The scale, up to 1, and the intercepts' variance. The response is a model's residual.

        Columns that are constant within clusters may leave nothing to learn from. So the variance
        has an exponential prior, whose mean is what the base model leaves. Its posterior mean
        allows for few clusters much as a t distribution would.
        """
        size = len(coefficients)
        of_base = np.eye(size + 1)[:, [*range(base), size]]
        of_base[base:size, -1] = coefficients[base:]
        bare = partial(self._fit, self._rows @ of_base, base_df, (least_scale, np.inf))
        full = partial(self._fit, self._rows, max(base_df + base - size, 1), (least_scale, 1))
        # The slope settles a likelihood that is flat, as it is if the base holds the clusters.
        nodes, weights = posterior_grid(lambda s: bare(s)[0] - s, 0, _MOST_LOG_EFFECT)
        prior_mean = weights @ [bare(s)[1] * np.exp(s) for s in nodes]

        def log_posterior(s: float) -> float:
            log_likelihood, scale = full(s)
            relative = scale * np.exp(s) / prior_mean
            return float(log_likelihood + np.log(relative) - relative)

        nodes, weights = posterior_grid(log_posterior, 0, _MOST_LOG_EFFECT)
        scales = np.array([full(s)[1] for s in nodes])
        return float(weights @ scales), float(weights @ (scales * np.expm1(nodes)) / self.typical)

    def _fit(
        self, rows: Floats, df: float, limits: tuple[float, float], s: float
    ) -> tuple[float, float]:
        """The log likelihood, and the scale."""
        whitened = rows / np.sqrt(1 + np.expm1(s) * self._row_sizes)[:, None]
        log_likelihood, scale = restricted_likelihood(whitened, df, limits)
        return log_likelihood - np.log1p(np.expm1(s) * self.sizes).sum() / 2, scale


@dataclass(frozen=True)
class ClusteredScores:
    """Under the working model, a row's score is its own noise plus information × an intercept."""

    clusters: Clusters
    information: Floats
    scores: Floats  # by row, as `unbiased_scores` gives them
    within: Floats  # the variance of each row's own noise
    between: float  # the variance of the intercepts

    def floor_root(self, basis: Floats) -> Floats:
        """The Cholesky factor of the working model's variance of basis' score."""
        shared = np.sqrt(self.between) * self.clusters.sums(basis, self.information)
        return triangular_factor(np.vstack([basis * np.sqrt(self.within)[:, None], shared]))

    def totals(self, basis: Floats) -> Floats:
        """By cluster. Their cross-products are the meat."""
        return self.clusters.sums(basis, self.scores)

    @cached_property
    def mean_shares(self) -> Floats:
        """By cluster: the share of the information in its mean that its intercept leaves."""
        information, within = self.clusters.sums(self.information), self.clusters.sums(self.within)
        return np.asarray(within / (within + self.between * information**2))

    def floors(self, X: Floats) -> Floats:
        """The working model's variance of X score, for X of shape (terms, width, rows)."""
        shared = self.clusters.sums(X.T, self.information).T
        return np.asarray(_gram(X * np.sqrt(self.within)) + self.between * _gram(shared))

    def spread(self, X: Floats) -> Floats:
        """By term: the squared totals of X score in units of its floor, and their df.

        Each cluster counts by its share of the floor (Carter, Schnepel and Steigerwald 2017).
        """
        values, vectors = np.linalg.eigh(self.floors(X))
        values = np.where(values > 1e-12 * values[:, -1:], values, np.inf)
        X = ((vectors / np.sqrt(values)[:, None]).transpose(0, 2, 1) @ X).T
        sums, squares, shares = self.clusters.sums, (X**2).sum(axis=1), self._shares(X)
        rank = shares.sum(axis=0) + 1e-150
        effective = rank**2 / ((shares**2).sum(axis=0) + 1e-300)
        # An effect that the fit lacks adds to every total, in proportion to the information.
        totals, information = sums(X, self.scores), sums(squares, self.information)
        totals -= (information / (information.sum(axis=0) + 1e-300))[:, None] * totals.sum(axis=0)
        squared = effective * (totals**2).sum(axis=(0, 1)) / rank
        return np.column_stack([squared, np.maximum(effective - 1, 0)])

    def upper_bounds(self, X: Floats) -> Floats:
        """On the variance of each column's score, for the eigenvectors of a meat as the columns.

        The least eigenvalues fall short by chance, the more so the more leverage the clusters have
        among the totals or in the fit. That is taken from their degrees of freedom.
        """
        totals, information = self.totals(X), self.information
        among_totals = (np.linalg.qr(totals)[0] ** 2).sum(axis=1)
        sums = self.clusters.sums(X, information) @ inverse_of(root_of(X, information))
        in_fit = (sums**2).sum(axis=1) / self.clusters.sums(information)
        shares = self._shares(X[:, None])
        shares /= shares.sum(axis=0)
        effective = 1 / (shares**2).sum(axis=0)
        df = (effective - 1) * (1 - np.maximum(among_totals, in_fit) @ shares) ** 2
        bounds = (totals**2).sum(axis=0) * effective / chdtri(np.maximum(df, 0.1), _CONFIDENCE)
        return np.where(df > 0.1, np.maximum(bounds, self.within @ X**2), np.inf)

    def _shares(self, X: Floats) -> Floats:
        """Of the floor, by cluster and term, for X of shape (rows, width, terms)."""
        own = self.clusters.sums((X**2).sum(axis=1), self.within)
        shared = (self.clusters.sums(X, self.information) ** 2).sum(axis=1)
        return np.asarray(own + self.between * shared)


def excess(spreads: Floats) -> Floats:
    """By term: how many times its floor the variance is, drawn towards what the others show.

    They count as a few more clusters, and so stand in where a term varies in only one or two.
    """
    squares, df = spreads.T
    usual = (np.maximum(squares, df).sum() + _PRIOR_DF) / (df.sum() + _PRIOR_DF)
    return np.asarray((squares + _PRIOR_DF * usual) / (df + _PRIOR_DF))


def safe_excess(spreads: Floats) -> Floats:
    """At least 1, and raised so that a normal's quantile is that of Student's t."""
    widening = stdtrit(spreads[:, 1] + _PRIOR_DF, _QUANTILE) / ndtri(_QUANTILE)
    return np.asarray(np.maximum(excess(spreads) * widening**2, 1))


def _gram(X: Floats) -> Floats:
    return X @ X.transpose(0, 2, 1)
