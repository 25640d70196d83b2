"""The rows behind some moments, read once more and coded for a fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from bayesift.design.build import encode, with_frequencies
from bayesift.design.encoding import Encoding
from bayesift.design.rows import Rows, Sum
from bayesift.design.source import Source
from bayesift.errors import BayesiftError, NeedsRows
from bayesift.io import Reading
from bayesift.moments.partial_moments import EVERY_LEVEL, PartialMoments
from bayesift.moments.recoding import recoding
from bayesift.moments.spec import StreamingSpec
from bayesift.moments.streaming import fold

_CHANGED = "The rows behind these Moments have changed, or are gone."


class Rereadable(NamedTuple):
    table: Any
    spec: StreamingSpec
    reading: Reading | None


@dataclass(frozen=True)
class _Total:
    """The work's sum, if there were any rows, and sums of the outcome that identify them."""

    value: Any = None
    weight: float = 0
    squares: float = 0

    def __add__(self, other: "_Total") -> "_Total":
        values = [value for value in (self.value, other.value) if value is not None]
        value = reduce(add, values) if values else None
        return _Total(value, self.weight + other.weight, self.squares + other.squares)


@dataclass(frozen=True)
class SecondPass:
    sources: tuple[Rereadable, ...]
    held: PartialMoments
    encoding: Encoding

    def total(self, work: Callable[[Rows], Sum]) -> Sum:
        products = self.held.products
        assert products is not None
        on_piece = partial(replace(self, sources=())._on_piece, work)
        try:
            total = reduce(add, (fold(*source, on_piece) for source in self.sources))
        except (BayesiftError, OSError) as error:
            raise NeedsRows(_CHANGED) from error
        seen, known = (total.weight, total.squares), (products.weight, products.squares[-1])
        if not np.allclose(seen, known, 1e-6, 0):
            raise NeedsRows(_CHANGED)
        value: Sum = total.value
        return value

    def _on_piece(self, work: Callable[[Rows], Any], spec: StreamingSpec, piece: Source) -> _Total:
        piece = with_frequencies(spec.model, piece)
        design = encode(spec.model, spec.formula, piece, EVERY_LEVEL, self.held.profile.empty)
        if not len(rows := design.rows):
            return _Total()
        matrix = recoding(design.encoding, self.encoding)[:, :-1]
        if not np.array_equal(matrix, np.eye(len(matrix), len(matrix) - 2)):
            rows = replace(rows, X=rows.X @ matrix[:-2] + matrix[-1])
        if self.encoding.by_level:
            rows = replace(rows, levels=self.encoding.level_matrix(piece.take(design.kept)))
        assert self.held.products is not None
        y = rows.y - rows.offset - self.held.products.mean[-1]
        return _Total(work(rows), float(rows.weights.sum()), float(rows.weights @ y**2))
