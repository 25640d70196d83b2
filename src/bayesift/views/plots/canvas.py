"""What all pictures share: the axes, the colours, and text that stays as it was typed."""

from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from matplotlib.transforms import ScaledTranslation

from bayesift.arrays import Floats
from bayesift.errors import BayesiftError
from bayesift.views.wording import printable

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREY, INK = "#0072B2", "#E69F00", "#999999", "#222222"
_COLOURS = (BLUE, "#D55E00", "#009E73", "#CC79A7", ORANGE, "#56B4E9", INK)
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^Dv<>PX"

WIDTH = 6.4
MOST_ROWS = 25
_AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}


def height_for(rows: int) -> float:
    return 1.5 + 0.22 * max(rows, 3)


def axes(ax: Axes | None, height: float = 4) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(WIDTH, height), layout="constrained").add_subplot()
    if not isinstance(ax, Axes):
        raise BayesiftError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def row_axes(
    ax: Axes | None, names: Sequence[object], height: float | None = None, most: int = 30
) -> Axes:
    """Axes with the names down the side, at y = 0, 1, ... from the top."""
    ax = axes(ax, height or height_for(len(names)))
    ax.set_yticks(range(len(names)), [short(name, most) for name in names], **_AS_TYPED)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    return ax


def name_columns(ax: Axes, names: Sequence[object], rotation: int = 90) -> None:
    ax.set_xticks(
        range(len(names)), [short(name) for name in names], rotation=rotation, **_AS_TYPED
    )
    ax.tick_params(axis="x", length=0)


def draw_points(ax: Axes, x: Floats, y: Floats, colour: str) -> None:
    size, alpha = (22, 0.8) if len(x) <= 300 else (7, 0.4)
    ax.scatter(x, y, size, colour, alpha=alpha, linewidths=0, rasterized=len(x) > 300, zorder=3)


def name_point(ax: Axes, name: str, x: float, y: float, leftwards: bool) -> None:
    shift, side = ((-4, 0), "right") if leftwards else ((4, 0), "left")
    style = {"ha": side, "va": "center", "fontsize": "small", **_AS_TYPED}
    ax.annotate(short(name, 20), (x, y), shift, textcoords="offset points", **style)


def probability_axis(ax: Axes) -> None:
    ax.set_xlim(-0.02, 1.02)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(axis="x", color=GREY, alpha=0.25)
    ax.set_axisbelow(True)


def short(name: object, most: int = 30) -> str:
    """Long names lose their middle, since they tend to differ at one end."""
    text = printable(name)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def caption(ax: Axes, x: str, y: str | None = None, title: str = "") -> Axes:
    ax.set_xlabel(x, **_AS_TYPED)
    if y is not None:
        ax.set_ylabel(y, **_AS_TYPED)
    if title:
        ax.set_title(title, loc="left", fontsize="medium", **_AS_TYPED)
    return ax


def part_of(shown: int, total: int, what: str) -> str:
    """A title that owns up to what is left out."""
    return f"The {shown:,} {what} of {total:,}" if shown < total else ""


def legend(ax: Axes, handles: Iterable[Artist], **placement: Any) -> None:
    handles = list(handles)
    # The labels go in afterwards, or one that starts with an underscore would be dropped.
    box = ax.legend(handles, [" "] * len(handles), frameon=False, fontsize="small", **placement)
    for text, handle in zip(box.get_texts(), handles, strict=True):
        text.set(text=short(handle.get_label(), 48), **_AS_TYPED)


def legend_below(ax: Axes, handles: Iterable[Artist], columns: int = 3) -> None:
    """Under the x label, whatever the height of the axes."""
    below = ax.transAxes + ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans)
    anchor = {"bbox_to_anchor": (1, 0), "bbox_transform": below, "borderaxespad": 0}
    legend(ax, handles, loc="upper right", ncols=columns, **anchor)


def line_style(number: int) -> dict[str, Any]:
    """Series differ in more than their colour."""
    return {"color": _COLOURS[number % len(_COLOURS)], "linestyle": _DASHES[number % len(_DASHES)]}


def marker_style(number: int) -> dict[str, Any]:
    colour, marker = _COLOURS[number % len(_COLOURS)], _MARKERS[number % len(_MARKERS)]
    return {"color": colour, "marker": marker, "linestyle": "", "fillstyle": "none"}
