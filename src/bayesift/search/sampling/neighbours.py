"""Fit each column with those most correlated with it, since only they can hide its effect.

Among many columns, each is known by a few random projections. These keep the length of any
combination of columns to within a small factor, even if the columns nearly cancel in it.
"""

import numpy as np
from numpy.typing import NDArray

from bayesift.arrays import Floats, Ints
from bayesift.design.partialling import PartialledDesign, project_out

Sketch = NDArray[np.float32]
"""One row for each column, of about unit length."""

_NEIGHBOURS = 10
_PAIRS = 30_000_000  # that are compared, unless each column would meet too few others
_PRODUCTS = 4e9  # that comparing them may take
_LEAST_PROJECTIONS = 64
_PARTITIONS, _LEAST_BLOCK = 8, 128
_KEPT = 4  # neighbours from each partition
_CELLS = 2**18  # that stay in the processor's cache
_RIDGE = 1e-9


class Neighbourhoods:
    def __init__(self, partialled: PartialledDesign, among: Ints) -> None:
        self.partialled, self.among = partialled, among
        self.lengths = np.sqrt(partialled.squares[among])
        rng, p = np.random.default_rng(0), len(among)
        compared = min(p, max(_PAIRS // p, _PARTITIONS * _LEAST_BLOCK))
        sketch = self._sketch(max(int(_PRODUCTS / p / compared), _LEAST_PROJECTIONS), rng)
        count = min(_NEIGHBOURS, partialled.df // 4, p - 1)
        if compared == p:
            nearest = _nearest(sketch, count)[0]
        else:
            nearest = _probably_nearest(sketch, count, compared // _PARTITIONS, rng)
        self.members = np.column_stack([np.arange(p), nearest])
        self.inverses = np.empty((p, count + 1, count + 1), np.float32)
        for rows in _chunks(p, (count + 1) * sketch.shape[1]):
            own = sketch[self.members[rows]].astype(float)
            gram = own @ own.transpose(0, 2, 1) + _RIDGE * np.eye(count + 1)
            self.inverses[rows] = np.linalg.inv(np.linalg.cholesky(gram))

    def best(self, residuals: Floats, count: int) -> list[Ints]:
        """The places of those that explain the most, and are not centred in a better one."""
        products = self.partialled.inner(residuals[:, None])[0, self.among] / self.lengths
        effects = np.einsum("ijk,ik->ij", self.inverses, products[self.members])
        taken = np.zeros(len(self.among), dtype=bool)
        best: list[Ints] = []
        for place in np.argsort(-(effects**2).sum(axis=1), kind="stable").tolist():
            if not taken[place]:
                taken[self.members[place]] = True
                best.append(self.members[place])
            if len(best) == count:
                break
        return best

    def _sketch(self, projections: int, rng: np.random.Generator) -> Sketch:
        partialled, among, height = self.partialled, self.among, len(self.partialled.y)
        sketch = np.empty((len(among), min(projections, height)), np.float32)
        if projections >= height:
            for rows in _chunks(len(among), height):
                sketch[rows] = (partialled[among[rows]] / self.lengths[rows]).T
            return sketch
        for own in _chunks(projections, max(len(among), height) // 16):
            probes = project_out(partialled.basis, rng.standard_normal((height, len(own))))
            sketch[:, own] = (partialled.inner(probes)[:, among] / self.lengths).T
        sketch /= np.sqrt(projections)
        return sketch


def _chunks(count: int, cells_each: int) -> list[Ints]:
    return np.array_split(np.arange(count), min(count, 1 + count * cells_each // _CELLS))


def _nearest(sketch: Sketch, count: int) -> tuple[Ints, Floats]:
    """For each row, the others with the largest absolute correlations, and those."""
    unit = sketch / np.linalg.norm(sketch, axis=1, keepdims=True)
    nearest, sizes = np.empty((len(unit), count), np.int64), np.empty((len(unit), count))
    for rows in _chunks(len(unit), len(unit)):
        correlations, own = np.abs(unit[rows] @ unit.T), np.arange(len(rows))
        correlations[own, rows] = -1
        for rank in range(count):
            nearest[rows, rank] = best = correlations.argmax(axis=1)
            sizes[rows, rank] = correlations[own, best]
            correlations[own, best] = -1
    return nearest, sizes


def _probably_nearest(sketch: Sketch, count: int, block: int, rng: np.random.Generator) -> Ints:
    """Compare within blocks only: of the table's own order, and then of several random ones."""
    p = len(sketch)
    places = np.empty((p, _PARTITIONS * _KEPT), np.int32)
    sizes = np.empty(places.shape, np.float32)
    for start in range(0, places.shape[1], _KEPT):
        order = _alike_together(sketch, rng) if start else np.arange(p)
        own = slice(start, start + _KEPT)
        for rows in np.array_split(order, p // block):
            nearest, sizes[rows, own] = _nearest(sketch[rows], _KEPT)
            places[rows, own] = rows[nearest]
    order = np.argsort(places, axis=1)
    places, sizes = np.take_along_axis(places, order, 1), np.take_along_axis(sizes, order, 1)
    sizes[:, 1:][places[:, 1:] == places[:, :-1]] = -1
    return np.take_along_axis(places, np.argsort(-sizes, axis=1)[:, :count], 1).astype(np.int64)


def _alike_together(sketch: Sketch, rng: np.random.Generator) -> Ints:
    """Sort the rows by the nearest of some random axes, and break ties by two more such sets."""
    axes = rng.standard_normal((3, sketch.shape[1], 24), np.float32)
    return np.lexsort([np.abs(sketch @ own).argmax(axis=1) for own in axes])
