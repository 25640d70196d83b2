"""Random intercepts, factors with a scale of their own, and absorbed factors."""

import re

import mixed_models
import numpy as np
import pandas as pd
import pytest
from conftest import reference
from mixed_models import covariance, grouped_table, indicators
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import bayesift as bs
from bayesift.design.levels import equations
from bayesift.design.levels.equations import Equations, LevelDesign
from bayesift.design.levels.whitening import whiten

LME4 = reference("lme4")
SCHOOLS = pd.DataFrame(LME4["table"])
NUMBERS = ["x", "z", "a", "b"]
NORMAL = {"errors": "normal"}


@pytest.mark.parametrize("name", LME4["fits"])
def test_random_intercepts_agree_with_lme4(name):
    """A posterior mean of each variance stands for lme4's mode, so the errors are a bit wider."""
    known = LME4["fits"][name]
    options = {"family": known["family"], "weights": "w" if known["weighted"] else None}
    fit = bs.regress(known["formula"], SCHOOLS, **options, **NORMAL)
    table, sd = fit.summary(), np.array(known["sd"])
    assert (np.abs(table["mean"] - known["mean"]) < 0.25 * sd).all()
    assert (table["sd"] / sd).between(0.97, 1.15).all()
    effects = fit.group_effects("school")
    assert (np.abs(effects["mean"] - known["school"]) < 0.25 * effects["sd"]).all()
    assert_allclose(fit.predict(SCHOOLS[:50]), known["fitted"], atol=0.04, rtol=0.03)
    [note] = [note for note in fit.notes if "levels of 'school'" in note]
    assert float(re.search(r"about ([\d.]+),", note)[1]) == pytest.approx(known["school_sd"], 0.1)


@pytest.mark.parametrize(
    ("outcome", "family", "within"),
    [("y", "gaussian", 1e-8), ("won", "binomial", 0.1), ("visits", "poisson", 0.1)],
)
def test_fixed_effects_agree_with_a_regression_on_dummies(outcome, family, within):
    options = {"always": ["school", "rater"], "family": family, **NORMAL}
    fit = bs.regress(f"{outcome} ~ x + size + school + rater", SCHOOLS, **options)
    known, found = LME4["within"][family], fit.summary()
    df = len(SCHOOLS) - 30 - 24
    sd = known["sd"] * (np.sqrt(df / (df - 2)) if family == "gaussian" else 1)
    assert list(found.index) == ["Intercept", "x"]
    assert abs(found.loc["x", "mean"] - known["mean"]) < within * sd
    assert found.loc["x", "sd"] == pytest.approx(sd, within / 2)
    assert any("already hold it: 'size'" in note for note in fit.notes)


@pytest.mark.parametrize("prior", ["zellner-siow", "robust", "bic", "normal"])
def test_absorbing_changes_no_number(prior):
    table = grouped_table(0, 200, (25, 20), (1, 1)).assign(w=np.arange(200) % 3 + 0.5)
    options = {"prior": prior, "weights": "w", **NORMAL}
    dummies = "C(g, contr.sum)", "C(h, contr.sum)"
    absorbed = bs.select("y ~ x + z + g + h", table, always=["g", "h"], **options)
    spelled = bs.select(f"y ~ x + z + {' + '.join(dummies)}", table, always=dummies, **options)
    assert len(absorbed.summary()) == 3
    assert_allclose(absorbed.summary()[1:], spelled.summary()[1:3], atol=1e-7)
    rows, one, other = table[:20], table[:1], table[1:2]
    assert_allclose(absorbed.predict_interval(rows), spelled.predict_interval(rows), atol=1e-6)
    assert_allclose(absorbed.log_score(rows), spelled.log_score(rows), atol=1e-6)
    assert_allclose(absorbed.contrast(one, other), spelled.contrast(one, other), atol=1e-6)


