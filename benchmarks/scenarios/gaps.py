"""Tables with gaps. Unless its name says otherwise, one loses 15% of each predictor at random."""

import numpy as np
import pandas as pd
from numpy.random import Generator

from scenarios.dependence import many_clusters, persistent_series
from scenarios.discrete import survey_weights
from scenarios.groups import factor_of_many_levels
from scenarios.parts import Drawn, Section, binary, counts, measured, persistent, with_noise_factor

scenario = Section("Missing values")


def correlated(rng: Generator, n: int) -> pd.DataFrame:
    """Standard normal columns, correlated at 0.5."""
    X = (rng.normal(size=(n, 1)) + rng.normal(size=(n, 7))) / 2**0.5
    return pd.DataFrame(X, columns=["real", *(f"noise{j}" for j in range(6))])


def mixed(rng: Generator, n: int) -> pd.DataFrame:
    """Skewed, binary and factor columns, one of which has an effect too."""
    table = correlated(rng, n)
    return table.assign(
        real=np.exp(0.7 * table["real"]),
        noise0=np.exp(table["noise0"]),
        noise1=1.0 * (table["noise1"] > 0.7),
        noise2=pd.cut(table["noise2"], [-9, -0.5, 0.2, 1, 9], labels=list("abcd")),
        kind=pd.cut(table["noise3"], [-9, -0.3, 0.6, 9], labels=list("pqr")),
    ).drop(columns="noise3")


def mixed_outcome(rng: Generator, n: int) -> pd.DataFrame:
    table = mixed(rng, n)
    return measured(table, 0.8 * (table["kind"] == "r") + rng.normal(size=n))[0]


def scattered(rng: Generator, drawn: Drawn, share: float = 0.15) -> Drawn:
    table, options = drawn
    predictors = table.filter(regex="real|noise|kind|other")
    return table.assign(**predictors.mask(rng.random(predictors.shape) < share)), options


def by_outcome(rng: Generator, table: pd.DataFrame, names: list[str]) -> Drawn:
    """These columns lose 60% of their cells where y is high, and 5% elsewhere."""
    chance = np.where(table["y"] > table["y"].mean(), 0.6, 0.05)
    lost = rng.random((len(table), len(names))) < chance[:, None]
    return table.assign(**table[names].mask(lost)), {}


@scenario
def gaps(rng: Generator) -> Drawn:
    return scattered(rng, measured(correlated(rng, 300), rng.normal(size=300)))


@scenario
def a_third_missing(rng: Generator) -> Drawn:
    return scattered(rng, measured(correlated(rng, 400), rng.normal(size=400)), 0.35)


@scenario
def gaps_by_outcome(rng: Generator) -> Drawn:
    table, _ = measured(correlated(rng, 400), rng.normal(size=400))
    return by_outcome(rng, table, ["real", "noise0"])


@scenario
def gaps_in_mixed_columns(rng: Generator) -> Drawn:
    return scattered(rng, (mixed_outcome(rng, 400), {}))


@scenario
def mixed_columns_by_outcome(rng: Generator) -> Drawn:
    return by_outcome(rng, mixed_outcome(rng, 400), ["noise0", "noise1", "noise2"])


@scenario
def gaps_binary(rng: Generator) -> Drawn:
    table = correlated(rng, 2500).rename(columns={"noise5": "other"})
    return scattered(rng, (binary(rng, table, 1.5 * table["other"] - 0.5), {}))


@scenario
def binary_mixed_by_outcome(rng: Generator) -> Drawn:
    return by_outcome(rng, binary(rng, mixed(rng, 1200), -1), ["noise0", "noise1", "noise2"])


@scenario
def gaps_counts(rng: Generator) -> Drawn:
    return scattered(rng, (counts(rng, correlated(rng, 150), 2), {"family": "poisson"}))


@scenario
def gaps_wide(rng: Generator) -> Drawn:
    """200 × 1,000, in a chain whose neighbours are correlated at 0.7."""
    X = persistent(rng, (1000, 200), 0.7).T
    names = {100: "real", 500: "other0", 900: "other1"}
    table = pd.DataFrame(X).rename(columns=lambda j: names.get(j, f"noise{j}"))
    rest = 0.6 * (X[:, 500] - X[:, 900]) + 0.5 * rng.normal(size=200)
    return scattered(rng, measured(table, rest, tolerance=0.02))


@scenario
def gaps_in_interactions(rng: Generator) -> Drawn:
    table = correlated(rng, 400).rename(columns={"noise4": "other0", "noise5": "other1"})
    rest = 0.5 * table["other0"] * table["other1"] + rng.normal(size=400)
    formula = "y ~ . + other0:other1 + noise0:noise1 + I(noise2^2)"
    return scattered(rng, measured(table, rest, formula=formula))


@scenario
def gaps_in_a_panel(rng: Generator) -> Drawn:
    """The columns differ far more between the absorbed units than within them."""
    unit = np.arange(400) % 40
    table = correlated(rng, 400) + 5 * rng.normal(size=(40, 7))[unit]
    rest = 3 * rng.normal(size=40)[unit] + rng.normal(size=400)
    return scattered(rng, measured(table.assign(g=pd.Categorical(unit)), rest, always="g"))


@scenario
def gaps_in_a_large_factor(rng: Generator) -> Drawn:
    table, _ = measured(correlated(rng, 400), rng.normal(size=400))
    return by_outcome(rng, with_noise_factor(rng, table, 15), ["noise_factor"])


for complete in persistent_series, many_clusters, survey_weights, factor_of_many_levels:
    name = f"gaps-{complete.__name__.replace('_', '-')}"
    scenario[name] = lambda rng, draw=complete: scattered(rng, draw(rng))


@scenario
def gaps_and_wild_outcomes(rng: Generator) -> Drawn:
    noise = np.r_[-999, 15, rng.normal(size=298)]
    return scattered(rng, measured(correlated(rng, 300), noise))
