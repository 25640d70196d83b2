"""What is averaged over the models that a search found, beyond their inclusion."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from bayesift.arrays import Floats
from bayesift.marginal.background.columns import BackgroundColumns, Spectrum
from bayesift.marginal.base import MarginalLikelihood, Models, as_models, stack_models
from bayesift.parallel import Workers
from bayesift.posterior.background import Background
from bayesift.posterior.joint_inclusion import TermCorrelation
from bayesift.posterior.mixture import Mixture, thin
from bayesift.search.enumeration.sums import TOP_MODELS
from bayesift.search.result import SearchResult
from bayesift.search.space import ModelSpace

_MOST_ENTRIES = 4_000_000  # in all the models' triangular factors
_MOST_CELLS = 40_000_000  # in the columns that those are worked out from
_DUST = 1e-6
_MOST_ADDED = 1024


@dataclass(frozen=True)
class Averages:
    """All worked out, for a fit that must do without the data."""

    mixture: Mixture
    correlation: TermCorrelation
    scores: Floats

    def top_scores(self, n: int) -> Floats:
        return self.scores

    def settled(self) -> "Averages":
        return self


@dataclass(frozen=True)
class LazyAverages:
    """Each is worked out from the data on first use."""

    marginal: MarginalLikelihood
    space: ModelSpace
    result: SearchResult
    threads: int | None
    observed: MarginalLikelihood  # the same, or that of the rows themselves if it has stand-ins
    average_row: Floats | None = None  # see `Adjustment`
    background: tuple[BackgroundColumns, Spectrum] | None = None  # for which `marginal` is whitened

    @cached_property
    def mixture(self) -> Mixture:
        models, weights = _representatives(self.marginal, self.space, self.result)
        workers = Workers(self.threads)
        mixture = Mixture.of(self.marginal, models, weights, workers, self.result.moments)
        if self.background is not None:
            centre = mixture.mean[mixture.used]
            background = Background.of(*self.background, mixture.used, centre, mixture.noise)
            mixture = replace(mixture, background=background)
        # A slope that is shrunk or left out would draw the intercept to the rows that count most.
        return mixture if self.average_row is None else mixture.through(self.average_row)

    @cached_property
    def correlation(self) -> TermCorrelation:
        marginal = self.marginal if self.background is None else self.observed
        return TermCorrelation.of(marginal, self.result.inclusion)

    def top_scores(self, n: int) -> Floats:
        """The log Bayes factors, r2 and log priors of the best models, of shape (3, models)."""
        # The search's own ranking can be slightly off, so score a few more.
        return self.scores(self.result.sample[self.result.top[: n + 20]])

    def scores(self, models: Models) -> Floats:
        scores = self.marginal.score(models)
        r2 = scores.r2 if self.observed is self.marginal else self.observed.score(models).r2
        return np.array([scores.log_bayes_factor, r2, self.space.log_priors(models)])

    def settled(self) -> Averages:
        return Averages(self.mixture, self.correlation, self.top_scores(TOP_MODELS))


def _representatives(
    marginal: MarginalLikelihood, space: ModelSpace, result: SearchResult
) -> tuple[Models, Floats]:
    """The search's sample, thinned if its models are large, with models for the terms it lacks.

    Those have next to no weight, but a summary given inclusion needs them.
    """
    layout = space.layout
    entries = 1 + float(np.mean((len(layout.base) + layout.widths_of(result.sample)) ** 2))
    most = min(_MOST_ENTRIES / entries, _MOST_CELLS / len(marginal.columns.y) / np.sqrt(entries))
    kept, weights = thin(_without_dust(result), max(256, int(most)))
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
