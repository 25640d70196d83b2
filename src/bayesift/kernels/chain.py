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
from bayesift.kernels.sweep import Sweep, add_column, block_change, drop_column, refresh

COLUMNS, SIZE, DRAWN, OUTGROWN = range(4)
EXTRA, TIME = range(2)

_LEAST_PIVOT = 1e-11
_REBUILD_EVERY = 512


class Terms(NamedTuple):
    """The terms in play. The first `plain` have one column, no relatives, and are of stage 0."""

    term: Ints  # each one's number in the rules
    edge: Ints  # term t has the columns edge[t]:edge[t + 1]
    log_factor: Floats  # (padded terms,): beyond the rules'
    log_odds: Floats  # (padded terms,): the rules' own
    plain: int
    can_grow: bool  # larger tables could be had, so a model at their limit must be reported


class Walker(NamedTuple):
    state: Floats  # (padded terms,): 1 if the term is in, else 0
    before: Floats  # the same, before a jump
    odds: Floats  # (padded terms,): log odds of flipping
    rates: Floats  # (padded terms,)
    flips: Floats  # (padded terms,): probability of flipping, and of not
    stays: Floats
    members: Ints
    present: Bools
    tally: Ints
    other_tally: Ints
    block: Floats
    counts: Ints  # COLUMNS, SIZE, DRAWN, OUTGROWN
    numbers: Floats  # EXTRA: the log factors and determinant; TIME


class Record(NamedTuple):
    on: Floats  # (padded terms,): time integrals of the conditional probability of being in
    off: Floats
    size: Floats
    times: Floats  # when to take the draws, and then when to stop
    draws: Ints  # (draws, most terms)
    log_weights: Floats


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
    return float(lane(_curve(curves, spread(r), spread(0.0), k * 0, k), 0))


@helper
def _flip(sweep: Sweep, terms: Terms, curves: BayesFactorCurves, walker: Walker, t: int) -> float:
    """Flip term t, and return the least relative pivot."""
    counts, term, least = walker.counts, terms.term[t], 1.0
    entering = walker.state[t] < 0.5
    for j in range(terms.edge[t], terms.edge[t + 1]):
        k, pivot = counts[COLUMNS], 0.0
        if entering:
            pivot = add_column(sweep, k, j)
            least = min(least, pivot / sweep.diagonal[j])
        else:
            for m in range(k):
                pivot += sweep.rows[m, j] ** 2
            drop_column(sweep, k, j)
        counts[COLUMNS] += 1 if entering else -1
        if curves.penalised:
            walker.numbers[EXTRA] -= math.log(max(pivot, 1e-300)) / 2
    walker.numbers[EXTRA] += terms.log_factor[t] if entering else -terms.log_factor[t]
    walker.state[t], walker.present[term] = entering, entering
    walker.members[counts[SIZE]] = term
    counts[SIZE] += 1 if entering else -1
    for i in range(0 if entering else counts[SIZE]):
        if walker.members[i] == term:
            walker.members[i] = walker.members[counts[SIZE]]
    return least


@helper
def _rebuild(
    sweep: Sweep, terms: Terms, curves: BayesFactorCurves, walker: Walker, least: float
) -> bool:
    """Build the model of `walker.state` afresh. Say whether every term of it could be kept."""
    whole, t = True, -1
    while t < len(terms.term):
        if t < 0:
            walker.counts[COLUMNS], walker.counts[SIZE], walker.numbers[EXTRA] = 0, 0, 0.0
            for j in range(len(sweep.inside)):
                sweep.inside[j] = 0.0
        else:
            wanted = walker.state[t] > 0.5
            walker.state[t], walker.present[terms.term[t]] = 0.0, False
            if wanted:
                fits = walker.counts[COLUMNS] + terms.edge[t + 1] - terms.edge[t] <= len(sweep.rows)
                if not fits or _flip(sweep, terms, curves, walker, t) < least:
                    walker.state[t], whole, t = 0.0, False, -2
        t += 1
    return whole


