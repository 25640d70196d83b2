"""Bayes factors between single models."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import softmax

from bayesift.arrays import Floats
from bayesift.design.data import ModelData
from bayesift.errors import BayesiftError
from bayesift.fitting.records import RegressionRecord
from bayesift.priors import Normal, NormalInverseGamma
from bayesift.results.regression import Regression

_OWN_MODEL = (
    "rest on each fit's own full model. Take both from one selection, with its model method"
)


def compare(models: Mapping[str, Regression]) -> pd.DataFrame:
    """Bayes factors and posterior probabilities of models that were equally likely beforehand.

    `log_bayes_factor` is against the base model, and `bayes_factor_to_best` against the best here.
    """
    fits = list(models.values()) if isinstance(models, Mapping) else []
    if not fits or not all(isinstance(fit, Regression) for fit in fits):
        raise BayesiftError("compare takes a dict of regressions, such as {'a': r1, 'b': r2}.")
    logs = np.array([fit.log_marginal_likelihood for fit in fits])
    first, *others = models
    for name in others:
        if difference := _difference(models[first]._record, models[name]._record):
            raise BayesiftError(
                f"{first!r} and {name!r} cannot be compared: they differ in {difference}."
            )
    columns = {
        "log_marginal_likelihood": logs,
        "log_bayes_factor": [fit.log_bayes_factor for fit in fits],
        "bayes_factor_to_best": np.exp(logs - logs.max()),
        "probability": softmax(logs),
    }
    return pd.DataFrame(columns, index=pd.Index(list(models), name="model"))


def _difference(a: RegressionRecord, b: RegressionRecord) -> str | None:
    """What keeps two marginal likelihoods from sharing their data and their arbitrary constants."""
    if not _agree(a.data.fingerprint.rows, b.data.fingerprint.rows):
        return "their rows. A missing value in one model's columns is the usual cause"
    if not _agree(a.data.fingerprint.weights, b.data.fingerprint.weights):
        if a.data.imputed or b.data.imputed:
            return f"their imputed rows, whose weights {_OWN_MODEL}"
        return "their weights"
    if not _same_outcome(a.data, b.data):
        return "their outcome"
    mine, theirs = _errors(a.data), _errors(b.data)
    if len(mine) != len(theirs) or not _agree(mine, theirs):
        if any(fit.data.levels is not None and fit.data.levels.is_learned for fit in (a, b)):
            return (
                "their errors: robust or dependent ones rest on each model's own variances of the "
                "levels. Read their probabilities from a selection's top_models"
            )
        return f"their errors: robust or dependent ones {_OWN_MODEL}"
    if len({(fit.family.is_discrete, fit.prior.has_proper_noise) for fit in (a, b)}) > 1:
        return "whether the outcome is continuous, or its noise has a proper prior"
    if len({fit.family.name * fit.family.has_nuisance for fit in (a, b)}) > 1:
        return "their family, whose own parameters have a flat prior"
    if _absorbed(a.data) != _absorbed(b.data) or not _same_base(a, b):
        return (
            "their base: the intercept and `always` terms, whose flat prior must be the same in "
            "both"
        )
    return None


def _agree(a: ArrayLike | None, b: ArrayLike | None) -> bool:
    return a is not None and b is not None and np.allclose(a, b, 1e-9, 1e-9)


def _errors(data: ModelData) -> Floats:
    if data.adjustment is None:
        return np.zeros(3)
    return np.append(data.adjustment.fingerprint, data.adjustment.strength)


def _absorbed(data: ModelData) -> set[str]:
    return {name for name, factor in data.encoding.by_level.items() if factor.coding == "absorbed"}


def _same_outcome(a: ModelData, b: ModelData) -> bool:
    """The same values in another order may be a shuffled table, or may be another outcome."""
    mine, theirs = a.fingerprint, b.fingerprint
    if not _agree(mine.outcome, theirs.outcome):
        return False
    if mine.shape is not None and theirs.shape is not None and not _agree(mine.shape, theirs.shape):
        return False
    if _agree(mine.order, theirs.order):
        return True
    if alike := _correlations_agree(a, b):
        return all(alike)
    if mine.order is not None and theirs.order is not None and (_is_unnamed(a) or _is_unnamed(b)):
        return False
    return a.outcome.name == b.outcome.name


def _is_unnamed(data: ModelData) -> bool:
    return data.outcome.name == "y" and "y" in data.outcome.arrays


def _correlations_agree(a: ModelData, b: ModelData) -> list[bool]:
    """For each column that both have. One label, such as x0, may stand for two columns."""
    first, second = _column_sums(a), _column_sums(b)
    pairs = ((first[name], second[name]) for name in first.keys() & second.keys())
    return [_agree(mine[2], theirs[2]) for mine, theirs in pairs if _agree(mine[:2], theirs[:2])]


def _column_sums(data: ModelData) -> dict[str, Floats]:
    """Each column's mean, length and correlation with the outcome, unless an offset hides that."""
    if (products := data.products) is None or data.outcome.has("offset") or data.levels:
        return {}
    y = products.block(np.array([len(products.mean) - 1]))
    lengths = np.sqrt(products.squares)
    scale = lengths * lengths[-1]
    correlations = products.inner(y)[0] / np.where(scale > 0, scale, np.inf)
    sums = np.column_stack([products.mean, lengths, correlations])
    return dict(zip(data.encoding.labels, sums[:-1], strict=True))


def _same_base(a: RegressionRecord, b: RegressionRecord) -> bool:
    """A flat prior's constant depends on the volume that its columns span, so on their units."""
    if _flat_coefficients(a) != _flat_coefficients(b):
        return False
    if not _flat_coefficients(a) or a.data.products is None or b.data.products is None:
        return True
    if a.data.levels or b.data.levels:  # Whitening has changed the volume.
        return True
    if len(a.data.layout.base) != len(b.data.layout.base):  # by an intercept with a proper prior
        return True
    mine, theirs = (np.linalg.slogdet(fit.data.partialled.triangle)[1] for fit in (a, b))
    return bool(abs(mine - theirs) < 1e-6)


def _flat_coefficients(fit: RegressionRecord) -> set[str]:
    base, encoding = fit.data.layout.base, fit.data.encoding
    if isinstance(fit.prior, NormalInverseGamma):
        return set()
    if isinstance(fit.prior, Normal) and fit.prior.intercept_sd is not None:
        base = base[int(encoding.intercept) :]
    return {encoding.coefficients[column] for column in base}
