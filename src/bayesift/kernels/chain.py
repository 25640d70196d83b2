"""Informed steps among the models of some terms: a tempered Gibbs chain, and a greedy climb.

The chain is weighted tempered Gibbs (Zanella and Roberts 2019) as a process in continuous time.
With o the odds of flipping a term, an absent term enters at the rate o + ε (1 + o), and a present
one leaves at 1 + ε (1 + o). So even a vital term leaves now and then, and its best stand-in can
enter. A further clock proposes jumps, which flip a whole set of terms.
"""

import math
from typing import NamedTuple

from bayesift.arrays import Bools, Floats, Ints
from bayesift.kernels.curves import OFFSET, ORIGIN, SLOPE, BayesFactorCurves, table_argument
from bayesift.kernels.elementary import BLOCKED, exp, log
from bayesift.kernels.jit import helper, inlined, kernel
from bayesift.kernels.jumps import Jumps, count_suited, suited, toggle
from bayesift.kernels.lanes import (
    LANES,
    Lanes,
    absolute,
    interpolate,
    lane,
    maximum,
    spread,
    strip,
    total,
    where,
)
from bayesift.kernels.model_prior import PriorTable, count_by_stage, parents_in, size_prior
from bayesift.kernels.overlap import Basis, OverlapTable, choose_bases, choose_basis
from bayesift.kernels.sweep import Sweep, add_column, block_change, drop_column, refresh

COLUMNS, SIZE, DRAWN, AT_LIMIT = range(4)
LOG_FACTOR, TIME = range(2)

_LEAST_PIVOT = 1e-11
_REBUILD_EVERY = 512


class Target(NamedTuple):
    """The active terms. The first `simple` have one column, no relatives, and are of stage 0."""

    terms: Ints  # each one's number in `prior`
    edges: Ints  # term t has the columns edges[t]:edges[t + 1]
    simple: int
    widest: int  # term
    overlap: OverlapTable
    shared_place: Ints  # by column: its place in `overlap`, or -1
    shared: Ints  # by place there: the column, or -1
    log_factor: Floats  # (padded terms,): beyond the prior's
    log_odds: Floats  # (padded terms,): the prior's own
    resting: Floats  # (padded terms,): 1 for those that no step may flip
    prior: PriorTable
    curves: BayesFactorCurves
    can_grow: bool  # larger tables could be had, so a model at their limit must be reported


class State(NamedTuple):
    sweep: Sweep
    included: Floats  # (padded terms,): 1 or 0
    log_odds: Floats  # (padded terms,): of flipping
    rates: Floats  # (padded terms,)
    members: Ints  # the model's terms, by their numbers in the prior
    present: Bools  # the same as a mask
    stage_counts: Ints
    trial_counts: Ints
    basis: Basis
    counts: Ints  # COLUMNS, SIZE, DRAWN, AT_LIMIT
    sums: Floats  # LOG_FACTOR, with the determinant; TIME


class Trace(NamedTuple):
    mass_in: Floats  # (padded terms,): time integrals of the conditional probability of being in
    mass_out: Floats
    size: Floats
    times: Floats  # when to take the draws, and then when to stop
    draws: Ints  # (draws, most terms)
    log_weights: Floats


class Standing(NamedTuple):
    """What the odds of all flips from one model share."""

    r: float
    own: float  # the log of its curve and of the prior on its size
    factors: float  # the prior's, of its terms
    up: float  # the log prior of one simple term more, less `own`
    down: float
    log_weight: float


@inlined
def _curve(curves: BayesFactorCurves, r: Lanes, inside: Lanes, down: int, up: int) -> Lanes:
    """The log Bayes factor with `down` columns in the lanes that are inside, else with `up`."""
    last = len(curves.by_size) - 1
    low, high, leaves = curves.by_size[max(down, 0)], curves.by_size[min(up, last)], inside > 0.5
    origin, slope = where(leaves, low[ORIGIN], high[ORIGIN]), where(leaves, low[SLOPE], high[SLOPE])
    z = table_argument(r, curves.least_r, origin, slope)
    return interpolate(curves.log_bayes_factor, where(leaves, low[OFFSET], high[OFFSET]), z)


