"""Suit the model to the table: first the levels of its factors, and then its errors."""

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.data import ModelData
from bayesift.design.levels.effects import Pilot
from bayesift.families import Family
from bayesift.fitting.levels.whitening import with_levels
from bayesift.fitting.robust import ErrorChoice, choose_errors
from bayesift.priors import Prior

_MOST_ROUNDS = 4


def adapt(
    data: ModelData,
    family: Family,
    prior: Prior,
    errors: str | None,
    adapts: bool,
    terms: Ints | None = None,
    pilot: Pilot | None = None,
) -> tuple[ModelData, ErrorChoice]:
    """A wild outcome spoils its level's mean, so the levels are done again without it."""
    tame: Floats | float = 1.0
    for _ in range(_MOST_ROUNDS):
        whitened = with_levels(data, family, prior, terms, tame, pilot)
        choice = choose_errors(whitened, family, prior, errors, adapts)
        if whitened is data or np.allclose(choice.tame, tame, atol=0.05):
            break
        tame = choice.tame
    return whitened, choice
