"""Robust errors for a profile likelihood.

The ratio of the robust variance to the usual one is that of the rows with their nuisance
parameters held fixed. The stand-ins then carry it over to the real likelihood.
"""

from functools import cached_property

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.rows import Rows
from bayesift.marginal.clusters import Clusters
from bayesift.marginal.glm.clustered_sandwich import ClusteredGLMSandwich
from bayesift.marginal.glm.sandwich import GLMSandwich
from bayesift.marginal.sandwich import ReferenceFit


class ProfileSandwich(GLMSandwich):
    def floor(self, fit: ReferenceFit) -> Floats:
        return self.family_floor(fit)

    def _padded(self, weights: Floats) -> tuple[Rows, float]:
        """A prior that is worth one observation does as well as half an event."""
        return self.rows, 1.0

    def _expected_weights(self, fit: ReferenceFit) -> Floats:
        return self.sampling_weights


class ClusteredProfileSandwich(ClusteredGLMSandwich, ProfileSandwich):
    pass


class _OfStackedRows(ProfileSandwich):
    """The rows of one stratum are one observation."""

    @cached_property
    def observations(self) -> Clusters:
        assert self.rows.stratum is not None
        return Clusters(self.rows.stratum)

    @cached_property
    def row_factors(self) -> Floats:
        logs = self.observations.means(np.log(super().row_factors), self.reference.information)
        return np.exp(logs)[self.observations.codes]


class StackedSandwich(_OfStackedRows):
    def floor_and_scores(self) -> tuple[Floats, Floats]:
        floor, scores = super().floor_and_scores()
        return floor, self.observations.sums(scores, np.sign(self.reference.score))


class ClusteredStackedSandwich(ClusteredGLMSandwich, _OfStackedRows):
    pass
