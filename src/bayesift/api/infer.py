"""Selection for any likelihood: draw from the prior, weight by the likelihood, resample."""

import math
import time
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from bayesift.deadline import OutOfTime, seconds_left, until
from bayesift.errors import BayesiftError, check_count, check_number, count, listing, unknown, warn
from bayesift.io.limits import check_fits
from bayesift.parallel import Workers
from bayesift.progress import Report, progress_bar
from bayesift.results.inference import Inference
from bayesift.smc.prior import JointPrior
from bayesift.smc.target import LogLikelihood, Particles, Target
from bayesift.smc.tempering import temper
from bayesift.smc.weights import WeightedSample

_METHODS = ("auto", "weighting", "tempering")
_DRAWS_PER_PARTICLE = 25
_MIN_PARTICLES = 1_000
_MIN_ESS = 400
_MIN_LINEAGES = 10


def infer(
    log_likelihood: LogLikelihood,
    priors: Mapping[str, Any],
    *,
    n_draws: int = 100_000,
    seed: int = 0,
    method: str = "auto",
    chunk_size: int = 256,
    threads: int | None = None,
    executor: Executor | None = None,
    max_time: float | None = None,
    progress: bool | None = None,
) -> Inference:
    """The posterior, inclusion probabilities and evidence under a likelihood of your own.

    Args:
        log_likelihood: takes {name: array of draws} and returns one value for each draw; −inf
            where the data are impossible. It is called from several threads at once.
        priors: {name: frozen SciPy distribution}. Wrap one in `ZeroInflated` to select it.
        n_draws: the number of weighted draws to return.
        seed: the same inputs and seed give the same result, on any threads or executor.
        method: "weighting" weights draws from the prior by their likelihood, which collapses
            once the data are informative. "tempering" brings the likelihood in by steps, and
            moves the draws in between. "auto" weights if that works, and else tempers.
        chunk_size: the most draws in one call of `log_likelihood`, which bounds its memory.
        threads: how many threads call `log_likelihood`; None is every core.
        executor: a `concurrent.futures` executor to call it on instead.
        max_time: in seconds. The draws so far are then returned unconverged, with a warning.
        progress: whether a long run shows a bar. By default it does in a terminal or notebook.
    """
    if not callable(log_likelihood):
        raise BayesiftError(f"log_likelihood must be a function, not {log_likelihood!r}.")
    prior = JointPrior(priors)
    n_draws = check_count("n_draws", n_draws)
    check_fits(64 * n_draws * (len(prior.names) + 1), f"{n_draws:,} draws", "Lower n_draws.")
    limit = math.inf if max_time in (None, math.inf) else check_number("max_time", max_time)
    if method not in _METHODS:
        raise unknown(method, _METHODS, "method")
    rng = np.random.default_rng(check_count("seed", seed, least=0))
    size = min(n_draws, max(_MIN_PARTICLES, n_draws // _DRAWS_PER_PARTICLE))

    try:
        with (
            until(time.monotonic() + limit),
            progress_bar(progress) as report,
            Workers(threads, executor).sharing(log_likelihood) as run,
        ):
            target = Target(prior, run, check_count("chunk_size", chunk_size))
            # A trial shows whether weighting will do, before all the evaluations are spent on it.
            draws = target.draw(size, rng)
            mostly_impossible = np.isinf(draws.log_likelihood).mean() > 0.5
            if mostly_impossible or _weighting_will_do(draws, method):
                draws = _top_up(target, draws, n_draws, rng, report)
            if _weighting_will_do(draws, method):
                sample = WeightedSample.by_weighting(draws)
            else:
                sample = temper(target, draws, size, n_draws, rng, report)
            result = _result(priors, target, sample, is_cut=seconds_left() == 0)
    except OutOfTime:
        raise BayesiftError(
            f"max_time ({limit:g} s) ran out within the first {count(size, 'draw')}. Raise it, or "
            "lower n_draws."
        ) from None
    if not result.converged:
        warn(result.notes[-1])
    return result


def _weighting_will_do(draws: Particles, method: str) -> bool:
    if method != "auto":
        return method == "weighting"
    sample = WeightedSample.by_weighting(draws)
    # The zeros all weigh alike, and can hide a slab whose own weights have collapsed.
    return sample.ess >= 0.3 * len(draws) and sample.slab_ess.min() >= 0.03 * len(draws)


def _top_up(
    target: Target, draws: Particles, n_draws: int, rng: np.random.Generator, report: Report
) -> Particles:
    """`draws`, and more from the prior until there are `n_draws`."""
    position, included = target.prior.draw(n_draws - len(draws), rng)
    parts, step = [draws], len(draws)
    with suppress(OutOfTime):
        for at in range(0, len(position), step):
            report(at / len(position), "Drawing from the prior")
            parts.append(target.at(position[at : at + step], included[at : at + step]))
    draws = Particles.join(*parts)
    if not np.isfinite(draws.log_likelihood).any():
        raise BayesiftError(
            f"log_likelihood is -inf at all {count(len(draws), 'draw')} from the priors. Check "
            "that the priors reach values at which the data are possible, and that it sums log "
            "densities: a product of densities underflows to 0."
        )
    return draws


def _result(
    priors: Mapping[str, Any], target: Target, sample: WeightedSample, is_cut: bool
) -> Inference:
    prior, particles = target.prior, sample.particles
    names = pd.Index(prior.names, name="parameter")
    mass_in, mass_out = sample.weights @ particles.included, sample.weights @ ~particles.included
    # Draws that all agree show no spread, yet cannot rule out a share of about one in `ess`.
    error = np.hypot(sample.standard_errors(particles.included.astype(float)), 0.5 / sample.ess)
    if sample.n_steps:
        done = f"The likelihood was brought in by tempering, in {count(sample.n_steps, 'step')}."
    else:
        done = "Draws from the prior were weighted by their likelihood."
    warning = _diagnosis(sample, names)
    if is_cut:
        warning = (
            f"Sampling reached max_time with an effective sample size of {sample.ess:,.0f}. Treat "
            "the estimates and their errors as rough. Raise max_time."
        )
    return Inference(
        priors=dict(priors),
        particles=pd.DataFrame(prior.values(particles.position, particles.included), columns=names),
        included=pd.DataFrame(particles.included, columns=names),
        weights=sample.weights,
        inclusion=pd.Series(mass_in / (mass_in + mass_out), names, name="inclusion"),
        inclusion_error=pd.Series(error, names, name="inclusion_error").where(prior.optional, 0),
        log_marginal_likelihood=sample.log_marginal_likelihood,
        log_marginal_likelihood_error=sample.log_marginal_likelihood_error,
        ess=sample.ess,
        method="tempering" if sample.n_steps else "weighting",
        n_evaluations=target.n_evaluations,
        converged=warning is None,
        notes=(done,) if warning is None else (done, warning),
    )


def _diagnosis(sample: WeightedSample, names: "pd.Index[str]") -> str | None:
    """Why the sample cannot be trusted, if it cannot."""
    if sample.n_steps:
        if sample.ess >= _MIN_ESS and sample.n_lineages >= _MIN_LINEAGES:
            return None
        return (
            f"Tempering has not converged: the effective sample size is {sample.ess:,.0f}, from "
            f"about {count(round(sample.n_lineages), 'lineage')}. Raise n_draws, and look for "
            "priors that are very vague or far from the data."
        )
    advice = "Do not trust the estimates or their errors. Use method='tempering', or raise n_draws."
    if sample.ess < _MIN_ESS:
        return (
            f"The weights have collapsed: the effective sample size is {sample.ess:,.0f} of "
            f"{count(len(sample.weights), 'draw')}. {advice}"
        )
    if len(thin := names[sample.slab_ess < _MIN_LINEAGES]):
        return f"The weights have collapsed among the draws that include {listing(thin)}. {advice}"
    return None
