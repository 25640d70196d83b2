"""Notes on what a careful analyst would spot, and silence on clean tables."""

import re

import numpy as np
import pandas as pd
import pytest

import bayesift as bs

pytestmark = pytest.mark.filterwarnings("ignore::bayesift.BayesiftWarning")


def clean(seed=0, n=300):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.integers(18, 91, n),
            "percent": rng.integers(0, 100, n),
            "score": rng.integers(1, 6, n),
            "digit": rng.integers(0, 10, n),
            "visits": rng.negative_binomial(1, 0.3, n),
            "income": np.round(rng.lognormal(10, 1, n)),
            "days": np.round(rng.lognormal(2, 1, n)),
            "change": rng.integers(-1, 3, n),
            "sign": rng.choice([-1, 1], n),
            "paid": rng.integers(0, 2, n),
            "fluid": rng.integers(0, 20, n),
            "celsius": np.round(rng.normal(8, 7, n)),
            "x": rng.normal(size=n),
        }
    )
    signal = table.x + np.log1p(table.visits) + (table.score - 3) ** 2 / 3 + table.age / 30
    return table.assign(y=signal + rng.normal(size=n))


def notes(table, formula="y ~ .", **options):
    return bs.regress(formula, table, errors="normal", **options).notes


def test_clean_tables_earn_no_note():
    noted = [notes(clean(seed, n)) for seed in range(15) for n in (40, 400)]
    assert not [note for own in noted for note in own if re.search("looks like|apart|Read", note)]


@pytest.mark.parametrize(
    ("column", "code", "cells"),
    [
        ("age", 999, 1),
        ("age", -1, 5),
        ("score", 9, 6),
        ("score", 99, 2),
        ("income", -9, 3),
        ("income", 9999999, 4),
        ("celsius", -999, 2),
        ("x", 99.9, 3),
        ("y", -99, 3),
    ],
)
def test_a_code_for_missing(column, code, cells):
    table = clean().astype(float)
    table.loc[: cells - 1, column] = code
    table.loc[50, "age"] = np.nan
    [note] = (note for note in notes(table, prior="reference") if "missing=" in note)
    assert note.startswith(f"{code} lies apart from the other values of {column!r}")


def test_a_code_for_missing_beside_one_for_refused():
    table = clean()
    table.loc[:8, "score"] = [97, 98, 99] * 3
    assert notes(table, prior="reference")[0].startswith("99 lies apart")


def test_numeric_identifiers():
    rng, table = np.random.default_rng(0), clean()
    table["patientID"] = np.arange(300) // 3
    table["who"] = 1000 + rng.permutation(330)[:300]
    table["account"] = rng.integers(10**7, 10**8, 300)
    [note] = notes(table)
    assert "identifier: 'patientID', 'who' and 'account'." in note


def test_an_id_that_differs_in_every_row_is_left_out():
    table = clean().sort_values("y").assign(patient_id=np.arange(300) * 3, lipid=np.arange(300))
    table["patient_id"] = table["patient_id"].where(table["lipid"] != 7)
    fit = bs.select("y ~ . - lipid", table, errors="normal")
    assert "patient_id" not in fit.inclusion
    assert any("Left out as an identifier" in note for note in fit.notes)
    assert len(fit.predict(table.drop(columns="patient_id"))) == 300
    assert "patient_id" in bs.select("y ~ patient_id", table, errors="normal").inclusion
    assert "patient_id" in bs.select(table.drop(columns="y"), table.y, errors="normal").inclusion
    assert "lipid" in bs.select(table, "y", errors="normal").inclusion


def test_classes_are_known_by_name_or_by_the_outcome():
    rng, table = np.random.default_rng(0), clean()
    table["race"], table["q7"] = rng.integers(1, 4, 300), rng.integers(1, 7, 300)
    table["y"] += np.array([0, 3, -1, 2, -2, 3, 0])[table.q7]
    [note] = notes(table)
    assert "codes of classes: 'race' and 'q7'." in note
    assert not notes(table, "y ~ x + factor(race) + factor(q7)")


def test_an_outcome_of_codes():
    table = clean()
    assert "is either 1 or 2" in notes(table.assign(y=table.paid + 1).drop(columns="paid"))[0]
    assert "values 0 to 2" in notes(table.assign(y=np.arange(300) % 3))[0]
    assert not notes(table.assign(y=np.arange(300) % 3), family="gaussian")
    binary = notes(table.assign(y=table.paid + 1), "factor(y) ~ x")
    assert binary == ["The outcome 'factor(y)' has two values, so the family is binomial."]


def test_a_near_leak():
    table = clean()
    table["copy"] = table.y + 0.08 * table.y.std() * np.random.default_rng(1).normal(size=300)
    assert notes(table)[0].startswith("'copy' alone explains over 99% of 'y'")
    assert not notes(table, "y ~ copy")
    binary = clean(n=2000).assign(y=lambda table: table.paid ^ (table.index < 3))
    assert "'paid' alone explains" in notes(binary, "y ~ paid + x")[-1]


def test_a_stream_earns_the_same_notes():
    table = clean().assign(y=lambda table: table.paid + 1, site=np.arange(300) % 7)
    table.loc[[5, 250], "age"] = 999
    table = table.drop(columns="paid")
    streamed = bs.Moments.from_table(iter([table[:100], table[100:]]), "y")
    assert bs.regress(streamed, errors="normal").notes == notes(table)
    assert len(notes(table)) == 3


@pytest.mark.parametrize("outcome", ["died", "Surv(days, died)"])
def test_a_column_that_is_filled_only_after_the_event_is_left_out(outcome):
    rng = np.random.default_rng(0)
    died, (x, noise) = rng.random(200) < 0.3, rng.normal(size=(2, 200))
    table = pd.DataFrame({"rownames": range(200), "died": 1 * died, "x": x})
    table["days"] = rng.exponential(size=200)
    table["cause"] = pd.Series(rng.choice(["heart", "lung"], 200)).where(died)
    table["gappy"] = pd.Series(noise).where(died | (rng.random(200) < 0.2))
    fit = bs.select(f"{outcome} ~ .", table)
    assert {*fit.inclusion.index} - {"days"} == {"x", "gappy"}
    assert any("gives away the outcome: 'cause'" in note for note in fit.notes)
    table.loc[died.argmax(), "cause"] = None
    assert "cause" not in bs.select(f"{outcome} ~ .", table).inclusion
    assert "cause" in bs.select(f"{outcome} ~ x + cause", table).inclusion
