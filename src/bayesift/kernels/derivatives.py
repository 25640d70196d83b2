"""A family's log likelihood and its derivatives in η, as compiled code that kernels can call.

Kernels get it by its address, so they stay cached when a family is added, and nothing is compiled
for a family that is not used.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numba.types import CPointer, float64, int64, void

from bayesift.arrays import Floats
from bayesift.kernels.elementary import exp, exp_remainder, log, log1p
from bayesift.kernels.jit import callback, inlined, kernel
from bayesift.kernels.lanes import (
    LANES,
    STRIP,
    Lanes,
    absolute,
    any_lane,
    maximum,
    minimum,
    scratch,
    strip,
    where,
)

BLOCK = 8
"""Rows go to a family in blocks of this many lanes."""
BLOCK_ROWS = BLOCK * LANES
MANY = 1e4


class Derivatives:
    """Wraps `function(y, trials, eta, log_dispersion)`, which Numba must be able to compile.

    It returns the log likelihood, up to a constant, its derivative in η (the score), and minus its
    second derivative (the information).
    """

    def __init__(self, function: Callable[..., Any], on_lanes: bool) -> None:
        self.function, self.on_lanes = function, on_lanes

    @cached_property
    def address(self) -> int:
        function = self.function

        def over_rows(y: Any, trials: Any, eta: Any, log_dispersion: float, out: Any) -> None:
            for i in range(BLOCK_ROWS):
                values = function(y[i], trials[i], eta[i], log_dispersion)
                out[i], out[BLOCK_ROWS + i], out[2 * BLOCK_ROWS + i] = values

        def over_lanes(y: Any, trials: Any, eta: Any, log_dispersion: float, out: Any) -> None:
            for v in range(BLOCK):
                values = function(y[v], trials[v], eta[v], log_dispersion)
                out[v], out[BLOCK + v], out[2 * BLOCK + v] = values

        # To the processor, a strip is a pointer too.
        loop, rows = (over_lanes, STRIP) if self.on_lanes else (over_rows, CPointer(float64))
        return callback(loop, void(rows, rows, rows, float64, rows), calls=function)

    def __call__(self, y: Floats, trials: Floats, eta: Floats, log_dispersion: float) -> Floats:
        """The three results, stacked, for arrays that broadcast against one another."""
        shape = np.broadcast_shapes(np.shape(y), np.shape(trials), np.shape(eta))
        rows = [in_blocks(np.broadcast_to(values, shape).ravel()) for values in (y, trials, eta)]
        out = np.empty((len(rows[0]) // BLOCK_ROWS, 3, BLOCK_ROWS))
        _evaluate(self.address, rows[0], rows[1], rows[2], log_dispersion, out)
        return out.transpose(1, 0, 2).reshape(3, -1)[:, : int(np.prod(shape))].reshape(3, *shape)


by_row = partial(Derivatives, on_lanes=False)
"""For a function of plain numbers."""
by_lanes = partial(Derivatives, on_lanes=True)
"""For a function of `Lanes`, which is some times quicker."""


def in_blocks(values: Floats) -> Floats:
    """With zeros after the last axis's end, up to a whole number of blocks."""
    *shape, rows = values.shape
    blocks = -(-rows // BLOCK_ROWS)
    padded = scratch(*shape, blocks * BLOCK).reshape(*shape, blocks * BLOCK_ROWS)
    padded[..., :rows] = values
    return padded


@intrinsic  # type: ignore[untyped-decorator]
def call_family(_: Any, address: Any, y: Any, trials: Any, eta: Any, log: Any, out: Any) -> Any:
    """Run the `Derivatives` at an address on one block. The arguments are strips and a number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in args[1:]])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return void(int64, y, trials, eta, float64, out), generate


@kernel
def _evaluate(
    address: int, y: Floats, trials: Floats, eta: Floats, log_dispersion: float, out: Floats
) -> None:
    for block in range(len(out)):
        rows = slice(block * BLOCK_ROWS, None)
        own = strip(y[rows]), strip(trials[rows]), strip(eta[rows])
        call_family(address, own[0], own[1], own[2], log_dispersion, strip(out[block]))


@inlined
def logistic(successes: Lanes, failures: Lanes, log_odds: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """successes · log p + failures · log(1 − p) and its derivatives, with nothing to cancel.

    Where both counts are over MANY, the value is less that at its peak, and so keeps its digits.
    """
    small = exp(0 - absolute(log_odds))
    likelier, total = 1 / (1 + small), successes + failures
    p = where(log_odds > 0, likelier, small * likelier)
    q = where(log_odds > 0, small * likelier, likelier)
    misses = successes * maximum(0 - log_odds, 0.0) + failures * maximum(log_odds, 0.0)
    loss, many = misses + total * log1p(small), minimum(successes, failures) > MANY
    if any_lane(many):
        gap, p0, q0 = log_odds - log(successes / failures), successes / total, failures / total
        excess = q0 * exp_remainder(0 - p0 * gap) + p0 * exp_remainder(q0 * gap)
        loss = where(many, total * log1p(excess), loss)
    return 0 - loss, successes * q - failures * p, total * p * q
