"""The distribution of the outcome given the linear predictor η."""

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.outcome import Outcome
from bayesift.errors import BayesiftError, choose, listing
from bayesift.families.base import CountFamily, Family, Gaussian
from bayesift.families.binomial import Binomial
from bayesift.families.counts import NegativeBinomial, Poisson

__all__ = ["Binomial", "CountFamily", "Family", "Gaussian", "NegativeBinomial", "Poisson"]

FAMILIES: dict[str, Family] = {
    family.name: family for family in (Gaussian(), Binomial(), Poisson(), NegativeBinomial())
}


def as_family(family: Family | str | None) -> Family | None:
    if isinstance(family, str):
        return choose(family.lower().replace("_", "-").replace(" ", "-"), FAMILIES, "family")
    if family is not None and not isinstance(family, Family):
        raise BayesiftError(f"family must be one of {listing(FAMILIES)}, not {family!r}.")
    return family


def settle_family(family: Family | None, outcome: Outcome, y: Floats) -> tuple[Family, list[str]]:
    """With no family given, an outcome of two labels, or of 0 and 1, is binomial."""
    name, levels, notes = outcome.name, outcome.levels, []
    if levels is not None and len(levels) > 2:
        raise BayesiftError(
            f"The outcome {name!r} is text with {len(levels):,} labels: {listing(levels, 5)}. It "
            "must be numbers, or two labels."
        )
    if family is None:
        binary = levels is not None or (np.isin(y, (0, 1)).all() and np.ptp(y) > 0)
        family = Binomial() if binary or outcome.has("trials") else Gaussian()
        if binary and not outcome.has("trials"):
            notes.append(f"The outcome {name!r} has two values, so the family is binomial.")
    if not isinstance(family, Binomial) and (levels is not None or outcome.has("trials")):
        found = "trials" if levels is None else f"the labels {listing(levels)} of {name!r}"
        raise BayesiftError(f"The {family.name} family cannot take {found}. Use family='binomial'.")
    return family, notes
