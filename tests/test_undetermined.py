"""What the fitted rows cannot determine gets a wide interval and one warning."""

import numpy as np
import pandas as pd
import pytest

import bayesift as bs

pytestmark = pytest.mark.filterwarnings("error")

FAMILIES = ["gaussian", "binomial", "poisson"]


def with_outcome(table, eta, family, rng):
    draw = {
        "gaussian": lambda: eta + 0.3 * rng.normal(size=len(eta)),
        "binomial": lambda: (eta + rng.logistic(size=len(eta)) > 0) * 1,
        "poisson": lambda: rng.poisson(np.exp(eta + 1)),
    }
    return table.assign(y=draw[family]())


def crossed(family="gaussian", seed=0, levels=3, each=60):
    """Each cell has a mean of its own. Returns the rows outside the first, and that one's η."""
    rng = np.random.default_rng(seed)
    cells = pd.MultiIndex.from_product([list("ABC"[:levels]), list("uvw"[:levels])], names=[*"ab"])
    means = 1.2 * rng.normal(size=len(cells))
    table = cells[1:].repeat(each).to_frame(index=False)
    return with_outcome(table, means[1:].repeat(each), family, rng), means[0]


def tied(family="gaussian", n=300):
    rng = np.random.default_rng(0)
    has = rng.random(n) > 0.2
    table = pd.DataFrame(rng.normal(size=(n, 2)), columns=["x", "z"]).assign(
        twin=lambda table: 3 * table.x + 1,
        quality=np.where(has, rng.choice(["good", "poor"], n), "none"),
        finish=np.where(has, rng.choice(["done", "rough"], n), "none"),
        year=2020,
        arm="control",
    )
    eta = 0.7 * table.x + (table.quality == "good") - (table.finish == "done")
    return with_outcome(table, eta, family, rng)


def warned(cause, call, *arguments, **options):
    with pytest.warns(bs.BayesiftWarning, match=f"cannot determine.*{cause}") as caught:
        result = call(*arguments, **options)
    assert len(caught) == 1
    return result


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("fit", "levels"), [(bs.select, 3), (bs.regress, 3), (bs.regress, 2)])
def test_an_empty_cell_is_wide_under_any_reference_level(fit, levels, family, tmp_path):
    (table, _), rows, ends = crossed(family, 3, levels), {"a": "A", "b": ["u", "v"]}, []
    for formula in "y ~ a * b", "y ~ relevel(a, 'B') * relevel(b, 'v')":
        fit(formula, table, family=family).save(tmp_path / "fit")
        stored = bs.load(tmp_path / "fit")
        ends.append(warned("1 row: no fitted row", stored.predict_interval, rows, kind="mean"))
        assert np.allclose(ends[-1]["mean"], warned("1 row", stored.predict, rows))
        assert ends[-1].sd[0] > 3 * ends[-1].sd[1]
        stored.predict_interval(table)
    assert max(end.lower[0] for end in ends) < min(end.upper[0] for end in ends)


def test_the_interval_of_an_empty_cell_covers_its_mean():
    covered = []
    for seed in range(20):
        table, mean = crossed(seed=seed, each=5)
        fit = bs.regress("y ~ a * b", table, prior="reference", errors="normal")
        ends = warned("'a:b'", fit.predict_interval, {"a": "A", "b": "u"}, kind="mean").iloc[0]
        covered.append(ends.lower < mean < ends.upper)
    assert np.mean(covered) >= 0.85


def test_an_empty_cell_is_no_matter_without_the_interaction():
    table, _ = crossed()
    table["y"] = (table.a == "B") + 2 * (table.b == "v") + np.random.default_rng(0).normal(size=480)
    ends = bs.select("y ~ a * b", table).predict_interval({"a": "A", "b": "u"}, kind="mean")
    assert ends.sd[0] < 0.2


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"twin": 7.0}, "'x' and 'twin' were tied"),
        ({"quality": "none"}, "'quality' and 'finish' were tied"),
        ({"year": 2021}, "'year' never varied"),
        ({"arm": "treated"}, "'arm' never varied"),
    ],
)
def test_a_row_that_breaks_what_always_held(family, change, cause):
    fit = bs.select("y ~ .", tied(family), family=family, threads=1)
    usual = {"x": 0.0, "z": 0.0, "twin": 1.0, "quality": "good", "finish": "done"}
    usual |= {"year": 2020, "arm": "control"}
    narrow = fit.predict_interval(usual, kind="mean").iloc[0]
    wide = warned(cause, fit.predict_interval, usual | change, kind="mean").iloc[0]
    assert wide.sd > 4 * narrow.sd
    assert wide.lower < wide["mean"] < wide.upper
    assert np.isfinite(warned(cause, fit.log_score, usual | change, y=[1])).all()
    gap = warned(cause, fit.contrast, usual | change, usual)
    assert gap.lower < 0 < gap.upper
    assert gap.sd > 4 * narrow.sd


