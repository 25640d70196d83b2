"""What workbooks, Parquet, Stata, SPSS and SAS files hold beside plain cells."""

from datetime import date, datetime, time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal

import bayesift as bs
from bayesift.io import as_table, read_chunks, read_table

NAN = np.nan


@pytest.fixture
def workbook(tmp_path):
    def workbook(rows, merged=(), **cells):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cell_range in merged:
            book.active.merge_cells(cell_range)
        for cell, value in cells.items():
            book.active[cell] = value
        book.create_sheet("Other").append(["z"])
        book["Other"].append([1])
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return workbook


def test_workbook_durations_are_days(workbook):
    rows = [["wait", "at"], [timedelta(hours=6), time(18)], [timedelta(hours=36), time(0, 0, 27)]]
    frame = read_table(workbook(rows)).frame
    np.testing.assert_allclose(frame, [[0.25, 0.75], [1.5, 27 / 86_400]])


@pytest.mark.parametrize(
    ("header", "merged"),
    [
        ([["Study"], ["g", "x", "y"]], ["A1:C1"]),
        ([["g", "Baseline"], [None, "x", "y"]], ["A1:A2", "B1:C1"]),
        ([["g", "x", "y"], [None]], ["A1:A2", "B1:B2", "C1:C2"]),
    ],
)
def test_merged_cells(workbook, header, merged):
    rows = [*header, ["a", 1, 5], [None, 2, 6], ["b", 3, 7], [None, 4, 8]]
    frame = read_table(workbook(rows, [*merged, "A3:A4", "A5:A6"])).frame
    assert frame.to_dict("list") == {"g": [*"aabb"], "x": [1, 2, 3, 4], "y": [5, 6, 7, 8]}


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"B3": "=A3*2"}, "formula in cell B3 .* has no stored value"),
        ({"XFD1048576": "x"}, "reaches to XFD1048576"),
        ({"A1048576": 1}, "reaches to B1048576"),
    ],
)
def test_a_sheet_that_cannot_be_read_names_the_cell(workbook, cells, message):
    path = workbook([["x", "y"], [1, 2], [3, 4]], **cells)
    with pytest.raises(bs.BayesiftError, match=message):
        read_table(path)
    assert list(read_table(path, sheet="Other").frame) == ["z"]


def test_a_workbook_with_a_password(workbook, monkeypatch):
    import python_calamine

    def locked(path):
        raise python_calamine.PasswordError

    monkeypatch.setattr(python_calamine, "load_workbook", locked)
    with pytest.raises(bs.BayesiftError, match="it has a password"):
        read_table(workbook([["x"], [1]]))


@pytest.fixture
def sites():
    return pd.DataFrame({"x": np.arange(24) / 2, "site": pd.Categorical([3, 1, 2] * 8)})


def test_parquet_from_pandas(tmp_path, sites):
    path = tmp_path / "a.parquet"
    sites.set_index(pd.Index(np.arange(24) ** 2, name="id")).to_parquet(path)
    assert_frame_equal(read_table(path).frame, sites)
    assert "index, 'id'" in read_table(path).notes[0]
    assert "id" in read_table(path, row_names=False).frame


def test_a_folder_from_dask(tmp_path, sites):
    dd = pytest.importorskip("dask.dataframe")
    dd.from_pandas(sites, 12).to_parquet(tmp_path / "parts")
    assert_frame_equal(read_table(tmp_path / "parts").frame, sites)
    chunks = pd.concat(chunk.frame for chunk in read_chunks(tmp_path / "parts"))
    assert chunks.to_dict("list") == sites.to_dict("list")


def test_columns_in_the_names_of_folders(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2.5, 3.5], "year": [9, 9, 10], "town": ["a b", "c/d", "c/d"]})
    frame.to_parquet(tmp_path / "parts", partition_cols=["year", "town"])
    assert read_table(tmp_path / "parts").frame.to_dict("list") == frame.to_dict("list")


def test_parquet_from_spark_and_impala(tmp_path):
    days = [datetime(1500, 1, 2), datetime(9999, 12, 31)]
    table = pa.table({"day": days, "town": ["Köln".encode(), b"Bonn"]})
    path = tmp_path / "a.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_table(path).frame.to_dict("list") == {"day": days, "town": ["Köln", "Bonn"]}


CODES = pd.DataFrame(
    {
        "agree": [1, 4, 7, 2] * 5,
        "kids": [0, 2, 9, 1] * 5,
        "dose": [2, 1, 8, 9] * 5,
        "fate": [0, 1, 1, 0, 0] * 4,
        "smokes": [1, 2, 2, 1, 1] * 4,
    }
)
LABELS = {
    "agree": {1: "Not at all", 7: "Fully"},
    "kids": {0: "None", 9: "Refused"},
    "dose": {1: "low", 2: "high", 8: "No answer", 9: "No answer"},
    "fate": {0: "Survived", 1: "Died"},
    "smokes": {1: "Yes", 2: "No"},
}


