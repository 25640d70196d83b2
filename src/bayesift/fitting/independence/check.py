"""Find residuals that follow a grouping column, or the order of the rows."""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.data import ModelData
from bayesift.design.rows import Rows
from bayesift.families import Family
from bayesift.fitting.independence.drift import (
    drifts,
    has_wandering_column,
    is_designed,
    is_lasting,
    stretch_count,
)
from bayesift.fitting.independence.groups import (
    MOST_CODED,
    Coded,
    are_clusters,
    coded_columns,
    grouping_p_value,
    has_constant_term,
    panel_units,
)
from bayesift.fitting.independence.order import (
    is_local,
    seldom_changes,
    serial_correlation,
    unsorted_pairs,
    whitening_shrinks,
)
from bayesift.fitting.independence.residuals import (
    LEAST_ROWS,
    LEVEL,
    QuickFit,
    checked_rows,
    quick_fit,
)

_LEAST_UNSORTED = 0.9  # of the pairs of neighbours: an AR(1) would bias rows sorted by outcome


class Dependence(NamedTuple):
    warning: str = ""
    groups: str | None = None  # the column, if it can serve as clusters
    is_time: bool = False  # whether the order of the rows can serve as time
    stretches: int = 0  # or else how many stretches of them can serve as clusters


def find_dependence(data: ModelData, family: Family, tame: Floats | float) -> Dependence | None:
    """None if the rows cannot be checked.

    `tame` is about 0 for wild rows, which would hide any pattern.
    """
    if data.rows is None or len(data.rows) < LEAST_ROWS or not data.partialled.rss:
        return None
    places = checked_rows(len(data.rows))
    if np.ndim(share := data.rows.share):  # Copies have been allowed for, so one of each will do.
        places = np.flatnonzero(np.diff(np.floor(np.cumsum(share) + 0.4), prepend=0))
    rows = data.rows if len(places) == len(data.rows) else data.rows[places]
    if isinstance(tame, np.ndarray):
        rows = replace(rows, weights=rows.weights * tame[places])
    if (fit := quick_fit(data, family, rows)) is None:
        return None
    columns = list(islice(coded_columns(data, places), MOST_CODED))
    tests = {c.name: grouping_p_value(fit.residuals, c) for c in columns if c.has_groups}
    serial = _serial_dependence(data, family, rows, places, fit, columns)
    found = [c for c in columns if c.name in tests and tests[c.name] < LEVEL / len(tests)]
    if not any(has_constant_term(data, c.name) for c in found):  # It has the most to lose.
        found += panel_units(data, rows, places, fit.eta, fit.residuals, columns)
    if found:
        name = max(found, key=lambda column: (column.levels, -tests.get(column.name, 1))).name
        return serial._replace(
            warning=f"Rows with the same {name!r} have similar residuals, which can overstate the "
            f"evidence. If they belong together, name that column with cluster=.",
            groups=name if are_clusters(data, name) else None,
        )
    return serial


def _serial_dependence(
    data: ModelData, family: Family, rows: Rows, places: Ints, fit: QuickFit, columns: list[Coded]
) -> Dependence:
    eta, residuals, source = fit.eta, fit.residuals, data.require_rows().source
    products = residuals[1:] * residuals[:-1]
    outcome = rows.y / rows.trials if rows.exit is None else rows.exit
    unsorted, has_clock = unsorted_pairs(outcome, eta), any(c.is_clock for c in columns)
    correlation = serial_correlation(products if has_clock else products[unsorted])
    finding = f"Neighbouring rows have similar residuals (correlation {correlation:.2f})"
    warning = _warning(finding, family) if correlation else ""
    if source is None:
        return Dependence(warning)
    is_unsorted = unsorted.mean() > _LEAST_UNSORTED
    are_alike = is_unsorted and correlation > 0 and is_local(residuals, source, places)
    is_series = are_alike and not whitening_shrinks(fit)
    takes_time = family.adds_noise and data.outcome.weight_type == "precision"
    # Factors without columns may part the rows into several series.
    if is_series and takes_time and not data.encoding.by_level:
        return Dependence(warning, is_time=True)
    outcomes = data.outcome.columns()
    # Whitening also shrinks the effects that lasting columns have taken from the drift.
    has_drift = is_series or (are_alike and is_lasting(fit.signal))
    if has_drift and not any(column.is_calendar for column in columns):
        has_drift = not is_designed(source, places, outcomes)
    if not has_drift and (is_unsorted or seldom_changes(outcome)):
        wanders = has_wandering_column(source, places, outcomes)
        has_drift = wanders and (correlation > 0 or drifts(fit))
    if not has_drift:
        return Dependence(warning)
    warning = warning or _warning("The residuals seem to drift from row to row", family)
    return Dependence(warning, stretches=stretch_count(residuals, len(data.require_rows())))


def _warning(finding: str, family: Family) -> str:
    remedy = "name their times with time=, or their groups with cluster="
    if not family.adds_noise:
        remedy = "name their groups, or long stretches of time, with cluster="
    return f"{finding}, which can overstate the evidence. If their order means something, {remedy}."
