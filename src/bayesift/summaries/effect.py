"""What changing one column does to the outcome, averaged over the fitted rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.design.rows import Rows
from bayesift.design.scenarios import Change, Scenario
from bayesift.design.source import Source, dense
from bayesift.design.stacking import stacked_rows
from bayesift.errors import BayesiftError, Unidentified, listing, quietly
from bayesift.fitting.records import FitRecord
from bayesift.io import Table
from bayesift.posterior.comparison import Comparison
from bayesift.posterior.effects import exponentiated
from bayesift.posterior.mixture import thin
from bayesift.summaries.importance import slopes_of
from bayesift.summaries.prediction import class_index, held
from bayesift.summaries.undetermined import doubt_of_pair

_DRAWS = 4000
_ROWS = 32, 2048  # the least and the most on which the outcome's mean is drawn
_ROWS_AT_ONCE = 32  # The draws of more would not stay in the cache.
_CELLS = 2**23  # of those rows' columns
_MEANS = 2**26  # over all rows, draws and scenarios
_LONG = 100  # steps
_NEEDS_ROWS = (
    "This effect is an average over the rows, which this fit does not hold. Fit the table itself, "
    "or use contrast. A stored fit keeps the effect of its treatment."
)


def effect(fit: FitRecord, term: str | None, ratio: bool, ends: Floats) -> pd.DataFrame:
    comparison = _comparison(fit, term)
    index: pd.Index = pd.Index(comparison.labels, name="effect")
    if _has_common_ratio(fit) if ratio else fit.predictive.is_linear:
        table = comparison.of_eta(fit.posterior, ends)
        table = exponentiated(table, fit.ratio_scale) if ratio else table
    else:
        table, within = _of_means(fit, comparison, ratio, ends), class_index(fit)
        if comparison.time is not None:
            within = pd.Index([comparison.time], name="survival to")
        index = index if within is None else pd.MultiIndex.from_product([index, within])
    table.index, table.attrs["reference"] = index, comparison.reference
    return table


def _has_common_ratio(fit: FitRecord) -> bool:
    """Hazards, and an outcome that is a logarithm, are averaged geometrically."""
    return fit.data.outcome.has("exit") or (fit.predictive.is_linear and fit.ratio is not None)


def leading_scales(fit: FitRecord) -> list[bool]:
    """The values of `ratio` with which a treatment's effect is shown unasked, in order."""
    return [True] * _has_common_ratio(fit) + [False] * (not fit.data.outcome.has("entry"))


def _of_means(fit: FitRecord, comparison: Comparison, ratio: bool, ends: Floats) -> pd.DataFrame:
    if fit.data.outcome.has("entry"):
        raise BayesiftError(
            "Rows that have a start are not whole lives, so they have no average survival. Ask for "
            "the hazard ratio, with ratio=True."
        )
    if comparison.means is None:
        raise BayesiftError(_NEEDS_ROWS)
    if not ratio:
        return comparison.of_differences(ends)
    if fit.family.adds_noise and fit.data.outcome.is_rescaled:
        raise BayesiftError(
            f"A ratio of the averages of {fit.data.outcome.name!r} says nothing of the outcome "
            "itself, and changes with its units. Fit the outcome as it is, or its log."
        )
    if (comparison.means <= 0).any():
        raise BayesiftError(
            f"The average of {fit.data.outcome.name!r} may be 0 or less, so it has no ratio."
        )
    return exponentiated(comparison.of_log_ratios(ends))


def confounder_table(fit: FitRecord) -> pd.DataFrame:
    if (treatment := fit.treatment) is None:
        raise BayesiftError("This fit has no treatment. Name one with treatment=.")
    parts = {"treatment": treatment.in_treatment, "outcome": treatment.in_outcome}
    return pd.DataFrame(parts | {"kept": treatment.is_kept}, pd.Index(treatment.terms, name="term"))


def _comparison(fit: FitRecord, term: str | None) -> Comparison:
    treatment = fit.treatment
    if term is None and treatment is None:
        raise BayesiftError("Name the term whose effect you want, or fit with treatment=.")
    if treatment is not None and term in (None, treatment.name):
        return treatment.comparison
    return compare(fit, str(term))


