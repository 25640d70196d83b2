"""Every feature through every interface, for each family and kind of prior, small and large.

python benchmarks/features.py [--seed 0]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit
from timing import print_table, timed

import bayesift as bs
from bayesift.sklearn import BMAClassifier, BMARegressor

COMMAND = Path(sys.executable).with_name("bayesift")
CASES = {
    "200 × 10": (200, 10, {}),
    "200 × 10, `normal`": (200, 10, {"prior": "normal"}),
    "200 × 10, `bic`": (200, 10, {"prior": "bic"}),
    "200 × 10, `eb-global`": (200, 10, {"prior": "eb-global"}),
    "200 × 10, binomial": (200, 10, {"family": "binomial"}),
    "200 × 10, poisson": (200, 10, {"family": "poisson"}),
    "200 × 10, negative binomial": (200, 10, {"family": "negative-binomial"}),
    "500 × 6, 2 factors, all pairs": (500, 6, {"pairs": True}),
    "200,000 × 25": (200_000, 25, {}),
    "20,000 × 20, binomial": (20_000, 20, {"family": "binomial"}),
    "300 × 80": (300, 80, {}),
    "300 × 80, `normal`": (300, 80, {"prior": "normal"}),
    "500 × 5,000": (500, 5000, {}),
}


def simulate(rng, n, p, family="gaussian", pairs=False):
    X = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))
    eta, table = X[:, :4] @ [0.5, -0.4, 0.3, 0.1], pd.DataFrame(X).add_prefix("x")
    if pairs:
        table[["x4", "x5"]] = rng.choice(["low", "mid", "top"], (n, 2))
    y = {
        "gaussian": lambda: rng.normal(eta),
        "binomial": lambda: rng.binomial(1, expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negative-binomial": lambda: rng.poisson(rng.gamma(2, np.exp(eta) / 2)),
    }[family]()
    return table.assign(y=y)


def run(*words, **environment):
    subprocess.run(
        list(map(str, words)), check=True, capture_output=True, env=os.environ | environment
    )


def row(name, n, p, settings, rng, folder):
    options = {key: value for key, value in settings.items() if key != "pairs"}
    family, pairs = settings.get("family", "gaussian"), "pairs" in settings
    table, formula = simulate(rng, n, p, family, pairs), "y ~ .^2" if pairs else "y ~ ."
    X, y = table.drop(columns="y"), table["y"]
    new = X.sample(1000, replace=True, random_state=0)
    table.to_csv(path := folder / "table.csv", index=False)
    flags = [word for key, value in options.items() for word in (f"--{key}", value)]
    estimator = {"gaussian": BMARegressor, "binomial": BMAClassifier}.get(family)
    seconds, fit = timed(lambda: bs.select(formula, table, **options), 3 if n * p < 5000 else 1)
    steps = [
        not pairs and (lambda: bs.select(X.to_numpy(), y.to_numpy(), **options)),
        estimator
        and not pairs
        and (lambda: estimator(prior=options.get("prior", "zellner-siow")).fit(X, y)),
        lambda: run(COMMAND, "select", path, "--formula", formula, *flags),
        fit.summary,
        lambda: fit.predict(new),
        lambda: fit.predict_interval(new),
        lambda: fit.draws(1000),
        lambda: fit.plot.coefficients().figure.savefig(folder / "plot.png"),
        lambda: fit.report(folder / "report.html"),
        lambda: fit.save(folder / "fit"),
        lambda: bs.load(folder / "fit"),
    ]
    times = [f"{1000 * timed(step)[0]:,.0f}" if step else "" for step in steps]
    plt.close("all")
    return [name, fit.method, f"{1000 * seconds:,.0f}", *times]


def goals(rng, folder):
    small = simulate(rng, 200, 10)
    small.to_csv(path := folder / "small.csv", index=False)
    fit, growth = bs.select(small, "y"), bs.select("y ~ .", bs.dataset("growth"))
    many, X, y = (
        simulate(rng, 100_000, 10),
        rng.standard_normal((1000, 100_000)),
        rng.standard_normal(1000),
    )
    wide = pd.DataFrame(X[:200, :10_001]).add_prefix("x")
    select = COMMAND, "select", path, "--target", "y"
    steps = {
        "A 10-column fit": (lambda: bs.select("y ~ .", small), 5),
        "`bayesift --help`": (lambda: run(COMMAND, "--help"), 5),
        '`python -c "import pandas, numba"`': (
            lambda: run(sys.executable, "-c", "import pandas, numba"),
            5,
        ),
        "`bayesift select` on that table": (lambda: run(*select), 5),
        "The same, the first time ever": (
            lambda: run(*select, NUMBA_CACHE_DIR=str(folder / "cache")),
            1,
        ),
        "`predict_interval` on 100,000 rows": (lambda: fit.predict_interval(many), 1),
        "A report on growth": (lambda: growth.report(folder / "report.html"), 1),
        "`screen` on 1,000 × 100,000": (lambda: bs.screen(X, y), 2),
        "`screen` on 200 × 10,000, as arrays": (
            lambda: bs.screen(X[:200, 1:10_001], X[:200, 0]),
            2,
        ),
        "The same, through `y ~ .`": (lambda: bs.screen("x0 ~ .", wide), 2),
    }
    return ([name, f"{timed(*step)[0]:.3f} s"] for name, step in steps.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    rng = np.random.default_rng(parser.parse_args().seed)
    plt.switch_backend("agg")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        row("", 100, 40, {"family": "binomial"}, rng, folder)  # Load every kernel and library.
        bs.select("y ~ .", bs.dataset("cement"), method="mcmc")
        print_table(["Step", "Time"], goals(rng, folder))
        header = "formula arrays scikit-learn command summary predict interval draws plot report"
        rows = (row(name, *case, rng, folder) for name, case in CASES.items())
        print_table(["Milliseconds", "method", *header.split(), "save", "load"], rows)


if __name__ == "__main__":
    main()
