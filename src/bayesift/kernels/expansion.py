"""The quadratic expansion of a log likelihood that is a function of the rows' η = X β.

An expansion of K coefficients is one flat array: the value, then β, the score, and the lower
triangle of the information by rows. Lanes run over the rows of the data.
"""

from typing import NamedTuple

from bayesift.arrays import Floats, Ints
from bayesift.kernels.derivatives import BLOCK, call_family
from bayesift.kernels.jit import helper, inlined, shared
from bayesift.kernels.lanes import (
    LANES,
    Lanes,
    Strip,
    any_lane,
    spread,
    strip,
    strip_from,
    total,
)
from bayesift.kernels.profile import INFORMATION, SCORE, Profile, maximise_at, reduce

VALUE, BETA = 0, 1


class Observations(NamedTuple):
    """The arrays are padded with zeros to whole blocks."""

    family: int  # the address of its `Derivatives`
    log_dispersion: float
    y: Floats
    trials: Floats
    weights: Floats
    offset: Floats
    profile: Profile  # takes the place of the family, unless the likelihood is a sum over rows


@shared
def triangle(size: int) -> int:
    """Where row `size` of a lower triangle starts, and so the length of the rows before it."""
    return size * (size + 1) >> 1


@shared
def expansion_length(size: int) -> int:
    return BETA + 2 * size + triangle(size)


@inlined
def times(a: Strip, b: Strip) -> tuple[Lanes, ...]:
    """As a tuple, a block stays in the processor's registers."""
    first = a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]
    return first + (a[4] * b[4], a[5] * b[5], a[6] * b[6], a[7] * b[7])  # noqa: RUF005


@inlined
def dot(a: Strip, b: Strip) -> Lanes:
    even = a[0] * b[0] + a[2] * b[2] + a[4] * b[4] + a[6] * b[6]
    return even + (a[1] * b[1] + a[3] * b[3] + a[5] * b[5] + a[7] * b[7])


@helper
def _expand_profile(X: Floats, data: Observations, model: Ints, out: Floats, sums: Strip) -> None:
    """Blocks of zeros are passed over: a stacked column has one class's rows alone."""
    profile, size, height = data.profile, len(model), X.shape[1] // LANES
    maximise_at(profile, X, data.offset, model, out[BETA:])
    out[VALUE], active = profile.by_row[0, 0], profile.active
    for start in range(0, height, BLOCK):
        scores = strip_from(profile.by_row, SCORE * height + start)
        information, count = strip_from(profile.by_row, INFORMATION * height + start), 0
        for a in range(size):
            x = strip_from(X, model[a] * height + start)
            if any_lane(dot(x, x) > 0):
                active[count], count = a, count + 1
                sums[a] += dot(scores, x)
                weighted, row = times(information, x), strip_from(sums, size + triangle(a))
                for b in active[:count]:
                    row[b] += dot(weighted, strip_from(X, model[b] * height + start))
    for a in range(size):
        reduce(profile, X[model[a]], a)
    height = profile.reduced.shape[1] // LANES
    for start in range(0, height, BLOCK):
        for a in range(size):
            u = strip_from(profile.reduced, a * height + start)
            own = u[0], u[1], u[2], u[3], u[4], u[5], u[6], u[7]
            row = strip_from(sums, size + triangle(a))
            for b in range(a + 1):
                row[b] -= dot(own, strip_from(profile.reduced, b * height + start))


@helper
def expand(X: Floats, data: Observations, model: Ints, out: Floats, scratch: Floats) -> None:
    """Fill in the expansion around the β that `out` holds, in one pass over the rows.

    X is (columns, rows), and `model` lists K of them. `scratch` is 4 BLOCK + K + triangle(K) lanes.
    """
    size, sums = len(model), strip_from(scratch, 4 * BLOCK)
    for i in range(size + triangle(size)):
        sums[i] = 0.0
    if data.profile.maximise:
        _expand_profile(X, data, model, out, sums)
    else:
        _expand_rows(X, data, model, out, scratch)
    for i in range(size + triangle(size)):
        out[BETA + size + i] = total(sums[i])


@inlined
def _expand_rows(X: Floats, data: Observations, model: Ints, out: Floats, scratch: Floats) -> None:
    size, height = len(model), X.shape[1] // LANES
    eta, values = strip(scratch), strip_from(scratch, BLOCK)
    scores, information = strip_from(values, BLOCK), strip_from(values, 2 * BLOCK)
    sums, value = strip_from(values, 3 * BLOCK), spread(0.0)
    for start in range(0, height, BLOCK):
        for v in range(0, BLOCK, 2):
            left, right = strip(data.offset)[start + v], strip(data.offset)[start + v + 1]
            for a in range(size):
                x = strip_from(X, model[a] * height + start + v)
                left += out[BETA + a] * x[0]
                right += out[BETA + a] * x[1]
            eta[v], eta[v + 1] = left, right
        y, trials = strip_from(data.y, start), strip_from(data.trials, start)
        call_family(data.family, y, trials, eta, data.log_dispersion, values)
        weights = strip_from(data.weights, start)
        value += dot(weights, values)
        for v in range(BLOCK):
            scores[v] *= weights[v]
            information[v] *= weights[v]
        for a in range(size):
            x = strip_from(X, model[a] * height + start)
            sums[a] += dot(scores, x)
            weighted, row = times(information, x), strip_from(sums, size + triangle(a))
            for b in range(a + 1):
                row[b] += dot(weighted, strip_from(X, model[b] * height + start))
    out[VALUE] = total(value)
