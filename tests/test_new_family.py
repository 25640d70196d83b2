"""The probit family of docs/architecture.md, run as the manual gives it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bayesift as bs
from bayesift.families import FAMILIES

MANUAL = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")
[TEXT] = [code for code in re.findall(r"```python\n(.*?)```", MANUAL, re.S) if "Probit" in code]
PIMA = bs.dataset("pima")
FORMULA = "type ~ glu + bmi + ped"


@pytest.fixture(scope="module", autouse=True)
def probit():
    exec(TEXT, {"__name__": __name__})
    yield
    del FAMILIES["probit"]


@pytest.fixture(scope="module")
def maximum():
    """The estimate and its covariance, from SciPy's normal distribution and optimiser alone."""
    X = np.column_stack([np.ones(len(PIMA)), PIMA[["glu", "bmi", "ped"]]])
    sign, scale = np.where(PIMA["type"] == "Yes", 1, -1), X.mean(axis=0)

    def loss(beta):
        return -stats.norm.logcdf(sign * (X / scale @ beta)).sum()

    def gradient(beta):
        return (
            optimize.approx_fprime(beta, loss, 1e-5) / 2
            + optimize.approx_fprime(beta, loss, -1e-5) / 2
        )

    beta = optimize.minimize(loss, np.zeros(4), jac=gradient, tol=1e-9).x
    covariance = np.linalg.inv(optimize.approx_fprime(beta, gradient, 1e-5))
    return X, beta / scale, covariance / np.outer(scale, scale)


def test_its_coefficients_are_those_of_an_independent_fit(maximum):
    _, beta, covariance = maximum
    summary = bs.regress(FORMULA, PIMA, family="probit").summary()
    assert list(summary.index) == ["Intercept", "glu", "bmi", "ped"]
    assert_allclose(summary["mean"], beta, 1e-5)
    assert_allclose(summary["sd"], np.sqrt(np.diag(covariance)), 1e-3)


def test_its_predictions_have_the_closed_form(maximum):
    X, beta, covariance = maximum
    eta, variance = X @ beta, np.einsum("ij,jk,ik->i", X, covariance, X)
    risk = stats.norm.cdf(eta / np.sqrt(1 + variance))
    fit = bs.regress(FORMULA, PIMA, family="probit")
    table = fit.predict_interval(PIMA)
    assert_allclose(fit.predict(PIMA), risk, 0, 1e-4)
    assert_allclose(table["upper"], stats.norm.cdf(eta + 1.959964 * np.sqrt(variance)), 0, 1e-3)
    assert_allclose(
        np.exp(fit.log_score(PIMA)), np.where(PIMA["type"] == "Yes", risk, 1 - risk), 0, 1e-4
    )
    assert fit.contrast(PIMA[1:2], PIMA[:1])["mean"] == pytest.approx(risk[1] - risk[0], abs=0.003)


def test_an_arm_with_three_cases_has_its_real_posterior():
    trial = {"arm": ["placebo", "vaccine"], "cases": [30, 3], "n": [15_000, 15_000]}
    ends = 15_000 * stats.beta(3.5, 14_997.5).ppf([0.025, 0.975])  # under Jeffreys's prior
    fit = bs.regress("cases ~ arm", trial, trials="n", family="probit")
    row = fit.predict_interval(trial, kind="mean").iloc[1]
    assert_allclose(row[["lower", "upper"]], ends, 0, 0.2 * row["sd"])


def test_it_gets_both_searches_storage_and_the_report(tmp_path):
    exact, sampled = (
        bs.select("type ~ .", PIMA, family="probit", method=method, tolerance=0.01)
        for method in ("exact", "mcmc")
    )
    assert_allclose(sampled.inclusion, exact.inclusion, 0, 0.03)
    assert exact.selected() == bs.select("type ~ .", PIMA).selected()
    exact.save(tmp_path / "probit.fit")
    assert bs.load(tmp_path / "probit.fit").predict(PIMA).equals(exact.predict(PIMA))
    exact.report(tmp_path / "probit.html")
    page = (tmp_path / "probit.html").read_text("utf-8")
    assert "the probit scale of type" in page
    assert "odds" not in page
    with pytest.raises(bs.BayesiftError, match="not probit"):
        exact.summary(exponentiate=True)


def test_as_a_file_among_the_families_it_reaches_the_command_line(tmp_path):
    package = tmp_path / "bayesift"
    (package / "families").mkdir(parents=True)
    for source in Path(bs.__file__).parent.iterdir():
        if source.name != "families":
            (package / source.name).symlink_to(source)
    for source in Path(bs.__file__).parent.glob("families/*.py"):
        (package / "families" / source.name).write_bytes(source.read_bytes())
    (package / "families" / "probit.py").write_text(TEXT, "utf-8")
    PIMA.to_csv(tmp_path / "pima.csv", index=False)

    def run(*arguments):
        command = [sys.executable, "-m", "bayesift", "regress", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout

    printed = json.loads(run("pima.csv", "--formula", FORMULA, "--family", "probit", "--json"))
    expected = bs.regress(FORMULA, PIMA, family="probit").summary()["mean"]["glu"]
    assert printed["coefficients"]["glu"]["mean"] == pytest.approx(expected)
    assert b"probit" in run("--help")
