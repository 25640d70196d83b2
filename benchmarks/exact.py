"""Exact enumeration, beside the R packages that are installed.

    python benchmarks/exact.py [--ozone ozone35.csv] [--yardstick FOLDER]

The ozone table is `Ozone35` of R's BayesVarSel, with the outcome first. The yardstick folder has
`enumerate_lanes.py`, a kernel that gives inclusion under a fixed g and nothing else.
"""

import argparse
import json
import resource
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from timing import print_table, r_peer, timed

import bayesift as bs

RNG = np.random.default_rng(0)
UNIFORM = {"model_prior": "uniform", "method": "exact"}


def problems(p, ozone):
    X = RNG.standard_normal((1000, p)) + 0.5 * RNG.standard_normal((1000, 1))
    yield "sparse: n = 1,000, 5 signals", X, 0.3 * X[:, :5].sum(axis=1) + RNG.standard_normal(1000)
    yield "diffuse: n = 60, noise", X[:60], RNG.standard_normal(60)
    if ozone is not None:
        yield "diffuse: ozone", ozone.iloc[:, 1 : p + 1].to_numpy(float), ozone["y"].to_numpy(float)


def against_yardstick(ozone, yardstick, p):
    for name, X, y in problems(p, ozone):
        row, unit = [name, p], None
        if yardstick:
            unit, _ = timed(lambda X=X, y=y: yardstick(X, y, len(y), np.zeros(p + 1)), 3)
        row.append(f"{unit:.2f} s" if unit else "skipped")
        for prior in "unit", "zellner-siow":
            seconds, _ = timed(
                lambda X=X, y=y, g=prior: bs.select(X, y, prior=g, **UNIFORM).summary(), 3
            )
            row.append(f"{seconds:.2f} s" + (f" ({seconds / unit:.2f}×)" if unit else ""))
        yield row


def against_r(X, y, packages, p, own_p):
    ours, _ = timed(lambda: bs.select(X[:, :own_p], y, prior="unit", **UNIFORM).summary(), 2)
    speed, truth = 2**own_p / ours, bs.select(X[:, :p], y, prior="unit", **UNIFORM).inclusion
    yield "bayesift, with `summary()`", own_p, f"{speed:,.0f}", "", ""
    for package in packages:
        if (peer := r_peer(package, "enumerate", X[:, :p], y)) is None:
            yield package, "", "skipped: not installed", "", ""
        else:
            gap = np.abs(peer[1] - truth).max()
            yield (
                package,
                p,
                f"{2**p / peer[0]:,.0f}",
                f"{speed * peer[0] / 2**p:,.0f}×",
                f"{gap:.0e}",
            )


def variants(p=25, n=100):
    """Noise under a narrow prior, so that nothing can be skipped."""
    table = (
        pd.DataFrame(RNG.standard_normal((n, p + 1))).add_prefix("x").rename(columns={"x0": "y"})
    )
    some, names = table.copy(), list(table)[1:]
    for name in names[:8]:
        some[name] = RNG.choice(list("abc"), n)
    every = some.assign(**{name: RNG.choice(list("abc"), n) for name in names[8:]})
    cases = {
        "plain, fixed g": (table, {}),
        "weights": (table, {"weights": RNG.uniform(0.5, 2, n)}),
        "a prior probability for each term": (
            table,
            {"model_prior": bs.Bernoulli(dict(zip(names, RNG.uniform(0.3, 0.7, p), strict=True)))},
        ),
        "8 terms are 3-level factors": (some, {}),
        "all terms are 3-level factors": (every, {}),
        "`Normal`, known noise": (table, {"prior": bs.Normal(sd=0.2, noise_sd=1)}),
        "`Normal`, unknown noise": (table, {"prior": bs.Normal(sd=0.2)}),
    }
    plain = None
    for name, (data, options) in cases.items():
        options = {"prior": bs.GPrior(4), **UNIFORM, **options}
        seconds, _ = timed(lambda data=data, options=options: bs.select(data, "y", **options), 3)
        plain = plain or seconds
        yield name, f"{seconds:.2f} s", f"{seconds / plain:.1f}×"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ozone", type=pd.read_csv)
    parser.add_argument("--yardstick")
    options, yardstick = parser.parse_args(), None
    bs.select("y ~ .", bs.dataset("uscrime")).summary()
    if options.ozone is not None:
        seconds, fit = timed(lambda: bs.select(options.ozone, "y", prior="unit", **UNIFORM))
        truth = json.loads((Path(__file__).parents[1] / "tests/data/large_exact.json").read_text())
        gap = (fit.inclusion - pd.Series(truth[0]["inclusion"])).abs().max()
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(f"All 2^35 models of ozone: {seconds:.0f} s, {memory:.0f} MB, largest miss {gap:.0e}")
    if options.yardstick:
        sys.path.insert(0, options.yardstick)
        from enumerate_lanes import inclusion as yardstick

    rows = (row for p in (29, 30) for row in against_yardstick(options.ozone, yardstick, p))
    print_table(["Posterior", "Terms", "Yardstick", "g = n", "Zellner–Siow"], rows)
    header = ["Tool", "Terms", "Models a second", "bayesift is faster by", "Largest difference"]
    *_, (_, X, y) = problems(30, options.ozone)
    print_table(header, against_r(X, y, ["BAS", "BayesVarSel", "mombf", "BMS"], 17, 30))
    print_table(["25 terms", "Time", "Against plain"], variants())


if __name__ == "__main__":
    main()
