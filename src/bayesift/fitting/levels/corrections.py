"""Correct the evidence of whitened rows for the variances that the whitening held fixed.

Each model's evidence, with some subset of the factors in, is compared with its evidence at the
variances of the whitening. That ratio is worked out for the likeliest models, and its log is
carried over to the others by a regression on their terms.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, logsumexp

from bayesift.arrays import Floats, Ints
from bayesift.design.data import ModelData
from bayesift.design.layout import TermLayout
from bayesift.design.levels.effects import RowErrors
from bayesift.families import Family
from bayesift.fitting.averaging import LazyAverages
from bayesift.fitting.levels.pilot import variance_priors
from bayesift.fitting.levels.whitening import with_levels
from bayesift.marginal.base import Models, as_models, stack_models
from bayesift.marginal.levels.variance import half_cauchy, scan
from bayesift.priors import Prior
from bayesift.search.result import SearchResult

_MOST_SCANS = 12
_UNREACHABLE = 40.0  # log odds that no correction will overturn
_SLIGHT = 2.0  # a difference in log evidence that says little of the design effect


class Corrections(NamedTuple):
    """Of shape (subsets, models). Both are 0 for the base model without optional factors."""

    log_bayes_factor: Floats
    log_unexplained: Floats  # of 1 − r2


def corrections(
    data: ModelData, family: Family, prior: Prior, models: Models, searched: Floats
) -> tuple[Corrections, float]:
    """Also that of the base model's log marginal likelihood. The subsets are the pilot's.

    `searched` are the log Bayes factors that are to be corrected.
    """
    pilot, original, layout = data.pilot, data.observed, data.layout.searched()
    assert pilot is not None
    original.require_rows()
    columns = np.pad(layout.bases_of(models), [(0, 1), (0, 0)], constant_values=-1)
    likelihood = family.level_likelihood(
        original, pilot.rows, np.unique(columns[columns >= 0]), pilot.reference
    ).under(prior)

    def evaluated(variances: Floats) -> Floats:
        """The log evidence and the misfit, each by row of `variances` and by model."""
        values = [likelihood.evaluate(likelihood.reduce(v), columns) for v in variances]
        return np.array(values).transpose(1, 0, 2)

    factors = len(data.encoding.by_level)
    is_factor = np.arange(len(pilot.variances)) < factors  # The other is the clusters' intercept.
    (held,), (held_misfit,) = evaluated(pilot.variances[None] * is_factor)
    at_centres, misfits = evaluated(pilot.centres)
    logs = at_centres + pilot.log_widths.sum(axis=1)[:, None]
    if is_factor.all():
        logs -= held
        unexplained = np.log(misfits / held_misfit)
    else:  # The search has allowed for the clusters already, and they explain nothing.
        logs -= scan(likelihood, columns, pilot.variances, factors, half_cauchy).log_evidence
        unexplained = np.log(evaluated(pilot.centres * is_factor)[1] / held_misfit)
    holds = pilot.centres > 0
    for factor, variance_prior in enumerate(variance_priors(data, pilot.rows)):
        if variance_prior is None:
            continue
        # Each of the likeliest subsets has its own scan, and the others borrow from the first.
        subsets = np.flatnonzero(holds[:, factor])
        for s in subsets[: max(1, _MOST_SCANS // holds.shape[1])]:
            posterior = scan(likelihood, columns, pilot.centres[s], factor, variance_prior)
            wider = posterior.log_evidence - at_centres[s] - pilot.log_widths[s, factor]
            # What is in every model keeps its variance, or columns that replace it would get no r2.
            refit = misfits[s] if holds[:, factor].all() else np.exp(posterior.mean_log_misfit)
            own = np.array([wider, np.log(refit / misfits[s])])
            if s == subsets[0]:
                changes = np.tile(own, (len(holds), 1, 1))
            changes[s] = own
        if len(subsets):
            logs[subsets] += changes[subsets, 0]
            unexplained[subsets] += changes[subsets, 1] * is_factor[factor]
    if data.is_clustered:
        logs -= _overstated(logsumexp(logs, axis=0), held, np.append(searched, 0))
    bare = holds.sum(axis=1).argmin()
    relative = (values[:, :-1] - values[bare, -1] for values in (logs, unexplained))
    return Corrections(*relative), float(logs[bare, -1])


def _overstated(gains: Floats, held: Floats, searched: Floats) -> Floats:
    """The part of each model's gain on the best that rests on the rows' being independent.

    A model that lacks a term wins back some of its loss by moving the variances. The search has
    cut that loss by the design effect, so the gain must be cut alike, or it could exceed the loss.
    """
    best = searched.argmax()
    gains, held, searched = (values - values[best] for values in (gains, held, searched))
    kept = (searched * np.sign(held) + _SLIGHT) / (np.abs(held) + _SLIGHT)
    return np.asarray(gains * (1 - kept.clip(0, 1)))


def factor_alone(
    data: ModelData, family: Family, prior: Prior, term: int, errors: RowErrors
) -> list[float]:
    """Its r2, F statistic and p value as fixed effects, and its log Bayes factor."""
    alone, none = with_levels(data, family, prior, np.array([term]), errors), as_models([[]])
    assert alone.pilot is not None
    likelihood = family.level_likelihood(data, alone.pilot.rows, none[0, :0], none[0, :0])
    factor = list(data.encoding.by_level).index(data.layout.names[term])
    variances, misfits = alone.pilot.centres[0].copy(), []
    for variances[factor] in 0, likelihood.most_variance * likelihood.unit:
        misfits.append(likelihood.evaluate(likelihood.reduce(variances), none).misfit[0])
    levels = len(data.encoding.by_level[data.layout.names[term]].levels or ())
    k, (without, within) = (levels - 1) * data.encoding.predictors, misfits
    f = float(max(without - within, 0) / k / likelihood.noise_variance(within, k))
    log_bayes_factor = corrections(alone, family, prior, none, np.zeros(1))[0].log_bayes_factor[
        0, 0
    ]
    return [1 - within / without, f, float(fdtrc(k, likelihood.noise_df - k, f)), log_bayes_factor]


def corrected_r2(r2: Floats, log_unexplained: Floats) -> Floats:
    return np.asarray(np.maximum(1 - (1 - r2) * np.exp(log_unexplained), 0))


def corrections_of_sample(
    data: ModelData, family: Family, prior: Prior, averages: LazyAverages
) -> Corrections:
    result = averages.result
    rows, extra = _representatives(data.layout.searched(), result, len(data.require_rows()))
    models = stack_models([result.sample[rows], extra])
    with_base = stack_models([models, as_models([[]])])
    searched = averages.scores(with_base)[0] if data.is_clustered else np.zeros(len(with_base))
    both = corrections(data, family, prior, with_base, searched)[0]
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
