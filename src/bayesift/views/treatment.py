"""A treatment's effect, what that assumes, and the terms that may confound it."""

import numpy as np

from bayesift.fitting.records import FitRecord
from bayesift.posterior.effects import tails
from bayesift.summaries.effect import confounder_table, effect, leading_scales
from bayesift.summaries.steps import Steps, plain
from bayesift.views.sizes import Sizes, signed
from bayesift.views.tables import MOST_ROWS, TextTable
from bayesift.views.wording import names, percent, subject

_MOST_SENTENCES = 12
_KEPT_ANYWAY = (
    "A confounder can seem not to predict the outcome, since the treatment takes over its effect. "
    "So a term that may predict the treatment is always adjusted for."
)
ASSUMES = (
    "It is a cause's effect only if the terms hold all that sways both the treatment and the "
    "outcome, and nothing that the treatment itself changed."
)


def question(fit: FitRecord) -> str:
    assert fit.treatment is not None
    sizes, outcome = (
        Sizes(fit),
        fit.data.outcome.name if fit.predictive.has_classes else subject(fit),
    )
    return f"What does {fit.treatment.name} do to {sizes.moved if sizes.is_percent else outcome}?"


def lead(fit: FitRecord) -> list[str]:
    return [*effect_sentences(fit), adjustment(fit), ASSUMES, ""] if fit.treatment else []


def adjustment(fit: FitRecord) -> str:
    table = confounder_table(fit)
    if not (kept := list(table.index[table["kept"]])):
        return "That is an average over these rows. No term was found to predict the treatment."
    return f"That is an average over these rows, adjusted for {names(kept, 10)}."


def tables(fit: FitRecord) -> list[TextTable]:
    if fit.treatment is None:
        return []
    table = confounder_table(fit)
    rows = [
        [str(name), percent(treatment), percent(outcome), "always" if kept else "if it matters"]
        for name, treatment, outcome, kept in table[:MOST_ROWS].itertuples()
    ]
    title = "What may confound it: how likely each term is to predict"
    footnotes = [f"Not shown: {len(table) - MOST_ROWS:,} more."] * (len(table) > MOST_ROWS)
    if (table["kept"] & (table["outcome"] < 0.5)).any():
        footnotes.append(_KEPT_ANYWAY)
    header = ["term", "the treatment", "the outcome", "adjusted for"]
    return [TextTable(title, header, rows, "lrrl", footnotes)]


def effect_sentences(fit: FitRecord) -> list[str]:
    """One for each row of the treatment's effect. A log's difference would repeat its ratio."""
    scales = [True] if Sizes(fit).is_percent else leading_scales(fit)
    sentences = [sentence for ratio in scales for sentence in _sentences(fit, ratio)]
    if (more := len(sentences) - _MOST_SENTENCES) > 0:
        sentences[_MOST_SENTENCES:] = [f"effect() has {more:,} more."]
    return sentences


def _sentences(fit: FitRecord, ratio: bool) -> list[str]:
    table, sizes = effect(fit, None, ratio, tails(0.95)), Sizes(fit)
    reference, sentences = table.attrs["reference"], []
    for key, *values in table.itertuples():
        label, within = key if isinstance(key, tuple) else (key, None)
        value = " = 1" if reference == f"{label} = 0" else ""
        step = 1.0 if reference else Steps(fit).size_of(label)
        change = f"{label}{value}, against {reference}," if reference else _more(label, step)
        mean, sd, lower, upper = values
        if ratio:
            mean, lower, upper = step * np.log([mean, lower, upper]) / fit.ratio_scale
            sd = step * sd / values[0] / fit.ratio_scale
            size, ends = sizes.one(mean, sd), sizes.interval(lower, upper, sd)
            what = f"{'changes' if sizes.is_percent else 'multiplies'} {sizes.moved}"
        else:
            factor, unit = (100 * step, " percentage points") if _is_chance(fit) else (step, "")
            size, low, high = (signed(factor * v, factor * sd) for v in (mean, lower, upper))
            size, ends, what = size + unit, f"{low} to {high}", f"changes {_measure(fit, within)}"
        doubt = ", so it may do nothing" if lower <= 0 <= upper else ""
        sentences.append(f"{change} {what} by {size} (95% interval {ends}{doubt}).")
    return sentences


def _more(name: str, step: float) -> str:
    return f"{'One' if step == 1 else plain(step)} more of {name}"


def _is_chance(fit: FitRecord) -> bool:
    return fit.family.models_events or fit.predictive.has_classes or fit.data.outcome.has("exit")


def _measure(fit: FitRecord, within: object) -> str:
    """`within` is a class, or the time of a survival."""
    outcome = fit.data.outcome
    if fit.predictive.has_classes:
        return f"the chance that {outcome.name} is {within}"
    if outcome.has("exit"):
        return f"the chance of no event up to time {within:,g}"
    return subject(fit) + " per trial" * outcome.has("trials")
