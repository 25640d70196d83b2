"""Survival, ordered, multi-class and positive outcomes, each under every design."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit

from scenarios.parts import EFFECT, Section, predictors, with_rare_dummies

scenario = Section("Times, classes and positive amounts")


def cox(rng, table, eta):
    """Weibull times, in whole months so that many are tied. About 40% are censored."""
    time, end = rng.exponential(np.exp(-eta)) ** 0.7, rng.uniform(0, 2.5, len(eta))
    table = table.assign(months=np.ceil(40 * np.minimum(time, end)), y=1 * (time < end))
    return table, {"formula": "Surv(months, y) ~ ."}


def ordinal(rng, table, eta):
    y = np.searchsorted([-2, -0.5, 0.3, 1.8], eta + rng.logistic(size=len(eta)))
    return table.assign(y=y), {"family": "ordinal"}


def multinomial(rng, table, eta):
    utility = np.outer(eta, [0, 1, -0.75]) + rng.gumbel([0, 0.2, -0.4], size=(len(eta), 3))
    return table.assign(y=np.array(["a", "b", "c"])[utility.argmax(axis=1)]), {}


def gamma(rng, table, eta):
    return table.assign(y=np.exp(eta) * rng.gamma(1.2, 1000, len(eta))), {"family": "gamma"}


ROWS = {cox: 300, ordinal: 600, multinomial: 600, gamma: 200}


def clean(rng, family):
    table = predictors(rng, ROWS[family])
    return family(rng, table, EFFECT * table["real"])


def rare_dummies(rng, family):
    table = with_rare_dummies(rng, predictors(rng, ROWS[family]), 4)
    return family(rng, table, EFFECT * table["real"])


def gaps(rng, family):
    """A strong column is missing in a third of the rows, and a noise column follows it."""
    table = predictors(rng, 2 * ROWS[family])
    table["strong"] = 0.7 * table["noise0"] + 0.7 * rng.normal(size=len(table))
    table, options = family(rng, table, EFFECT * table["real"] + table["strong"])
    chances = {"strong": 0.66 * expit(table["noise1"]), "real": 0.15, "noise2": 0.3}
    for name, chance in chances.items():
        table[name] = table[name].mask(rng.random(len(table)) < chance)
    return table, options


def _in_groups(rng, family, groups):
    table = predictors(rng, 2 * ROWS[family])
    group = np.arange(len(table)) % groups
    table[["noise0", "noise1"]] = rng.normal(size=(groups, 2))[group]
    eta = EFFECT * table["real"] + rng.normal(0, 0.4, groups)[group]
    return family(rng, table.assign(group=pd.Categorical(group)), eta)


def clustered(rng, family):
    table, options = _in_groups(rng, family, 25)
    return table, options | {"cluster": "group"}


def large_factor(rng, family):
    return _in_groups(rng, family, 25)


def surveyed(rng, family):
    table = predictors(rng, 2 * ROWS[family])
    table, options = family(rng, table, EFFECT * table["real"])
    return table.assign(w=300 * rng.gamma(1.2, size=len(table))), options | {"weights": "w"}


def wide(rng, family):
    table = predictors(rng, ROWS[family] // 2, ROWS[family] // 2).assign(real=lambda t: 2 * t.real)
    table, options = family(rng, table, EFFECT * table["real"])
    return table, options | {"tolerance": 0.05}


DESIGNS = clean, rare_dummies, gaps, clustered, large_factor, surveyed, wide
scenario.update(
    (f"{design.__name__}-{family.__name__}".replace("_", "-"), partial(design, family=family))
    for family, design in product(ROWS, DESIGNS)
)


@scenario
def costs_gamma(rng):
    """Log-normal, with a spread that follows a noise column and a mean that does not."""
    table = predictors(rng, 800)
    spread = 1 + 0.4 * np.sign(table["noise0"])
    noise = spread * rng.normal(size=800) - spread**2 / 2
    return table.assign(y=np.exp(EFFECT * table["real"] + noise)), {"family": "gamma"}
