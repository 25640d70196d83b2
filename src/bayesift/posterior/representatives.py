"""Choose the models whose own posteriors are worked out, and stand for all."""

import numpy as np
from scipy.special import logsumexp

from bayesift.arrays import Floats
from bayesift.marginal.base import MarginalLikelihood, Models, as_models, stack_models
from bayesift.posterior.mixture import thin
from bayesift.search.result import SearchResult
from bayesift.search.space import ModelSpace

_MOST_ENTRIES = 4_000_000  # in all the models' triangular factors
_DUST = 1e-6
_MOST_ADDED = 1024


def representatives(
    marginal: MarginalLikelihood, space: ModelSpace, result: SearchResult
) -> tuple[Models, Floats]:
    """The search's sample, thinned if its models are large, with models for the terms it lacks.

    Those have next to no weight, but a summary given inclusion needs them.
    """
    layout = space.layout
    entries = 1 + float(np.mean((len(layout.base) + layout.widths_of(result.sample)) ** 2))
    kept, weights = thin(_without_dust(result), max(256, int(_MOST_ENTRIES / entries)))
    models = result.sample[kept]
    lacking = np.setdiff1d(np.flatnonzero(result.inclusion > 0), models)
    if not len(lacking):
        return models, weights
    most = int(np.clip(_MOST_ENTRIES / 4 / entries, 1, _MOST_ADDED))
    lacking = lacking[np.argsort(-result.inclusion[lacking], kind="stable")[:most]]
    hosts = models[np.argsort(-weights, kind="stable")[: min(8, most // len(lacking))]]
    added = as_models(
        layout.with_parents([term, *host[host >= 0]]) for term in lacking for host in hosts
    )
    logs = np.maximum(space.log_weights(marginal, added), -1e300).reshape(len(lacking), -1)
    shares = np.exp(logs - logsumexp(logs, axis=1, keepdims=True)) * (logs > -1e300)
    extra = (shares * result.inclusion[lacking, None]).ravel()
    weights = np.r_[weights * max(1 - extra.sum(), 0.5), extra[extra > 1e-200]]
    return stack_models([models, added[extra > 1e-200]]), weights / weights.sum()


def _without_dust(result: SearchResult) -> Floats:
    """The weights, less the models that are negligible even given their least likely term."""
    rarest = np.append(result.inclusion, 1)[result.sample].min(axis=1)
    relevance = result.weights / np.maximum(rarest, 1e-300)
    order = np.argsort(relevance, kind="stable")
    weights = result.weights.copy()
    weights[order[np.cumsum(relevance[order]) < _DUST]] = 0
    return np.asarray(weights / weights.sum())
