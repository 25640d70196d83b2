"""Leave out the columns that can add nothing, and look for collinear ones."""

import numpy as np

from bayesift.arrays import Floats, Ints, inverse_of, triangular_factor
from bayesift.design.encoding import Encoding
from bayesift.design.layout import TermHierarchy, TermLayout
from bayesift.design.overlap import NO_OVERLAP, find_overlap
from bayesift.design.partialling import (
    COLLINEAR,
    CentredDesign,
    PartialledDesign,
    independent,
    project_out,
)
from bayesift.errors import BayesiftError, count, notes_on

_NEARLY_COLLINEAR = 1e-10
_MOST_NOTES = 3  # on groups of terms that overlap
EXACT_FIT = 1e-12  # of the residual sum of squares
ALREADY_HELD = "Left out, since the terms that would be in with it already hold it: {}."
_EXACTLY = (
    "{} are copies or exact combinations of one another. No model holds a whole such set, and "
    "they share the credit."
)
_OVERLAPPING = (
    "{} overlap, as factors do that share a level. A model counts what they share once, in the "
    "coefficients of the first, and holds no term that adds nothing to the others."
)
_NEARLY = "{} are nearly combinations of one another, so each coefficient alone means little."


def prune(
    hierarchy: TermHierarchy, encoding: Encoding, columns: CentredDesign, absorbed: int = 0
) -> tuple[TermLayout, list[str]]:
    """Keep the columns that add to the base, to their term's parents, and to their own term."""
    forced = [column for name in hierarchy.always for column in hierarchy.columns[name]]
    base = np.array([0, *forced] if encoding.intercept else forced, dtype=int)
    if (size := len(base) + absorbed) >= max(columns.n, 2):
        raise BayesiftError(
            f"With {count(columns.n, 'usable row')} and {count(size, 'coefficient')} in every "
            "model, nothing is left to learn from. More rows are needed."
        )
    base = base[independent(columns[base], columns.squares[base])]
    partialled = PartialledDesign(columns, base, absorbed)
    varies = (partialled.squares > 0).tolist()
    candidates = (name for name in hierarchy.columns if name not in hierarchy.always)
    kept = {name: [c for c in hierarchy.columns[name] if varies[c]] for name in candidates}
    wide = [name for name in kept if len(kept[name]) > 1 and name not in hierarchy.parents]
    for name in [*wide, *hierarchy.parents]:
        before = [c for parent in hierarchy.parents.get(name, ()) for c in kept.get(parent, ())]
        both = np.array(before + kept.get(name, []), dtype=int)
        if name in kept and len(both) < partialled.df:
            adds = independent(partialled[both], partialled.squares[both])
            kept[name] = both[adds[adds >= len(before)]].tolist()
    kept = {name: own for name, own in kept.items() if own or name in encoding.by_level}
    overlap = NO_OVERLAP
    if wide or hierarchy.parents:
        overlap = find_overlap(partialled, [own for own in kept.values() if own])
    layout = hierarchy.layout(base, kept, overlap)

    lost = np.ones(len(varies), dtype=bool)
    lost[base] = lost[layout.columns] = False
    names, flat = encoding.coefficients, (columns.squares[:-1] == 0) & (not absorbed)
    constant = [t.name for t in encoding.terms if t.variables and not t.width]  # of one level
    constant = [name for name in constant if name not in encoding.by_level]
    constant += [names[c] for c in np.flatnonzero(lost & flat)]
    collinear = [names[c] for c in np.flatnonzero(lost & ~flat)]
    return layout, notes_on("Left out as constant: {}.", constant) + notes_on(
        ALREADY_HELD, collinear
    )


def without_aliased(layout: TermLayout, names: list[str]) -> tuple[TermLayout, list[str]]:
    """For the model with all the terms, leave out the shared columns that earlier ones hold."""
    aliased = layout.shared[layout.aliased(np.arange(len(layout))[None])[0][0]]
    notes = notes_on(ALREADY_HELD, [names[c] for c in np.sort(aliased)])
    return layout.without_columns(aliased) if notes else layout, notes


def untested_notes(layout: TermLayout, most_columns: int) -> list[str]:
    needed = layout.widths.copy()
    for child in layout.parents:
        needed[child] = layout.widths[list(layout.with_parents([child]))].sum()
    wide = [layout.names[t] for t in np.flatnonzero(needed > most_columns)]
    return notes_on("Never in a model, since the rows are too few for it: {}.", wide)


