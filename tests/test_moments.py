import pickle
import re
from dataclasses import replace
from functools import partial
from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import random_table
from pandas.testing import assert_frame_equal, assert_series_equal

import bayesift as bs
from bayesift.cli import fitting
from bayesift.design.cross_products import QRCrossProducts
from bayesift.design.spec import ModelSpec
from bayesift.design.terms import Centring
from bayesift.fitting.options import ModelOptions
from bayesift.fitting.prepare import prepare
from bayesift.moments import NeedsRows, spec, streaming

# Most sources here cannot be read twice, so their fits are compared as the textbook has them.
TEXTBOOK = {"errors": "normal", "incomplete": "drop"}
select, regress, screen = (partial(f, **TEXTBOOK) for f in (bs.select, bs.regress, bs.screen))
from_table, from_correlation = bs.Moments.from_table, bs.Moments.from_correlation


def chunks(table, rows):
    return (table.iloc[start : start + rows] for start in range(0, len(table), rows))


def assert_same(fit, truth, notes=True):
    assert fit.n_rows == truth.n_rows
    assert_frame_equal(fit.summary(), truth.summary(), rtol=1e-9, atol=1e-9)
    if notes:
        assert sorted(fit.notes) == sorted(truth.notes)


@pytest.fixture
def table():
    """Sorted so that the reference level of f0 comes last."""
    table = random_table(1, n=300, numbers=3, factors=(3, 2), strength=0.2)
    return table.sort_values("f0", ascending=False, ignore_index=True)


def sources(table, folder):
    table.to_csv(folder / "t.csv", index=False)
    table.to_parquet(folder / "t.parquet")
    (folder / "parts").mkdir()
    (folder / "parts" / "_SUCCESS").touch()
    for number, chunk in enumerate(chunks(table, 70)):
        chunk.to_parquet(folder / "parts" / f"{number}.parquet")
    return {
        "table": table,
        "polars": pl.from_pandas(table),
        "batches": iter(pa.Table.from_pandas(table).to_batches(70)),
        "iterator": chunks(table, 37),
        "list": [table.iloc[:0], *chunks(table, 100), table.iloc[:0]],
        "csv": folder / "t.csv",
        "csv reader": pd.read_csv(folder / "t.csv", chunksize=80),
        "parquet": str(folder / "t.parquet"),
        "folder": folder / "parts",
        "dask": dd.from_pandas(table, npartitions=18),
    }


@pytest.mark.parametrize("shift", [0, 1e6])
def test_every_source_gives_the_fit_of_the_table(table, tmp_path, shift):
    table[["x0", "x1", "x2", "y"]] += shift
    table.loc[[3, 140, 299], "x1"] = np.nan
    table.loc[[3, 200], "f1"] = None
    table.loc[[7, 250], "w"] = 0
    truth = select(table, "y", weights="w")
    for name, source in sources(table, tmp_path).items():
        fit = select(from_table(source, "y", weights="w"))
        assert fit.notes == truth.notes, name
        assert np.abs(fit.inclusion - truth.inclusion).max() < 1e-9, name
        # An intercept this far from the data is only as precise as shift × slope.
        assert_frame_equal(fit.summary()[1:], truth.summary()[1:], rtol=1e-9, atol=1e-9, obj=name)
        assert np.allclose(fit.summary()[:1], truth.summary()[:1], 1e-9, 1e-9 * (1 + shift)), name


def test_coefficients_are_those_of_weighted_least_squares(table):
    X = pd.get_dummies(table[["x0", "x1", "x2", "f0", "f1"]], drop_first=True, dtype=float)
    root = np.sqrt(table[["w"]].to_numpy())
    truth = np.linalg.lstsq(np.c_[np.ones(300), X] * root, table["y"] * root[:, 0])[0]
    fit = regress(from_table(chunks(table, 11), "y", weights="w"))
    assert np.allclose(fit.summary()["mean"], truth, 1e-10, 1e-12)


