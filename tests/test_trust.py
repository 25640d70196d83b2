"""Importance, held-out scores and influence, against their definitions and against refitting."""

import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import random_table
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn.metrics import brier_score_loss, r2_score, roc_auc_score

import bayesift as bs
from bayesift.design.rows import Rows
from bayesift.summaries.folds import split


def independent_terms(n=4000):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((n, 3)), columns=["a", "b", "noise"])
    parts = {"a": 2 * table.a, "b": table.b, "a:b": table.a * table.b, "noise": 0 * table.a}
    for name, levels in ("few", 3), ("many", 30):
        codes = rng.integers(levels, size=n)
        table[name], parts[name] = [f"l{k}" for k in codes], rng.standard_normal(levels)[codes]
    variances = pd.DataFrame(parts).var()
    return table.assign(y=sum(parts.values()) + rng.standard_normal(n)), variances / variances.sum()


def test_importance_is_the_share_of_independent_terms_however_they_are_coded():
    table, truth = independent_terms()
    found = bs.select("y ~ . + a:b", table).importance()
    assert found.sum() == pytest.approx(1)
    assert found.is_monotonic_decreasing
    assert_allclose(found[truth.index], truth, atol=0.015)
    moved = bs.select("y ~ . + a:b", table.assign(a=1000 * table.a + 5000, b=table.b - 30))
    assert_allclose(moved.importance()[found.index], found, atol=1e-4)


def test_importance_of_groups_of_copies_and_of_a_stored_fit(tmp_path):
    table, truth = independent_terms()
    twin = table.a + 0.3 * np.random.default_rng(1).standard_normal(len(table))
    fit = bs.select("y ~ . + a:b", table.assign(twin=twin), groups={"g": ["few", "many"]})
    found = fit.importance()
    assert found["twin"] < 0.01  # It goes with the outcome, but adds nothing.
    assert found["g"] == pytest.approx(truth["few"] + truth["many"], abs=0.02)
    fit.save(tmp_path / "fit")
    assert_series_equal(bs.load(tmp_path / "fit").importance(), found)


@pytest.mark.parametrize("fitter", [bs.select, bs.regress])
def test_leaving_out_each_row_is_the_loop_that_one_would_write(fitter):
    table = random_table(0, n=12, numbers=2, factors=(), strength=2)
    options = {"always": "x0", "weights": table.w.to_numpy(), "errors": "normal"}
    found = fitter("y ~ x0 + x1", table, **options).cross_validate(12)
    for name, formula in {"fit": "y ~ x0 + x1", "base": "y ~ x0"}.items():
        fits = [fitter(formula, table.drop(i), **options | {"weights": "w"}) for i in range(12)]
        means = [fit.predict(table.loc[[i]]).item() for i, fit in enumerate(fits)]
        logs = [fit.log_score(table.loc[[i]]).item() for i, fit in enumerate(fits)]
        assert found.loc[name, "log_score"] == pytest.approx(np.mean(logs))
        assert found.loc[name, "r2"] == pytest.approx(
            r2_score(table.y, means, sample_weight=table.w)
        )


def test_a_test_table_has_the_usual_scores(birthwt, tmp_path):
    table = birthwt.assign(w=np.linspace(0.5, 3, len(birthwt)))
    fit, test = bs.select("low ~ lwt + smoke + race", table[::2], weights="w"), table[1::2]
    found, chances = fit.cross_validate(test=test), fit.predict(test)
    for name, score in {"auc": roc_auc_score, "brier": brier_score_loss}.items():
        assert found.loc["fit", name] == pytest.approx(
            score(test.low, chances, sample_weight=test.w)
        )
    assert found.loc["base", "auc"] == pytest.approx(0.5)
    fit.save(tmp_path / "fit")
    assert_frame_equal(bs.load(tmp_path / "fit").cross_validate(test=test), found[:1])


def test_concordance_counts_the_pairs_of_a_stratum():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.integers(5, size=120), "site": rng.integers(2, size=120)})
    table["time"] = np.ceil(rng.exponential(20 * np.exp(-table.x / 2)))
    table["event"] = rng.random(120) < 0.7
    fit, test = bs.regress("Surv(time, event) ~ x + strata(site)", table[:70]), table[70:]
    pairs = (
        test[test.event]
        .merge(test, on="site")
        .query("time_y > time_x or (time_y == time_x and not event_y)")
    )
    expected = (1 + np.sign(pairs.x_x - pairs.x_y)).mean() / 2
    assert_allclose(fit.cross_validate(test=test)["concordance"], [expected, 0.5])


