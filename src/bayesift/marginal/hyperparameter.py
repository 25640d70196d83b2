"""A positive parameter that all models share, such as σ² or g. t is its log, or the like."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy.special import logsumexp

from bayesift.arrays import Bools, Floats, Ints

NEGLIGIBLE = 30.0  # in log units below the peak of an integrand
_NOT_WORTH_A_FIT = 8.0  # likewise, where the integrand is costly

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

    def midpoints(self) -> "JointDensity":
        """Narrowed, for a density that may be cut off at an end: the nodes are those of cells."""
        narrow = self.narrowed()
        low, high = np.maximum(narrow.low, self.low), np.minimum(narrow.high, self.high)
        half = (high - low) / self.nodes / 2
        return self._replace(low=low + half, high=high - half)

    def modes(self) -> Floats:
        """Of each model, by a finer grid around the best node."""
        around, models = self, np.arange(len(self.low))
        for _ in range(3):
            t, logs = around.grid(32)
            best, step = t[models, logs.argmax(axis=1)], t[:, 1] - t[:, 0]
            around = self._replace(low=best - step, high=best + step)
        return np.asarray(best)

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

    def on_lattice(self, step: float) -> tuple[Floats, Floats]:
        """For a single model: which multiples of `step` t may be, and the log density at each."""
        nodes = np.arange(np.floor(self.low[0] / step), self.high[0] / step + 1)
        return nodes, self.log_density(nodes[None] * step)[0]


class Estimate(NamedTuple):
    """The posterior of a variance or the like, as it is reported and as predictions need it."""

    median: float
    lower: float  # of the 95% credible interval
    upper: float
    nodes: Floats  # a short quadrature rule
    weights: Floats

    @classmethod
    def of(cls, values: Floats, masses: Floats) -> "Estimate":
        """From a fine discrete distribution. The rule is Gauss's for the square root."""
        order = np.argsort(values)
        roots, masses = np.sqrt(values[order]), masses[order] / masses.sum()
        quantiles = np.interp([0.5, 0.025, 0.975], masses.cumsum() - masses / 2, roots) ** 2
        mean = masses @ roots
        sd = np.sqrt(masses @ (roots - mean) ** 2)
        # The nodes are the eigenvalues of multiplication by x, among the low polynomials.
        powers = np.vander((roots - mean) / sd, min(int(40 * sd / mean) + 1, 6), increasing=True)
        basis = np.linalg.qr(powers * np.sqrt(masses)[:, None])[0]
        nodes, vectors = np.linalg.eigh((basis.T * roots) @ basis)
        median, lower, upper = quantiles.tolist()
        return cls(median, lower, upper, nodes**2, vectors[0] ** 2)

    def note(self, name: str) -> str:
        return (
            f"The {name} is about {self.median:.3g}, with a 95% credible interval from "
            f"{self.lower:.3g} to {self.upper:.3g}."
        )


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


class Interpolant(NamedTuple):
    """Smooth functions of t that each model knows at a run of multiples of `spacing`.

    Between these they are quartics through the nearest five.
    """

    values: Floats  # (functions, models, nodes)
    first: Ints  # (models,): the ends of the run
    last: Ints
    spacing: float

    @property
    def exists(self) -> Bools:
        """By model. The others' values are 0."""
        return self.last > self.first

    def __call__(self, t: Floats, function: int = 0) -> Floats:
        """t is of shape (models or 1, points)."""
        place = np.clip(t / self.spacing, self.first[:, None], self.last[:, None])
        centre = np.minimum(np.rint(place).astype(int), self.last[:, None] - 2)
        centre = np.maximum(centre, self.first[:, None] + 2)
        own, x = self.values[function], place - centre
        centre += own.shape[1] * np.arange(len(own))[:, None]
        a, b, c, d, e = (own.take(centre + shift) for shift in range(-2, 3))
        odd = (d - b) / 2 + (x * x - 1) * (e - 2 * d + 2 * b - a) / 12
        even = (d - 2 * c + b) / 2 + (x * x - 1) * (e - 4 * d + 6 * c - 4 * b + a) / 24
        return np.asarray(c + x * (odd + x * even))

    def joint(self, log_prior: Callable[[Floats], Floats]) -> JointDensity:
        """With the first function as the log likelihood."""
        low, high = np.array([self.first, self.last], dtype=float) * self.spacing

        def log_density(t: Floats) -> Floats:
            inside = (low[:, None] - 1e-9 <= t) & (t <= high[:, None] + 1e-9)
            return np.where(inside, self(t) + log_prior(t), -np.inf)

        return JointDensity(log_density, low, high, 48)


def explore(
    evaluate: Callable[[int, Ints], Floats],
    models: int,
    log_prior: Floats,
    start: int,
    spacing: float,
) -> Interpolant:
    """For a density that takes a fit at each t: evaluate it only around each model's own mode.

    `evaluate(node, models)` gives (functions, models), the first being the log likelihood, and
    `log_prior` is by node. Each model gallops uphill from `start`, bisects, and then spreads out
    until its density is negligible. Which nodes it visits depends on no other model.
    """
    everyone, count = np.arange(models), len(log_prior)
    first = evaluate(start, everyone)
    values, known = np.zeros((len(first), models, count)), np.zeros((models, count), dtype=bool)
    logs = np.full((models, count), -np.inf)
    values[:, :, start], known[:, start], logs[:, start] = first, True, first[0] + log_prior[start]
    ends, active = np.zeros((2, models), dtype=int), np.flatnonzero(first[0] > -np.inf)
    while len(active):
        wanted, ends[:, active] = _next_nodes(logs[active], known[active])
        is_new = ~known[active, wanted]
        for node in np.unique(wanted[is_new]):
            own = active[(wanted == node).any(axis=0)]
            own = own[~known[own, node]]
            values[:, own, node], known[own, node] = evaluate(int(node), own), True
            logs[own, node] = values[0, own, node] + log_prior[node]
        active = active[is_new.any(axis=0)]
    failed = ends[1] - ends[0] < 4
    ends[:, failed], values[:, failed] = 0, 0
    return Interpolant(values, ends[0], ends[1], spacing)


def _next_nodes(logs: Floats, known: Bools) -> tuple[Ints, Ints]:
    """Below and above each model's best node: the one to evaluate, and the end of its run."""
    best, count = logs.argmax(axis=1), logs.shape[1]
    sides = np.array([[-1], [1]])
    distance = sides[:, :, None] * (np.arange(count) - best[:, None])
    room = np.array([best, count - 1 - best])

    def nearest(marked: Bools) -> Ints:
        return np.asarray(np.where(marked & (distance > 0), distance, count).min(axis=2))

    gap, run = nearest(known), np.minimum(nearest(logs == -np.inf) - 1, room)
    gallop = np.where(gap[::-1] < count, 2 * gap[::-1], 1)
    climb = np.minimum(np.where(gap < count, gap // 2, gallop), room)
    ends = best + sides * run
    matters = logs[np.arange(len(logs)), ends] > logs.max(axis=1) - _NOT_WORTH_A_FIT
    spread = np.minimum(run + (matters | (run < 2) | (run.sum(axis=0) < 4)), room)
    return best + sides * np.where(climb.any(axis=0), climb, spread), ends
