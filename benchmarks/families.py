"""Cox, ordinal and multinomial fits beside R: speed, and held-out concordance on pbc.

python benchmarks/families.py [enumeration] [sampling] [pbc]
"""

import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from calibration_families import cox, multinomial, ordinal
from scipy.special import expit
from timing import print_table, timed

import bayesift as bs

PBC = "Surv(time, status == 2) ~ . - id"


def in_r(job, table):
    """The numbers that families.R prints, or None without R or the job's package."""
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "table.csv"), index=False)
        command = ["Rscript", Path(__file__).with_suffix(".R"), job, path]
        try:
            done = subprocess.run(command, capture_output=True, text=True, check=True)
        except (OSError, subprocess.CalledProcessError):
            return None
    return np.array(done.stdout.split(), dtype=float)


def enumeration():
    """Effects are weak, so that no model can be passed over."""
    for family in cox, ordinal, multinomial:
        rng = np.random.default_rng(0)
        X = pd.DataFrame(rng.normal(size=(2000, 14))).add_prefix("x")
        table, options = family(rng, X, X.iloc[:, :6].sum(axis=1) * 0.05)
        formula = options.pop("formula", "y ~ .")
        seconds, _ = timed(partial(bs.select, formula, table, method="exact", **options), 3)
        row = [family.__name__, f"{2**14 / seconds:,.0f}"]
        if (peer := in_r(family.__name__, table)) is not None:
            row += [f"{peer[0]:,.0f}", f"{2**14 / seconds / peer[0]:,.0f}×"]
        yield row


def sampling():
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(500, 5000))
        eta = X[:, :5] @ [1, -0.8, 0.7, 0.6, -0.5]
        times, _ = cox(rng, pd.DataFrame(), eta * 0.7)
        own, fit = timed(partial(bs.select, X, times, family="cox"), 1 + (seed == 0))
        other, _ = timed(partial(bs.select, X, rng.random(500) < expit(eta)), 1 + (seed == 0))
        yield seed, f"{own:.1f} s", fit.converged, f"{other:.1f} s", f"{own / other:.1f}×"


def concordance(risk, table):
    time, event = table["time"].to_numpy(), (table["status"] == 2).to_numpy()
    pairs = event[:, None] & (time[:, None] < time)
    return (np.sign(np.subtract.outer(risk, risk))[pairs].mean() + 1) / 2


def pbc():
    """bic.surv takes only complete rows, so those are scored. bayesift learns from all."""
    table, scores = bs.dataset("pbc"), []
    for seed in range(2):
        fold = np.random.default_rng(seed).permutation(len(table)) % 5
        is_complete = table.notna().all(axis=1).to_numpy()
        peer = in_r("bic.surv", table.assign(fold=fold)[is_complete])
        for k in range(5):
            train, test = table[fold != k], table[(fold == k) & is_complete]
            risks = [
                bs.select(PBC, own).predict(test).to_numpy() for own in (train, train.dropna())
            ]
            risks += [] if peer is None else [peer[fold[is_complete] == k]]
            scores.append([concordance(risk, test) for risk in risks])
    yield [f"{score:.4f}" for score in np.mean(scores, axis=0)]


PARTS = {
    enumeration: ["Family", "Models a second", "R's single fits", "Faster by"],
    sampling: ["Table", "Cox", "Converged", "Logistic", "Ratio"],
    pbc: ["All rows", "Complete rows", "`bic.surv`"],
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", bs.BayesiftWarning)
    for part, header in PARTS.items():
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print_table(header, part())
