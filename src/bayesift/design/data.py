"""Data that are ready to fit: coded, reduced to cross-products, and pruned."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.adjustment import Adjustment
from bayesift.design.baselines import Baseline, Smearing
from bayesift.design.cross_products import CrossProducts, QRCrossProducts, cross_products
from bayesift.design.dependences import NO_DEPENDENCES, Dependences
from bayesift.design.encoding import Encoding
from bayesift.design.fingerprint import Fingerprint
from bayesift.design.gaps.columns import Block, blocks_of
from bayesift.design.layout import TermLayout
from bayesift.design.levels.effects import LevelEffects, Pilot
from bayesift.design.outcome import Outcome
from bayesift.design.partialling import CentredDesign, PartialledDesign
from bayesift.design.rows import Rows, RowStream
from bayesift.design.source import Matrix, is_sparse
from bayesift.design.spreads import Spreads
from bayesift.errors import BayesiftError

_NEEDS_ROWS = "This needs the rows, which this fit does not hold. Fit the table again."


@dataclass(frozen=True)
class ModelData:
    encoding: Encoding
    outcome: Outcome
    layout: TermLayout
    n_rows: int
    notes: tuple[str, ...]  # what was done to the table
    fingerprint: Fingerprint
    products: CrossProducts | None
    standardised: bool = False  # from correlations alone, so nothing can be predicted
    adjustment: Adjustment | None = None  # for robust errors
    absorbed: int = 0  # the columns that absorbed factors would add to the base
    levels: LevelEffects | None = None  # if the rows and their sums are whitened
    checks: Mapping[str, str] = field(default_factory=dict)  # what each found; "" if it passed
    column_blocks: tuple[Block, ...] | None = None  # unless the `products` can give them later
    imputed: int = 0  # rows that had gaps
    dependences: Dependences = NO_DEPENDENCES
    baseline: Baseline | None = None  # these four are worked out before the rows are let go
    smearing: Smearing | None = None
    spreads: Spreads | None = None
    ceiling: float | None = None  # on the log of a predicted mean, less its offset
    rows: Rows | None = None  # never stored, and nor is any of the next
    adapts: bool = False  # no prior was named, so the textbook model is not asked for
    has_treatment: bool = False  # whose average effect the errors must leave unbiased
    spares_base: bool = False  # from being moved, under robust errors, by the terms that are out
    original: "ModelData | None" = None  # before whitening
    long_rows: Rows | None = None  # after it, if the outcome has an η for each class
    pilot: Pilot | None = None  # if that rests on variances that were learned
    checksum: Floats | None = None  # of a large X, which is the caller's own array and may change
    real_rows: Rows | None = None  # if `rows` are stand-ins
    intercept_variance: float = 0.0  # that stand-ins leave out
    stream: RowStream | None = None  # in place of `rows`, until the errors have been chosen

    @cached_property
    def partialled(self) -> PartialledDesign:
        if self.products is None:
            raise BayesiftError(_NEEDS_ROWS)
        design = CentredDesign(self.products, self.encoding.intercept)
        return PartialledDesign(design, self.layout.base, self.absorbed)

    @property
    def is_clustered(self) -> bool:
        """Do the rows come in two clusters or more?"""
        rows = self.rows
        return rows is not None and rows.cluster is not None and bool(rows.cluster.any())

    @property
    def errors(self) -> str:
        return "normal" if self.adjustment is None else self.adjustment.errors

    def adjusted(self) -> "ModelData":
        """What the models are fitted to: these data, or their stand-ins under robust errors."""
        if self.adjustment is None:
            return self
        if self.adjustment.rows is not None:
            rows, variance = self.adjustment.rows, self.adjustment.intercept_variance
            data = replace(self, adjustment=None, rows=rows, real_rows=self.rows, checksum=None)
            return replace(data, intercept_variance=variance)
        return replace(self, adjustment=None, products=self.adjustment.products)

    @property
    def observed(self) -> "ModelData":
        """With the rows as they were in the table."""
        return self.original or self

    def blocks(self) -> tuple[Block, ...] | None:
        """The model of the columns, for the gaps of new rows. Wide fits of format 1 have none."""
        if self.column_blocks is not None or self.observed.products is None:
            return self.column_blocks
        return blocks_of(self.observed.products)

    def with_rows(self, rows: Rows) -> "ModelData":
        products = products_of(rows, self.outcome.weight_type)
        return replace(self, rows=rows, products=products, checksum=None)

    def require_rows(self) -> Rows:
        """The rows, if they are still here and still as they were fitted."""
        if self.rows is None:
            raise BayesiftError(_NEEDS_ROWS)
        if self.checksum is not None:
            squares = self.partialled.columns.products.squares[:-1]
            rounding = 1e-9 * np.sqrt(squares / self.rows.weights.mean())
            if not np.allclose(_checksum(self.rows.X), self.checksum, 1e-9, rounding):
                raise BayesiftError("The data have been changed since the fit. Fit them again.")
        return self.rows

    def guarded(self) -> "ModelData":
        """For a result to keep, after which the caller is free to change a borrowed X."""
        if self.rows is None or not self.rows.is_borrowed:
            return self
        return replace(self._with_blocks(), checksum=_checksum(self.rows.X))

    def _with_blocks(self) -> "ModelData":
        """Work them out now, if the sums that they come from will not last."""
        if self.original is None and isinstance(self.products, QRCrossProducts):
            return self
        return replace(self, column_blocks=self.blocks())

    def without_table(self) -> "ModelData":
        """Without what only the checks of the errors read."""
        rows = self.rows and replace(self.rows, source=None)
        original = self.original and self.original.without_table()
        return replace(self, rows=rows, original=original, stream=None)

    def without_rows(self) -> "ModelData":
        products = self.products if isinstance(self.products, QRCrossProducts) else None
        adjustment = None if self.adjustment is None else self.adjustment.without_rows()
        bare = replace(self._with_blocks(), rows=None, original=None, pilot=None, checksum=None)
        return replace(bare, products=products, adjustment=adjustment, long_rows=None)

    def base_alone(self) -> "ModelData":
        none, edges = self.layout.columns[:0], self.layout.edges[:1]
        bare = replace(self.layout, names=(), edges=edges, columns=none, parents={}, stage=none)
        return replace(self, layout=bare)


def products_of(rows: Rows, weight_type: str) -> CrossProducts:
    products = cross_products(*rows.regression)
    if weight_type != "frequency" and not np.ndim(rows.share):
        return products
    counts = rows.counts(weight_type)
    return products.counted_as(counts.sum(), float(counts @ np.log(rows.weights / counts)))


def _checksum(X: Matrix) -> Floats:
    """A random combination of the rows, which any change to a cell or to their order moves."""
    probe = np.random.default_rng(0).uniform(-1, 1, X.shape[0])
    if is_sparse(X) or X.dtype == np.float64:
        return np.asarray(probe @ X)
    return np.asarray(np.einsum("i,ij->j", probe, X))  # A product would copy X to convert it.
