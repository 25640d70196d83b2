"""The pictures that a selection and a single regression share."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from matplotlib.axes import Axes

from bayesift.design.terms import find_term
from bayesift.errors import BayesiftError, listing
from bayesift.fitting.records import FitRecord
from bayesift.posterior.effects import whole_coefficients
from bayesift.priors import EmpiricalBayes, Normal, NormalInverseGamma
from bayesift.priors.base import spread_over
from bayesift.views.plots import canvas
from bayesift.views.plots.checks import draw_calibration, draw_residuals
from bayesift.views.plots.effects import draw_curve, draw_steps
from bayesift.views.plots.ridges import ENDS, POINTS, Ridge, draw_ridges
from bayesift.views.plots.survival import draw_survival

F = TypeVar("F", bound=FitRecord)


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
        """Each term's effect over the round step in its label, as a ratio where there is one.

        `conditional` is given inclusion. `per_sd=True` moves numbers by one standard deviation,
        and False by one unit. A factor or a 0/1 column always moves from one value to another.
        """
        return draw_steps(ax, self._fit, level, conditional, per_sd, most)

    def effect(
        self, name: str | None = None, *, level: float = 0.95, ax: Axes | None = None
    ) -> Axes:
        """The effect of one column along its range, against its median or first level.

        It passes through splines and interactions, and is an average over the rows and the models.
        By default the column is the treatment, or else that of the leading term.
        """
        return draw_curve(ax, self._fit, name, level)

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
        return draw_residuals(ax, self._fit)

    def calibration(self, *, ax: Axes | None = None) -> Axes:
        """Observed against predicted in the fitted rows: by groups of like risk, for chances."""
        return draw_calibration(ax, self._fit)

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
