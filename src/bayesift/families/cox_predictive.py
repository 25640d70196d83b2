"""Relative hazards and survival curves."""

from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import logsumexp

from bayesift.arrays import Floats, Ints
from bayesift.design.baselines import BaselineHazard
from bayesift.design.outcome import Outcome
from bayesift.design.rows import Rows
from bayesift.families.risk_sets import RiskSets
from bayesift.posterior.drawn import DrawnPredictive, described
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.predictive import Eta, Intercepts

_MOST_KNOTS = 32  # in a stratum


def baseline_hazard(rows: Rows, mean: Floats, design_effect: float) -> BaselineHazard:
    """Efron's estimate, from the fitted rows and the coefficients' posterior mean."""
    assert rows.exit is not None
    sets, eta = RiskSets(rows), rows.offset + rows.X @ mean
    log_totals, means = sets.steps_at(eta, np.ascontiguousarray(rows.X.T))
    log_steps = np.log(sets.step_weights) - log_totals
    strata = rows.strata
    ends = np.zeros(strata.max() + 1)
    np.maximum.at(ends, strata, rows.exit)
    edges = np.searchsorted(sets.strata, np.arange(len(ends) + 1))
    starts = np.searchsorted(sets.time_of_step, np.arange(len(sets.times) + 1))
    parts = []
    for low, high in pairwise(edges):
        if low < high:
            steps = np.arange(starts[high] - 1, starts[low] - 1, -1)  # forwards in time
            last = starts[high] - 1 - starts[low:high][::-1]
            logs = np.logaddexp.accumulate(log_steps[steps])[last]
            squares = np.logaddexp.accumulate((log_steps - log_totals)[steps])[last]
            size = min(int(np.sqrt(high - low)) + 1, _MOST_KNOTS)
            knots = np.unique(np.linspace(0, high - low - 1, size).round().astype(np.int64))
            shares = np.exp((log_steps[steps] - logs[knots, None]).clip(max=0))
            slopes = -(shares * (np.arange(len(steps)) <= last[knots, None])) @ means[steps]
            variances = design_effect * np.exp(squares - 2 * logs)
            parts.append((sets.times[low:high][::-1], logs, variances, low + knots, slopes))
    times, levels, variances, knots, slopes = map(np.concatenate, zip(*parts, strict=True))
    shares = rows.given_weights / rows.given_weights.sum()
    average = np.r_[shares @ rows.X, shares @ (rows.offset - rows.doubt / 2)]
    return BaselineHazard(edges, times, levels, variances, knots, slopes, ends, average)


