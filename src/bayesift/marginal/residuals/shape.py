"""The noise that new rows will have: its spread, and a smoothed histogram of what that leaves."""

import numpy as np
from scipy.special import stdtr

from bayesift.arrays import Floats
from bayesift.design.noise import Noise, spread_of
from bayesift.marginal.residuals.discount import Discount
from bayesift.marginal.residuals.spread import Residuals
from bayesift.marginal.residuals.student import DF, t_scale
from bayesift.marginal.sandwich import Sandwich

_PRIOR_ROWS = 15  # of Student's t, which gives the tails beyond what was seen
_REACH = 10  # in asinh of the residual over its scale
_WIDTH = 0.6  # of a component, over the distance to the next


def find_noise(used: Sandwich, discount: Discount | None, strength: float) -> Noise:
    """`used` is the sandwich of the discounted rows, if there is a discount."""
    plain, fit = used if discount is None else discount.plain, used.reference
    rows, tame = Residuals(plain, fit), 1 if discount is None else discount.tame
    residuals = rows.values + plain.rows.y - used.rows.y
    effects = rows.spread_effects(residuals, plain.frequencies * tame)
    spread = rows.spread * spread_of(effects, rows.seen.X, rows.fitted(residuals))
    room, sigma = 1 - used.leverage(fit), np.sqrt(used.rows.weights[0] / fit.information[0])
    z = residuals / (sigma * spread * np.sqrt(np.maximum(room, 1e-9)))
    counts = rows.counts * room * tame
    return Noise(strength, effects, *_mixture(z, counts))


def _mixture(z: Floats, counts: Floats) -> tuple[Floats, Floats, Floats]:
    """Weights, locations and scales. The bins are even in asinh, so they widen in the tails."""
    n = float(counts.sum())
    scale = max(t_scale(z, counts, n), 0.05 * float(counts @ z**2 / n) ** 0.5)
    step = float(np.clip(0.8 * n**-0.2, 0.15, 0.4))
    values = np.arcsinh(z / scale)
    # Smoothing adds variance, so as much is first taken away.
    mean, added = counts @ values / n, (1 / 6 + _WIDTH**2) * step**2
    values = mean + (values - mean) / np.sqrt(1 + added * n / (counts @ (values - mean) ** 2))
    half = int(_REACH / step)
    places = np.clip(values / step + half, 0, 2 * half - 1e-9)
    below, grid = places.astype(int), step * np.arange(-half, half + 1)
    weights = np.bincount(below, counts * (below + 1 - places), len(grid))
    weights += np.bincount(below + 1, counts * (places - below), len(grid))
    inner, outer = (stdtr(DF, -np.sinh(np.abs(grid) + side * step / 2)) for side in (-1, 1))
    weights = (weights + _PRIOR_ROWS * (inner - outer)) / (n + _PRIOR_ROWS)
    locations = scale * np.sinh(grid)
    return weights, locations - weights @ locations, scale * _WIDTH * step * np.cosh(grid)
