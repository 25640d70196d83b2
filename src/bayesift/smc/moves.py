"""Metropolis–Hastings moves that leave a tempered posterior unchanged."""

from functools import partial
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Bools, Floats
from bayesift.smc.surrogate import Surrogate
from bayesift.smc.target import Particles, Target, Temperature

_MAX_SURROGATE_STEPS = 6
_UNIFORM_SHARE = 0.2  # of the effort is spread evenly, so that no move is given up for good


class Proposal(NamedTuple):
    position: Floats
    included: Bools
    log_ratio: Floats  # log q(back) − log q(forth)


class MetropolisKernel:
    """Gives each particle one of several moves, favouring those that have carried it far."""

    def __init__(self, target: Target, start: Particles, rng: np.random.Generator) -> None:
        self.target = target
        self.rng = rng
        self.optional = np.flatnonzero(target.prior.optional)
        self.moves = [
            partial(self._informed_jump, correlation=0.0),
            partial(self._informed_jump, correlation=0.9),
            self._differential_evolution,
            self._prior_draw,
        ]
        if len(self.optional):
            self.moves.append(self._blind_jump)
        self.squared_jumps = np.ones(len(self.moves))  # each move's mean in the last sweep
        self.proposed = start
        self.scale = np.ones(len(target.prior.names))

    def tune(self, particles: Particles, temperature: Temperature) -> None:
        """Fit the moves to these particles. Call it before sweeping at a new temperature."""
        self.temperature = temperature
        self.population = particles.position
        # Rejected proposals of fair likelihood show the shape of terms that few particles hold.
        fair = self.proposed.log_likelihood >= particles.log_likelihood.min()
        self.surrogate = Surrogate.fit(particles.join(self.proposed[fair]), temperature, self.scale)
        self.scale = self.surrogate.scale
        merit = np.square(self.squared_jumps) + 1e-12
        self.shares = (1 - _UNIFORM_SHARE) * merit / merit.sum() + _UNIFORM_SHARE / len(merit)

    def sweep(self, old: Particles) -> Particles:
        """Try one move for each particle, at one evaluation of the likelihood or none."""
        n, n_moves = len(old), len(self.moves)
        chosen = self.rng.choice(n_moves, n, p=self.shares)
        position, included, log_ratio = old.position.copy(), old.included.copy(), np.zeros(n)
        for move in np.unique(chosen):
            rows = np.flatnonzero(chosen == move)
            position[rows], included[rows], log_ratio[rows] = self.moves[move](old[rows])
        new = self.target.at(position, included, wanted=(position != old.position).any(axis=1))
        with np.errstate(invalid="ignore"):  # outside the prior, ∞ − ∞ is a rejection too
            log_ratio += new.log_density(self.temperature) - old.log_density(self.temperature)
        accepted = self._accept(log_ratio)

        jumps = np.square((position - old.position) / self.scale).clip(max=1)
        distance = np.where(accepted, (jumps + (included != old.included)).sum(axis=1), 0)
        tries = np.bincount(chosen, minlength=n_moves)
        self.squared_jumps = np.bincount(chosen, distance, n_moves) / tries.clip(1)
        self.proposed = new
        return old.join(new)[np.where(accepted, n, 0) + np.arange(n)]

    def _informed_jump(self, old: Particles, correlation: float) -> Proposal:
        """Walk over models by the surrogate's evidence, which is free; jump to the last one."""
        included = old.included.copy()
        before = self.surrogate.log_evidence(included)
        after = before.copy()
        for _ in range(min(len(self.optional), _MAX_SURROGATE_STEPS)):
            candidate = self._neighbour(included)
            evidence = self.surrogate.log_evidence(candidate)
            taken = self._accept(evidence - after)
            included[taken], after[taken] = candidate[taken], evidence[taken]
        position, _, log_ratio = self._crank_nicolson(old, included, correlation)
        return Proposal(position, included, log_ratio + before - after)

    def _blind_jump(self, old: Particles) -> Proposal:
        """Try a neighbouring model whatever the surrogate thinks of it, for it may be wrong."""
        return self._crank_nicolson(old, self._neighbour(old.included), correlation=0.9)

    def _crank_nicolson(self, old: Particles, included: Bools, correlation: float) -> Proposal:
        """Draw from the new model's Gaussian, with normal scores correlated with the old ones."""
        scores, back = self.surrogate.to_scores(old.position, old.included)
        rho = np.where(old.included, correlation, 0)
        scores = rho * scores + np.sqrt(1 - rho**2) * self.rng.standard_normal(scores.shape)
        position, forth = self.surrogate.from_scores(scores, included)
        return Proposal(position, included, back - forth)

    def _differential_evolution(self, old: Particles) -> Proposal:
        """Step along the difference of two other particles, which suits any shape of posterior."""
        n, d = old.position.shape
        first, second = self.population[self.rng.integers(len(self.population), size=(2, n))]
        alone = self.rng.random((n, 1)) < 0.3
        moving = old.included & (self._one_of(n, d) | ~alone)
        size = 10 ** self.rng.uniform(-0.7, 0.4, (n, 1)) / np.sqrt(np.where(alone, 1, d))
        size[self.rng.random(n) < 0.1] = 1  # A whole difference leads from one mode to another.
        return Proposal(old.position + moving * size * (first - second), old.included, np.zeros(n))

    def _prior_draw(self, old: Particles) -> Proposal:
        """Draw one parameter afresh from its prior, zero included."""
        prior = self.target.prior
        chosen = self._one_of(*old.position.shape)
        position, included = prior.draw(len(old), self.rng)
        position = np.where(chosen, position, old.position)
        included = np.where(chosen, included, old.included)
        return Proposal(position, included, old.log_prior - prior.log_density(position, included))

    def _neighbour(self, included: Bools) -> Bools:
        """Pick two terms. Half of the time they swap states; else the first one is flipped."""
        rows = np.arange(len(included))
        first, second = self.rng.choice(self.optional, (2, len(rows)))
        swap = (self.rng.random(len(rows)) < 0.5) & (first != second)
        result = included.copy()
        result[rows, first] = np.where(swap, included[rows, second], ~included[rows, first])
        result[rows[swap], second[swap]] = included[rows, first][swap]
        return result

    def _one_of(self, n: int, d: int) -> Bools:
        return np.equal.outer(self.rng.integers(d, size=n), np.arange(d))

    def _accept(self, log_ratio: Floats) -> Bools:
        return log_ratio > -self.rng.exponential(size=len(log_ratio))
