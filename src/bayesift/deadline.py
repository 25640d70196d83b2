"""A time limit that long loops can ask about, however deep they lie. Threads inherit it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline = ContextVar("deadline", default=math.inf)


class OutOfTime(Exception):
    """Abandons a piece of work. Whoever set the limit goes on with what was done before."""


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """`deadline` is on the clock of `time.monotonic`."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def seconds_left() -> float | None:
    deadline = _deadline.get()
    return None if deadline == math.inf else max(0.0, deadline - time.monotonic())


def check_time() -> None:
    if seconds_left() == 0:
        raise OutOfTime
