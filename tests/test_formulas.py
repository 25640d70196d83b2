import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import by_r_label, random_table, reference
from numpy.testing import assert_allclose
from scipy import sparse

import bayesift as bs
from bayesift.io import limits

R_FITS = reference("formulas")["fits"]


@pytest.fixture
def table():
    return random_table(0).assign(size=np.linspace(1, 9, 60) ** 1.5)


def means(*data, **options):
    return bs.regress(*data, **options).summary()["mean"]


def least_squares(y, *columns):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *columns]), y)[0]


@pytest.mark.parametrize("formula", R_FITS)
def test_coefficients_and_predictions_are_those_of_r(birthwt, formula):
    fit, expected = bs.regress(formula, birthwt), R_FITS[formula]
    coefficients = by_r_label(fit.summary()["mean"])
    assert coefficients == pytest.approx(by_r_label(expected["coefficients"]), rel=1e-8)
    new = birthwt.iloc[[0, 59, 149]].assign(age=[10, 25, 50], lwt=[70, 130, 260])
    assert_allclose(fit.predict(new), expected["predictions"], 1e-8)
    assert_allclose(fit.predict(new[:1]), expected["predictions"][:1], 1e-8)


@pytest.mark.parametrize(
    "name",
    ["body mass", "Pop.Density", "é", "m²", "2nd", "C", "w (kg)", "x%", "class", "log", "it's"],
)
def test_odd_names_work_and_print_as_typed(table, name):
    odd = table.rename(columns={"size": name})
    fit = bs.regress(f"y ~ {name} + log({name}) + C(f0):`{name}`", odd)
    assert fit.terms == [name, f"log({name})", f"C(f0):{name}"]
    assert f"log({name})" in str(fit)
    assert_allclose(fit.summary()["mean"], means("y ~ size + log(size) + f0:size", table))


@pytest.mark.parametrize("name", ["1", "x0-x1", "a~b", "a, b", "."])
def test_names_with_another_meaning_take_backticks(table, name):
    odd = table.rename(columns={"size": name})
    assert_allclose(means(f"y ~ `{name}`", odd), least_squares(table.y, table["size"]))
    assert name in bs.regress("y ~ .", odd).terms


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("y ~ .^2", ["x0", "x1", "f0", "x0:x1", "x0:f0", "x1:f0"]),
        ("y ~ .^3 - x0:x1", ["x0", "x1", "f0", "x0:f0", "x1:f0", "x0:x1:f0"]),
        ("y ~ . - f0 + I(x0 ^ 2) + I(x0^2)", ["x0", "x1", "I(x0 ^ 2)"]),
        ("y ~\n  x0 +\n  I(x1 *\n x0)\n", ["x0", "I(x1 * x0)"]),
        ("y ~ x1:x0 + x0:x1", ["x1:x0"]),
        ("y ~ 1", []),
    ],
)
def test_terms(table, formula, terms):
    assert bs.regress(formula, table[["x0", "x1", "f0", "y"]]).terms == terms


def test_cbind_is_successes_and_failures():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=40), "n": rng.integers(1, 9, 40)})
    table["s"] = rng.binomial(table.n, 1 / (1 + np.exp(-table.x)))
    expected = bs.regress("s ~ x", table, trials="n")
    failures = table.assign(f=table.n - table.s).drop(columns="n")
    for fit in bs.regress("cbind(s, n - s) ~ .", table), bs.regress("cbind(s, f) ~ .", failures):
        assert (fit.outcome, fit.family.name) == ("s", "binomial")
        pd.testing.assert_frame_equal(fit.summary(), expected.summary())
    assert_allclose(fit.predict(failures), expected.predict(table))
    assert_allclose(fit.predict(table[["x"]], trials=1) * table.n, expected.predict(table))
    with pytest.raises(bs.BayesiftError, match="set trials to 1"):
        fit.predict(table[["x"]])


def test_the_callers_functions_and_constants(table):
    def hinge(x, at):
        return (x - at).clip(lower=0)

    knots = [4.0, 9.0]
    fit = bs.regress("y ~ hinge(x0, at=3) + ns(size, knots=knots)", table)
    knots[0] = 5.0
    spelled = bs.regress("y ~ pmax(x0 - 3, 0) + ns(size, knots=c(4, 9))", table)
    assert_allclose(fit.predict(table), spelled.predict(table))


def test_a_vector_of_the_caller_is_no_column(table):
    outside = table.x1.to_numpy()  # noqa: F841
    with pytest.raises(bs.BayesiftError, match="outside is not a column"):
        bs.regress("y ~ I(x0 * outside)", table)


