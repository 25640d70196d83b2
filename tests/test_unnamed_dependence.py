"""Groups and order that the caller did not name."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import expit

import bayesift as bs

FAMILIES = ["gaussian", "binomial", "poisson"]


def draw(seed, family, n=400, shared=0.0, drift=0.0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=n), "site": rng.integers(100, 120, n)})
    table["visitor"] = rng.integers(0, n // 3, n).astype(str)
    eta = 0.5 * table.x + shared * rng.normal(size=120)[table.site]
    eta += drift * lfilter([0.3], [1, -0.95], rng.normal(size=n))
    outcomes = {
        "gaussian": eta + rng.normal(size=n),
        "binomial": 1 * (rng.random(n) < expit(2 * eta)),
        "poisson": rng.poisson(np.exp(eta)),
    }
    return table.assign(y=outcomes[family])


def warned(function, *data, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*data, **options)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("function", "family"), list(zip([bs.select, bs.regress, bs.screen], FAMILIES, strict=True))
)
def test_under_a_named_prior_groups_earn_one_warning_wherever_their_column_is(function, family):
    table = draw(0, family, shared=0.7).sort_values("site")
    labelled = table.assign(site="s" + table.site.astype(str))
    for formula, rows in ("y ~ x + site", table), ("y ~ x", table), ("y ~ x", labelled):
        messages = warned(function, formula, rows, family=family, prior="zellner-siow")
        [message] = [text for text in messages if "similar residuals" in text]
        assert "'site'" in message
        assert "cluster=" in message
    assert not warned(function, "y ~ x", table, family=family, cluster="site")
    assert not warned(function, "y ~ x + site", labelled, family=family, always="site")


@pytest.mark.parametrize(
    ("function", "family"), list(zip([bs.select, bs.regress, bs.screen], FAMILIES, strict=True))
)
def test_by_default_groups_are_taken_as_clusters(function, family):
    table = draw(0, family, shared=0.7)
    for formula in "y ~ x + site", "y ~ x":
        fits = [function(formula, table, family=family, cluster=own) for own in (None, "site")]
        found, named = (fit if function is bs.screen else fit.summary() for fit in fits)
        np.testing.assert_allclose(found, named)


def test_clusters_that_were_found_stay_whole_in_refits():
    table = draw(0, "gaussian", shared=0.7)
    found, named = (bs.select("y ~ x", table, cluster=own) for own in (None, "site"))
    assert "taken as clusters" in found.notes[0]
    pd.testing.assert_frame_equal(found.cross_validate(2), named.cross_validate(2))
    pd.testing.assert_frame_equal(found.influence(2), named.influence(2))
    blanks = table.assign(site=table["site"].mask(table.index < 3))
    assert "23 clusters" in bs.regress("y ~ x", blanks).notes[1]


def test_a_few_groups_are_clusters_only_if_a_term_is_constant_within_them():
    table = draw(0, "gaussian", shared=0.7).query("site < 112")
    [message] = warned(bs.select, "y ~ x + site", table)
    assert "cluster=" in message
    fit = bs.select("y ~ x + size", table.assign(size=np.sin(table["site"])))
    assert "taken as clusters" in fit.notes[0]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("n", [400, 5000])
@pytest.mark.filterwarnings("ignore:Over-dispersion")
def test_under_a_named_prior_the_order_earns_a_warning_and_changes_no_number(family, n):
    table, options = draw(1, family, n, drift=1), {"family": family, "prior": "reference"}
    with pytest.warns(bs.BayesiftWarning, match="time=" if family == "gaussian" else "cluster="):
        fit = bs.regress("y ~ x", table, **options)
    shuffled = bs.regress("y ~ x", table.sample(frac=1, random_state=0), **options)
    np.testing.assert_allclose(fit.summary(), shuffled.summary(), 1e-5)
    assert fit._record.data.rows.source is None  # A fit does not keep the caller's table.


@pytest.mark.parametrize("family", FAMILIES)
def test_clean_tables_are_quiet_even_if_sorted(family):
    for seed in range(9):
        table = draw(seed, family, 100).sort_values(["y", "x", "site"][seed % 3])
        assert not warned(bs.regress, "y ~ x", table, family=family)


def test_rows_that_are_repeated_or_sorted_within_cells_are_quiet():
    table = draw(0, "gaussian", 100)
    assert not warned(bs.regress, "y ~ x", table.loc[table.index.repeat(3), ["x", "y"]])
    assert not warned(bs.regress, "Days ~ Age", bs.dataset("quine"), family="negative-binomial")
    assert not warned(bs.regress, "bwt ~ lwt", bs.dataset("birthwt"))


def test_a_small_table_that_is_sorted_by_class_is_quiet():
    X = np.random.default_rng(0).normal(size=(30, 2))
    assert not warned(bs.regress, X, np.repeat([0, 1, 0], 10))


def test_a_trend_is_told_from_sorting_by_a_column_that_counts_the_time():
    table = draw(0, "gaussian", 100)[["x", "y"]]
    table["y"] = (table.y + 3).cumsum()
    assert not warned(bs.regress, "y ~ x", table)
    assert "time=" in warned(bs.regress, "y ~ x", table.assign(year=range(1900, 2000)))[0]


def test_a_smooth_effect_of_a_whole_number_is_no_sign_of_groups():
    table = draw(0, "gaussian")
    assert not warned(bs.regress, "I(y + (site - 110)**2 / 20) ~ x + site", table)


def test_a_step_in_a_whole_number_is_no_sign_of_groups():
    assert not warned(bs.regress, "I(y + 3 * (site > 106)) ~ x", draw(0, "gaussian"))
    assert not warned(bs.regress, "low ~ lwt", bs.dataset("birthwt"))  # low is bwt < 2500


def test_a_count_is_no_code():
    table, rng = draw(0, "gaussian"), np.random.default_rng(0)
    table["site"] = rng.poisson(5, 400)
    table["y"] += table.site % 2
    assert not warned(bs.regress, "y ~ x", table)
    assert "'site'" in warned(bs.regress, "y ~ x", table.astype({"site": "category"}))[0]


def test_few_labels_are_no_groups_and_the_finest_groups_are_named():
    table = draw(0, "gaussian", shared=0.3)
    table["region"] = (table.site % 10).astype("category")
    table["y"] += 2 * (table.site % 2)
    assert "'site'" in bs.regress("y ~ x", table.astype({"site": "category"})).notes[0]
    few = table[["x", "y"]].assign(job=(table.site % 6).astype("category"))
    assert not warned(bs.regress, "y ~ x", few)


def test_zeros_that_are_stored_in_one_block_are_quiet():
    table = draw(0, "gaussian")[["x", "y"]].clip(lower=0)
    assert not warned(bs.regress, "y ~ x", table.sort_values("y", key=np.sign, kind="stable"))


def panel(seed, correlation, units=30, years=12):
    """Each unit passes a law in some year, to no effect."""
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(units * years), years)
    noise = lfilter([1], [1, -correlation], rng.normal(size=(units, years))).ravel()
    table = pd.DataFrame({"unit": pd.Categorical(unit), "year": year})
    law = 1.0 * (year >= rng.integers(1, years, units)[unit])
    return table.assign(law=law, y=rng.normal(size=units)[unit] + noise)


def is_clustered(fit):
    return any("taken as clusters" in note for note in fit.notes)


def is_cut(fit):
    return any("stretches of rows" in note for note in fit.notes)


@pytest.mark.parametrize("order", ["unit", "year", "y"])
def test_a_factor_of_the_model_becomes_the_clusters_if_its_rows_are_serially_correlated(order):
    for seed in range(4):
        table = panel(seed, 0.7).sort_values(order, kind="stable")
        found, named = (bs.regress("y ~ unit + law", table, cluster=c) for c in (None, "unit"))
        assert is_clustered(found)
        np.testing.assert_allclose(found.summary(), named.summary())


@pytest.mark.parametrize("order", ["unit", "y"])
def test_a_factor_of_the_model_with_independent_rows_is_no_cluster(order):
    for seed in range(10):
        assert not is_clustered(bs.regress("y ~ unit + law", panel(seed, 0).sort_values(order)))


def test_the_hours_of_one_series_are_no_clusters():
    y = lfilter([1], [1, -0.98], np.random.default_rng(0).normal(size=1200))
    table = pd.DataFrame({"hour": pd.Categorical(np.arange(1200) % 24), "y": y})
    fit = bs.regress("y ~ hour", table)
    assert is_cut(fit)
    assert not any("the same 'hour'" in note for note in fit.notes)


def series(seed, correlation=0.8, n=200):
    noise = np.random.default_rng(seed).normal(size=(n, 6))
    values = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=0)
    table = pd.DataFrame(values, columns=["x", *"abcd", "y"])
    return table.assign(y=table.y + 0.5 * table.x)


def is_timed(fit):
    return any("taken as time" in note for note in fit.notes)


@pytest.mark.filterwarnings("ignore:Neighbouring rows")
def test_noise_seldom_passes_for_an_effect_in_a_series_without_times():
    found = pd.DataFrame(bs.select("y ~ .", series(seed)).inclusion for seed in range(25))
    assert (found[[*"abcd"]].max(axis=1) > 0.95).mean() < 0.1
    assert (found["x"] > 0.95).mean() > 0.8


@pytest.mark.parametrize("function", [bs.select, bs.regress])
@pytest.mark.parametrize("gaps", [0, 20])
def test_a_series_is_fitted_as_if_its_rows_were_numbered(function, gaps, tmp_path):
    table = series(0)
    table.loc[table.sample(gaps, random_state=0).index, "x"] = np.nan
    found, named = (function(table, "y", time=own) for own in (None, np.arange(200)))
    assert is_timed(found)
    pd.testing.assert_frame_equal(found.summary(), named.summary())
    pd.testing.assert_frame_equal(found.cross_validate(2), named.cross_validate(2))
    found.save(tmp_path / "fit")
    new = series(1)[:3].drop(columns="y")
    np.testing.assert_allclose(bs.load(tmp_path / "fit").predict(new), named.predict(new))


def test_named_errors_or_a_named_prior_keep_the_rows_independent():
    assert not is_timed(bs.select("y ~ .", series(0), errors="normal"))
    for options in {"errors": "robust"}, {"prior": "zellner-siow"}:
        assert "time=" in warned(bs.select, "y ~ .", series(0), **options)[-1]


@pytest.mark.filterwarnings("ignore:Neighbouring rows")
@pytest.mark.parametrize("seed", range(4))
def test_sorted_rows_are_not_taken_as_a_series(seed):
    table, groups = series(seed, 0, 400), np.arange(400) // 20
    curved = table.assign(y=table.x**2 + table.y / 5)
    proxy = table.y + 0.3 * np.random.default_rng(seed + 9).normal(size=400)
    for rows in (
        table.sort_values("y").assign(year=range(1600, 2000)),
        table.iloc[np.argsort(proxy)],
        table.iloc[np.lexsort((proxy, groups))],
        curved.sort_values("x"),
        curved.iloc[np.lexsort((table.x, groups // 5))],
        table.assign(
            x=10.0 ** (dose := np.arange(400) // 4 % 8), y=table.y + 4 * np.tanh(dose - 3)
        ),
    ):
        fit = bs.regress("y ~ x + a", rows)
        assert not is_timed(fit)
        assert not is_cut(fit)


def noisy_series(seed, family, n=300):
    """Noise of its own hides each row's drift from a test of neighbours."""
    table, rng = series(seed, 0.95, n), np.random.default_rng([1, seed])
    outcomes = {
        "gaussian": rng.normal(table.y, 1.5),
        "binomial": rng.binomial(1, expit(table.y)),
        "poisson": rng.poisson(np.exp(table.y / 2)),
    }
    return table.assign(y=outcomes[family])