@inlined
def _one_curve(curves: BayesFactorCurves, r: float, k: int) -> float:
    return float(lane(_curve(curves, spread(r), spread(0.0), k, k), 0))


@inlined
def _list_flips(target: Target, state: State, t: int) -> tuple[int, int, bool]:
    """List the columns that change with term t. Return their number, the growth of the model, and
    whether it would have a redundant term. A shared column may pass from one term to another."""
    sweep, overlap, term = state.sweep, target.overlap, target.terms[t]
    group, width = overlap.group[term], target.edges[t + 1] - target.edges[t]
    if group < 0:
        for i in range(width):
            sweep.flips[i] = target.edges[t] + i
        return width, -width if state.included[t] > 0.5 else width, False
    state.present[term] = not state.present[term]
    redundant = choose_basis(overlap, group, state.present, state.basis)
    state.present[term] = not state.present[term]
    size = growth = 0
    for step in -1, 1:
        before = size
        for j in range(target.edges[t], target.edges[t + 1]):
            if target.shared_place[j] < 0 and (sweep.inside[j] < 0.5) == (step > 0):
                sweep.flips[size], size = j, size + 1
        for place in range(overlap.start[group], overlap.start[group + 1]):
            j = target.shared[place]
            if j >= 0 and state.basis.kept[place] - sweep.inside[j] == step:
                sweep.flips[size], size = j, size + 1
        growth += step * (size - before)
    return size, growth, redundant >= 0


@inlined
def flip(target: Target, state: State, t: int) -> float:
    """Flip term t, and return the least relative pivot; or -1, if there is no room for it."""
    sweep, counts, term = state.sweep, state.counts, target.terms[t]
    entering = state.included[t] < 0.5
    step, least = 1 if entering else -1, 1.0
    size, growth, _ = _list_flips(target, state, t)
    if counts[COLUMNS] + growth > len(sweep.rows):
        return -1.0
    for j in sweep.flips[:size]:
        if sweep.inside[j] < 0.5:
            pivot = add_column(sweep, counts[COLUMNS], j)
            least = min(least, pivot / sweep.diagonal[j])
            counts[COLUMNS] += 1
        else:
            pivot = drop_column(sweep, counts[COLUMNS], j)
            counts[COLUMNS] -= 1
        if target.curves.penalised:
            state.sums[LOG_FACTOR] -= math.log(max(pivot, 1e-300)) / 2
    state.sums[LOG_FACTOR] += step * target.log_factor[t]
    state.included[t] = state.present[term] = entering
    if entering:
        state.members[counts[SIZE]] = term
    else:
        for i in range(counts[SIZE]):
            if state.members[i] == term:
                state.members[i] = state.members[counts[SIZE] - 1]
    counts[SIZE] += step
    return least


@helper
def _build(target: Target, state: State, least_pivot: float) -> int:
    """Add the included terms to an empty model. Return the first that does not fit, or -1."""
    state.counts[COLUMNS] = state.counts[SIZE] = state.sums[LOG_FACTOR] = 0
    for j in range(len(state.sweep.inside)):
        state.sweep.inside[j] = 0.0
    for term in target.terms:
        state.present[term] = False
    for t in range(len(target.terms)):
        if state.included[t] > 0.5:
            state.included[t] = 0.0
            least = flip(target, state, t)
            state.included[t] = 1.0
            if least < least_pivot:
                return t
    redundant = choose_bases(target.overlap, state.present, state.basis)
    for t in range(target.simple, len(target.terms)):
        if target.terms[t] == redundant:
            return t
    return -1


@inlined
def rebuild(target: Target, state: State, least_pivot: float) -> None:
    while True:
        unfit = _build(target, state, least_pivot)
        if unfit < 0:
            return
        state.included[unfit] = 0.0


@helper
def assess(target: Target, state: State) -> Standing:
    """Bring the state up to date after a flip."""
    sweep, prior = state.sweep, target.prior
    k, size, counts = state.counts[COLUMNS], state.counts[SIZE], state.stage_counts
    zero = size * 0  # A literal 0 would be compiled as a type of its own.
    r = refresh(sweep, k)
    factors = count_by_stage(prior, state.members, size, state.present, counts)
    own = size_prior(prior, counts, zero, zero) + _one_curve(target.curves, r, k)
    up = size_prior(prior, counts, zero, zero + 1) - own
    down = size_prior(prior, counts, zero, zero - 1) - own
    if target.can_grow and k + target.widest > len(sweep.rows):
        state.counts[AT_LIMIT] = 1
    return Standing(r, own, factors, up, down, own + factors + state.sums[LOG_FACTOR])


