"""Time limits hold, and input beyond a limit on size is refused before the work."""

import sys
import time
import tracemalloc
from concurrent.futures import Executor, Future

import numpy as np
import pandas as pd
import pytest
from conftest import random_table
from scipy.stats import norm

import bayesift as bs
from bayesift import deadline
from bayesift.design import encoding
from bayesift.parallel import Workers
from bayesift.results import pieces
from bayesift.search.sampling import tempered_gibbs

TABLE = random_table(0, n=200, numbers=8, factors=(), strength=1).drop(columns="w")


class Unstaffed(Executor):
    def submit(self, *arguments, **keywords):
        return Future()


def test_threads_inherit_the_deadline():
    with deadline.until(time.monotonic() - 1):
        left = list(Workers(2).map(lambda _, item: deadline.seconds_left(), None, range(3)))
    assert left == [0, 0, 0]
    assert deadline.seconds_left() is None


@pytest.mark.parametrize("n_checks", [0, 40])
def test_abandoned_sampling_gives_what_it_has(monkeypatch, n_checks):
    checks = iter(range(n_checks))

    def check_time():
        if next(checks, None) is None:
            raise deadline.OutOfTime

    exact = bs.select(TABLE, "y").inclusion
    monkeypatch.setattr(tempered_gibbs, "check_time", check_time)
    with pytest.warns(bs.BayesiftWarning, match="reached max_time"):
        fit = bs.select(TABLE, "y", method="mcmc", tolerance=1e-6, threads=1)
    assert not fit.converged
    np.testing.assert_allclose(fit.inclusion, exact, atol=0.1)
    assert np.corrcoef(fit.predict(TABLE), TABLE["y"])[0, 1] > 0.8
    assert np.isfinite(fit.summary()["sd"]).all()


def test_an_executor_that_never_answers():
    with pytest.raises(bs.BayesiftError, match="executor did not finish"):
        bs.select(TABLE, "y", method="exact", max_time=0.05, executor=Unstaffed())


def test_dask_without_workers():
    distributed = pytest.importorskip("distributed")
    with (
        distributed.Client(n_workers=0, processes=False, dashboard_address=None) as client,
        pytest.warns(bs.BayesiftWarning, match="reached max_time"),
    ):
        fit = bs.select(TABLE, "y", method="mcmc", max_time=0.01, executor=client.get_executor())
    assert not fit.converged


@pytest.mark.parametrize(("method", "n_calls"), [("weighting", 6), ("tempering", 5), ("auto", 40)])
def test_infer_returns_its_draws_when_time_is_up(monkeypatch, method, n_calls):
    calls = []

    def log_likelihood(draws):
        calls.append(1)
        return norm.logpdf(1, draws["x"], 0.2)

    monkeypatch.setattr(time, "monotonic", lambda: len(calls))
    with pytest.warns(bs.BayesiftWarning, match="reached max_time"):
        fit = bs.infer(
            log_likelihood,
            {"x": norm()},
            method=method,
            max_time=n_calls,
            chunk_size=1000,
            threads=1,
        )
    assert (fit.converged, len(calls)) == (False, n_calls)
    assert fit.weights @ fit.particles["x"] == pytest.approx(1 / 1.04, abs=0.03)
    assert fit.log_marginal_likelihood == pytest.approx(norm.logpdf(1, 0, 1.04**0.5), abs=0.15)


def test_infer_with_no_time_for_its_first_draws():
    with pytest.raises(bs.BayesiftError, match="ran out within the first"):
        bs.infer(lambda draws: -draws["x"], {"x": norm()}, max_time=1e-9)


def test_too_many_draws():
    with pytest.raises(bs.BayesiftError, match=r"draws would take .* Ask for fewer"):
        bs.regress(TABLE, "y").draws(10**13)
    with pytest.raises(bs.BayesiftError, match=r"draws would take .* Lower n_draws"):
        bs.infer(lambda draws: -draws["x"], {"x": norm()}, n_draws=10**13)


def test_prediction_in_pieces_is_the_same_and_warns_once(monkeypatch):
    table = random_table(2, n=90)
    fit = bs.select("y ~ x0 * f0 + ns(x1, 3)", table, offset=table["x2"].to_numpy())
    new = table.assign(f0=["a", "b", "unseen"] * 30, x1=table["x1"].mask(table["x3"] > 9))[::-1]

    def predictions():
        with pytest.warns(bs.BayesiftWarning, match="'unseen'") as caught:
            results = [
                fit.predict(new, offset=1),
                fit.predict_interval(new, 0.9, None, new["w"], offset=list(new["x2"])),
                fit.log_score(new, new["y"].to_numpy(), offset=new["x2"]),
            ]
        assert len(caught) == 3
        return pd.concat(results, axis=1)

    whole = predictions()
    monkeypatch.setattr(pieces, "_CELLS", 400)
    monkeypatch.setattr(encoding, "_CELLS", 20)
    pd.testing.assert_frame_equal(predictions(), whole)


def test_a_large_factor_is_not_expanded_for_prediction(monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"g": pd.Categorical(np.arange(50_000) % 100), "y": rng.normal(size=50_000)}
    )
    fit = bs.regress("y ~ g", table[:1000], prior="zellner-siow", errors="normal")
    fit.predict(table[:9])
    monkeypatch.setattr(pieces, "_CELLS", 2**18)
    tracemalloc.start()
    fit.predict(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 50_000 * 100 / 3


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems do not enforce it")
def test_a_limit_on_the_address_space_counts(monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda _: (10**8, 10**8))
    with pytest.raises(bs.BayesiftError, match="limit is half the memory"):
        bs.regress(TABLE, "y").draws(10**6)