def test_classes_are_scored_and_ranked_whichever_comes_first(birthwt):
    formula, test = "race ~ smoke + lwt + age", birthwt[1::2]
    fit = bs.select(formula, birthwt[::2])
    chances, found = fit.predict(test), fit.cross_validate(test=test).loc["fit"]
    assert found["accuracy"] == pytest.approx((chances.idxmax(axis=1) == test.race).mean())
    assert found["brier"] == pytest.approx(
        ((pd.get_dummies(test.race) - chances) ** 2).sum(axis=1).mean()
    )
    other = bs.select(formula, birthwt[::2].replace({"race": {"white": "a"}}))
    assert_series_equal(other.importance(), fit.importance(), atol=0.01)


def test_folds_keep_clusters_time_and_counts():
    def folds(is_counted=False, **given):
        rows = Rows.of(np.empty((60, 0)), pd.RangeIndex(60), y=np.arange(60) % 6 // 5.0, **given)
        return list(split(rows, is_counted, 5, np.random.default_rng(0))), rows

    found, rows = folds()
    assert [test @ rows.y for _, test in found] == [2] * 5
    found, rows = folds(cluster=np.arange(60) % 11)
    assert (sum(test for _, test in found) == 1).all()
    assert all({*rows.cluster[a > 0]}.isdisjoint(rows.cluster[b > 0]) for a, b in found)
    found, rows = folds(cluster=np.arange(60) % 3, time=np.arange(60)[::-1] // 3.0)
    assert all(rows.time[a > 0].max() < rows.time[b > 0].min() for a, b in found)
    found, rows = folds(True, weights=np.arange(1.0, 61))
    assert (sum(test for _, test in found) == rows.weights).all()
    assert all((a + b == rows.weights).all() and b[-1] < 30 for a, b in found)


def test_a_column_that_only_marks_clusters_does_not_predict_new_ones():
    rng = np.random.default_rng(0)
    school = np.arange(240) // 20
    table = pd.DataFrame(rng.standard_normal((12, 8))[school]).add_prefix("x")
    table["y"] = 2 * rng.standard_normal(12)[school] + rng.standard_normal(240)
    naive = bs.regress(table, "y", errors="normal").cross_validate()
    assert naive.loc["fit", "r2"] > 0.3
    assert bs.regress(table, "y", cluster=school).cross_validate(6).loc["fit", "r2"] < 0


def test_later_changes_to_the_table_do_not_reach_the_fit():
    table = random_table(0, factors=())
    X, y = table.drop(columns="y").to_numpy().copy(), table.y.to_numpy().copy()
    fit = bs.select(X, y)
    before = fit.cross_validate(2)
    X[:], y[:] = 0, 0
    assert_frame_equal(fit.cross_validate(2), before)
    secret = bs.select("y ~ x0", table.assign(name="Ada Lovelace"))
    assert b"Lovelace" not in pickle.dumps(secret)


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        (
            "uscrime",
            "y ~ M + Ed + Po1 + NW + U2 + Ineq",
            {"prior": "zellner-siow", "errors": "normal"},
        ),
        ("pima", "type ~ glu + ped + age + npreg", {}),
        ("birthwt", "bwt ~ lwt + smoke + ht + ui", {"cluster": "age"}),
    ],
)
def test_influence_agrees_with_refitting(name, formula, options):
    table = bs.dataset(name)
    fit = bs.select(formula, table, **options)
    units = table.age if "cluster" in options else table.index.to_series()
    found = fit.influence(5)
    checked = units.unique() if "prior" in options else found.index  # All rows take too long.
    truth = pd.DataFrame(
        {u: bs.select(formula, table[units != u], **options).inclusion for u in checked}
    )
    assert list(found["refitted"]) == [True] * 3 + ["cluster" in options] * 2
    for unit, (term, inclusion, without, refitted) in found.iterrows():
        assert inclusion == fit.inclusion[term]
        assert without == pytest.approx(truth.loc[term, unit], abs=1e-6 if refitted else 0.1)
    assert found.index[0] == truth.sub(fit.inclusion, axis=0).abs().max().idxmax()


def test_a_verdict_that_rests_on_a_few_rows_is_traced_to_them():
    table = random_table(0, n=80, numbers=3, factors=()).drop(columns="w")
    table["rare"] = np.isin(np.arange(80), [5, 6, 7]) * 1.0
    table["y"] += 6 * table.rare
    found = bs.select(table, "y", errors="normal").influence(term="rare")
    assert sorted(found.index) == [5, 6, 7]
    assert found["inclusion_without"].iloc[0] > 0.99 > 0.5 > found["inclusion_without"].iloc[-1]


