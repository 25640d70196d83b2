"""How often does a default fit select noise, find a real effect, and cover it?

    python benchmarks/calibration.py [PATTERN ...] [--tables N] [--workers N]

It prints the table of docs/calibration.md, a row at a time. A pattern is a regular expression that
is looked for in the names of the scenarios, which are in `scenarios/`, and of their sections.
"""

import argparse
import multiprocessing
import re
import sys
import time
import traceback
import warnings
from itertools import islice

import numpy as np
import pandas as pd
from scenarios import SCENARIOS, SECTIONS
from scenarios.parts import EFFECT
from threadpoolctl import threadpool_limits
from timing import print_table, processor

import bayesift as bs

HEADER = ["Scenario", "Rows × terms", "Tables", "Noise over 0.5", "Over 0.95", "Found", "Covered"]
HEADER += ["Bias / sd", "Errors"]
# The tables of a scenario, by the first pattern in its name. Slow scenarios get fewer.
TABLES = {
    "wide|noise-few-rows": 20,
    "^noise-|two-confounders|multinomial|with-factors": 50,
    "": 100,
}


def judge(name, seed):
    """The facts of one table's fit. The noise columns are judged by the likeliest of them."""
    table, options = SCENARIOS[name](np.random.default_rng(seed))
    formula, truth = options.pop("formula", "y ~ ."), options.pop("truth", None)
    fit = bs.select(formula, table, threads=1, progress=False, **options)
    facts = {"rows": fit.n_rows, "terms": len(fit.inclusion), "errors": fit.errors}
    if truth is not None:
        real = fit.effect("real").iloc[0]
    else:
        noise = fit.inclusion.filter(like="noise").max()
        facts |= {"over 0.5": noise > 0.5, "over 0.95": noise > 0.95}
        if "real" not in table:
            return facts
        truth, real = EFFECT, fit.summary().filter(regex=r"^real(:y\[b\])?$", axis=0).iloc[0]
        facts["found"] = real["inclusion"] > 0.5
    covered = real["lower"] <= truth <= real["upper"]
    return facts | {"covered": covered, "miss": real["mean"] - truth, "sd": real["sd"]}


def attempt(task):
    """A failure is shown and counted, and the other tables go on."""
    start = time.process_time()
    try:
        with warnings.catch_warnings(action="ignore", category=bs.BayesiftWarning):
            facts = judge(*task)
    except Exception:
        print(*task, traceback.format_exc(), file=sys.stderr)
        facts = None
    return facts, time.process_time() - start


def cells(results):
    facts = pd.DataFrame([own for own in results if own])
    count = len(results) if len(facts) == len(results) else f"{len(facts)} of {len(results)}"
    if facts.empty:
        return ["", count, *[""] * 6]
    mean, errors = facts.mean(numeric_only=True), facts["errors"].value_counts(normalize=True)
    shares = ["over 0.5", "over 0.95", "found", "covered"]
    return [
        f"{mean['rows']:,.0f} × {mean['terms']:,.0f}",
        count,
        *(f"{mean[key]:.0%}" if key in mean else "" for key in shares),
        f"{mean['miss'] / mean['sd']:z.1f}".replace("-", "−") if "sd" in mean else "",
        f"{errors.index[0]} {errors.iloc[0]:.0%}",
    ]


def rows(tables, results, timed):
    for section in SECTIONS:
        if names := [name for name in section if name in tables]:
            yield [f"**{section.title}**", *[""] * (len(HEADER) - 1 + timed)]
        for name in names:
            facts, seconds = zip(*islice(results, tables[name]), strict=True)
            yield [name, *cells(facts), *[f"{np.median(seconds):.3f}"] * timed]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--tables", type=int, help="so many of every scenario")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--times", action="store_true", help="add a table's median CPU seconds")
    options = parser.parse_args()
    wanted = re.compile("|".join(options.patterns))
    tables = {
        name: options.tables or next(n for key, n in TABLES.items() if re.search(key, name))
        for section in SECTIONS
        for name in section
        if wanted.search(name) or wanted.search(section.title)
    }
    if not tables:
        parser.error("no scenario has such a name")
    tasks = [(name, seed) for name, count in tables.items() for seed in range(count)]
    print(processor(), flush=True)
    with multiprocessing.get_context("spawn").Pool(options.workers, threadpool_limits, [1]) as pool:
        found = rows(tables, pool.imap(attempt, tasks), options.times)
        print_table(HEADER + ["Seconds"] * options.times, found)


if __name__ == "__main__":
    main()
