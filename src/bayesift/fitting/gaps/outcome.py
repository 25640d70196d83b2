"""One model of the outcome, which says how much each row loses by its gaps.

Given its known cells, a row's η is normal with the mean x̂'β and the variance β'S β. The family
turns that variance into a lower weight and, under a curved link, an offset.
"""

from dataclasses import replace

import numpy as np

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.collinearity import forward_path
from bayesift.design.cross_products import cross_products
from bayesift.design.gaps.baseline import Baseline
from bayesift.design.partialling import CentredDesign, PartialledDesign
from bayesift.design.rows import Rows
from bayesift.families import Family
from bayesift.marginal.blurred import Blurred

_MOST_COLUMNS = 100
_ROWS_PER_COLUMN = 5  # with fewer, the penalty on a column is whole
_LEAST_CERTAINTY = 1e-6
_CHANCE = 2.5  # a z score


class OutcomeModel:
    """Its state moves one Newton step at a time, in turn with the model of the columns."""

    def __init__(self, rows: Rows, family: Family, baseline: Baseline, shares: Floats) -> None:
        """`shares` are the frequency or sampling weights, which tell nothing of a row's noise."""
        self.rows, self.family, self.baseline, self.shares = rows, family, baseline, shares
        self.n = float(baseline.counts.sum())
        self.columns: Ints = np.empty(0, dtype=np.int64)
        self.beta, self.noise = np.empty(0), np.nan
        self.is_started = False
        self.eta, self.eta_variance, self.correction = np.zeros((3, len(rows)))
        self.blurred = Blurred(*np.tile([[0.0], [1], [1], [0], [0]], len(rows)))

    @property
    def stand_ins(self) -> Rows:
        shift, certainty = self.blurred[:2]
        rows = replace(self.rows, offset=self.rows.offset + shift + self.correction)
        return replace(rows.times(certainty), certainty=certainty)

    def choose_columns(self, X: Floats) -> None:
        """By forward selection, which takes nearly all of them where rows are plenty."""
        _, response, weights = self._working()
        products = cross_products(X, response, weights)
        design = PartialledDesign(CentredDesign(products, True), np.zeros(1, dtype=np.int64))
        among = 1 + np.flatnonzero(design.squares[1:])
        if not design.rss or not len(among):
            return
        path, left = forward_path(design, among, int(min(self.n / 3, _MOST_COLUMNS)))
        penalty = 2 * np.log(len(among) + 1) * min(1, _ROWS_PER_COLUMN * len(among) / self.n)
        size = np.argmin(
            self.n * np.log(np.r_[1, left] + 1e-300) + penalty * np.arange(len(left) + 1)
        )
        beta = np.zeros(X.shape[1])
        beta[self.columns] = self.beta
        self.columns = path[:size] - 1
        self.beta = beta[self.columns]

    def step(self, X: Floats, pull: Floats, missing: Bools) -> None:
        """For the chosen columns: their filled values, S β, and which cells were missing."""
        level, response, weights = self._working()
        X = X - weights @ X / weights.sum()
        gram, products = (X.T * weights) @ X, X.T @ (weights * response)
        if self.family.is_discrete:  # A prior that is worth one row, against separation.
            gram += np.diag(np.diag(gram)) / self.n
        plain, lift = _solve(gram, products), 0.0
        if not self.is_started:
            self.beta, self.is_started = plain, True
        else:
            # What the true likelihood adds to the stand-ins' score, in η and in its variance.
            trust, (*_, score, information) = self._trust(missing), self.blurred
            extra = self.noise * self.shares * score - weights * (level + response - self.eta)
            extra *= (pull @ (trust * self.beta) / np.maximum(self.eta_variance, 1e-300)).clip(0, 1)
            excess = self.noise * self.shares * (score**2 - information)
            gradient = products - gram @ self.beta + extra @ X + trust * (excess @ pull)
            spread = (pull.T * (2 * self.noise * self.shares * information**2)) @ pull
            self.beta = self.beta + _solve(gram + spread * np.outer(trust, trust), gradient)
            lift = extra.sum() / weights.sum()
        self.eta, self.correction = level + lift + X @ self.beta, X @ (plain - self.beta) - lift
        self._learn_noise(weights * (level + response - self.eta) ** 2)

    def allow_for(self, variance: Floats) -> None:
        """That of each row's η."""
        rows = self.rows.times(1 / self.shares)
        blurred = self.family.blurred(rows, self.eta, variance, self.noise)
        self.eta_variance, self.blurred = (
            variance,
            blurred._replace(
                shift=np.where(variance > 0, blurred.shift, 0),
                certainty=np.where(variance > 0, blurred.certainty.clip(_LEAST_CERTAINTY, 1), 1),
            ),
        )

    def follows_outcome(self, missing: Bools) -> Floats:
        """By column: a z score for the residuals being higher where it is missing."""
        return self._z_scores(self.blurred.score * self.shares / self.baseline.counts, missing)

    def _trust(self, missing: Bools) -> Floats:
        """In the true likelihood, by column. Gaps that follow the outcome need it.

        Other gaps gain only a little, and only if their rows' noise is normal and like the rest.
        """
        excess = self.blurred.score**2 / np.maximum(self.blurred.information, 1e-300) - 1
        normal = 2 / max(np.average(excess**2, weights=self.shares), 2)
        alike = np.exp(-((self._z_scores(excess, missing) / _CHANCE) ** 4))
        needed = 1 - _CHANCE**2 / np.maximum(self.follows_outcome(missing) ** 2, _CHANCE**2)
        return np.asarray(np.maximum(needed, normal * alike))

    def _z_scores(self, values: Floats, missing: Bools) -> Floats:
        counts = self.baseline.counts
        apart = missing - counts @ missing / self.n
        variance = (counts * values**2) @ apart**2
        return np.asarray((counts * values) @ apart / np.sqrt(variance + 1e-300))

    def _working(self) -> tuple[Floats, Floats, Floats]:
        """The working response's baseline, what is left of it, and its weights."""
        shift, certainty = self.blurred[:2]
        rows = replace(self.rows.times(certainty), offset=self.rows.offset + shift)
        response, weights = self.family.working_response(
            rows, self.eta if self.is_started else None
        )
        level = self.baseline(response[:, None], weights).ravel()
        return level, response - level, weights

    def _learn_noise(self, squares: Floats) -> None:
        """A step towards its likeliest value, in which rows count as far as they are certain."""
        _, certainty, slope, *_ = self.blurred
        used = (len(self.columns) + 1) / self.n
        expected = self.shares @ certainty * max(1 - used, 0.1)
        noise = float(squares @ (certainty / slope**2) / expected)
        self.noise = max(noise, 1 if self.family.is_discrete else 1e-300)


def _solve(matrix: Floats, vector: Floats) -> Floats:
    scale = np.sqrt(np.diag(matrix)) + 1e-300
    unit = matrix / np.outer(scale, scale) + 1e-10 * np.eye(len(matrix))
    return np.asarray(np.linalg.solve(unit, vector / scale) / scale)
