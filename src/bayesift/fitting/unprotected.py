"""Notice an `always` term whose coefficient may stand in for terms that were dropped."""

import numpy as np

from bayesift.arrays import Ints
from bayesift.design.collinearity import forward_path
from bayesift.design.partialling import CentredDesign, PartialledDesign, independent, project_out
from bayesift.errors import listing
from bayesift.fitting.records import SelectionRecord

_MOST_COLUMNS = 8  # More than that are there to be adjusted for.
_MOST_STEPS = 6
_NOTICEABLE = 0.15  # of the variation that the likely terms leave
_MARGIN = 6.0  # in t², over the largest that noise would give


def unprotected_notes(fit: SelectionRecord) -> list[str]:
    data, layout = fit.data, fit.data.layout
    always = layout.base[int(data.encoding.intercept) :]
    is_dropped = np.repeat(fit.result.inclusion < 0.5, layout.widths)
    if not 0 < len(always) <= _MOST_COLUMNS or not is_dropped.any():
        return []
    columns, owners = data.partialled.columns, data.encoding.owners(always)
    held = np.r_[layout.base, layout.columns[~is_dropped]]
    predicted, predictors = [], []
    for column, owner in zip(always, owners, strict=True):
        others = np.setdiff1d(held, always[owners == owner])
        others = others[independent(columns[others], columns.squares[others])]
        if len(path := _predictors(columns, column, others, layout.columns[is_dropped])):
            predicted.append(owner)
            predictors += data.encoding.owners(path).tolist()
    if not predicted:
        return []
    first, second = (
        listing(data.encoding.terms[t].name for t in dict.fromkeys(terms))
        for terms in (predicted, predictors)
    )
    return [
        f"Most models leave out {second}, which can predict {first}. If you want the effect of a "
        "term that is always in, name it as the treatment, so that its confounders are kept."
    ]


def _predictors(columns: CentredDesign, column: int, held: Ints, among: Ints) -> Ints:
    """Those that clearly predict the column, if together they explain much of it."""
    design = PartialledDesign(columns, held)
    design.y = project_out(design.basis, columns[np.array([column])][:, 0])
    design.rss = float(design.y @ design.y)
    if design.rss <= 1e-10 * columns.squares[column]:
        return among[:0]
    path, left = forward_path(design, among, min(_MOST_STEPS, design.df // 2))
    gains = design.df * -np.diff(np.log(np.maximum(np.r_[1, left], 1e-300)))
    worth = np.cumsum(np.r_[0, gains - 2 * np.log(len(among))])
    steps = int(worth.argmax())
    return (
        path[:steps] if worth[steps] > _MARGIN and 1 - left[steps - 1] > _NOTICEABLE else path[:0]
    )
