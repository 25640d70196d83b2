"""Fill the gaps of a design whose outcome has a linear predictor for each class.

The classes join the model of the columns, and are then summed out of it. A pilot fit says how far a
row's gaps blur the log odds between its classes, which an offset and a weight then stand in for.
"""

from dataclasses import replace

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from bayesift.arrays import Floats, Ints
from bayesift.design.cross_products import cross_products
from bayesift.design.data import products_of
from bayesift.design.encoding import Classes
from bayesift.design.gaps.columns import Block, BlockValues, related_columns, unrelated
from bayesift.design.gaps.conditional import covariance_of
from bayesift.design.partialling import CentredDesign, independent
from bayesift.design.rows import Rows
from bayesift.design.source import dense
from bayesift.design.stacking import stacked_rows
from bayesift.families import Family
from bayesift.fitting.gaps.impute import Imputation, with_labels
from bayesift.marginal.blurred import LOGISTIC_BLUR
from bayesift.marginal.glm.likelihood import Distribution
from bayesift.marginal.glm.pilot import TIGHT, BaseFit, single_g

_NODES = np.linspace(-4, 4, 21)
_WEIGHTS = softmax(-(_NODES**2) / 2)
_MOST_STEPS = 50
_SETTLED = 1e-3
_MOST_COEFFICIENTS = 200  # of the pilot
_ROWS_PER_COEFFICIENT = 5


def impute_for_classes(
    rows: Rows, classes: Classes, family: Family, weight_type: str
) -> Imputation:
    assert isinstance(family, Distribution)
    shares = np.ones(len(rows)) if weight_type == "precision" else rows.weights
    n = float(rows.weights.sum() if weight_type == "frequency" else len(rows))
    values, indicators = dense(rows.X), np.eye(len(classes.labels))[rows.y.astype(int)]
    X = np.where(np.isnan(values), classes.centre, values)
    response = family.working_response(rows, None)[0]
    related = related_columns(cross_products(X, response, shares).counted_as(n))
    blocks = [_fitted(own, values[:, own], indicators, shares, n) for own in related]
    rest = unrelated(related, X.shape[1])
    squares = shares @ (X - classes.centre)[:, rest] ** 2
    known = np.maximum(shares @ ~np.isnan(values[:, rest]), 1e-300)
    blocks.append(Block(rest, classes.centre[rest], squares / known))
    cells = [BlockValues(values[:, block.columns]).given(block) for block in blocks]
    for block, own in zip(blocks, cells, strict=True):
        X[:, block.columns] = block.mean + own.means
    filled = stand_ins = replace(rows, X=np.where(np.isnan(values), X, values))

    chosen = _pilot_columns(X, indicators, shares, n)
    slopes, offsets = np.zeros((len(classes.labels), X.shape[1])), np.zeros(indicators.shape)
    certainty, lacking = np.ones(len(rows)), np.isnan(values).any(axis=1)
    for _ in range(_MOST_STEPS // 2):
        intercepts, slopes[1:, chosen] = _pilot(stand_ins, classes, chosen, family)
        eta = np.r_[0, intercepts] + (X - classes.centre) @ slopes.T
        covariance = sum(
            covariance_of(own, slopes[:, block.columns])[lacking]
            for block, own in zip(blocks, cells, strict=True)
        )
        before = offsets.copy()
        offsets[lacking], certainty[lacking] = _blurred(eta[lacking], np.asarray(covariance))
        stand_ins = replace(filled.times(certainty), certainty=certainty, class_offsets=offsets)
        if np.abs(offsets - before).max() < 10 * _SETTLED:
            break
    return Imputation(with_labels(stand_ins), tuple(blocks), [])


def _fitted(columns: Ints, values: Floats, indicators: Floats, shares: Floats, n: float) -> Block:
    """By EM."""
    both, shares = BlockValues(np.hstack([values, indicators])), shares / shares.sum()
    places, known = np.arange(both.values.shape[1]), shares @ ~both.missing
    mean = shares @ np.nan_to_num(both.values) / known
    block = Block(places, mean, np.diag(shares @ np.nan_to_num(both.values - mean) ** 2 / known))
    for _ in range(_MOST_STEPS):
        cells = both.given(block)
        move = shares @ cells.means
        covariance = cells.squares(cells.means - move, shares) + cells.total(shares)
        before, block = block, Block.of(places, block.mean + move, covariance, n)
        scale = np.sqrt(np.outer(block.variances, block.variances))
        if np.abs((block.covariance - before.covariance) / scale).max() < _SETTLED:
            break
    return block.among(places[: len(columns)])._replace(columns=columns)


def _pilot_columns(X: Floats, indicators: Floats, shares: Floats, n: float) -> Ints:
    """Those whose means differ most between the classes. Where rows are plenty, that is all."""
    X = (X - shares @ X / shares.sum()) * np.sqrt(shares)[:, None]
    groups, squares = indicators * np.sqrt(shares)[:, None], (X**2).sum(axis=0)
    between = ((groups.T @ X) ** 2 / (shares @ indicators)[:, None]).sum(axis=0)
    most = min(n / _ROWS_PER_COEFFICIENT, _MOST_COEFFICIENTS) / (indicators.shape[1] - 1)
    best = np.argsort(-between / (squares + 1e-300), kind="stable")[: int(most) + 1]
    return best[independent(X[:, best], 1e4 * squares[best])]


def _pilot(
    rows: Rows, classes: Classes, chosen: Ints, family: Distribution
) -> tuple[Floats, Floats]:
    """The intercepts, and the slopes by class and column, under a unit information prior."""
    narrow = classes._replace(centre=classes.centre[chosen])
    long, others = stacked_rows(replace(rows, X=rows.X[:, chosen]), narrow), len(classes.labels) - 1
    likelihood = family.likelihood(long, CentredDesign(products_of(long, "precision"), False))
    base, columns = BaseFit(likelihood, np.arange(others)), np.arange(long.X.shape[1])
    fits = base.fitter().fit(columns[None], single_g(len(columns), base.n), TIGHT, keep_modes=True)
    beta = (fits.modes.beta[0] / likelihood.scale).reshape(-1, others)
    return beta[0], beta[1:].T


def _blurred(eta: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """The offsets that give each row its mean chances, and the share of its information left.

    Nodes run along the widest direction. Beyond that, each pair's log odds shrink as a binary
    outcome's would.
    """
    centring = np.eye(eta.shape[1]) - 1 / eta.shape[1]
    variances, directions = np.linalg.eigh(centring @ covariance @ centring)
    axes = directions * np.sqrt(variances.clip(0))[:, None]
    apart = ((axes[:, :, None, :-1] - axes[:, None, :, :-1]) ** 2).sum(axis=3)
    scale = 1 / np.sqrt(1 + LOGISTIC_BLUR * apart)
    mean, slope = np.full(eta.shape, 1e-100), np.zeros(len(eta))
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        moved = eta + node * axes[:, :, -1]
        chances = softmax(-logsumexp((moved[:, None] - moved[:, :, None]) * scale, axis=2), axis=1)
        mean += weight * chances
        slope += weight * _discordance(chances, scale)
    certainty = (slope / (_discordance(mean, np.ones_like(scale)) + 1e-300)) ** 2
    return np.log(mean) - log_softmax(eta, axis=1), certainty.clip(1e-6, 1)


def _discordance(chances: Floats, scale: Floats) -> Floats:
    """The sum of p_k p_l × scale over the pairs of different classes."""
    pairs = scale * (1 - np.eye(chances.shape[1]))
    return np.asarray(np.einsum("ik,ikl,il->i", chances, pairs, chances))
