"""Pictures of the posterior over models."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LinearSegmentedColormap, ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bayesift.arrays import Floats
from bayesift.errors import BayesiftError, check_count, count
from bayesift.fitting.records import SelectionRecord
from bayesift.marginal.base import MarginalLikelihood, as_models
from bayesift.parallel import Workers
from bayesift.posterior.mixture import Mixture
from bayesift.summaries.importance import importance
from bayesift.summaries.sensitivity import sensitivity
from bayesift.summaries.terms import jointness, term_table, top_models
from bayesift.views.plots import canvas
from bayesift.views.plots.canvas import BLUE, GREY, INK, MOST_ROWS, ORANGE
from bayesift.views.plots.fit import FitPlots
from bayesift.views.plots.inclusion import draw_inclusion, likeliest

_SIGNS = {"negative": ORANGE, "no one sign": "#444444", "positive": "#3C9AD0"}  # -1, 0 and 1
_MOST_CHECKED = 200


class SelectionPlots(FitPlots[SelectionRecord]):
    """Calling it draws `inclusion`. Terms that are in every model appear only as coefficients."""

    def __call__(self, *, most: int = MOST_ROWS, ax: Axes | None = None) -> Axes:
        return self.inclusion(most=most, ax=ax)

    def inclusion(self, *, most: int = MOST_ROWS, ax: Axes | None = None) -> Axes:
        """The `most` likeliest terms' probabilities, with the prior's and the Monte Carlo error."""
        return draw_inclusion(ax, self._candidates(), most, self._fit.result.converged)

    def importance(self, *, most: int = 15, ax: Axes | None = None) -> Axes:
        """Each term's share of the variation that the fit explains."""
        shares = importance(self._fit)
        if (shown := shares[shares > 0][: check_count("most", most)]).empty:
            raise BayesiftError("This fit explains nothing, so there are no shares to draw.")
        ax = canvas.row_axes(ax, list(shown.index))
        ax.barh(range(len(shown)), shown, height=0.7, color=BLUE)
        ax.xaxis.set_major_formatter(lambda x, _: f"{100 * x:.3g}%")
        title = canvas.part_of(len(shown), int((shares > 0).sum()), "largest")
        return canvas.caption(ax, "Share of what the fit explains", title=title)

    def models(self, n: int = 20, *, most: int = MOST_ROWS, ax: Axes | None = None) -> Axes:
        """The `n` likeliest models, each a column as wide as its probability, coloured by sign."""
        top, candidates = top_models(self._fit, n), self._candidates()
        held = candidates.loc[candidates.index.isin([t for terms in top["terms"] for t in terms])]
        shown = likeliest(held if len(held) else candidates, most).index
        marginal = self._fit.family.marginal(self._fit.data, self._fit.prior)
        signs = pd.DataFrame([_signs(marginal, terms) for terms in top["terms"]], columns=shown).T
        cells = signs.to_numpy(dtype=float)
        ax, edges = canvas.row_axes(ax, list(shown)), np.r_[0, top["probability"].cumsum()]
        colours = ListedColormap(list(_SIGNS.values()))
        lines: dict[str, Any] = {"edgecolors": "white", "linewidth": 0.5}
        ax.pcolormesh(
            edges, np.arange(len(shown) + 1) - 0.5, cells, cmap=colours, vmin=-1, vmax=1, **lines
        )
        ax.xaxis.set_major_locator(MaxNLocator(5))
        ax.xaxis.set_major_formatter(lambda x, _: f"{100 * x:.3g}%")
        negative, mixed, positive = (Patch(color=c, label=label) for label, c in _SIGNS.items())
        canvas.legend_below(
            ax, [positive, negative, mixed] if (cells == 0).any() else [positive, negative]
        )
        label = f"Total probability of the {count(len(top), 'likeliest model')}"
        return canvas.caption(ax, label, title=canvas.part_of(len(shown), len(held), "likeliest"))

    def size(self, *, ax: Axes | None = None) -> Axes:
        """The posterior of the number of terms."""
        size = self._fit.result.size
        first, last = np.flatnonzero(size > 1e-3 * size.max())[[0, -1]]
        sizes, ax = np.arange(max(first - 1, 0), min(last + 2, len(size))), canvas.axes(ax, 3.2)
        ax.bar(sizes, size[sizes], color=BLUE)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.yaxis.set_major_formatter(lambda y, _: f"{100 * y:.3g}%")
        beyond = ", beyond those that are always in" if self._fit.data.layout.always else ""
        return canvas.caption(ax, f"Number of terms{beyond}", "Probability")

    def jointness(self, *, most: int = 20, ax: Axes | None = None) -> Axes:
        """How much more often two terms are in together than if they came and went independently.

        It shows the terms that depart most from independence. Stand-ins are negative.
        """
        table = jointness(self._fit)
        if len(table) < 2:
            raise BayesiftError(
                "Fewer than two terms have an inclusion above 1%: there is no pair."
            )
        excess: Floats = table.to_numpy() - np.outer(np.diag(table), np.diag(table))
        np.fill_diagonal(excess, 0)
        strongest = np.argsort(-np.abs(excess).max(axis=1), kind="stable")
        shown = np.sort(strongest[: check_count("most", most, least=2)])
        names, cells = list(table.index[shown]), excess[np.ix_(shown, shown)]
        ax = canvas.row_axes(ax, names, height=1 + canvas.height_for(len(names)))
        np.fill_diagonal(cells, np.nan)
        colours = LinearSegmentedColormap.from_list(
            "", ["#8C5400", ORANGE, "w", "#56B4E9", "#00456E"]
        )
        scale = CenteredNorm(halfrange=max(0.05, np.nanmax(np.abs(cells))))
        image = ax.imshow(cells, colours.with_extremes(bad="#DDDDDD"), scale, aspect="auto")
        canvas.name_columns(ax, names)
        label = "← stand-ins      P(both) − P(a) P(b)      partners →"
        bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
        bar.set_label(label if len(names) > 10 else "P(both) − P(a) P(b)")
        return canvas.caption(ax, "", title=canvas.part_of(len(names), len(table), "most linked"))

    def sensitivity(
        self, table: pd.DataFrame | None = None, *, most: int = 15, ax: Axes | None = None
    ) -> Axes:
        """Inclusion under several priors. Without a `table` from `fit.sensitivity`, it refits."""
        candidates = self._candidates().index
        table = sensitivity(self._fit) if table is None else table
        if not isinstance(table, pd.DataFrame) or not candidates.isin(table.index).all():
            raise BayesiftError("table must be what this fit's sensitivity() returns.")
        highest = table.loc[candidates].max(axis=1).to_frame("inclusion")
        shown = table.loc[likeliest(highest, most).index]
        height = canvas.height_for(len(shown) + (shown.shape[1] + 1) // 2)
        ax, rows = canvas.row_axes(ax, list(shown.index), height), range(len(shown))
        ax.hlines(rows, shown.min(axis=1), shown.max(axis=1), color=GREY, alpha=0.35, linewidth=5)
        handles = [
            ax.plot(values.to_numpy(), rows, label=str(name), **canvas.marker_style(number))[0]
            for number, (name, values) in enumerate(shown.items())
        ]
        canvas.probability_axis(ax)
        canvas.legend_below(ax, handles, columns=2)
        title = canvas.part_of(len(shown), len(candidates), "likeliest")
        return canvas.caption(ax, "Probability of inclusion", title=title)

    def convergence(self, *, ax: Axes | None = None) -> Axes:
        """How often each chain held each term, against the reported inclusion.

        Chains that agree lie along the diagonal. One that is stuck strays far from it.
        """
        result = self._fit.result
        if result.chains is None:
            raise BayesiftError("This fit is exact: there are no chains to draw.")
        terms, ax = np.argsort(-result.inclusion)[:_MOST_CHECKED], canvas.axes(ax, 4.4)
        ax.plot([0, 1], [0, 1], color=INK, linewidth=0.6)
        handles = []
        for number, chain in enumerate(result.chains):
            visits = np.bincount(result.sample[chain].ravel() + 1, None, len(result.inclusion) + 1)
            shares, style = visits[terms + 1] / len(chain), canvas.marker_style(number)
            handles += ax.plot(
                result.inclusion[terms], shares, label=f"chain {number + 1}", **style
            )
        canvas.probability_axis(ax)
        ax.set_ylim(ax.get_xlim())
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        canvas.legend(ax, handles, loc="upper left", ncols=1 + len(handles) // 5)
        state = "Converged" if result.converged else "NOT CONVERGED"
        title = f"{state}; the largest Monte Carlo error is {result.error.max():.2g}"
        return canvas.caption(ax, "Probability of inclusion", "Share of one chain's models", title)

    def _candidates(self) -> pd.DataFrame:
        if not (names := self._fit.data.layout.names):
            raise BayesiftError("This fit has no terms to choose among.")
        return term_table(self._fit).loc[list(names)]

    def _prior_mass(self, column: int) -> float:
        layout = self._fit.data.layout
        by_column = np.repeat(self._fit.prior_inclusion, layout.widths)
        return 1.0 if column in layout.base else float(by_column[layout.columns == column].sum())


def _signs(marginal: MarginalLikelihood, terms: tuple[str, ...]) -> dict[str, float]:
    """Of the posterior means within one model; 0 for a term whose coefficients disagree."""
    layout = marginal.layout
    own = np.array([layout.names.index(name) for name in terms], dtype=np.int64)
    mean = Mixture.of(marginal, as_models([own]), np.ones(1), Workers(1)).mean
    signs = (np.sign(mean[layout.columns_of(term)]) for term in own[:, None])
    return {
        name: float(np.trunc(s.sum() / max(len(s), 1)))
        for name, s in zip(terms, signs, strict=True)
    }
