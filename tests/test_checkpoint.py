import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import DATA, random_table
from scipy.sparse import csc_array

import bayesift as bs
from bayesift import files
from bayesift.search.enumeration import checkpoint, sums

# The run is killed from within, once it has merged so many results, so that no clock is involved.
DOOMED = """
import os, signal, sys
import pandas as pd
import bayesift as bs
from bayesift.search.enumeration import checkpoint

offer, offers = checkpoint.Checkpoint.offer, []

def offer_and_die(self, state):
    offers.append(state)
    checkpoint._INTERVAL = 0 if len(offers) == int(sys.argv[2]) - 1 else 1e9
    offer(self, state)
    if len(offers) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)

checkpoint.Checkpoint.offer = offer_and_die
bs.select(pd.read_pickle("table"), "y", prior=sys.argv[1], checkpoint="run", threads=2)
"""


def table_of(numbers, binary=False):
    table = random_table(0, n=120, numbers=numbers, strength=0.15).drop(columns="w")
    return table.assign(y=table["y"] > table["y"].median()) if binary else table


@pytest.fixture
def offers(monkeypatch):
    """One entry for each task that a run with a checkpoint has done."""
    offer, made = checkpoint.Checkpoint.offer, []

    def counting(self, state):
        made.append(state.done)
        offer(self, state)

    monkeypatch.setattr(checkpoint.Checkpoint, "offer", counting)
    return made


def assert_identical(fit, truth):
    assert fit.term_summary().equals(truth.term_summary())
    assert fit.top_models(20).equals(truth.top_models(20))
    assert fit.draws(50).equals(truth.draws(50))
    assert fit.notes == truth.notes


@pytest.mark.parametrize(
    ("prior", "numbers", "binary"),
    [
        ("zellner-siow", 24, False),
        ("normal", 11, False),
        ("eb-global", 14, False),
        ("zellner-siow", 10, True),
    ],
)
def test_a_killed_run_resumes_to_the_same_answer(prior, numbers, binary, tmp_path, offers):
    table = table_of(numbers, binary)
    table.to_pickle(tmp_path / "table")
    truth = bs.select(table, "y", prior=prior, threads=1)
    assert_identical(bs.select(table, "y", prior=prior, checkpoint=tmp_path / "whole"), truth)
    tasks = len(offers)
    fatal = 2 * tasks // 3
    run = subprocess.run([sys.executable, "-c", DOOMED, prior, str(fatal)], cwd=tmp_path)
    assert run.returncode == -signal.SIGKILL

    offers.clear()
    assert_identical(bs.select(table, "y", prior=prior, checkpoint=tmp_path / "run"), truth)
    assert len(offers) == tasks - (fatal - 1) < tasks
    offers.clear()
    assert_identical(bs.select(table, "y", prior=prior, checkpoint=tmp_path / "run"), truth)
    assert not offers


