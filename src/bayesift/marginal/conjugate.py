"""Gaussian models under the normal-inverse-gamma prior."""

import numpy as np
from scipy.special import gammaln

from bayesift.arrays import Floats, Ints, inverse_of, triangular_factor
from bayesift.design.collinearity import least_squares, unit_columns
from bayesift.design.data import ModelData
from bayesift.design.partialling import CentredDesign
from bayesift.errors import BayesiftError, listing
from bayesift.marginal.base import MarginalLikelihood, MixtureBlock, Scores
from bayesift.priors.base import spread_over
from bayesift.priors.normal import NormalInverseGamma


class ConjugateMarginal(MarginalLikelihood):
    """For one model at a time. Its prior is the margin on its columns, which are not centred."""

    prior: NormalInverseGamma

    def __init__(self, data: ModelData, prior: NormalInverseGamma) -> None:
        self.layout, self.partialled = data.layout.without_overlap(), data.partialled
        self.prior = prior
        products, names = data.partialled.columns.products, data.encoding.coefficients
        self.columns = CentredDesign(products, data.encoding.intercept, centred=False)
        self.most_columns = len(data.layout.columns)
        self.mean, self.scale = spread_over(prior.mean, names, 0), _scale(prior, names)

    def score_alike(self, columns: Ints) -> Scores:
        [own], partialled = columns, self.partialled
        r2 = np.full(1, np.nan)
        if partialled.rss:
            unit = unit_columns(partialled, own[len(self.layout.base) :])
            r2[0] = 1 - least_squares(unit, partialled.y / np.sqrt(partialled.rss))[2]
        log_bayes_factor = self._update(own)[1] - self.log_base_marginal()
        return Scores(np.array([log_bayes_factor]), r2, np.nan * r2)

    def block(self, columns: Ints, weights: Floats, atoms: Floats) -> MixtureBlock:
        return self._update(columns[0])[0]

    def log_base_marginal(self) -> float:
        return self._update(self.layout.base)[1]

    def _update(self, columns: Ints) -> tuple[MixtureBlock, float]:
        """The posterior and the log marginal likelihood. The prior enters a QR as extra rows."""
        prior, design = self.prior, self.columns
        lower = np.linalg.cholesky(self.scale[np.ix_(columns, columns)])
        rows = np.linalg.solve(lower, np.column_stack([np.eye(len(columns)), self.mean[columns]]))
        factor = triangular_factor(np.vstack([np.column_stack([design[columns], design.y]), rows]))
        a, b = prior.a + design.n / 2, prior.b + factor[-1, -1] ** 2 / 2
        log_marginal = gammaln(a) - a * np.log(b) - gammaln(prior.a) + prior.a * np.log(prior.b)
        log_marginal -= np.log(np.abs(np.diag(factor)[:-1]) * np.diag(lower)).sum()
        log_marginal += (design.products.log_weights - design.n * np.log(2 * np.pi)) / 2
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