def test_refusals(cement, tmp_path):
    fit = bs.select(cement, "y")
    fit.save(tmp_path / "fit")
    for job, message in [
        (bs.load(tmp_path / "fit").cross_validate, "cross_validate .* needs the table"),
        (bs.select(bs.Moments.from_table(cement, "y")).influence, "influence .* needs the table"),
        (fit.model("x1").cross_validate, "taken from a selection"),
        (lambda: fit.cross_validate(14), "rows are only 13"),
        (lambda: fit.cross_validate(1), "2 or more"),
        (lambda: fit.influence(term="x9"), "no candidate term 'x9'"),
    ]:
        with pytest.raises(bs.BayesiftError, match=message):
            job()


def test_sensitivity_is_sorted_and_marks_what_flips(uscrime):
    fit = bs.select(uscrime, "y")
    found = fit.sensitivity(model_priors=["tapered", bs.Bernoulli(0.1)])
    assert found["tapered"].is_monotonic_decreasing
    flips = found.index[(found.max(axis=1) > 0.5) & (found.min(axis=1) < 0.5)]
    assert found.attrs["flips"] == list(flips) != []
    lines = repr(found.round(2)).splitlines()[2:-1]
    assert [line.split()[0] for line in lines if "*" in line] == list(flips)


def test_sure_terms_make_no_room_for_an_unlikely_one():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 13))
    fit = bs.select(X, X[:, :10].sum(axis=1) + rng.standard_normal(2000))
    ranked = fit.inclusion.sort_values(ascending=False)
    assert 1 - ranked[: (ranked > 0.5).sum() + 1].mean() < 0.1
    assert fit.selected(fdr=0.1) == fit.selected("median")


def test_folds_may_lack_the_treated_rows_or_a_class():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"t": np.arange(80), "x": rng.standard_normal(80)})
    table = table.assign(law=1 * (table.t >= 70), y=table.x + 0.3 * rng.standard_normal(80))
    scores = bs.select("y ~ law + x", table, treatment="law", time="t").cross_validate(2)
    assert scores.loc["fit", "r2"] > 0.8
    table["grade"] = np.r_[2, np.array([1, 3, 4])[np.digitize(table.y[1:], [-0.5, 0.5])]]
    with pytest.warns(bs.BayesiftWarning, match="leave out 1 row whose class"):
        scores = bs.regress("ordered(grade) ~ x", table).cross_validate(2)
    assert scores.loc["fit", "accuracy"] > 0.7


def test_arrays_are_scored_with_their_outcome():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 2))
    y = X[:, 0] + rng.standard_normal(200)
    fit = bs.select(X[:100], y[:100])
    scores = fit.cross_validate(test=(X[100:], y[100:]))
    assert_allclose(scores.loc["fit", "r2"], r2_score(y[100:], fit.predict(X[100:])))
    with pytest.raises(bs.BayesiftError, match=r"test=\(X, y\)"):
        fit.cross_validate(test=X)


def test_influence_finds_the_rows_that_move_a_treatments_effect():
    crime, options = bs.dataset("uscrime"), {"always": ["Ed", "Po1"], "errors": "normal"}

    def effect(table):
        return bs.select("y ~ So + Ed + Po1", table, treatment="So", **options)

    without = pd.Series(
        {k: effect(crime.drop(index=k)).effect()["mean"].item() for k in crime.index}
    )
    found = effect(crime).influence(3)
    assert_allclose(found["effect_without"], without[found.index], 1e-6)
    assert found.index[0] == (without - found["effect"].iloc[0]).abs().idxmax()
    with pytest.raises(bs.BayesiftError, match="Every term is in every model"):
        bs.select("y ~ Ed + Po1", crime, **options).influence()


def test_influence_under_student_t_errors_misses_no_row():
    crime = bs.dataset("uscrime")[:24]
    crime.loc[5, "y"] = 20
    fit = bs.select("y ~ Ed + Po1", crime)
    assert fit.errors == "student-t"
    refits = {k: bs.select("y ~ Ed + Po1", crime.drop(index=k)).inclusion for k in crime.index}
    moves = (pd.DataFrame(refits).T - fit.inclusion).abs().max(axis=1)
    assert list(fit.influence(3).index) == list(moves.nlargest(3).index)


def test_in_time_the_rows_beside_a_treatments_start_move_its_effect_most():
    rng, found = np.random.default_rng(0), 0
    for _ in range(4):
        table = pd.DataFrame({"t": np.arange(40), "law": 1 * (np.arange(40) >= 25)})
        table["y"] = table["law"] + rng.standard_normal(40).cumsum()
        fit = bs.select("y ~ law", table, treatment="law", time="t")
        found += fit.influence(2).index[0] == fit.influence(40).index[0]
    assert found >= 3
