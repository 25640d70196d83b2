"""The pictures that a selection and a single regression share."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, LogLocator, NullLocator, StrMethodFormatter

from bayesift.arrays import Floats
from bayesift.design.rows import Rows
from bayesift.design.terms import find_term
from bayesift.errors import BayesiftError, listing
from bayesift.fitting.records import FitRecord
from bayesift.posterior.effects import whole_coefficients
from bayesift.priors import EmpiricalBayes, Normal, NormalInverseGamma
from bayesift.priors.base import spread_over
from bayesift.summaries.coefficients import coefficient_table, count_intercepts
from bayesift.summaries.prediction import in_blocks
from bayesift.views.plots import canvas
from bayesift.views.plots.canvas import BLUE, GREY, INK
from bayesift.views.plots.inclusion import likeliest
from bayesift.views.plots.ridges import ENDS, POINTS, Ridge, draw_ridges
from bayesift.views.plots.survival import draw_survival
from bayesift.views.summary import scale

F = TypeVar("F", bound=FitRecord)
_MOST_POINTS = 3000
_UNEQUAL = 30  # the ratio of two intervals' lengths at which the shorter is a dot


@dataclass(frozen=True, repr=False)
class FitPlots(Generic[F]):
    _fit: F

    def coefficients(
        self,
        *,
        level: float = 0.95,
        conditional: bool = False,
        per_sd: bool | None = None,
        most: int = canvas.MOST_ROWS,
        ax: Axes | None = None,
    ) -> Axes:
        """Means and intervals without the intercept; odds or rate ratios for binary and counts.

        `conditional` is given inclusion. `per_sd` gives the effect of one standard deviation of
        each column, and is the default where the units are too unequal to share an axis.
        """
        fit, data = self._fit, self._fit.data
        table = coefficient_table(fit, level, conditional).iloc[count_intercepts(fit) :]
        table = table.assign(spread=self._spreads()).query("inclusion > 0")
        if table.empty:
            raise BayesiftError("This fit has no coefficient but the intercept.")
        shown = likeliest(table, most)
        if per_sd is None:
            sds = shown["sd"][shown["sd"] > 0]
            scaled = sds * shown["spread"]
            per_sd = sds.max() / sds.min() > max(_UNEQUAL, 3 * scaled.max() / scaled.min())
            per_sd = per_sd and data.products is not None
        elif per_sd and data.products is None:
            data.require_rows()
        values = shown[["mean", "lower", "upper"]].to_numpy().T
        values = values * shown["spread"].to_numpy() if per_sd else values
        ax, rows = canvas.row_axes(ax, list(shown.index)), range(len(shown))
        what, nothing = f"Effect on {canvas.short(scale(fit))}", 0
        if fit.family.ratio:
            what, nothing = fit.family.ratio.capitalize(), 1
            values = np.exp(values.clip(-70, 70))
            _ratio_axis(ax, np.append(values, 1))
        ax.axvline(nothing, color=GREY, linewidth=0.8)
        ax.hlines(rows, values[1], values[2], color=BLUE, linewidth=2)
        ax.plot(values[0], rows, "o", color=BLUE, mec="white", label="mean")
        unit = "one sd" if per_sd else "one unit"
        given = ", if included" if conditional else ""
        label = f"{what} for {unit}{given}\nMean and {100 * level:g}% interval"
        kind = "first" if (table["inclusion"] == 1).all() else "likeliest"
        return canvas.caption(ax, label, title=canvas.part_of(len(shown), len(table), kind))

    def posterior(self, name: str | None = None, *, ax: Axes | None = None) -> Axes:
        """One coefficient's posterior with its spike at zero, under its prior if that is proper.

        By default it is the likeliest coefficient other than the intercept. A background leaves
        no spike.
        """
        fit, column = self._fit, self._column(name)
        mixture, encoding, own = fit.posterior, fit.coefficients, self._of_table(column)
        [x], [shift], noise = whole_coefficients(mixture, encoding.intercept, np.array([column]))
        slab, grid, density = mixture.linear(x[None], noise, ENDS), *np.empty((2, 0))
        if slab.mass[0] > 0:
            grid = np.linspace(slab.quantiles[0, 0], slab.quantiles[0, 1], POINTS)
            density = mixture.density(x, grid, noise[0])
            density /= density.max()
        # Local empirical Bayes also sets to zero the coefficients of terms that are in.
        local = fit.prior == EmpiricalBayes("local")
        mass = slab.mass[0] if local else fit.coefficient_inclusion[own]
        before, prior = self._prior_mass(own), self._slab(column)
        # Even a mass that rounds to 1 keeps its spike, to show that there could have been one.
        mass = min(mass, 1 - 1e-12) if before < 1 else round(mass, 12)
        posterior = Ridge(grid + shift, density, 1.0 if noise[0] else mass)
        above = None if prior is None else Ridge.of(prior, before, posterior)
        return draw_ridges(ax, encoding.coefficients[column], posterior, above)

    def residuals(self, *, ax: Axes | None = None) -> Axes:
        """Residuals against fitted values: Pearson's for counts, and binned for classes."""
        fit, rows = self._fit, self._some_rows()
        fitted, seen = in_blocks(fit, rows, fit.predictive.mean), rows.y
        weights, weight_type = rows.weights, fit.data.outcome.weight_type
        ax = canvas.axes(ax)
        ax.axhline(0, color=GREY, linewidth=0.8)
        title = canvas.part_of(len(rows), fit.data.n_rows, "sampled rows")
        if rows.exit is not None:
            response, information = fit.family.working_response(rows, np.log(fitted) - rows.offset)
            gaps = (response + rows.offset - np.log(fitted)) * np.sqrt(information / weights)
            draw_points(ax, fitted, gaps, BLUE)
            _ratio_axis(ax, fitted)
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
        variance = np.maximum(fit.fitted_family.variance(fitted, rows.trials), 1e-300)
        draw_points(ax, fitted, gaps * np.sqrt(weights / variance), BLUE)
        label = "Residual" if (weights == 1).all() else "Weighted residual"
        if (variance != 1).any():
            label = "Pearson residual"
        return canvas.caption(ax, f"Fitted {canvas.short(fit.data.outcome.name)}", label, title)

    def survival(self, new: Any, *, level: float | None = 0.95, ax: Axes | None = None) -> Axes:
        """For a Cox fit: the curves of a few rows, named by their index, with pointwise bands."""
        return draw_survival(ax, self._fit, new, level)

    def _of_table(self, coefficient: int) -> int:
        """Its place if each column had only one."""
        return coefficient // self._fit.data.encoding.predictors

    def _prior_mass(self, column: int) -> float:
        """The prior probability that the coefficient is not zero."""
        return 1.0

    def _column(self, name: str | None) -> int:
        fit, encoding = self._fit, self._fit.coefficients
        names, first = encoding.coefficients, int(fit.data.encoding.intercept)
        inclusion = fit.coefficient_inclusion[first:]
        if fit.family.has_nuisance and (
            name.startswith("Intercept") if name else not inclusion.any()
        ):
            raise BayesiftError(f"The {fit.family.name} family has no intercept to draw.")
        if name is None:
            likeliest = first + int(inclusion.argmax()) if inclusion.any() else 0
            return likeliest * fit.data.encoding.predictors
        if name in encoding.by_level:
            raise BayesiftError(f"{name!r} has no coefficient. See group_effects for its levels.")
        if name not in names:
            terms = {term.name: term.labels for term in encoding.terms if term.name == name}
            own = terms.get(name) or [find_term(name, dict.fromkeys(names), "coefficient")]
            if len(own) > 1:
                raise BayesiftError(f"{name!r} has several coefficients. Name one: {listing(own)}.")
            name = own[0]
        return names.index(name)

    def _slab(self, column: int) -> Any:
        """The coefficient's prior given inclusion, if proper. A g-prior's inherits σ's flatness."""
        from scipy.stats import norm, t

        prior, data = self._fit.prior, self._fit.data
        if isinstance(prior, NormalInverseGamma):
            names, full = data.encoding.coefficients, np.ndim(prior.scale) == 2
            scale = np.diag(prior.scale) if full else spread_over(prior.scale, names, np.nan)
            mean = spread_over(prior.mean, names, 0)[column]
            return t(2 * prior.a, mean, np.sqrt(scale[column] * prior.b / prior.a))
        needed = data.rows if self._fit.family.needs_rows else data.products
        if not isinstance(prior, Normal) or needed is None:
            return None
        slab = self._fit.family.marginal(data, prior).slab  # type: ignore[attr-defined]
        if not slab.proper[column]:
            return None
        term = np.flatnonzero(slab.first == slab.first[column])
        factor = np.linalg.inv(slab.root(term[None])[0])[term == column]
        return norm(slab.mean[column], np.linalg.norm(factor))

    def _spreads(self) -> Floats | float:
        """The standard deviation of each coefficient's column, without the intercept."""
        data = self._fit.data.observed
        if data.products is None:
            return np.nan
        variances = data.products.squares[:-1] / data.products.weight / (1 - 1 / data.n_rows)
        return np.repeat(np.sqrt(variances), data.encoding.predictors)

    def _some_rows(self) -> Rows:
        """The fitted rows, or as many of them as a picture can show."""
        rows = self._fit.data.observed.require_rows()
        if len(rows) <= _MOST_POINTS:
            return rows
        return rows[np.sort(np.random.default_rng(0).choice(len(rows), _MOST_POINTS, False))]


def draw_points(ax: Axes, x: Floats, y: Floats, colour: str) -> None:
    size, alpha = (22, 0.8) if len(x) <= 300 else (7, 0.4)
    ax.scatter(x, y, size, colour, alpha=alpha, linewidths=0, rasterized=len(x) > 300, zorder=3)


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


def _ratio_axis(ax: Axes, ratios: Floats) -> None:
    span = np.nanmax(ratios) / np.nanmin(ratios)
    ax.set_xscale("log")
    if span < 1e6:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if span < 300 else (1,)))
    else:  # Under separation the labels are long, so there is room for few. One of them is 1.
        step = np.ceil(np.log10(span) / 4)
        ax.xaxis.set_major_locator(FixedLocator(list(10 ** (step * np.arange(-4, 5)))))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_locator(NullLocator())
