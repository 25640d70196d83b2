"""Under robust errors, let the real rows set each model's level.

The stand-ins agree with the real rows in the full model, but give a smaller one too low a level.
"""

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.marginal.glm.likelihood import Likelihood

_CELLS = 500_000
_RIDGE = 1e-3  # of the average information: it leaves a group without events where it is


def level_moves(
    real: Likelihood, stand_in: Likelihood | None, base: int, columns: Ints, beta: Floats
) -> Floats:
    """For some modes: the gap between the levels that suit the real rows and the stand-ins.

    Without stand-ins, it is the whole way to the former.
    """
    used, place = np.unique(columns, return_inverse=True)
    place, moves = place.reshape(columns.shape), np.zeros(beta.shape)
    X = real.design(used)
    stand_in_X = stand_in.design(used) if stand_in else X
    pieces = min(1 + beta.size * len(real.rows) // _CELLS, len(beta))
    for some in np.array_split(np.arange(len(beta)), pieces):
        own = X[place[some]]
        directions = _directions(real, own, base)
        moves[some] = _best_move(real, own, beta[some], directions)
        # The prior shrinks the last one, and that must stay so.
        if stand_in and directions.shape[1] > base:
            moves[some] -= _best_move(stand_in, stand_in_X[place[some]], beta[some], directions)
    return moves


def _directions(real: Likelihood, X: Floats, base: int) -> Floats:
    """The base coefficients, and for want of an intercept what comes nearest to a constant."""
    models, size, _ = X.shape
    directions = np.tile(np.eye(base, size), (models, 1, 1))
    if real.columns.intercept or size == base:
        return directions
    weighted = X * real.rows.weights
    constant = np.linalg.pinv(weighted @ X.transpose(0, 2, 1)) @ weighted.sum(axis=2)[:, :, None]
    return np.hstack([directions, constant.transpose(0, 2, 1)])


def _best_move(likelihood: Likelihood, X: Floats, beta: Floats, directions: Floats) -> Floats:
    """By Newton's method. X is (models, K, rows), and `directions` (models, directions, K)."""
    eta, along = (beta[:, None] @ X)[:, 0], directions @ X
    shares, moved = likelihood.rows.weights / likelihood.rows.weights.sum(), np.zeros(eta.shape)
    steps = np.zeros((len(beta), 1, directions.shape[1]))
    for most in 2 * 0.95 ** np.arange(60):  # A shrinking limit damps any oscillation.
        _, score, information = likelihood.derivatives(eta + moved)
        ridge = _RIDGE * information.sum(axis=1, keepdims=True) * shares
        curvature = along * (information + ridge)[:, None] @ along.transpose(0, 2, 1)
        gradient = (score - ridge * moved)[:, None] @ along.transpose(0, 2, 1)
        step = gradient @ np.linalg.pinv(curvature, 1e-10, hermitian=True)
        change = (step @ along)[:, 0]
        size = np.abs(change).max(axis=1, keepdims=True)
        damping = most / np.maximum(size, most)
        steps += step * damping[:, None]
        moved += change * damping
        if size.max() < 1e-3:
            break
    return np.asarray((steps @ directions)[:, 0])
