"""One Gaussian model under the normal-inverse-gamma prior."""

import numpy as np
from scipy.special import gammaln

from bayesift.arrays import Floats, Ints, inverse_of, triangular_factor
from bayesift.design.partialling import CentredDesign
from bayesift.errors import BayesiftError, listing
from bayesift.marginal.base import MixtureBlock
from bayesift.priors.base import spread_over
from bayesift.priors.normal import NormalInverseGamma


def conjugate(
    prior: NormalInverseGamma, vectors: CentredDesign, columns: Ints, names: list[str]
) -> tuple[MixtureBlock, float]:
    """The posterior of these (uncentred) columns' coefficients, and the log marginal likelihood.

    The prior is its margin on them. It enters a QR factorisation as extra rows.
    """
    mean = spread_over(prior.mean, names, 0)[columns]
    lower = np.linalg.cholesky(_scale(prior, names)[np.ix_(columns, columns)])
    rows = np.linalg.solve(lower, np.column_stack([np.eye(len(columns)), mean]))
    data = np.column_stack([vectors[columns], vectors.y])
    factor = triangular_factor(np.vstack([data, rows]))
    a, b = prior.a + vectors.n / 2, prior.b + factor[-1, -1] ** 2 / 2
    log_marginal = gammaln(a) - a * np.log(b) - gammaln(prior.a) + prior.a * np.log(prior.b)
    log_marginal -= np.log(np.abs(np.diag(factor)[:-1]) * np.diag(lower)).sum()
    log_marginal += (vectors.products.log_weights - vectors.n * np.log(2 * np.pi)) / 2
    root, theta, one = inverse_of(factor[:-1, :-1]), factor[:-1, -1], np.ones(1)
    block = MixtureBlock(
        columns[None], root[None], theta[None], np.zeros(1, int), one, one, one * b / a, 2 * a
    )
    return block, float(log_marginal)


def _scale(prior: NormalInverseGamma, names: list[str]) -> Floats:
    if np.ndim(prior.scale) < 2:
        diagonal = spread_over(prior.scale, names, np.nan)
        if not np.isnan(diagonal).any():
            return np.diag(diagonal)
    else:
        matrix = np.array(prior.scale)
        square = matrix.shape == (len(names), len(names)) and np.allclose(matrix, matrix.T)
        if square and np.linalg.eigvalsh(matrix)[0] > 0:
            return matrix
    raise BayesiftError(
        "NormalInverseGamma's scale must be a symmetric, positive definite matrix, or its whole "
        f"diagonal, for {listing(names)}."
    )
