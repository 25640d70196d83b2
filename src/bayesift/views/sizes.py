"""The size of an effect on η, told as a difference, a ratio or a percentage."""

import numpy as np

from bayesift.fitting.records import FitRecord
from bayesift.views.wording import baseline, number, scale

EXTREME = 1000
"""A ratio beyond this, or its inverse, is shown only if the data pin it down."""
UNKNOWN = "unknown"
_PINNED = 1.5  # the sd of its logarithm


def signed(value: float, sd: float = np.inf) -> str:
    """With no decimals finer than a hundredth of the sd."""
    if 0 < sd < np.inf and abs(value) < sd:
        decimals = 2 - int(np.floor(np.log10(sd)))
        if decimals <= 6:
            rounded = round(value, max(decimals, 0))
            return f"{rounded:+,.{max(decimals, 0)}f}" if rounded else "0"
    return "+" * bool(value > 0) + number(value, sd)


def ratio(log: float, sd: float = 0) -> str:
    """From its logarithm, and that one's sd."""
    if abs(log) > np.log(EXTREME) and (sd > _PINNED or abs(log) > np.log(1e9)):
        return f">{EXTREME:,}" if log > 0 else f"<{1 / EXTREME}"
    if abs(log) < 0.1 and 0 < sd < 0.01:
        return f"{np.exp(log):.3f}"
    return f"{np.exp(log):.2f}" if -2.3 < log < 0 else number(np.exp(log))


def percentage(log: float, sd: float = 0) -> str:
    """A large change is easier to read as a ratio."""
    if abs(log) > np.log(5):
        return f"×{ratio(log, sd)}".replace("×>", ">×").replace("×<", "<×")
    change = 100 * np.expm1(log)
    decimals = 2 if 0 < sd < 0.001 else 1 if abs(change) < 10 or 0 < sd < 0.01 else 0
    return f"{change:+.{decimals}f}%" if round(change, decimals) else "0%"


class Sizes:
    """How a fit's effects are told. For log(y) that is in percent of y."""

    def __init__(self, fit: FitRecord) -> None:
        self.fit, self.is_ratio = fit, fit.ratio is not None
        self.is_percent = self.is_ratio and fit.family.ratio is None

    @property
    def moved(self) -> str:
        """What an effect changes."""
        fit = self.fit
        if self.is_percent:
            return fit.data.outcome.name.partition("(")[2].removesuffix(")")
        return f"the {baseline(fit.ratio)}" if fit.ratio else scale(fit)

    @property
    def name(self) -> str:
        return self.fit.family.ratio or f"change in {self.moved}"

    def one(self, value: float, sd: float = 0) -> str:
        if np.isnan(value):
            return ""
        if not self.is_ratio:
            return signed(value, sd)
        factor = self.fit.ratio_scale
        return (percentage if self.is_percent else ratio)(factor * value, factor * sd)

    def estimate(self, mean: float, sd: float) -> str:
        """The mean of an extreme ratio follows the prior, so only its interval says anything."""
        return UNKNOWN if (size := self.one(mean, sd)).startswith(("<", ">")) else size

    def interval(self, lower: float, upper: float, sd: float) -> str:
        low, high = self.one(lower, sd), self.one(upper, sd)
        return low if low == high else f"{low} to {high}"

    def phrase(self, mean: float, sd: float) -> str:
        """Completes "goes with ..."."""
        size = self.one(mean, sd)
        if self.is_ratio and not self.is_percent:
            return f"{size} times {self.moved}"
        return f"a change in {self.moved} of {size}"
