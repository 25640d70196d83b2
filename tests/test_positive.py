"""The gamma family, and fits of log(y) in the original units."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import reference
from profile_truth import log_bayes_factor
from scipy import stats

import bayesift as bs
from bayesift.sklearn import BMARegressor

R = reference("families")
TABLE = pd.DataFrame(R["table"])


def costs(seed, n, noise):
    """The mean is exp(3 + x / 2), whatever g is."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=n), "g": rng.integers(2, size=n)})
    return table.assign(y=np.exp(3 + table["x"] / 2) * noise(rng, table))


def gamma_noise(rng, table):
    return rng.gamma(0.7, 1 / 0.7, len(table))


def test_one_model_is_that_of_glm():
    fit = bs.regress("cost ~ a + b + g", TABLE, family="gamma")
    np.testing.assert_allclose(fit.summary()["mean"], R["fits"]["gamma"]["mean"], atol=1e-6)
    # R takes the expected information, and not the observed.
    np.testing.assert_allclose(fit.summary()["sd"], R["fits"]["gamma"]["sd"], rtol=0.06)
    assert fit.family.dispersion == pytest.approx(R["dispersion"], rel=0.02)


def test_bayes_factors_are_those_of_importance_sampling():
    for seed in range(3):
        table = costs(seed, 30, gamma_noise)
        X, y = (table[["x", "g"]] - table[["x", "g"]].mean()).to_numpy(), table["y"].to_numpy()

        def log_density(theta):  # The slopes are in units of the coefficient of variation.
            spread = np.exp(theta[:, 1:2])
            mean = np.exp(theta[:, :1] + spread * theta[:, 2:] @ X.T)  # noqa: B023
            logs = stats.gamma.logpdf(y, spread**-2, scale=mean * spread**2)  # noqa: B023
            return logs.sum(axis=1) + theta[:, 1] - spread[:, 0]

        truth = log_bayes_factor(log_density, np.array([3.0, 0]), X.T @ X / len(X))
        fit = bs.regress("y ~ .", table, family="gamma", prior="zellner-siow", errors="normal")
        assert fit.log_bayes_factor == pytest.approx(truth, abs=0.08)


def test_the_units_do_not_matter():
    table = costs(0, 200, lambda rng, table: rng.lognormal(0, 1.3, 200))
    fits = [bs.select(f"I(y * {unit}) ~ .", table, family="gamma") for unit in (1e-9, 1e18)]
    assert fits[0].errors == "robust"
    np.testing.assert_allclose(fits[0].inclusion, fits[1].inclusion, atol=1e-4)
    small, large = (fit.predict_interval(table[:3]) for fit in fits)
    np.testing.assert_allclose(small * 1e27, large, rtol=1e-3)


def test_gamma_intervals_cover_and_scores_are_the_true_ones():
    fit, new = (
        bs.select("y ~ .", costs(1, 1500, gamma_noise), family="gamma"),
        costs(2, 1500, gamma_noise),
    )
    ends = fit.predict_interval(new, 0.8)
    assert (new["y"] < ends["lower"]).mean() == pytest.approx(0.1, abs=0.03)
    assert (new["y"] > ends["upper"]).mean() == pytest.approx(0.1, abs=0.03)
    truth = stats.gamma.logpdf(new["y"], 0.7, scale=np.exp(3 + new["x"] / 2) / 0.7)
    assert fit.log_score(new).mean() == pytest.approx(truth.mean(), abs=0.01)


@pytest.mark.parametrize("log", ["log", "np.log10"])
def test_original_units_have_the_right_mean_when_the_spread_differs(log, tmp_path):
    def noise(rng, table):
        shape = np.where(table["g"], 0.6, 4)
        return rng.gamma(shape, 1 / shape)

    fits = [bs.select(f"{log}(y) ~ .", costs(seed, 2000, noise)) for seed in range(8)]
    new = pd.DataFrame({"x": 1, "g": [0, 1]})
    each = [fit.predict(new, original_units=True) for fit in fits]
    np.testing.assert_allclose(np.mean(each, axis=0), np.exp(3.5), rtol=0.05)
    fit, means = fits[0], each[0]
    ends = fit.predict_interval(new, kind="mean", original_units=True)
    assert ((ends["lower"] < means) & (means < ends["upper"])).all()
    ratio = fit.summary(exponentiate=True).loc["x", "mean"]
    assert ratio == pytest.approx(np.exp(0.5), rel=0.05)
    assert fit.contrast({"x": 1}, {"x": 0}, ratio=True)["mean"] == pytest.approx(ratio)
    fit.save(tmp_path / "a.fit")
    pd.testing.assert_series_equal(
        bs.load(tmp_path / "a.fit").predict(new, original_units=True), means
    )


@pytest.mark.parametrize(("column", "value"), [("x", 999), ("x", 15), ("y", 1e12)])
def test_one_miscoded_row_leaves_the_original_units_alone(column, value):
    table = costs(6, 500, lambda rng, table: rng.lognormal(0, 0.4, 500))
    spoiled = table.assign(**{column: table[column].mask(table.index == 5, value)})
    means = bs.select("log(y) ~ .", spoiled).predict(table, original_units=True)
    assert means.mean() == pytest.approx(table["y"].mean(), rel=0.04)


@pytest.mark.parametrize(
    ("terms", "always"), [("x + h", []), ("x + (1 | h)", []), ("x + h", ["h"])]
)
def test_gamma_finds_the_levels_of_a_large_factor(terms, always):
    effects = np.random.default_rng(0).normal(0, 0.5, 20)
    table = costs(7, 1000, lambda rng, _: np.exp(np.tile(effects, 50)) * rng.gamma(4, 0.25, 1000))
    table["h"] = pd.Categorical(table.index % 20)
    fit = bs.select(f"y ~ {terms}", table, family="gamma", always=always)
    assert fit.inclusion.min() > 0.99
    assert fit.family.dispersion == pytest.approx(0.25, rel=0.15)
    np.testing.assert_allclose(fit.group_effects("h")["mean"], effects - effects.mean(), atol=0.25)


