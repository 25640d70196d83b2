"""Student-t errors as a weighted least-squares problem, and when a table calls for them.

The t fit's weights act as sampling weights. They depend on the residuals, which a sandwich does not
know, so each residual is stretched by the factor that this costs (Huber's pseudo-observations).
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri

from bayesift.arrays import Floats, inverse_of
from bayesift.design.cross_products import cross_products
from bayesift.design.data import ModelData
from bayesift.design.noise import spread_of
from bayesift.errors import BayesiftError, count, listing
from bayesift.marginal.clustered_sandwich import ClusteredGaussianSandwich
from bayesift.marginal.gaussian_sandwich import GaussianSandwich
from bayesift.marginal.residuals.checks import LEAST_ROOM
from bayesift.marginal.residuals.gaps import tame_by_gaps
from bayesift.marginal.residuals.spread import Residuals
from bayesift.marginal.residuals.student import StudentFit, left_by, tameness
from bayesift.marginal.sandwich import Sandwich

# Each pair is where Student-t errors begin to be chosen, and where they are chosen in full.
_GAIN = 1.3, 2.0  # in precision over least squares, from discounting the tails
WILD_GAIN = 2.0, 4.0  # the part of that which is due to wild rows alone
_SPREAD_GAIN = 2.0, 3.5  # from discounting the noisy rows
_FIRST_GAIN, _FIRST_SKEWNESS = (1.05, 1.2), (0.5, 0.7)  # of the residuals of least squares
_DISAGREEMENT = 3.0, 2.0  # the z of the difference from least squares
_WORSE_FIT = 1.5, 1.2  # the squared error over that of least squares
_WRONG_TOTAL = 2.5, 1.7  # the z of the sum of the residuals
_WRONG_MEAN = 0.35, 0.2  # and their sum over that of their sizes
_BALANCE = 0.2, 0.35  # the lighter tail over the heavier
_ASYMMETRY = 3.0, 2.0  # the z of the step from the centre to the mean
_TIES = 0.5, 0.3  # the share of the rows that have one same outcome
_SURELY_WILD = 10, 30  # a residual over the largest tame one
_MOST_STRETCH = 3.0
_SPARED = 2  # the furthest rows, which have no say in the spread
_NAMED = 8
_FAR = 4.75  # scales from the fit, where a row has 15% of the largest weight


@dataclass(frozen=True)
class Discount:
    plain: Sandwich  # of the rows as they are
    strength: float  # from 0 for least squares to 1 for Student-t errors
    factors: Floats  # on the rows' weights
    y: Floats  # in place of the outcome
    tame: Floats  # 1 for the rows that count towards a mean, and 0 for wild ones
    shift: Floats  # the step from each row's centre to its mean
    doubts: Floats  # (rows, 2): errors in the fitted values, from that step and from the wild rows
    note: str

    def sandwich(self, data: ModelData) -> Sandwich:
        kind = _ClusteredDiscountedSandwich if data.is_clustered else _DiscountedSandwich
        return kind(data, self)


class _DiscountedSandwich(GaussianSandwich):
    def __init__(self, data: ModelData, discount: Discount) -> None:
        plain = discount.plain
        rows = replace(plain.rows, y=discount.y, weights=plain.rows.weights * discount.factors)
        products = cross_products(*rows.regression).counted_as(data.partialled.columns.n)
        super().__init__(replace(data, rows=rows, products=products))
        self.frequencies, self.doubts = plain.frequencies, discount.doubts
        self.sampling_weights = plain.sampling_weights * discount.factors

    def covariance(self, power: float) -> Floats:
        if not self.has_full_model:
            return super().covariance(power)
        doubts = self.reference.coordinates(self.doubts)
        values, vectors = np.linalg.eigh(super().covariance(1) + doubts @ doubts.T)
        return np.asarray((vectors * np.maximum(values, 1e-12 * values.max()) ** power) @ vectors.T)


class _ClusteredDiscountedSandwich(_DiscountedSandwich, ClusteredGaussianSandwich):
    pass


class Shares(NamedTuple):
    """How far each kind of row counts less, from 0 to 1."""

    wild: float
    tails: float
    spread: float


class _Candidate:
    """The Student-t fit of one model, and the case for it against least squares."""

    def __init__(self, residuals: Residuals) -> None:
        self.residuals, self.rows, self.data = residuals, residuals.rows, residuals.data
        self.basis = residuals.fit.basis

    @cached_property
    def start(self) -> StudentFit:
        """Each row's residual from a fit without it, so that leverage cannot hide it."""
        own = self.residuals
        room = np.maximum(1 - own.sandwich.leverage(own.fit), LEAST_ROOM)
        return StudentFit.at(own.values / room, own.spread, own.counts, own.df)

    @cached_property
    def plain(self) -> StudentFit:
        return self._refitted(self.start, 0)

    @cached_property
    def ties(self) -> float:
        """The share of the rows that have the commonest outcome."""
        counts, places = self.residuals.counts, np.unique(self.rows.y, return_inverse=True)[1]
        return float(np.bincount(places, counts).max() / counts.sum())

    @cached_property
    def tame(self) -> Floats:
        tied = self.ties * (1 - ramp(self.ties, _TIES))
        return tame_by_gaps(np.abs(self.plain.z), self.residuals.sandwich.frequencies, tied)

    @cached_property
    def even(self) -> StudentFit:
        """The spread says which rows are far out, and does not weigh them."""
        own, student = self.residuals, self.plain
        # A few wild rows must not pass for a noisy corner of the table.
        order = np.argsort(-np.abs(student.z))
        frequencies = own.sandwich.frequencies.copy()
        frequencies[order] = np.clip(np.cumsum(frequencies[order]) - _SPARED, 0, frequencies[order])
        if not (effects := own.spread_effects(student.residuals, frequencies)):
            return student
        spread = own.spread * spread_of(effects, own.seen.X, own.fitted(student.residuals))
        return self._refitted(StudentFit.at(student.residuals, spread, own.counts, own.df), 0)

    @cached_property
    def power(self) -> float:
        """How far noisy rows count less: if that gains much, and leaves the slopes as they are."""
        variances = self._variances(self.even)
        gain = ramp(self.even.mean(variances) * self.even.mean(1 / variances), _SPREAD_GAIN)
        return gain and gain * self._agreement(self._refitted(self.even, gain), gain)

    @cached_property
    def symmetry(self) -> float:
        """Without it a t fit finds no mean, and can see an effect where only shapes differ."""
        even = self.even
        steps = self.tame * even.z.clip(-20, 20) - even.influence
        z = abs(even.mean(steps)) / np.sqrt(even.variance(steps) / self.data.n_rows + 1e-300)
        # That test is weak in a small table, so both tails must also show.
        excess = (
            (np.abs(self.plain.z) - 2).clip(0, 5) * self.tame * self.residuals.sandwich.frequencies
        )
        sides = [1.5 + excess[side].sum() for side in (self.plain.z < 0, self.plain.z > 0)]
        return ramp(z, _ASYMMETRY) * ramp(min(sides) / max(sides), _BALANCE)

    @cached_property
    def student(self) -> StudentFit:
        return self._refitted(self.even, self.power) if self.power else self.even

    @property
    def has_noise(self) -> bool:
        """Or else most rows are fitted exactly, and the t fit would discard the others."""
        if self.ties > _TIES[0]:
            return False
        even = self.even
        rounding = 1e-12 * np.max(np.abs(self.rows.y - self.rows.offset) / even.spread)
        return bool(even.scale > rounding and even.mean(tameness(even.z, self.data.n_rows)) > 0.6)

    @cached_property
    def promise(self) -> float:
        """Judged before any fit, which spares most tables one. Many wild rows show as skewness."""
        start = self.start
        centred = start.z - start.mean(start.z)
        skewness = abs(start.mean(centred**2 * centred)) / start.variance(centred) ** 1.5
        return max(ramp(start.gain, _FIRST_GAIN), ramp(skewness, _FIRST_SKEWNESS))

    @property
    def merits(self) -> Shares:
        """How far the rows call for each part, from 0 to 1."""
        plain = self.plain
        wild = ramp(
            plain.variance(plain.z) / (plain.variance(plain.z * self.tame) + 1e-300), WILD_GAIN
        )
        if not (untied := ramp(self.ties, _TIES)) or not self.has_noise:
            return Shares(wild, 0, 0)
        if heavy := ramp(self.student.gain, _GAIN) * self.symmetry:
            heavy *= self._agreement(self.student, self.power)
        tails = untied * max(heavy, self.power * self.symmetry)
        return Shares(max(wild, tails, untied * self.power), tails, untied * self.power)

    def discount(self, shares: Shares) -> Discount:
        rows, tame = self.rows, self.tame**shares.wild
        student = self.student if shares.tails or shares.spread else self.plain
        factors = tame * student.factors**shares.tails / self._variances(student) ** shares.spread
        residuals = left_by(self.basis, rows.weights * factors, self.residuals.values)
        slope = max(student.mean(student.slopes), student.mean(student.factors) / _MOST_STRETCH)
        crowding = self.basis.shape[1] / self.data.n_rows * student.variance(student.slopes)
        stretch = student.mean(student.factors) / slope * (1 + crowding / slope**2)
        stretched = stretch**shares.tails * residuals
        # The t fit finds a centre. Predictions need the mean, which differs if the noise is skewed.
        size = student.scale * student.spread
        size = shares.tails * (size - left_by(self.basis, rows.weights * factors, size))
        skew = student.mean(tame * residuals) / student.mean(tame * student.scale * student.spread)
        steps = tame * student.z.clip(-50, 50) - student.influence
        shift, doubt = skew * size, np.sqrt(student.variance(steps) / self.data.n_rows) * size
        # The scale of the factors is free. This one makes σ² the variance of the tame rows.
        variance = rows.weights @ (tame * (residuals - shift) ** 2)
        factors *= variance / (rows.weights @ (factors * stretched**2))
        y, strength = rows.y - residuals + shift + stretched, (shares.wild + shares.tails) / 2
        note = self._note(student, shares)
        doubts = np.column_stack([doubt, self._pull_if_real(tame) / 2])
        return Discount(self.residuals.sandwich, strength, factors, y, tame, shift, doubts, note)

    def _pull_if_real(self, tame: Floats) -> Floats:
        """Rows just beyond a gap may be real, so no effect may rest on setting them aside."""
        sizes, weights = np.abs(self.plain.z), self.rows.weights
        beyond = sizes / max(sizes[self.tame > 0.5].max(), 1e-300)
        real = np.maximum(tame, np.interp(beyond, _SURELY_WILD, [1, 0]))
        without, kept = (
            left_by(self.basis, weights * w, self.residuals.values) for w in (tame, real)
        )
        return without - kept

    def _variances(self, student: StudentFit) -> Floats:
        """Beyond what the precisions state. The floor keeps a few quiet rows from deciding all."""
        variances = (student.spread / self.residuals.spread) ** 2
        return variances / student.mean(variances) + 0.01

    def _refitted(self, start: StudentFit, power: float) -> StudentFit:
        weights = self.rows.weights / self._variances(start) ** power
        return start.refitted(self.basis, weights, self.residuals.values, self.residuals.df)

    def _agreement(self, student: StudentFit, power: float) -> float:
        """If least squares on the tame rows has other slopes or fits far better, it is wanted."""
        basis, weights, z = self.basis, self.rows.weights, student.z * self.tame
        variances, t_share = self._variances(student) ** power, self.symmetry
        kept = weights * self.tame
        left, least = (
            left_by(basis, kept * factors, self.residuals.values)
            for factors in (student.factors**t_share / variances, 1)
        )
        fits = ramp(float(kept @ left**2 / (kept @ least**2)), _WORSE_FIT)
        if self.data.encoding.intercept:  # Least squares leaves residuals whose sum is 0.
            noise = (kept * least) ** 2 / self.residuals.sandwich.frequencies
            fits *= ramp(abs(kept @ left) / np.sqrt(noise.sum()), _WRONG_TOTAL)
            fits *= ramp(float(abs(kept @ left) / (kept @ np.abs(least))), _WRONG_MEAN)
        # Hausman's test
        weighted, plain = basis.T * (weights / variances), basis.T * weights
        scores = inverse_of(plain @ basis) @ plain * z
        influence = t_share * student.influence + (1 - t_share) * z
        scores -= inverse_of(weighted @ basis) @ weighted * influence
        scores = scores[int(self.data.encoding.intercept) :] * student.spread
        if not scores.size:
            return fits
        total = scores.sum(axis=1)
        covariance = (scores / self.residuals.sandwich.frequencies) @ scores.T
        wald = total @ np.linalg.lstsq(covariance, total)[0]
        return fits * ramp(-ndtri(chdtrc(len(total), wald)), _DISAGREEMENT)

    def _note(self, student: StudentFit, shares: Shares) -> str:
        distance, is_far = np.abs(student.z), self.tame < 0.5
        if shares.tails:
            is_far |= distance > max(_FAR, -1.2 * ndtri(0.025 / self.data.n_rows))
        far = np.flatnonzero(is_far)
        labels = self.rows.index[far[np.argsort(-distance[far], kind="stable")]]
        rows = round(self.residuals.sandwich.frequencies[far].sum())
        return discount_note(self.data.outcome.name, shares.wild, rows, labels, shares.spread > 0)


