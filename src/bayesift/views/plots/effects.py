"""Effects with their intervals: of every term over a step, and of one column along its range."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, MaxNLocator, NullLocator

from bayesift.arrays import Floats
from bayesift.errors import BayesiftError, check_count, count
from bayesift.fitting.records import FitRecord
from bayesift.posterior.effects import tails
from bayesift.summaries.curve import curve
from bayesift.summaries.steps import Steps, plain, step_table
from bayesift.views.effects import clearest
from bayesift.views.findings import has_background
from bayesift.views.plots import canvas
from bayesift.views.plots.canvas import BLUE, GREY, INK
from bayesift.views.sizes import EXTREME, Sizes

_LEAST_LEVELS = 2  # of each factor, when there is no room for all


def draw_steps(
    ax: Axes | None, fit: FitRecord, level: float, conditional: bool, per_sd: bool | None, most: int
) -> Axes:
    steps, sizes, most = Steps(fit, per_sd), Sizes(fit), check_count("most", most)
    if per_sd and np.isnan(steps.spreads.sd).all():
        fit.data.require_rows()
    terms = steps.likeliest()
    table = step_table(fit, steps.of_terms(terms[:most]), tails(level), conditional)
    if (table := table.dropna(subset="lower")).empty:
        raise BayesiftError("This fit has no coefficient but the intercept.")
    shown = _with_room(table, most)
    labels = [_label(row) for _, row in shown.iterrows()]
    ax, rows = canvas.row_axes(ax, labels, most=80), range(len(shown))
    mean, lower, upper = _on_axis(ax, "x", sizes, shown)
    ax.axvline(float(sizes.is_ratio), color=GREY, linewidth=0.8)
    ax.hlines(rows, lower, upper, color=BLUE, linewidth=2)
    ax.plot(mean, rows, "o", color=BLUE, mec="white", label="mean")
    if (is_doubtful := shown["inclusion"].to_numpy() < 0.5).any() and not has_background(fit):
        style: dict[str, Any] = {"color": "white", "mec": BLUE, "label": "more likely out than in"}
        hollow = ax.plot(mean[is_doubtful], np.flatnonzero(is_doubtful), "o", **style)
        canvas.legend(ax, hollow, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    given = ", if included" if conditional else ""
    label = f"{_measure(sizes)}{given}\nMean and {100 * level:g}% interval"
    if (shown["where"] != "").any():
        label += "\n* At set values of what it interacts with"
    is_whole = len(terms) <= most and len(shown) == len(table)
    title = "" if is_whole else f"The leading effects,\nof {count(len(terms), 'term')}"
    return canvas.caption(ax, label, title=title)


def _with_room(table: pd.DataFrame, most: int) -> pd.DataFrame:
    """One factor may not crowd out the other terms."""
    levels = table.groupby("term", sort=False)
    fitting = (k for k in range(most, 0, -1) if levels.size().clip(upper=k).sum() <= most)
    room = max(next(fitting, 0), _LEAST_LEVELS)
    return pd.concat([clearest(own, room) for _, own in levels])[:most]


def _label(row: pd.Series) -> str:
    outcome = row["outcome"] and f" → {canvas.short(row['outcome'], 14)}"
    name, change = canvas.short(row["name"], 22), canvas.short(row["change"], 22)
    return f"{name}: {change}{outcome}{' *' * bool(row['where'])}"


def draw_curve(ax: Axes | None, fit: FitRecord, name: str | None, level: float) -> Axes:
    steps, sizes = Steps(fit), Sizes(fit)
    if name is None:
        name = fit.treatment.name if fit.treatment else next(iter(steps.columns()), None)
    if name is None:
        raise BayesiftError("This fit has no column whose effect can be drawn.")
    table, seen = curve(fit, name, tails(level))
    ax, reference, handles = canvas.axes(ax), table.attrs["reference"], []
    table[["mean", "lower", "upper"]] = _on_axis(ax, "y", sizes, table).T
    ax.axhline(float(sizes.is_ratio), color=GREY, linewidth=0.8)
    classes = table.groupby(level="outcome", sort=False)
    for number, (outcome, own) in enumerate(classes):
        x, (mean, lower, upper) = (
            own.index.get_level_values(0),
            own[["mean", "lower", "upper"]].T.to_numpy(),
        )
        style, label = canvas.line_style(number), str(outcome) or "mean"
        if isinstance(reference, str):
            places = np.arange(len(x)) + 0.5 * (number - (len(classes) - 1) / 2) / len(classes)
            ax.vlines(places, lower, upper, color=style["color"], linewidth=2)
            handles += ax.plot(places, mean, "o", color=style["color"], mec="white", label=label)
            canvas.name_columns(ax, list(x), rotation=90 * (sum(map(len, x)) > 40))
            ax.set_xlim(-0.5, len(x) - 0.5)
        else:
            ax.fill_between(x, lower, upper, color=style["color"], alpha=0.15, linewidth=0)
            handles += ax.plot(x, mean, label=label, **style)
    if not isinstance(reference, str):
        rug = np.unique(seen.quantile(np.linspace(0, 1, 100), interpolation="nearest"))
        ax.plot(rug, 0 * rug + 0.015, "|", color=INK, alpha=0.4, transform=ax.get_xaxis_transform())
    if len(handles) > 1:
        canvas.legend(ax, handles)
    against = canvas.short(reference) if isinstance(reference, str) else plain(reference)
    title = f"Against {against}; mean and {100 * level:g}% interval"
    return canvas.caption(ax, canvas.short(seen.name, 60), _measure(sizes), title)


def _measure(sizes: Sizes) -> str:
    classes = sizes.fit.data.encoding.classes
    name = canvas.short(sizes.name[0].upper() + sizes.name[1:], 40)
    return f"{name} against {canvas.short(classes.labels[0], 14)}" if classes else name


def _on_axis(ax: Axes, side: Literal["x", "y"], sizes: Sizes, table: pd.DataFrame) -> Floats:
    """The means and the two ends. An interval that the data leave open runs off the picture."""
    values = table[["mean", "lower", "upper"]].to_numpy(dtype=float).T
    if not sizes.is_ratio:
        return np.asarray(values)
    logs = (values * sizes.fit.ratio_scale).clip(-70, 70)
    nearer = np.maximum(np.maximum(logs[1], -logs[2]), 0)
    reach = max(np.log(EXTREME), nearer.max() + np.log(10))
    ends = np.clip([min(logs[1].min(), 0), max(logs[2].max(), 0)], -reach, reach)
    ratio_axis(ax, np.exp(ends), side, sizes.is_percent)
    margin = max(0.05 * np.ptp(ends), 1e-6)
    ax.set(**{f"{side}lim": np.exp(ends + margin * np.array([-1, 1]))})
    return np.asarray(np.exp(logs))


def ratio_axis(
    ax: Axes, ratios: Floats, side: Literal["x", "y"] = "x", in_percent: bool = False
) -> None:
    """Logarithmic, with few enough labels that they do not touch. One of them is 1."""
    low, high = np.nanmin(ratios), np.nanmax(ratios)
    ax.set(**{f"{side}scale": "log"})
    axis, decades = ax.xaxis if side == "x" else ax.yaxis, np.log10(high / low)
    if decades < 0.7:
        ticks = 1 + np.asarray(MaxNLocator(5, steps=[1, 2, 5]).tick_values(low - 1, high - 1))
    elif decades < 2:
        ticks = np.outer(10.0 ** np.arange(-9, 10), [1, 2, 5]).ravel()
    else:
        ticks = 10 ** (np.ceil(decades / 4) * np.arange(-8, 9))
    axis.set_major_locator(FixedLocator(list(ticks[ticks > 0])))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(lambda x, _: _in_percent(x) if in_percent else f"{x:,g}")


def _in_percent(ratio: float) -> str:
    change = round(100 * (ratio - 1), 6)
    return f"{change:+,g}%" if change else "0%"