def test_gamma_survives_gaps_and_leverage_in_a_column_that_belongs_in_logs():
    table = costs(8, 80, gamma_noise)
    table = table.assign(y=table["y"] * np.exp(2 * table["x"]), x=np.exp(2.5 * table["x"]))
    fit = bs.select("y ~ .", table.assign(x=table["x"].mask(table.index % 4 == 0)), family="gamma")
    with pytest.warns(bs.BayesiftWarning, match="held down"):
        ends = fit.predict_interval(table, kind="mean")
    assert ((ends["lower"] < ends["mean"]) & (ends["mean"] < ends["upper"])).all()
    assert any("belong in the formula as its log" in note for note in fit.notes)


def test_a_skewed_positive_outcome_earns_a_note_that_names_both_remedies():
    def noted(formula, table):
        return [n for n in bs.select(formula, table).notes if "'gamma'" in n and "log(y)" in n]

    table = costs(4, 200, gamma_noise)
    assert noted("y ~ .", table)
    assert not noted("log(y) ~ .", table)
    assert not noted("y ~ x", table.assign(y=np.r_[1e4, 20 + np.log(table["y"][1:])]))


def test_the_regressor_takes_a_family():
    table = costs(5, 300, gamma_noise)
    estimator = BMARegressor(family="gamma").fit(table[["x", "g"]], table["y"])
    wanted = bs.select("y ~ .", table, family="gamma").predict(table)
    np.testing.assert_allclose(estimator.predict(table[["x", "g"]]), wanted)
    assert estimator.coef_ == pytest.approx([0.5, 0], abs=0.15)
    with pytest.raises(bs.BayesiftError, match="predicts an amount"):
        BMARegressor(family="ordinal").fit(table[["x"]], table["g"])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(cost * b) ~ a", {}, "is 0 in the row .* Fit whether it is above 0 as one model"),
        ("o ~ a", {}, "must be above 0"),
        ("cost ~ a", {"weights": "w", "weight_type": "precision"}, "cannot take precision"),
    ],
)
def test_what_gamma_cannot_fit_is_refused_by_name(formula, options, message):
    with pytest.raises(bs.BayesiftError, match=message):
        bs.select(formula, TABLE, family="gamma", **options)


def test_original_units_need_a_log():
    with pytest.raises(bs.BayesiftError, match="written as log"):
        bs.regress("o ~ a", TABLE).predict(TABLE, original_units=True)


def test_nothing_is_compiled_for_a_family_that_is_not_used():
    script = """
import bayesift as bs
from bayesift.families import FAMILIES
from bayesift.kernels import profile
bs.select("type ~ glu", bs.dataset("pima"))
own = {n: getattr(f, "derivatives", None) for n, f in FAMILIES.items()}
print([n for n, d in own.items() if "address" in getattr(d, "__dict__", ())])
print(profile._address.cache_info().currsize, profile._evaluate.signatures)
"""
    bs.select("type ~ glu", bs.dataset("pima"))
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "['binomial']\n0 []\n"
    assert "compiling" not in done.stderr  # nor again, for the one that is


LOG_LINKS = [("log(y)", None), ("y", "gamma"), ("y", "poisson")]


def _fit_and_predictor(outcome, family, table, **options):
    fit = bs.select(f"{outcome} ~ .", table, family=family, **options)
    return fit, {"original_units": family is None}


@pytest.mark.parametrize(("outcome", "family"), LOG_LINKS)
def test_a_column_that_belongs_in_logs_sends_no_mean_far_above_the_outcome(
    outcome, family, tmp_path
):
    rng = np.random.default_rng(0)
    x = np.r_[rng.lognormal(size=600), 200, 1e6]
    table = pd.DataFrame({"x": x, "y": np.ceil(50 * x**0.7 * rng.lognormal(0, 0.3, 602))})
    fit, units = _fit_and_predictor(outcome, family, table[:300])
    fit.save(tmp_path / "fit.bs")
    with pytest.warns(bs.BayesiftWarning, match="held down"):
        means, ends = fit.predict(table, **units), fit.predict_interval(table, **units)
    with pytest.warns(bs.BayesiftWarning, match="held down"):
        np.testing.assert_allclose(bs.load(tmp_path / "fit.bs").predict(table, **units), means)
    assert means[300:600].sum() == pytest.approx(table["y"][300:600].sum(), rel=0.15)
    assert means[:600].max() < means[600] < means[601] < 5 * table["y"][:300].max()
    assert ends["lower"][600] < table["y"][600] < ends["upper"][600]
    np.testing.assert_allclose(ends["mean"], means, rtol=1e-6)
    named, units = _fit_and_predictor(outcome, family, table[:300], prior="unit", errors="normal")
    assert named.predict(table[600:601], **units).iloc[0] > 1e6


@pytest.mark.parametrize(("outcome", "family"), LOG_LINKS)
def test_steady_growth_is_forecast_beyond_every_fitted_outcome(outcome, family):
    truth = 20 * np.exp(np.arange(150) / 30)
    table = pd.DataFrame({"t": np.arange(150) / 12, "y": np.random.default_rng(0).poisson(truth)})
    fit, units = _fit_and_predictor(outcome, family, table[:100])
    np.testing.assert_allclose(fit.predict(table[100:], **units), truth[100:], rtol=0.15)
