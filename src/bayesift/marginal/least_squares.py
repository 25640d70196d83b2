"""Evidence in the form that the Gaussian fast paths take: a least-squares problem and tables."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints, inverse_of
from bayesift.design.collinearity import forward_path, least_squares
from bayesift.design.layout import TermLayout
from bayesift.design.partialling import PartialledDesign
from bayesift.kernels.curves import BayesFactorCurves
from bayesift.marginal.curves import CurveBuilder
from bayesift.marginal.slab import Slab


class ExactMoments(NamedTuple):
    """Posterior moments of the coefficients of `columns`. All other coefficients are zero."""

    columns: Ints
    mean: Floats
    second: Floats  # E[β β']
    noise: float  # E[σ²]


class TermDiagnostics(NamedTuple):
    strength: Floats  # like a squared t statistic
    rounding: Floats  # the error in a log Bayes factor from putting the term in a Gram matrix
    inflation: Floats  # the variance inflation factor


@dataclass(frozen=True)
class LeastSquaresProblem:
    """A model's log Bayes factor is curve(k, r) + its terms' log factors − ½ log det, if penalised.

    Column j is `scale[j]` times the design's, and y is the outcome over `y_scale`; its length is 1.
    A `slab` adds rows that stand for the prior, in units of the known noise `noise_sd`.
    """

    layout: TermLayout
    partialled: PartialledDesign
    scale: Floats  # by coefficient
    y_scale: float
    log_factor: Floats  # by term
    tabulator: CurveBuilder
    most_columns: int
    slab: Slab | None = None
    noise_sd: float = 0

    def curves(self, columns: int) -> BayesFactorCurves:
        return self.tabulator.up_to(min(columns, self.most_columns))

    def matrix(self, terms: Ints) -> Floats:
        """y, and then these terms' columns."""
        columns = self.layout.columns_of(terms)
        matrix = np.column_stack([self.partialled.y, self.partialled[columns]])
        scale = np.r_[1 / self.y_scale, self.scale[columns]]
        matrix *= scale
        if self.slab is not None:
            root = self.slab.root(columns[None])[0] * self.noise_sd
            prior_rows = np.column_stack([root @ self.slab.mean[columns], root])
            matrix = np.vstack([matrix, prior_rows * scale, np.zeros(len(scale))])
            # The other terms' prior rows touch only y, so one row does for them all.
            matrix[-1, 0] = np.sqrt(max(0, 1 - matrix[:, 0] @ matrix[:, 0]))
        return matrix

    def with_base(self, terms: Ints, mean: Floats, second: Floats, noise: float) -> ExactMoments:
        """From the moments of these terms' scaled coefficients to those of all, on their scale."""
        partialled, columns = self.partialled, self.layout.columns_of(terms)
        k0, unit = len(partialled.base), self.scale[columns] * self.y_scale
        inverse = inverse_of(partialled.triangle)
        # The base coefficients are those of y - X β on the base, plus independent noise.
        both = np.column_stack([partialled.columns.y, -partialled.columns[columns] * unit])
        lift = np.vstack([inverse @ partialled.basis.T @ both, np.diag(np.r_[0, unit])[1:]])
        joint = np.block([[np.ones((1, 1)), mean[None]], [mean[:, None], second]])
        second = lift @ joint @ lift.T
        noise *= self.y_scale**2
        second[:k0, :k0] += noise * inverse @ inverse.T
        return ExactMoments(np.r_[partialled.base, columns], lift @ joint[0], second, noise)

    @cached_property
    def diagnostics(self) -> TermDiagnostics:
        """Judge each term by the full model, or by forward selection if that cannot be fitted."""
        layout, df = self.layout, self.partialled.df
        terms = np.arange(len(layout))
        if not self.partialled.columns.has_gram_matrix or (
            len(layout.owner) >= df and self.slab is None
        ):
            path, _ = forward_path(self.partialled, layout.columns, min(df // 2, 12))
            terms = np.unique(layout.owner[np.isin(layout.columns, path)])
            terms = terms[np.cumsum(layout.widths[terms]) < df]
        matrix = self.matrix(terms)
        unit = matrix / np.linalg.norm(matrix, axis=0)
        beta, inflation, r = least_squares(unit[:, 1:], unit[:, 0])
        r = max(r, 1e-30)
        rows = df if self.slab is None else max(df, r * (self.y_scale / self.noise_sd) ** 2)
        alone = self.partialled.inner(self.partialled.y[:, None])[0, layout.columns] ** 2
        alone /= self.partialled.squares[layout.columns] * (self.partialled.rss or 1)
        strength, rounding, most_inflation = np.zeros((3, len(layout)))
        np.maximum.at(strength, layout.owner, np.log1p(df * alone) / 10)
        owner = np.repeat(terms, layout.widths[terms])
        np.maximum.at(strength, owner, rows * beta**2 / inflation / r)
        # Any model that matters has coefficients within some standard errors of these.
        np.maximum.at(rounding, owner, 2.2e-16 * (rows * beta**2 / r + 30 * inflation))
        np.maximum.at(most_inflation, owner, inflation)
        return TermDiagnostics(strength, rounding, most_inflation)

    @property
    def suits_gram_matrix(self) -> bool:
        """Is it precise enough to sample? Exact dependence is harmless: it is blocked anyway."""
        _, rounding, inflation = self.diagnostics
        return not ((rounding > 1e-3) & (inflation < 1e14)).any()
