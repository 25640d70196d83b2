"""Which terms come together, and which stand in for one another."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesift.arrays import Bools, Floats, Ints
from bayesift.evidence.base import Evidence
from bayesift.search.result import SearchResult

_MOST_TERMS = 600
_LEAST_INCLUSION = 1e-3
_STAND_IN_CORRELATION = 0.7


@dataclass(frozen=True)
class Likeness:
    """The correlations of the terms that have any real mass."""

    terms: Ints  # the likeliest first
    correlation: Floats  # in absolute value; for factors, the root mean square canonical one

    @classmethod
    def of(cls, evidence: Evidence, inclusion: Floats) -> "Likeness":
        layout = evidence.layout
        terms = np.argsort(-inclusion.round(9), kind="stable")[:_MOST_TERMS]
        terms = terms[inclusion[terms] > _LEAST_INCLUSION]
        if not len(terms):
            return cls(terms, np.empty((0, 0)))
        widths, vectors = layout.widths[terms], evidence.residuals.columns[layout.columns_of(terms)]
        starts = np.cumsum(widths) - widths
        vectors /= np.linalg.norm(vectors, axis=0)
        for start, width in zip(starts[widths > 1], widths[widths > 1], strict=True):
            basis = np.linalg.qr(vectors[:, start : start + width])[0]
            vectors[:, start : start + width] = np.pad(basis, [(0, 0), (0, width - basis.shape[1])])
        squares = np.add.reduceat(np.add.reduceat((vectors.T @ vectors) ** 2, starts), starts, 1)
        return cls(terms, np.sqrt(squares / np.minimum.outer(widths, widths)).clip(max=1))


@dataclass(frozen=True)
class Company:
    """Terms are numbered by their place in `likeness.terms` within, and as candidates without."""

    result: SearchResult
    likeness: Likeness

    @cached_property
    def _held(self) -> Bools:
        """(models, terms)"""
        place = np.full(len(self.result.inclusion) + 1, len(self.likeness.terms))
        place[self.likeness.terms] = np.arange(len(self.likeness.terms))
        held = np.zeros((len(self.result.sample), len(self.likeness.terms) + 1), dtype=bool)
        np.put_along_axis(held, place[self.result.sample], True, axis=1)
        return held[:, :-1]

    @property
    def _inclusion(self) -> Floats:
        return self.result.inclusion[self.likeness.terms]

    def joint(self, least: float, most: int) -> tuple[Ints, Floats]:
        """The terms in their given order, and the probability that each pair is in together."""
        chosen = np.flatnonzero(self._inclusion > least)[:most]
        chosen = chosen[np.argsort(self.likeness.terms[chosen])]
        held, alone = self._held[:, chosen].astype(float), self._inclusion[chosen]
        joint = (held.T * self.result.weights) @ held
        joint = np.clip(
            (joint + joint.T) / 2,
            np.maximum(np.add.outer(alone, alone) - 1, 0),
            np.minimum.outer(alone, alone),
        )
        np.fill_diagonal(joint, alone)
        return self.likeness.terms[chosen], joint

    def stand_ins(self) -> list[tuple[list[int], int]]:
        """Sets of correlated terms that displace one another, and the median number that is in."""
        weights, held, terms = self.result.weights, self._held, self.likeness.terms
        free, sets = np.ones(len(terms), dtype=bool), []
        for first in range(len(terms)):
            if not free[first]:
                continue
            free[first] = False
            rivals = np.flatnonzero(
                free & (self.likeness.correlation[first] >= _STAND_IN_CORRELATION)
            )
            with_it, without = weights * held[:, first], weights * ~held[:, first]
            displaced = (
                with_it @ held[:, rivals] * without.sum()
                < 0.75 * without @ held[:, rivals] * with_it.sum()
            )
            members = [first, *rivals[displaced & (without.sum() > _LEAST_INCLUSION)]]
            free[members] = False
            if len(members) == 1:
                sets.append(([int(terms[first])], int(self._inclusion[first] > 0.5 + 1e-9)))
                continue
            at_least = np.bincount(held[:, members].sum(axis=1), weights)[::-1].cumsum()[::-1]
            median = max(int((at_least[1:] > 0.5).sum()), int(self._inclusion[first] > 0.5))
            sets.append((self._in_order(terms[members]), median))
        return sets

    def _in_order(self, terms: Ints) -> list[int]:
        """The likeliest first, or the first given among those that sampling cannot tell apart."""
        inclusion, error = self.result.inclusion[terms], self.result.error[terms]
        tied = inclusion >= inclusion[0] - 3 * (error + error[0]) - 1e-9
        return [*sorted(terms[tied].tolist()), *terms[~tied].tolist()]

    def credible_sets(self, level: float, least: float) -> list[tuple[list[int], float, float]]:
        """Each set's terms, the probability that any is in, and their least correlation."""
        weights, held, correlation = self.result.weights, self._held, self.likeness.correlation
        free, sets = np.ones(len(correlation), dtype=bool), []

        def coverage(members: list[int]) -> float:
            alone = self._inclusion[members]
            return float(np.clip(weights @ held[:, members].any(axis=1), alone.max(), alone.sum()))

        for first in range(len(correlation)):
            members = [first]
            while free[first] and coverage(members) < level:
                open_ = np.flatnonzero(free & (correlation[members] >= least).all(axis=0))
                gains = (weights * ~held[:, members].any(axis=1)) @ held[:, open_]
                if coverage(members) + gains.sum() < level - 1e-12 or not gains.any():
                    break
                members.append(int(open_[gains.argmax()]))
            if free[first] and coverage(members) >= level:
                for member in members[::-1]:
                    if (
                        len(members) > 1
                        and coverage(rest := [m for m in members if m != member]) >= level
                    ):
                        members = rest
                free[members] = False
                purity = float(correlation[np.ix_(members, members)].min())
                sets.append(
                    (
                        self.likeness.terms[sorted(members)].tolist(),
                        min(1, coverage(members)),
                        purity,
                    )
                )
        return sets
