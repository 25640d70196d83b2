"""Widen what the fitted rows cannot determine.

A fit takes an effect that it cannot see to be 0. Here that effect gets a normal prior instead, as
wide as the outcome itself, times the chance that its term matters. Means stay as they are.
"""

from dataclasses import replace

import numpy as np

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.departures import Departures, Held
from bayesift.design.rows import Rows
from bayesift.errors import count, listing, warn
from bayesift.fitting.records import FitRecord, RegressionRecord, SelectionRecord
from bayesift.priors.g import ZellnerPrior

_SPREADS = 2.0  # in the prior's sd, since an empty cell is a contrast of four cells
_WIDEST_LINK = 4.0  # sd of log odds or of a log rate
_LEAST_CHANCE = 0.01
_NOTICEABLE = 0.05  # of the noise variance
_CELLS = 2**22


def widened(fit: FitRecord, rows: Rows) -> Rows:
    """New rows with this doubt too, or else the very same. It warns if that is noticeable."""
    if not len(rows) or (effects := _UnseenEffects.of(fit)) is None:
        return rows
    departures, doubts, causes = effects.departures(rows), [], []
    step = 1 + _CELLS // (len(departures.columns) + len(effects.chances))
    for start in range(0, len(rows), step):
        variances = effects.variances(departures.of(slice(start, start + step)))
        doubts.append(effects.total(variances))
        causes.append(variances[doubts[-1] > _NOTICEABLE].argmax(axis=1))
    doubt, cause = np.concatenate(doubts), np.concatenate(causes)
    effects.warn(f"the prediction for {count(len(cause), 'row')}", cause)
    return replace(rows, doubt=rows.doubt + doubt) if doubt.any() else rows


def doubt_of_pair(fit: FitRecord, a: Rows, b: Rows, on_link_scale: bool) -> Floats:
    """Its covariance in two single rows. On the link scale, only their difference counts."""
    if (effects := _UnseenEffects.of(fit)) is None:
        return np.zeros((2, 2))
    first, second = (effects.departures(row).of(slice(1)) for row in (a, b))
    variances = effects.variances(np.vstack([first, second, first - second]))
    x, y, apart = effects.total(variances)
    if (largest := apart if on_link_scale else max(x, y)) > _NOTICEABLE:
        effects.warn("this contrast", variances[[x, y, apart].index(largest)].argmax(keepdims=True))
    if on_link_scale:
        return np.diag([apart, 0])
    shared = np.clip((x + y - apart) / 2, -np.sqrt(x * y), np.sqrt(x * y))
    return np.array([[x, shared], [shared, y]])


def widen_draws(fit: FitRecord, draws: Floats, rng: np.random.Generator) -> None:
    """Move each draw of the coefficients along the directions that its own model leaves open.

    A regression shows no draws for what it left out, so it can only say what the others mean.
    """
    if (effects := _UnseenEffects.of(fit)) is None:
        return
    encoding, found = fit.data.encoding, fit.data.dependences
    if isinstance(fit, RegressionRecord):
        tied = found.columns[effects.null.any(axis=1)]
        names = np.array(encoding.coefficients)[tied]
        if (is_shown := np.isin(tied, fit.columns)).any():
            warn(
                f"The data cannot determine {listing(names[is_shown])} apart from "
                f"{listing(names[~is_shown])}, which these draws take to be 0."
            )
        return
    columns, edges = np.r_[found.columns, effects.constants], encoding.edges + encoding.intercept
    terms, owners = np.unique(encoding.owners(columns), return_inverse=True)
    is_in = np.zeros((len(draws), len(terms)), dtype=bool)
    for place, t in enumerate(terms):
        is_in[:, place] = draws[:, edges[t] : edges[t + 1]].any(axis=1) | effects.is_certain[t]
    moves = np.zeros((len(draws), len(columns)))
    along, constant = np.split(moves, [len(found.columns)], axis=1)
    constant += rng.standard_normal(constant.shape) * is_in[:, owners[len(found.columns) :]]
    models, which = np.unique(is_in[:, owners[: len(found.columns)]], axis=0, return_inverse=True)
    for number, model in enumerate(models):
        null, own = effects.open_among(model), np.flatnonzero(which == number)
        along[own] = rng.standard_normal((len(own), null.shape[1])) @ null.T
    moves *= min(_SPREADS * found.spread, effects.widest)
    draws[:, columns] += moves
    if encoding.intercept:
        draws[:, 0] -= moves @ np.r_[found.centre, effects.values]
    if len(moved := np.sort(columns[(moves != 0).mean(axis=0) >= _LEAST_CHANCE])):
        warn(
            f"The data cannot determine {listing(encoding.coefficients[c] for c in moved)}, so "
            "their draws are wide. Those of the fitted values are as they were."
        )


