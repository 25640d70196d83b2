"""Each job at a usual size and at ten times that, and each limit under a cap (Linux).

    python benchmarks/scaling.py [--only scaling limits max_time]

Times are CPU seconds on one thread, except under `max_time`. Memory is the rise of the process's
peak over what it held before the job. Each job runs in a fresh fork.
"""

import argparse
import ctypes
import gc
import gzip
import multiprocessing
import os
import re
import resource
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
from scipy.stats import norm
from timing import print_table, processor

import bayesift as bs
from bayesift.io import write_table

CAP_BYTES, CAP_SECONDS = 4 * 10**9, 30


def table(n, p=8, levels=5, effects=3, size=0.5, family="gaussian"):
    rng = np.random.default_rng(0)
    X, codes = rng.normal(size=(n, p)).round(4), rng.integers(levels, size=n)
    eta = size * (X[:, :effects] @ rng.normal(size=effects) + rng.normal(size=levels)[codes])
    y = {
        "gaussian": lambda: rng.normal(eta),
        "binomial": lambda: (rng.logistic(eta) > 0).astype(int),
        "negative-binomial": lambda: rng.poisson(rng.gamma(2, np.exp(eta))),
    }[family]()
    labels = pd.Categorical.from_codes(codes, [f"level {i}" for i in range(levels)])
    return pd.DataFrame(X).add_prefix("x").assign(g=labels, y=y)


def reading(name, write):
    def prepare(n):
        write(table(n), name)
        return lambda: bs.read_table(name)

    return prepare


def untidy(frame, name):
    days = pd.Timestamp("1990") + pd.to_timedelta(frame.index % 9000, "D")
    frame = frame.assign(day=days.strftime("%d/%m/%y"), town="Köln")
    frame.to_csv(name, sep=";", decimal=",", encoding="cp1252", index=False)


def fitting(fit=bs.select, levels=5, family="gaussian", **options):
    def prepare(n):
        rows = table(n, levels=levels, family=family)
        return lambda: fit(rows, "y", **options)

    return prepare


def with_fit(job, levels=5):
    def prepare(n):
        fit = bs.select(
            table(10 * levels + 500, levels=levels, size=3), "y", prior="unit", errors="normal"
        )
        rows = table(n, levels=levels)
        return lambda: job(fit, rows)

    return prepare


def inferring(n):
    priors = {"a": bs.ZeroInflated(norm()), "b": norm()}
    return lambda: bs.infer(lambda d: -50 * (d["a"] + d["b"] - 1) ** 2, priors, n_draws=n)


JOBS = {
    "Read CSV": (50_000, reading("t.csv", pd.DataFrame.to_csv)),
    "Read cp1252, decimal commas and dates": (30_000, reading("u.csv", untidy)),
    "Read a workbook": (3_000, reading("t.xlsx", pd.DataFrame.to_excel)),
    "Read Parquet": (200_000, reading("t.parquet", pd.DataFrame.to_parquet)),
    "Read Stata": (100_000, reading("t.dta", pd.DataFrame.to_stata)),
    "Read SPSS": (10_000, reading("t.sav", pyreadstat.write_sav)),
    "Write CSV": (10_000, with_fit(lambda fit, rows: write_table(rows, "out.csv"))),
    "`select`": (100_000, fitting()),
    "`select`, binomial": (10_000, fitting(family="binomial")),
    "`select`, 500 levels": (100_000, fitting(levels=500)),
    "`regress`, 500 levels": (100_000, fitting(bs.regress, levels=500)),
    "`screen`": (100_000, fitting(bs.screen)),
    "`Moments.from_table`": (100_000, fitting(bs.Moments.from_table)),
    "`predict`": (300_000, with_fit(lambda fit, rows: fit.predict(rows))),
    "`predict`, 500 dummies": (30_000, with_fit(lambda fit, rows: fit.predict(rows), 500)),
    "`predict_interval`": (30_000, with_fit(lambda fit, rows: fit.predict_interval(rows))),
    "`draws`": (100_000, with_fit(lambda fit, rows: fit.draws(len(rows)))),
    "`infer`": (50_000, inferring),
}


def stray_cell():
    book = openpyxl.Workbook()
    for row in ["x", "y"], [1, 2]:
        book.active.append(row)
    book.active["XFD1048576"] = "x"
    book.save("far.xlsx")
    return lambda: bs.read_table("far.xlsx")


