"""Sampling: its cost at equal accuracy beside other tools, its honesty, and its reach.

    python benchmarks/sampling.py [--ozone ozone35.csv] [--yardstick FOLDER]
                                  [--millipede PYTHON]
                                  [--only cost,wide,scale,honesty,hard,hidden,noise]

The yardstick folder has `tempered_gibbs.py`, a single chain for a fixed g and nothing else.
PYTHON is an interpreter that has millipede-regression.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from timing import print_table, r_peer, timed

import bayesift as bs

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))
from hard_posteriors import GENERATORS, suppressors  # noqa: E402

TRUTH = [
    np.array([*case["inclusion"].values()])
    for case in json.loads((TESTS / "data/large_exact.json").read_text())
]


def cost(options):
    if options.ozone is None:
        return
    X, y = options.ozone.iloc[:, 1:].to_numpy(float), options.ozone["y"].to_numpy(float)

    def ours(threads):
        settings = {"prior": "unit", "model_prior": "uniform", "threads": threads}
        return lambda seed: timed(lambda: bs.select(X, y, seed=seed, **settings).inclusion)

    tools = {"bayesift": (ours(None), 10), "bayesift, one thread": (ours(1), 10)}
    if options.yardstick:
        from tempered_gibbs import correlation, inclusion

        arguments = correlation(X, y), len(y), len(y), np.zeros(36), 10**6
        inclusion(*arguments, 0)
        tools["yardstick"] = (lambda seed: timed(lambda: inclusion(*arguments, seed)), 10)
    for package in "mombf", "BAS", "BayesVarSel", "BMS":
        tools[package] = (lambda seed, package=package: r_peer(package, "sample", X, y, seed), 2)
    rows = []
    for name, (run, seeds) in tools.items():
        if None in (results := [run(seed) for seed in range(seeds)]):
            rows.append([name, "skipped: not installed"])
            continue
        seconds, estimates = zip(*results, strict=True)
        rows.append(
            [name, f"{np.mean(seconds) * np.mean((np.array(estimates) - TRUTH[0]) ** 2) * 1e6:.3g}"]
        )
    print_table(["Ozone, 35 terms", "Seconds to a root mean squared error of 0.001"], rows)


def wide(options):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 5000))
    for j in range(1, 5000):
        X[:, j] = 0.6 * X[:, j - 1] + 0.8 * X[:, j]
    y = X[:, ::500] @ rng.uniform(0.1, 0.2, 10) + rng.standard_normal(1000)
    settings = {"prior": "unit", "model_prior": bs.Bernoulli(expected_size=10)}
    runs = [timed(lambda s=s: bs.select(X, y, seed=s, **settings).inclusion) for s in range(5)]
    seconds, estimates = zip(*runs, strict=True)
    costs = {"bayesift": (np.mean(seconds), np.var(estimates, axis=0, ddof=1).sum())}
    if options.millipede:
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder, "wide.npz"), X=X, y=y)
            command = [options.millipede, Path(__file__).with_name("millipede_peer.py"), path, "3"]
            costs["millipede"] = [
                float(word) for word in subprocess.check_output(command).split()[-2:]
            ]
    rows = [
        [name, f"{s:.1f}", f"{variance:.2g}", f"{s * variance:.2g}"]
        for name, (s, variance) in costs.items()
    ]
    print_table(["n = 1,000, p = 5,000", "Seconds", "Summed variance", "Product"], rows)


def scale(options):
    def row(name, X, y):
        seconds, fit = timed(lambda: bs.select(X, y))
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        true = [int(term[1:]) < 10 for term in fit.selected()]
        found = f"{sum(true)}, and {len(true) - sum(true)} false"
        return name, f"{seconds:.1f} s", fit.converged, found, f"{memory:.2f} GB"

    def rows():
        rng = np.random.default_rng(1)
        seconds, fit = timed(lambda: bs.select("y ~ .", bs.dataset("growth")))
        yield "growth: 72 × 41", f"{seconds:.1f} s", fit.converged, "", ""
        X = rng.standard_normal((2000, 1000))
        yield row(
            "logistic: 2,000 × 1,000", X, rng.random(2000) < expit(0.4 * X[:, :10].sum(axis=1))
        )
        for p in 10_000, 30_000, 100_000:
            X = rng.standard_normal((1000, p))
            yield row(f"1,000 × {p:,}", X, 0.3 * X[:, :10].sum(axis=1) + rng.standard_normal(1000))

    print_table(
        ["All defaults", "Time", "Converged", "Signals selected, of 10", "Peak memory"], rows()
    )


def honesty(options):
    cases = {
        "growth": (bs.dataset("growth"), "bric", TRUTH[1]),
        "ozone": (options.ozone, "unit", TRUTH[0]),
    }
    rows = []
    for name, (table, prior, truth) in cases.items():
        if table is not None:
            fits = [
                bs.select(table, "y", prior=prior, model_prior="uniform", seed=s) for s in range(20)
            ]
            misses = np.array([np.abs(fit.inclusion - truth) for fit in fits])
            covered = np.mean(misses < [2 * fit.inclusion_error for fit in fits])
            rows.append([name, f"{misses.max():.4f}", f"{covered:.1%}"])
    print_table(["20 seeds", "Largest miss", "Within two errors"], rows)


def hard(options):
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


def hidden(options):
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


def noise(options):
    def row(family, n, p, events=None):
        rng = np.random.default_rng(n + p)
        draw = {"gaussian": rng.normal, "poisson": lambda size: rng.poisson(2, size)}.get(family)
        outcomes = (draw(size=n) if draw else np.arange(n) < events for _ in range(50))
        fits = (bs.select(rng.normal(size=(n, p)), y, family=family) for y in outcomes)
        return (
            family + f", {events} events" * bool(events),
            n,
            p,
            f"{sum(bool(f.selected()) for f in fits)} of 50",
        )

    cases = [
        ("gaussian", 30, 28),
        ("gaussian", 50, 60),
        ("gaussian", 100, 1000),
        ("poisson", 40, 35),
    ]
    cases += [("binomial", 40, 35, 20), ("binomial", 2000, 30, 20)]
    print_table(["Pure noise", "n", "p", "Anything selected"], (row(*case) for case in cases))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ozone", type=pd.read_csv)
    parser.add_argument("--yardstick")
    parser.add_argument("--millipede")
    parser.add_argument("--only", default="scale,cost,wide,honesty,hard,hidden,noise")
    options = parser.parse_args()
    sys.path += [options.yardstick] * bool(options.yardstick)
    warnings.simplefilter("ignore", bs.BayesiftWarning)
    bs.select("type ~ .", bs.dataset("pima"), method="mcmc").summary()
    bs.select("y ~ .", bs.dataset("cement"), method="mcmc")
    for part in options.only.split(","):
        globals()[part](options)


if __name__ == "__main__":
    main()
