"""How close do the samplers and the approximations come to the right answers?

    python benchmarks/accuracy.py [sampling] [modes] [hidden] [laplace] [gaps] [influence]

The right answers come from enumeration, or from the slow and plain methods in `tests/`.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from outside import Missing, public_table
from scipy.special import expit
from timing import print_table, run_parts

import bayesift as bs

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))
import importance_sampling  # noqa: E402
from hard_posteriors import GENERATORS, suppressors  # noqa: E402
from joint_sampler import joint_inclusion, table_with_gaps  # noqa: E402


def sampling():
    """Beside sums over all 2³⁵ and 2⁴¹ models."""

    def row(name, load, prior, truth):
        try:
            table = load(name)
        except Missing as missing:
            return name, f"skipped: needs {missing}", ""
        fits = [
            bs.select(table, "y", prior=prior, model_prior="uniform", seed=s) for s in range(20)
        ]
        misses = np.array([np.abs(fit.inclusion - [*truth["inclusion"].values()]) for fit in fits])
        covered = np.mean(misses < [2 * fit.inclusion_error for fit in fits])
        return name, f"{misses.max():.4f}", f"{covered:.1%}"

    ozone, growth = json.loads((TESTS / "data/large_exact.json").read_text())
    cases = ("growth", bs.dataset, "bric", growth), ("ozone", public_table, "unit", ozone)
    print_table(["20 seeds", "Largest miss", "Within two errors"], (row(*case) for case in cases))


def modes():
    """Under a fixed g and independent terms, the sum over the 20 own columns is the truth."""

    def row(name, generator, added, seeds):
        misses, flagged = [], 0
        for seed in range(seeds):
            X, y = generator(seed)
            rng = np.random.default_rng(100 + seed)
            priors = {"prior": "unit", "model_prior": bs.Bernoulli(8 / (20 + added))}
            truth = bs.select(X, y, **priors).inclusion.to_numpy()
            order = rng.permutation(20 + added)
            X = np.column_stack([X, rng.standard_normal((len(y), added))])[:, order]
            fit = bs.select(X, y, method="mcmc", seed=seed, max_time=60, **priors)
            misses.append(np.abs(fit.inclusion.to_numpy()[np.argsort(order)][:20] - truth).max())
            flagged += not fit.converged
        return name, added, f"{max(misses):.3f}", f"{flagged} of {seeds}"

    cases = [
        (g.__name__, g, added, 5 if added < 1000 else 2)
        for added in (0, 200, 1000)
        for g in GENERATORS
    ]
    cases.append(("suppressors, n = 500", lambda seed: suppressors(seed, n=500), 1000, 2))
    print_table(
        ["Problem", "Noise columns added", "Largest miss", "Flagged"],
        (row(*case) for case in cases),
    )


def hidden():
    """Wide tables with shuffled columns, under the default prior."""

    def pair(X, correlation):
        change = X[:, 1].copy()
        X[:, 1] = correlation * X[:, 0] + np.sqrt(1 - correlation**2) * change
        return (X[:, 1] - X[:, 0]) / np.sqrt(2 - 2 * correlation), 2

    def total(X):
        rest = X[:, 2].copy()
        X[:, 2] = X[:, 0] + X[:, 1] + 0.1 * rest
        return rest, 3

    def row(name, plant, n, p, tables=8):
        found = 0
        for seed in range(tables):
            rng = np.random.default_rng(1000 + seed)
            X, order = rng.standard_normal((n, p)), rng.permutation(p)
            signal, size = plant(X)
            fit = bs.select(
                X[:, order], signal + rng.standard_normal(n), tolerance=0.1, max_time=10
            )
            found += fit.inclusion.to_numpy()[order < size].min() > 0.5
        return name, f"{n} × {p:,}", f"{found} of {tables}"

    cases = [
        (name, plant, 200, p)
        for name, plant in [
            ("A pair correlated at 0.95", lambda X: pair(X, 0.95)),
            ("A total and its two parts", total),
        ]
        for p in (2000, 20_000)
    ]
    cases += [
        (f"{k} strong effects", lambda X, k=k: (2 * X[:, :k].sum(axis=1), k), n, p)
        for k, n, p in [(15, 100, 1000), (20, 100, 1000), (30, 200, 2000)]
    ]
    print_table(["Planted", "Table", "All selected"], (row(*case) for case in cases))


def laplace():
    """Logistic inclusion beside importance sampling under the same prior, in 20 tables each."""
    rng = np.random.default_rng(0)

    def row(n, slopes):
        misses = []
        for _ in range(20):
            X = rng.standard_normal((n, 5))
            y = 1.0 * (rng.random(n) < expit(X[:, :2] @ slopes))
            truth = importance_sampling.inclusion(X, y, sure=2 * (slopes[0] > 2), draws=15_000)
            misses.append(np.abs(bs.select(X, y, prior="zellner-siow").inclusion - truth).max())
        return n, slopes, *(f"{q:.3f}" for q in np.quantile(misses, [0.5, 0.9, 1]))

    designs = [(200, [0.5, 0.3]), (60, [1, 0.6]), (100, [4, 4]), (60, [3, 3]), (40, [5, 5])]
    print_table(["Rows", "Slopes", "Median", "9 in 10", "Largest"], (row(*d) for d in designs))


def gaps():
    """Beside a Gibbs sampler over models, coefficients and missing cells."""

    def row(kind):
        misses = []
        for seed in range(200, 220):
            X, y = table_with_gaps(kind, seed)
            fit = bs.select(X, y, prior=bs.GPrior(len(y)), model_prior="uniform")
            misses.append(np.abs(fit.inclusion - joint_inclusion(X, y, 3000)).max())
        return kind, f"{np.mean(misses):.3f}", f"{np.max(misses):.3f}"

    print_table(["Missing", "Average miss", "Largest"], map(row, [0.15, 0.35, "outcome"]))


def influence():
    """Beside a refit without each of the ten rows or clusters that it names."""

    def row(name, formula, table, **options):
        found, misses = bs.select(formula, table, **options).influence(), []
        units = table[options["cluster"]] if "cluster" in options else table.index
        for label, own in found.iterrows():
            refit = bs.select(formula, table[units != label], tolerance=0.01, **options)
            misses.append(abs(refit.inclusion[own["term"]] - own["inclusion_without"]))
        misses, first = pd.Series(misses).groupby(found["refitted"].to_numpy()).max(), found.iloc[0]
        move = f"{first['term']}, {first['inclusion']:.2f} to {first['inclusion_without']:.2f}"
        worst = (f"{misses[kind]:.3f}" if kind in misses else "" for kind in (True, False))
        return name, move, *worst

    def rows():
        births = bs.dataset("birthwt")
        yield row("uscrime", "y ~ .", bs.dataset("uscrime"))
        yield row("birthwt", "bwt ~ . - low", births)
        yield row("birthwt, clustered by age", "bwt ~ . - low", births, cluster="age")
        yield row("pima, binary", "type ~ .", bs.dataset("pima"))
        yield row("quine, counts", "Days ~ .", bs.dataset("quine"), family="poisson")
        yield row("growth, sampled", "y ~ .", bs.dataset("growth"))

    print_table(["Table", "Largest move", "Miss, refitted", "Miss, estimated"], rows())


if __name__ == "__main__":
    run_parts(__doc__, sampling, modes, hidden, laplace, gaps, influence)