def test_what_both_rows_of_a_contrast_share_cancels():
    fit = bs.regress("y ~ x + year + quality + finish", tied())
    assert fit.contrast({"x": 1, "year": 2030}, {"x": 0, "year": 2030}).sd < 0.05
    assert fit.contrast({"quality": "good"}, {"quality": "poor"}).sd < 0.05
    assert warned("never varied", fit.contrast, {"year": 2031}, {"year": 2030}).sd > 1


def test_columns_that_were_left_out_are_still_not_needed():
    table = tied()
    fit = bs.regress("y ~ x + year + arm", table)
    expected = fit.predict_interval(table)
    for new in table[["x"]], table.assign(year=np.nan, arm=None), table.assign(year="?"):
        assert fit.predict_interval(new).equals(expected)


def test_one_model_knows_only_its_own_terms():
    table = tied().assign(light=lambda t: t.finish.where(t.finish == "none", np.tile([*"ab"], 150)))
    fit, row = bs.select("y ~ quality + finish + light + year", table), table[:1]
    row = row.assign(quality="good", finish="none", light="a", year=0)
    assert fit.model(["quality", "light"]).predict_interval(row, kind="mean").sd[0] < 0.2
    warned("'finish' and 'light'", fit.model(["finish", "light"]).predict, row)


def test_a_column_that_absorbed_levels_hold():
    table = tied().assign(county=np.arange(300) % 25, urban=lambda t: (t.county < 9) * 1.0)
    fit = bs.regress("y ~ x + urban + factor(county)", table, always="factor(county)")
    assert fit.predict_interval(table, kind="mean").sd.max() < 0.5
    moved = table[:1].assign(urban=0.0)
    assert warned("within the absorbed", fit.predict_interval, moved, kind="mean").sd[0] > 1
    assert warned("within the absorbed", fit.contrast, {"urban": 1}, {"urban": 0}).sd > 1


def test_draws_are_wide_just_where_the_fitted_values_do_not_tell():
    table = tied()
    formula = "y ~ x + year + quality + finish"
    warned(r"'quality\[none\]' apart from 'finish\[none\]'", bs.regress(formula, table).draws)
    fit = bs.select(formula, table, always="year")
    draws = warned(r"'year', 'quality\[none\]' and 'finish\[none\]'", fit.draws)
    assert (draws[["year", "quality[none]", "finish[none]"]].std() > 1).all()
    dummies = pd.get_dummies(table[["quality", "finish"]], prefix_sep="[").add_suffix("]")
    X = table.join(dummies).assign(Intercept=1)[draws.columns].to_numpy(float)
    sd = fit.predict_interval(table, kind="mean").sd
    assert np.allclose((X @ draws.to_numpy().T).std(axis=1), sd, rtol=0.05)
    # No model holds both twins, or the constant.
    assert (bs.select("y ~ x + twin + year", table).draws() != 0).sum(axis=1).max() == 2


def test_wide_tables_and_streams(tmp_path):
    table = crossed(each=10)[0].sample(frac=1, random_state=0, ignore_index=True)
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(80, 510))).add_prefix("x")
    wide = pd.concat([table, noise], axis=1)
    bs.select("y ~ . + a:b", wide, prior="zellner-siow", errors="normal", max_size=4).save(
        tmp_path / "fit"
    )
    row = wide[:1].assign(a="A", b="u")
    for fit in (
        bs.load(tmp_path / "fit"),
        bs.regress(bs.Moments.from_table(table, formula="y ~ a * b")),
    ):
        assert fit.predict_interval(wide, kind="mean").sd.max() < 0.3
        assert warned("'a:b'", fit.predict_interval, row, kind="mean").sd[0] > 1
