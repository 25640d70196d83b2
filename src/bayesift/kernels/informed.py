"""An informed chain over generalised linear models, in continuous time.

From a model x, each flip of a term and each swap of two columns is proposed at a rate r that
`neighbours` guesses from x's own fit. The proposal y is scored exactly, and is accepted with the
probability min(1, π(y) r(y → x) / π(x) r(x → y)), so a poor guess costs only time. Each proposed
flip also gives the term's exact odds given the others, and these estimate inclusion.
"""

import math
from typing import NamedTuple

from bayesift.arrays import Bools, Floats, Ints
from bayesift.kernels import laplace, neighbours
from bayesift.kernels.chain import Trace
from bayesift.kernels.elementary import BLOCKED
from bayesift.kernels.expansion import Observations
from bayesift.kernels.jit import ZERO, helper, inlined, kernel
from bayesift.kernels.lanes import LANES, spread, strip, total
from bayesift.kernels.model_prior import PriorTable, count_by_stage, parents_in, size_prior
from bayesift.kernels.overlap import Basis, OverlapTable, choose_bases

DRAWN, AT_LIMIT, CURRENT, STARTED = range(4)
"""The places in `State.counts`. CURRENT says which of the two `Visit`s is the chain's model."""

CHECK, LOG_MARGINAL, INVERSE_G, BETA = range(4)
"""The places in a fit, which is also a row of the cache."""

JUMP_RATE = 1.0

_SIZE, _COLUMNS = range(2)
_LOG_WEIGHT, _FLIP_RATE, _SWAP_RATE = range(3)


class Target(NamedTuple):
    """The active terms. Term t has the columns edges[t]:edges[t + 1] of `columns`."""

    columns: laplace.ColumnSet
    by_row: Floats  # (rows, padded columns): X again
    data: Observations
    nodes: laplace.GNodes
    tolerance: float
    result: int  # which of Laplace's results is the log marginal likelihood
    cost: float  # of a column, under an information criterion
    zero: float  # the result that scores 0
    prior: PriorTable
    terms: Ints  # each one's number in the prior
    edges: Ints
    overlap: OverlapTable
    shared_place: Ints  # by column: its place in `overlap`, or -1
    owner: Ints  # by column: its term if that has no other and so can be swapped, or else -1
    offsets: Floats  # by term: added to its log odds
    preference: Floats  # by column: its term's prior log odds and offset, or BLOCKED
    keys: Floats  # by term: random whole numbers, whose sum names a model
    floor: float  # the least rate of a flip
    least_affinity: float
    can_grow: bool


class Visit(NamedTuple):
    included: Bools  # by active term
    model: Ints  # its _COLUMNS columns, in rising order
    members: Ints  # its _SIZE terms, as the prior numbers them
    counts: Ints
    fit: Floats
    sums: Floats  # _LOG_WEIGHT, _FLIP_RATE, _SWAP_RATE
    rates: Floats  # by active term: of flipping it
    guesses: neighbours.Guesses


class State(NamedTuple):
    visits: tuple[Visit, Visit]
    counts: Ints
    time: Floats  # (1,)
    present: Bools  # by term of the prior; all False between uses
    stage_counts: Ints
    basis: Basis
    cache: Floats  # (slots, BETA + columns). All chains share it, without a lock
    results: Floats
    fitting: laplace.Workspace
    guessing: neighbours.Workspace


@inlined
def _checksum(key: float, fit: Floats, columns: int) -> float:
    """It shows a slot that holds another model, or that another thread is writing."""
    check = key
    for i in range(LOG_MARGINAL, BETA + columns):
        check += fit[i] * (1e9 + i * 1e7)
    return check


@helper
def _fit(target: Target, state: State, visit: Visit, key: float) -> None:
    """Rounded, so that no digit depends on which chain came first."""
    size, fit = visit.counts[_COLUMNS], visit.fit
    slot = state.cache[int(key) % len(state.cache)]
    cached = BETA + size <= len(slot)
    if cached:
        for i in range(BETA + size):
            fit[i] = slot[i]
        if fit[CHECK] == _checksum(key, fit, size):
            return
    columns, work, results = target.columns, state.fitting, state.results
    if not laplace.find_mode(
        columns,
        target.data,
        target.nodes,
        visit.model[:size],
        ZERO - 1,
        target.tolerance,
        work,
        results,
    ):
        fit[LOG_MARGINAL] = BLOCKED
        return
    for a in range(size):
        fit[BETA + a] = round(laplace.mode_at(work, a) * 1e4) / 1e4
    laplace.integrate(
        columns, target.data, target.nodes, visit.model[:size], work, results, fit[:0]
    )
    log_marginal = results[target.result] - target.zero - target.cost * (size - columns.base)
    fit[LOG_MARGINAL], fit[INVERSE_G] = round(log_marginal, 6), math.exp(-results[laplace.LOG_G])
    fit[CHECK] = _checksum(key, fit, size)
    if cached:
        for i in range(BETA + size):
            slot[i] = fit[i]