def nudged(table, column):
    table = table.copy()
    table.loc[5, column] = np.nextafter(table.loc[5, column], 99)
    return table


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t: (nudged(t, "x1"), {}), "other data"),
        (lambda t: (nudged(t, "y"), {}), "other data"),
        (lambda t: (t[1:], {}), "other data"),
        (lambda t: (t, {"weights": np.linspace(1, 2, len(t))}), "other data"),
        (lambda t: (t, {"offset": np.linspace(1, 2, len(t))}), "other data"),
        (lambda t: (t, {"prior": bs.ZellnerSiow(scale=2)}), "other options"),
        (lambda t: (t, {"model_prior": "uniform"}), "other options"),
        (lambda t: (t, {"max_size": 2}), "other options"),
        (lambda t: (t, {"always": "x0"}), "other options"),
        (lambda t: (t, {"groups": {"g": ["x0", "x1"]}}), "other options"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused(change, words, tmp_path):
    table, path = table_of(4), tmp_path / "run"
    bs.select(table, "y", checkpoint=path)
    before = path.read_bytes()
    table, options = change(table)
    with pytest.raises(bs.BayesiftError, match=words):
        bs.select(table, "y", checkpoint=path, **options)
    assert path.read_bytes() == before


@pytest.mark.parametrize("kind", ["moments", "sparse"])
def test_other_kinds_of_data_are_told_apart(kind, tmp_path):
    def fit(table):
        if kind == "moments":
            return bs.select(bs.Moments.from_table(table, "y"), checkpoint=tmp_path / "run")
        return bs.select(csc_array(table.iloc[:, :4]), table["y"], checkpoint=tmp_path / "run")

    table = table_of(4)
    assert_identical(fit(table), fit(table))
    with pytest.raises(bs.BayesiftError, match="other data"):
        fit(table.assign(x0=table["x0"] + 1))


def test_a_sum_that_was_cut_into_other_jobs_is_refused(tmp_path):
    data = bs.select(table_of(4), "y")._record.data
    first = checkpoint.Checkpoint(tmp_path / "run", data, None)
    first.resume([0, 1])
    first.finish(sums.CheckpointState(3))
    assert checkpoint.Checkpoint(tmp_path / "run", data, None).resume([0, 1]).done == 3
    with pytest.raises(bs.BayesiftError, match="ordered the terms differently"):
        checkpoint.Checkpoint(tmp_path / "run", data, None).resume([1, 0])


def test_a_checkpoint_of_the_first_release_is_refused(cement, tmp_path):
    old, path = (DATA / "stored" / "format-1.checkpoint").read_bytes(), tmp_path / "run"
    path.write_bytes(old)
    with pytest.raises(bs.BayesiftError, match="a run with another version of bayesift"):
        bs.select("y ~ .", cement, checkpoint=path)
    assert path.read_bytes() == old


def test_a_file_that_is_no_checkpoint_is_left_alone(tmp_path):
    table = table_of(4)
    bs.select(table, "y", checkpoint=tmp_path / "run").save(tmp_path / "fit")
    (tmp_path / "cut").write_bytes((tmp_path / "run").read_bytes()[:-40])
    table.to_csv(tmp_path / "table")
    (tmp_path / "empty").touch()
    for path in (tmp_path / name for name in ("fit", "cut", "table", "empty")):
        before = path.read_bytes()
        with pytest.raises(bs.BayesiftError, match=r"not a (bayesift )?checkpoint"):
            bs.select(table, "y", checkpoint=path)
        assert path.read_bytes() == before


def test_a_useless_path_fails_before_any_work(tmp_path, offers):
    for path, words in (tmp_path / "no" / "run", "Cannot write"), (tmp_path, "Cannot"), (1, "path"):
        with pytest.raises(bs.BayesiftError, match=words):
            bs.select(table_of(4), "y", checkpoint=path)
    assert not offers


@pytest.mark.parametrize(("numbers", "method"), [(4, "mcmc"), (50, "auto")])
def test_sampling_is_refused(numbers, method, tmp_path):
    with pytest.raises(bs.BayesiftError, match="method='exact'"):
        bs.select(table_of(numbers), "y", method=method, checkpoint=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_the_search_outlasts_a_failed_rename(tmp_path, monkeypatch):
    replace, failures = Path.replace, [PermissionError(13, "Access is denied")]

    def flaky(self, target):
        if failures:
            raise failures.pop()
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", flaky)
    table = table_of(4)
    with pytest.warns(bs.BayesiftWarning, match="Access is denied. The search goes on"):
        fit = bs.select(table, "y", checkpoint=tmp_path / "run")
    assert_identical(fit, bs.select(table, "y"))
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_the_next_save_removes_what_a_killed_one_left(tmp_path):
    killed = files.replacing(tmp_path / "run")
    (scratch := killed.__enter__()).touch()
    bs.select(table_of(4), "y", checkpoint=tmp_path / "run")
    assert scratch.exists()  # Its writer may be alive.
    os.utime(scratch, (0, 0))
    bs.select(table_of(4), "y").save(tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
