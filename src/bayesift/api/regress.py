"""One model, and the comparison of several."""

from collections.abc import Mapping
from typing import Any, Never

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayesift.design.spec import ModelSpec, Names, as_names, caller_scope
from bayesift.errors import BayesiftError, refuse_misspelt, warn
from bayesift.families import CountFamily, Family
from bayesift.posterior.regression import Regression
from bayesift.priors import Normal, NormalInverseGamma, Prior, Reference, as_prior
from bayesift.study import prepare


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
    study = prepare(request, family, prior, as_names(always), selecting=False).checked(prior)
    fit = Regression.of(study, prior, np.arange(len(study.layout)))
    for warning in fit._warnings:
        warn(warning)
    return fit


def compare(models: Mapping[str, Regression]) -> pd.DataFrame:
    """Bayes factors and posterior probabilities of models that were equally likely beforehand.

    `log_bayes_factor` is against the base model, and `bayes_factor_to_best` against the best here.
    """
    if (
        not isinstance(models, Mapping)
        or not models
        or not all(isinstance(m, Regression) for m in models.values())
    ):
        raise BayesiftError(
            "compare takes a dict of results of regress, such as {'a': r1, 'b': r2}."
        )
    logs = np.array([model.log_marginal_likelihood for model in models.values()])
    (first, model), *others = models.items()
    for name, other in others:
        for what, mine, theirs in zip(_ASPECTS, _footing(model), _footing(other), strict=True):
            numbers = isinstance(mine, np.ndarray) and np.shape(mine) == np.shape(theirs)
            if not (
                np.allclose(mine, theirs, 1e-9, 1e-9) if numbers else np.array_equal(mine, theirs)
            ):
                raise BayesiftError(
                    f"{first!r} and {name!r} cannot be compared: they differ in {what}."
                )
    columns = {
        "log_marginal_likelihood": logs,
        "log_bayes_factor": [model.log_bayes_factor for model in models.values()],
        "bayes_factor_to_best": np.exp(logs - logs.max()),
        "probability": softmax(logs),
    }
    return pd.DataFrame(columns, index=pd.Index(list(models), name="model"))


_ASPECTS = (
    "their rows. A missing value in one model's columns is the usual cause",
    "their weights",
    "their outcome",
    "whether the outcome is continuous, or its noise has a proper prior",
    "their base: the intercept and `always` terms, whose flat prior must be the same in both",
)


def _footing(model: Regression) -> tuple[Any, ...]:
    """What must be the same for marginal likelihoods to share their arbitrary constants."""
    study, prior = model._study, model.prior
    base = study.layout.base
    if isinstance(prior, NormalInverseGamma):
        base = base[:0]
    elif isinstance(prior, Normal) and prior.intercept_sd is not None:
        base = base[int(study.encoding.intercept) :]
    noise = "none" if isinstance(study.family, CountFamily) else prior.has_proper_noise
    flat = sorted(study.encoding.coefficients[column] for column in base)
    return (*study.fingerprint, str(noise), flat)
