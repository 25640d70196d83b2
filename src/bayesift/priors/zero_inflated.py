"""A prior with a point mass at zero, for `infer`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesift.errors import BayesiftError, check_number


@dataclass(frozen=True)
class ZeroInflated:
    """A draw from `dist` with probability `inclusion`, and otherwise exactly zero.

    `dist`, the slab, is a frozen SciPy distribution of one variable, such as `norm(0, 1)`.
    """

    dist: Any
    inclusion: float = 0.5

    def __post_init__(self) -> None:
        check_distribution("The slab of ZeroInflated", self.dist)
        check_number("inclusion", self.inclusion, below=1)

    def __repr__(self) -> str:
        return f"ZeroInflated({describe(self.dist)}, inclusion={self.inclusion:g})"


def describe(dist: Any) -> str:
    """A frozen distribution as it was written, such as norm(0, scale=2)."""
    if not all(hasattr(dist, part) for part in ("dist", "args", "kwds")):
        return repr(dist)
    arguments = [*map(str, dist.args), *(f"{key}={value}" for key, value in dist.kwds.items())]
    return f"{dist.dist.name}({', '.join(arguments)})"


def check_distribution(what: str, dist: Any) -> None:
    try:
        bounds = np.array(dist.support(), dtype=float)
    except (AttributeError, TypeError, ValueError):
        bounds = np.empty(0)
    if bounds.shape != (2,) or not hasattr(dist, "rvs"):
        raise BayesiftError(
            f"{what} must be a frozen SciPy distribution of one variable, such as "
            f"scipy.stats.norm(0, 1), not {describe(dist)}."
        )
    if np.isnan(bounds).any():
        raise BayesiftError(f"{what}, {describe(dist)}, has arguments that SciPy does not allow.")
