import io
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from conftest import random_table
from distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal
from scipy.stats import norm
from threadpoolctl import threadpool_info, threadpool_limits

import bayesift as bs
from bayesift import progress
from bayesift.parallel import Workers, single_threaded_blas
from bayesift.search.enumeration import sums


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path_factory.mktemp("dask"),
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


def gaussian(numbers, n=80):
    return random_table(0, n=n, numbers=numbers, strength=0.15).drop(columns="w")


def binary(numbers):
    table = gaussian(numbers, n=150)
    return table.assign(y=table["y"] > table["y"].median())


def wide():
    X = np.random.default_rng(0).standard_normal((60, 601))
    return pd.DataFrame(X[:, 1:]).add_prefix("x").assign(y=X[:, :3].sum(axis=1))


def normal_mean(draws):
    return -5 * (draws["a"] + draws["b"] - 1) ** 2


ROUGH = {"method": "mcmc", "tolerance": 0.2}
RUNS = {
    "tree": lambda **on: bs.select(gaussian(22), "y", **on),
    "known noise": lambda **on: bs.select(gaussian(21), "y", prior=bs.Normal(noise_sd=1), **on),
    "unknown noise": lambda **on: bs.select(gaussian(9), "y", prior=bs.Normal(), **on),
    "logistic": lambda **on: bs.select(binary(9), "y", **on),
    "chains": lambda **on: bs.select(gaussian(12), "y", **ROUGH, **on),
    "wide chains": lambda **on: bs.select(wide(), "y", **ROUGH, **on),
    "logistic chains": lambda **on: bs.select(binary(6), "y", **ROUGH, **on),
    "infer": lambda **on: bs.infer(
        normal_mean,
        {"a": norm(), "b": bs.ZeroInflated(norm())},
        n_draws=4_000,
        chunk_size=2_000,
        **on,
    ),
}


def assert_identical(fit, truth):
    assert fit.inclusion.equals(truth.inclusion)
    assert fit.inclusion_error.equals(truth.inclusion_error)
    assert fit.draws(50).equals(truth.draws(50))


@pytest.mark.parametrize("name", RUNS)
def test_results_do_not_depend_on_where_they_are_computed(name, client, processes):
    truth = RUNS[name](threads=1)
    assert_identical(RUNS[name](threads=2), truth)
    with ThreadPoolExecutor(3) as threads:
        for executor in threads, processes, client.get_executor():
            assert_identical(RUNS[name](executor=executor), truth)


def test_moments_of_a_frame_on_the_cluster(client):
    table = gaussian(4, n=200).sort_values("f0", ascending=False, ignore_index=True)
    with client.as_current():
        moments = bs.Moments.from_table(dd.from_pandas(table, npartitions=5), "y")
    assert_frame_equal(bs.select(moments).summary(), bs.select(table, "y").summary(), rtol=1e-9)


class Counted:
    """Counts how often this process pickles it."""

    sent = 0

    def __reduce__(self):
        Counted.sent += 1
        return Counted, ()


def negate(data, item):
    assert isinstance(data, Counted)
    time.sleep(0.002)
    return -item


def test_data_are_not_sent_with_every_task(client, processes):
    for executor in processes, client.get_executor():
        Counted.sent = 0
        with Workers(executor=executor).sharing(Counted()) as run:
            for _ in range(5):
                assert list(run(negate, range(20))) == [-i for i in range(20)]
        assert 1 <= Counted.sent <= 10


def test_a_process_that_has_lost_the_data_gets_them_again(processes):
    workers = Workers(executor=processes)
    with workers.sharing(Counted()) as run:
        assert list(run(negate, range(9))) == [-i for i in range(9)]
        for _ in range(8):  # Other runs push this one's data out of the workers.
            list(workers.map(negate, Counted(), range(4)))
        Counted.sent = 0
        assert list(run(negate, range(9))) == [-i for i in range(9)]
        assert Counted.sent >= 1


def after_tasks(monkeypatch, number, action):
    """Do something once, in the middle of an exact search."""
    add, calls = sums.ModelSums.__add__, []

    def counting(self, other):
        calls.append(None)
        if len(calls) == number:
            action()
        return add(self, other)

    monkeypatch.setattr(sums.ModelSums, "__add__", counting)
    return calls


def test_killing_a_worker_changes_nothing(client, monkeypatch):
    truth = bs.select(gaussian(24), "y", threads=1)
    victim = next(iter(client.cluster.workers.values())).pid
    calls = after_tasks(monkeypatch, 4, lambda: os.kill(victim, signal.SIGKILL))
    assert_identical(bs.select(gaussian(24), "y", executor=client.get_executor()), truth)
    assert len(calls) > 8
    assert victim not in client.run(os.getpid).values()


def test_the_data_outlive_every_worker(client):
    client.wait_for_workers(2)
    with Workers(executor=client.get_executor()).sharing(Counted()) as run:
        assert list(run(negate, [1, 2])) == [-1, -2]
        for pid in client.run(os.getpid).values():
            os.kill(pid, signal.SIGKILL)
        assert list(run(negate, [3, 4])) == [-3, -4]


def test_an_error_in_a_worker_reaches_the_caller(client, processes):
    for executor in processes, client.get_executor():
        with pytest.raises(bs.BayesiftError, match="one value for each draw"):
            bs.infer(len, {"a": norm()}, n_draws=2_000, executor=executor)
    with pytest.raises(bs.BayesiftError, match="top level of a module"):
        bs.infer(lambda draws: -(draws["a"] ** 2), {"a": norm()}, executor=processes)


def test_bad_options(client):
    with pytest.raises(bs.BayesiftError, match="get_executor"):
        Workers(executor=client)
    with pytest.raises(bs.BayesiftError, match="threads"):
        Workers(threads=0)


def test_an_interrupt_drops_the_queued_tasks():
    started, go = [], threading.Event()

    def task(data, item):
        started.append(item)
        return item == 0 or go.wait()

    def interrupted(pool):
        with Workers(executor=pool).sharing(None) as run:
            results = run(task, range(100))
            next(results)
            raise KeyboardInterrupt

    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyboardInterrupt):
            interrupted(pool)
        go.set()
    assert started in ([0], [0, 1])


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_blas_limits_hold_until_the_last_one_ends(request):
    request.addfinalizer(threadpool_limits(2, "blas").restore_original_limits)
    first, second = single_threaded_blas(), single_threaded_blas()
    before = blas_threads()
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        with single_threaded_blas():
            assert blas_threads() == {1}
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == before


@pytest.mark.parametrize("show", [True, False, None])
def test_the_bar_shows_the_time_left(show, monkeypatch):
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("rich.console.monotonic", lambda: clock.now)
    clock = SimpleNamespace(now=0)
    with progress.progress_bar(show) as report:
        for clock.now in 0, 5, 10:
            report(0.1 + clock.now / 100, "Summing")
    shown = screen.getvalue()
    assert ("Summing" in shown and "0:01:20" in shown) if show else not shown
