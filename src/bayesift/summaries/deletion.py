"""Estimate every term's inclusion without each row or cluster, with no further search.

The likely models are weighed again by what a unit adds to their residual sums of squares, in the
least-squares problem that the family gives around the fit.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.levels.equations import sparse_rows
from bayesift.design.levels.whitening import without_absorbed
from bayesift.design.rows import Rows
from bayesift.design.scenarios import Change
from bayesift.design.source import Matrix, dense
from bayesift.design.stacking import stacked_rows
from bayesift.fitting.records import SelectionRecord
from bayesift.marginal.autoregression import Timeline
from bayesift.marginal.base import Models, as_models, stack_models
from bayesift.posterior.mixture import thin
from bayesift.summaries.prediction import in_blocks

_MOST_TERMS = 100
_MOST_UNITS = 300
_MODELS = {"exact": 300, "mcmc": 3000}  # at most, since a sampled fit took longer
_OPERATIONS = 5e9
_CELLS = 2**21
_RIDGE = 1e-9  # on columns of unit length, which may be aliased
_TINY = 1e-9  # the weight of a model that counts only if the sample has none like it


class _Problem(NamedTuple):
    """Weighted rows, with the base model projected out."""

    X: Floats  # columns of unit length
    y: Floats
    basis: Floats  # of the base model, orthonormal
    columns: Ints  # the coefficients that those of X are


class _Pulls(NamedTuple):
    """By unit and column, in the model of the likely terms."""

    sizes: Floats  # how hard it pulls on the coefficient
    inflation: Floats  # of the coefficient's variance under robust errors, without the unit
    gain: Floats  # in the log odds, because that inflation has changed


def log_odds_shifts(
    fit: SelectionRecord, units: Ints, least: int, focus: int | None = None
) -> tuple[Ints, Floats]:
    """The units that may matter to any candidate, or to the `focus`; and by unit, every shift."""
    layout, result = fit.space.layout, fit.result
    terms = np.argsort(-result.inclusion, kind="stable")[:_MOST_TERMS]
    terms = terms[(result.inclusion[terms] > 0) & (layout.widths[terms] > 0)]
    terms = np.union1d(terms, np.array([] if focus is None else [focus], dtype=np.int64))
    problem = _problem(fit, np.sort(layout.columns_of(terms)))
    units = np.tile(units, len(problem.y) // len(units))
    places_of = [np.searchsorted(problem.columns, layout.columns_of(t[None])) for t in terms]
    sizes, inflation, gain = _screen(fit, problem, units)
    if focus is not None:
        sizes = sizes[:, places_of[np.searchsorted(terms, focus)]]
    order = np.argsort(-sizes.max(axis=1, initial=0), kind="stable")
    screened = np.sort(order[: max(least, _MOST_UNITS)])
    found = np.zeros((len(screened), len(layout)))
    if not len(terms):
        return screened, found
    places = np.flatnonzero(np.isin(units, screened))
    owners = np.searchsorted(screened, units[places])
    size = layout.widths @ result.inclusion + problem.basis.shape[1] + 1
    most = int(np.clip(_OPERATIONS / (size**2 * (size + len(places))), 30, _MODELS[result.method]))
    models, weights = _models(fit, terms, most)
    changes = _changes(fit, problem, models, places, owners)
    ratios = np.exp(changes - changes.max(axis=0)).clip(1e-300)
    holds = (models[:, :, None] == terms).any(axis=1).T
    inside, outside = (
        np.log((side * weights) @ ratios + 1e-300) - np.log(side @ weights + 1e-300)[:, None]
        for side in (holds, ~holds)
    )
    shifts = np.where((holds.any(axis=1) & ~holds.all(axis=1))[:, None], inside - outside, 0)
    inflation, gain = inflation[screened], gain[screened]
    for t, shift, own in zip(terms, shifts, places_of, strict=True):
        found[:, t] = shift / inflation[:, own].mean(axis=1) + gain[:, own].sum(axis=1)
    return screened, found


def effect_pulls(fit: SelectionRecord, units: Ints) -> Floats:
    """How far each unit moves the treatment's columns, in the model of the likely terms."""
    assert fit.treatment is not None
    data, layout = fit.data.observed, fit.data.layout
    rows, change = data.require_rows(), Change(data.encoding, fit.treatment.name)
    residuals, weights = (np.reshape(a, (-1, len(rows))) for a in _working_residuals(fit, rows))
    scores, weights = residuals * weights, weights.mean(axis=0)
    if change.place is not None:  # A level's effect is the mean of its rows.
        assert rows.levels is not None
        codes = rows.levels[:, change.place]
        moves = np.abs(scores).max(axis=0) / np.bincount(codes, weights)[codes]
        return np.asarray(_summing(units) @ moves)
    likely = layout.columns_of(np.flatnonzero(fit.result.inclusion > 0.5))
    columns = np.r_[layout.base, likely][int(data.encoding.intercept) :] - data.encoding.intercept
    rows = replace(rows, X=dense(rows.X[:, columns]), weights=weights.clip(1e-12 * weights.max()))
    if data.absorbed:
        rows = without_absorbed(rows, data.encoding)[0]
    roots, serial = np.sqrt(rows.weights), _serial_precision(fit, rows)
    ones = roots * (serial @ roots)
    X = (rows.X - data.encoding.intercept * (ones @ rows.X) / ones.sum()) * roots[:, None]
    X /= np.maximum(np.linalg.norm(X, axis=0), 1e-300)
    inverse = np.linalg.inv(X.T @ (serial @ X) + _RIDGE * np.eye(len(columns)))
    duals, sums, diagonal = serial @ X @ inverse, _summing(units), serial.diagonal()[:, None]
    duals = duals[:, own := np.isin(columns, change.columns)] / np.sqrt(np.diag(inverse)[own])
    left = (1 - sums @ (duals**2 / diagonal)).clip(0)  # of the information, without it
    surprises = (serial @ (scores / roots).T / diagonal).T
    pulls = np.abs([sums @ (duals * surprise[:, None]) for surprise in surprises]).max(axis=0)
    # A unit that holds all the information has no residual to show it.
    return np.asarray(np.where(left < 1e-3, np.inf, pulls / left.clip(1e-3)).max(axis=1))


