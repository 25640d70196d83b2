"""An exact search on two single-thread Dask workers, beside two threads.

    python benchmarks/cluster.py [--terms 33] [--repeats 3]

The outcome is noise and every model is equally likely beforehand, so no model can be skipped.
The workers are processes of this machine, so the network costs nothing here.
"""

import argparse
import time

import numpy as np
from distributed import Client, LocalCluster

import bayesift as bs

WORKERS = 2


def search(terms, **where):
    values = np.random.default_rng(0).standard_normal((100, terms + 1))
    start = time.perf_counter()
    fit = bs.select(
        values[:, 1:],
        values[:, 0],
        prior=bs.ZellnerSiow(scale=0.1),
        model_prior="uniform",
        method="exact",
        max_time=None,
        progress=False,
        **where,
    )
    return time.perf_counter() - start, fit.inclusion


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--terms", type=int, default=33)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with (
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        places = {"threads": {"threads": WORKERS}, "dask": {"executor": client.get_executor()}}
        for where in places.values():
            search(25, **where)  # Each process loads the kernels.
        runs = {name: [] for name in places}
        for _ in range(options.repeats):
            for name, where in places.items():
                runs[name].append(search(options.terms, **where))
    best = {name: min(seconds for seconds, _ in results) for name, results in runs.items()}
    same = all(found.equals(runs["threads"][0][1]) for own in runs.values() for _, found in own)
    for name, seconds in best.items():
        print(f"{name:8} {seconds:7.2f} s {2**options.terms / seconds / 1e6:7.0f} million models/s")
    print(f"Dask has {best['threads'] / best['dask']:.0%} of the threads' speed.")
    print(f"The results are {'identical' if same else 'DIFFERENT'}.")
    for terms in 45, 50:
        hours = WORKERS * best["dask"] * 2.0 ** (terms - options.terms) / 3600
        print(
            f"Estimate for {terms} terms: {hours:,.0f} core-hours, {hours / 64:.2g} h on 64 cores"
        )


if __name__ == "__main__":
    main()
