"""A selection as one HTML page that needs nothing else, for a reader who is no statistician."""

import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.resources import files
from io import BytesIO
from typing import Any

import pandas as pd

from bayesift import __version__
from bayesift.errors import BayesiftError, count, require
from bayesift.files import FilePath, replacing
from bayesift.fitting.records import SelectionRecord
from bayesift.priors import spelled
from bayesift.summaries.fitted import own_scores
from bayesift.summaries.importance import importance
from bayesift.summaries.terms import top_models
from bayesift.views import html, summary, treatment
from bayesift.views.assumptions import Status, assumptions
from bayesift.views.effects import clearest, effects_of, selection_table
from bayesift.views.findings import Findings, has_background
from bayesift.views.sizes import UNKNOWN, Sizes
from bayesift.views.wording import percent, printable

_MOST_ROWS = 40
_MOST_SENTENCES = 8
_MOST_CURVES = 4
_PICTURES = ("importance", "inclusion", "models", "size", "convergence", "calibration", "residuals")
_STANDINGS = {
    "leans yes": "is more likely to matter than not",
    "or a stand-in": "or one of its stand-ins matters",
    "for its interaction": "is kept for its interaction",
}
_SCORES = {
    "r2": "accounts for {} of the variation",
    "auc": "ranks a row with the event above one without it {} of the time (chance is 50%)",
    "concordance": "tells which of two rows has the event first {} of the time (chance is 50%)",
    "accuracy": "names the right class {} of the time",
}
_WIDTH = 5.4  # inches: narrow enough that the labels can be read on a phone
# The browser sets the text, so it can be in any script. The salt makes the file repeatable.
_STYLE = ["default", {"svg.fonttype": "none", "svg.hashsalt": "bayesift"}]


def write_report(fit: SelectionRecord, path: FilePath) -> None:
    require("matplotlib", "plot", "The report")
    jinja2 = require("jinja2", "plot", "The report")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"text": printable, "table": html.table}
    template = environment.from_string(
        files(__package__).joinpath("report.html").read_text("utf-8")
    )
    with replacing(path) as scratch:
        found, assumed = Findings(fit, _shares(fit)), assumptions(fit)
        page = template.render(
            title=summary.question(fit),
            converged=fit.result.converged,
            treatment=fit.treatment and treatment.effect_sentences(fit),
            adjustment=fit.treatment and treatment.adjustment(fit),
            assumes=treatment.ASSUMES,
            confounders=treatment.tables(fit),
            findings=found.sentences(),
            effects=list(_effects(found)),
            trust=[] if fit.treatment else [*_accuracy(fit), *found.doubts()],
            flagged=[line for line in assumed if line.status in (Status.FAILED, Status.ALLOWED)],
            certainty=list(_certainty(fit)),
            background=has_background(fit),
            notes=fit.notes,
            legend=fit.family.legend(fit.data.outcome),
            assumptions=assumed,
            terms=selection_table(found, _MOST_ROWS),
            levels=summary.level_table(fit, summary.unlikely_terms(fit)),
            models=summary.model_table(fit),
            pictures=_pictures(found),
            candidates=count(len(fit.data.layout.reported), "term"),
            rows=count(fit.data.n_rows, "row"),
            settings=_settings(fit),
            call=fit.call,
        )
        scratch.write_text(page, "utf-8", errors="backslashreplace")


def _effects(found: Findings) -> Iterator[tuple[str, str]]:
    """A sentence on each of the leading terms. Beside a treatment they would distract from it."""
    fit, sizes = found.fit, Sizes(found.fit)
    shown = found.kept[:_MOST_SENTENCES] if fit.treatment else found.leading[:_MOST_SENTENCES]
    effects = effects_of(found, shown)
    for name in shown:
        probability, verdict = found.standing(name)
        words = f"{_STANDINGS.get(verdict, f'{verdict} matters')} ({probability})"
        words = words if probability else "is in every model"
        if name in effects:
            joint = ". If it does, " if found.inclusion[name] < 0.99 else ": "
            yield name, words + joint + _size(sizes, effects[name])
        else:
            yield name, f"{words}.{_levels(fit, name)}"


