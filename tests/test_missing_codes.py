"""Codes such as 999 in a predictor are read as missing, and real values are not."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix

import bayesift as bs
from bayesift.sklearn import BMARegressor


def draw(seed=0, codes=(999,), n=200):
    """A table with the codes in 5% of `a`, and the same with NaN."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(5, 1, (n, 3)), columns=list("abc"))
    table["y"] = 0.5 * table.a + rng.normal(size=n)
    lost = np.arange(n) % 20 == 0
    coded = table.assign(a=table.a.mask(lost, np.resize(np.repeat(codes, 20), n)))
    return coded, table.assign(a=table.a.mask(lost))


def is_read(fit):
    return any("as missing in" in note for note in fit.notes)


def test_the_effect_is_found():
    fits = [bs.select("y ~ .", draw(seed, [(999, -99, 9999)[seed % 3]])[0]) for seed in range(20)]
    assert sum(fit.inclusion["a"] > 0.9 for fit in fits) >= 19
    assert np.mean([fit.summary().loc["a", "mean"] for fit in fits]) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("codes", [(999,), (-9,), (97, 98, 99), (-99, 999)])
@pytest.mark.parametrize("formula", ["y ~ .", "y ~ a * b + I(a^2)"])
def test_codes_are_as_good_as_nan(codes, formula, tmp_path):
    coded, blank = draw(codes=codes)
    fit, expected = bs.regress(formula, coded), bs.regress(formula, blank)
    assert is_read(fit)
    assert not coded.a.hasnans
    fit.save(tmp_path / "a.fit")
    for own in fit, bs.load(tmp_path / "a.fit"):
        pd.testing.assert_frame_equal(own.predict_interval(coded), expected.predict_interval(blank))


def test_arrays_and_estimators():
    (X, y), (blank, _) = ((t[list("abc")].to_numpy(), t.y) for t in draw())
    expected = BMARegressor().fit(blank, y).predict(blank)
    fitted = BMARegressor().fit(X, y)
    for new in X, csr_matrix(X):
        np.testing.assert_allclose(fitted.predict(new), expected)


def test_the_number_can_be_kept():
    coded, _ = draw()
    slope = np.polyfit(coded.a, coded.y, 1)[0]
    for fit in (
        bs.regress("y ~ a", coded, prior="reference"),
        bs.regress("y ~ I(a)", coded, errors="normal"),
    ):
        assert fit.summary()["mean"].iloc[1] == pytest.approx(slope)
    assert not is_read(bs.regress("y ~ a + I(a == 999)", coded))


@pytest.mark.parametrize(
    "real",
    [
        lambda rng: np.minimum(rng.lognormal(3, 1, 200).round(), 99),
        lambda rng: np.minimum(rng.pareto(1, 200) * 20, 999),
        lambda rng: rng.choice([0, 2000, 7000, 41000, 99999], 200),
        lambda rng: rng.choice([9, 19, 99], 200, p=[0.5, 0.4, 0.1]),
        lambda rng: rng.choice([-1, 0, 1, 2, 9], 200),
        lambda rng: rng.integers(0, 100, 200),
    ],
    ids=["capped", "capped tail", "capped steps", "prices", "small", "percent"],
)
def test_real_values_stay(real):
    columns = [real(np.random.default_rng(seed)) for seed in range(20)]
    y = np.random.default_rng(99).normal(size=200)
    assert not is_read(bs.regress(np.transpose(columns), y, errors="normal"))


def test_a_far_value_that_the_outcome_follows_stays():
    rng = np.random.default_rng(0)
    dose = rng.choice([0, 5, 10, 99], 200)
    assert not is_read(bs.regress(dose[:, None], dose / 50 + rng.normal(size=200)))
