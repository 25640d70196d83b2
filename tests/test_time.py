"""AR(1) errors: against nlme and dense algebra, and by how often they mislead."""

import re

import numpy as np
import pandas as pd
import pytest
from conftest import reference
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.signal import lfilter

import bayesift as bs
from bayesift.sklearn import BMARegressor

R = reference("dependence")
TABLE = pd.DataFrame(R["table"])
CALLS = {
    "gaps": ("flow", {"time": "day"}),
    "negative": ("swing", {"time": "day"}),
    "uneven": ("flow", {"time": "hour"}),
    "panel": ("flow", {"time": "t", "cluster": "g"}),
    "weighted": ("flow", {"time": "day", "weights": "w"}),
}


def noted(fit):
    """The correlation, and the step that it spans."""
    found = re.search(r"correlation is (\S+) .* rows (\S+) ", fit.notes[0])
    return float(found[1]), float(found[2])


def series(seed, n, columns, correlation):
    both = lfilter(
        [1], [1, -correlation], np.random.default_rng(seed).normal(size=(columns + 1, n))
    )
    return both[1:].T, both[0] + 0.6 * both[1]


@pytest.mark.parametrize("name", CALLS)
def test_the_fit_is_that_of_gls(name):
    (y, options), theirs = CALLS[name], R["serial"][name]
    fit = bs.regress(f"{y} ~ a + b", TABLE, errors="normal", **options)
    (correlation, step), ours = noted(fit), fit.summary()
    assert correlation == pytest.approx(theirs["correlation"][0] ** step, abs=0.004)
    assert_allclose((ours["mean"] - theirs["mean"]) / theirs["sd"], 0, 0, 0.02)
    assert_allclose(ours["sd"], theirs["sd"], 0.02)
    assert fit.sigma2.mean() ** 0.5 == pytest.approx(theirs["sigma"][0], 0.01)
    assert fit.errors == "normal"


def test_the_evidence_is_that_of_the_dense_covariance():
    table = TABLE[:60]
    options = {"time": "day", "weights": "w", "errors": "normal"}
    fit = bs.regress("flow ~ a", table, prior=bs.GPrior(50), **options)
    day, sd = table.day.to_numpy(), table.w.to_numpy() ** -0.5
    root = np.linalg.cholesky(noted(fit)[0] ** np.abs(day - day[:, None]) * np.outer(sd, sd))
    one, x, y = np.linalg.solve(root, np.c_[np.ones(60), table.a, table.flow]).T
    x, y = (v - one * (one @ v) / (one @ one) for v in (x, y))
    left = 1 - (x @ y) ** 2 / (x @ x) / (y @ y)
    assert fit.log_bayes_factor == pytest.approx(29 * np.log(51) - 29.5 * np.log1p(50 * left), 1e-3)
    base = np.log(np.arange(0.5, 29)).sum() + np.log(np.pi) / 2 - 29.5 * np.log(np.pi * y @ y)
    base -= np.log(one @ one) / 2 + np.log(np.diag(root)).sum()
    assert fit.log_marginal_likelihood - fit.log_bayes_factor == pytest.approx(base, abs=0.02)


@pytest.mark.parametrize("correlation", [0.8, 1])
def test_noise_stays_out_and_the_effect_is_found(correlation):
    tables = [series(seed, 100, 4, correlation) for seed in range(15)]
    for function in bs.select, bs.screen:
        found = np.array([function(X, y, time=np.arange(100)).inclusion for X, y in tables])
        assert (found[:, 1:] > 0.75).mean() < 0.05
        assert (found[:, 0] > 0.5).all()


@pytest.mark.parametrize("store", [np.asarray, sparse.csc_matrix])
def test_a_wide_table_of_random_walks(store):
    X, y = series(0, 120, 600, 1)
    assert bs.select(store(X), y, time=np.arange(120), max_size=1).selected() == ["x0"]


def test_drift_does_not_pass_for_a_factor_of_periods():
    X, y = series(0, 240, 1, 0.9)
    table = pd.DataFrame({"x": X[:, 0], "y": y, "t": range(240)})
    table["period"] = pd.Categorical(table.t // 20)
    assert bs.select("y ~ .", table, time="t").selected() == ["x"]


def test_wild_outcomes_hide_neither_the_correlation_nor_the_effect():
    X, y = series(0, 200, 4, 0.9)
    y[[50, 120]] = -999, 40
    fit = bs.select(X, y, time=np.arange(200))
    assert (fit.errors, fit.selected()) == ("student-t", ["x0"])
    assert noted(fit)[0] == pytest.approx(0.9, abs=0.06)
    assert fit.notes[-1].endswith("2 rows whose 'y' is far out: '50' and '120'.")


@pytest.mark.parametrize("function", [bs.select, bs.regress])
def test_a_drifting_series_keeps_its_level_when_rows_are_discounted(function):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(150, 1)), np.cumsum(1 + 0.1 * rng.standard_t(2, 150))
    fit = function(X, y, time=np.arange(150), errors="student-t")
    assert fit.predict(X).mean() == pytest.approx(y.mean(), rel=0.05)