def test_absorbed_effects_are_differences_from_the_average_row():
    table = grouped_table(1, 200, (25, 20), (1, 1))
    fit = bs.regress("y ~ x + g + h", table, always=["g", "h"], **NORMAL)
    g = indicators(table["g"])
    X = np.c_[g, indicators(table["h"])[:, 1:], table["x"]]
    beta, [rss], _, _ = np.linalg.lstsq(X, table["y"])
    apart = np.eye(25) - g.mean(axis=0)
    variance = apart @ np.linalg.inv(X.T @ X)[:25, :25] @ apart.T * rss / (200 - 45 - 2)
    assert_allclose(fit.group_effects("g")["mean"], apart @ beta[:25], atol=1e-9)
    assert_allclose(fit.group_effects("g")["sd"], np.sqrt(np.diag(variance)), rtol=1e-7)


def test_factors_too_large_for_a_dense_matrix_are_absorbed_alike(monkeypatch):
    """Two separate halves, so that one more level is redundant."""
    table = grouped_table(2, 300, (25, 20), (1, 1))
    half = np.where(np.arange(300) < 150, "", "'")
    table = table.assign(g=table["g"] + half, h=table["h"] + half)
    fit = lambda: bs.regress("y ~ x + z + g + h", table, always=["g", "h"], **NORMAL)  # noqa: E731
    direct = fit()
    monkeypatch.setattr(equations, "MOST_CROSSED_LEVELS", 5)
    iterated = fit()
    assert_allclose(iterated.summary(), direct.summary(), atol=1e-9)
    assert_allclose(iterated.predict(table), direct.predict(table), atol=1e-8)


@pytest.mark.parametrize(
    "variances", [(0.5, 0), (0.3, 2), (np.inf, 0.7), (0.7, np.inf), (np.inf, np.inf), (0, 0)]
)
def test_whitened_columns_have_the_generalised_cross_products(variances):
    table, rng = grouped_table(3, 90, (14, 9), (1, 1)), np.random.default_rng(0)
    weights, X = rng.uniform(0.5, 2, 90), table[["x", "a", "y"]].to_numpy()
    codes = np.column_stack([pd.factorize(table[name])[0] for name in "gh"])
    white = whiten(Equations(LevelDesign(codes, weights), np.array(variances)), X, True).columns
    white -= weights @ white / weights.sum()
    V = covariance(table, dict(zip("gh", np.minimum(variances, 1e7), strict=True)))
    precision = np.linalg.inv(V + np.diag(1 / weights - 1) + 1e7)  # with a flat intercept
    assert_allclose((white.T * weights) @ white, X.T @ precision @ X, atol=1e-4)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("terms", "table", "truth", "within"),
    [
        ("g", {"sds": [0.4]}, {"shrunk": "g"}, 0.002),
        ("(1 | g)", {"levels": [6], "between": 0.8}, {"random": "g"}, 0.002),
        ("g + h", {"levels": [12, 15], "sds": [0.4] * 2}, {"shrunk": "gh", "points": 10}, 0.03),
    ],
)
def test_inclusion_agrees_with_a_grid_over_the_variances(seed, terms, table, truth, within):
    table = grouped_table(seed, 70, **table)
    known = mixed_models.inclusion(table, ["x", "a"], **truth)
    fit = bs.select(f"y ~ x + a + {terms}", table, **NORMAL)
    assert_allclose(fit.inclusion[known.index], known, atol=within)
    top = fit.top_models(100)
    held = [top["probability"][[name in own for own in top["terms"]]].sum() for name in known.index]
    assert_allclose(held, fit.inclusion[known.index], atol=1e-6)
    assert fit.size_posterior @ fit.size_posterior.index == pytest.approx(sum(held), abs=1e-6)


def test_sampling_agrees_with_the_exact_search():
    table = grouped_table(0, sds=[0.4])
    exact, sampled = (bs.select("y ~ .", table, method=method) for method in ("exact", "mcmc"))
    assert_allclose(sampled.inclusion, exact.inclusion, atol=0.02)
    assert "g" in sampled.diagnostics().index


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "negative-binomial"])
def test_a_factor_of_many_levels_is_found_when_it_matters(family):
    """The counts are over-dispersed, which must not pass for differences between levels."""
    found = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        real, noise = rng.integers(40, size=(2, 800))
        eta = 0.7 * rng.normal(size=40)[real]
        y = rng.poisson(np.exp(1 + eta) * rng.gamma(2, 0.5, 800))
        if family in ("gaussian", "binomial"):
            y = eta + rng.logistic(size=800)
        table = pd.DataFrame({"real": real, "noise": noise}).astype("category")
        y = y > 0 if family == "binomial" else y
        found.append(bs.select(table.assign(x=rng.normal(size=800)), y, family=family).inclusion)
    assert (pd.DataFrame(found)["real"] > 0.95).all()
    assert (pd.DataFrame(found)["noise"] < 0.5).all()


