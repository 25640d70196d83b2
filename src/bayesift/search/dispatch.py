"""Choose a search by operation counts, never by the clock, and run it."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bayesift.deadline import OutOfTime, until
from bayesift.errors import BayesiftError
from bayesift.marginal.base import MarginalLikelihood
from bayesift.search.context import Context
from bayesift.search.empirical_bayes import search_at_maximum
from bayesift.search.enumeration.listing import ListSearch
from bayesift.search.enumeration.tree import MOST_TERMS, TreeSearch
from bayesift.search.lattice import LatticeSearch
from bayesift.search.result import SearchOptions, SearchResult
from bayesift.search.space import ModelSpace

_WORTH_WAITING = 8.0  # seconds of one core, for an exact answer in place of a sampled one
_SEARCHES_FOR_A_MAXIMUM = 8


def search(
    marginal: MarginalLikelihood,
    space: ModelSpace,
    options: SearchOptions,
    context: Context,
    starts: Sequence[frozenset[int]] = (),
) -> tuple[MarginalLikelihood, SearchResult]:
    """Also returns the marginal likelihood: the conditional one, if a parameter was maximised.

    `starts` spare a sampler the search for modes, if that was made before.
    """
    run = partial(_search, space=space, options=options, context=context, starts=starts)
    # Work that is under way at `max_time` gets a while to end, and is then abandoned.
    with until(context.started + 1.25 * (options.max_time or np.inf) + 0.75):
        if marginal.hyperparameter and not marginal.hyperparameter.integrated and len(space):
            return search_at_maximum(marginal, partial(run, repeats=_SEARCHES_FOR_A_MAXIMUM))
        return marginal, run(marginal)


def _search(
    marginal: MarginalLikelihood,
    space: ModelSpace,
    options: SearchOptions,
    context: Context,
    starts: Sequence[frozenset[int]],
    repeats: int = 1,
) -> SearchResult:
    max_time = options.max_time or np.inf
    can_move = min(len(space), space.max_size, marginal.most_columns) > 0
    exact = None if options.method == "mcmc" and can_move else _best_exact(marginal, space)
    patience = min(_WORTH_WAITING, max_time / repeats) if options.method == "auto" else np.inf
    if exact is None or exact.seconds > patience:
        from bayesift.search.sampling.mcmc import McmcSearch  # It would slow an exact run's start.

        context.checkpoint.before_sampling()
        return McmcSearch(marginal, space, options, starts, context.started + max_time).run(context)
    if repeats * exact.seconds > min(max_time * context.workers.count, 1e15):
        raise BayesiftError(
            f"Summing over the models of {len(space):,} terms would take about "
            f"{_duration(repeats * exact.seconds / context.workers.count)}"
            + (f", and max_time is {options.max_time:g} s" if options.max_time else "")
            + ". Use method='mcmc', set max_size, or lift the limit with max_time=None."
        )
    try:
        return exact.run(context)
    except OutOfTime:
        raise BayesiftError(
            f"The executor did not finish the search within max_time ({max_time:g} s). Check that "
            "it has workers, or lift the limit with max_time=None."
        ) from None


def _best_exact(
    marginal: MarginalLikelihood, space: ModelSpace
) -> ListSearch | TreeSearch | LatticeSearch:
    listing = ListSearch(marginal, space)
    if not (0 < len(space) <= MOST_TERMS and marginal.columns.has_gram_matrix):
        return listing
    tree: TreeSearch | LatticeSearch
    if (problem := marginal.least_squares()) is not None:
        tree = TreeSearch(marginal, problem, space)
    elif marginal.is_least_squares_given_hyperparameter:
        tree = LatticeSearch(marginal, space)
    else:
        return listing
    # The tree also gives exact moments, which is worth a short wait.
    return tree if tree.seconds < max(listing.seconds, 1) else listing


def _duration(seconds: float) -> str:
    for unit, length in ("years", 3.156e7), ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}" if seconds < 1e14 else "millions of years"
    return f"{seconds:.2g} seconds"
