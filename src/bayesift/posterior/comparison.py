"""The posterior of the average outcome under one scenario against another."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesift.arrays import Bools, Floats
from bayesift.posterior.drawn import described
from bayesift.posterior.effects import COLUMNS, describe_effects
from bayesift.posterior.mixture import Mixture


@dataclass(frozen=True)
class Comparison:
    """Each label is a scenario against the reference. It holds only averages over the rows."""

    labels: tuple[str, ...]
    reference: str  # a level, or "" for numbers
    step: float  # the units of the column that lie between the two
    x: Floats  # (labels, used): the average η rises by shift + x'w, with more variance
    shift: Floats
    noise: Floats
    means: Floats | None  # (1 + labels, [classes,] draws) of the outcome, the reference first
    time: float | None  # at which those are chances of survival

    def of_eta(self, mixture: Mixture, ends: Floats) -> pd.DataFrame:
        """It is exact."""
        table = describe_effects(mixture, self.x, self.shift, ends, noise=self.noise)
        return table[COLUMNS] / self.step

    def of_differences(self, ends: Floats) -> pd.DataFrame:
        assert self.means is not None
        return _described((self.means[1:] - self.means[0]) / self.step, ends)

    def of_log_ratios(self, ends: Floats) -> pd.DataFrame:
        assert self.means is not None
        return _described(np.log(self.means[1:] / self.means[0]) / self.step, ends)


@dataclass(frozen=True)
class Treatment:
    """Its effect, and the terms that predict it or the outcome."""

    name: str
    comparison: Comparison
    terms: tuple[str, ...]
    in_treatment: Floats  # the probability that each term predicts it
    in_outcome: Floats  # and the outcome beside the treatment; if it is kept, before it was
    is_kept: Bools  # in every model


def _described(draws: Floats, ends: Floats) -> pd.DataFrame:
    return pd.DataFrame(described(draws.reshape(-1, draws.shape[-1]), ends), columns=COLUMNS)
