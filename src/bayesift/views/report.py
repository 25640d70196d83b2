"""A selection as one HTML page that needs nothing else, for a reader who is no statistician."""

import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator
from importlib.resources import files
from io import BytesIO
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesift import __version__
from bayesift.errors import BayesiftError, count, require
from bayesift.families import CountFamily
from bayesift.files import FilePath, replacing
from bayesift.priors import spelled
from bayesift.views import html
from bayesift.views import summary as account
from bayesift.views.summary import names, number, percent, printable, verdict

if TYPE_CHECKING:
    from bayesift.posterior.selection import Selection

_MOST_ROWS = 40
_MOST_SENTENCES = 12
_WIDTH = 5.4  # inches: narrow enough that the labels can be read on a phone
# The browser sets the text, so it can be in any script. The salt makes the file repeatable.
_STYLE = ["default", {"svg.fonttype": "none", "svg.hashsalt": "bayesift"}]


def write_report(fit: "Selection", path: FilePath) -> None:
    jinja2 = require("jinja2", "plot", "The report")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"text": printable, "table": html.table, "baseline": account.baseline}
    template = environment.from_string(
        files(__package__).joinpath("report.html").read_text("utf-8")
    )
    with replacing(path) as scratch:
        summary = account.of_selection(fit, _MOST_ROWS)
        page = template.render(
            fit=fit,
            account=summary,
            findings=account.findings(fit),
            effects=list(_effects(fit)),
            certainty=list(_certainty(fit)),
            pictures=_pictures(fit),
            candidates=count(len(fit._study.layout), "candidate term"),
            rows=count(fit.n_rows, "row"),
            settings=_settings(fit),
            call=fit._call,
        )
        scratch.write_text(page, "utf-8", errors="backslashreplace")


def _kept(fit: "Selection") -> "pd.Series[float]":
    kept = [name for name in fit.selected() if name not in fit._study.layout.always]
    return fit.inclusion.loc[kept].sort_values(ascending=False, kind="stable")


def _effects(fit: "Selection") -> Iterator[tuple[str, str]]:
    """A sentence on each term that is kept. A size is given only where one number tells it."""
    family, encoding = fit.family, fit._study.encoding
    table = fit.summary(conditional=True, exponentiate=isinstance(family, CountFamily))
    terms = {term.name: term for term in encoding.terms if term.name not in fit._unused_terms}
    for name, inclusion in _kept(fit).head(_MOST_SENTENCES).items():
        words, term = f"{_matters(inclusion)} ({percent(inclusion)}).", terms.get(str(name))
        if term is not None and len(term.parts) == len(term.labels) == 1:
            [part], [label] = term.parts, term.labels
            others = encoding.columns(fit._unused_terms | {term.name})
            mean, sd, lower, upper = table.loc[
                [label], ["mean", "sd", "lower", "upper"]
            ].to_numpy()[0]
            alone = {*part.expression.columns}.isdisjoint(others)
            if alone and pd.notna(mean) and part.coding in ("treatment", "centred"):
                step = (
                    f"{part.levels[1]} rather than {part.levels[0]}"
                    if part.levels
                    else "one unit more"
                )
                if isinstance(family, CountFamily):
                    change = f"{number(mean, sd)} times the {account.baseline(family)}"
                else:
                    change = (
                        f"a change in {fit.outcome} of {'+' if mean > 0 else ''}{number(mean, sd)}"
                    )
                ends = f"{number(lower, sd)} to {number(upper, sd)}"
                words += f" If it does, {step} goes with {change} (95% interval {ends})."
        yield str(name), words


def _matters(inclusion: float) -> str:
    return f"{verdict(inclusion)} matters" if inclusion >= 0.75 else "may or may not matter"


def _certainty(fit: "Selection") -> Iterator[str]:
    kept, inclusion = _kept(fit), fit.inclusion
    if len(kept):
        yield (
            f"Of the {count(len(kept), 'term')} worth keeping, expect about "
            f"{(1 - kept).sum():.1f} to be there by chance or in another's place."
        )
    rest = inclusion.drop([*kept.index, *fit._study.layout.always])
    if len(open_ := rest[rest >= 0.25].sort_values(ascending=False, kind="stable")):
        yield f"Not kept, but not ruled out either: {names(map(str, open_.index), 10)}."
    best = fit.top_models(1)["probability"].iloc[0]
    yield (
        f"The likeliest single combination of terms has a probability of {percent(best)}. The "
        "results average over all combinations, each counted by how well the data support it."
    )
    error = f"{100 * fit.inclusion_error.max():.2g} percentage points"
    if fit.method == "exact":
        yield "Every combination was weighed, so the probabilities have no sampling error."
    elif fit.converged:
        yield f"The combinations were sampled, which leaves a standard error of at most {error}."
    else:
        yield f"The sampling was cut short. Its standard error is up to {error}, and may be more."


def _settings(fit: "Selection") -> dict[str, str]:
    return {
        "Kind of outcome": spelled(fit.family),
        "Prior on the effects": spelled(fit.prior),
        "Prior on which terms are in": spelled(fit.model_prior),
        "Search": "exact" if fit.method == "exact" else f"sampled, with seed {fit._options.seed}",
        "Software": f"bayesift {__version__}",
    }


def _pictures(fit: "Selection") -> dict[str, str]:
    """By name, each as a data URI. One that this fit cannot have is left out."""
    plots, pictures = fit.plot, {}
    from matplotlib import style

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