def test_a_long_file_with_a_late_reference_level(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((130_000, 3)), columns=["a", "b", "y"])
    table = (table.assign(y=table["y"] + 0.012 * table["a"]) + 1e6).round(4)
    table["g"] = np.r_[rng.choice(["m", "z"], 129_000), ["A"] * 1000]
    table.to_csv(tmp_path / "t.csv", index=False, sep=";")
    fit, truth = select(from_table(tmp_path / "t.csv", "y")), select(tmp_path / "t.csv", "y")
    assert fit.notes == truth.notes != ()
    assert_frame_equal(fit.summary()[1:], truth.summary()[1:], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("lacking", [[], [0], [170], list(range(110))])
def test_plain_numbers_with_and_without_gaps(table, lacking):
    table = table.select_dtypes("number").iloc[:, ::-1]
    table = table.assign(k=np.arange(300) % 7, flag=table["w"] > 1, w=table["w"].astype("f4"))
    table.loc[lacking, "x1"] = np.nan
    for formula in "y ~ .", "y ~ x1 + k - 1", "y ~ 1":
        moments = from_table(chunks(table, 120), formula=formula)
        assert_same(select(moments), select(formula, table))


def test_chunks_are_cut_to_fit_in_memory(table, monkeypatch):
    monkeypatch.setattr(spec, "_CELLS", 300)
    assert_same(select(from_table(table, "y")), select(table, "y"))


def test_merging_in_any_order(table):
    truth = select(table, "y", weights="w")
    a, b, c = (from_table(part, "y", weights="w") for part in chunks(table, 100))
    turned = from_table(table.iloc[200:, ::-1], "y", weights="w")
    for merged in (
        a + b + c,
        c + (a + b),
        sum([b, c, a]),
        pickle.loads(pickle.dumps(a)) + b + turned,
    ):
        assert_same(select(merged), truth)
    assert a.n_rows == 100


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x0 * f0 + f1",
        "y ~ f0 * f1 + x0:x1",
        "y ~ x0 * x1 * f0",
        "y ~ f0 + x0 + f1 - 1",
        "y ~ x0 + f0:f1",
        "y ~ C(f0, Sum) + x0",
        "y ~ C(f0, Treatment('b')) + x0",
        "y ~ factor(f0, levels=c('b', 'c', 'a'))",
        "y ~ factor(k) + ifelse(x0 > 3, 'up', 'down')",
        "log(y + 20) ~ I(x0^2) + log(w) + offset(x1 / 50)",
        "y ~ relevel(f0, 'a') + cut(x0, c(-Inf, 0, 5, Inf)) + poly(x1, 2, raw=TRUE)",
        "y ~ C(f0, contr.treatment(3, base=2))",
        "y ~ 1",
    ],
)
@pytest.mark.parametrize("prior", [bs.ZellnerSiow(), bs.Normal(intercept_sd=5, noise_sd=1)])
def test_formulas(table, formula, prior):
    table["k"] = np.repeat([10, 2, 33], 100)
    moments = from_table(chunks(table, 50), formula=formula)
    for verb in bs.select, bs.regress:
        fit, truth = verb(moments, prior=prior), verb(formula, table, prior=prior)
        assert_same(fit, truth)
        assert_series_equal(fit.predict(table), truth.predict(table), rtol=1e-9)


@pytest.mark.parametrize(
    "recode",
    [
        lambda f: pd.Categorical(f, ["b", "unused", "a", "c"]),
        lambda f: pd.Categorical(f.map({"a": 10, "b": 9, "c": 100})),
        lambda f: f.map({"a": "10", "b": "9", "c": "100"}),
        lambda f: f.map({"a": "b", "b": "C", "c": "a"}),
        lambda f: f.map({"a": "1", "b": "2", "c": "3+"}),
        lambda f: f.map({"a": "NA", "b": "EU", "c": "APAC"}),
    ],
)
def test_levels_keep_the_order_of_the_whole_table(table, recode, tmp_path):
    table["f0"] = recode(table["f0"])
    assert_same(select(from_table(chunks(table, 50), "y")), select(table, "y"), notes=False)
    table.to_parquet(tmp_path / "t.parquet", row_group_size=50)
    streamed = from_table(tmp_path / "t.parquet", "y")
    assert_same(select(streamed), select(tmp_path / "t.parquet", "y"))


