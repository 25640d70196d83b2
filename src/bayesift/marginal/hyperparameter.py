"""A positive parameter that all models share, such as σ² or g. Its log is called t."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy.special import logsumexp

from bayesift.arrays import Floats, Ints

NEGLIGIBLE = 30.0  # in log units below the peak of an integrand

Conditional = TypeVar("Conditional", covariant=True)


class JointDensity(NamedTuple):
    """log p(y, t | model) for a stack of models, up to a constant that they share."""

    log_density: Callable[[Floats], Floats]  # t of (models or 1, nodes) -> (models, nodes)
    low: Floats  # (models,): all the mass lies between low and high
    high: Floats
    nodes: int = 64  # enough for the trapezoid rule; 1 if t is known

    def grid(self, nodes: int | None = None) -> tuple[Floats, Floats]:
        """Evenly spaced t for each model, and the log density there."""
        t = np.linspace(self.low, self.high, nodes or self.nodes, axis=1)
        return t, self.log_density(t)

    def narrowed(self) -> "JointDensity":
        t, logs = self.grid(32)
        matters = logs > logs.max(axis=1, keepdims=True) - NEGLIGIBLE
        step = t[:, 1] - t[:, 0]
        low = self.low + step * (matters.argmax(axis=1) - 1)
        high = self.high - step * (matters[:, ::-1].argmax(axis=1) - 1)
        return self._replace(low=low, high=high)

    def log_integral(self) -> Floats:
        t, logs = self.grid()
        step = t[:, 1] - t[:, 0] if self.nodes > 1 else 1
        peak = logs.max(axis=1)
        return np.asarray(peak + np.log(np.exp(logs - peak[:, None]).sum(axis=1) * step))

    def at(self, t: float) -> Floats:
        return self.log_density(np.array([[t]]))[:, 0]

    def mode(self) -> float:
        """Of a single model, to the nearest node."""
        t, logs = self.grid()
        return float(t[0, logs.argmax()])

    def draw(self, step: float, rng: np.random.Generator) -> int:
        """For a single model, draw t among the multiples of `step`, and say which it is."""
        nodes = np.arange(np.floor(self.low[0] / step), self.high[0] / step + 1)
        logs = self.log_density(nodes[None] * step)[0]
        return int(nodes[np.argmax(logs + rng.gumbel(size=len(nodes)))])


class Hyperparameter(ABC, Generic[Conditional]):
    """Either each model's score integrates over t, or a search maximises over it."""

    integrated = True
    start = 0.0  # a plausible t
    step: float  # of a lattice of t that resolves every model's posterior

    @abstractmethod
    def given(self, t: float) -> Conditional:
        """The conditional marginal likelihood."""

    @abstractmethod
    def joint(self, columns: Ints) -> JointDensity:
        """For models of equal width. If t is maximised, each may have a constant of its own."""

    def notes(self, t: float) -> tuple[str, ...]:
        """What to tell the user about the maximum."""
        return ()


def maximise(joints: list[JointDensity], log_weights: Floats, step: float) -> float:
    """The t with the largest weighted sum of the models' densities: scan, and then refine."""
    from scipy.optimize import minimize_scalar

    def log_total(t: Floats) -> Floats:
        logs = np.vstack([joint.log_density(np.reshape(t, (1, -1))) for joint in joints])
        return np.asarray(logsumexp(logs + log_weights[:, None], axis=0))

    low, high = min(j.low.min() for j in joints), max(j.high.max() for j in joints)
    scan = np.arange(low, high, step)
    best = scan[log_total(scan).argmax()]
    if best == low:
        return float(low)
    bounds = best - step, best + step
    found = minimize_scalar(lambda t: -log_total(t)[0], bounds=bounds, options={"xatol": 1e-9})
    return float(found.x)
