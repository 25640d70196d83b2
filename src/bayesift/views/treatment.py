"""Put a treatment's effect, and what it assumes, at the head of a summary."""

from dataclasses import replace

from bayesift.fitting.records import FitRecord
from bayesift.posterior.effects import tails
from bayesift.summaries.effect import confounder_table, effect, leading_scales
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
        title=f"What does {fit.treatment.name} do to {_outcome(fit)}?",
        lead=[*effect_sentences(fit), ASSUMES, "", *summary.lead],
        tables=[answer_table("confounders", confounder_table(fit)), *summary.tables],
    )


def effect_sentences(fit: FitRecord) -> list[str]:
    """One for each row of the treatment's effect."""
    sentences = [s for ratio in leading_scales(fit) for s in _sentences(fit, ratio)]
    if (more := len(sentences) - _MOST_SENTENCES) > 0:
        sentences[_MOST_SENTENCES:] = [f"effect() has {more:,} more."]
    return sentences


def _sentences(fit: FitRecord, ratio: bool) -> list[str]:
    table = effect(fit, None, ratio, tails(0.95))
    reference, sentences = table.attrs["reference"], []
    for key, mean, sd, lower, upper in table.itertuples():
        label, within = key if isinstance(key, tuple) else (key, None)
        value = " = 1" if reference == f"{label} = 0" else ""
        change = f"{label}{value}, against {reference}," if reference else f"One more of {label}"
        size, low, high = (number(value, sd) for value in (mean, lower, upper))
        what = f"{'multiplies' if ratio else 'changes'} {_measure(fit, ratio, within)}"
        sentences.append(f"{change} {what} by {size} (95% from {low} to {high}).")
    return sentences


def _outcome(fit: FitRecord) -> str:
    return fit.data.outcome.name if fit.predictive.has_classes else subject(fit)


def _measure(fit: FitRecord, ratio: bool, within: object) -> str:
    """`within` is a class, or the time of a survival."""
    outcome = fit.data.outcome
    if fit.predictive.has_classes:
        return f"the chance that {outcome.name} is {within}"
    if outcome.has("exit"):
        return "the hazard" if ratio else f"the chance of no event up to time {within:,g}"
    if ratio:
        return outcome.name.partition("(")[2].removesuffix(")")
    return subject(fit) + " per trial" * outcome.has("trials")
