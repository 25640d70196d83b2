"""Metropolis–Hastings moves that leave the distribution of one stage unchanged."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Bools, Floats
from bayesift.smc.quadratic import QuadraticSurrogate
from bayesift.smc.target import Particles, Target, Temperature

_MOST_SCREENINGS = 6
# This much of the effort is spread evenly, so that no move is given up for good.
_EVEN_SHARE = 0.2


class Proposal(NamedTuple):
    position: Floats
    included: Bools
    log_ratio: Floats  # log q(back) − log q(forth)


class Mover:
    """Gives each particle one of several moves, favouring those that have carried it far."""

    def __init__(self, target: Target, start: Particles, rng: np.random.Generator) -> None:
        self.target, self.prior, self.rng = target, target.prior, rng
        self.optional = np.flatnonzero(self.prior.optional)
        self.moves: list[Callable[[Particles], Proposal]] = [
            partial(self._leap, memory=0.0),
            partial(self._leap, memory=0.9),
            self._walk,
            self._redraw,
            *[self._switch] * bool(len(self.optional)),
        ]
        self.gains = np.ones(len(self.moves))
        self.shares = self.gains / self.gains.sum()
        self.proposed = start
        self.scale = np.ones(len(self.prior.names))

    def tune(self, particles: Particles, stage: Temperature) -> None:
        """Fit the moves to these particles. Call it before `sweep`, and at every new stage."""
        self.stage, self.donors = stage, particles.position
        # Rejected proposals of fair likelihood show the shape of terms that few particles hold.
        fair = self.proposed.log_likelihood >= particles.log_likelihood.min()
        points = Particles.join([particles, self.proposed[fair]])
        self.quadratic = QuadraticSurrogate.fit(points, stage, self.scale)
        self.scale = self.quadratic.scale
        merit = np.square(self.gains) + 1e-12
        self.shares = (1 - _EVEN_SHARE) * merit / merit.sum() + _EVEN_SHARE / len(merit)

    def sweep(self, old: Particles) -> Particles:
        """Try one move for each particle, at one evaluation of the likelihood or none."""
        n = len(old)
        chosen = self.rng.choice(len(self.moves), n, p=self.shares)
        position, included, log_ratio = old.position.copy(), old.included.copy(), np.zeros(n)
        for number in np.unique(chosen):
            rows = np.flatnonzero(chosen == number)
            position[rows], included[rows], log_ratio[rows] = self.moves[number](old[rows])
        new = self.target.at(position, included, wanted=(position != old.position).any(axis=1))
        with np.errstate(invalid="ignore"):  # outside the prior, ∞ − ∞ is a rejection too
            log_ratio += new.log_density(self.stage) - old.log_density(self.stage)
        accepted = self._accept(log_ratio)

        jumps = np.abs(position - old.position) / self.scale
        distance = accepted * (np.square(jumps.clip(max=1)) + (included != old.included)).sum(
            axis=1
        )
        tries = np.bincount(chosen, minlength=len(self.moves))
        self.gains = np.bincount(chosen, distance, len(self.moves)) / tries.clip(1)
        self.proposed = new
        return Particles.join([old, new])[np.arange(n) + n * accepted]

    def _leap(self, old: Particles, memory: float) -> Proposal:
        """Walk over models by the quadratic's evidence, which is free, then enter the last one."""
        included = old.included.copy()
        before = self.quadratic.log_evidence(included)
        after = before.copy()
        for _ in range(min(len(self.optional), _MOST_SCREENINGS)):
            candidate = self._neighbour(included)
            evidence = self.quadratic.log_evidence(candidate)
            taken = self._accept(evidence - after)
            included[taken], after[taken] = candidate[taken], evidence[taken]
        position, _, log_ratio = self._enter(old, included, memory)
        return Proposal(position, included, log_ratio + before - after)

    def _switch(self, old: Particles) -> Proposal:
        """Try a neighbouring model whatever the quadratic thinks of it, for it may be wrong."""
        return self._enter(old, self._neighbour(old.included), memory=0.9)

    def _enter(self, old: Particles, included: Bools, memory: float) -> Proposal:
        """Draw from the new model's Gaussian, with scores correlated `memory` with the old ones."""
        scores, back = self.quadratic.to_scores(old.position, old.included)
        kept = memory * old.included
        scores = kept * scores + np.sqrt(1 - kept**2) * self.rng.standard_normal(scores.shape)
        position, forth = self.quadratic.from_scores(scores, included)
        return Proposal(position, included, back - forth)

    def _walk(self, old: Particles) -> Proposal:
        """Step along the difference of two other particles, which suits any shape of posterior."""
        n, d = old.position.shape
        first, second = self.donors[self.rng.integers(len(self.donors), size=(2, n))]
        alone = self.rng.random((n, 1)) < 0.3
        moving = old.included & np.where(alone, self._one_of(n, d), True)
        size = 10 ** self.rng.uniform(-0.7, 0.4, (n, 1)) / np.sqrt(np.where(alone, 1, d))
        # A whole difference carries a particle from one mode to another.
        size[self.rng.random(n) < 0.1] = 1
        return Proposal(old.position + moving * size * (first - second), old.included, np.zeros(n))

    def _redraw(self, old: Particles) -> Proposal:
        """Draw one parameter afresh from its prior, zero included."""
        chosen = self._one_of(*old.position.shape)
        position, included = self.prior.draw(len(old), self.rng)
        position = np.where(chosen, position, old.position)
        included = np.where(chosen, included, old.included)
        return Proposal(
            position, included, old.log_prior - self.prior.log_density(position, included)
        )

    def _neighbour(self, included: Bools) -> Bools:
        """Pick two terms. Half of the time they trade states; else the first one is switched."""
        rows = np.arange(len(included))
        first, second = self.rng.choice(self.optional, (2, len(rows)))
        trade = (self.rng.random(len(rows)) < 0.5) & (first != second)
        result = included.copy()
        result[rows, first] = np.where(trade, included[rows, second], ~included[rows, first])
        result[rows[trade], second[trade]] = included[rows, first][trade]
        return result

    def _one_of(self, n: int, d: int) -> Bools:
        return np.equal.outer(self.rng.integers(d, size=n), np.arange(d))

    def _accept(self, log_ratio: Floats) -> Bools:
        return log_ratio > -self.rng.exponential(size=len(log_ratio))
