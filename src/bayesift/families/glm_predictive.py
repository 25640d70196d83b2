"""Predictive distributions of counts, by quadrature over η."""

import numpy as np
from scipy.special import logsumexp, ndtri

from bayesift.arrays import Floats
from bayesift.design.rows import Rows
from bayesift.marginal.glm.likelihood import RowDistribution
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.predictive import COMPONENTS, Predictive
from bayesift.posterior.quadrature import Nodes, NormalRules, Rules, SplitPosterior

_AROUND_PEAK = np.arange(-12, 12.1, 0.6)  # in widths of the likelihood
_GENTLE = 0.5  # A log likelihood that changes less over one sd of η gives its tails no weight.
_ROWS_AT_ONCE = 16  # The nodes of more would not stay in the cache.


class GLMPredictive(Predictive):
    def __init__(self, posterior: Mixture, family: RowDistribution) -> None:
        self.posterior, self.family = SplitPosterior(posterior), family
        self.has_background = posterior.background is not None
        if self.posterior.drawn_share > 0.1:  # The nodes of more rows would not stay in the cache.
            self.rows_at_once = 64

    def mean_given(self, eta: Floats, rows: Rows) -> Floats:
        return self.family.mean(eta, rows.trials[:, None])

    def mean(self, rows: Rows) -> Floats:
        _, means, weights = self._means(rows, np.empty(0))
        return means @ weights

    def interval(self, rows: Rows, tails: Floats, noisy: bool) -> Floats:
        rules, means, weights = self._means(rows, tails[:0] if noisy else tails)
        mean = means @ weights
        doubt = (means - mean[:, None]) ** 2 @ weights
        if not noisy:
            ends = self.mean_given(rules.quantiles, rows)
            if self.has_background:  # A far tail of η can draw the mean past a quantile.
                ends = np.sort(np.column_stack([ends, mean]))[:, [0, -1]]
            return np.column_stack([mean, np.sqrt(doubt), ends])
        noise = self.family.variance(means, rows.trials[:, None]) @ weights
        sd, ends = np.sqrt(doubt + noise), np.empty((len(rows), 2))
        # A few nodes will do only where the noise smooths over the gaps between them.
        sharp = doubt > noise / 2
        for is_sharp in np.unique(sharp):
            some = np.flatnonzero(sharp == is_sharp)
            eta, weights = rules.closely_spaced(some) if is_sharp else rules.few(some)
            means, trials = self.mean_given(eta, rows[some]), rows.trials[some, None]
            for end, q in enumerate(tails):
                guess = (mean + ndtri(q) * sd)[some]
                given = self.family, means, weights, trials, q
                if self.family.has_edge:
                    ends[some, end] = _count_quantile(*given, guess, sd[some] / 16)
                else:
                    ends[some, end] = _positive_quantile(*given)
        return np.column_stack([mean, sd, ends])

    def log_score(self, rows: Rows) -> Floats:
        scores, every = [], np.arange(len(rows))
        for share, rules in self.posterior.parts(rows):
            if isinstance(rules, NormalRules):
                scores.append(np.log(share) + self._normal_log_score(rows, rules))
            else:
                scores.append(np.log(share) + self._log_average(rows, rules.usual(every)))
        return np.asarray(logsumexp(scores, axis=0))

    def _means(self, rows: Rows, tails: Floats) -> tuple[Rules, Floats, Floats]:
        """The rules, and the outcome's mean at their usual nodes, and the nodes' weights."""
        rules = self.posterior.rules(rows, tails)
        eta, weights = rules.usual(np.arange(len(rows)))
        return rules, self.mean_given(eta, rows), weights

    def _normal_log_score(self, rows: Rows, rules: NormalRules) -> Floats:
        family, y, trials, scores = self.family, rows.y, rows.trials, np.empty(len(rows))
        # The chance of one of two outcomes is a mean, but a count may be far out in a tail.
        binary = family.inside(np.full(len(rows), 2.0), trials, 0) == 1
        _, slope, bend = family.derivatives(y, trials, rules.summary.mean, family.log_dispersion)
        is_gentle = binary | ((slope**2 + bend) * rules.summary.variance < _GENTLE**2)
        for rule, own in (rules.usual, is_gentle), (rules.far_reaching, ~is_gentle):
            places = np.flatnonzero(own)
            for start in range(0, len(places), _ROWS_AT_ONCE):
                some = places[start : start + _ROWS_AT_ONCE]
                scores[some] = self._log_average(rows[some], rule(some))
        # Where the likelihood is the narrower factor, the nodes must sit on its peak instead.
        some = np.flatnonzero((y >= 2 * family.has_edge) & (family.inside(y, trials, 2) == y))
        peak = family.best_eta(y[some], trials[some], 0)
        information = family.derivatives(y[some], trials[some], peak, family.log_dispersion)[2]
        information = information / family.extra_variance(y[some], trials[some])
        if (narrow := information * rules.summary.variance[some] > 1).any():
            own, mixture = rows[some[narrow]], rules.eta.thinned[COMPONENTS]
            grid = peak[narrow] + _AROUND_PEAK[:, None] / np.sqrt(information[narrow])
            places = grid - own.offset
            logs = [mixture.linear(own.X, own.doubt, density_at=at).log_density for at in places]
            joint = family.log_density(own.y, grid, own.trials) + logs
            scores[some[narrow]] = logsumexp(joint, axis=0) + np.log(grid[1] - grid[0])
        return scores

    def _log_average(self, rows: Rows, nodes: Nodes) -> Floats:
        logs = self.family.log_density(rows.y[:, None], nodes.eta, rows.trials[:, None])
        peak = logs.max(axis=1)
        logs -= peak[:, None]
        return np.asarray(peak + np.log(np.exp(logs, out=logs) @ nodes.weights))


