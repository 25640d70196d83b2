"""A result in plain words and small tables, for the terminal, the notebook and the report."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from bayesift.errors import count
from bayesift.fitting.records import FitRecord, RegressionRecord, SelectionRecord
from bayesift.posterior.inference import WeightedDraws
from bayesift.priors import ZeroInflated, name_of
from bayesift.summaries.coefficients import coefficient_table
from bayesift.summaries.terms import top_models
from bayesift.views import treatment
from bayesift.views.assumptions import Status, assumptions
from bayesift.views.effects import regression_table, selection_table
from bayesift.views.findings import Findings, has_background
from bayesift.views.sizes import Sizes
from bayesift.views.tables import MOST_ROWS, Summary, TextTable
from bayesift.views.wording import OPEN, number, percent, scale_of_effects, subject, verdict


def _family(fit: FitRecord) -> str:
    if fit.data.adjustment is None:
        return f"Family {fit.family.name}"
    return f"Family {fit.family.name} with {fit.data.errors} errors"


def method(fit: SelectionRecord) -> str:
    how = "exact, over all models"
    if fit.result.method == "mcmc":
        state = "converged" if fit.result.converged else "NOT CONVERGED"
        how = f"sampled, {state} (largest error {fit.result.error.max():.2g})"
    return (
        f"{count(fit.data.n_rows, 'row')}, {count(len(fit.data.layout), 'candidate term')}; {how}. "
        f"{_family(fit)}, prior {name_of(fit.priors.prior)}, "
        f"model prior {name_of(fit.priors.model_prior)}."
    )


def level_table(fit: FitRecord, unlikely: Collection[str] = ()) -> TextTable:
    """How far apart the levels lie, for the factors that have no coefficients."""
    rows, sizes = [], Sizes(fit)
    for j, (name, factor) in enumerate(fit.data.encoding.by_level.items()):
        if factor.coding == "absorbed" or name in unlikely or not fit.levels.effects.variances[j]:
            continue
        means, labels = fit.levels.means(j), factor.levels or ()
        row = [name, f"{len(labels):,}"]
        if (classes := fit.data.encoding.classes) is not None:
            labels = tuple(f"{level} ({own})" for level in labels for own in classes.labels[1:])
        for end in means.argmin(), means.argmax():
            row += [sizes.one(means[end]), labels[end]]
        rows.append(row)
    title = f"Factors of many levels: the {sizes.name} against the average level"
    return TextTable(title, ["term", "levels", "lowest", "", "highest", ""], rows, "lrrlrl")


def model_table(fit: SelectionRecord, most: int = 5) -> TextTable:
    rows, top = [], top_models(fit, most)
    empty = "(only those in every model)" if fit.data.layout.always else "(no terms)"
    for terms, probability, r2 in zip(top["terms"], top["probability"], top["r2"], strict=True):
        listed = [*terms[:12], f"... ({len(terms)} in all)"] if len(terms) > 15 else terms
        rows.append([percent(probability), f"{r2:.3f}", ", ".join(listed) or empty])
    limits = {
        "is a share of the deviance, often low even for a good fit": not fit.family.adds_noise,
        "counts only what these terms add to those in every model": fit.data.layout.always,
        "leaves out the background": has_background(fit),
    }
    footnotes = [f"R² {words}." for words, holds in limits.items() if holds]
    return TextTable("Likeliest models", ["probability", "R²", "terms"], rows, "rrl", footnotes)


def unlikely_terms(fit: SelectionRecord) -> set[str]:
    return {fit.data.layout.names[t] for t in np.flatnonzero(fit.result.inclusion < OPEN)}


def question(fit: FitRecord) -> str:
    return treatment.question(fit) if fit.treatment else f"What predicts {subject(fit)}?"


def _alarm(fit: FitRecord) -> list[str]:
    failed = sum(line.status is Status.FAILED for line in assumptions(fit))
    return [f"The checks put {count(failed, 'assumption')} in doubt: see the notes."] * bool(failed)


def of_selection(fit: SelectionRecord, most: int = MOST_ROWS) -> Summary:
    found = Findings(fit)
    lead = [*treatment.lead(fit), *found.sentences(), *found.doubts(), *_alarm(fit), method(fit)]
    tables = [
        *treatment.tables(fit),
        selection_table(found, most),
        level_table(fit, unlikely_terms(fit)),
        model_table(fit),
    ]
    return Summary(question(fit), lead, tables, list(fit.notes))


def of_regression(fit: RegressionRecord) -> Summary:
    lead = [f"{count(fit.data.n_rows, 'row')}. {_family(fit)}, prior {name_of(fit.prior)}."]
    facts = [f"R² is {fit.r2:.4g}."] if np.isfinite(fit.r2) else []
    if (noise := fit.family.noise_variance(fit.posterior)) is not None:
        facts.append(f"The noise sd is about {number(np.sqrt(noise.median()))}.")
    if fit.log_marginals is not None:
        facts.append(f"The log Bayes factor against the base model is {fit.log_bayes_factor:.4g}.")
    return Summary(
        treatment.question(fit) if fit.treatment else f"Regression for {subject(fit)}",
        [*treatment.lead(fit), *lead, " ".join(facts)],
        [*treatment.tables(fit), regression_table(fit), level_table(fit), _coefficients(fit)],
        list(fit.notes),
    )


def _coefficients(fit: RegressionRecord) -> TextTable:
    """They are never exponentiated, since an intercept or a tiny unit would give no real ratio."""
    table = coefficient_table(fit).query("inclusion > 0")
    return _parameter_table(table, f"Coefficients, per unit, on {scale_of_effects(fit)}")


def _parameter_table(table: pd.DataFrame, title: str = "Parameters") -> TextTable:
    rows = []
    for name, mean, sd, lower, upper in table[["mean", "sd", "lower", "upper"]].itertuples():
        ends = [
            number(end, max(sd, abs(end - mean) / 4)) if end else "0*" for end in (lower, upper)
        ]
        rows.append([str(name), number(mean, sd), number(sd), *ends])
    spike = "* The interval ends at exactly 0, which has a probability of its own."
    footnotes = [spike] * any("0*" in row[-2:] for row in rows)
    return TextTable(title, ["", "mean", "sd", "95% from", "to"], rows, "lrrrr", footnotes)


def of_inference(fit: WeightedDraws) -> Summary:
    state = "converged" if fit.converged else "NOT CONVERGED"
    lead = [
        f"By {fit.method}, {state}; worth {fit.ess:,.0f} independent draws.",
        f"The log marginal likelihood is {fit.log_marginal_likelihood:.3f} "
        f"± {fit.log_marginal_likelihood_error:.2g}.",
    ]
    table = fit.summary()
    rows = [
        [str(name), percent(value), verdict(value)]
        for name, value in fit.inclusion.items()
        if isinstance(fit.priors[str(name)], ZeroInflated)
    ]
    terms = TextTable(
        "Which parameters are not zero", ["parameter", "probability", "in?"], rows, "lrl"
    )
    return Summary("Posterior", lead, [terms, _parameter_table(table)], list(fit.notes))


def of_screen(table: pd.DataFrame, most: int = MOST_ROWS) -> Summary:
    shown = table.sort_values("log_bayes_factor", ascending=False, kind="stable")
    rows = [
        [str(name), *map(number, values), percent(inclusion)]
        for name, *values, inclusion in shown[:most].itertuples()
    ]
    header = ["term", "R²", "F", "p value", "log Bayes factor", "probability"]
    rest = [f"The other {len(shown) - most:,} are weaker."] if len(shown) > most else []
    lead = [f"{count(table.attrs['n_rows'], 'row')}, {count(len(table), 'term')}."]
    return Summary(
        "Each term alone",
        lead,
        [TextTable("Strongest first", header, rows, "lrrrrr", rest)],
        table.attrs["notes"],
    )
