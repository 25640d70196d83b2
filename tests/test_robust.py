"""Robust errors: against R's sandwich, and by how often they mislead."""

import numpy as np
import pandas as pd
import pytest
from conftest import reference
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import eigh
from scipy.special import expit

import bayesift as bs

R = reference("sandwich")
TABLE = pd.DataFrame(R["table"])
FAMILIES = {"level": {}, "sick": {}, "visits": {"family": "poisson"}, "wins": {"trials": "n"}}
SAMPLING = {"weights": "w", "weight_type": "sampling"}


@pytest.mark.parametrize("name", R["fits"])
def test_estimates_are_those_of_r_and_errors_at_least_its_sandwich(name):
    y, theirs = name.removeprefix("weighted_"), R["fits"][name]
    options = FAMILIES[y] | ({"errors": "robust"} if y == name else SAMPLING)
    ours, sd = (
        bs.regress(f"{y} ~ a + b", TABLE, **options).summary(),
        np.diag(theirs["robust"]) ** 0.5,
    )
    assert_allclose((ours["mean"] - theirs["mean"]) / sd, 0, 0, 0.1)
    # R's is low by chance for the slope of the counts, whose true sd is 0.041 without weights.
    most = [1.1, 1.45, 1.1] if y == "visits" else 1.06
    assert ((ours["sd"] / sd > 0.98) & (ours["sd"] / sd < most)).all()


@pytest.mark.parametrize("terms", ["a + b", "I(a + 1e8) + I(1e-6 * b)", "a + factor(b) - 1"])
def test_the_gaussian_covariance_is_hc3_floored_at_the_classical_one(terms):
    theirs, df = R["fits"]["level"], len(TABLE) - 3
    ratios, vectors = eigh(np.array(theirs["robust"]) * df / len(TABLE), theirs["classical"])
    root = theirs["classical"] @ vectors * np.sqrt(np.maximum(ratios, 1))
    new = TABLE[:20]
    sd = np.linalg.norm(new.assign(one=1)[["one", "a", "b"]] @ root, axis=1)
    fit, plain = (bs.regress(f"level ~ {terms}", TABLE, errors=e) for e in ("robust", "normal"))
    interval = fit.predict_interval(new, kind="mean")
    assert_allclose(interval["upper"] - plain.predict(new), stats.t(df).ppf(0.975) * sd, 1e-5)
    assert (fit.r2, fit.sigma2.mean()) == pytest.approx((plain.r2, plain.sigma2.mean()))


def survey(rng):
    X = rng.normal(size=(600, 4))
    return X, rng.random(600) < expit(0.7 * X[:, 0]), {"weights": rng.lognormal(5, 0.9, 600)}


def balanced_with_rare_dummies(rng):
    X = np.c_[rng.normal(size=1000), rng.random((1000, 3)) < 0.015]
    y = rng.random(1000) < expit(0.7 * X[:, 0] - 3)
    return X, y, {"weights": np.where(y, 10.5, 0.5)}


def over_dispersed(rng):
    X = rng.normal(size=(150, 4))
    return X, rng.poisson(np.exp(2 + 0.7 * X[:, 0]) * rng.gamma(2, 0.5, 150)), {"family": "poisson"}


def unequal_trials(rng):
    X, trials = rng.normal(size=(150, 4)), rng.geometric(0.02, 150)
    mean = expit(0.7 * X[:, 0])
    return X, rng.binomial(trials, rng.beta(10 * mean, 10 - 10 * mean)), {"trials": trials}


def unequal_noise(rng):
    X = rng.normal(size=(200, 4))
    return X, 0.7 * X[:, 0] + X[:, 1] * rng.normal(size=200), {"errors": "robust"}


@pytest.mark.parametrize(
    "draw", [survey, balanced_with_rare_dummies, over_dispersed, unequal_trials, unequal_noise]
)
def test_noise_stays_out_and_the_effect_is_found(draw):
    tables = [draw(np.random.default_rng(seed)) for seed in range(25)]
    for function in bs.select, bs.screen:
        found = np.array([function(X, y, **options).inclusion for X, y, options in tables])
        assert (found[:, 1:] > 0.75).mean() < 0.05  # A rare dummy stays near its prior, 0.5.
        assert (found[:, 0] > 0.5).mean() > 0.8


