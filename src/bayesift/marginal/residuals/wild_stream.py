"""Wild rows in a stream that is too long to hold.

So many rows leave little to gain from weighing the others, so these are only set aside.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.cross_products import QRCrossProducts
from bayesift.design.rows import Rows, RowStream, Sum
from bayesift.marginal.residuals.choice import WILD_GAIN
from bayesift.marginal.residuals.discount import discount_note
from bayesift.marginal.residuals.gaps import tame_by_gaps
from bayesift.marginal.residuals.ramp import ramp
from bayesift.marginal.residuals.streamed import StreamedFit
from bayesift.marginal.residuals.student import t_scale, tameness

_SIZES = np.geomspace(1e-12, 1e8, 2000)  # of a residual, over the standard deviation
_HEAVY = 3  # the variance over the squared scale; normal noise has 1.4
_KEPT = 20  # labels


@dataclass(frozen=True)
class _Sizes:
    """A histogram of the residuals, and the largest of them with their rows' labels."""

    counts: Floats
    largest: list[tuple[float, object]]

    @classmethod
    def of(cls, full: StreamedFit, rows: Rows) -> "_Sizes":
        sizes = np.abs(full.residuals(rows))
        places = np.searchsorted(_SIZES[:-1], sizes)
        counts = np.bincount(places, full.frequencies(rows), len(_SIZES)).astype(float)
        top = np.argpartition(sizes, -min(_KEPT, len(sizes)))[-_KEPT:]
        return cls(counts, list(zip(sizes[top].tolist(), rows.index[top], strict=True)))

    def __add__(self, other: "_Sizes") -> "_Sizes":
        largest = sorted(self.largest + other.largest, key=lambda pair: -pair[0])
        return _Sizes(self.counts + other.counts, largest[:_KEPT])

    @property
    def scale(self) -> float:
        return t_scale(_SIZES, self.counts, self.counts.sum(), 1.0)


@dataclass(frozen=True)
class _Taming:
    full: StreamedFit
    scale: float
    rows: int
    strength: float = 1

    def __call__(self, work: Callable[[Rows], Sum], rows: Rows) -> Sum:
        tame = tameness(self.full.residuals(rows) / self.scale, self.rows)
        return work(replace(rows, weights=rows.weights * tame**self.strength))


class _TamedStream(NamedTuple):
    stream: RowStream
    taming: _Taming

    def total(self, work: Callable[[Rows], Sum]) -> Sum:
        return self.stream.total(partial(self.taming, work))

    def fit(self) -> StreamedFit | None:
        data = self.taming.full.data
        products = self.total(_products).counted_as(data.n_rows)
        return StreamedFit.of(replace(data, products=products))


def _products(rows: Rows) -> QRCrossProducts:
    return QRCrossProducts.of(*rows.regression)


class Tamed(NamedTuple):
    full: StreamedFit
    stream: RowStream
    strength: float
    note: str


def without_wild_rows(full: StreamedFit, stream: RowStream, asked: bool) -> Tamed | None:
    """In full if it is `asked` for, and otherwise as far as the rows call for it."""
    scale, n = stream.total(partial(_Sizes.of, full)).scale, full.data.n_rows
    if not asked and scale**-2 < _HEAVY:
        return None
    # Wild rows draw least squares to them, so a first fit keeps only the rows that are near it.
    if (near := _TamedStream(stream, _Taming(full, scale, 1)).fit()) is None:
        return None
    sizes = stream.total(partial(_Sizes.of, near))
    scale, squares = sizes.scale, sizes.counts * _SIZES**2
    tame = tameness(_SIZES / scale, n)
    within_gaps = squares @ tame_by_gaps(_SIZES, sizes.counts)
    strength = 1 if asked else ramp(squares.sum() / within_gaps, WILD_GAIN)
    tamed = _TamedStream(stream, _Taming(near, scale, n, strength))
    if not strength or scale < 1e-6 or (fit := tamed.fit()) is None:
        return None
    wild = round(float(sizes.counts[tame < 0.5].sum()))
    largest = sorted(sizes.largest, key=lambda pair: -pair[0])[:wild]
    labels = [label for size, label in largest if tameness(np.array(size / scale), n) < 0.5]
    return Tamed(
        fit, tamed, strength, discount_note(full.data.outcome.name, strength, wild, labels)
    )
