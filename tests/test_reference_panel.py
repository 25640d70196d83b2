"""Summary statistics, with the predictors' correlations from a small reference sample."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag, toeplitz

import bayesift as bs

N, BLOCK = 200_000, toeplitz(0.9 ** np.arange(6))


def statistics(seed, rows=500, blocks=2):
    """x2 and x9 have effects of 0.15."""
    rng, truth = np.random.default_rng(seed), block_diag(*[BLOCK] * blocks)
    root, p = np.linalg.cholesky(truth), len(truth)
    with_y = 0.15 * truth[[2, 9]].sum(axis=0) + root @ rng.standard_normal(p) / np.sqrt(N)
    among = np.corrcoef(root @ rng.standard_normal((p, rows)))
    names = [*(f"x{j}" for j in range(p)), "y"]
    return pd.DataFrame(np.block([[among, with_y[:, None]], [with_y, np.ones(1)]]), names, names)


def select(R, **options):
    return bs.select(bs.Moments.from_correlation(R, N, "y", **options), tolerance=0.03)


def test_the_panels_errors_are_not_taken_for_effects():
    tables = [statistics(seed) for seed in range(20)]
    assert all(len(select(R).selected()) > 2 for R in tables[:3])
    allowed = [select(R, n_reference=500) for R in tables]
    assert sum(set(fit.selected()) == {"x2", "x9"} for fit in allowed) >= 18
    assert allowed[0].n_rows == pytest.approx(0.955 / (1 / N + 0.045 / 500), rel=0.1)
    assert any("rows count as" in note for note in allowed[0].notes)


def test_intervals_cover_and_the_units_are_kept():
    sds = np.r_[np.full(12, 2.0), 10]
    covered = []
    for seed in range(40):
        given = {"n_reference": 500, "means": np.zeros(13), "sds": sds}
        moments = bs.Moments.from_correlation(statistics(seed), N, "y", **given)
        table = bs.regress("y ~ x2 + x3 + x9", moments).summary().loc[["x2", "x3"]]
        covered += [*((table["lower"] < [0.75, 0]) & (table["upper"] > [0.75, 0]))]
    assert np.mean(covered) > 0.9


@pytest.mark.parametrize("digits", [16, 3])
def test_a_panel_of_fewer_rows_than_columns(digits):
    R = statistics(0, rows=100, blocks=25).round(digits)
    with pytest.raises(bs.BayesiftError, match="give n_reference"):
        select(R)
    assert set(select(R, n_reference=100).selected()) == {"x2", "x9"}


@pytest.mark.parametrize("factors", [{"x3": -1}, {"x3": -1, "x11": -1}, {"x3": 0}])
def test_columns_that_contradict_the_rest_are_named_and_left_out(factors):
    R = statistics(1)
    for name, factor in factors.items():
        R.loc[name, "y"] = R.loc["y", name] = factor * R.loc[name, "y"]
    with pytest.warns(bs.BayesiftWarning, match="flipped sign does: 'x3'"):
        fit = select(R, n_reference=500)
    assert set(R.columns) - set(fit.inclusion.index) == {"y", *factors}
    assert set(fit.selected()) == {"x2", "x9"}
    assert any("flipped sign" in note for note in fit.notes)


def test_a_flipped_effect_is_named_and_can_be_kept():
    R = statistics(2)
    R.loc["x2", "y"] = R.loc["y", "x2"] = -R.loc["x2", "y"]
    with pytest.warns(bs.BayesiftWarning, match="flipped sign does: 'x2'"):
        select(R, n_reference=500)
    assert "x2" in select(R, n_reference=500, keep=R.columns[:6]).inclusion


def test_bad_input():
    R = statistics(0)
    with pytest.raises(bs.BayesiftError, match="n_reference"):
        select(R, n_reference=2.5)
    R.iloc[:6, :6] = 1.9 * np.eye(6) - 0.9
    with pytest.raises(bs.BayesiftError, match="not positive semi-definite"):
        select(R, n_reference=500)
