"""Join the predictors' correlations in a reference panel to a study's with the outcome.

If the effects explain R² and the panel has m rows, the study's correlations miss those that the
panel implies by about the predictors' own correlation matrix times 1/n + R²/m, as a covariance.
So the two together are worth fewer rows than the study has.
"""

from typing import NamedTuple

import numpy as np

from bayesift.arrays import Bools, Floats, Ints

_UNSEEN_ROWS = 2  # in which columns may differ that are copies in the panel
_NEIGHBOURS = 10
_SURPRISING, _USUAL = 5.0, 3.0  # in standard errors
_CANCELLING = 3.0  # an effect, over the largest correlation with the outcome around it
_MOST_R2 = 0.99


class Panel(NamedTuple):
    correlations: Floats  # among the predictors, positive definite
    with_y: Floats
    variance: float  # of each of `with_y`: from the study's rows, and from rounding
    rows: int

    @classmethod
    def of(cls, matrix: Floats, n: int, rows: int, rounding: float) -> "Panel":
        """The outcome is last in the matrix."""
        shrinkage = _UNSEEN_ROWS / (rows + _UNSEEN_ROWS)
        among = _semi_definite(matrix[:-1, :-1]) * (1 - shrinkage)
        among += shrinkage * np.eye(len(among))
        return cls(among, matrix[:-1, -1], 1 / n + rounding**2 / 3, rows)

    def only(self, places: Ints) -> "Panel":
        among = self.correlations[np.ix_(places, places)]
        return self._replace(correlations=among, with_y=self.with_y[places])

    def consistent(self, is_exempt: Bools) -> Ints:
        """The places of the predictors that do not contradict the rest.

        One is set aside at a time, since it makes its neighbours look wrong too.
        """
        kept = np.arange(len(self.with_y))
        while len(kept) > 1:
            surprises = np.where(is_exempt[kept], 0, self.only(kept)._surprises())
            if not surprises.any():
                break
            kept = np.delete(kept, surprises.argmax())
        return kept

    def _neighbours(self) -> Ints:
        """For each, the others that have effects, and then those most correlated with it."""
        closeness, effects = np.abs(self.correlations), self._forward_selection()[0][:_NEIGHBOURS]
        closeness[:, effects] += 1
        np.fill_diagonal(closeness, -1)
        count = min(len(effects) + _NEIGHBOURS, self.rows // 4, len(closeness) - 1)
        return np.argpartition(-closeness, count, axis=1)[:, :count]

    def _surprises(self) -> Floats:
        """How far each is from what its neighbours predict, or 0 if an effect is a likely reason.

        An effect is no likely reason if the other sign would fit, or if it would have to be huge
        and cancelled by others.
        """
        neighbours, own = self._neighbours(), self.with_y
        among = self.correlations[neighbours[:, :, None], neighbours[:, None, :]]
        links, theirs = (
            np.take_along_axis(self.correlations, neighbours, 1),
            self.with_y[neighbours],
        )
        solved = np.linalg.solve(among, np.stack([links, theirs], axis=2))
        predicted, their_r2 = np.einsum("ij,ijk->ki", theirs, solved)
        unique = np.diag(self.correlations) - (links * solved[..., 0]).sum(axis=1)
        error = np.sqrt(unique * (self.variance + their_r2 / self.rows))
        miss, flipped_miss = np.abs(own - predicted) / error, np.abs(own + predicted) / error
        largest = np.maximum(np.abs(own), np.abs(theirs).max(axis=1))
        is_flipped = (flipped_miss < _USUAL) & (miss**2 - flipped_miss**2 > _SURPRISING**2)
        is_cancelled = miss - _CANCELLING * largest * unique / error > _SURPRISING
        return np.where(is_flipped | is_cancelled, miss, 0)

    def effective_n(self) -> int:
        r2 = min(self._forward_selection()[1], _MOST_R2)
        return max(3, round((1 - r2) / (self.variance + r2 / self.rows)))

    def _forward_selection(self) -> tuple[list[int], float]:
        """The terms that in turn stand out among all the others, and their R²."""
        left, with_y = np.diag(self.correlations).copy(), self.with_y.copy()
        basis, r2 = np.empty((0, len(left))), 0.0
        path: list[int] = []
        while len(path) < min(len(left), self.rows // 4):
            best = int(np.argmax(gains := with_y**2 / left.clip(min=1e-12)))
            if gains[best] < 2 * np.log(2 * len(left)) * (self.variance + r2 / self.rows):
                break
            along = (self.correlations[best] - basis[:, best] @ basis) / np.sqrt(left[best])
            with_y -= along * with_y[best] / np.sqrt(left[best])
            basis, left, r2 = np.vstack([basis, along]), left - along**2, r2 + gains[best]
            path.append(best)
        return path, r2

    def joint(self) -> Floats:
        """With the outcome last.

        A panel of few rows lacks variance in many directions, along which a large model would
        explain far too much. So it gains variance along what the clear effects leave, until that
        is as large as noise could be. Small models hardly change.
        """
        (path, r2), among = self._forward_selection(), self.correlations
        beta = np.linalg.solve(among[np.ix_(path, path)], self.with_y[path])
        rest, p = self.with_y - among[:, path] @ beta, len(among)
        by_chance = (p + _USUAL * np.sqrt(2 * p)) * (self.variance + r2 / self.rows)
        if (misfit := rest @ np.linalg.solve(among, rest)) > by_chance:
            among = among + np.outer(rest, rest) * (1 / by_chance - 1 / misfit)
        explained = np.outer(self.with_y, self.with_y) / _MOST_R2
        among = _semi_definite(among - explained) + explained
        return np.block([[among, self.with_y[:, None]], [self.with_y, np.ones(1)]])


def _semi_definite(matrix: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * values.clip(min=0)) @ vectors.T)
