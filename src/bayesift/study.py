"""Data that are ready to fit: coded, reduced to cross-products, and pruned."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.build import Rows, build
from bayesift.design.collinearity import check_outcome, prune
from bayesift.design.cross_products import CrossProducts, QRCrossProducts, cross_products
from bayesift.design.encoding import Encoding
from bayesift.design.layout import TermLayout, assign_roles
from bayesift.design.outcome import Outcome
from bayesift.design.partialling import CentredDesign, PartialledDesign
from bayesift.design.source import refuse
from bayesift.design.spec import ModelSpec, Names, as_names
from bayesift.design.terms import Style
from bayesift.errors import BayesiftError
from bayesift.families import CountFamily, Family, as_family, settle_family
from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.g_priors import GPriorMarginal
from bayesift.marginal.laplace import LaplaceMarginal
from bayesift.marginal.normal import NormalMarginal
from bayesift.moments import Moments
from bayesift.priors.base import Prior
from bayesift.priors.g import ZellnerPrior
from bayesift.priors.normal import Normal

_COPIED_CELLS = 2_000_000


@dataclass(frozen=True)
class ModelData:
    encoding: Encoding
    outcome: Outcome
    family: Family
    layout: TermLayout
    n_rows: int
    notes: tuple[str, ...]
    fingerprint: tuple[Floats, Floats, Floats]  # of which rows were used, their weights, and y
    products: CrossProducts | None
    rows: Rows | None = None  # never stored
    standardised: bool = False  # from correlations alone, so nothing can be predicted

    @cached_property
    def partialled(self) -> PartialledDesign:
        if self.products is None:
            raise _needs_rows()
        return PartialledDesign(
            CentredDesign(self.products, self.encoding.intercept), self.layout.base
        )

    @property
    def borrows_rows(self) -> bool:
        """Does the evidence read the caller's own array, which the caller may yet change?"""
        reads = isinstance(self.family, CountFamily) or not isinstance(
            self.products, QRCrossProducts
        )
        return reads and self.rows is not None and self.rows.X.size > _COPIED_CELLS

    def check_rows(self) -> Rows:
        if self.rows is None or self.products is None:
            raise _needs_rows()
        weights = np.ones(self.n_rows) if self.rows.weights is None else self.rows.weights
        some = np.unique(np.linspace(0, self.rows.X.shape[1] - 1, 200).astype(int))
        mean = weights @ self.rows.X[:, some] / weights.sum() if self.rows.X.shape[1] else 0
        spread = np.sqrt(self.products.squares[some] / weights.sum())
        if not np.allclose(mean, self.products.mean[some], 1e-9, 1e-9 * spread) and len(some) > 1:
            raise BayesiftError("The data have been changed since the fit. Fit them again.")
        return self.rows

    def checked(self, prior: Prior) -> "ModelData":
        """Refuse an outcome without noise, unless the prior says how large the noise is."""
        if prior.has_proper_noise or isinstance(self.family, CountFamily):
            return self
        names, outcome = self.encoding.coefficients, self.outcome.name
        return self.noting(check_outcome(self.partialled, self.layout.columns, names, outcome))

    def noting(self, notes: list[str]) -> "ModelData":
        return replace(self, notes=(*self.notes, *notes)) if notes else self

    def marginal(self, prior: Prior) -> MarginalLikelihood:
        layout, partialled = self.layout, self.partialled
        if self.borrows_rows:
            self.check_rows()
        if isinstance(self.family, CountFamily):
            if self.rows is None:
                raise _needs_rows()
            if isinstance(prior, ZellnerPrior) or (
                isinstance(prior, Normal) and prior.noise_sd is None
            ):
                return LaplaceMarginal(
                    self.encoding, layout, partialled, self.rows, self.family, prior
                )
            raise BayesiftError(f"{prior} is about Gaussian noise, which {self.family.name} lacks.")
        if isinstance(prior, Normal):
            return NormalMarginal(self.encoding, layout, partialled, prior)
        if isinstance(prior, ZellnerPrior):
            return GPriorMarginal(layout, partialled, prior, len(layout.columns))
        raise BayesiftError(
            f"{type(prior).__name__} is a prior for one model. Use it with regress."
        )

    def base_alone(self) -> "ModelData":
        none = self.layout.columns[:0]
        edges = self.layout.edges[:1]
        bare = replace(self.layout, names=(), edges=edges, columns=none, parents={}, stage=none)
        return replace(self, layout=bare)

    def settled_by(self, marginal: MarginalLikelihood) -> "ModelData":
        """With the dispersion that the evidence has estimated, if any."""
        if isinstance(marginal, LaplaceMarginal):
            return replace(self, family=marginal.likelihood.family)
        return self

    def without_rows(self) -> "ModelData":
        return replace(
            self,
            rows=None,
            products=self.products if isinstance(self.products, QRCrossProducts) else None,
        )


