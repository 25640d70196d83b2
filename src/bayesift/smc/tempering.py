"""Sequential Monte Carlo: raise the likelihood's power from 0 to 1 in steps the weights can bear.

A term with a wide slab loses ground at every step until the data are strong enough to speak for
it, and would die out first. So each stage tilts the odds to keep every term in a few particles,
and the final weights take the tilt out again.
"""

import math

import numpy as np
from scipy.special import logit

from bayesift.arrays import Bools, Floats
from bayesift.smc.moves import Mover
from bayesift.smc.target import Particles, Target, Temperature
from bayesift.smc.weights import Sample, effective_size, normalize, resample

_KEPT_SHARE = 0.5  # of the effective sample size, at each step
_KEPT_HOLDERS = 0.3  # of the particles that include a term, at each step
_MOST_TILT = 30.0  # a term that needs more is left to die out
_MOST_STEPS = 300
_MOST_SWEEPS = 40
_FORGOTTEN = 0.3  # the rank correlation with their start at which particles have moved enough


def temper(
    target: Target, founders: Particles, size: int, n_draws: int, rng: np.random.Generator
) -> Sample:
    """Bring `size` particles to the posterior, then record `n_draws` of their moves."""
    mover = Mover(target, founders, rng)
    particles, founder = founders, np.arange(len(founders))
    stage = Temperature(0.0, np.zeros(len(target.prior.names)))
    log_marginal_likelihood, n_steps = 0.0, 0
    while stage.power < 1:
        n_steps += 1
        # A run that is getting nowhere ends in one step, and its few lineages tell the tale.
        remaining = 1 - stage.power
        step = _step(particles, remaining, stage.tilt) if n_steps < _MOST_STEPS else remaining
        log_weights = step * particles.log_likelihood
        tilt = _tilt(
            normalize(log_weights)[0] @ particles.included, stage.tilt, target.prior.optional
        )
        weights, log_mean = normalize(log_weights + particles.included @ (tilt - stage.tilt))
        log_marginal_likelihood += log_mean
        stage = Temperature(stage.power + step if step < remaining else 1.0, tilt)
        rows = resample(weights, size, rng)
        particles, founder = _scatter(mover, particles[rows], stage), founder[rows]

    mover.tune(particles, stage)
    record = [particles]
    for _ in range(math.ceil(n_draws / size) - 1):
        record.append(mover.sweep(record[-1]))
    draws = Particles.join(record)[:n_draws]
    weights, log_mean = normalize(-(draws.included @ stage.tilt))
    log_marginal_likelihood += log_mean
    return Sample(
        draws, weights, log_marginal_likelihood, np.resize(founder, n_draws), len(founders), n_steps
    )


def _tilt(share: Floats, tilt: Floats, optional: Bools) -> Floats:
    """The least tilt that keeps each term in enough particles, given its `share` under `tilt`."""
    # With many terms each gets less, so that most of the final draws hold no tilted term.
    enough = 1 / max(20, 3 * optional.sum())
    change = (logit(enough) - logit(share.clip(0, 1))).clip(max=2)
    return np.asarray(optional * (tilt + change).clip(0, _MOST_TILT))


def _step(particles: Particles, most: float, tilt: Floats) -> float:
    """The largest rise in power, up to `most`, that keeps enough weight and enough of each term."""
    possible = particles[particles.log_likelihood > -np.inf]
    least_shares = _KEPT_HOLDERS * possible.included.mean(axis=0) * (tilt < _MOST_TILT)

    def bearable(step: float) -> bool:
        weights, _ = normalize(step * possible.log_likelihood)
        even = effective_size(weights) >= _KEPT_SHARE * len(possible)
        return even and bool((weights @ possible.included >= least_shares).all())

    if bearable(most):
        return most
    low, high = 1e-300, most
    while high > 1.01 * low:
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (middle, high) if bearable(middle) else (low, middle)
    return low


def _scatter(mover: Mover, particles: Particles, stage: Temperature) -> Particles:
    """Move resampled particles until they have forgotten where they were."""
    mover.tune(particles, stage)
    start = _ranks(particles)
    for _ in range(_MOST_SWEEPS):
        particles = mover.sweep(particles)
        correlation = (start * _ranks(particles)).sum(axis=0)
        if max(correlation[0], correlation[1:].mean()) < _FORGOTTEN:
            break
    return particles


def _ranks(particles: Particles) -> Floats:
    """The ranks of the log likelihood and of each position, centred and of unit length."""
    from scipy.stats import rankdata

    ranks = rankdata(np.column_stack([particles.log_likelihood, particles.position]), axis=0)
    ranks -= ranks.mean(axis=0)
    return np.asarray(ranks / np.linalg.norm(ranks, axis=0).clip(1e-12))
