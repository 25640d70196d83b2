"""Fit the model of the columns and that of the outcome together, by EM."""

from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.gaps.columns import Block, BlockValues
from bayesift.design.gaps.conditional import IndependentCells, JointCells
from bayesift.fitting.gaps.outcome import OutcomeModel

_MOST_STEPS = 100
_CHOOSE_AT = 0, 3  # the steps at which the outcome's columns are chosen
_SETTLED = 0.02  # a step's change, in standard errors


class Imputed(NamedTuple):
    values: Floats  # given the rest of the row, but not its outcome
    moved: Ints  # the columns whose known cells have changed too
    blocks: list[Block]  # with the baseline put back


def impute_jointly(
    values: Floats, baseline: Floats, related: list[Ints], alone: Ints, outcome: OutcomeModel
) -> Imputed:
    """`values` are less their `baseline`, and hold NaN. The outcome's model is left at its fit."""
    shares, missing, lacks_level = outcome.shares, np.isnan(values), outcome.baseline.lacks_level
    parts = [BlockValues(values[:, columns]) for columns in (*related, alone)]
    variances = shares @ np.nan_to_num(values) ** 2 / np.maximum(shares @ ~missing, 1e-300)
    blocks = [Block(own, np.zeros(len(own)), np.diag(variances[own])) for own in related]
    blocks.append(Block(alone, np.zeros(len(alone)), variances[alone]))
    filled, pull, beta = np.empty(values.shape), np.zeros(values.shape), np.zeros(values.shape[1])
    for step in range(_MOST_STEPS):
        cells = [part.given(block) for part, block in zip(parts, blocks, strict=True)]
        for block, own in zip(blocks, cells, strict=True):
            filled[:, block.columns] = block.mean + own.means
        if step in _CHOOSE_AT:
            outcome.choose_columns(filled)
        chosen, eta = outcome.columns, outcome.eta
        outcome.step(filled[:, chosen], pull[:, chosen], missing[:, chosen])
        beta[:], beta[chosen] = 0, outcome.beta
        for block, own in zip(blocks, cells, strict=True):
            pull[:, block.columns] = own.times(beta[block.columns])
        variance = pull[:, chosen] @ outcome.beta
        if lacks_level.any():
            # Such a row has the effect of its own level, and will be dealt to another.
            effects = outcome.eta - (filled[:, chosen] + baseline[..., chosen]) @ outcome.beta
            variance += 2 * np.cov(effects, aweights=shares, ddof=0) * lacks_level
        outcome.allow_for(variance)
        before, moments = blocks, list(zip(blocks, cells, strict=True))
        blocks = [_refitted(block, own, pull, 0, outcome) for block, own in moments]
        shifted = (
            shares * outcome.blurred.information @ (outcome.eta - eta) ** 2 / (len(chosen) + 1)
        )
        changes = [outcome.n * _change(*pair) for pair in zip(before, blocks, strict=True)]
        if step > _CHOOSE_AT[-1] and np.max([shifted, *changes]) < _SETTLED**2:
            break
    whole = [_refitted(b, own, pull, baseline[..., b.columns], outcome) for b, own in moments]
    columns = outcome.stand_in_columns(filled, pull)
    moved = np.flatnonzero(((columns != filled) & ~missing).any(axis=0))
    return Imputed(columns + baseline, moved, whole)


def _refitted(
    block: Block,
    cells: JointCells | IndependentCells,
    pull: Floats,
    baseline: Floats | float,
    outcome: OutcomeModel,
) -> Block:
    """The outcome moves a row's cells by S β × its score, and takes a little from S."""
    shares, pull = outcome.shares / outcome.shares.sum(), pull[:, block.columns]
    completed = cells.means + pull * outcome.blurred.score[:, None] + baseline
    mean = shares @ completed
    covariance = cells.squares(completed - mean, shares) + cells.total(shares)
    covariance -= cells.squares(pull, shares * outcome.blurred.information)
    return Block.of(block.columns, block.mean + mean, covariance, outcome.n)


def _change(before: Block, after: Block) -> float:
    """The mean square of the change in the standardised moments."""
    sd = np.sqrt(after.variances) + 1e-150
    scale = np.outer(sd, sd) if after.covariance.ndim == 2 else sd**2
    changes = (after.mean - before.mean) / sd, (after.covariance - before.covariance) / scale
    return float(max(np.sum(change**2) / max(change.size, 1) for change in changes))