def test_a_wide_table_keeps_noise_out():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(120, 300))
        y = rng.poisson(np.exp(3 + 0.6 * X[:, 0]) * rng.gamma(4, 0.25, 120))
        fit = bs.select(X, y, family="poisson", max_size=1)
        assert fit.selected() == ["x0"]
        assert "too wide" in fit.notes[-2]
        assert fit.summary().loc["x0", "sd"] > 0.035  # Poisson's is 0.018, and the truth 0.06.


@pytest.mark.parametrize(("n", "log_mean"), [(15, 5), (100, 1), (1000, -3.5)])
def test_clean_counts_get_the_textbook_numbers_as_a_rule(n, log_mean):
    alarms = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n, 2))
        y = rng.poisson(np.exp(log_mean + 0.5 * X[:, 0]))
        fit = bs.select(X, y, family="poisson")
        textbook = bs.select(X, y, family="poisson", prior="zellner-siow", errors="normal")
        assert fit.inclusion.equals(textbook.inclusion) == (fit.errors == "normal")
        alarms += fit.errors == "robust"
    assert alarms <= 3


def test_robust_errors_set_in_without_a_jump():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 80))
    fits = [
        bs.regress(x[:, None], np.round(1e6 + 1e3 * spread * noise), family="poisson")
        for spread in np.arange(1, 1.5, 0.01) / noise.std()
    ]
    assert (fits[0].errors, fits[-1].errors) == ("normal", "robust")
    steps = np.diff(np.log([fit.summary()["sd"].iloc[1] for fit in fits]))
    assert steps.max() < 0.05 < 0.3 < steps.sum()


@pytest.mark.parametrize("mean", [5, 1e4, 1e13])
def test_a_group_without_events_stays_lowest(mean):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"g": list("abcd") * 40, "x": rng.normal(size=160)})
    table["y"] = rng.poisson(mean * np.exp(0.5 * table.x) * rng.gamma(2, 0.5, 160)) * (
        table.g != "a"
    )
    fit = bs.select("y ~ g + x", table, family="poisson")
    empty, *others = fit.predict({"g": list("abcd"), "x": 0})
    assert empty < mean / 5
    assert_allclose(others, mean, 0.4)


def test_an_open_dispersion_is_estimated_from_the_rows_and_then_held():
    fit = bs.regress("visits ~ a + b", TABLE, family="negative-binomial", **SAMPLING)
    assert fit.family.dispersion == pytest.approx(0.5, abs=0.1)  # the truth
    held = bs.regress("visits ~ a + b", TABLE, family=fit.family, **SAMPLING)
    assert_allclose(fit.summary(), held.summary(), 0.01, 0.002)


def test_half_the_rows_empty_beside_huge_counts():
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"g": [0, 1] * 300, "x": rng.normal(size=600)})
    table["y"] = rng.poisson(1e10 * table.g * np.exp(0.7 * table.x) * rng.gamma(1, 1, 600))
    slope = bs.select("y ~ g + x", table, family="poisson").summary().loc["x"]
    assert 0.3 < slope["lower"] < 0.7 < slope["upper"] < 1.1


@pytest.mark.parametrize("always", [(), "g"])
@pytest.mark.parametrize(("y", "options"), [("visits", FAMILIES["visits"]), ("sick", SAMPLING)])
def test_an_empty_group_under_a_flat_prior_leaves_the_other_slopes_alone(y, options, always):
    table = TABLE.assign(g=TABLE.index < 100)
    table.loc[table.g, y] = 0
    fit = bs.regress(f"{y} ~ a + b + g", table, always=always, **options)
    without = bs.regress(f"{y} ~ a + b", table[100:], **options).summary()
    assert fit.errors == "robust"
    assert_allclose(fit.summary()["sd"][without.index], without["sd"], 0.15)
    assert ((fit.summary()["mean"] - without["mean"]).abs() / without["sd"]).max() < 0.25


