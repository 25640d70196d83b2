"""A Gibbs sampler over models, coefficients and missing cells, which shares no code with bayesift.

The columns are jointly normal with Jeffreys's prior. The coefficients have Zellner's prior with
g = n, and all models are equally likely.
"""

from itertools import product

import numpy as np
from scipy.stats import wishart


def joint_inclusion(X, y, sweeps, seed=0):
    rng, (n, p), missing = np.random.default_rng(seed), X.shape, np.isnan(X)
    X = np.where(missing, np.nanmean(X, axis=0), X)
    models = np.array(list(product([0.0, 1.0], repeat=p)))
    masks, shrink, inclusion = models[:, :, None] * models[:, None, :], n / (n + 1), []
    y_centred = y - y.mean()
    for _ in range(sweeps):
        centred = X - X.mean(axis=0)
        gram = centred.T @ centred
        grams, sums = gram * masks + np.eye(p) * (1 - masks), models * (centred.T @ y_centred)
        estimates = np.linalg.solve(grams, sums[:, :, None])[:, :, 0]
        left = y_centred @ y_centred - shrink * (estimates * sums).sum(axis=1)
        logs = -models.sum(axis=1) / 2 * np.log(1 + n) - (n - 1) / 2 * np.log(left)
        chances = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
        inclusion.append(chances @ models)

        m = rng.choice(len(models), p=chances)
        noise = left[m] / rng.chisquare(n - 1)
        errors = np.linalg.solve(np.linalg.cholesky(grams[m]).T, rng.normal(size=p))
        beta = models[m] * (shrink * estimates[m] + np.sqrt(shrink * noise) * errors)
        intercept = y.mean() - X.mean(axis=0) @ beta + rng.normal() * np.sqrt(noise / n)
        precision = wishart.rvs(n - 1, np.linalg.inv(gram), random_state=rng)
        mean = X.mean(axis=0) + np.linalg.solve(
            np.linalg.cholesky(n * precision).T, rng.normal(size=p)
        )

        for j in np.flatnonzero(missing.any(axis=0)):
            rows, sharpness = missing[:, j], precision[j, j] + beta[j] ** 2 / noise
            residuals = y[rows] - intercept - X[rows] @ beta
            pull = beta[j] * residuals / noise - (X[rows] - mean) @ precision[j]
            proposal = X.copy()
            proposal[rows, j] += pull / sharpness + rng.normal(size=rows.sum()) / np.sqrt(sharpness)
            # Zellner's prior depends on the cells too.
            odds = [
                _log_prior(Z[:, models[m] > 0], beta[models[m] > 0], noise) for Z in (proposal, X)
            ]
            if np.log(rng.random()) < odds[0] - odds[1]:
                X = proposal
    return np.mean(inclusion[sweeps // 10 :], axis=0)


def _log_prior(X, beta, noise):
    centred = X - X.mean(axis=0)
    gram = centred.T @ centred
    return (np.linalg.slogdet(gram)[1] - beta @ gram @ beta / (len(X) * noise)) / 2


def table_with_gaps(kind, seed, n=200, p=6):
    """Columns correlated at 0.5, with a clear effect and two that are in doubt."""
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1))) / np.sqrt(2)
    y = X[:, :3] @ [0.6, 0.3, 0.2] + rng.normal(size=n)
    if kind == "outcome":
        X[:, 1:4][rng.random((n, 3)) < np.where(y > np.median(y), 0.5, 0.05)[:, None]] = np.nan
    else:
        X[rng.random(X.shape) < kind] = np.nan
    return X, y
