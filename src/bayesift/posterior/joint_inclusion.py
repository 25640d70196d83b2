"""Which terms come together, and which stand in for one another."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesift.arrays import Bools, Floats, Ints
from bayesift.marginal.base import MarginalLikelihood
from bayesift.search.result import SearchResult

_MOST_TERMS = 600
_LEAST_INCLUSION = 1e-3
_STAND_IN_CORRELATION = 0.7
_DISPLACEMENT = 3  # the factor by which a stand-in's odds rise when the rest of its set is out
_SPARE = 0.05  # inclusion, given the correlated terms that are already kept
_NEGLIGIBLE = 1e-4
_RIVALRY = -0.18  # the correlation between two terms' being in; the prior's is 0 or more
_UNSETTLED = 0.45  # from an inclusion of a half
_MOST_RIVALS = 50
_LIKELY = 0.75
HALF = 0.5 + 1e-9  # so that rounding does not lift exact twins over it


@dataclass(frozen=True)
class TermCorrelation:
    """The correlations of the terms that have any real mass."""

    terms: Ints  # the likeliest first
    correlation: Floats  # in absolute value; for factors, the root mean square canonical one

    @classmethod
    def of(cls, marginal: MarginalLikelihood, inclusion: Floats) -> "TermCorrelation":
        layout = marginal.layout
        terms = np.argsort(-inclusion.round(9), kind="stable")[:_MOST_TERMS]
        terms = terms[inclusion[terms] > _LEAST_INCLUSION]
        if not len(terms):
            return cls(terms, np.empty((0, 0)))
        widths, vectors = (
            layout.widths[terms],
            marginal.partialled.columns[layout.columns_of(terms)],
        )
        starts = np.cumsum(widths) - widths
        vectors /= np.linalg.norm(vectors, axis=0)
        for start, width in zip(starts[widths > 1], widths[widths > 1], strict=True):
            basis = np.linalg.qr(vectors[:, start : start + width])[0]
            vectors[:, start : start + width] = np.pad(basis, [(0, 0), (0, width - basis.shape[1])])
        squares = np.add.reduceat(np.add.reduceat((vectors.T @ vectors) ** 2, starts), starts, 1)
        return cls(terms, np.sqrt(squares / np.minimum.outer(widths, widths)).clip(max=1))

    def beside(self, other: "TermCorrelation", inclusion: Floats) -> "TermCorrelation":
        """With more terms, which count as unrelated to these."""
        terms, size = np.r_[self.terms, other.terms], len(self.terms)
        correlation = np.zeros((len(terms), len(terms)))
        correlation[:size, :size], correlation[size:, size:] = self.correlation, other.correlation
        order = np.lexsort((terms, -inclusion[terms].round(9)))
        order = order[inclusion[terms[order]] > _LEAST_INCLUSION]
        return TermCorrelation(terms[order], correlation[np.ix_(order, order)])


@dataclass(frozen=True)
class JointInclusion:
    """Terms are numbered by their place in `similarity.terms` within, and as candidates without."""

    result: SearchResult
    similarity: TermCorrelation

    @cached_property
    def _held(self) -> Bools:
        """(models, terms)"""
        place = np.full(len(self.result.inclusion) + 1, len(self.similarity.terms))
        place[self.similarity.terms] = np.arange(len(self.similarity.terms))
        held = np.zeros((len(self.result.sample), len(self.similarity.terms) + 1), bool, "F")
        np.put_along_axis(held, place[self.result.sample], True, axis=1)
        return held[:, :-1]

    @cached_property
    def _inclusion(self) -> Floats:
        return self.result.inclusion[self.similarity.terms]

    def pairs(self, least: float, most: int) -> tuple[Ints, Floats]:
        """The terms in their given order, and the probability that each pair is in together."""
        chosen = np.flatnonzero(self._inclusion > least)[:most]
        chosen = chosen[np.argsort(self.similarity.terms[chosen])]
        held, alone = self._held[:, chosen].astype(float), self._inclusion[chosen]
        joint = (held.T * self.result.weights) @ held
        # The inclusions are known better than the sample of models knows them.
        scale = alone / np.maximum(np.diag(joint), 1e-12)
        joint *= np.outer(scale, scale)
        joint = np.clip(
            (joint + joint.T) / 2,
            np.maximum(np.add.outer(alone, alone) - 1, 0),
            np.minimum.outer(alone, alone),
        )
        np.fill_diagonal(joint, alone)
        return self.similarity.terms[chosen], joint

    def stand_ins(self) -> list[tuple[list[int], int]]:
        """Sets of terms to keep from: the members, those to keep first, and how many those are.

        A set counts if it is more likely than not to have a member in the model. Most sets are
        one term; the others are correlated terms that are each in when the rest are out.
        """
        weights, terms = self.result.weights, self.similarity.terms
        free, taken, sets = np.ones(len(terms), dtype=bool), np.zeros(len(terms), dtype=bool), []
        for first, correlation in enumerate(self.similarity.correlation):
            alike = correlation >= _STAND_IN_CORRELATION
            near = np.flatnonzero(free & alike)
            if not free[first] or self._inclusion[near].sum() <= HALF:
                continue
            near = near[np.lexsort((-correlation[near], near != first))]
            members = self._displacing(near, weights)
            # A total adds nothing to its parts, however often it is in without them.
            given = weights * self._held[:, taken & alike].all(axis=1)
            spare = given @ self._held[:, members].any(axis=1) < _SPARE * given.sum()
            if spare or self._any_in(members) <= HALF:
                continue
            # One may not be enough, as when a table has totals beside their parts.
            kept = [self._likeliest(members)]
            counts = self._held[:, near].sum(axis=1)
            while weights @ (counts > len(kept)) > HALF and len(kept) < len(members):
                given = weights * self._held[:, kept].all(axis=1)
                rest = self._displacing(members[~np.isin(members, kept)], given)
                if given @ self._held[:, rest].any(axis=1) <= given.sum() * HALF:
                    break
                kept.append(self._likeliest(rest))
            free[members], taken[kept] = False, True
            others = np.setdiff1d(members, kept)
            sets.append((terms[np.r_[kept, others]].tolist(), len(kept)))
        return sets

    def rivals(self) -> list[tuple[list[int], float]]:
        """Sets of terms that drive one another out, and the probability that any of a set is in.

        They need not be much alike: one may be a sum of the others, or hold them as its levels.
        """
        places = np.flatnonzero(np.abs(self._inclusion - 0.5) < _UNSETTLED)[:_MOST_RIVALS]
        if len(places) < 2:
            return []
        covariance = np.cov(self._held[:, places].T, aweights=self.result.weights, ddof=0)
        sd = np.sqrt(np.diag(covariance))
        is_rival, sets = covariance < _RIVALRY * np.outer(sd, sd), []
        free = np.ones(len(places), dtype=bool)
        for first in range(len(places)):
            if free[first] and (others := np.flatnonzero(free & is_rival[first])).size:
                free[members := np.r_[first, others]] = False
                terms = self.similarity.terms[places[members]].tolist()
                sets.append((terms, self._any_in(places[members])))
        return [(terms, probability) for terms, probability in sets if probability > _LIKELY]

    def _displacing(self, candidates: Ints, weights: Floats) -> Ints:
        """The first candidate and its stand-ins, found by dropping the others from the end.

        Pairs cannot tell: of twenty copies, any one being out says little about any other.
        """
        counts, total = self._held[:, candidates].sum(axis=1), weights.sum()
        none, stays = weights @ (counts == 0), np.ones(len(candidates), dtype=bool)
        for place in reversed(range(len(candidates))):
            models = np.flatnonzero(self._held[:, candidates[place]])
            alone = weights[models] @ (counts[models] == 1)
            beside = weights[models].sum() - alone
            only_others = total - none - alone - beside
            stays[place] = (
                alone
                > max(_NEGLIGIBLE * total, _DISPLACEMENT * none * beside / max(only_others, 1e-12))
                and only_others > _NEGLIGIBLE * total
            )
            if not stays[place]:
                counts[models] -= 1
                none += alone
        return candidates[stays] if stays[0] else candidates[:1]

    def _likeliest(self, members: Ints) -> int:
        """Among those that sampling cannot tell apart, the one that was given first."""
        terms, inclusion = self.similarity.terms[members], self._inclusion[members]
        error = self.result.error[terms]
        tied = inclusion >= inclusion.max() - 3 * (error + error[inclusion.argmax()]) - 1e-9
        return int(members[tied][terms[tied].argmin()])

    def _any_in(self, members: Ints | list[int]) -> float:
        """From the sample of models, within the bounds that the sharper inclusions set."""
        alone = self._inclusion[members]
        sampled = self.result.weights @ self._held[:, members].any(axis=1)
        return float(np.clip(sampled, alone.max(), min(alone.sum(), 1)))

    def credible_sets(self, level: float, least: float) -> list[tuple[list[int], float, float]]:
        """Each set's terms, the probability that any is in, and their least correlation."""
        correlation = self.similarity.correlation
        free, sets = np.ones(len(correlation), dtype=bool), []
        for first in range(len(correlation)):
            if not free[first] or not (members := self._grown(first, free, level, least)):
                continue
            for member in members[::-1]:
                rest = [other for other in members if other != member]
                members = rest if rest and self._any_in(rest) >= level else members
            free[members] = False
            terms = self.similarity.terms[sorted(members)].tolist()
            purity = float(correlation[np.ix_(members, members)].min())
            sets.append((terms, self._any_in(members), purity))
        return sets

    def _grown(self, first: int, free: Bools, level: float, least: float) -> list[int]:
        """Add whichever term brings the most probability. Empty if `level` is out of reach."""
        members, uncovered, eligible = [first], self.result.weights, free
        while (covered := self._any_in(members)) < level:
            uncovered = uncovered * ~self._held[:, members[-1]]
            eligible = eligible & (self.similarity.correlation[members[-1]] >= least)
            others = np.flatnonzero(eligible)
            held = self._held[:, others]
            reach = uncovered @ held.any(axis=1)
            if reach == 0 or max(covered, 1 - uncovered.sum()) + reach < level - 1e-12:
                return []
            members.append(int(others[(uncovered @ held).argmax()]))
        return members
