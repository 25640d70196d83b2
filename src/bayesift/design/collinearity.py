"""Leave out the columns that can add nothing, and look for collinear ones."""

import numpy as np

from bayesift.arrays import Floats, Ints, inverse_of, triangular_factor
from bayesift.design.encoding import Encoding
from bayesift.design.layout import Roles, TermLayout
from bayesift.design.partialling import (
    DEPENDENT,
    CentredDesign,
    PartialledDesign,
    independent,
    project_out,
)
from bayesift.errors import BayesiftError, count, listing

_NEARLY_DEPENDENT = 1e-10
EXACT_FIT = 1e-12  # of the residual sum of squares


def prune(roles: Roles, encoding: Encoding, columns: CentredDesign) -> tuple[TermLayout, list[str]]:
    """Keep the columns that add to the base, to their term's parents, and to their own term."""
    edges = (encoding.edges + encoding.intercept).tolist()
    own = {
        name: [column for t in terms for column in range(edges[t], edges[t + 1])]
        for name, terms in roles.members.items()
    }
    base = np.array([0] * encoding.intercept + [c for n in roles.always for c in own[n]], dtype=int)
    if columns.n <= len(base) - (columns.n == 1):
        raise BayesiftError(
            f"With {count(columns.n, 'usable row')} and {count(len(base), 'coefficient')} in every "
            "model, nothing is left to learn from. More rows are needed."
        )
    base = base[independent(columns[base], columns.squares[base])]
    partialled = PartialledDesign(columns, base)
    varies = (partialled.squares > 0).tolist()
    kept = {n: [c for c in cs if varies[c]] for n, cs in own.items() if n not in roles.always}
    crowded = [n for n, cs in kept.items() if len(cs) > 1 and n not in roles.parents]
    for name in [*crowded, *filter(roles.parents.__contains__, roles.descent)]:
        before = [c for parent in roles.parents.get(name, ()) for c in kept.get(parent, ())]
        both = np.array(before + kept.get(name, []), dtype=int)
        if name in kept and len(both) < partialled.df:
            adds = independent(partialled[both], partialled.squares[both])
            kept[name] = both[adds[adds >= len(before)]].tolist()
    layout = roles.layout(base, {name: own for name, own in kept.items() if own})

    lost = np.ones(len(varies), dtype=bool)
    lost[base] = lost[layout.columns] = False
    names, flat = encoding.coefficients, columns.squares[:-1] == 0
    single = [t.name for t in encoding.terms if not t.plain and t.parts and not t.labels]
    remarks = {
        "Left out as constant: {}.": single + [names[c] for c in np.flatnonzero(lost & flat)],
        "Left out, since the terms that would be in with it already hold it: {}.": [
            names[c] for c in np.flatnonzero(lost & ~flat)
        ],
    }
    return layout, [text.format(listing(found)) for text, found in remarks.items() if found]


def untested_notes(layout: TermLayout, most_columns: int) -> list[str]:
    needed = layout.widths.copy()
    for child in layout.parents:
        needed[child] = layout.widths[list(layout.with_parents([child]))].sum()
    wide = [layout.names[t] for t in np.flatnonzero(needed > most_columns)]
    if not wide:
        return []
    return [f"Never in a model, since the rows are too few for it: {listing(wide)}."]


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
    # With the floor, a column's rounding-level share in a dependence does not make it a party.
    inflation = (right**2).T @ np.maximum(values, 1e-11) ** -2
    r = triangle[-1, -1] ** 2 + (along[~full] ** 2).sum()
    return right[full].T @ (along[full] / values[full]), inflation, float(r)


def forward_path(partialled: PartialledDesign, among: Ints, steps: int) -> tuple[Ints, Floats]:
    """Add the column that fits best, again and again. Return the columns, and r after each."""
    y, whole = partialled.y / np.sqrt(partialled.rss), partialled.squares[among]
    left, covariance = whole.copy(), partialled.inner(y[:, None])[0, among]
    basis, path = np.empty((len(y), 0)), []
    fits: list[float] = []
    for _ in range(min(steps, len(among))):
        usable = left > 1e-13 * whole
        if not usable.any() or (fits and fits[-1] < EXACT_FIT):
            break
        best = int(np.argmax(np.where(usable, covariance**2 / np.where(usable, left, 1), -1)))
        direction = project_out(basis, partialled[among[[best]]])
        direction /= np.linalg.norm(direction)
        along, step = partialled.inner(direction)[0, among], float(direction[:, 0] @ y)
        left, covariance, y = left - along**2, covariance - along * step, y - step * direction[:, 0]
        left[best], basis = 0, np.hstack([basis, direction])
        path.append(among[best])
        fits.append(float(y @ y))
    return np.array(path, dtype=np.int64), np.array(fits)


def collinearity_notes(partialled: PartialledDesign, among: Ints, names: list[str]) -> list[str]:
    if partialled.columns.in_full and len(among) <= partialled.df:
        _, inflation, _ = least_squares(unit_columns(partialled, among), partialled.y)
        exact, near = among[inflation > 1 / DEPENDENT], among[inflation > 1 / _NEARLY_DEPENDENT]
        near = np.setdiff1d(near, exact)
    else:
        exact, near = _copies(partialled, among), among[:0]
    remarks = {
        "{} are copies or exact combinations of one another. No model holds a whole such set, and "
        "they share the credit.": exact,
        "{} are nearly combinations of one another, so each coefficient alone means little.": near,
    }
    return [
        text.format(listing(names[c] for c in set_)) for text, set_ in remarks.items() if len(set_)
    ]


def _copies(partialled: PartialledDesign, among: Ints) -> Ints:
    """Columns that are multiples of one another have the same angles to any fixed vectors."""
    probes = np.random.default_rng(0).standard_normal((len(partialled.y), 2))
    probes = project_out(partialled.basis, probes)
    angles = np.abs(partialled.inner(probes)[:, among]) / np.sqrt(partialled.squares[among])
    order = np.argsort(angles[0])
    same = (np.abs(np.diff(angles[:, order])) < 1e-9).all(axis=0)
    return np.asarray(among[np.union1d(order[:-1][same], order[1:][same])])
