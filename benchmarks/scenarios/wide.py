"""More columns than rows, or nearly."""

import numpy as np
import pandas as pd
from numpy.random import Generator

from scenarios.parts import (
    Drawn,
    Section,
    binary,
    counts,
    measured,
    predictors,
)

scenario = Section("Wide tables")


@scenario
def clean_wide(rng: Generator) -> Drawn:
    return measured(predictors(rng, 100, 300), 0.6 * rng.normal(size=100), tolerance=0.05)


@scenario
def wild_wide(rng: Generator) -> Drawn:
    noise = 0.6 * rng.normal(size=100) + 500 * (np.arange(100) < 2)
    return measured(predictors(rng, 100, 300), noise, tolerance=0.05)


@scenario
def unequal_wide(rng: Generator) -> Drawn:
    table = predictors(rng, 150, 300)
    noise = 0.5 * np.exp(0.6 * table["noise0"]) * rng.normal(size=150)
    return measured(table, noise, tolerance=0.05)


@scenario
def over_dispersed_wide(rng: Generator) -> Drawn:
    return counts(rng, predictors(rng, 150, 200), 2, 0.5), {"family": "poisson", "tolerance": 0.05}


@scenario
def binary_wide(rng: Generator) -> Drawn:
    table = predictors(rng, 150, 200).assign(real=lambda table: 3 * table["real"])
    return binary(rng, table, 0), {"tolerance": 0.05}


@scenario
def many_weak_effects_wide(rng: Generator) -> Drawn:
    """Half of the other columns have small effects, which together explain as much as the noise."""
    table, others = predictors(rng, 150, 150), rng.normal(size=(150, 150))
    table = table.join(pd.DataFrame(others).add_prefix("other"))
    rest = 0.5 * (others @ rng.normal(size=150) / 150**0.5 + rng.normal(size=150))
    return measured(table, rest, tolerance=0.05)