@helper
def _log_prior(target: Target, state: State, visit: Visit) -> float:
    """Leaves the model's terms `present`, and counted by stage."""
    size = visit.counts[_SIZE]
    for term in visit.members[:size]:
        state.present[term] = True
    factors = count_by_stage(target.prior, visit.members, size, state.present, state.stage_counts)
    return factors + size_prior(target.prior, state.stage_counts, ZERO, ZERO)


@inlined
def _clear_present(state: State, visit: Visit) -> None:
    for term in visit.members[: visit.counts[_SIZE]]:
        state.present[term] = False


@helper
def _has_redundant_term(target: Target, state: State, visit: Visit) -> bool:
    """It leaves the model's `basis`."""
    for t in range(len(target.terms)):
        state.present[target.terms[t]] = visit.included[t]
    redundant = choose_bases(target.overlap, state.present, state.basis)
    for term in target.terms:
        state.present[term] = False
    return redundant >= 0


@helper
def _weigh(target: Target, state: State, visit: Visit) -> None:
    """From `included`, list the model and find its log weight."""
    size, columns, key, offset = 0, target.columns.base, 1.0, 0.0
    visit.sums[_LOG_WEIGHT] = BLOCKED
    if len(target.overlap.term) and _has_redundant_term(target, state, visit):
        return
    for t in range(len(target.terms)):
        if visit.included[t]:
            for j in range(target.edges[t], target.edges[t + 1]):
                if target.shared_place[j] >= 0 and not state.basis.kept[target.shared_place[j]]:
                    continue
                if columns == len(visit.model):
                    state.counts[AT_LIMIT] = target.can_grow
                    return
                visit.model[columns] = j
                columns += 1
            visit.members[size] = target.terms[t]
            size += 1
            key += target.keys[t]
            offset += target.offsets[t]
    visit.counts[_SIZE], visit.counts[_COLUMNS] = size, columns
    log_prior = _log_prior(target, state, visit)
    _clear_present(state, visit)
    if log_prior > BLOCKED / 2:
        _fit(target, state, visit, key)
        visit.sums[_LOG_WEIGHT] = log_prior + offset + visit.fit[LOG_MARGINAL]


@helper
def _set_rates(target: Target, state: State, visit: Visit) -> None:
    prior, guesses, size = target.prior, visit.guesses, visit.counts[_COLUMNS]
    neighbours.guess_moves(
        target.columns,
        target.by_row,
        target.data,
        visit.model[:size],
        visit.fit[BETA:],
        visit.fit[INVERSE_G],
        target.cost,
        target.preference,
        target.least_affinity,
        state.guessing,
        guesses,
    )
    _log_prior(target, state, visit)
    sized, flip_rate = size_prior(prior, state.stage_counts, ZERO, ZERO), 0.0
    for t in range(len(target.terms)):
        term, step = target.terms[t], -1 if visit.included[t] else 1
        log_odds = size_prior(prior, state.stage_counts, prior.stage[term], step) - sized
        log_odds += step * (prior.log_odds[term] + target.offsets[t]) + neighbours.BOOST
        for j in range(target.edges[t], target.edges[t + 1]):
            log_odds += guesses.flips[j]
        visit.rates[t] = target.floor
        if parents_in(prior, state.present, term) and log_odds > -30:
            visit.rates[t] += math.exp(min(log_odds, 0.0))
        flip_rate += visit.rates[t]
    _clear_present(state, visit)
    swap_rate, width = spread(0.0), guesses.swaps.shape[1] // LANES
    for a in range(target.columns.base, size):
        if target.owner[visit.model[a]] >= 0:
            for v in range(width):
                swap_rate += strip(guesses.swaps)[a * width + v]
    visit.sums[_FLIP_RATE], visit.sums[_SWAP_RATE] = flip_rate, total(swap_rate)


