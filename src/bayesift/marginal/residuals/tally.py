"""Values that an outcome repeats: its commonest one, and those that look like codes."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesift.arrays import Bools, Floats
from bayesift.marginal.residuals.ramp import ramp

TIES = 0.5, 0.3  # the share of the rows that have one same outcome
_MOST_CODES = 3  # at each end, such as 97, 98 and 99
_KEPT = 8  # values at each end, and of the commonest
_APART = 3  # a code over the next value
_DIGITS = 6  # of a code
_USUAL_STARTS = "7.7", "8.8", "9.0", "9.7", "9.8", "9.9"  # as in 77, -9 and 999
_WRITTEN = r"-9|-?(9+[789]|77+|88+)(\.9+)?"  # It passes for a code even in one row.
_USUAL, _SURE = 2, 16  # how much further out such a code counts, and one that is also negative
_PLAIN = 24  # ranges of the other outcomes, from which such a code needs no residual to show it
NO_WEIGHT = 1e-30  # of a row that is set aside


@dataclass(frozen=True)
class Tally:
    """The counts of the lowest, highest and commonest values. The pieces of a stream add up."""

    values: Floats  # in rising order
    counts: Floats
    total: float

    @classmethod
    def of(cls, y: Floats, counts: Floats, total: float | None = None) -> "Tally":
        values, places = np.unique(y[counts > 0], return_inverse=True)
        sums = np.bincount(places, counts[counts > 0]).astype(float)
        kept = np.zeros(len(values), dtype=bool)
        kept[:_KEPT] = kept[-_KEPT:] = kept[np.argsort(sums)[-_KEPT:]] = True
        return cls(values[kept], sums[kept], total or float(sums.sum()))

    def __add__(self, other: "Tally") -> "Tally":
        values, counts = np.r_[self.values, other.values], np.r_[self.counts, other.counts]
        return Tally.of(values, counts, self.total + other.total)

    @property
    def ties(self) -> float:
        """The share of the rows that have the commonest value."""
        return float(self.counts.max() / self.total)

    @property
    def tied(self) -> float:
        """The same, but 0 unless it is large."""
        return self.ties * (1 - ramp(self.ties, TIES))

    @cached_property
    def codes(self) -> Floats:
        """Outcomes that may stand for something else, as -999 does. Their residuals decide."""
        low = _codes_at_start(self.values, self.counts, -1)
        high = _codes_at_start(self.values[low:][::-1], self.counts[low:][::-1], 1)
        return np.concatenate([self.values[:low], self.values[len(self.values) - high :]])

    def distances(self, y: Floats, residuals: Floats) -> Floats:
        """How far out the rows with these outcomes count."""
        others = self._others
        # Most rows of a 0/1 outcome can be fitted exactly, and that makes none of the others wild.
        step = np.diff(others).min() if 1 < len(others) < _KEPT else 0
        distances = np.maximum(np.abs(residuals), step)
        for code in self.codes:
            distances[y == code] *= self._emphasis(code)
        return np.asarray(distances)

    @property
    def plain_codes(self) -> list[float]:
        """The usual codes that lie so far outside the other outcomes that no model is asked."""
        low, high = self._others[[0, -1]]
        return [
            code
            for code in filter(_is_usual, self.codes)
            if self._emphasis(code) * max(low - code, code - high) > _PLAIN * (high - low)
        ]

    @cached_property
    def _others(self) -> Floats:
        return np.setdiff1d(self.values, self.codes)

    def _emphasis(self, code: float) -> int:
        if not _is_usual(code):
            return 1
        return _SURE if self._others[0] >= 0 > code + self._others[-1] else _USUAL


def plainly_coded(y: Floats, counts: Floats) -> Bools:
    """The rows whose outcome alone shows it to be a code, unless they are most of the rows."""
    may_have = _is_usual(y.min()) or _is_usual(y.max())  # This spares most tables a sort.
    coded = np.isin(y, Tally.of(y, counts).plain_codes if may_have else [])
    return np.asarray(coded & (counts @ coded <= counts.sum() / 2))


def may_be_coded(y: Floats, counts: Floats) -> Bools:
    """The rows that repeat a possible code, or hold an extreme that is written as -999 is."""
    tally = Tally.of(y, counts)
    ends = [*tally.values[:_MOST_CODES], *tally.values[-_MOST_CODES:]]
    written = [value for value in ends if re.fullmatch(_WRITTEN, f"{value:.15g}")]
    return np.isin(y, [*tally.codes, *written])


def _codes_at_start(values: Floats, counts: Floats, sign: int) -> int:
    """Up to the last value that has this sign, is repeated, and lies far beyond the next.

    Two values are always left, so an outcome of two has no code.
    """
    for last in reversed(range(min(_MOST_CODES, len(values) - 2))):
        is_apart = sign * values[last] > max(_APART * sign * values[last + 1], 0)
        if is_apart and counts[: last + 1].max() > 1 and _may_be_code(values[last]):
            return last + 1
    return 0


def _may_be_code(value: float) -> bool:
    """A long number, such as log(0.01), was computed. A round one, such as 500, is an amount."""
    is_amount = value > 0 and _has_at_most(1, value)
    return _is_usual(value) or (_has_at_most(_DIGITS, value) and not is_amount)


def _is_usual(code: float) -> bool:
    return _has_at_most(_DIGITS, code) and f"{abs(code):e}".startswith(_USUAL_STARTS)


def _has_at_most(digits: int, value: float) -> bool:
    return math.isclose(value, float(f"{value:.{digits}g}"), rel_tol=1e-12)