def test_spellings_of_a_level_merge_across_parts(table, tmp_path):
    table["f1"] = table["f1"].map({"a": "no", "b": "yes"})
    table.loc[200:, "f1"] = table["f1"].str.upper()
    merged = from_table(table[:200], "y") + from_table(table[200:], "y")
    assert_same(select(merged), select(table, "y"), notes=False)
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path, part in zip(paths, chunks(table, 200), strict=True):
        part.to_csv(path, index=False)
    apart = select(from_table(paths, "y", reading=bs.Reading(match_case=True)))
    assert apart.summary().index.str.startswith("f1").sum() == 3


@pytest.mark.parametrize("column", ["x0", "f1", "y", "w"])
@pytest.mark.parametrize("rows", [slice(0, 69), slice(100, 149), slice(240, 299)])
def test_a_column_that_is_empty_in_some_chunks(table, column, rows, monkeypatch):
    monkeypatch.setattr(streaming, "_FIRST_ROWS", 50)
    table.loc[rows, column] = np.nan
    table["nothing"] = np.nan
    moments = from_table(chunks(table, 50), "y", weights="w")
    assert_same(select(moments), select(table, "y", weights="w"))


@pytest.mark.parametrize("rows", [7, 100])
def test_odd_columns_get_the_same_notes(table, rows):
    table = table.assign(
        id=[f"row {i}" for i in range(300)],
        flat=0.1,
        lone="x",
        flag=table["x1"] > 3,
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(300) % 17, "D"),
    )
    assert_same(select(from_table(chunks(table, rows), "y")), select(table, "y"))


def test_identical_columns_share_the_credit(table):
    table["twin"] = table["x0"]
    fit, truth = select(from_table(chunks(table, 40), "y")), select(table, "y")
    assert fit.notes == truth.notes
    assert_series_equal(fit.inclusion, truth.inclusion, rtol=1e-9)


@pytest.mark.parametrize("rows", [1, 20, 60])
def test_the_first_rows_decide_on_identifiers_unless_keep_does(table, monkeypatch, rows):
    table = table.loc[::5, ["x0", "y"]].assign(site=[f"s{i % 20}" for i in range(60)])
    select = partial(bs.select, prior="zellner-siow", errors="normal")
    truth = select(table, "y")
    assert "site" in truth.inclusion
    assert_same(select(from_table(chunks(table, rows), "y")), truth)
    monkeypatch.setattr(streaming, "_FIRST_ROWS", 20)
    assert "site" not in select(from_table(chunks(table, rows), "y")).inclusion
    assert_same(select(from_table(chunks(table, rows), "y", keep="site")), truth)


def test_added_moments_show_an_identifier_that_no_part_could(table):
    table = table[::5].assign(id=[f"row {i}" for i in range(60)])
    fit = select(sum(from_table(part, "y") for part in chunks(table, 10)))
    assert "id" not in fit.inclusion
    assert_same(fit, select(table, "y"))


def test_the_limit_on_levels_counts_all_pieces():
    table = pd.DataFrame({"g": np.repeat([f"g{i}" for i in range(2_001)], 2), "y": range(4_002)})
    for fit in (
        lambda: select(table, "y", prior="unit"),
        lambda: from_table(chunks(table, 2_002), "y"),
    ):
        with pytest.raises(bs.BayesiftError, match="'g' has 2,001 levels"):
            fit()


