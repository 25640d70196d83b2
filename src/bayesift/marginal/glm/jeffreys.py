"""Jeffreys's prior for the draws of the coefficients that marginal likelihoods take as flat.

A flat prior puts nearly all the posterior of a cell without events far below any rate that the data
rule out. Jeffreys's adds half an event to each cell. It is taken at its tangent at the mode, where
each row gets half its leverage (Firth 1993).
"""

from dataclasses import replace

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.marginal.glm.fitter import Fitter
from bayesift.marginal.glm.levels import level_moves
from bayesift.marginal.glm.likelihood import Likelihood
from bayesift.marginal.glm.overdispersion import variance_curve
from bayesift.marginal.glm.pilot import BaseFit

_ROUNDS = 10
_SETTLED = 0.02  # the leverage that still moves in a round, for each coefficient


class Jeffreys:
    def __init__(self, plain: Fitter, real: Likelihood, flat: Ints, model: Ints, g: float) -> None:
        """The prior is that of the `flat` coefficients, given the others of this model.

        `plain` has the `real` rows or their stand-ins. Any after them are a prior already.
        """
        likelihood = plain.likelihood
        X, eta = likelihood.design(flat)[:, : len(real.rows)], plain.pilot_eta
        leverage = _leverage(X, likelihood, eta)
        for _ in range(_ROUNDS):
            base = BaseFit(_with_half_events(likelihood, leverage), plain.base)
            eta = base.mode(model, g)
            before, leverage = leverage, _leverage(X, likelihood, eta)
            if np.abs(leverage - before).sum() < _SETTLED * len(flat):
                break
        self.fitter = replace(
            plain, likelihood=base.likelihood, base_beta=base.beta, pilot_eta=eta, like=None
        )
        X = real.design(flat).T
        self._is_level_flat = np.allclose(X @ np.linalg.lstsq(X, np.ones(len(X)))[0], 1)

    def level_moves(self, seen: Likelihood, columns: Ints, beta: Floats) -> Floats:
        """For some modes: what brings the total back to that `seen`, and changes no contrast."""
        if not self._is_level_flat:
            return np.zeros(beta.shape)
        return level_moves(seen, None, int(seen.columns.intercept), columns, beta)


def _leverage(X: Floats, likelihood: Likelihood, eta: Floats) -> Floats:
    information = likelihood.information(eta)[: X.shape[1]]
    information += 1e-14 * information.mean()  # keeps the rank within an empty group
    basis = np.linalg.qr((X * np.sqrt(information)).T)[0]
    return np.pad((basis**2).sum(axis=1), (0, len(eta) - len(basis)))


def _with_half_events(likelihood: Likelihood, leverage: Floats) -> Likelihood:
    """An outcome with an upper limit gets as many failures."""
    rows = likelihood.rows
    _, bend = variance_curve(likelihood.family, np.zeros(len(rows)), rows.trials)
    weights = rows.weights - leverage * np.minimum(bend, 0)
    y = (rows.weights * rows.y + leverage / 2) / weights
    return replace(likelihood, rows=replace(rows, y=y, weights=weights))
