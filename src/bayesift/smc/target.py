"""Particles, and the one place where the user's likelihood is called and checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bayesift.arrays import Bools, Floats, Ints
from bayesift.deadline import check_time
from bayesift.errors import BayesiftError, count
from bayesift.parallel import Run
from bayesift.smc.prior import JointPrior

LogLikelihood = Callable[[dict[str, Floats]], ArrayLike]


class Temperature(NamedTuple):
    """The distribution prior × likelihood^power × exp(tilt · included)."""

    power: float
    tilt: Floats


@dataclass(frozen=True)
class Particles:
    """One row for each particle; `position` and `included` have a column for each parameter."""

    position: Floats
    included: Bools
    log_prior: Floats
    log_likelihood: Floats

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, rows: Ints | Bools | slice) -> "Particles":
        return Particles(*(array[rows] for array in vars(self).values()))

    def join(self, *others: "Particles") -> "Particles":
        fields = zip(*(vars(part).values() for part in (self, *others)), strict=True)
        return Particles(*map(np.concatenate, fields))

    def log_density(self, temperature: Temperature) -> Floats:
        power, tilt = temperature
        return self.log_prior + power * self.log_likelihood + self.included @ tilt


@dataclass
class Target:
    """The prior and the likelihood. `run` is `Workers.sharing(log_likelihood)`."""

    prior: JointPrior
    run: Run
    chunk_size: int
    n_evaluations: int = 0

    def draw(self, n: int, rng: np.random.Generator) -> Particles:
        return self.at(*self.prior.draw(n, rng))

    def at(self, position: Floats, included: Bools, wanted: Bools | bool = True) -> Particles:
        """Particles at these points. Those not wanted or outside the prior get −inf, at no cost."""
        log_prior = self.prior.log_density(position, included)
        needed = wanted & (log_prior > -np.inf)
        values = self.prior.values(position[needed], included[needed])
        chunks = (
            dict(zip(self.prior.names, values[at : at + self.chunk_size].T, strict=True))
            for at in range(0, len(values), self.chunk_size)
        )
        log_likelihood = np.full(len(position), -np.inf)
        log_likelihood[needed] = np.concatenate([np.empty(0), *self.run(_evaluate, chunks)])
        self.n_evaluations += len(values)
        log_likelihood += self.prior.log_correction(included)
        return Particles(position, included, log_prior, log_likelihood)


def _evaluate(log_likelihood: LogLikelihood, draws: dict[str, Floats]) -> Floats:
    check_time()
    n = len(next(iter(draws.values())))
    # Copies, so that a likelihood which works in place harms nothing.
    returned = log_likelihood({name: values.copy() for name, values in draws.items()})
    result = np.asarray(returned)
    if result.dtype.kind not in "fiu":
        found = f"{result.dtype} values" if result.ndim else repr(returned)
        raise BayesiftError(f"log_likelihood must return real numbers, not {found}.")
    if result.shape != (n,):
        raise BayesiftError(
            f"log_likelihood was given {count(n, 'draw')} and returned shape {result.shape}. "
            f"It must return one value for each draw, shape ({n},): sum over the data's rows only."
        )
    if not (result < np.inf).all():
        row = np.argmin(result < np.inf)
        point = ", ".join(f"{name}={values[row]:g}" for name, values in draws.items())
        raise BayesiftError(
            f"log_likelihood returned {'NaN' if np.isnan(result[row]) else '+inf'} at {point}. "
            "Return -inf where the data are impossible, or choose priors that rule such values out."
        )
    return result.astype(float)
