"""Average effects against their definition, and the protection of a treatment."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import random_table
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.special import expit

import bayesift as bs
from bayesift.cli import main


def confounded(seed, n=200, noise=4):
    """x0 to x5 sway the treatment strongly and the outcome weakly. The effect is 0."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 6 + noise))
    cause = X[:, :6].sum(axis=1)
    d = 0.5 * cause + rng.standard_normal(n)
    return pd.DataFrame(X).add_prefix("x").assign(d=d, y=0.12 * cause + rng.standard_normal(n))


def by_prediction(fit, table, column, high, low, weights=None):
    return [
        np.average(fit.predict(table.assign(**{column: v})), weights=weights) for v in (high, low)
    ]


def test_a_treatment_is_covered_where_an_always_term_is_not():
    found = {"treatment": [], "always": []}
    for seed in range(20):
        for how, rows in found.items():
            fit = bs.select(confounded(seed, noise=1), "y", errors="normal", **{how: "d"})
            rows.append(fit.effect("d").iloc[0])
    covers = {
        how: np.mean([row["lower"] < 0 < row["upper"] for row in rows])
        for how, rows in found.items()
    }
    assert covers["treatment"] >= 0.85
    assert covers["always"] <= 0.6


def test_the_confounders_are_listed_and_kept():
    table = confounded(0, n=400, noise=10)
    fit = bs.select(table.assign(y=table.y + table.x9), "y", treatment="d")
    parts, true = fit.confounders(), [f"x{j}" for j in range(6)]
    assert parts.loc[true, "kept"].all()
    assert parts.loc[true, "treatment"].min() > 0.99
    assert parts.loc["x9", "outcome"] > 0.99 > parts.loc["x9", "treatment"]
    assert parts["kept"].sum() < 14
    assert (fit.inclusion[true] == 1).all()
    assert str(fit).startswith("What does d do to y?\nOne more of d changes y by ")
    assert not any("name it as the treatment" in note for note in fit.notes)
    again = eval(fit._record.call, {"bs": bs, "table": table.assign(y=table.y + table.x9)})
    assert_frame_equal(again.effect(), fit.effect())


def test_a_note_points_from_always_to_treatment():
    def is_noted(table):
        notes = bs.select(table, "y", always="d", errors="normal").notes
        return any("name it as the treatment" in note for note in notes)

    tables = [confounded(seed, noise=1) for seed in range(8)]
    assert sum(map(is_noted, tables)) >= 5
    assert not any(is_noted(table.assign(d=table.d.to_numpy()[::-1])) for table in tables)


def test_a_linear_effect_is_the_coefficient(birthwt):
    fit = bs.select("bwt ~ . - low", birthwt)
    for term in "race", "smoke", "lwt":
        found = fit.effect(term, level=0.9)
        assert_allclose(found, fit.summary(0.9).loc[found.index, found.columns], 1e-5, 1e-7)
    assert list(fit.effect("race").index) == ["race[other]", "race[white]"]


@pytest.mark.parametrize("weight_type", ["precision", "sampling"])
def test_it_passes_through_interactions_and_splines(weight_type):
    table = random_table(1, n=150)
    table["y"] += 0.05 * table.x0 * (table.f0 == "b") + np.sin(table.x1 / table.x1.std())
    fit = bs.select("y ~ f0 * x0 + ns(x1, 3)", table, weights="w", weight_type=weight_type)
    weights = table.w if weight_type == "sampling" else None
    high, low = by_prediction(fit, table, "f0", "b", "a", weights)
    assert fit.effect("f0").loc["f0[b]", "mean"] == pytest.approx(high - low)
    high, low = by_prediction(fit, table, "x1", table.x1 + 1e-4, table.x1 - 1e-4, weights)
    assert fit.effect("x1").loc["x1", "mean"] == pytest.approx((high - low) / 2e-4, rel=0.02)
    assert_frame_equal(fit.effect("ns(x1, 3)"), fit.effect("x1"))


