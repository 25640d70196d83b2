"""Fit so that a treatment's effect can be trusted, and keep that effect with the fit."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from bayesift.design.scenarios import changed_by
from bayesift.design.source import Source
from bayesift.design.spec import ModelSpec, as_names
from bayesift.design.terms import is_named
from bayesift.errors import BayesiftError, NeedsRows, notes_on, quietly, warn
from bayesift.fitting.confounders import (
    Search,
    among_the_rest,
    check_identified,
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
    """`fit` looks for no confounders, and `search` selects the terms that predict a treatment."""
    record = _fitted(fit, spec, options, search)
    assert record.recipe is not None
    recipe = replace(  # A refit chooses the confounders anew.
        record.recipe,
        fitter=partial(fit_treatment, fit, search=search),
        options=for_refits(replace(options, family=record.family)),
        adjusted=record.recipe,
    )
    return replace(record, recipe=recipe)


def _fitted(
    fit: Callable[[ModelSpec, Any], Record], spec: ModelSpec, options: FitOptions, search: Search
) -> Record:
    if not isinstance(name := options.treatment, str):
        raise BayesiftError(f"treatment must be the name of one term, not {name!r}.")
    if isinstance(spec.data, Moments):
        raise NeedsRows("A treatment needs the rows, and not their Moments. Fit the table itself.")
    spec = replace(spec, data=Source.of(spec.data))
    if not isinstance(options, SelectOptions) and (record := _unshrunk(fit, spec, options, name)):
        return record
    always = [*as_names(options.always), *_own_terms(spec, options, name)]
    adjusted = replace(options, always=always)
    with quietly():
        first = fit(spec, for_refits(adjusted))
    change_of(first, name)  # to refuse now an effect that cannot be had
    inclusion = treatment_inclusion(first, name, search)
    outcome, effective_n = np.ones(len(inclusion)), np.inf
    if isinstance(first, SelectionRecord):
        outcome, widths = first.result.inclusion, first.space.layout.widths.clip(1)
        # The space counts the rows in terms of an average width, and the room is in columns.
        effective_n = first.space.effective_n * max(widths.sum(), 1) / max(len(widths), 1)
    kept = kept_terms(first, inclusion, effective_n)
    adjusted = replace(adjusted, always=[*always, *kept])
    if isinstance(first, SelectionRecord) and isinstance(adjusted, SelectOptions):
        adjusted.model_prior = among_the_rest(first.priors.model_prior, first, kept)
    record = fit(spec, adjusted)
    check_identified(record, name)

    if isinstance(record, SelectionRecord):  # One that is still a candidate has one probability.
        final = pd.Series(record.result.inclusion, record.data.layout.names)
        final = final.reindex(inclusion.index)
        outcome = np.where(final.isna(), outcome, final)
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
    return replace(record, treatment=Treatment(name, compare(record, name), *parts))


def _unshrunk(
    fit: Callable[[ModelSpec, Any], Record], spec: ModelSpec, options: FitOptions, name: str
) -> Record | None:
    """One model that shrinks no term has lost no confounder, and stands as it is."""
    record, none = fit(spec, options), np.empty(0)
    codings = [factor.coding for factor in record.data.encoding.by_level.values()]
    if not isinstance(record.prior, Reference) or "shrunk" in codings:
        return None
    check_identified(record, name)
    return replace(
        record, treatment=Treatment(name, compare(record, name), (), none, none, none > 0)
    )


def _own_terms(spec: ModelSpec, options: FitOptions, name: str) -> list[str]:
    """Those that are made from the treatment's column alone, such as dose and I(dose^2)."""
    products = spec.formula_for(spec.data).products
    columns = {*changed_by(name, products).columns}
    terms = [term for term, own in products.items() if all({*e.columns} == columns for e in own)]
    if not terms:
        raise BayesiftError(
            f"The treatment {name!r} is only in terms with other columns. Give it a term of its "
            "own too, as a*b does where a:b does not."
        )
    groups = options.groups if isinstance(options, SelectOptions) else None
    for group, members in groups.items() if isinstance(groups, Mapping) else ():
        if any(is_named(term, as_names(members)) for term in terms):
            raise BayesiftError(
                f"The treatment {name!r} is in every model, so it cannot be in the group "
                f"{group!r}. Take it out, and name the others in always= if they must be in too."
            )
    return terms
