"""Hamiltonian Monte Carlo (Neal 2011) on a generalised linear model, from its posterior mode.

With β = mode + root z, the log posterior is linear'z − ½ z' precision z, plus the log likelihoods
of the loose rows less their tangents. A row is loose if its η is too uncertain for a parabola.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.kernels.derivatives import BLOCK, BLOCK_ROWS
from bayesift.kernels.expansion import Observations, dot
from bayesift.kernels.jit import helper, kernel
from bayesift.kernels.lanes import LANES, spread, strip, strip_from, total
from bayesift.kernels.normal_fit import (
    ByRow,
    Normals,
    derivatives_at_mode,
    family_at,
    spread_of_eta,
)
from bayesift.kernels.profile import maximise_at

_POSITION, _GRADIENT, _PROPOSAL, _NEW_GRADIENT = range(4)
_ACCEPTANCE = 0.85
_LEAST_STEP = 0.01
_GRID = 2.0**-10  # of z. On it, rounding errors die out, so the order of the rows sways no draw.
_GOLDEN = (math.sqrt(5) - 1) / 2


class Targets(NamedTuple):
    root: Floats  # (targets, K, K), upper triangular
    precision: Floats  # (targets, K, K)
    linear: Floats  # (targets, K); it is overwritten
    small: float  # the variance of η up to which `precision` holds a row


class Chains(NamedTuple):
    """Target m has the transitions edges[m]:edges[m + 1], of which the first tune the step."""

    edges: Ints
    warm_up: Ints  # (targets,)
    uniforms: Floats  # (transitions, 3)
    z: Floats  # (transitions, K): standard normal momenta, which give way to the draws


class LooseRows(NamedTuple):
    """A profile likelihood needs all its rows, in their order."""

    most: int  # that are meant to be kept; there is room for twice as many, or for all
    places: Ints  # 0 to K − 1
    U: Floats  # (K, rows): root' x
    data: Observations  # the offset is η at the mode
    state: Floats  # (4, K): _POSITION ... _NEW_GRADIENT


@helper
def _choose_rows(data: Observations, small: float, most: int, rows: ByRow) -> None:
    """Set `share` to the chance that each row is kept: 1 for all loose rows, unless they are many.

    Then it is by leverage, so that a rare cell keeps its rows; and by variance, for a far-out row.
    """
    count, leverage, variance = 0, 1e-300, 0.0
    for i in range(len(rows.eta)):
        rows.share[i] = 0.0
        if rows.variance[i] > small and data.weights[i] > 0:
            rows.share[i] = data.weights[i] * rows.information[i] * rows.variance[i] + 1e-300
            count += 1
            leverage += rows.share[i]
            variance += rows.variance[i]
    for i in range(len(rows.eta)):
        if rows.share[i] > 0:
            importance = 0.75 * rows.share[i] / leverage + 0.25 * rows.variance[i] / variance
            rows.share[i] = min(most * importance, 1.0) if count > most else 1.0


@helper
def _gather(
    X: Floats,
    data: Observations,
    model: Ints,
    root: Floats,
    linear: Floats,
    rows: ByRow,
    loose: LooseRows,
) -> int:
    """Copy the chosen rows, take their tangents off `linear`, and count their lanes."""
    own, count, scores = loose.data, 0, rows.score
    for i in range(len(rows.eta)):
        if rows.share[i] > 0 and count < len(own.y):
            turn = (
                i * _GOLDEN
            )  # spreads evenly over the rows, even if the table's order has a cycle
            if turn - math.floor(turn) < rows.share[i]:
                own.y[count], own.trials[count] = data.y[i], data.trials[i]
                own.weights[count], own.offset[count] = data.weights[i] / rows.share[i], rows.eta[i]
                scores[count] = own.weights[count] * scores[i]
                for a in range(len(model)):
                    loose.U[a, count] = X[model[a], i]
                count += 1
    while count % BLOCK_ROWS:
        own.y[count] = own.weights[count] = own.offset[count] = scores[count] = 0.0
        for a in range(len(model)):
            loose.U[a, count] = 0.0
        count += 1
    U, height = strip(loose.U), loose.U.shape[1] // LANES
    for a in range(len(model) - 1, -1, -1):
        slope = spread(0.0)
        for i in range(count // LANES):
            u = spread(0.0)
            for b in range(a + 1):
                u += root[b, a] * U[b * height + i]
            U[a * height + i] = u
            slope += strip(scores)[i] * u
        linear[a] -= total(slope)
    return count // LANES


@helper
def _log_posterior(targets: Targets, m: int, loose: LooseRows, lanes: int, rows: ByRow) -> float:
    """At the proposal, where it also sets the new gradient."""
    z, gradient = loose.state[_PROPOSAL], loose.state[_NEW_GRADIENT]
    linear, height = targets.linear[m], loose.U.shape[1] // LANES
    eta, sums, log_likelihood = strip(rows.block), strip(rows.sums), spread(0.0)
    for a in range(len(z)):
        gradient[a], sums[a] = linear[a], 0.0
    for a in range(len(z)):
        row, own = targets.precision[m, a], z[a]
        for b in range(len(z)):
            gradient[b] -= row[b] * own
    is_profile = loose.data.profile.maximise != 0
    if is_profile:
        maximise_at(loose.data.profile, loose.U, loose.data.offset, loose.places, z)
    for start in range(0, lanes, BLOCK):
        for v in range(BLOCK):
            eta[v] = strip(loose.data.offset)[start + v]
        for a in range(0 if is_profile else len(z)):
            u, own = strip_from(loose.U, a * height + start), z[a]
            for v in range(BLOCK):
                eta[v] += own * u[v]
        values = family_at(loose.data, start, eta, rows.block)
        weights, scores = strip_from(loose.data.weights, start), strip_from(values, BLOCK)
        log_likelihood += dot(weights, values)
        for v in range(BLOCK):
            scores[v] *= weights[v]
        for a in range(len(z)):
            sums[a] += dot(scores, strip_from(loose.U, a * height + start))
    value = total(log_likelihood)
    for a in range(len(z)):
        value += z[a] * (linear[a] + gradient[a]) / 2
        gradient[a] += total(sums[a])
    return float(value)


@helper
def _run_chain(
    targets: Targets, m: int, loose: LooseRows, lanes: int, rows: ByRow, chains: Chains, step: float
) -> float:
    """Return the step, as the warm-up has tuned it."""
    state, size = loose.state, loose.state.shape[1]
    for a in range(size):
        state[_PROPOSAL, a] = 0.0
    current = proposed = _log_posterior(targets, m, loose, lanes, rows)
    for a in range(size):
        state[_POSITION, a], state[_GRADIENT, a] = 0.0, state[_NEW_GRADIENT, a]
    for t in range(chains.edges[m + 1] - chains.edges[m]):
        momentum, uniform = chains.z[chains.edges[m] + t], chains.uniforms[chains.edges[m] + t]
        # A quarter of a turn would give an independent draw from a normal.
        leap, duration, gain = step * (0.6 + 0.8 * uniform[0]), 1 + 1.5 * uniform[1], -current
        for a in range(size):
            state[_PROPOSAL, a], state[_NEW_GRADIENT, a] = state[_POSITION, a], state[_GRADIENT, a]
            gain += momentum[a] ** 2 / 2
        for left in range(int(duration / leap + 0.5), 0, -1):
            for a in range(size):
                momentum[a] += leap / 2 * state[_NEW_GRADIENT, a]
                state[_PROPOSAL, a] += leap * momentum[a]
                if left == 1:
                    state[_PROPOSAL, a] = np.rint(state[_PROPOSAL, a] / _GRID) * _GRID
            proposed = _log_posterior(targets, m, loose, lanes, rows)
            for a in range(size):
                momentum[a] += leap / 2 * state[_NEW_GRADIENT, a]
        for a in range(size):
            gain -= momentum[a] ** 2 / 2
        accepted = math.log(uniform[2]) < gain + proposed
        if accepted:
            current = proposed
            for a in range(size):
                state[_POSITION, a], state[_GRADIENT, a] = (
                    state[_PROPOSAL, a],
                    state[_NEW_GRADIENT, a],
                )
        # Tuned by the outcome and not by its chance, the step does not magnify rounding errors.
        if t < chains.warm_up[m]:
            surplus = 1 - _ACCEPTANCE if accepted else -_ACCEPTANCE
            step *= math.exp(surplus / math.sqrt(4 + t))
            step = min(max(step, _LEAST_STEP), 1.0)
        for a in range(size):
            momentum[a] = state[_POSITION, a]
    return step


@kernel
def run_chains(
    X: Floats,
    data: Observations,
    normals: Normals,
    targets: Targets,
    chains: Chains,
    rows: ByRow,
    loose: LooseRows,
) -> None:
    """One chain for each normal. Neighbours are alike, so each starts with the last one's step."""
    step = 0.3
    for m in range(len(normals.models)):
        spread_of_eta(X, data, normals, m, rows)
        derivatives_at_mode(data, rows)
        _choose_rows(data, targets.small, loose.most, rows)
        lanes = _gather(X, data, normals.models[m], targets.root[m], targets.linear[m], rows, loose)
        step = _run_chain(targets, m, loose, lanes, rows, chains, step)