class _UnseenEffects:
    """One for each dependence, each constant and each factor of one level that may matter."""

    def __init__(self, fit: FitRecord) -> None:
        self.fit, self.encoding, self.found = fit, fit.data.encoding, fit.data.dependences
        self.kept = np.concatenate([fit.data.layout.base, fit.data.layout.columns])
        self.widest = np.inf if fit.predictive.is_linear else _WIDEST_LINK
        by_term, owners = self._term_chances(), self.encoding.owners(self.found.columns)
        self.is_certain, matters = by_term == 1, by_term >= _LEAST_CHANCE
        null = self.open_among(by_term[owners] > 0 if isinstance(fit, RegressionRecord) else None)
        tied = [self._highest(owners[vector != 0]) for vector in null.T]
        self.null = null[:, [matters[terms].any() for terms in tied]]
        single = self.encoding.owners(self.found.constants)
        self.constants = self.found.constants[matters[single]]
        self.values = self.found.values[matters[single]]
        self.labels = [t for t in self.encoding.of_one_level if matters[t]]
        self.terms = [terms for terms in tied if matters[terms].any()]
        self.terms += list(np.r_[single[matters[single]], self.labels].astype(int)[:, None])
        self.chances = np.array([by_term[terms].max() for terms in self.terms])

    @classmethod
    def of(cls, fit: FitRecord) -> "_UnseenEffects | None":
        """None for the usual fit, which determines every row."""
        if not fit.data.dependences.spread:
            return None
        return effects if (effects := cls(fit)).terms else None

    def departures(self, rows: Rows) -> Departures:
        takes_part = self.null.any(axis=1)
        columns = np.r_[self.found.columns[takes_part], self.constants]
        centre = np.r_[self.found.centre[takes_part], self.values]
        held = Held(columns, centre, self.null[takes_part], self.labels)
        return Departures(self.fit.data, rows, held, self.fit.unused_terms)

    def variances(self, departures: Floats) -> Floats:
        """A constant has no scale, so any change in it counts as one step."""
        steps, tied = np.nan_to_num(departures), self.null.shape[1]
        steps[:, tied:] = steps[:, tied:] != 0
        return np.asarray(
            steps**2 * self.chances * min(_SPREADS * self.found.spread, self.widest) ** 2
        )

    def total(self, variances: Floats) -> Floats:
        """In units of the noise."""
        return np.asarray(
            np.minimum(variances.sum(axis=1), self.widest**2) / self.fit.posterior.noise
        )

    def warn(self, what: str, effects: Ints) -> None:
        if causes := list(dict.fromkeys(map(self._cause, np.unique(effects).tolist()))):
            more = f"; and {len(causes) - 3} more such" * (len(causes) > 3)
            warn(
                f"The data cannot determine {what}: {'; '.join(causes[:3])}{more}. The mean takes "
                "the unknown effect to be 0, and intervals are wide."
            )

    def open_among(self, is_in: Bools | None) -> Floats:
        """Directions of the coefficients that these columns, or all, leave open."""
        null = self.found.among(is_in) / self.found.step[:, None]
        if isinstance(self.fit.prior, ZellnerPrior):
            return null
        # A proper prior has seen to the dependences among the columns that were kept.
        return np.asarray(null[:, null[~np.isin(self.found.columns, self.kept)].any(axis=0)])

    def _cause(self, effect: int) -> str:
        first, *others = terms = [self.encoding.terms[t] for t in self.terms[effect]]
        names = listing(term.name for term in terms)
        if others:
            return f"{names} were tied together in every fitted row"
        if first.width > 1 or len(first.variables) > 1:
            return f"no fitted row was in this part of {names}"
        if effect < self.null.shape[1]:
            return f"{names} never varied within the absorbed levels"
        return f"{names} never varied"

    def _term_chances(self) -> Floats:
        """A term that was left out of a selection matters as often as the others do."""
        fit, layout = self.fit, self.fit.data.layout
        if isinstance(fit, SelectionRecord):
            rate = (fit.result.inclusion.sum() + 1) / (len(layout) + 2)
        else:
            rate = float(isinstance(fit, RegressionRecord) and len(fit.terms) == len(layout))
        always = set(layout.always)
        chances = np.array([1.0 if term.name in always else rate for term in self.encoding.terms])
        kept = self.kept[self.kept >= self.encoding.intercept]
        chances[self.encoding.owners(kept)] = 0
        np.maximum.at(chances, self.encoding.owners(kept), fit.coefficient_inclusion[kept])
        return chances

    def _highest(self, terms: Ints) -> Ints:
        """An empty cell ties an interaction to its parents, but is no matter without it."""
        terms = np.unique(terms)
        degrees = np.array([len(self.encoding.terms[t].variables) for t in terms])
        return np.asarray(terms[degrees == degrees.max()])