def test_copies_of_a_factor_share_the_credit():
    table = grouped_table(0, 300, sds=[1], between=0)
    fit = bs.select("y ~ x + z + b + g + copy", table.assign(copy=table["g"] + "!"))
    inclusion = fit.inclusion
    assert inclusion["g"] == pytest.approx(inclusion["copy"], abs=0.01)
    assert 0.5 < inclusion["g"] < 0.9
    assert fit.selected() == ["x", "g"]


def test_neither_order_nor_names_nor_units_change_a_number():
    table = grouped_table(4, 150, (12, 15), (0.4, 0.4)).assign(w=np.arange(150) % 3 + 0.5)
    other = table.sample(frac=1, random_state=0)
    other = other.assign(g=other["g"].str[::-1], y=1e4 * other["y"] + 1e8, w=100 * other["w"])
    first, second = (bs.select("y ~ .", t, weights="w", **NORMAL) for t in (table, other))
    assert_allclose(first.inclusion, second.inclusion, atol=1e-5)
    assert_allclose(
        first.predict(table), (second.predict(other).sort_index() - 1e8) / 1e4, atol=1e-5
    )


@pytest.mark.parametrize("outcome", ["y", "I(y > 0)"])
def test_frequency_weights_equal_repeated_rows(outcome):
    table = grouped_table(5).assign(w=np.arange(120) % 3 + 1)
    formula = f"{outcome} ~ x + a + g"
    weighted = bs.select(formula, table, weights="w", weight_type="frequency", **NORMAL)
    repeated = bs.select(formula, table.loc[table.index.repeat(table["w"])], **NORMAL)
    assert_allclose(weighted.inclusion, repeated.inclusion, atol=1e-4)


def test_intervals_cover_known_and_new_groups():
    covered = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        effects = rng.normal(size=40)
        table = pd.DataFrame({"g": np.arange(80) % 20, "x": rng.normal(size=80)})
        table["y"] = effects[table["g"]] + table["x"] + rng.normal(size=80)
        fit = bs.regress("y ~ x + (1 | g)", table, **NORMAL)
        ends = fit.predict_interval({"g": range(40), "x": 0}, 0.9, "mean")
        own = fit.group_effects("g", 0.9)
        inside = (ends["lower"] < effects) & (effects < ends["upper"])
        held = (own["lower"] < effects[:20]) & (effects[:20] < own["upper"])
        covered.append([inside[:20].mean(), inside[20:].mean(), held.mean()])
    assert_allclose(np.mean(covered, axis=0), 0.9, atol=0.04)


def test_an_unseen_level_of_a_factor_is_predicted_with_a_warning():
    table = grouped_table(0, 200, [25], [2], between=0)
    for options in {}, {"always": "g"}:
        fit = bs.select("y ~ x + g", table, **options)
        with pytest.warns(bs.BayesiftWarning, match="'g' holds 'slip'"):
            ends = fit.predict_interval({"x": 0, "g": ["g03", "slip"]}, kind="mean")
        spread = fit.group_effects("g")["mean"].std()
        assert ends["sd"][1] == pytest.approx(spread, 0.2)
        assert ends["sd"][0] < 1


def test_a_group_without_events_gets_a_small_prediction():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": np.arange(300) % 30, "x": rng.normal(size=300)})
    table["y"] = rng.poisson(2, 300) * (table["g"] > 0)
    fit = bs.regress("y ~ x + factor(g)", table, always="factor(g)", family="poisson")
    totals = fit.predict(table).groupby(table["g"]).sum()
    assert totals[0] < 1
    assert_allclose(totals[1:], table.groupby("g")["y"].sum()[1:], rtol=0.05)


