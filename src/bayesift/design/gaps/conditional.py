"""The distribution of each row's missing cells given its other cells, for normal columns."""

from typing import NamedTuple

import numpy as np

from bayesift.arrays import Bools, Floats, Ints, chunks_of, inverse_of


class SameCount(NamedTuple):
    """Rows that lack the same number of cells, so that their algebra can be stacked."""

    rows: Ints  # (rows, 1)
    places: Ints  # (rows, missing cells)
    patterns: Ints  # the distinct rows of `places`
    pattern: Ints  # by row

    @classmethod
    def each(cls, missing: Bools) -> list["SameCount"]:
        counts, groups = missing.sum(axis=1), []
        keys = np.random.default_rng(0).integers(2**50, size=missing.shape[1])
        for size in np.unique(counts[counts > 0]).tolist():
            rows = np.flatnonzero(counts == size)
            for some in chunks_of(rows, size**2):
                places = np.nonzero(missing[some])[1].reshape(-1, size)
                sums = np.take(keys, places).sum(axis=1)
                _, first, pattern = np.unique(sums, return_index=True, return_inverse=True)
                groups.append(cls(some[:, None], places, places[first], pattern))
        return groups

    @property
    def pairs(self) -> tuple[Ints, Ints]:
        """Indexes each pattern's square out of a matrix."""
        return self.patterns[:, :, None], self.patterns[:, None, :]

    def times(self, matrices: Floats, vectors: Floats) -> Floats:
        """Each row's vector times its pattern's symmetric matrix."""
        if len(matrices) == 1:
            return np.asarray(vectors @ matrices[0])
        return np.asarray(np.einsum("rij,rj->ri", matrices[self.pattern], vectors))


class JointCells:
    """S is a row's conditional covariance, which is 0 outside its missing cells."""

    def __init__(self, centred: Floats, groups: list[SameCount], covariance: Floats) -> None:
        """`centred` holds 0 in the missing cells, and gets their conditional means."""
        sd = np.sqrt(np.diag(covariance))
        precision = inverse_of(covariance / np.outer(sd, sd)) / np.outer(sd, sd)
        self.means, self.groups, self.precision = centred, groups, precision
        self.covariances = [inverse_of(precision[group.pairs]) for group in groups]
        for group, S in zip(groups, self.covariances, strict=True):
            pull = np.take_along_axis(centred[group.rows[:, 0]] @ precision, group.places, axis=1)
            centred[group.rows, group.places] = -group.times(S, pull)

    def distances(self) -> Floats:
        """The squared Mahalanobis distance of each row's known cells."""
        return np.asarray(np.einsum("ij,ij->i", self.means @ self.precision, self.means))

    def times(self, beta: Floats) -> Floats:
        """S β, by row."""
        products = np.zeros(self.means.shape)
        for group, S in zip(self.groups, self.covariances, strict=True):
            by_pattern = np.einsum("pij,pj->pi", S, beta[group.patterns])
            products[group.rows, group.places] = by_pattern[group.pattern]
        return products

    def variance(self, draws: Floats) -> Floats:
        """β'S β by row, averaged over the draws of β."""
        second, variance = draws.T @ draws / len(draws), np.zeros(len(self.means))
        for group, S in zip(self.groups, self.covariances, strict=True):
            variance[group.rows[:, 0]] = (S * second[group.pairs]).sum(axis=(1, 2))[group.pattern]
        return variance

    def total(self, weights: Floats) -> Floats:
        """The weighted sum of S over the rows."""
        width = self.means.shape[1]
        total = np.zeros(width**2)
        for group, S in zip(self.groups, self.covariances, strict=True):
            shares = np.bincount(group.pattern, weights[group.rows[:, 0]])
            first, second = group.pairs
            cells = (first * width + second).ravel()
            total += np.bincount(cells, (S * shares[:, None, None]).ravel(), len(total))
        return total.reshape(width, width)

    @staticmethod
    def squares(values: Floats, weights: Floats) -> Floats:
        """The weighted sum of each row's outer product, in the shape of `total`."""
        return np.asarray((values.T * weights) @ values)


class IndependentCells:
    """The same for columns that tell nothing of one another. S is held as its diagonal."""

    def __init__(self, centred: Floats, missing: Bools, variances: Floats) -> None:
        self.means, self.variances = centred, missing * variances

    def times(self, beta: Floats) -> Floats:
        return np.asarray(self.variances * beta)

    def variance(self, draws: Floats) -> Floats:
        return np.asarray(self.variances @ (draws**2).mean(axis=0))

    def total(self, weights: Floats) -> Floats:
        return np.asarray(weights @ self.variances)

    @staticmethod
    def squares(values: Floats, weights: Floats) -> Floats:
        return np.asarray(weights @ values**2)


def covariance_of(cells: JointCells | IndependentCells, betas: Floats) -> Floats:
    """β_k'S β_l, by row and by pair of the betas."""
    return np.stack([cells.times(beta) @ betas.T for beta in betas], axis=1)
