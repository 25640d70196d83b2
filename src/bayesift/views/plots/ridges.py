"""A prior above its posterior, each a slab with a spike at zero."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from bayesift.arrays import Floats
from bayesift.views.plots.canvas import BLUE, GREY, INK, axes, caption, short
from bayesift.views.wording import percent

ENDS = np.array([0.001, 0.999])
POINTS = 200
_RISE = 1.3  # from one baseline to the next; nothing is taller than 1
_WIDEST = 12  # times the posterior's own range, which a vague prior would shrink to a line


class Ridge(NamedTuple):
    """A distribution that is exactly zero with probability 1 − `mass`."""

    x: Floats
    density: Floats  # in any unit
    mass: float
    discrete: bool = False

    @classmethod
    def of(cls, dist: Any, mass: float, near: "Ridge") -> "Ridge":
        """From a frozen SciPy distribution, on a grid that is fine around `near` too."""
        if not hasattr(dist, "pdf"):
            x = np.unique(dist.ppf(np.linspace(ENDS[0], ENDS[1], 5 * POINTS)))
            return cls(x, dist.pmf(x), mass, discrete=True)
        # A heavy tail would take up the whole picture.
        left, right = dist.ppf([0.25, 0.75])
        low, high = np.clip(dist.ppf(ENDS), 6 * left - 5 * right, 6 * right - 5 * left)
        x = np.union1d(np.linspace(low, high, POINTS), near.x)
        return cls(x, np.nan_to_num(dist.pdf(x), posinf=0), mass)


def draw_ridges(ax: Axes | None, name: str, posterior: Ridge, prior: Ridge | None) -> Axes:
    """A spike is as tall as its probability, and a slab's peak as tall as the rest."""
    ridges = [(posterior, "posterior", BLUE), *([(prior, "prior", GREY)] if prior else [])]
    ax, labels = axes(ax, 1.8 + 1.1 * len(ridges)), []
    for place, (ridge, label, colour) in enumerate(ridges):
        base = place * _RISE
        top = base + ridge.mass * ridge.density / (ridge.density.max(initial=0) or 1)
        ax.axhline(base, color=GREY, linewidth=0.6)
        if ridge.discrete:
            ax.vlines(ridge.x, base, top, color=colour, linewidth=2, label=label)
        else:
            ax.fill_between(ridge.x, base, top, color=colour, alpha=0.3, linewidth=0)
            ax.plot(ridge.x, top, color=colour, label=label)
        if ridge.mass < 1:
            tip = base + 1 - ridge.mass
            spike: dict[str, Any] = {"lw": 2, "marker": "o", "markevery": [1], "markersize": 5}
            ax.plot([0, 0], [base, tip], color=INK, label=f"{label} at zero", **spike)
            label += f"\n{percent(1 - ridge.mass)} at 0"
        labels.append(label)
    if len(posterior.x) > 1:
        own = np.append(posterior.x, 0) if posterior.mass < 1 else posterior.x
        reach, (left, right) = _WIDEST * np.ptp(own), ax.get_xlim()
        ax.set_xlim(max(left, own.min() - reach), min(right, own.max() + reach))
    ax.set_ylim(-0.05, _RISE * len(ridges) - 0.1)
    ax.set_yticks(_RISE * np.arange(len(ridges)) + 0.3, labels, usetex=False)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    return caption(ax, short(name, 60))
