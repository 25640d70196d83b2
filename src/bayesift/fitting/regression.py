"""From data and a prior to the posterior of one model."""

from dataclasses import replace

import numpy as np

from bayesift.arrays import Ints
from bayesift.design.collinearity import ALREADY_HELD, least_squares, unit_columns
from bayesift.design.data import ModelData
from bayesift.design.partialling import COLLINEAR
from bayesift.design.stacking import stacked
from bayesift.errors import BayesiftError, count, listing, notes_on
from bayesift.families import Family
from bayesift.fitting.adapt import adapt
from bayesift.fitting.levels.corrections import corrected_r2, corrections
from bayesift.fitting.records import LogMarginals, RegressionRecord, SelectionRecord
from bayesift.fitting.robust import unadjusted, with_own_checks
from bayesift.marginal.base import as_models
from bayesift.parallel import Workers
from bayesift.posterior.mixture import Mixture
from bayesift.priors import Prior, Reference
from bayesift.priors.g import SingleG


def fit_regression(
    data: ModelData, family: Family, prior: Prior, terms: Ints
) -> tuple[RegressionRecord, list[str]]:
    """Also returns the notes that are warnings."""
    model, long = as_models([terms]), stacked(data)
    marginal, columns = family.marginal(long, prior), long.layout.columns_of(terms)
    notes = family.check_models(data, prior, data.layout.columns_of(terms))
    data = with_own_checks(data, family, marginal)
    aliased = np.setdiff1d(columns, marginal.layout.bases_of(model))
    notes += notes_on(ALREADY_HELD, [long.encoding.coefficients[c] for c in aliased])
    scores = marginal.score(model)
    if scores.log_bayes_factor[0] == -np.inf:
        raise _cannot_fit(long, columns, marginal.most_columns)
    base = marginal.log_base_marginal()
    base += 0 if data.levels is None else data.levels.log_factor
    observed = unadjusted(marginal, long, family)
    estimates = observed.estimates(model, np.ones(1))
    notes += [estimate.note(name) for name, estimate in estimates.items()]
    r2 = scores.r2 if observed is marginal else observed.score(model).r2
    log_bayes_factor = float(scores.log_bayes_factor[0])
    if data.pilot is not None:
        own = np.flatnonzero(np.isin(data.layout.with_columns, terms))
        (gain, unexplained), base_gain = corrections(
            data, family, prior, as_models([own]), scores.log_bayes_factor
        )
        base, log_bayes_factor = base + base_gain, log_bayes_factor + float(gain[0, 0])
        r2 = corrected_r2(r2, unexplained[0])
    log_marginals = LogMarginals(base + log_bayes_factor, base - marginal.score_offset)
    columns, g = columns[~np.isin(columns, aliased)], None
    if isinstance(prior, SingleG) and len(columns):
        g = float(np.squeeze(prior.value(marginal.dimensions, len(columns), scores.fit)))
    record = RegressionRecord(
        data,
        family,
        estimates,
        prior,
        (*data.notes, *notes, *marginal.notes, *marginal.warnings),
        terms,
        Mixture.of(marginal, model, np.ones(1), Workers(1)),
        float(r2[0]),
        g,
        marginal.shrinkage(np.r_[long.layout.base, columns]),
        None if isinstance(prior, Reference) else log_marginals,
    )
    return record, list(marginal.warnings)


def one_model(selection: SelectionRecord, terms: Ints) -> RegressionRecord:
    """It shares the selection's errors, unless the variances of its levels must be learned anew."""
    data, family, prior = selection.data, selection.family, selection.prior
    if data.levels is not None and data.levels.is_learned:
        data, choice = adapt(data.observed, family, prior, data.errors, prior.adapts, terms)
        data = choice.applied_to(data)
    recipe = selection.recipe and replace(selection.recipe, fitter=None)
    return replace(fit_regression(data, family, prior, terms)[0], recipe=recipe)


def _cannot_fit(data: ModelData, columns: Ints, most_columns: int) -> BayesiftError:
    if len(columns) > most_columns:
        return BayesiftError(
            f"{count(data.n_rows, 'row')} cannot determine {len(columns) + len(data.layout.base)} "
            "coefficients. Drop terms, or let select choose among them."
        )
    _, inflation, _ = least_squares(unit_columns(data.partialled, columns), data.partialled.y)
    collinear = columns[inflation >= min(1 / COLLINEAR, inflation.max() / 100)]
    return BayesiftError(
        f"{listing(data.encoding.coefficients[c] for c in collinear)} are copies or exact "
        "combinations of one another, so their coefficients cannot be told apart. Drop one of them."
    )
