"""Rows that depend on one another, most with `cluster=` or `time=` given."""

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
    measured,
    persistent,
    predictors,
    sample,
)

scenario = Section("Clusters and time")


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
def series_without_times(rng: Generator) -> Drawn:
    table, _ = series(rng, range(200), 0.8)
    return table.sort_values("t").drop(columns="t"), {}


def drifting(rng: Generator, n: int) -> tuple[pd.DataFrame, Any]:
    """Columns in the order of time, which is not named, and a drift to add to η."""
    table, _ = series(rng, range(n), 0.9)
    table = table.sort_values("t")
    return table.drop(columns=["t", "y"]), 0.4 * persistent(rng, (n,), 0.9)


@scenario
def noisy_series_without_times(rng: Generator) -> Drawn:
    table, drift = drifting(rng, 400)
    return measured(table, drift + rng.normal(0, 0.6, 400))


@scenario
def binary_series_without_times(rng: Generator) -> Drawn:
    table, drift = drifting(rng, 2000)
    return binary(rng, table, drift), {}


@scenario
def count_series_without_times(rng: Generator) -> Drawn:
    table, drift = drifting(rng, 400)
    return counts(rng, table, 1 + drift), {"family": "poisson"}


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
