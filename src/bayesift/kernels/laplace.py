"""Laplace's approximation to a model's marginal likelihood, integrated over g.

Given g, the prior on the k added coefficients is N(mean, g P⁻¹), and with A = H + P / g at the mode

    log m(g) = log likelihood − ½ (β − mean)' P (β − mean) / g + ½ log |P / g| − ½ log |A|

One expansion of the likelihood gives a Newton step, and so m(g), for one value of g in each lane.
On an ordinary table it serves every g that matters. Near separation the mode moves with g, and the
likelihood is expanded again wherever it has moved too far.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.kernels.derivatives import BLOCK
from bayesift.kernels.elementary import BLOCKED, log
from bayesift.kernels.expansion import BETA, VALUE, Observations, expand, expansion_length, triangle
from bayesift.kernels.jit import helper, inlined, kernel
from bayesift.kernels.lanes import LANES, maximum, scratch, spread, strip, strip_from, where

LOG_INTEGRAL, LOG_MAXIMUM, LOG_LIKELIHOOD, PENALTY, LOG_G, PASSES = range(6)
"""The columns of the results. The third to the fifth are at the mode of g and β."""

TOLERANCE = 0.02
"""For `_error`, of a mode that need not be exact. The error itself is several times smaller."""

_LOG_MARGINAL, _LOG_DETERMINANT, _DECREMENT, _PENALTY = range(4)
_FIRST, _NODE, _PASSES = range(3)
_MOST_STEPS = 200
_MOST_HALVINGS = 60  # The first step toward a count of 1e15 can be 1e15 times too long.
_LEAST_PIVOT = 1e-13
_SETTLED = 1e-3  # Newton's decrement
_NEGLIGIBLE = 1e-4  # of the heaviest node's mass


class ColumnSet(NamedTuple):
    """Some columns, of which the first `base` are in every model and have a prior without g."""

    X: Floats  # (columns, padded rows)
    base: int
    precision: Floats  # (columns, columns): P, and the base's own
    mean: Floats
    reach: Floats  # each column's largest absolute value
    span: Floats  # its range, or if it is constant its value
    start: Floats  # the base model's mode
    start_value: float
    start_score: Floats  # these two come from a pilot fit, and give the first step for free
    start_information: Floats


class GNodes(NamedTuple):
    """A quadrature rule for each k, in rising order of g. Rows are padded by LANES."""

    length: Ints  # (k,)
    start: Ints  # (k,): the likeliest node beforehand
    log_g: Floats  # (k, nodes)
    inverse_g: Floats
    log_weight: Floats


class Workspace(NamedTuple):
    here: Floats  # the expansion in use
    anchor: Floats  # the one at the mode
    move: Floats  # (K,): the last step
    factor: Floats  # (triangle(K), LANES): A = L D L', with 1 / D on the diagonal
    steps: Floats  # (2 K, LANES): Newton's step, and spare memory
    window: Floats  # (4, LANES): _LOG_MARGINAL ... _PENALTY, for the nodes from _FIRST on
    place: Ints  # _FIRST, the current _NODE, and the _PASSES over the rows so far
    rows: Floats


class Modes(NamedTuple):
    """Optional results, which are left alone if they have no rows."""

    log_mass: Floats  # (models, nodes): of g, up to a constant
    beta: Floats  # (models, K)
    factor: Floats  # (models, K, K): the upper Cholesky factor of A


def workspace(size: int) -> Workspace:
    """For models of up to that many coefficients."""
    here, anchor = np.zeros((2, expansion_length(size)))
    return Workspace(
        here,
        anchor,
        move=np.zeros(size),
        factor=scratch(triangle(size) + 1),
        steps=scratch(2 * size + 1),
        window=scratch(4),
        place=np.zeros(3, dtype=np.int64),
        rows=scratch(4 * BLOCK + size + triangle(size)),
    )


@helper
def _factorise(factor: Floats, size: int, spare: Floats, if_singular: float) -> None:
    """L D L' in place. spare[0] gets log |A|, plus `if_singular` for each pivot lost in rounding.

    Such a pivot is raised. Beside huge counts, an empty group then stops where the digits end.
    """
    log_determinant, scaled = spread(0.0), strip_from(spare, 1)
    for a in range(size):
        row = strip_from(factor, triangle(a))
        pivot = row[a]
        for b in range(a):
            above, entry = strip_from(factor, triangle(b)), row[b]
            for c in range(b):
                entry -= scaled[c] * above[c]
            scaled[b], row[b] = entry, entry * above[b]
            pivot -= entry * row[b]
        least = maximum(_LEAST_PIVOT * row[a], 1e-300)
        log_determinant += where(pivot > least, 0.0, if_singular) + log(maximum(pivot, least))
        row[a] = 1 / maximum(pivot, least)
    strip(spare)[0] = log_determinant


@helper
def _log_prior_determinant(columns: ColumnSet, model: Ints, work: Workspace) -> float:
    own, factor = model[columns.base :], strip(work.factor)
    for a in range(len(own)):
        for b in range(a + 1):
            factor[triangle(a) + b] = columns.precision[own[a], own[b]]
    _factorise(work.factor, len(own), work.steps, -BLOCKED)
    return float(work.steps[0, 0])


@helper
def _step_for_each_g(columns: ColumnSet, nodes: GNodes, model: Ints, work: Workspace) -> None:
    """From the expansion in use, fill in the steps and the window around the current node."""
    size, here, k = len(model), work.here, len(model) - columns.base
    first = work.place[_FIRST] = max(0, work.place[_NODE] - LANES // 3)
    inverse_g = strip(nodes.inverse_g[k, first:])[0]
    factor, step, penalty = strip(work.factor), strip(work.steps), spread(0.0)
    for a in range(size):
        scale, pull = inverse_g if a >= columns.base else spread(1.0), 0.0
        for b in range(size):
            entry = columns.precision[model[a], model[b]]
            pull += entry * (here[BETA + b] - columns.mean[model[b]])
            if b <= a:
                factor[triangle(a) + b] = here[BETA + 2 * size + triangle(a) + b] + scale * entry
        step[a] = here[BETA + size + a] - scale * pull
        penalty += scale * (pull * (here[BETA + a] - columns.mean[model[a]]) / 2)
    _factorise(work.factor, size, work.steps[size:], 0.0)
    log_determinant, decrement = step[size], spread(0.0)
    for a in range(size):
        for b in range(a):
            step[a] -= factor[triangle(a) + b] * step[b]
    for a in range(size - 1, -1, -1):
        value = step[a] * factor[triangle(a) + a]
        decrement += value * step[a]
        for b in range(a + 1, size):
            value -= factor[triangle(b) + a] * step[b]
        step[a] = value
    window, log_g = strip(work.window), strip(nodes.log_g[k, first:])[0]
    log_marginal = here[VALUE] - penalty + (decrement - log_determinant - k * log_g) / 2
    window[_LOG_MARGINAL] = log_marginal + strip(nodes.log_weight[k, first:])[0]
    window[_LOG_DETERMINANT], window[_DECREMENT] = log_determinant, decrement
    window[_PENALTY] = penalty


@inlined
def _at_node(work: Workspace, what: int) -> float:
    return float(work.window[what, work.place[_NODE] - work.place[_FIRST]])


@helper
def _error(columns: ColumnSet, model: Ints, work: Workspace) -> float:
    """Roughly how far off log m(g) is, from how far the mode is and how far from quadratic."""
    lane, curvature = work.place[_NODE] - work.place[_FIRST], 0.0
    for a in range(len(model)):
        variance = work.factor[triangle(a) + a, lane]  # with the earlier columns taken out
        curvature = max(curvature, columns.span[model[a]] ** 2 * variance / 2)
    decrement = _at_node(work, _DECREMENT)
    return math.sqrt(min(curvature, 0.25) * decrement) * (1 + decrement)


@helper
def _take_step(
    columns: ColumnSet, data: Observations, nodes: GNodes, model: Ints, work: Workspace, tries: int
) -> None:
    """Newton's step at the current node. One that overshoots is halved, and in the end undone."""
    here, lane = work.here, work.place[_NODE] - work.place[_FIRST]
    before = here[VALUE] - _at_node(work, _PENALTY)
    for a in range(len(model)):
        work.move[a] = work.steps[a, lane]
        here[BETA + a] += work.move[a]
    for left in range(tries, -1, -1):
        expand(columns.X, data, model, here, work.rows)
        work.place[_PASSES] += 1
        _step_for_each_g(columns, nodes, model, work)
        rises = here[VALUE] - _at_node(work, _PENALTY) > before - 1e-12 * abs(before) - 1e-9
        if left == 0 or (rises and _at_node(work, _LOG_DETERMINANT) < -BLOCKED / 2):
            return
        for a in range(len(model)):
            if left > 1:
                work.move[a] /= 2
            here[BETA + a] -= work.move[a]


