"""What the scenarios are made of."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.signal import lfilter
from scipy.special import expit

EFFECT = 0.4
Drawn = tuple[pd.DataFrame, dict[str, Any]]
Draw = Callable[[Generator], Drawn]


class Section(dict[str, Draw]):
    """Scenarios by name. As a decorator, it adds one."""

    def __init__(self, title: str) -> None:
        self.title = title

    def __call__(self, draw: Draw) -> Draw:
        self[draw.__name__.replace("_", "-")] = draw
        return draw


def predictors(rng: Generator, n: int, noise: int = 6) -> pd.DataFrame:
    """Standard normal columns, correlated at 0.2."""
    X = 0.2**0.5 * rng.normal(size=(n, 1)) + 0.8**0.5 * rng.normal(size=(n, 1 + noise))
    return pd.DataFrame(X, columns=["real", *(f"noise{j}" for j in range(noise))])


def with_rare_dummies(rng: Generator, table: pd.DataFrame, rows: int) -> pd.DataFrame:
    return table.assign(
        **{f"noise{j}": 1.0 * (rng.permutation(len(table)) < rows) for j in (0, 1, 2)}
    )


def with_noise_factor(rng: Generator, table: pd.DataFrame, levels: int) -> pd.DataFrame:
    shares = rng.dirichlet(np.ones(levels))
    return table.assign(noise_factor=pd.Categorical(rng.choice(levels, len(table), p=shares)))


def persistent(rng: Generator, shape: tuple[int, ...], correlation: float) -> Any:
    """AR(1) series along the first axis, with a variance of 1."""
    shocks = rng.normal(size=shape)
    shocks[1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], shocks, axis=0)


def binary(rng: Generator, table: pd.DataFrame, rest: Any) -> pd.DataFrame:
    return table.assign(y=rng.binomial(1, expit(rest + EFFECT * table["real"])))


def counts(rng: Generator, table: pd.DataFrame, rest: Any, spread: float = 0) -> pd.DataFrame:
    """Poisson counts whose rates have log-normal noise with a mean of 1."""
    noise = spread * rng.normal(size=len(table)) - spread**2 / 2
    return table.assign(y=rng.poisson(np.exp(rest + EFFECT * table["real"] + noise)))


def measured(table: pd.DataFrame, noise: Any, **options: Any) -> Drawn:
    return table.assign(y=EFFECT * table["real"] + noise), options


def sample(rng: Generator, population: pd.DataFrame, chance: Any) -> Drawn:
    kept = rng.random(len(population)) < chance
    return population.assign(w=1 / chance)[kept], {"weights": "w", "weight_type": "sampling"}
