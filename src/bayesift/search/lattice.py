"""The exact search that integrates a hyperparameter: one tree for each node of a lattice."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from bayesift.arrays import Floats
from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.least_squares import ExactMoments, LeastSquaresProblem
from bayesift.search.context import Context
from bayesift.search.enumeration.sums import ModelSums, PrioritySample
from bayesift.search.enumeration.tree import TreeSearch
from bayesift.search.result import SearchResult
from bayesift.search.space import ModelSpace

_NEGLIGIBLE = np.log(1e-10)
_TYPICAL_NODES = 24


class LatticeSearch:
    """The trapezoid rule over t, outwards from each plausible model's mode."""

    def __init__(self, marginal: MarginalLikelihood, space: ModelSpace) -> None:
        assert marginal.hyperparameter is not None
        self.marginal, self.parameter = marginal, marginal.hyperparameter
        layout = space.layout
        full = np.r_[layout.base, layout.columns[: marginal.most_columns]]
        self.base = self.parameter.joint(layout.base[None])
        # Models that fit far better or worse than the best can have modes of their own.
        self.modes = self.parameter.joint(full[None]).mode(), self.base.mode()
        self.tree = TreeSearch(marginal, self._problem(self.modes[0]), space)
        self.seconds = _TYPICAL_NODES * self.tree.seconds

    def run(self, context: Context) -> SearchResult:
        tree, step = self.tree, self.parameter.step
        guess, log_unit = tree.best_guess()
        log_floor = 0.0
        if log_unit == -np.inf:
            log_unit, log_floor = 0.0, -np.inf
        [(_, columns)] = self.marginal.by_width(guess)
        centre, log_base = self.parameter.joint(columns).mode(), self.base.log_integral()[0]
        queue = [0, *(round((mode - centre) / step) for mode in self.modes)]
        parts: dict[int, ModelSums] = {}
        moments = []
        while queue:
            if (node := queue.pop(0)) in parts:
                continue
            t = centre + node * step
            problem, log_node = self._problem(t), self.base.at(t)[0] - log_base + np.log(step)
            # The nodes share one allowance for skipping, in parts that add up to less than 1.
            own_floor = log_floor + np.log(8 / (len(parts) + 8) / (len(parts) + 9))
            parts[node] = sums = tree.sum(problem, guess, log_unit - log_node, own_floor, context)
            moments.append(tree.moments(problem, sums.averages))
            log_floor = max(log_floor, sums.log_total)
            if sums.log_total > log_floor + _NEGLIGIBLE:
                queue += [node - 1, node + 1]
        shares = softmax([part.log_total for part in parts.values()])
        return tree.result(_total(list(parts.values())), log_unit, _mixed(moments, shares))

    def _problem(self, t: float) -> LeastSquaresProblem:
        problem = self.parameter.given(t).least_squares()
        assert problem is not None
        return problem


def _mixed(moments: list[ExactMoments], shares: Floats) -> ExactMoments:
    columns, *by_node = zip(*moments, strict=True)
    mean, second, noise = (np.tensordot(shares, values, 1) for values in by_node)
    return ExactMoments(columns[0], mean, second, float(noise))


def _total(parts: list[ModelSums]) -> ModelSums:
    """Sum each model's estimates over the nodes, and sample again with new uniforms."""
    samples = [part.sample for part in parts]
    models, where = np.unique(np.concatenate([s.models for s in samples]), return_inverse=True)
    log_weights = np.full(len(models), -np.inf)
    np.logaddexp.at(log_weights, where, np.concatenate([s.estimates() for s in samples]))
    complete = all(s.priority_threshold == -np.inf for s in samples)
    threshold = -np.inf if complete else log_weights.min() - 1
    uniforms = np.random.default_rng(0).random(len(models))
    sample = PrioritySample(models, log_weights, uniforms, -np.inf, threshold).trimmed()
    empty = PrioritySample(models[:0], log_weights[:0], uniforms[:0])
    first, *rest = (replace(part, sample=empty) for part in parts)
    return replace(sum(rest, first), sample=sample)
