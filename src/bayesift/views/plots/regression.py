"""Pictures of one model, and of how it would change with its prior."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from bayesift.arrays import Floats, Ints
from bayesift.design.rows import Rows
from bayesift.design.source import dense
from bayesift.errors import BayesiftError, check_number, listing
from bayesift.fitting.records import RegressionRecord
from bayesift.fitting.regression import fit_regression
from bayesift.posterior.effects import tails
from bayesift.priors import EmpiricalBayes, GPrior, Normal, Prior, ZellnerSiow, as_prior, name_of
from bayesift.priors.base import Dimensions
from bayesift.priors.g import Reference, ZellnerPrior
from bayesift.summaries.coefficients import coefficient_table
from bayesift.summaries.fitted import some_rows
from bayesift.summaries.prediction import in_blocks
from bayesift.views.plots import canvas
from bayesift.views.plots.canvas import BLUE, GREY, INK, draw_points
from bayesift.views.plots.fit import FitPlots
from bayesift.views.plots.ridges import POINTS

_REFITS = 41
_NINES = 6  # R² runs up to 0.999999
_LOG_BAYES_FACTOR = "log₁₀ Bayes factor"


class RegressionPlots(FitPlots[RegressionRecord]):
    """Calling it draws `coefficients`."""

    def __call__(self, *, ax: Axes | None = None) -> Axes:
        return self.coefficients(ax=ax)

    def line(
        self,
        name: str | None = None,
        *,
        level: float | None = 0.95,
        label: str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """The fitted mean against one number, with its band, over the data.

        Other terms are held at their average. `level=None` leaves out the band. Further fits drawn
        on the same `ax` get their own style, and a legend from their `label`.
        """
        if self._fit.family.has_nuisance:
            raise BayesiftError(f"The {self._fit.family.name} family has no single mean to draw.")
        fit, rows, column = self._fit, some_rows(self._fit), self._column(name)
        encoding, moving = fit.data.encoding, self._moving_with(column)
        x = dense(rows.X[:, [column - encoding.intercept]])[:, 0]
        grid, (distinct, first) = np.linspace(x.min(), x.max(), POINTS), np.unique(x, True)
        X = np.tile(np.ravel(rows.X.mean(axis=0)), (POINTS, 1))
        for own, values in zip(moving, dense(rows.X[:, moving])[first].T, strict=True):
            X[:, own] = np.interp(grid, distinct, values)
        along = Rows.of(X, pd.RangeIndex(POINTS), offset=np.full(POINTS, rows.offset.mean()))
        ends = tails(0.95 if level is None else level)
        interval = partial(fit.predictive.interval, tails=ends, noisy=False)
        mean, _, lower, upper = in_blocks(fit, along, interval).T

        ax = canvas.axes(ax)
        lines = [line for line in ax.lines if line.get_gid() == "fitted"]
        style = canvas.line_style(len(lines))
        if not lines:
            draw_points(ax, x, rows.y / rows.trials, INK)
        if level is not None:
            ax.fill_between(grid, lower, upper, color=style["color"], alpha=0.15, linewidth=0)
        label = name_of(fit.prior) if label is None else label
        lines += ax.plot(grid, mean, gid="fitted", label=label, **style)
        canvas.legend(ax, lines)
        outcome = canvas.short(fit.data.outcome.name)
        if fit.family.models_events:
            event = "" if fit.event is None else f" = {canvas.short(fit.event)}"
            outcome = f"Probability of {outcome}{event}"
        others = len(fit.posterior.used) > len(moving) + encoding.intercept
        title = "Other terms at their average" if others else ""
        return canvas.caption(ax, canvas.short(encoding.coefficients[column], 60), outcome, title)

    def shrinkage(
        self,
        name: str | None = None,
        variances: ArrayLike | None = None,
        *,
        level: float = 0.95,
        ax: Axes | None = None,
    ) -> Axes:
        """One coefficient, refitted with each variance for the slopes' `Normal` prior.

        The rest of the prior is the fit's own if that is `Normal`, and otherwise `Normal()`'s.
        """
        fit, names = self._fit, self._fit.coefficients.coefficients
        slopes = coefficient_table(fit).loc[[names[column] for column in self._own_columns()]]
        if variances is None:
            size = slopes["mean"] ** 2 + slopes["sd"] ** 2
            least, most = slopes["sd"].min() ** 2 / 100, size.max() * 1000
            variances = np.geomspace(least, most, _REFITS) if 0 < least < most < np.inf else None
        grid = _positive(
            "variances", np.geomspace(1e-4, 1e4, _REFITS) if variances is None else variances
        )
        name, prior = names[self._column(name)], fit.prior
        prior = prior if isinstance(prior, Normal) else Normal()
        tables = (
            coefficient_table(self._under(replace(prior, sd=sd)), level) for sd in np.sqrt(grid)
        )
        mean, lower, upper = np.transpose([t.loc[name][["mean", "lower", "upper"]] for t in tables])
        ax = canvas.axes(ax)
        ax.fill_between(grid, lower, upper, color=BLUE, alpha=0.15, linewidth=0)
        ax.plot(grid, mean, color=BLUE, label="mean")
        ax.set_xscale("log")
        label = "Prior variance of the " + ("slopes" if len(slopes) > 1 else "slope")
        return canvas.caption(ax, label, canvas.short(name), f"Mean and {100 * level:g}% interval")

    def bayes_factor_by_g(self, g: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
        """The Bayes factor against the base model, refitted with each fixed g."""
        fit, n = self._fit, self._fit.data.n_rows
        self._own_columns()
        grid = _positive("g", np.geomspace(0.01, n * 1e8, _REFITS) if g is None else g)
        prior = fit.prior if isinstance(fit.prior, GPrior) else GPrior()
        logs = [self._under(replace(prior, g=value)).log_bayes_factor for value in grid]
        ax = canvas.axes(ax)
        ax.axhline(0, color=GREY, linewidth=0.8)
        ax.plot(grid, np.divide(logs, np.log(10)), color=BLUE, label="fixed g")
        if fit.g:
            own = fit.log_bayes_factor / np.log(10)
            canvas.legend(
                ax, ax.plot(fit.g, own, "o", color=INK, label=f"this fit, g = {fit.g:.4g}")
            )
        ax.set_xscale("log")
        return canvas.caption(ax, "g", _LOG_BAYES_FACTOR)

    def bayes_factor_by_r2(
        self, priors: Iterable[Prior | str] | None = None, *, ax: Axes | None = None
    ) -> Axes:
        """The Bayes factor that a model of this size would get with each R², under each g-prior."""
        fit, data, k = self._fit, self._fit.data, len(self._own_columns())
        if fit.family.noise_variance(fit.posterior) is None:
            raise BayesiftError("Only a Gaussian model's Bayes factor is a function of R².")
        if priors is None:
            own = [fit.prior] if _has_curve(fit.prior) else []
            priors = [
                *own,
                *(p for p in (GPrior(), ZellnerSiow(), EmpiricalBayes()) if p not in own),
            ]
        n, k0, nines = data.n_rows, len(data.layout.base), np.linspace(0, _NINES, POINTS)
        dimensions, x = Dimensions(n, k0, len(data.layout.columns), n - k0), 10**nines - 1
        curves = {}
        for prior in map(as_prior, [priors] if isinstance(priors, str | Prior) else priors):
            if not (isinstance(prior, ZellnerPrior) and _has_curve(prior)):
                raise BayesiftError(f"Under {name_of(prior)}, R² does not give a Bayes factor.")
            curves[name_of(prior)] = (
                prior.gain(dimensions, x) + prior.shrinkage(dimensions, k, x).penalty
            )
        ax = canvas.axes(ax)
        ax.axhline(0, color=GREY, linewidth=0.8)
        handles = [
            ax.plot(nines, logs / np.log(10), label=name, **canvas.line_style(number))[0]
            for number, (name, logs) in enumerate(curves.items())
        ]
        if fit.r2 < 1 - 10.0**-_NINES:
            label = f"this fit, R² = {fit.r2:.4g}"
            handles.append(ax.axvline(-np.log10(1 - fit.r2), color=GREY, ls=":", label=label))
        ax.set_xticks(range(_NINES + 1), [f"{1 - 0.1**i:.{i}f}" for i in range(_NINES + 1)])
        canvas.legend(ax, handles)
        return canvas.caption(ax, "R²", _LOG_BAYES_FACTOR)

    def _under(self, prior: Prior) -> RegressionRecord:
        fit = self._fit
        return fit_regression(fit.data, fit.family, prior, fit.terms)[0]

    def _column(self, name: str | None) -> int:
        column = super()._column(name)
        if not self._fit.coefficient_inclusion[self._of_table(column)]:
            raise BayesiftError(f"{name!r} is not in this model.")
        return column

    def _own_columns(self) -> Ints:
        if not len(self._fit.terms):
            raise BayesiftError("This is the base model: it has no slopes with a prior.")
        used, columns = self._fit.posterior.used, self._fit.data.layout.columns_of(self._fit.terms)
        return used[
            np.isin(used // self._fit.data.encoding.predictors, columns)
        ]  # None is aliased.

    def _moving_with(self, column: int) -> Ints:
        """The columns of X that are made from the same variable as this one, such as its square."""
        encoding, skip = self._fit.data.encoding, self._fit.unused_terms
        sources = [
            {c for part in t.variables for c in part.expression.columns} for t in encoding.terms
        ]
        owner = encoding.column_owners
        own = owner[column - encoding.intercept] if column >= encoding.intercept else None
        if own is None or any(p.levels or p.width > 1 for p in encoding.terms[own].variables):
            raise BayesiftError(
                f"A line needs a term that is one number, which {encoding.coefficients[column]!r} "
                "is not. Name another, or draw predict_interval on rows of your own."
            )
        linked = [
            t
            for t, term in enumerate(encoding.terms)
            if sources[t] & sources[own] and term.name not in skip
        ]
        if crossed := [encoding.terms[t].name for t in linked if sources[t] != sources[own]]:
            raise BayesiftError(
                f"Because of {listing(crossed)}, {encoding.terms[own].name!r} has no single line. "
                "Draw predict_interval on rows of your own."
            )
        return np.flatnonzero(np.isin(owner, linked))


def _has_curve(prior: Prior) -> bool:
    centred = not isinstance(prior, GPrior) or prior.mean == 0
    return isinstance(prior, ZellnerPrior) and not isinstance(prior, Reference) and centred


def _positive(name: str, values: ArrayLike) -> Floats:
    if not np.size(values):
        raise BayesiftError(f"{name} is empty.")
    return np.sort([check_number(name, value) for value in np.ravel(values).tolist()])