@helper
def _move_to_best_g(columns: ColumnSet, nodes: GNodes, model: Ints, work: Workspace) -> None:
    count = nodes.length[len(model) - columns.base]
    for _ in range(count):
        first, best = work.place[_FIRST], 0
        for lane in range(min(LANES, count - first)):
            if work.window[_LOG_MARGINAL, lane] > work.window[_LOG_MARGINAL, best]:
                best = lane
        work.place[_NODE] = first + best
        if (best > 0 or first == 0) and best < LANES - 1:
            return
        _step_for_each_g(columns, nodes, model, work)


@helper
def _start(columns: ColumnSet, model: Ints, work: Workspace) -> None:
    size, here = len(model), work.here
    here[VALUE] = columns.start_value
    for a in range(size):
        here[BETA + a] = columns.start[model[a]]
        here[BETA + size + a] = columns.start_score[model[a]]
        for b in range(a + 1):
            here[BETA + 2 * size + triangle(a) + b] = columns.start_information[model[a], model[b]]


@helper
def _copy(source: Floats, target: Floats, length: int) -> None:
    for i in range(length):
        target[i] = source[i]


@helper
def integrate(
    columns: ColumnSet,
    data: Observations,
    nodes: GNodes,
    model: Ints,
    work: Workspace,
    results: Floats,
    log_mass: Floats,
) -> None:
    """After `find_mode`, walk from the mode of g both ways, and add up the nodes.

    Along the way, log |A| changes by some τ for each posterior sd. That skews the posterior, and
    makes its mass larger than Laplace has it by about τ² / 8, which is the series' next term.
    """
    k, centre = len(model) - columns.base, work.place[_NODE]
    peak = _at_node(work, _LOG_MARGINAL)
    log_prior = results[LOG_MAXIMUM] - peak
    mass, skew, skew_mass = 1.0, 0.0, 1e-300
    _copy(work.here, work.anchor, expansion_length(len(model)))
    if len(log_mass):
        log_mass[centre] = peak
    for direction in -1, 1:
        work.place[_NODE], moved = centre, False
        while 0 <= work.place[_NODE] + direction < nodes.length[k]:
            work.place[_NODE] += direction
            if not 0 <= work.place[_NODE] - work.place[_FIRST] < LANES:
                _step_for_each_g(columns, nodes, model, work)
            share = math.exp(min(_at_node(work, _LOG_MARGINAL) - peak, 0.0))
            for steps in range(_MOST_STEPS):
                rough = math.sqrt(share) * _error(columns, model, work) > TOLERANCE * (1 + steps)
                # Near separation, a short step may still be far from the mode.
                if not (rough or (steps > 0 and _at_node(work, _DECREMENT) > _SETTLED)):
                    break
                distance, before = _at_node(work, _DECREMENT), _at_node(work, _LOG_DETERMINANT)
                _take_step(columns, data, nodes, model, work, _MOST_HALVINGS)
                if steps == 0:
                    term = (_at_node(work, _LOG_DETERMINANT) - before) ** 2 / distance / 8
                    skew += share * term / (1 + 3 * term / k)  # Past that, the series diverges.
                    skew_mass += share
                moved = True
            value = _at_node(work, _LOG_MARGINAL)
            if len(log_mass):
                log_mass[work.place[_NODE]] = value
            if value > peak:
                mass, peak = mass * math.exp(peak - value), value
            mass += math.exp(value - peak)
            if not value > peak + math.log(_NEGLIGIBLE):
                break
        if direction < 0 and (moved or not 0 <= centre - work.place[_FIRST] < LANES):
            _copy(work.anchor, work.here, expansion_length(len(model)))
            work.place[_NODE] = centre
            _step_for_each_g(columns, nodes, model, work)
    results[LOG_MAXIMUM] = peak + log_prior
    results[LOG_INTEGRAL] = peak + log_prior + math.log(mass) + skew / skew_mass


