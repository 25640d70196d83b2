"""How η changes along one column, on average over the fitted rows."""

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.design.scenarios import Scenario
from bayesift.errors import BayesiftError
from bayesift.fitting.records import FitRecord
from bayesift.summaries.effect import change_of, row_shares
from bayesift.summaries.sums import describe_sums

_POINTS = 30
_MOST_ROWS = 2000


def curve(fit: FitRecord, name: str, ends: Floats) -> tuple[pd.DataFrame, pd.Series]:
    """By `value` and `outcome` class, against the median or the first level, `attrs["reference"]`.

    Also the column's own values.
    """
    change = change_of(fit, name)
    rows = fit.data.observed.require_rows()
    if fit.recipe is None:
        raise BayesiftError("This needs the table, which this fit does not hold. Fit it again.")
    if change.place is not None:
        raise BayesiftError(f"{change.name!r} has too many levels to draw. See group_effects.")
    is_taken = np.arange(len(rows)) % (1 + len(rows) // _MOST_ROWS) == 0
    source, sample = fit.recipe.source, rows[np.flatnonzero(is_taken)]
    shares = row_shares(fit, sample)
    values, reference, seen, scenarios = change.along(source, rows, is_taken, _POINTS)

    def average(scenario: Scenario) -> Floats:
        return np.asarray(scenario.X[0] if len(scenario.X) == 1 else shares @ scenario.X)

    means = np.array([average(scenario) for scenario in scenarios])
    sums = [
        dict(zip(change.columns.tolist(), row, strict=True)) for row in means - means[reference]
    ]
    classes = fit.data.encoding.classes
    index = [values, classes.labels[1:] if classes else [""]]
    table = describe_sums(fit, sums, ends)
    table.index = pd.MultiIndex.from_product(index, names=["value", "outcome"])
    table.attrs["reference"] = values[reference]
    return table, pd.Series(seen, name=change.name)