@pytest.mark.filterwarnings("ignore:Neighbouring rows")
@pytest.mark.parametrize("family", FAMILIES)
def test_noise_seldom_passes_for_an_effect_in_a_noisy_series(family):
    def false_share(**options):
        tables = (noisy_series(seed, family) for seed in range(40))
        fits = (bs.select("y ~ .", table, family=family, **options) for table in tables)
        return np.mean([fit.inclusion[[*"abcd"]].max() > 0.95 for fit in fits])

    assert false_share() <= 0.1 < false_share(errors="normal")


@pytest.mark.parametrize("function", [bs.select, bs.regress])
def test_a_series_of_counts_is_fitted_as_if_its_stretches_were_clusters(function, tmp_path):
    table = noisy_series(0, "poisson")
    table.loc[::15, "x"] = np.nan
    clusters = None, np.arange(300) // 30
    found, named = (function(table, "y", family="poisson", cluster=own) for own in clusters)
    assert is_cut(found)
    pd.testing.assert_frame_equal(found.summary(), named.summary())
    pd.testing.assert_frame_equal(found.cross_validate(2), named.cross_validate(2))
    found.save(tmp_path / "fit")
    new = series(1)[:3].drop(columns="y")
    np.testing.assert_allclose(bs.load(tmp_path / "fit").predict(new), named.predict(new))


