"""Random intercepts, fixed effects and factors of many levels."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from scenarios.parts import (
    EFFECT,
    Drawn,
    Section,
    binary,
    counts,
    predictors,
    with_noise_factor,
)

scenario = Section("Groups and factors of many levels")


def in_groups(rng: Generator, n: int, groups: int, sd: float) -> tuple[pd.DataFrame, Any]:
    """Groups of unequal size, and their effects by row. Three noise columns follow the groups."""
    group = rng.choice(groups, n, p=rng.dirichlet(np.full(groups, 3)))
    table = predictors(rng, n).assign(group=pd.Categorical(group))
    table[["noise0", "noise1", "noise2"]] = rng.normal(size=(groups, 3))[group]
    return table, sd * rng.normal(size=groups)[group]


@scenario
def factor_of_many_levels(rng: Generator) -> Drawn:
    table, effects = in_groups(rng, 300, 30, 0.6)
    table["y"] = EFFECT * table["real"] + effects + rng.normal(size=300)
    return with_noise_factor(rng, table, 40), {}


@scenario
def few_random_intercepts(rng: Generator) -> Drawn:
    table, effects = in_groups(rng, 200, 8, 0.8)
    table["y"] = EFFECT * table["real"] + effects + rng.normal(size=200)
    return table, {"formula": "y ~ . + (1 | group)"}


@scenario
def binary_random_intercepts(rng: Generator) -> Drawn:
    table, effects = in_groups(rng, 1000, 150, 1.2)
    return binary(rng, table, effects - 0.5), {"formula": "y ~ . + (1 | group)"}


@scenario
def over_dispersed_with_factors(rng: Generator) -> Drawn:
    table, effects = in_groups(rng, 400, 25, 0.5)
    return with_noise_factor(rng, counts(rng, table, 1 + effects, 0.7), 30), {"family": "poisson"}


@scenario
def rare_events_with_a_noise_factor(rng: Generator) -> Drawn:
    return with_noise_factor(rng, binary(rng, predictors(rng, 4000), -3.5), 100), {}


@scenario
def fixed_effects(rng: Generator) -> Drawn:
    table, effects = in_groups(rng, 400, 100, 2)
    table[["real", "noise3"]] += effects[:, None] / 2
    table["y"] = EFFECT * table["real"] + effects + rng.normal(size=400)
    return table, {"always": "group"}


@scenario
def unequal_noise_in_groups(rng: Generator) -> Drawn:
    table, effects = in_groups(rng, 300, 20, 1)
    noise = np.exp(table["noise3"]) * rng.normal(size=300) / 2
    return table.assign(y=EFFECT * table["real"] + effects + noise), {
        "formula": "y ~ . + (1 | group)"
    }


@scenario
def heavy_tails_in_small_groups(rng: Generator) -> Drawn:
    table, effects = in_groups(rng, 400, 130, 1)
    table["y"] = EFFECT * table["real"] + effects + rng.standard_t(2, 400)
    return with_noise_factor(rng, table, 30), {"always": "group"}
