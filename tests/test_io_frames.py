"""Tables in memory, and how names and levels are matched."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from bayesift.errors import BayesiftError
from bayesift.io import as_table, find_column, level_key
from bayesift.io.columns import FittedColumns

COLUMNS = {
    "whole": [1, 2, 3],
    "gaps": [1, None, 3],
    "flag": [True, False, True],
    "maybe": [True, None, False],
    "price": [Decimal("1.234"), None, Decimal("2.000")],
    "word": ["b", None, "a"],
    "day": [date(2024, 1, 2), None, date(2024, 3, 4)],
    "moment": [datetime(2024, 1, 2, 3, tzinfo=UTC)] * 3,
    "wait": [timedelta(hours=12), None, timedelta(days=2)],
}
DOSE = pd.Categorical(["low", "high", None], ["low", "mid", "high"])
EXPECTED = pd.DataFrame(
    {
        "whole": [1, 2, 3],
        "gaps": [1, np.nan, 3],
        "flag": [True, False, True],
        "maybe": [1, np.nan, 0],
        "price": [1.234, np.nan, 2],
        "word": pd.Categorical(["b", None, "a"]),
        "day": pd.to_datetime(["2024-01-02", None, "2024-03-04"]).as_unit("us"),
        "moment": pd.to_datetime(["2024-01-02 03:00"] * 3).as_unit("us"),
        "wait": [0.5, np.nan, 2],
        "dose": DOSE,
    }
)


def in_polars():
    pl = pytest.importorskip("polars")
    dose = pl.Series(["low", "high", None], dtype=pl.Enum(["low", "mid", "high"]))
    return pl.DataFrame(COLUMNS).with_columns(pl.col("word").cast(pl.Categorical), dose=dose)


def in_arrow():
    pa = pytest.importorskip("pyarrow")
    word = pa.array(COLUMNS["word"]).dictionary_encode()
    return pa.table({**COLUMNS, "word": word, "dose": pa.array(DOSE.as_ordered())})


SOURCES = {
    "dict": lambda: {**COLUMNS, "dose": DOSE},
    "nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes().assign(dose=DOSE),
    "arrow-backed": lambda: (
        in_arrow().to_pandas(types_mapper=pd.ArrowDtype).assign(word=COLUMNS["word"])
    ),
    "polars": in_polars,
    "lazy polars": lambda: in_polars().lazy(),
    "pyarrow": in_arrow,
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_library_gives_the_same_frame(source):
    table = as_table(SOURCES[source]())
    assert not table.faults
    assert table.frame["dose"].cat.ordered == ("arrow" in source)  # Only those declare it so.
    assert_frame_equal(table.frame.assign(dose=table.frame["dose"].cat.as_unordered()), EXPECTED)


def test_the_callers_table_is_kept_and_its_numbers_shared():
    frame = pd.DataFrame({0: np.ones(3, "float32"), "g": ["x", "y", "x"]}, index=[7, 7, 5])
    before = frame.copy()
    table = as_table(frame)
    assert_frame_equal(frame, before)
    assert list(table.frame) == ["0", "g"]
    assert list(table.frame.index) == [7, 7, 5]
    assert np.shares_memory(table.frame["0"].to_numpy(), frame[0].to_numpy())
    assert table.notes == ()
    assert as_table(table) is table


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "2", "3"], ["1", "2", "3"]),
        (["1.5", "2.250", "1,000.5"], [1.5, 2.25, 1000.5]),
        ([f"{i:03}" for i in range(50)], [f"{i:03}" for i in range(50)]),
        ([str(i) for i in range(50)], list(range(50))),
        (pd.Categorical([str(i) for i in range(50)]), [str(i) for i in range(50)]),
        (["0,5", "1,5", "2"], [0.5, 1.5, 2]),
        ([b"K\xc3\xb6ln", b"Bonn"], ["Köln", "Bonn"]),
        ([1, "2", 3.5], [1, 2, 3.5]),
        (["1", ".", "3"], [1, np.nan, 3]),
        (pd.Categorical(["1.5", "NA", "x", "X "]), ["1.5", "NA", "x", "X "]),
    ],
)
def test_text_columns(cells, expected):
    table = as_table({"x": cells})
    assert not table.faults
    assert table.frame["x"].tolist() == pytest.approx(expected, nan_ok=True)


def test_unreadable_columns_are_faults():
    frame = pd.DataFrame({"x": ["1.5", "2.5", "oops"], "l": [[1], [2], [3]], "z": 1j, "ok": 1})
    faults = as_table(frame.set_axis(["ann", "bob", "cy"])).faults
    assert set(faults) == {"x", "l", "z"}
    assert "Column 'x', row cy: 'oops'" in faults["x"]


def test_a_fits_factors_stay_text_but_numbers_stay_numbers():
    frame = as_table({"g": ["1.5", "2.5"], "n": [1, 2]}, factors=["g", "n", "absent"]).frame
    assert frame.to_dict("list") == {"g": ["1.5", "2.5"], "n": [1, 2]}


def test_row_names_read_by_pandas_are_left_out():
    table = as_table({"Unnamed: 0": [1, 2], "x": [3, 4]})
    assert list(table.frame) == ["x"]
    assert "row names" in table.notes[0]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), "Several columns are called '1'"),
        ({"a": [1], "b": [1, 2]}, "equal columns"),
        ([1, 2], "not list"),
    ],
)
def test_what_is_not_a_table_is_refused(source, message):
    with pytest.raises(BayesiftError, match=message):
        as_table(source)


def test_find_column():
    columns = pd.Index(["Weight", "ab", "AB"])
    assert find_column(" weight", columns) == "Weight"
    assert find_column("AB", columns) == "AB"
    with pytest.raises(BayesiftError, match="Did you mean 'ab' or 'AB'"):
        find_column("Ab", columns)
    with pytest.raises(BayesiftError, match="Did you mean 'Weight'"):
        find_column("wieght", columns)


@pytest.mark.parametrize(
    "spellings", [["Yes", " yes", "YES."], ["No", "NO"], ["café", "Cafe\u0301"], [" AA", "AA"]]
)
def test_spellings_of_one_level(spellings):
    assert len(set(map(level_key, spellings))) == 1


@pytest.mark.parametrize(
    "levels", [["AA", "Aa", "aa"], ["a", "A"], ["AaBb", "AABB"], ["A/a", "a/a"], ["Baa", "BAA"]]
)
def test_codes_keep_their_case(levels):
    assert len(set(map(level_key, levels))) == len(levels)


def test_new_rows_hold_numbers_where_the_fitted_ones_did():
    assert as_table({"x": ["1,2"]}, FittedColumns()).frame["x"].tolist() == [1.2]
