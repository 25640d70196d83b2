"""Put together the best sampler that a marginal likelihood allows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Generic

import numpy as np

from bayesift.arrays import Floats
from bayesift.marginal.base import MarginalLikelihood, Models, as_models
from bayesift.search.sampling.active_set import ALL_ACTIVE_UP_TO, ActiveSetGram
from bayesift.search.sampling.informed import InformedSampler
from bayesift.search.sampling.metropolis import MetropolisSampler
from bayesift.search.sampling.modes import ModeFinder
from bayesift.search.sampling.protocol import (
    ChainSegment,
    Model,
    Plan,
    Sampler,
    ScoreCache,
    SegmentTask,
    as_sets,
)
from bayesift.search.sampling.surrogate import SurrogateSampler
from bayesift.search.sampling.tempered_gibbs import TemperedGibbsSampler
from bayesift.search.space import ModelSpace

_FEW_ACTIVE_SETS = 5_000  # terms
_CACHED_DENSITIES = 10_000


def choose_sampler(marginal: MarginalLikelihood, finder: ModeFinder, modes: Models) -> Sampler[Any]:
    space, problem = finder.space, finder.problem
    columns = len(finder.curves.by_size) - 2
    given, exact = partial(_tempered_gibbs, space, columns), ScoreCache(marginal, space)
    if marginal.least_squares() and problem.suits_gram_matrix:
        # An active set is costly to set up, so it is kept for longer if few will cover the terms.
        iterations = 2 if ALL_ACTIVE_UP_TO < len(space) <= _FEW_ACTIVE_SETS else 4
        return TemperedGibbsSampler(space, problem, finder.curves, finder.whole, iterations)
    if marginal.is_least_squares_given_hyperparameter and problem.suits_gram_matrix:
        typical = TemperedGibbsSampler(space, problem, finder.curves, None)
        return HyperparameterGibbs(exact, given, typical)
    local: Sampler[Any] = MetropolisSampler(marginal, space)
    parameter = marginal.hyperparameter
    informed: Callable[..., Sampler[Any]] = partial(InformedSampler, space, columns)
    if marginal.takes_informed_moves:
        local = informed(marginal)
    elif parameter and (usual := parameter.given(parameter.start)).takes_informed_moves:
        local = HyperparameterGibbs(exact, informed, informed(usual))
    if (surrogate := marginal.surrogate(modes)) and surrogate.approximation().suits_gram_matrix:
        return SurrogateSampler(exact, surrogate, given(surrogate), local)
    return local


def _tempered_gibbs(
    space: ModelSpace, columns: int, given: MarginalLikelihood
) -> TemperedGibbsSampler:
    problem = given.approximation()
    whole = ActiveSetGram.of_all(problem, space)
    return TemperedGibbsSampler(space, problem, problem.curves(columns), whole)


class HyperparameterGibbs(Generic[Plan]):
    """Each iteration draws t given the model, and then runs the sampler of the conditional."""

    def __init__(
        self,
        exact: ScoreCache,
        sampler_of: Callable[[MarginalLikelihood], Sampler[Plan]],
        typical: Sampler[Plan],
    ) -> None:
        self.exact, self.marginal, self.sampler_of = exact, exact.marginal, sampler_of
        self.plan, self.iteration_seconds = typical.plan, typical.iteration_seconds
        self.least_iterations = typical.least_iterations
        self.samplers: dict[int, Sampler[Plan]] = {}
        self.densities: dict[Model, tuple[Floats, Floats]] = {}  # of t

    def advance(self, task: SegmentTask[Plan]) -> ChainSegment:
        one = task._replace(iterations=1, draws=-(-task.draws // task.iterations))
        segment = self._iterate(one)
        for _ in range(task.iterations - 1):
            segment += self._iterate(one._replace(start=segment.last))
        return replace(segment, log_weights=self.exact.log_weights(as_sets(segment.draws)))

    def _iterate(self, task: SegmentTask[Plan]) -> ChainSegment:
        parameter = self.marginal.hyperparameter
        assert parameter is not None
        if (density := self.densities.get(task.start)) is None:
            if len(self.densities) > _CACHED_DENSITIES:
                self.densities.clear()
            [(_, columns)] = self.marginal.by_width(as_models([task.start]))
            density = parameter.joint(columns).on_lattice(parameter.step)
            self.densities[task.start] = density
        nodes, logs = density
        node = int(nodes[np.argmax(logs + task.rng.gumbel(size=len(nodes)))])
        if node not in self.samplers:
            self.samplers[node] = self.sampler_of(parameter.given(node * parameter.step))
        return self.samplers[node].advance(task)
