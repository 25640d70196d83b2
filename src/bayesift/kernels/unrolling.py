"""Straight machine code from plain Python, for arithmetic on strips whose indices are constants.

The function runs once, while a kernel is compiled, on values that write down each operation. LLVM
would take minutes to unroll the same loops.
"""

from collections.abc import Callable
from functools import partialmethod
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesift.kernels.lanes import LANES


class _Value:
    def __init__(self, builder: Any, vector: Any) -> None:
        self.builder, self.vector = builder, vector

    def _apply(self, name: str, other: "_Value | float", reflected: bool = False) -> "_Value":
        second = other.vector if isinstance(other, _Value) else self.vector.type(float(other))
        operands = (second, self.vector) if reflected else (self.vector, second)
        return _Value(self.builder, getattr(self.builder, name)(*operands, flags=["contract"]))

    __add__ = partialmethod(_apply, "fadd")
    __sub__ = partialmethod(_apply, "fsub")
    __mul__ = partialmethod(_apply, "fmul")
    __truediv__ = partialmethod(_apply, "fdiv")
    __rsub__ = partialmethod(_apply, "fsub", reflected=True)
    __rtruediv__ = partialmethod(_apply, "fdiv", reflected=True)


class _Strip:
    """Some of the lanes of a strip. `strip[i:]` starts later."""

    def __init__(self, builder: Any, start: Any, kind: Any) -> None:
        self.builder, self.start, self.kind = builder, start, kind
        self.known: dict[int, _Value] = {}  # No two strips overlap, so nothing is read twice.

    def _address(self, i: int) -> Any:
        return self.builder.gep(self.start, [cgutils.intp_t(i * LANES)])

    def __getitem__(self, i: int | slice) -> "_Value | _Strip":
        if isinstance(i, slice):
            return _Strip(self.builder, self._address(i.start), self.kind)
        if i not in self.known:
            place = self.builder.bitcast(self._address(i), self.kind.as_pointer())
            self.known[i] = _Value(self.builder, self.builder.load(place, align=8))
        return self.known[i]

    def __setitem__(self, i: int, value: _Value) -> None:
        place = self.builder.bitcast(self._address(i), self.kind.as_pointer())
        self.builder.store(value.vector, place, align=8)
        self.known[i] = value


def unrolled(function: Callable[..., None]) -> Any:
    """Let kernels call a function of strips.

    It takes one register's worth of lanes at a time, so that more of its values stay in registers.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, _, features = context.codegen().magic_tuple()
        kind = ir.VectorType(ir.DoubleType(), 8 if "+avx512f" in features else 4)
        strips = cgutils.unpack_tuple(builder, *args)
        with cgutils.for_range(builder, cgutils.intp_t(LANES // kind.count)) as loop:
            first = builder.mul(loop.index, cgutils.intp_t(kind.count))
            function(*(_Strip(builder, builder.gep(strip, [first]), kind) for strip in strips))
        return context.get_dummy_value()

    return intrinsic(lambda _, *args: (types.none(types.StarArgTuple.from_types(args)), generate))