def _size(sizes: Sizes, rows: pd.DataFrame) -> str:
    [row] = clearest(rows, 1).to_dict("records")
    if row["is_crossed"]:
        return "the effect of each of its parts depends on the other."
    where = row["where"] and f", where {row['where']},"
    classes = sizes.fit.data.encoding.classes
    odds = f" of {row['outcome']} against {classes.labels[0]}" if classes else ""
    size = sizes.phrase(row["mean"], row["sd"]) + odds
    if sizes.estimate(row["mean"], row["sd"]) == UNKNOWN:
        size = f"a change in {sizes.moved}{odds} whose size the data cannot tell"
    interval = sizes.interval(row["lower"], row["upper"], row["sd"])
    others = f" That is the clearest of {len(rows):,} comparisons." * (len(rows) > 1)
    return f"{row['words']}{where} goes with {size} (95% interval {interval}).{others}"


def _levels(fit: SelectionRecord, name: str) -> str:
    rows = (row for row in summary.level_table(fit).rows if row[0] == name)
    return "".join(
        f" Against the average level, the {Sizes(fit).name} runs from {low} in {lowest} to {high} "
        f"in {highest}."
        for _, _, low, lowest, high, highest in rows
    )


def _accuracy(fit: SelectionRecord) -> Iterator[str]:
    """A background fits its own rows far better than new ones, and has an R² of its own."""
    if len(fit.data.layout) > fit.data.n_rows:
        yield (
            "With more terms than rows, a weak effect cannot be told from noise, so terms may be "
            "missed and intervals too narrow."
        )
    if has_background(fit):
        return
    try:
        scores = own_scores(fit)
    except BayesiftError:
        return
    for score, words in _SCORES.items():
        if scores.get(score, -1) >= 0:
            claim = words.format(percent(scores[score]))
            yield f"In these rows the fit {claim}. Expect less in new ones."


def _shares(fit: SelectionRecord) -> "pd.Series[float] | None":
    try:
        return importance(fit)
    except BayesiftError:
        return None


def _certainty(fit: SelectionRecord) -> Iterator[str]:
    best = top_models(fit, 1)["probability"].iloc[0]
    yield (
        f"The likeliest single combination of terms has a probability of {percent(best)}. The "
        "results average over all combinations, each counted by how well the data support it."
    )
    error = f"{100 * fit.result.error.max(initial=0):.2g} percentage points"
    if fit.result.method == "exact":
        yield "Every combination was weighed, so the probabilities have no sampling error."
    elif fit.result.converged:
        yield f"The combinations were sampled, which leaves a standard error of at most {error}."
    else:
        yield f"The sampling was cut short. Its standard error is up to {error}, and may be more."


def _settings(fit: SelectionRecord) -> dict[str, str]:
    return {
        "Kind of outcome": spelled(fit.fitted_family),
        "Errors": fit.data.errors,
        "Prior on the effects": spelled(fit.priors.prior),
        "Prior on which terms are in": spelled(fit.priors.model_prior),
        "Search": "exact"
        if fit.result.method == "exact"
        else f"sampled, with seed {fit.options.seed}",
        "Software": f"bayesift {__version__}",
    }


def _pictures(found: Findings) -> dict[str, str]:
    """By name, each as a data URI. One that this fit cannot have is left out."""
    from matplotlib import style

    from bayesift.views.plots import SelectionPlots

    fit, plots, pictures = found.fit, SelectionPlots(found.fit), {}
    drawings: dict[str, Callable[..., Any]] = {name: getattr(plots, name) for name in _PICTURES}
    drawings["coefficients"] = partial(plots.coefficients, conditional=not has_background(fit))
    for number, column in enumerate(_curves(found)):
        drawings[f"effect-{number}"] = partial(plots.effect, column)
    if has_background(fit):  # Its own rows would show a near-perfect fit.
        del drawings["calibration"]
    with style.context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        for name, draw in drawings.items():
            with suppress(BayesiftError):
                pictures[name] = _as_uri(draw)
    return pictures


def _curves(found: Findings) -> list[str]:
    """The columns of the leading terms whose effect is not a straight line."""
    terms = (t for name in found.leading[:_MOST_ROWS] for t in found.steps.terms_in(name))
    return list(dict.fromkeys(filter(None, map(found.steps.curve_of, terms))))[:_MOST_CURVES]


def _as_uri(draw: Callable[..., Any]) -> str:
    from matplotlib.figure import Figure

    from bayesift.views.plots.canvas import height_for

    figure, file = Figure((_WIDTH, 3.4), layout="constrained"), BytesIO()
    ax = draw(ax=figure.add_subplot())
    if ax.yaxis_inverted():  # a list of names
        figure.set_figheight(height_for(len(ax.get_yticks())))
    figure.savefig(file, format="svg", dpi=150, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(file.getvalue()).decode()}"
