"""The Student-t fits of one model, and the rows that they show to be wild."""

from functools import cached_property

import numpy as np

from bayesift.arrays import Bools, Floats
from bayesift.design.collinearity import EXACT_FIT
from bayesift.design.noise import spread_of
from bayesift.marginal.autoregression import Starts
from bayesift.marginal.residuals.checks import LEAST_ROOM
from bayesift.marginal.residuals.gaps import tame_by_gaps
from bayesift.marginal.residuals.spread import Residuals
from bayesift.marginal.residuals.student import StudentFit, left_by, tameness
from bayesift.marginal.residuals.tally import NO_WEIGHT, TIES, Tally, may_be_coded, plainly_coded

_SPARED = 2  # the furthest rows, which have no say in the spread
_LEAST_NOISY = 5  # rows
_FINE = 7e-4  # of the range of the outcomes: misses of a coarser step may be real noise


class StudentFits:
    def __init__(self, residuals: Residuals, starts: Starts) -> None:
        self.residuals, self.rows, self.data = residuals, residuals.rows, residuals.data
        self.basis, self.starts = residuals.fit.basis, starts
        self.observed_y = self.data.observed.require_rows().y
        # Rows that are plainly coded have no say in any of the fits.
        frequencies = residuals.sandwich.frequencies
        self.is_aside = aside = plainly_coded(self.observed_y, frequencies)
        self.frequencies, self.counts = frequencies * ~aside, residuals.counts * ~aside
        self.weights = self.rows.weights * np.where(aside, NO_WEIGHT, 1)
        self.df = max(residuals.df - float(frequencies @ aside), 1)

    @cached_property
    def start(self) -> StudentFit:
        """Each row's residual from a fit without it, so that leverage cannot hide it."""
        own = self.residuals
        room = np.maximum(1 - own.sandwich.leverage(own.fit), LEAST_ROOM)
        room[self.starts.rows] = 1  # Without them, a series may have no level.
        left = left_by(self.basis, self.weights, own.values) if self.is_aside.any() else own.values
        return self._at(left / room, own.spread)

    @cached_property
    def plain(self) -> StudentFit:
        return self.refitted(self.start, 0)

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(self.rows.y, self.counts)

    @cached_property
    def observed_tally(self) -> Tally:
        """Whitening hides the codes."""
        return Tally.of(self.observed_y, self.residuals.sandwich.frequencies)

    @cached_property
    def is_coded(self) -> Bools:
        return np.isin(self.observed_y, self.observed_tally.codes)

    @cached_property
    def _may_be_coded(self) -> Bools:
        return may_be_coded(self.observed_y, self.residuals.sandwich.frequencies)

    @cached_property
    def may_be_wild(self) -> Bools:
        """Real outcomes, however large, are part of a treatment's average effect."""
        if not self.data.has_treatment:
            return np.ones(len(self.rows), dtype=bool)
        return self._may_be_coded

    @cached_property
    def _tame_by_gaps(self) -> Floats:
        counts, noise = self.frequencies, self.plain.spread * self.plain.scale
        sizes = self.observed_tally.distances(self.observed_y, self.plain.z * noise) / noise
        tame = tame_by_gaps(sizes, counts, self.tally.tied, counts * self.is_coded)
        return np.where(self.is_aside, NO_WEIGHT, np.where(self.may_be_wild, tame, 1))

    @cached_property
    def exact_residuals(self) -> Floats | None:
        """Those of the fit to the rows below the gap, if it leaves them no noise but rounding."""
        if self._tame_by_gaps.min() == 1:
            return None
        kept, values = self.weights * self._tame_by_gaps, self.residuals.values
        left = left_by(self.basis, kept, values)
        outcomes = np.unique(self.observed_y[self._tame_by_gaps > 0.5])
        step = np.diff(outcomes).min(initial=np.ptp(outcomes))
        beyond_rounding = np.maximum(np.abs(left) - step / 2, 0)
        # A sum of two rounded amounts leaves step² / 96 beyond half a step.
        floor = EXACT_FIT * values**2 + min(step, _FINE * np.ptp(outcomes)) ** 2 / 72
        return left if kept @ beyond_rounding**2 < kept @ floor else None

    @cached_property
    def tame(self) -> Floats:
        """Rows that hold all the noise, as a few discounts on a price do, are wild only if huge.

        If they are very few or were imputed, the fit is refused as a leak.
        """
        tame = self._tame_by_gaps
        if (left := self.exact_residuals) is None:
            return tame
        is_modest = np.abs(left) <= np.ptp(self.rows.y[tame > 0.5])
        is_noise = (tame < 1) & is_modest & ~self._may_be_coded
        is_whole = self.rows.certainty >= self.rows.share
        is_real = self.frequencies @ (is_noise & is_whole) >= _LEAST_NOISY
        return np.where(is_noise & is_real, 1, tame)

    @cached_property
    def even(self) -> StudentFit:
        """The spread says which rows are far out, and does not weigh them."""
        own, student = self.residuals, self.plain
        # A few wild rows must not pass for a noisy corner of the table.
        order = np.argsort(-np.abs(student.z))
        frequencies = self.frequencies.copy()
        frequencies[order] = np.clip(np.cumsum(frequencies[order]) - _SPARED, 0, frequencies[order])
        if not (effects := own.spread_effects(student.residuals, frequencies)):
            return student
        spread = own.spread * spread_of(effects, own.seen.X, own.fitted(student.residuals))
        return self.refitted(self._at(student.residuals, spread), 0)

    @property
    def has_noise(self) -> bool:
        """Or else most rows are fitted exactly, and the t fit would discard the others."""
        if self.tally.ties > TIES[0] or self.exact_residuals is not None:
            return False
        even = self.even
        rounding = 1e-12 * np.max(np.abs(self.rows.y - self.rows.offset) / even.spread)
        return bool(even.scale > rounding and even.mean(tameness(even.z, self.data.n_rows)) > 0.6)

    def variances(self, student: StudentFit) -> Floats:
        """Beyond what the precisions state. The floor keeps a few quiet rows from deciding all."""
        variances = (student.spread / self.residuals.spread) ** 2
        return variances / student.mean(variances) + 0.01

    def refitted(self, start: StudentFit, power: float) -> StudentFit:
        weights = self.weights / self.variances(start) ** power
        return start.refitted(self.basis, weights, self.residuals.values, self.df)

    def _at(self, residuals: Floats, spread: Floats) -> StudentFit:
        return StudentFit.at(residuals, spread, self.counts, self.df, self.starts)
