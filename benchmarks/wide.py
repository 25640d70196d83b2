"""Prediction in wide tables, beside the cross-validated lasso and ridge.

python benchmarks/wide.py [gaussian] [binary] [noise] [real] [--tables 20] [--data FOLDER]
python benchmarks/wide.py bglr --data FOLDER --rscript RSCRIPT

Test error is the mean squared error on new rows over the noise variance, so 1 is perfect. For a
binary outcome it is the log loss. Coverage is that of 95% intervals. Times are of one core.

`real` cross-validates each CSV file in FOLDER, whose first column is the outcome. `bglr` gives
the cost of accuracy in inclusion: seconds times the summed variance over seeds.
"""

import argparse
import subprocess
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from quality import Design, covariance_of
from scipy.special import expit
from sklearn.linear_model import LassoCV, LogisticRegressionCV, RidgeCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import bayesift as bs

DESIGNS = {
    "noise": Design(200, 500, 0, 0, 0),
    "sparse": Design(200, 500, 5, 0, 0.5),
    "correlated": Design(200, 200, 5, 0.9, 0.6),
    "25 weak": Design(200, 500, 25, 0, 0.6),
    "100 weak": Design(200, 500, 100, 0.5, 0.7),
    "all weak": Design(200, 500, 500, 0.5, 0.7),
}
NOISE_SHAPES = (15, 60), (30, 28), (50, 60), (50, 2000), (100, 80), (100, 1000), (400, 300)
NEW_ROWS = 1000
OPTIONS = {"threads": 1, "progress": False}
RIDGES = np.geomspace(1e-2, 1e6, 33)


def simulate(design, seed):
    """X and η for the fitted rows and then the new ones, and a generator for the noise."""
    n, p, true, _, r2 = design
    rng = np.random.default_rng([seed, p, true])
    covariance = covariance_of(design)
    X = rng.standard_normal((n + NEW_ROWS, p)) @ np.linalg.cholesky(covariance).T
    beta = np.zeros(p)
    if true:
        sizes = rng.uniform(0.5, 1.5, true) * rng.choice([-1, 1], true)
        beta[rng.choice(p, true, replace=False)] = sizes
        beta *= np.sqrt(r2 / (1 - r2) / (beta @ covariance @ beta))
    return X, X @ beta, rng


def timed(fit, *arguments, **options):
    start = time.process_time()
    return fit(*arguments, **options), time.process_time() - start


def select(X, y, **options):
    return timed(bs.select, X, y, **(OPTIONS | options))


def covered(interval, values):
    return ((interval["lower"] <= values) & (values <= interval["upper"])).mean()


def gaussian(design, seed):
    (X, eta, rng), n = simulate(design, seed), design.n
    y = eta + rng.standard_normal(len(eta))
    fit, seconds = select(X[:n], y[:n])
    fits = {"bayesift": fit, "Lasso": LassoCV().fit(X[:n], y[:n])}
    fits["Ridge"] = RidgeCV(RIDGES).fit(X[:n], y[:n])
    if design.true <= 5:  # With more it takes minutes.
        fits["Zellner–Siow"] = select(X[:n], y[:n], prior="zellner-siow", tolerance=0.05)[0]
    return {
        name: 1 + np.mean((own.predict(X[n:]) - eta[n:]) ** 2) for name, own in fits.items()
    } | {
        "Rows covered": covered(fit.predict_interval(X[n:]), y[n:]),
        "Means covered": covered(fit.predict_interval(X[n:], kind="mean"), eta[n:]),
        "Converged": fit.converged,
        "Seconds": seconds,
    }