def awkward_table(rng):
    """A table, and the options to fit it with."""
    n = int(rng.choice([8, 19, 20, 45, 70]))
    place, split = np.arange(n), rng.integers(1, n)

    def lacking(values, gaps):
        return pd.Series(values).mask(gaps)

    def text(*levels):
        return rng.choice(levels, n)

    columns = {
        "id": [f"row {i}" for i in place],
        "almost_id": [f"s{i}" for i in place % int(rng.uniform(0.85, 0.95) * n)],
        "id_with_gaps": lacking([f"row {i}" for i in place], rng.random(n) < 0.1),
        "empty": np.nan,
        "constant": 0.1,
        "one_level": "a",
        "late": lacking(rng.normal(size=n), place < split // 2),
        "late_text": lacking(text("u", "v"), place < split // 2),
        "early": lacking(rng.normal(size=n), place > n - split // 2),
        "gaps": lacking(rng.normal(size=n), rng.random(n) < 0.1),
        "rare": np.where(place == split, "A", text("m", "z")),
        "codes": np.where(place < split, text("10", "9"), text("100", "9")),
        "ordered": pd.Categorical(text("low", "high"), ["low", "unused", "high"]),
        "counter": place + 5,
        "restarts": place % split,
        "day": lacking(pd.Timestamp("2020") + pd.to_timedelta(rng.permutation(n), "D"), place < 2),
        "flag": rng.random(n) < 0.3,
    }
    chosen = rng.choice(list(columns), 4, replace=False).tolist()
    table = pd.DataFrame({"x": rng.normal(size=n), "g": text("b", "c", "d")})
    table = table.assign(**{name: columns[name] for name in chosen})
    binary, score = rng.integers(0, 2, n), rng.integers(0, 11, n)
    outcomes = [binary, np.where(place < split, binary, score), np.where(place < split, score, 1)]
    outcomes += [np.where(place == split, 2, binary), rng.normal(size=n), rng.normal(size=n)]
    table["y"] = lacking(outcomes[rng.integers(6)], rng.random(n) < 0.05)
    formulas = ["y ~ .", "y ~ . - 1", "y ~ . + x:g", "y ~ . - g + relevel(g, 'd')"]
    formulas += ["y ~ . + poly(x, 2, raw=TRUE) - x", "y ~ . - g + I(g == 'c')"]
    options = {"formula": str(rng.choice(formulas)), "drop": chosen[: rng.integers(2)]}
    options["weights"] = None
    if rng.random() < 0.4:
        table["w"] = rng.choice([0, 0.5, 1, 3], n)
        options["weights"] = "w"
    return table, options


@pytest.mark.parametrize("seed", range(100))
def test_no_decision_depends_on_where_the_rows_are_cut(seed):
    rng = np.random.default_rng(seed)
    table, options = awkward_table(rng)
    n = len(table)
    cuts = rng.integers(0, n + 1, rng.integers(1, 6)) if seed % 10 else range(n)
    edges = sorted([0, *cuts, *rng.choice([1, n - 1], 2), n])
    pieces = [table.iloc[start:stop] for start, stop in pairwise(edges)]
    centring = Centring(*rng.random(4) < 0.3)

    def streamed():
        moments = from_table(pieces, family=None, **options)
        return prepare(ModelSpec(moments, incomplete="drop"), ModelOptions(), centring)[0]

    spec = ModelSpec.of(options["formula"], table, options["drop"], {}, weights=options["weights"])
    try:
        truth, family = prepare(replace(spec, incomplete="drop"), ModelOptions(), centring)
    except bs.BayesiftError as error:
        with pytest.raises(bs.BayesiftError, match=f"{re.escape(str(error))}|only the gaussian"):
            streamed()
        return
    if family.needs_rows:
        with pytest.raises(NeedsRows):
            streamed()
        return
    data = streamed()
    assert (data.n_rows, data.notes) == (truth.n_rows, truth.notes)
    assert data.encoding.coefficients == truth.encoding.coefficients
    assert data.layout.names == truth.layout.names
    assert np.array_equal(data.layout.columns, truth.layout.columns)
    ours, theirs = data.products, truth.products
    assert np.allclose(ours.mean, theirs.mean, 1e-9, 1e-9)
    assert np.allclose(ours.root.T @ ours.root, theirs.root.T @ theirs.root, 1e-9, 1e-7)


def test_a_score_may_be_0_or_1_in_a_whole_piece(table):
    table["y"] = np.r_[np.arange(200) % 2, np.arange(99) % 11, 1]
    moments = from_table([table[:200], table[200:299], table[299:]], "y", family=None)
    assert_same(select(moments), select(table, "y"))


def test_a_large_file_that_starts_as_binary_is_not_streamed_first(tmp_path, monkeypatch):
    path, rng = tmp_path / "t.csv", np.random.default_rng(0)
    pd.DataFrame({"x": rng.random(10_050), "y": rng.integers(0, 2, 10_050)}).to_csv(path)
    monkeypatch.setattr(fitting, "LARGE", 0)
    monkeypatch.setattr(streaming, "read_chunks", lambda *_: pytest.fail("It was streamed."))
    assert fitting.fit_file(bs.regress, str(path), "y").family.name == "binomial"


def test_a_fit_may_use_some_of_the_terms(table):
    moments = from_table(chunks(table, 60), formula="y ~ x0 + x1 + x2 + f0 * f1", offset="w")
    for formula in "y ~ x1 + f1 * f0", "y ~ . - x0", "y ~ f0 - 1":
        assert_same(regress(formula, moments), regress(formula, table, offset="w"))
    options = {"drop": "f1", "always": "x2", "groups": {"g": ["x0", "x1"]}}
    assert_same(select(moments, **options), select(table, "y", offset="w", **options))
    whole = "y ~ x0 + x1 + x2 + f0 * f1"
    assert_frame_equal(screen(moments), screen(whole, table, offset="w"), rtol=1e-9)


def test_fits_sample_predict_save_and_compare(table, tmp_path):
    moments = from_table(chunks(table, 60), "y", weights="w", offset="x2")
    for verb in select, regress:
        truth = verb(table, "y", weights="w", offset="x2", prior="zellner-siow")
        verb(moments, prior="zellner-siow").save(tmp_path / "fit")
        fit = bs.load(tmp_path / "fit")
        assert_frame_equal(fit.predict_interval(table), truth.predict_interval(table), rtol=1e-8)
    sampled = select(moments, method="mcmc", threads=1)
    assert np.abs(sampled.inclusion - select(moments).inclusion).max() < 0.02
    formulas = {"a": "y ~ x0", "b": "y ~ x0 + f0"}
    compared = (
        bs.compare({k: regress(f, data, prior="unit") for k, f in formulas.items()})
        for data in (from_table(table, "y"), table)
    )
    assert_frame_equal(*compared, rtol=1e-9)


def test_an_ill_conditioned_cubic_survives_merging():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"year": np.repeat(np.arange(2010.0, 2021), 20)})
    table["y"] = 0.01 * (table["year"] - 2015) ** 2 + rng.standard_normal(len(table))
    formula = "y ~ year + I(year^2) + I(year^3)"
    fit = select(from_table(chunks(table, 30), formula=formula))
    assert np.abs(fit.inclusion - select(formula, table).inclusion).max() < 1e-6


@pytest.mark.parametrize("collinear", [False, True])
def test_the_triangular_factor_holds_the_cross_products(collinear):
    rng = np.random.default_rng(0)
    X, weights = rng.standard_normal((40_000, 6)) + 1e6, rng.uniform(0.1, 2, 40_000)
    X[:, 0] = X[:, 1] if collinear else 7
    root = QRCrossProducts.of(X[:, :-1], X[:, -1], weights)
    truth = np.cov((X - X[0]).T, aweights=weights, ddof=0)
    assert np.allclose(root.root.T @ root.root / root.weight, truth, 0, 1e-13)
    assert np.allclose(root.mean - X[0], np.average(X - X[0], 0, weights), 0, 2e-10)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda t: from_table(t, "f1"), "is text"),
        (lambda t: from_table(t.assign(y=t["y"] > 2), "y", family=None), "0 or 1"),
        (lambda t: select(from_table(t.assign(y=t["y"] > 2), "y")), "gaussian"),
        (lambda t: from_table(t, "y", family="poisson"), "gaussian"),
        (lambda t: select(from_table(t, "y"), family="poisson"), "gaussian"),
        (lambda t: from_table(t, formula="y ~ poly(x0, 2)"), "all rows at once"),
        (lambda t: from_table(t, formula="scale(y) ~ x0"), "all rows at once"),
        (lambda t: from_table(t, formula="y ~ I(x0 - mean(x0))"), "all rows at once"),
        (lambda t: from_table(t[:50], formula="y ~ cut(x0, 3)"), "all rows at once"),
        (lambda t: from_table(t, formula="cbind(w, w) ~ x0"), "gaussian"),
        (lambda t: from_table(np.ones((3, 5_002)), "x0"), "5,000 columns"),
        (lambda t: screen(from_table(t, formula="y ~ x0 + x0:x1")), "heredity"),
        (lambda t: select("y ~ log(w)", from_table(t, "y")), "hold only"),
        (lambda t: from_table([t, t.assign(x0="text")], "y"), "'x0' is not of one type"),
    ],
)
def test_what_needs_the_rows(table, make, words):
    with pytest.raises(NeedsRows, match=words):
        make(table)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda t: from_table(t), "target or a formula"),
        (lambda t: from_table(t, "z"), "no column 'z'"),
        (lambda t: from_table(t, "y", weights=t["w"]), "names of columns"),
        (lambda t: select(from_table(t, formula="y ~ relevel(f0, 'z')")), "no level 'z'"),
        (lambda t: from_table(iter([]), "y"), "no rows"),
        (lambda t: from_table(dd.from_pandas(t[:0], npartitions=1), "y"), "no rows"),
        (lambda t: from_table([t, t.drop(columns="x1")], "y"), "no column 'x1'"),
        (lambda t: from_table([t, t.assign(x1=np.inf)], "y"), "'x1' is inf"),
        (lambda t: from_table(t, "y") + from_table(t, "x0"), "different outcomes"),
        (lambda t: from_table(t, "y") + from_table(t, "y", drop="x1"), "only one .* 'x1'"),
        (lambda t: select(from_table(t, "y"), weights="w"), "when the Moments are made"),
        (lambda t: select(from_table(t, "y"), t["y"]), "when the Moments are made"),
        (lambda t: select(from_table(t.assign(w=0), "y", weights="w")), "positive weight"),
        (lambda t: select(from_table([t.assign(x0=np.nan)] * 2 + [t], "y")), "more than half"),
        (lambda t: select(from_table([t.assign(x0=t["x0"] * 1e200)] * 2, "y")), "too large"),
        (lambda t: select(pd.concat([t.assign(x0=t["x0"] * 1e200)] * 99), "y"), "too large"),
    ],
)
def test_bad_input(table, make, words):
    with pytest.raises(bs.BayesiftError, match=words) as caught:
        make(table)
    assert not isinstance(caught.value, NeedsRows)


