"""The three kinds of weights."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import bayesift as bs
from bayesift.cli import main
from bayesift.errors import NeedsRows
from bayesift.sklearn import BMAClassifier

rng = np.random.default_rng(0)
TALLY = pd.DataFrame(
    {"a": rng.normal(size=60), "b": rng.gamma(2, size=60), "g": list("uvw") * 20, "n": 9}
)
TALLY["level"] = 0.4 * TALLY.a + rng.normal(size=60) * TALLY.b
TALLY["sick"] = rng.binomial(1, expit(TALLY.a))
TALLY["visits"] = rng.poisson(np.exp(1 + 0.3 * TALLY.a) * rng.gamma(3, 1 / 3, 60))
TALLY["wins"] = rng.binomial(9, expit(TALLY.a + rng.normal(size=60)))
TALLY["f"], TALLY["w"] = rng.integers(1, 5, 60), rng.lognormal(size=60)
REPEATED = TALLY.loc[TALLY.index.repeat(TALLY.f)]
COUNTED = {"weights": "f", "weight_type": "frequency"}
OUTCOMES = [
    ("level", {}),
    ("sick", {}),
    ("visits", {"family": "poisson"}),
    ("visits", {"family": "negative-binomial"}),
    ("wins", {"trials": "n"}),
]


def assert_same(fit, other, rtol=1e-5):
    assert (fit.n_rows, fit.notes, fit.errors) == (other.n_rows, other.notes, other.errors)
    assert_allclose(fit.summary(), other.summary(), rtol, rtol)
    assert_allclose(*(f.predict_interval(TALLY[:5]) for f in (fit, other)), rtol)


@pytest.mark.parametrize(
    "options", [{}, {"errors": "robust"}, {"prior": "bic", "errors": "normal"}]
)
@pytest.mark.parametrize(("y", "family"), OUTCOMES)
def test_frequency_weights_are_repeated_rows(y, family, options):
    formula, options = f"{y} ~ a + b + g", family | options
    assert_same(
        bs.select(formula, TALLY, **COUNTED, **options), bs.select(formula, REPEATED, **options)
    )
    screened = bs.screen(formula, TALLY, **COUNTED, **options)
    assert_allclose(screened, bs.screen(formula, REPEATED, **options), 1e-4)


@pytest.mark.parametrize(
    "terms",
    [
        "poly(a, 3) + bs(b, df=5)",
        "ns(a, 3) + scale(b)",
        "I(a > median(a)) + I((b - mean(b)) / sd(b))",
    ],
)
def test_functions_that_learn_from_the_rows_count_them(terms):
    formula = f"level ~ {terms}"
    assert_same(bs.regress(formula, TALLY, **COUNTED), bs.regress(formula, REPEATED), 1e-8)


def test_gaps_and_identifiers_are_judged_on_the_repeated_rows():
    table = TALLY.assign(county=[f"c{i}" for i in range(60)], number=np.arange(60))
    table = table.assign(a=table.a.where(table.index % 7 > 0), y=table.level)
    table = table[["y", "a", "county", "number", "f"]]
    assert bs.screen("y ~ number", table, **COUNTED, errors="normal").attrs["notes"] == []
    repeated = table.loc[table.index.repeat(table.f)].drop(columns="f")
    fit = bs.regress("y ~ a", table, **COUNTED, prior="unit", errors="normal")
    same = bs.regress("y ~ a", repeated, prior="unit", errors="normal")
    assert fit.notes == same.notes != []
    assert_allclose(bs.compare({"tally": fit, "rows": same})["probability"], 0.5)
    assert "county" in bs.screen("sick ~ .", table.assign(sick=TALLY.sick), **COUNTED).index
    assert "county" not in bs.screen("sick ~ .", table.assign(sick=TALLY.sick)).index


def test_a_wide_tally_is_its_repeated_rows():
    X, counts = np.random.default_rng(1).normal(size=(40, 600)), np.arange(40) % 3 + 1
    for y in X[:, 0] + TALLY.a[:40].to_numpy(), TALLY.sick[:40].to_numpy():
        options = {"errors": "robust", "max_size": 1}
        tally = bs.select(X, y, weights=counts, weight_type="frequency", **options)
        rows = bs.select(X.repeat(counts, axis=0), y.repeat(counts), **options)
        assert_allclose(tally.inclusion, rows.inclusion, 0, 1e-3)


def test_a_census_is_not_repeated():
    cells = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "f": [4e7, 1e7, 3e7, 2e7]})
    fit = bs.regress("y ~ x", cells, **COUNTED)
    assert fit.n_rows == 10**8
    slope = fit.summary().loc["x"]
    assert slope["mean"] == pytest.approx(np.log(8 / 3))
    assert slope["sd"] == pytest.approx(np.sqrt((1 / cells.f).sum()), rel=1e-4)  # Woolf's formula


def test_moments_take_frequencies_and_refuse_what_needs_the_rows():
    formula = "level ~ a + g"
    parts = (bs.Moments.from_table(t, formula=formula, **COUNTED) for t in (TALLY[:9], TALLY[9:]))
    fit = bs.select(moments := sum(parts), errors="normal")
    assert_same(fit, bs.select(formula, REPEATED, errors="normal"))
    with pytest.raises(bs.BayesiftError, match="different outcomes, weights"):
        moments + bs.Moments.from_table(TALLY, formula=formula, weights="f")
    with pytest.raises(NeedsRows, match="errors='robust'"):
        bs.select(moments, errors="robust")
    with pytest.raises(NeedsRows, match="weight_type='sampling'"):
        bs.Moments.from_table(TALLY, formula=formula, weights="w", weight_type="sampling")


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--weights f --weight-type frequency", COUNTED),
        ("--weights w --weight-type sampling", {"weights": "w", "weight_type": "sampling"}),
        ("--errors robust", {"errors": "robust"}),
    ],
)
def test_a_large_file_on_the_command_line(flags, options, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("bayesift.cli.fitting.LARGE", 0)
    monkeypatch.setattr("bayesift.cli.fitting._FIRST_ROWS", 20)
    TALLY.to_csv(tmp_path / "t.csv", index=False)
    main(["select", str(tmp_path / "t.csv"), "--formula", "level~a+b", "--json", *flags.split()])
    found, fit = json.loads(capsys.readouterr().out), bs.select("level ~ a + b", TALLY, **options)
    assert (found["n_rows"], found["errors"]) == (fit.n_rows, fit.errors)
    assert found["inclusion"] == pytest.approx(fit.inclusion.to_dict())


@pytest.mark.parametrize(("y", "family"), OUTCOMES)
def test_the_scale_of_sampling_weights_changes_nothing(y, family):
    small, large = (
        bs.select(f"{y} ~ a + g", TALLY, weights=TALLY.w * s, weight_type="sampling", **family)
        for s in (1e-6, 1e7)
    )
    assert small.errors == ("student-t" if y == "level" else "robust")
    assert_same(small, large)


@pytest.mark.parametrize("weight", [1, 0.25])
def test_equal_sampling_weights_are_no_weights(weight):
    fit = bs.select("sick ~ a + b", TALLY, weights=np.full(60, weight))
    assert_same(fit, bs.select("sick ~ a + b", TALLY))


def test_precision_weights_multiply_the_log_likelihood():
    fit = bs.regress("sick ~ a", TALLY, weights="f", weight_type="precision")
    assert fit.n_rows == 60
    assert_allclose(fit.summary()["mean"], bs.regress("sick ~ a", REPEATED).summary()["mean"], 0.02)


def test_the_classifier_takes_fractional_weights_as_sampling_weights():
    model = BMAClassifier().fit(TALLY[["a", "b"]], TALLY.sick, TALLY.w)
    assert_allclose(model.inclusion_, bs.select("sick ~ a + b", TALLY, weights="w").inclusion, 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "f"}, "weight_type='frequency'.*weight_type='sampling'"),
        ({"weights": "w", "weight_type": "frequency"}, "whole number"),
        ({"weights": np.zeros(60), "weight_type": "frequency"}, "No row has a positive weight"),
        ({"weights": "w", "weight_type": "frequncy"}, "Did you mean 'frequency'"),
        ({"weight_type": "sampling"}, "there are no weights"),
        ({"weights": "w", "errors": "normal"}, "need robust errors"),
    ],
)
def test_unclear_weights_are_refused(options, message):
    with pytest.raises(bs.BayesiftError, match=message):
        bs.select("sick ~ a", TALLY, **options)
