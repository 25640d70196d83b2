"""The marginal likelihood and posterior of models with a profile likelihood.

A row's own η says nothing there, so the normal is judged along directions of the coefficients.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.kernels.hamiltonian import Targets
from bayesift.kernels.laplace import TOLERANCE, ColumnSet
from bayesift.kernels.normal_fit import Normals
from bayesift.marginal.base import MixtureBlock
from bayesift.marginal.glm.correction import (
    Corrector,
    largest_change,
    wanted_draws,
    whitened_targets,
)
from bayesift.marginal.glm.fitter import Fitter
from bayesift.marginal.glm.laplace import LaplaceMarginal
from bayesift.marginal.glm.likelihood import Likelihood
from bayesift.marginal.glm.open_directions import WIDEST_SD, Components, fit_components
from bayesift.priors.g import Criterion

_FLAT_SD = 4.0  # of an open effect under a flat prior. Its interval is then near Jeffreys's.
_FULL_EFFORT = 40_000  # cells of a model's design, beyond which there are fewer draws
_CELLS_AT_ONCE = 2**17
_MOST_JUDGED = 200  # columns
_AMPLE = 0.9  # in poorness


class ProfileMarginal(LaplaceMarginal):
    def block(self, columns: Ints, weights: Floats, atoms: Floats) -> MixtureBlock:
        atoms = np.ceil(atoms * _effort(self.likelihood, columns) / 4)
        return super().block(columns, weights, atoms)

    def _corrector(self, columns: Ints, real: Likelihood | None, tolerance: float) -> Corrector:
        return replace(self._judge, real=real, tolerance=tolerance)

    @cached_property
    def _judge(self) -> "_ProfileCorrector":
        """If a normal suits the full model with room to spare, it suits the others."""
        is_flat = isinstance(self.prior, Criterion) or bool(self.layout.always)
        fitter, widest = self.fitter, _FLAT_SD if is_flat else WIDEST_SD
        judge = _ProfileCorrector(fitter, fitter, _no_prior, self.base, None, TOLERANCE, widest)
        whole = np.r_[self.layout.base, self.layout.columns]
        if len(whole) > min(_MOST_JUDGED, self.effective_n / 10):
            return judge
        log_g = np.full(1, np.log(self._flat_g))
        full = fit_components(fitter, np.zeros(1, np.int64), whole[None], log_g, TOLERANCE)
        is_good = full.log_marginal[0] > -np.inf and judge.poorness(full)[0] < _AMPLE
        return replace(judge, all_are_good=bool(is_good))

    def seconds_per_model(self, k: float) -> float:
        size = k + len(self.layout.base)
        return super().seconds_per_model(k) + self._passes * len(self.likelihood.rows) * size * 1e-9


@dataclass(frozen=True)
class _ProfileCorrector(Corrector):
    widest: float  # the sd of η that a prior may have along a direction which the data leave open
    all_are_good: bool = False

    def poorness(self, parts: Components) -> Floats:
        """A row's information changes by at most the factor exp(sd)."""
        poorness = np.zeros(len(parts.root))
        if self.all_are_good:
            return poorness
        for some, columns, places in self.fitter.batches(parts.columns, 0, len(poorness)):
            normals, changes = Normals(places, parts.beta[some], parts.root[some]), []
            for U, information in self._moves(columns, normals):
                sd = np.sqrt(np.einsum("mai,mai->mi", U, U)).clip(max=30)
                changes.append(U * (information * np.sinh(sd))[:, None] @ U.transpose(0, 2, 1))
            poorness[some] = largest_change(np.concatenate(changes))
        return poorness

    def draw_counts(self, columns: Ints, weights: Floats, share: Floats) -> Ints:
        """In a large table, a component of next to no weight keeps its normal."""
        effort = _effort(self.fitter.likelihood, columns)
        wanted = effort * wanted_draws(columns, weights, share)
        return np.where(wanted < (1 - effort) / 20, 0, np.rint(wanted).clip(1)).astype(np.int64)

    def most_rows(self, rows: int, size: int) -> int:
        return rows

    def targets(
        self, fitter: Fitter, columns: ColumnSet, normals: Normals, prior: Floats, pull: Floats
    ) -> tuple[Targets, Floats]:
        """As `open_directions.weak_prior`, along the axes that prior and data share."""
        shares, directions = np.linalg.eigh(prior)
        shares, along = shares.clip(1e-14, 1), normals._replace(root=normals.root @ directions)
        variance = np.concatenate(
            [
                _informed_variance(U * U, information[:, :, None])
                for U, information in self._moves(columns, along)
            ]
        )
        held = shares + (1 - shares) / (1 + variance**2)
        excess = np.maximum(variance / self.widest**2 / held - 1, 0)
        extra = directions * (shares * excess)[:, None] @ directions.transpose(0, 2, 1)
        along_axes = excess * np.einsum("mkj,mk->mj", directions, pull)
        linear = np.einsum("mij,mj->mi", directions, along_axes)
        whole = np.eye(prior.shape[1]) + extra
        return whitened_targets(normals.root, whole, prior + extra, linear, -1.0), extra

    def _moves(self, columns: ColumnSet, normals: Normals) -> Iterator[tuple[Floats, Floats]]:
        """For some normals at a time: how η moves along each column of a root, and the information.

        The shapes are (normals, K, rows) and (normals, rows).
        """
        likelihood = self.fitter.likelihood
        X, (count, size) = columns.X[:, : len(likelihood.rows)], normals.models.shape
        pieces = min(1 + count * size * X.shape[1] // _CELLS_AT_ONCE, count)
        for some in np.array_split(np.arange(count), pieces):
            own = X[normals.models[some]]
            information = likelihood.derivatives((normals.beta[some, None] @ own)[:, 0])[2] + 1e-300
            U = normals.root[some].transpose(0, 2, 1) @ own
            U = likelihood.within(U, information[:, None])
            if likelihood.intercept_precision:
                U -= U @ (information / information.sum(axis=1, keepdims=True))[:, :, None]
            yield U, information


def _informed_variance(variances: Floats, information: Floats) -> Floats:
    """By direction: the variance of η in the rows that inform it."""
    return np.asarray((variances**2 @ information / (variances @ information + 1e-300))[:, :, 0])


def _no_prior() -> None:
    return


def _effort(likelihood: Likelihood, columns: Ints) -> float:
    return min(1.0, _FULL_EFFORT / (len(likelihood.rows) * (columns.shape[1] + 4)))
