"""Speed beside the peers: the table of docs/benchmarks.md.

    python benchmarks/peers.py [PART ...] [--millipede PYTHON]

Each row gives the seconds that bayesift and a peer need for one job. A peer's time is marked ≈
where it is scaled up from a smaller job. A peer that is not installed is skipped, and named.
"""

import argparse
import json
import multiprocessing
import os
import platform
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from outside import Missing, in_millipede, in_r, numbered, public_table, r_version
from scenarios import families as outcomes
from scenarios.parts import persistent
from scipy.special import expit
from timing import print_table, processor, timed

import bayesift as bs

HEADER = ["Job", "bayesift, seconds", "Peer", "Its seconds", "Ratio", "Largest difference"]
TEXTBOOK = {"prior": "unit", "model_prior": "uniform", "progress": False}
WITHOUT_AVX512 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}
TARGET = 1e-4  # the summed squared error in inclusion to which samplers' times are scaled
TRUTHS = json.loads((Path(__file__).parents[1] / "tests/data/large_exact.json").read_text())


def figure(value):
    return f"{float(f'{value:.2g}'):,.10g}"


def beside(job, ours, *peers):
    """Rows for one job. A peer gives its name, its seconds, whether those are scaled, and more."""
    own = [job, figure(ours)]
    for peer in peers:
        try:
            name, seconds, scaled, *more = peer()
        except Missing as missing:
            yield [*own, f"skipped: needs {missing}", "", "", ""]
        else:
            theirs = "≈ " * scaled + figure(seconds)
            yield [*own, name, theirs, f"{figure(seconds / ours)}×", *(more or [""])]
        own = ["", ""]


def named(job, what=""):
    package = job.split()[0]
    return f"{package} {r_version(package)}" + f", {what}" * bool(what)


def summarised(table, formula="y ~ .", repeats=3, **options):
    """The least seconds for a fit and its summary. The first run may load kernels."""
    with warnings.catch_warnings(action="ignore", category=bs.BayesiftWarning):  # In any process.
        return timed(lambda: bs.select(formula, table, **options).summary(), repeats)[0]


def first(table, terms):
    return numbered(table.drop(columns="y").iloc[:, :terms], table["y"])


def enumerating(job, table, terms, compared=None):
    """The peer sums over the first `terms` terms. With `compared`, so does bayesift."""
    part = first(table, terms)
    seconds, inclusion = in_r(job, part, 2)
    scale = 2 ** (table.shape[1] - 1 - terms)
    row = named(job), seconds.min() * scale, scale > 1
    if compared is None:
        return row
    return *row, f"{np.abs(bs.select(part, 'y', **compared).inclusion - inclusion[0]).max():.0e}"


def fitting_each(job, function, table, terms):
    seconds, counts = in_r(job, table, 2)
    return named(job, f"`{function}` for each"), seconds.min() / counts[0, 0] * 2**terms, True


def one_run(job, what, table, repeats=2):
    return named(job, what), in_r(job, table, repeats)[0].min(), False


def to_target(seconds, inclusion, truth=None):
    """Squared error falls as one over the time. Without a truth, it is the variance over seeds."""
    squares = np.var(inclusion, axis=0, ddof=1) if truth is None else (inclusion - truth) ** 2
    return np.mean(seconds) * np.mean(squares.sum(axis=-1)) / TARGET


def sampled(table, seeds, truth=None, **options):
    fit = partial(bs.select, table, "y", method="mcmc", **options)
    fit(tolerance=0.1)
    runs = (timed(lambda seed=seed: fit(seed=seed).inclusion) for seed in range(seeds))
    seconds, inclusion = zip(*runs, strict=True)
    return to_target(seconds, np.array(inclusion), truth)


def sampling_in_r(job, table, seeds, truth=None):
    return named(job), to_target(*in_r(job, table, seeds), truth), True


def without_avx512(function, *arguments, **options):
    """Numba reads its target once, so this takes a new process."""
    spawn = multiprocessing.get_context("spawn")
    with patch.dict(os.environ, WITHOUT_AVX512), ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(function, *arguments, **options).result()


def exact(options):
    table, unit = first(public_table("ozone"), 30), TEXTBOOK | {"method": "exact"}
    bas = cache(partial(enumerating, "BAS exact", table, 17, unit))
    others = ["BayesVarSel exact", "BMS exact", "mombf exact"]
    peers = [partial(enumerating, job, table, 16, unit) for job in others]
    yield from beside("Gaussian, all 2³⁰ models of ozone", summarised(table, **unit), bas, *peers)
    yield from beside("The same on one thread", summarised(table, threads=1, **unit), bas)
    if platform.machine() in ("x86_64", "AMD64"):
        ours = without_avx512(summarised, table, **unit)
        yield from beside("The same without AVX-512", ours, bas)

    mixed = unit | {"prior": "zellner-siow"}
    peer = partial(enumerating, "BAS zellner-siow", table, 13, mixed)
    yield from beside("The same under Zellner–Siow", summarised(table, **mixed), peer)

    values = np.random.default_rng(0).standard_normal((60, 31))
    noise = numbered(values[:, 1:], values[:, 0])
    peer = partial(enumerating, "BAS exact", noise, 17, unit)
    yield from beside("Gaussian, all 2³⁰ models of noise, 60 rows", summarised(noise, **unit), peer)


