"""Sequential Monte Carlo: raise the likelihood's power from 0 to 1 in steps the weights can bear.

A term with a wide slab loses ground at every step until the data are strong enough to speak for
it, and would die out first. So each step tilts the odds to keep every term in a few particles,
and the final weights take the tilt out again.
"""

import math
from contextlib import suppress

import numpy as np
from scipy.special import logit, softmax
from scipy.stats import rankdata

from bayesift.arrays import Bools, Floats
from bayesift.deadline import OutOfTime
from bayesift.progress import Report
from bayesift.smc.moves import MetropolisKernel
from bayesift.smc.target import Particles, Target, Temperature
from bayesift.smc.weights import WeightedSample, effective_size, log_mean_exp, resample

_KEPT_ESS = 0.5  # the share of the effective sample size that each step keeps
_KEPT_INCLUSION = 0.3  # the share of each term's inclusion that each step keeps
_MAX_TILT = 30.0  # a term that needs more is left to die out
_MAX_STEPS = 300
_MAX_SWEEPS = 40
_MAX_AUTOCORRELATION = 0.3  # of ranks, between the start and the end of a step's sweeps


def temper(
    target: Target,
    start: Particles,
    size: int,
    n_draws: int,
    rng: np.random.Generator,
    report: Report,
) -> WeightedSample:
    """Bring `size` particles to the posterior, then record `n_draws` of their moves.

    If time runs out, the weights bring in the rest of the likelihood.
    """
    kernel = MetropolisKernel(target, start, rng)
    particles, ancestor = start, np.arange(len(start))
    power, tilt = 0.0, np.zeros(len(target.prior.names))
    log_evidence, n_steps = 0.0, 0
    while power < 1:
        n_steps += 1
        # A run that is getting nowhere ends in one step, and its few lineages tell the tale.
        step = _step(particles, 1 - power, tilt) if n_steps < _MAX_STEPS else 1 - power
        power = power + step if step < 1 - power else 1.0
        log_weights = step * particles.log_likelihood
        new_tilt = _tilt(softmax(log_weights) @ particles.included, tilt, target.prior.optional)
        log_weights += particles.included @ (new_tilt - tilt)
        tilt = new_tilt
        log_evidence += log_mean_exp(log_weights)
        rows = resample(softmax(log_weights), size, rng)
        ancestor = ancestor[rows]
        particles = particles[rows]
        report(power**0.25 / 2, f"Tempering: power {power:.2g}")
        try:
            particles = _rejuvenate(kernel, particles, Temperature(power, tilt))
        except OutOfTime:
            break

    record = [particles]
    with suppress(OutOfTime):
        kernel.tune(particles, Temperature(power, tilt))
        while power == 1 and len(record) * size < n_draws:
            report((1 + len(record) * size / n_draws) / 2, "Drawing from the posterior")
            record.append(kernel.sweep(record[-1]))
    draws = Particles.join(*record)[:n_draws]
    log_weights = (1 - power) * draws.log_likelihood - draws.included @ tilt
    log_evidence += log_mean_exp(log_weights)
    ancestor = np.resize(ancestor, len(draws))
    return WeightedSample(draws, softmax(log_weights), log_evidence, ancestor, len(start), n_steps)


def _tilt(share: Floats, tilt: Floats, optional: Bools) -> Floats:
    """The least tilt that keeps each term in enough particles, given its `share` under `tilt`."""
    # With many terms each gets less, so that most of the final draws hold no tilted term.
    enough = 1 / max(20, 3 * optional.sum())
    change = (logit(enough) - logit(share.clip(0, 1))).clip(max=2)
    return np.where(optional, (tilt + change).clip(0, _MAX_TILT), 0)


def _step(particles: Particles, limit: float, tilt: Floats) -> float:
    """The largest rise in power, up to `limit`, that keeps enough ESS and enough of each term."""
    possible = particles[particles.log_likelihood > -np.inf]
    floor = np.where(tilt < _MAX_TILT, _KEPT_INCLUSION * possible.included.mean(axis=0), 0)

    def bearable(step: float) -> bool:
        weights = softmax(step * possible.log_likelihood)
        even = effective_size(weights) >= _KEPT_ESS * len(possible)
        return even and bool((weights @ possible.included >= floor).all())

    if bearable(limit):
        return limit
    low, high = 1e-300, limit
    while high > 1.01 * low:
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (middle, high) if bearable(middle) else (low, middle)
    return low


def _rejuvenate(kernel: MetropolisKernel, particles: Particles, at: Temperature) -> Particles:
    """Move resampled particles until they have forgotten where they were."""
    kernel.tune(particles, at)
    start = _ranks(particles)
    for _ in range(_MAX_SWEEPS):
        particles = kernel.sweep(particles)
        correlation = (start * _ranks(particles)).sum(axis=0)
        if max(correlation[0], correlation[1:].mean()) < _MAX_AUTOCORRELATION:
            break
    return particles


def _ranks(particles: Particles) -> Floats:
    """The ranks of the log likelihood and of each position, centred and of unit length."""
    ranks = rankdata(np.column_stack([particles.log_likelihood, particles.position]), axis=0)
    ranks -= ranks.mean(axis=0)
    return np.asarray(ranks / np.linalg.norm(ranks, axis=0).clip(1e-12))
