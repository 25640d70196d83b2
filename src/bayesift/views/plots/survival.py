"""Survival curves."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from bayesift.design.baselines import BaselineHazard
from bayesift.design.new_rows import encode_new
from bayesift.errors import BayesiftError
from bayesift.fitting.records import FitRecord
from bayesift.summaries.prediction import survival
from bayesift.views.plots import canvas

_MOST_CURVES = 12
_MOST_STEPS = 300


def draw_survival(ax: Axes | None, fit: FitRecord, new: Any, level: float | None) -> Axes:
    if not isinstance(baseline := fit.baseline, BaselineHazard):
        raise BayesiftError("Survival curves need an outcome of the form Surv(time, event).")
    rows = encode_new(fit.data, new, fit.unused_terms, dict.fromkeys(["offset", "stratum"]))
    if not 0 < len(rows.index) == len(rows.rows) <= _MOST_CURVES:
        raise BayesiftError(f"Give from 1 to {_MOST_CURVES} rows, each with its stratum if any.")
    end = baseline.ends[rows.rows.strata].min()
    steps = np.unique(baseline.times[baseline.times <= end])
    times = np.unique(np.r_[0, steps[:: 1 + len(steps) // _MOST_STEPS], end])
    table = survival(fit, rows, times, level or 0.95).to_numpy().reshape(-1, len(times), 3)
    ax, lines = canvas.axes(ax), []
    for number, (name, (mean, lower, upper)) in enumerate(
        zip(rows.index, table.transpose(0, 2, 1), strict=True)
    ):
        style = canvas.line_style(number)
        if level is not None:
            shade: dict[str, Any] = {"color": style["color"], "alpha": 0.15, "linewidth": 0}
            ax.fill_between(times, lower, upper, step="post", **shade)
        lines += ax.step(times, mean, where="post", label=str(name), **style)
    ax.set(xlim=(0, end), ylim=(0, 1.02))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    canvas.legend_below(ax, lines)
    title = "" if level is None else f"With {100 * level:g}% intervals at each time"
    time = canvas.short(fit.data.outcome.label("exit"))
    return canvas.caption(ax, time, "Chance of no event so far", title)
