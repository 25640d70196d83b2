"""When a table calls for Student-t errors, and for which parts of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, ndtri

from bayesift.arrays import Floats, inverse_of
from bayesift.errors import BayesiftError
from bayesift.marginal.autoregression import Starts
from bayesift.marginal.residuals.discount import Discount, Shares
from bayesift.marginal.residuals.fits import StudentFits
from bayesift.marginal.residuals.ramp import ramp
from bayesift.marginal.residuals.spread import Residuals
from bayesift.marginal.residuals.student import StudentFit, left_by
from bayesift.marginal.residuals.tally import TIES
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
_LOST_MEAN = 0.06, 0.02  # and the part of that which stays in the predictions
_BALANCE = 0.2, 0.35  # the lighter tail over the heavier
_ASYMMETRY = 3.0, 2.0  # the z of the step from the centre to the mean


@dataclass(frozen=True)
class _Candidate:
    """The case for the Student-t fit of one model, against least squares."""

    fits: StudentFits

    @cached_property
    def power(self) -> float:
        """How far noisy rows count less: if that gains much, and leaves the slopes as they are."""
        fits = self.fits
        variances = fits.variances(fits.even)
        gain = ramp(fits.even.mean(variances) * fits.even.mean(1 / variances), _SPREAD_GAIN)
        return gain and gain * self._agreement(fits.refitted(fits.even, gain), gain)

    @cached_property
    def symmetry(self) -> float:
        """Without it a t fit finds no mean, and can see an effect where only shapes differ."""
        fits = self.fits
        even = fits.even
        steps = fits.tame * even.z.clip(-20, 20) - even.influence
        z = abs(even.mean(steps)) / np.sqrt(even.variance(steps) / fits.data.n_rows + 1e-300)
        # That test is weak in a small table, so both tails must also show.
        excess = (
            (np.abs(fits.plain.z) - 2).clip(0, 5) * fits.tame * fits.residuals.sandwich.frequencies
        )
        sides = [1.5 + excess[side].sum() for side in (fits.plain.z < 0, fits.plain.z > 0)]
        return ramp(z, _ASYMMETRY) * ramp(min(sides) / max(sides), _BALANCE)

    @cached_property
    def student(self) -> StudentFit:
        fits = self.fits
        return fits.refitted(fits.even, self.power) if self.power else fits.even

    @cached_property
    def promise(self) -> float:
        """Judged before any fit, which spares most tables one. Many wild rows show as skewness."""
        if self.fits.is_aside.any():
            return 1
        start = self.fits.start
        centred = start.z - start.mean(start.z)
        skewness = abs(start.mean(centred**2 * centred)) / start.variance(centred) ** 1.5
        return max(ramp(start.gain, _FIRST_GAIN), ramp(skewness, _FIRST_SKEWNESS))

    @property
    def merits(self) -> Shares:
        """How far the rows call for each part, from 0 to 1."""
        fits = self.fits
        plain = fits.plain
        gain = plain.variance(plain.z) / (plain.variance(plain.z * fits.tame) + 1e-300)
        wild = 1 if fits.is_aside.any() else ramp(gain, WILD_GAIN)
        untied = ramp(fits.tally.ties, TIES)
        if fits.data.has_treatment or not untied or not fits.has_noise:
            return Shares(wild, 0, 0)
        if heavy := ramp(self.student.gain, _GAIN) * self.symmetry:
            heavy *= self._agreement(self.student, self.power)
        tails, spread = untied * max(heavy, self.power * self.symmetry), untied * self.power
        if (tails or spread) and not fits.residuals.sandwich.has_full_model:
            most = self._agreement_after_selection(Shares(max(wild, tails, spread), tails, spread))
            tails, spread = min(tails, most), min(spread, most)
        return Shares(max(wild, tails, spread), tails, spread)

    def _agreement_after_selection(self, shares: Shares) -> float:
        """Weights that leave one model's slopes alone can still make the search choose another.

        Columns that suit the quiet rows then displace those that set the large outcomes apart.
        So the model that the discounted rows select must also predict the rows as they are.
        """
        fits, discount = self.fits, self.discount(shares)
        own = discount.sandwich(fits.data).reference
        left = own.score / own.information + fits.rows.y - discount.y
        design = np.hstack([own.design, discount.plain.reference.design])
        root = np.sqrt(fits.weights * fits.tame)
        design /= np.linalg.norm(design * root[:, None], axis=0)
        # The two models may share columns, or hold copies of one.
        least = left - design @ np.linalg.lstsq(design * root[:, None], left * root)[0]
        return self._closeness(left, least)

    def _closeness(self, left: Floats, least: Floats) -> float:
        """Of a fit's residuals to those of least squares on the tame rows, in size and in sum."""
        fits = self.fits
        kept = fits.weights * fits.tame
        close = ramp(float(kept @ left**2 / (kept @ least**2)), _WORSE_FIT)
        if not fits.data.encoding.intercept:  # With one, those of least squares sum to 0.
            return close
        noise = (kept * least) ** 2 / fits.residuals.sandwich.frequencies
        return close * ramp(abs(kept @ left) / np.sqrt(noise.sum()), _WRONG_TOTAL)

    def _agreement(self, student: StudentFit, power: float) -> float:
        """If least squares on the tame rows has other slopes or fits far better, it is wanted."""
        fits = self.fits
        basis, weights, z = fits.basis, fits.weights, student.z * fits.tame
        variances, t_share = fits.variances(student) ** power, self.symmetry
        kept = weights * fits.tame
        left, least = (
            left_by(basis, kept * factors, fits.residuals.values)
            for factors in (student.factors**t_share / variances, 1)
        )
        agrees = self._closeness(left, least)
        if fits.data.encoding.intercept:
            miss = float(abs(kept @ left) / (kept @ np.abs(least)))
            # Only Student's part of the fit has its mean added back.
            agrees *= ramp(miss, _WRONG_MEAN) * ramp((1 - t_share) * miss, _LOST_MEAN)
        # Hausman's test
        weighted, plain = basis.T * (weights / variances), basis.T * weights
        scores = inverse_of(plain @ basis) @ plain * z
        influence = t_share * student.influence + (1 - t_share) * z
        scores -= inverse_of(weighted @ basis) @ weighted * influence
        scores = scores[int(fits.data.encoding.intercept) :] * student.spread
        if not scores.size:
            return agrees
        total = scores.sum(axis=1)
        covariance = (scores / fits.residuals.sandwich.frequencies) @ scores.T
        wald = total @ np.linalg.lstsq(covariance, total)[0]
        return agrees * ramp(-ndtri(chdtrc(len(total), wald)), _DISAGREEMENT)

    def discount(self, shares: Shares) -> Discount:
        student = self.student if shares.tails or shares.spread else self.fits.plain
        return Discount.of(self.fits, student, shares)


