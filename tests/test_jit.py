"""Kernels survive a bad cache, and leave other Numba code alone."""

import errno
import importlib
import sys

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile
from numba.experimental import jitclass

from bayesift.kernels import jit


@pytest.fixture(autouse=True)
def unannounced():
    jit._explain_the_wait.cache_clear()


def generated(source):
    """A function with no module, like those of sympy.lambdify."""
    names = {}
    exec(source, names)
    return names["f"]


def test_other_code_compiles_in_silence(capsys):
    @jitclass([("value", numba.float64)])
    class Box:
        def __init__(self, value):
            self.value = value

    @numba.njit
    def with_python_block(x):
        with numba.objmode(y="float64"):
            y = float(np.ptp([x, 0]))
        return y + 1

    assert Box(2.0).value == 2
    assert with_python_block(3.0) == 4
    assert numba.njit(generated("def f(x): return 2 * x"))(2.0) == 4
    assert not capsys.readouterr().err


def test_kernels_are_announced_once(capsys):
    double = jit.kernel(generated("def f(x): return 2 * x"))
    assert (double(1), double(1.5)) == (2, 3)
    assert capsys.readouterr().err.count("bayesift: compiling") == 1


@pytest.fixture
def compile_anew(tmp_path, monkeypatch):
    """Gives a kernel as a new process would find it, with its cache under `tmp_path`."""
    (tmp_path / "doubling.py").write_text("def double(x):\n    return 2 * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def compile_anew():
        sys.modules.pop("doubling", None)
        return jit.kernel(importlib.import_module("doubling").double)

    return compile_anew


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_damaged_cache_is_mended(compile_anew, tmp_path, suffix, share):
    compile_anew()(1)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    for hits in (0, 1):
        double = compile_anew()
        assert double(3) == 6
        assert double.stats.cache_hits.total() == hits


def test_a_full_disk_only_costs_the_cache(compile_anew, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", full)
    assert compile_anew()(3) == 6
