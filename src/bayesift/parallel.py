"""Run pure tasks on threads or on any executor, and give their results in a fixed order."""

import os
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, islice
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from bayesift.errors import BayesiftError, check_count

Data = TypeVar("Data")
Item = TypeVar("Item")
Result = TypeVar("Result")
Task = Callable[[Any, Any], Any]
Run = Callable[[Task, Iterable[Any]], Iterator[Any]]

# Results are taken in order, so a slow task would idle the workers without a queue behind it.
_QUEUED_PER_WORKER = 4


@dataclass(frozen=True)
class Workers:
    """Where tasks run: on `executor` if given, or else on `threads` threads (None: every core)."""

    threads: int | None = None
    executor: Executor | None = None

    def __post_init__(self) -> None:
        if self.threads is not None:
            check_count("threads", self.threads)
        if self.executor is not None and not isinstance(self.executor, Executor):
            raise BayesiftError(
                f"executor must be a concurrent.futures executor, not {self.executor!r}. "
                "For Dask, pass client.get_executor()."
            )

    @property
    def count(self) -> int:
        """How many tasks can run at once."""
        if self._dask_client is not None:
            return max(1, int(sum(self._dask_client.nthreads().values())))
        # joblib sets OMP_NUM_THREADS in its workers to their share of the cores.
        share = os.environ.get("OMP_NUM_THREADS", "")
        size: int | None = getattr(self.executor, "_max_workers", self.threads)
        return size or (int(share) if share.isdigit() else 0) or _cores()

    @property
    def _dask_client(self) -> Any:
        client = getattr(self.executor, "_client", None)
        return client if hasattr(client, "scatter") else None

    @contextmanager
    def sharing(self, data: Any) -> Iterator[Run]:
        """Yield `run(task, items)`, which gives `task(data, item)` for each item, in order.

        However often `run` is called, `data` travels to another process only until it is there.
        """
        window = _QUEUED_PER_WORKER * self.count
        with ThreadPoolExecutor(self.count) as own, single_threaded_blas():
            pool = self.executor or own
            if isinstance(pool, ThreadPoolExecutor):
                yield partial(_run_on_threads, pool, window, data)
            elif self._dask_client is not None:
                [placed] = self._dask_client.scatter([data], broadcast=True, hash=False)
                yield partial(_run_on_dask, pool, window, placed)
            else:
                yield _Courier(pool, window, data, unserved=self.count).run

    def map(
        self, task: Callable[[Data, Item], Result], data: Data, items: Iterable[Item]
    ) -> Iterator[Result]:
        with self.sharing(data) as run:
            yield from run(task, items)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _thread_pools() -> Any:
    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS rounds differently for each number of threads, and would compete with ours."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


def _in_order(
    submit: Callable[[Item], "Future[Result]"], items: Iterable[Item], window: int
) -> Iterator[tuple[Item, Result]]:
    started = ((item, submit(item)) for item in items)
    pending = deque(islice(started, window))
    try:
        while pending:
            item, future = pending[0]
            result = future.result()
            pending.popleft()
            pending.extend(islice(started, 1))
            yield item, result
    finally:
        for _, future in pending:
            future.cancel()


def _run_on_threads(
    pool: Executor, window: int, data: Any, task: Task, items: Iterable[Any]
) -> Iterator[Any]:
    rest = iter(items)
    first = list(islice(rest, 2))
    if len(first) < 2:
        return (task(data, item) for item in first)
    pairs = _in_order(lambda item: pool.submit(task, data, item), chain(first, rest), window)
    return (result for _, result in pairs)


def _run_on_dask(
    pool: Any, window: int, placed: Any, task: Task, items: Iterable[Any]
) -> Iterator[Any]:
    # Dask would otherwise hash every item, to share the results of equal calls.
    submit = partial(pool.submit, _call, task, placed, pure=False)
    return (result for _, result in _in_order(submit, items, window))


def _call(task: Task, data: Any, item: Any) -> Any:
    with single_threaded_blas():
        return task(data, item)


class _Lacking:
    """A worker's answer when it does not hold the data yet."""


_held: dict[str, Any] = {}
_MOST_HELD = 2


def _call_with_held(task: Task, key: str, item: Any, *parcel: Any) -> Any:
    data = parcel[0] if parcel else _held.get(key, _Lacking)
    if data is _Lacking:
        return _Lacking()
    _held[key] = data
    for old in list(_held)[:-_MOST_HELD]:
        _held.pop(old, None)
    return _call(task, data, item)


@dataclass
class _Courier:
    """Sends the data with one task for each worker, and again only where a worker lacks them."""

    pool: Executor
    window: int
    data: Any
    unserved: int
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def run(self, task: Task, items: Iterable[Any]) -> Iterator[Any]:
        def submit(item: Any) -> "Future[Any]":
            self.unserved -= 1
            parcel = [self.data] if self.unserved >= 0 else []
            return self.pool.submit(_call_with_held, task, self.key, item, *parcel)

        for item, result in _in_order(submit, items, self.window):
            if isinstance(result, _Lacking):
                result = self.pool.submit(_call_with_held, task, self.key, item, self.data).result()
            yield result
