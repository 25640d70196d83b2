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
    if show is None:
        show = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
    start = time.monotonic()
    bar: Report | None = None
    with ExitStack() as stack:

        def report(fraction: float, words: str) -> None:
            nonlocal bar
            if show and time.monotonic() - start >= _PATIENCE:
                bar = bar or stack.enter_context(_rich_bar())
                bar(fraction, words)

        yield report


@contextmanager
def _rich_bar() -> Iterator[Report]:
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    # Left to itself, rich draws nothing in a pipe, and needs ipywidgets in a notebook.
    console = Console(stderr=True, force_terminal=True, force_jupyter=False)
    columns = *Progress.get_default_columns(), TextColumn("left")
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1)
        # At 1 rich would stop the clock for good, though another sum may follow.
        yield lambda done, words: bar.update(task, completed=min(done, 0.999), description=words)
