"""Three classes or more that have no order.

The likelihood takes the rows as `design.stacking` gives them. It is a Poisson one in which each
observation's own level has been maximised out.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax

from bayesift.arrays import Floats, Ints
from bayesift.design.baselines import Baseline
from bayesift.design.build import Design
from bayesift.design.data import ModelData
from bayesift.design.encoding import Classes
from bayesift.design.outcome import Outcome
from bayesift.design.rows import Rows
from bayesift.design.separation import separation_notes
from bayesift.design.source import dense
from bayesift.design.stacking import check_stackable
from bayesift.errors import BayesiftError
from bayesift.families.classes import with_classes
from bayesift.families.smooth import ProfileFamily
from bayesift.kernels.elementary import exp, log
from bayesift.kernels.lanes import LANES, maximum, minimum, spread, strip, total
from bayesift.kernels.profile import (
    DIAGONAL,
    INFORMATION,
    LOG_LIKELIHOOD,
    SCORE,
    Structure,
    side_by_side,
)
from bayesift.marginal.levels.classes import ClassLevels
from bayesift.marginal.levels.likelihood import LevelLikelihood
from bayesift.marginal.profile.sandwich import ClusteredStackedSandwich, StackedSandwich
from bayesift.posterior.drawn import ClassPredictive
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.predictive import Intercepts, Predictive
from bayesift.priors.base import Prior

_WEIGHT, _EVENT_WEIGHT = range(2)
_TOP, _TOTAL, _SCALED_CHANCE = range(3)


def _maximise(places: Ints, table: Floats, state: Floats, eta: Floats, out: Floats) -> None:
    classes, n, weights = places[0, 0], places[0, 1], table[_WEIGHT]
    top, totals, odds, value = state[_TOP], state[_TOTAL], state[_SCALED_CHANCE], spread(0.0)
    for i in range(n):
        top[i], totals[i] = eta[i], 0.0
    for k in range(1, classes):
        own = eta[k * n :]
        for i in range(n):
            top[i] = own[i] if own[i] > top[i] else top[i]
    for k in range(classes):
        own, relative = eta[k * n :], odds[k * n :]
        for i in range(n):
            relative[i] = own[i] - top[i]
    for v in range(-(-classes * n // LANES)):
        value += strip(table[_EVENT_WEIGHT])[v] * strip(odds)[v]
        strip(odds)[v] = exp(minimum(strip(odds)[v], 0.0))
    for k in range(classes):
        own = odds[k * n :]
        for i in range(n):
            totals[i] += own[i]
    for v in range(-(-n // LANES)):
        size = maximum(strip(totals)[v], 1.0)
        value -= strip(weights)[v] * log(size)
        strip(totals)[v] = 1 / size
    for k in range(classes):
        own, seen = odds[k * n :], table[_EVENT_WEIGHT, k * n :]
        scores, expected = out[SCORE, k * n :], out[INFORMATION, k * n :]
        diagonal = out[DIAGONAL, k * n :]
        for i in range(n):
            chance = own[i] * totals[i]
            own[i], expected[i] = math.sqrt(weights[i]) * chance, weights[i] * chance
            scores[i], diagonal[i] = seen[i] - expected[i], expected[i] * (1 - chance)
    out[LOG_LIKELIHOOD, 0] = total(value)


def _reduce(places: Ints, table: Floats, state: Floats, x: Floats, out: Floats) -> None:
    """Each observation's mean of x over the classes, times the root of its weight."""
    n, means = places[0, 1], out[0]
    for i in range(n):
        means[i] = 0.0
    for k in range(places[0, 0]):
        own, chances = x[k * n :], state[_SCALED_CHANCE, k * n :]
        for i in range(n):
            means[i] += chances[i] * own[i]