class CoxPredictive(DrawnPredictive):
    """The outcome's "mean" is the hazard relative to the average row. That is a ratio, and so its
    posterior mean is the geometric one."""

    def __init__(self, posterior: Mixture, baseline: BaselineHazard) -> None:
        super().__init__(posterior)
        self.baseline = baseline

    @cached_property
    def _eta(self) -> Eta:
        return Eta(self.posterior)

    def mean(self, rows: Rows) -> Floats:
        return self.mean_given(self._eta.mean(rows), rows)

    def mean_given(self, eta: Floats, rows: Rows) -> Floats:
        *x, offset = self.baseline.average
        return np.asarray(np.exp((eta - offset - x @ self.centre).clip(max=300)))

    def interval(self, rows: Rows, tails: Floats, noisy: bool) -> Floats:
        x, offset = self.baseline.average[:-1], self.baseline.average[-1]
        apart = Rows.of(rows.X - x, rows.index, offset=rows.offset - offset, doubt=rows.doubt)
        eta = self._eta(apart, 0, tails)
        mean, ends = np.exp(eta.mean.clip(max=300)), np.exp(eta.quantiles.clip(max=300))
        return np.column_stack([mean, mean * np.sqrt(eta.variance), ends])

    def intercepts(self, zeros: Rows, outcome: Outcome) -> Intercepts:
        return Intercepts([], zeros.X[:0], np.empty(0), np.empty(0))

    def survival(self, rows: Rows, times: Floats, tails: Floats) -> Floats:
        """Of shape (rows, times, 2 + tails): mean, sd and quantiles. NaN after the follow-up."""
        baseline, eta = self.baseline, self.eta_under(rows, self.draws, self.noise(rows))
        table = np.full((len(rows), len(times), 2 + len(tails)), np.nan)
        strata = rows.strata
        for stratum in np.unique(strata):
            own, (low, high) = strata == stratum, baseline.edges[stratum : stratum + 2]
            risk = np.exp(eta[own].clip(-300, 300))
            places = low + np.searchsorted(baseline.times[low:high], times, side="right") - 1
            for t in np.flatnonzero(times <= baseline.ends[stratum]):
                hazard = self._cumulative_hazard(places[t], self.draws) if places[t] >= low else 0
                table[own, t] = described(np.exp(-risk * hazard), tails)
        return table

    def survival_under(self, rows: Rows, draws: Floats, noise: Floats, time: float) -> Floats:
        """A stratum's curve stays level after its follow-up."""
        baseline, hazards = self.baseline, np.zeros((len(rows), len(draws)))
        strata = rows.strata
        for stratum in np.unique(strata):
            low, high = baseline.edges[stratum : stratum + 2]
            if passed := int(np.searchsorted(baseline.times[low:high], time, side="right")):
                hazards[strata == stratum] = self._cumulative_hazard(low + passed - 1, draws)
        return np.asarray(
            np.exp(-hazards * np.exp(self.eta_under(rows, draws, noise).clip(-300, 300)))
        )

    def log_score(self, rows: Rows) -> Floats:
        """A step has no density, so the cumulative hazard is taken to be straight between knots."""
        assert rows.exit is not None
        baseline, scores = self.baseline, np.where(rows.y > 0, -np.inf, 0.0)
        strata = rows.strata
        eta = self.eta_under(rows, self.draws, self.noise(rows))
        entries = np.zeros(len(rows)) if rows.entry is None else rows.entry
        for stratum in np.unique(strata):
            own, (low, high) = strata == stratum, baseline.edges[stratum : stratum + 2]
            knots = baseline.knots[(baseline.knots >= low) & (baseline.knots < high)]
            if not len(knots := knots[len(knots) > 1 :]):
                continue
            times = np.r_[0, baseline.times[knots].clip(1e-300)]
            hazards = np.r_[0, np.exp(baseline.levels[knots].clip(-300, 300))]
            rates = np.diff(hazards) / np.diff(times) + 1e-300
            ends = np.array([entries[own], rows.exit[own]])
            piece = (np.searchsorted(times, ends) - 1).clip(0, len(knots) - 1)
            before, after = hazards[piece] + rates[piece] * (ends - times[piece])
            moved = (eta[own] + self._slopes(knots[piece[1]]) @ self._deviations.T).clip(-300, 300)
            logs = rows.y[own, None] * (np.log(rates[piece[1], None]) + moved)
            logs -= (after - before)[:, None] * np.exp(moved)
            scores[own] = logsumexp(logs, axis=1) - np.log(len(self.draws))
        return scores

    @cached_property
    def _deviations(self) -> Floats:
        return self.draws - self.centre

    def _slopes(self, places: Ints) -> Floats:
        knots, slopes = self.baseline.knots, self.baseline.slopes
        between = np.interp(places, knots, np.arange(len(knots)))
        below, share = np.floor(between).astype(int), (between % 1)[:, None]
        return np.asarray(
            (1 - share) * slopes[below] + share * slopes[np.ceil(between).astype(int)]
        )

    def _cumulative_hazard(self, place: int, draws: Floats) -> Floats:
        """By draw. Given the coefficients it is gamma, by Wilson and Hilferty's cube."""
        baseline, [slopes] = self.baseline, self._slopes(np.array([place]))
        spread = baseline.variances[place] / 9
        noise = np.maximum(1 - spread + np.sqrt(spread) * self.normals(len(draws), 2)[1], 0)
        logs = baseline.levels[place] + (draws - self.centre) @ slopes
        return np.asarray(np.exp(logs.clip(-300, 300)) * noise**3)
