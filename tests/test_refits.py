"""What is fitted again from a result is checked as the first fit was; and compare's footing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import bayesift as bs

KNOWN_NOISE = bs.Normal(sd=1, noise_sd=1)


def shuffle(X):
    np.random.default_rng(0).shuffle(X)


def negate_a_column(X):
    X[:, 4321] *= -1


def swap_two_cells(X):
    X[[3, 4], 5555] = X[[4, 3], 5555]


@pytest.mark.parametrize("change", [shuffle, negate_a_column, swap_two_cells])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_change_to_a_borrowed_array_is_noticed(change, dtype):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 7000)).astype(dtype)
    fit = bs.select(X, 2 * X[:, 0] + rng.normal(size=300), max_size=1)
    before = fit.model("x0").summary()["mean"]["x0"]
    change(X)
    assert fit.summary()["mean"]["x0"] == pytest.approx(before, rel=1e-3)
    for refit in lambda: fit.model("x0"), lambda: fit.sensitivity(["unit"]), fit.plot.residuals:
        with pytest.raises(bs.BayesiftError, match="data have been changed"):
            refit()


@pytest.mark.parametrize("make", [np.array, sparse.csc_array])
def test_a_tall_borrowed_array_is_guarded_where_the_rows_are_read(make):
    rng = np.random.default_rng(1)
    X = make(rng.normal(size=(700_000, 3)))
    y = X @ np.array([1.0, 0, 0]) + rng.normal(size=700_000)
    numbers, events = bs.select(X, y), bs.select(X, y > 0)
    before = numbers.model("x0").summary()
    (X.data if sparse.issparse(X) else X)[5] += 1
    assert_allclose(numbers.model("x0").summary(), before)
    with pytest.raises(bs.BayesiftError, match="data have been changed"):
        events.model("x0")


@pytest.mark.parametrize(
    ("y", "message"),
    [(lambda t: 0.7, "is constant"), (lambda t: t.x1 + 2 * t.x2, "function of 'x1' and 'x2'")],
)
def test_a_refit_refuses_an_outcome_without_noise(cement, y, message, tmp_path):
    fit = bs.select("y ~ .", cement.assign(y=y), prior=KNOWN_NOISE)
    fit.save(tmp_path / "noiseless.fit")
    for refit in (
        lambda: fit.sensitivity(["zellner-siow"]),
        lambda: bs.load(tmp_path / "noiseless.fit").sensitivity(),
        fit.model(["x1", "x2"]).plot.bayes_factor_by_g,
    ):
        with pytest.raises(bs.BayesiftError, match=message):
            refit()


def compare(*fits):
    return bs.compare(dict(enumerate(fits)))


@pytest.mark.parametrize(
    "formulas",
    [
        ("scale(y) ~ Po1", "scale(Ed) ~ Po1"),
        ("scale(y) ~ Po1", "scale(Ed) ~ Ineq"),
        ("high ~ Ineq", "rich ~ Ineq"),
        ("high ~ Ineq", "rich ~ Prob"),
        ("y ~ Po1", "shuffled ~ Ed"),
    ],
)
def test_compare_refuses_other_outcomes_with_the_same_mean_and_sd(uscrime, formulas, tmp_path):
    table = uscrime.assign(
        high=uscrime.y > uscrime.y.median(),
        rich=uscrime.GDP.median() < uscrime.GDP,
        shuffled=uscrime.y[::-1].to_numpy(),
    )
    first, second = (bs.regress(formula, table, prior="unit") for formula in formulas)
    second.save(tmp_path / "second.fit")
    for other in second, bs.load(tmp_path / "second.fit"):
        with pytest.raises(bs.BayesiftError, match="differ in their outcome"):
            compare(first, other)


def test_compare_refuses_a_permuted_outcome_of_the_same_name(uscrime):
    tables = uscrime, uscrime.assign(y=uscrime.y[::-1].to_numpy())
    with pytest.raises(bs.BayesiftError, match="differ in their outcome"):
        compare(*(bs.regress("y ~ Po1", table, prior="unit") for table in tables))


def test_compare_takes_the_same_outcome_however_it_was_given(uscrime):
    fits = [
        bs.regress("y ~ Ed", uscrime, prior="unit"),
        bs.regress(uscrime[["Ed"]].to_numpy(), uscrime.y.to_numpy(), prior="unit"),
        bs.regress("crime ~ Ed", uscrime[::-1].rename(columns={"y": "crime"}), prior="unit"),
        bs.regress(bs.Moments.from_table(uscrime[["y", "Ed"]], "y"), prior="unit"),
    ]
    assert_allclose(compare(*fits)["probability"], 0.25)
    shuffled = bs.regress("y ~ Po1", uscrime.sample(frac=1, random_state=0), prior="unit")
    assert compare(fits[0], shuffled)["probability"][1] > 0.99


def test_compare_takes_other_columns_under_one_label(uscrime):
    def regress(data, *y, prior="unit"):
        return bs.regress(data, *y, prior=prior)

    def streamed(table):
        return regress(bs.Moments.from_table(table, formula="y ~ Ed"))

    expected = compare(regress("y ~ Ed", uscrime), regress("y ~ exp(Ed)", uscrime))
    assert_allclose(
        compare(streamed(uscrime), streamed(uscrime.assign(Ed=np.exp(uscrime.Ed)))), expected
    )
    # The normal prior centres crossed columns, and the g-prior does not.
    centred = regress("y ~ Ed * Po1", uscrime, prior="normal")
    expected = compare(centred, regress("y ~ Ed * Po1", uscrime))
    assert_allclose(compare(centred, regress("y ~ Ed * Po1", uscrime[::-1])), expected)


def test_compare_refuses_unnamed_outcomes_in_another_order(uscrime):
    first, second = (
        bs.regress(uscrime[[x]], (y > y.median()).to_numpy(), prior="unit")
        for x, y in (("Ed", uscrime.y), ("Po1", uscrime.GDP))
    )
    with pytest.raises(bs.BayesiftError, match="differ in their outcome"):
        compare(first, second)


def test_compare_refuses_a_base_of_other_columns_or_units(uscrime):
    def regress(table):
        return bs.regress("y ~ Ed + Po1", table, always="Ed", prior="unit")

    for other in 1000 * uscrime.Ed, uscrime.Ineq:
        with pytest.raises(bs.BayesiftError, match="differ in their base"):
            compare(regress(uscrime), regress(uscrime.assign(Ed=other)))
    shifted = regress(uscrime.assign(Ed=uscrime.Ed + 100))
    assert_allclose(compare(regress(uscrime), shifted)["probability"], 0.5)
