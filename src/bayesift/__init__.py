"""Bayesian variable selection and model averaging."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `bayesift --help` does not wait for pandas and Numba.
_EXPORTS = {
    "datasets": ["dataset"],
    "errors": ["BayesiftError", "BayesiftWarning"],
    "families": ["Binomial", "Gaussian", "NegativeBinomial", "Poisson"],
    "moments": ["Moments"],
    "posterior.inference": ["Inference"],
    "posterior.regression": ["Regression"],
    "posterior.selection": ["Selection"],
    "priors": [
        "AIC",
        "BIC",
        "Bernoulli",
        "BetaBinomial",
        "EmpiricalBayes",
        "GPrior",
        "HyperG",
        "HyperGN",
        "Normal",
        "NormalInverseGamma",
        "Reference",
        "Robust",
        "SizePrior",
        "Tapered",
        "Uniform",
        "ZellnerSiow",
        "ZeroInflated",
    ],
    "storage": ["load"],
    "io": ["Reading", "read_table"],
    "api.infer": ["infer"],
    "api.regress": ["compare", "regress"],
    "api.screen": ["screen"],
    "api.select": ["select"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from bayesift.api.infer import infer as infer
    from bayesift.api.regress import compare as compare
    from bayesift.api.regress import regress as regress
    from bayesift.api.screen import screen as screen
    from bayesift.api.select import select as select
    from bayesift.datasets import dataset as dataset
    from bayesift.errors import BayesiftError as BayesiftError
    from bayesift.errors import BayesiftWarning as BayesiftWarning
    from bayesift.families import Binomial as Binomial
    from bayesift.families import Gaussian as Gaussian
    from bayesift.families import NegativeBinomial as NegativeBinomial
    from bayesift.families import Poisson as Poisson
    from bayesift.io import Reading as Reading
    from bayesift.io import read_table as read_table
    from bayesift.moments import Moments as Moments
    from bayesift.posterior.inference import Inference as Inference
    from bayesift.posterior.regression import Regression as Regression
    from bayesift.posterior.selection import Selection as Selection
    from bayesift.priors import AIC as AIC
    from bayesift.priors import BIC as BIC
    from bayesift.priors import Bernoulli as Bernoulli
    from bayesift.priors import BetaBinomial as BetaBinomial
    from bayesift.priors import EmpiricalBayes as EmpiricalBayes
    from bayesift.priors import GPrior as GPrior
    from bayesift.priors import HyperG as HyperG
    from bayesift.priors import HyperGN as HyperGN
    from bayesift.priors import Normal as Normal
    from bayesift.priors import NormalInverseGamma as NormalInverseGamma
    from bayesift.priors import Reference as Reference
    from bayesift.priors import Robust as Robust
    from bayesift.priors import SizePrior as SizePrior
    from bayesift.priors import Tapered as Tapered
    from bayesift.priors import Uniform as Uniform
    from bayesift.priors import ZellnerSiow as ZellnerSiow
    from bayesift.priors import ZeroInflated as ZeroInflated
    from bayesift.storage import load as load
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'bayesift' has no attribute {name!r}")
        return getattr(import_module(f"bayesift.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
