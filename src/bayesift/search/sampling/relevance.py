"""Rank columns by sparse Bayesian learning, with MacKay's updates.

Each coefficient has a variance of its own, and all are tuned at once. That finds many strong
effects in few rows, where each is lost in the others for a search that adds one at a time.
"""

import numpy as np
from scipy.linalg.lapack import dtrtri

from bayesift.arrays import Floats, Ints
from bayesift.design.collinearity import unit_columns
from bayesift.design.partialling import PartialledDesign

_PRODUCTS = 1e8  # in one update
_MOST_COLUMNS = 10_000
_UPDATES = 25
_NOISE = 0.02  # as a share of the outcome's variance
_NEGLIGIBLE = 1e-3  # of an average column's variance


def relevant(partialled: PartialledDesign, among: Ints, held: Ints, residuals: Floats) -> Ints:
    """Places, the most relevant first. Among very many, the `held` and the best beside them."""
    height = len(residuals)
    most = min(int(_PRODUCTS / height**2), _MOST_COLUMNS)
    if most < height:
        return held[:0]
    scores = partialled.inner(residuals[:, None])[0, among] ** 2 / partialled.squares[among]
    scores[held] = np.inf
    places = np.argsort(-scores, kind="stable")[:most]
    X, y = unit_columns(partialled, among[places]), partialled.y / np.sqrt(partialled.rss)
    variances = np.full(len(places), 1 / len(places))
    least = _NEGLIGIBLE / len(places)
    for _ in range(_UPDATES):
        scaled = X * np.sqrt(variances)
        covariance = scaled @ scaled.T + _NOISE / height * np.eye(height)
        whitening, _ = dtrtri(np.linalg.cholesky(covariance), lower=True)
        white = whitening @ X
        variances *= (whitening @ y @ white) ** 2 / np.einsum("ij,ij->j", white, white)
        kept = variances > least
        X, places, variances = X[:, kept], places[kept], variances[kept]
    return np.asarray(places[np.argsort(-variances, kind="stable")])
