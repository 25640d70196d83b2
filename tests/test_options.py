"""The options make real signatures, and the call that a report prints repeats the fit."""

import html
import itertools
import pickle
import re
import warnings
from inspect import signature
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import random_table

import bayesift as bs
from bayesift.cli import main

TABLE = random_table(1).assign(
    sick=lambda t: (t.y > t.y.median()).astype(int),
    wins=np.arange(60) % 5,
    n=6,
    name=[f"n{i}" for i in range(60)],
    x3=lambda t: t.x3.shift(3),
)
FORMULA = "y ~ x0 * x1 + x2 + f0"


@pytest.mark.parametrize(
    ("function", "own"),
    [
        (bs.regress, {"prior": None, "treatment": None}),
        (bs.screen, {"prior": "adaptive", "prior_inclusion": None}),
        (
            bs.select,
            {"prior": "adaptive", "model_prior": "tapered", "heredity": True, "method": "auto"}
            | {"tolerance": 0.005, "max_time": 600, "seed": 0, "treatment": None}
            | dict.fromkeys(
                ["groups", "max_size", "threads", "executor", "checkpoint", "progress"]
            ),
        ),
    ],
)
def test_the_signature_and_the_help_have_every_option(function, own):
    first, second, *options = signature(function).parameters.values()
    assert first.kind == second.kind == first.POSITIONAL_ONLY
    shared = {"always": (), "drop": (), "incomplete": "impute"} | dict.fromkeys(
        ["family", "weights", "offset", "trials"]
    )
    shared |= dict.fromkeys(["weight_type", "errors", "cluster", "time"])
    assert {option.name: option.default for option in options} == shared | own
    for option in options:
        assert option.kind == option.KEYWORD_ONLY
        assert f"\n{option.name}\n    " in function.__doc__
    assert pickle.loads(pickle.dumps(function)) is function
    with pytest.raises(bs.BayesiftError, match=r"no option 'wieghts'\. Did you mean 'weights'"):
        function(FORMULA, TABLE, wieghts="w")


def test_a_formula_sees_the_callers_variables_and_a_warning_names_the_caller():
    double = 2  # noqa: F841
    scaled, plain = bs.regress("y ~ I(double * x0)", TABLE), bs.regress("y ~ x0", TABLE)
    assert 2 * scaled.summary()["mean"].iloc[1] == pytest.approx(plain.summary()["mean"].iloc[1])
    with pytest.warns(bs.BayesiftWarning) as caught:
        bs.select("Days ~ Age", bs.dataset("quine"), family="poisson", prior="unit")
    assert caught[0].filename == __file__


def assert_repeats(fit, call=None, **data):
    call = call or fit._record.call
    again = eval(call, {"bs": bs, "table": TABLE, **data})
    pd.testing.assert_series_equal(again.inclusion, fit.inclusion)
    pd.testing.assert_frame_equal(again.summary(), fit.summary())
    for name in "family", "prior", "model_prior", "method", "n_rows", "notes":
        assert getattr(again, name) == getattr(fit, name)
    assert again._record.call == call


OPTIONS = [
    {"prior": bs.HyperG(np.float64(4))},
    {"prior": bs.Normal(sd={"x0": 2}, noise_sd=1)},
    {"model_prior": bs.SizePrior(np.array([1, 2, 3, 1]))},
    {"model_prior": "bernoulli=0.1"},
    {"always": pd.Index(["x2"]), "max_size": np.int64(2)},
    {"groups": {"g": np.array(["x2", "f0"])}, "heredity": np.False_},
    {"method": "mcmc", "tolerance": 0.05, "seed": np.int64(3), "max_time": np.inf},
    {"family": bs.Gaussian(), "max_time": None},
]


@pytest.mark.parametrize(
    "options",
    [*OPTIONS, *(a | b for a, b in itertools.combinations(OPTIONS[::2], 2))],
    ids=" ".join,
)
@pytest.mark.parametrize("streamed", [False, True])
def test_the_printed_call_has_every_option(options, streamed):
    rows = {"weights": "w", "offset": "x3"}
    if streamed:
        fit = bs.select(bs.Moments.from_table(TABLE, formula=FORMULA, **rows), **options)
    else:
        fit = bs.select(FORMULA, TABLE, **rows, **options, threads=1)
    assert_repeats(fit)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("sick ~ x0 + x1", {}),
        ("sick ~ x0 + x1", {"family": "binomial"}),
        ("sick ~ x0 + x1", {"family": "gaussian"}),
        ("wins ~ x0 + x1", {"trials": "n"}),
        ("wins ~ x0 + x1", {"family": bs.Poisson(), "offset": "log(w)"}),
        ("wins ~ x0 + x1", {"family": bs.NegativeBinomial(3)}),
    ],
)
def test_the_printed_call_has_the_family(formula, options):
    with warnings.catch_warnings(action="ignore", category=bs.BayesiftWarning):
        assert_repeats(bs.select(formula, TABLE, **options))


@pytest.mark.parametrize(
    ("prior", "spelled"),
    [(bs.Normal(sd=2), "Normal(sd=2.0)"), (bs.GPrior(10), "GPrior(g=10.0)")],
)
def test_a_prior_is_printed_without_its_defaults(prior, spelled):
    fit = bs.select(FORMULA, TABLE, prior=prior)
    assert spelled in str(fit)
    assert f"prior=bs.{spelled}," in fit._record.call


def test_the_printed_call_has_the_data_as_they_were_given():
    X, y, w = TABLE[["x0", "x1"]].to_numpy(), TABLE.y, TABLE.w.to_numpy()
    assert_repeats(bs.select(X, y, weights=w, offset=w), X=X, y=y, weights=w, offset=w)
    assert_repeats(bs.select(TABLE, "y", drop=(name for name in ["sick", "wins"])))
    numbered = pd.DataFrame(np.column_stack([X, y, w]))
    assert_repeats(bs.select(numbered, 2, weights=3, drop=1), table=numbered)


def test_the_printed_call_has_what_the_moments_were_made_of():
    made = {"target": "y", "weights": "w", "drop": ["sick", "name"]}
    moments = bs.Moments.from_table(TABLE, **made)
    assert_repeats(bs.select(moments, drop="x1", incomplete="drop"))
    assert_repeats(bs.select("y ~ x0 + f0", moments, incomplete="drop"))  # the rows that lack x3
    assert_repeats(
        bs.select(
            sum(bs.Moments.from_table(TABLE[i::2], **made) for i in (0, 1)), incomplete="drop"
        )
    )
    assert_repeats(bs.select(bs.Moments.from_table(TABLE, formula="sick ~ x0"), family="gaussian"))
    published = bs.Moments.from_correlation(TABLE[["x0", "x1", "y"]].corr(), 60, "y")
    assert_repeats(bs.select(published), moments=published)


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
@pytest.mark.parametrize("reading", [{}, {"factors": "wins"}])
def test_the_report_of_the_command_line_repeats_its_fit(stream, reading, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv", index=False)
    words = f"select t.csv --formula y~x0*f0+wins --weights w {stream} --report r.html --save f"
    assert main([*words.split(), *(f"--{name}={value}" for name, value in reading.items())]) == 0
    call = html.unescape(re.search("fit = (.*)</pre>", Path("r.html").read_text("utf-8"))[1])
    assert_repeats(bs.load("f"), call, table=bs.read_table("t.csv"), path="t.csv")