def binary(design, seed):
    """The logistic noise has the sd 1.8, so the effects grow by as much."""
    (X, eta, rng), n = simulate(design, seed), design.n
    chance = expit(1.8 * eta)
    y = (rng.random(n) < chance[:n]).astype(float)
    fit, seconds = select(X[:n], y)
    guesses = {"bayesift": fit.predict(X[n:])}
    for name, share, solver, costs in ("Lasso", 1, "liblinear", 1), ("Ridge", 0, "lbfgs", 0.03):
        peer = LogisticRegressionCV(
            Cs=costs * np.geomspace(0.01, 10, 13),
            l1_ratios=[share],
            solver=solver,
            scoring="neg_log_loss",
        )
        guesses[name] = peer.fit(X[:n], y).predict_proba(X[n:])[:, 1]
    true = chance[n:]
    return {
        name: -np.mean(true * np.log(guess) + (1 - true) * np.log1p(-guess))
        for name, guess in guesses.items()
    } | {
        "Chances covered": covered(fit.predict_interval(X[n:]), true),
        "Converged": fit.converged,
        "Seconds": seconds,
    }


def noise(shape, seed):
    rng = np.random.default_rng([seed, *shape])
    fit, seconds = select(rng.standard_normal(shape), rng.standard_normal(shape[0]))
    return {"Anything selected": bool(fit.selected()), "Seconds": seconds}


def real(path):
    table = pd.read_csv(path).to_numpy(float)
    X, y, squares, times = table[:, 1:], table[:, 0], [], []
    for fitted, held in KFold(5, shuffle=True, random_state=0).split(X):
        fit, seconds = select(X[fitted], y[fitted])
        lasso, ridge = (
            make_pipeline(StandardScaler(), own) for own in (LassoCV(), RidgeCV(RIDGES))
        )
        times.append([fit.converged, seconds, timed(lasso.fit, X[fitted], y[fitted])[1]])
        fits = fit, lasso, ridge.fit(X[fitted], y[fitted])
        squares.append([((own.predict(X[held]) - y[held]) ** 2).sum() for own in fits])
    r2 = 1 - np.sum(squares, axis=0) / (len(y) * y.var())
    names = "R² of bayesift", "Lasso", "Ridge", "Converged", "Seconds", "Lasso's seconds"
    return dict(zip(names, [*r2, *np.mean(times, axis=0)], strict=True))


def beside_bglr(path, rscript, seeds=3):
    table = pd.read_csv(path).to_numpy(float)
    fits = [select(table[:, 1:], table[:, 0], seed=seed) for seed in range(seeds)]
    command = [rscript, Path(__file__).with_name("bglr.R"), path, str(seeds)]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    runs = {
        "bayesift": np.array([[seconds, *fit.inclusion] for fit, seconds in fits]),
        "BGLR": np.loadtxt(printed.splitlines()),
    }
    seconds = {name: own[:, 0].mean() for name, own in runs.items()}
    costs = {
        f"{name}, times the variance": seconds[name] * own[:, 1:].var(axis=0, ddof=1).sum()
        for name, own in runs.items()
    }
    return seconds | costs


def show(rows):
    """Each is a name, and figures by their own names."""
    header = None
    for name, figures in rows:
        if header is None:
            header = list(figures.keys())
            print("\n| |", " | ".join(header), "|\n|---|" + "--:|" * len(header))
        cells = (f"{figures[key]:.4g}" if key in figures else "" for key in header)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["gaussian", "binary", "noise", "real"])
    parser.add_argument("--tables", type=int, default=20)
    parser.add_argument("--designs", nargs="+", default=list(DESIGNS), choices=list(DESIGNS))
    parser.add_argument("--data", type=Path, help="a folder of CSV files")
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--tolerance", type=float, default=0.005)
    arguments = parser.parse_args()
    OPTIONS["tolerance"] = arguments.tolerance
    gaussian(Design(30, 200, 3, 0, 0.5), 0)  # Load the compiled code before any timing.

    def average(run, case):
        return pd.DataFrame(run(case, seed) for seed in range(arguments.tables)).mean()

    for run in gaussian, binary:
        if run.__name__ in arguments.parts:
            show((name, average(run, DESIGNS[name])) for name in arguments.designs)
    if "noise" in arguments.parts:
        show((f"{n} × {p:,}", average(noise, (n, p))) for n, p in NOISE_SHAPES)
    paths = sorted(arguments.data.glob("*.csv")) if arguments.data else []
    if "real" in arguments.parts:
        show((path.stem, real(path)) for path in paths)
    if "bglr" in arguments.parts:
        show((path.stem, beside_bglr(path, arguments.rscript)) for path in paths)


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        main()