def test_bad_files_and_folders(table, tmp_path):
    with pytest.raises(bs.BayesiftError, match="no Parquet files"):
        from_table(tmp_path, "y")
    table.to_parquet(tmp_path / "keyed", partition_cols=["f0"])
    for source in tmp_path / "keyed", dd.read_parquet(tmp_path / "keyed"):
        keyed = select(from_table(source, "y")).inclusion[table.columns[:-1]]
        assert_series_equal(keyed, select(table, "y").inclusion, check_names=False)
    table.astype({"x0": object}).assign(x0=[*table["x0"][:-1], "oops"]).to_csv(tmp_path / "t.csv")
    with pytest.raises(bs.BayesiftError, match=r"line 301.*oops"):
        from_table(tmp_path / "t.csv", "y")


def published(seed, n, p=8):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + 0.7 * rng.standard_normal((n, 1))
    beta = np.r_[0.5, 0.3, np.array([4, 3, 2]) / np.sqrt(n), np.zeros(p - 5)]
    return pd.DataFrame(X).add_prefix("x").assign(y=X @ beta + rng.standard_normal(n))


def test_exact_correlations_give_the_fit_of_the_table(uscrime):
    truth = select(uscrime, "y")
    R = uscrime.corr().iloc[::-1]
    moments = from_correlation(R, len(uscrime), "y", means=uscrime.mean(), sds=uscrime.std())
    assert_same(select(moments), truth)
    assert_series_equal(select(moments).predict(uscrime), truth.predict(uscrime), rtol=1e-9)
    doubled = moments + from_table(uscrime, "y")
    assert_same(select(doubled), select(pd.concat([uscrime] * 2), "y"))


