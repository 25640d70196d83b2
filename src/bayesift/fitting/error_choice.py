"""The errors that were chosen for a table, and how they change its data."""

from dataclasses import replace
from typing import NamedTuple

from bayesift.arrays import Floats
from bayesift.design.adjustment import Adjustment
from bayesift.design.data import ModelData
from bayesift.design.levels.effects import RowErrors
from bayesift.families import Family
from bayesift.fitting.dependence import Whitening, average_row
from bayesift.fitting.independence.check import Dependence
from bayesift.marginal.residuals.discount import Discount
from bayesift.marginal.residuals.shape import find_noise
from bayesift.marginal.sandwich import Misfit, Sandwich

ALLOWED = "Robust errors allow for that."
_WIDE_CLUSTERS = (
    "The table is too wide for its full model, so the errors rest on a random intercept."
)
_NO_FULL_MODEL = (
    "The table is too wide for its full model to give the robust errors. They allow for noise that "
    "follows the strongest terms, and give the others the average noise."
)


class ErrorChoice(NamedTuple):
    sandwich: Sandwich | None = None  # if the errors are robust
    strength: float = 0
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    discount: Discount | None = None  # if they are Student's; the sandwich then has its rows
    misfit: float = 0  # how far the noise of new rows is to be learned from the residuals
    adjustment: Adjustment | None = None  # of a stream that is too long for a sandwich to hold
    whitening: Whitening | None = None  # under time=; the sandwich then has its rows
    finding: str | None = None  # of the check on the variance, if there was one
    dependence: Dependence | None = None  # the same for the check on independence
    adapts: bool = False  # see `ModelData`

    @property
    def tame(self) -> Floats | float:
        """About 0 for a row whose outcome is wild, and 1 for the others."""
        return 1.0 if self.discount is None else self.discount.tame

    @property
    def row_errors(self) -> RowErrors:
        if self.whitening is not None:
            timeline, rows = self.whitening.timeline, self.whitening.data.n_rows
            serial = timeline.precision(self.whitening.correlation.estimate, rows)
            return RowErrors(self.tame, serial=serial)
        if self.discount is None:
            return RowErrors()
        return RowErrors(self.discount.factors, self.discount.shift)

    def sandwich_of(self, data: ModelData, family: Family) -> Sandwich:
        """The same errors for other models of the same rows."""
        assert self.sandwich is not None
        data = replace(data, rows=data.rows or self.sandwich.data.rows)  # A stream's were gathered.
        return family.sandwich(data) if self.discount is None else self.discount.sandwich(data)

    def applied_to(self, data: ModelData) -> ModelData:
        notes, adjustment = self.notes + self.warnings, self.adjustment
        if self.sandwich is not None:
            adjustment = self.sandwich.adjustment(self.strength)
            if self.whitening is None:
                plain = self.sandwich if self.discount is None else self.discount.plain
                average = self.sandwich.average_row(plain.rows.weights * self.tame)
            else:
                average = average_row(data, self.tame)
            adjustment = replace(adjustment, average_row=average)
            if self.discount is not None:
                adjustment = replace(adjustment, discount=self.discount.strength)
            if self.misfit and self.whitening is None:  # New rows are not whitened.
                # What a cluster's rows share is seen too seldom for its shape to be learned.
                strength = self.misfit * self.sandwich.own_share
                noise = find_noise(self.sandwich, self.discount, strength)
                adjustment = replace(adjustment, noise=noise)
            if not self.sandwich.has_full_model:
                wide = _WIDE_CLUSTERS if data.is_clustered else _NO_FULL_MODEL
                notes = (" ".join([*notes, wide]),)
        if self.whitening is not None:
            adjustment = self.whitening.adjustment(adjustment)
        dependence = None if self.dependence is None else self.dependence.warning
        for check, finding in ("variance", self.finding), ("independence", dependence):
            if finding is not None:
                data = replace(data, checks={**data.checks, check: finding})
        data = replace(data.without_table(), adapts=self.adapts)
        return replace(data, notes=data.notes + notes, adjustment=adjustment)


def only_told(misfit: Misfit, family: Family) -> ErrorChoice:
    """A named prior keeps the textbook model."""
    finding, remedy = misfit.finding, misfit.remedy
    if family.adds_noise and misfit.strength < 1:  # Too many clean tables do so to warn.
        return ErrorChoice(notes=(f"{finding} That may be chance. {remedy}",), finding=finding)
    harm = "can mislead the fit" if family.adds_noise else "overstates the evidence"
    return ErrorChoice(warnings=(f"{finding} That {harm}. {remedy}",), finding=finding)
