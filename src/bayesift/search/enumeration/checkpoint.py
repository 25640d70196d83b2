"""Keep a long enumeration's progress in a file, and go on from it."""

import hashlib
import os
import time
from pathlib import Path

import numpy as np

from bayesift import __version__
from bayesift.archive import optional, plain, read_archive, record, write_archive
from bayesift.design.data import ModelData
from bayesift.design.source import is_sparse
from bayesift.errors import BayesiftError, warn
from bayesift.files import FilePath, check_writable
from bayesift.search.context import NoCheckpoint
from bayesift.search.enumeration.sums import CheckpointState, ModelSums, PrioritySample, Thresholds

_FORMAT = 2
_SAMPLE = record(PrioritySample, plain("models", "log_weights", "uniforms", "top", "priority"))
_SUMS = record(ModelSums, plain("in", "out", "size") | {"sample": _SAMPLE} | plain("mean", "rest"))
_KNOWN = record(Thresholds, plain("total", "top", "priority"))
_STATE = record(CheckpointState, plain("done") | {"known": _KNOWN, "sums": optional(_SUMS)})
_INTERVAL = 2.0  # seconds of work that a crash can cost


class Checkpoint(NoCheckpoint):
    """The file holds digests of the data and the options, and the plan and state of each sum."""

    def __init__(self, path: FilePath, model_data: ModelData, settings: object) -> None:
        if not isinstance(path, str | os.PathLike):
            raise BayesiftError(f"checkpoint must be the path of a file, not {path!r}.")
        self.path = path
        self.data, self.options = _data(model_data), _options(model_data, settings)
        self.sums: list[tuple[str, CheckpointState]] = []
        self.current = -1
        self.warned = False
        if Path(path).expanduser().exists():
            with read_archive(path, "checkpoint", _FORMAT) as (version, (data, options, sums)):
                if version == _FORMAT:
                    self.sums = [(plan, _STATE.read(state)) for plan, state in sums]
            if version != _FORMAT:
                raise self._foreign("another version of bayesift")
            if data != self.data:
                raise self._foreign("other data")
            if options != self.options:
                raise self._foreign("other options, or another version of bayesift")

    def resume(self, plan: object) -> CheckpointState:
        self.current += 1
        if self.current == len(self.sums):
            self.sums.append((repr(plan), CheckpointState()))
            check_writable(self.path)  # A bad path should fail now, not in an hour.
            self._write()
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
        sums = [(plan, _STATE.write(state)) for plan, state in self.sums]
        try:
            write_archive(self.path, "checkpoint", _FORMAT, [self.data, self.options, sums])
        except BayesiftError as error:  # On Windows, a virus scanner can hold the file briefly.
            if not self.warned:
                warn(f"{error} The search goes on, and will try again.")
            self.warned = True
        self.written = time.monotonic()

    def _foreign(self, difference: str) -> BayesiftError:
        return BayesiftError(
            f"The checkpoint {str(self.path)!r} comes from a run with {difference}. Delete it, or "
            "give another path."
        )


def _options(data: ModelData, settings: object) -> str:
    layout = data.layout
    columns = [part.tolist() for part in (layout.base, layout.edges, layout.columns)]
    terms = layout.names, layout.parents, data.encoding.coefficients, columns
    return hashlib.sha256(repr((__version__, settings, terms)).encode()).hexdigest()


def _data(data: ModelData) -> str:
    """Digest the rows if there are any: their cross-products round differently on each machine."""
    if (rows := data.observed.rows) is None:
        parts = list(vars(data.products).values())
    else:
        columns = (rows.X.data, rows.X.indices, rows.X.indptr) if is_sparse(rows.X) else rows.X.T
        parts = [*columns, rows.y, rows.weights, rows.offset, rows.trials]
        optional = rows.cluster, rows.time, rows.levels, rows.entry, rows.exit, rows.stratum
        parts += [part for part in optional if part is not None]
    digest = hashlib.sha256()
    for part in parts:
        digest.update(b"none" if part is None else np.ascontiguousarray(part, float).data)
    return digest.hexdigest()
