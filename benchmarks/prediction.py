"""Prediction and selection under the defaults, beside the lasso, ridge regression and susieR.

    python benchmarks/prediction.py [gaussian] [binary] [real]

The lasso and ridge regression are cross-validated. Coverage is that of 95% intervals.
"""

import warnings
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from outside import Missing, in_r, numbered, public_table
from scenarios.parts import persistent
from scipy.special import expit
from sklearn.linear_model import LassoCV, LogisticRegressionCV, RidgeCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import print_table, run_parts

import bayesift as bs


class Design(NamedTuple):
    p: int
    true: int
    correlation: float  # of neighbouring columns; it decays geometrically
    r2: float


DESIGNS = {
    "5 of 500": Design(500, 5, 0, 0.5),
    "5 of 200, correlated at 0.9": Design(200, 5, 0.9, 0.6),
    "25 of 50": Design(50, 25, 0, 0.5),
    "25 of 500": Design(500, 25, 0, 0.6),
    "All 500, correlated at 0.5": Design(500, 500, 0.5, 0.7),
}
ROWS, NEW_ROWS, TABLES = 200, 500, 10
RIDGES = np.geomspace(1e-2, 1e6, 33)
OPTIONS = {"tolerance": 0.05, "threads": 1, "progress": False}


def simulate(design, seed):
    """The fitted rows and then the new ones, the slopes, and a generator for the noise."""
    p, true, correlation, r2 = design
    rng = np.random.default_rng([seed, p, true])
    X, beta = persistent(rng, (p, ROWS + NEW_ROWS), correlation).T, np.zeros(p)
    sizes = rng.uniform(0.5, 1.5, true) * rng.choice([-1, 1], true)
    beta[rng.choice(p, true, replace=False)] = sizes
    return X, beta * np.sqrt(r2 / (1 - r2)) / (X @ beta).std(), rng


def covered(interval, values):
    return ((interval["lower"] <= values) & (values <= interval["upper"])).mean()


def gaussian_scores(design, seed):
    """Test error is the mean squared error on new rows over the noise variance, so 1 is perfect."""
    X, beta, rng = simulate(design, seed)
    eta = X @ beta
    y, (old, new) = eta + rng.standard_normal(len(X)), np.split(X, [ROWS])
    fit = bs.select(old, y[:ROWS], **OPTIONS)
    lasso, ridge = (peer.fit(old, y[:ROWS]) for peer in (LassoCV(), RidgeCV(RIDGES)))
    answers = {
        "bayesift": (fit.predict(new), fit.inclusion.index.isin(fit.selected())),
        "lasso": (lasso.predict(new), lasso.coef_ != 0),
        "ridge": (ridge.predict(new), None),
    }
    with suppress(Missing):
        numbers = in_r("susieR selection", numbered(old, y[:ROWS]))[1][0]
        intercept, slopes, selected = np.split(numbers, [1, 1 + design.p])
        answers["susieR"] = intercept + new @ slopes, selected > 0
    errors, f1 = {}, {}
    for name, (guess, selected) in answers.items():
        errors[f"Error: {name}"] = 1 + np.mean((guess - eta[ROWS:]) ** 2)
        if selected is not None:
            f1[f"F1: {name}"] = 2 * np.sum(selected & (beta != 0)) / (selected.sum() + design.true)
    coverage = {
        "Rows covered": covered(fit.predict_interval(new), y[ROWS:]),
        "Means covered": covered(fit.predict_interval(new, kind="mean"), eta[ROWS:]),
    }
    return errors | f1 | coverage


def binary_scores(design, seed):
    """The log loss. The logistic noise has the sd 1.8, so the effects grow by as much."""
    X, beta, rng = simulate(design, seed)
    (old, new), (chance, true) = np.split(X, [ROWS]), np.split(expit(1.8 * X @ beta), [ROWS])
    y = 1.0 * (rng.random(ROWS) < chance)
    fit = bs.select(old, y, **OPTIONS)
    guesses = {"bayesift": fit.predict(new)}
    for name, share, solver, costs in ("lasso", 1, "liblinear", 1), ("ridge", 0, "lbfgs", 0.03):
        peer = LogisticRegressionCV(
            Cs=costs * np.geomspace(0.01, 10, 13),
            l1_ratios=[share],
            solver=solver,
            scoring="neg_log_loss",
        )
        guesses[name] = peer.fit(old, y).predict_proba(new)[:, 1]
    return {
        f"Log loss: {name}": -np.mean(true * np.log(guess) + (1 - true) * np.log1p(-guess))
        for name, guess in guesses.items()
    } | {"Chances covered": covered(fit.predict_interval(new), true)}


def held_out(table):
    """R² in five folds. The peers get a one-hot, median-filled, standardised table."""
    y, coded = table["y"], pd.get_dummies(table.drop(columns="y"), dummy_na=True).astype(float)
    folds = []
    for train, test in KFold(5, shuffle=True, random_state=0).split(table):
        found = bs.select(table.iloc[train], "y", **OPTIONS).predict_interval(table.iloc[test])
        X = coded.fillna(coded.iloc[train].median())
        for name, peer in ("lasso", LassoCV()), ("ridge", RidgeCV(RIDGES)):
            scaled = make_pipeline(StandardScaler(), peer).fit(X.iloc[train], y.iloc[train])
            found[name] = scaled.predict(X.iloc[test])
        folds.append(found.rename(columns={"mean": "bayesift"}))
    found = pd.concat(folds).sort_index()
    r2 = 1 - (found[["bayesift", "lasso", "ridge"]].sub(y, axis=0) ** 2).mean() / y.var(ddof=0)
    return [*(f"{own:.3f}" for own in r2), f"{covered(found, y):.0%}"]


def averages(scores):
    means = (
        (name, pd.DataFrame(scores(design, seed) for seed in range(TABLES)).mean())
        for name, design in DESIGNS.items()
    )
    first = next(means)
    rows = ([name, *map("{:.3f}".format, own)] for name, own in chain([first], means))
    print_table(["Effects", *first[1].index], rows)


def gaussian():
    averages(gaussian_scores)


def binary():
    averages(binary_scores)


def real():
    def row(name):
        try:
            table = public_table(name)
        except Missing as missing:
            return name, f"skipped: needs {missing}", "", "", ""
        if name == "ames":
            table["y"] = np.log(table["y"])
        return f"{name}, {len(table):,} × {table.shape[1] - 1:,}", *held_out(table)

    header = ["Held-out R²", "bayesift", "Lasso", "Ridge", "Rows covered"]
    print_table(header, map(row, ["meats", "permeability", "wheat", "ames"]))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")
    run_parts(__doc__, gaussian, binary, real)
