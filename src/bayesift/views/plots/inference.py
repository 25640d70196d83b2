"""Pictures of what `infer` returns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter1d

from bayesift.arrays import Floats
from bayesift.errors import BayesiftError, choose
from bayesift.posterior.inference import WeightedDraws
from bayesift.priors.zero_inflated import ZeroInflated, describe
from bayesift.views.plots import canvas
from bayesift.views.plots.inclusion import draw_inclusion
from bayesift.views.plots.ridges import ENDS, POINTS, Ridge, draw_ridges
from bayesift.views.wording import percent


@dataclass(frozen=True, repr=False)
class InferencePlots:
    """Calling it draws `posterior`."""

    _fit: WeightedDraws

    def __call__(self, name: str | None = None, *, ax: Axes | None = None) -> Axes:
        return self.posterior(name, ax=ax)

    def posterior(self, name: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Prior above posterior, by default of the first parameter that can be left out."""
        fit = self._fit
        name = next(iter(self._switches or fit.priors)) if name is None else name
        prior = choose(name, fit.priors, "parameter")
        slab, mass = (prior.dist, prior.inclusion) if name in self._switches else (prior, 1)
        weights = fit.weights * fit.included[name].to_numpy()
        x, density = (_smoothed if hasattr(slab, "pdf") else _tallied)(
            fit.particles[name].to_numpy()[weights > 0], weights[weights > 0], fit.ess
        )
        # Even a mass that rounds to 1 keeps its spike, to show that there could have been one.
        share = min(fit.inclusion[name], 1 - 1e-12) if name in self._switches else 1
        posterior = Ridge(x, density, share, discrete=not hasattr(slab, "pdf") or len(x) == 1)
        ax = draw_ridges(ax, name, posterior, Ridge.of(slab, mass, posterior))
        title = f"Prior {canvas.short(describe(prior), 60)}" + ". NOT CONVERGED" * (
            not fit.converged
        )
        return canvas.caption(ax, ax.get_xlabel(), title=title)

    def indicator(self, name: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Prior above posterior of the 0/1 switch of a `ZeroInflated` parameter."""
        switches = self._some_switches()
        name = next(iter(switches)) if name is None else name
        before = choose(name, switches, "ZeroInflated parameter").inclusion
        chances = np.array([before, self._fit.inclusion[name]])
        ax = canvas.axes(ax)
        for base, chance, colour in zip((1.3, 0), chances, (canvas.GREY, canvas.BLUE), strict=True):
            bars = ax.bar([0, 1], [1 - chance, chance], 0.3, bottom=base, color=colour)
            ax.bar_label(bars, [percent(1 - chance), percent(chance)], padding=2, fontsize="small")
            ax.axhline(base, color=canvas.GREY, linewidth=0.6)
        ax.set(xlim=(-0.6, 1.6), ylim=(-0.05, 2.5))
        ax.set_xticks([0, 1], ["0: out", "1: in"])
        ax.set_yticks([0.5, 1.8], ["posterior", "prior"])
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)
        return canvas.caption(ax, f"Indicator of {canvas.short(name)}")

    def inclusion(self, *, most: int = canvas.MOST_ROWS, ax: Axes | None = None) -> Axes:
        """The inclusion probability of each `ZeroInflated` parameter."""
        fit = self._fit
        before = pd.Series({name: prior.inclusion for name, prior in self._some_switches().items()})
        table = before.to_frame("prior_inclusion").assign(
            inclusion=fit.inclusion, inclusion_error=fit.inclusion_error
        )
        return draw_inclusion(ax, table, most, fit.converged)

    @property
    def _switches(self) -> dict[str, ZeroInflated]:
        return {name: p for name, p in self._fit.priors.items() if isinstance(p, ZeroInflated)}

    def _some_switches(self) -> dict[str, ZeroInflated]:
        if not self._switches:
            raise BayesiftError("No prior is ZeroInflated, so every parameter is always in.")
        return self._switches


def _tallied(values: Floats, weights: Floats, _: float) -> tuple[Floats, Floats]:
    distinct, place = np.unique(values, return_inverse=True)
    return distinct, np.bincount(place, weights).astype(float)


def _smoothed(values: Floats, weights: Floats, ess: float) -> tuple[Floats, Floats]:
    """A binned kernel estimate, with Silverman's bandwidth for the draws' effective number."""
    if not len(values):
        return values, weights
    low, left, right, high = np.quantile(
        values, [ENDS[0], 0.25, 0.75, ENDS[1]], weights=weights, method="inverted_cdf"
    )
    if left == right:
        return np.array([left]), np.ones(1)
    low, high = max(low, 6 * left - 5 * right), min(high, 6 * right - 5 * left)
    heights, edges = np.histogram(values, POINTS, (low, high), weights=weights)
    bandwidth = 0.9 * (right - left) / 1.34 * max(ess * weights.sum(), 1) ** -0.2
    return (edges[:-1] + edges[1:]) / 2, gaussian_filter1d(heights, bandwidth / np.diff(edges)[0])
