"""How kernels are compiled and cached."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import cfunc, njit
from numba.core import event
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

ZERO = cast(int, np.int64(0))
"""Pass this to a helper in place of 0, for which Numba would compile a copy of the helper."""

# Without reference counts (`_nrt`), passing arrays to a helper costs nothing.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:8]
_kernels: list[object] = []


def kernel(function: F) -> F:
    """Compile a function that Python calls, and keep the machine code on disk."""
    # Numba watches only the function's own file, and would miss a change to a helper.
    function.__qualname__ += f"_{_DIGEST}"
    try:
        compiled = njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No folder can be written: compile in every process.
        compiled = njit(**_OPTIONS)(function)
    _kernels.append(compiled)
    return cast(F, compiled)


def helper(function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: F) -> F:
    """Compile a short helper into each of its callers."""
    return cast(F, njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


def shared(function: F) -> F:
    """Inline a function into kernels, and leave it plain Python for other callers."""
    return cast(F, register_jitable(forceinline=True, **_OPTIONS)(function))


def callback(function: Callable[..., None], signature: Any, calls: Callable[..., Any]) -> int:
    """Compile a function that kernels call by its address. It `calls` one from another folder."""
    shared(calls)
    options = _OPTIONS | {"no_cfunc_wrapper": False}
    try:
        source = Path(calls.__code__.co_filename).read_bytes()
        function.__qualname__ += f"_{hashlib.sha256(_SOURCES + source).hexdigest()[:8]}"
        return int(cfunc(signature, cache=True, **options)(function).address)
    except (OSError, RuntimeError):  # There is no source to key a cache by, or no folder for one.
        return int(cfunc(signature, **options)(function).address)


class _Announcer(event.Listener):  # type: ignore[misc]
    """Explains the wait, once, when a kernel is not in the cache. It hears of everyone's code."""

    announced = False

    def on_start(self, compiling: Any) -> None:
        if not self.announced and compiling.data.get("dispatcher") in _kernels:
            self.announced = True
            message = "bayesift: compiling for this processor. It takes some seconds, this once."
            print(message, file=sys.stderr, flush=True)

    def on_end(self, compiling: Any) -> None:
        pass


_announcer = _Announcer()
event.register("numba:compile", _announcer)
