"""Do treatment effects cover the truth, and does influence agree with refitting?

    python benchmarks/answers.py [effects [NAME ...] | influence | real]
        [--tables N] [--lalonde lalonde.csv] [--ames ames.csv]

In the simulations six terms predict the treatment strongly and the outcome weakly, and one more
predicts only the outcome. The truth is the average effect in the table's own rows.
"""

import argparse
import time
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from timing import print_table

import bayesift as bs


class Design(NamedTuple):
    rows: int
    terms: int
    tables: int
    binary_outcome: bool = False
    binary_treatment: bool = True
    confounders: int = 6
    hidden: bool = False  # the confounder is no column, but every column is a noisy measure of it


DESIGNS = {
    "few": Design(200, 12, 200),
    "few-dose": Design(200, 12, 200, binary_treatment=False),
    "few-binary": Design(400, 9, 150, binary_outcome=True),
    "sparse": Design(60, 25, 60, confounders=2),
    "wide": Design(120, 150, 50),
    "wide-binary": Design(120, 130, 30, binary_outcome=True, binary_treatment=False),
    "wide-hidden": Design(100, 150, 30, binary_treatment=False, hidden=True),
}


def simulate(design, seed):
    rng = np.random.default_rng([seed, design.rows, design.terms])
    X = rng.standard_normal((design.rows, design.terms))
    cause, chance = X[:, : design.confounders].sum(axis=1), rng.random((2, design.rows))
    if design.hidden:
        cause = 2.5 * rng.standard_normal(design.rows)
        X += np.outer(cause, 0.2 * rng.standard_normal(design.terms))
    d = 0.5 * cause + rng.standard_normal(design.rows)
    if design.binary_treatment:
        d = (chance[0] < expit(0.8 * cause)).astype(float)
    eta, truth = 0.12 * cause + 0.7 * X[:, -1], 0.3
    y = eta + truth * d + rng.standard_normal(design.rows)
    if design.binary_outcome:
        y = (chance[1] < expit(1.7 * (eta + truth * d))).astype(float)
        truth = np.mean(expit(1.7 * (eta + truth)) - expit(1.7 * eta))
    return pd.DataFrame(X).add_prefix("x").assign(d=d, y=y), truth


def effect_rows(name, tables):
    design, found = DESIGNS[name], {}
    for seed in range(tables or design.tables):
        table, truth = simulate(design, seed)
        options = {"tolerance": 0.08, "threads": 1}
        fits = {"`treatment=`": bs.select(table, "y", treatment="d", **options)}
        if design.terms < design.rows:
            fits["`always=`"] = bs.select(table, "y", always="d", **options)
            fits["full model"] = bs.regress(table, "y")
        for how, fit in fits.items():
            found.setdefault(how, []).append(fit.effect("d").iloc[0] - [truth, 0, truth, truth])
    for how, rows in found.items():
        mean, sd, lower, upper = np.transpose(rows)
        covers = np.mean((lower <= 0) & (upper >= 0))
        figures = f"{covers:.0%}", f"{mean.mean() / sd.mean():.2f}", f"{np.mean(upper - lower):.3f}"
        yield [name, f"{design.rows} × {design.terms}", str(len(rows)), how, *figures]


def cpu(job):
    start = time.process_time()
    return job(), time.process_time() - start


def influence_row(name, formula, table, **options):
    bs.select(formula, table, **options | {"tolerance": 0.1}).influence(1)  # to load the kernels
    fit, once = cpu(lambda: bs.select(formula, table, threads=1, **options))
    found, seconds = cpu(fit.influence)
    misses = []
    for label, row in found.iterrows():
        units = table[options["cluster"]] if "cluster" in options else table.index
        refit = bs.select(formula, table[units != label], **options | {"tolerance": 0.01})
        misses.append(abs(refit.inclusion[row["term"]] - row["inclusion_without"]))
    misses, first = pd.Series(misses).groupby(found["refitted"].to_numpy()).max(), found.iloc[0]
    move = f"{first['term']}, {first['inclusion']:.2f} to {first['inclusion_without']:.2f}"
    worst = (f"{misses[kind]:.3f}" if kind in misses else "" for kind in (True, False))
    return [name, move, *worst, f"{seconds / once:.1f}"]


def influence_rows():
    births = bs.dataset("birthwt")
    yield influence_row("uscrime", "y ~ .", bs.dataset("uscrime"))
    yield influence_row("birthwt", "bwt ~ . - low", births)
    yield influence_row("birthwt, clustered by age", "bwt ~ . - low", births, cluster="age")
    yield influence_row("pima, binary", "type ~ .", bs.dataset("pima"))
    yield influence_row("quine, counts", "Days ~ .", bs.dataset("quine"), family="poisson")
    yield influence_row("growth, sampled", "y ~ .", bs.dataset("growth"))


def real(lalonde, ames):
    print(bs.select("y ~ .", bs.dataset("growth"), tolerance=0.02).influence(term="Confucian"))
    if lalonde:
        for name in "treatment", "always":
            print(name, bs.select(lalonde, "re78", **{name: "treat"}).effect("treat"))
        print("full model", bs.regress(lalonde, "re78").effect("treat"))
    if ames:
        fit = bs.select("log(price) ~ .", ames, drop=["Order", "PID"], tolerance=0.02)
        print(fit.importance().head())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["effects", "influence", "real"])
    parser.add_argument("names", nargs="*", help=", ".join(DESIGNS))
    parser.add_argument("--tables", type=int)
    parser.add_argument("--lalonde")
    parser.add_argument("--ames")
    options = parser.parse_args()
    warnings.simplefilter("ignore", bs.BayesiftWarning)
    if options.part == "effects":
        header = ["Design", "Rows × terms", "Tables", "Fit", "Covers", "Bias / sd", "Width"]
        names = options.names or DESIGNS
        print_table(header, (row for n in names for row in effect_rows(n, options.tables)))
    elif options.part == "influence":
        header = ["Table", "Largest move", "Miss, refitted", "Miss, estimated", "Cost in fits"]
        print_table(header, influence_rows())
    else:
        real(options.lalonde, options.ames)


if __name__ == "__main__":
    main()
