"""A model of the design's own columns: normal within blocks, and independent between them.

Only first and second moments are used, so a conditional mean is the best linear predictor of a
column of any shape, a dummy or a product too.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints, inverse_of
from bayesift.design.cross_products import CrossProducts
from bayesift.design.gaps.conditional import IndependentCells, JointCells, SameCount
from bayesift.design.partialling import CentredDesign

_MOST_JOINED = 400  # columns of a table that is one block
_LARGEST_BLOCK, _MOST_BLOCKS, _MOST_SEEDS = 40, 40, 200  # of a wider one
_MOST_RELEVANT, _MOST_RELEVANT_CELLS = 2_000, 50_000_000
_LEAST_UNIQUE = 1e-8  # of a column's variance, so that exact twins can be inverted


class Block(NamedTuple):
    columns: Ints  # of X
    mean: Floats
    covariance: Floats  # or only the variances, of columns that are independent

    @classmethod
    def of(cls, columns: Ints, mean: Floats, covariance: Floats, n: float) -> "Block":
        """From the moments of n rows."""
        return cls(columns, mean, covariance if covariance.ndim == 1 else _shrunk(covariance, n))

    @property
    def variances(self) -> Floats:
        return self.covariance if self.covariance.ndim == 1 else np.diag(self.covariance)

    def among(self, columns: Ints) -> "Block":
        kept = np.flatnonzero(np.isin(self.columns, columns))
        covariance = self.covariance[np.ix_(*[kept] * self.covariance.ndim)]
        return Block(self.columns[kept], self.mean[kept], covariance)


class BlockValues:
    """Some rows of a block's columns, with NaN in their gaps."""

    def __init__(self, values: Floats) -> None:
        self.values, self.missing = values, np.isnan(values)

    def given(self, block: Block) -> JointCells | IndependentCells:
        """Their `means` are less the block's."""
        centred = np.where(self.missing, 0, self.values - block.mean)
        if block.covariance.ndim == 1:
            return IndependentCells(centred, self.missing, block.covariance)
        return JointCells(centred, self._groups, block.covariance)

    @cached_property
    def _groups(self) -> list[SameCount]:
        return SameCount.each(self.missing)


def blocks_of(products: CrossProducts) -> tuple[Block, ...]:
    """For complete rows. The last block has the independent columns."""
    related = related_columns(products)
    blocks = []
    for columns in related:
        root = products.block(columns)
        covariance = root.T @ root / products.weight
        blocks.append(Block.of(columns, products.mean[columns], covariance, products.n))
    rest = unrelated(related, len(products.mean) - 1)
    return *blocks, Block(rest, products.mean[rest], products.squares[rest] / products.weight)


def unrelated(related: list[Ints], width: int) -> Ints:
    return np.setdiff1d(np.arange(width), np.concatenate([np.empty(0, int), *related]))


def most_relevant(products: CrossProducts) -> Ints:
    """The columns that vary, from the one most correlated with the outcome, up to a limit."""
    squares = CentredDesign(products, intercept=True).squares[1:-1]
    varying = np.flatnonzero(squares)
    covariance = products.inner(products.block(np.array([len(squares)])))[0, varying]
    order = np.argsort(-(covariance**2) / squares[varying], kind="stable")
    most = np.clip(_MOST_RELEVANT_CELLS // products.n, _MOST_JOINED, _MOST_RELEVANT)
    return np.asarray(varying[order[:most]])


def related_columns(products: CrossProducts) -> list[Ints]:
    """One block if the rows can determine it. Or else the leading columns take their neighbours.

    A column without an effect does no harm however it is filled, so the others may stand alone.
    """
    n, relevant = products.n, most_relevant(products)
    if len(relevant) <= np.clip(n / 2, 20, _MOST_JOINED) and n > 2:
        return [np.sort(relevant)] if len(relevant) > 1 else []
    unit = products.block(relevant) / np.sqrt(products.squares[relevant])
    least = np.sqrt((2 * np.log(len(relevant) + 1) + 4) / n)  # a correlation beyond chance
    free, blocks = np.ones(len(relevant), dtype=bool), []
    for seed in range(min(len(relevant), _MOST_SEEDS)):
        if not free[seed]:
            continue
        correlations = np.abs(unit[:, seed] @ unit) * free
        nearest = np.argsort(-correlations)[: np.clip(n // 4, 2, _LARGEST_BLOCK)]
        if len(members := nearest[correlations[nearest] > least]) > 1:
            free[members] = False
            blocks.append(np.sort(relevant[members]))
    return blocks[:_MOST_BLOCKS]


def _shrunk(covariance: Floats, n: float) -> Floats:
    """As if there were one more row for each column, with no partial correlations.

    Such rows have only the variance that is unique to each column, so near-copies stay near.
    """
    sd, width = np.sqrt(np.diag(covariance)), len(covariance)
    correlation, unique = covariance / np.outer(sd, sd), np.ones(width)
    for _ in range(8):
        pooled = (n * correlation + np.diag(width * unique + n * _LEAST_UNIQUE)) / (n + width)
        before, unique = unique, 1 / np.diag(inverse_of(pooled))
        if (width * np.abs(unique - before) < 1e-3 * n * unique).all():
            break
    scale = sd / np.sqrt(np.diag(pooled))
    return np.asarray(pooled * np.outer(scale, scale))
