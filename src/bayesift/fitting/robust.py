"""Choose between the family's own errors and robust ones."""

from dataclasses import replace
from typing import NamedTuple

from bayesift.design.data import ModelData
from bayesift.errors import BayesiftError, NeedsRows, choose
from bayesift.families import Family
from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.sandwich import Sandwich
from bayesift.priors import Prior, Reference

ROBUST_NEEDS_ROWS = "Moments cannot serve errors='robust'. Fit the table itself."
_SAMPLING = (
    "The weights are taken as sampling weights: their scale does not matter, and the errors are "
    "robust."
)
_NO_FULL_MODEL = (
    "The table is too wide for its full model to give the robust errors. They allow for noise that "
    "follows the strongest terms, and give the others the average noise."
)


def check_errors(errors: str | None) -> None:
    if errors is not None:
        choose(errors, dict.fromkeys(["normal", "robust"]), "kind of errors")


class ErrorChoice(NamedTuple):
    sandwich: Sandwich | None = None  # if the errors are robust
    strength: float = 0
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def applied_to(self, data: ModelData) -> ModelData:
        notes, adjustment = self.notes + self.warnings, None
        if self.sandwich is not None:
            adjustment = self.sandwich.adjustment(self.strength)
            if not self.sandwich.has_full_model:
                notes = (" ".join([*notes, _NO_FULL_MODEL]),)
        return replace(data, notes=data.notes + notes, adjustment=adjustment)


def choose_errors(
    data: ModelData, family: Family, prior: Prior, errors: str | None, adapts: bool
) -> ErrorChoice:
    sampled = data.outcome.weight_type == "sampling"
    if sampled and errors == "normal":
        raise BayesiftError(
            "Sampling weights need robust errors. Leave out errors='normal', or name another "
            "weight_type."
        )
    if sampled or errors == "robust":
        if data.rows is None:
            raise NeedsRows(ROBUST_NEEDS_ROWS)
        prior.check_takes_robust_errors()
        return ErrorChoice(family.sandwich(data), 1, (_SAMPLING,) if sampled else ())
    if errors == "normal" or not family.checks_variance(data):
        return ErrorChoice()
    sandwich = family.sandwich(data)
    if (misfit := sandwich.misfit()) is None:
        return ErrorChoice()
    if adapts:
        note = f"{misfit.finding} Robust errors allow for that."
        return ErrorChoice(sandwich, misfit.strength, (note,))
    return ErrorChoice(
        warnings=(f"{misfit.finding} That overstates the evidence. {misfit.remedy}",)
    )


def unadjusted(marginal: MarginalLikelihood, data: ModelData, family: Family) -> MarginalLikelihood:
    """Gives what describes the rows themselves, whatever the errors: r2, and a dispersion."""
    if data.adjustment is None:
        return marginal
    return family.marginal(replace(data, adjustment=None), Reference())