def test_single_models_and_screens_give_the_selections_bayes_factors():
    table = grouped_table(0, sds=[0.5])
    fit = bs.select("y ~ x + a + g", table, **NORMAL)
    top = fit.top_models(8).set_index("terms")
    for terms in ("x", "g"), ("a",), ("g",), ("x", "a", "g"):
        model = fit.model(terms)
        assert model.log_bayes_factor == pytest.approx(top["log_bayes_factor"][terms], abs=0.01)
        assert model.r2 == pytest.approx(top["r2"][terms], abs=0.01)
    both = bs.compare({"with": fit.model(["x", "g"]), "without": fit.model("x")})
    gap = top["log_bayes_factor"][("x", "g")] - top["log_bayes_factor"][("x",)]
    assert both["log_marginal_likelihood"].diff(-1).iloc[0] == pytest.approx(gap, abs=0.01)
    alone = bs.screen("y ~ x + a + g", table, **NORMAL)
    textbook = bs.screen("y ~ x + a + g", table, prior="zellner-siow", **NORMAL)
    assert alone["log_bayes_factor"]["g"] == pytest.approx(
        top["log_bayes_factor"][("g",)], abs=0.01
    )
    assert_allclose(alone.iloc[:, :3], textbook.iloc[:, :3], rtol=1e-5)


def test_a_named_prior_or_contrast_keeps_the_dummies():
    table = grouped_table(0)
    assert len(bs.select("y ~ x + g", table, prior="zellner-siow").summary()) == 13
    assert len(bs.select("y ~ x + relevel(g, 'g03')", table).summary()) == 13
    assert len(bs.select("y ~ x + g", table).summary()) == 2


def test_the_dot_leaves_out_a_grouping():
    fit = bs.select("y ~ . + (1 | g)", grouped_table(0))
    assert list(fit.inclusion.index) == [*NUMBERS, "(1 | g)"]
    assert fit.selected()[-1] == "(1 | g)"


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (x | g)", {}, "only random effects are intercepts"),
        ("y ~ x + 1 | g", {}, "only random effects are intercepts"),
        ("y ~ x:(1 | g)", {}, "only random effects are intercepts"),
        ("y ~ x + (1 | k)", {}, "two groups or more"),
        ("y ~ x + (1 | gg)", {}, "gg"),
        ("y ~ x + (1 | y)", {}, "both sides"),
        ("a ~ x + (1 | g)", {}, "exact function of '\\(1 \\| g\\)'"),
        ("y ~ x + (1 | z)", {}, "has one row"),
        ("a ~ x + g", {}, "exact function of 'g'"),
        ("y ~ x + (1 | g)", {"prior": bs.Normal(intercept_sd=1)}, "flat prior on the intercept"),
    ],
)
def test_bad_input(formula, options, message):
    with pytest.raises(bs.BayesiftError, match=message):
        bs.select(formula, grouped_table(0).assign(k=1), **options)


def test_moments_refuse_a_random_intercept():
    with pytest.raises(bs.BayesiftError, match="Fit the table itself"):
        bs.Moments.from_table(grouped_table(0), formula="y ~ x + (1 | g)")


def test_too_many_crossed_levels_are_refused():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.permutation(8000) % 4000 for name in "gh"})
    with pytest.raises(bs.BayesiftError, match="4,000 levels, and the limit is 3,000"):
        bs.regress("y ~ (1 | g) + (1 | h)", table.assign(y=rng.normal(size=8000)))


def test_a_stream_reads_its_rows_again_for_a_large_factor(tmp_path):
    table = grouped_table(0, 300, (25, 12), (0.5, 0.5))
    options = {"always": "g"}
    whole = bs.select(table, "y", **options)
    table.to_csv(tmp_path / "table.csv", index=False)
    streamed = bs.select(bs.Moments.from_table(tmp_path / "table.csv", "y"), **options)
    assert_allclose(streamed.inclusion, whole.inclusion, atol=1e-8)
    assert_allclose(streamed.predict_interval(table), whole.predict_interval(table), atol=1e-8)
    once = bs.Moments.from_table(iter([table]), "y")
    with pytest.warns(bs.BayesiftWarning, match="may be missed: 'h'"):
        assert "h[h01]" in bs.select(once, **options).summary().index


