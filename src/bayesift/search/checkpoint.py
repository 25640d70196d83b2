"""Keep a long enumeration's progress in a file, and go on from it."""

import time
from pathlib import Path

import numpy as np

from bayesift.archive import Archive
from bayesift.arrays import Floats
from bayesift.errors import BayesiftError
from bayesift.files import FilePath
from bayesift.search.context import NoCheckpoint
from bayesift.search.sums import Bars, Midway, Pool, Sums

_ARCHIVE = Archive("checkpoint", 1, [Midway, Bars, Sums, Pool])
_INTERVAL = 2.0  # seconds of work that a crash can cost


class Checkpoint(NoCheckpoint):
    def __init__(self, path: FilePath, options: str, data: Floats) -> None:
        """`options` and `data` identify the search; `data` may differ by rounding."""
        self.path, self.options, self.data = path, options, data
        self.finished: list[Midway] = []
        self.stored: list[Midway] = []
        if Path(path).expanduser().exists():
            options, data, self.stored = _ARCHIVE.read(path)
            same = data.shape == self.data.shape and np.allclose(data, self.data, 1e-11, 1e-13)
            if options != self.options or not same:
                other = "options or another version" if same else "data"
                raise BayesiftError(
                    f"The checkpoint {str(path)!r} comes from a run with other {other}. Delete it, "
                    "or give another path."
                )
        self._write(self.stored)  # A path that cannot be written should fail now, not in an hour.

    def resume(self) -> Midway | None:
        return self.stored[len(self.finished)] if len(self.finished) < len(self.stored) else None

    def offer(self, state: Midway) -> None:
        if time.monotonic() - self.written > _INTERVAL:
            self._write([*self.finished, state])

    def finish(self, state: Midway) -> None:
        self.finished.append(state)
        if len(self.finished) >= len(self.stored):
            self._write(self.finished)

    def _write(self, states: list[Midway]) -> None:
        _ARCHIVE.write(self.path, [self.options, self.data, states])
        self.written = time.monotonic()