def test_correlations_alone_give_standardised_coefficients():
    table = published(0, 100)
    triangle = table.corr().where(np.tri(9, k=-1, dtype=bool)).to_numpy()
    moments = from_correlation(triangle, 100, "y", names=table.columns)
    fit = select(moments)
    assert_same(fit, select((table - table.mean()) / table.std(), "y"), notes=False)
    with pytest.raises(bs.BayesiftError, match="only correlations"):
        fit.predict(table)
    with pytest.raises(bs.BayesiftError, match="means and sds"):
        moments + moments


@pytest.mark.parametrize(
    "make", [lambda: published(0, 9, 12), lambda: published(0, 99).eval("z=x0")]
)
def test_singular_correlations(make):
    table = make()
    fit = select(from_correlation(table.corr(), len(table), "y"))
    assert np.abs(fit.inclusion - select(table, "y").inclusion).max() < 1e-8


def test_rounding_that_may_show_gets_a_warning():
    R = published(0, 9_000).corr()
    with pytest.warns(bs.BayesiftWarning, match="Rounding in the correlations") as caught:
        fit = select(from_correlation(R.round(2), 9_000, "y"))
    assert str(caught[0].message) in fit.notes
    exact, fine = (select(from_correlation(r, 9_000, "y")) for r in (R, R.round(3)))
    said = float(fine.notes[1].split("by about ")[-1].rstrip("."))
    rounded, truth = (fit.term_summary()["log_bayes_factor"] for fit in (fine, exact))
    moved = (rounded - truth)[exact.inclusion < 0.999]
    assert said / 3 < moved.abs().max() < 3 * said


