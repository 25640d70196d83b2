"""What held exactly in all the fitted rows: columns that never varied, and linear dependences.

The data say nothing about a row that departs from these, such as one in an empty cell of a * b.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Bools, Floats, Ints, inverse_of
from bayesift.design.cross_products import QRCrossProducts
from bayesift.design.encoding import Encoding
from bayesift.design.layout import TermLayout, lower_terms
from bayesift.design.overlap import MOST_COLUMNS, NO_PART, last_independent, null_vectors
from bayesift.design.partialling import COLLINEAR, CentredDesign


class Dependences(NamedTuple):
    """In every fitted row, ((x − centre) / step) @ null is 0, less what absorbed levels hold."""

    constants: Ints  # the coefficients whose columns never varied
    values: Floats  # of those columns
    columns: Ints  # the coefficients that are in a dependence; those that were left out come last
    centre: Floats
    step: Floats  # a typical change: 1 for the levels of factors, and else two sds
    null: Floats  # (columns, dependences)
    spread: float = 0.0  # the sd of the outcome on the scale of η; 0 if nothing was found

    def among(self, is_in: Bools | None) -> Floats:
        """Those of all the `columns`, or of some alone. Each has a last column of its own."""
        null = self.null
        if null.size and is_in is not None and not is_in.all():
            null = null @ null_vectors(null[~is_in])
            null[np.abs(null) < NO_PART] = 0
        if not null.size:
            return null
        null = null @ inverse_of(null[last_independent(null)])
        null /= np.abs(null).max(axis=0)
        return np.where(np.abs(null) > NO_PART, null, 0)


_NONE = np.empty(0, dtype=np.int64)
NO_DEPENDENCES = Dependences(_NONE, np.empty(0), _NONE, np.empty(0), np.empty(0), np.empty((0, 0)))


def find_dependences(
    encoding: Encoding,
    layout: TermLayout,
    whole: CentredDesign,
    within: CentredDesign,
    spread: Callable[[], float],
) -> Dependences:
    """`within` is what the absorbed levels leave of the `whole` columns."""
    varies = whole.squares[:-1] > 0
    constants = np.flatnonzero(~varies)
    varies[: encoding.intercept] = False
    is_lost = varies.copy()
    is_lost[layout.base] = is_lost[layout.columns] = False
    columns = np.flatnonzero(varies)
    if not within.has_gram_matrix or len(layout.base) + len(layout.columns) >= within.n:
        columns = columns[_may_depend(encoding, layout, is_lost, within.n)[columns]]
    elif not is_lost.any() and _shows_full_rank(within):
        columns = _NONE
    columns = columns[np.argsort(is_lost[columns], kind="stable")]
    lengths, null = np.sqrt(whole.squares[columns]), NO_DEPENDENCES.null
    if len(columns):
        null = null_vectors(within[columns] / lengths)
    takes_part = null.any(axis=1)
    columns, lengths, null = columns[takes_part], lengths[takes_part], null[takes_part]
    step = 2 * lengths / np.sqrt(whole.products.weight)
    for place, t in enumerate(encoding.owners(columns)):
        if all(variable.levels for variable in encoding.terms[t].variables):
            step[place] = 1
    null = null * (step / lengths)[:, None]
    null /= np.abs(null).max(axis=0, initial=0)
    if not (len(constants) or len(columns) or encoding.of_one_level):
        return NO_DEPENDENCES
    values, centre = whole.centre[constants], whole.centre[columns]
    return Dependences(constants, values, columns, centre, step, null, spread())


def _shows_full_rank(design: CentredDesign) -> bool:
    """The sums of a plain table are a triangular factor already, which spares it another."""
    assert isinstance(design.products, QRCrossProducts)
    root, squares = design.products.root[:, :-1], design.products.squares[:-1]
    if len(root) < len(squares) or np.tril(root, -1).any():
        return False
    return bool((np.diag(root) ** 2 > COLLINEAR * squares).all())


def _may_depend(encoding: Encoding, layout: TermLayout, is_lost: Bools, rows: int) -> Bools:
    """In a wide table: the base, the terms that lost a column or overlap, and their parents."""
    chosen = np.zeros(len(is_lost), dtype=bool)
    for columns in np.flatnonzero(is_lost), layout.shared:
        if not len(columns):
            continue
        names = {encoding.terms[t].name for t in encoding.owners(columns)}
        names |= {lower for term, lower in lower_terms(encoding) if term.name in names}
        more = np.repeat([term.name in names for term in encoding.terms], np.diff(encoding.edges))
        more = chosen | np.pad(more, (int(encoding.intercept), 0))
        more[layout.base] = True
        if (more & ~is_lost).sum() < min(rows, MOST_COLUMNS):
            chosen = more
    return chosen
