"""Choose between the family's own errors, robust ones and Student's."""

from dataclasses import replace

import numpy as np

from bayesift.design.data import ModelData
from bayesift.errors import BayesiftError, choose
from bayesift.families import Family
from bayesift.fitting.dependence import Whitening, check_dependence, cluster_note
from bayesift.fitting.error_choice import ALLOWED, ErrorChoice, only_told
from bayesift.fitting.independence.check import find_dependence
from bayesift.fitting.stream_errors import choose_for_stream
from bayesift.marginal.autoregression import NO_STARTS, Starts
from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.residuals.choice import find_discount
from bayesift.marginal.residuals.tally import Tally, may_be_coded
from bayesift.priors import Prior, Reference

ROBUST = "robust", "student-t"
_FAR_WEIGHT = 0.15
_MOST_ROUNDS = 5
_SAMPLING = (
    "The weights are taken as sampling weights: their scale does not matter, and the errors are "
    "robust."
)


def check_errors(errors: str | None) -> None:
    if errors is not None:
        choose(errors, dict.fromkeys(["normal", *ROBUST]), "kind of errors")


def choose_errors(
    data: ModelData, family: Family, prior: Prior, errors: str | None, adapts: bool
) -> ErrorChoice:
    if data.rows is None and errors != "normal":
        found = choose_for_stream(data, family, prior, errors, adapts)
        if isinstance(found, ErrorChoice):
            return found
        data = replace(data, rows=found, stream=None)
    check_dependence(data, family, prior, errors)
    if data.outcome.has("time"):
        return _choose_in_time(data, family, prior, errors, adapts)
    choice = _choose(data, family, prior, errors, adapts, NO_STARTS)
    if data.is_clustered or errors == "normal":
        return choice
    if (dependence := find_dependence(data, family, choice.tame)) is None:
        return choice
    warnings = (*choice.warnings, *filter(None, [dependence.warning]))
    return choice._replace(warnings=warnings, dependence=dependence)


def _choose_in_time(
    data: ModelData, family: Family, prior: Prior, errors: str | None, adapts: bool
) -> ErrorChoice:
    """A wild outcome hides the correlation, so that is learned again without it.

    A first row that is far out is passed over, so that the next one gives the series its level.
    """
    y = data.observed.require_rows().y
    ones = np.ones(len(y))
    coded = may_be_coded(y, ones) if data.has_treatment else np.isin(y, Tally.of(y, ones).codes)
    kept, false_starts = ~coded, np.zeros(len(y), dtype=bool)
    for _ in range(_MOST_ROUNDS):
        whitening = Whitening.of(data, family, kept, coded | false_starts)
        starts = whitening.timeline.starts(data.require_rows(), whitening.correlation.estimate)
        choice = _choose(whitening.data, family, prior, errors, adapts, starts)
        if (is_real := coded & (choice.tame > 0.5)).any():
            coded, kept = coded & ~is_real, kept | is_real
            continue
        if choice.discount is None:
            break
        far = choice.discount.factors < _FAR_WEIGHT * np.median(choice.discount.factors)
        far_starts = np.intersect1d(starts.first.earlier, np.flatnonzero(choice.discount.far))
        if not (far & kept).any() and not len(far_starts):
            break
        kept &= ~far
        false_starts[far_starts] = True
    notes = choice.notes
    if (discount := choice.discount) is not None:
        notes = (*notes[:-1], replace(discount, far=whitening.without_echoes(discount.far)).note)
        discount = whitening.anchored(discount, data)
        choice = choice._replace(sandwich=discount.sandwich(whitening.data), discount=discount)
    return choice._replace(notes=(whitening.note, *notes), whitening=whitening)


def _choose(
    data: ModelData, family: Family, prior: Prior, errors: str | None, adapts: bool, starts: Starts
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
        return _with_noise(choice, errors, adapts, starts) if family.adds_noise else choice
    if errors == "normal" or prior.has_proper_noise or not family.checks_variance(data):
        return ErrorChoice()
    sandwich = family.sandwich(data)
    if (misfit := sandwich.misfit()) is None:
        return ErrorChoice(finding="" if sandwich.can_be_checked else None)
    if not adapts:
        return only_told(misfit, family)
    choice = ErrorChoice(sandwich, misfit.strength, finding=misfit.finding)
    if family.adds_noise:
        choice = _discounted(choice._replace(misfit=misfit.strength), starts, asked=False)
    return choice._replace(notes=choice.notes or (f"{misfit.finding} {ALLOWED}",))


def _with_noise(
    choice: ErrorChoice, errors: str | None, adapts: bool, starts: Starts
) -> ErrorChoice:
    """The errors are robust already, and the residuals say what more is needed."""
    assert choice.sandwich is not None
    if errors == "student-t":
        return _discounted(choice._replace(misfit=1), starts, asked=True)
    if (misfit := choice.sandwich.misfit()) is None:
        return choice
    choice = choice._replace(misfit=misfit.strength, finding=misfit.finding)
    return _discounted(choice, starts, asked=False) if adapts and errors is None else choice


def _discounted(choice: ErrorChoice, starts: Starts, asked: bool) -> ErrorChoice:
    assert choice.sandwich is not None
    if (discount := find_discount(choice.sandwich, choice.misfit, asked, starts)) is None:
        return choice
    sandwich, notes = discount.sandwich(choice.sandwich.data), (*choice.notes, discount.note)
    return choice._replace(sandwich=sandwich, notes=notes, discount=discount)


def unadjusted(marginal: MarginalLikelihood, data: ModelData, family: Family) -> MarginalLikelihood:
    """Gives what describes the rows themselves, whatever the errors: r2, and a dispersion."""
    if data.adjustment is None:
        return marginal
    return family.marginal(replace(data, adjustment=None), Reference())


def with_own_checks(data: ModelData, family: Family, marginal: MarginalLikelihood) -> ModelData:
    """What the family checks beside its errors. A refit keeps what was found before."""
    found = family.check_assumptions(data, marginal)
    if not (new := {name: found[name] for name in found if name not in data.checks}):
        return data
    notes = (*data.notes, *filter(None, new.values()))
    return replace(data, checks={**data.checks, **new}, notes=notes)