def test_a_named_prior_warns_and_the_default_adapts():
    quine = bs.dataset("quine")
    for function in bs.select, bs.regress, bs.screen:
        with pytest.warns(bs.BayesiftWarning, match="negative-binomial.*errors='robust'"):
            function("Days ~ .", quine, family="poisson", prior="unit")
    for function in bs.select, bs.regress:
        fit = function("Days ~ .", quine, family="poisson")
        [note] = fit.notes
        assert note.startswith("Over-dispersion")
        assert "with robust errors" in str(fit)
        assert function("Days ~ .", quine, family="poisson", errors="normal").notes == []


@pytest.mark.parametrize("y", ["level", "visits", "wins"])
def test_refits_the_printed_call_and_stored_fits_keep_the_errors(y, tmp_path):
    options = FAMILIES[y] | (SAMPLING | {"errors": "robust"} if y == "level" else {})
    fit = bs.select(f"{y} ~ a + b", TABLE, **options)
    named = bs.select(f"{y} ~ a + b", TABLE, prior="unit", **options | {"errors": "robust"})
    assert_allclose(fit.sensitivity(["unit"]).loc[named.inclusion.index, "unit"], named.inclusion)
    assert "errors='robust'" in fit._record.call
    assert_allclose(eval(fit._record.call, {"bs": bs, "table": TABLE}).summary(), fit.summary())
    models = {"small": fit.model("a"), "large": fit.model(["a", "b"])}
    top = fit.top_models().set_index("terms")["log_bayes_factor"]
    assert_allclose(bs.compare(models)["log_bayes_factor"], top[[("a",), ("a", "b")]], 1e-6)
    with pytest.raises(bs.BayesiftError, match="their errors"):
        bs.compare(models | {"own": bs.regress(f"{y} ~ a", TABLE, prior="adaptive", **options)})
    fit.save(tmp_path / "fit")
    stored = bs.load(tmp_path / "fit")
    assert stored.errors == "robust"
    assert_allclose(stored.predict_interval(TABLE[:9]), fit.predict_interval(TABLE[:9]))
    if y == "level":
        assert_allclose(
            stored.sensitivity(["unit"]).loc[named.inclusion.index, "unit"], named.inclusion
        )


@pytest.mark.parametrize("draw", [over_dispersed, unequal_trials])
def test_prediction_intervals_follow_the_noise_that_was_found(draw):
    inside = []
    for seed in range(8):
        (X, y, options), (new, truth, more) = (
            draw(np.random.default_rng([seed, i])) for i in (0, 1)
        )
        fit = bs.regress(X, y, **options)
        ends = fit.predict_interval(new, 0.9, trials=more.get("trials"))
        inside.append(((ends["lower"] <= truth) & (truth <= ends["upper"])).mean())
    assert 0.88 < np.mean(inside) < 0.96


@pytest.mark.parametrize("draw", [over_dispersed, unequal_trials])
def test_log_scores_follow_the_noise_that_was_found(draw):
    X, y, options = draw(np.random.default_rng(0))
    fit, trials = bs.regress(X, y, **options), 40 if "trials" in options else None
    counts = np.arange(3000 if trials is None else trials + 1)
    chances = np.exp(fit.log_score(X[:1].repeat(len(counts), axis=0), counts, trials=trials))
    row = fit.predict_interval(X[:1], trials=trials).iloc[0]
    assert chances.sum() == pytest.approx(1, abs=0.002)
    assert chances @ counts == pytest.approx(row["mean"], rel=0.01)
    assert np.sqrt(chances @ (counts - row["mean"]) ** 2) == pytest.approx(row["sd"], rel=0.02)


def test_a_normal_prior_takes_its_scales_from_the_rows():
    sd = {name: TABLE.level.std() / TABLE[name].std() for name in "ab"}
    default, spelled = (
        bs.regress("level ~ a + b", TABLE, prior=prior, errors="robust").log_bayes_factor
        for prior in (bs.Normal(), bs.Normal(sd=sd))
    )
    assert default == pytest.approx(spelled)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"errors": "robsut"}, "Did you mean 'robust'"),
        ({"errors": "robust", "prior": bs.Normal(noise_sd=1)}, "cannot take errors='robust'"),
        ({**SAMPLING, "prior": bs.NormalInverseGamma(0, 1, 1, 1)}, "or sampling weights"),
    ],
)
def test_what_cannot_be_served_is_refused(options, message):
    with pytest.raises(bs.BayesiftError, match=message):
        bs.regress("level ~ a", TABLE, **options)


