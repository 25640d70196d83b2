"""The noise of a continuous outcome, where it was found not to be equal and normal."""

from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.source import Matrix, dense

FITTED = -1  # in place of a column: the fitted value, less the offset


class SpreadEffect(NamedTuple):
    """How the log of the noise's size changes along one column. It is flat beyond the knots."""

    column: int  # of X
    knots: Floats
    logs: Floats  # The average row's variance is left as it is.

    def at(self, values: Floats) -> Floats:
        return np.asarray(np.interp(values, self.knots, self.logs))


class Noise(NamedTuple):
    """A row's noise is σ × its spread × a draw from this mixture of normals, whose mean is 0."""

    strength: float  # from 0 for the textbook's predictions to 1 for these
    effects: tuple[SpreadEffect, ...]
    weights: Floats
    locations: Floats
    scales: Floats

    def among(self, columns: Ints) -> "Noise":
        """For new rows that have only these columns of X."""
        effects = (e for e in self.effects if e.column == FITTED or e.column in columns)
        return self._replace(effects=tuple(effects))


def spread_of(effects: tuple[SpreadEffect, ...], X: Matrix, fitted: Floats) -> Floats:
    logs = np.zeros(len(fitted))
    for effect in effects:
        logs += effect.at(fitted if effect.column == FITTED else dense(X[:, [effect.column]])[:, 0])
    return np.exp(logs)
