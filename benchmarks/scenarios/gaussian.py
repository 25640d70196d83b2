"""A measured outcome, with normal errors and with others."""

import numpy as np
from numpy.random import Generator

from scenarios.parts import (
    Drawn,
    Section,
    measured,
    predictors,
    with_rare_dummies,
)

scenario = Section("Gaussian outcomes")


@scenario
def clean_numbers(rng: Generator) -> Drawn:
    return measured(predictors(rng, 150), rng.normal(size=150))


@scenario
def clean_few_rows(rng: Generator) -> Drawn:
    return measured(predictors(rng, 25), 0.4 * rng.normal(size=25))


@scenario
def clean_skewed_columns(rng: Generator) -> Drawn:
    table = with_rare_dummies(rng, np.exp(predictors(rng, 150)), 3)
    return measured(table, rng.normal(size=150))


@scenario
def unequal_noise(rng: Generator) -> Drawn:
    table = predictors(rng, 300)
    noise = np.exp(0.5 * table["noise0"]) * rng.normal(size=300)
    return measured(table, noise)


@scenario
def noise_grows_with_effect(rng: Generator) -> Drawn:
    table = predictors(rng, 250)
    table["real"] = rng.gamma(2, 0.7, 250)
    return measured(table, 0.7 * table["real"] * rng.normal(size=250))


@scenario
def unequal_skewed_noise(rng: Generator) -> Drawn:
    table = predictors(rng, 300)
    return measured(table, np.exp(0.6 * table["noise0"]) * (rng.exponential(size=300) - 1))


@scenario
def small_noisy_group(rng: Generator) -> Drawn:
    table = with_rare_dummies(rng, predictors(rng, 300), 12)
    return measured(table, (1 + 4 * table["noise0"]) * rng.normal(size=300))


@scenario
def skewed_noise_rare_dummies(rng: Generator) -> Drawn:
    table = with_rare_dummies(rng, predictors(rng, 150), 3)
    return measured(table, rng.gamma(0.5, 1.4, 150))


@scenario
def heavy_tails(rng: Generator) -> Drawn:
    return measured(predictors(rng, 250), rng.standard_t(2, 250))


@scenario
def heavy_tails_few_rows(rng: Generator) -> Drawn:
    return measured(predictors(rng, 30), 0.25 * rng.standard_t(2, 30))


@scenario
def missing_value_codes(rng: Generator) -> Drawn:
    table, options = measured(predictors(rng, 150), rng.normal(size=150))
    return table.assign(y=table["y"].mask(rng.random(150) < 0.05, 9999)), options


@scenario
def miscoded_predictor(rng: Generator) -> Drawn:
    table, options = measured(predictors(rng, 250), rng.normal(size=250))
    table.loc[0, "real"] = -999
    return table, options


@scenario
def codes_in_predictors(rng: Generator) -> Drawn:
    table, options = measured(predictors(rng, 250), rng.normal(size=250))
    for name, code in ("real", 999), ("noise0", -99):
        table[name] = table[name].mask(rng.random(250) < 0.05, code)
    return table, options
