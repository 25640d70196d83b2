"""Choose the errors of a fit whose rows are not held."""

from dataclasses import replace

from bayesift.design.data import ModelData
from bayesift.design.rows import Rows, RowStream
from bayesift.errors import NeedsRows
from bayesift.families import Family
from bayesift.fitting.error_choice import ALLOWED, ErrorChoice, only_told
from bayesift.marginal.residuals.streamed import StreamedFit, gathered
from bayesift.marginal.residuals.wild_stream import without_wild_rows
from bayesift.marginal.sandwich import Misfit
from bayesift.priors import Prior

_FEW_CELLS, MOST_CELLS = 1_000_000, 20_000_000  # of a stream that is held at once, and at all
_UNCHECKED = "So the fit could not be checked for unequal noise or wild outcomes."
_AVERAGE_NOISE = "The stream is too long to hold, so prediction intervals take the average noise."


def choose_for_stream(
    data: ModelData, family: Family, prior: Prior, errors: str | None, adapts: bool
) -> ErrorChoice | Rows:
    """The rows are read again, and returned if that takes little memory or mends a misfit."""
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
                return ErrorChoice(finding="") if misfit is None else only_told(misfit, family)
            if cells > MOST_CELLS:
                return _too_long_to_hold(full, stream, errors, misfit)
        return gathered(stream)
    except NeedsRows as reason:
        if errors is not None:
            raise NeedsRows(f"{reason} For errors={errors!r}, fit the table itself.") from None
        return ErrorChoice(notes=(f"{reason} {_UNCHECKED}",) if adapts else ())


def _too_long_to_hold(
    full: StreamedFit, stream: RowStream, errors: str | None, misfit: Misfit | None
) -> ErrorChoice:
    strength, discount = 1 if misfit is None else misfit.strength, 0.0
    notes = [] if misfit is None else [f"{misfit.finding} {ALLOWED}"]
    if errors != "robust" and (tamed := without_wild_rows(full, stream, errors is not None)):
        full, stream, discount, notes = tamed.full, tamed.stream, tamed.strength, [tamed.note]
    adjustment = replace(full.adjustment(stream, max(strength, discount)), discount=discount)
    note = " ".join([*notes, _AVERAGE_NOISE])
    return ErrorChoice(notes=(note,), adjustment=adjustment, finding=misfit and misfit.finding)
