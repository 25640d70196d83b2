"""How the rows that lack a column differ from those that have it, by their residuals."""

from functools import cached_property

import numpy as np

from bayesift.arrays import Bools, Floats
from bayesift.fitting.gaps.weakening import Shares
from bayesift.marginal.blurred import Blurred

_CHANCE = 2.5  # a z score
_LEAST_SHARE, _WHOLE = 1e-3, 0.95  # of a column's information; the latter counts as all


class Mechanism:
    """Each result has one value for each column of `missing`."""

    def __init__(self, missing: Bools, blurred: Blurred, shares: Floats, counts: Floats) -> None:
        self.missing, self.shares, self.counts = missing, shares, counts
        self.score, self.information = blurred.score, blurred.information
        self.lost = counts @ missing / counts.sum()

    @cached_property
    def follows_outcome(self) -> Floats:
        """A z score for the residuals being higher where the column is missing."""
        return self._z_scores(self.score * self.shares / self.counts)

    @cached_property
    def trust(self) -> Floats:
        """In the true likelihood, from 0 to 1. Gaps that follow the outcome need it.

        Other gaps gain only a little, and only if their rows' noise is normal and like the rest.
        """
        excess = self.score**2 / np.maximum(self.information, 1e-300) - 1
        normal = 2 / max(np.average(excess.clip(max=1e6) ** 2, weights=self.shares), 2)
        alike = np.exp(-((self._z_scores(excess.clip(max=1e6)) / _CHANCE) ** 4))
        known = np.minimum(2 * (1 - self.lost), 1) ** 2
        return np.asarray(np.maximum(self._is_selected, normal * alike * known))

    def kept(self, eta: Floats, variances: Floats) -> Shares:
        """`variances` are what each missing cell adds to that of its row's η."""
        borrowed = self._borrowed(variances)
        every = max(float(borrowed.prod()), _LEAST_SHARE)
        return Shares(every, self._determined(), self._varied(eta) / borrowed)

    def _borrowed(self, variances: Floats) -> Floats:
        """The share of the other columns' information that each column's gaps leave.

        Its incomplete rows tell of them only as well as its known rows tell how it follows them.
        """
        information = self.shares * self.information
        lacking, known = information @ self.missing, self.counts.sum() * (1 - self.lost)
        doubt = np.maximum(information @ variances, 0) / known
        share = 1 - lacking * doubt / (1 + doubt) / max(information.sum(), 1e-300)
        return np.asarray((share / _WHOLE).clip(_LEAST_SHARE, 1))

    def _determined(self) -> Floats:
        """The share of a column's information that is left once its own model has been learned."""
        known, columns = self.counts.sum() * (1 - self.lost), len(self.lost)
        share = (known - 2 * self.lost) / (known + self.lost * columns + 1e-300)
        return np.asarray((share / _WHOLE).clip(_LEAST_SHARE, 1))

    def _varied(self, eta: Floats) -> Floats:
        """Rows that were picked by their outcome tell only as far as their residuals still vary.

        So the share of a column's information that is left is 0 if only the cases have it.
        """
        share = np.ones(len(self.lost))
        z = (eta - eta.mean()) / (eta.std() or 1)
        curve = np.vander(z, 3) * self.information[:, None]
        for j in np.flatnonzero(self._is_selected).tolist():
            whole = self._variation(np.ones(len(eta), dtype=bool), curve)
            ratio = self._variation(~self.missing[:, j], curve) / max(whole, 1e-300)
            share[j] -= self._is_selected[j] * max(1 - ratio, 0)
        return np.asarray((share / _WHOLE).clip(_LEAST_SHARE, 1))

    @cached_property
    def _is_selected(self) -> Floats:
        return 1 - _CHANCE**2 / np.maximum(self.follows_outcome**2, _CHANCE**2)

    def _variation(self, rows: Bools, curve: Floats) -> float:
        """What a curve in η leaves of these rows' scores, over what the family expects."""
        roots = np.sqrt(self.shares[rows])
        design, scores = curve[rows] * roots[:, None], self.score[rows] * roots
        left = scores - design @ np.linalg.lstsq(design, scores)[0]
        return float(left @ left / (self.shares[rows] @ self.information[rows] + 1e-300))

    def _z_scores(self, values: Floats) -> Floats:
        apart = self.missing - self.lost
        variance = (self.counts * values**2) @ apart**2
        return np.asarray((self.counts * values) @ apart / np.sqrt(variance + 1e-300))