def change_of(fit: FitRecord, term: str) -> Change:
    encoding = fit.data.encoding
    change = Change(encoding, term)
    if change.place is None and not np.isin(change.columns + encoding.intercept, fit.columns).any():
        raise Unidentified(f"{change.name!r} {_why_unused(fit, change)}")
    return change


def _why_unused(fit: FitRecord, change: Change) -> str:
    data, columns = fit.data, change.columns + fit.data.encoding.intercept
    if np.isin(columns, data.dependences.constants).all():
        return "has one value in all the fitted rows, so the data cannot tell its effect."
    own = {data.encoding.terms[t].name for t in change.terms}
    held = [name for name in data.layout.always if name not in own]
    if not held or np.isin(columns, data.layout.columns).any():
        return "is in no model of this fit, so it has no effect to give."
    return (
        f"follows from the terms that are always in ({listing(held)}), so its effect cannot be "
        "told from theirs. If it is constant within groups, name those with cluster= instead."
    )


def compare(fit: FitRecord, term: str) -> Comparison:
    change = change_of(fit, term)
    if fit.recipe is not None:
        rows = fit.data.observed.require_rows()
        scenarios, step = change.of_rows(fit.recipe.source, rows)
        average = _Average(fit, change, rows)
    elif change.is_simple:
        listed, step = change.of_any_row()
        scenarios, average = iter(listed), _Average(fit, change, None)
    else:
        raise BayesiftError(_NEEDS_ROWS)
    reference = next(scenarios)
    before, labels, parts, means = average.row(reference), [], [], [average.draws(reference)]
    for scenario in scenarios:
        after = average.row(scenario)
        a, b = fit.centred(after), fit.centred(before)
        unseen = _undetermined(fit, after, before)
        noise = _doubt_of_difference(fit, after, before) + unseen
        labels.append(scenario.label)
        parts.append((a.X[0] - b.X[0], a.offset[0] - b.offset[0], noise))
        means.append(average.draws(scenario, noise))
    x, shift, noises = map(np.array, zip(*parts, strict=True))
    drawn = None if fit.recipe is None else np.array(means)
    return Comparison(tuple(labels), reference.label, step, x, shift, noises, drawn, average.time)


def _doubt_of_difference(fit: FitRecord, after: Rows, before: Rows) -> float:
    """What levels and a background add. Of classes, it is that between two of them."""
    classes, background = fit.data.encoding.classes, fit.posterior.background
    doubt = fit.doubt_between(after, before)
    variance = float(max(doubt.trace() - 2 * doubt[0, 1], 0))
    if classes is not None and background is not None:
        a, b = (stacked_rows(row, classes).X for row in (after, before))
        variance += float(background.linear(a - b)[2][1:].mean())
    return variance


def _undetermined(fit: FitRecord, after: Rows, before: Rows) -> float:
    """The variance that the data leave open. It earns a warning however short the step."""
    doubt_of_pair(fit, replace(after, X=before.X + _LONG * (after.X - before.X)), before, True)
    with quietly():
        return float(doubt_of_pair(fit, after, before, True)[0, 0])


def row_shares(fit: FitRecord, rows: Rows) -> Floats:
    """How much of the population each row stands for. Precisions say nothing about that."""
    outcome = fit.data.outcome
    counts = rows.trials if outcome.has("trials") else np.ones(len(rows))
    counts = counts if outcome.weight_type == "precision" else counts * rows.given_weights
    return np.asarray(counts / counts.sum())


def _median_time(rows: Rows, shares: Floats) -> float | None:
    """By which half of the rows had an event or were censored."""
    if rows.exit is None:
        return None
    order = np.argsort(rows.exit)
    return float(rows.exit[order[np.searchsorted(np.cumsum(shares[order]), 0.5 - 1e-9)]])


