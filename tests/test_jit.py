"""The notice about compiling is for our kernels, and leaves other Numba code alone."""

import numba
import numpy as np
import pytest
from numba.experimental import jitclass

from bayesift.kernels import jit


@pytest.fixture(autouse=True)
def unannounced(monkeypatch):
    monkeypatch.setattr(jit._announcer, "announced", False)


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