def find_discount(
    sandwich: Sandwich, strength: float, asked: bool, starts: Starts
) -> Discount | None:
    """In full if it is `asked` for, and otherwise as far as the rows call for it."""
    candidate = _Candidate(StudentFits(Residuals(sandwich, sandwich.reference), starts))
    if not asked and not (candidate.fits.may_be_wild.any() and candidate.promise):
        return None
    # Wild rows hide effects from a forward selection, so that is done again without them.
    for _ in range(0 if sandwich.has_full_model else 3):
        if not candidate.fits.has_noise:
            break
        columns = (
            candidate.discount(Shares(1, 1, candidate.power))
            .sandwich(sandwich.data)
            .reference.columns
        )
        if set(columns) == set(candidate.fits.residuals.fit.columns):
            break
        candidate = _Candidate(StudentFits(Residuals(sandwich, sandwich.fit(columns)), starts))
    if asked and not candidate.fits.has_noise:
        raise BayesiftError(
            f"Most rows of {sandwich.data.outcome.name!r} can be fitted exactly, so "
            "errors='student-t' would discard all the others. Use errors='robust'."
        )
    if asked:
        return candidate.discount(Shares(1, 1, candidate.power))
    shares = Shares._make(strength * candidate.promise * merit for merit in candidate.merits)
    return candidate.discount(shares) if shares.wild else None
