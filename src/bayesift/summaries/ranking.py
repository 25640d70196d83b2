"""A rough size for each term, by which to order them. Unlike `importance`, it needs no rows."""

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.design.encoding import Encoding
from bayesift.fitting.records import FitRecord
from bayesift.summaries.importance import level_means, slopes_of


def term_sizes(fit: FitRecord) -> "pd.Series[float]":
    """The variance that each term would give η on its own."""
    encoding, slopes = fit.data.encoding, slopes_of(fit)
    mean, sd = np.nan_to_num(fit.spreads.mean), np.nan_to_num(fit.spreads.sd)
    _centre_interactions(encoding, slopes, mean, sd)
    places, owners = encoding.places, encoding.column_owners
    sizes = np.bincount(owners, (slopes**2).sum(axis=1) * sd**2, len(places)).astype(float)
    for t, term in enumerate(encoding.terms):
        if [v.levels and v.coding for v in term.variables] == ["treatment"]:
            # A row has one level, so the columns of a factor exclude one another.
            means = slopes[span := encoding.span(t)] * mean[span, None]
            sizes[t] += (means**2).sum() - (means.sum(axis=0) ** 2).sum()
    for j, name in enumerate(encoding.by_level):
        sizes[places[name]] = level_means(fit, j).var(axis=0).sum()
    return pd.Series(sizes, list(places))


def _centre_interactions(encoding: Encoding, slopes: Floats, mean: Floats, sd: Floats) -> None:
    """Change `slopes` and `sd`, as if both parts of each two-way interaction had a mean of 0."""
    for term in (term for term in encoding.terms if len(term.variables) == 2):
        names = [term.name, *(v.expression.name for v in term.variables)]
        if not all(name in encoding.places for name in names):
            continue
        own, a, b = (encoding.span(encoding.places[name]) for name in names)
        if not 0 < len(products := np.outer(sd[a], sd[b]).ravel()) == term.width:
            continue
        crossed, sd[own] = slopes[own].reshape(len(sd[a]), len(sd[b]), -1), products
        first, second = (v.centre is None and v.coding == "treatment" for v in term.variables)
        slopes[a] += second * np.einsum("ijk,j->ik", crossed, mean[b])
        slopes[b] += first * np.einsum("ijk,i->jk", crossed, mean[a])
