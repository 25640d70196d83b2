"""The distribution of the outcome given the linear predictor η. Each family is one file here."""

from importlib import import_module
from pkgutil import iter_modules

from bayesift.arrays import Floats
from bayesift.design.outcome import Outcome
from bayesift.design.suspects import outcome_notes
from bayesift.errors import BayesiftError, choose, listing
from bayesift.families.base import FAMILIES, Family
from bayesift.families.binomial import Binomial
from bayesift.families.gamma import Gamma
from bayesift.families.gaussian import Gaussian
from bayesift.families.multinomial import Multinomial
from bayesift.families.negative_binomial import NegativeBinomial
from bayesift.families.poisson import Poisson

__all__ = [
    "FAMILIES",
    "Binomial",
    "Family",
    "Gamma",
    "Gaussian",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
]

for _module in iter_modules(__path__):  # A family registers itself as its file is imported.
    import_module(f"{__name__}.{_module.name}")


def as_family(family: Family | str | None) -> Family | None:
    if isinstance(family, str):
        return choose(family.lower().replace("_", "-").replace(" ", "-"), FAMILIES, "family")()
    if family is not None and not isinstance(family, Family):
        raise BayesiftError(f"family must be one of {listing(FAMILIES)}, not {family!r}.")
    return family


def family_of_records(y: object) -> Family | None:
    """A structured array holds times and events, as those of scikit-survival do."""
    return as_family("cox") if getattr(getattr(y, "dtype", None), "names", None) else None


def implied_family(outcome: Outcome, y: Floats) -> tuple[Family, list[str]]:
    """The family of an outcome for which none was named, and a note if the choice needs one."""
    for family in FAMILIES.values():
        if (notes := family.implied_by(outcome, y)) is not None:
            return family(), notes
    return Gaussian(), [] if outcome.log_base else outcome_notes(outcome.name, y)