@helper
def _weigh(target: Target, state: State) -> float:
    """Fill in the log odds of flipping each term, and return the model's own log weight."""
    standing = assess(target, state)
    for v in range((target.simple + LANES - 1) // LANES):
        odds = simple_log_odds(target, state, standing, v)
        strip(state.log_odds)[v] = where(strip(target.resting)[v] > 0.5, BLOCKED, odds)
    for t in range(target.simple, len(target.terms)):
        rests = target.resting[t] > 0.5
        state.log_odds[t] = BLOCKED if rests else term_log_odds(target, state, standing, t)
    for t in range(len(target.terms), len(state.log_odds)):
        state.log_odds[t] = BLOCKED
    return standing.log_weight


@inlined
def simple_log_odds(target: Target, state: State, standing: Standing, v: int) -> Lanes:
    """Of flipping each simple term of these lanes, which moves r by effect² / pivot."""
    sweep, k = state.sweep, state.counts[COLUMNS]
    inside = strip(sweep.inside)[v]
    pivot, effect = strip(sweep.pivots)[v], strip(sweep.effects)[v]
    sign = 1 - 2 * inside
    odds = _curve(target.curves, standing.r - sign * effect * effect / pivot, inside, k - 1, k + 1)
    odds += where(inside > 0.5, standing.down, standing.up)
    odds += sign * (strip(target.log_factor)[v] + strip(target.log_odds)[v])
    if target.curves.penalised:
        odds -= 0.5 * log(maximum(pivot, 1e-300))
    full_rank = pivot > strip(sweep.diagonal)[v] * (1 - inside) * _LEAST_PIVOT
    return where(full_rank, odds, BLOCKED)


@inlined
def term_log_odds(target: Target, state: State, standing: Standing, t: int) -> float:
    """Of flipping any term."""
    k, step = state.counts[COLUMNS], -1 if state.included[t] > 0.5 else 1
    log_prior = _flipped_prior(target, state, t, step, standing.factors)
    if log_prior < BLOCKED / 2:
        return BLOCKED
    flips, growth, is_redundant = _list_flips(target, state, t)
    fall, least = block_change(state.sweep, k, flips)
    if is_redundant or not least > _LEAST_PIVOT:
        return BLOCKED
    log_odds = _one_curve(target.curves, standing.r - fall, k + growth) + log_prior - standing.own
    if target.curves.penalised:
        for a in range(flips):
            log_odds += math.log(state.sweep.block[a, a])
    return float(log_odds + step * target.log_factor[t])


@inlined
def _flipped_prior(target: Target, state: State, t: int, step: int, factors: float) -> float:
    """The log prior after flipping term t, less the present model's log `factors`."""
    prior, term, size = target.prior, target.terms[t], state.counts[SIZE]
    if not parents_in(prior, state.present, term):
        return BLOCKED
    if prior.child_start[term] == prior.child_start[term + 1]:
        log_size = size_prior(prior, state.stage_counts, prior.stage[term], step)
        return float(log_size + step * target.log_odds[t])
    state.members[size], state.present[term] = term, step > 0
    counts = state.trial_counts
    flipped = count_by_stage(prior, state.members, size + max(step, 0), state.present, counts)
    state.present[term] = step < 0
    return flipped + size_prior(prior, counts, size * 0, size * 0) - factors


@kernel
def climb(target: Target, state: State) -> float:
    """Make the best flip until none helps, and return the log weight of the model reached."""
    rebuild(target, state, _LEAST_PIVOT)
    for _ in range(4 * len(target.terms)):
        log_weight, best = _weigh(target, state), 0
        for t in range(len(target.terms)):
            best = t if state.log_odds[t] > state.log_odds[best] else best
        if state.log_odds[best] < 1e-4 or log_weight < BLOCKED / 2:
            return log_weight
        flip(target, state, best)
    return _weigh(target, state)


@kernel
def run(target: Target, state: State, jumps: Jumps, uniforms: Floats, trace: Trace) -> bool:
    """Take a step for each row of uniforms (steps, 3). Say whether the time is up.

    A visit counts with its expected length.
    """
    counts, epsilon = state.counts, min(0.5, 5 / len(target.terms))
    for step in range(len(uniforms)):
        if step % _REBUILD_EVERY == 0:
            rebuild(target, state, 0.0)
        log_weight = _weigh(target, state)
        if counts[AT_LIMIT]:
            return True
        flip_rate, unit = _set_rates(state, epsilon)
        total_rate = flip_rate + jumps.rate * unit
        duration = unit / total_rate
        state.sums[TIME] -= duration * math.log(1 - uniforms[step, 0])
        if take_draws(state, trace, log_weight):
            return True
        if duration > 1e-100:
            accumulate(state, trace, duration)

        pick = uniforms[step, 1] * total_rate
        if pick < flip_rate:
            flip(target, state, _choose(state.rates, pick))
        else:
            pick = (pick - flip_rate) / (jumps.rate * unit)
            _jump(target, state, jumps, pick, log_weight + math.log(1 - uniforms[step, 2]))
    return False


@inlined
def take_draws(state: State, trace: Trace, log_weight: float) -> bool:
    """Those that are due by now. Say whether the time is up."""
    counts = state.counts
    while trace.times[counts[DRAWN]] <= state.sums[TIME]:
        if counts[DRAWN] == len(trace.draws):
            return True
        for i in range(counts[SIZE]):
            trace.draws[counts[DRAWN], i] = state.members[i]
        trace.log_weights[counts[DRAWN]] = log_weight
        counts[DRAWN] += 1
    return False


@inlined
def _set_rates(state: State, epsilon: float) -> tuple[float, float]:
    """Return the sum of the flips' rates, and the factor by which they are kept from overflow."""
    highest, top = spread(0.0), 0.0
    for v in range(len(state.rates) // LANES):
        highest = maximum(strip(state.log_odds)[v], highest)
    for i in range(LANES):
        top = max(top, lane(highest, i))
    unit, sums = math.exp(-min(top, 600.0)), spread(0.0)
    for v in range(len(state.rates) // LANES):
        odds = exp(strip(state.log_odds)[v] - top)
        rate = where(strip(state.included)[v] > 0.5, unit, odds) + epsilon * (unit + odds)
        strip(state.rates)[v] = rate = where(strip(state.log_odds)[v] > BLOCKED / 2, rate, 0.0)
        sums += rate
    return total(sums), unit


@inlined
def accumulate(state: State, trace: Trace, duration: float) -> None:
    """Add each term's probability of being in, given the others (Rao-Blackwellisation)."""
    trace.size[state.counts[SIZE]] += duration
    for v in range(len(state.rates) // LANES):
        log_odds_in = strip(state.log_odds)[v] * (1 - 2 * strip(state.included)[v])
        small = exp(0 - absolute(log_odds_in))
        likelier = 1 / (1 + small)
        strip(trace.mass_in)[v] += duration * where(log_odds_in > 0, likelier, small * likelier)
        strip(trace.mass_out)[v] += duration * where(log_odds_in > 0, small * likelier, likelier)


@inlined
def _choose(rates: Floats, pick: float) -> int:
    """The term at which the running sum of the rates passes `pick`."""
    chosen = 0
    for t in range(len(rates)):
        if rates[t] > 0:
            chosen, pick = t, pick - rates[t]
            if pick < 0:
                break
    return chosen


@helper
def _jump(target: Target, state: State, jumps: Jumps, pick: float, threshold: float) -> None:
    """Make one of the jumps that suit the model, and go back unless it passes a Metropolis test."""
    choices = count_suited(jumps, state.included)
    if choices == 0:
        return
    row = suited(jumps, state.included, min(int(pick * choices), choices - 1))
    toggle(jumps, row, state.included)
    threshold += math.log(count_suited(jumps, state.included) / choices)
    if _build(target, state, _LEAST_PIVOT) >= 0 or assess(target, state).log_weight < threshold:
        toggle(jumps, row, state.included)
        rebuild(target, state, 0.0)
