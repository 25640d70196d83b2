"""How often does a default fit select noise, find a real effect, and cover it?

    python benchmarks/calibration.py [TABLES] [SCENARIO ...]

A scenario draws a table with a known truth, and gives the options that its owner would pass. The
outcome is `y`. The column `real` has the coefficient EFFECT on the link scale, the columns whose
names start with `noise` have none, and any others may have either. To add a scenario, write a
function under `@scenario`.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.signal import lfilter
from scipy.special import expit

import bayesift as bs

EFFECT = 0.4
Drawn = tuple[pd.DataFrame, dict[str, Any]]
SCENARIOS: dict[str, Callable[[Generator], Drawn]] = {}


def scenario(draw: Callable[[Generator], Drawn]) -> Callable[[Generator], Drawn]:
    SCENARIOS[draw.__name__.replace("_", "-")] = draw
    return draw


def predictors(rng: Generator, n: int, noise: int = 6) -> pd.DataFrame:
    """Standard normal columns, correlated at 0.2."""
    X = 0.2**0.5 * rng.normal(size=(n, 1)) + 0.8**0.5 * rng.normal(size=(n, 1 + noise))
    return pd.DataFrame(X, columns=["real", *(f"noise{j}" for j in range(noise))])


def with_rare_dummies(rng: Generator, table: pd.DataFrame, rows: int) -> pd.DataFrame:
    return table.assign(
        **{f"noise{j}": 1.0 * (rng.permutation(len(table)) < rows) for j in (0, 1, 2)}
    )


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
def over_dispersed_wide(rng: Generator) -> Drawn:
    return counts(rng, predictors(rng, 150, 200), 2, 0.5), {"family": "poisson", "tolerance": 0.05}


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
def unequal_noise(rng: Generator) -> Drawn:
    table = predictors(rng, 300)
    noise = np.exp(0.5 * table["noise0"]) * rng.normal(size=300)
    return measured(table, noise)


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
def clean_wide(rng: Generator) -> Drawn:
    return measured(predictors(rng, 100, 300), 0.6 * rng.normal(size=100), tolerance=0.05)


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
def wild_wide(rng: Generator) -> Drawn:
    noise = 0.6 * rng.normal(size=100) + 500 * (np.arange(100) < 2)
    return measured(predictors(rng, 100, 300), noise, tolerance=0.05)


@scenario
def unequal_wide(rng: Generator) -> Drawn:
    table = predictors(rng, 150, 300)
    noise = 0.5 * np.exp(0.6 * table["noise0"]) * rng.normal(size=150)
    return measured(table, noise, tolerance=0.05)


def in_groups(rng: Generator, n: int, groups: int, sd: float) -> tuple[pd.DataFrame, Any]:
    """Groups of unequal size, and their effects by row. Three noise columns follow the groups."""
    group = rng.choice(groups, n, p=rng.dirichlet(np.full(groups, 3)))
    table = predictors(rng, n).assign(group=pd.Categorical(group))
    table[["noise0", "noise1", "noise2"]] = rng.normal(size=(groups, 3))[group]
    return table, sd * rng.normal(size=groups)[group]


def with_noise_factor(rng: Generator, table: pd.DataFrame, levels: int) -> pd.DataFrame:
    shares = rng.dirichlet(np.ones(levels))
    return table.assign(noise_factor=pd.Categorical(rng.choice(levels, len(table), p=shares)))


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


def in_clusters(rng: Generator, sizes: Any, shared: int = 3, noise: int = 6) -> pd.DataFrame:
    """The first so many noise columns are constant within the clusters `g`."""
    g = np.repeat(np.arange(len(sizes)), sizes)
    columns = {f"noise{j}": rng.normal(size=len(sizes))[g] for j in range(shared)}
    return predictors(rng, len(g), noise).assign(g=g, **columns).copy()


def by_cluster(rng: Generator, table: pd.DataFrame, sd: float = 0.8) -> Any:
    return rng.normal(0, sd, table["g"].max() + 1)[table["g"]]


def clustered(rng: Generator, table: pd.DataFrame, rest: Any = 0) -> Drawn:
    noise = rest + by_cluster(rng, table) + 0.8 * rng.normal(size=len(table))
    return table.assign(y=EFFECT * table["real"] + noise), {"cluster": "g"}


def persistent(rng: Generator, shape: tuple[int, ...], correlation: float) -> Any:
    """AR(1) series along the first axis, with a variance of 1."""
    shocks = rng.normal(size=shape)
    shocks[1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], shocks, axis=0)


def panel(rng: Generator, units: int, years: int, noise: int) -> pd.DataFrame:
    """The errors and the noise columns drift within each unit `g`."""
    table = in_clusters(rng, [years] * units, 0, noise)
    for name in [*table.filter(like="noise"), "y"]:
        table[name] = persistent(rng, (years, units), 0.85).T.ravel()
    return table.assign(y=table["y"] + EFFECT * table["real"] + by_cluster(rng, table))


@scenario
def many_clusters(rng: Generator) -> Drawn:
    return clustered(rng, in_clusters(rng, rng.integers(1, 10, 80)))


@scenario
def six_clusters(rng: Generator) -> Drawn:
    return clustered(rng, in_clusters(rng, [50] * 6, 2))


@scenario
def three_clusters(rng: Generator) -> Drawn:
    return clustered(rng, in_clusters(rng, [150] * 3, 1))


@scenario
def unequal_clusters(rng: Generator) -> Drawn:
    return clustered(rng, in_clusters(rng, [400, 150, *rng.integers(2, 30, 22)]))


@scenario
def effect_between_clusters(rng: Generator) -> Drawn:
    table = in_clusters(rng, [10] * 30)
    return clustered(rng, table.assign(real=by_cluster(rng, table, 2)))


@scenario
def more_columns_than_clusters(rng: Generator) -> Drawn:
    return clustered(rng, in_clusters(rng, [30] * 10, 12, 15))


@scenario
def random_slopes(rng: Generator) -> Drawn:
    table = in_clusters(rng, [40] * 15, 1)
    slopes = sum(by_cluster(rng, table, 0.5) * table[f"noise{j}"] for j in (1, 2, 3))
    return clustered(rng, table, slopes)


@scenario
def drifting_panel(rng: Generator) -> Drawn:
    return panel(rng, 8, 40, 15), {
        "cluster": "g",
        "always": "factor(g)",
        "formula": "y ~ . + factor(g)",
    }


@scenario
def one_treated_unit(rng: Generator) -> Drawn:
    table = panel(rng, 9, 30, 3)
    late = table.groupby("g").cumcount() >= 15
    table["noise0"], table["noise1"] = late & (table["g"] == 0), late & table["g"].isin([1, 2])
    return table, {"cluster": "g", "always": "factor(g)", "formula": "y ~ . + factor(g)"}


@scenario
def clustered_wide(rng: Generator) -> Drawn:
    table, options = clustered(rng, in_clusters(rng, [8] * 20, 100, 200))
    return table, options | {"tolerance": 0.05}


@scenario
def clustered_binary(rng: Generator) -> Drawn:
    table = in_clusters(rng, rng.integers(20, 150, 16))
    return binary(rng, table, by_cluster(rng, table, 0.6) - 0.5), {"cluster": "g"}


@scenario
def clustered_counts(rng: Generator) -> Drawn:
    table = in_clusters(rng, [15] * 15)
    return counts(rng, table, 1.5 + by_cluster(rng, table)), {"cluster": "g", "family": "poisson"}


@scenario
def clustered_counts_wide(rng: Generator) -> Drawn:
    table = in_clusters(rng, [8] * 20, 100, 200)
    options = {"cluster": "g", "family": "poisson", "tolerance": 0.05}
    return counts(rng, table, 1.5 + by_cluster(rng, table, 0.6)), options


@scenario
def clustered_survey(rng: Generator) -> Drawn:
    table, options = clustered(rng, in_clusters(rng, [25] * 20))
    table["w"] = np.exp(by_cluster(rng, table, 0.5)) * rng.gamma(3, size=500)
    return table, options | {"weights": "w", "weight_type": "sampling"}


@scenario
def clustered_case_control(rng: Generator) -> Drawn:
    population = in_clusters(rng, [1000] * 20)
    population = binary(rng, population, by_cluster(rng, population, 0.5) - 4.2)
    table, options = sample(rng, population, np.where(population["y"], 1, 0.03))
    return table, options | {"cluster": "g"}


@scenario
def clusters_with_wild_outcomes(rng: Generator) -> Drawn:
    table, options = clustered(rng, in_clusters(rng, [15] * 20))
    return table.assign(y=table["y"] + np.r_[-999, np.zeros(298), 15]), options


def series(rng: Generator, times: Any, correlation: float, noise: int = 6) -> Drawn:
    """The columns and the errors are AR(1), seen at these whole times, in shuffled rows."""
    names = [*predictors(rng, 1, noise), "y"]
    table = pd.DataFrame(persistent(rng, (max(times) + 1, len(names)), correlation), columns=names)
    table["y"] += EFFECT * table["real"]
    return table.assign(t=table.index).iloc[rng.permutation(times)], {"time": "t"}


@scenario
def persistent_series(rng: Generator) -> Drawn:
    return series(rng, range(250), 0.9)


@scenario
def short_series(rng: Generator) -> Drawn:
    table, options = series(rng, range(30), 0.9)
    return table.assign(y=0.4 * table["y"] + 0.6 * EFFECT * table["real"]), options


@scenario
def uneven_series(rng: Generator) -> Drawn:
    return series(rng, np.cumsum(rng.geometric(0.1, 250)), 0.98)


@scenario
def trending_series(rng: Generator) -> Drawn:
    walks = (predictors(rng, 200).assign(y=rng.normal(size=200)) + rng.normal(0, 0.2, 8)).cumsum()
    return walks.assign(y=walks["y"] + EFFECT * walks["real"], t=walks.index), {"time": "t"}


@scenario
def wide_series(rng: Generator) -> Drawn:
    table, options = series(rng, range(200), 0.9, 300)
    return table, options | {"tolerance": 0.05}


@scenario
def series_with_wild_outcomes(rng: Generator) -> Drawn:
    table, options = series(rng, range(250), 0.9)
    return table.assign(y=table["y"] + np.r_[-999, 12, np.zeros(248)]), options


@scenario
def panel_in_time(rng: Generator) -> Drawn:
    table = panel(rng, 8, 40, 6)
    return table.assign(t=table.groupby("g").cumcount()), {"cluster": "g", "time": "t"}


@scenario
def periods_in_time(rng: Generator) -> Drawn:
    table, options = series(rng, np.arange(240), 0.85)
    return table.assign(noise_period=pd.Categorical(table["t"] // 12)), options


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


def rates(name: str, tables: int) -> "pd.Series[float]":
    """Shares of the tables. The noise columns are judged by the likeliest of them."""
    rows = []
    for seed in range(tables):
        table, options = SCENARIOS[name](np.random.default_rng(seed))
        fit = bs.select(options.pop("formula", "y ~ ."), table, threads=1, **options)
        noise = fit.inclusion.filter(like="noise").max()
        real = fit.summary().filter(regex=r"^real(:y\[b\])?$", axis=0).iloc[0]
        rows.append(
            {
                "noise > 0.5": noise > 0.5,
                "noise > 0.95": noise > 0.95,
                "found": real["inclusion"] > 0.5,
                "covered": real["lower"] <= EFFECT <= real["upper"],
                "robust": fit.errors == "robust",
                "student-t": fit.errors == "student-t",
            }
        )
    return pd.DataFrame(rows).mean()


def main(names: list[str]) -> None:
    for name in sys.argv[2:] or names:
        shares = rates(name, int(sys.argv[1]) if sys.argv[1:] else 200)
        cells = (f"{what} {share:6.1%}" for what, share in shares.items())
        print(f"{name:30}", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    main(list(SCENARIOS))
