"""Bayesian variable selection and model averaging."""

import lazy_loader

__version__ = "0.1.0"

# The names in __init__.pyi load on first use, so `bayesift --help` waits for no pandas or Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
