"""A Numba type for LANES floats that move through the processor's vector units together.

With it a kernel reads like scalar code and is vectorised by construction, on any processor.
`strip(array)` views contiguous float64 memory as a sequence of `Lanes`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from bayesift.arrays import Floats
from bayesift.kernels.jit import inlined

LANES = 16
PANEL_BITS = 4
"""A table splits each octave of its argument into 2**PANEL_BITS panels."""
PANEL_TERMS = 8
"""Coefficients of the polynomial on one panel."""

Lanes = Any
Strip = Any

_DOUBLE, _INT32, _INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_FLOATS, _INTS = ir.VectorType(_DOUBLE, LANES), ir.VectorType(_INT64, LANES)


def _declare(name: str, machine_type: Any) -> Any:
    kind = type(name, (types.Type,), {"__module__": __name__})
    globals()[name] = kind  # The disk cache pickles types by name.
    register_model(kind)(lambda manager, t: models.PrimitiveModel(manager, t, machine_type))
    return kind(name)


_lanes = _declare("LanesType", _FLOATS)
_mask = _declare("MaskType", ir.VectorType(ir.IntType(1), LANES))
STRIP = _declare("StripType", _DOUBLE.as_pointer())


def scratch(*shape: int) -> Floats:
    """Zeros of shape (*shape, LANES) that start on a cache line."""
    size = math.prod(shape) * LANES
    memory = np.zeros(size + 8)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + size].reshape(*shape, LANES)


def whole_lanes(size: int) -> int:
    """How many `Lanes` hold `size` numbers."""
    return -(-size // LANES)


def padded(*shape: int) -> Floats:
    """Zeros whose rows fill whole lanes."""
    zeros = scratch(*shape[:-1], whole_lanes(shape[-1]))
    return zeros.reshape(*shape[:-1], math.prod(zeros.shape[-2:]))


def _indices(values: Any) -> Any:
    values = list(values)
    return ir.Constant(ir.VectorType(_INT32, len(values)), values)


def _broadcast(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(ir.Constant(_FLOATS, None), number, _INT32(0))
    return builder.shuffle_vector(first, first, _indices([0] * LANES))


def _llvm(builder: Any, name: str, *args: Any) -> Any:
    signature = ir.FunctionType(_FLOATS, [_FLOATS] * len(args))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, args)


def _operator(function: Any, result: Any, emit: Callable[..., Any]) -> None:
    """Teach Numba `function(a, b)` for lanes, with a number on either side."""

    def typer(a: Any, b: Any) -> Any:
        fits = all(kind == _lanes or isinstance(kind, types.Number) for kind in (a, b))
        return result if fits and _lanes in (a, b) else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair) for pair in pairs))

    type_callable(function)(lambda _: typer)
    for kinds in (_lanes, _lanes), (_lanes, types.Number), (types.Number, _lanes):
        lower_builtin(function, *kinds)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


def _comparison(symbol: str, choose: bool = False) -> Callable[..., Any]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        holds = builder.fcmp_ordered(symbol, a, b)
        return builder.select(holds, a, b) if choose else holds

    return emit


for _name, _instruction in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
    _operator(getattr(operator, _name), _lanes, _arithmetic(_instruction))
    _operator(getattr(operator, f"i{_name}"), _lanes, _arithmetic(_instruction))
_operator(operator.gt, _mask, _comparison(">"))
_operator(operator.lt, _mask, _comparison("<"))


def _primitive(result: Any, emit: Callable[..., Any], *kinds: Any) -> Any:
    """A function for kernels that is just the instructions of `emit(builder, *arguments)`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = []
        for value, given, wanted in zip(args, signature.args, kinds, strict=True):
            if wanted == _lanes:
                value = _broadcast(context, builder, value, given)
            elif isinstance(given, types.Array):
                value = context.make_array(given)(context, builder, value).data
            else:
                value = context.cast(builder, value, given, wanted)
            values.append(value)
        return emit(builder, *values)

    typers = {
        1: lambda _, a: (result(a), generate),
        2: lambda _, a, b: (result(a, b), generate),
        3: lambda _, a, b, c: (result(a, b, c), generate),
    }
    return intrinsic(typers[len(kinds)])


def _address(builder: Any, start: Any, index: Any, kind: Any = _FLOATS) -> Any:
    place = builder.gep(start, [builder.mul(index, _INT64(kind.count))])
    return builder.bitcast(place, kind.as_pointer())


type_callable(operator.getitem)(lambda _: lambda a, i: _lanes if a == STRIP else None)
type_callable(operator.setitem)(lambda _: lambda a, i, v: types.none if a == STRIP else None)


@lower_builtin(operator.getitem, STRIP, types.Integer)  # type: ignore[untyped-decorator]
def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(_address(builder, *args), align=8)


@lower_builtin(operator.setitem, STRIP, types.Integer, types.Any)  # type: ignore[untyped-decorator]
def _store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = _broadcast(context, builder, args[2], signature.args[2])
    builder.store(value, _address(builder, *args[:2]), align=8)
    return context.get_dummy_value()


