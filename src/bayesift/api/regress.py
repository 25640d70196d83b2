"""One model."""

from dataclasses import replace

import numpy as np

from bayesift.api.arguments import takes
from bayesift.api.select import search_models
from bayesift.api.treatment import fit_treatment
from bayesift.design.collinearity import without_aliased
from bayesift.design.data import ModelData
from bayesift.design.spec import ModelSpec
from bayesift.errors import warn
from bayesift.families import Family
from bayesift.fitting.adapt import adapt
from bayesift.fitting.options import RegressOptions
from bayesift.fitting.prepare import prepare
from bayesift.fitting.recipe import Recipe
from bayesift.fitting.records import RegressionRecord
from bayesift.fitting.regression import fit_regression
from bayesift.priors import as_prior
from bayesift.priors.g import ZellnerPrior
from bayesift.results.regression import Regression


@takes(RegressOptions)
def regress(spec: ModelSpec, options: RegressOptions) -> Regression:
    """Fit the one model that holds all the terms. The data are given as for `select`.

    The `always` terms and the intercept form the base model, which has a flat prior and is what
    the Bayes factor compares with. For a Gaussian outcome the posterior is exact.
    """
    return Regression(_with_treatment(spec, options))


def _with_treatment(spec: ModelSpec, options: RegressOptions) -> RegressionRecord:
    if options.treatment is None:
        return _fit(spec, options)
    return fit_treatment(_fit, spec, options, search_models)


def _fit(spec: ModelSpec, options: RegressOptions) -> RegressionRecord:
    prior = as_prior("reference" if options.prior is None else options.prior)
    adapts = options.prior is None or prior.adapts
    centring = prior.centring(False, True)._replace(shrinks=adapts, reads_codes=adapts)

    def prepared(spec: ModelSpec) -> tuple[ModelData, Family]:
        data, family = prepare(spec, options, centring)
        if isinstance(prior, ZellnerPrior):
            layout, notes = without_aliased(data.layout, data.encoding.coefficients)
            data = replace(data, layout=layout, notes=(*data.notes, *notes))
        return data, family

    data, family = prepared(spec)
    terms = np.arange(len(data.layout))
    adapted, choice = adapt(
        data, family, prior, options.errors, adapts, terms, None, lambda s: prepared(spec.on(s))[0]
    )
    recipe = Recipe.of(_fit, spec, options, data, adapted, family)
    data = choice.applied_to(adapted)
    record, warnings = fit_regression(data.guarded(), family, prior, terms)
    for warning in [*choice.warnings, *warnings]:
        warn(warning)
    return replace(record, recipe=recipe)
