"""Tabulate smooth functions for `lanes.interpolate`, to about 13 digits."""

from functools import cache

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from bayesift.arrays import Floats, inverse_of
from bayesift.kernels.lanes import PANEL_BITS, PANEL_TERMS

PANELS = 2**PANEL_BITS
_SAMPLES = 24  # on each octave: far fewer than the panels have coefficients


def sample_points(first_octave: int, octaves: int) -> Floats:
    """Where to evaluate a function of z, for z from 2**first_octave on."""
    starts = 2.0 ** np.arange(first_octave, first_octave + octaves)
    return np.outer(starts, (chebpts1(_SAMPLES) + 3) / 2).ravel()


def tabulate(values: Floats) -> Floats:
    """From the values at `sample_points`, one row of polynomial coefficients for each panel."""
    refine, fit = _matrices()
    fine = (values.reshape(-1, _SAMPLES) @ refine).reshape(-1, PANEL_TERMS)
    # Taking off each panel's level keeps its rounding error out of the high coefficients.
    table = (fine - fine[:, :1]) @ fit
    table[:, 0] += fine[:, 0]
    return table


@cache
def _matrices() -> tuple[Floats, Floats]:
    place = chebpts1(PANEL_TERMS) / 2
    fine = ((np.arange(PANELS)[:, None] + 0.5 + place) * 2 / PANELS - 1).ravel()
    basis = chebvander(chebpts1(_SAMPLES), _SAMPLES - 1)
    refine = np.linalg.solve(basis.T, chebvander(fine, _SAMPLES - 1).T)
    return np.asarray(refine), inverse_of(np.vander(place, increasing=True)).T
