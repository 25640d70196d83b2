"""A selection as one HTML page that needs nothing else, for a reader who is no statistician."""

import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator
from importlib.resources import files
from io import BytesIO
from typing import Any

import pandas as pd

from bayesift import __version__
from bayesift.design.encoding import Term
from bayesift.errors import BayesiftError, count, require
from bayesift.files import FilePath, replacing
from bayesift.fitting.records import SelectionRecord
from bayesift.priors import spelled
from bayesift.summaries.coefficients import coefficient_table
from bayesift.summaries.terms import selected, top_models
from bayesift.views import html, summary
from bayesift.views.assumptions import assumptions
from bayesift.views.summary import names, number, percent, printable, verdict

_MOST_ROWS = 40
_MOST_SENTENCES = 12
_WIDTH = 5.4  # inches: narrow enough that the labels can be read on a phone
# The browser sets the text, so it can be in any script. The salt makes the file repeatable.
_STYLE = ["default", {"svg.fonttype": "none", "svg.hashsalt": "bayesift"}]


def write_report(fit: SelectionRecord, path: FilePath) -> None:
    require("matplotlib", "plot", "The report")
    jinja2 = require("jinja2", "plot", "The report")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"text": printable, "table": html.table, "baseline": summary.baseline}
    template = environment.from_string(
        files(__package__).joinpath("report.html").read_text("utf-8")
    )
    with replacing(path) as scratch:
        page = template.render(
            converged=fit.result.converged,
            ratio=fit.family.ratio,
            scale=summary.scale(fit),
            summary=summary.of_selection(fit, _MOST_ROWS),
            findings=summary.findings(fit),
            effects=list(_effects(fit)),
            certainty=list(_certainty(fit)),
            assumptions=assumptions(fit),
            pictures=_pictures(fit),
            candidates=count(len(fit.data.layout), "candidate term"),
            rows=count(fit.data.n_rows, "row"),
            settings=_settings(fit),
            call=fit.call,
        )
        scratch.write_text(page, "utf-8", errors="backslashreplace")


def _inclusion(fit: SelectionRecord) -> "pd.Series[float]":
    return pd.Series(fit.result.inclusion, fit.data.layout.names)


def _kept(fit: SelectionRecord) -> "pd.Series[float]":
    return _inclusion(fit).loc[selected(fit)].sort_values(ascending=False, kind="stable")


def _effects(fit: SelectionRecord) -> Iterator[tuple[str, str]]:
    """A sentence on each term that is kept. A size is given only where one number tells it."""
    ratio = fit.family.ratio
    table = coefficient_table(fit, conditional=True, exponentiate=ratio is not None)
    table = table[["mean", "sd", "lower", "upper"]]
    terms = {term.name: term for term in fit.coefficients.terms}
    for name, inclusion in _kept(fit).head(_MOST_SENTENCES).items():
        words, term = f"{_matters(inclusion)} ({percent(inclusion)}).", terms.get(str(name))
        if term and (step := _step(fit, term)) and pd.notna(table["mean"][term.labels[0]]):
            mean, sd, lower, upper = table.loc[term.labels].to_numpy()[0]
            show = summary.ratio_number if ratio else number
            if ratio:
                change = f"{show(mean, sd)} times the {summary.baseline(ratio)}"
            else:
                sign = "+" if mean > 0 else ""
                change = f"a change in {summary.scale(fit)} of {sign}{number(mean, sd)}"
            ends = f"{show(lower, sd)} to {show(upper, sd)}"
            words += f" If it does, {step} goes with {change} (95% interval {ends})."
        yield str(name), words


def _step(fit: SelectionRecord, term: Term) -> str | None:
    """What the term's one coefficient is the effect of, if no other term moves with it."""
    if not len(term.variables) == len(term.labels) == 1:
        return None
    [part], others = term.variables, fit.data.encoding.columns(fit.unused_terms | {term.name})
    if part.coding not in ("treatment", "centred") or {*part.expression.columns} & {*others}:
        return None
    return f"{part.levels[1]} rather than {part.levels[0]}" if part.levels else "one unit more"


def _matters(inclusion: float) -> str:
    return f"{verdict(inclusion)} matters" if inclusion >= 0.75 else "may or may not matter"


def _certainty(fit: SelectionRecord) -> Iterator[str]:
    kept = _kept(fit)
    if len(kept):
        yield (
            f"Of the {count(len(kept), 'term')} worth keeping, expect about "
            f"{(1 - kept).sum():.1f} to be there by chance or in another's place."
        )
    rest = _inclusion(fit).drop(kept.index)
    if len(open_ := rest[rest >= 0.25].sort_values(ascending=False, kind="stable")):
        yield f"Not kept, but not ruled out either: {names(map(str, open_.index), 10)}."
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


def _pictures(fit: SelectionRecord) -> dict[str, str]:
    """By name, each as a data URI. One that this fit cannot have is left out."""
    from matplotlib import style

    from bayesift.views.plots import SelectionPlots

    plots, pictures = SelectionPlots(fit), {}
    with style.context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        for name in "inclusion", "coefficients", "models", "size", "convergence", "residuals":
            try:
                pictures[name] = _as_uri(getattr(plots, name))
            except BayesiftError:
                continue
    return pictures


def _as_uri(draw: Callable[..., Any]) -> str:
    from matplotlib.figure import Figure

    from bayesift.views.plots.canvas import height_for

    figure, file = Figure((_WIDTH, 3.4), layout="constrained"), BytesIO()
    ax = draw(ax=figure.add_subplot())
    if ax.yaxis_inverted():  # a list of names
        figure.set_figheight(height_for(len(ax.get_yticks())))
    figure.savefig(file, format="svg", dpi=150, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(file.getvalue()).decode()}"
