"""Cox's partial likelihood, with strata, late entry and Efron's ties.

The rows lie on a tape of slots that runs back in time through each stratum. A row joins the risk
set at its exit, and leaves it at its entry, so each risk set is a running sum along the tape.
Tied events take one step each, in which the set holds a growing fraction of them (Efron 1977).
"""

import math

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.rows import Rows
from bayesift.kernels.elementary import exp, log
from bayesift.kernels.jit import inlined
from bayesift.kernels.lanes import LANES, maximum, spread, strip, total
from bayesift.kernels.profile import (
    DIAGONAL,
    INFORMATION,
    LOG_LIKELIHOOD,
    SCORE,
    Structure,
    evaluate,
    side_by_side,
)

_SIZES, _ROW, _LAST, _BEFORE = range(4)
"""Of `places`: the rows, slots and steps; each slot's row; and the two sums that a step mixes."""
_SIGNED_WEIGHT, _KEEP, _FRACTION, _STEP_WEIGHT, _EVENT_WEIGHT = range(5)
_RISK, _SUMS, _TOTAL, _ON_LAST, _ON_BEFORE = range(5)

_MOST_STEPS = 1024  # at one time; beyond, each stands for several events
_LEAST_LOG_RISK = -590.0


@inlined
def _running_sums(places: Ints, table: Floats, state: Floats, x: Floats) -> None:
    """sums[i] is that of risk × x before slot i. Taking slots in pairs halves the latency."""
    row, keep, risk, sums, running = places[_ROW], table[_KEEP], state[_RISK], state[_SUMS], 0.0
    sums[0] = 0.0
    for i in range(0, places[_SIZES, 1], 2):
        first, second = risk[i] * x[np.uint64(row[i])], risk[i + 1] * x[np.uint64(row[i + 1])]
        sums[i + 1] = keep[i] * running + first
        running = (keep[i] * keep[i + 1]) * running + (keep[i + 1] * first + second)
        sums[i + 2] = running


