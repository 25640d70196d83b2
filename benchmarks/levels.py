"""What do factors of many levels cost?

    python benchmarks/levels.py

The peers are R's lme4, if `Rscript` has it, and pyfixest, if it is installed.
"""

import importlib.util
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import print_table, timed

import bayesift as bs

LMER = """
table <- read.csv(commandArgs(TRUE)); set.seed(1); suppressMessages(library(lme4))
one <- function() lmer(reformulate(c(sample(paste0("x", 0:19), 10), "(1 | g)"), "y"), table)
invisible(one()); cat(system.time(for (i in 1:40) one())[["elapsed"]] / 40)
"""


def table(rows, columns, effects, **levels):
    """`levels` gives each factor's number of levels, and the sd of their effects."""
    rng = np.random.default_rng(0)
    made = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    y = made.iloc[:, : len(effects)] @ np.array(effects) + rng.normal(size=rows)
    for name, (size, sd) in levels.items():
        codes = rng.integers(size, size=rows)
        made[name] = pd.Categorical(codes)
        y += sd * rng.normal(size=size)[codes]
    return made.assign(y=y)


def seconds(fit, *arguments, repeats=3, **options):
    return timed(lambda: fit(*arguments, **options).summary(), repeats)[0]


def lmer_seconds(rows):
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(path := Path(folder, "table.csv"), index=False)
        command = ["Rscript", "-e", LMER.replace("\n", ";").strip(";"), path]
        done = shutil.which("Rscript") and subprocess.run(command, capture_output=True, text=True)
    return float(done.stdout) if done and not done.returncode else None


def comparisons():
    wide = table(500, 300, [0.6, 0.5, 0.35, 0.25, 0.15, 0.1], city=(150, 0))
    ours, without = (seconds(bs.select, wide, "y", drop=d, threads=1) for d in ([], "city"))
    yield "500 × 300 and a noise factor of 150 levels", ours, "the same without it", without

    grouped = table(1000, 20, [0.1] * 10, g=(50, 0.5))
    ours = timed(lambda: bs.select("y ~ . + (1 | g)", grouped).inclusion, 5)[0]
    if each := lmer_seconds(grouped):
        yield "All 2²⁰ models with a random intercept", ours, "`lmer` for each", each * 2**20

    panel = table(10**6, 10, [0.1] * 3, county=(50_000, 1), year=(20, 1))
    ours = seconds(bs.select, panel, "y", always=["county", "year"])
    if importlib.util.find_spec("pyfixest"):
        from pyfixest import feols

        formula = f"y ~ {' + '.join(panel.columns[:10])} | county + year"
        theirs = timed(partial(feols, formula, panel, vcov="iid"), 3)[0]
        yield "1,000,000 × 10, absorbing 50,000 and 20 levels", ours, "pyfixest's one fit", theirs


if __name__ == "__main__":
    rows = (
        [job, f"{a:.3g}", peer, f"{b:,.3g}", f"{a / b:.2g}"] for job, a, peer, b in comparisons()
    )
    print_table(["Selection", "Seconds", "Against", "Seconds", "Ratio"], rows)