@pytest.mark.parametrize(("n", "p"), [(40, 4), (100, 8)])
def test_predictions_add_up_when_the_full_model_is_not_chosen(n, p):
    ratios = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(n, p)), rng.poisson(5 * rng.gamma(0.5, 2, n))
        fit = bs.select(X, y, family="poisson")
        assert fit.errors == "robust"
        ratios.append(fit.predict(X).sum() / y.sum())
    assert_allclose(ratios, 1, 0.08)


@pytest.mark.parametrize("family", ["poisson", "negative-binomial"])
def test_sparse_counts_get_no_wild_prediction(family):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = np.c_[np.arange(60) < 8, rng.lognormal(size=60), rng.normal(size=(60, 2))]
        y = rng.poisson(0.2 * (1 - X[:, 0]))
        weights = rng.lognormal(size=60) if family == "poisson" else None
        fit = bs.regress(X, y, family=family, weights=weights)
        assert fit.predict(X).max() < 10 * y.max()


@pytest.mark.parametrize("formula", ["y ~ g + x0 + x1 + x2", "y ~ 0 + g + x0 + x1 + x2"])
def test_predictions_add_up_within_the_groups_that_every_model_holds(formula):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(size=(90, 3))).add_prefix("x").assign(g=list("abc") * 30)
        table["y"] = rng.poisson(5 * rng.gamma(0.5, 2, 90))
        means = bs.select(formula, table, family="poisson", always="g").predict(table)
        assert_allclose(means.groupby(table.g).sum(), table.y.groupby(table.g).sum(), 0.06)


def test_the_weighted_negative_binomial_has_the_sandwich_of_the_expected_information():
    quine = bs.dataset("quine")
    X = pd.get_dummies(quine.drop(columns="Days"), drop_first=True).to_numpy(float)
    y, w = quine["Days"].to_numpy(), np.random.default_rng(201).lognormal(size=len(X))
    design, beta = np.c_[np.ones(len(X)), X], np.r_[3.0, np.zeros(6)]
    for _ in range(40):  # Fisher scoring, at a dispersion of 0.8
        mean = np.exp(design @ beta)
        information, score = w * [mean, y - mean] / (1 + 0.8 * mean)
        bread = np.linalg.inv(design.T * information @ design)
        beta += bread @ design.T @ score
    score /= 1 - information * (design @ bread * design).sum(axis=1)
    hc3 = np.linalg.norm(bread @ design.T * score, axis=1)
    fit = bs.regress(X, y, family=bs.NegativeBinomial(0.8), weights=w)
    assert_allclose(fit.summary()["sd"][1:], hc3[1:], 0.1)  # The floor sets the intercept's.
    assert 1 < w @ fit.predict(X) / (w @ y) < 1.25


@pytest.mark.parametrize("verb", [bs.select, bs.regress])
def test_a_group_without_events_stays_lowest_when_two_weights_dominate(verb):
    table = pd.DataFrame({"g": list("bbbbcbbcaaab"), "y": [0, 0, 0, 0, 3, 0, 0, 1, 8, 2, 12, 0]})
    weights = [0.37, 0.97, 0.47, 14.15, 1.21, 0.37, 1.04, 3.0, 1.59, 0.12, 13.38, 1.78]
    a, b, c = verb("y ~ g", table, family="poisson", weights=weights).predict({"g": list("abc")})
    assert b < c < a


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x + g + (1 | school)"])
@pytest.mark.parametrize("label", ["a", "z"])  # The first is the reference level.
def test_a_level_of_one_row_is_no_evidence_for_its_factor(label, formula):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=400), "g": rng.choice(list("bcd"), 400)})
    table["y"] = table["x"] + rng.standard_t(3, 400)
    table["school"] = rng.integers(20, size=400)
    table["y"] += table["school"] / 5 * ("school" in formula)
    table.loc[0, ["g", "y"]], table.loc[1, "g"] = (label, 30), "m"
    fit = bs.select(formula, table, errors="robust")
    assert fit.inclusion["g"] < 0.1
    assert fit.summary().loc["x", "sd"] < 0.12


