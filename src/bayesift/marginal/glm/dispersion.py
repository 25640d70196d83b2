"""The marginal likelihood under an unknown dispersion α, which adds α μ² to the variance.

√α, the coefficient of variation of the rows' rates, has an exponential prior with mean 1. That is
weak, and gives the Poisson limit real mass: α < 0.01 has a chance of a tenth.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy.special import chdtrc, logsumexp, softmax

from bayesift.arrays import Floats, Ints
from bayesift.design.data import ModelData
from bayesift.kernels.laplace import LOG_LIKELIHOOD
from bayesift.marginal.base import (
    Linearisation,
    MarginalLikelihood,
    MixtureBlock,
    Models,
    Scores,
    stratify,
)
from bayesift.marginal.glm.laplace import LaplaceMarginal
from bayesift.marginal.glm.likelihood import RowDistribution
from bayesift.marginal.glm.pilot import pilot_model
from bayesift.marginal.global_g import GlobalG
from bayesift.marginal.hyperparameter import (
    Estimate,
    Hyperparameter,
    Interpolant,
    JointDensity,
    explore,
)
from bayesift.marginal.least_squares import LeastSquaresProblem
from bayesift.priors.g import Criterion, EmpiricalBayes, ZellnerPrior
from bayesift.priors.normal import Normal

_LARGEST = 1e5
_NO_POISSON_LIMIT = 1e8  # An amount is like a count that is huge.
_FITS_PER_MODEL = 6
_MOST_ATOMS = 512  # of α in one model's posterior
_MODELS_FOR_ESTIMATE = 256

Quantities = Callable[[LaplaceMarginal, Ints], list[Floats]]
"""From a conditional and some models to a log likelihood with all constants, and any others."""


class Dispersion(Hyperparameter[LaplaceMarginal]):
    """t = 2 asinh √(α · largest count) is like log α, but reaches the Poisson limit at 0.

    A model's likelihood is analytic in t, and so a coarse lattice serves to interpolate it.
    """

    def __init__(
        self,
        data: ModelData,
        family: Callable[[float], RowDistribution],
        prior: ZellnerPrior | Normal,
    ) -> None:
        self.data, self.family, self.prior = data, family, prior
        rows = data.require_rows()
        self.largest_count = float(rows.y.max()) if family(1).has_edge else _NO_POISSON_LIMIT
        nonzero = max(float(rows.weights @ (rows.y > 0)), 8)
        self.spacing = (2 * nonzero) ** -0.2  # A quartic is then good to 0.003 in the log.
        # Posteriors mix over a finer lattice, up to where its steps no longer show in their sd.
        self.step = self.spacing / min(np.ceil(self.spacing * np.sqrt(nonzero) / 2.2), 3)
        self.lattice = np.arange(0, self.t_of(_LARGEST), self.spacing)
        self._settle()

    def _settle(self) -> None:
        """Choose the pilot given α, and α given the pilot, until the pilot stops growing."""
        self.start = self.spacing * round(self.t_of(1) / self.spacing)
        for _ in range(8):
            self.typical = LaplaceMarginal(self.data, self._family_at(self.start), self.prior)
            self._conditionals = {round(self.start / self.step): self.typical}
            before, pilot = self.start, self.typical.pilot
            self.start = self.spacing * round(self.joint(pilot[None]).mode() / self.spacing)
            self.typical = self.given(self.start)
            if self.start > before - 0.2:
                break
            if np.isin(pilot_model(self.typical.base, self.data.layout), pilot).all():
                break

    def t_of(self, dispersion: float) -> float:
        return float(2 * np.arcsinh(np.sqrt(dispersion * self.largest_count)))

    def value(self, t: Floats | float) -> Floats:
        return np.asarray((np.sinh(t / 2) ** 2 + 1e-12) / self.largest_count)

    def log_prior(self, t: Floats) -> Floats:
        scale = np.sqrt(self.largest_count)
        return np.asarray(np.log(np.cosh(t / 2) / 2 / scale) - np.sinh(t / 2) / scale)

    def given(self, t: float) -> LaplaceMarginal:
        """At the nearest multiple of `step`."""
        if (node := round(t / self.step)) not in self._conditionals:
            family = self._family_at(node * self.step)
            self._conditionals[node] = LaplaceMarginal(self.data, family, self.prior, self.typical)
        return self._conditionals[node]

    def joint(self, columns: Ints) -> JointDensity:
        return self.explore(columns, _log_marginal).joint(self.log_prior)

    def explore(self, columns: Ints, quantities: Quantities, maximise: bool = False) -> Interpolant:
        def evaluate(node: int, models: Ints) -> Floats:
            return np.array(quantities(self.given(node * self.spacing), columns[models]))

        log_prior = (np.zeros_like if maximise else self.log_prior)(self.lattice)
        start = round(self.start / self.spacing)
        return explore(evaluate, len(columns), log_prior, start, self.spacing)

    def _family_at(self, t: float) -> RowDistribution:
        return self.family(float(self.value(t)))


class DispersionMarginal(MarginalLikelihood):
    """Each model integrates over α, or under an information criterion maximises over it."""

    prior: ZellnerPrior | Normal
    scores_any_widths = True
    least_batch_seconds = 0.05

    def __init__(
        self,
        data: ModelData,
        family: Callable[[float], RowDistribution],
        prior: ZellnerPrior | Normal,
    ) -> None:
        self.hyperparameter = self.dispersion = Dispersion(data, family, prior)
        self.typical = typical = self.dispersion.typical
        self.layout, self.partialled, self.prior = typical.layout, data.partialled, prior
        self.columns, self.slab, self.dimensions = typical.columns, typical.slab, typical.dimensions
        self.most_columns = typical.most_columns
        # However large the counts, noise of unknown size leaves a row worth one Gaussian row.
        self.effective_n = min(typical.effective_n, float(data.require_rows().weights.sum()))
        if prior == EmpiricalBayes("global"):
            self.hyperparameter = GlobalG(self, partial(DispersionMarginal, data, family))

    def score_alike(self, columns: Ints) -> Scores:
        logs, r2, fit = self._scores(columns)
        return Scores(logs - self._base_score, r2, fit)

    def block(self, columns: Ints, weights: Floats, atoms: Floats) -> MixtureBlock:
        dispersion, joint = self.dispersion, self.dispersion.joint(columns)
        t = np.arange(0, joint.high.max() + dispersion.step / 2, dispersion.step)
        logs = joint.log_density(t[None]) - np.log(2) * (t == 0)  # the trapezoid rule
        model, node, share = stratify(softmax(logs, axis=1), np.minimum(atoms, _MOST_ATOMS))
        blocks = []
        for at in np.unique(node):
            own, part = model[node == at], share[node == at]
            job = columns[own], weights[own] * part, np.rint(atoms[own] * part)
            blocks.append(dispersion.given(t[at]).block(*job))
        return MixtureBlock.joined(blocks)

    def estimates(self, models: Models, weights: Floats) -> dict[str, Estimate]:
        _, kept, shares = stratify(weights[None], np.full(1, _MODELS_FOR_ESTIMATE))
        values, masses = [], []
        for rows, columns in self.by_width(models[kept], padded=True):
            joint = self.dispersion.joint(columns)._replace(nodes=max(64, 2048 // len(kept)))
            t, logs = joint.midpoints().grid()
            values.append(self.dispersion.value(t).ravel())
            masses.append((softmax(logs, axis=1) * shares[rows, None]).ravel())
        return {"dispersion": Estimate.of(np.concatenate(values), np.concatenate(masses))}

    def shrinkage(self, columns: Ints) -> float | None:
        if self.typical.shrinkage(columns) is None:
            return None

        def quantities(conditional: LaplaceMarginal, own: Ints) -> list[Floats]:
            return [*_log_marginal(conditional, own), np.array([conditional.shrinkage(columns)])]

        curves = self.dispersion.explore(columns[None], quantities)
        t, logs = curves.joint(self.dispersion.log_prior).midpoints().grid()
        return min(float(softmax(logs[0]) @ curves(t, 1)[0]), 1.0)

    def log_base_marginal(self) -> float:
        return float(self.dispersion.joint(self.layout.base[None]).midpoints().log_integral()[0])

    def classical(self, models: Models, r2: Floats) -> tuple[Floats, Floats, Floats]:
        """The likelihood ratio statistic for each column. Both models have their own best α."""
        r2, ratio, k = r2.copy(), np.zeros(len(models)), self.layout.widths_of(models)
        for rows, columns in self.by_width(models, padded=True):
            logs, r2[rows] = self._maximum(columns, _log_maximum)
            ratio[rows] = 2 * np.maximum(logs - self._base_maximum, 0)
        return r2, ratio / k, np.asarray(chdtrc(k, ratio), dtype=float)

    def bounds_without(self) -> Floats:
        def maximum_gain(columns: Ints) -> Floats:
            return np.asarray(self._maximum(columns, _log_maximum)[0] - self._base_maximum)

        # The base model pays for the prior on α, and another model may pay less.
        price = self._maximum(self.layout.base[None], _log_marginal)[0] - self.log_base_marginal()
        return np.asarray(self.typical.bounds_from(maximum_gain) + price)

    def linearisation(self) -> Linearisation:
        return self.typical.linearisation()._replace(family_at=self.dispersion.family)

    def surrogate(self, models: Models) -> MarginalLikelihood:
        return self.typical.surrogate(models)

    def approximation(self) -> LeastSquaresProblem:
        return self.typical.approximation()

    def seconds_per_model(self, k: float) -> float:
        return 2e-5 + _FITS_PER_MODEL * self.typical.seconds_per_model(k)

    @property
    def origin(self) -> Floats:
        return self.typical.origin

    @property
    def stack_height(self) -> int:
        return max(self.typical.stack_height, len(self.dispersion.lattice))

    def _scores(self, columns: Ints) -> Floats:
        """Those of `Scores`, but not yet against the base model. r2 and fit are at the mode."""
        if isinstance(self.prior, Criterion):
            scores = self._maximum(columns, _scores)
            k = (columns[:, len(self.layout.base) :] >= 0).sum(axis=1)
            scores[0] -= k * self.prior.cost(self.dimensions)
            return scores
        curves = self.dispersion.explore(columns, _scores)
        joint = curves.joint(self.dispersion.log_prior).midpoints()
        t, logs = joint.grid()
        scores = _at(curves, t[np.arange(len(t)), logs.argmax(axis=1)])
        step = np.where(curves.exists, t[:, 1] - t[:, 0], 1)
        scores[0, curves.exists] = (logsumexp(logs, axis=1) + np.log(step))[curves.exists]
        return scores

    def _maximum(self, columns: Ints, quantities: Quantities) -> Floats:
        curves = self.dispersion.explore(columns, quantities, maximise=True)
        return _at(curves, curves.joint(np.zeros_like).modes())

    @cached_property
    def _base_maximum(self) -> float:
        return float(self._maximum(self.layout.base[None], _log_maximum)[0, 0])

    @cached_property
    def _base_score(self) -> float:
        return float(self._scores(self.layout.base[None])[0, 0])


def _at(curves: Interpolant, t: Floats) -> Floats:
    """The quantities at one t for each model. All but the first are never negative."""
    values = np.array([curves(t[:, None], which)[:, 0] for which in range(len(curves.values))])
    values[0, ~curves.exists] = -np.inf
    values[1:] = np.where(curves.exists, np.maximum(values[1:], 0), np.nan)
    return values


def _log_marginal(conditional: LaplaceMarginal, columns: Ints) -> list[Floats]:
    return [conditional.log_marginals(conditional.results(columns))]


def _log_maximum(conditional: LaplaceMarginal, columns: Ints) -> list[Floats]:
    logs = conditional.maximum(columns)
    return [logs + conditional.likelihood.constant, conditional.explained(logs)]


def _scores(conditional: LaplaceMarginal, columns: Ints) -> list[Floats]:
    results = conditional.results(columns)
    _, r2, fit = conditional.scores_of(columns, results)
    if isinstance(conditional.prior, Criterion):
        return [results[:, LOG_LIKELIHOOD] + conditional.likelihood.constant, r2, fit]
    return [conditional.log_marginals(results), r2, fit]