def test_dates_and_booleans(table):
    days = np.random.default_rng(1).integers(18_000, 19_000, 60)
    table = table.assign(day=pd.to_datetime(days, unit="D"), flag=table.x0 > 3)
    fit = bs.regress("y ~ day + flag + I(day >= '2020-09-13')", table)
    assert_allclose(fit.summary()["mean"], least_squares(table.y, days, table.flag, days >= 18_518))
    assert any("days since 1970" in note for note in fit.notes)


def test_integer_column_names(table):
    frame = pd.DataFrame(table[["x0", "x1", "w", "y"]].to_numpy())
    fit = bs.regress(frame, 3, weights=2)
    assert_allclose(fit.summary(), bs.regress("y ~ x0 + x1", table, weights="w").summary())
    assert_allclose(fit.predict(frame.iloc[4]), fit.predict(frame)[4])


@pytest.mark.parametrize(
    "form",
    [list, tuple, pd.Series, pl.Series, pa.array, pd.DataFrame, pl.DataFrame, lambda y: y[:, None]],
)
def test_forms_of_y(table, form):
    X, y = table[["x0", "x1"]].to_numpy(), table.y.to_numpy()
    assert_allclose(means(X, form(y)), least_squares(y, X))


def test_masked_values_are_missing(table):
    X, y = table[["x0", "x1"]].to_numpy(), table.y.to_numpy()
    low = y < np.quantile(y, 0.8)
    assert_allclose(means(X, np.ma.array(y, mask=~low)), least_squares(y[low], X[low]))


@pytest.mark.parametrize(
    "form", [pl.from_pandas, pa.Table.from_pandas, lambda t: t.to_dict("list")]
)
def test_forms_of_the_table(table, form):
    formula = "y ~ x0 * f0 + log(size)"
    pd.testing.assert_series_equal(means(formula, form(table)), means(formula, table))


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array, np.asarray])
def test_matrices_with_and_without_a_formula(table, form):
    X = table[["x0", "x1", "y"]].to_numpy() * (np.arange(180).reshape(60, 3) % 7 > 0)
    a, b, y = X.T
    assert_allclose(means(form(X[:, :2]), y), least_squares(y, a, b))
    assert_allclose(means("x2 ~ x0 * I(x1^2)", form(X)), least_squares(y, a, b**2, a * b**2))


def test_the_event_is_the_last_label_unless_the_formula_orders_them(table):
    table["y"] = np.where(table.y > table.y.median(), "Yes", "no")
    assert bs.regress("y ~ x0", table).event == "Yes"
    assert bs.regress("relevel(y, 'Yes') ~ x0", table).event == "no"


def test_an_offset_may_be_computed(table):
    expected = least_squares(table.y - np.log(table["size"]), table.x0)
    assert_allclose(means(table[["x0", "size", "y"]], "y", offset="log(size)"), expected)


def test_dropping_leaves_complete_rows_and_a_note(table):
    table.loc[[1, 2], "x0"], table.loc[[2, 3, 4], "f0"], table.loc[9, "x3"] = np.nan, None, np.nan
    fit = bs.regress("y ~ x0 + f0", table, incomplete="drop")
    assert_allclose(fit.summary(), bs.regress("y ~ x0 + f0", table.drop([1, 2, 3, 4])).summary())
    assert fit.notes == ["Left out 4 of 60 rows for missing values in 'f0' (3), 'x0' (2)."]
    table.loc[:30, "x1"] = np.nan
    with pytest.raises(bs.BayesiftError, match=r"more than half.*'x1' \(31\)"):
        bs.select("y ~ .", table, incomplete="drop")


def test_identifiers_are_left_out_and_counters_noted(table):
    table = table.assign(name=[f"case {i} b" for i in range(60)], row=range(60))
    fit = bs.regress("y ~ .", table)
    assert "name" not in fit.terms
    assert "row" in fit.terms
    identifier, counter = fit.notes
    assert ("identifier" in identifier, "'name'" in identifier) == (True, True)
    assert ("row counter" in counter, "'row'" in counter) == (True, True)


def test_a_small_coefficient_keeps_its_digits():
    x = np.linspace(0, 1e6, 50)
    fit = bs.regress(x, 3e-5 * x + 0.05 * np.cos(x))
    assert "3.00" in str(fit)
    assert "e-05" in str(fit)


