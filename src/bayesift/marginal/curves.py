"""Turn a prior into tables, so that the kernels need to know nothing about any prior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.kernels.curves import OFFSET, ORIGIN, SLOPE, BayesFactorCurves
from bayesift.kernels.elementary import BLOCKED
from bayesift.kernels.lanes import PANEL_TERMS
from bayesift.kernels.tables import PANELS, sample_points, tabulate


class Curve(NamedTuple):
    """Functions of the fit, for models of one size. See `BayesFactorCurves` for their meaning."""

    log_bayes_factor: Floats
    kappa: Floats
    s_kappa: Floats


@dataclass
class CurveBuilder:
    """Tabulates `curve(k, x)` for x = (1 - r) / r, one size at a time as sizes are asked for.

    The tables' argument z is linear in F = x · f_ratio(k). It starts at a power of 2, and is 1 at
    F = 1, so that the kink of local empirical Bayes falls between two panels.
    """

    curve: Callable[[int, Floats], Curve]
    f_ratio: Callable[[int], float]
    noise: Callable[[int], float]
    least_r: float
    fixed_kappa: float = -1
    known_noise: float = 0
    penalised: bool = False

    def __post_init__(self) -> None:
        self.tables = [np.zeros((3, 2, PANEL_TERMS))]
        self.tables[0][0, 1, 0] = BLOCKED
        self.rows = [(1.0, 0.0, 0.0, self.noise(0))]

    def up_to(self, columns: int) -> BayesFactorCurves:
        """Tables for models of at most that many columns. Larger ones are blocked."""
        for k in range(len(self.rows), columns + 1):
            ratio = self.f_ratio(k)
            below = int(np.ceil(np.log2(1 + 1 / min(ratio, 1))))
            origin = 2.0**-below
            slope = (1 - origin) * ratio
            largest = (origin + slope / self.least_r) * (1 + 1e-9)
            octaves = below + 1 + max(0, int(np.log2(largest)))
            x = (sample_points(-below, octaves) - origin) / slope
            offset = sum(table.shape[1] for table in self.tables) + below * PANELS
            self.tables.append(np.stack([tabulate(values) for values in self.curve(k, x)]))
            self.rows.append((origin, slope, offset, self.noise(k)))
        if len(self.tables) > 1:
            self.tables = [np.concatenate(self.tables, axis=1)]
        by_size = np.array([*self.rows[: columns + 1], (1.0, 0.0, 1.0, 0.0)])
        log_bayes_factor, kappa, s_kappa = self.tables[0]
        r, fixed, known = map(float, (self.least_r, self.fixed_kappa, self.known_noise))
        return BayesFactorCurves(
            log_bayes_factor, kappa, s_kappa, by_size, r, fixed, known, self.penalised
        )


def read_curve(curves: BayesFactorCurves, k: int | Ints, x: Floats) -> Floats:
    """The tabulated log Bayes factor, for use outside the kernels."""
    row = curves.by_size[np.minimum(k, len(curves.by_size) - 1)].T
    fraction, octave = np.frexp(row[ORIGIN] + row[SLOPE] * np.clip(x, 0, 1 / curves.least_r - 1))
    place, panel = np.modf((2 * fraction - 1) * PANELS)
    rows = curves.log_bayes_factor[(row[OFFSET] + (octave - 1) * PANELS + panel).astype(int)]
    return np.asarray((rows * np.vander(place - 0.5, PANEL_TERMS, increasing=True)).sum(axis=1))
