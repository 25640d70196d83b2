"""Time and peak memory of the reader beside the libraries under it (Linux and macOS).

    python benchmarks/reading.py [--rows 1000000] [--parquet-rows 20000000]

Each reading runs in a fresh process, and its best time is reported. The memory is the whole
process's, with the same modules imported on both sides.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bayesift.io import read_chunks, read_table

BLOCK = 100_000


def write_files(csv, n_csv, parquet, n_parquet):
    values = np.random.default_rng(0).normal(size=(BLOCK, 30)).round(6)
    block = pd.DataFrame(values).add_prefix("x")
    header, body = block.to_csv(index=False).split("\n", 1)
    with csv.open("w") as file:
        file.writelines([header, "\n", *[body] * max(1, n_csv // BLOCK)])
    group = pa.concat_tables([pa.Table.from_pandas(block)] * 10)
    with pq.ParquetWriter(parquet, group.schema, use_dictionary=False) as writer:
        for _ in range(max(1, n_parquet // len(group))):
            writer.write_table(group)


def pandas_csv(path):
    return len(pd.read_csv(path))


def bayesift_csv(path):
    return len(read_table(path).frame)


def pyarrow_batches(path):
    file = pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20)
    return sum(len(batch) for batch in file.iter_batches(BLOCK))


def bayesift_chunks(path):
    return sum(len(chunk.frame) for chunk in read_chunks(path, rows=BLOCK))


def measure(reader, path):
    start = time.perf_counter()
    rows = reader(path)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024), rows


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(baseline, ours, path, repeats):
    runs = {baseline: [], ours: []}
    for _ in range(repeats):
        for reader, results in runs.items():
            results.append(in_fresh_process(measure, reader, path))
    base_seconds, base_peak, _ = min(runs[baseline])
    for reader, results in runs.items():
        seconds, peak, rows = min(results)
        print(
            f"{reader.__name__:16} {rows:>11,} rows {seconds:6.2f} s"
            f" ({seconds / base_seconds:.2f}x) {peak:6.0f} MB ({peak / base_peak:.2f}x)"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--parquet-rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        csv, parquet = Path(folder, "table.csv"), Path(folder, "table.parquet")
        in_fresh_process(write_files, csv, options.rows, parquet, options.parquet_rows)
        compare(pandas_csv, bayesift_csv, csv, options.repeats)
        compare(pyarrow_batches, bayesift_chunks, parquet, options.repeats)


if __name__ == "__main__":
    main()
