"""Tables with gaps: against a joint sampler, against a known truth, and under symmetries."""

import numpy as np
import pandas as pd
import pytest
from conftest import random_table
from joint_sampler import joint_inclusion, table_with_gaps
from scipy import sparse
from scipy.special import expit

import bayesift as bs
from bayesift.sklearn import BayesianSelector, BMAClassifier, BMARegressor


def with_gaps(table, share=0.15, seed=0):
    predictors = table.filter(regex="^[xf]")
    lost = np.random.default_rng(seed).random(predictors.shape) < share
    return table.assign(**predictors.mask(lost))


def correlated(rng, n, p=4):
    X = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1))) / np.sqrt(2)
    return pd.DataFrame(X).add_prefix("x")


def z_scores(fit, truth):
    table = fit.summary().loc[list(truth)]
    return ((table["mean"] - pd.Series(truth)) / table["sd"]).abs()


@pytest.mark.parametrize("kind", [0.15, "outcome"])
def test_inclusion_is_that_of_a_joint_sampler(kind):
    gaps = []
    for seed in range(3):
        X, y = table_with_gaps(kind, seed)
        fit = bs.select(X, y, prior=bs.GPrior(len(y)), model_prior="uniform")
        gaps.append(np.abs(fit.inclusion - joint_inclusion(X, y, 500)).max())
    assert np.mean(gaps) < 0.05


def test_every_row_with_an_outcome_is_used():
    table = with_gaps(random_table(0, 200, numbers=30).drop(columns="w"), 0.04)
    table.loc[:4, "y"] = np.nan
    before = table.copy()
    fit = bs.regress("y ~ .", table)
    assert fit.n_rows == 195
    assert "Left out 5 of 200 rows for missing values in 'y' (5)." in fit.notes
    assert any(note.startswith("Imputed missing values in 'x") for note in fit.notes)
    pd.testing.assert_frame_equal(table, before)
    with pytest.raises(bs.BayesiftError, match="more than half"):
        bs.regress("y ~ .", table, incomplete="drop")
    with pytest.raises(bs.BayesiftError, match="incomplete"):
        bs.regress("y ~ .", table, incomplete="fill")


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("mechanism", ["chance", "column", "outcome"])
def test_many_rows_find_the_true_coefficients(family, mechanism):
    rng = np.random.default_rng(1)
    table = correlated(rng, 10_000)
    eta = 0.8 * table["x0"] - 0.4 * table["x1"]
    table["y"] = {
        "gaussian": eta + rng.normal(size=len(eta)),
        "binomial": rng.binomial(1, expit(eta)),
        "poisson": rng.poisson(np.exp(eta)),
    }[family]
    driver = {"chance": rng.normal(size=len(eta)), "column": table["x1"], "outcome": table["y"]}
    high = driver[mechanism] > np.quantile(driver[mechanism], 0.7) - 1e-9
    table.loc[high & (rng.random(len(eta)) < 0.7), ["x0", "x2"]] = np.nan
    fit = bs.regress("y ~ .", table, family=family)
    assert z_scores(fit, {"x0": 0.8, "x1": -0.4, "x2": 0, "x3": 0}).max() < 3.3


def test_noisier_incomplete_rows_do_not_inflate_an_effect():
    rng = np.random.default_rng(2)
    table, sloppy = correlated(rng, 5000), rng.random(5000) < 0.35
    table["y"] = table["x0"] + rng.normal(size=5000) * (1 + sloppy)
    table.loc[sloppy, ["x0", "x1"]] = np.nan
    assert z_scores(bs.regress("y ~ .", table), {"x0": 1, "x1": 0}).max() < 3


def test_a_nearly_separated_outcome_lets_no_noise_in():
    worst = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        table = correlated(rng, 150, 5)
        table["y"] = rng.random(150) < expit(8 * table["x0"] + 5 * table["x1"])
        fit = bs.select("y ~ .", with_gaps(table, 0.1, seed))
        assert fit.inclusion["x0"] > 0.99
        worst.append(fit.inclusion[2:].max())
    assert np.mean(np.array(worst) > 0.9) <= 0.1