def discount_note(
    outcome: str, strength: float, rows: int, furthest: Iterable[object], noisy: bool = False
) -> str:
    whom = [f"the rows where {outcome!r} is noisy"] if noisy else []
    if rows:
        labels = list(dict.fromkeys(furthest))[:_NAMED]
        among = ", such as" if rows > _NAMED else ":"
        whom.append(f"{count(rows, 'row')} whose {outcome!r} is far out{among} {listing(labels)}")
    errors = "Student-t errors" + (" partly" if strength < 1 else "")
    return f"{errors} discount {', and '.join(whom) or f'the tails of {outcome!r}'}."


def find_discount(sandwich: Sandwich, strength: float, asked: bool) -> Discount | None:
    """In full if it is `asked` for, and otherwise as far as the rows call for it."""
    candidate = _Candidate(Residuals(sandwich, sandwich.reference))
    if not asked and not candidate.promise:
        return None
    # Wild rows hide effects from a forward selection, so that is done again without them.
    for _ in range(0 if sandwich.has_full_model else 3):
        if not candidate.has_noise:
            break
        columns = (
            candidate.discount(Shares(1, 1, candidate.power))
            .sandwich(sandwich.data)
            .reference.columns
        )
        if set(columns) == set(candidate.residuals.fit.columns):
            break
        candidate = _Candidate(Residuals(sandwich, sandwich.fit(columns)))
    if asked and not candidate.has_noise:
        raise BayesiftError(
            f"Most rows of {sandwich.data.outcome.name!r} can be fitted exactly, so "
            "errors='student-t' would discard all the others. Use errors='robust'."
        )
    if asked:
        return candidate.discount(Shares(1, 1, candidate.power))
    shares = Shares._make(strength * candidate.promise * merit for merit in candidate.merits)
    return candidate.discount(shares) if shares.wild else None


def ramp(value: float, ends: tuple[float, float]) -> float:
    return float(np.clip((value - ends[0]) / (ends[1] - ends[0]), 0, 1))
