"""Take the levels' effects out of the rows, so that what is left has independent errors.

With V = W⁻¹ + Z Λ Z' the errors' covariance, a whitened column x̃ has x̃'Wx̃ = x'V⁻¹x. It is x less
one shift for each level: all of the level's mean under a flat prior, and part of it otherwise.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, inverse_of
from bayesift.design.encoding import Encoding
from bayesift.design.levels.equations import Equations, LevelDesign
from bayesift.design.partialling import COLLINEAR
from bayesift.design.rows import Rows
from bayesift.design.source import dense


class Whitened(NamedTuple):
    columns: Floats  # (rows, columns)
    mean: Floats  # (columns,): what was taken off before solving
    effects: Floats  # (levels, 1 + columns): the solution for a constant, and then for each column
    intercept_variance: float  # beyond that of the mean of independent rows


def whiten(equations: Equations, columns: Floats, intercept: bool) -> Whitened:
    """With an intercept, the columns keep their generalised least-squares means.

    The whitened constant is turned back into a constant, so that the result is an ordinary design.
    """
    design, weights = equations.design, equations.design.weights
    ones = design.weigh(np.ones(len(weights)))
    total = ones.sum()
    mean = ones @ columns / total if intercept else np.zeros(columns.shape[1])
    block = np.ones((len(columns), 1 + len(mean)))
    np.subtract(columns, mean, out=block[:, 1:])
    before = np.einsum("i,ij,ij->j", weights, block, block)
    sums = design.sums(block)
    effects = equations.solve(sums)
    is_projection = not equations.precision.any()
    block -= design.indicators @ (effects if is_projection else _shifts(equations, sums))
    block[:, np.einsum("i,ij,ij->j", weights, block, block) < COLLINEAR * before] = 0
    constant, whitened = block[:, 0].copy(), block[:, 1:]
    if not intercept or is_projection:
        whitened += mean
        return Whitened(whitened, mean, effects, 0.0)
    if equations.flat_levels:  # They hold the intercept, and leave this direction empty.
        constant = _empty_direction(equations)
    length = np.sqrt(constant @ design.weigh(constant))
    along = design.weigh(constant) @ whitened / length**2
    whitened -= np.outer(constant, along)
    # The rotation that takes one unit vector to the other, and moves nothing else.
    old, new = constant / length, 1 / np.sqrt(total)
    whitened -= np.outer(old + new, new * (ones @ whitened) / (1 + new * (ones @ old)))
    whitened += mean + along
    variance = 0.0 if equations.flat_levels else max(1 / length**2 - 1 / total, 0)
    return Whitened(whitened, mean, effects, variance)


def without_absorbed(rows: Rows, encoding: Encoding) -> tuple[Rows, int]:
    """The rows with X as it varies within the absorbed levels, and how many columns those take."""
    assert rows.levels is not None
    codes = rows.levels[:, [factor.coding == "absorbed" for factor in encoding.by_level.values()]]
    equations = Equations(LevelDesign(codes, rows.weights), np.full(codes.shape[1], np.inf))
    X = whiten(equations, dense(rows.X), intercept=True).columns
    return replace(rows, X=X), equations.flat_levels - 1


def _shifts(equations: Equations, sums: Floats) -> Floats:
    """Two symmetric roots in turn: that for the first factor, and that for the rest given it."""
    first, rest, coupling = (blocks := equations.blocks)[:3]
    assert equations.lower is not None
    inverse = inverse_of(equations.lower)
    left_over, vectors = np.linalg.eigh((inverse * equations.precision[rest]) @ inverse.T)
    left_over[left_over < 1e-14] = 0
    vectors = inverse.T @ vectors
    shifts = np.zeros(sums.shape)
    shifts[rest] = (vectors / (1 + np.sqrt(left_over))) @ (vectors.T @ equations.reduced(sums))
    means = (blocks.turned(sums[first]) - coupling @ shifts[rest]) / blocks.totals[:, None]
    shifts[first] = blocks.turned_back((1 - _kept_shares(equations))[:, None] * means)
    return shifts


def _kept_shares(equations: Equations) -> Floats:
    """Of the mean of each level of the first factor."""
    return np.sqrt(equations.precision[equations.blocks.first] / equations.diagonal)


def _empty_direction(equations: Equations) -> Floats:
    """The constant after the first root, which the second takes out; or as it was, if that did."""
    design, kept = equations.design, _kept_shares(equations)
    if not kept.any():
        return np.ones(len(design.codes))
    return kept[design.codes[:, design.owner[equations.blocks.first[0]]]]
