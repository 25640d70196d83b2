"""The checks and the sandwich of rows that are not held, each from one more pass over them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np

from bayesift.arrays import Floats, inverse_of, triangular_factor
from bayesift.design.adjustment import Adjustment
from bayesift.design.data import ModelData
from bayesift.design.partialling import independent
from bayesift.design.rows import Rows, RowStream
from bayesift.marginal.gaussian_sandwich import with_curvature
from bayesift.marginal.residuals.checks import Block, LeastSquares, ResidualSums, blocks_of
from bayesift.marginal.sandwich import Misfit, hc3


def gathered(stream: RowStream) -> Rows:
    first, *_ = pieces = stream.total(_listed)
    roles = ["X", "y", "weights", "offset", *([] if first.levels is None else ["levels"])]
    X, *values = (np.concatenate([getattr(rows, role) for rows in pieces]) for role in roles)
    index = first.index.append([rows.index for rows in pieces[1:]])
    return Rows.of(X, index, 0, **dict(zip(roles[1:], values, strict=True)))


def _listed(rows: Rows) -> list[Rows]:
    return [replace(rows, source=None)]


@dataclass(frozen=True)
class StreamedFit:
    """The full model of a stream."""

    data: ModelData  # without the stream, since this travels to wherever the pieces lie
    fit: LeastSquares

    @classmethod
    def of(cls, data: ModelData) -> "StreamedFit | None":
        layout, partialled = data.layout, data.partialled
        kept = independent(partialled[layout.columns], 1e3 * partialled.squares[layout.columns])
        fit = LeastSquares.of(data, np.r_[layout.base, layout.columns[kept]])
        return None if fit is None else cls(replace(data, stream=None), fit)

    def misfit(self, stream: RowStream) -> Misfit | None:
        return stream.total(self._sums).misfit(self.fit, self.data)

    def adjustment(self, stream: RowStream, strength: float) -> Adjustment:
        root = triangular_factor(self.data.partialled.columns[self.fit.columns] * self.fit.scale)
        unit = inverse_of(root * np.sign(np.diag(root))[:, None])
        ratios, vectors = np.linalg.eigh(stream.total(partial(self._meat, unit)))
        ratios = np.maximum(ratios, 1)
        curvature = (vectors * ratios ** (-strength / 2)) @ vectors.T
        fingerprint = np.array([len(ratios), np.log(ratios).sum()])
        products = with_curvature(self.data, self.fit.columns, curvature)
        return Adjustment(strength, fingerprint, products=products)

    def frequencies(self, rows: Rows) -> Floats:
        return rows.weights if self.data.outcome.weight_type == "frequency" else np.ones(len(rows))

    def residuals(self, rows: Rows) -> Floats:
        """In units of the noise."""
        return np.concatenate([self._residuals(block) for block in self._blocks(rows)])

    def _residuals(self, block: Block) -> Floats:
        residuals = block.y - self.fit.coefficients @ block.design
        return np.asarray(residuals * np.sqrt(block.precision / self.fit.variance))

    def _blocks(self, rows: Rows) -> Iterator[Block]:
        ones = np.ones(len(rows))
        return blocks_of(self.data, self.fit, rows, self.frequencies(rows), ones, 0 * ones)

    def _sums(self, rows: Rows) -> ResidualSums:
        return reduce(add, (ResidualSums.of(self.fit, block) for block in self._blocks(rows)))

    def _meat(self, unit: Floats, rows: Rows) -> Floats:
        """In the basis that `unit` makes orthonormal, and in units of the noise."""
        total = np.zeros(unit.shape)
        for block in self._blocks(rows):
            basis = unit.T @ block.design * np.sqrt(block.precision)
            leverage = np.einsum("ij,ij->j", basis, basis)
            squares = hc3(self._residuals(block), leverage, len(unit) / self.data.n_rows)
            total += (basis * (block.frequencies * squares)) @ basis.T
        return total