@pytest.mark.parametrize(("terms", "always"), [("g", ()), ("g", "g"), ("(1 | g)", ())])
def test_a_wild_outcome_spoils_neither_its_level_nor_the_others(terms, always):
    table = grouped_table(0, 300, [25], [1], between=0)
    spoilt = table.assign(y=np.where(table.index == 7, -999, table["y"]))
    formula = f"y ~ x + z + {terms}"
    fit, clean = (bs.select(formula, rows, always=always) for rows in (spoilt, table.drop(7)))
    assert fit.errors == "student-t"
    assert "1 row whose 'y' is far out: '7'" in fit.notes[-1]
    assert_allclose(fit.inclusion, clean.inclusion, atol=0.15)
    # A level's t fit differs from its mean by chance, but by less than its standard error.
    ends = clean.predict_interval(table, kind="mean")
    assert ((fit.predict(table) - ends["mean"]).abs() < ends["sd"]).all()


@pytest.mark.parametrize("size", [15, 60])
def test_many_outliers_hide_no_factor_and_shift_no_level(size):
    rng = np.random.default_rng(size)
    level, effects = np.arange(800) % 100, rng.normal(size=100)
    y = effects[level] + rng.normal(size=800) + size * (rng.random(800) < 0.02)
    fit = bs.select(pd.DataFrame({"g": pd.Categorical(level), "x": rng.normal(size=800)}), y)
    misses = fit.group_effects("g")["mean"] - effects + effects.mean()
    assert fit.errors == "student-t"
    assert fit.inclusion["g"] > 0.99
    assert abs(misses.mean()) < 0.1
    assert misses.std() < 0.45


