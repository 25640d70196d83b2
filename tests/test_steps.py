"""The effects of the print, against contrasts between stated rows."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesift as bs
from bayesift.posterior.effects import tails
from bayesift.summaries.steps import Steps, step_table
from bayesift.views import sizes

ENDS = ["mean", "lower", "upper"]


def steps_of(fit):
    record = fit._record
    steps = Steps(record).of_terms(record.data.encoding.terms)
    return step_table(record, steps, tails(0.95)).set_index(["name", "change"]).sort_index()


def words(fit):
    return " ".join(str(fit).split())


@pytest.mark.parametrize("prior", ["unit", bs.Normal(sd=500, intercept_sd=5000)])
def test_a_main_effect_is_the_contrast_at_the_values_that_it_names(birthwt, prior):
    fit = bs.regress("bwt ~ age*smoke + age*lwt + race", birthwt, prior=prior)
    table, at = steps_of(fit), {"age": 23, "smoke": 0, "lwt": 130, "race": "black"}
    assert table.loc[("age", "+10"), "where"] == "smoke is 0 and lwt is 130"
    assert "smoke where age is 23" in words(fit)
    for step, to in {
        ("age", "+10"): {"age": 33},
        ("smoke", "1 vs 0"): {"smoke": 1},
        ("race", "white vs black"): {"race": "white"},
    }.items():
        assert_allclose([*table.loc[step, ENDS]], fit.contrast(at | to, at)[ENDS], 1e-6)


def test_a_curve_goes_between_quartiles_and_a_logarithm_by_a_factor(birthwt, tmp_path):
    fit = bs.select("bwt ~ age + I(age^2) + log(lwt)", birthwt, threads=1)
    table = steps_of(fit)
    assert list(table.index) == [("age", "26 vs 19"), ("lwt", "+10%")]
    pairs = ({"age": 26}, {"age": 19}), ({"lwt": 110}, {"lwt": 100})
    assert_allclose(table["mean"], [fit.contrast(*pair)["mean"] for pair in pairs], 1e-6)
    fit.save(tmp_path / "fit")
    assert str(bs.load(tmp_path / "fit")) == str(fit)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_an_odds_ratio_does_not_depend_on_the_unit(birthwt, unit):
    fit = bs.regress("low ~ lwt", birthwt.assign(lwt=birthwt["lwt"] * unit))
    assert re.search(r"lwt \+\S+ 0\.87 0\.7\d to 0\.9\d", words(fit))


def test_a_rare_switch_with_gaps_still_goes_from_0_to_1(birthwt):
    birthwt.loc[:20, "ht"] = np.nan
    assert list(steps_of(bs.regress("bwt ~ ht + ui", birthwt)).index) == [
        ("ht", "1 vs 0"),
        ("ui", "1 vs 0"),
    ]


def test_levels_without_a_reference_are_compared_and_a_nested_slope_has_a_step(birthwt):
    fit = bs.regress("bwt ~ 0 + race + race:lwt", birthwt)
    table, known = steps_of(fit)["mean"], fit.summary()["mean"]
    assert table["race:lwt", "at white & +10"] == pytest.approx(10 * known["race[white]:lwt"])
    gap = known["race[white]"] - known["race[black]"]
    assert table["race", "white vs black"] == pytest.approx(gap)
    assert "race where lwt is 0" in words(fit)


def test_the_order_does_not_depend_on_a_columns_zero(birthwt):
    def order(table):
        fit = bs.select("low ~ age*ftv + lwt + ht", table, model_prior=bs.Bernoulli(0.9), threads=1)
        return [row[0] for row in fit._summary().tables[0].rows]

    assert order(birthwt) == order(birthwt.assign(age=birthwt["age"] + 2000))


def test_a_group_that_is_always_in_shows_its_members(birthwt):
    groups = {"health": ["ht", "ui"]}
    fit = bs.select("bwt ~ lwt + ht + ui", birthwt, groups=groups, always="health", threads=1)
    assert f"ui always in 1 vs 0 {fit.summary()['mean']['ui']:.0f}" in words(fit)


def test_a_logarithm_is_told_in_percent(birthwt):
    fit = bs.select("log10(bwt) ~ smoke + race + lwt", birthwt, treatment="smoke", threads=1)
    change = 100 * (fit.effect(ratio=True)["mean"].iloc[0] - 1)
    assert words(fit).startswith(
        f"What does smoke do to bwt? smoke = 1, against smoke = 0, changes bwt by {change:.0f}%"
    )


def test_each_class_has_its_own_ratio(birthwt):
    fit = bs.regress("race ~ lwt + smoke", birthwt)
    table, known = steps_of(fit), fit.summary()["mean"]
    own = table.loc[("lwt", "+10")].set_index("outcome")["mean"]
    assert own.to_dict() == pytest.approx(
        {c: 10 * known[f"lwt:race[{c}]"] for c in ("other", "white")}
    )
    assert "each class against black" in words(fit)


def test_what_is_kept_is_never_unclear_and_what_is_not_is_never_ruled_out(uscrime):
    fit = bs.select("y ~ .", uscrime, prior="unit", threads=1)
    verdicts = pd.Series({row[0]: row[2] for row in fit._summary().tables[0].rows})
    assert fit.inclusion[fit.selected()].min() < 0.75
    assert not verdicts[fit.selected()].isin(["unclear", "no evidence"]).any()
    assert {*verdicts[fit.inclusion < 0.25]} == {"no evidence"}


def test_terms_that_compete_for_a_signal_are_said_to():
    """They are too little alike to count as stand-ins."""
    told = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        signal, own = rng.normal(size=40), rng.normal(size=(40, 3))
        table = pd.DataFrame(signal[:, None] + 0.75 * own).add_prefix("x")
        table = table.assign(z=rng.normal(size=40), y=signal + 1.3 * rng.normal(size=40))
        sentences = [s for s in words(bs.select("y ~ .", table)).split(". ") if "compete" in s]
        assert not any(" z " in sentence for sentence in sentences)
        told += bool(sentences)
    assert told >= 4


def test_the_twin_of_a_term_that_is_kept_could_stand_in():
    rng = np.random.default_rng(0)
    x = rng.normal(size=50)
    table = pd.DataFrame(dict.fromkeys("abcdef", x)).assign(y=x + rng.normal(size=50))
    verdicts = [row[2] for row in bs.select("y ~ .", table)._summary().tables[0].rows]
    assert verdicts == ["or a stand-in", *["could stand in"] * 5]


@pytest.mark.parametrize(
    ("show", "value", "sd", "shown"),
    [
        (sizes.ratio, 88, 30, ">1,000"),
        (sizes.ratio, -88, 30, "<0.001"),
        (sizes.ratio, np.log(5000), 0.2, "5,000"),
        (sizes.ratio, 0.00012, 0.05, "1.00"),
        (sizes.percentage, np.log(0.75), 0.05, "-25%"),
        (sizes.percentage, np.log(12), 0.05, "×12.0"),
        (sizes.signed, -0.216, 812, "0"),
        (sizes.signed, 3e-9, 1e-10, "+3.00e-09"),
    ],
)
def test_a_size_has_only_digits_that_mean_something(show, value, sd, shown):
    assert show(value, sd) == shown
