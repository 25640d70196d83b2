"""Set up the chain kernels for a subset of the terms."""

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.kernels import chain
from bayesift.kernels.chain import Trace
from bayesift.kernels.curves import BayesFactorCurves
from bayesift.kernels.lanes import padded
from bayesift.kernels.overlap import new_basis
from bayesift.kernels.sweep import Sweep
from bayesift.marginal.base import stack_models
from bayesift.marginal.least_squares import LeastSquaresProblem
from bayesift.search.sampling.protocol import ChainSegment, Model
from bayesift.search.space import ModelSpace

ALL_ACTIVE_UP_TO = 150  # terms
_SCANNED = 32, 100  # the least and the most unlikely terms in each iteration, when there are more


def least_scan_probability(terms: int) -> float:
    return 1.0 if terms <= ALL_ACTIVE_UP_TO else float(np.clip(terms / 50, *_SCANNED) / terms)


class TablesTooSmall(Exception):
    """A model has reached the largest size that the tables cover."""


class ActiveSetGram:
    """The Gram matrix of some terms. It never changes, so threads can share it."""

    def __init__(self, problem: LeastSquaresProblem, space: ModelSpace, terms: Ints) -> None:
        layout, self.space, self.problem = problem.layout, space, problem
        has_relatives = space.has_children | (layout.overlap_table.group >= 0)
        simple = ((layout.widths == 1) & (layout.stage == 0) & ~has_relatives)[terms]
        self.terms, self.simple = np.r_[terms[simple], terms[~simple]], int(simple.sum())
        self.edges = np.r_[0, np.cumsum(layout.widths[self.terms])]
        self.shared_place = layout.shared_places(self.terms)
        self.shared = np.full(len(layout.shared), -1)
        self.shared[self.shared_place[self.shared_place >= 0]] = np.flatnonzero(
            self.shared_place >= 0
        )
        matrix = problem.matrix(self.terms)
        size = matrix.shape[1]
        self.gram = padded(size, size)
        matrix = np.roll(matrix, -1, axis=1)
        self.gram[:, :size] = matrix.T @ matrix
        self.diagonal = padded(size) + 1
        self.diagonal[:size] = np.diag(self.gram)
        self.place = np.full(len(space) + 1, -1)  # by term, and -1 for the -1s that pad a model
        self.place[self.terms] = np.arange(len(terms))

    @classmethod
    def of_all(cls, problem: LeastSquaresProblem, space: ModelSpace) -> "ActiveSetGram | None":
        few = len(space) <= ALL_ACTIVE_UP_TO
        return cls(problem, space, np.arange(len(space))) if few else None

    def start(
        self, curves: BayesFactorCurves, model: Model, offsets: Floats
    ) -> tuple[chain.Target, chain.State]:
        """The kernels' first arguments. `offsets` are added to the terms' log odds."""
        space, prior = self.space, self.space.prior_table
        overlap = self.problem.layout.overlap_table
        count, most = len(self.terms), len(curves.by_size) - 2
        included, flip_odds, rates, log_factor, log_odds, resting = padded(6, count)
        included[self.place[list(model)]] = 1
        log_factor[:count] = self.problem.log_factor[self.terms] + offsets
        log_odds[:count] = prior.log_odds[self.terms]
        widest = int(np.diff(self.edges).max())
        can_grow = most < min(self.problem.most_columns, len(space.layout.columns))
        target = chain.Target(
            self.terms,
            self.edges,
            self.simple,
            widest,
            overlap,
            self.shared_place,
            self.shared,
            log_factor,
            log_odds,
            resting,
            prior,
            curves,
            can_grow,
        )
        rows = padded(most, len(self.gram))
        flips = np.zeros(widest + 2 * overlap.vectors.shape[1], dtype=np.int64)
        gathered = padded(len(flips), most + 1)
        inside, pivots, effects = padded(3, len(self.gram))
        spare, block = np.zeros(most), np.zeros((len(flips) + 2, len(flips)))
        return target, chain.State(
            Sweep(
                self.gram,
                self.diagonal,
                rows,
                inside,
                pivots,
                effects,
                spare,
                flips,
                gathered,
                block,
            ),
            included,
            flip_odds,
            rates,
            members=np.zeros(count + 1, dtype=np.int64),
            present=np.zeros(len(space), dtype=bool),
            stage_counts=space.stage_counts(),
            trial_counts=space.stage_counts(),
            basis=new_basis(overlap),
            counts=np.zeros(4, dtype=np.int64),
            sums=np.zeros(2),
        )


def model_of(state: chain.State) -> Model:
    if state.counts[chain.AT_LIMIT]:
        raise TablesTooSmall
    return frozenset(state.members[: state.counts[chain.SIZE]].tolist())


def new_trace(own_in: Floats, own_out: Floats, p: int, times: Floats, most_terms: int) -> Trace:
    """For a draw at each of `times` but the last. In a drawn model, p is no term."""
    drawn = np.full((len(times) - 1, max(1, most_terms)), p)
    return Trace(own_in, own_out, np.zeros(p + 1), times, drawn, np.zeros(len(drawn)))


def segment_of(trace: Trace, terms: Ints, scanned: Floats, last: Model) -> ChainSegment:
    """Of all the terms, from a run on the active ones, which had the chances `scanned`."""
    own_in, own_out, size, _, drawn, log_weights = trace
    mass_in, mass_out = np.zeros((2, p := len(scanned)))
    mass_in[terms], mass_out[terms] = own_in[: len(terms)], own_out[: len(terms)] / scanned[terms]
    logs = log_weights + np.log(np.append(scanned, 1)[drawn]).sum(axis=1)
    draws = stack_models([np.where(drawn == p, -1, drawn)])
    return ChainSegment(mass_in, mass_out, size, draws, logs, last)
