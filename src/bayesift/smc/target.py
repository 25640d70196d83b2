"""Particles, and the one place where the user's likelihood is called and checked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from bayesift.arrays import Bools, Floats, Ints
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

    def __getitem__(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(*(array[rows] for array in vars(self).values()))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    def log_density(self, stage: Temperature) -> Floats:
        return self.log_prior + stage.power * self.log_likelihood + self.included @ stage.tilt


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
        """Particles at these points. Those not wanted or outside the prior get −inf, unasked."""
        log_prior = self.prior.log_density(position, included)
        asked = wanted & (log_prior > -np.inf)
        values = self.prior.values(position[asked], included[asked])
        # Copies, so that a likelihood which works in place harms nothing.
        chunks = (
            dict(zip(self.prior.names, values[at : at + self.chunk_size].T.copy(), strict=True))
            for at in range(0, len(values), self.chunk_size)
        )
        log_likelihood = np.full(len(position), -np.inf)
        log_likelihood[asked] = np.concatenate([np.empty(0), *self.run(_evaluate, chunks)])
        self.n_evaluations += len(values)
        self._check(log_likelihood[asked], values)
        log_likelihood += self.prior.log_correction(included)
        return Particles(position, included, log_prior, log_likelihood)

    def _check(self, log_likelihood: Floats, values: Floats) -> None:
        for row in np.flatnonzero(~(log_likelihood < np.inf))[:1]:
            found = "NaN" if np.isnan(log_likelihood[row]) else "+inf"
            point = zip(self.prior.names, values[row], strict=True)
            raise BayesiftError(
                f"log_likelihood returned {found} at {', '.join(f'{k}={v:g}' for k, v in point)}. "
                "Return -inf where the data are impossible, or choose priors that rule such "
                "values out."
            )


def _evaluate(log_likelihood: LogLikelihood, draws: dict[str, Floats]) -> Floats:
    n = len(next(iter(draws.values())))
    returned = log_likelihood(draws)
    result = np.asarray(returned)
    if result.dtype.kind not in "fiu":
        found = f"{result.dtype} values" if result.ndim else repr(returned)
        raise BayesiftError(f"log_likelihood must return real numbers, not {found}.")
    if result.shape != (n,):
        raise BayesiftError(
            f"log_likelihood was given {count(n, 'draw')} and returned shape {result.shape}. "
            f"It must return one value for each draw, shape ({n},): sum over the data's rows only."
        )
    return result.astype(float)
