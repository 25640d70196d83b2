"""From a search over the terms that have columns to the posterior over all the candidates."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logsumexp

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.data import ModelData
from bayesift.design.levels.effects import Pilot
from bayesift.families import Family
from bayesift.fitting.averaging import Averages, LazyAverages
from bayesift.fitting.levels.corrections import Corrections, corrected_r2, corrections_of_sample
from bayesift.marginal.base import Models, stack_models
from bayesift.posterior.joint_inclusion import TermCorrelation
from bayesift.posterior.mixture import Mixture, thin
from bayesift.priors import Prior
from bayesift.search.enumeration.sums import SAMPLE_SIZE, TOP_MODELS, log
from bayesift.search.result import SearchResult
from bayesift.search.space import ModelSpace


def revised_pilot(data: ModelData, result: SearchResult) -> Pilot | None:
    """None, unless max_size or the model prior has overturned its verdict on some factor."""
    if (pilot := data.pilot) is None:
        return None
    inclusion, names = pilot.inclusion.copy(), list(data.encoding.by_level)
    for term in np.flatnonzero(data.layout.widths == 0):
        inclusion[names.index(data.layout.names[term])] = result.inclusion[term]
    return (
        pilot.with_inclusion(inclusion) if np.abs(inclusion - pilot.inclusion).max() > 0.5 else None
    )


@dataclass(frozen=True)
class AveragesWithFactors:
    """Those of the searched terms, renumbered for all the candidates."""

    searched: LazyAverages
    space: ModelSpace
    inclusion: Floats
    factors: TermCorrelation  # among themselves
    top: Models
    top_searched: Models
    top_corrections: Corrections

    @property
    def mixture(self) -> Mixture:
        return self.searched.mixture

    @cached_property
    def correlation(self) -> TermCorrelation:
        own = self.searched.correlation
        own = replace(own, terms=self.space.layout.with_columns[own.terms])
        return own.beside(self.factors, self.inclusion)

    def top_scores(self, n: int) -> Floats:
        log_bayes_factor, r2, _ = self.searched.scores(self.top_searched[: n + 20])
        gain, unexplained = (values[: n + 20] for values in self.top_corrections)
        log_priors = self.space.log_priors(self.top[: n + 20])
        return np.array([log_bayes_factor + gain, corrected_r2(r2, unexplained), log_priors])

    def settled(self) -> Averages:
        return Averages(self.mixture, self.correlation, self.top_scores(TOP_MODELS))


def with_factors(
    data: ModelData, family: Family, space: ModelSpace, prior: Prior, averages: LazyAverages
) -> tuple[SearchResult, AveragesWithFactors]:
    """`space` has all the candidates, and `averages` the search over those that have columns."""
    assert data.pilot is not None
    layout, old = data.layout, averages.result
    names = list(data.encoding.by_level)
    optional = np.flatnonzero(layout.widths == 0)
    places = np.array([names.index(layout.names[t]) for t in optional], dtype=np.int64)
    holds: Bools = data.pilot.centres[:, places] > 0
    renumbered = np.append(layout.with_columns, -1)[old.sample]

    def joined(subsets: Ints, models: Ints) -> Models:
        both = np.hstack([renumbered[models], np.where(holds[subsets], optional, -1)])
        both = np.sort(np.where(both < 0, len(layout), both), axis=1)
        return stack_models([np.where(both == len(layout), -1, both)])

    shifts = corrections_of_sample(data, family, prior, averages)
    every = np.arange(len(old.sample))
    priors = [space.log_priors(joined(np.full(len(every), s), every)) for s in range(len(holds))]
    given = shifts.log_bayes_factor + priors  # by subset, given the model
    logs = given + log(old.weights) - np.maximum(averages.space.log_priors(old.sample), -1e300)
    logs -= (log_gain := logsumexp(logs))
    searched = _reweighted(old, np.exp(logsumexp(logs, axis=0)))

    pairs, weights, top_rows, chains = _sample_of_pairs(old, logs, given)
    sample, top = joined(*np.divmod(pairs, len(every))), pairs[top_rows]
    by_subset = logsumexp(logs, axis=1)
    log_odds, error = np.zeros((2, len(layout)))
    bounded = np.zeros(len(layout), dtype=bool)
    for values, own in (log_odds, searched.log_odds), (error, old.error), (bounded, old.bounded):
        values[layout.with_columns] = own
    log_odds[optional] = [logsumexp(by_subset[h]) - logsumexp(by_subset[~h]) for h in holds.T]
    sizes = holds.sum(axis=1)[:, None] + (old.sample >= 0).sum(axis=1)
    size = np.bincount(sizes.ravel(), np.exp(logs).ravel(), len(old.size) + len(optional))
    result = replace(
        old,
        inclusion=expit(log_odds),
        log_odds=log_odds,
        bounded=bounded,
        error=error,
        size=np.asarray(size, dtype=float),
        sample=sample,
        weights=weights,
        top=top_rows,
        log_total=old.log_total + log_gain,
        moments=None,
        chains=chains,
    )
    top_shifts = Corrections(*(values.ravel()[top] for values in shifts))
    inner = replace(averages, result=searched)
    top_searched = old.sample[top % len(every)]
    overlaps = data.pilot.overlaps[np.ix_(places, places)]
    factors = TermCorrelation(optional, np.sqrt(overlaps.clip(0, 1)))
    return result, AveragesWithFactors(
        inner, space, result.inclusion, factors, sample[top_rows], top_searched, top_shifts
    )


def _sample_of_pairs(
    result: SearchResult, logs: Floats, given: Floats
) -> tuple[Ints, Floats, Ints, Ints | None]:
    """Places in `logs`, which is by subset and model; their weights; the top; and the chains."""
    subsets, models = logs.shape
    kept, kept_weights = thin(np.exp(logs).ravel(), SAMPLE_SIZE)
    top = (np.arange(subsets)[:, None] * models + result.top).ravel()
    top = top[np.argsort(-logs.flat[top], kind="stable")[:TOP_MODELS]]
    top = top[logs.flat[top] > -np.inf]
    visited = top[:0]
    if result.chains is not None:  # Each draw gets a subset, given its model.
        gumbel = np.random.default_rng(0).gumbel(size=(subsets, *result.chains.shape))
        visited = (given[:, result.chains] + gumbel).argmax(axis=0) * models + result.chains
    pairs = np.unique(np.r_[kept, top, visited.ravel()])
    weights = np.zeros(len(pairs))
    weights[np.searchsorted(pairs, kept)] = kept_weights
    chains = None if result.chains is None else np.searchsorted(pairs, visited)
    return pairs, weights, np.searchsorted(pairs, top), chains


def _reweighted(result: SearchResult, weights: Floats) -> SearchResult:
    """The search knows inclusion better than its sample does, which gives only the change."""
    terms, models = result.sample[result.sample >= 0], np.nonzero(result.sample >= 0)[0]
    count = len(result.inclusion)
    matters = np.flatnonzero(result.inclusion > 0.5)
    lacks = (result.sample[:, :, None] != matters).all(axis=1)
    odds = []
    for own in result.weights, weights:
        inside = np.bincount(terms, own[models], count)
        outside = own.sum() - inside
        outside[matters] = own @ lacks  # The difference would lose its digits.
        odds.append(np.array([inside, outside]))
    with np.errstate(divide="ignore", invalid="ignore"):
        change = np.log(odds[1] / odds[0])
        log_odds = result.log_odds + np.nan_to_num(change[0] - change[1], nan=0, neginf=-np.inf)
    return replace(
        result, inclusion=expit(log_odds), log_odds=log_odds, weights=weights, moments=None
    )