def _serial_precision(fit: SelectionRecord, rows: Rows) -> Matrix:
    """The inverse of the errors' correlations. In time, rows beside a change tell most of it."""
    n = len(rows)
    if (adjustment := fit.data.adjustment) is None or not adjustment.correlation:
        return sparse_rows(np.ones(n), np.arange(n), np.arange(n + 1), n)
    return Timeline.of(rows).precision(adjustment.correlation, n)


def _problem(fit: SelectionRecord, columns: Ints) -> _Problem:
    """The effects of levels, and any background, are held as they were fitted."""
    rows, base = fit.data.observed.require_rows(), fit.space.layout.base
    residuals, weights = _working_residuals(fit, rows)
    if (classes := fit.data.encoding.classes) is None:
        X = fit.data.observed.partialled.columns.of_rows(rows.X, np.r_[base, columns]).T
    else:  # Only the differences among a row's classes count.
        X = stacked_rows(rows, classes).X[:, np.r_[base, columns]]
        by_class, shares = X.reshape(-1, len(rows), X.shape[1]), weights.reshape(-1, len(rows), 1)
        X = (by_class - (shares * by_class).sum(axis=0) / shares.sum(axis=0)).reshape(X.shape)
    roots = np.sqrt(weights)[:, None]
    basis, X = np.linalg.qr(X[:, : len(base)] * roots)[0], X[:, len(base) :] * roots
    X -= basis @ (basis.T @ X)
    y = X @ fit.posterior.mean[columns] + residuals * roots[:, 0]
    X /= np.maximum(np.linalg.norm(X, axis=0), 1e-300)
    return _Problem(X, y - basis @ (basis.T @ y), basis, columns)


def _working_residuals(fit: SelectionRecord, rows: Rows) -> tuple[Floats, Floats]:
    """With their weights. Where each class has an η, they come class by class."""
    if fit.data.encoding.classes is not None:
        chances = in_blocks(fit, rows, fit.predictive.mean).T.clip(1e-8)
        is_own = rows.y == np.arange(len(chances))[:, None]
        return np.ravel(is_own / chances - 1), np.ravel(rows.weights * chances)
    mean = fit.posterior.mean[fit.posterior.used]
    eta = in_blocks(fit, rows, lambda own: own.offset + own.X @ mean) - rows.offset
    y, weights = fit.family.working_response(rows, eta)
    if fit.data.errors == "student-t":
        scale = 1.5 * np.median(np.abs(y - eta) * np.sqrt(weights))
        weights = weights / (1 + weights * ((y - eta) / max(scale, 1e-300)) ** 2 / 9)
    return y - eta, weights


