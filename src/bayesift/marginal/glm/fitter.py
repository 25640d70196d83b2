"""Fit many models under normal priors: drives `kernels.laplace`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.kernels.derivatives import in_blocks
from bayesift.kernels.expansion import Observations
from bayesift.kernels.lanes import LANES
from bayesift.kernels.laplace import ColumnSet, GNodes, Modes, fit_models, workspace
from bayesift.marginal.glm.likelihood import Likelihood

_KEPT_CELLS = 50_000_000
_KEPT_COLUMNS = 1_200
_COLUMNS_AT_ONCE = 128  # of a larger table: their Gram matrices grow with the square

NormalPrior = Callable[[Ints, Floats], tuple[Floats, Floats]]
"""From some coefficients and their scaled columns to their precision at g = 1, and their mean."""


def g_nodes(rules: list[tuple[Floats, Floats]]) -> GNodes:
    """From log g and the log weights, for each number of added columns from 0."""
    count = np.array([len(log_g) for log_g, _ in rules])
    table = np.zeros((2, len(rules), count.max() + LANES))
    for k, rule in enumerate(rules):
        table[:, k, : count[k]] = rule
    start = np.array([log_weight.argmax() for _, log_weight in rules])
    return GNodes(count, start, table[0], np.exp(-table[0]), table[1])


@dataclass(frozen=True)
class Fits:
    results: Floats  # (models, 6): see `kernels.laplace`; -inf for a model that lacks full rank
    modes: Modes


@dataclass(frozen=True)
class Fitter:
    """Each model's first step goes from the base model to its best fit to the pilot's η."""

    likelihood: Likelihood
    base: Ints
    prior: NormalPrior
    base_beta: Floats
    pilot_eta: Floats
    like: "Fitter | None" = None  # has the same rows and columns, so one copy of them will do

    def fit(
        self,
        models: Ints,
        nodes: GNodes,
        tolerance: float,
        fixed_nodes: Ints | None = None,
        keep_modes: bool = False,
    ) -> Fits:
        """`models` is (models, K): the base columns, each model's own, and then -1s."""
        kept, size = len(models) if keep_modes else 0, models.shape[1]
        log_mass = np.full((kept, nodes.log_g.shape[1]), -np.inf)
        modes = Modes(log_mass, np.zeros((kept, size)), np.eye(size)[None].repeat(kept, 0))
        results, work = np.full((len(models), 6), -np.inf), workspace(size)
        fixed = np.empty(0, dtype=np.int64) if fixed_nodes is None else fixed_nodes
        for rows, columns, places in self.batches(models, 0, len(models)):
            own = Modes(*(array[rows] for array in modes))
            data = self.observations(size)
            fit_models(
                columns, data, nodes, places, fixed[rows], tolerance, work, results[rows], own
            )
        return Fits(results, modes)

    def observations(self, size: int = 0) -> Observations:
        """For one thread, and models of up to that size. Addresses hold only in this process."""
        return self.likelihood.observations(self._rows, size)

    def column_set(self, coefficients: Ints) -> ColumnSet:
        """These must start with the base."""
        X, (value, score, gram) = self.likelihood.design(coefficients), self._start
        precision, mean = self.prior(coefficients, X)
        reach, span = np.abs(X).max(axis=1), np.ptp(X, axis=1)
        return ColumnSet(
            in_blocks(X),
            len(self.base),
            np.ascontiguousarray(precision),
            mean,
            reach,
            np.where(span > 0, span, reach),
            np.concatenate([self.base_beta, np.zeros(len(X) - len(self.base))]),
            value,
            X @ score,
            gram(X),
        )

    def batches(self, models: Ints, low: int, high: int) -> Iterator[tuple[slice, ColumnSet, Ints]]:
        """Runs of models, the columns that they use, and their places among those."""
        own = models[low:high]
        # A small model is not worth all the columns, unless they are borrowed and others follow.
        is_small = len(models) == 1 and 2 * models.shape[1] < len(self.likelihood.scale)
        if (is_small and not self.like) or self._whole is None:
            used = np.concatenate([self.base, np.unique(own[:, len(self.base) :])])
            used = used[used >= 0]
            if len(used) > max(_COLUMNS_AT_ONCE, 3 * own.shape[1]):
                middle = (low + high) // 2
                yield from self.batches(models, low, middle)
                yield from self.batches(models, middle, high)
                return
            columns, places = self.column_set(used), self._places(used)
        else:
            columns, places = self._whole
        yield slice(low, high), columns, places[own]

    def _places(self, coefficients: Ints) -> Ints:
        """Indexed by coefficient. The last entry keeps the -1s as they are."""
        places = np.full(len(self.likelihood.scale) + 1, -1)
        places[coefficients] = np.arange(len(coefficients))
        return places

    @cached_property
    def _whole(self) -> tuple[ColumnSet, Ints] | None:
        """All columns ready for the kernel, unless that would take much time or memory."""
        width = len(self.likelihood.scale)
        most = 2 * _COLUMNS_AT_ONCE if self.like else _KEPT_COLUMNS  # One of many is used less.
        if width > most or width * len(self.likelihood.rows) > _KEPT_CELLS:
            return None
        coefficients = np.r_[self.base, np.setdiff1d(np.arange(width), self.base)]
        columns = self.column_set(coefficients)
        if self.like and self.like._whole:
            columns = columns._replace(X=self.like._whole[0].X)
        return columns, self._places(coefficients)

    @cached_property
    def _rows(self) -> Floats:
        return self.like._rows if self.like else in_blocks(self.likelihood.kernel_rows)

    @cached_property
    def _start(self) -> tuple[float, Floats, Callable[[Floats], Floats]]:
        """The base model's log likelihood, and the pilot's expansion moved to its η."""
        base_eta = self.base_beta @ self.likelihood.design(self.base)
        value = float(self.likelihood.derivatives(base_eta)[0].sum())
        return value, *self.likelihood.expansion(self.pilot_eta, base_eta)