@pytest.mark.filterwarnings("ignore:Rounding in the correlations")
@pytest.mark.parametrize(("digits", "n"), [(2, 200), (2, 2_000), (2, 9_000), (3, 9_000)])
def test_the_note_tells_what_rounding_does(digits, n):
    ratios = []
    for seed in range(8):
        R = published(seed, n).corr()
        exact, fit = (regress(from_correlation(r, n, "y")) for r in (R, R.round(digits)))
        said = float(fit.notes[1].split("by about ")[1].split()[0])
        moved = (fit.summary()["mean"] - exact.summary()["mean"]) / exact.summary()["sd"]
        ratios += list(moved[1:] / said)
    assert 0.5 < np.sqrt(np.mean(np.square(ratios))) < 1.3


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_correlations_too_imprecise_for_the_answer(dtype):
    R = published(0, 200_000).corr()
    with pytest.raises(bs.BayesiftError, match="too imprecise"):
        select(from_correlation(R.round(2).astype(dtype), 200_000, "y"))
    assert select(from_correlation(R.round(4).astype(dtype), 200_000, "y")).inclusion["x0"] > 0.99


@pytest.mark.parametrize(
    ("entries", "options", "words"),
    [
        ([[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]], {}, "not positive semi-definite"),
        ([[1, 0.2, 0], [0.3, 1, 0], [0, 0, 1]], {}, "'a' and 'b' is 0.2 or 0.3"),
        (2 * np.eye(3), {}, "1 on the diagonal"),
        ([[1, None, 0], [None, 1, 0], [0, 0, 1]], {}, "'a' and 'b' is nan"),
        ([[1, ".2*", 0]] * 3, {}, "must all be numbers"),
        (np.eye(2), {}, "square matrix"),
        (np.eye(3), {"names": None}, "names="),
        (np.eye(3), {"n": 3}, "rank 3"),
        (np.eye(3), {"n": 9.5}, "whole number"),
        (np.eye(3), {"target": "z"}, "no column 'z'"),
        (np.eye(3), {"sds": [1, 1, 1]}, "both means and sds"),
        (np.eye(3), {"means": [0, 0], "sds": [1, 1, 1]}, "means needs one number for each"),
        (np.eye(3), {"means": [0, 0, 0], "sds": {"a": 1, "y": 0}}, "'b' and 'y' needs"),
    ],
)
def test_bad_correlations(entries, options, words):
    with pytest.raises(bs.BayesiftError, match=words):
        from_correlation(entries, **{"n": 50, "target": "y", "names": list("aby"), **options})