def _total(builder: Any, value: Any) -> Any:
    while (half := value.type.count // 2) > 0:
        halves = (_indices(range(start, start + half)) for start in (0, half))
        value = builder.fadd(*(builder.shuffle_vector(value, value, part) for part in halves))
    return builder.extract_element(value, _INT32(0))


def _any(builder: Any, mask: Any) -> Any:
    bits = builder.bitcast(mask, ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _interpolate(builder: Any, table: Any, offset: Any, z: Any) -> Any:
    """The leading bits of z pick each lane's panel, and the rest place it there, in [-½, ½)."""
    bits, one = builder.bitcast(z, _INTS), _INTS(0x3FF << 52)
    panel = builder.ashr(builder.sub(bits, one), _INTS(52 - PANEL_BITS))
    start = builder.sext(builder.fptosi(offset, ir.VectorType(_INT32, LANES)), _INTS)
    panel = builder.add(panel, start)
    fraction = builder.and_(builder.shl(bits, _INTS(PANEL_BITS)), _INTS((1 << 52) - 1))
    place = builder.fsub(builder.bitcast(builder.or_(fraction, one), _FLOATS), _FLOATS(1.5))

    # One load for each lane and a transpose: several times faster than gather instructions.
    size, row = PANEL_TERMS, ir.VectorType(_DOUBLE, PANEL_TERMS)
    results = []
    for first in range(0, LANES, size):
        panels = (builder.extract_element(panel, _INT32(first + i)) for i in range(size))
        rows = [builder.load(_address(builder, table, index, row), align=8) for index in panels]
        for bit in 1, 2, 4:
            low = _indices(size + j - bit if j & bit else j for j in range(size))
            high = _indices(size + j if j & bit else j + bit for j in range(size))
            rows = [
                builder.shuffle_vector(rows[i & ~bit], rows[i | bit], high if i & bit else low)
                for i in range(size)
            ]
        x = builder.shuffle_vector(place, place, _indices(range(first, first + size)))
        value = rows.pop()
        for coefficient in reversed(rows):
            product = builder.fmul(value, x, flags=["contract"])
            value = builder.fadd(product, coefficient, flags=["contract"])
        results.append(value)
    while len(results) > 1:
        both = _indices(range(2 * results[0].type.count))
        pairs = zip(results[::2], results[1::2], strict=True)
        results = [builder.shuffle_vector(a, b, both) for a, b in pairs]
    return results[0]


def _on_bits(emit: Callable[..., Any]) -> Any:
    return _primitive(_lanes, lambda b, x: b.bitcast(emit(b, b.bitcast(x, _INTS)), _FLOATS), _lanes)


def temporary(size: int) -> Any:
    """A function that gives a kernel a strip on its stack, or in registers if it fits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():  # Numba's `alloca_once` would fill it with zeros.
            memory = builder.alloca(ir.ArrayType(_FLOATS, size))
        return builder.bitcast(memory, _DOUBLE.as_pointer())

    return intrinsic(lambda _: (STRIP(), generate))


strip = _primitive(STRIP, lambda b, start: start, types.Array)
strip_from = _primitive(
    STRIP, lambda b, s, i: b.bitcast(_address(b, s, i), s.type), STRIP, types.int64
)
"""strip_from(s, i)[j] is s[i + j]; s may be an array."""
number = _primitive(types.float64, lambda b, s, i: b.load(b.gep(s, [i])), STRIP, types.int64)
"""number(s, i) is lane i of s[0], and runs on into s[1]."""
spread = _primitive(_lanes, lambda b, x: x, _lanes)
lane = _primitive(types.float64, lambda b, x, i: b.extract_element(x, i), _lanes, types.int64)
total = _primitive(types.float64, _total, _lanes)
any_lane = _primitive(types.boolean, _any, _mask)
where = _primitive(_lanes, lambda b, *args: b.select(*args), _mask, _lanes, _lanes)
maximum = _primitive(_lanes, _comparison(">", choose=True), _lanes, _lanes)
minimum = _primitive(_lanes, _comparison("<", choose=True), _lanes, _lanes)
"""maximum and minimum give their second argument where the first is NaN."""
sqrt = _primitive(_lanes, lambda b, x: _llvm(b, "sqrt", x), _lanes)
absolute = _primitive(_lanes, lambda b, x: _llvm(b, "fabs", x), _lanes)
floor = _primitive(_lanes, lambda b, x: _llvm(b, "floor", x), _lanes)
into_exponent = _on_bits(lambda b, bits: b.shl(bits, _INTS(52)))
"""Move the lowest bits into the exponent field: 2**52 + 1023 + k becomes 2**k."""
out_of_exponent = _on_bits(lambda b, bits: b.or_(b.lshr(bits, _INTS(52)), _INTS(0x433 << 52)))
"""The inverse: a number in [2**k, 2**(k + 1)) becomes 2**52 + 1023 + k."""
interpolate = _primitive(_lanes, _interpolate, STRIP, _lanes, _lanes)
"""interpolate(table, offset, z): a piecewise polynomial whose panel for z = 1 is row `offset`."""


@inlined
def row(array: Floats, i: int) -> Strip:
    """strip(array[i]) for an array of shape (rows, n, LANES), without the cost of a view."""
    return strip_from(array, i * array.shape[1])