def _maximise(places: Ints, table: Floats, state: Floats, eta: Floats, out: Floats) -> None:
    n, slots, steps = places[_SIZES, 0], places[_SIZES, 1], places[_SIZES, 2]
    row, last, before = places[_ROW], places[_LAST], places[_BEFORE]
    risk, sums, totals, spare = state[_RISK], state[_SUMS], state[_TOTAL], out[DIAGONAL]
    top, value = -math.inf, spread(0.0)
    for i in range(n):
        top = eta[i] if eta[i] > top else top
    for v in range(len(eta) // LANES):
        relative = maximum(strip(eta)[v] - top, _LEAST_LOG_RISK)
        strip(spare)[v] = exp(relative)
        if v * LANES < n:
            value += strip(table[_EVENT_WEIGHT])[v] * (strip(eta)[v] - top)
    left, running = 0.0, 0.0  # Rows that leave take digits with them.
    sums[0] = 0.0
    for i in range(slots):
        risk[i] = table[_SIGNED_WEIGHT, i] * spare[row[i]]
        sums[i + 1] = running = table[_KEEP, i] * running + risk[i]
        left -= min(risk[i], 0.0)
    for e in range(steps):
        fraction = table[_FRACTION, e]
        totals[e] = fraction * sums[last[e]] + (1 - fraction) * sums[before[e]]
    for v in range(-(-steps // LANES)):
        strip(totals)[v] = size = maximum(strip(totals)[v], 1e-14 * left + 1e-290)
        value -= strip(table[_STEP_WEIGHT])[v] * log(size)

    # Each row's cumulative hazard is the same sum, taken the other way.
    for i in range(slots + 1):
        sums[i] = 0.0
    for e in range(steps):
        fraction, weight, inverse = table[_FRACTION, e], table[_STEP_WEIGHT, e], 1 / totals[e]
        sums[last[e]] += fraction * weight * inverse
        sums[before[e]] += (1 - fraction) * weight * inverse
        state[_ON_LAST, e] = fraction * math.sqrt(weight) * inverse
        state[_ON_BEFORE, e] = (1 - fraction) * math.sqrt(weight) * inverse
    for i in range(len(eta)):
        spare[i] = 0.0
    running = 0.0
    for i in range(slots - 1, -1, -1):
        running = table[_KEEP, i + 1] * running + sums[i + 1]
        spare[row[i]] += risk[i] * running
    for i in range(n):
        out[INFORMATION, i] = expected = max(spare[i], 0.0)
        out[SCORE, i] = table[_EVENT_WEIGHT, i] - expected
    out[LOG_LIKELIHOOD, 0] = total(value)


def _reduce(places: Ints, table: Floats, state: Floats, x: Floats, out: Floats) -> None:
    """Each step's mean of x over its risk set, times the root of its weight."""
    _running_sums(places, table, state, x)
    last, before, sums, means = places[_LAST], places[_BEFORE], state[_SUMS], out[0]
    on_last, on_before = state[_ON_LAST], state[_ON_BEFORE]
    for e in range(places[_SIZES, 2]):
        means[e] = on_last[e] * sums[np.uint64(last[e])] + on_before[e] * sums[np.uint64(before[e])]


class RiskSets:
    """A row's `trials` are how many subjects it stands for. Event times run backwards."""

    def __init__(self, rows: Rows) -> None:
        assert rows.exit is not None
        n, is_late = len(rows), rows.entry is not None
        row = np.tile(np.arange(n), 1 + is_late)
        time = rows.exit if rows.entry is None else np.r_[rows.exit, rows.entry]
        kind = np.r_[1 + rows.y, np.zeros(n * is_late)]  # At one time: entries, censored, events.
        stratum = np.zeros(len(row), np.int64) if rows.stratum is None else rows.stratum[row]
        order = np.lexsort((kind, -time, stratum))
        row, time, kind, stratum = row[order], time[order], kind[order], stratum[order]
        sign = np.where(kind == 0, -1.0, 1.0)
        keep = np.r_[False, (np.diff(stratum) == 0) & (np.cumsum(sign)[:-1] > 0)]

        events = np.flatnonzero(kind == 2)
        is_first = ~keep[events] | (time[events] != time[events - 1]) | (kind[events - 1] != 2)
        first = events[is_first]
        self.event_rows, self.time_of_event = row[events], np.cumsum(is_first) - 1
        self.times, self.strata = time[first], stratum[first]
        subjects, self.weights = (
            np.bincount(self.time_of_event, values[self.event_rows])
            for values in (rows.trials, rows.weights)
        )
        steps = np.minimum(subjects, _MOST_STEPS).astype(np.int64)
        self.time_of_step = own = np.repeat(np.arange(len(first)), steps)
        within = np.arange(len(own)) - (np.cumsum(steps) - steps)[own]
        self.fractions = (within + 0.5) / steps[own] + 0.5 / subjects[own]
        self.step_weights = (self.weights / steps)[own]
        last, before = first + np.bincount(self.time_of_event), first * keep[first]
        places = [[n, len(row), len(own)], row, last[own], before[own]]
        table = [sign * rows.weights[row], keep, self.fractions, self.step_weights]
        width = max(len(row), len(own))
        self.structure = Structure(
            _maximise,
            _reduce,
            side_by_side(places, width, np.int64),
            side_by_side([*table, rows.weights * rows.y], width, float),
            _ON_BEFORE + 1,
            n,
            len(own),
        )

    @property
    def saturated(self) -> float:
        """The log likelihood if those who fail at each time had all the risk."""
        tied = self.weights[self.time_of_step]
        return float(-self.step_weights @ np.log(self.fractions * tied))

    def steps_at(self, eta: Floats, X: Floats) -> tuple[Floats, Floats]:
        """By step: the log of the risk set's total, and its means of X (columns, rows)."""
        _, profile = evaluate(self.structure, eta, X)
        steps = len(self.step_weights)
        means = profile.reduced[:, :steps].T / np.sqrt(self.step_weights)[:, None]
        return np.log(profile.state[_TOTAL, :steps]) + eta.max(), means

    def by_time(self, values: Floats) -> Floats:
        """Sums over the steps."""
        starts = np.flatnonzero(np.diff(self.time_of_step, prepend=-1))
        return np.asarray(np.add.reduceat(values, starts))

    def schoenfeld(self, eta: Floats, X: Floats) -> Floats:
        """By event and column: the residual."""
        means = self.by_time(self.steps_at(eta, X)[1] * self.step_weights[:, None])
        return np.asarray(
            X.T[self.event_rows] - (means / self.weights[:, None])[self.time_of_event]
        )