@helper
def find_mode(
    columns: ColumnSet,
    data: Observations,
    nodes: GNodes,
    model: Ints,
    fixed_node: int,
    tolerance: float,
    work: Workspace,
    results: Floats,
) -> bool:
    """Of β, and of g too unless `fixed_node` is 0 or more. Say whether the model has full rank."""
    k, log_prior = len(model) - columns.base, _log_prior_determinant(columns, model, work) / 2
    if log_prior > -BLOCKED / 4:
        return False
    work.place[_NODE] = fixed_node if fixed_node >= 0 else nodes.start[k]
    work.place[_PASSES] = 0
    _start(columns, model, work)
    _step_for_each_g(columns, nodes, model, work)
    for steps in range(_MOST_STEPS):
        if steps < 6 and fixed_node < 0:
            _move_to_best_g(columns, nodes, model, work)
        if steps > 0 and not _error(columns, model, work) > tolerance:
            break
        _take_step(columns, data, nodes, model, work, _MOST_HALVINGS if steps else 1)
    if not _at_node(work, _LOG_MARGINAL) > BLOCKED / 4:
        return False
    results[LOG_INTEGRAL] = results[LOG_MAXIMUM] = _at_node(work, _LOG_MARGINAL) + log_prior
    results[LOG_LIKELIHOOD] = work.here[VALUE] + _at_node(work, _DECREMENT) / 2
    results[PENALTY], results[LOG_G] = _at_node(work, _PENALTY), nodes.log_g[k, work.place[_NODE]]
    return True