def test_a_risk_difference_and_ratio_against_draws(birthwt):
    fit = bs.regress("low ~ smoke * lwt + age", birthwt)
    beta = fit.draws(10_000, seed=1)
    risks = []
    for smoke in 1, 0:
        X = birthwt.assign(Intercept=1, smoke=smoke, **{"smoke:lwt": smoke * birthwt.lwt})
        risks.append(expit(X[beta.columns].to_numpy() @ beta.to_numpy().T).mean(axis=0))
    gaps, logs = risks[0] - risks[1], np.log(risks[0] / risks[1])
    expected = gaps.mean(), gaps.std(), *np.quantile(gaps, [0.025, 0.975])
    assert_allclose(fit.effect("smoke").iloc[0], expected, atol=0.008)
    found = np.log(fit.effect("smoke", ratio=True).iloc[0].drop("sd"))
    assert_allclose(found, [logs.mean(), *np.quantile(logs, [0.025, 0.975])], atol=0.025)


def test_frequencies_are_repeated_rows(birthwt):
    table = birthwt.assign(w=np.arange(len(birthwt)) % 3 + 1)
    formula, options = "low ~ smoke + lwt + race + ht", {"treatment": "smoke", "errors": "normal"}
    counted = bs.select(formula, table, weights="w", weight_type="frequency", **options)
    repeated = bs.select(formula, table.loc[table.index.repeat(table.w)], **options)
    assert_allclose(counted.effect(), repeated.effect(), atol=1e-4)
    assert_frame_equal(counted.confounders(), repeated.confounders(), atol=1e-4)


def test_the_ratio_of_a_logged_outcome(birthwt):
    slopes = bs.regress("log(bwt) ~ smoke + lwt", birthwt).summary().loc["smoke"]
    for log in "log", "log10":
        found = bs.regress(f"{log}(bwt) ~ smoke + lwt", birthwt).effect("smoke", ratio=True).iloc[0]
        assert_allclose(found.drop("sd"), np.exp(slopes[["mean", "lower", "upper"]]))


def test_a_function_is_changed_as_a_whole_unless_its_column_is_named(birthwt):
    fit = bs.regress("bwt ~ log(lwt) + I(age > 25) + I(ptl / (1 + ftv))", birthwt)
    for term in fit.terms:
        assert_allclose(fit.effect(term).iloc[0], fit.summary().iloc[1 + fit.terms.index(term), :4])
    slope = fit.summary().loc["log(lwt)", "mean"] * (1 / birthwt.lwt).mean()
    assert fit.effect("lwt").loc["lwt", "mean"] == pytest.approx(slope, rel=0.01)


def test_survival_has_a_hazard_ratio_and_a_difference_at_the_median_time(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"d": np.arange(120) % 2, "x": rng.standard_normal(120)})
    table["site"], table["event"] = np.arange(120) // 60, rng.random(120) < 0.8
    table["time"] = rng.exponential(np.exp(table.site - 0.7 * table.d - table.x))
    fit = bs.select("Surv(time, event) ~ d + x + strata(site)", table, treatment="d")
    hazard = fit.summary(exponentiate=True).loc["d", ["mean", "sd", "lower", "upper"]]
    assert_allclose(fit.effect(ratio=True).loc["d"], hazard, 1e-5)
    [(_, time)] = fit.effect().index
    assert (table.time <= time).sum() == 60
    high, low = (fit.predict_survival(table.assign(d=d), [time]).mean().item() for d in (1, 0))
    assert fit.effect().iloc[0, 0] == pytest.approx(high - low, abs=0.005)
    fit.save(tmp_path / "fit")
    assert_frame_equal(bs.load(tmp_path / "fit").effect(), fit.effect())
    late = bs.regress("Surv(start, time, event) ~ d + x", table.assign(start=table.time / 9))
    with pytest.raises(bs.BayesiftError, match="ratio=True"):
        late.effect("d")


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_classes_have_a_row_each(birthwt, family):
    table = birthwt.assign(size=pd.qcut(birthwt.bwt, 3, labels=["small", "middling", "large"]))
    fit = bs.regress("size ~ smoke + lwt + race", table, family=family)
    high, low = (fit.predict(table.assign(smoke=value)).mean() for value in (1, 0))
    found = fit.effect("smoke").loc["smoke", "mean"]
    assert list(found.index) == ["small", "middling", "large"]
    assert_allclose(found, high - low, atol=0.004)
    assert_allclose(fit.effect("smoke", ratio=True)["mean"], high / low, 0.03)