@helper
def _weigh(
    sweep: Sweep, terms: Terms, rules: PriorTable, curves: BayesFactorCurves, walker: Walker
) -> float:
    """Fill in the log odds of flipping each term, and return the model's own log weight."""
    k, size, tally = walker.counts[COLUMNS], walker.counts[SIZE], walker.tally
    r, zero = refresh(sweep, k), size * 0
    factors = count_by_stage(rules, walker.members, size, walker.present, tally)
    sized, fit = size_prior(rules, tally, zero, zero), _one_curve(curves, r, k)
    up = size_prior(rules, tally, zero, zero + 1) - sized - fit
    down = size_prior(rules, tally, zero, zero - 1) - sized - fit
    for v in range((terms.plain + LANES - 1) // LANES):
        inside, pivot, effect = (
            strip(sweep.inside)[v],
            strip(sweep.pivots)[v],
            strip(sweep.effects)[v],
        )
        sign = 1 - 2 * inside
        odds = _curve(curves, r - sign * effect * effect / pivot, inside, k - 1, k + 1)
        odds += where(inside > 0.5, down, up)
        odds += sign * (strip(terms.log_factor)[v] + strip(terms.log_odds)[v])
        if curves.penalised:
            odds -= 0.5 * log(maximum(pivot, 1e-300))
        full_rank = pivot > strip(sweep.diagonal)[v] * (1 - inside) * _LEAST_PIVOT
        strip(walker.odds)[v] = where(full_rank, odds, BLOCKED)
    widest = 1
    for t in range(terms.plain, len(terms.term)):
        term, width = terms.term[t], terms.edge[t + 1] - terms.edge[t]
        step, widest = 1 - 2 * int(walker.state[t]), max(widest, width)
        if not parents_in(rules, walker.present, term):
            prior = BLOCKED
        elif rules.child_start[term] == rules.child_start[term + 1]:
            prior = size_prior(rules, tally, rules.stage[term], step) + step * terms.log_odds[t]
        else:
            walker.members[size], walker.present[term] = term, step > 0
            prior = count_by_stage(
                rules, walker.members, size + (step > 0), walker.present, walker.other_tally
            )
            prior += size_prior(rules, walker.other_tally, zero, zero) - factors
            walker.present[term] = step < 0
        walker.odds[t] = BLOCKED
        if prior > BLOCKED / 2:
            change, log_determinant, least = block_change(
                sweep, k, terms.edge[t], width, walker.block
            )
            if least > _LEAST_PIVOT:
                odds = _one_curve(curves, r - step * change, k + step * width) - fit + prior - sized
                walker.odds[t] = (
                    odds + step * terms.log_factor[t] - curves.penalised * log_determinant / 2
                )
    for t in range(len(terms.term), len(walker.odds)):
        walker.odds[t] = BLOCKED
    if terms.can_grow and k + widest > len(sweep.rows):
        walker.counts[OUTGROWN] = 1
    return float(fit + sized + factors + walker.numbers[EXTRA])


@kernel
def climb(
    sweep: Sweep, terms: Terms, rules: PriorTable, curves: BayesFactorCurves, walker: Walker
) -> float:
    """Make the best flip until none helps, and return the log weight of the model reached."""
    _rebuild(sweep, terms, curves, walker, _LEAST_PIVOT)
    for _ in range(4 * len(terms.term)):
        log_weight, best = _weigh(sweep, terms, rules, curves, walker), 0
        for t in range(len(terms.term)):
            best = t if walker.odds[t] > walker.odds[best] else best
        if walker.odds[best] < 1e-4 or log_weight < BLOCKED / 2:
            return log_weight
        _flip(sweep, terms, curves, walker, best)
    return _weigh(sweep, terms, rules, curves, walker)


@kernel
def run(
    sweep: Sweep,
    terms: Terms,
    rules: PriorTable,
    curves: BayesFactorCurves,
    walker: Walker,
    jumps: Ints,
    jump_rate: float,
    uniforms: Floats,
    record: Record,
) -> bool:
    """Take a step for each row of uniforms (steps, 3). Say whether the time is up.

    A row of `jumps` lists terms, and then -1s. A visit counts with its expected length.
    """
    width, counts = len(walker.odds) // LANES, walker.counts
    epsilon = min(0.5, 5 / len(terms.term))
    for step in range(len(uniforms)):
        if step % _REBUILD_EVERY == 0:
            _rebuild(sweep, terms, curves, walker, 0.0)
        log_weight = _weigh(sweep, terms, rules, curves, walker)
        if counts[OUTGROWN]:
            return True

        # Rates are kept in a unit that the largest cannot overflow.
        highest = spread(0.0)
        for v in range(width):
            highest = maximum(strip(walker.odds)[v], highest)
        top = 0.0
        for seat in range(LANES):
            top = max(top, lane(highest, seat))
        unit, sums = math.exp(-min(top, 600.0)), spread(0.0)
        for v in range(width):
            odds = strip(walker.odds)[v]
            scaled, small = exp(odds - top), exp(0 - absolute(odds))
            rate = where(strip(walker.state)[v] > 0.5, unit, scaled) + epsilon * (unit + scaled)
            rate = where(odds > BLOCKED / 2, rate, 0.0)
            strip(walker.rates)[v], sums, likelier = rate, sums + rate, 1 / (1 + small)
            strip(walker.flips)[v] = where(odds > 0, likelier, small * likelier)
            strip(walker.stays)[v] = where(odds > 0, small * likelier, likelier)
        flip_rate = total(sums)
        stay = unit / (flip_rate + jump_rate * unit)

        walker.numbers[TIME] -= stay * math.log(1 - uniforms[step, 0])
        while record.times[counts[DRAWN]] <= walker.numbers[TIME]:
            if counts[DRAWN] == len(record.draws):
                return True
            for i in range(counts[SIZE]):
                record.draws[counts[DRAWN], i] = walker.members[i]
            record.log_weights[counts[DRAWN]] = log_weight
            counts[DRAWN] += 1
        if stay > 1e-100:
            record.size[counts[SIZE]] += stay
            for v in range(width):
                inside, flips, stays = (
                    strip(walker.state)[v] > 0.5,
                    strip(walker.flips)[v],
                    strip(walker.stays)[v],
                )
                strip(record.on)[v] += stay * where(inside, stays, flips)
                strip(record.off)[v] += stay * where(inside, flips, stays)

        pick = uniforms[step, 1] * (flip_rate + jump_rate * unit)
        if pick < flip_rate:
            chosen = 0
            for t in range(len(terms.term)):
                if walker.rates[t] > 0:
                    chosen, pick = t, pick - walker.rates[t]
                    if pick < 0:
                        break
            _flip(sweep, terms, curves, walker, chosen)
        elif len(jumps):
            jump = jumps[
                min(int((pick - flip_rate) / (jump_rate * unit) * len(jumps)), len(jumps) - 1)
            ]
            _jump(
                sweep,
                terms,
                rules,
                curves,
                walker,
                jump,
                log_weight + math.log(1 - uniforms[step, 2]),
            )
    return False


@helper
def _jump(
    sweep: Sweep,
    terms: Terms,
    rules: PriorTable,
    curves: BayesFactorCurves,
    walker: Walker,
    jump: Ints,
    bar: float,
) -> None:
    """Flip all the terms of `jump`, and go back unless the log weight then passes `bar`."""
    for t in range(len(terms.term)):
        walker.before[t] = walker.state[t]
    for t in jump:
        if t >= 0:
            walker.state[t] = 1 - walker.state[t]
    whole = _rebuild(sweep, terms, curves, walker, _LEAST_PIVOT)
    if not whole or _weigh(sweep, terms, rules, curves, walker) < bar:
        for t in range(len(terms.term)):
            walker.state[t] = walker.before[t]
        _rebuild(sweep, terms, curves, walker, 0.0)