@pytest.mark.parametrize(("share", "n_noise"), [(0.05, 2), (0.2, 2), (0.2, 600)])
def test_the_only_rows_that_have_noise_are_no_outliers(share, n_noise):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(500, n_noise))).add_prefix("x")
    table["listed"], on_sale = rng.exponential(900, 500), rng.random(500) < share
    table["sale"] = pd.Series(rng.choice([*"abc"], 500)).where(on_sale)
    table["paid"] = table["listed"] - on_sale * rng.uniform(100, 300, 500)
    fit = bs.select(table, "paid", tolerance=0.05)
    assert fit.inclusion[["listed", "sale"]].min() > 0.99
    assert not any("wild" in note for note in fit.notes)


def discounted(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"listed": rng.uniform(20, 200, 500), "a": rng.normal(size=500)})
    return table.assign(paid=table.listed - (rng.random(500) < 0.05) * rng.uniform(1, 20, 500))


@pytest.mark.parametrize("wild", [[99999], [-999] * 3])
def test_beside_the_only_rows_that_have_noise_a_huge_one_is_still_wild(wild):
    for table in map(discounted, range(5)):
        table.loc[: len(wild) - 1, "paid"] = wild
        assert bs.select(table, "paid").inclusion["listed"] > 0.99


@pytest.mark.parametrize(("column", "value", "rows"), [("paid", -999, 1), ("a", np.nan, 10)])
def test_a_slip_or_some_gaps_do_not_hide_a_leak(column, value, rows):
    for table in map(discounted, range(5)):
        table["paid"] = table.listed + 20 * table.a
        table.loc[: rows - 1, column] = value
        with pytest.raises(bs.BayesiftError, match="exact function of 'listed' and 'a'"):
            bs.select(table, "paid")


def test_rounding_to_cents_does_not_make_discounts_wild():
    for table in map(discounted, range(5)):
        table["paid"] = (1.19 * table.paid).round(2)
        errors = bs.select(table, "paid").predict(table) - table.paid
        assert abs(errors.mean()) < 0.01


@pytest.mark.parametrize("dearest", [3, 8])
def test_discounts_on_cheap_prices_are_kept_too(dearest):
    for rng in map(np.random.default_rng, range(5)):
        table = pd.DataFrame({"listed": rng.uniform(2, dearest, 400), "a": rng.normal(size=400)})
        table["paid"] = (table.listed * np.where(rng.random(400) < 0.1, 0.8, 1)).round(2)
        errors = bs.select(table, "paid").predict(table) - table.paid
        assert abs(errors.mean()) < 0.01


def test_a_close_fit_of_whole_numbers_is_no_exact_rule():
    for rng in map(np.random.default_rng, range(5)):
        table = pd.DataFrame(rng.normal(size=(300, 3)), columns=[*"abc"])
        table["y"] = rng.normal(50 + 15 * table.a + table.b / 4, 0.2).round()
        table.loc[:5, "y"] = 95
        assert bs.select(table, "y").inclusion["b"] > 0.95


@pytest.mark.parametrize("rows", [1, 3])
def test_a_code_is_no_modest_departure_even_among_large_prices(rows):
    for clean in map(discounted, range(5)):
        clean *= 10
        fit = bs.select(clean.assign(paid=clean.paid.mask(clean.index < rows, -999)), "paid")
        assert abs((fit.predict(clean) - clean.paid).mean()) < 2


def test_the_refusal_of_a_leak_tells_of_rows_that_depart_from_it():
    table = discounted(0).eval("paid = listed")
    with pytest.raises(bs.BayesiftError, match="of 'listed', which"):
        bs.select(table, "paid")
    table.loc[:3, "paid"] -= [5, 8, 10, 15]
    with pytest.raises(bs.BayesiftError, match="of 'listed' in all but some outlying"):
        bs.select(table, "paid")
