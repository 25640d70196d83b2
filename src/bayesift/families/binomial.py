"""Yes or no, or the number of events in a known number of trials."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, logit

from bayesift.arrays import Bools, Floats
from bayesift.design.adjustment import Overdispersion
from bayesift.design.outcome import Outcome
from bayesift.design.rows import Rows
from bayesift.families.counts import beta_cdf, logistic_constant
from bayesift.families.glm import GLM
from bayesift.kernels.derivatives import by_lanes, logistic
from bayesift.kernels.lanes import Lanes


@by_lanes
def _logit(y: Lanes, trials: Lanes, eta: Lanes, _: float) -> tuple[Lanes, Lanes, Lanes]:
    return logistic(y, trials - y, eta)


@dataclass(frozen=True)
class Binomial(GLM):
    """Logistic regression: η is the log odds of the event."""

    name = "binomial"
    ratio = "odds ratio"
    models_events = True
    support = "0 or 1, or with trials a whole number up to them"
    derivatives = _logit

    @property
    def unit_information(self) -> float:
        return 0.25  # one toss of a fair coin

    def link(self, mean: Floats) -> Floats:
        return np.asarray(logit(mean))

    def inverse_link(self, eta: Floats) -> Floats:
        return np.asarray(1 / (1 + np.exp(-np.maximum(eta, -700))))  # quicker than expit

    def variance(self, mean: Floats, trials: Floats) -> Floats:
        return np.asarray(mean * (1 - mean / np.maximum(trials, 1)))

    def log_constant(self, y: Floats, trials: Floats) -> Floats:
        return logistic_constant(y, trials - y)

    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats:
        below = beta_cdf(np.maximum(trials - y, 1), y + 1, np.maximum(trials - mean, 0), mean)
        return np.where(y >= trials, 1.0, below)

    def inside(self, y: Floats, trials: Floats, margin: float) -> Floats:
        return np.asarray(np.clip(y, margin, trials - margin))

    def best_eta(self, y: Floats, trials: Floats, margin: float) -> Floats:
        return np.asarray(np.log(np.maximum(y, margin) / np.maximum(trials - y, margin)))

    @classmethod
    def implied_by(cls, outcome: Outcome, y: Floats) -> list[str] | None:
        if outcome.has("exit") or outcome.has_classes:
            return None
        if outcome.has("trials"):
            return []
        if outcome.levels is not None or (np.isin(y, (0, 1)).all() and np.ptp(y) > 0):
            return [f"The outcome {outcome.name!r} has two values, so the family is binomial."]
        return None

    def event(self, outcome: Outcome) -> str | None:
        if outcome.has("trials"):
            return None
        return "1" if outcome.levels is None else outcome.levels[-1]

    def outside_support(self, y: Floats, trials: Floats) -> Bools:
        return np.asarray(super().outside_support(y, trials) | (y > trials))

    def is_constant(self, rows: Rows) -> bool:
        return not rows.y.any() or bool((rows.y == rows.trials).all())

    def effective_n(self, rows: Rows) -> float:
        # Half as many columns as rows separate any outcome, and fewer do if events are rare.
        events, trials = rows.weights @ rows.y, rows.weights @ rows.trials
        return float(min(trials / 2, 2 * events, 2 * (trials - events)))

    def overdispersion_remedy(self, trials: Floats) -> str | None:
        return None if trials.max() == 1 else "Use errors='robust'."

    def overdispersed(self, overdispersion: Overdispersion) -> "Binomial":
        return _Overdispersed(overdispersion)


@dataclass(frozen=True)
class _Overdispersed(Binomial):
    """For predictions: a beta-binomial whose variance is the one that was seen."""

    overdispersion: Overdispersion

    def variance(self, mean: Floats, trials: Floats) -> Floats:
        return super().variance(mean, trials) * self.extra_variance(mean, trials)

    def extra_variance(self, mean: Floats, trials: Floats) -> Floats:
        variance, trials = super().variance(mean, trials), np.maximum(trials, 1)
        return np.minimum(self.overdispersion.ratio(variance * (1 - 1 / trials)), trials)

    def log_density(self, y: Floats, eta: Floats, trials: Floats) -> Floats:
        extra = self.extra_variance(self.mean(eta, trials), trials) - 1
        correlation = np.clip(extra / np.maximum(trials - 1, 1), 1e-6 / (trials + 1), 1 - 1e-6)
        a, b = (self.inverse_link(side * eta) * (1 / correlation - 1) + 1e-100 for side in (1, -1))
        ways = -np.log1p(trials) - betaln(y + 1, trials - y + 1)
        return np.asarray(ways + betaln(y + a, trials - y + b) - betaln(a, b))

    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats:
        """A beta distribution for the count plus a uniform draw. A single trial needs none."""
        below, above = mean + 0.5, trials - mean + 0.5
        unit = (below * above / (self.variance(mean, trials) + 1 / 12) - 1) / (trials + 1)
        smooth = beta_cdf(below * unit, above * unit, y + 1, np.maximum(trials - y, 0))
        return np.where((trials > 1) & (y < trials), smooth, super().cdf(y, mean, trials))
