"""Yes or no, or the number of events in a known number of trials."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, betaln, expit

from bayesift.arrays import Bools, Floats
from bayesift.families.base import CountFamily


@dataclass(frozen=True)
class Binomial(CountFamily):
    """Logistic regression: η is the log odds of the event."""

    name = "binomial"
    ratio = "odds ratio"
    support = "0 or 1, or with trials a whole number up to them"

    def softplus_form(self, y: Floats, trials: Floats) -> tuple[Floats, float]:
        return trials, 0.0

    def mean(self, eta: Floats, trials: Floats) -> Floats:
        return np.asarray(trials * expit(eta))

    def variance(self, mean: Floats, trials: Floats) -> Floats:
        return np.asarray(mean * (1 - mean / np.maximum(trials, 1)))

    def log_density(self, y: Floats, eta: Floats, trials: Floats) -> Floats:
        ways = -np.log1p(trials) - betaln(y + 1, trials - y + 1)
        return np.asarray(ways + y * eta - trials * np.logaddexp(0, eta))

    def cdf(self, y: Floats, mean: Floats, trials: Floats) -> Floats:
        below = betainc(np.maximum(trials - y, 1), y + 1, 1 - mean / np.maximum(trials, 1))
        return np.where(y >= trials, 1.0, below)

    def unsuited(self, y: Floats, trials: Floats) -> Bools:
        return np.asarray(super().unsuited(y, trials) | (y > trials))

    def is_constant(self, y: Floats, trials: Floats) -> bool:
        return not y.any() or bool((y == trials).all())

    def effective_n(self, y: Floats, trials: Floats) -> float:
        # Half as many columns as rows separate any outcome, and fewer do if events are rare.
        return float(min(trials.sum() / 2, 2 * y.sum(), 2 * (trials - y).sum()))

    def overdispersion_remedy(self, trials: Floats) -> str | None:
        return None if trials.max() == 1 else "Give every row the weight 1 / that factor."
