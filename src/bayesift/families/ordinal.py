"""Classes that have an order, such as the answers on a five-point scale."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import ClassVar

import numpy as np
from scipy.special import expit, logit

from bayesift.arrays import Floats, Ints, inverse_of
from bayesift.design.baselines import Baseline, CutPoints
from bayesift.design.build import Design
from bayesift.design.data import ModelData
from bayesift.design.outcome import Outcome
from bayesift.design.rows import Rows
from bayesift.design.separation import separation_notes
from bayesift.errors import BayesiftError, listing
from bayesift.families.classes import with_classes
from bayesift.families.cut_points import cut_structure, cuts_at
from bayesift.families.smooth import ProfileFamily
from bayesift.io.rules import sort_levels
from bayesift.kernels.profile import Structure
from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.blurred import LOGISTIC_BLUR, Blurred
from bayesift.posterior.drawn import ClassPredictive
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.predictive import Intercepts, Predictive
from bayesift.priors.base import Prior

_LEAST_PRECISION = 0.25  # of a cut-point, which separation leaves open


@dataclass(frozen=True)
class Ordinal(ProfileFamily):
    """Proportional odds: η raises the log odds of being above each cut-point alike."""

    name = "ordinal"
    ratio = "odds ratio"
    assumes: ClassVar[Mapping[str, str]] = {
        "proportional odds": "Each term has the same odds ratio, wherever the scale is cut in two."
    }

    @property
    def unit_information(self) -> float:
        return 0.25  # An odds ratio then has the prior that it has for two classes.

    @classmethod
    def implied_by(cls, outcome: Outcome, y: Floats) -> list[str] | None:
        return [] if outcome.has_classes and outcome.ordered else None

    def coded(self, design: Design) -> Design:
        self.check_roles(design.outcome)
        is_declared = design.outcome.levels is None or _has_order(design.outcome)
        design = with_classes(design, self.name)
        name, levels = design.outcome.name, design.outcome.levels or ()
        if len(levels) == 2:
            raise BayesiftError(f"The outcome {name!r} has two values. Use family='binomial'.")
        if not is_declared:
            example = ", ".join(f'"{level}"' for level in levels)
            raise BayesiftError(
                f"The order of the labels {listing(levels)} is unknown. List them from lowest to "
                f"highest, in ordered({name}, c({example})) or in an ordered Categorical."
            )
        note = f"The outcome is ordinal, with {' < '.join(levels)}."
        return design._replace(notes=(note, *design.notes))

    def subject(self, outcome: Outcome) -> str:
        return f"a higher {outcome.name}"

    def legend(self, outcome: Outcome) -> str:
        return "Above 1, higher classes are likelier."

    def structure(self, rows: Rows) -> Structure:
        return cut_structure(rows)

    def effective_n(self, rows: Rows) -> float:
        totals = np.bincount(rows.y.astype(int), rows.weights)
        return float(min(totals.sum() * (1 - 1 / len(totals)), 2 * (totals.sum() - totals.max())))

    def information(self, rows: Rows, structure: Structure, eta: Floats) -> Floats:
        chances = _chances(cuts_at(structure, eta)[:, None] - eta)
        return np.asarray(rows.weights * (1 - (chances**3).sum(axis=0)).clip(0) / 3)

    def blurred(self, rows: Rows, eta: Floats, variance: Floats, noise: float) -> Blurred:
        """The latent scale shrinks, which a shift towards the nearest cut-points stands in for."""
        eta, scale = eta + rows.offset, 1 / np.sqrt(1 + LOGISTIC_BLUR * variance)
        classes, cuts = rows.y.astype(int), _matched_cuts(rows, eta, scale)
        cdf = expit(scale * (cuts[:, None] - eta))
        density = cdf * (1 - cdf) + 1e-12
        gap = eta - cuts @ density / density.sum(axis=0)
        cdf = np.pad(cdf, [(1, 1), (0, 0)], constant_values=(0, 1))
        lower, upper = cdf[[classes, classes + 1], np.arange(len(rows))]
        information = scale**2 * (lower * (1 - lower) + upper * (1 - upper))
        tilt = (-LOGISTIC_BLUR * scale**2 * gap).clip(-1, 1)
        score = scale * (lower + upper - 1)
        return Blurred((scale - 1) * gap, scale**2, scale, tilt, score, information)

    def check_models(self, data: ModelData, prior: Prior, columns: Ints) -> list[str]:
        y, coefficients = data.require_rows().y, np.r_[data.layout.base, columns]
        edges = [np.where(y > k, 1.0, -1.0) for k in range(int(y.max()))]
        return separation_notes(data.observed, coefficients, *edges, at_all=True)

    def check_assumptions(self, data: ModelData, marginal: MarginalLikelihood) -> dict[str, str]:
        test = partial(_trends_over_cuts, weight_type=data.outcome.weight_type)
        terms = self.terms_with_trends(data, marginal, test)
        finding = (
            f"The odds are not proportional: the effect of {listing(terms)} changes along the "
            "scale, so the odds ratio is an average, in which it may cancel. "
            "family='multinomial' allows for that."
        )
        return {"proportional odds": finding if terms else ""}

    def baseline(self, data: ModelData, rows: Rows, mean: Floats) -> Baseline:
        eta, classes = rows.offset + rows.X @ mean, rows.y.astype(int)
        structure, level = self.structure(rows), 0.0
        for _ in range(30):  # The intercept may suit stand-ins better than these rows.
            _, score, information = self.derivatives(structure, eta + level)
            level += (step := np.clip(score.sum() / (information.sum() + 1e-9), -2, 2))
            if abs(step) < 1e-8:
                break
        cuts = cuts_at(structure, eta + level) - level
        cdf, places = expit(cuts[:, None] - eta), np.arange(len(cuts))[:, None]
        coupling = rows.weights * cdf * (1 - cdf) * ((classes == places) | (classes == places + 1))
        odds = 1 / np.expm1(np.diff(cuts).clip(max=600))
        bends = np.bincount(classes, rows.weights)[1:-1] * odds * (1 + odds)
        gaps = np.diff(np.eye(len(cuts)), axis=0)
        precision = np.diag(coupling.sum(axis=1) + 1e-200) + (gaps.T * bends) @ gaps
        slopes = np.linalg.solve(precision, coupling @ rows.X)
        covariance = inverse_of(precision + _LEAST_PRECISION * np.eye(len(cuts)))
        root = np.linalg.cholesky(self.design_effect(data, rows, eta + level) * covariance)
        if np.any(rows.doubt):  # Predictions will average over it.
            scale = 1 / np.sqrt(1 + LOGISTIC_BLUR * np.asarray(rows.doubt))
            cuts = cuts + _matched_cuts(rows, eta, scale) - _matched_cuts(rows, eta, 1)
        return CutPoints(cuts - slopes @ mean, slopes, np.asarray(root, dtype=float))

    def predictive(self, posterior: Mixture, baseline: Baseline | None = None) -> Predictive:
        assert isinstance(baseline, CutPoints)
        return _OrdinalPredictive(posterior, baseline)


class _OrdinalPredictive(ClassPredictive):
    def __init__(self, posterior: Mixture, cuts: CutPoints) -> None:
        super().__init__(posterior)
        self.cuts = cuts

    def means_under(self, rows: Rows, draws: Floats, noise: Floats) -> Floats:
        levels, slopes, root = self.cuts
        cuts = levels[:, None] + slopes @ draws.T
        if len(draws) > 1:
            cuts = np.sort(cuts + root @ self.normals(len(draws), 1 + len(levels))[1:], axis=0)
        return _chances(cuts[:, None] - self.eta_under(rows, draws, noise)).swapaxes(0, 1)

    def classes_of(self, rows: Rows) -> Floats:
        return rows.y

    def intercepts(self, zeros: Rows, outcome: Outcome) -> Intercepts:
        levels, slopes, root = self.cuts
        names = [f"{low}|{high}" for low, high in pairwise(outcome.levels or ())]
        variances = (root**2).sum(axis=1) + zeros.doubt
        return Intercepts(names, slopes - zeros.X, levels - zeros.offset, variances)


def _trends_over_cuts(rows: Rows, eta: Floats, X: Floats, weight_type: str) -> Floats:
    """Score tests of an effect that rises from one cut-point to the next.

    The scores of the fitted parameters are projected out, and what is left gives its own variance.
    """
    cuts, classes = cuts_at(cut_structure(rows), eta), rows.y.astype(int)
    gaps, places = cuts[:, None] - eta, np.arange(len(cuts))[:, None]
    signs = 1.0 * (classes == places) - (classes == places + 1)
    chances = _chances(gaps)[classes, np.arange(len(rows))]
    roots = np.sqrt(rows.counts(weight_type))
    scores = signs * expit(gaps) * expit(-gaps) / (chances + 1e-300) * rows.weights / roots
    fitted = np.vstack([scores, X * scores.sum(axis=0)])
    fitted /= np.linalg.norm(fitted, axis=1, keepdims=True) + 1e-300
    trends = X * ((cuts - cuts.mean()) @ scores)
    left = trends - trends @ fitted.T @ np.linalg.pinv(fitted @ fitted.T, 1e-10) @ fitted
    squares = (left**2).sum(axis=1) + 1e-6 * (trends**2).sum(axis=1) + 1e-300
    return np.asarray(left @ roots / np.sqrt(squares))


def _matched_cuts(rows: Rows, eta: Floats, scale: Floats | float) -> Floats:
    """Those below which as many rows are expected as are seen, if the latent scale has shrunk."""
    weights = rows.weights
    below = np.cumsum(np.bincount(rows.y.astype(int), weights))[:-1]
    cuts = logit(below / weights.sum()) + np.average(eta, weights=weights)
    for most in 2 * 0.95 ** np.arange(60):
        cdf = expit(scale * (cuts[:, None] - eta))
        slope = (cdf * (1 - cdf) + 1e-12) @ (weights * scale)
        cuts += (step := ((below - cdf @ weights) / slope).clip(-most, most))
        if np.abs(step).max() < 1e-6:
            break
    return np.asarray(cuts)


def _chances(gaps: Floats) -> Floats:
    """By class, from α − η by cut-point, on the first axis. Small chances keep their digits."""
    odds = np.exp(-gaps.clip(-300, 300))
    below = 1 / (1 + odds)
    above = odds * below
    middle = below[1:] * above[:-1] - below[:-1] * above[1:]
    return np.concatenate([below[:1], middle, above[-1:]])


def _has_order(outcome: Outcome) -> bool:
    """The alphabet's order says nothing, unless the labels start with rising numbers."""
    levels = outcome.levels or ()
    if outcome.ordered or list(levels) != sort_levels(levels):
        return True
    starts = [re.match(r"\W*?(-?\d+(\.\d+)?)", level) for level in levels]
    numbers = [float(start[1]) for start in starts if start]
    return len(numbers) == len(levels) and bool((np.diff(numbers) > 0).all())