def unit_columns(partialled: PartialledDesign, indices: Ints) -> Floats:
    return np.asarray(partialled[indices] / np.sqrt(partialled.squares[indices]))


def least_squares(unit: Floats, y: Floats) -> tuple[Floats, Floats, float]:
    """Coefficients, variance inflation factors and r, for columns and a y of unit length."""
    size = unit.shape[1]
    triangle = triangular_factor(np.column_stack([unit, y]))
    triangle = np.pad(triangle, [(0, size + 1 - len(triangle)), (0, 0)])
    if np.abs(np.diag(triangle)[:-1]).min(initial=1) > 1e-6:
        inverse = inverse_of(triangle[:-1, :-1])
        return inverse @ triangle[:-1, -1], (inverse**2).sum(axis=1), float(triangle[-1, -1] ** 2)
    left, values, right = np.linalg.svd(triangle[:-1, :-1])
    along, full = left.T @ triangle[:-1, -1], values > 1e-13
    # With the floor, a column's rounding-level share in a collinear set does not count.
    inflation = (right**2).T @ np.maximum(values, 1e-11) ** -2
    r = triangle[-1, -1] ** 2 + (along[~full] ** 2).sum()
    return right[full].T @ (along[full] / values[full]), inflation, float(r)


def forward_path(partialled: PartialledDesign, among: Ints, steps: int) -> tuple[Ints, Floats]:
    """Add the column that fits best, again and again. Return the columns, and r after each."""
    y, squares = partialled.y / np.sqrt(partialled.rss), partialled.squares[among]
    left = squares.copy()  # of each column, once the path is projected out
    covariance = partialled.inner(y[:, None])[0, among]
    basis = np.empty((len(y), 0))
    path: list[int] = []
    fits = []
    while (usable := left > 1e-13 * squares).any() and len(path) < steps and y @ y >= EXACT_FIT:
        best = int(np.argmax(np.where(usable, covariance**2 / np.where(usable, left, 1), -1)))
        direction = project_out(basis, partialled[among[[best]]])
        direction /= np.linalg.norm(direction)
        basis = np.hstack([basis, direction])
        along, step = partialled.inner(direction)[0, among], float(direction[:, 0] @ y)
        y -= step * direction[:, 0]
        covariance -= along * step
        left -= along**2
        left[best] = 0
        path.append(among[best])
        fits.append(float(y @ y))
    return np.array(path, dtype=np.int64), np.array(fits)


def collinearity_notes(
    partialled: PartialledDesign, layout: TermLayout, names: list[str]
) -> list[str]:
    table, among = layout.overlap_table, np.setdiff1d(layout.columns, layout.shared)
    groups = [np.unique(terms) for terms in np.split(table.term, table.start[1:-1])]
    if len(groups) > _MOST_NOTES:
        groups = [np.unique(table.term)]
    notes = [
        n for terms in groups for n in notes_on(_OVERLAPPING, [layout.names[t] for t in terms])
    ]
    if partialled.columns.has_gram_matrix and len(among) <= partialled.df:
        _, inflation, _ = least_squares(unit_columns(partialled, among), partialled.y)
        exact = among[inflation > 1 / COLLINEAR]
        near = np.setdiff1d(among[inflation > 1 / _NEARLY_COLLINEAR], exact)
    else:
        exact, near = _copies(partialled, among), among[:0]
    notes += notes_on(_EXACTLY, [names[c] for c in exact])
    return notes + notes_on(_NEARLY, [names[c] for c in near])


def _copies(partialled: PartialledDesign, among: Ints) -> Ints:
    """Columns that are multiples of one another have the same angles to any fixed vectors."""
    probes = np.random.default_rng(0).standard_normal((len(partialled.y), 2))
    probes = project_out(partialled.basis, probes)
    angles = np.abs(partialled.inner(probes)[:, among]) / np.sqrt(partialled.squares[among])
    order = np.argsort(angles[0])
    same = (np.abs(np.diff(angles[:, order])) < 1e-9).all(axis=0)
    return np.asarray(among[np.union1d(order[:-1][same], order[1:][same])])
