"""Exact enumeration, beside the last release and under other options.

python benchmarks/exact.py [release] [options] [ozone]

Set NUMBA_CPU_NAME=haswell and NUMBA_CPU_FEATURES= to leave out AVX-512.
"""

import json
import resource
from functools import partial

import numpy as np
import pandas as pd
from outside import Missing, public_table
from released import REPOSITORY, alternately, ask, both_versions
from timing import print_table, run_parts, timed

import bayesift as bs

UNIFORM = {"model_prior": "uniform", "method": "exact"}
PRIORS = {
    "default": {},
    "g = n, uniform": {"prior": "unit", **UNIFORM},
    "Zellner–Siow, uniform": {"prior": "zellner-siow", **UNIFORM},
}


def problems(p):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, p)) + 0.5 * rng.standard_normal((1000, 1))
    noise = rng.standard_normal(1000)
    yield "Sparse: 5 effects", X, 0.3 * X[:, :5].sum(axis=1) + noise
    yield "Diffuse: 30 weak effects", X, X @ rng.normal(0, 0.05, p) + noise
    yield "Diffuse: noise, 60 rows", X[:60], noise[:60]
    try:
        table = public_table("ozone").to_numpy(float)
        yield "Diffuse: ozone", table[:, 1 : p + 1], table[:, 0]
    except Missing as missing:
        print(f"Ozone is skipped, for want of {missing}.")


def summary_seconds(X, y, options):
    return timed(lambda: bs.select(X, y, **options).summary())[0]


def release():
    def cell(*job):
        before, now = alternately([partial(ask, pool, summary_seconds, *job) for pool in pools], 0)
        return f"{now:.2f} s ({before / now:.1f}×)"

    with both_versions() as pools:
        rows = ([name, *(cell(X, y, o) for o in PRIORS.values())] for name, X, y in problems(30))
        print_table(["30 terms", *PRIORS], rows)


def ozone():
    table = public_table("ozone")
    bs.select(table.iloc[:, :22], "y", prior="unit")
    seconds, fit = timed(lambda: bs.select(table, "y", prior="unit", **UNIFORM))
    truth = json.loads((REPOSITORY / "tests/data/large_exact.json").read_text())
    gap = (fit.inclusion - pd.Series(truth[0]["inclusion"])).abs().max()
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"All 2^35 models of ozone: {seconds:.0f} s, {memory:.0f} MB, largest miss {gap:.0e}")


def variants(p=27, n=100):
    """Noise under a narrow prior, so that nothing can be skipped."""
    rng = np.random.default_rng(0)
    table = (
        pd.DataFrame(rng.standard_normal((n, p + 1))).add_prefix("x").rename(columns={"x0": "y"})
    )
    some, names = table.copy(), list(table)[1:]
    for name in names[:8]:
        some[name] = rng.choice(list("abc"), n)
    every = some.assign(**{name: rng.choice(list("abc"), n) for name in names[8:]})
    cases = {
        "plain, fixed g": (table, {}),
        "weights": (table, {"weights": rng.uniform(0.5, 2, n)}),
        "a prior probability for each term": (
            table,
            {"model_prior": bs.Bernoulli(dict(zip(names, rng.uniform(0.3, 0.7, p), strict=True)))},
        ),
        "8 terms are 3-level factors": (some, {}),
        "all terms are 3-level factors": (every, {}),
        "`Normal`, known noise": (table, {"prior": bs.Normal(sd=0.2, noise_sd=1)}),
        "`Normal`, unknown noise": (table, {"prior": bs.Normal(sd=0.2)}),
    }
    plain = None
    for name, (data, given) in cases.items():
        given = {"prior": bs.GPrior(4), **UNIFORM, **given}
        seconds, _ = timed(lambda data=data, given=given: bs.select(data, "y", **given), 2)
        plain = plain or seconds
        yield name, f"{seconds:.2f} s", f"{seconds / plain:.1f}×"


def options():
    print_table(["27 terms", "Time", "Against plain"], variants())


if __name__ == "__main__":
    run_parts(__doc__, release, options, ozone)
