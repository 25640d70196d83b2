"""Student-t errors as a weighted least-squares problem.

The t fit's weights act as sampling weights. They depend on the residuals, which a sandwich does not
know, so each residual is stretched by the factor that this costs (Huber's pseudo-observations).
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bayesift.arrays import Floats
from bayesift.design.cross_products import cross_products
from bayesift.design.data import ModelData
from bayesift.errors import count, listing
from bayesift.marginal.clustered_sandwich import ClusteredGaussianSandwich
from bayesift.marginal.gaussian_sandwich import GaussianSandwich
from bayesift.marginal.residuals.fits import StudentFits
from bayesift.marginal.residuals.student import StudentFit, left_by
from bayesift.marginal.sandwich import Sandwich

_SURELY_WILD = 10, 30  # a residual over the largest tame one
_MOST_STRETCH = 3.0
_NAMED = 8
_FAR = 4.75  # scales from the fit, where a row has 15% of the largest weight


class Shares(NamedTuple):
    """How far each kind of row counts less, from 0 to 1."""

    wild: float
    tails: float
    spread: float


@dataclass(frozen=True)
class Discount:
    plain: Sandwich  # of the rows as they are
    factors: Floats  # on the rows' weights
    y: Floats  # in place of the outcome
    tame: Floats  # 1 for the rows that count towards a mean, and 0 for wild ones
    shift: Floats  # the step from each row's centre to its mean
    doubts: Floats  # (rows, 2): errors in the fitted values, from that step and from the wild rows
    far: Floats  # the standardised residuals of the rows that the note names, and 0 for the others
    shares: Shares
    codes: Mapping[float, float]  # those that are set aside, and how many rows hold each

    @classmethod
    def of(cls, fits: StudentFits, student: StudentFit, shares: Shares) -> "Discount":
        rows, tame = fits.rows, fits.tame**shares.wild
        factors = tame * student.factors**shares.tails / fits.variances(student) ** shares.spread
        residuals = left_by(fits.basis, rows.weights * factors, fits.residuals.values)
        slope = max(student.mean(student.slopes), student.mean(student.factors) / _MOST_STRETCH)
        crowding = fits.basis.shape[1] / fits.data.n_rows * student.variance(student.slopes)
        stretch = student.mean(student.factors) / slope * (1 + crowding / slope**2)
        stretched = stretch**shares.tails * residuals
        # The t fit finds a centre. Predictions need the mean, which differs if the noise is skewed.
        size = student.scale * student.spread
        size = shares.tails * (size - left_by(fits.basis, rows.weights * factors, size))
        skew = student.mean(tame * residuals) / student.mean(tame * student.scale * student.spread)
        steps = tame * student.z.clip(-50, 50) - student.influence
        shift, doubt = skew * size, np.sqrt(student.variance(steps) / fits.data.n_rows) * size
        # The scale of the factors is free. This one makes σ² the variance of the tame rows.
        variance = rows.weights @ (tame * (residuals - shift) ** 2)
        factors *= variance / (rows.weights @ (factors * stretched**2))
        y = rows.y - residuals + shift + stretched
        # A coefficient that only coded rows determine would follow the code, whatever their weight.
        y = np.where(fits.is_aside, rows.offset + student.mean(y - rows.offset), y)
        is_far = fits.tame < 0.5
        if shares.tails:
            is_far |= np.abs(student.z) > max(_FAR, -1.2 * ndtri(0.025 / fits.data.n_rows))
        doubts = np.column_stack([doubt, _pull_if_real(fits, tame) / 2])
        plain, is_wild = fits.residuals.sandwich, fits.tame < 0.5
        codes = {
            code: float(plain.frequencies @ (is_wild & (fits.observed_y == code)))
            for code in fits.observed_tally.codes
        }
        return cls(plain, factors, y, tame, shift, doubts, is_far * student.z, shares, codes)

    @property
    def strength(self) -> float:
        """From 0 for least squares to 1 for Student-t errors."""
        return (self.shares.wild + self.shares.tails) / 2

    @property
    def note(self) -> str:
        plain, shares, far = self.plain, self.shares, np.flatnonzero(self.far)
        labels = plain.rows.index[far[np.argsort(-np.abs(self.far[far]), kind="stable")]]
        rows = round(plain.frequencies[far].clip(1).sum())  # Wild rows and copies count as less.
        name = plain.data.outcome.name
        return discount_note(name, shares.wild, rows, labels, self.codes, shares.spread > 0)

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


def _pull_if_real(fits: StudentFits, tame: Floats) -> Floats:
    """Rows just beyond a gap may be real, unless codes, so no effect may rest on their absence."""
    sizes, weights = np.abs(fits.plain.z), fits.rows.weights
    beyond = sizes / max(sizes[fits.tame > 0.5].max(), 1e-300)
    real = np.maximum(tame, np.interp(beyond, _SURELY_WILD, [1, 0]) * ~fits.is_coded)
    without, kept = (left_by(fits.basis, weights * w, fits.residuals.values) for w in (tame, real))
    return without - kept


def discount_note(
    outcome: str,
    strength: float,
    rows: int,
    furthest: Iterable[object],
    codes: Mapping[float, float],
    noisy: bool = False,
) -> str:
    whom = [f"the rows where {outcome!r} is noisy"] if noisy else []
    if rows:
        labels = list(dict.fromkeys(furthest))[:_NAMED]
        among = ", such as" if rows > _NAMED else ":"
        whom.append(f"{count(rows, 'row')} whose {outcome!r} is far out{among} {listing(labels)}")
    errors = "Student-t errors" + (" partly" if strength < 1 else "")
    note = f"{errors} discount {', and '.join(whom) or f'the tails of {outcome!r}'}."
    if (coded := round(sum(codes.values()))) > 1:
        values = " or ".join(f"{code:.10g}" for code in codes if codes[code])
        note += (
            f" {count(coded, 'row')} equal {values}, which was taken for a code. If they are real, "
            "use errors='robust'."
        )
    return note
