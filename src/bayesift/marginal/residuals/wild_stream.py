"""Wild rows in a stream that is too long to hold.

So many rows leave little to gain from weighing the others, so these are only set aside.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.cross_products import QRCrossProducts
from bayesift.design.rows import Rows, RowStream, Sum
from bayesift.marginal.residuals.choice import WILD_GAIN
from bayesift.marginal.residuals.discount import discount_note
from bayesift.marginal.residuals.gaps import tame_by_gaps
from bayesift.marginal.residuals.ramp import ramp
from bayesift.marginal.residuals.streamed import StreamedFit
from bayesift.marginal.residuals.student import t_scale, tameness
from bayesift.marginal.residuals.tally import NO_WEIGHT, TIES, Tally

_SIZES = np.geomspace(1e-12, 1e8, 2000)  # of a residual, over the standard deviation
_HEAVY = 3  # the variance over the squared scale; normal noise has 1.4
_KEPT = 20  # labels


@dataclass(frozen=True)
class _Sizes:
    """A histogram of the residuals, and the largest of them with their rows' labels."""

    counts: Floats
    coded: Floats  # the part of them whose outcome looks like a code
    largest: list[tuple[float, object]]

    @classmethod
    def of(cls, full: StreamedFit, tally: Tally, rows: Rows) -> "_Sizes":
        sizes = _sizes(full, tally, rows)
        places = _places(sizes)
        counts, coded = (
            np.bincount(places, full.frequencies(rows) * some, len(_SIZES)).astype(float)
            for some in (1, np.isin(rows.y, tally.codes))
        )
        top = np.argpartition(sizes, -min(_KEPT, len(sizes)))[-_KEPT:]
        return cls(counts, coded, list(zip(sizes[top].tolist(), rows.index[top], strict=True)))

    def __add__(self, other: "_Sizes") -> "_Sizes":
        largest = sorted(self.largest + other.largest, key=lambda pair: -pair[0])
        return _Sizes(self.counts + other.counts, self.coded + other.coded, largest[:_KEPT])

    @property
    def scale(self) -> float:
        return t_scale(_SIZES, self.counts, self.counts.sum(), 1.0)


@dataclass(frozen=True)
class _Taming:
    full: StreamedFit
    tally: Tally
    tame: Floats  # at each of the sizes
    tame_if_coded: float = 1

    def __call__(self, work: Callable[[Rows], Sum], rows: Rows) -> Sum:
        tame = self.tame[_places(_sizes(self.full, self.tally, rows))]
        tame[np.isin(rows.y, self.tally.codes)] *= self.tame_if_coded
        return work(rows.times(tame))


class _TamedStream(NamedTuple):
    stream: RowStream
    taming: _Taming

    def total(self, work: Callable[[Rows], Sum]) -> Sum:
        return self.stream.total(partial(self.taming, work))

    def fit(self) -> StreamedFit | None:
        data = self.taming.full.data
        products = self.total(_products).counted_as(data.n_rows)
        return StreamedFit.of(replace(data, products=products))


def _sizes(full: StreamedFit, tally: Tally, rows: Rows) -> Floats:
    noise = np.sqrt(full.fit.variance * full.frequencies(rows) / rows.weights)
    return np.asarray(tally.distances(rows.y, full.residuals(rows) * noise) / noise)


def _places(sizes: Floats) -> Ints:
    return np.searchsorted(_SIZES[:-1], sizes)


def _tally(full: StreamedFit, rows: Rows) -> Tally:
    return Tally.of(rows.y, full.frequencies(rows))


def _products(rows: Rows) -> QRCrossProducts:
    return QRCrossProducts.of(*rows.regression)


class Tamed(NamedTuple):
    full: StreamedFit
    stream: RowStream
    strength: float
    note: str


def without_wild_rows(full: StreamedFit, stream: RowStream, asked: bool) -> Tamed | None:
    """In full if it is `asked` for, and otherwise as far as the rows call for it."""
    tally, n = stream.total(partial(_tally, full)), full.data.n_rows
    sizes = stream.total(partial(_Sizes.of, full, tally))
    if not asked and not len(tally.codes) and sizes.scale**-2 < _HEAVY:
        return None
    # Wild rows draw least squares to them, so a first fit keeps only the rows that are near it.
    first = _Taming(full, tally, tameness(_SIZES / sizes.scale, 1), tame_if_coded=NO_WEIGHT)
    if (near := _TamedStream(stream, first).fit()) is None:
        return None
    sizes = stream.total(partial(_Sizes.of, near, tally))
    tame = tame_by_gaps(_SIZES, sizes.counts, tally.tied, sizes.coded)
    squares = sizes.counts * _SIZES**2
    strength = 1 if asked else ramp(squares.sum() / (squares @ tame), WILD_GAIN)
    if asked and tally.ties <= TIES[0]:
        tame = tame * tameness(_SIZES / sizes.scale, n)
    tamed = _TamedStream(stream, _Taming(near, tally, tame**strength))
    if not strength or (fit := tamed.fit()) is None:
        return None
    wild = round(float(sizes.counts[tame < 0.5].sum()))
    largest = sorted(sizes.largest, key=lambda pair: -pair[0])[:wild]
    labels, codes = [label for _, label in largest], {}
    if sizes.coded[tame < 0.5].sum() == sizes.coded.sum():  # The histogram mixes the codes.
        codes = {code: tally.counts[tally.values == code].sum() for code in tally.codes}
    note = discount_note(full.data.outcome.name, strength, wild, labels, codes)
    return Tamed(fit, tamed, strength, note)