def test_the_printed_call_finds_the_stretches_again():
    table = noisy_series(0, "binomial")
    fit = bs.select("y ~ .", table)
    assert is_cut(fit)
    pd.testing.assert_series_equal(eval(fit._record.call).inclusion, fit.inclusion)


@pytest.mark.parametrize("n", [25, 100])
def test_rows_in_no_order_are_not_cut(n):
    tables = (np.exp(series(seed, 0, n)) for seed in range(60))
    assert not any(is_cut(bs.regress("log(y) ~ .", table)) for table in tables)


def test_a_brief_drift_gets_more_stretches_than_a_lasting_one():
    def mean_count(correlation):
        tables = (series(seed, correlation, 1000) for seed in range(10))
        fits = (bs.regress("exp(y) ~ .", table, family="gamma") for table in tables)
        return np.mean([fit._record.data.rows.cluster.max() + 1 for fit in fits])

    assert mean_count(0.995) < 12 < 15 < mean_count(0.5)


@pytest.mark.filterwarnings("ignore:Neighbouring rows")
def test_a_designed_experiment_is_not_cut_for_the_interactions_that_its_model_lacks():
    cells = pd.MultiIndex.from_product([[*"abc"], [*"abcd"], [*"abcde"], range(6)])
    table = cells.to_frame(index=False, name=["a", "b", "c", "replicate"])
    for seed in range(5):
        rng = np.random.default_rng(seed)
        y = rng.poisson(np.exp(2 + rng.normal(0, 0.4, 60).repeat(6)))
        assert not is_cut(bs.regress("y ~ .", table.assign(y=y), family="poisson"))