def _positive_quantile(
    family: RowDistribution, means: Floats, weights: Floats, trials: Floats, q: float
) -> Floats:
    """On the log scale: gallop away from the mean, and then close in by false position."""

    def excess(logs: Floats) -> Floats:
        cdf = family.cdf(np.exp(logs)[:, None], means, trials) @ weights
        return np.asarray(ndtri(cdf.clip(1e-300, 1 - 1e-16)) - ndtri(q))

    far = np.log(means) @ weights
    step, near = -0.5 * np.sign(at_far := excess(far)), far
    at_near = at_far
    while (is_short := (at_near * at_far > 0) & (np.abs(step) < 200)).any():
        far, at_far = np.where(is_short, near, far), np.where(is_short, at_near, at_far)
        near, step = near + is_short * step, step * (1 + is_short)
        at_near = excess(near)
    for _ in range(40):
        if not (is_open := (np.abs(at_near) > 1e-7) & (at_near * at_far < 0)).any():
            break
        share = np.divide(at_near, at_near - at_far, out=np.zeros(len(near)), where=is_open)
        at_new = excess(new := near + share * (far - near))
        crossed = at_new * at_near < 0
        far, at_far = np.where(crossed, near, far), np.where(crossed, at_near, at_far / 2)
        near, at_near = new, at_new
    return np.asarray(np.exp(near))


def _count_quantile(
    family: RowDistribution,
    means: Floats,
    weights: Floats,
    trials: Floats,
    q: float,
    guess: Floats,
    first_step: Floats,
) -> Floats:
    """The least count whose cdf reaches q: gallop away from the guess, and then bisect."""
    low, high = np.full(len(guess), -1.0), np.full(len(guess), np.inf)
    trial, reach = np.floor(guess.clip(0, 1e100)), np.ceil(first_step.clip(1, 1e100))
    # Huge counts have no digits left for single steps.
    while len(rows := np.flatnonzero((high - low > 1 + 1e-15 * low.clip(0)) & (low < 1e200))):
        enough = family.cdf(trial[rows, None], means[rows], trials[rows]) @ weights >= q
        high[rows[enough]], low[rows[~enough]] = trial[rows[enough]], trial[rows[~enough]]
        middle = np.floor((low + high) / 2)
        trial = np.where(
            trial == high, np.maximum(high - reach, middle), np.minimum(low + reach, middle)
        )
        reach *= 2
    return high
