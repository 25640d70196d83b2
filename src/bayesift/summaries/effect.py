"""What changing one column does to the outcome, averaged over the fitted rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.design.rows import Rows
from bayesift.design.scenarios import Change, Scenario
from bayesift.design.source import Source, dense
from bayesift.errors import BayesiftError, quietly
from bayesift.fitting.records import FitRecord
from bayesift.io import Table
from bayesift.posterior.comparison import Comparison
from bayesift.posterior.effects import exponentiated
from bayesift.posterior.mixture import thin
from bayesift.summaries.importance import slopes_of
from bayesift.summaries.undetermined import doubt_of_pair

_DRAWS = 4000
_ROWS = 32, 2048  # the least and the most on which the outcome's mean is drawn
_CELLS = 2**23  # of those rows' columns
_MEANS = 2**26  # over all rows, draws and scenarios
_LONG = 100  # steps
_LOG_BASES = {"log": np.e, "log2": 2, "log10": 10}
_NEEDS_ROWS = (
    "This effect is an average over the rows, which this fit does not hold. Fit the table itself, "
    "or use contrast. A stored fit keeps the effect of its treatment."
)


def effect(fit: FitRecord, term: str | None, ratio: bool, ends: Floats) -> pd.DataFrame:
    comparison, base = _comparison(fit, term), log_base(fit)
    if ratio and base:
        table = comparison.of_eta(fit.posterior, ends) * np.log(base)
    elif not ratio and fit.predictive.is_linear:
        table = comparison.of_eta(fit.posterior, ends)
    elif comparison.means is None:
        raise BayesiftError(_NEEDS_ROWS)
    elif not ratio:
        table = comparison.of_differences(ends)
    elif (comparison.means > 0).all():
        table = comparison.of_log_ratios(ends)
    else:
        raise BayesiftError(
            f"The average of {fit.data.outcome.name!r} may be 0 or less, so it has no ratio."
        )
    table.index = pd.Index(comparison.labels, name="effect")
    table = exponentiated(table) if ratio else table
    table.attrs["reference"] = comparison.reference
    return table


def confounder_table(fit: FitRecord) -> pd.DataFrame:
    if (treatment := fit.treatment) is None:
        raise BayesiftError("This fit has no treatment. Name one with treatment=.")
    parts = {"treatment": treatment.in_treatment, "outcome": treatment.in_outcome}
    return pd.DataFrame(parts | {"kept": treatment.is_kept}, pd.Index(treatment.terms, name="term"))


def log_base(fit: FitRecord) -> float | None:
    """That of an outcome such as log(y), whose ratios are those of y's geometric means."""
    trees = [expression.tree for expression in fit.data.outcome.sources.get("y", ())]
    if not fit.predictive.is_linear or len(trees) != 1 or (tree := trees[0]) is None:
        return None
    is_plain_call = tree.kind == "call" and len(tree.children) == 1
    return _LOG_BASES.get(tree.value.removeprefix("np.")) if is_plain_call else None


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
        raise BayesiftError(
            f"{change.name!r} is in no model of this fit, so it has no effect to give. If it is "
            "constant, or follows from terms that are always in, the data cannot tell its effect."
        )
    return change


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
        doubt = fit.doubt_between(after, before)
        noise = max(doubt.trace() - 2 * doubt[0, 1], 0) + unseen
        labels.append(scenario.label)
        parts.append((a.X[0] - b.X[0], a.offset[0] - b.offset[0], noise))
        means.append(average.draws(scenario, noise))
    x, shift, noises = map(np.array, zip(*parts, strict=True))
    drawn = None if fit.recipe is None else np.array(means)
    return Comparison(tuple(labels), reference.label, step, x, shift, noises, drawn)


def _undetermined(fit: FitRecord, after: Rows, before: Rows) -> float:
    """The variance that the data leave open. It earns a warning however short the step."""
    doubt_of_pair(fit, replace(after, X=before.X + _LONG * (after.X - before.X)), before, True)
    with quietly():
        return float(doubt_of_pair(fit, after, before, True)[0, 0])


def row_shares(fit: FitRecord, rows: Rows) -> Floats:
    """How much of the population each row stands for. Precisions say nothing about that."""
    is_counted = fit.data.outcome.weight_type != "precision"
    counts = rows.trials * (rows.given_weights if is_counted else 1)
    return np.asarray(counts / counts.sum())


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
        rows = fit.centred(self._changed(self.sample, X, scenario.level))
        eta = rows.X @ self.w.T + self.own_noise + rows.offset[:, None]
        eta += np.sqrt(noise * fit.posterior.noise) * self.shared_noise
        return np.tensordot(self.weights, fit.predictive.mean_given(eta, rows), 1)

    def _prepare_draws(self, rows: Rows) -> None:
        """Of many rows, a sample that is spread evenly over their η stands for all."""
        posterior, rng = self.fit.posterior, np.random.default_rng(0)
        scenarios = len(self.change.factor.levels or ()) if self.change.factor else 2
        most = np.clip(min(_CELLS // (1 + rows.X.shape[1]), _MEANS // (scenarios * _DRAWS)), *_ROWS)
        order = np.argsort(rows.X @ slopes_of(self.fit) + rows.offset, kind="stable")
        kept, self.weights = thin(self.shares[order], int(most))
        self.places = order[kept]
        sample = rows[self.places]
        self.sample = replace(sample, X=dense(sample.X), trials=np.ones(len(sample)), doubt=0.0)
        if self.fit.predictive.is_linear:  # The average row then has the average outcome.
            self.places, self.weights, self.sample = order[:1], np.ones(1), self.centre
        self.w = posterior.draw(_DRAWS, rng)
        self.shared_noise = rng.standard_normal(_DRAWS)
        sd = np.reshape(np.sqrt(self.fit.centred(self.sample).doubt * posterior.noise), (-1, 1))
        self.own_noise = sd * rng.standard_normal((len(sd), _DRAWS))

    def _changed(self, rows: Rows, values: Floats, level: int | None) -> Rows:
        X, levels = rows.X.copy(), rows.levels
        X[:, self.change.columns] = values
        if levels is not None and level is not None:
            levels = levels.copy()
            levels[:, self.change.place] = level
        return replace(rows, X=X, levels=levels)
