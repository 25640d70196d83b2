"""Normal priors that are stated on the coefficients' own scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesift.design.terms import Centring
from bayesift.errors import check_number
from bayesift.priors.base import ByCoefficient, Prior, freeze


@dataclass(frozen=True)
class Normal(Prior):
    """An independent normal prior on each coefficient; under `select`, a spike and slab.

    Parameters
    ----------
    mean, sd
        A number, a list, or a dict by coefficient or term. Where no sd is given it is
        sd(y) / sd(x), or 1 / sd(x) on the link scale. A factor's prior sits on orthonormal
        contrasts, unless `sd` names its coefficients.
    intercept_mean, intercept_sd
        The intercept's prior, which is flat if `intercept_sd` is None.
    noise_sd
        The noise's standard deviation, if known. Otherwise σ² has the prior 1/σ².
    """

    mean: ByCoefficient = 0
    sd: ByCoefficient | None = None
    intercept_mean: float = 0
    intercept_sd: float | None = None
    noise_sd: float | None = None

    def __post_init__(self) -> None:
        freeze(self, "mean")
        freeze(self, "sd", positive=True)
        check_number("intercept_mean", self.intercept_mean, -np.inf)
        for name in "intercept_sd", "noise_sd":
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name))

    @property
    def has_proper_noise(self) -> bool:
        return self.noise_sd is not None

    @property
    def has_flat_base(self) -> bool:
        return self.intercept_sd is None

    def centring(self, selecting: bool, heredity: bool) -> Centring:
        return Centring(
            factors=self.intercept_sd is not None,
            factors_without_intercept=True,
            crossed_factors=True,
            crossed_numbers=not heredity or (selecting and self.sd is None),
            absorbs=self.has_flat_base,
        )


@dataclass(frozen=True)
class NormalInverseGamma(Prior):
    """The conjugate prior of `regress`: β ~ N(mean, σ² scale) and σ² ~ InverseGamma(a, b).

    β has the intercept first. `mean` is a number, a list or a dict by coefficient. `scale` is a
    matrix, or its diagonal in any of those three forms.
    """

    mean: ByCoefficient
    scale: Any
    a: float
    b: float

    has_flat_base = False

    def __post_init__(self) -> None:
        freeze(self, "mean")
        if np.ndim(self.scale) == 2:
            object.__setattr__(self, "scale", np.asarray(self.scale))
        freeze(self, "scale", positive=np.ndim(self.scale) < 2)
        check_number("a", self.a)
        check_number("b", self.b)

    @property
    def has_proper_noise(self) -> bool:
        return True