def test_levels_in_time_agree_with_generalised_least_squares():
    """The noise is nearly a random walk, which would hide the factor from independent means."""
    rng = np.random.default_rng(0)
    level, x = rng.permutation(300) % 25, rng.normal(size=300)
    y = x + 0.6 * rng.normal(size=25)[level] + lfilter([1], [1, -0.97], rng.normal(size=300))
    table = pd.DataFrame({"g": pd.Categorical(level), "x": x, "y": y, "t": np.arange(300)})
    table = table.assign(year=pd.Categorical(table["t"] // 12))
    inclusion = bs.select("y ~ x + g + year", table, time="t").inclusion
    assert inclusion["g"] > 0.99
    assert inclusion["year"] < 0.75  # its prior, given the other two
    options = {"time": "t", **NORMAL}
    absorbed = bs.regress("y ~ x + g", table, always="g", **options)
    spelled = bs.regress("y ~ x + C(g, contr.sum)", table, always="C(g, contr.sum)", **options)
    assert_allclose(absorbed.summary().loc["x"], spelled.summary().loc["x"], rtol=0.01)


def test_no_prediction_is_wild_beside_absorbed_levels_without_events():
    rng = np.random.default_rng(0)
    level = np.arange(240) % 60
    table = pd.DataFrame({"g": pd.Categorical(level), "x": rng.normal(size=240)})
    table["y"] = rng.poisson(np.exp(rng.normal(-2, 1.5, 60))[level])
    fit = bs.select("y ~ x + g", table, always="g", family="poisson")
    assert (
        fit.predict(table)[table.groupby("g", observed=True)["y"].transform("sum") == 0].max() < 0.2
    )
    with pytest.warns(bs.BayesiftWarning, match="new level"):
        [new] = fit.predict({"g": "new", "x": 0})
    assert new == pytest.approx(table["y"].mean(), rel=0.6)


def test_a_factor_that_the_absorbed_one_holds_is_left_out():
    table = grouped_table(0, 300, [40], [1])
    table["region"] = "r" + (table["g"].str[1:].astype(int) // 4).astype(str)
    fit = bs.select("y ~ x + g + region", table, always="g")
    assert fit.inclusion["region"] == 0
    assert "already hold it: 'region'" in fit.notes[0]
    assert_allclose(fit.predict(table), bs.select("y ~ x + g", table, always="g").predict(table))
    assert bs.select("y ~ x + g + (1 | g)", table).inclusion["g"] == 0


def test_a_factor_that_max_size_keeps_out_plays_no_part_in_predictions():
    table = grouped_table(0, 300, (25, 12), (1, 0.6))
    fit = bs.select("y ~ g + h", table, max_size=1)
    assert fit.selected() == ["g"]
    assert fit.group_effects("h")["mean"].abs().max() < 1e-6
    assert bs.select("y ~ g + h", table).selected() == ["g", "h"]


def test_columns_that_together_explain_the_levels_get_the_narrow_intervals_of_that():
    rng = np.random.default_rng(0)
    level = np.arange(4800) % 24
    table = pd.DataFrame(rng.normal(size=(24, 4))[level], columns=list("abcd"))
    y = table.sum(axis=1) / 2 + 0.3 * rng.normal(size=24)[level] + rng.normal(size=4800)
    table = table.assign(g=level, y=y)
    fits = (fit("y ~ . + (1 | g)", table, **NORMAL) for fit in (bs.select, bs.regress))
    averaged, single = (fit.summary()["sd"] for fit in fits)
    assert_allclose(averaged, single, rtol=0.1)


def test_the_print_and_the_report_show_the_levels_and_no_dummies(tmp_path):
    fit = bs.select("y ~ x + g + h", grouped_table(0, 300, (25, 12), (1, 1)), always="g")
    fit.report(tmp_path / "report.html")
    for text in str(fit), (tmp_path / "report.html").read_text("utf-8"):
        assert fit.group_effects("h")["mean"].idxmax() in text
        assert "Likeliest models" in text
        assert not re.search(r"\bg\[", text)


def yearly_panel(seed, units=300, years=12):
    """A trend, beside shocks that a year's rows share. `by_year` and `by_unit` are noise."""
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(units * years), years)
    shocks, by_year = rng.normal(size=(2, years))[:, year]
    effects, by_unit = rng.normal(size=(2, units))[:, unit]
    y = 2 * effects + 0.4 * year + 0.3 * shocks + rng.normal(size=len(unit))
    labels = pd.Categorical(unit)
    return pd.DataFrame(
        {"y": y, "unit": labels, "year": year, "by_year": by_year, "by_unit": by_unit}
    )


@pytest.mark.parametrize("unit", ["unit", "(1 | unit)"])
def test_clusters_that_cross_a_factor_leave_a_term_the_evidence_of_fixed_effects(unit):
    noise = []
    for seed in range(6):
        table = yearly_panel(seed)
        fit = bs.select(f"y ~ {unit} + year + by_year + by_unit", table, cluster="year")
        fixed = bs.select("y ~ unit + year + by_year", table, cluster="year", always="unit")
        found, known = (f.term_summary().log_bayes_factor["year"] for f in (fit, fixed))
        assert found == pytest.approx(known, rel=0.15)
        assert fit.inclusion["year"] > 0.99
        noise.append(fit.inclusion[["by_year", "by_unit"]])
    assert np.mean(noise) < 0.4


def test_the_clusters_add_nothing_to_the_r2_of_a_model_with_a_factor():
    table = yearly_panel(0, units=60)
    clustered, plain = (
        bs.regress("y ~ unit", table, **options) for options in ({"cluster": "year"}, NORMAL)
    )
    assert clustered.r2 == pytest.approx(plain.r2, abs=0.03)


def test_compare_points_to_the_selection_where_each_model_learns_its_own_errors():
    fit = bs.select("y ~ x + a + (1 | g)", grouped_table(0), errors="robust")
    with pytest.raises(bs.BayesiftError, match="top_models"):
        bs.compare({"with": fit.model(["x", "a"]), "without": fit.model("a")})


@pytest.mark.parametrize("function", [bs.select, bs.screen])
def test_a_large_factor_suits_a_wide_table_with_clusters(function):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(120, 150))).add_prefix("x")
    table["g"], table["y"] = rng.choice([*"abcdefghijkl"], 120), rng.normal(2 * table.x0)
    found = function("y ~ .", table, cluster=np.arange(120) // 4)
    evidence = found["log_bayes_factor"] if function is bs.screen else found.inclusion
    assert evidence.idxmax() == "x0"
