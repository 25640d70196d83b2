"""The levels of an outcome that has an η for each class. See `design.stacking`.

Each level has an effect on each class, and all are independent, so no class is special.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesift.arrays import Floats, Ints
from bayesift.design.data import ModelData
from bayesift.design.levels.equations import LevelDesign, sparse_rows
from bayesift.design.rows import Rows
from bayesift.design.stacking import stacked, stacked_rows, widened
from bayesift.marginal.glm.likelihood import Distribution
from bayesift.marginal.levels.laplace import LaplaceLevels
from bayesift.marginal.levels.likelihood import Evaluation, Reduced


class ClassLevels(LaplaceLevels):
    """It works on the long table, but takes and gives the columns of the short one."""

    def __init__(
        self, data: ModelData, rows: Rows, columns: Ints, reference: Ints, family: Distribution
    ) -> None:
        assert data.encoding.classes is not None
        self.short, self.width = data, data.encoding.predictors
        if rows.stratum is None:
            rows = stacked_rows(rows, data.encoding.classes)
        long = widened(columns, self.width), widened(reference, self.width)
        super().__init__(stacked(data), rows, *long, family)
        self.unit = 0.5  # A log odds is the difference of two effects.
        self.ridge[: self.width] = 1e-8

    def evaluate(self, reduced: Reduced, models: Ints) -> Evaluation:
        return super().evaluate(reduced, widened(models, self.width).clip(-1))

    def forward_path(self, whitened: ModelData, most: int) -> Ints:
        path = super().forward_path(stacked(whitened), most * self.width)
        return np.asarray(pd.unique(path // self.width)[: 1 + most // self.width])

    def whitened(self, stand_in: Rows) -> ModelData:
        """The short rows serve only checks, for which they get the levels' effects as offsets."""
        offsets = self.rows.offset + self.design.indicators @ self.effects
        rows = self.short.require_rows()
        rows = replace(rows, class_offsets=offsets.reshape(-1, len(rows)).T)
        return replace(self.short, rows=rows, long_rows=stand_in)

    def _design_at(self, information: Floats) -> LevelDesign:
        """An observation with the chances p has the information diag(p) − pp'."""
        size = self.width + 1
        roots = information.reshape(size, -1)
        roots = np.sqrt(roots / roots.sum(axis=0))
        values = np.eye(size)[:, None] - roots[:, :, None] * roots.T
        places = np.tile(np.arange(roots.size).reshape(size, -1).T.ravel(), size)
        serial = sparse_rows(values.ravel(), places, size * np.arange(roots.size + 1), roots.size)
        return LevelDesign(self.codes, information, serial, size)

    def _varying(self, eta: Floats, weights: Floats) -> Floats:
        eta, weights = (values.reshape(self.width + 1, -1) for values in (eta, weights))
        eta = eta - np.average(eta, axis=1, weights=weights)[:, None]
        return np.ravel(eta - np.average(eta, axis=0, weights=weights))
