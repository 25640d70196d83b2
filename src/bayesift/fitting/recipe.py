"""The table and the options of a fit, from which it can be repeated on other rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesift.arrays import Bools, Floats
from bayesift.design.data import ModelData
from bayesift.design.formula import Formula
from bayesift.design.source import Source
from bayesift.design.spec import ModelSpec
from bayesift.errors import quietly
from bayesift.families import Family
from bayesift.fitting.independence.remedies import found_arrays
from bayesift.fitting.options import ModelOptions, SelectOptions
from bayesift.io import Table

REFIT_TOLERANCE = 0.02


@dataclass(frozen=True)
class Recipe:
    """It is never stored."""

    fitter: Callable[[ModelSpec, Any], Any] | None  # None for one model out of a selection
    spec: ModelSpec  # whose formula is parsed, and whose data are a `Source` of the fitted rows
    options: ModelOptions
    adjusted: "Recipe | None" = None  # with a treatment's confounders as they were chosen

    @classmethod
    def of(
        cls,
        fitter: Callable[[ModelSpec, Any], Any],
        spec: ModelSpec,
        options: ModelOptions,
        prepared: ModelData,
        fitted: ModelData,
        family: Family,
    ) -> "Recipe | None":
        """None for cross-products, which have no table. Clusters or times that were found stay."""
        if prepared.rows is None or (source := prepared.rows.source) is None:
            return None
        formula, outcome = spec.formula_for(source), fitted.outcome
        source = replace(source, arrays={**source.arrays, **found_arrays(prepared, fitted)})
        source = _kept(source, [*formula.columns, *outcome.columns()], prepared.rows.is_borrowed)
        weight_type = outcome.weight_type if outcome.has("weights") else None
        scope = prepared.encoding.evaluator.borrowed
        spec = replace(spec.on(source), scope=scope, weight_type=weight_type, parsed=formula)
        options = for_refits(replace(options, family=family))
        return cls(fitter, spec, options)

    @property
    def source(self) -> Source:
        source: Source = self.spec.data
        return source

    @property
    def formula(self) -> Formula:
        assert self.spec.parsed is not None
        return self.spec.parsed

    def refit(self, kept: Bools, counts: Floats | None = None) -> Any:
        """The record of these rows. `counts`, for all the rows, replace frequency weights."""
        assert self.fitter is not None
        spec = self.spec.on(self.source.take(kept))
        if counts is not None:
            spec = replace(spec, companions={**spec.companions, "weights": counts[kept]})
        with quietly():
            return self.fitter(spec, self.options)


def for_refits(options: ModelOptions) -> ModelOptions:
    """They are many, and each needs fewer digits than the fit itself."""
    if not isinstance(options, SelectOptions):
        return options
    tolerance = max(options.tolerance, REFIT_TOLERANCE)
    return replace(options, tolerance=tolerance, executor=None, checkpoint=None, progress=False)


def _kept(source: Source, columns: list[str], is_large: bool) -> Source:
    """A copy of the columns that are used. A large table is borrowed, and has a checksum."""
    arrays = {role: values.copy() for role, values in source.arrays.items()}
    frame, sparse = source.frame, source.sparse
    if sparse is not None:
        sparse = sparse if is_large else sparse.copy()
    elif not (is_used := np.asarray(frame.columns.isin(columns))).all() and not is_large:
        frame = frame.loc[:, is_used]
    return Source(Table(frame.copy(deep=not is_large)), sparse, source.positional, arrays)
