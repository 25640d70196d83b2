"""Choose between the family's own errors, robust ones and Student's."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.adjustment import Adjustment
from bayesift.design.data import ModelData
from bayesift.design.levels.effects import RowErrors
from bayesift.design.rows import RowStream
from bayesift.errors import BayesiftError, NeedsRows, choose
from bayesift.families import Family
from bayesift.fitting.dependence import Whitening, average_row, check_dependence, cluster_note
from bayesift.fitting.unnamed_dependence import find_dependence
from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.residuals.choice import find_discount
from bayesift.marginal.residuals.discount import Discount
from bayesift.marginal.residuals.shape import find_noise
from bayesift.marginal.residuals.streamed import StreamedFit, gathered
from bayesift.marginal.residuals.tally import Tally
from bayesift.marginal.residuals.wild_stream import without_wild_rows
from bayesift.marginal.sandwich import Misfit, Sandwich
from bayesift.priors import Prior, Reference

ROBUST = "robust", "student-t"
_FEW_CELLS, MOST_CELLS = 1_000_000, 20_000_000  # of a stream that is held at once, and at all
_UNCHECKED = "So the fit could not be checked for unequal noise or wild outcomes."
_FAR_WEIGHT = 0.15
_ALLOWED = "Robust errors allow for that."
_AVERAGE_NOISE = "The stream is too long to hold, so prediction intervals take the average noise."
_SAMPLING = (
    "The weights are taken as sampling weights: their scale does not matter, and the errors are "
    "robust."
)
_WIDE_CLUSTERS = (
    "The table is too wide for its full model, so the errors rest on a random intercept."
)
_NO_FULL_MODEL = (
    "The table is too wide for its full model to give the robust errors. They allow for noise that "
    "follows the strongest terms, and give the others the average noise."
)


def check_errors(errors: str | None) -> None:
    if errors is not None:
        choose(errors, dict.fromkeys(["normal", *ROBUST]), "kind of errors")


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
    dependence: str | None = None  # the same for the check on independence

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
        for check, finding in ("variance", self.finding), ("independence", self.dependence):
            if finding is not None:
                data = replace(data, checks={**data.checks, check: finding})
        return replace(data.without_table(), notes=data.notes + notes, adjustment=adjustment)


def choose_errors(
    data: ModelData, family: Family, prior: Prior, errors: str | None, adapts: bool
) -> ErrorChoice:
    if data.rows is None and errors != "normal":
        return _of_stream(data, family, prior, errors, adapts)
    check_dependence(data, family, prior, errors)
    if data.outcome.has("time"):
        return _choose_in_time(data, family, prior, errors, adapts)
    choice = _choose(data, family, prior, errors, adapts)
    if data.is_clustered or errors == "normal":
        return choice
    if dependence := find_dependence(data, family, choice.tame):
        choice = choice._replace(warnings=(*choice.warnings, dependence))
    return choice._replace(dependence=dependence)


def _choose_in_time(
    data: ModelData, family: Family, prior: Prior, errors: str | None, adapts: bool
) -> ErrorChoice:
    """A wild outcome hides the correlation, so that is learned again without it."""
    y = data.observed.require_rows().y
    coded = np.isin(y, Tally.of(y, np.ones(len(y))).codes)
    kept = ~coded
    for _ in range(3 + coded.any()):
        whitening = Whitening.of(data, family, kept, coded)
        choice = _choose(whitening.data, family, prior, errors, adapts)
        if (is_real := coded & (choice.tame > 0.5)).any():
            coded, kept = coded & ~is_real, kept | is_real
            continue
        if choice.discount is None:
            break
        far = choice.discount.factors < _FAR_WEIGHT * np.median(choice.discount.factors)
        if not (far & kept).any():
            break
        kept &= ~far
    notes = choice.notes
    if (discount := choice.discount) is not None:
        notes = (*notes[:-1], replace(discount, far=whitening.without_echoes(discount.far)).note)
        discount = whitening.anchored(discount, data)
        choice = choice._replace(sandwich=discount.sandwich(whitening.data), discount=discount)
    return choice._replace(notes=(whitening.note, *notes), whitening=whitening)


def _choose(
    data: ModelData, family: Family, prior: Prior, errors: str | None, adapts: bool
) -> ErrorChoice:
    sampled = data.outcome.weight_type == "sampling"
    if sampled and errors == "normal":
        raise BayesiftError(
            "Sampling weights need robust errors. Leave out errors='normal', or name another "
            "weight_type."
        )
    if errors == "student-t" and not family.adds_noise:
        raise BayesiftError(
            f"The {family.name} family cannot take errors='student-t', which is for a continuous "
            "outcome. Use errors='robust'."
        )
    clustered = data.is_clustered and errors != "normal"
    if sampled or clustered or errors in ROBUST:
        prior.check_takes_robust_errors()
        notes = [_SAMPLING] * sampled + ([cluster_note(data)] if clustered else [])
        choice = ErrorChoice(family.sandwich(data), 1, tuple(notes))
        return _with_noise(choice, errors, adapts) if family.adds_noise else choice
    if errors == "normal" or prior.has_proper_noise or not family.checks_variance(data):
        return ErrorChoice()
    sandwich = family.sandwich(data)
    if (misfit := sandwich.misfit()) is None:
        return ErrorChoice(finding="" if sandwich.can_be_checked else None)
    if not adapts:
        return _told(misfit, family)
    choice = ErrorChoice(sandwich, misfit.strength, finding=misfit.finding)
    if family.adds_noise:
        choice = _discounted(choice._replace(misfit=misfit.strength), asked=False)
    return choice._replace(notes=choice.notes or (f"{misfit.finding} {_ALLOWED}",))


def _of_stream(
    data: ModelData, family: Family, prior: Prior, errors: str | None, adapts: bool
) -> ErrorChoice:
    """The rows are read again, and kept only if that takes little memory or mends a misfit."""
    if errors is not None:
        prior.check_takes_robust_errors()
    elif prior.has_proper_noise:
        return ErrorChoice()
    stream, cells = data.stream, data.n_rows * (len(data.encoding.coefficients) + 4)
    try:
        if stream is None:
            raise NeedsRows("The rows behind these Moments cannot be read again.")
        if cells > _FEW_CELLS and (full := StreamedFit.of(data)) is not None:
            misfit = None if errors else full.misfit(stream)
            if errors is None and (misfit is None or not adapts):
                return ErrorChoice(finding="") if misfit is None else _told(misfit, family)
            if cells > MOST_CELLS:
                return _too_long_to_hold(full, stream, errors, misfit)
        rows = gathered(stream)
    except NeedsRows as reason:
        if errors is not None:
            raise NeedsRows(f"{reason} For errors={errors!r}, fit the table itself.") from None
        return ErrorChoice(notes=(f"{reason} {_UNCHECKED}",) if adapts else ())
    return choose_errors(replace(data, rows=rows, stream=None), family, prior, errors, adapts)


def _too_long_to_hold(
    full: StreamedFit, stream: RowStream, errors: str | None, misfit: Misfit | None
) -> ErrorChoice:
    strength, discount = 1 if misfit is None else misfit.strength, 0.0
    notes = [] if misfit is None else [f"{misfit.finding} {_ALLOWED}"]
    if errors != "robust" and (tamed := without_wild_rows(full, stream, errors is not None)):
        full, stream, discount, notes = tamed.full, tamed.stream, tamed.strength, [tamed.note]
    adjustment = replace(full.adjustment(stream, max(strength, discount)), discount=discount)
    note = " ".join([*notes, _AVERAGE_NOISE])
    return ErrorChoice(notes=(note,), adjustment=adjustment, finding=misfit and misfit.finding)


def _told(misfit: Misfit, family: Family) -> ErrorChoice:
    """A named prior keeps the textbook model."""
    finding, remedy = misfit.finding, misfit.remedy
    if family.adds_noise and misfit.strength < 1:  # Too many clean tables do so to warn.
        return ErrorChoice(notes=(f"{finding} That may be chance. {remedy}",), finding=finding)
    harm = "can mislead the fit" if family.adds_noise else "overstates the evidence"
    return ErrorChoice(warnings=(f"{finding} That {harm}. {remedy}",), finding=finding)


def _with_noise(choice: ErrorChoice, errors: str | None, adapts: bool) -> ErrorChoice:
    """The errors are robust already, and the residuals say what more is needed."""
    assert choice.sandwich is not None
    if errors == "student-t":
        return _discounted(choice._replace(misfit=1), asked=True)
    if (misfit := choice.sandwich.misfit()) is None:
        return choice
    choice = choice._replace(misfit=misfit.strength, finding=misfit.finding)
    return _discounted(choice, asked=False) if adapts and errors is None else choice


def _discounted(choice: ErrorChoice, asked: bool) -> ErrorChoice:
    assert choice.sandwich is not None
    if (discount := find_discount(choice.sandwich, choice.misfit, asked)) is None:
        return choice
    sandwich, notes = discount.sandwich(choice.sandwich.data), (*choice.notes, discount.note)
    return choice._replace(sandwich=sandwich, notes=notes, discount=discount)


def unadjusted(marginal: MarginalLikelihood, data: ModelData, family: Family) -> MarginalLikelihood:
    """Gives what describes the rows themselves, whatever the errors: r2, and a dispersion."""
    if data.adjustment is None:
        return marginal
    return family.marginal(replace(data, adjustment=None), Reference())
