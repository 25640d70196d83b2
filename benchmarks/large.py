"""Time and peak memory on large inputs (Linux and macOS).

    python benchmarks/large.py [columns] [rows] [workers]

Each job runs in a fresh process, after a warm-up on a small input. The memory is that of the whole
process. `rows` needs 5 GB in the temporary folder, and 11 GB of memory for pandas.
"""

import multiprocessing
import operator
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.csv import CSVWriter
from scipy.special import expit
from timing import print_table, run_parts, timed

import bayesift as bs

BLOCK = 100_000


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measured(job, small, large):
    job(small)
    seconds, result = timed(partial(job, large))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{seconds:.2f} s", f"{peak / (1e9 if sys.platform == 'darwin' else 1e6):.2f} GB", result


def ten_effects(n, p, binary):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((n, p))
    total = X[:, :10].sum(axis=1)
    return X, rng.random(n) < expit(0.4 * total) if binary else rng.normal(0.3 * total)


def wide_row(n, p, binary=False):
    select = partial(bs.select, progress=False)
    small = partial(select, *ten_effects(200, 300, binary), tolerance=0.1)
    *cost, fit = measured(operator.call, small, partial(select, *ten_effects(n, p, binary)))
    true = [int(term[1:]) < 10 for term in fit.selected()]
    found = f"{sum(true)}, and {len(true) - sum(true)} false"
    return f"{n:,} × {p:,}" + ", logistic" * binary, *cost, fit.converged, found


def columns():
    header = ["All defaults", "Time", "Peak memory", "Converged", "Effects selected, of 10"]
    shapes = (2000, 1000, True), (1000, 10_000), (1000, 100_000)
    print_table(header, (in_fresh_process(wide_row, *shape) for shape in shapes))


def blocks(rows):
    rng = np.random.default_rng(0)
    for start in range(0, rows, BLOCK):
        values = rng.standard_normal((min(BLOCK, rows - start), 30))
        values[:, -1] += values[:, :12] @ np.geomspace(1, 0.01, 12)
        block = pd.DataFrame(values.round(6)).add_prefix("x").rename(columns={"x29": "y"})
        yield pa.Table.from_pandas(block)


def write(path, rows):
    schema = next(blocks(1)).schema
    options = {"use_dictionary": False} if path.suffix == ".parquet" else {}
    with (pq.ParquetWriter if options else CSVWriter)(path, schema, **options) as writer:
        for block in blocks(rows):
            writer.write_table(block)


def batches(path):
    file = pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20)
    return sum(len(batch) for batch in file.iter_batches(BLOCK))


def streamed(path, **options):
    return bs.select(bs.Moments.from_table(path, "y"), **options)


FILE_JOBS = {
    ("csv", 10**6): {"`pandas.read_csv`": pd.read_csv, "`bs.read_table`": bs.read_table},
    ("parquet", 20 * 10**6): {
        "`pandas.read_parquet`": pd.read_parquet,
        "pyarrow's batches, thrown away": batches,
        '`Moments.from_table` and `select(errors="normal")`': partial(streamed, errors="normal"),
        "The same with the default's checks": streamed,
    },
}


def file_row(job, small, large):
    return measured(job, small, large)[:2]


def rows():
    def each():
        for (kind, length), jobs in FILE_JOBS.items():
            with tempfile.TemporaryDirectory() as folder:
                small, large = (Path(folder, f"{name}.{kind}") for name in ("small", "large"))
                write(small, 1000)
                in_fresh_process(write, large, length)
                for name, job in jobs.items():
                    cost = in_fresh_process(file_row, job, small, large)
                    yield f"{length:,} × 30, {kind}", name, *cost

    print_table(["File", "Job", "Time", "Peak memory"], each())


def workers(terms=33):
    """Noise under a narrow prior, so that few models can be skipped. The workers are local."""
    from distributed import Client, LocalCluster

    values = np.random.default_rng(0).standard_normal((100, terms + 1))
    options = {"prior": bs.ZellnerSiow(scale=0.1), "model_prior": "uniform", "method": "exact"}

    def search(terms, **where):
        X, y = values[:, 1 : terms + 1], values[:, 0]
        return bs.select(X, y, max_time=None, progress=False, **options, **where).inclusion

    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        places = {
            "Two threads": {"threads": 2},
            "Two single-thread Dask workers": {"executor": client.get_executor()},
        }
        runs = {}
        for name, where in places.items():
            search(25, **where)  # Each process loads the kernels.
            runs[name] = timed(partial(search, terms, **where))
    first = runs["Two threads"][1]
    print_table(
        [f"All models of {terms} terms", "Time", "The same digits"],
        ([name, f"{seconds:.1f} s", own.equals(first)] for name, (seconds, own) in runs.items()),
    )


if __name__ == "__main__":
    run_parts(__doc__, columns, rows, workers)