def test_gaps_add_no_information_about_a_rare_outcome():
    rng = np.random.default_rng(18)
    table = correlated(rng, 6000, 2)
    table["y"] = rng.random(6000) < expit(2.5 * table["x0"] - 6)
    lacking = table.assign(x0=table["x0"].mask(np.arange(6000) % 3 == 0))
    fits = bs.regress("y ~ .", table), bs.regress("y ~ .", lacking)
    whole, imputed = (fit.summary().loc["x0", "sd"] for fit in fits)
    assert whole < imputed < 1.4 * whole


def test_a_mostly_missing_effect_is_not_put_down_to_its_neighbour():
    covered = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        table = correlated(rng, 300, 3).assign(y=lambda t, rng=rng: t["x0"] + rng.normal(size=300))
        ends = bs.regress("y ~ .", table.assign(x0=table["x0"][:20])).summary().loc["x1"]
        covered.append(ends["lower"] < 0 < ends["upper"])
    assert np.mean(covered) >= 0.85


def test_a_column_that_only_the_cases_have_gets_a_wide_interval():
    rng = np.random.default_rng(16)
    table = correlated(rng, 1000, 2)
    table["y"] = rng.random(1000) < expit(table["x0"])
    whole = bs.regress("y ~ .", table).summary().loc["x1"]
    cases = bs.regress("y ~ .", table.assign(x1=table["x1"].where(table["y"]))).summary().loc["x1"]
    assert cases["lower"] < 0 < cases["upper"]
    assert cases["sd"] > 4 * whole["sd"]


def test_a_column_that_is_known_in_three_rows_decides_nothing():
    inclusion = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        table = correlated(rng, 300)
        table["y"] = table["x0"] + 0.5 * table["x1"] + rng.normal(size=300)
        inclusion.append(bs.select("y ~ .", table.assign(x3=table["x3"][:3])).inclusion)
    inclusion = pd.DataFrame(inclusion)
    assert inclusion["x3"].max() < 0.9
    assert inclusion["x1"].mean() > 0.9


def test_a_leak_beside_gaps_is_named():
    table = with_gaps(random_table(17, 100))
    with pytest.raises(bs.BayesiftError, match="exact function of 'copy'"):
        bs.select("y ~ .", table.assign(copy=table["y"] / 16))


def test_transformations_interactions_and_factors_may_have_gaps():
    rng = np.random.default_rng(3)
    table = correlated(rng, 6000).assign(x0=lambda t: np.exp(t["x0"]))
    table["f"] = pd.cut(table["x3"], [-9, -0.5, 0.5, 9], labels=list("abc"))
    rest = 0.5 * table["x1"] * table["x2"] + 0.7 * (table["f"] == "c") + rng.normal(size=6000)
    table["y"] = np.log(table["x0"]) + rest
    fit = bs.regress("y ~ log(x0) + x1 * x2 + f + ns(x3, 2)", with_gaps(table))
    truth = {"log(x0)": 1, "x1": 0, "x1:x2": 0.5, "f[b]": 0, "f[c]": 0.7}
    assert z_scores(fit, truth).max() < 3.3


@pytest.mark.parametrize("options", [{"always": "g"}, {}, {"time": "t"}])
def test_a_cell_is_filled_from_its_group_or_its_neighbours(options):
    rng, t = np.random.default_rng(4), np.arange(2000)
    if "time" in options:
        x, rest = rng.normal(size=(2, 2000)).cumsum(axis=1)
    else:
        x, rest = rng.normal(size=(2, 2000)) + 10 * rng.normal(size=(2, 100))[:, t % 100]
    table = pd.DataFrame({"x": x, "y": 0.3 * x + rest, "g": pd.Categorical(t % 100), "t": t})
    formula = "y ~ x" if "time" in options else "y ~ x + g"
    assert z_scores(bs.regress(formula, with_gaps(table), **options), {"x": 0.3}).max() < 3


