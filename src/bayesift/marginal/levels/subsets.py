"""Which of the factors are in, and with what variances, under a few weighted models.

The integral over several variances is taken as the product of the integrals along each, through a
central point. With one variance that is exact.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from bayesift.arrays import Bools, Floats, Ints
from bayesift.marginal.levels.likelihood import LevelLikelihood
from bayesift.marginal.levels.variance import VariancePrior, scan

_WORTH_EXPANDING = np.log(1000)  # below the best subset
_MOST_SUBSETS = 128
_OVERLAP = 0.2  # the share of a factor's directions that another must hold, to stand in for it


class Subset(NamedTuple):
    centre: Floats  # by factor: its variance, which is 0 if it is out
    log_widths: Floats  # (factors, models): the integral along it, over the value at the centre
    means: Floats  # by factor: the posterior mean of its variance
    log_evidence: Floats  # by model

    @property
    def holds(self) -> Bools:
        return self.centre > 0


class SubsetSearch:
    def __init__(
        self,
        likelihood: LevelLikelihood,
        priors: Sequence[VariancePrior | None],
        models: Ints,
        log_priors: Floats,
    ) -> None:
        """A factor without a prior is absorbed. `log_priors` are those of the models."""
        self.likelihood, self.priors = likelihood, priors
        self.models, self.log_priors = models, log_priors
        self._sizes = (models >= 0).sum(axis=1, keepdims=True)
        self.is_learned = np.array([prior is not None for prior in priors])

    def settled(self, start: Floats) -> Subset:
        """Of the factors that are in at these variances."""
        widths = np.zeros((len(start), len(self.models)))
        queue = np.flatnonzero(self.is_learned & (start > 0))
        return self._settle(Subset(start, widths, start, widths[0]), queue)

    def with_posterior(self, start: Floats) -> Subset:
        """The same, with `log_priors` taken for the models' posterior and then replaced."""
        log_weights = self.log_priors
        self.log_priors = log_weights - self._evaluate(start)
        first = self.settled(start)
        self.log_priors = log_weights - first.log_evidence
        return first if len(self.models) == 1 else self.settled(first.centre)

    def around(self, start: Subset, optional: Ints, log_prior_by_size: Floats) -> list[Subset]:
        """The likely subsets, their neighbours, and the one with no optional factor."""
        found = {start.holds.tobytes(): start}

        def flipped(subset: Subset, factor: int) -> Subset:
            holds = subset.holds
            holds[factor] = not holds[factor]
            if (key := holds.tobytes()) not in found:
                found[key] = self._flip(subset, factor)
            return found[key]

        def log_weight(subset: Subset) -> float:
            return self.log_total(subset) + float(log_prior_by_size[subset.holds[optional].sum()])

        best = start
        for factor in optional[np.argsort(self.likelihood.sizes[optional], kind="stable")]:
            best = max(best, flipped(best, factor), key=log_weight)
        expanded: set[bytes] = set()
        while len(expanded) < len(found) and (len(found) < _MOST_SUBSETS or not expanded):
            key = max((k for k in found if k not in expanded), key=lambda k: log_weight(found[k]))
            if log_weight(found[key]) < max(map(log_weight, found.values())) - _WORTH_EXPANDING:
                break
            expanded.add(key)
            for factor in optional:
                flipped(found[key], factor)
        bare = self.without(best, optional)
        found.setdefault(bare.holds.tobytes(), bare)
        return list(found.values())

    def without(self, subset: Subset, factors: Ints) -> Subset:
        if not subset.holds[factors].any():
            return subset
        centre = subset.centre.copy()
        centre[factors] = 0
        return self.settled(centre)

    def log_total(self, subset: Subset) -> float:
        return float(logsumexp(subset.log_evidence + self.log_priors))

    def _flip(self, subset: Subset, factor: int) -> Subset:
        if not subset.holds[factor]:
            return self._settle(subset, np.array([factor]))
        kept = np.arange(len(subset.centre)) != factor
        centre, means = np.where(kept, subset.centre, 0), np.where(kept, subset.means, 0)
        without = Subset(centre, subset.log_widths * kept[:, None], means, subset.log_evidence)
        heirs = (
            without.holds & self.is_learned & (self.likelihood.design.overlaps[factor] > _OVERLAP)
        )
        return self._settle(without, np.flatnonzero(heirs))

    def _settle(self, subset: Subset, queue: Ints) -> Subset:
        """Move each of these variances to its centre, and the others again after a real gain."""
        centre, log_widths, means = (values.copy() for values in subset[:3])
        at_centre = self._evaluate(centre)
        waiting = sorted(queue.tolist(), key=lambda j: -self.likelihood.sizes[j])
        for _ in range(8 * len(centre)):
            if not waiting:
                break
            prior = self.priors[factor := waiting.pop(0)]
            assert prior is not None
            posterior = scan(self.likelihood, self.models, centre, factor, prior)
            masses = posterior.masses(self.log_priors)
            centre[factor] = (masses * np.sqrt(posterior.variances)).sum() ** 2
            # The ratio of the two variances' means exists even if the noise could be near 0.
            noise = masses * self.likelihood.noise_variance(posterior.misfits, self._sizes)
            means[factor] = (noise * posterior.variances).sum() / noise.sum()
            before, at_centre = at_centre, self._evaluate(centre)
            log_widths[factor] = posterior.log_evidence - at_centre
            if abs(masses.sum(axis=1) @ (at_centre - before)) > 0.2:
                others = np.flatnonzero(self.is_learned & (centre > 0)).tolist()
                waiting += [j for j in others if j != factor and j not in waiting]
        return Subset(centre, log_widths, means, at_centre + log_widths.sum(axis=0))

    def _evaluate(self, variances: Floats) -> Floats:
        likelihood = self.likelihood
        return likelihood.evaluate(likelihood.reduce(variances), self.models).log_evidence