class _Average:
    """Over the fitted rows. Without them, any one row will do for a simple change in η."""

    def __init__(self, fit: FitRecord, change: Change, rows: Rows | None) -> None:
        self.fit, self.change, self.rows = fit, change, rows
        encoding = fit.data.encoding
        X, offset, self.shares = np.zeros((1, len(encoding.labels))), np.zeros(1), np.ones(1)
        if rows is not None:
            self.shares = row_shares(fit, rows)
            X, offset = np.reshape(self.shares @ rows.X, (1, -1)), self.shares[None] @ rows.offset
        levels = np.full((1, len(encoding.by_level)), -1) if encoding.by_level else None
        source = Source(Table(pd.DataFrame(index=range(1))))
        self.centre = Rows.of(X, source.frame.index, offset=offset, levels=levels, source=source)
        self.time = None if rows is None else _median_time(rows, self.shares)
        if rows is not None:
            self._prepare_draws(rows)

    def row(self, scenario: Scenario) -> Rows:
        X = scenario.X if len(scenario.X) == 1 else self.shares @ scenario.X
        return self._changed(self.centre, X, scenario.level)

    def draws(self, scenario: Scenario, noise: float = 0) -> Floats | None:
        """Of the average outcome. `noise` is a variance in η that all the rows share."""
        if self.rows is None:
            return None
        fit, X = self.fit, scenario.X
        if len(X) > 1:  # The sample gets the means that all the rows have.
            X = X[self.places] + self.shares @ X - self.weights @ X[self.places]
        changed = held(fit, fit.predictive, self._changed(self.sample, X, scenario.level)).rows
        shared = np.sqrt(noise * fit.posterior.noise) * self.shared_noise
        step = max(_ROWS_AT_ONCE // len(shared), 1)
        parts = (slice(start, start + step) for start in range(0, len(changed), step))
        return np.asarray(sum(self._sum_over(changed, some, shared) for some in parts))

    def _sum_over(self, changed: Rows, some: slice, shared: Floats) -> Floats:
        predictive, rows = self.fit.predictive, self.fit.centred(changed[some])
        noises = (self.own_noise[:, some] + shared).reshape(-1, _DRAWS)
        if self.time is None:
            means = predictive.means_under(rows, self.w, noises)
        else:
            means = predictive.survival_under(rows, self.w, noises, self.time)
        return np.asarray(np.einsum("i,i...->...", self.weights[some], means))

    def _prepare_draws(self, rows: Rows) -> None:
        """Of many rows, a sample that is spread evenly over their η stands for all."""
        posterior, rng = self.fit.posterior, np.random.default_rng(0)
        scenarios = len(self.change.factor.levels or ()) if self.change.factor else 2
        classes = len(self.fit.data.outcome.levels or ()) if self.fit.predictive.has_classes else 1
        most = np.clip(
            min(
                _CELLS // len(posterior.centre) // classes, _MEANS // (scenarios * classes * _DRAWS)
            ),
            *_ROWS,
        )
        order = np.argsort(rows.X @ slopes_of(self.fit)[:, -1] + rows.offset, kind="stable")
        kept, self.weights = thin(self.shares[order], int(most))
        self.places = order[kept]
        sample = rows[self.places]
        self.sample = replace(sample, X=dense(sample.X), trials=np.ones(len(sample)), doubt=0.0)
        if self.fit.predictive.is_linear:  # The average row then has the average outcome.
            self.places, self.weights, self.sample = order[:1], np.ones(1), self.centre
        self.w = posterior.draw(_DRAWS, rng)
        centred = self.fit.centred(self.sample)
        # A row may have an η for each class, and its doubts are those of a difference of two.
        etas = len(centred) // len(self.sample)
        normals = rng.standard_normal((etas, _DRAWS)) / np.sqrt(min(etas, 2))
        self.shared_noise = normals[:, None]
        sd = np.reshape(np.sqrt(centred.doubt * posterior.noise / min(etas, 2)), (-1, 1))
        own = sd * rng.standard_normal((len(sd), _DRAWS))
        if centred.class_blur is not None:
            blur = centred.class_blur.reshape(etas, -1, etas) * np.sqrt(posterior.noise)
            normals = rng.standard_normal((len(self.sample), etas, _DRAWS))
            own = own + np.concatenate(np.einsum("kil,ild->kid", blur, normals))
        self.own_noise = np.broadcast_to(own, (len(centred), _DRAWS)).reshape(etas, -1, _DRAWS)

    def _changed(self, rows: Rows, values: Floats, level: int | None) -> Rows:
        X, levels = rows.X.copy(), rows.levels
        X[:, self.change.columns] = values
        if levels is not None and level is not None:
            levels = levels.copy()
            levels[:, self.change.place] = level
        return replace(rows, X=X, levels=levels)
