"""Jumps, each of which exchanges one set of terms for another."""

from typing import NamedTuple

from bayesift.arrays import Bools, Floats, Ints
from bayesift.kernels.jit import inlined


class Jumps(NamedTuple):
    terms: Ints  # (jumps, most terms): those of both sets, and then -1s
    sides: Bools  # likewise: which set each is in
    rate: float


@inlined
def _suits(jumps: Jumps, row: int, included: Floats) -> bool:
    """Does the model hold all of one set, and none of the other?"""
    first = (included[jumps.terms[row, 0]] > 0.5) == jumps.sides[row, 0]
    for i in range(1, jumps.terms.shape[1]):
        if jumps.terms[row, i] < 0:
            break
        if ((included[jumps.terms[row, i]] > 0.5) == jumps.sides[row, i]) != first:
            return False
    return True


@inlined
def count_suited(jumps: Jumps, included: Floats) -> int:
    count = 0
    for row in range(len(jumps.terms)):
        count += _suits(jumps, row, included)
    return count


@inlined
def suited(jumps: Jumps, included: Floats, before: int) -> int:
    """The row of the jump that suits the model, after so many others that do."""
    for row in range(len(jumps.terms)):
        before -= _suits(jumps, row, included)
        if before < 0:
            return row
    return -1


@inlined
def toggle(jumps: Jumps, row: int, included: Floats) -> None:
    for i in range(jumps.terms.shape[1]):
        t = jumps.terms[row, i]
        if t >= 0:
            included[t] = 1 - included[t]