def test_the_order_and_units_of_rows_and_columns_do_not_matter():
    table = with_gaps(random_table(5, 150).drop(columns="w"))
    fit = bs.select("y ~ .", table)
    other = table.sample(frac=1, random_state=0).iloc[:, ::-1]
    other = other.assign(x0=other["x0"] * 1e6, x1=other["x1"] + 1e5)
    shuffled = bs.select("y ~ .", other).inclusion[fit.inclusion.index]
    np.testing.assert_allclose(shuffled, fit.inclusion, atol=1e-6)


def test_the_reference_level_hardly_matters():
    table = with_gaps(random_table(5, 150, factors=(4,)))
    first, second = (bs.select(f"y ~ x0 + x1 + x2 + relevel(f0, '{k}')", table) for k in "ad")
    np.testing.assert_allclose(first.inclusion, second.inclusion, atol=0.01)


@pytest.mark.parametrize("binary", [False, True])
def test_frequency_weights_are_repeated_rows(binary):
    table = with_gaps(random_table(6, 120))
    table = table.assign(
        w=np.ceil(table["w"]).astype(int), y=table["y"] > 2 if binary else table["y"]
    )
    counted = bs.select("y ~ .", table, weights="w", weight_type="frequency")
    repeated = bs.select("y ~ . - w", table.loc[table.index.repeat(table["w"])])
    assert counted.n_rows == repeated.n_rows
    np.testing.assert_allclose(counted.inclusion, repeated.inclusion, atol=1e-4)


def test_sparse_and_dense_arrays_agree_and_are_left_alone():
    rng = np.random.default_rng(7)
    X = rng.normal(size=(100, 6)) * (rng.random((100, 6)) < 0.5)
    y = X[:, 0] + rng.normal(size=100)
    X[rng.random(X.shape) < 0.1] = np.nan
    stored = sparse.csc_array(X)
    first, second = bs.select(X, y), bs.select(stored, y)
    np.testing.assert_allclose(first.inclusion, second.inclusion, atol=1e-9)
    np.testing.assert_allclose(first.predict(X), second.predict(stored), atol=1e-9)
    assert np.isnan(X).sum() == np.isnan(stored.data).sum() > 0


def test_a_wide_table_keeps_an_effect_from_its_neighbours():
    rng = np.random.default_rng(8)
    X = rng.normal(size=(300, 600))
    X[:, 1:4] = 0.9 * X[:, :1] + np.sqrt(0.19) * X[:, 1:4]
    y = 2 * X[:, 0] + rng.normal(size=300)
    X[rng.random(X.shape) < 0.2] = np.nan
    fit = bs.select(X, y, tolerance=0.05)
    assert fit.selected() == ["x0"]
    assert z_scores(fit, {"x0": 2}).max() < 3
    assert np.isfinite(fit.predict_interval(X)).all(axis=None)


def test_screen_tests_each_column_on_what_is_known_of_it():
    rng = np.random.default_rng(9)
    table = correlated(rng, 3000, 2).assign(x2=rng.normal(size=3000))
    table["y"] = 2 * table["x0"] + 0.1 * table["x1"] + rng.normal(size=3000)
    table.loc[::3, ["x1", "x2"]] = np.nan
    imputed = bs.screen("y ~ .", table, always="x0")
    dropped = bs.screen("y ~ .", table, always="x0", incomplete="drop")
    assert imputed.attrs["n_rows"] == 3000
    np.testing.assert_allclose(np.sqrt(imputed["f"]), np.sqrt(dropped["f"]), atol=0.15)


