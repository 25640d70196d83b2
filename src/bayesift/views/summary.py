"""A result in plain words and small tables, for the terminal, the notebook and the report."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesift.errors import count
from bayesift.families import CountFamily
from bayesift.priors import ZeroInflated, name_of

if TYPE_CHECKING:
    from bayesift.posterior.fit import Fit
    from bayesift.posterior.inference import Inference
    from bayesift.posterior.regression import Regression
    from bayesift.posterior.selection import Selection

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
    grids: list[TextTable]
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


def subject(fit: "Fit") -> str:
    return fit.outcome if fit.event is None else f"the chance that {fit.outcome} is {fit.event}"


def baseline(family: CountFamily) -> str:
    """What the family's ratios are ratios of."""
    return family.ratio.removesuffix(" ratio")


def findings(fit: "Selection") -> list[str]:
    """What was found, in sentences."""
    layout = fit._study.layout
    chosen = [name for name in fit.selected() if name not in layout.always]
    sentences = [
        f"Worth keeping: {names(chosen)}."
        if chosen
        else "No term is more likely to matter than not."
    ]
    if not chosen and (some := 1 - fit.size_posterior[0]) > 0.9:
        likeliest = names(fit.inclusion.drop(list(layout.always)).nlargest(3).index, word="or")
        sentences.append(f"Yet some do ({percent(some)}), most likely {likeliest}.")
    sentences += [
        f"{names((layout.names[t] for t in terms), 6)} stand in for one another: "
        f"{'one' if median == 1 else median} of them will do."
        for terms, median in fit._company.stand_ins()
        if 0 < median < len(terms)
    ][:5]
    if layout.always:
        sentences.append(f"In every model: {names(layout.always)}.")
    return sentences


def method(fit: "Selection") -> str:
    how = "exact, over all models"
    if fit.method == "mcmc":
        state = "converged" if fit.converged else "NOT CONVERGED"
        how = f"sampled, {state} (largest error {fit.inclusion_error.max():.2g})"
    return (
        f"{count(fit.n_rows, 'row')}, {count(len(fit._study.layout), 'candidate term')}; {how}. "
        f"Family {fit.family.name}, prior {name_of(fit.prior)}, "
        f"model prior {name_of(fit.model_prior)}."
    )


def term_grid(fit: "Selection", most: int = MOST_ROWS) -> TextTable:
    table = fit.term_summary().drop(list(fit._study.layout.always))
    shown = table.sort_values("inclusion", ascending=False, kind="stable")
    rows = [
        [str(name), percent(after), "█" * round(10 * after), verdict(after), percent(before)]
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


def effect_grid(table: pd.DataFrame, title: str, zero: float = 0) -> TextTable:
    """`zero` is the value of an effect that is absent."""
    rows, marked = [], False
    for name, mean, sd, lower, upper in table[["mean", "sd", "lower", "upper"]].itertuples():
        ends = [
            f"{zero:g}*" if end == zero else number(end, max(sd, abs(end - mean) / 4))
            for end in (lower, upper)
        ]
        marked |= zero in (lower, upper)
        rows.append([str(name), number(mean, sd), number(sd), *ends])
    footnotes = [
        "* The interval ends at no effect, which is where the models without the term sit."
    ]
    return TextTable(title, ["", "mean", "sd", "95% from", "to"], rows, "lrrrr", footnotes * marked)


def _effects(fit: Any, title: str, most: int) -> TextTable:
    ratios = isinstance(fit.family, CountFamily)
    table = fit.summary(exponentiate=ratios)
    rest = []
    if "inclusion" in table:
        rank, held = (
            table["inclusion"].rank(ascending=False, method="first"),
            table["inclusion"] > 0,
        )
        table = table[(rank <= most + 1) & (table["inclusion"] >= 0.001)]
        if hidden := int(held.sum()) - len(table):
            rest = [f"Not shown: {count(hidden, 'less likely coefficient')}."]
    if ratios and fit._study.encoding.intercept:
        rest.append(f"The intercept is no ratio: it is the baseline {baseline(fit.family)}.")
    kind = f"{fit.family.ratio.capitalize()}s" if ratios else "Coefficients"
    grid = effect_grid(table, kind + title, float(ratios))
    grid.footnotes.extend(rest)
    return grid


def model_grid(fit: "Selection", most: int = 5) -> TextTable:
    rows = [
        [
            percent(probability),
            f"{r2:.3f}",
            ", ".join(terms[:30]) + ", ..." * (len(terms) > 30) or "(no terms)",
        ]
        for terms, probability, r2 in fit.top_models(most)[
            ["terms", "probability", "r2"]
        ].itertuples(index=False)
    ]
    return TextTable("Likeliest models", ["probability", "R²", "terms"], rows, "rrl")


def of_selection(fit: "Selection", most: int = MOST_ROWS) -> Summary:
    grids = [
        term_grid(fit, most),
        _effects(fit, ", averaged over all models", most),
        model_grid(fit),
    ]
    return Summary(
        f"What predicts {subject(fit)}?", [method(fit), *findings(fit)], grids, fit.notes
    )


def of_regression(fit: "Regression") -> Summary:
    lead = [f"{count(fit.n_rows, 'row')}. Family {fit.family.name}, prior {name_of(fit.prior)}."]
    facts = [f"R² is {fit.r2:.4g}."] if np.isfinite(fit.r2) else []
    if not isinstance(fit.family, CountFamily):
        facts.append(f"The noise sd is about {number(np.sqrt(fit.sigma2.median()))}.")
    if fit._marginals is not None:
        facts.append(f"The log Bayes factor against the base model is {fit.log_bayes_factor:.4g}.")
    return Summary(
        f"Regression for {subject(fit)}",
        [*lead, " ".join(facts)],
        [_effects(fit, "", 0)],
        fit.notes,
    )


def of_inference(fit: "Inference") -> Summary:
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
    terms = [
        TextTable("Which parameters are not zero", ["parameter", "probability", "in?"], rows, "lrl")
    ]
    return Summary(
        "Posterior", lead, [*terms[: len(rows)], effect_grid(table, "Parameters")], list(fit.notes)
    )


def of_screen(table: pd.DataFrame, most: int = MOST_ROWS) -> Summary:
    shown = table.sort_values("log_bayes_factor", ascending=False, kind="stable")
    rows = [
        [str(name), *map(number, values), percent(inclusion)]
        for name, *values, inclusion in shown[:most].itertuples()
    ]
    header = ["term", "R²", "F", "p value", "log Bayes factor", "probability"]
    rest = [f"The other {len(shown) - most:,} are weaker."] * (len(shown) > most)
    lead = [f"{count(table.attrs['n_rows'], 'row')}, {count(len(table), 'term')}."]
    return Summary(
        "Each term alone",
        lead,
        [TextTable("Strongest first", header, rows, "lrrrrr", rest)],
        table.attrs["notes"],
    )
