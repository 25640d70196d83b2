"""Inclusion under the default priors of binary and count outcomes, with none of bayesift's code.

Zellner–Siow makes the slopes Cauchy, with the precision of one row of unit information.
"""

from itertools import product

import numpy as np
from scipy import stats
from scipy.special import betaln, expit, gammaln, logsumexp, softmax

# The cumulant function, its two derivatives, and the information of a unit row
FAMILIES = {
    "binomial": (lambda e: np.logaddexp(0, e), expit, lambda e: expit(e) * expit(-e), 0.25),
    "poisson": (np.exp, np.exp, np.exp, 1.0),
}


def inclusion(X, y, family="binomial", sure=0, draws=8000):
    """With a uniform prior on the size. The first `sure` columns are taken to be certain."""
    X, p, rng = X - X.mean(axis=0), X.shape[1], np.random.default_rng(0)
    models = np.array([[True] * sure + list(m) for m in product([False, True], repeat=p - sure)])
    logs = [log_marginal(X[:, model], y, family, draws, rng) for model in models]
    sizes = models.sum(axis=1)
    return softmax(logs + betaln(sizes + 1, p - sizes + 1)) @ models


def log_marginal(X, y, family, draws, rng):
    cumulant, mean, variance, unit = FAMILIES[family]
    k, Z = X.shape[1], np.column_stack([np.ones(len(y)), X])
    precision = np.zeros((k + 1, k + 1))
    precision[1:, 1:] = unit * X.T @ X / len(y)
    proposals, beta = [], np.zeros(k + 1)
    for scale in np.exp(np.arange(-2.0, 9)):  # a t distribution at the mode for each g
        for _ in range(30):
            hessian = Z.T * variance(Z @ beta) @ Z + precision / scale
            step = np.linalg.solve(hessian, Z.T @ (y - mean(Z @ beta)) - precision @ beta / scale)
            beta = beta + step / max(1, np.sqrt(step @ hessian @ step) / 2)
        proposals.append(stats.multivariate_t(beta, 1.3 * np.linalg.inv(hessian), 8))
    each = draws // len(proposals)
    beta = np.vstack([q.rvs(each, random_state=rng).reshape(each, -1) for q in proposals])
    log_proposal = logsumexp([q.logpdf(beta) for q in proposals], axis=0) - np.log(len(proposals))
    eta = beta @ Z.T
    log_prior = (
        gammaln((k + 1) / 2)
        + np.linalg.slogdet(precision[1:, 1:])[1] / 2
        - (k + 1) / 2 * np.log(np.pi * (1 + (beta @ precision * beta).sum(axis=1)))
    )
    log_likelihood = (y * eta - cumulant(eta)).sum(axis=1)
    return logsumexp(log_likelihood + log_prior - log_proposal) - np.log(len(beta))
