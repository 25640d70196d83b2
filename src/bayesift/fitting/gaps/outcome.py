"""One model of the outcome, which says how much each row loses by its gaps.

Given its known cells, a row's η is normal with the mean x̂'β and the variance β'S β. The family
turns that variance into a lower weight and, under a curved link, an offset.
"""

from dataclasses import replace

import numpy as np

from bayesift.arrays import Bools, Floats, Ints, solve_scaled
from bayesift.design.collinearity import forward_path
from bayesift.design.cross_products import cross_products
from bayesift.design.gaps.baseline import Baseline
from bayesift.design.partialling import CentredDesign, PartialledDesign
from bayesift.design.rows import Rows
from bayesift.families import Family
from bayesift.fitting.gaps.mechanism import Mechanism
from bayesift.fitting.gaps.weakening import Shares, weakened
from bayesift.marginal.blurred import Blurred

_MOST_COLUMNS = 100
_ROWS_PER_COLUMN = 5  # with fewer, the penalty on a column is whole
_LEAST_CERTAINTY = 1e-6
_PRIOR_ROWS = 10


class OutcomeModel:
    """Its state moves one Newton step at a time, in turn with the model of the columns."""

    def __init__(self, rows: Rows, family: Family, baseline: Baseline, shares: Floats) -> None:
        """`shares` are the frequency or sampling weights, which tell nothing of a row's noise."""
        self.rows, self.family, self.baseline, self.shares = rows, family, baseline, shares
        self.n = float(baseline.counts.sum())
        self.columns: Ints = np.empty(0, dtype=np.int64)
        self.beta, self.kept = np.empty(0), Shares(1, np.empty(0), np.empty(0))
        self.noise = self.unit_weight = np.nan
        self.is_started = False
        self.eta, self.eta_variance, self.correction, self.makeup = np.zeros((4, len(rows)))
        self.blurred = Blurred(*np.tile([[0.0], [1], [1], [0], [0], [0]], len(rows)))

    @property
    def stand_ins(self) -> Rows:
        shift, certainty = self.blurred[:2]
        rows = replace(self.rows, offset=self.rows.offset + shift + self.correction + self.makeup)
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
        lean = self.blurred.tilt[:, None] * pull
        level, response, weights = self._working(lean @ self.beta)
        X = X + lean - weights @ (X + lean) / weights.sum()
        gram, products = (X.T * weights) @ X, X.T @ (weights * response)
        plain, lift = solve_scaled(gram, products), 0.0
        if not self.is_started:
            self.beta, self.is_started = plain, True
            self.unit_weight = weights.sum() / self.n
        else:
            mechanism, (*_, score, information) = self.mechanism(missing), self.blurred
            trust, self.kept = mechanism.trust, mechanism.kept(self.eta, pull * self.beta)
            # What the true likelihood adds to the stand-ins' score, in η and in its variance.
            own = weights * (level + response - lean @ self.beta - self.eta)
            extra = self.noise * self.shares * score - own
            extra *= (pull @ (trust * self.beta) / np.maximum(self.eta_variance, 1e-300)).clip(0, 1)
            excess = self.noise * self.shares * (score**2 - information)
            added = extra @ (X - lean) + trust * (excess @ pull - own @ lean)
            spread = (pull.T * (2 * self.noise * self.shares * information**2)) @ pull
            prior = np.diag(self._prior_precision(X, missing))
            gradient = products - (gram + prior) @ self.beta + added
            change = solve_scaled(gram + prior + spread * np.outer(trust, trust), gradient)
            if self.family.is_discrete:  # The search has its own prior against separation.
                plain = solve_scaled(gram + prior, products)
            self.beta, lift = self.beta + change, extra.sum() / weights.sum()
        fitted = level + lift + X @ self.beta
        self.eta, self.correction = fitted - lean @ self.beta, X @ (plain - self.beta) - lift
        self._learn_noise(weights * (level + response - fitted) ** 2)

    def allow_for(self, variance: Floats) -> None:
        """That of each row's η."""
        blurred = self.family.blurred(
            self.rows.times(1 / self.shares), self.eta, variance, self.noise
        )
        shift = np.where(variance > 0, blurred.shift, 0)
        certainty = np.where(variance > 0, blurred.certainty.clip(_LEAST_CERTAINTY, 1), 1)
        self.eta_variance, self.blurred = (
            variance,
            blurred._replace(shift=shift, certainty=certainty),
        )

    def mechanism(self, missing: Bools) -> Mechanism:
        return Mechanism(missing, self.blurred, self.shares, self.baseline.counts)

    def stand_in_columns(self, filled: Floats, pull: Floats) -> Floats:
        """For all the columns. It also sets the offset that leaves η as it was."""
        X, chosen = filled + self.blurred.tilt[:, None] * pull, self.columns
        weights = self._working()[2]
        if self.kept.every < 1 or (self.kept.whole * self.kept.unique != 1).any():
            mean = weights @ X / weights.sum()
            X -= mean
            X[:, chosen] = weakened(X[:, chosen], weights, self.kept)
            X = mean + X * np.sqrt(self.kept.every)
        self.makeup = (filled - X)[:, chosen] @ self.beta
        return X

    def _prior_precision(self, X: Floats, missing: Bools) -> Floats:
        """A tenth of a row against separation, and more if a column tells less than it seems."""
        known = self.shares[:, None] * ~missing
        variance = (known * X**2).sum(axis=0) / known.sum(axis=0)
        rows = self.family.is_discrete / 10 + _PRIOR_ROWS * (
            1 - self.kept.whole * self.kept.unique.clip(0, 1)
        )
        return np.asarray(rows * self.unit_weight * variance)

    def _working(self, added: Floats | float = 0) -> tuple[Floats, Floats, Floats]:
        """The working response's baseline, what is left of it, and its weights."""
        shift, certainty = self.blurred[:2]
        rows = replace(self.rows.times(certainty), offset=self.rows.offset + shift)
        response, weights = self.family.working_response(
            rows, self.eta if self.is_started else None
        )
        response = response + added
        level = self.baseline(response[:, None], weights).ravel()
        return level, response - level, weights

    def _learn_noise(self, squares: Floats) -> None:
        """A step towards its likeliest value, in which rows count as far as they are certain."""
        _, certainty, slope, *_ = self.blurred
        used = (len(self.columns) + 1) / self.n
        expected = self.shares @ (certainty / slope**2) * max(1 - used, 0.1)
        noise = float(squares @ (certainty / slope**4) / expected)
        if not self.family.is_discrete:  # A leak leaves none, and is refused later.
            self.noise = max(noise, 1e-12 * float(np.var(self.eta)), 1e-100)
        else:  # Events and classes cannot be over-dispersed.
            is_count = self.rows.y.max() > 1 and not self.family.has_nuisance
            self.noise = max(noise, 1) if is_count else 1
