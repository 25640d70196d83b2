"""What `infer` returns."""

from typing import TYPE_CHECKING

from bayesift.posterior.inference import WeightedDraws
from bayesift.views import summary
from bayesift.views.repr_mixin import ReprMixin
from bayesift.views.tables import Summary

if TYPE_CHECKING:
    from bayesift.views.plots import InferencePlots


class Inference(WeightedDraws, ReprMixin):
    """A posterior as weighted draws.

    Attributes:
        priors: the priors by parameter, as given.
        particles: the draws, one column for each parameter, with exact zeros.
        included: for each draw and parameter, whether it came from the slab.
        weights: one for each draw; they sum to 1.
        inclusion: each parameter's posterior inclusion probability, 1 unless `ZeroInflated`.
        inclusion_error: its Monte Carlo standard error.
        log_marginal_likelihood: with whatever constants the likelihood has.
        log_marginal_likelihood_error: its Monte Carlo standard error.
        ess: the number of independent draws that these are worth.
        method: "weighting" or "tempering".
        n_evaluations: the number of draws that the likelihood was given.
        converged: False if the draws are too few to trust, errors included.
        notes: what was done, in words.
    """

    @property
    def plot(self) -> "InferencePlots":
        from bayesift.views.plots import InferencePlots

        return InferencePlots(self)

    def _summary(self) -> Summary:
        return summary.of_inference(self)
