"""Student-t errors as a weighted least-squares problem, and when a table calls for them.

The t fit's weights act as sampling weights. They depend on the residuals, which a sandwich does not
know, so each residual is stretched by the factor that this costs (Huber's pseudo-observations).
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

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
from bayesift.marginal.residuals.spread import Residuals
from bayesift.marginal.residuals.student import StudentFit, left_by, tameness
from bayesift.marginal.sandwich import Sandwich

# Each pair is where Student-t errors begin to be chosen, and where they are chosen in full.
_GAIN = 1.3, 2.0  # in precision over least squares, from discounting the tails
WILD_GAIN = 2.0, 4.0  # the part of that which is due to wild rows alone
_SPREAD_GAIN = 2.0, 3.5  # from discounting the noisy rows
_FIRST_GAIN, _FIRST_SKEWNESS = (1.05, 1.2), (0.5, 0.7)  # of the residuals of least squares
_DISAGREEMENT = 4.0, 2.5  # the z of the difference from least squares
_TIES = 0.5, 0.3  # the share of the rows that have one same outcome
_FEW = 0.95, 0.98  # the share of tame rows, where there are such ties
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
    doubt: Floats  # its standard error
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
        self.frequencies, self.doubt = plain.frequencies, discount.doubt
        self.sampling_weights = plain.sampling_weights * discount.factors

    def covariance(self, power: float) -> Floats:
        if not self.has_full_model:
            return super().covariance(power)
        doubt = self.reference.coordinates(self.doubt)
        values, vectors = np.linalg.eigh(super().covariance(1) + np.outer(doubt, doubt))
        return np.asarray((vectors * values**power) @ vectors.T)


class _ClusteredDiscountedSandwich(_DiscountedSandwich, ClusteredGaussianSandwich):
    pass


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
    def even(self) -> StudentFit:
        """The spread says which rows are far out, and does not weigh them."""
        own, student = self.residuals, self._refitted(self.start, 0)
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
    def student(self) -> StudentFit:
        return self._refitted(self.even, self.power) if self.power else self.even

    @property
    def has_noise(self) -> bool:
        """Or else most rows are fitted exactly, and the t fit would discard the others."""
        even = self.even
        rounding = 1e-12 * np.max(np.abs(self.rows.y - self.rows.offset) / even.spread)
        return bool(even.scale > rounding and even.mean(self._tame(even)) > 0.6)

    @cached_property
    def promise(self) -> float:
        """Judged before any fit, which spares most tables one. Many wild rows show as skewness."""
        start = self.start
        centred = start.z - start.mean(start.z)
        skewness = abs(start.mean(centred**2 * centred)) / start.variance(centred) ** 1.5
        return max(ramp(start.gain, _FIRST_GAIN), ramp(skewness, _FIRST_SKEWNESS))

    @property
    def merit(self) -> float:
        """How far the rows call for this fit, from 0 to 1."""
        counts, places = self.residuals.counts, np.unique(self.rows.y, return_inverse=True)[1]
        untied = ramp(np.bincount(places, counts).max() / counts.sum(), _TIES)
        if not self.has_noise:
            return 0.0
        student = self.student
        wild_gain = student.variance(student.z) / student.variance(student.z * self._tame(student))
        if heavy := ramp(student.gain, _GAIN):
            heavy *= self._agreement(student, self.power)
        # Beside many ties, all else may look wild, so the wild rows must then be few.
        few = max(untied, ramp(student.mean(self._tame(student)), _FEW))
        return self.promise * max(untied * max(heavy, self.power), few * ramp(wild_gain, WILD_GAIN))

    def discount(self, strength: float) -> Discount:
        student, rows, tame = self.student, self.rows, self._tame(self.student) ** strength
        factors = tame * (student.factors / self._variances(student) ** self.power) ** strength
        residuals = left_by(self.basis, rows.weights * factors, self.residuals.values)
        slope, share = student.mean(student.slopes), self.basis.shape[1] / self.data.n_rows
        stretch = student.mean(student.factors) / slope
        stretch *= 1 + share * student.variance(student.slopes) / slope**2
        stretched = stretch**strength * residuals
        # The t fit finds a centre. Predictions need the mean, which differs if the noise is skewed.
        size = student.scale * student.spread
        skew = student.mean(tame * residuals / size) / student.mean(tame)
        size -= left_by(self.basis, rows.weights * factors, size)
        shift, centred = strength * skew * size, tame * (student.z - skew)
        doubt = size * np.sqrt(student.variance(centred - student.influence) / self.data.n_rows)
        # The scale of the factors is free. This one makes σ² the variance of the tame rows.
        variance = rows.weights @ (tame * (residuals - shift) ** 2)
        factors *= variance / (rows.weights @ (factors * stretched**2))
        y, plain = rows.y - residuals + shift + stretched, self.residuals.sandwich
        return Discount(
            plain, strength, factors, y, tame, shift, strength * doubt, self._note(strength)
        )

    def _variances(self, student: StudentFit) -> Floats:
        """Beyond what the precisions state. The floor keeps a few quiet rows from deciding all."""
        variances = (student.spread / self.residuals.spread) ** 2
        return variances / student.mean(variances) + 0.01

    def _refitted(self, start: StudentFit, power: float) -> StudentFit:
        weights = self.rows.weights / self._variances(start) ** power
        return start.refitted(self.basis, weights, self.residuals.values, self.residuals.df)

    def _tame(self, student: StudentFit) -> Floats:
        return tameness(student.z, self.data.n_rows)

    def _agreement(self, student: StudentFit, power: float) -> float:
        """Hausman's test. If least squares on the tame rows has other slopes, those are wanted."""
        basis, weights, z = self.basis, self.rows.weights, student.z * self._tame(student)
        weighted = basis.T * (weights / self._variances(student) ** power)
        plain = basis.T * weights
        scores = inverse_of(plain @ basis) @ plain * (z - student.mean(z))
        scores -= inverse_of(weighted @ basis) @ weighted * student.influence
        scores = scores[int(self.data.encoding.intercept) :] * student.spread
        if not scores.size:
            return 1.0
        total = scores.sum(axis=1)
        covariance = (scores / self.residuals.sandwich.frequencies) @ scores.T
        wald = total @ np.linalg.lstsq(covariance, total)[0]
        return ramp(-ndtri(chdtrc(len(total), wald)), _DISAGREEMENT)

    def _note(self, strength: float) -> str:
        distance = np.abs(self.student.z)
        far = np.flatnonzero(distance > max(_FAR, -1.2 * ndtri(0.025 / self.data.n_rows)))
        labels = self.rows.index[far[np.argsort(-distance[far], kind="stable")]]
        rows = round(self.residuals.sandwich.frequencies[far].sum())
        return discount_note(self.data.outcome.name, strength, rows, labels, bool(self.power))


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
        columns = candidate.discount(1).sandwich(sandwich.data).reference.columns
        if set(columns) == set(candidate.residuals.fit.columns):
            break
        candidate = _Candidate(Residuals(sandwich, sandwich.fit(columns)))
    if asked and not candidate.has_noise:
        raise BayesiftError(
            f"Most rows of {sandwich.data.outcome.name!r} can be fitted exactly, so "
            "errors='student-t' would discard all the others. Use errors='robust'."
        )
    strength = 1 if asked else strength * candidate.merit
    return candidate.discount(strength) if strength else None


def ramp(value: float, ends: tuple[float, float]) -> float:
    return float(np.clip((value - ends[0]) / (ends[1] - ends[0]), 0, 1))
