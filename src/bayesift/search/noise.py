"""The exact search for `Normal` priors with unknown noise: one tree for each value of σ²."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from bayesift.marginal.least_squares import ExactMoments
from bayesift.marginal.normal import NormalMarginal
from bayesift.search.context import Context
from bayesift.search.enumeration.sums import ModelSums, PrioritySample
from bayesift.search.enumeration.tree import TreeSearch
from bayesift.search.result import SearchResult
from bayesift.search.space import ModelSpace

_NEGLIGIBLE = np.log(1e-10)
_TYPICAL_NODES = 24


class NoiseSearch:
    """The trapezoid rule over log σ², outwards from each plausible model's mode."""

    def __init__(self, marginal: NormalMarginal, space: ModelSpace) -> None:
        self.marginal, self.space = marginal, space
        everything = np.r_[space.layout.base, space.layout.columns]
        self.ends = [
            float(marginal.likeliest_noise(columns[None])[0])
            for columns in (
                everything[: len(space.layout.base) + marginal.most_columns],
                space.layout.base,
            )
        ]
        self.tree = TreeSearch(marginal, marginal.given_noise(np.exp(self.ends[0] / 2)), space)
        self.seconds = _TYPICAL_NODES * self.tree.seconds

    def run(self, context: Context) -> SearchResult:
        marginal, tree = self.marginal, self.tree
        guess, log_unit = tree.best_guess()
        log_unit, log_floor = (log_unit, 0.0) if log_unit > -np.inf else (0.0, -np.inf)
        [(_, columns)] = marginal.by_width(guess)
        centre = float(marginal.likeliest_noise(columns)[0])
        step = marginal.noise_step
        # Models that fit far better or worse than the guess can have modes of their own.
        queue = [0, *(round((end - centre) / step) for end in self.ends)]
        nodes: dict[int, tuple[ModelSums, ExactMoments]] = {}
        while queue:
            if (node := queue.pop(0)) in nodes:
                continue
            problem = marginal.given_noise(np.exp((centre + node * step) / 2))
            log_node = marginal.log_base_density(centre + node * step) + np.log(step)
            sums = tree.sum(problem, guess, log_unit - log_node, log_floor, context)
            nodes[node] = sums, tree.moments(problem, sums.averages)
            log_floor = max(log_floor, sums.log_total)
            if sums.log_total > log_floor + _NEGLIGIBLE:
                queue += [node - 1, node + 1]

        parts, moments = zip(*nodes.values(), strict=True)
        shares = softmax([part.log_total for part in parts])
        mixed = (
            np.tensordot(shares, np.array(values), 1)
            for values in list(zip(*moments, strict=True))[1:]
        )
        mean, second, noise = mixed
        bare = [
            replace(part, sample=PrioritySample(np.empty(0, int), np.empty(0), np.empty(0)))
            for part in parts
        ]
        total = replace(sum(bare[1:], bare[0]), sample=_merged([part.sample for part in parts]))
        return tree.result(
            total, log_unit, ExactMoments(moments[0].columns, mean, second, float(noise))
        )


def _merged(samples: list[PrioritySample]) -> PrioritySample:
    """Sum each model's estimates over the nodes, and sample again with new uniforms."""
    models, where = np.unique(
        np.concatenate([sample.models for sample in samples]), return_inverse=True
    )
    log_weights = np.full(len(models), -np.inf)
    np.logaddexp.at(log_weights, where, np.concatenate([sample.estimates() for sample in samples]))
    whole = all(sample.priority_threshold == -np.inf for sample in samples)
    bar = -np.inf if whole else log_weights.min() - 1
    uniforms = np.random.default_rng(0).random(len(models))
    return PrioritySample(models, log_weights, uniforms, -np.inf, bar).trimmed()