def sampling(options):
    table, truth = first(public_table("ozone"), 35), np.array([*TRUTHS[0]["inclusion"].values()])
    jobs = ["mombf sample", "BAS sample", "BayesVarSel sample", "BMS sample"]
    peers = [partial(sampling_in_r, job, table, 5, truth) for job in jobs]
    ours = sampled(table, 8, truth, **TEXTBOOK)
    yield from beside("Gaussian, ozone's 35 terms, sampled", ours, *peers)


def weak_effects():
    """Columns, and a linear predictor that leaves many models in doubt."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2000, 14))).add_prefix("x")
    return rng, X, 0.05 * X.iloc[:, :6].sum(axis=1)


def logistic(options):
    rng, X, eta = weak_effects()
    table = X.assign(y=rng.binomial(1, expit(2 * eta)))
    peers = [partial(enumerating, job, table, 12) for job in ("mombf binomial", "BAS binomial")]
    ours = summarised(table, method="exact", **TEXTBOOK)
    yield from beside("Logistic, all 2¹⁴ models of 2,000 rows", ours, *peers)

    table = first(public_table("breast cancer"), 30)
    jobs = "mombf binomial sample", "BAS binomial sample"
    peers = [partial(sampling_in_r, job, table, 3) for job in jobs]
    ours = sampled(table, 5, tolerance=0.02, **TEXTBOOK)
    yield from beside("Logistic, breast cancer's 30 terms, sampled", ours, *peers)


def families(options):
    rng, X, eta = weak_effects()
    table, unit = X.assign(y=rng.poisson(np.exp(eta))), TEXTBOOK | {"method": "exact"}
    ours = summarised(table, family="poisson", **unit)
    peer = partial(enumerating, "BAS poisson", table, 12)
    yield from beside("Poisson, all 2¹⁴ models of 2,000 rows", ours, peer)
    for family, job, function in [
        (outcomes.cox, "survival fits", "coxph.fit"),
        (outcomes.ordinal, "MASS fits", "polr"),
        (outcomes.multinomial, "nnet fits", "multinom"),
        (outcomes.gamma, "stats fits", "glm.fit"),
    ]:
        table, own = family(rng, X, eta)
        peers = [partial(fitting_each, job, function, table, 14)]
        if family is outcomes.cox:
            peers.append(partial(one_run, "BMA cox", "only the best models, by BIC", table))
        ours = summarised(table, **own, **unit)
        yield from beside(f"{family.__name__.title()}, the same", ours, *peers)


def grouped(rows, terms, **levels):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, terms)).round(6)
    table = numbered(X, 0.1 * X[:, : terms // 2].sum(axis=1) + rng.normal(size=rows))
    for name, size in levels.items():
        codes = rng.integers(size, size=rows)
        table[name] = pd.Categorical(codes)
        table["y"] += rng.normal(0, 0.5, size)[codes]
    return table


def groups(options):
    table = grouped(1000, 20, g=50)
    ours = summarised(table, "y ~ . + (1 | g)")
    peer = partial(fitting_each, "lme4 fits", "lmer", table, 20)
    yield from beside("A random intercept, all 2²⁰ models of 1,000 rows", ours, peer)

    table = grouped(10**6, 10, county=50_000, year=20)
    ours = summarised(table, always=["county", "year"])
    peer = partial(one_run, "fixest fit", "one model", table)
    yield from beside("50,020 fixed effects, all 2¹⁰ models of 10⁶ rows", ours, peer)


def gaps(options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 30)) + 0.5 * rng.normal(size=(1000, 1))
    y = X[:, :5] @ [0.8, 0.6, 0.4, 0.2, 0.1] + rng.normal(size=1000)
    table = numbered(np.where(rng.random(X.shape) < 0.15, np.nan, X), y)
    peer = partial(one_run, "mice sample", "and BAS on 5 imputations", table, 1)
    yield from beside("1,000 × 30 with 15% of the cells missing", summarised(table), peer)


def wide(options):
    rng = np.random.default_rng(0)
    X = persistent(rng, (5000, 1000), 0.6).T.round(4)
    table = numbered(X, X[:, ::500] @ rng.uniform(0.1, 0.2, 10) + rng.standard_normal(1000))
    ours = sampled(table, 5, prior="unit", model_prior=bs.Bernoulli(expected_size=10))

    def millipede():
        return "millipede", to_target(*in_millipede(options.millipede, table, 2)), True

    yield from beside("1,000 × 5,000, sampled", ours, millipede)

    wheat = public_table("wheat")
    table = first(wheat, wheat.shape[1])
    peers = [
        partial(one_run, "BGLR sample", "3,000 sweeps of BayesC", table),
        partial(one_run, "susieR fit", "", table),
        partial(one_run, "glmnet fit", "`cv.glmnet`", table),
    ]
    yield from beside("One fit of wheat, 599 × 1,279", summarised(table), *peers)


PARTS = {part.__name__: part for part in (exact, sampling, logistic, families, groups, gaps, wide)}


def rows(options):
    for name in options.parts or PARTS:
        try:
            yield from PARTS[name](options)
        except Missing as missing:
            yield [name, "", f"skipped: its table needs {missing}", "", "", ""]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--millipede", default=sys.executable, help="a Python that has millipede")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    warnings.simplefilter("ignore", bs.BayesiftWarning)
    print(processor())
    print_table(HEADER, rows(options))


if __name__ == "__main__":
    main()
