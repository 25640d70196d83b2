"""Numbers, names and probabilities as a reader should meet them."""

import re
from collections.abc import Iterable

import numpy as np

from bayesift.fitting.records import FitRecord

_LIKELY = (0.99, "almost surely"), (0.9, "very likely"), (0.75, "likely")
OPEN = 0.25
"""From this probability up, the data leave a term open. Below it they give no evidence for it."""


def printable(text: object) -> str:
    """Spell out the characters that would move a terminal's cursor or reorder a line."""
    hidden = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
    return re.sub(hidden, lambda match: match[0].encode("unicode_escape").decode(), str(text))


def number(value: float, sd: float = np.inf) -> str:
    """Three significant digits, or as many as it takes to show a difference of one sd."""
    if not np.isfinite(value) or value == 0:
        return "" if np.isnan(value) else f"{value + 0:g}"
    more = np.floor(np.log10(abs(value))) - np.floor(np.log10(sd)) + 2 if 0 < sd < np.inf else 0
    digits = int(np.clip(more, 3, 12))
    if 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}".rstrip(".")


def percent(probability: float) -> str:
    """Never 0% or 100% for what is only nearly so."""
    if not 0.001 <= probability <= 0.999:
        return "<0.1%" if probability < 0.5 else ">99.9%"
    return f"{probability:.0%}" if 0.1 <= probability < 0.985 else f"{probability:.1%}"


def verdict(inclusion: float, is_kept: bool = False) -> str:
    """A low probability rules out only a large effect, so it is never called unlikely."""
    if words := next((words for least, words in _LIKELY if inclusion >= least), None):
        return words
    if is_kept:
        return "leans yes" if inclusion > 0.5 else "or a stand-in"
    return "unclear" if inclusion >= OPEN else "no evidence"


def names(terms: Iterable[str], most: int = 20, word: str = "and") -> str:
    listed = list(terms)
    if len(listed) > most:
        listed[most:] = [f"{len(listed) - most:,} more"]
    return f" {word} ".join(filter(None, [", ".join(listed[:-1]), *listed[-1:]]))


def subject(fit: FitRecord) -> str:
    return fit.family.subject(fit.data.outcome)


def scale(fit: FitRecord) -> str:
    """What a coefficient moves."""
    name = fit.data.outcome.name
    return name if fit.predictive.is_linear else f"the {fit.family.name} scale of {name}"


def scale_of_effects(fit: FitRecord) -> str:
    """The same, by its usual name if it has one."""
    return f"the log {baseline(fit.family.ratio)}" if fit.family.ratio else scale(fit)


def baseline(ratio: str) -> str:
    """What such ratios are ratios of."""
    return ratio.removesuffix(" ratio")
