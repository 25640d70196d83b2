"""Correct a search on whitened rows for the variances that it held fixed, and add the factors.

Each model's evidence, with some subset of the factors in, is compared with its evidence at the
variances of the whitening. That ratio is worked out for the likeliest models, and its log is
carried over to the others by a regression on their terms.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, fdtrc, logsumexp

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.data import ModelData
from bayesift.design.layout import TermLayout
from bayesift.design.levels.effects import Pilot
from bayesift.families import Family
from bayesift.fitting.averaging import Averages, LazyAverages
from bayesift.fitting.levels import variance_priors, with_levels
from bayesift.marginal.base import Models, as_models, stack_models
from bayesift.marginal.levels.variance import scan
from bayesift.posterior.joint_inclusion import TermCorrelation
from bayesift.posterior.mixture import Mixture, thin
from bayesift.priors import Prior
from bayesift.search.enumeration.sums import SAMPLE_SIZE, TOP_MODELS, log
from bayesift.search.result import SearchResult
from bayesift.search.space import ModelSpace

_MOST_SCANS = 12
_UNREACHABLE = 40.0  # log odds that no correction will overturn


class Corrections(NamedTuple):
    """Of shape (subsets, models). Both are 0 for the base model without optional factors."""

    log_bayes_factor: Floats
    log_unexplained: Floats  # of 1 − r2


def corrections(
    data: ModelData, family: Family, prior: Prior, models: Models
) -> tuple[Corrections, float]:
    """Also that of the base model's log marginal likelihood. The subsets are the pilot's."""
    pilot, original, layout = data.pilot, data.observed, data.layout.searched()
    assert pilot is not None
    original.require_rows()
    widths = np.r_[layout.widths_of(models), 0]
    columns = np.full((len(widths), widths.max()), -1)
    columns[np.arange(widths.max()) < widths[:, None]] = layout.columns_of(models[models >= 0])
    likelihood = family.level_likelihood(
        original, pilot.rows, np.unique(columns[columns >= 0]), pilot.reference
    ).under(prior)
    held = likelihood.evaluate(likelihood.reduce(pilot.variances), columns)
    evaluations = [likelihood.evaluate(likelihood.reduce(c), columns) for c in pilot.centres]
    at_centres, misfits = np.array(evaluations).transpose(1, 0, 2)
    logs = at_centres + pilot.log_widths.sum(axis=1)[:, None] - held.log_evidence
    unexplained = np.log(misfits / held.misfit)
    holds = pilot.centres > 0
    for factor, variance_prior in enumerate(variance_priors(data, pilot.rows)):
        if variance_prior is None:
            continue
        # Each of the likeliest subsets has its own scan, and the others borrow from the first.
        subsets = np.flatnonzero(holds[:, factor])
        for s in subsets[: max(1, _MOST_SCANS // holds.shape[1])]:
            posterior = scan(likelihood, columns, pilot.centres[s], factor, variance_prior)
            wider = posterior.log_evidence - at_centres[s] - pilot.log_widths[s, factor]
            own = np.array([wider, posterior.mean_log_misfit - np.log(misfits[s])])
            if s == subsets[0]:
                changes = np.tile(own, (len(holds), 1, 1))
            changes[s] = own
        if len(subsets):
            logs[subsets] += changes[subsets, 0]
            unexplained[subsets] += changes[subsets, 1]
    bare = holds.sum(axis=1).argmin()
    relative = (values[:, :-1] - values[bare, -1] for values in (logs, unexplained))
    return Corrections(*relative), float(logs[bare, -1])


def factor_alone(
    data: ModelData, family: Family, prior: Prior, term: int, tame: Floats | float
) -> list[float]:
    """Its r2, F statistic and p value as fixed effects, and its log Bayes factor."""
    alone, none = with_levels(data, family, prior, np.array([term]), tame), as_models([[]])
    assert alone.pilot is not None
    likelihood = family.level_likelihood(data, alone.pilot.rows, none[0, :0], none[0, :0])
    factor = list(data.encoding.by_level).index(data.layout.names[term])
    variances, misfits = alone.pilot.centres[0].copy(), []
    for variances[factor] in 0, likelihood.most_variance * likelihood.unit:
        misfits.append(likelihood.evaluate(likelihood.reduce(variances), none).misfit[0])
    k, (without, within) = likelihood.sizes[factor] - 1, misfits
    f = max(without - within, 0) / k / likelihood.noise_variance(within, k)
    log_bayes_factor = corrections(alone, family, prior, none)[0].log_bayes_factor[0, 0]
    return [1 - within / without, f, fdtrc(k, likelihood.noise_df - k, f), log_bayes_factor]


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


def corrected_r2(r2: Floats, log_unexplained: Floats) -> Floats:
    return np.asarray(np.maximum(1 - (1 - r2) * np.exp(log_unexplained), 0))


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
    data: ModelData, family: Family, space: ModelSpace, averages: LazyAverages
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

    shifts, every = (
        _for_whole_sample(data, family, averages.marginal.prior, old),
        np.arange(len(old.sample)),
    )
    priors = [space.log_priors(joined(np.full(len(every), s), every)) for s in range(len(holds))]
    before = averages.space.log_priors(old.sample)
    logs = log(old.weights) + shifts.log_bayes_factor + priors - np.maximum(before, -1e300)
    logs -= (log_gain := logsumexp(logs))
    searched = _reweighted(old, np.exp(logsumexp(logs, axis=0)))

    kept, weights = thin(np.exp(logs).ravel(), SAMPLE_SIZE)
    pairs, chains = kept, None
    if old.chains is not None:
        gumbel = np.random.default_rng(0).gumbel(size=(len(holds), *old.chains.shape))
        given = (shifts.log_bayes_factor + priors)[:, old.chains]
        visited = (given + gumbel).argmax(axis=0) * len(every) + old.chains
        pairs = np.union1d(kept, visited)
        chains = np.searchsorted(pairs, visited)
    ranked = logs[:, old.top]
    best = np.argsort(-ranked.ravel(), kind="stable")[: min(TOP_MODELS, (ranked > -np.inf).sum())]
    top = (np.arange(len(holds))[:, None] * len(every) + old.top).ravel()[best]
    pairs = np.r_[pairs, np.setdiff1d(top, pairs)]
    order = np.argsort(pairs)
    all_weights = np.zeros(len(pairs))
    all_weights[order[np.searchsorted(pairs[order], kept)]] = weights
    sample = joined(*np.divmod(pairs, len(every)))
    top_rows = order[np.searchsorted(pairs[order], top)]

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
        weights=all_weights,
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


def _for_whole_sample(
    data: ModelData, family: Family, prior: Prior, result: SearchResult
) -> Corrections:
    rows, extra = _representatives(data.layout.searched(), result, len(data.require_rows()))
    models = stack_models([result.sample[rows], extra])
    both = corrections(data, family, prior, stack_models([models, as_models([[]])]))[0]
    known, of_base = np.split(np.concatenate(both), [-1], axis=1)
    terms = np.unique(models[models >= 0])
    X = _indicators(models, terms)
    centre, level = X.mean(axis=0), known.mean(axis=1, keepdims=True)
    X -= centre
    slopes = np.linalg.solve(X.T @ X + 0.01 * np.eye(len(terms)), X.T @ (known - level).T)
    values = level + slopes.T @ (_indicators(result.sample, terms) - centre).T
    # Nothing is known beyond the range that was seen.
    values = values.clip(known.min(axis=1, keepdims=True), known.max(axis=1, keepdims=True))
    values[:, rows] = known[:, : len(rows)]
    values[:, result.sample[:, 0] < 0] = of_base
    return Corrections(*np.split(values, 2))


def _representatives(layout: TermLayout, result: SearchResult, n: int) -> tuple[Ints, Models]:
    """Rows of the sample, as many of the likeliest as are cheap; and the best less one term."""
    order = np.argsort(-result.weights, kind="stable")
    best = result.sample[order[0]][result.sample[order[0]] >= 0]
    width = len(layout.base) + layout.widths[best].sum()
    order = order[: int(np.clip(2e5 / (width + 2) ** 2, 32, 512))]
    order = order[result.weights[order] > result.weights.max() * np.exp(-_UNREACHABLE)]
    terms, first = np.unique(result.sample[order], return_index=True)
    added = np.bincount(
        first[terms >= 0] // result.sample.shape[1], layout.widths[terms[terms >= 0]], len(order)
    )
    most = width + np.clip(np.sqrt(2e7 / n), 20, 100)
    doubtful = best[np.argsort(result.log_odds[best], kind="stable")][:32]
    doubtful = doubtful[result.log_odds[doubtful] < _UNREACHABLE]
    return order[np.cumsum(added) <= most], as_models(best[best != t] for t in doubtful)


def _indicators(models: Models, terms: Ints) -> Floats:
    X = np.zeros((len(models), len(terms)))
    rows, places = np.nonzero(np.isin(models, terms))
    X[rows, np.searchsorted(terms, models[rows, places])] = 1
    return X