def packed_csv():
    block = gzip.compress(b"1,2,3,4,5\n" * 10**6)
    Path("huge.csv.gz").write_bytes(gzip.compress(b"a,b,c,d,e\n") + 1000 * block)
    return lambda: bs.read_table("huge.csv.gz")


def formula(text, n=500, levels=5):
    rows = table(n, levels=levels)
    return lambda: bs.select(text, rows, prior="unit")


LIMITS = {
    "A stray cell at XFD1048576": stray_cell,
    "A gzip of 10⁹ rows": packed_csv,
    "`bs(x, knots=1:3000)`": lambda: formula("y ~ bs(x0, knots=1:3000)"),
    "3,000 chained `:`": lambda: formula("y ~ " + ":".join(["x0"] * 3000)),
    "3,000 nested brackets": lambda: formula("y ~ " + 3000 * "(" + "x0" + 3000 * ")"),
    "`x %in% 1:1e10`": lambda: formula("y ~ I(x0 %in% 1:1e10)"),
    "Dummies for 20,000 levels": lambda: formula("y ~ g", 100_000, 20_000),
    "Dummies for 900 levels of 10⁶ rows": lambda: formula("y ~ g", 10**6, 900),
    "An exact search of 60 terms": lambda: lambda: bs.select(table(99, 60), "y", method="exact"),
    "`draws(10**10)`": lambda: lambda: bs.regress(table(99), "y").draws(10**10),
    "`infer(n_draws=10**10)`": lambda: inferring(10**10),
}
SLOW = {
    "3,000 × 600, 300 effects": ((3000, 600, 5, 300, 1.0), {}),
    "The same under `eb-global`": ((3000, 600, 5, 300, 1.0), {"prior": "eb-global"}),
    "20,000 × 100, negative binomial": ((20_000, 100, 5, 20, 0.1), {"family": "negative-binomial"}),
    "5,000 × 300, binomial, 100 effects": ((5000, 300, 5, 100, 0.3), {"family": "binomial"}),
    "500 × 20,000": ((500, 20_000, 5, 30, 1.0), {}),
}


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def measure(job):
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Or memory that was freed would hide the job's own.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = megabytes("VmRSS"), time.process_time()
    job()
    return time.process_time() - start, megabytes("VmHWM") - before


def scaled(name, factor):
    n, prepare = JOBS[name]
    prepare(2000)()  # Load the kernels and libraries.
    return measure(prepare(factor * n))


def refused(name):
    job = LIMITS[name]()
    resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CAP_SECONDS, CAP_SECONDS))

    def attempt():
        try:
            job()
        except bs.BayesiftError:
            return
        raise RuntimeError(f"{name} was not refused.")

    return measure(attempt)


def limited(name):
    shape, options = SLOW[name]
    family = options.get("family", "gaussian")
    bs.select(table(200, 40, family=family), "y", method="mcmc", tolerance=0.05, **options)
    rows, start = table(*shape, family), time.perf_counter()
    bs.select(rows, "y", max_time=1, **options)
    return time.perf_counter() - start


def forked(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def scaling_row(name):
    (seconds, memory), (more_seconds, more_memory) = (forked(scaled, name, k) for k in (1, 10))
    times, peaks = f"{seconds:.2f} → {more_seconds:.2f}", f"{memory:.0f} → {more_memory:.0f}"
    return name, f"{JOBS[name][0]:,}", times, peaks


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parts = ["scaling", "limits", "max_time"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    only = parser.parse_args().only
    print(processor())
    os.environ["OMP_NUM_THREADS"] = "1"
    warnings.simplefilter("ignore", bs.BayesiftWarning)
    bs.select(table(200), "y")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if "scaling" in only:
            print_table(["Job", "Rows", "Seconds", "MB"], map(scaling_row, JOBS))
        if "limits" in only:
            rows = ((name, *(f"{x:.1f}" for x in forked(refused, name))) for name in LIMITS)
            print_table(["Refused", "Seconds", "MB"], rows)
        if "max_time" in only:
            rows = ((name, f"{forked(limited, name):.1f}") for name in SLOW)
            print_table(["`max_time=1`", "Seconds"], rows)


if __name__ == "__main__":
    main()
