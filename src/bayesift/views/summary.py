"""A result in plain words and small tables, for the terminal, the notebook and the report."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayesift.errors import count
from bayesift.fitting.records import FitRecord, RegressionRecord, SelectionRecord
from bayesift.posterior.inference import WeightedDraws
from bayesift.priors import ZeroInflated, name_of
from bayesift.summaries.coefficients import coefficient_table, count_intercepts
from bayesift.summaries.terms import selected, term_table, top_models

MOST_ROWS = 25
_VERDICTS = (
    (0.99, "almost surely"),
    (0.9, "very likely"),
    (0.75, "likely"),
    (0.25, "unclear"),
    (0.1, "unlikely"),
)


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]
    align: str  # "l" or "r" for each column
    footnotes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Summary:
    """All text is plain, and may hold any characters that the user's names do."""

    title: str
    lead: list[str]
    tables: list[TextTable]
    notes: list[str]


def printable(text: object) -> str:
    """Spell out the characters that would move a terminal's cursor or reorder a line."""
    hidden = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
    return re.sub(hidden, lambda match: match[0].encode("unicode_escape").decode(), str(text))


def number(value: float, sd: float = np.inf) -> str:
    """Three significant digits, or as many as it takes to show a difference of one sd."""
    if not np.isfinite(value) or value == 0:
        return "" if np.isnan(value) else f"{value + 0:g}"
    more = np.floor(np.log10(abs(value))) - np.floor(np.log10(sd)) + 2 if 0 < sd < np.inf else 0
    digits = int(np.clip(more, 3, 12))
    if 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}".rstrip(".")


def ratio_number(value: float, sd: float = np.inf) -> str:
    """The digits of an extreme ratio would say nothing."""
    if value > 1e15 or 0 <= value < 1e-15:
        return ">1e15" if value > 1 else "<1e-15"
    return number(value, sd)


def percent(probability: float) -> str:
    """Never 0% or 100% for what is only nearly so."""
    if not 0.001 <= probability <= 0.999:
        return "<0.1%" if probability < 0.5 else ">99.9%"
    return f"{probability:.0%}" if 0.1 <= probability < 0.985 else f"{probability:.1%}"


def verdict(inclusion: float) -> str:
    return next((words for least, words in _VERDICTS if inclusion >= least), "very unlikely")


def names(terms: Iterable[str], most: int = 20, word: str = "and") -> str:
    listed = list(terms)
    if len(listed) > most:
        listed[most:] = [f"{len(listed) - most:,} more"]
    return f" {word} ".join(filter(None, [", ".join(listed[:-1]), *listed[-1:]]))


def subject(fit: FitRecord) -> str:
    return fit.family.subject(fit.data.outcome)


def scale(fit: FitRecord) -> str:
    """What a coefficient moves."""
    name = fit.data.outcome.name
    return name if fit.predictive.is_linear else f"the {fit.family.name} scale of {name}"


def baseline(ratio: str) -> str:
    """What such ratios are ratios of."""
    return ratio.removesuffix(" ratio")


def _has_background(fit: SelectionRecord) -> bool:
    """One that is worth a word."""
    return fit.posterior.background is not None and fit.posterior.background.share >= 0.05


def _on_background(fit: SelectionRecord) -> list[str]:
    if (background := fit.posterior.background) is None or not _has_background(fit):
        return []
    working = "" if fit.predictive.is_linear else f" on {scale(fit)}"
    sentences = [
        f"A background of small effects in all columns gives {percent(background.share)} of the "
        f"fit, whose whole R² is about {background.r2:.2f}{working}. A term's probability is that "
        "of standing out from the background, however well it predicts alone."
    ]
    if carriers := [fit.data.encoding.coefficients[c] for c in background.carriers]:
        sentences.append(f"The background can be summed up by {names(carriers, 8)}.")
    return sentences


def findings(fit: SelectionRecord) -> list[str]:
    """What was found, in sentences."""
    layout = fit.data.layout
    chosen, matter = selected(fit), "stand out" if _has_background(fit) else "matter"
    sentences = [
        f"Worth keeping: {names(chosen)}."
        if chosen
        else f"No term is more likely to {matter} than not."
    ]
    if not chosen and (some := 1 - fit.result.size[0]) > 0.9:
        likeliest = names(
            pd.Series(fit.result.inclusion, layout.names).nlargest(3).index, word="or"
        )
        sentences.append(f"Yet some do ({percent(some)}), most likely {likeliest}.")
    sentences += [
        f"{names((layout.names[t] for t in terms), 6)} stand in for one another: "
        f"{'one' if median == 1 else median} of them will do."
        for terms, median in fit.joint_inclusion.stand_ins()
        if 0 < median < len(terms)
    ][:5]
    sentences += _on_background(fit)
    if layout.always:
        sentences.append(f"In every model: {names(layout.always)}.")
    return sentences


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


