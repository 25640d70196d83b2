"""Cox regression, against R's survival, brute force and known truths."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from conftest import reference
from profile_truth import cox_log_likelihood, log_bayes_factor
from scipy.optimize import minimize
from scipy.special import softmax

import bayesift as bs
from bayesift.cli import main

R = reference("families")
CLUSTERED = pd.DataFrame(R["table"])
TABLE = CLUSTERED.drop(columns="family")  # which the default would take as clusters
RIGHT, LATE = "Surv(stop, dead) ~ a + b + g", "Surv(start, stop, dead) ~ a + b + g + strata(site)"


def lifetimes(seed, n=150, slopes=(0.8, 0, 0)):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, len(slopes)))
    time, end = rng.exponential(np.exp(-X @ slopes)), rng.uniform(0, 3, n)
    return pd.DataFrame(X).add_prefix("x").assign(t=np.minimum(time, end), d=1 * (time < end))


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("cox", RIGHT, {}),
        ("late", LATE + " + offset(o)", {}),
        ("weighted", RIGHT, {"weights": "w", "weight_type": "precision"}),
    ],
)
def test_one_model_is_that_of_coxph(name, formula, options):
    summary = bs.regress(formula, TABLE, **options).summary()
    assert list(summary.index) == ["a", "b", "g[q]", "g[r]"]
    np.testing.assert_allclose(summary["mean"], R["fits"][name]["mean"], atol=1e-6)
    np.testing.assert_allclose(summary["sd"], R["fits"][name]["sd"], rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "options"), [("surveyed", {"weights": "w"}), ("clustered", {"cluster": "family"})]
)
def test_robust_errors_are_near_those_of_coxph(name, options):
    table = CLUSTERED if name == "clustered" else TABLE
    summary, theirs = bs.regress(RIGHT, table, **options).summary(), R["fits"][name]
    assert (np.abs(summary["mean"] - theirs["mean"]) < 0.05 * summary["sd"]).all()
    assert (summary["sd"] / theirs["sd"]).between(0.97, 1.25).all()


@pytest.mark.parametrize(("name", "formula"), [("cox", RIGHT), ("strata", LATE.replace("+ g", ""))])
def test_curves_and_bands_are_those_of_survfit(name, formula):
    fit = bs.regress(formula, TABLE)
    long = fit.predict_survival(TABLE[:4], [5, 12, 30], level=0.95)
    for ours, theirs, error in (
        ("mean", "surv", 0.005),
        ("lower", "lower", 0.02),
        ("upper", "upper", 0.02),
    ):
        wanted = [curve[theirs] for curve in R["curves"][name]]
        np.testing.assert_allclose(long[ours].unstack(), wanted, atol=error)
    pd.testing.assert_frame_equal(
        fit.predict_survival(TABLE[:4], [5, 12, 30]), long["mean"].unstack()
    )


def test_predict_is_the_hazard_against_the_average_row():
    np.testing.assert_allclose(bs.regress(RIGHT, TABLE).predict(TABLE[:4]), R["risk"], rtol=1e-5)


def test_frequencies_are_repeated_rows():
    table = TABLE[:120].assign(n=CLUSTERED["family"] % 3 + 1)
    counted = bs.select(LATE, table, weights="n", weight_type="frequency")
    repeated = bs.select(
        LATE, table.loc[table.index.repeat(table["n"])].sample(frac=1, random_state=0)
    )
    np.testing.assert_allclose(counted.inclusion, repeated.inclusion, atol=1e-6)


def test_bayes_factors_are_those_of_importance_sampling():
    for seed in range(3):
        table = lifetimes(seed, 40, (0.7, 0.3)).round(1)
        X, (t, d) = table[["x0", "x1"]].to_numpy(), table[["t", "d"]].to_numpy().T
        at_risk = t >= t[d == 1, None]
        weights = (d + (at_risk / at_risk.sum(axis=1, keepdims=True)).sum(axis=0)) / 2
        centred = X - weights @ X / weights.sum()
        unit = (centred.T * weights) @ centred / d.sum()
        truth = log_bayes_factor(lambda b: cox_log_likelihood(b @ X.T, t, d), np.empty(0), unit)  # noqa: B023
        fit = bs.regress("Surv(t, d) ~ .", table, prior="zellner-siow")
        assert fit.log_bayes_factor == pytest.approx(truth, abs=0.08)


def test_inclusion_under_bic_on_pbc_is_that_of_brute_force():
    names = ["age", "edema", "albumin", "protime", "platelet", "trig"]
    table = bs.dataset("pbc").dropna(subset=names)
    X = ((table[names] - table[names].mean()) / table[names].std()).to_numpy()
    t, d = table["time"].to_numpy(), 1 * (table["status"] == 2).to_numpy()
    models = [list(model) for k in range(7) for model in combinations(range(6), k)]

    def score(model):
        def loss(beta):
            return -cox_log_likelihood(beta[None] @ X[:, model].T, t, d)[0]

        least = minimize(loss, np.zeros(len(model)), tol=1e-4).fun if model else loss(np.empty(0))
        return -least - len(model) * np.log(d.sum()) / 2

    truth = softmax([*map(score, models)]) @ [np.isin(range(6), model) for model in models]
    formula = "Surv(time, status == 2) ~ " + " + ".join(names)
    fit = bs.select(formula, table, prior="bic", model_prior="uniform")
    np.testing.assert_allclose(fit.inclusion, truth, atol=1e-4)


def test_sampling_agrees_with_enumeration():
    table = lifetimes(0, slopes=(0.4, 0.25, 0.2, 0, 0, 0))
    exact = bs.select("Surv(t, d) ~ .", table)
    sampled = bs.select("Surv(t, d) ~ .", table, method="mcmc", tolerance=0.01)
    np.testing.assert_allclose(sampled.inclusion, exact.inclusion, atol=0.03)


def test_bands_cover_the_true_curve():
    truth, covered = np.exp(-np.exp(0.8) * np.array([0.1, 0.6])), []
    for seed in range(40):
        fit = bs.select("Surv(t, d) ~ .", lifetimes(seed, slopes=(0.8, 0)))
        band = fit.predict_survival({"x0": 1, "x1": 0}, [0.1, 0.6], level=0.9)
        covered.append((band["lower"] < truth) & (truth < band["upper"]))
    assert 0.8 < np.mean(covered) < 0.98


@pytest.mark.parametrize("seed", range(3))
def test_curves_under_a_frailty_average_to_the_share_that_survives(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=800), "pair": np.arange(800) // 2})
    table["t"] = rng.exponential(np.exp(table["x"] / 2 + np.repeat(rng.normal(size=400), 2)))
    fit = bs.select("Surv(t) ~ x + (1 | pair)", table)
    times = table["t"].quantile([0.3, 0.7])
    np.testing.assert_allclose(fit.predict_survival(table, times).mean(), [0.7, 0.3], atol=0.02)
    new = fit.predict_survival(table.assign(pair=-1), times)
    np.testing.assert_allclose(new.mean(), [0.7, 0.3], atol=0.03)


def test_the_check_of_proportional_hazards_names_a_crossing_and_is_else_quiet():
    def flagged(table):
        notes = bs.regress("Surv(t, d) ~ .", table).notes
        return [note for note in notes if "not proportional" in note]

    tables = [lifetimes(seed, 300) for seed in range(20)]
    assert sum(bool(flagged(table)) for table in tables) <= 3
    crossed = (
        table.assign(t=table["t"] ** np.where(table["x1"] > 0, 2, 0.6)) for table in tables[:4]
    )
    assert all("'x1'" in flagged(table)[0] for table in crossed)


@pytest.mark.parametrize("fitter", [bs.regress, bs.select])
def test_a_level_without_events_or_with_all_the_first_gets_sane_numbers(fitter):
    table = lifetimes(1, slopes=(0.8,)).sort_values("t", ignore_index=True)
    table["g"] = np.where(table.index < 8, "doomed", np.where(table.index % 6, "common", "safe"))
    table["d"] = table["d"].mask(table["g"] == "safe", 0).mask(table["g"] == "doomed", 1)
    fit = fitter("Surv(t, d) ~ .", table)
    summary, rest = fit.summary(), bs.regress("Surv(t, d) ~ x0 + strata(g)", table)
    assert summary.loc["g[safe]", "upper"] < -1 < 2 < summary.loc["g[doomed]", "lower"]
    assert summary[["mean", "sd"]].abs().max(axis=None) < 25
    assert summary.loc["x0", "mean"] == pytest.approx(rest.summary().loc["x0", "mean"], abs=0.1)
    new = {"x0": 0, "g": ["safe", "common", "doomed"]}
    safe, common, doomed = fit.predict_survival(new, [0.5])[0.5]
    assert safe > 0.93 > common > 0.4 > 0.01 > doomed
    assert any("Separation: 'g'" in note for note in fit.notes)


def test_a_rare_level_that_has_no_events_by_chance_is_no_effect():
    table = lifetimes(2).assign(rare=0)
    table.loc[table[table["d"] == 0].sort_values("t").index[10:13], "rare"] = 1
    rare = bs.regress("Surv(t, d) ~ .", table).summary().loc["rare"]
    assert -15 < rare["lower"] < 0 < rare["upper"] < 4


def test_other_ways_to_give_the_outcome_agree():
    table = lifetimes(3)
    X, wanted = table.filter(like="x"), bs.select("Surv(t, d) ~ .", table).inclusion
    structured = np.rec.fromarrays([table["d"] == 1, table["t"]], names="event,time")
    fits = [
        bs.select(table, "Surv(event = d, time = t)"),
        bs.select("Surv(t, d) ~ .", table.assign(d=table["d"] + 1)),
        bs.select("Surv(t, d) ~ .", table.assign(d=table["d"].map({1: "Dead", 0: "Living"}))),
        bs.select("Surv(s, t, d) ~ .", table.assign(s=0)),
        bs.select(X, table[["t", "d"]], family="cox"),
        bs.select(X, structured, family="cox"),
        bs.select(X, structured),
    ]
    for fit in fits:
        np.testing.assert_allclose(fit.inclusion, wanted, atol=1e-9)


def test_a_column_that_the_strata_hold_is_left_out():
    fit = bs.select(LATE + " + I(site == 'east')", TABLE)
    assert fit.inclusion.iloc[-1] == 0
    np.testing.assert_allclose(fit.inclusion[:-1], bs.select(LATE, TABLE).inclusion)


def test_log_scores_are_near_the_true_ones():
    new = lifetimes(5, 2000)
    rate = np.exp(0.8 * new["x0"])
    truth = new["d"] * np.log(rate) - rate * new["t"]
    scores = bs.regress("Surv(t, d) ~ .", lifetimes(4, 1000)).log_score(new)
    assert scores.mean() == pytest.approx(truth.mean(), abs=0.02)


def test_no_curve_goes_beyond_the_follow_up():
    with pytest.warns(bs.BayesiftWarning, match="no survival at 1 time"):
        curves = bs.regress(RIGHT, TABLE).predict_survival(TABLE[:1], [0, 1000])
    np.testing.assert_array_equal(curves, [[1, np.nan]])


def test_the_command_line_goes_from_a_file_to_curves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("all.csv", index=False)
    main(["select", "all.csv", "--formula", LATE, "--save", "a.fit", "--report", "a.html"])
    main(["predict", "a.fit", "all.csv", "--times", "5,30", "--output", "out.csv"])
    wanted = bs.select(LATE, TABLE).predict_survival(TABLE, [5, 30])
    np.testing.assert_allclose(pd.read_csv("out.csv")[["mean[5]", "mean[30]"]], wanted, rtol=1e-5)
    assert "same effect on the hazard at all times" in (tmp_path / "a.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(stop - 3, dead) ~ a", {}, "'stop - 3' is -\\d.* a time of 0 or more"),
        ("Surv(stop, dead == 7) ~ a", {}, "has no events"),
        ("Surv(stop, stop, dead) ~ a", {}, "later than the start"),
        ("Surv(stop, grade) ~ a", {}, "Say which of them is the event"),
        ("Surv(stop, site) ~ a", {}, "Say which of them is the event"),
        ("Surv(stop, dead, type = 'left') ~ a", {}, "right-censored"),
        ("Surv(stop, dead) ~ a + log(stop)", {}, "'stop' is part of the outcome"),
        ("Surv(stop, dead) ~ a * strata(site)", {}, "cannot be part of an interaction"),
        ("Surv(stop, dead) ~ a - 1", {}, "cannot take a formula with - 1"),
        ("Surv(stop, dead) ~ a", {"family": "poisson"}, "cannot take Surv"),
        ("Surv(stop, dead) ~ a", {"time": "start"}, "cannot take time="),
        ("stop ~ a", {"family": "cox"}, "needs an outcome of the form Surv"),
        ("stop ~ a + strata(site)", {}, "strata\\(\\) is for"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(formula, options, message):
    with pytest.raises(bs.BayesiftError, match=message):
        bs.select(formula, TABLE, **options)
