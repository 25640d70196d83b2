"""Predictive distributions of counts, by quadrature over η."""

from functools import cached_property

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri, softmax

from bayesift.arrays import Floats
from bayesift.design.rows import Rows
from bayesift.marginal.glm.likelihood import RowDistribution
from bayesift.posterior.mixture import Linear, Mixture
from bayesift.posterior.predictive import COMPONENTS, Predictive

_AROUND_PEAK = np.arange(-12, 12.1, 0.6)  # in widths of the likelihood


class GLMPredictive(Predictive):
    def __init__(self, posterior: Mixture, family: RowDistribution) -> None:
        super().__init__(posterior)
        self.family = family

    def mean_given(self, eta: Floats, rows: Rows) -> Floats:
        return self.family.mean(eta, rows.trials[:, None])

    def mean(self, rows: Rows) -> Floats:
        nodes, weights = self._nodes(rows, self.eta(rows), 256, 1024)
        return self.mean_given(nodes, rows) @ weights

    def interval(self, rows: Rows, tails: Floats, noisy: bool) -> Floats:
        eta = self.eta(rows, 0, None if noisy else tails)
        nodes, weights = self._nodes(rows, eta, 256, 1024)
        means = self.mean_given(nodes, rows)
        mean = means @ weights
        doubt = (means - mean[:, None]) ** 2 @ weights
        if not noisy:
            return np.column_stack([mean, np.sqrt(doubt), self.mean_given(eta.quantiles, rows)])
        noise = self.family.variance(means, rows.trials[:, None]) @ weights
        sd, ends = np.sqrt(doubt + noise), np.empty((len(rows), 2))
        # A few nodes will do only where the noise smooths over the gaps between them.
        sharp = doubt > noise / 2
        for is_sharp in np.unique(sharp):
            some = np.flatnonzero(sharp == is_sharp)
            if is_sharp:
                nodes, weights = self._fine_nodes(rows[some])
            else:
                nodes, weights = self._nodes(rows, eta, 8, 40)
                nodes = nodes[some]
            means, trials = self.mean_given(nodes, rows[some]), rows.trials[some, None]
            for end, q in enumerate(tails):
                guess = (mean + ndtri(q) * sd)[some]
                ends[some, end] = _count_quantile(
                    self.family, means, weights, trials, q, guess, sd[some] / 16
                )
        return np.column_stack([mean, sd, ends])

    def log_score(self, rows: Rows) -> Floats:
        family, y, trials, eta = self.family, rows.y, rows.trials, self.eta(rows)
        nodes, weights = self._nodes(rows, eta, COMPONENTS, 8 * COMPONENTS)
        scores = logsumexp(family.log_density(y[:, None], nodes, trials[:, None]), 1, weights)
        # Where the likelihood is the narrower factor, the nodes must sit on its peak instead.
        some = np.flatnonzero((y >= 2) & (family.inside(y, trials, 2) == y))
        peak = family.best_eta(y[some], trials[some], 0)
        information = family.derivatives(y[some], trials[some], peak, family.log_dispersion)[2]
        if (narrow := information * eta.variance[some] > 1).any():
            own = rows[some[narrow]]
            grid = peak[narrow] + _AROUND_PEAK[:, None] / np.sqrt(information[narrow])
            logs = [
                self.thinned.linear(own.X, density_at=at - own.offset).log_density for at in grid
            ]
            joint = family.log_density(own.y, grid, own.trials) + logs
            scores[some[narrow]] = logsumexp(joint, axis=0) + np.log(grid[1] - grid[0])
        return np.asarray(scores)

    @cached_property
    def _coarse(self) -> dict[int, Mixture]:
        return {size: self.thinned.thinned(size) for size in (8, 256, COMPONENTS)}

    def _fine_nodes(self, rows: Rows) -> tuple[Floats, Floats]:
        """Closely spaced quantiles of η, interpolated between fewer exact ones."""
        exact, fine = np.linspace(-4.5, 4.5, 25), np.linspace(-4.5, 4.5, 451)
        between = np.array([np.interp(fine, exact, unit) for unit in np.eye(len(exact))])
        return self.eta(rows, 0, ndtr(exact)).quantiles @ between, softmax(-(fine**2) / 2)

    def _nodes(
        self, rows: Rows, eta: Linear, components: int, budget: int
    ) -> tuple[Floats, Floats]:
        """A quadrature rule for η: Gauss–Hermite within a few components, with η's own moments."""
        coarse = self._coarse[components]
        z, hermite = np.polynomial.hermite_e.hermegauss(min(32, budget // len(coarse.weights)))
        parts = coarse.linear(rows.X, components=True)
        nodes = (parts.locations[:, :, None] + parts.scales[:, :, None] * z).reshape(len(rows), -1)
        weights = np.outer(coarse.weights, hermite / hermite.sum()).ravel()
        nodes -= (nodes @ weights)[:, None]
        nodes *= np.sqrt(eta.variance / np.maximum(nodes**2 @ weights, 1e-300))[:, None]
        return nodes + eta.mean[:, None], weights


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
