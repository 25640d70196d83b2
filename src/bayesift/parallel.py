"""Run pure tasks on threads or on any executor, and give their results in a fixed order."""

import os
import pickle
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from itertools import chain, islice
from typing import Any, TypeVar
from weakref import WeakSet

from threadpoolctl import ThreadpoolController

from bayesift.deadline import OutOfTime, seconds_left
from bayesift.errors import BayesiftError, check_count

Data = TypeVar("Data")
Item = TypeVar("Item")
Result = TypeVar("Result")
Task = Callable[[Any, Any], Any]
Run = Callable[[Task, Iterable[Any]], Iterator[Any]]

# Results are taken in order, so a slow task would idle the workers without a queue behind it.
_QUEUED_PER_WORKER = 4
_MAX_HELD = 2  # runs whose data a worker process keeps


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
        Leaving the block cancels the tasks that have not started.
        """
        count = self.count
        with single_threaded_blas(), ThreadPoolExecutor(count) as own:
            pool = self.executor or own
            remote = _Processes if self._dask_client is None else _Dask
            kind = _Threads if isinstance(pool, ThreadPoolExecutor) else remote
            queue = kind(pool, count, data)
            try:
                yield queue.run
            finally:
                for future in list(queue.futures):
                    future.cancel()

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
    import_module("scipy.linalg")  # SciPy has a BLAS of its own, and only loaded ones are found.
    return ThreadpoolController()


_blas_lock = threading.Lock()
_blas_users = 0
_blas_limit: Any = None
if hasattr(os, "register_at_fork"):  # A process pool must not copy the lock while it is held.
    _free = _blas_lock.release
    os.register_at_fork(before=_blas_lock.acquire, after_in_parent=_free, after_in_child=_free)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS rounds differently for each number of threads, and would compete with ours.

    Where the limit is the whole process's, the first to enter sets it and the last to leave lifts
    it. Each also takes its own, since some builds have a limit for each thread, and since
    threadpoolctl lets another thread lift a limit only once the one that set it has left a block.
    """
    global _blas_users, _blas_limit
    limit = partial(_thread_pools().limit, limits=1, user_api="blas")
    with _blas_lock:
        if not _blas_users:
            _blas_limit = limit()
        _blas_users += 1
    try:
        with limit():
            yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                with _blas_limit:
                    pass


class _TaskQueue:
    """Keeps a few tasks for each worker under way."""

    def __init__(self, pool: Any, count: int, data: Any) -> None:
        self.pool = pool
        self.count = count
        self.data = data
        self.futures: WeakSet[Future[Any]] = WeakSet()

    def submit(self, task: Task, item: Any) -> Any:
        return self.pool.submit(copy_context().run, _call, task, item, self.data)

    def collect(self, future: Future[Any], task: Task, item: Any) -> Any:
        return future.result()

    def run(self, task: Task, items: Iterable[Any]) -> Iterator[Any]:
        pending: deque[tuple[Future[Any], Task, Any]] = deque()
        for item in items:
            self.futures.add(future := self.submit(task, item))
            pending.append((future, task, item))
            if len(pending) > _QUEUED_PER_WORKER * self.count:
                yield self.collect(*pending.popleft())
        while pending:
            yield self.collect(*pending.popleft())


class _Threads(_TaskQueue):
    def run(self, task: Task, items: Iterable[Any]) -> Iterator[Any]:
        rest = iter(items)
        first = list(islice(rest, 2))
        if len(first) < 2:  # One task is not worth a thread.
            return (task(self.data, item) for item in first)
        return super().run(task, chain(iter(first), rest))


def _in_time(future: Future[Any]) -> Any:
    """A task in another process does not know of the deadline, and may have no worker."""
    if not wait([future], seconds_left()).done:
        raise OutOfTime
    return future.result()


def _call(task: Task, item: Any, data: Any) -> Any:
    with single_threaded_blas():
        return task(data, item)


class _Dask(_TaskQueue):
    """The data are the result of a task: unlike scattered data, that outlives any worker.

    Arguments are bound with `partial`, or Dask would take their tuples and dicts for graphs.
    """

    def __init__(self, pool: Any, count: int, data: Any) -> None:
        import dask

        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            placed = pool._client.submit(lambda: data, key=f"bayesift-{uuid.uuid4().hex}")
        _in_time(pool.submit(id, placed, key=f"id-{placed.key}"))  # replicate would wait for good.
        pool._client.replicate(placed)
        super().__init__(pool, count, placed)

    def submit(self, task: Task, item: Any) -> Any:
        key = f"{task.__name__.strip('_')}-{uuid.uuid4().hex}"
        return self.pool.submit(partial(_call, task, item), self.data, key=key)

    def collect(self, future: Future[Any], task: Task, item: Any) -> Any:
        return _in_time(future)


class _DataNotHeld:
    """The reply of a worker process that has not been sent this run's data, or has dropped them."""


_held: dict[str, Any] = {}


def _hold_and_call(task: Task, item: Any, key: str, data: Any) -> Any:
    _held[key] = data
    for old in list(_held)[:-_MAX_HELD]:
        _held.pop(old, None)
    return _call(task, item, data)


def _call_with_held(task: Task, item: Any, key: str) -> Any:
    data = _held.get(key, _DataNotHeld)
    return _DataNotHeld if data is _DataNotHeld else _call(task, item, data)


class _Processes(_TaskQueue):
    """Sends the data with one task for each worker, and again only if a worker lacks them."""

    def __init__(self, pool: Any, count: int, data: Any) -> None:
        super().__init__(pool, count, data)
        self.key = uuid.uuid4().hex
        self.n_sent = 0
        if isinstance(pool, ProcessPoolExecutor) and callable(data):
            _check_pickles(data)

    def submit(self, task: Task, item: Any, resend: bool = False) -> Any:
        if resend or self.n_sent < self.count:
            self.n_sent += 1
            return self.pool.submit(_hold_and_call, task, item, self.key, self.data)
        return self.pool.submit(_call_with_held, task, item, self.key)

    def collect(self, future: Future[Any], task: Task, item: Any) -> Any:
        result = _in_time(future)
        if result is _DataNotHeld:  # The worker may have got them since.
            result = _in_time(self.submit(task, item))
        if result is _DataNotHeld:
            result = _in_time(self.submit(task, item, resend=True))
        return result


def _check_pickles(function: object) -> None:
    try:
        pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise BayesiftError(
            f"A process pool cannot be sent this function ({error}). Define it at the top level "
            "of a module, or use threads or Dask."
        ) from error
