"""From data and priors to the posterior over models."""

from dataclasses import replace

import numpy as np

from bayesift.design.collinearity import collinearity_notes, untested_notes
from bayesift.design.data import ModelData
from bayesift.design.layout import TermLayout
from bayesift.design.stacking import stacked
from bayesift.errors import BayesiftError
from bayesift.families import Family
from bayesift.fitting.averaging import LazyAverages
from bayesift.fitting.background import suit_to_width
from bayesift.fitting.levels.inclusion import AveragesWithFactors, with_factors
from bayesift.fitting.records import Priors, SelectionRecord
from bayesift.fitting.robust import unadjusted, with_own_checks
from bayesift.marginal.base import MarginalLikelihood
from bayesift.priors.g import Criterion
from bayesift.search.context import Context
from bayesift.search.dispatch import search
from bayesift.search.result import SearchOptions
from bayesift.search.space import ModelSpace


def fit_selection(
    data: ModelData, family: Family, priors: Priors, options: SearchOptions, context: Context
) -> tuple[SelectionRecord, list[str]]:
    """Also returns the notes that are warnings."""
    long, threads = stacked(data), context.workers.threads
    layout = long.layout.searched()
    searched = long if layout is long.layout else replace(long, layout=layout)
    if data.levels is not None and data.levels.is_learned:
        data.observed.require_rows()
    marginal = family.marginal(searched, priors.prior)
    notes = family.check_models(data, priors.prior, data.layout.columns)
    data = with_own_checks(data, family, marginal)
    space = _model_space(marginal, priors, long.layout)
    suited = suit_to_width(marginal, space, searched, family, data.encoding.predictors)
    space, notes = suited.space, notes + suited.notes
    if suited.data is not searched:
        data = replace(data, adjustment=suited.data.adjustment)
    marginal, result = search(suited.marginal, space.searched(), options, context, suited.starts)
    plain = marginal if suited.background is None else suited.plain
    warnings = list(marginal.warnings)
    if not result.converged:
        warnings.append(result.notes[0])
    short = marginal.layout if long.encoding is data.encoding else data.layout.searched()
    notes += collinearity_notes(data.partialled, short, data.encoding.coefficients)
    observed = unadjusted(plain, searched, family)
    estimates = suited.estimates or observed.estimates(result.sample, result.weights)
    notes += [estimate.note(name) for name, estimate in estimates.items()]
    notes += [*marginal.notes, *marginal.warnings, *result.notes]
    notes += untested_notes(layout, marginal.most_columns)
    average_row = None
    if data.adjustment is not None and priors.prior.has_flat_base:
        average_row = data.adjustment.average_row
    lazy = LazyAverages(
        marginal, space.searched(), result, threads, observed, average_row, suited.background
    )
    averages: LazyAverages | AveragesWithFactors = lazy
    if data.pilot is not None:
        result, averages = with_factors(data, family, space, plain.prior, lazy)
    record = SelectionRecord(
        data,
        family,
        estimates,
        plain.prior,
        (*data.notes, *notes),
        priors,
        options,
        space,
        result,
        averages,
        score_offset=marginal.score_offset,
        threads=threads,
    )
    return record, warnings


def _model_space(marginal: MarginalLikelihood, priors: Priors, layout: TermLayout) -> ModelSpace:
    prior = priors.prior
    max_size = len(layout) if priors.max_size is None else min(len(layout), priors.max_size)
    widest = np.sort(layout.widths)[::-1][:max_size].sum()
    limit = max(0, marginal.partialled.df - marginal.least_residual_df)
    if isinstance(prior, Criterion) and widest > limit:
        raise BayesiftError(
            f"With {len(layout.columns):,} columns and {marginal.columns.n:,} rows, "
            f"{type(prior).__name__} would run to a model that fits perfectly. Set a max_size well "
            "below the number of rows, or use the default prior."
        )
    effective_n = marginal.effective_n * max(1, len(layout)) / max(1, layout.widths.clip(1).sum())
    return ModelSpace(layout, priors.model_prior, int(max_size), effective_n)