class TestBlankLabels:
    rng = np.random.default_rng(10)
    has = rng.random(600) < 0.8
    table = pd.DataFrame({"area": has * rng.uniform(1, 2, 600), "y": rng.normal(size=600) + has})
    labels = rng.choice(["brick", "wood"], 600)

    @pytest.mark.parametrize(
        ("column", "is_level"),
        [
            (np.where(has, labels, None), True),  # where the area is 0
            (np.where(np.arange(600) % 3, None, labels), True),  # most rows
            (np.where(np.arange(600) % 3, "yes", None), True),  # a tick box
            (np.where(np.arange(600) % 3, labels, None), False),
        ],
    )
    def test_a_blank_is_a_level_only_where_it_is_an_answer(self, column, is_level):
        fit = bs.regress("y ~ area + garage", self.table.assign(garage=column))
        assert ("garage[(blank)]" in fit.summary().index) == is_level
        assert any("taken as an answer" in note for note in fit.notes) == is_level
        assert np.isfinite(fit.predict({"area": 0, "garage": None})).all()

    def test_gaps_that_follow_the_outcome_are_no_effect(self):
        lost = (self.table["y"] > 1) & (np.arange(600) % 3 > 0)
        fit = bs.select(
            "y ~ area + garage", self.table.assign(garage=np.where(lost, None, self.labels))
        )
        assert fit.inclusion["garage"] < 0.2
        assert any("unusually high or low" in note and "garage" in note for note in fit.notes)


@pytest.mark.parametrize("spread", [0, 5])
def test_a_large_factor_may_have_gaps_that_follow_the_outcome(spread):
    rng, group = np.random.default_rng(15), np.arange(3000) % 30
    table = pd.DataFrame({"x": rng.normal(size=3000), "g": pd.Categorical(group)})
    own = table["x"] + rng.normal(size=3000)
    table["y"] = own + spread * rng.normal(size=30)[group]
    table.loc[(own > 0) & (rng.random(3000) < 0.3), "g"] = None
    fit = bs.select("y ~ .", table)
    assert fit.n_rows == 3000
    assert fit.inclusion["g"] == pytest.approx(float(spread > 0), abs=0.1)
    assert z_scores(fit, {"x": 1}).max() < 3
    assert fit.summary().loc["x", "sd"] < 0.025
    assert len(fit.group_effects("g")) == 30
    absorbed = bs.select("y ~ .", table, always="g")
    assert absorbed.n_rows == table["g"].count()


class TestPrediction:
    rng = np.random.default_rng(11)
    table = correlated(rng, 6000).assign(f=rng.choice(list("abc"), 6000))
    eta = 1.5 * table["x0"] - table["x1"] + (table["f"] == "c")
    table["y"] = eta + rng.normal(size=6000) / 2
    chance = rng.random(6000)

    @pytest.mark.parametrize("fitted_share", [0, 0.2])
    def test_intervals_cover_rows_with_gaps_also_after_storing(self, fitted_share, tmp_path):
        fit = bs.select("y ~ .", with_gaps(self.table[:2000], fitted_share))
        new = with_gaps(self.table[2000:], 0.3, seed=1)
        ends = fit.predict_interval(new, 0.9)
        covered = (ends["lower"] < new["y"]) & (new["y"] < ends["upper"])
        for _, rows in covered.groupby(new["x0"].isna()):
            assert 0.87 < rows.mean() < 0.93
        assert np.isfinite(fit.log_score(new)).all()
        fit.save(tmp_path / "fit")
        pd.testing.assert_frame_equal(bs.load(tmp_path / "fit").predict_interval(new, 0.9), ends)

    def test_a_missing_cell_follows_the_rest_of_its_row(self):
        fit = bs.regress("y ~ .", self.table)
        got = fit.predict_interval({"x0": np.nan, "x1": 1, "x2": 1, "x3": 1, "f": "a"}).iloc[0]
        # Given three others, x0 has the mean 3/4 and the variance 5/8.
        assert got["mean"] == pytest.approx(1.5 * 0.75 - 1, abs=0.06)
        assert got["sd"] == pytest.approx(np.sqrt(1.5**2 * 5 / 8 + 0.25), rel=0.03)

    def test_a_row_unlike_all_others_is_not_extrapolated_from(self):
        table = self.table[:200].assign(x3=lambda t: t["x2"] + 1e-3 * t["x0"] + 1e-3 * t["x3"])
        fit = bs.select("y ~ x0 + x1 + x2 + x3", table, max_size=2)
        got = fit.predict_interval({"x0": None, "x1": 0, "x2": 0, "x3": 1}).iloc[0]
        assert abs(got["mean"] - table["y"].mean()) < 0.5
        assert got["sd"] > 1.5

    def test_chances_are_averaged_and_not_plugged_in(self):
        table = self.table.assign(y=self.chance < expit(2 * self.eta))
        new = table[2000:].assign(x0=np.nan)
        chances = bs.regress("y ~ .", table[:2000]).predict(new)
        high = chances > 0.75
        assert chances[high].mean() == pytest.approx(new["y"][high].mean(), abs=0.025)

    def test_an_unseen_level_is_a_gap_with_a_warning(self):
        fit, row = bs.select("y ~ .", self.table), self.table[:1]
        with pytest.warns(bs.BayesiftWarning, match="'f' holds 'z'") as warnings:
            unseen = fit.predict_interval(row.assign(f="z"))
        assert len(warnings) == 1
        pd.testing.assert_frame_equal(unseen, fit.predict_interval(row.assign(f=None)))
        assert unseen["sd"].item() > 1.2 * fit.predict_interval(row)["sd"].item()

    def test_a_row_of_nothing_gets_the_outcome_s_own_distribution(self):
        fit = bs.regress("y ~ poly(x0, 2) + x1 * f", self.table)
        got = fit.predict_interval({"x0": None, "x1": None, "f": None}).iloc[0]
        y = self.table["y"]
        np.testing.assert_allclose(got[["mean", "sd"]], [y.mean(), y.std()], rtol=0.02)


