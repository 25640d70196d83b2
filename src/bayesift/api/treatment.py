"""Fit so that a treatment's effect can be trusted, and keep that effect with the fit."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from bayesift.design.scenarios import changed_by
from bayesift.design.source import Source
from bayesift.design.spec import ModelSpec, as_names
from bayesift.errors import BayesiftError, NeedsRows, notes_on, quietly, warn
from bayesift.fitting.confounders import (
    Search,
    among_the_rest,
    kept_terms,
    treatment_inclusion,
)
from bayesift.fitting.options import FitOptions, SelectOptions
from bayesift.fitting.recipe import for_refits
from bayesift.fitting.records import FitRecord, SelectionRecord
from bayesift.moments import Moments
from bayesift.posterior.comparison import Treatment
from bayesift.priors import Reference
from bayesift.summaries.effect import change_of, compare

Record = TypeVar("Record", bound=FitRecord)

_KEPT = "In every model, since they may predict the treatment: {}."
_NO_ROOM = (
    "The rows are too few to adjust for all that predicts the treatment, so its effect may be "
    "confounded by {}."
)


def fit_treatment(
    fit: Callable[[ModelSpec, Any], Record],
    spec: ModelSpec,
    options: FitOptions,
    search: Search,
) -> Record:
    """`fit` is the fit without a treatment, and `search` selects the terms that predict it."""
    if not isinstance(name := options.treatment, str):
        raise BayesiftError(f"treatment must be the name of one term, not {name!r}.")
    if isinstance(spec.data, Moments):
        raise NeedsRows("A treatment needs the rows, and not their Moments. Fit the table itself.")
    spec = replace(spec, data=Source.of(spec.data))
    if not isinstance(options, SelectOptions) and (record := _unshrunk(fit, spec, options, name)):
        return record
    always = [*as_names(options.always), *_own_terms(spec, name)]
    adjusted = replace(options, treatment=None, always=always)
    with quietly():
        first = fit(spec, for_refits(adjusted))
    change_of(first, name)  # to refuse now an effect that cannot be had
    inclusion = treatment_inclusion(first, name, search)
    outcome, effective_n = np.ones(len(inclusion)), np.inf
    if isinstance(first, SelectionRecord):
        outcome, effective_n = first.result.inclusion, first.space.effective_n
    kept = kept_terms(first, inclusion, effective_n)
    adjusted = replace(adjusted, always=[*always, *kept])
    if isinstance(first, SelectionRecord) and isinstance(adjusted, SelectOptions):
        adjusted.model_prior = among_the_rest(first.priors.model_prior, first, kept)
    record = fit(spec, adjusted)

    is_kept, values = inclusion.index.isin(kept), inclusion.to_numpy()
    lost = notes_on(_NO_ROOM, inclusion.index[(values > 0.5) & ~is_kept])
    for warning in lost:
        warn(warning)
    order = np.lexsort((-outcome, -values.round(2)))
    shown = order[(is_kept | (values > 0.5) | (outcome > 0.5))[order]]
    parts = (
        tuple(inclusion.index[shown]),
        values[shown].astype(float),
        outcome[shown],
        is_kept[shown],
    )
    record = replace(record, notes=(*record.notes, *notes_on(_KEPT, kept), *lost))
    return _holding(record, Treatment(name, compare(record, name), *parts), options)


def _unshrunk(
    fit: Callable[[ModelSpec, Any], Record], spec: ModelSpec, options: FitOptions, name: str
) -> Record | None:
    """One model that shrinks no term has lost no confounder, and stands as it is."""
    record, none = fit(spec, replace(options, treatment=None)), np.empty(0)
    codings = [factor.coding for factor in record.data.encoding.by_level.values()]
    if not isinstance(record.prior, Reference) or "shrunk" in codings:
        return None
    return _holding(
        record, Treatment(name, compare(record, name), (), none, none, none > 0), options
    )


def _holding(record: Record, treatment: Treatment, options: FitOptions) -> Record:
    """A refit chooses the confounders anew."""
    assert record.recipe is not None
    recipe = replace(record.recipe, options=for_refits(replace(options, family=record.family)))
    return replace(record, treatment=treatment, recipe=recipe)


def _own_terms(spec: ModelSpec, name: str) -> list[str]:
    """Those that are made from the treatment's column alone, such as dose and I(dose^2)."""
    products = spec.formula_for(spec.data).products
    columns = {*changed_by(name, products).columns}
    return [term for term, own in products.items() if all({*e.columns} == columns for e in own)]
