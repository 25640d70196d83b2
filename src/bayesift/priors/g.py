"""The g-priors and the information criteria: priors whose evidence depends on size and fit alone.

A model has k columns and the fit x = (1 - r) / r, where r is its residual sum of squares over the
base model's. Given g,

    log BF = df/2 · log(1 + x) − df/2 · log(1 + x / (1 + g)) − k/2 · log(1 + g)

The first term is the gain. A prior turns the other two into a penalty, by integrating over g.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bayesift.arrays import Floats, Ints
from bayesift.errors import BayesiftError, check_number, choose
from bayesift.priors.base import ByCoefficient, Dimensions, Prior, freeze

_NEGLIGIBLE = 32.0  # in log units below the peak of an integrand
_STRIDE = 4  # nodes, which is some two sds of an integrand


class Shrinkage(NamedTuple):
    """For each model, the posterior of 1 - s = 1 / (1 + g), as atoms."""

    penalty: Floats  # (models,)
    shrunk: Floats  # (models, atoms)
    weights: Floats  # (models, atoms)

    @classmethod
    def none(cls, models: int, penalty: float = 0) -> "Shrinkage":
        return cls(np.full(models, float(penalty)), np.zeros((models, 1)), np.ones((models, 1)))

    def mean(self, values: Floats) -> Floats:
        return np.asarray(np.einsum("ij,ij->i", self.weights, values))


class ZellnerPrior(Prior, ABC):
    @abstractmethod
    def shrinkage(self, dimensions: Dimensions, k: int, x: Floats) -> Shrinkage: ...

    def gain(self, dimensions: Dimensions, x: Floats) -> Floats:
        return np.asarray(dimensions.df / 2 * np.log1p(x))

    def noise_df(self, dimensions: Dimensions, k: int) -> float:
        return dimensions.df

    def quadrature(self, dimensions: Dimensions, k: int) -> tuple[Floats, Floats]:
        """Values of log g in rising order, and their log weights, for a likelihood of any shape."""
        raise NotImplementedError("An information criterion has no g.")

    def log_bayes_factor(
        self, *, n: ArrayLike, k: ArrayLike, r2: ArrayLike, p: int | None = None
    ) -> Any:
        """The log Bayes factor of a model with k columns against the intercept alone.

        The arguments may be arrays. `p`, the number of candidate columns, is k by default and
        matters only to the "bric" and "ric" rules.
        """
        n, k, r2 = np.broadcast_arrays(*(np.asarray(value, dtype=float) for value in (n, k, r2)))
        if not ((r2 >= 0) & (r2 < 1) & (k >= 0) & (k % 1 == 0) & (n >= k + 2) & (n < np.inf)).all():
            raise BayesiftError("A Bayes factor needs 0 ≤ r2 < 1, a whole k ≥ 0, and n ≥ k + 2.")
        result = np.zeros(n.shape)
        for rows, size in np.unique(np.column_stack([n[k > 0], k[k > 0]]), axis=0):
            dimensions, same = (
                Dimensions(rows, 1, p or int(size), rows - 1),
                (n == rows) & (k == size),
            )
            x = r2[same] / (1 - r2[same])
            result[same] = (
                self.gain(dimensions, x) + self.shrinkage(dimensions, int(size), x).penalty
            )
        return result if result.ndim else float(result)


def penalty_given_g(dimensions: Dimensions, k: int | Ints, x: Floats, log1p_g: Floats) -> Floats:
    return np.asarray(
        -dimensions.df / 2 * np.log1p(x[:, None] * np.exp(-log1p_g)) - k / 2 * log1p_g
    )


class SingleG(ZellnerPrior):
    """Each model has one value of g."""

    @abstractmethod
    def value(self, dimensions: Dimensions, k: int, x: Floats) -> Floats | float: ...

    def shrinkage(self, dimensions: Dimensions, k: int, x: Floats) -> Shrinkage:
        g = np.broadcast_to(self.value(dimensions, k, x), x.shape)[:, None]
        return Shrinkage(
            penalty_given_g(dimensions, k, x, np.log1p(g))[:, 0], 1 / (1 + g), np.ones(g.shape)
        )


class MixtureOfG(ZellnerPrior):
    """A density on g. The trapezoid rule converges geometrically for such smooth integrands."""

    @abstractmethod
    def density(self, dimensions: Dimensions, k: int, t: Floats) -> tuple[Floats, Floats]:
        """log(1 + g) and the log density of t, for a t (log g, as a rule) on the whole line."""

    def quadrature(self, dimensions: Dimensions, k: int) -> tuple[Floats, Floats]:
        step = 1.4 / np.sqrt(k / 2 + 2)  # good to about 1e-4
        log1p_g, log_density = self.density(dimensions, k, np.arange(-50, 160, step))
        kept = log_density > log_density.max() - _NEGLIGIBLE
        log_g = np.log(np.maximum(np.expm1(log1p_g[kept]), 1e-20))
        return log_g, log_density[kept] + np.log(step)

    def shrinkage(self, dimensions: Dimensions, k: int, x: Floats) -> Shrinkage:
        step = 0.8 / np.sqrt(k / 2 + 10)
        log1p_g, log_density = self.density(dimensions, k, np.arange(-50, 160, step))
        first, width = _stretches(dimensions, k, x, log1p_g, log_density)
        nodes = first + np.arange(width)[:, None]  # Sums over a short last axis would be slow.
        shrunk = np.exp(-log1p_g).take(nodes)
        logs = np.log1p(product := x * shrunk, out=product)
        logs *= -dimensions.df / 2
        logs += (log_density - k / 2 * log1p_g).take(nodes)
        logs -= (peak := logs.max(axis=0))
        weights = np.exp(logs.clip(-600, 0, out=logs), out=logs)
        weights *= 1 / (total := weights.sum(axis=0))
        return Shrinkage(peak + np.log(total * step), shrunk.T, weights.T)


def _stretches(
    dimensions: Dimensions, k: int, x: Floats, log1p_g: Floats, log_density: Floats
) -> tuple[Ints, int]:
    """Where on the grid each fit's mass starts, and a width that holds it for all of them.

    A better fit moves the mass to the right, so a worse and a better one bracket all of it. A large
    model pins g down, and gains from closer brackets.
    """
    brackets = min(1 + k // 4, 1 + len(x) // 64)
    ends = np.sort(x)[np.arange(brackets + 1) * (len(x) - 1) // brackets]
    coarse = slice(None, None, _STRIDE)
    logs = penalty_given_g(dimensions, k, ends, log1p_g[coarse]) + log_density[coarse]
    matters = logs > logs.max(axis=1, keepdims=True) - _NEGLIGIBLE
    low = np.maximum(matters.argmax(axis=1) - 1, 0) * _STRIDE
    high = (matters.shape[1] - matters[:, ::-1].argmax(axis=1)) * _STRIDE
    low, high = np.minimum(low[:-1], low[1:]), np.maximum(high[:-1], high[1:])
    width = min(int((high - low).max()), len(log1p_g))
    return np.minimum(low, len(log1p_g) - width)[np.searchsorted(ends[1:-1], x)], width


@dataclass(frozen=True)
class ZellnerSiow(MixtureOfG):
    """A Cauchy prior on the coefficients: g ~ InverseGamma(1/2, scale² n / 2)."""

    scale: float = 1

    def __post_init__(self) -> None:
        check_number("ZellnerSiow's scale", self.scale, 1e-6, 1e6)

    def density(self, dimensions: Dimensions, k: int, t: Floats) -> tuple[Floats, Floats]:
        log_rate = np.log(self.scale**2 * dimensions.n / 2) - t
        return np.logaddexp(0, t), (log_rate - np.log(np.pi)) / 2 - np.exp(log_rate)


@dataclass(frozen=True)
class Adaptive(ZellnerSiow):
    """The default: Zellner–Siow, with errors that suit the table and a scale for large factors.

    In a wide table it learns the number and size of the effects, and a background of small ones.
    """

    adapts = True


def _hyper_g(a: float, t: Floats) -> Floats:
    return np.asarray(np.log((a - 2) / 2) + t - a / 2 * np.logaddexp(0, t))


@dataclass(frozen=True)
class HyperG(MixtureOfG):
    """The density (a − 2)/2 · (1 + g)^(−a/2)."""

    a: float = 3

    def __post_init__(self) -> None:
        check_number(f"{type(self).__name__}'s a", self.a, 2, 20)

    def density(self, dimensions: Dimensions, k: int, t: Floats) -> tuple[Floats, Floats]:
        return np.logaddexp(0, t), _hyper_g(self.a, t)


@dataclass(frozen=True)
class HyperGN(HyperG):
    """The hyper-g density on g / n, which is consistent when the base model is true."""

    def density(self, dimensions: Dimensions, k: int, t: Floats) -> tuple[Floats, Floats]:
        return np.logaddexp(0, t), _hyper_g(self.a, t - np.log(dimensions.n))


@dataclass(frozen=True)
class Robust(MixtureOfG):
    """The density ½ √c (1 + g)^(−3/2) for g > c − 1, where c = (n + 1) / (k + k0)."""

    def density(self, dimensions: Dimensions, k: int, t: Floats) -> tuple[Floats, Floats]:
        return np.log(
            (dimensions.n + 1) / (k + dimensions.k0 + dimensions.absorbed)
        ) + np.logaddexp(0, t), _hyper_g(3, t)


G_RULES = {
    "unit": lambda n, p: n,
    "bric": lambda n, p: max(n, p**2),
    "ric": lambda n, p: p**2,
    "hq": lambda n, p: np.log(n) ** 3,
    "sqrt-n": lambda n, p: np.sqrt(n),
}


@dataclass(frozen=True)
class GPrior(SingleG):
    """Zellner's prior with a fixed g: a number, "unit", "bric", "ric", "hq" or "sqrt-n".

    `mean`, for `regress` only, is the prior mean of the slopes: a number, a list or a dict.
    """

    g: float | str = "unit"
    mean: ByCoefficient = 0

    def __post_init__(self) -> None:
        if isinstance(self.g, str):
            choose(self.g, G_RULES, "rule for g")
        else:
            object.__setattr__(self, "g", check_number("g", self.g))
        freeze(self, "mean")

    def value(self, dimensions: Dimensions, k: int, x: Floats) -> float:
        return float(
            G_RULES[self.g](dimensions.n, dimensions.p) if isinstance(self.g, str) else self.g
        )

    def quadrature(self, dimensions: Dimensions, k: int) -> tuple[Floats, Floats]:
        return np.log([self.value(dimensions, k, np.zeros(1))]), np.zeros(1)


@dataclass(frozen=True)
class EmpiricalBayes(SingleG):
    """The g that the data like best: for each model ("local"), or one for all ("global")."""

    scope: str = "local"

    def __post_init__(self) -> None:
        choose(self.scope, dict.fromkeys(["local", "global"]), "kind of empirical Bayes")

    def value(self, dimensions: Dimensions, k: int, x: Floats) -> Floats:
        return np.asarray(np.maximum(x * (dimensions.df - k) / k - 1, 0))

    def quadrature(self, dimensions: Dimensions, k: int) -> tuple[Floats, Floats]:
        """A grid to maximise over. Under separation the best g is endless, so the grid ends."""
        log_g = np.arange(-10, np.log(1e3 * dimensions.n), 0.2 / np.sqrt(k))
        return log_g, -1e-9 * np.abs(log_g - np.log(dimensions.n))


class Criterion(ZellnerPrior):
    """A penalised maximum likelihood, with the reference posterior within each model."""

    @abstractmethod
    def cost(self, dimensions: Dimensions) -> float:
        """The penalty for one column."""

    def shrinkage(self, dimensions: Dimensions, k: int, x: Floats) -> Shrinkage:
        return Shrinkage.none(len(x), -k * self.cost(dimensions))

    def gain(self, dimensions: Dimensions, x: Floats) -> Floats:
        return np.asarray(dimensions.n / 2 * np.log1p(x))

    def noise_df(self, dimensions: Dimensions, k: int) -> float:
        return dimensions.df - k


@dataclass(frozen=True)
class BIC(Criterion):
    """Schwarz's criterion: each column costs ½ log n."""

    def cost(self, dimensions: Dimensions) -> float:
        return float(np.log(dimensions.n) / 2)


@dataclass(frozen=True)
class AIC(Criterion):
    """Akaike's criterion: each column costs 1."""

    def cost(self, dimensions: Dimensions) -> float:
        return 1.0


@dataclass(frozen=True)
class Reference(Criterion):
    """Flat on the coefficients, and 1/σ² on the noise. Improper, so it has no Bayes factors."""

    def cost(self, dimensions: Dimensions) -> float:
        return 0.0

    def log_bayes_factor(self, **sizes: Any) -> Any:
        raise BayesiftError(IMPROPER)


IMPROPER = (
    "The reference prior is improper, so it has no Bayes factor or marginal likelihood. "
    "Use a proper prior, such as ZellnerSiow()."
)
