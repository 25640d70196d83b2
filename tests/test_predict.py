import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import random_table
from numpy.testing import assert_allclose
from scipy import sparse, stats

import bayesift as bs

TABLE = random_table(3).assign(k=np.arange(60) % 3 + 1)
ROW = {"x0": 1.0, "x1": 2.0, "f0": "b", "k": 2}


@pytest.fixture(scope="module")
def fit():
    return bs.select("y ~ x0 + poly(x1, 2) + f0 + factor(k)", TABLE, threads=1)


@pytest.mark.parametrize(
    "form",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda rows: rows.to_dict("list"),
        lambda rows: rows.to_dict("records"),
        lambda rows: rows.rename(columns=str.upper),
        lambda rows: rows.astype({"f0": pd.CategoricalDtype(list("zcba")), "k": float}),
    ],
)
def test_forms_of_new_rows(fit, form):
    assert_allclose(fit.predict(form(TABLE[:2])), fit.predict(TABLE)[:2])


def test_one_row_and_a_file(fit, tmp_path):
    expected = fit.predict(TABLE)
    assert fit.predict(TABLE.iloc[7]).to_dict() == {7: pytest.approx(expected[7])}
    assert_allclose(fit.predict(TABLE.iloc[7].to_dict()), expected[7])
    TABLE.to_csv(tmp_path / "new.csv", sep=";", decimal=",")
    assert_allclose(fit.predict(tmp_path / "new.csv"), expected)
    assert fit.predict_interval(TABLE[:0]).shape == (0, 4)


def test_a_missing_value_changes_only_its_own_row(fit):
    new = TABLE[:5].set_axis(list("vwxyy")).assign(y=np.nan)
    expected = fit.predict_interval(new)
    new.loc["w", "x1"], new.loc["x", "f0"] = np.nan, None
    found = fit.predict_interval(new)
    pd.testing.assert_frame_equal(found.drop(["w", "x"]), expected.drop(["w", "x"]))
    assert np.isfinite(found).all(axis=None)
    assert fit.predict(ROW | {"x0": None}).notna().all()


@pytest.mark.parametrize(
    ("change", "message"), [({"f0": "z"}, "'f0' holds 'z'"), ({"k": 7}, r"'factor\(k\)' holds '7'")]
)
def test_an_unseen_level_is_named(fit, change, message):
    with pytest.warns(bs.BayesiftWarning, match=message):
        assert fit.predict(ROW | change).notna().all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"f0": 1}, "'f0' holds numbers"),
        ({"x0": "tall"}, "'x0' held numbers in the fit, but now holds text"),
        ({"x1": -np.inf}, "'x1' is -inf"),
    ],
)
def test_bad_rows_name_the_cause(fit, change, message):
    with pytest.raises(bs.BayesiftError, match=message):
        fit.predict(ROW | change)


def test_a_missing_column_is_named(fit):
    with pytest.raises(bs.BayesiftError, match="lack 'x1' and 'f0'"):
        fit.predict({"x0": 1, "k": 2})


def test_codes_of_a_factor_may_arrive_as_numbers():
    coded = TABLE.astype({"k": "category"})
    fit = bs.regress("y ~ k", coded)
    assert_allclose(fit.predict(TABLE), TABLE.groupby("k").y.transform("mean"))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, np.ndarray.tolist])
def test_arrays_go_by_position(form):
    columns = TABLE[["x2", "x0", "x1"]]
    X, named = columns.to_numpy(), bs.regress(columns, TABLE.y)
    assert_allclose(named.predict(form(X)), named.predict(TABLE))
    fewer = bs.regress(X, TABLE.y, drop="x0")
    assert_allclose(fewer.predict(form(X)), bs.regress("y ~ x0 + x1", TABLE).predict(TABLE))
    with pytest.raises(bs.BayesiftError, match="array of 2 columns"):
        named.predict(form(X[:, :2]))


def test_weights_reach_standard_errors_and_intervals():
    X, y, w = np.column_stack([np.ones(60), TABLE.x0]), TABLE.y.to_numpy(), TABLE.w.to_numpy()
    inverse = np.linalg.inv(X.T * w @ X)
    beta = inverse @ (X.T * w) @ y
    noise, t = w @ (y - X @ beta) ** 2 / 58, stats.t.ppf(0.975, 58)
    leverage = np.einsum("ij,jk,ik->i", X, inverse, X)
    fit = bs.regress("y ~ x0", TABLE, weights="w")
    assert_allclose(fit.summary()["upper"], beta + t * np.sqrt(noise * np.diag(inverse)), 1e-6)
    for new, weights, own in (TABLE, None, w), (TABLE[["x0"]], None, 1), (TABLE, 4, 4):
        upper = fit.predict_interval(new, weights=weights)["upper"]
        assert_allclose(upper, X @ beta + t * np.sqrt(noise * (leverage + 1 / own)), 1e-6)


def test_offsets_of_new_rows():
    plain = bs.regress("I(y - w - x1) ~ x0", TABLE).predict(TABLE)
    by_name = bs.regress("y ~ x0 + offset(x1)", TABLE, offset="w")
    assert_allclose(by_name.predict(TABLE), plain + TABLE.w + TABLE.x1)
    assert_allclose(by_name.predict(TABLE[["x0"]], offset=0), plain)
    by_array = bs.regress("y ~ x0 + offset(x1)", TABLE, offset=TABLE.w.to_numpy())
    assert_allclose(by_array.predict(TABLE, offset="x2"), plain + TABLE.x2 + TABLE.x1)
    with pytest.raises(bs.BayesiftError, match="need offset="):
        by_array.predict(TABLE)


def test_log_scores_are_those_of_all_the_models_also_far_out():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 8))
    y = 1.5 * X[:, 0] + rng.standard_normal(60)
    fit = bs.select(X, y, prior=bs.GPrior(60), model_prior="uniform", threads=1)
    new, outcomes = np.tile(np.eye(8)[0] * 3, (3, 1)), np.array([4.5, 2.0, -4.0])
    models, s = fit.top_models(256), 60 / 61
    centred, shifted, logs = X - X.mean(axis=0), new[0] - X.mean(axis=0), []
    for terms in models["terms"]:
        own = [int(term[1:]) for term in terms]
        Z, x = centred[:, own], shifted[own]
        inverse = np.linalg.inv(Z.T @ Z)
        beta = s * inverse @ Z.T @ y
        variance = (60 * y.var() - y @ Z @ beta) / 59 * (1 + 1 / 60 + s * x @ inverse @ x)
        logs.append(stats.t.logpdf(outcomes, 59, y.mean() + x @ beta, np.sqrt(variance)))
    truth = np.log(models["probability"].to_numpy() @ np.exp(logs))
    assert_allclose(fit.log_score(new, outcomes), truth, rtol=5e-5)
