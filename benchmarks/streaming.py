"""Time and peak memory of a fit to a long Parquet file, beside just reading it (Linux and macOS).

    python benchmarks/streaming.py [--rows 20000000] [--repeats 3]

The file has 30 columns and takes 240 bytes a row in the temporary folder. Each run is a fresh
process, timed after a warm-up on a tiny file, and the best time is reported. Reading is
measured twice: in batches that are thrown away, and whole, as a fit in memory would need it.
Reading it whole takes about 550 bytes of memory a row.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from reading import in_fresh_process, measure, pyarrow_batches

import bayesift as bs

GROUP = 500_000


def write_file(path, rows):
    rng = np.random.default_rng(0)
    schema = pa.schema([(name, pa.float64()) for name in [*(f"x{i}" for i in range(29)), "y"]])
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for start in range(0, rows, GROUP):
            values = rng.standard_normal((min(GROUP, rows - start), 30))
            values[:, -1] += values[:, :12] @ np.geomspace(1, 0.01, 12)
            writer.write_table(pa.Table.from_pandas(pd.DataFrame(values, columns=schema.names)))


def pandas_whole(path):
    return len(pd.read_parquet(path))


def moments(path):
    return bs.Moments.from_table(path, "y").n_rows


def moments_and_select(path):
    return bs.select(bs.Moments.from_table(path, "y"), errors="normal").n_rows


def with_checks(path):
    return bs.select(bs.Moments.from_table(path, "y")).n_rows


def warmed(function, tiny, path):
    function(tiny)
    start = time.process_time()
    return (*measure(function, path), time.process_time() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tiny, path = Path(folder, "tiny.parquet"), Path(folder, "table.parquet")
        write_file(tiny, 1_000)
        for rows in options.rows // 10, options.rows:
            in_fresh_process(write_file, path, rows)
            jobs = pyarrow_batches, pandas_whole, moments, moments_and_select, with_checks
            runs = {job: [] for job in jobs}
            for _ in range(options.repeats):
                for function, results in runs.items():
                    results.append(in_fresh_process(warmed, function, tiny, path))
            batches, whole = (min(runs[f])[0] for f in (pyarrow_batches, pandas_whole))
            for function, results in runs.items():
                seconds, peak, used, cpu = min(results)
                print(
                    f"{function.__name__:18} {used:>11,} rows {seconds:6.2f} s"
                    f" ({seconds / batches:.2f}x batches, {seconds / whole:.2f}x whole)"
                    f" {cpu:6.2f} s of CPU {peak:5.0f} MB"
                )


if __name__ == "__main__":
    main()
