"""Suit the model to the table: first the levels of its factors, and then its errors."""

from collections.abc import Callable

import numpy as np

from bayesift.arrays import Ints
from bayesift.design.data import ModelData
from bayesift.design.levels.effects import Pilot, RowErrors
from bayesift.design.source import Source
from bayesift.families import Family
from bayesift.fitting.error_choice import ErrorChoice
from bayesift.fitting.independence.check import Dependence
from bayesift.fitting.independence.remedies import in_row_order, in_stretches, with_clusters
from bayesift.fitting.levels.whitening import with_levels
from bayesift.fitting.robust import choose_errors
from bayesift.marginal.residuals.tally import NO_WEIGHT, plainly_coded
from bayesift.priors import Prior

_MOST_ROUNDS = 8
_SETTLED = 0.03  # a relative change


def adapt(
    data: ModelData,
    family: Family,
    prior: Prior,
    errors: str | None,
    adapts: bool,
    terms: Ints | None = None,
    pilot: Pilot | None = None,
    prepare: Callable[[Source], ModelData] | None = None,
) -> tuple[ModelData, ErrorChoice]:
    """The levels' means depend on the rows' weights and correlation, so the two go in turn.

    `prepare` makes `data` again from its table, once that has been given times.
    """
    may_discount = family.adds_noise and (errors == "student-t" or (adapts and errors is None))
    assumed = start = _without_codes(data, family) if may_discount else RowErrors()
    for _ in range(_MOST_ROUNDS):
        whitened = with_levels(data, family, prior, terms, assumed, pilot)
        choice = choose_errors(whitened, family, prior, errors, adapts)
        if whitened is data or _agree(found := choice.row_errors, assumed):
            break
        assumed = found._replace(shift=found.shift + start.shift)
    dependence = choice.dependence or Dependence()
    if adapts and dependence.groups is not None:
        data = with_clusters(data, dependence.groups)
    elif adapts and errors is None and dependence.is_time:
        data = in_row_order(data, prepare)
    elif adapts and errors is None and dependence.stretches:
        data = in_stretches(data, dependence.stretches)
    else:
        return whitened, choice._replace(adapts=adapts)
    return adapt(data, family, prior, errors, adapts, terms, pilot)


def _without_codes(data: ModelData, family: Family) -> RowErrors:
    """A code would spread through its level's mean. A level that has only codes gets the median."""
    if not data.encoding.by_level:
        return RowErrors()
    y = data.require_rows().y
    if not (coded := plainly_coded(y, family.sandwich(data).frequencies)).any():
        return RowErrors()
    return RowErrors(np.where(coded, NO_WEIGHT, 1), coded * (np.median(y[~coded]) - y))


def _agree(found: RowErrors, assumed: RowErrors) -> bool:
    if found.serial is not None:
        if assumed.serial is None:
            return False
        if abs(found.serial - assumed.serial).max() > _SETTLED * found.serial.max():
            return False
    change = np.abs(found.factors - assumed.factors) / (
        found.factors + 0.01 * np.median(found.factors)
    )
    return bool(np.mean(change) < _SETTLED and np.max(change) < 1)
