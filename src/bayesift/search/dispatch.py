"""Choose a search by operation counts, never by the clock, and run it."""

import numpy as np

from bayesift.errors import BayesiftError
from bayesift.evidence.base import Evidence
from bayesift.evidence.normal import NormalEvidence
from bayesift.search.context import Context
from bayesift.search.noise import NoiseSearch
from bayesift.search.result import SearchOptions, SearchResult
from bayesift.search.space import Space
from bayesift.search.tree import MOST_TERMS, TreeSearch
from bayesift.search.walk import Walk

_WORTH_WAITING = 8.0  # seconds of one core, for an exact answer in place of a sampled one


def search(
    evidence: Evidence, space: Space, options: SearchOptions, context: Context
) -> SearchResult:
    if options.method == "mcmc" and min(len(space), space.max_size, evidence.most_columns) > 0:
        return _sample(evidence, space, options, context)
    exact = _best_exact(evidence, space)
    allowed = (options.max_time or np.inf) * context.workers.count
    if options.method == "auto" and exact.seconds > min(_WORTH_WAITING, options.max_time or np.inf):
        return _sample(evidence, space, options, context)
    if exact.seconds > allowed or exact.seconds > 1e15:
        raise BayesiftError(
            f"Summing over the models of {len(space):,} terms would take about "
            f"{_duration(exact.seconds / context.workers.count)}"
            + (f", and max_time is {options.max_time:g} s" if options.max_time else "")
            + ". Use method='mcmc', set max_size, or lift the limit with max_time=None."
        )
    return exact.run(context)


def _sample(
    evidence: Evidence, space: Space, options: SearchOptions, context: Context
) -> SearchResult:
    from bayesift.search.mcmc import Sampling  # Its imports would slow every exact run's start.

    context.checkpoint.before_sampling()
    return Sampling(evidence, space, options).run(context)


def _best_exact(evidence: Evidence, space: Space) -> Walk | TreeSearch | NoiseSearch:
    walk = Walk(evidence, space)
    if not (0 < len(space) <= MOST_TERMS and evidence.columns.in_full):
        return walk
    tree: TreeSearch | NoiseSearch
    if (quadratic := evidence.quadratic()) is not None:
        tree = TreeSearch(evidence, quadratic, space)
    elif isinstance(evidence, NormalEvidence):
        tree = NoiseSearch(evidence, space)
    else:
        return walk
    # The tree also gives exact moments, which is worth a short wait.
    return tree if tree.seconds < max(walk.seconds, 1) else walk


def _duration(seconds: float) -> str:
    for unit, length in ("years", 3.156e7), ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}" if seconds < 1e14 else "millions of years"
    return f"{seconds:.2g} seconds"
