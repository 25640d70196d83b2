"""Bayesian variable selection and model averaging."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `bayesift --help` does not wait for pandas and Numba.
_EXPORTS = {
    "datasets": ["dataset"],
    "errors": ["BayesiftError", "BayesiftWarning"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from bayesift.datasets import dataset as dataset
    from bayesift.errors import BayesiftError as BayesiftError
    from bayesift.errors import BayesiftWarning as BayesiftWarning
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'bayesift' has no attribute {name!r}")
        return getattr(import_module(f"bayesift.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
