"""How kernels are compiled and cached."""

import gc
import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numba.core.caching import FunctionCache, NullCache
from numba.core.ccallback import CFunc
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.sigutils import normalize_signature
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


class _HelperLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Code that is only linked into kernels, and optimised there.

    Numba would also optimise each helper by itself, with all that it calls, and make machine code
    for it that never runs.
    """

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _HelperCompiler(Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _HelperLibrary(target.codegen(), "helper"), *rest)


class _KernelCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        """Numba makes so many objects that collecting garbage would take a seventh of its time."""
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


_HELPER_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": _HelperCompiler}


def kernel(function: F) -> F:
    """Compile a function that Python calls, and keep the machine code on disk."""
    cached = _cache_for(function)
    compiled = njit(pipeline_class=_KernelCompiler, **_OPTIONS)(function)
    compiled._cache = cached
    return cast(F, compiled)


def helper(function: F) -> F:
    """Compile a function that only kernels call. Numba would pass on the caller's `forceinline`."""
    return cast(F, njit(forceinline=False, **_HELPER_OPTIONS)(function))


def inlined(function: F) -> F:
    """Compile a short helper into each of its callers."""
    return cast(F, njit(forceinline=True, **_HELPER_OPTIONS)(function))


def shared(function: F) -> F:
    """Inline a function into kernels, and leave it plain Python for other callers."""
    return cast(F, register_jitable(forceinline=True, **_HELPER_OPTIONS)(function))


def callback(function: Callable[..., None], signature: Any, calls: Callable[..., Any]) -> int:
    """Compile a function that kernels call by its address. It `calls` one from another folder."""
    shared(calls)
    options = _OPTIONS | {"no_cfunc_wrapper": False}
    function.__qualname__ += f"_{calls.__name__}"
    # Its name and file must settle what it computes, which they do not for a closure.
    cached = _NoCache() if calls.__closure__ else _cache_for(function, calls.__code__.co_filename)
    compiled: Any = CFunc(function, normalize_signature(signature), locals={}, options=options)
    compiled._cache = cached
    compiled.compile()
    return int(compiled.address)


def _cache_for(function: Callable[..., Any], *other_files: str) -> Any:
    # Numba watches only the function's own file, and would miss a change to a helper.
    try:
        sources = _SOURCES + b"".join(Path(file).read_bytes() for file in other_files)
        function.__qualname__ += f"_{hashlib.sha256(sources).hexdigest()[:8]}"
        return _Cache(function)
    except (OSError, RuntimeError):  # There is no source to key a cache by, or no folder for one.
        return _NoCache()


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, for which a damaged file or a full disk means only a compilation."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Numba adds a pickle of the closure, which differs from process to process."""
        return signature, codegen.magic_tuple()

    def load_overload(self, signature: Any, context: Any) -> Any:
        with self._emptied_on_failure():
            if found := super().load_overload(signature, context):
                return found
        _explain_the_wait()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with self._emptied_on_failure():
            super().save_overload(signature, compiled)

    @contextmanager
    def _emptied_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception:  # A damaged pickle can raise anything.
            with suppress(OSError):
                self.flush()


class _NoCache(NullCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> None:
        _explain_the_wait()


@cache
def _explain_the_wait() -> None:
    message = "bayesift: compiling for this processor. It takes some seconds, this once."
    print(message, file=sys.stderr, flush=True)
