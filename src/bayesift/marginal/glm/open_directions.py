"""A mild limit on the effects that the data leave open, as they do under separation.

There a Cauchy prior gives no mean, and an information criterion no posterior. So the prior is
narrowed, in those directions alone, and only for the draws: no marginal likelihood changes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints, inverse_of
from bayesift.kernels.laplace import LOG_INTEGRAL, LOG_LIKELIHOOD
from bayesift.kernels.normal_fit import ALL, FIRM, LOOSE
from bayesift.marginal.glm.fitter import Fitter, g_nodes
from bayesift.marginal.glm.pilot import FLAT_VARIANCE, BaseFit

WIDEST_SD = 20.0  # of η
_PERFECT = np.log(0.5)  # A log likelihood above this has every row on its own side.
_VARIANCES = np.geomspace(FLAT_VARIANCE, WIDEST_SD**2, 7)


class Components(NamedTuple):
    """Pairs of a model and a value of g, and the posterior mode of each."""

    place: Ints  # among those of the block
    columns: Ints
    log_g: Floats
    log_likelihood: Floats
    log_marginal: Floats  # given g, by Laplace
    beta: Floats
    root: Floats  # of the normal's covariance

    def take(self, some: Ints | slice) -> "Components":
        return Components._make(values[some] for values in self)


def fit_components(
    fitter: Fitter, place: Ints, columns: Ints, log_g: Floats, tolerance: float
) -> Components:
    values, node = np.unique(log_g, return_inverse=True)
    nodes = g_nodes([(values, np.zeros(len(values)))] * (columns.shape[1] + 1))
    fits = fitter.fit(columns, nodes, tolerance, node, keep_modes=True)
    log_likelihood, log_marginal = fits.results[:, [LOG_LIKELIHOOD, LOG_INTEGRAL]].T
    beta, root = fits.modes.beta, inverse_of(fits.modes.factor)
    return Components(place, columns, log_g, log_likelihood, log_marginal, beta, root)


def short_of_perfect(
    fitter: Fitter, base: BaseFit, parts: Components, tolerance: float
) -> Iterator[tuple[Components, bool]]:
    """Under complete separation, lower g until the mode is no longer a perfect fit.

    It stops at WIDEST_SD. Yield the components in groups, and whether their g was lowered.
    """
    is_lowered = False
    for variance in _VARIANCES if fitter.likelihood.can_be_perfect else ():
        perfect = parts.log_likelihood > _PERFECT
        if not perfect.any():
            break
        yield parts.take(np.flatnonzero(~perfect)), is_lowered
        parts, is_lowered = parts.take(np.flatnonzero(perfect)), True
        log_g = np.minimum(parts.log_g, np.log(variance * max(base.information.sum(), 1)))
        parts = fit_components(fitter, parts.place, parts.columns, log_g, tolerance)
    yield parts, is_lowered


def weak_prior(prior: Floats, pull: Floats, information: Floats) -> tuple[Floats, Floats]:
    """The precision, and the gradient at the mode, of what narrows a prior to WIDEST_SD.

    `prior` and `pull` are the prior's own, and `information` has the parts of `kernels.normal_fit`.
    All are stacks, in coordinates that whiten the normals.

    Along a direction, LOOSE over ALL is the variance of η in the rows that inform it, which gives
    the precision that is wanted. The prior is multiplied by the factor by which it and the FIRM
    rows together fall short of that. So a flat prior stays flat wherever the data set a limit.
    """
    per_row = _inverse_root(information[:, ALL], 1e-4)
    wanted = transformed(information[:, LOOSE], per_row) / WIDEST_SD**2
    held = prior + information[:, FIRM]
    whiten = _inverse_root(held + wanted, 1e-9)
    share, directions = np.linalg.eigh(transformed(held, whiten))
    basis, share = whiten @ directions, np.maximum(share, 1e-14)
    # In this basis `held` is diag(share), and `wanted` is diag(1 − share).
    own = np.einsum("mij,mij->mj", basis, prior @ basis).clip(0, share)
    extra = own * np.maximum((1 - share) / share - 1, 0)
    centre = np.einsum("mij,mi->mj", basis, pull) / share  # the mode, but for the loose rows
    back = inverse_of(basis)
    precision = transformed(extra[:, None] * np.eye(extra.shape[1]), back)
    return precision, np.einsum("mij,mi->mj", back, extra * centre)


def transformed(matrices: Floats, basis: Floats) -> Floats:
    """Quadratic forms in new coordinates."""
    return np.asarray(np.swapaxes(basis, -1, -2) @ matrices @ basis)


def _inverse_root(matrices: Floats, least: float) -> Floats:
    values, vectors = np.linalg.eigh(matrices)
    scaled = vectors / np.sqrt(np.maximum(values, least))[:, None, :]
    return np.asarray(scaled @ vectors.transpose(0, 2, 1))
