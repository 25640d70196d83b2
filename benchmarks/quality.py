"""Selection quality, test error, interval coverage and time, beside three other methods.

python benchmarks/quality.py [--replicates 10] [--rscript PATH]

F1 compares the selected columns with the true ones. Test error is the mean squared error on new
rows over the noise variance, so 1 is perfect. Coverage is that of the 95% intervals of the true
columns' coefficients; a column that a method drops has the interval [0, 0]. All run on one thread.

bayesift runs under Zellner–Siow, and fits that reach `max_time` are counted. See wide.py for the
default prior.
LassoCV has no intervals. Forward selection stops by extended BIC
and gives least-squares intervals. susieR (L = 30) selects the likeliest column of each credible
set, and any whose inclusion is over 0.5.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV
from threadpoolctl import threadpool_limits

import bayesift as bs


class Design(NamedTuple):
    n: int
    p: int
    true: int
    correlation: float  # of neighbouring columns; it decays geometrically
    r2: float


DESIGNS = {
    "sparse": Design(200, 500, 5, 0, 0.5),
    "dense": Design(200, 50, 25, 0, 0.5),
    "correlated": Design(200, 200, 5, 0.9, 0.6),
    "many weak": Design(200, 500, 25, 0, 0.6),
}


MAX_TIME = 8  # seconds for one fit of bayesift


class Answer(NamedTuple):
    selected: np.ndarray
    intercept: float
    coef: np.ndarray
    ends: np.ndarray | None  # (p, 2)
    converged: bool = True


def covariance_of(design):
    return design.correlation ** np.abs(np.subtract.outer(*[np.arange(design.p)] * 2))


def simulate(design, seed):
    rng, covariance = np.random.default_rng([seed, design.p, design.true]), covariance_of(design)
    X = rng.standard_normal((design.n, design.p)) @ np.linalg.cholesky(covariance).T
    beta = np.zeros(design.p)
    sizes = rng.uniform(0.5, 1.5, design.true) * rng.choice([-1, 1], design.true)
    beta[rng.choice(design.p, design.true, replace=False)] = sizes
    beta *= np.sqrt(design.r2 / (1 - design.r2) / (beta @ covariance @ beta))
    return X, X @ beta + rng.standard_normal(design.n), beta


def bayesift(X, y):
    with warnings.catch_warnings(action="ignore", category=bs.BayesiftWarning):
        fit = bs.select(X, y, prior="zellner-siow", max_time=MAX_TIME, threads=1, progress=False)
    table = fit.summary()[["mean", "lower", "upper"]].to_numpy()
    return Answer(
        fit.inclusion.index.isin(fit.selected()),
        table[0, 0],
        table[1:, 0],
        table[1:, 1:],
        fit.converged,
    )


def lasso(X, y):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit = LassoCV().fit(X, y)
    return Answer(fit.coef_ != 0, fit.intercept_, fit.coef_, None)


def forward(X, y):
    (n, p), chosen = X.shape, []
    # Plain BIC never stops once p exceeds n. This is Chen and Chen's, with γ = 1 − log n / 2 log p.
    charge = max(np.log(n), 2 * np.log(p))
    centred = X - X.mean(axis=0)
    rest, residual = centred.copy(), y - y.mean()
    while len(chosen) < min(p, n // 2):
        gains = (residual @ rest) ** 2 / np.maximum((rest**2).sum(axis=0), 1e-9)
        if -n * np.log1p(-gains.max() / (residual @ residual)) < charge:
            break
        chosen.append(gains.argmax())
        unit = rest[:, chosen[-1]] / np.linalg.norm(rest[:, chosen[-1]])
        rest -= np.outer(unit, unit @ rest)
        residual = residual - unit * (unit @ residual)
    inverse, df = np.linalg.pinv(centred[:, chosen]), n - 1 - len(chosen)
    coef, error = np.zeros((2, p))
    coef[chosen] = inverse @ y
    error[chosen] = np.sqrt((inverse**2).sum(axis=1) * (residual @ residual) / df)
    ends = coef[:, None] + np.outer(error, stats.t.interval(0.95, df))
    return Answer(coef != 0, y.mean() - X.mean(axis=0) @ coef, coef, ends)


def timed(method, problems):
    for X, y, _ in problems:
        start = time.perf_counter()
        yield method(X, y), time.perf_counter() - start


def susie(rscript, problems):
    """R times the fit itself, without its start, the reading and the draws for intervals."""
    with tempfile.TemporaryDirectory() as folder:
        for i, (X, y, _) in enumerate(problems):
            np.savetxt(f"{folder}/{i}.csv", np.column_stack([y, X]), "%.10g", ",")
        one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        script = Path(__file__).with_name("susie.R")
        subprocess.run([rscript, script, folder], check=True, env=one_thread)
        for i in range(len(problems)):
            table = np.loadtxt(f"{folder}/{i}.out")
            yield Answer(table[1:, 1] > 0, table[0, 2], table[1:, 2], table[1:, 3:]), table[0, 0]


def score(answer, seconds, beta, covariance):
    true, miss, ends = beta != 0, answer.coef - beta, answer.ends
    covered = np.nan if ends is None else ((ends[:, 0] <= beta) & (beta <= ends[:, 1]))[true].mean()
    return {
        "F1": 2 * (answer.selected & true).sum() / (answer.selected.sum() + true.sum()),
        "Selected": answer.selected.sum(),
        "Test error": 1 + answer.intercept**2 + miss @ covariance @ miss,
        "Coverage": covered,
        "Seconds": seconds,
    }


def has_susie(rscript):
    command = [rscript, "-e", "library(susieR)"]
    return shutil.which(rscript) and subprocess.run(command, capture_output=True).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=10)
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has susieR")
    arguments = parser.parse_args()
    if arguments.replicates < 2:
        parser.error("--replicates must be 2 or more")
    with_susie = has_susie(arguments.rscript)
    bayesift(*simulate(DESIGNS["sparse"], 0)[:2])  # Load the compiled code before any timing.

    print("| Design | Method | F1 | Selected | Test error | Coverage | Seconds |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name, design in DESIGNS.items():
        problems = [simulate(design, seed) for seed in range(arguments.replicates)]
        methods = {"bayesift": bayesift, "LassoCV": lasso, "forward (EBIC)": forward}
        runs = {label: timed(method, problems) for label, method in methods.items()}
        runs |= {"susieR": susie(arguments.rscript, problems)} if with_susie else {}
        covariance = covariance_of(design)
        for label, run in runs.items():
            pairs = list(zip(run, problems, strict=True))
            if cut := sum(not answer.converged for (answer, _), _ in pairs):
                label += f" ({cut} cut off at {MAX_TIME} s)"
            table = pd.DataFrame(score(*own, beta, covariance) for own, (*_, beta) in pairs)
            mean, error = table.mean(), table.sem()
            cells = {
                c: f"{mean[c]:.2f} ± {error[c]:.2f}".replace("nan ± nan", "none") for c in table
            }
            cells |= {"Selected": f"{mean['Selected']:.1f}", "Seconds": f"{mean['Seconds']:.2g}"}
            print("|", " | ".join([name, label, *cells.values()]), "|", flush=True)
    print(f"\nMeans ± standard errors over {arguments.replicates} replicates.\n")
    for name, (n, p, true, correlation, r2) in DESIGNS.items():
        print(f"- {name}: {n} rows, {true} of {p} columns true, R² {r2}, correlation {correlation}")
    if not with_susie:
        print(f"\nSkipped susieR: {arguments.rscript} was not found or lacks it. Pass --rscript.")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