@pytest.mark.parametrize("strays", [0, 3])
def test_stretches_keep_whole_the_levels_that_follow_one_another(strays):
    table = series(0, 0.9, 650).assign(block=pd.Categorical(np.roll(np.arange(650) // 50, strays)))
    fit = bs.select("y ~ .", table)
    assert is_cut(fit)
    assert (table.groupby(fit._record.data.observed.rows.cluster).size() % 50 == 0).all()


@pytest.mark.filterwarnings("ignore:Neighbouring rows")
@pytest.mark.parametrize(("n", "drift", "rota"), [(300, 0.9, 0), (300, 0.9, 14), (1000, 0.95, 0)])
def test_switches_seldom_pass_for_effects_in_a_series_of_counts(n, drift, rota):
    def most_inclusion(seed):
        y = np.random.default_rng(seed).poisson(np.exp(3 + series(seed + 99, drift, n).y / 2))
        table = (series(seed, 0.95, n)[[*"abcd"]] > 0).assign(y=y)
        if rota:
            table["shift"] = np.arange(n) // rota % 2
        return bs.select(table, "y", family="poisson").inclusion.max()

    assert np.mean([most_inclusion(seed) > 0.95 for seed in range(30)]) <= 0.1


@pytest.mark.filterwarnings("ignore:Neighbouring rows")
def test_cases_that_come_first_but_for_stragglers_are_not_cut():
    y = np.arange(200) < 70
    y[[100, 140, 170]] = True
    assert not any(is_cut(bs.select("y ~ .", series(seed, 0.9).assign(y=y))) for seed in range(5))


def test_a_state_that_seldom_changes_is_not_taken_for_sorted_rows():
    tables = (series(seed, 0.995, 1000) for seed in range(20))
    fits = [bs.select("y ~ .", table.assign(y=table.y > table.y.median())) for table in tables]
    assert np.mean([is_cut(fit) for fit in fits]) >= 0.9
    assert np.mean([fit.inclusion[[*"abcd"]].max() > 0.95 for fit in fits]) <= 0.15


def test_influence_names_stretches_by_their_rows():
    fit = bs.select("y ~ .", noisy_series(0, "poisson"), family="poisson")
    assert any(label.startswith("1: rows 0 to ") for label in fit.influence(20).index)
