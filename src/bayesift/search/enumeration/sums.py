"""Mergeable totals over sets of models, and the loop that every exact search runs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, islice, tee
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, logsumexp

from bayesift.arrays import Bools, Floats, Ints
from bayesift.errors import BayesiftError
from bayesift.marginal.base import Models
from bayesift.marginal.least_squares import ExactMoments
from bayesift.search.context import Context
from bayesift.search.result import SearchResult

SAMPLE_SIZE = 8192
TOP_MODELS = 1000


def random_shifts(terms: int) -> Floats:
    """A model's uniform is the sum of its terms' and the last, modulo 1: pairwise independent."""
    return np.random.default_rng(0).random(terms + 1)


@dataclass(frozen=True)
class PrioritySample:
    """The heaviest models, and a priority sample of all (Duffield, Lund and Thorup 2007).

    It keeps the models with the largest weight / uniform, in whatever order they come. Counting
    each as at least as heavy as the best one that missed gives unbiased sums.
    """

    models: Ints
    log_weights: Floats
    uniforms: Floats
    top_threshold: float = -np.inf  # every model with a larger log weight is here
    priority_threshold: float = -np.inf

    def __add__(self, other: Self) -> "PrioritySample":
        return PrioritySample(
            np.concatenate([self.models, other.models]),
            np.concatenate([self.log_weights, other.log_weights]),
            np.concatenate([self.uniforms, other.uniforms]),
            max(self.top_threshold, other.top_threshold),
            max(self.priority_threshold, other.priority_threshold),
        ).trimmed()

    def trimmed(self) -> "PrioritySample":
        top, least = self.top_threshold, self.priority_threshold
        priorities = self.log_weights - np.log(np.maximum(self.uniforms, 1e-300))
        if len(priorities) > SAMPLE_SIZE + TOP_MODELS:
            top = max(top, np.partition(self.log_weights, -TOP_MODELS - 1)[-TOP_MODELS - 1])
            least = max(least, np.partition(priorities, -SAMPLE_SIZE - 1)[-SAMPLE_SIZE - 1])
        kept = (self.log_weights > top) | (priorities > least)
        return PrioritySample(
            self.models[kept], self.log_weights[kept], self.uniforms[kept], top, least
        )

    @property
    def certain(self) -> Bools:
        """Which models would be here whatever their uniforms."""
        return self.log_weights > min(self.top_threshold, self.priority_threshold)

    def estimates(self) -> Floats:
        """Log weights that make the sample stand for all models."""
        return np.where(self.certain, self.log_weights, self.priority_threshold)


class Thresholds(NamedTuple):
    """What a task knows from earlier rounds."""

    log_total: float = -np.inf
    top: float = -np.inf
    priority: float = -np.inf


@dataclass(frozen=True)
class ModelSums:
    """Logs of the masses that hold and that lack each term, and of each size."""

    log_in: Floats
    log_out: Floats
    log_size: Floats
    sample: PrioritySample
    averages: Floats  # posterior means of whatever else the search tracks
    log_unseen: float = -np.inf  # a bound on the mass that was skipped or rounded to zero

    @classmethod
    def of_list(cls, models: Models, log_weights: Floats, uniforms: Floats, terms: int) -> Self:
        best = int(np.argmax(log_weights))
        unit = log_weights[best] if log_weights[best] > -np.inf else 0
        weights, held = np.exp(log_weights - unit), models >= 0
        mass_in = np.bincount(models[held], np.repeat(weights, held.sum(axis=1)), terms)
        sizes = np.bincount(held.sum(axis=1), weights, terms + 1)
        masses = mass_in, np.maximum(weights.sum() - mass_in, 0), sizes
        log_in, log_out, log_size = (unit + log(mass) for mass in masses)
        # Only a term of the best model can hold so much that the subtraction loses the rest.
        for term in models[best][held[best]]:
            log_out[term] = np.logaddexp.reduce(log_weights[(models != term).all(axis=1)])
        kept = log_weights > -np.inf
        sample = PrioritySample(models[kept], log_weights[kept], uniforms[kept]).trimmed()
        return cls(log_in, log_out, log_size, sample, np.empty(0))

    @property
    def log_total(self) -> float:
        return float(np.logaddexp.reduce(self.log_size))

    def __add__(self, other: Self) -> "ModelSums":
        share = expit(other.log_total - self.log_total) if other.log_total > -np.inf else 0
        return ModelSums(
            np.logaddexp(self.log_in, other.log_in),
            np.logaddexp(self.log_out, other.log_out),
            np.logaddexp(self.log_size, other.log_size),
            self.sample + other.sample,
            self.averages * (1 - share) + other.averages * share,
            np.logaddexp(self.log_unseen, other.log_unseen),
        )

    def result(self, log_unit: float = 0, moments: ExactMoments | None = None) -> SearchResult:
        if self.log_total == -np.inf:
            raise BayesiftError("No model is allowed by the model prior, max_size and the rank.")
        sample, least = self.sample, np.minimum(self.log_in, self.log_out)
        bounded = least < self.log_unseen + np.log(1e3)
        log_in, log_out = (
            np.where(bounded & (mass == least), np.logaddexp(mass, self.log_unseen), mass)
            for mass in (self.log_in, self.log_out)
        )
        estimates = sample.estimates()
        top = np.flatnonzero(sample.certain)
        return SearchResult(
            "exact",
            expit(self.log_in - self.log_out),
            log_in - log_out,
            bounded,
            np.zeros(len(least)),
            np.exp(self.log_size - self.log_total),
            sample.models,
            np.exp(estimates - logsumexp(estimates)),
            top[np.argsort(-sample.log_weights[top], kind="stable")],
            self.log_total + log_unit,
            moments,
        )


def log(masses: Floats | Ints) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(masses)


class CheckpointState(NamedTuple):
    """All that is needed to go on with a sum."""

    done: int = 0
    thresholds: Thresholds = Thresholds()
    sums: ModelSums | None = None


def add_up(
    task: Callable[[Any, tuple[Ints, Thresholds]], ModelSums],
    data: Any,
    jobs: Iterable[Ints],
    expected: float,
    plan: object,
    context: Context,
    first_round: int = 1,
) -> ModelSums:
    """Sum `task` over the jobs, whose lengths add up to about `expected`.

    Thresholds rise only between rounds, which double, so no task depends on how fast others ran.
    `plan` says how the jobs were made, so that a checkpoint of other jobs is not resumed.
    """
    done, known, sums = context.checkpoint.resume(plan) or CheckpointState()
    jobs = iter(jobs)
    covered = sum(len(job) for job in islice(jobs, done))
    with context.workers.sharing(data) as run:
        for first in jobs:
            end = max(first_round, 2 ** done.bit_length())
            if sums is not None and done == end // 2:  # A resumed run may be within a round.
                sample = sums.sample
                known = Thresholds(sums.log_total, sample.top_threshold, sample.priority_threshold)
            sent, counted = tee(chain([first], islice(jobs, end - done - 1)))
            for part, job in zip(run(task, ((job, known) for job in sent)), counted, strict=True):
                sums = part if sums is None else sums + part
                done += 1
                covered += len(job)
                context.report(covered / expected, "Summing over all models")
                context.checkpoint.offer(CheckpointState(done, known, sums))
    assert sums is not None
    context.checkpoint.finish(CheckpointState(done, known, sums))
    return sums
