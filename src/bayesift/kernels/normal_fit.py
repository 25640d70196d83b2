"""How well a normal posterior suits each row, from the variance v that it gives the row's η."""

from typing import NamedTuple

from bayesift.arrays import Floats, Ints
from bayesift.kernels.derivatives import BLOCK, call_family
from bayesift.kernels.elementary import exp
from bayesift.kernels.expansion import Observations, dot, times, triangle
from bayesift.kernels.jit import helper, inlined, kernel
from bayesift.kernels.lanes import (
    LANES,
    Lanes,
    Strip,
    absolute,
    any_lane,
    maximum,
    minimum,
    scratch,
    spread,
    sqrt,
    strip,
    strip_from,
    total,
    where,
)
from bayesift.kernels.profile import INFORMATION, maximise, read_block

ALL, FIRM, LOOSE, QUADRATIC = range(4)
"""Parts of the information: a row counts 1, 1 / (1 + v²), v, and 1 if v is small or else 0."""


class Normals(NamedTuple):
    """Each is N(beta, root root') on some rows of X."""

    models: Ints  # (normals, K)
    beta: Floats  # (normals, K)
    root: Floats  # (normals, K, K), upper triangular


class ByRow(NamedTuple):
    """Memory for one normal at a time."""

    eta: Floats  # with the offset
    variance: Floats
    score: Floats  # these two are without the row's weight
    information: Floats
    share: Floats  # whatever a kernel needs to keep for each row
    block: Floats  # η, and the family's three results
    sums: Floats


