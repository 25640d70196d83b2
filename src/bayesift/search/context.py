"""The surroundings of a search, none of which changes its result."""

import time
from dataclasses import dataclass, field
from typing import Any

from bayesift.parallel import Workers
from bayesift.progress import Report


class NoCheckpoint:
    """A search may be a series of sums. Each calls `resume`, then `offer`s, then `finish`."""

    def resume(self, plan: object) -> Any:
        """`plan` is plain data that tell how the sum is cut into jobs."""

    def offer(self, state: Any) -> None:
        pass

    def finish(self, state: Any) -> None:
        pass

    def before_sampling(self) -> None:
        pass


@dataclass(frozen=True)
class Context:
    workers: Workers = field(default_factory=Workers)
    report: Report = lambda fraction, words: None
    checkpoint: NoCheckpoint = field(default_factory=NoCheckpoint)
    started: float = field(default_factory=time.monotonic)  # `max_time` counts from here