def growing():
    """Its steps grow too, as those of prices do."""
    rng, t = np.random.default_rng(0), np.arange(200)
    steps = (0.1 + t / 50) * (1 + 0.3 * rng.standard_t(3, 200))
    return pd.DataFrame({"y": 70 + np.cumsum(steps), "t": t, "x": rng.normal(size=200)})


@pytest.mark.parametrize("errors", [None, "robust", "student-t"])
@pytest.mark.parametrize("formula", ["y ~ t + x", "y ~ x"])
def test_a_first_row_is_not_far_out_for_its_level(formula, errors):
    table = growing()
    fit, textbook = (bs.regress(formula, table, time="t", errors=e) for e in (errors, "normal"))
    assert_allclose(*(f.predict_interval(table)["sd"] for f in (fit, textbook)), 0.3)
    assert np.ptp(fit.predict(table) - textbook.predict(table)) < 0.15 * np.ptp(table.y)


@pytest.mark.parametrize(("row", "value"), [(0, -999), (0, 200), (1, 1e5)])
def test_a_wild_start_is_caught(row, value):
    table = growing()
    truth = bs.regress("y ~ t + x", table.drop(row), time="t").summary()["mean"]["t"]
    table.loc[row, "y"] = value
    fit = bs.regress("y ~ t + x", table, time="t")
    assert fit.summary()["mean"]["t"] == pytest.approx(truth, rel=0.1)
    assert re.search(f"far out: '{row}'", fit.notes[-1])


def test_prediction_intervals_hold_long_after_the_series():
    inside = []
    for seed in range(10):
        X, y = series(seed, 600, 2, 0.8)
        ends = bs.regress(X[:200], y[:200], time=np.arange(200)).predict_interval(X[200:], 0.9)
        inside.append(((ends["lower"] <= y[200:]) & (y[200:] <= ends["upper"])).mean())
    assert 0.86 < np.mean(inside) < 0.94


@pytest.mark.parametrize("name", ["gaps", "panel"])
def test_the_order_of_the_rows_and_the_unit_of_time_change_nothing(name):
    y, options = CALLS[name]
    shuffled, time = TABLE.sample(frac=1, random_state=0), options["time"]
    shuffled[time] = pd.Timestamp("2020-01-06") + pd.to_timedelta(7 * shuffled[time], "D")
    fit, dated = (bs.select(f"{y} ~ a + b", table, **options) for table in (TABLE, shuffled))
    assert_allclose(dated.summary(), fit.summary(), 1e-7, 1e-9)
    assert "7 days apart" in dated.notes[0]


def test_the_call_stored_fits_comparisons_and_estimators(tmp_path):
    table = TABLE[["flow", "a", "b", "day"]]
    fit = bs.select("flow ~ .", table, time="day")
    assert list(fit.inclusion.index) == ["a", "b"]
    assert_allclose(eval(fit._record.call, {"bs": bs, "table": table}).summary(), fit.summary())
    fit.save(tmp_path / "fit")
    stored, X = bs.load(tmp_path / "fit"), table[["a", "b"]]
    assert_allclose(stored.predict_interval(X), fit.predict_interval(X))
    assert_allclose(BMARegressor().fit(X, table.flow, time=table.day).predict(X), fit.predict(X))
    assert len(bs.compare({"a": fit.model("a"), "b": stored.model("b")})) == 2
    other = bs.select("flow ~ a + b", table, errors="normal")
    with pytest.raises(bs.BayesiftError, match="their errors"):
        bs.compare({"a": fit.model("a"), "b": other.model("a")})


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ("sick", {"time": "day"}, "binomial family cannot take time="),
        ("flow", {"time": "t"}, "same time.*cluster="),
        ("flow", {"time": "t", "cluster": TABLE.g // 2}, "same time and cluster"),
        ("flow", {"time": "t", "cluster": "day"}, "two rows or more"),
        ("flow", {"time": "factor(g)"}, "numbers or dates"),
        ("flow", {"time": "day", "weights": "w", "weight_type": "sampling"}, "sampling weights"),
        ("flow", {"time": "day", "prior": bs.Normal(noise_sd=1)}, "time="),
    ],
)
def test_what_cannot_be_served_is_refused(y, options, message):
    with pytest.raises(bs.BayesiftError, match=message):
        bs.regress(f"{y} ~ a", TABLE, **options)
