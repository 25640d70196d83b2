"""Set up the chain kernels for a subset of the terms."""

from collections.abc import Collection, Iterable

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.kernels import chain
from bayesift.kernels.curves import BayesFactorCurves
from bayesift.kernels.lanes import LANES, scratch, whole_lanes
from bayesift.kernels.model_prior import PriorTable
from bayesift.kernels.sweep import Sweep
from bayesift.marginal.least_squares import LeastSquaresProblem
from bayesift.search.space import ModelSpace

Model = frozenset[int]


class Outgrown(Exception):
    """A model has reached the largest size that the tables cover."""


def padded(size: int) -> Floats:
    return scratch(whole_lanes(size)).ravel()


class Arena:
    """The Gram matrix of some terms. It never changes, so threads can share it."""

    def __init__(self, problem: LeastSquaresProblem, space: ModelSpace, terms: Ints) -> None:
        layout, self.space, self.problem = space.layout, space, problem
        plain = (
            (layout.widths[terms] == 1) & (layout.stage[terms] == 0) & ~space.has_children[terms]
        )
        self.terms, self.plain = np.r_[terms[plain], terms[~plain]], int(plain.sum())
        self.edge = np.r_[0, np.cumsum(layout.widths[self.terms])]
        matrix = problem.matrix(self.terms)
        size = matrix.shape[1]
        self.gram = scratch(size, whole_lanes(size)).reshape(size, -1)
        self.gram[:, :size] = np.roll(matrix.T @ matrix, -1, axis=(0, 1))
        self.diagonal = padded(size) + 1
        self.diagonal[:size] = np.diag(self.gram)
        self.place = {term: place for place, term in enumerate(self.terms.tolist())}

    def seat(
        self, curves: BayesFactorCurves, model: Collection[int], boosts: Floats
    ) -> tuple[Sweep, chain.Terms, PriorTable, BayesFactorCurves, chain.Walker]:
        """The kernels' first arguments. `boosts` are added to the terms' log odds."""
        count, width, most = len(self.terms), self.gram.shape[1], len(curves.by_size) - 2
        state, log_factor, log_odds = padded(count), padded(count), padded(count)
        state[[self.place[term] for term in model]] = 1
        log_factor[:count] = self.problem.log_factor[self.terms] + boosts
        log_odds[:count] = self.space.prior_table.log_odds[self.terms]
        widest = int(np.diff(self.edge).max())
        can_grow = most < min(self.problem.most_columns, len(self.space.layout.columns))
        sweep = Sweep(
            self.gram,
            self.diagonal,
            scratch(most, width // LANES).reshape(most, width),
            padded(width),
            np.zeros(most),
            padded(width),
            padded(width),
        )
        before, odds, rates, flips, stays = scratch(5, whole_lanes(count)).reshape(5, -1)
        walker = chain.Walker(
            state,
            before,
            odds,
            rates,
            flips,
            stays,
            members=np.zeros(count + 1, dtype=np.int64),
            present=np.zeros(len(self.space), dtype=bool),
            tally=self.space.stage_counts(),
            other_tally=self.space.stage_counts(),
            block=np.zeros((widest + 1, widest)),
            counts=np.zeros(4, dtype=np.int64),
            numbers=np.zeros(2),
        )
        terms = chain.Terms(self.terms, self.edge, log_factor, log_odds, self.plain, can_grow)
        return sweep, terms, self.space.prior_table, curves, walker

    def model_of(self, walker: chain.Walker) -> Model:
        if walker.counts[chain.OUTGROWN]:
            raise Outgrown
        return frozenset(walker.members[: walker.counts[chain.SIZE]].tolist())


def as_terms(terms: Iterable[int]) -> Ints:
    return np.array(sorted(terms), dtype=np.int64)