@inlined
def _choose(rates: Floats, pick: float) -> tuple[int, float]:
    """Where the running sum of the rates passes `pick`, or else -1; and what is left of `pick`."""
    for i in range(len(rates)):
        if pick < rates[i]:
            return i, pick
        pick -= rates[i]
    return -1, pick


@inlined
def _swap_rate(visit: Visit, leaving: int, entering: int) -> float:
    a = 0
    while visit.model[a] != leaving:
        a += 1
    return float(visit.guesses.swaps[a, entering])


@helper
def _propose(
    target: Target, state: State, jumps: Ints, pick: float, uniform: float, trace: Trace
) -> None:
    """`pick` chooses among the flips, the swaps, and beyond their rates a row of `jumps`."""
    here, there = state.visits[state.counts[CURRENT]], state.visits[1 - state.counts[CURRENT]]
    for t in range(len(target.terms)):
        there.included[t] = here.included[t]
    flipped, leaving, entering, rate = -1, -1, -1, 1.0
    if pick < here.sums[_FLIP_RATE]:
        flipped = max(_choose(here.rates, pick)[0], 0)
        there.included[flipped], rate = not here.included[flipped], here.rates[flipped]
    elif pick < here.sums[_FLIP_RATE] + here.sums[_SWAP_RATE]:
        pick -= here.sums[_FLIP_RATE]
        for a in range(target.columns.base, here.counts[_COLUMNS]):
            if entering < 0 and target.owner[here.model[a]] >= 0:
                leaving = here.model[a]
                entering, pick = _choose(here.guesses.swaps[a], pick)
        if entering < 0:
            return
        there.included[target.owner[leaving]], there.included[target.owner[entering]] = False, True
        rate = _swap_rate(here, leaving, entering)
    elif len(jumps):
        share = (pick - here.sums[_FLIP_RATE] - here.sums[_SWAP_RATE]) / JUMP_RATE
        for t in jumps[min(int(share * len(jumps)), len(jumps) - 1)]:
            if t >= 0:
                there.included[t] = not there.included[t]
    else:
        return

    _weigh(target, state, there)
    log_odds = there.sums[_LOG_WEIGHT] - here.sums[_LOG_WEIGHT]
    if flipped >= 0:
        log_odds_in = min(max(-log_odds if here.included[flipped] else log_odds, -700.0), 700.0)
        trace.mass_in[flipped] += 1 / (1 + math.exp(-log_odds_in)) / rate
        trace.mass_out[flipped] += 1 / (1 + math.exp(log_odds_in)) / rate
    needed = uniform * rate * math.exp(min(-log_odds, 700.0))  # the rate back that would do
    if needed > 1 + max(target.floor, target.least_affinity):
        return
    _set_rates(target, state, there)
    back = 1.0
    if flipped >= 0:
        back = there.rates[flipped]
    elif entering >= 0:
        back = _swap_rate(there, entering, leaving)
    if needed < back:
        state.counts[CURRENT] = 1 - state.counts[CURRENT]


@kernel
def run(target: Target, state: State, jumps: Ints, uniforms: Floats, trace: Trace) -> bool:
    """Make a proposal for each row of uniforms (steps, 3). Say whether the time is up."""
    counts = state.counts
    if not counts[STARTED]:
        counts[STARTED] = 1
        _weigh(target, state, state.visits[0])
        if counts[AT_LIMIT]:
            return True
        _set_rates(target, state, state.visits[0])
    for step in range(len(uniforms)):
        here = state.visits[counts[CURRENT]]
        total_rate = here.sums[_FLIP_RATE] + here.sums[_SWAP_RATE] + JUMP_RATE
        state.time[0] -= math.log(1 - uniforms[step, 0]) / total_rate
        trace.size[here.counts[_SIZE]] += 1 / total_rate
        while trace.times[counts[DRAWN]] <= state.time[0]:
            if counts[DRAWN] == len(trace.draws):
                return True
            for i in range(here.counts[_SIZE]):
                trace.draws[counts[DRAWN], i] = here.members[i]
            trace.log_weights[counts[DRAWN]] = here.sums[_LOG_WEIGHT]
            counts[DRAWN] += 1
        _propose(target, state, jumps, uniforms[step, 1] * total_rate, 1 - uniforms[step, 2], trace)
        if counts[AT_LIMIT]:
            return True
    return False