def _screen(fit: SelectionRecord, problem: _Problem, units: Ints) -> _Pulls:
    X, y, _, columns = problem
    likely = np.flatnonzero(
        fit.coefficient_inclusion[columns // fit.data.encoding.predictors] > 0.5
    )
    inverse = np.linalg.inv(X[:, likely].T @ X[:, likely] + _RIDGE * np.eye(len(likely)))
    duals = X[:, likely] @ inverse
    residuals = y - duals @ (X[:, likely].T @ y)
    own = X - duals @ (X[:, likely].T @ X)  # what the other likely columns leave of each
    own[:, likely] = duals
    own /= np.maximum(np.linalg.norm(own, axis=0), 1e-300)
    leverage = np.einsum("ij,ij->i", duals, X[:, likely]).clip(0, 0.99)
    sums = _summing(units)
    pulls = sums @ (own * (residuals / np.sqrt(1 - leverage))[:, None])
    lost = sums @ (residuals**2)
    noise = left = np.ones((1, 1))
    if fit.family.adds_noise:
        df, counts = max(len(y) - len(likely), 1), np.bincount(units)
        noise = noise * lost.sum() / df
        left = ((lost.sum() - lost) / np.maximum(df - counts, 1))[:, None]
    shares, scores = sums @ own**2, own.T @ y
    before, after = np.ones((1, len(columns))), np.ones(pulls.shape)
    if fit.data.errors != "normal":
        squares = pulls**2 / np.maximum(1 - shares, 0.1)
        before = np.maximum(squares.sum(axis=0) / noise, 1)
        rest = (squares.sum(axis=0) - squares) / np.maximum(1 - shares, 0.1)
        after = np.maximum(rest / np.maximum(left, 1e-300), 1)
    # A row of high leverage can carry a term, and yet have no residual.
    sizes = (np.abs(pulls) + shares * np.abs(scores) / 2) / np.sqrt(before)
    return _Pulls(sizes, after, scores**2 / noise * (1 / after - 1 / before) / 2)


def _models(fit: SelectionRecord, terms: Ints, most: int) -> tuple[Models, Floats]:
    """A sample of the posterior, and the best model with each term added or taken out."""
    result = fit.result
    kept, weights = thin(result.weights, most)
    sample = np.where(np.isin(result.sample[kept], terms), result.sample[kept], -1)
    best = {*sample[weights.argmax()].tolist()} - {-1}
    near = as_models(best ^ {t} for t in terms.tolist())
    sample = -np.sort(-sample, axis=1)
    return stack_models([sample, near]), np.r_[weights, np.full(len(near), _TINY)]


def _changes(
    fit: SelectionRecord, problem: _Problem, models: Models, places: Ints, owners: Ints
) -> Floats:
    """In each model's log Bayes factor, without each unit. `places` are the units' rows."""
    layout, (X, y, basis, columns) = fit.space.layout, problem
    models = stack_models([models, as_models([[]])])
    gram, along, sums = X.T @ X + _RIDGE * np.eye(len(columns)), X.T @ y, _summing(owners)
    X, basis, total, y = X[places], basis[places], y @ y, y[places]
    widths = np.append(layout.widths, 0)[models].sum(axis=1)
    rss, lost = np.empty(len(models)), np.empty((len(models), sums.shape[0]))
    for width in np.unique(widths):
        same = np.flatnonzero(widths == width)
        cells = len(same) * len(places) * (width + basis.shape[1] + 1)
        for some in np.array_split(same, min(len(same), 1 + cells // _CELLS)):
            own = layout.columns_of(models[some][models[some] >= 0])
            own = np.searchsorted(columns, own).reshape(len(some), width)
            roots = np.linalg.inv(np.linalg.cholesky(gram[own[:, :, None], own[:, None, :]]))
            theta, Q = roots @ along[own][:, :, None], roots @ X.T[own]
            rss[some] = total - (theta**2).sum(axis=(1, 2))
            residuals = y - (theta.transpose(0, 2, 1) @ Q)[:, 0]
            Q = np.hstack([Q, np.broadcast_to(basis.T, (len(some), *basis.T.shape))])
            lost[some] = _lost(Q, residuals, sums, owners)
    if not fit.family.adds_noise:
        return np.asarray((lost[:-1] - lost[-1]) / 2)
    rss = np.maximum(rss, 1e-12 * total)[:, None]
    counts = sums @ np.ones(len(places))
    if fit.data.outcome.weight_type == "frequency":
        counts = sums @ fit.data.observed.require_rows().given_weights[places]
    df = fit.data.partialled.df - widths[:-1, None]
    before, after = (np.log(r[:-1] / r[-1]) for r in (rss, np.maximum(rss - lost, 1e-6 * rss)))
    return np.asarray((df * before - np.maximum(df - counts, 0) * after) / 2)


def _lost(Q: Floats, residuals: Floats, sums: Matrix, owners: Ints) -> Floats:
    """By model and unit: the fall in the residual sum of squares, which for one row is exact.

    Q is (models, columns, rows), of orthonormal columns. A cluster's leverage is taken along the
    direction in which it pulls the coefficients.
    """
    if len(owners) == sums.shape[0]:
        return np.asarray(residuals**2 / np.maximum(1 - (Q**2).sum(axis=1), 1e-6))
    pulls = dense((Q * residuals[:, None]).reshape(-1, len(owners)) @ sums.T)
    pulls = pulls.reshape(*Q.shape[:2], -1)
    squares = (pulls**2).sum(axis=1)
    leverage = (Q * pulls[:, :, owners]).sum(axis=1) ** 2 @ sums.T / np.maximum(squares, 1e-300)
    return np.asarray(residuals**2 @ sums.T + squares / np.maximum(1 - leverage, 1e-6))


def _summing(units: Ints) -> Matrix:
    """Adds up the rows of each unit."""
    rows = len(units)
    return sparse_rows(np.ones(rows), units, np.arange(rows + 1), int(units.max()) + 1).T.tocsr()