@dataclass(frozen=True)
class Multinomial(ProfileFamily):
    """Each class but the first has its own η, which is its log odds against the first."""

    name = "multinomial"
    ratio = "odds ratio"
    is_stacked = True
    absorbs = False
    has_baseline = False
    sandwiches = StackedSandwich, ClusteredStackedSandwich

    @classmethod
    def implied_by(cls, outcome: Outcome, y: Floats) -> list[str] | None:
        if not outcome.has_classes or outcome.ordered:
            return None
        return [
            f"The outcome {outcome.name!r} has {len(outcome.levels or ())} labels, so the family "
            "is multinomial. If they have an order, see family='ordinal'."
        ]

    def coded(self, design: Design) -> Design:
        self.check_roles(design.outcome)
        if design.outcome.has("offset"):
            raise BayesiftError("The multinomial family cannot take an offset.")
        design = with_classes(design, self.name)
        outcome, rows = design.outcome, design.rows
        check_stackable(len(rows), rows.X.shape[1], len(outcome.levels or ()))
        X, weights = dense(rows.X), rows.weights
        centre = weights @ np.nan_to_num(X) / np.maximum(weights @ ~np.isnan(X), 1e-300)
        classes = Classes(outcome.name, outcome.levels or (), centre)
        return design._replace(encoding=replace(design.encoding, classes=classes))

    def subject(self, outcome: Outcome) -> str:
        return f"the class of {outcome.name}"

    def legend(self, outcome: Outcome) -> str:
        return f"The odds are those of each class against {(outcome.levels or ())[0]}."

    def structure(self, rows: Rows) -> Structure:
        n = _observations(rows)
        places = side_by_side([[len(rows) // n, n]], len(rows), np.int64)
        table = side_by_side([rows.weights[:n], rows.weights * rows.y], len(rows), float)
        return Structure(_maximise, _reduce, places, table, _SCALED_CHANCE + 1, len(rows), n)

    def n(self, rows: Rows) -> float:
        return float(rows.weights @ rows.y)

    def effective_n(self, rows: Rows) -> float:
        """In coefficients. The rows may be stacked or not."""
        totals = np.bincount(rows.y.astype(int), rows.weights)
        if rows.stratum is not None:
            totals = (rows.weights * rows.y).reshape(-1, _observations(rows)).sum(axis=1)
        return float(min(totals.sum() * (len(totals) - 1) / 2, 2 * (totals.sum() - totals.max())))

    def worth(self, rows: Rows, information: Floats) -> float:
        """An odds ratio between equally common classes then has the prior that it has for two."""
        others = len(rows) // _observations(rows) - 1
        return float(2 * information @ (1 - information / rows.weights) / others)

    def working_response(self, rows: Rows, eta: Floats | None) -> tuple[Floats, Floats]:
        """For the checks that read one number in a row: is it of the commonest class?"""
        totals = np.bincount(rows.y.astype(int), rows.weights)
        is_common, offset = rows.y == (common := totals.argmax()), np.zeros(len(rows))
        if rows.class_offsets is not None:
            totals[common], offsets = 0, rows.class_offsets[:, : len(totals)]
            offset = offsets[:, common] - logsumexp(offsets, axis=1, b=totals / totals.sum())
        if eta is None:
            eta = np.full(len(rows), logit(np.average(is_common, weights=rows.weights)))
        variance = np.maximum(expit(eta + offset) * expit(-eta - offset), 1e-8)
        return eta + (is_common - expit(eta + offset)) / variance, rows.weights * variance

    def level_likelihood(
        self, data: ModelData, rows: Rows, columns: Ints, reference: Ints
    ) -> LevelLikelihood:
        return ClassLevels(data, rows, columns, reference, self)

    def check_models(self, data: ModelData, prior: Prior, columns: Ints) -> list[str]:
        y, coefficients = data.require_rows().y, np.r_[data.layout.base, columns]
        edges = [np.where(y == k, 1.0, -1.0) for k in np.unique(y)]
        return separation_notes(data, coefficients, *edges)

    def predictive(self, posterior: Mixture, baseline: Baseline | None = None) -> Predictive:
        return _MultinomialPredictive(posterior)


def _observations(rows: Rows) -> int:
    assert rows.stratum is not None
    return int(rows.stratum[-1]) + 1


class _MultinomialPredictive(ClassPredictive):
    rows_at_once = 32

    def noise(self, rows: Rows) -> Floats:
        """A row's doubt is that of the log odds between any two classes."""
        n, draws = _observations(rows), len(self.draws)
        if not np.any(rows.doubt) and rows.class_blur is None:
            return np.zeros((len(rows), 1))
        own, shared = np.split(self.normals(draws, 2 * len(rows) // n), 2)
        noise = np.sqrt(rows.doubt / 2 + np.zeros(len(rows)))[:, None] * np.repeat(own, n, axis=0)
        noise = noise if rows.class_blur is None else noise + rows.class_blur @ shared
        return np.asarray(np.sqrt(self.posterior.noise) * noise)

    def means_under(self, rows: Rows, draws: Floats, noise: Floats) -> Floats:
        eta = self.eta_under(rows, draws, noise)
        by_class = eta.reshape(-1, _observations(rows), eta.shape[1])
        return np.asarray(softmax(by_class, axis=0).swapaxes(0, 1))

    def classes_of(self, rows: Rows) -> Floats:
        return np.asarray(rows.y.reshape(-1, _observations(rows)).argmax(axis=0))

    def intercepts(self, zeros: Rows, outcome: Outcome) -> Intercepts:
        variances = zeros.doubt + np.zeros(len(zeros))
        if (blur := zeros.class_blur) is not None:
            variances += ((blur - blur[0]) ** 2).sum(axis=1)
        names = [f"Intercept:{outcome.name}[{label}]" for label in (outcome.levels or ())[1:]]
        return Intercepts(names, zeros.X[1:], zeros.offset[1:], variances[1:])