def _terms(fit: SelectionRecord, most: int = MOST_ROWS) -> TextTable:
    table = term_table(fit).drop(list(fit.data.layout.always))
    shown = table.sort_values("inclusion", ascending=False, kind="stable")
    least = 0.25 * _has_background(fit)

    def matters(inclusion: float) -> str:
        return verdict(inclusion) if inclusion >= least else "in the background"

    rows = [
        [str(name), percent(after), "█" * round(10 * after), matters(after), percent(before)]
        if before > 0
        else [str(name), "0%", "", "left out", ""]
        for name, before, after in shown[["prior_inclusion", "inclusion"]][:most].itertuples()
    ]
    footnotes = []
    if len(shown) > most:
        highest = percent(shown["inclusion"].iloc[most])
        footnotes.append(f"The other {len(shown) - most:,} are at {highest} or less.")
    header = ["term", "probability", "", "matters?", "before the data"]
    return TextTable("Which terms matter", header, rows, "lrllr", footnotes)


def _effect_table(table: pd.DataFrame, title: str, zero: float = 0) -> TextTable:
    """`zero` is the value of an effect that is absent."""
    rows, marked, show = [], False, ratio_number if zero else number
    for name, mean, sd, lower, upper in table[["mean", "sd", "lower", "upper"]].itertuples():
        ends = [
            f"{zero:g}*" if end == zero else show(end, max(sd, abs(end - mean) / 4))
            for end in (lower, upper)
        ]
        marked |= zero in (lower, upper)
        rows.append([str(name), show(mean, sd), show(sd) if sd else "0", *ends])
    footnotes = []
    if marked:
        footnotes.append(
            "* The interval ends at no effect, which is where the models without the term sit."
        )
    return TextTable(title, ["", "mean", "sd", "95% from", "to"], rows, "lrrrr", footnotes)


def _effects(fit: FitRecord, title: str, most: int) -> TextTable:
    ratio = fit.family.ratio
    table = coefficient_table(fit, exponentiate=ratio is not None).query("inclusion > 0")
    rank = table["inclusion"].rank(ascending=False, method="first")
    shown = table[(rank <= most + count_intercepts(fit)) & (table["inclusion"] >= 0.001)]
    if ratio is None:
        effects = _effect_table(shown, f"Coefficients{title}")
    else:
        effects = _effect_table(shown, f"{ratio.capitalize()}s{title}", zero=1)
    if hidden := len(table) - len(shown):
        effects.footnotes.append(f"Not shown: {count(hidden, 'less likely coefficient')}.")
    if ratio and (meaning := fit.family.legend(fit.data.outcome, fit.data.encoding.intercept)):
        effects.footnotes.append(meaning)
    return effects


def _levels(fit: FitRecord, unlikely: Collection[str] = ()) -> list[TextTable]:
    """How far apart the levels lie, for the factors that have no coefficients."""
    rows, ratio = [], fit.family.ratio
    for j, (name, factor) in enumerate(fit.data.encoding.by_level.items()):
        if factor.coding == "absorbed" or name in unlikely or not fit.levels.effects.variances[j]:
            continue
        means, labels = fit.levels.means(j), factor.levels or ()
        row = [name, f"{len(labels):,}"]
        for end in means.argmin(), means.argmax():
            row += [number(np.exp(means[end]) if ratio else means[end]), labels[end]]
        rows.append(row)
    title = f"{ratio.capitalize() if ratio else 'Effect'}s of the levels, against the average one"
    header = ["term", "levels", "lowest", "", "highest", ""]
    return [TextTable(title, header, rows, "lrrlrl")] if rows else []


def _models(fit: SelectionRecord, most: int = 5) -> TextTable:
    rows, top = [], top_models(fit, most)
    for terms, probability, r2 in zip(top["terms"], top["probability"], top["r2"], strict=True):
        listed = [*terms[:30], "..."] if len(terms) > 30 else terms
        rows.append([percent(probability), f"{r2:.3f}", ", ".join(listed) or "(no terms)"])
    footnotes = ["R² is that of the terms alone, without the background."] * _has_background(fit)
    return TextTable("Likeliest models", ["probability", "R²", "terms"], rows, "rrl", footnotes)


def of_selection(fit: SelectionRecord, most: int = MOST_ROWS) -> Summary:
    unlikely = {fit.data.layout.names[t] for t in np.flatnonzero(fit.result.inclusion < 0.25)}
    tables = [
        _terms(fit, most),
        _effects(fit, ", averaged over all models", most),
        _models(fit),
        *_levels(fit, unlikely),
    ]
    return Summary(
        f"What predicts {subject(fit)}?", [method(fit), *findings(fit)], tables, list(fit.notes)
    )


def of_regression(fit: RegressionRecord) -> Summary:
    lead = [f"{count(fit.data.n_rows, 'row')}. {_family(fit)}, prior {name_of(fit.prior)}."]
    facts = [f"R² is {fit.r2:.4g}."] if np.isfinite(fit.r2) else []
    if (noise := fit.family.noise_variance(fit.posterior)) is not None:
        facts.append(f"The noise sd is about {number(np.sqrt(noise.median()))}.")
    if fit.log_marginals is not None:
        facts.append(f"The log Bayes factor against the base model is {fit.log_bayes_factor:.4g}.")
    return Summary(
        f"Regression for {subject(fit)}",
        [*lead, " ".join(facts)],
        [_effects(fit, "", len(fit.posterior.used)), *_levels(fit)],
        list(fit.notes),
    )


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
    return Summary("Posterior", lead, [terms, _effect_table(table, "Parameters")], list(fit.notes))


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
