"""Priors on coefficients and on models, and the names that the command line gives them."""

from typing import Any

from bayesift.errors import BayesiftError, choose
from bayesift.priors.base import Prior
from bayesift.priors.g import (
    AIC,
    BIC,
    G_RULES,
    Adaptive,
    EmpiricalBayes,
    GPrior,
    HyperG,
    HyperGN,
    Reference,
    Robust,
    ZellnerSiow,
)
from bayesift.priors.models import Bernoulli, BetaBinomial, ModelPrior, SizePrior, Tapered, Uniform
from bayesift.priors.normal import Normal, NormalInverseGamma
from bayesift.priors.wide import LearnedSize
from bayesift.priors.zero_inflated import ZeroInflated
from bayesift.signatures import as_python

__all__ = [
    "AIC",
    "BIC",
    "Adaptive",
    "Bernoulli",
    "BetaBinomial",
    "EmpiricalBayes",
    "GPrior",
    "HyperG",
    "HyperGN",
    "ModelPrior",
    "Normal",
    "NormalInverseGamma",
    "Prior",
    "Reference",
    "Robust",
    "SizePrior",
    "Tapered",
    "Uniform",
    "ZellnerSiow",
    "ZeroInflated",
]

PRIORS: dict[str, Prior] = {
    "adaptive": Adaptive(),
    "zellner-siow": ZellnerSiow(),
    **{rule: GPrior(rule) for rule in G_RULES},
    "hyper-g": HyperG(),
    "hyper-g-n": HyperGN(),
    "robust": Robust(),
    "eb-local": EmpiricalBayes("local"),
    "eb-global": EmpiricalBayes("global"),
    "bic": BIC(),
    "aic": AIC(),
    "normal": Normal(),
    "reference": Reference(),
}
MODEL_PRIORS: dict[str, ModelPrior] = {
    "tapered": Tapered(),
    "uniform": Uniform(),
    "beta-binomial": BetaBinomial(),
    "bernoulli": Bernoulli(),
}


def prior_classes() -> dict[str, type]:
    """Every kind of prior that a stored fit may hold, by its public name."""
    named = map(type, [*PRIORS.values(), *MODEL_PRIORS.values()])
    return {kind.__name__: kind for kind in (*named, NormalInverseGamma, SizePrior, LearnedSize)}


def as_prior(prior: Prior | str) -> Prior:
    if isinstance(prior, str):
        name, value = _split(prior, "g")
        return choose(name, PRIORS, "prior") if value is None else GPrior(value)
    if not isinstance(prior, Prior):
        raise BayesiftError(f"prior must be like bs.ZellnerSiow() or 'robust', not {prior!r}.")
    return prior


def as_model_prior(prior: ModelPrior | str) -> ModelPrior:
    if isinstance(prior, str):
        name, value = _split(prior, "bernoulli")
        return choose(name, MODEL_PRIORS, "model prior") if value is None else Bernoulli(value)
    if not isinstance(prior, ModelPrior):
        raise BayesiftError(f"model_prior must be like bs.Tapered() or 'uniform', not {prior!r}.")
    return prior


def _split(text: str, takes_number: str) -> tuple[str, float | None]:
    name, equals, number = text.lower().replace(" ", "").replace("_", "-").partition("=")
    if name != takes_number or not number:
        return name + equals + number, None
    try:
        return name, float(number)
    except ValueError:
        raise BayesiftError(f"{text!r} needs a number after the '='.") from None


def name_of(prior: Prior | ModelPrior) -> str:
    """The short name of a prior if it has one, and otherwise how to write it in Python."""
    for name, known in (*PRIORS.items(), *MODEL_PRIORS.items()):
        if prior == known:
            return name
    return spelled(prior)


def spelled(record: Any) -> str:
    """As a call, without the arguments that have their default."""
    return as_python(record).removeprefix("bs.")
