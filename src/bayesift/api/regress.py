"""One model."""

from typing import Any, Never

import numpy as np

from bayesift.design.spec import ModelSpec, Names, caller_scope
from bayesift.errors import refuse_misspelt, warn
from bayesift.families import Family
from bayesift.fitting.prepare import prepare
from bayesift.fitting.regression import fit_regression
from bayesift.priors import Prior, Reference, as_prior
from bayesift.results.regression import Regression


def regress(
    formula_or_X: Any,
    table_or_y: Any = None,
    /,
    *,
    prior: Prior | str = Reference(),
    always: Names = (),
    drop: Names = (),
    weights: Any = None,
    family: Family | str | None = None,
    offset: Any = None,
    trials: Any = None,
    **misspelt: Never,
) -> Regression:
    """Fit the one model that holds all the terms. The data are given as for `select`.

    The `always` terms and the intercept form the base model, which has a flat prior and is what
    the Bayes factor compares with. For a Gaussian outcome the posterior is exact.
    """
    refuse_misspelt(misspelt, regress)
    request = ModelSpec.of(
        formula_or_X,
        table_or_y,
        drop,
        caller_scope(),
        weights=weights,
        offset=offset,
        trials=trials,
    )
    prior = as_prior(prior)
    data, family = prepare(request, family, prior.centring(False, True), always)
    record, warnings = fit_regression(data.guarded(), family, prior, np.arange(len(data.layout)))
    for warning in warnings:
        warn(warning)
    return Regression(record)
