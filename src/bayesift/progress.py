"""A progress bar on standard error, which appears only once a run turns out to be long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

Report = Callable[[float, str], None]
"""Takes the fraction that is done, and a few words."""

_PATIENCE = 1.0  # seconds


@contextmanager
def progress_bar(show: bool | None) -> Iterator[Report]:
    """With `show=None`, the bar is shown in a terminal or a notebook."""
    watching = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
    start = time.monotonic()
    bars: list[Report] = []
    with ExitStack() as stack:

        def report(fraction: float, words: str) -> None:
            wanted = watching if show is None else show
            if wanted and not bars and time.monotonic() - start > _PATIENCE:
                bars.append(stack.enter_context(_rich_bar()))
            for bar in bars:
                bar(fraction, words)

        yield report


@contextmanager
def _rich_bar() -> Iterator[Report]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=console.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1)
        yield lambda done, words: bar.update(task, completed=min(done, 0.999), description=words)
