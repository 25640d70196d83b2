"""The command line. Nothing heavy is imported until a command is named."""

import atexit
import gc
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from cyclopts import App, CycloptsError

from bayesift import __version__
from bayesift.errors import BayesiftError

_YOUNG_COLLECTIONS = 1000  # of garbage, for each full one
_COMMANDS = {
    "select": "Find which terms matter, and average over the models.",
    "regress": "Fit the one model that holds all the terms.",
    "screen": "Test each term alone.",
    "predict": "Predict new rows from a stored fit, as CSV: mean, sd, lower, upper.",
}

app = App(
    name="bayesift",
    help="Bayesian variable selection and model averaging.",
    version=__version__,
    print_error=False,
    exit_on_error=False,
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
for _place, (_name, _help) in enumerate(_COMMANDS.items()):
    app.command(f"bayesift.cli.commands:{_name}", name=_name, help=_help, sort_key=_place)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:
        _own_the_process()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            app(arguments)
        sys.stdout.flush()
    except (BayesiftError, CycloptsError) as error:
        _say("error", _with_flags(str(error)))
        return 2
    except MemoryError:
        _say("error", "Out of memory. Use fewer rows or columns.")
        return 2
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        # Python flushes once more as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 141
        _say("error", error)
        return 1
    return 0


def _own_the_process() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    # Imports and Numba make many objects that last. To search them for garbage again and again,
    # and once more at the exit, would take a quarter of a short run.
    gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_COLLECTIONS)
    atexit.register(gc.freeze)


def _interrupt(*_: object) -> NoReturn:
    """pandas' parser takes the default handler's exception for a damaged file, but not this one."""
    raise KeyboardInterrupt


def _with_flags(message: str) -> str:
    """Advice such as weight_type='frequency', as it is typed here."""
    pattern = r"\b(errors|family|incomplete|weight_type)='([\w-]+)'"
    return re.sub(pattern, lambda found: f"--{found[1].replace('_', '-')} {found[2]}", message)


def _say(kind: str, message: object) -> None:
    from bayesift.views.wording import printable

    print(f"bayesift: {kind}: {printable(message)}", file=sys.stderr)
