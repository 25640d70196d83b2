"""Time every feature through every interface, for each family and kind of table, small and large.

python benchmarks/features.py                  everything
python benchmarks/features.py release          default fits and start-up, beside the last release
python benchmarks/features.py features --only "cox|ordinal"
python benchmarks/features.py others           screening, `infer`, and many new rows

Times are by the wall clock. With OMP_NUM_THREADS=1, fits take one thread and the processor's time.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from functools import lru_cache, partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from feature_cases import CASES, Case
from released import REPOSITORY, alternately, ask, both_versions, released_source
from scipy.stats import norm
from timing import print_table, processor

import bayesift as bs
from bayesift.sklearn import BayesianSelector, BMAClassifier, BMARegressor

COMMAND = "-m", "bayesift"
DEMO = *COMMAND, "select", REPOSITORY / "src/bayesift/datasets/uscrime.csv", "--target", "y"
EXAMPLE = "-c", re.search(r"(?s)```python\n(.*?)```", (REPOSITORY / "README.md").read_text())[1]
IMPORTS = "-c", "import pandas, numba"
NEW_ROWS = 1000
REFITS = "arrays", "scikit-learn", "command", "cross_validate(2)", "influence(2)"
PATIENCE = 1.0  # seconds of a fit, beyond which those are timed only if --steps names them


def clock():
    """With OMP_NUM_THREADS=1, processor time: other programs disturb it less."""
    if os.environ.get("OMP_NUM_THREADS") != "1":
        return time.perf_counter()
    return time.process_time() + os.times().children_user + os.times().children_system


def seconds(step):
    start = clock()
    step()
    return clock() - start


def python(*words, source=REPOSITORY / "src", **more):
    environment = os.environ | {"PYTHONPATH": str(source), "MPLBACKEND": "agg"} | more
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    command = [sys.executable, *map(str, words)]
    subprocess.run(command, check=True, capture_output=True, env=environment)


def milliseconds(value):
    return f"{1000 * value:,.{int(value < 0.01)}f}"


table_of = lru_cache(maxsize=1)(Case.table)


# Beside the last release


def fit_seconds(function, case, seed):
    table = table_of(case, seed)
    return seconds(lambda: getattr(bs, function)(case.formula, table, **case.options))


def default_fits(cases, seed):
    jobs = [("select", case) for case in cases if case.was_released]
    jobs += [
        (name, case) for name in ("regress", "screen") for case in cases if compared(name, case)
    ]
    with both_versions() as pools:
        for function, case in jobs:
            job = fit_seconds, function, case, seed
            before, now = alternately([partial(ask, pool, *job) for pool in pools], 1)
            holds = now <= max(2 * before, before + 0.005)
            times = milliseconds(before), milliseconds(now), f"{now / before:.2f}"
            yield [f"`{function}`, {case.name}", *times, "yes" if holds else "NO"]


def compared(function, case):
    plain = case.was_released and case.family in ("gaussian", "binomial") and not case.trait
    return plain and (case.p < case.n) == (function == "regress")


def start_up():
    def first(words, source):
        with tempfile.TemporaryDirectory() as cache:
            return seconds(lambda: python(*words, source=source, NUMBA_CACHE_DIR=cache))

    sources = released_source(), REPOSITORY / "src"
    warm = [partial(python, *IMPORTS), *(partial(python, *DEMO, source=s) for s in sources)]
    bare, before, now = alternately([partial(seconds, step) for step in warm], 10)
    yield ["`import pandas, numba`", "", f"{bare:.2f}", "", ""]
    verdict = f"{now / bare:.2f} × the imports", "yes" if now <= 3 * bare else "NO"
    yield ["The command of `make demo`", f"{before:.2f}", f"{now:.2f}", *verdict]
    for name, words in ("The same", DEMO), ("The README's example", EXAMPLE):
        before, now = (first(words, source) for source in sources)
        verdict = f"{now / before:.2f}", "yes" if now <= before else "NO"
        yield [f"{name}, the first time ever", f"{before:.2f}", f"{now:.2f}", *verdict]


# Every feature


def interfaces(case, table, folder):
    """Other ways to fit the table. None where there is no such way."""
    options, is_cox = case.options, case.family == "cox"
    table.to_csv(path := folder / "table.csv", index=False)
    flags = [word for key, value in options.items() for word in (f"--{key}", value)]
    X, y = table.filter(regex="^x"), table[["y", "event"]] if is_cox else table["y"]
    columns = {key: table[options[key]].to_numpy() for key in options.keys() & {"cluster", "time"}}
    prior = options.get("prior", "adaptive")
    if case.family in ("binomial", "multinomial"):
        estimator = BMAClassifier(prior=prior)
    else:
        kind = BayesianSelector if case.family in ("cox", "ordinal") else BMARegressor
        estimator = kind(prior=prior, family=case.family)
    is_plain = case.formula.endswith("~ .")
    arrays = X.to_numpy(), y.to_numpy()
    return {
        "arrays": is_plain and not is_cox and partial(bs.select, *arrays, **options | columns),
        "scikit-learn": is_plain
        and "treatment" not in options
        and partial(estimator.fit, X, y, **columns),
        "command": partial(python, *COMMAND, "select", path, "--formula", case.formula, *flags),
        "regress": case.p < case.n and partial(bs.regress, case.formula, table, **options),
        "screen": is_plain
        and "treatment" not in options
        and partial(bs.screen, case.formula, table, **options),
    }


def answers(fit, table, folder):
    """In a user's order, for the first to need the posterior of the coefficients pays for it."""
    new = table.sample(NEW_ROWS, replace=True, random_state=0)
    return {
        "summary": fit.summary,
        "print": fit.__str__,
        "predict": lambda: fit.predict(new),
        "interval": lambda: fit.predict_interval(new),
        "log_score": lambda: fit.log_score(new),
        "draws": lambda: fit.draws(1000),
        "effect": lambda: fit.effect("x0"),
        "importance": fit.importance,
        "cross_validate(2)": lambda: fit.cross_validate(2),
        "influence(2)": lambda: fit.influence(2),
        "plot": lambda: fit.plot.coefficients().figure.savefig(folder / "plot.png"),
        "report": lambda: fit.report(folder / "report.html"),
        "save": lambda: fit.save(folder / "fit"),
        "load": lambda: bs.load(folder / "fit"),
    }