def _needs_rows() -> BayesiftError:
    return BayesiftError("This needs the rows, which this fit does not hold. Fit the table again.")


def prepare(
    request: ModelSpec,
    family: Family | str | None,
    prior: Prior,
    always: Names = (),
    groups: Mapping[str, Names] | None = None,
    heredity: bool = True,
    selecting: bool = True,
) -> ModelData:
    family, rows = as_family(family), None
    normal = isinstance(prior, Normal)
    style = Style(
        factors=isinstance(prior, Normal) and prior.intercept_sd is not None,
        factors_without_intercept=selecting or normal,
        crossed_factors=normal or not heredity,
        crossed_numbers=not heredity or (selecting and normal and getattr(prior, "sd", 0) is None),
    )
    products: CrossProducts
    if isinstance(request.data, Moments):
        encoding, outcome, products, family, notes = request.data.coded(request, family, style)
    else:
        grouped = (
            [name for names in (groups or {}).values() for name in as_names(names)]
            if isinstance(groups, Mapping)
            else []
        )
        design = build(request, style, [*as_names(always), *grouped])
        encoding, outcome, rows = design.encoding, design.outcome, design.rows
        family, said = settle_family(family, outcome, rows.y)
        notes = [*design.notes, *said]
        if rows.X.size <= _COPIED_CELLS:
            rows = replace(
                rows, X=rows.X.copy(order="K") if isinstance(rows.X, np.ndarray) else rows.X.copy()
            )
        if isinstance(family, CountFamily):
            _check_counts(family, outcome, rows)
        y = rows.y if rows.offset is None else rows.y - rows.offset
        products = cross_products(rows.X, y, rows.weights)
    if not np.isfinite(products.squares).all():
        raise BayesiftError("Some values are too large to square (beyond 1e150). Rescale them.")
    roles = assign_roles(encoding, always, groups, heredity)
    layout, pruned = prune(roles, encoding, CentredDesign(products, encoding.intercept))
    if any(
        part.coding == "centred" or part.centre for term in encoding.terms for part in term.parts
    ):
        notes.append(_CENTRED)
    standardised = isinstance(request.data, Moments) and request.data.standardised
    fingerprint = _fingerprint(products, rows)
    notes += [*roles.notes, *pruned]
    return ModelData(
        encoding,
        outcome,
        family,
        layout,
        products.n,
        tuple(notes),
        fingerprint,
        products,
        rows,
        standardised,
    )


_CENTRED = (
    "Some factors or crossed numbers are centred, so that their coding does not sway the "
    "answer. The intercept and the main effects are then those at the average."
)


def _check_counts(family: CountFamily, outcome: Outcome, rows: Rows) -> None:
    trials = np.ones(len(rows.y)) if rows.trials is None else rows.trials
    need = f"{family.support}, for the {family.name} family"
    refuse(family.unsuited(rows.y, trials), outcome.name, rows.y, rows.index, need)
    if family.is_constant(rows.y, trials):
        raise BayesiftError(
            f"The outcome {outcome.name!r} is constant, so there is nothing to explain."
        )


def _fingerprint(products: CrossProducts, rows: Rows | None) -> tuple[Floats, Floats, Floats]:
    """Sums that do not depend on the order of the rows, and tell nothing about any one of them."""
    weighed = np.array([products.weight, products.log_weights])
    mean, squares = products.mean[-1], products.squares[-1]
    if rows is not None and rows.offset is not None:
        weights = np.ones(products.n) if rows.weights is None else rows.weights
        mean = weights @ rows.y / products.weight
        squares = weights @ (rows.y - mean) ** 2
    trials = products.n if rows is None or rows.trials is None else rows.trials.sum()
    gaps = 0 if rows is None else rows.gaps
    spread = np.sqrt(squares) or 1
    return (
        np.array([products.n, gaps], float),
        weighed,
        np.array([mean / spread, np.log(spread), trials]),
    )