def test_gaps_in_other_columns_do_not_follow_the_treatment():
    table = confounded(1, noise=0)
    table.loc[::3, "x0"] = table.loc[1::7, "d"] = np.nan
    fit = bs.select(table, "y", treatment="d")
    assert_allclose(fit.effect().iloc[0], fit.summary().loc["d", fit.effect().columns])
    crossed = bs.regress(
        "y ~ d * x0", table.assign(y=table.y + confounded(1, noise=0).eval("d*x0"))
    )
    slopes = crossed.summary()["mean"]
    expected = slopes["d"] + slopes["d:x0"] * table.x0.mean()
    assert crossed.effect("d").iloc[0, 0] == pytest.approx(expected, abs=0.1)


def test_a_factor_of_many_levels_is_a_confounder_or_has_effects():
    rng = np.random.default_rng(0)
    site = np.arange(600) % 25
    pull = rng.standard_normal(25)[site]
    table = pd.DataFrame({"site": [f"s{k:02}" for k in site], "x": rng.standard_normal(600)})
    table["d"] = pull + rng.standard_normal(600)
    table["y"] = 0.3 * pull + rng.standard_normal(600)
    fixed = bs.regress("y ~ d + x + site", table, always="site").effect("d")
    for fit in bs.select, bs.regress:
        assert_allclose(fit(table, "y", treatment="d").effect(), fixed, atol=0.01)
    fit = bs.select("y ~ x + site", table)
    expected = fit.contrast({"site": "s03"}, {"site": "s00"})
    assert_allclose(fit.effect("site").loc["site[s03]"], expected.drop("p_positive"), 1e-6)


def test_a_stored_fit_keeps_what_needs_no_rows(birthwt, tmp_path):
    binary = bs.select("low ~ smoke * race + lwt", birthwt, treatment="smoke")
    linear = bs.select("bwt ~ smoke * age + lwt + race", birthwt)
    for fit, name in (binary, "binary"), (linear, "linear"):
        fit.save(tmp_path / name)
    stored = bs.load(tmp_path / "binary")
    assert str(stored) == str(binary)
    assert_frame_equal(stored.effect(ratio=True, level=0.8), binary.effect("smoke", True, 0.8))
    for term in "lwt", "race":
        assert_frame_equal(bs.load(tmp_path / "linear").effect(term), linear.effect(term))
    for name, term in ("binary", "lwt"), ("linear", "smoke"):
        with pytest.raises(bs.BayesiftError, match="average over the rows"):
            bs.load(tmp_path / name).effect(term)


@pytest.mark.parametrize(
    "model_prior", [bs.Bernoulli({"x0": 0.2, "x7": 0.9}), bs.BetaBinomial(expected_size=8)]
)
def test_a_model_prior_may_speak_of_the_confounders(model_prior):
    fit = bs.select(confounded(0), "y", treatment="d", model_prior=model_prior)
    assert fit.inclusion["x0"] == 1


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda t: bs.select(t, "y", treatment="dose"), "no term 'dose'"),
        (lambda t: bs.select(t, "y", treatment=["d", "x0"]), "name of one term"),
        (lambda t: bs.select("y ~ d * x0", t, treatment="d:x0"), "several columns"),
        (lambda t: bs.select(t.assign(d=1.0), "y", treatment="d"), "one value in all"),
        (lambda t: bs.select(t.assign(d=t.x0 - t.x1), "y", treatment="d"), "function of 'x0' and"),
        (lambda t: bs.select(bs.Moments.from_table(t, "y"), treatment="d"), "needs the rows"),
        (lambda t: bs.regress(t, "y").effect(), "Name the term"),
        (lambda t: bs.regress(t, "y").confounders(), "no treatment"),
        (lambda t: bs.regress(t.assign(y=t.y - t.y.mean()), "y").effect("d", True), "no ratio"),
    ],
)
def test_refusals(job, message):
    with pytest.raises(bs.BayesiftError, match=message):
        job(confounded(0, n=60, noise=0))