def test_the_callers_table_is_not_changed(table):
    def careless(x):
        x[:] = x + 1
        return x

    table = table.assign(f0=table.f0.str.upper() + " ", gap=table.x3.where(table.index > 2))
    before = table.copy()
    bs.select("y ~ careless(x0) + scale(x1) + f0 + gap", table, weights="w").predict_interval(table)
    pd.testing.assert_frame_equal(table, before)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ sise", "Did you mean 'size'"),
        ("y ~ log(sise)", "Did you mean 'size'"),
        ("y ~ I(x0 * sise)", "Did you mean 'size'"),
        ("y ~ lg(size)", "Did you mean 'log'"),
        ("y ~ relevel(f0, 'A')", "Did you mean 'a'"),
        ("y ~ C(f0, Treatment('z'))", "no level 'z'"),
        ("y ~ C(f0, contr.helmert)", "no coding 'contr.helmert'"),
        ("y ~ factor(f0, levels=c('a', 'b'))", "lack 'c'"),
        ("y ~ log(f0)", "needs numbers"),
        ("y ~ log(x0 - 1000)", "must be finite"),
        ("y ~ x0^2", r"write I\(x0\^2\)"),
        ("y ~ 2 * x0", "no term"),
        ("y ~ x0 + (x0 | f0)", "random effects"),
        ("y > 0 ~ x0", r"inside I\(\)"),
        ("y + x1 ~ x0", "one outcome"),
        ("y ~ x0 + y", "both sides"),
        ("y ~ ", "outcome ~ terms"),
        ("y ~ log(size", "lacks a"),
        ("y ~ x0:offset(x1)", "offset cannot"),
        ("cbind(y) ~ x0", "two columns"),
        ("y ~ poly(x0, 1e9)", "whole number"),
        ("y ~ 1 / x0", r"inside I\(\)"),
        ("y ~ I(0 < x0 < 1)", "do not chain"),
        ("y ~ log(size, base=2, base=3)", "twice"),
        ("y ~ x0 ~ x1", "outcome ~ terms"),
        ("y ~ x0 +", "the end cannot follow"),
        ("y ~ I(x0[1])", "only arithmetic"),
    ],
)
def test_bad_formulas_name_the_cause(table, formula, message):
    with pytest.raises(bs.BayesiftError, match=message):
        bs.select(formula, table)


@pytest.mark.parametrize(
    ("option", "meant"),
    [
        ({"always": "sise"}, "size"),
        ({"drop": "sise"}, "size"),
        ({"weights": "sise"}, "size"),
        ({"groups": {"g": ["sise"]}}, "size"),
        ({"prior": "zelner-siow"}, "zellner-siow"),
        ({"model_prior": "unifrom"}, "uniform"),
        ({"family": "poison"}, "poisson"),
        ({"method": "exakt"}, "exact"),
    ],
)
def test_did_you_mean(table, option, meant):
    with pytest.raises(bs.BayesiftError, match=f"Did you mean '{meant}'"):
        bs.select("y ~ .", table, **option)


@pytest.mark.parametrize("terms", [".^2", ".^400", "*".join(f"x{i}" for i in range(40))])
def test_an_absurd_formula_is_refused(terms):
    with pytest.raises(bs.BayesiftError, match="more than 50,000 interactions"):
        bs.select(f"x499 ~ {terms}", np.zeros((5, 500)))


def test_too_many_columns_are_refused(monkeypatch):
    codes = np.random.default_rng(0).integers(0, 200, (2000, 4))
    with pytest.raises(bs.BayesiftError, match="interactions would have 8,000,000 columns"):
        bs.select("x3 ~ factor(x0):factor(x1):factor(x2)", codes)
    monkeypatch.setattr(limits, "memory", lambda: 1e8)
    with pytest.raises(bs.BayesiftError, match="40,000 columns of the terms would take"):
        bs.select("x3 ~ factor(x0):factor(x1)", codes)


def test_screen_does_not_copy_a_wide_array():
    rng = np.random.default_rng(0)
    X, y = rng.random((2000, 4000)), rng.random(2000)
    bs.screen(X[:, :10], y)
    tracemalloc.start()
    try:
        r2 = bs.screen(X, y)["r2"]
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 2
    finally:
        tracemalloc.stop()
    assert r2["x3999"] == pytest.approx(np.corrcoef(X[:, -1], y)[0, 1] ** 2)


@pytest.mark.parametrize("options", [{}, {"errors": "robust"}, {"family": "binomial"}])
def test_a_large_design_of_dummies_is_sparse_and_gives_the_same_fit(options, monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": rng.integers(40, size=900), "x": rng.normal(size=900)})
    table["y"] = 1 * (rng.logistic(size=900) < table["x"] + table["g"] % 2)
    table.loc[:20, "x"] = np.nan
    options = {"family": "gaussian", "prior": "unit"} | options
    usual = bs.select("y ~ factor(g) + x", table, **options)
    monkeypatch.setattr("bayesift.design.encoding._MOST_DENSE", 0)
    lean = bs.select("y ~ factor(g) + x", table, **options)
    assert lean._record.data.rows.X.size < usual._record.data.rows.X.size / 10
    np.testing.assert_allclose(lean.summary(), usual.summary(), atol=1e-6)
    np.testing.assert_allclose(lean.predict(table[:30]), usual.predict(table[:30]), atol=1e-6)
