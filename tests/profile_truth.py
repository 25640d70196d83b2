"""Likelihoods of times and classes, and their Bayes factors, with none of bayesift's code."""

import numpy as np
from scipy import stats
from scipy.optimize import minimize
from scipy.special import logsumexp


def cox_log_likelihood(eta, time, event):
    """Efron's, for η of shape (draws, rows)."""
    risk, times = np.exp(eta), np.sort(time[event == 1])
    tied, at_risk = (time == times[:, None]) & (event == 1), time >= times[:, None]
    gone = (np.arange(len(times)) - np.searchsorted(times, times)) / tied.sum(axis=1)
    return eta @ event - np.log(risk @ (at_risk - gone[:, None] * tied).T).sum(axis=1)


def log_bayes_factor(log_likelihood, start, unit):
    """Under Zellner–Siow's Cauchy, whose precision is `unit`.

    The likelihood takes the parameters that have a flat prior, from their `start`, and then slopes.
    """
    flat, zeros = len(start), np.zeros(len(unit))
    cauchy = stats.multivariate_t(zeros, np.linalg.inv(unit), 1)

    def joint(theta):
        return log_likelihood(theta) + cauchy.logpdf(theta[:, flat:])

    def null(theta):
        return log_likelihood(np.pad(theta, [(0, 0), (0, len(unit))]))

    base = log_integral(null, start) if flat else null(np.empty((1, 0)))[0]
    return log_integral(joint, np.r_[start, zeros]) - base


def log_integral(log_density, start, draws=12_000):
    """By importance sampling from a t distribution at the mode."""
    mode = minimize(lambda theta: -log_density(theta[None])[0], start).x
    steps = 1e-3 * np.eye(len(mode))
    corners = [(mode + a * steps[:, None] + b * steps, a * b) for a in (1, -1) for b in (1, -1)]
    hessian = sum(sign * log_density(np.vstack(at)).reshape(steps.shape) for at, sign in corners)
    proposal = stats.multivariate_t(mode, 1.2 * np.linalg.inv(-hessian / 4e-6), 8)
    theta = proposal.rvs(draws, random_state=0).reshape(draws, -1)
    return logsumexp(log_density(theta) - proposal.logpdf(theta)) - np.log(draws)
