"""Keep a long enumeration's progress in a file, and go on from it."""

import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bayesift import __version__
from bayesift.archive import Archive
from bayesift.design.cross_products import QRCrossProducts
from bayesift.design.source import is_sparse
from bayesift.errors import BayesiftError
from bayesift.files import FilePath
from bayesift.search.context import NoCheckpoint
from bayesift.search.enumeration.sums import CheckpointState, ModelSums, PrioritySample, Thresholds
from bayesift.study import ModelData

_ARCHIVE = Archive("checkpoint", 1, [CheckpointState, Thresholds, ModelSums, PrioritySample])
_INTERVAL = 2.0  # seconds of work that a crash can cost


class Checkpoint(NoCheckpoint):
    """The file holds digests of the data and the options, and the plan and state of each sum."""

    def __init__(self, path: FilePath, study: ModelData, beliefs: object) -> None:
        if not isinstance(path, str | os.PathLike):
            raise BayesiftError(f"checkpoint must be the path of a file, not {path!r}.")
        self.path, self.data, self.options = path, _data(study), _options(study, beliefs)
        self.sums: list[tuple[str, CheckpointState]] = []
        self.current = -1
        if Path(path).expanduser().exists():
            data, options, self.sums = _ARCHIVE.read(path)
            if data != self.data:
                raise self._foreign("other data")
            if options != self.options:
                raise self._foreign("other options, or another version of bayesift")

    def resume(self, plan: object = None) -> CheckpointState:
        self.current += 1
        if self.current == len(self.sums):
            self.sums.append((repr(plan), CheckpointState()))
            self._write()  # A path that cannot be written should fail now, not in an hour.
        self.written = time.monotonic()
        planned, state = self.sums[self.current]
        if planned != repr(plan):
            raise self._foreign("other rounding, which ordered the terms differently")
        return state

    def offer(self, state: CheckpointState) -> None:
        if time.monotonic() - self.written > _INTERVAL:
            self.finish(state)

    def finish(self, state: CheckpointState) -> None:
        plan, known = self.sums[self.current]
        if state.done > known.done:
            self.sums[self.current] = plan, state
            self._write()

    def before_sampling(self) -> None:
        raise BayesiftError(
            "A checkpoint keeps the progress of an exact search, and this search would sample. "
            "Ask for method='exact', or leave the checkpoint out."
        )

    def _write(self) -> None:
        _ARCHIVE.write(self.path, [self.data, self.options, self.sums])
        self.written = time.monotonic()

    def _foreign(self, difference: str) -> BayesiftError:
        return BayesiftError(
            f"The checkpoint {str(self.path)!r} comes from a run with {difference}. Delete it, or "
            "give another path."
        )


def _options(study: ModelData, beliefs: object) -> str:
    layout = study.layout
    columns = [part.tolist() for part in (layout.base, layout.edges, layout.columns)]
    terms = layout.names, layout.parents, study.encoding.coefficients, columns
    return hashlib.sha256(repr((__version__, beliefs, study.family, terms)).encode()).hexdigest()


def _data(study: ModelData) -> str:
    digest = hashlib.sha256()
    for numbers in _numbers(study):
        digest.update(b"none" if numbers is None else np.ascontiguousarray(numbers, float).data)
    return digest.hexdigest()


def _numbers(study: ModelData) -> Iterator[Any]:
    """The rows if there are any: their cross-products round differently on each machine."""
    if (rows := study.rows) is None:
        assert isinstance(study.products, QRCrossProducts)
        yield from vars(study.products).values()
    else:
        X = rows.X
        yield from (X.data, X.indices, X.indptr) if is_sparse(X) else X.T
        yield from (rows.y, rows.weights, rows.offset, rows.trials)
