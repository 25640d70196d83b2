"""What do the default's checks of the residuals cost on a clean table?

python benchmarks/checks.py
"""

import numpy as np
from timing import print_table, timed

import bayesift as bs

JOBS = [
    (bs.select, 50, 10),
    (bs.select, 2_000, 10),
    (bs.select, 1_000_000, 10),
    (bs.select, 1_000, 10_000),
    (bs.regress, 200, 10),
    (bs.regress, 100_000, 100),
    (bs.screen, 1_000, 10_000),
]


def clean(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, X[:, :3].sum(axis=1) + rng.normal(size=rows)


def row(name, fit, X, y, **options):
    repeats = 20 if X.size < 1e5 else 3
    ours, plain = (
        timed(lambda own=own: fit(X, y, **own), repeats)[0]
        for own in (options, {"errors": "normal"})
    )
    shape = f"{X.shape[0]:,} × {X.shape[1]:,}"
    return [f"`{fit.__name__}`, {shape}", name, f"{1e3 * ours:,.1f}", f"{1e3 * plain:,.1f}"]


def rows():
    for fit, *shape in JOBS:
        yield row("default", fit, *clean(*shape))
    X, y = clean(1_000, 26)
    yield row("robust", bs.select, X, y, errors="robust")
    yield row("50 clusters", bs.select, X, y, cluster=np.arange(1_000) % 50)


if __name__ == "__main__":
    print_table(["Job", "Errors", "Milliseconds", 'With `errors="normal"`'], rows())