def cell(step):
    try:
        return milliseconds(seconds(step)) if step else ""
    except bs.BayesiftError:
        return "refused"


def features(case, seed, folder, steps):
    table, fits = table_of(case, seed), []
    first = seconds(lambda: fits.append(bs.select(case.formula, table, **case.options)))
    row = {"formula": milliseconds(first)}
    for name, step in (interfaces(case, table, folder) | answers(fits[0], table, folder)).items():
        if re.search(steps, name):
            is_too_long = name in REFITS and first > PATIENCE and not steps
            row[name] = "–" if is_too_long else cell(step)
    plt.close("all")
    return {"Milliseconds": case.name, "method": fits[0].method} | row


def print_features(cases, seed, folder, steps):
    """A first run loads kernels and libraries, so each family has a small one beforehand."""
    features(Case(40, 200), seed, folder, "report")
    for family in dict.fromkeys(case.family for case in cases):
        features(small := Case(60, 4, family), seed, folder, "summary|interval|log_score|plot")
        bs.select(small.formula, small.table(seed), **small.options, method="mcmc")
    rows = (features(case, seed, folder, steps) for case in cases)
    first = next(rows)
    print_table(first, (row.values() for part in ([first], rows) for row in part))


def infer_linear(table):
    """The likelihood is cheap, so that the sampler's own time shows."""
    X, y = table.drop(columns="y").to_numpy(), table["y"].to_numpy()
    xx, xy = X.T @ X, y @ X

    def log_likelihood(draws):
        beta = np.column_stack(list(draws.values()))
        return beta @ xy - (beta @ xx * beta).sum(axis=1) / 2

    return bs.infer(log_likelihood, {name: bs.ZeroInflated(norm()) for name in table.columns[:-1]})


def others(seed, folder):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((1000, 100_000)), rng.standard_normal(1000)
    fit, many = bs.select("y ~ .", Case(200, 10).table(seed)), Case(100_000, 10).table(seed)
    cox = bs.select("Surv(y, event) ~ .", Case(200, 10, "cox").table(seed))
    growth = bs.select("y ~ .", bs.dataset("growth"))
    steps = {
        "`bayesift --help`": lambda: python(*COMMAND, "--help"),
        "`predict_interval` on 100,000 rows": lambda: fit.predict_interval(many),
        "`predict_survival`, 1,000 rows × 20 times": lambda: cox.predict_survival(
            many[:NEW_ROWS], np.linspace(0.1, 2, 20)
        ),
        "`sensitivity`, 200 × 10": fit.sensitivity,
        "A report on growth": lambda: growth.report(folder / "report.html"),
        "`screen` on 1,000 × 100,000": lambda: bs.screen(X, y),
    }
    for p in 10, 20, 30:
        steps[f"`infer`, {p} terms"] = partial(infer_linear, Case(200, p).table(seed))
    return ([name, f"{seconds(step):.3f}"] for name, step in steps.items())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = ["release", "fits", "start-up", "features", "others"]
    parser.add_argument("part", nargs="?", choices=parts, help="release is fits and start-up")
    parser.add_argument("--only", default="", help="a pattern for the names of the tables")
    parser.add_argument("--steps", default="", help="a pattern for the names of the features")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if not (cases := [case for case in CASES if re.search(given.only, case.name)]):
        parser.error(f"No table's name matches {given.only!r}.")
    plt.switch_backend("agg")
    warnings.simplefilter("ignore", bs.BayesiftWarning)
    print(processor())
    header = ["released", "now", "ratio", "within the goal"]
    if given.part in (None, "release", "fits"):
        print_table(["Milliseconds", *header], default_fits(cases, given.seed))
    if given.part in (None, "release", "start-up"):
        print_table(["Seconds", *header], start_up())
    with tempfile.TemporaryDirectory() as folder:
        if given.part in (None, "features"):
            print_features(cases, given.seed, Path(folder), given.steps)
        if given.part in (None, "others"):
            print_table(["Step", "Seconds"], others(given.seed, Path(folder)))


if __name__ == "__main__":
    main()
