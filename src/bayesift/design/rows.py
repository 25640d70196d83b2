"""Rows as numbers, whether they are to be fitted or predicted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd

from bayesift.arrays import Floats, Ints
from bayesift.design.source import Matrix, Source, is_sparse

_USUAL = {"y": np.nan, "weights": 1.0, "offset": 0.0, "trials": 1.0}
_BY_ROW: tuple[str, ...] = (*_USUAL, "cluster", "time", "levels", "doubt", "certainty", "share")
_BY_ROW += ("entry", "exit", "stratum", "class_offsets", "class_blur")
_COPIED_CELLS = 2_000_000
Sum = TypeVar("Sum")


@dataclass(frozen=True)
class Rows:
    X: Matrix
    index: pd.Index
    y: Floats
    weights: Floats
    offset: Floats
    trials: Floats
    gaps: int = 0  # the sum of the places of the rows that were left out
    cluster: Ints | None = None  # codes from 0, in the order of the labels
    time: Floats | None = None  # dates are days
    levels: Ints | None = None  # (rows, factors without columns): -1 if unsaid, and lower if new
    serial: Matrix = None  # for `LevelDesign` alone: the inverse of the errors' correlations
    doubt: Floats | float = 0.0  # that levels and gaps add to η's variance, in units of the noise
    certainty: Floats | float = 1.0  # the factor in the weights that the caller did not give
    share: Floats | float = 1.0  # the part of `certainty` that is due to being wild or a copy
    entry: Floats | None = None  # a row is at risk after this time, and up to its exit
    exit: Floats | None = None
    stratum: Ints | None = None  # rows are compared only within one
    class_offsets: Floats | None = None  # (rows, classes): what gaps add to each class's η
    class_blur: Floats | None = None  # (rows, classes, classes): a root of its covariance
    source: Source | None = None  # their table; if fitted, until the residuals have been checked

    @classmethod
    def of(cls, X: Matrix, index: pd.Index, gaps: int = 0, **given: Any) -> "Rows":
        """Weights and trials are 1, and the offset is 0, unless they are given."""
        usual: dict[str, Any] = {role: np.full(len(index), value) for role, value in _USUAL.items()}
        return cls(X, index, gaps=gaps, **(usual | given))

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, some: slice | Ints) -> "Rows":
        roles = (role for role in _BY_ROW if np.ndim(getattr(self, role)))
        values = {role: getattr(self, role)[some] for role in roles}
        return Rows(self.X[some], self.index[some], **values)

    def times(self, factors: Floats | float) -> "Rows":
        """With their weights multiplied."""
        return replace(self, weights=self.weights * factors)

    def shared(self, share: Floats) -> "Rows":
        return replace(
            self.times(share), certainty=self.certainty * share, share=self.share * share
        )

    def counts(self, weight_type: str) -> Floats:
        """How many observations each row is."""
        given = self.given_weights if weight_type == "frequency" else np.ones(len(self))
        return given * self.share

    @property
    def given_weights(self) -> Floats:
        """Those that count rows, under frequency or sampling weights."""
        return self.weights / self.certainty

    @property
    def strata(self) -> Ints:
        """Without any, all the rows are in one."""
        return np.zeros(len(self), np.int64) if self.stratum is None else self.stratum

    @property
    def series(self) -> Ints:
        """In time, each cluster is one. Without clusters, all the rows are."""
        return np.zeros(len(self), np.int64) if self.cluster is None else self.cluster

    @property
    def regression(self) -> tuple[Matrix, Floats, Floats | None]:
        """X, y less the offset, and the weights if there are any: the least-squares problem."""
        return self.X, self.y - self.offset, None if (self.weights == 1).all() else self.weights

    @property
    def is_borrowed(self) -> bool:
        """A large X is used where it lies, and so may be the caller's own array."""
        return bool(self.X.size > _COPIED_CELLS)

    def copied_if_small(self) -> "Rows":
        if self.is_borrowed:
            return self
        return replace(self, X=self.X.copy() if is_sparse(self.X) else self.X.copy(order="K"))


class RowStream(Protocol):
    """Rows that are not held, but can be read again."""

    def total(self, work: Callable[[Rows], Sum]) -> Sum:
        """Add up what `work` makes of each piece. Raises NeedsRows if the rows have changed."""
