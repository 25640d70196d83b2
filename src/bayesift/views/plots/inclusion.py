"""Bars of inclusion probabilities, for terms and for the parameters of `infer`."""

from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from bayesift.errors import check_count
from bayesift.views.plots import canvas
from bayesift.views.plots.canvas import BLUE, INK, ORANGE


def likeliest(table: pd.DataFrame, most: int) -> pd.DataFrame:
    ranked = table.sort_values("inclusion", ascending=False, kind="stable")
    return ranked.head(check_count("most", most))


def draw_inclusion(ax: Axes | None, table: pd.DataFrame, most: int, converged: bool) -> Axes:
    """`table` has the columns `inclusion`, `inclusion_error` and `prior_inclusion`."""
    shown = likeliest(table, most)
    ax, rows = canvas.row_axes(ax, list(shown.index)), range(len(shown))
    after, margin = shown["inclusion"], 2 * shown["inclusion_error"]
    bars = ax.barh(rows, after, height=0.7, color=BLUE)
    bars[0].set_label("after the data")
    diamond: dict[str, Any] = {"marker": "D", "markersize": 5, "mec": INK, "mew": 0.5}
    handles: list[Artist] = [bars[0]]
    handles += ax.plot(
        shown["prior_inclusion"].to_numpy(), rows, ls="", color=ORANGE, label="before", **diamond
    )
    if margin.any():
        ends = (after - margin).clip(lower=0), (after + margin).clip(upper=1)
        handles.append(ax.hlines(rows, *ends, color=INK, label="± 2 Monte Carlo errors"))
    canvas.probability_axis(ax)
    canvas.legend_below(ax, handles)
    title = [
        canvas.part_of(len(shown), len(table), "likeliest"),
        "" if converged else "NOT CONVERGED",
    ]
    return canvas.caption(ax, "Probability of inclusion", title=". ".join(filter(None, title)))
