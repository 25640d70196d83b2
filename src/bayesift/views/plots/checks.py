"""Pictures of how the fit meets its own rows."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy.special import ndtri, stdtrit

from bayesift.arrays import Floats
from bayesift.fitting.records import FitRecord
from bayesift.summaries.fitted import calibration, some_rows, survival_calibration
from bayesift.summaries.prediction import class_index, in_blocks
from bayesift.summaries.steps import plain
from bayesift.views.plots import canvas
from bayesift.views.plots.canvas import BLUE, GREY, INK, draw_points
from bayesift.views.plots.effects import ratio_axis

_MOST_LABELS = 5


def draw_residuals(ax: Axes | None, fit: FitRecord) -> Axes:
    rows = some_rows(fit)
    fitted, seen = in_blocks(fit, rows, fit.predictive.mean), rows.y
    weights, weight_type = rows.weights, fit.data.outcome.weight_type
    ax = canvas.axes(ax)
    ax.axhline(0, color=GREY, linewidth=0.8)
    title = canvas.part_of(len(rows), fit.data.n_rows, "sampled rows")
    if rows.exit is not None:
        response, information = fit.family.working_response(rows, np.log(fitted) - rows.offset)
        gaps = (response + rows.offset - np.log(fitted)) * np.sqrt(information / weights)
        draw_points(ax, fitted, gaps, BLUE)
        ratio_axis(ax, fitted)
        return canvas.caption(ax, "Relative hazard", "Scaled martingale residual", title)
    if fit.predictive.has_classes:  # Each class is a binary outcome.
        classes = fitted.size // len(rows)
        seen = np.ravel(seen[:, None] == np.arange(classes))
        fitted, weights = fitted.ravel(), np.repeat(weights, classes)
    gaps = seen - fitted
    if fit.event is not None or fit.predictive.has_classes:
        _draw_binned(ax, fitted, gaps, weights, weight_type)
        return canvas.caption(ax, "Fitted probability", "Observed less fitted share", title)
    if weight_type != "precision":
        weights = np.ones(len(rows))
    variance = _variances(fit, fitted, rows.trials)
    gaps = gaps * np.sqrt(weights / variance)
    draw_points(ax, fitted, gaps, BLUE)
    _label_outliers(ax, fitted, gaps, gaps, rows.index)
    label = "Residual" if (weights == 1).all() else "Weighted residual"
    if (variance != 1).any():
        label = "Pearson residual"
    return canvas.caption(ax, f"Fitted {canvas.short(fit.data.outcome.name)}", label, title)


def draw_calibration(ax: Axes | None, fit: FitRecord) -> Axes:
    rows, outcome = some_rows(fit), fit.data.outcome
    title = canvas.part_of(len(rows), fit.data.n_rows, "sampled rows")
    if rows.exit is not None:
        table, time = survival_calibration(fit)
        return _draw_shares(ax, {"": table}, f"an event by time {plain(time)}", title)
    fitted, name = in_blocks(fit, rows, fit.predictive.mean), canvas.short(outcome.name)
    weights, counts = (
        rows.given_weights * rows.trials,
        rows.counts(outcome.weight_type) * rows.trials,
    )
    if (classes := class_index(fit)) is not None:
        tables = {
            str(label): calibration(fitted[:, k], (rows.y == k) * 1.0, weights, counts)
            for k, label in enumerate(classes)
        }
        return _draw_shares(ax, tables, "each class", title)
    if fit.family.models_events:
        table = calibration(fitted / rows.trials, rows.y / rows.trials, weights, counts)
        event = name if fit.event is None else f"{name} = {canvas.short(fit.event)}"
        return _draw_shares(ax, {"": table}, event, title)
    ax = canvas.axes(ax)
    ends = [fitted.min(), fitted.max()]
    ax.plot(ends, ends, color=INK, linewidth=0.8, zorder=4)
    draw_points(ax, fitted, rows.y, BLUE)
    gaps = (rows.y - fitted) / np.sqrt(_variances(fit, fitted, rows.trials))
    _label_outliers(ax, fitted, rows.y, gaps, rows.index)
    return canvas.caption(ax, f"Predicted {name}", f"Observed {name}", title)


def _draw_shares(ax: Axes | None, tables: dict[str, pd.DataFrame], what: str, title: str) -> Axes:
    ax, handles = canvas.axes(ax), []
    top = min(
        1.0, 1.3 * max(t[["predicted", "observed"]].to_numpy().max() for t in tables.values())
    )
    ax.plot([0, top], [0, top], color=INK, linewidth=0.8)
    for number, (label, table) in enumerate(tables.items()):
        x, y, size = table.to_numpy().T
        # Wilson's interval, which has a length even where no event was seen.
        middle, margin = (
            (size * y + 2) / (size + 4),
            2 * np.sqrt(size * y * (1 - y) + 1) / (size + 4),
        )
        style = canvas.marker_style(number)
        style["fillstyle"] = "full"
        ax.vlines(x, middle - margin, middle + margin, color=style["color"], alpha=0.4)
        handles += ax.plot(x, y, label=label or "observed", **style)
    if len(handles) > 1:
        canvas.legend(ax, handles, loc="upper left")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    return canvas.caption(
        ax, f"Predicted chance of {what}", "Observed share, in similar rows", title
    )


def _variances(fit: FitRecord, fitted: Floats, trials: Floats) -> Floats:
    return np.asarray(np.maximum(fit.fitted_family.variance(fitted, trials), 1e-300))


def _label_outliers(ax: Axes, x: Floats, y: Floats, gaps: Floats, index: pd.Index) -> None:
    """Name the rows that normal noise would put so far out in one table of twenty."""
    distance = np.abs(gaps - np.median(gaps))
    # A median gives the sd as well as 37% of the rows would.
    limit = -stdtrit(0.37 * len(gaps), 0.025 / len(gaps)) * np.median(distance) / ndtri(0.75)
    places = (np.c_[x, y] - [x.min(), y.min()]) / np.maximum([np.ptp(x), np.ptp(y)], 1e-300)
    named: list[int] = []
    for row in np.argsort(-distance)[:_MOST_LABELS]:
        is_clear = (np.abs(places[named] - places[row]) > [0.15, 0.05]).any(axis=1).all()
        if distance[row] > limit > 0 and is_clear:
            named.append(row)
            canvas.name_point(ax, f"row {index[row]}", x[row], y[row], places[row, 0] > 0.5)


def _draw_binned(ax: Axes, fitted: Floats, gaps: Floats, weights: Floats, weight_type: str) -> None:
    """A single 0 or 1 says nothing, so rows of similar risk are pooled."""
    bins = np.array_split(np.argsort(fitted), min(25, int(np.sqrt(len(fitted)))))
    x, y = ([np.average(v[own], weights=weights[own]) for own in bins] for v in (fitted, gaps))
    variances = weights * fitted * (1 - fitted)
    if weight_type == "sampling":  # They may depend on the outcome, so no formula will do.
        variances = (weights * gaps) ** 2
    margin = np.array([2 * np.sqrt(variances[own].sum()) / weights[own].sum() for own in bins])
    band = ax.fill_between(x, -margin, margin, color=GREY, alpha=0.25, linewidth=0)
    band.set_label("what chance allows (± 2 errors)")
    points = ax.scatter(x, y, 22, INK, label="a group of rows with similar risk")
    canvas.legend_below(ax, [points, band], columns=2)
