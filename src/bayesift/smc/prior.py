"""Independent SciPy priors, seen as one density over positions and inclusion indicators.

A *position* is a parameter on a continuous axis, so that every move serves every kind of prior.
A continuous parameter is its own position, or its log if it is a scale. A discrete one spreads
each atom over a unit cell.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesift.arrays import Bools, Floats
from bayesift.errors import BayesiftError
from bayesift.priors.zero_inflated import ZeroInflated, check_distribution

# Vague priors draw 0 and infinity by rounding. Within this size, sums of squares stay finite.
_LARGEST = 1e100
# A rarer term might never be drawn. It is drawn this often, and weighted down to match.
_MIN_INCLUSION = 0.01


class _Continuous:
    def __init__(self, dist: Any) -> None:
        self.dist = dist
        low, high = np.array(dist.support(), dtype=float)
        self.low = max(np.nextafter(low + 1 / _LARGEST, high), -_LARGEST)
        self.high = min(np.nextafter(high - 1 / _LARGEST, low), _LARGEST)

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        drawn: Floats = self.dist.rvs(size=n, random_state=rng)
        return drawn.clip(self.low, self.high)

    def log_density(self, position: Floats) -> Floats:
        inside = (self.low <= position) & (position <= self.high)
        return np.where(inside, self.dist.logpdf(position), -np.inf)

    def value(self, position: Floats) -> Floats:
        return position


class _HalfLine(_Continuous):
    """Bounded below only, as scales and rates are. They are far less skewed as logs."""

    def __init__(self, dist: Any) -> None:
        super().__init__(dist)
        self.origin = float(dist.support()[0])

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        return np.log(super().draw(n, rng) - self.origin)

    def log_density(self, position: Floats) -> Floats:
        inside = np.abs(position) <= np.log(_LARGEST)
        return np.where(inside, self.dist.logpdf(self.value(position)) + position, -np.inf)

    def value(self, position: Floats) -> Floats:
        return np.maximum(self.origin + np.exp(position), self.low)


class _Lattice:
    """Atoms one apart, as in all of SciPy's named discrete distributions."""

    def __init__(self, dist: Any) -> None:
        self.dist = dist
        self.shift = float(dist.median()) % 1

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        drawn: Floats = self.dist.ppf(rng.random(n))  # rvs would round a fractional loc away
        return drawn - self.shift + rng.uniform(-0.5, 0.5, n)

    def log_density(self, position: Floats) -> Floats:
        return np.asarray(self.dist.logpmf(self.value(position)))

    def value(self, position: Floats) -> Floats:
        return np.rint(position) + self.shift


class _Tabulated:
    """Atoms anywhere, from `rv_discrete(values=...)`. The position counts through them."""

    def __init__(self, dist: Any) -> None:
        table = getattr(dist, "dist", dist)
        self.atoms: Floats = table.xk + float(dist.support()[0] - table.xk[0])
        self.masses: Floats = table.pk

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        return rng.choice(len(self.atoms), n, p=self.masses / self.masses.sum()) + rng.random(n)

    def log_density(self, position: Floats) -> Floats:
        inside = (position >= 0) & (position < len(self.atoms))
        return np.log(np.where(inside, self.masses.take(position.astype(int), mode="clip"), 0))

    def value(self, position: Floats) -> Floats:
        return self.atoms.take(position.astype(int), mode="clip")


def _axis(name: str, prior: Any) -> _Continuous | _Lattice | _Tabulated:
    dist = prior.dist if isinstance(prior, ZeroInflated) else prior
    check_distribution(f"The prior of {name!r}", dist)
    generator = getattr(dist, "dist", dist)
    if not hasattr(generator, "logpdf"):
        return _Tabulated(dist) if hasattr(generator, "xk") else _Lattice(dist)
    # A slab keeps its own scale, on which leaving the term out is the same as setting it to 0.
    is_scale = dist is prior and np.isfinite(dist.support()).tolist() == [True, False]
    return _HalfLine(dist) if is_scale else _Continuous(dist)


class JointPrior:
    """Arrays are draws × parameters. Where a parameter is not included, its position is 0."""

    def __init__(self, priors: Mapping[str, Any]) -> None:
        if not isinstance(priors, Mapping) or not priors:
            raise BayesiftError(
                "priors must map each parameter's name to its prior, such as "
                f"{{'slope': ZeroInflated(norm(0, 1))}}, not {priors!r}."
            )
        self.names = list(priors)
        self._axes = [_axis(name, prior) for name, prior in priors.items()]
        stated = [p.inclusion if isinstance(p, ZeroInflated) else 1.0 for p in priors.values()]
        self._stated: Floats = np.array(stated, float)
        self.inclusion: Floats = self._stated.clip(_MIN_INCLUSION)
        self.optional: Bools = self.inclusion < 1

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Floats, Bools]:
        included = rng.random((n, len(self.names))) < self.inclusion
        with np.errstate(all="ignore"):
            position = np.column_stack([axis.draw(n, rng) for axis in self._axes])
        return np.where(included, position, 0.0), included

    def log_density(self, position: Floats, included: Bools) -> Floats:
        with np.errstate(all="ignore"):
            slab = [axis.log_density(x) for axis, x in zip(self._axes, position.T, strict=True)]
            if_included = np.column_stack(slab) + np.log(self.inclusion)
            total = np.where(included, if_included, np.log1p(-self.inclusion)).sum(axis=1)
        return np.where(np.isfinite(total), total, -np.inf)

    def log_correction(self, included: Bools) -> Floats:
        """The log of the stated prior over this one: 0, unless a term was stated to be rare."""
        rare = self._stated < self.inclusion
        stated, drawn = self._stated[rare], self.inclusion[rare]
        ratios = np.where(included[:, rare], stated / drawn, (1 - stated) / (1 - drawn))
        return np.asarray(np.log(ratios).sum(axis=1))

    def values(self, position: Floats, included: Bools) -> Floats:
        """The parameters as the likelihood and the user see them."""
        slab = [axis.value(x) for axis, x in zip(self._axes, position.T, strict=True)]
        return np.where(included, np.column_stack(slab), 0.0)
