"""Each term's share of the variation in the fitted η.

A term's contribution is its columns times their posterior means. Correlated contributions are
replaced by the uncorrelated ones nearest to them, whose squares add up to the variance of η.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from bayesift.arrays import Floats, Ints, chunks_of
from bayesift.design.layout import lower_terms
from bayesift.design.source import dense
from bayesift.errors import BayesiftError
from bayesift.fitting.records import FitRecord
from bayesift.posterior.mixture import thin

_MOST_TERMS = 1000  # The others count as one, and split its share by their variances.
_MOST_ROWS = 50_000

Vectors = Callable[[Ints], Floats]
"""From columns to vectors that have the inner products of those columns, once centred."""


def importance(fit: FitRecord) -> pd.Series:
    encoding, layout = fit.data.encoding, fit.data.layout
    vectors, by_level, squares = _vectors(fit)
    slopes, edges = slopes_of(fit), encoding.edges
    places = encoding.places
    own = _credit_parents(fit, slopes, vectors)
    own |= {places[name]: vector for name, vector in by_level.items()}

    owners = encoding.column_owners
    sizes = np.bincount(owners, (slopes**2).sum(axis=1) * squares, len(places))
    sizes[list(own)] = np.inf
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    leading, rest = order[:_MOST_TERMS], order[_MOST_TERMS:]
    parts = [
        own[t] if t in own else _sum(vectors, np.arange(edges[t], edges[t + 1]), slopes)
        for t in leading.tolist()
    ]
    parts.append(_sum(vectors, np.flatnonzero(np.isin(owners, rest)), slopes))
    contributions = np.reshape(parts, (len(parts), -1)).T
    left, _, right = np.linalg.svd(contributions, full_matrices=False)
    found = (contributions.sum(axis=1) @ left @ right) ** 2

    shares = np.zeros(len(places))
    shares[leading], shares[rest] = found[:-1], found[-1] * sizes[rest] / sizes[rest].sum()
    names = np.array(list(places), dtype=object)
    names[encoding.owners(layout.columns)] = np.array(layout.names, dtype=object)[layout.owner]
    total = pd.Series(shares / max(shares.sum(), 1e-300)).groupby(names, sort=False).sum()
    index = pd.Index([*dict.fromkeys([*layout.reported, *total.index[total > 0]])], name="term")
    total = total.reindex(index, fill_value=0.0).rename("importance")
    return total.sort_values(ascending=False, kind="stable")


def slopes_of(fit: FitRecord) -> Floats:
    """Posterior means, of shape (columns, linear predictors). Classes are against their mean."""
    posterior, encoding = fit.posterior, fit.data.encoding
    means = posterior.mean + posterior.origin
    if posterior.background is not None:
        means = means + posterior.background.coefficients
    return _by_predictor(fit, means)[int(encoding.intercept) :]


def level_means(fit: FitRecord, factor: int) -> Floats:
    """As `slopes_of`, by level."""
    return _by_predictor(fit, fit.levels.means(factor))


def _by_predictor(fit: FitRecord, means: Floats) -> Floats:
    means = means.reshape(-1, fit.data.encoding.predictors)
    if fit.data.encoding.classes is None:
        return means
    means = np.pad(means, [(0, 0), (1, 0)])
    return np.asarray(means - means.mean(axis=1, keepdims=True))


def _credit_parents(fit: FitRecord, slopes: Floats, vectors: Vectors) -> dict[int, Floats]:
    """An interaction keeps only what its lower terms cannot give, so no coding matters.

    That part is returned, and the rest is added to their `slopes`.
    """
    encoding, places, own = fit.data.encoding, fit.data.encoding.places, {}
    lower: dict[int, list[int]] = {}
    for term, name in lower_terms(encoding):
        span = encoding.span(places[name])
        lower.setdefault(places[term.name], []).extend(range(span.start, span.stop))
    for t in sorted(lower, key=lambda t: -len(encoding.terms[t].variables)):
        if slopes[span := encoding.span(t)].any() and lower[t]:
            whole = _sum(vectors, np.arange(span.start, span.stop), slopes)
            parents = vectors(np.array(lower[t]))
            scale = np.maximum(np.linalg.norm(parents, axis=0), 1e-300)
            taken = np.linalg.lstsq(parents / scale, whole, rcond=1e-9)[0] / scale[:, None]
            slopes[lower[t]] += taken
            own[t] = whole - parents @ taken
    return own


def _sum(vectors: Vectors, columns: Ints, slopes: Floats) -> Floats:
    total = vectors(columns[:0]) @ slopes[:0]
    for some in chunks_of(columns, len(total)):
        total += vectors(some) @ slopes[some]
    return np.asarray(total)


def _vectors(fit: FitRecord) -> tuple[Vectors, dict[str, Floats], Floats]:
    """Also the contributions of the factors that have no columns, and the columns' squares."""
    data = fit.data.observed
    if data.products is None or (data.encoding.by_level and data.rows is None):
        raise BayesiftError(
            "The importance of a wide table, or of factors of many levels, needs the rows, which "
            "this fit does not hold. Ask for it before saving, or fit the table again."
        )
    if data.rows is not None:
        data.require_rows()
    if not data.encoding.by_level:
        return data.products.block, {}, data.products.squares[:-1]
    places, weights = thin(data.require_rows().weights, _MOST_ROWS)
    rows = data.require_rows()[places]
    assert rows.levels is not None

    def centred(values: Floats) -> Floats:
        return np.asarray((values - weights @ values / weights.sum()) * np.sqrt(weights)[:, None])

    by_level = {
        name: centred(level_means(fit, j)[rows.levels[:, j]])
        for j, name in enumerate(data.encoding.by_level)
    }
    return lambda columns: centred(dense(rows.X[:, columns])), by_level, data.products.squares[:-1]