@pytest.fixture(params=["dta", "sav"])
def labelled(request, tmp_path):
    def labelled(frame=CODES):
        path = tmp_path / f"{len(frame)}.{request.param}"
        if request.param == "dta":
            frame.to_stata(path, write_index=False, value_labels=LABELS)
        else:
            pyreadstat.write_sav(frame, path, variable_value_labels=LABELS)
        return path

    return labelled


def test_only_a_fully_labelled_variable_is_a_factor(labelled):
    table = read_table(labelled())
    assert not table.faults
    np.testing.assert_array_equal(table.frame[["agree", "kids"]], CODES[["agree", "kids"]])
    assert "stored numbers in 'agree' and 'kids'" in table.notes[0]
    assert list(table.frame["dose"].cat.categories) == ["low", "high", "No answer"]


def test_options_see_the_codes(labelled):
    path = labelled()
    for missing in [9], {"kids": ["Refused"], "dose": [9]}:
        frame = read_table(path, missing=missing, numeric="dose", factors="agree").frame[:4]
        np.testing.assert_array_equal(frame[["kids", "dose"]].T, [[0, 2, NAN, 1], [2, 1, 8, NAN]])
        assert list(frame["agree"].cat.categories) == ["Not at all", "2", "4", "Fully"]


def test_the_event_of_a_labelled_outcome(labelled):
    assert bs.regress("fate ~ agree", labelled()).event == "Died"
    assert bs.regress("smokes ~ agree", labelled()).event == "Yes"


def test_new_rows_are_labelled_as_the_fitted_ones(labelled):
    fit = bs.regress("agree ~ kids + fate", labelled())
    np.testing.assert_allclose(fit.predict(labelled(CODES[:1])), fit.predict(labelled())[:1])


def test_spss_dates_text_and_codes_for_missing(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 99], "day": [date(1940, 1, 2)] * 2, "town": ["Köln", "Bonn"]})
    pyreadstat.write_sav(frame, tmp_path / "a.sav", missing_ranges={"x": [99]})
    expected = as_table(frame.assign(x=[1.5, NAN])).frame
    assert_frame_equal(read_table(tmp_path / "a.sav").frame, expected)


def test_sas_transport_file(tmp_path):
    frame = pd.DataFrame({"x": [1.5, NAN], "day": [date(1940, 1, 2)] * 2, "town": ["Ulm", "Bonn"]})
    pyreadstat.write_xport(frame, tmp_path / "a.xpt")
    assert_frame_equal(read_table(tmp_path / "a.xpt").frame, as_table(frame).frame)


@pytest.mark.parametrize(
    ("suffix", "style"), [("sav", "TIME8"), ("sav", "DTIME11"), ("xpt", "TIME8."), ("xpt", "HHMM")]
)
def test_spss_and_sas_durations_do_not_wrap(tmp_path, suffix, style):
    frame = pd.DataFrame({"x": 1.5, "wait": [21_600, 129_600, -43_200, NAN]})
    write = pyreadstat.write_sav if suffix == "sav" else pyreadstat.write_xport
    write(frame, path := tmp_path / f"a.{suffix}", variable_format={"wait": style})
    assert_frame_equal(read_table(path).frame, frame.assign(wait=[0.25, 1.5, -0.5, NAN]))


@pytest.mark.parametrize("keys", [["a", "b"], [2023, 2024], [date(2024, 1, 1), date(2024, 1, 2)]])
def test_a_folder_from_polars(tmp_path, keys):
    frame = pytest.importorskip("polars").DataFrame({"k": keys, "y": [1.5, 2.5]})
    frame.write_parquet(tmp_path / "parts", partition_by="k")
    assert_frame_equal(read_table(tmp_path / "parts").frame, as_table(frame).frame)


def test_a_stored_index_is_left_out_without_pandas_metadata(tmp_path):
    table = pa.table({"x": [1.5], "__index_level_0__": [7], "__null_dask_index__": [7]})
    pq.write_table(table, tmp_path / "a.parquet")
    assert list(read_table(tmp_path / "a.parquet").frame) == list(as_table(table).frame) == ["x"]


@pytest.mark.parametrize("options", [{}, {"numeric": "x"}, {"factors": "x"}])
def test_codes_for_missing_in_single_precision(tmp_path, options):
    frame = pd.DataFrame({"x": np.float32([0.5, 99.9, -999.9, NAN])})
    frame.to_stata(tmp_path / "a.dta", write_index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    for name in "a.dta", "a.parquet":
        table = read_table(tmp_path / name, missing=[99.9, -999.9], **options)
        assert table.frame["x"].isna().tolist() == [False, True, True, True]


def test_a_record_that_is_merged_in_every_column_counts_once(workbook):
    rows = [["g", "y"], ["a", 1], [None], [None], ["b", 2], [None], ["c", 3]]
    frame = read_table(workbook(rows, ["A2:A4", "B2:B4", "A5:A6"])).frame
    assert frame["g"].tolist() == [*"abbc"]
    np.testing.assert_array_equal(frame["y"], [1, 2, NAN, 3])
