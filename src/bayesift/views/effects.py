"""The table of what each term does: the step, the effect over it, and how to read that."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from bayesift.errors import count
from bayesift.fitting.records import RegressionRecord
from bayesift.posterior.effects import tails
from bayesift.summaries.steps import Steps, step_table
from bayesift.views.findings import Findings, has_background
from bayesift.views.sizes import EXTREME, Sizes
from bayesift.views.tables import TextTable
from bayesift.views.wording import OPEN, names, percent

_ENDS = tails(0.95)
_MOST_LEVELS = 3  # of one term in a selection
_MOST_IN_BACKGROUND = 5


def effects_of(found: Findings, terms: Iterable[str]) -> dict[str, pd.DataFrame]:
    """By term, its rows of the `step_table`, given that it matters."""
    fit, owners = found.fit, {t.name: name for name in terms for t in found.steps.terms_in(name)}
    steps = found.steps.of_terms(t for name in owners for t in found.steps.terms_in(name))
    table = step_table(fit, steps, _ENDS, conditional=not has_background(fit))
    table = table.dropna(subset="lower")
    return {str(name): rows for name, rows in table.groupby(table["term"].map(owners), sort=False)}


def clearest(rows: pd.DataFrame, most: int) -> pd.DataFrame:
    """Those that lie furthest from no effect, for their sd, in their own order."""
    return rows.loc[(rows["mean"].abs() / rows["sd"]).fillna(0).nlargest(most).index].sort_index()


def selection_table(found: Findings, most: int) -> TextTable:
    fit, sizes = found.fit, Sizes(found.fit)
    if has_background(fit):
        most = min(most, int((found.inclusion >= OPEN).sum()) + _MOST_IN_BACKGROUND)
    shown = found.ranked[:most]
    effects, rows, told = effects_of(found, shown), [], []
    for name in shown:
        lines, own = [], effects.get(name)
        if own is not None:
            is_open = found.inclusion[name] >= OPEN or name in found.leading
            room = _MOST_LEVELS * fit.data.encoding.predictors if is_open else 1
            told.append(part := own if len(own) <= room + 1 else clearest(own, room))
            lines = list(_lines(sizes, part, name))
            if hidden := len(own) - len(part):
                lines.append([f"({hidden:,} more)", *[""] * (len(lines[0]) - 1)])
        lines = lines or [[_instead(found.steps, name), *[""] * (len(_header(sizes)) - 1)]]
        rows.append([name, *found.standing(name), *lines[0]])
        rows += [["", "", "", *line] for line in lines[1:]]
    footnotes = [*_rest(found, most), *_legend(found.steps, shown, told)]
    if len(found.leading) > 2:
        footnotes.append("Those that are kept come first, roughly from the largest effect down.")
    if any(found.standing(name)[1] == "no evidence" for name in shown):
        footnotes.append('"No evidence" still allows an effect, of a size within the interval.')
    if fit.treatment is not None:
        footnotes.append("Only the treatment's effect is adjusted for confounding.")
    if len(before := fit.prior_inclusion[fit.prior_inclusion > 0]):
        ends = dict.fromkeys(map(percent, (before.min(), before.max())))
        footnotes.append(f"Before the data, each term stood at {' to '.join(ends)}.")
    title = "Which terms matter, and each one's effect"
    title += ", the background's part included" if has_background(fit) else " if it does"
    header = ["term", "probability", "matters?", *_header(sizes)]
    return TextTable(title, header, rows, "lrl" + _align(sizes), footnotes)


def regression_table(fit: RegressionRecord) -> TextTable:
    steps, sizes = Steps(fit), Sizes(fit)
    terms = [term for term in fit.data.encoding.terms if term.name not in fit.unused_terms]
    table = step_table(fit, steps.of_terms(terms), _ENDS)
    footnotes = _legend(steps, [term.name for term in terms], [table])
    rows = []
    for name, own in table.groupby("term", sort=False):
        labels = [str(name), *[""] * len(own)]
        rows += [[a, *b] for a, b in zip(labels, _lines(sizes, own, str(name)), strict=False)]
    return TextTable("Effects", ["term", *_header(sizes)], rows, "l" + _align(sizes), footnotes)


def _by_class(sizes: Sizes) -> bool:
    return sizes.fit.data.encoding.classes is not None


def _header(sizes: Sizes) -> list[str]:
    name = sizes.name if len(sizes.name) <= 16 else "change"
    return ["step", *["class"] * _by_class(sizes), name, "95% interval"]


def _align(sizes: Sizes) -> str:
    return "l" + "l" * _by_class(sizes) + "rr"


def _lines(sizes: Sizes, table: pd.DataFrame, term: str) -> Iterator[list[str]]:
    for row in table.to_dict("records"):
        step = row["change"] if row["name"] == term else f"{row['name']} {row['change']}"
        yield [
            step + " *" * bool(row["where"]),
            *[row["outcome"]] * _by_class(sizes),
            sizes.estimate(row["mean"], row["sd"]),
            sizes.interval(row["lower"], row["upper"], row["sd"]),
        ]


def _instead(steps: Steps, name: str) -> str:
    """For a term that has no row of numbers."""
    if (factor := steps.encoding.by_level.get(name)) is not None:
        return f"({len(factor.levels or ()):,} levels)"
    return "(in a curve)" * any(map(steps.curve_of, steps.terms_in(name)))


def _rest(found: Findings, most: int) -> Iterator[str]:
    if more := found.leading[most:]:
        yield f"Not shown: {count(len(more), 'smaller term')} worth keeping or always in."
    if rest := found.ranked[max(most, len(found.leading)) :]:
        yield f"The other {len(rest):,} are at {percent(found.inclusion[rest].max())} or less."


def _legend(steps: Steps, terms: list[str], tables: list[pd.DataFrame]) -> list[str]:
    fit, sizes = steps.fit, Sizes(steps.fit)
    if not tables or (table := pd.concat(tables)).empty:
        return []
    meaning = fit.family.legend(fit.data.outcome)
    lines = [f"An effect is the {sizes.name} over its step, with other terms held fixed. {meaning}"]
    placed = table[table["where"] != ""].drop_duplicates("term")
    if len(placed):
        places = (f"{a} where {b}" for a, b in zip(placed["name"], placed["where"], strict=True))
        lines.append(f"* Under an interaction, this holds for {'; '.join(places)}.")
    if table["is_crossed"].any():
        how = "multiplies" if sizes.is_ratio else "adds to"
        lines.append(f"In a row with &, the one step {how} the effect of the other by so much.")
    own = (steps.curve_of(term) for name in terms for term in steps.terms_in(name))
    if curves := dict.fromkeys(filter(None, own)):
        lines.append(
            f"The effect of {names(curves, 6)} is a curve, so other steps give other sizes. "
            "plot.effect draws it, and summary() has its coefficients."
        )
    ends = table[["lower", "upper"]].to_numpy(dtype=float)
    if sizes.is_ratio and any(
        sizes.one(end, sd).startswith(("<", ">"))
        for pair, sd in zip(ends, table["sd"], strict=True)
        for end in pair[np.isfinite(pair)]
    ):
        lines.append(f"Beyond {EXTREME:,} times either way, the data cannot tell a ratio's size.")
    return [line.strip() for line in lines]
