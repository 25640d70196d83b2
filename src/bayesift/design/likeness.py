"""How far the rows' predictors lie from one another: near copies, and rows far from all."""

from typing import NamedTuple

import numpy as np

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.cross_products import ImplicitCrossProducts
from bayesift.design.source import Matrix, dense, is_sparse

_PROJECTIONS = 64  # which give a squared distance to about a sixth
_CELLS = 2**21
_FAR = 3.0  # times the squared distance from the centre within which most rows lie
_MOST = 0.9
_NEIGHBOUR = 12
_NEAR = 0.2, 0.4  # of the squared distance to that neighbour: in full, and not at all
_ALIKE_COLUMNS = 3  # that are taken to tell no more than one independent column does
_TWINS = 1 / 3, 0  # that chance gives a row, as a power of n: no copies, and copies in full


class Pairs(NamedTuple):
    """Of rows that are near copies, each in both orders. A row with a count pairs with itself."""

    first: Ints
    second: Ints
    distance: Floats  # relative to that of the rows around them
    copies: Floats  # the count of the second row, as far as it is near


def positions(X: Matrix, counts: Floats) -> Floats:
    """The standardised rows, or a few random projections of them."""
    products = ImplicitCrossProducts(X, counts, counts)
    lengths, (n, p) = np.sqrt(products.squares[:-1]), X.shape
    varies = lengths > 1e-12 * np.abs(products.mean[:-1]) * np.sqrt(products.weight)
    scales = np.divide(1, lengths, out=np.zeros(p), where=varies)[:, None]
    rng, step, total = np.random.default_rng(0), max(_CELLS // n, 1), np.zeros((n, _PROJECTIONS))
    for start in range(0, p, step):
        some = slice(start, start + step)
        probes = rng.standard_normal((len(scales[some]), _PROJECTIONS)) * scales[some]
        total += (X[:, some] if is_sparse(X) else dense(X[:, some])) @ probes
    return total


def twins(X: Matrix, weights: Floats, is_copy: Bools) -> Ints:
    """A code for each row, which rows with the same predictors share, and so do near copies."""
    points = positions(X, weights)
    places = points[:, 0]
    if is_copy.any():
        first, second, distance, _ = near_pairs(points, np.ones(len(points)), is_copy.astype(float))
        is_near, leaders = distance < _NEAR[0], np.arange(len(points))
        np.minimum.at(leaders, first[is_near], second[is_near])
        places = places[leaders]
    order = np.argsort(places)
    steps = np.diff(places[order], prepend=places.min()) > 1e-11 * np.ptp(places)
    return np.asarray(np.cumsum(steps)[np.argsort(order)])


def tameness(points: Floats, counts: Floats) -> Floats:
    """1, but for rows far beyond the others. It falls faster than their pull on a fit rises."""
    centre = np.quantile(points, 0.5, axis=0, weights=counts, method="inverted_cdf")
    squares = ((points - centre) ** 2).sum(axis=1)
    reach = _FAR * np.quantile(squares, _MOST, weights=counts, method="inverted_cdf")
    return np.asarray((reach / np.maximum(squares, reach)) ** 4 if reach else np.ones(len(points)))


def chance_of_a_tie(values: Floats, counts: Floats) -> float:
    """Between two different rows."""
    sizes = np.bincount(np.unique(values, return_inverse=True)[1], counts)
    return float(sizes @ (sizes - 1).clip(0) / counts.sum() ** 2)


def rarity(X: Matrix, counts: Floats) -> Floats:
    """1 for a row that chance would give no twin, and 0 for a common one, as among sparse dummies.

    A twin lies on the same side of every column's mean. No column could fit a common row's noise.
    """
    (n, p), total = X.shape, max(counts.sum(), 2)
    step, logs = max(_CELLS // n, 1), np.zeros(n)
    for start in range(0, p, step):
        block = dense(X[:, start : start + step])
        is_high = block > counts @ block / total
        high = (counts @ is_high / total).clip(1 / total, 1 - 1 / total)
        logs += is_high @ np.log(high) + ~is_high @ np.log1p(-high)
    power = 1 + logs / _ALIKE_COLUMNS / np.log(total)
    return np.asarray(np.interp(power, _TWINS[::-1], [1, 0]))


def near_pairs(points: Floats, counts: Floats, rare: Floats) -> Pairs:
    """Nearness is judged against the neighbourhood, so that a tight class is no set of copies."""
    points = points - np.median(points, axis=0)
    squares = (points**2).sum(axis=1)
    distances = squares[:, None] + squares - 2 * points @ points.T
    distances[distances <= 1e-10 * (squares[:, None] + squares)] = 0
    apart = np.where(distances > 0, distances, distances.max() or 1)
    nearest = np.argpartition(apart, np.arange(min(_NEIGHBOUR, len(apart))))[:, :_NEIGHBOUR]
    passed = np.cumsum(counts[nearest], axis=1) < _NEIGHBOUR
    every = np.arange(len(apart))
    around = apart[every, nearest[every, passed[:, :-1].sum(axis=1)]]
    distances /= np.minimum.outer(around, around)
    first, second = np.nonzero(distances < _NEAR[1])
    distance = distances[first, second]
    copies = (counts[second] - (first == second)).clip(0) * np.interp(distance, _NEAR, [1, 0])
    copies *= np.minimum(rare[first], rare[second])
    return Pairs(*(values[copies > 0] for values in (first, second, distance, copies)))