def test_the_command_line_gives_every_answer(birthwt, tmp_path, capsys):
    birthwt[:150].to_csv(first := str(tmp_path / "first.csv"), index=False)
    birthwt[150:].to_csv(second := str(tmp_path / "second.csv"), index=False)
    command = ["select", first, "--target", "bwt", "--drop", "low", "--treatment", "smoke"]
    command += ["--effect", "race,lwt", "--importance", "--cross-validate", "2", "--test", second]
    command += ["--influence", "2", "--sensitivity"]
    assert main([*command, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    fit = bs.select(birthwt[:150], "bwt", drop="low", treatment="smoke")
    assert found["treatment"][0]["mean"] == pytest.approx(fit.effect().iloc[0, 0])
    assert [row["effect"] for row in found["effects"]] == ["race[other]", "race[white]", "lwt"]
    assert found["test"][0]["log_score"] == pytest.approx(fit.log_score(birthwt[150:]).mean())
    assert {"confounders", "importance", "cross_validation", "influence", "sensitivity"} < {*found}
    assert main(command) == 0
    assert "Scores on the test file" in capsys.readouterr().out
    assert main([*command, "--save", second]) == 2
    assert "would overwrite the input" in capsys.readouterr().err


def costs(seed, n=300):
    """A trial whose treatment multiplies a very skewed outcome. The other columns are noise."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((n, 4))).add_prefix("x")
    d = 1 * (rng.random(n) < 0.3)
    return table.assign(d=d, y=rng.lognormal(0, 2, n) * (1 + d))


def test_the_effect_on_a_skewed_outcome_is_that_of_least_squares():
    for table in map(costs, range(6)):
        X = np.column_stack([np.ones(len(table)), table.drop(columns="y")])
        least = np.linalg.lstsq(X, table.y)[0][-1]
        assert_allclose(bs.regress(table, "y", treatment="d").effect()["mean"], least, 1e-6)
        fit = bs.select(table, "y", treatment="d")
        kept = fit.confounders().query("kept").index
        least = np.linalg.lstsq(table[[*kept, "d"]].assign(one=1), table.y)[0][-2]
        assert_allclose(fit.model([]).effect("d")["mean"], least, 1e-6)


def test_that_holds_in_a_table_that_is_too_wide_for_its_full_model():
    for seed in range(3):
        noise = pd.DataFrame(np.random.default_rng([seed, 1]).standard_normal((60, 36)))
        table = costs(seed, 60).join(noise.add_prefix("z"))
        fit = bs.select(table, "y", always=["x0", "d"], errors="robust", max_size=1)
        assert "too wide" in " ".join(fit.notes)
        least = np.linalg.lstsq(table[["d", "x0"]].assign(one=1), table.y)[0][0]
        assert_allclose(fit.model([]).effect("d")["mean"], least, 1e-6)


@pytest.mark.parametrize("rows", [[3], [3, 7, 9]])
def test_a_code_does_not_move_a_treatments_effect(rows):
    table = confounded(0, noise=1)
    clean = bs.select(table.drop(index=rows), "y", treatment="d").effect().iloc[0]
    table.loc[rows, "y"] = -999
    found = bs.select(table, "y", treatment="d").effect().iloc[0]
    assert abs(found["mean"] - clean["mean"]) < 0.2 * clean["sd"]
    assert found["sd"] < 1.2 * clean["sd"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ one + x", "'one' has one value in all the fitted rows"),
        ("y ~ born + x + C(unit)", r"'born' follows from the terms that are always in \('C\(unit"),
        ("y ~ age + year + C(unit)", r"'age' is an exact function of 'year' and 'C\(unit\)'"),
    ],
)
def test_a_treatment_that_has_no_effect_of_its_own_is_told_why(formula, message):
    table = panel().assign(one=1, born=lambda t: t.year - t.age)
    always = ["C(unit)"] * ("unit" in formula)
    with pytest.raises(bs.BayesiftError, match=message):
        bs.select(formula, table, treatment=formula.split()[2], always=always)


def test_a_candidate_has_one_probability_of_predicting_the_outcome():
    table = confounded(0, n=1000, noise=14)
    table["y"] += 0.1 * table.iloc[:, 6:12].sum(axis=1)
    fit = bs.select(table, "y", treatment="d")
    candidates = fit.confounders().query("not kept")["outcome"]
    assert (candidates < 0.99).any()
    assert_allclose(candidates, fit.inclusion[candidates.index], 1e-12)


def panel(units=60, years=6):
    rng = np.random.default_rng(0)
    unit, year = np.divmod(np.arange(units * years), years)
    table = pd.DataFrame({"unit": unit, "year": year, "x": rng.standard_normal(len(unit))})
    table["age"] = rng.integers(20, 60, units)[unit] + year
    return table.assign(y=0.1 * year + rng.normal(size=units)[unit] + rng.normal(size=len(unit)))


@pytest.mark.parametrize("fit", [bs.select, bs.regress])
@pytest.mark.parametrize("terms", ["age + year", "year + age", "age + C(year)"])
def test_a_treatment_that_fixed_effects_and_a_term_determine_is_refused(fit, terms):
    with pytest.raises(bs.BayesiftError, match=r"'age' is an exact function of .*year"):
        fit(f"y ~ {terms} + x + C(unit)", panel(), treatment="age", cluster="unit")


def test_an_imputed_row_does_not_tell_collinear_columns_apart():
    table = panel().astype({"age": float, "year": float})
    table.loc[4, "age"] = table.loc[9, ["age", "year"]] = np.nan
    options = {"always": "C(unit)", "cluster": "unit"}
    with pytest.raises(bs.BayesiftError, match="'age' is an exact function of 'year'"):
        bs.select("y ~ age + year + x + C(unit)", table, treatment="age", **options)
    fit = bs.select("y ~ age + year + x + C(unit)", table, always=["C(unit)", "age", "year"])
    assert abs(fit.summary().loc["age", "mean"] - 0.1) < 0.1


def test_a_treatment_needs_a_term_of_its_own_and_no_group(birthwt):
    with pytest.raises(bs.BayesiftError, match="'smoke' is only in terms with other columns"):
        bs.select("bwt ~ smoke:race + lwt", birthwt, treatment="smoke")
    with pytest.raises(bs.BayesiftError, match="cannot be in the group 'both'"):
        bs.select(
            "bwt ~ smoke + lwt", birthwt, treatment="smoke", groups={"both": ["smoke", "lwt"]}
        )


def test_two_values_are_compared_whatever_their_coding():
    table = costs(0)
    plain = bs.regress(table, "y", treatment="d").effect()
    for low, high in (-1, 1), (0, 10):
        coded = table.assign(d=np.where(table.d, high, low))
        found = bs.regress(coded, "y", treatment="d").effect()
        assert_allclose(found, plain, 1e-6)
        assert (found.index[0], found.attrs["reference"]) == (f"d = {high}", f"d = {low}")


def test_a_bent_outcome_has_no_ratio():
    with pytest.raises(bs.BayesiftError, match="says nothing of the outcome itself"):
        bs.regress("log1p(y) ~ d", costs(0)).effect("d", ratio=True)