def test_estimators_take_gaps():
    table = with_gaps(random_table(12, 200, factors=(), strength=1))
    X, y = table.filter(like="x"), table["y"]
    model = BMARegressor().fit(X, y)
    np.testing.assert_allclose(model.predict(X), bs.select(X, y).predict(X), atol=1e-8)
    assert np.isfinite(BMAClassifier().fit(X, y > 2).predict_proba(X)).all()
    assert BayesianSelector(min_features=1).fit_transform(X, y).shape[0] == 200


def test_a_stream_says_what_it_lost():
    table = with_gaps(random_table(13, 200, factors=()), 0.05)
    moments = bs.Moments.from_table(table, "y")
    lost = table.isna().any(axis=1).sum()
    assert moments.n_incomplete == lost
    with pytest.warns(bs.BayesiftWarning, match=f"Left out {lost} of 200 rows.*cannot impute"):
        bs.select(moments)
    assert bs.select(moments, incomplete="drop").n_rows == 200 - lost


def test_regressions_with_their_own_imputations_are_not_compared():
    table = with_gaps(random_table(14, 200, strength=1))
    fits = {f: bs.regress(f"y ~ {f}", table, prior="unit") for f in ("x0", "x0 + x1")}
    with pytest.raises(bs.BayesiftError, match="imputed rows"):
        bs.compare(fits)
    fit = bs.select("y ~ x0 + x1", table)
    assert len(bs.compare({"one": fit.model(["x0"]), "both": fit.model(["x0", "x1"])})) == 2


def test_a_column_that_is_constant_within_levels_gains_nothing_from_missing_labels():
    noise = []
    for seed in range(12):
        rng, group = np.random.default_rng(seed), np.arange(900) % 30
        table = pd.DataFrame({"g": pd.Categorical(group), "size": rng.normal(size=30)[group]})
        table["y"] = rng.normal(size=30)[group] + 0.5 * rng.normal(size=900)
        whole = bs.select("y ~ .", table).inclusion["size"]
        table["g"] = table["g"].mask(rng.random(900) < 0.2)
        noise.append(bs.select("y ~ .", table).inclusion["size"] - whole)
    assert np.abs(noise).max() < 0.1
