"""The whitened rows as ordinary data, and what it takes to get the levels' effects back."""

from dataclasses import replace

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.data import ModelData
from bayesift.design.levels.effects import LevelEffects
from bayesift.design.levels.whitening import whiten
from bayesift.design.source import dense
from bayesift.families import Family
from bayesift.marginal.levels.likelihood import LevelLikelihood


def stand_ins(
    data: ModelData, family: Family, likelihood: LevelLikelihood, variances: Floats
) -> ModelData:
    rows, intercept = likelihood.data.require_rows(), likelihood.data.encoding.intercept
    equations, response, covariance, skew = working = likelihood.working(variances)
    result = whiten(equations, np.column_stack([dense(rows.X), response]), intercept)
    offset = rows.offset + (response - result.columns[:, -1])
    stand_in = replace(rows, X=np.asfortranarray(result.columns[:, :-1]), offset=offset)
    stand_in, log_factor = likelihood.keeping_mode(stand_in, working)

    constant, effects = result.effects[:, :1], result.effects[:, 1:]
    effects = effects + constant * result.mean
    if not family.has_level and constant.any():
        # No intercept makes up for a common shift, so the effects are centred on a new level's.
        effects -= constant * effects.sum(axis=0) / constant.sum()
        constant = np.zeros_like(constant)
    design, factors = equations.design, data.encoding.by_level.values()
    is_absorbed = np.array([factor.coding == "absorbed" for factor in factors])
    is_absorbed = np.pad(is_absorbed, (0, len(variances) - len(is_absorbed)))  # for clusters
    counts = design.indicators.T @ rows.weights
    widening = np.log1p(result.intercept_variance * design.weigh(np.ones(len(rows))).sum())
    levels = LevelEffects(
        design.edges,
        variances,
        is_absorbed,
        counts / rows.weights.sum(),
        effects[:, -1] + skew,
        np.hstack([constant, effects[:, :-1]]) if intercept else effects[:, :-1],
        covariance,
        0.0 if is_absorbed.any() else result.intercept_variance,
        log_factor + (widening - equations.log_determinant) / 2,
    )
    return replace(likelihood.whitened(stand_in), levels=levels)