@inlined
def mode_at(work: Workspace, a: int) -> float:
    """The a-th coefficient, straight after `find_mode`."""
    return float(work.here[BETA + a] + work.steps[a, work.place[_NODE] - work.place[_FIRST]])


@helper
def _keep_mode(work: Workspace, size: int, beta: Floats, factor: Floats) -> None:
    lane = work.place[_NODE] - work.place[_FIRST]
    for a in range(size):
        beta[a] = mode_at(work, a)
        factor[a, a] = 1 / math.sqrt(work.factor[triangle(a) + a, lane])
        for b in range(a):
            factor[b, a] = work.factor[triangle(a) + b, lane] * factor[b, b]


@kernel
def fit_models(
    columns: ColumnSet,
    data: Observations,
    nodes: GNodes,
    models: Ints,
    fixed_nodes: Ints,
    tolerance: float,
    work: Workspace,
    results: Floats,
    modes: Modes,
) -> None:
    """A row of `models` lists columns, and then -1s. One that lacks full rank is passed over.

    With `fixed_nodes`, each model is fitted at that one value of g.
    """
    for m in range(len(models)):
        size = models.shape[1]
        while size > 0 and models[m, size - 1] < 0:
            size -= 1
        model, node = models[m, :size], fixed_nodes[m] if len(fixed_nodes) else -1
        if not find_mode(columns, data, nodes, model, node, tolerance, work, results[m]):
            continue
        if len(modes.beta):
            _keep_mode(work, size, modes.beta[m], modes.factor[m])
        if node < 0:
            log_mass = modes.log_mass[m] if len(modes.log_mass) else work.move[:0]
            integrate(columns, data, nodes, model, work, results[m], log_mass)
        results[m, PASSES] = work.place[_PASSES]
