"""Likelihoods whose rows share nuisance parameters, such as a baseline hazard or cut-points.

Those are maximised out. What is left is a function of all rows' η at once, and its information is
diag(d) − B'B. A family gives two compiled functions, which kernels call by address:

    maximise(places, table, state, eta, out) fills `out`, and leaves in `state` what B depends on
    reduce(places, table, state, x, out) sets out[0] = B x
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numba.types import Tuple, float64, int64, void, voidptr

from bayesift.arrays import Floats, Ints
from bayesift.kernels.derivatives import BLOCK, BLOCK_ROWS, in_blocks
from bayesift.kernels.jit import callback, helper, inlined, kernel
from bayesift.kernels.lanes import LANES, Strip, scratch, strip, strip_from

LOG_LIKELIHOOD, SCORE, INFORMATION, DIAGONAL, ETA = range(5)
"""By row, with the weights in them. The first row has the whole log likelihood. INFORMATION is d,
and DIAGONAL is near that of the information itself."""


class Profile(NamedTuple):
    """One thread's. The rows of `places`, `table` and `state` are the family's own."""

    maximise: int  # an address, or 0 for a likelihood that is a sum over rows
    reduce: int
    places: Ints
    table: Floats
    state: Floats
    by_row: Floats  # (5, padded rows)
    reduced: Floats  # (K, padded height of B)
    active: Ints  # (K,)


_NONE = np.zeros((0, 0))
NO_PROFILE = Profile(
    0, 0, _NONE.astype(np.int64), _NONE, _NONE, _NONE, _NONE, np.zeros(0, np.int64)
)


class Structure(NamedTuple):
    """What a family has worked out from the outcome."""

    maximise: Callable[..., None]  # these two are compiled on first use
    reduce: Callable[..., None]
    places: Ints
    table: Floats
    state_height: int
    rows: int
    height: int  # of B

    def profile(self, size: int) -> Profile:
        """With fresh memory, for models of up to that many coefficients."""
        state = scratch(self.state_height, self.places.shape[1] // LANES)
        return Profile(
            _address(self.maximise),
            _address(self.reduce),
            self.places,
            self.table,
            state.reshape(self.state_height, -1),
            in_blocks(np.zeros((5, self.rows))),
            in_blocks(np.zeros((size, self.height))),
            np.zeros(size, np.int64),
        )


def side_by_side(arrays: list[Any], width: int, dtype: type) -> Any:
    """As the rows of one array, with zeros up to whole lanes, of which one is spare."""
    stacked: Any = np.zeros((len(arrays), (width // LANES + 2) * LANES), dtype)
    for row, values in zip(stacked, arrays, strict=True):
        row[: len(values)] = values
    return stacked


@cache
def _address(function: Callable[..., None]) -> int:
    def on_pointer(pointer: Any) -> None:
        places, table, state, source, out = _arguments_at(pointer)
        function(places, table, state, source, out)

    return callback(on_pointer, void(voidptr), calls=function)


@intrinsic  # type: ignore[untyped-decorator]
def _arguments_at(_: Any, pointer: Any) -> Any:
    """They travel as one tuple, since a C function cannot take arrays."""
    matrix = float64[:, ::1]
    kind = Tuple([int64[:, ::1], matrix, matrix, float64[::1], matrix])

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.bitcast(args[0], context.get_value_type(kind).as_pointer()))

    return kind(voidptr), generate


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, address: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = cgutils.alloca_once_value(builder, args[1])
        function = ir.FunctionType(ir.VoidType(), [pointer.type])
        builder.call(builder.inttoptr(args[0], function.as_pointer()), [pointer])

    return void(int64, arguments), generate


@inlined
def maximise(profile: Profile, eta: Floats) -> None:
    _call(profile.maximise, (profile.places, profile.table, profile.state, eta, profile.by_row))


@inlined
def reduce(profile: Profile, x: Floats, a: int) -> None:
    """Into row a of `reduced`, at the η of the last `maximise`."""
    out = profile.reduced[a : a + 1]
    _call(profile.reduce, (profile.places, profile.table, profile.state, x, out))


@helper
def maximise_at(profile: Profile, X: Floats, offset: Floats, model: Ints, beta: Floats) -> None:
    eta, height = strip(profile.by_row[ETA]), X.shape[1] // LANES
    for start in range(0, height, 2):
        left, right = strip(offset)[start], strip(offset)[start + 1]
        for a in range(len(model)):
            x = strip_from(X, model[a] * height + start)
            left += beta[a] * x[0]
            right += beta[a] * x[1]
        eta[start], eta[start + 1] = left, right
    maximise(profile, profile.by_row[ETA])


@inlined
def read_block(profile: Profile, start: int, information: int, values: Strip) -> None:
    """As a family's `Derivatives` would fill them. `information` names the third part."""
    height = profile.by_row.shape[1] // LANES
    for v in range(BLOCK):
        values[v] = strip(profile.by_row)[start + v]
        values[BLOCK + v] = strip(profile.by_row)[SCORE * height + start + v]
        values[2 * BLOCK + v] = strip(profile.by_row)[information * height + start + v]


@kernel
def _evaluate(profile: Profile, etas: Floats, out: Floats, X: Floats) -> None:
    for m in range(len(etas)):
        maximise(profile, etas[m])
        for part in range(DIAGONAL):
            for i in range(etas.shape[1]):
                out[part, m, i] = profile.by_row[part, i]
    for a in range(len(X)):
        reduce(profile, X[a], a)


def evaluate(structure: Structure, eta: Floats, X: Floats = _NONE) -> tuple[Floats, Profile]:
    """The first three parts by row, for η of any shape. The profile has B X' at the last η."""
    etas, profile = in_blocks(eta.reshape(-1, structure.rows)), structure.profile(len(X))
    out = np.empty((DIAGONAL, len(etas), -(-structure.rows // BLOCK_ROWS) * BLOCK_ROWS))
    _evaluate(profile, etas, out, in_blocks(X))
    return out[:, :, : structure.rows].reshape(DIAGONAL, *eta.shape), profile
