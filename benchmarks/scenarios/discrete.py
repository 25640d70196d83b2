"""Binary outcomes and counts, some of them weighted."""

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from scenarios.parts import (
    EFFECT,
    Drawn,
    Section,
    binary,
    counts,
    predictors,
    sample,
    with_rare_dummies,
)

scenario = Section("Binary outcomes, counts and weights")


def balanced(table: pd.DataFrame) -> Drawn:
    weights = 1 / table.groupby("y")["y"].transform("size")
    return table.assign(w=weights), {"weights": "w"}


@scenario
def clean_binary(rng: Generator) -> Drawn:
    return binary(rng, predictors(rng, 600), -0.3), {}


@scenario
def rare_events(rng: Generator) -> Drawn:
    return binary(rng, predictors(rng, 15_000), -4.8), {}


@scenario
def survey_weights(rng: Generator) -> Drawn:
    table = binary(rng, predictors(rng, 1200), -0.7)
    return table.assign(w=300 * rng.gamma(1.2, size=1200)), {"weights": "w"}


@scenario
def balancing_weights(rng: Generator) -> Drawn:
    return balanced(binary(rng, predictors(rng, 2500), -2.8))


@scenario
def balancing_with_rare_dummies(rng: Generator) -> Drawn:
    return balanced(binary(rng, with_rare_dummies(rng, predictors(rng, 2500), 20), -2.8))


@scenario
def case_control(rng: Generator) -> Drawn:
    population = binary(rng, predictors(rng, 30_000), -5)
    return sample(rng, population, np.where(population["y"], 1, 0.015))


@scenario
def oversampled_stratum(rng: Generator) -> Drawn:
    population = predictors(rng, 20_000).assign(noise0=rng.binomial(1, 0.03, 20_000))
    return sample(rng, binary(rng, population, -0.5), np.where(population["noise0"], 0.8, 0.03))


@scenario
def sampled_by_outcome(rng: Generator) -> Drawn:
    population = predictors(rng, 5000)
    population["y"] = EFFECT * population["real"] + rng.normal(size=5000)
    return sample(rng, population, 0.02 + 0.12 * expit(2 * population["y"]))


@scenario
def clean_counts(rng: Generator) -> Drawn:
    return counts(rng, predictors(rng, 100), 0.7), {"family": "poisson"}


@scenario
def clean_sparse_counts(rng: Generator) -> Drawn:
    return counts(rng, predictors(rng, 3000), -3.3), {"family": "poisson"}


@scenario
def slightly_over_dispersed(rng: Generator) -> Drawn:
    return counts(rng, predictors(rng, 100), 1, 0.35), {"family": "poisson"}


@scenario
def over_dispersed(rng: Generator) -> Drawn:
    return counts(rng, predictors(rng, 250), 1.5, 0.8), {"family": "poisson"}


@scenario
def over_dispersed_few_rows(rng: Generator) -> Drawn:
    return counts(rng, predictors(rng, 30), 4, 0.4), {"family": "poisson"}


@scenario
def over_dispersed_strong_effect(rng: Generator) -> Drawn:
    table = predictors(rng, 400).assign(strong=rng.normal(size=400))
    return counts(rng, table, 2 + 1.2 * table["strong"], 0.5), {"family": "poisson"}


@scenario
def over_dispersed_rare_dummies(rng: Generator) -> Drawn:
    table = with_rare_dummies(rng, predictors(rng, 250), 5)
    return counts(rng, table, 1.5, 0.8), {"family": "poisson"}


@scenario
def unequal_exposure(rng: Generator) -> Drawn:
    table = predictors(rng, 300).assign(years=rng.lognormal(0, 1.3, 300))
    options = {"family": "poisson", "offset": "log(years)"}
    return counts(rng, table, 1 + np.log(table["years"]), 0.4), options


@scenario
def unequal_trials(rng: Generator) -> Drawn:
    table = predictors(rng, 150).assign(n=rng.geometric(rng.choice([0.2, 0.01], 150)))
    mean = expit(-0.5 + EFFECT * table["real"])
    chance = rng.beta(12 * mean, 12 * (1 - mean))
    return table.assign(y=rng.binomial(table["n"], chance)), {"trials": "n"}


@scenario
def weighted_negative_binomial(rng: Generator) -> Drawn:
    table = counts(rng, predictors(rng, 400, 4), 1, 0.7).assign(w=rng.gamma(1.5, size=400))
    return table, {"family": "negative-binomial", "weights": "w"}


@scenario
def dispersion_from_fifteen_rows(rng: Generator) -> Drawn:
    table = predictors(rng, 15).assign(real=lambda table: 2 * table["real"])
    return counts(rng, table, 2, 0.65), {"family": "negative-binomial"}