def row_memory(rows: int, size: int) -> ByRow:
    """For so many padded rows, and coefficients."""
    eta, variance, score, information, share = scratch(5, rows // LANES).reshape(5, rows)
    block, sums = scratch(4 * BLOCK), scratch(BLOCK + triangle(size))
    return ByRow(eta, variance, score, information, share, block, sums)


@inlined
def family_at(data: Observations, start: int, eta: Strip, block: Floats) -> Strip:
    """The log likelihoods, scores and informations of one block of rows, end to end.

    Those of a profile are as it was last maximised.
    """
    if data.profile.maximise:
        read_block(data.profile, start, INFORMATION, strip_from(block, BLOCK))
        return strip_from(block, BLOCK)
    y, trials = strip_from(data.y, start), strip_from(data.trials, start)
    call_family(data.family, y, trials, eta, data.log_dispersion, strip_from(block, BLOCK))
    return strip_from(block, BLOCK)


@helper
def spread_of_eta(X: Floats, data: Observations, normals: Normals, m: int, rows: ByRow) -> Lanes:
    """Fill in each row's η and v. Return the largest v in each lane."""
    model, beta, root = normals.models[m], normals.beta[m], normals.root[m]
    height, largest = X.shape[1] // LANES, spread(0.0)
    for i in range(0, height, 2):
        eta, variance = strip_from(rows.eta, i), strip_from(rows.variance, i)
        for j in range(2):
            eta[j], variance[j] = strip(data.offset)[i + j], 0.0
        for a in range(len(model)):
            left = right = spread(0.0)
            for b in range(a + 1):
                x = strip_from(X, model[b] * height + i)
                left += root[b, a] * x[0]
                right += root[b, a] * x[1]
            x = strip_from(X, model[a] * height + i)
            eta[0] += beta[a] * x[0]
            eta[1] += beta[a] * x[1]
            variance[0] += left * left
            variance[1] += right * right
        largest = maximum(largest, maximum(variance[0], variance[1]))
    return largest


@helper
def derivatives_at_mode(data: Observations, rows: ByRow) -> None:
    if data.profile.maximise:
        maximise(data.profile, rows.eta)
    for start in range(0, len(rows.eta) // LANES, BLOCK):
        values = family_at(data, start, strip_from(rows.eta, start), rows.block)
        for v in range(BLOCK):
            strip(rows.score)[start + v] = values[BLOCK + v]
            strip(rows.information)[start + v] = values[2 * BLOCK + v]


@helper
def _gram(X: Floats, model: Ints, rows: ByRow, out: Floats) -> None:
    """Σ share · x x'."""
    height, sums = X.shape[1] // LANES, strip(rows.sums)
    for i in range(triangle(len(model))):
        sums[i] = 0.0
    for start in range(0, height, BLOCK):
        for a in range(len(model)):
            own = times(strip_from(rows.share, start), strip_from(X, model[a] * height + start))
            for b in range(a + 1):
                sums[triangle(a) + b] += dot(own, strip_from(X, model[b] * height + start))
    for a in range(len(model)):
        for b in range(a + 1):
            out[a, b] = out[b, a] = total(sums[triangle(a) + b])


@helper
def _family_away(data: Observations, start: int, z: float, rows: ByRow) -> Strip:
    """At z sds from the mode."""
    eta = strip(rows.block)
    for v in range(BLOCK):
        eta[v] = strip(rows.eta)[start + v] + z * sqrt(strip(rows.variance)[start + v])
    return family_at(data, start, eta, rows.block)


@helper
def _change_in_information(data: Observations, start: int, rows: ByRow) -> None:
    """Each row's, on average, at one sd to either side. It goes into `share`."""
    change, weights = strip_from(rows.share, start), strip_from(data.weights, start)
    for v in range(BLOCK):
        change[v] = 0.0
    for z in -1.0, 1.0:
        values = _family_away(data, start, z, rows)
        for v in range(BLOCK):
            gap = absolute(values[2 * BLOCK + v] - strip(rows.information)[start + v])
            change[v] += weights[v] * minimum(gap, 1e30) / 2


@helper
def _shortfall(data: Observations, start: int, rows: ByRow) -> float:
    """How far below their parabolas the log likelihoods of the rows with v > 1 fall, in the tails.

    A gap at z sds counts exp(−z² / 4) times, as it does in the root mean square under the normal.
    """
    variance, weights = strip_from(rows.variance, start), strip_from(data.weights, start)
    widest = result = spread(0.0)
    for v in range(BLOCK):
        widest = maximum(widest, variance[v])
    if not any_lane(widest > 1):
        return 0.0
    at_mode, values = strip(rows.sums), _family_away(data, start, 0.0, rows)
    for v in range(BLOCK):
        at_mode[v] = values[v]
    for z in -10.0, -5.0, -2.5, 2.5, 5.0, 10.0:
        values, rarity = _family_away(data, start, z, rows), exp(spread(-z * z / 4))
        for v in range(BLOCK):
            step = z * sqrt(variance[v])
            slope = strip(rows.score)[start + v] - strip(rows.information)[start + v] * step / 2
            gap = maximum(minimum(at_mode[v] + slope * step - values[v], 1e30), 0.0)
            result += rarity * weights[v] * gap * minimum(maximum(variance[v] - 1, 0.0), 1.0)
    return float(total(result))


@kernel
def misfit(
    X: Floats,
    data: Observations,
    normals: Normals,
    small: float,
    rows: ByRow,
    change: Floats,
    shortfall: Floats,
) -> None:
    """For each normal: the change in the information matrix over one sd, and the shortfall.

    Both must be zeros, and stay so where no v exceeds `small`.
    """
    for m in range(len(normals.models)):
        if any_lane(spread_of_eta(X, data, normals, m, rows) > small):
            derivatives_at_mode(data, rows)
            for start in range(0, X.shape[1] // LANES, BLOCK):
                _change_in_information(data, start, rows)
                shortfall[m] += _shortfall(data, start, rows)
            _gram(X, normals.models[m], rows, change[m])


@kernel
def information_parts(
    X: Floats, data: Observations, normals: Normals, small: float, rows: ByRow, out: Floats
) -> None:
    """`out` is (normals, 4, K, K): ALL ... QUADRATIC."""
    for m in range(len(normals.models)):
        spread_of_eta(X, data, normals, m, rows)
        derivatives_at_mode(data, rows)
        for part in range(4):
            for i in range(X.shape[1] // LANES):
                share, v = (
                    strip(data.weights)[i] * strip(rows.information)[i],
                    strip(rows.variance)[i],
                )
                if part == FIRM:
                    share /= 1 + v * v
                elif part == LOOSE:
                    share *= v
                elif part == QUADRATIC:
                    share = where(v > small, 0.0, share)
                strip(rows.share)[i] = share
            _gram(X, normals.models[m], rows, out[m, part])
