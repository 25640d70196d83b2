"""Put a treatment's effect, and what it assumes, at the head of a summary."""

from dataclasses import replace

from bayesift.fitting.records import FitRecord
from bayesift.posterior.effects import tails
from bayesift.summaries.effect import confounder_table, effect, log_base
from bayesift.views.answers import answer_table
from bayesift.views.summary import Summary, number, subject

_MOST_SENTENCES = 12
ASSUMES = (
    "That is an average over these rows. It is a cause's effect only if the terms hold all that "
    "sways both the treatment and the outcome, and nothing that the treatment itself changed."
)


def led_by_treatment(summary: Summary, fit: FitRecord) -> Summary:
    if fit.treatment is None:
        return summary
    return replace(
        summary,
        title=f"What does {fit.treatment.name} do to {subject(fit)}?",
        lead=[*effect_sentences(fit), ASSUMES, "", *summary.lead],
        tables=[answer_table("confounders", confounder_table(fit)), *summary.tables],
    )


def effect_sentences(fit: FitRecord) -> list[str]:
    """One for each row of the treatment's effect."""
    ratio = log_base(fit) is not None
    table = effect(fit, None, ratio, tails(0.95))
    unlogged = fit.data.outcome.name.partition("(")[2].removesuffix(")")
    outcome = subject(fit) + " per trial" * fit.data.outcome.has("trials")
    reference, sentences = table.attrs["reference"], []
    for label, mean, sd, lower, upper in table[:_MOST_SENTENCES].itertuples():
        value = " = 1" if reference == f"{label} = 0" else ""
        change = f"{label}{value}, against {reference}," if reference else f"One more of {label}"
        size, low, high = (number(value, sd) for value in (mean, lower, upper))
        what = f"multiplies {unlogged} by {size}" if ratio else f"changes {outcome} by {size}"
        sentences.append(f"{change} {what} (95% from {low} to {high}).")
    if len(table) > _MOST_SENTENCES:
        sentences.append(f"effect() has the other {len(table) - _MOST_SENTENCES:,}.")
    return sentences
