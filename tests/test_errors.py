"""Gaussian errors that are not equal and normal: the checks, Student's t, and predictions."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats

import bayesift as bs
from bayesift.fitting import stream_errors

NOISES = {
    "clean": lambda rng, t: rng.normal(size=len(t)),
    "noisy group": lambda rng, t: rng.normal(size=len(t)) * (1 + 2 * t.g),
    "funnel": lambda rng, t: rng.normal(size=len(t)) * np.exp(0.8 * t.b),
    "skewed": lambda rng, t: rng.lognormal(size=len(t)) - np.exp(0.5),
    "heavy": lambda rng, t: rng.standard_t(2, len(t)),
    "wild": lambda rng, t: rng.normal(size=len(t)) - 999 * (t.index == 7),
}


def draw(kind, seed=0, n=200):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
    table["g"] = 1.0 * (rng.random(n) < 0.15)
    return table.assign(y=0.6 * table.a + NOISES[kind](rng, table))


def test_clean_tables_get_the_textbook_numbers_as_a_rule():
    alarms = 0
    for seed in range(40):
        table = draw("clean", seed, n=[20, 300][seed % 2])
        fit, textbook = (bs.regress("y ~ .", table, errors=e) for e in (None, "normal"))
        assert fit.summary().equals(textbook.summary()) == (fit.errors == "normal")
        alarms += fit.errors != "normal"
    assert alarms <= 4


@pytest.mark.parametrize("name", ["uscrime", "cement", "growth"])
def test_the_worked_examples_pass_the_checks(name):
    assert bs.regress("y ~ .", bs.dataset(name)).errors == "normal"


@pytest.mark.parametrize("kind", list(NOISES)[1:])
def test_intervals_cover_the_effects_and_predictions_the_noisy_and_the_quiet(kind):
    covered, inside, new = [], [], draw(kind, 99, 600).drop(7)
    for seed in range(12):
        fit = bs.regress("y ~ .", draw(kind, seed))
        effects, ends = fit.summary(), fit.predict_interval(new, 0.9)
        truth = np.array([0, 0.6, 0, 0, 0])
        covered.append((effects["lower"] < truth) & (truth < effects["upper"]))
        inside.append((ends["lower"] < new.y) & (new.y < ends["upper"]))
    assert np.mean(covered) > 0.87
    noisy = new.g > 0 if kind == "noisy group" else new.b > 0.7
    for part in noisy, ~noisy:
        assert 0.84 < np.mean(inside, axis=0)[part].mean() < 0.97


@pytest.mark.parametrize("function", [bs.select, bs.screen])
@pytest.mark.parametrize("column", ["y", "a"])
def test_one_miscoded_cell_costs_no_effect(function, column):
    table = draw("clean").set_axis([f"row {i}" for i in range(200)])
    table.loc["row 7", column] = -999
    fit = function("y ~ .", table)
    assert fit.inclusion["a"] > 0.99 > 0.5 > fit.inclusion.drop("a").max()
    notes = fit.attrs["notes"] if function is bs.screen else fit.notes
    assert notes[0].startswith(f"-999 lies apart from the other values of {column!r}")
    assert notes[1:] == ["Student-t errors discount 1 row whose 'y' is far out: 'row 7'."]


@pytest.mark.parametrize("share", [0.05, 0.25])
def test_many_codes_for_a_missing_outcome_are_as_good_as_left_out(share):
    table = draw("clean")
    coded = np.random.default_rng(1).permutation(200) < 200 * share
    found = bs.regress("y ~ .", table.assign(y=table.y.mask(coded, -999))).summary()
    truth = bs.regress("y ~ .", table[~coded], errors="normal").summary()
    assert ((found["mean"] - truth["mean"]).abs() < truth["sd"]).all()
    assert_allclose(found["sd"], truth["sd"], 0.25)


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_a_wide_table_survives_wild_outcomes(form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 600))
    y = X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=80) + 500 * (np.arange(80) < 2)
    fit = bs.select(form(X), y, max_size=2, threads=1)
    assert (fit.errors, fit.selected()) == ("student-t", ["x0", "x1"])


def test_large_outcomes_that_a_wide_table_explains_keep_their_weight():
    """Rows come in families, and most outcomes are near 0 with little noise."""
    for seed in range(6):
        rng = np.random.default_rng(seed)
        families = rng.random((25, 200)) < rng.beta(0.6, 2, 200)
        X = 1.0 * (families[rng.integers(25, size=150)] ^ (rng.random((150, 200)) < 0.03))
        mean = 0.3 + np.logaddexp(0, 8 * stats.zscore(X[:, :40] @ rng.normal(size=40)))
        y = mean * rng.gamma(5, 0.2, 150)
        default, robust = (
            np.mean((bs.select(X, y, max_size=1, errors=errors).predict(X) - mean) ** 2)
            for errors in (None, "robust")
        )
        assert default < 1.4 * robust


def test_slopes_are_those_of_the_student_likelihood():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    y = X @ [1, -2] + rng.standard_t(4, 3000)

    def loss(p):
        return -stats.t.logpdf(y, 4, p[0] + X @ p[1:3], np.exp(p[3])).sum()

    best, found = optimize.minimize(loss, np.zeros(4)).x, bs.regress(X, y, errors="student-t")
    assert_allclose(found.summary()["mean"][1:], best[1:3], 0, 0.003)
    assert_allclose(found.summary()["sd"][1:], np.sqrt(7 / 5 / 3000), 0.07)  # by its information


@pytest.mark.parametrize("errors", [None, "student-t"])
def test_predictions_under_skewed_noise_are_means(errors):
    table = draw("skewed", n=3000)
    fit = bs.regress("y ~ .", table, errors=errors)
    assert fit.errors == (errors or "robust")
    assert fit.predict(table).mean() == pytest.approx(table.y.mean(), abs=0.03)  # not -0.6


@pytest.mark.parametrize("zeros", [0.6, 0.9])
def test_amounts_that_are_mostly_zero_are_not_discounted(zeros):
    rng, table = np.random.default_rng(1), draw("clean", n=500)
    table["y"] = (rng.random(500) > zeros) * rng.lognormal(table.a)
    fit, plain = (bs.regress("y ~ .", table, errors=e) for e in (None, "normal"))
    assert_allclose(fit.summary()["mean"], plain.summary()["mean"])


AMOUNTS = {
    "censored": lambda rng, x: np.maximum(0, x - 1 + rng.normal(size=len(x))),
    "few counts": lambda rng, x: rng.poisson(0.3 * np.exp(x / 2) * rng.gamma(1, size=len(x))),
    "lognormal": lambda rng, x: np.exp(x + rng.normal(size=len(x))),
}


@pytest.mark.parametrize("kind", AMOUNTS)
def test_a_long_tail_is_not_taken_for_wild_rows(kind):
    totals, misfits = [], []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(600, 2))
        y = AMOUNTS[kind](rng, X[:, 0])
        fitted, least = (bs.regress(X, y, errors=e).predict(X) for e in (None, "normal"))
        totals.append(fitted.sum() / y.sum())
        misfits.append(((y - fitted) ** 2).sum() / ((y - least) ** 2).sum())
    assert np.mean(totals) == pytest.approx(1, abs=0.03)
    assert max(misfits) < 1.1


@pytest.mark.parametrize("n", [60, 300])
def test_groups_that_differ_only_in_shape_do_not_differ(n):
    found = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        group = rng.integers(2, size=n)
        sd = 0.3 + group
        y = np.exp(sd * rng.normal(size=n) - sd**2 / 2)
        found.append(bs.select(np.c_[group], y).inclusion.iloc[0] > 0.95)
    assert sum(found) <= 2


@pytest.mark.parametrize("codes", [1, 40])
def test_codes_for_a_missing_outcome_are_found_among_many_zeros(codes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    y = AMOUNTS["censored"](rng, x)
    fit = bs.regress(np.c_[x], np.r_[[-999] * codes, y[codes:]])
    clean = bs.regress(np.c_[x[codes:]], y[codes:])
    assert_allclose(fit.summary(), clean.summary(), rtol=0.05, atol=1e-3)
    with pytest.raises(bs.BayesiftError, match="can be fitted exactly"):
        bs.regress(np.c_[x], y, errors="student-t")


@pytest.mark.parametrize("way", ["table", "levels", "time", "stream"])
def test_many_codes_near_a_long_tail_are_as_good_as_left_out(way, monkeypatch):
    monkeypatch.setattr(stream_errors, "_FEW_CELLS", 0)
    monkeypatch.setattr(stream_errors, "MOST_CELLS", 0)
    rng = np.random.default_rng(0)
    table = draw("clean", n=600).assign(t=range(600), h=rng.integers(12, size=600))
    table["y"] = 40 * AMOUNTS["censored"](rng, table.a)
    coded = rng.random(600) < 0.2

    def fit(rows):
        if way == "stream":
            return bs.regress(bs.Moments.from_table(dd.from_pandas(rows[["y", "a"]], 3), "y"))
        formula = "y ~ a + (1 | h)" if way == "levels" else "y ~ a"
        return bs.regress(formula, rows, time="t" if way == "time" else None)

    found, truth = fit(table.assign(y=table.y.mask(coded, -999))), fit(table[~coded])
    assert_allclose(found.summary()[["mean", "sd"]], truth.summary()[["mean", "sd"]], 0.1)
    assert f"discount {coded.sum()} rows" in " ".join(found.notes)


@pytest.mark.parametrize("codes", [6, 12])
def test_codes_in_a_small_table_are_set_aside_and_named(codes):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(32, 10))
        y = 20 + 4 * X[:, 0] + rng.normal(size=32)
        fit = bs.regress(X, np.r_[[-999] * codes, y[codes:]])
        assert np.abs(fit.predict(X) - y).max() < 6
        assert f"{codes} rows equal -999, which was taken for a code" in fit.notes[-1]


@pytest.mark.parametrize("levels", ["C(h)", "(1 | h)"])
def test_codes_do_not_spread_through_their_levels(levels):
    rng, table = np.random.default_rng(1), draw("clean", n=900).assign(h=np.arange(900) // 6)
    table["y"] += rng.normal(size=150)[table.h]
    coded = (rng.random(900) < 0.1) | (table.h == 0)
    options = {"always": [levels] * (levels == "C(h)")}
    found, truth = (
        bs.select(f"y ~ a + {levels}", rows, **options)
        for rows in (table.assign(y=table.y.mask(coded, -999)), table[~coded])
    )
    assert_allclose(found.predict(table[~coded]), truth.predict(table[~coded]), 0, 0.1)
    assert np.abs(found.predict(table[:6])).max() < 3


def test_a_group_that_has_only_codes_gets_ordinary_predictions():
    table = draw("clean")
    fit = bs.select("y ~ a + g", table.assign(y=table.y.mask(table.g > 0, -999)))
    assert np.abs(fit.predict(table) - 0.6 * table.a).max() < 0.5


def test_a_giant_in_a_level_of_its_own_is_no_evidence_for_a_large_factor():
    table = draw("clean").assign(h=[f"level {i % 25}" for i in range(200)])
    table.loc[7, ["y", "h"]] = 15, "lone"
    assert bs.select("y ~ a + h", table).inclusion["h"] < 0.5


SPIKES = {
    "0 or 1": lambda u, g, amount: 1.0 * (u < 0.1 + 0.8 * g),
    "zeros far below": lambda u, g, amount: (u > 0.1) * (200 + amount),
    "log of zero": lambda u, g, amount: np.log((u > 0.15) * amount + 1e-8),
    "total loss": lambda u, g, amount: np.where(u < 0.1, -100, amount.clip(max=30)),
    "doses": lambda u, g, amount: np.select([u < 0.1, u < 0.3, u < 0.6], [100.0, 10, 1], 0),
    "monthly": lambda u, g, amount: np.select([u < 0.1, u < 0.2, u < 0.3], [12.0, 1, 2], 0),
}


@pytest.mark.parametrize("kind", SPIKES)
def test_a_real_spike_is_no_code(kind):
    rng, g = np.random.default_rng(0), np.arange(600) % 2
    y = SPIKES[kind](rng.random(600), g, rng.lognormal(3, 0.7, 600))
    fit = bs.regress(np.c_[g], y, family="gaussian")
    assert fit.predict(np.c_[g]).mean() == pytest.approx(y.mean())


def test_weights_on_noisy_rows_keep_the_total():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(150, 2))
        y = 1 + np.exp(X[:, 0]) * rng.lognormal(0, 1, 150) + np.exp(X[:, 1])
        fit = bs.regress(X, y)
        if "far out" not in " ".join(fit.notes):
            assert fit.predict(X).sum() == pytest.approx(y.sum(), rel=0.05)


def test_robust_predictions_add_up_to_the_outcome():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = np.exp(1.5 * X[:, 0] + rng.normal(size=200))
    assert bs.select(X, y, errors="robust").predict(X).sum() == pytest.approx(y.sum())


def test_a_row_that_drifts_away_causes_no_jump():
    table, means = draw("clean", 3, n=60), []
    for value in np.arange(0, 14, 0.2):
        table.loc[7, "y"] = value
        means.append(bs.regress("y ~ .", table).summary()[["mean", "sd"]])
    assert (np.abs(np.diff(means, axis=0)) / np.array(means)[1:, :, 1:]).max() < 0.25


@pytest.mark.parametrize("kind", ["noisy group", "funnel", "wild"])
def test_neither_order_nor_units_change_a_number(kind):
    table = draw(kind)
    other = table.sample(frac=1, random_state=0).iloc[:, ::-1]
    other = other.assign(b=5 - 1e4 * other.b, y=other.y / 1e3)
    fit, same = bs.select("y ~ .", table), bs.select("y ~ .", other)
    assert fit.errors == same.errors != "normal"
    assert_allclose(same.inclusion[fit.inclusion.index], fit.inclusion, 1e-5)
    ends = same.predict_interval(other).sort_index()
    assert_allclose(1e3 * ends, fit.predict_interval(table), 1e-4, 1e-5)


@pytest.mark.parametrize("kind", ["noisy group", "funnel", "wild"])
def test_the_call_and_a_stored_fit_repeat_it_and_the_density_is_whole(kind, tmp_path):
    fit = bs.select("y ~ .", table := draw(kind))
    assert f"errors={fit.errors!r}" in fit._record.call
    fit.save(tmp_path / "fit")
    for again in eval(fit._record.call, {"bs": bs, "table": table}), bs.load(tmp_path / "fit"):
        assert_allclose(again.predict_interval(table[:20]), fit.predict_interval(table[:20]))
        assert_allclose(again.log_score(table[:20]), fit.log_score(table[:20]))
    lower, upper = fit.predict_interval(table[:1], 0.8).iloc[0, 2:]
    grid = np.linspace(lower, upper, 200)
    density = np.exp(fit.log_score(table.iloc[[0] * 200].assign(y=grid)))
    assert np.trapezoid(density, grid) == pytest.approx(0.8, abs=1e-3)
    assert np.isfinite(fit.model("a").predict_interval({"a": 1})).all(axis=None)


def test_notes_on_reading_leave_out_the_columns_that_are_not_used():
    table = draw("clean").assign(
        f=["yes", "Yes", "no", "no"] * 50, h=["up", "UP.", "down", "x"] * 50
    )
    assert not bs.select("y ~ a", table).notes
    assert bs.select("y ~ a + f", table).notes[0].endswith("such as Yes and yes, in 'f'.")


def test_a_named_prior_keeps_the_textbook_and_warns():
    table = draw("wild")
    with pytest.warns(bs.BayesiftWarning, match="errors='student-t'"):
        fit = bs.select("y ~ .", table, prior="zellner-siow")
    assert fit.inclusion.equals(bs.select("y ~ .", table, errors="normal").inclusion)


def test_what_student_errors_cannot_serve_is_refused():
    table = draw("clean")
    with pytest.raises(bs.BayesiftError, match="binomial family cannot take errors='student-t'"):
        bs.select("g ~ a", table, errors="student-t")
    with pytest.raises(bs.BayesiftError, match="can be fitted exactly"):
        bs.select("y ~ a", table.assign(y=table.y * (table.index < 9)), errors="student-t")


@pytest.fixture
def stream(tmp_path):
    """Streams a table with a factor, gaps and weights from two files."""

    def stream(kind):
        table = draw(kind, n=1200).assign(w=np.tile([1, 1.1], 600), h=np.repeat(list("zyx"), 400))
        table.loc[20, "c"] = np.nan
        paths = [tmp_path / "1.parquet", tmp_path / "2.parquet"]
        table[:700].to_parquet(paths[0])
        table[700:].to_parquet(paths[1])
        return table, sum(bs.Moments.from_table(path, "y", weights="w") for path in paths)

    return stream


@pytest.mark.parametrize("kind", ["clean", "wild"])
def test_a_stream_gets_the_fit_of_its_table(stream, kind, monkeypatch):
    monkeypatch.setattr(stream_errors, "_FEW_CELLS", 0)
    table, moments = stream(kind)
    truth = bs.regress(table, "y", weights="w", incomplete="drop")
    in_parts = bs.Moments.from_table(dd.from_pandas(table, 2), "y", weights="w")
    for fit in bs.regress(moments), bs.regress(in_parts):
        assert (fit.errors, fit.notes) == (truth.errors, truth.notes)
        assert_allclose(fit.predict_interval(table[:5]), truth.predict_interval(table[:5]), 1e-6)


@pytest.mark.parametrize(("kind", "tolerance"), [("noisy group", 1e-6), ("wild", 0.01)])
def test_a_stream_too_long_to_hold_is_protected_too(stream, kind, tolerance, monkeypatch):
    monkeypatch.setattr(stream_errors, "_FEW_CELLS", 0)
    monkeypatch.setattr(stream_errors, "MOST_CELLS", 0)
    table, moments = stream(kind)
    sound = (table.drop(7) if kind == "wild" else table).dropna()
    fit, truth = bs.regress(moments), bs.regress(sound, "y", weights="w", errors="robust")
    assert_allclose(fit.summary(), truth.summary(), tolerance, tolerance / 3)
    assert ("far out: '7'" in fit.notes[-1]) == (kind == "wild")


def test_a_stream_that_cannot_be_read_again_says_so(stream, tmp_path):
    table, moments = stream("wild")
    table[:700].assign(y=0.0).to_parquet(tmp_path / "1.parquet")
    for lost in moments, bs.Moments.from_table(iter([table]), "y"):
        fit = bs.regress(lost)
        assert fit.errors == "normal"
        assert "could not be checked" in fit.notes[-1]
