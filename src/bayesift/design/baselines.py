"""What a fit keeps of its rows beside the coefficients w, in order to predict.

Given w, a baseline's posterior mode is linear in w, over the columns that the posterior uses.
"""

from typing import NamedTuple

from bayesift.arrays import Floats, Ints


class CutPoints(NamedTuple):
    """They are levels + slopes w + root z, with z standard normal."""

    levels: Floats
    slopes: Floats
    root: Floats


class BaselineHazard(NamedTuple):
    """The log cumulative hazard at η = 0 is level + slopes (w − mean), at each event time."""

    edges: Ints  # stratum s has the times edges[s]:edges[s + 1]
    times: Floats
    levels: Floats
    variances: Floats  # of the levels
    knots: Ints  # the times that have slopes, which are interpolated for the others
    slopes: Floats
    ends: Floats  # of each stratum's follow-up
    average: Floats  # the average row's columns, and then its offset


class Smearing(NamedTuple):
    """For the log of an outcome: its mean is exp(η) times exp(level + x'slopes)."""

    level: float
    slopes: Floats
    variation: float  # the outcome's coefficient of variation around that mean


Baseline = CutPoints | BaselineHazard
