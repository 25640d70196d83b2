"""Files as people save them give the clean file's table, or a message that names the cause."""

import gzip
import io
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import bayesift as bs
import bayesift.datasets
from bayesift.errors import BayesiftError
from bayesift.io import Reading, as_table, limits, read_chunks, read_table, write_table

DATA = Path(bayesift.datasets.__file__).parent
NAN = np.nan
QUARTERS = [f"{year} Q{quarter}" for year in range(1970, 1990) for quarter in (1, 2, 3, 4)]


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def column(save):
    """Read the cells as the column x, beside a counter."""

    def column(cells, sep=";", **options):
        lines = [
            f"n{sep}x",
            *(f'{i}{sep}"{c}"' if sep in c else f"{i}{sep}{c}" for i, c in enumerate(cells)),
        ]
        return read_table(save("\n".join(lines)), **options)

    return column


def clean(name):
    return as_table(pd.read_csv(DATA / f"{name}.csv")).frame


def streamed(path, **options):
    chunks = list(read_chunks(path, **options))
    return pd.concat([chunk.frame for chunk in chunks]), chunks


def below_header(text, line):
    return text.replace("\n", f"\n{line}\n", 1)


@pytest.mark.parametrize("name", [path.stem for path in sorted(DATA.glob("*.csv"))])
def test_clean_files_need_no_notes(name):
    table = read_table(DATA / f"{name}.csv")
    assert (table.notes, table.faults) == ((), {})
    assert_frame_equal(table.frame, clean(name), check_exact=True)


def plain(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def bare(frame):
    return "," * (frame.shape[1] - 1)


DIALECTS = {
    "semicolons": (lambda f: plain(f, sep=";", decimal=","), "semicolons"),
    "quoted decimal commas": (lambda f: plain(f, decimal=","), None),
    "tabs": (lambda f: plain(f, sep="\t"), "tabs"),
    "byte-order mark": (lambda f: plain(f, quoting=1).encode("utf-8-sig"), None),
    "utf-16": (lambda f: plain(f, sep="\t").encode("utf-16"), "utf-16"),
    "old mac": (lambda f: ("Title\n\n" + plain(f)).replace("\n", "\r"), "line 3"),
    "title": (lambda f: f"Study{bare(f)}\n{bare(f)}\n" + plain(f), "line 3"),
    "details": (lambda f: 'Exported,2024-01-31\n"Two\nlines"\n' + plain(f), "line 3"),
    "separator line": (lambda f: "sep=;\n" + plain(f, sep=";"), "line 2"),
    "empty rows": (lambda f: below_header(plain(f), "  ") + f"\n{bare(f)}\n", "empty rows"),
    "padding": (lambda f: plain(f).replace(",", " , "), None),
    "trailing separator": (lambda f: plain(f).replace("\n", ",\n"), None),
    "units": (lambda f: below_header(plain(f), "g,kg" + bare(f)[1:]), "units"),
    "totals": (lambda f: plain(f) + "Total" + ",99" * len(bare(f)) + "\n\nSource: us\n", "totals"),
    "pandas' index": (lambda f: f.to_csv(), "row names"),
    "spaces and decimal commas": (lambda f: plain(f, sep=" ", decimal=","), "spaces"),
    "write.table": (lambda f: f.to_csv(sep=" ", index_label=False), "row names"),
}


@pytest.mark.parametrize("name", ["birthwt", "uscrime"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects_give_the_same_table(save, name, dialect):
    write, note = DIALECTS[dialect]
    path = save(write(clean(name)))
    table = read_table(path)
    assert not table.faults
    assert_frame_equal(table.frame, clean(name), rtol=1e-14, atol=0)
    assert note is None or note in " ".join(table.notes)
    assert_frame_equal(streamed(path, rows=20)[0], table.frame, check_exact=True)


@pytest.mark.parametrize("suffix", ["csv.gz", "tsv.bz2", "csv.xz", "zip", "xlsx", "parquet", "dta"])
def test_formats(tmp_path, suffix):
    if suffix == "parquet":
        pytest.importorskip("pyarrow")
    frame, path = clean("birthwt"), tmp_path / f"table.{suffix}"
    writers = {"xlsx": frame.to_excel, "parquet": frame.to_parquet}
    if suffix == "dta":
        frame.to_stata(path, write_index=False)
    else:
        writers.get(suffix, frame.to_csv)(path, index=False)
    assert_frame_equal(read_table(path).frame, frame, check_dtype=suffix != "dta")
    joined, chunks = streamed(path, rows=100)
    assert_frame_equal(joined, frame, check_dtype=suffix != "dta")
    assert len(chunks) == (1 if suffix in ("xlsx", "dta") else 2)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a;b\n1,5;2\n2;3\n")))
    assert as_table("-").frame.to_dict("list") == {"a": [1.5, 2], "b": [2, 3]}


def test_encodings(save):
    text = "größe,ort\n1,Zürich\n2,Köln\n"
    assert read_table(save(text.encode("cp1252"))).frame["ort"].tolist() == ["Zürich", "Köln"]
    path = save("рост,n\n1,2\n".encode("cp1251"))
    assert list(read_table(path, encoding="cp1251").frame) == ["рост", "n"]
    long = "a,b\n" + "123456789,Köln\n" * 40_000
    assert len(read_table(save(long.encode("utf-16"))).frame) == 40_000
    late = b"123456789,Bonn\n" * 80_000 + "1,Köln".encode("cp1252")
    assert read_table(save(b"a,b\n" + late)).frame["b"].iloc[-1] == "Köln"
    with pytest.raises(BayesiftError, match="Set encoding"):
        read_table(save("ä,b\n".encode() + late))


@pytest.mark.parametrize(
    "words",
    [["été", "élevé", "modéré"], ["Île-de-France", "Rhône-Alpes"], ["sää", "jää"], ["£", "£££"]],
)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_words_that_are_mostly_accents(save, words, encoding):
    frame = pd.DataFrame({"durée": range(200), "sää": np.resize(words, 200)})
    table = read_table(save(plain(frame, sep=";").encode(encoding)))
    assert table.frame.to_dict("list") == frame.to_dict("list")


def test_sheets(tmp_path):
    path = tmp_path / "book.xlsx"
    days = pd.to_datetime(["2024-01-02", "2024-03-04", None]).as_unit("us")
    data = pd.DataFrame({"x": [1.234, "n/a", "2.5"], "day": days, "ok": [True, False, True]})
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["a", "b"]}).to_excel(book, sheet_name="Notes", index=False)
        data.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        pd.DataFrame({"z": [1.5, "oops", 3.5]}).to_excel(book, sheet_name="More", index=False)
    table = read_table(path)
    assert_frame_equal(table.frame, data.assign(x=[1.234, NAN, 2.5]))
    assert "sheet 'Data'" in table.notes[0]
    for sheet in ["More", 3, "3"]:
        assert "row 3: 'oops'" in read_table(path, sheet=sheet).faults["z"]
    with pytest.raises(BayesiftError, match="Did you mean 'Data'"):
        read_table(path, sheet="dta")


def test_a_zip_made_on_macos(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in "data/", "data/.DS_Store", "__MACOSX/data/._a.csv":
            archive.writestr(name, "")
        archive.writestr("data/a.csv", "a,b\n1,2\n")
    assert read_table(tmp_path / "a.zip").frame.to_dict("list") == {"a": [1], "b": [2]}


def test_tick_boxes_do_not_set_the_decimal_mark(save):
    ticked = ["1", "1,2", "2,3"] * 4
    frame = pd.DataFrame({"a": ticked, "b": ticked, "score": np.arange(12) - 1.01})
    for source in frame, save(plain(frame)), save(plain(frame, sep=";"), "semicolons.csv"):
        table = as_table(source)
        assert not table.faults
        assert table.frame["a"].tolist() == ticked
        np.testing.assert_allclose(table.frame["score"], frame["score"])


def test_tiny_numbers_without_an_exponent(column):
    assert column(["0.00000000000000001234", "1.5"], ",").frame["x"][0] == 1.234e-17


def test_months_and_centuries(column):
    for cells, options, expected in [
        (["2019-01", "2019-12"], {}, ["2019-01-01", "2019-12-01"]),
        (["2019 Jan", "December 2019"], {}, ["2019-01-01", "2019-12-01"]),
        (["1/31/69", "1/31/29"], {}, ["1969-01-31", "2029-01-31"]),
        (["31-Jan-40", "31.01.24 06:00"], {"first_year": 1925}, ["1940-01-31", "2024-01-31 06:00"]),
    ]:
        table = column(cells, **options)
        assert not table.faults
        assert table.frame["x"].tolist() == list(map(pd.Timestamp, expected))


@pytest.mark.parametrize("layout", ["%d/%m/%y", "%m/%d/%y", "%Y%m%d"])
@pytest.mark.parametrize("stream", [False, True])
def test_new_rows_have_the_fitted_files_dates(save, tmp_path, layout, stream):
    days = pd.date_range("1940-02-01", periods=30, freq="400D")
    y = np.arange(30) + np.random.default_rng(0).normal(size=30)
    frame = pd.DataFrame({"born": days.strftime(layout), "y": y})
    path, reading = save(plain(frame)), Reading(first_year=1920, dates=["born"])
    if stream:
        fit = bs.regress(bs.Moments.from_table(path, "y", reading=reading))
    else:
        fit = bs.regress("y ~ born", read_table(path, reading))
    fit.save(tmp_path / "a.fit")
    new = save(plain(frame[:1]).replace("born", "Born"), "new.csv")
    expected = fit.predict(pd.DataFrame({"born": days[:1]}))
    np.testing.assert_allclose(bs.load(tmp_path / "a.fit").predict(new), expected)


@pytest.mark.parametrize(
    ("cells", "sep", "options", "expected"),
    [
        (["1.234,5", "2.000", "7"], ";", {}, [1234.5, 2000, 7]),
        (["1,234.5", "2,000", "1,23,456"], ",", {}, [1234.5, 2000, 123456]),
        (["1\xa0234", "1'000"], ";", {}, [1234, 1000]),
        (["2.600", "2.523", "709"], ";", {}, [2600, 2523, 709]),
        (["2.600", "2.523", "709"], ",", {}, [2.6, 2.523, 709]),
        (["1.234", "0.125"], "\t", {}, [1.234, 0.125]),
        (["1.234", "5.678"], ";", {"decimal": ","}, [1234, 5678]),
        (["1.234", "5.678"], ";", {"decimal": "."}, [1.234, 5.678]),
        (["$5", "-$1,200.50", "($3)", "7"], ",", {}, [5, -1200.5, -3, 7]),
        (["12,5 %", "0", "3%"], ";", {}, [12.5, 0, 3]),
        (["−2.5", "3.5-", "１２"], ",", {}, [-2.5, -3.5, 12]),
        ([f"{i} kg" for i in range(20)], ",", {}, list(range(20))),
        (["1", "NA", "n/a", "#N/A", ".", "", "None"], ",", {}, [1] + [NAN] * 6),
        (["1", "-99", "-99.0", "x"], ",", {"missing": [-99, "x"]}, [1, NAN, NAN, NAN]),
        (["1", "low", "low"], ",", {"numeric": "X"}, [1, NAN, NAN]),
        (["TRUE", "false", ""], ",", {}, [1, 0, NAN]),
        (["0", "1", "NA", "x"], ",", {"missing": {"X": [1, "x"]}}, [0, NAN, NAN, NAN]),
        (["0", "1"], ",", {"missing": {"n": 1}}, [0, 1]),
        (["06:00", "18:00", "NA"], ",", {}, [0.25, 0.75, NAN]),
        (["12:00 AM", "6:00 pm"], ",", {}, [0, 0.75]),
        (["36:00:00", "1 days 06:00:00", "-1 days +18:00:00"], ",", {}, [1.5, 1.25, -0.25]),
    ],
)
def test_numbers(column, cells, sep, options, expected):
    table = column(cells, sep, **options)
    assert not table.faults
    np.testing.assert_array_equal(table.frame["x"], expected)


@pytest.mark.parametrize(
    ("cells", "sep", "message"),
    [
        (["1.234", "5.678"], ";", "line 2 (and 1 more cell): '1.234' could have a decimal mark"),
        (["12", "1,234"], ",", "line 3: '1,234' could have a decimal mark"),
        (["7"] * 300 + ["1.234"], ";", "line 302: '1.234' could have a decimal mark"),
        (["1.5", "2.5", "3,5"], "\t", "line 4: '3,5' is not a number, since"),
        (["1.5", "2.5", "about 3"], ",", "line 4: 'about 3' is not a number"),
        (["0", "1"] * 10 + ["l"], ",", "line 22: 'l' is not a number"),
        ([f"{i}.5" for i in range(20)] + ["<LOD"] * 50, ",", "'<LOD' is not a number"),
        (["$1.5", "$2.5", "€3.5"], ",", "'€3.5' is not a number"),
        (["50%", "20%", "0.3"], ",", "'0.3' is not a number"),
        (["01/02/2024", "03/04/2024"], ",", "Set dayfirst"),
        (["13/02/2024", "14/02/2024", "02/15/2024"], ",", "line 4: '02/15/2024' is not a date"),
        (["1/31/75", "3/15/40"], ",", "line 3: '3/15/40' could be in either of two centuries"),
        (["1:02:10", "59:30"], ",", "line 3: '59:30' is not a time"),
        ([f"{i},5" for i in range(12)] + [f"{i}.5" for i in range(13)], ";", "'0,5' is not a"),
        (["2024-01-01", "2024-01-02", "today"], ",", "'today' is not a date"),
    ],
)
def test_faults_name_the_cell(column, cells, sep, message):
    faults = column(cells, sep).faults
    assert list(faults) == ["x"]
    assert message in faults["x"]


def test_a_first_row_below_the_detection_limit_is_not_units(save):
    table = read_table(save("x,y\n<1,<2\n2.5,3.5\n5,6\n8,9\n"))
    assert "line 2: '<1'" in table.faults["x"]


def test_other_columns_settle_the_decimal_mark(save):
    assert read_table(save("a;b\n1.234;0,5\n2.345;1\n")).frame["a"].tolist() == [1234, 2345]
    assert read_table(save("a;b\n1.234;0.5\n2.345;1\n")).frame["a"].tolist() == [1.234, 2.345]


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["2024-02-01", "2024-03-12T01:00:00+01:00"], {}),
        (["01.02.2024", "12.03.2024"], {}),
        (["2024-02-01 00:00:00 UTC", "2024-03-12 00:00:00.000 UTC"], {}),
        (["1 Feb 2024", "12-Mar-24"], {}),
        (["1/2/24", "12/3/2024 0:00"], {"dayfirst": True}),
        (["2/1/2024", "3/12/2024 12:00 AM"], {"dayfirst": False}),
        (["20240201", "20240312"], {"dates": ["x"]}),
    ],
)
def test_dates(column, cells, options):
    table = column(cells, **options)
    assert not table.faults
    assert table.frame["x"].tolist() == [pd.Timestamp("2024-02-01"), pd.Timestamp("2024-03-12")]


@pytest.mark.parametrize(
    ("cells", "options", "levels", "n_missing"),
    [
        (["Yes", "yes ", "YES", "yes", "no", "No", "no"], {}, ["no", "yes"], 0),
        (["red\0", "red", "blue"], {}, ["blue", "red"], 0),
        (["Yes", "yes"], {"match_case": True}, ["Yes", "yes"], 0),
        (["aa", "Aa", "AA"], {}, ["AA", "Aa", "aa"], 0),
        (["None", "Some", "NA", "n/a", ""], {}, ["None", "Some"], 3),
        (["EU", "NA", "APAC"], {}, ["APAC", "EU", "NA"], 0),
        (["EU", "NA", "APAC"], {"missing": "NA"}, ["APAC", "EU"], 1),
        (['"SL"', "NA", '"AL"'], {}, ["AL", "SL"], 1),
        (["0", "1", "2", "3+", "3+"], {}, ["0", "1", "2", "3+"], 0),
        (["0", "1"] * 50 + ["2+"], {}, ["0", "1", "2+"], 0),
        (["25+", "24-"] * 5, {}, ["24-", "25+"], 0),
        (["100%", "enriched", "enriched", "none"] * 2, {}, ["100%", "enriched", "none"], 0),
        (["2009-10", "2010-11"], {}, ["2009-10", "2010-11"], 0),
        (["2000-04", "2005-09", "2010-19"], {}, ["2000-04", "2005-09", "2010-19"], 0),
        (QUARTERS, {}, QUARTERS, 0),
        (["1:20", "1:40"], {}, ["1:20", "1:40"], 0),
        (["10 mg", "20 mg"], {}, ["10 mg", "20 mg"], 0),
        (["10", "02", "9"], {"factors": ["x"]}, ["02", "9", "10"], 0),
    ],
)
def test_levels(column, cells, options, levels, n_missing):
    values = column(cells, **options).frame["x"]
    assert list(values.cat.categories) == levels
    assert values.isna().sum() == n_missing


def test_a_fits_factors_stay_text(save):
    path = save("Code,region\n01,NA\n02,NA\n")
    frame = as_table(path, {"code": ["01", "x"], "region": ["EU", "NA"], "absent": []}).frame
    assert frame.to_dict("list") == {"Code": ["01", "02"], "region": ["NA", "NA"]}
    assert as_table(path, {"region": ["EU", "US"]}).frame["region"].isna().all()
    assert as_table(path, ["Code", "absent"]).frame["Code"].tolist() == ["01", "02"]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a,a,,a_2\n1,2,3,4\n", {}, {"a": [1], "a_2_": [2], "column_3": [3], "a_2": [4]}),
        ("Sales,,\nname,2019,2020\nx,1,2\n", {}, {"name": ["x"], "2019": [1], "2020": [2]}),
        ("0,1\n5,3\n", {}, {"0": [5], "1": [3]}),
        ("5,3\n", {"header": 0}, {"x0": [5], "x1": [3]}),
        ("a,b\nc,d\n1,2\n", {"header": 2}, {"c": [1], "d": [2]}),
        (",b\nx,2\n", {"row_names": False}, {"column_1": ["x"], "b": [2]}),
        ("a,b\nx,1\nTotal,1\n", {"all_rows": True}, {"a": ["x", "Total"], "b": [1, 1]}),
        ("a,b\nTotal,1\nTotal,2\n", {}, {"a": ["Total", "Total"], "b": [1, 2]}),
        (
            "home town\nNew York\nSan Jose\n",
            {"separator": ","},
            {"home town": ["New York", "San Jose"]},
        ),
        ("x\n1,5\n2,5\n", {"separator": ";"}, {"x": [1.5, 2.5]}),
        ('x w\n1 "A"\n2 "B, C"\n3 "B, C"\n', {}, {"x": [1, 2, 3], "w": ["A", "B, C", "B, C"]}),
        (" a  b\t y\n 1  2\t 4 \n\n 5  6\t 8\n", {}, {"a": [1, 5], "b": [2, 6], "y": [4, 8]}),
        ("a b\ty\nSite 1\t4\nSite 2\t8\n", {}, {"a b": ["Site 1", "Site 2"], "y": [4, 8]}),
        ('w\ty\n"\t1\nb\t2\n"\t3\n', {}, {"w": ['"', "b", '"'], "y": [1, 2, 3]}),
        ('"g" "w"\n"A" 61,5\n"B" 64\n"A" 5,1\n', {}, {"g": [*"ABA"], "w": [61.5, 64, 5.1]}),
        ('"g" "w"\n"1" "A" 61,5\n"2" "B" 6,1\n', {}, {"g": [*"AB"], "w": [61.5, 6.1]}),
        ('"w"\t"y"\n"a" \t1\nb 5"\t2\n', {}, {"w": ["a", 'b 5"'], "y": [1, 2]}),
        ('w,y\n"C:\\a\\",1\n"D:\\",2\n', {}, {"w": ["C:\\a\\", "D:\\"], "y": [1, 2]}),
        ('y,w\n1,"\na, b"\n2,"c,\nd"\n', {}, {"y": [1, 2], "w": ["a, b", "c,\nd"]}),
        ("a;b\n1,2;1\n2,3;2\n", {}, {"a": [1.2, 2.3], "b": [1, 2]}),
        ("__index_level_0__,b\n7,1\n", {}, {"b": [1]}),
        ("# one, two\na,b\n1,2\n", {}, {"a": [1], "b": [2]}),
        ("# one, two, three\na,b\nx,2\n", {}, {"a": ["x"], "b": [2]}),
        ("# one, two\n# three, four\na b\n1 2\n3 4\n5 6\n", {}, {"a": [1, 3, 5], "b": [2, 4, 6]}),
        ("# a b\n1 2\n3 4\n", {}, {"a": [1, 3], "b": [2, 4]}),
        ("# of kids,b\n1,x\n", {}, {"# of kids": [1], "b": ["x"]}),
        ("a:b\n1:2\n", {"separator": ":"}, {"a": [1], "b": [2]}),
    ],
)
def test_layouts(save, text, options, expected):
    assert read_table(save(text), Reading(**options)).frame.to_dict("list") == expected


@pytest.mark.parametrize("text", ["a,b\n1,2\nNA,NA\n3,4\n", "a\n1\n\n3\n"])
def test_a_row_of_missing_values_keeps_its_place(save, text):
    np.testing.assert_array_equal(read_table(save(text)).frame["a"], [1, NAN, 3])


JUNK = np.random.default_rng(0).bytes(3000)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "it is empty"),
        ("\n \n", "a.csv", "it is empty"),
        ("a,b\n", "a.csv", "no rows of data"),
        ("1.5,2\n3,4\n", "a.csv", "line 1 holds values"),
        ("x\n1,5\n2,5\n", "a.csv", "line 2 has 2 cells"),
        ("a,b\n1,2\n1,2,3\n", "a.csv", "line 3 has 3 cells"),
        ("Title\na,b\n" + "1,2\n" * 300 + "1,2,3\n", "a.csv", "line 303 has 3 cells"),
        ('a,b\n1,2\n3,"x\n4,5\n', "a.csv", "quote opened on line 3"),
        (
            "a\tb\n" + "x\t1\n" * 300_000 + '"\t2\nx\t3\n"\t4\n',
            "a.tsv",
            "quote opened on line 300002",
        ),
        *(
            (text.replace(",", separator).replace("\n", end), "a.csv", "quote opened on line 3")
            for text in ['a,b,y\n1,x,2\n2,",3\n3,z,4\n4,",5\n', 'a,b\n1,x\n2,"\n3,"\n4,z\n']
            for separator, end in [(",", "\r\n"), (";", "\n"), ("|", "\n")]
        ),
        (JUNK, "a.csv", "not text"),
        (bytes(3000), "a.csv", "not text"),
        ("größe,n\n1,2\n".encode("utf-16-le"), "a.csv", "not text"),
        *((JUNK, f"a.{suffix}", "damaged") for suffix in ["xlsx", "dta", "sav", "gz", "zip", "xz"]),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_unreadable_files(save, content, name, message):
    with pytest.raises(BayesiftError, match=f"Cannot read .*{name}.*{message}"):
        read_table(save(content, name))


def test_bad_paths_and_options(tmp_path, save):
    path = save("age,b\n1,2\n")
    for source, options, message in [
        (tmp_path / "absent.csv", {}, "no such file"),
        (tmp_path, {}, "directory"),
        (pd.DataFrame({"a": [1, 2]}), {}, "takes a file's path, not DataFrame"),
        ("file:///table.csv", {}, "only local files"),
        (path, {"seperator": ";"}, "Did you mean 'separator'"),
        (path, {"factors": ["agee"]}, "Did you mean 'age'"),
        (path, {"factors": ["age"], "dates": ["age"]}, "only one of"),
        (path, {"decimal": ";"}, "decimal must be"),
        (path, {"encoding": "cp1525x"}, "no encoding"),
        (path, {"missing": {"agee": 99}}, "Did you mean 'age'"),
        (path, {"missing": True}, "missing must be a list"),
        (path, {"factors": {"age": [1, 2]}}, "factors must be a list"),
        (path, {"dayfirst": "no"}, "dayfirst must be True or False"),
        (path, {"encoding": 8}, "encoding must be text"),
        (path, {"first_year": 30}, "first_year must be"),
        (path, {"sheet": 1}, "only a workbook"),
    ]:
        with pytest.raises(BayesiftError, match=message):
            read_table(source, **options)


def test_a_table_beyond_memory_is_refused_but_streams(monkeypatch):
    monkeypatch.setattr(limits, "memory", lambda: 10_000)
    with pytest.raises(BayesiftError, match="limit is half the memory"):
        read_table(DATA / "birthwt.csv")
    assert len(streamed(DATA / "birthwt.csv")[0]) == 189


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_chunks_follow_the_first_decisions(tmp_path, suffix):
    n = 10_000
    frame = pd.DataFrame(
        {
            "x": np.arange(n + 3) / 8,
            "level": ["yes"] * n + ["YES", "007", "007"],
            "late": [None] * n + ["a", "b", "a"],
            "stray": [f"{i}.5" for i in range(n)] + ["oops", "oops", "1"],
        }
    )
    path = tmp_path / f"table.{suffix}"
    if suffix == "parquet":
        pytest.importorskip("pyarrow")
    getattr(frame, f"to_{suffix}")(path, index=False)
    joined, chunks = streamed(path, rows=4000)
    assert max(len(chunk.frame) for chunk in chunks) == 4000
    assert joined["level"].tolist()[-4:] == ["yes", "yes", "007", "007"]
    table = read_table(path)
    assert_frame_equal(joined.astype(object), table.frame.astype(object))
    assert not chunks[0].faults
    assert chunks[-1].faults == table.faults
    assert ("line 10002" if suffix == "csv" else "row 10001") in table.faults["stray"]


@pytest.mark.skipif(pd.__version__ < "3.1", reason="Older pandas cuts such a line short")
def test_a_long_line_at_the_start_of_a_chunk(save):
    with pytest.raises(BayesiftError, match="line 10002 has"):
        streamed(save("a,b\n" + "1,2\n" * 10_000 + "1,2,3\n1,2\n"), rows=10_000)


WORDS = ["red", "None", "São Paulo", "a, b", "x;y", 'say "hi"', "two\nlines", "AA", "Aa"]
CELLS = [
    st.integers(-(10**9), 10**9),
    st.none() | st.floats(-1e12, 1e12, allow_subnormal=False).map(lambda x: round(x, 6)),
    st.booleans(),
    st.sampled_from(WORDS),
    st.dates(pd.Timestamp("1950").date(), pd.Timestamp("2100").date()),
]


@st.composite
def tables(draw):
    n = draw(st.integers(2, 12))
    names = draw(st.lists(st.sampled_from(["y", "a b", "größe", "x.1", "w, kg"]), unique=True))
    cells = {name: draw(st.sampled_from(CELLS)) for name in names}
    columns = {name: draw(st.lists(cells[name], min_size=n, max_size=n)) for name in names}
    return pd.DataFrame({"n": range(n), **columns, "half": np.arange(n) + 0.5})


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    tables(),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ","), ("|", ".")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["", "NA", "n/a", "."]),
    st.sampled_from(["", "A title\n\n"]),
    st.booleans(),
)
def test_random_tables_round_trip(tmp_path_factory, frame, marks, encoding, missing, title, index):
    path = tmp_path_factory.getbasetemp() / "random.csv"
    text = frame.to_csv(sep=marks[0], decimal=marks[1], na_rep=missing, index=index)
    path.write_bytes((title + text).encode(encoding))
    table = read_table(path)
    assert not table.faults
    assert_frame_equal(table.frame, as_table(frame).frame, check_dtype=False, rtol=1e-14, atol=0)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(tables())
def test_random_workbooks_round_trip(tmp_path_factory, frame):
    path = tmp_path_factory.getbasetemp() / "random.xlsx"
    frame.to_excel(path, index=False)
    expected = as_table(frame).frame
    assert_frame_equal(read_table(path).frame, expected, check_dtype=False, rtol=1e-14, atol=0)


def test_written_csv_is_safe_from_formula_injection(tmp_path, capsys):
    text = ["=1+1", " @x", "-2+3", "-2.5", "a\r=1"]
    frame = pd.DataFrame({"=a": pd.Categorical(text), "n": -1.5}).rename_axis("+row")
    write_table(frame, tmp_path / "out.csv")
    write_table(frame, None)
    expected = (
        "'+row,'=a,n\n0,'=1+1,-1.5\n1,' @x,-1.5\n2,'-2+3,-1.5\n3,-2.5,-1.5\n4,\"a\n=1\",-1.5\n"
    )
    assert (tmp_path / "out.csv").read_text() == capsys.readouterr().out == expected
    assert frame["=a"].tolist() == text
    with pytest.raises(BayesiftError, match="Cannot write"):
        write_table(frame, tmp_path / "absent" / "out.csv")


def test_a_csv_file_loads_no_other_reader():
    code = (
        f"import sys, bayesift.io as t; t.read_table({str(DATA / 'birthwt.csv')!r});"
        "print({'narwhals', 'python_calamine', 'pyarrow.parquet'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_standard_output_is_utf_8_without_escapes(monkeypatch):
    written = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written, "cp1252", newline="\n"))
    frame = pd.DataFrame({"łódź": [1, 2, 4, 3, 6], "y": [1, 2, 3, 4, 5]})
    assert "\\u0142ód" in str(bs.regress("y ~ .", frame))
    write_table(pd.DataFrame({"id": ["Łódź\x1b[2J"]}), None)
    sys.stdout.flush()
    assert written.getvalue().decode() == "id\nŁódź\\x1b[2J\n"


@pytest.mark.parametrize("name", ["a.parquet", "a.tsv", "a.tsv.gz", "a.csv.gz"])
def test_output_has_the_format_of_its_extension(tmp_path, name):
    frame = pd.DataFrame({"id": ["a", "b"], "mean": [0.5, -1.5]})
    write_table(frame, path := tmp_path / name)
    separator = "\t" if "tsv" in name else ","
    back = pd.read_parquet(path) if "parquet" in name else pd.read_csv(path, sep=separator)
    assert_frame_equal(back, frame)


def test_compressed_output_unpacks_to_its_own_name(tmp_path):
    for name in "a.csv.zip", "a.csv.gz":
        write_table(pd.DataFrame({"x": [1]}), tmp_path / name)
    with zipfile.ZipFile(tmp_path / "a.csv.zip") as archive:
        assert archive.read("a.csv") == b"x\n1\n"
    packed = (tmp_path / "a.csv.gz").read_bytes()
    assert (packed[10:16], gzip.decompress(packed)) == (b"a.csv\0", b"x\n1\n")


@pytest.mark.parametrize("separator", ["\t", " ", ",", ";"])
@pytest.mark.parametrize("word", ['5" nail', 'nail 5"', 'said "hi", ok'])
def test_quotes_after_a_backslash(save, separator, word):
    frame = pd.DataFrame({"n": [1, 2, 3], "item": ["bolt", word, "bolt"], "y": [0.5, 1, 2]})
    text = plain(frame, sep=separator, quoting=2, doublequote=False, escapechar="\\")
    assert read_table(save(text)).frame.to_dict("list") == frame.to_dict("list")


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "dta"])
@pytest.mark.parametrize("last", ["3,4", "4,1"])
def test_tick_boxes_beside_few_numbers(tmp_path, suffix, last):
    ticked = ["1", "2", "3", "1,2", "1,3", "2,3", "1,4", last] * 2
    frame, path = pd.DataFrame({"ticked": ticked, "dose": [0.5, 2] * 8}), tmp_path / f"a.{suffix}"
    getattr(frame, "to_" + {"xlsx": "excel", "dta": "stata"}.get(suffix, suffix))(path)
    table = read_table(path)
    assert table.frame[["ticked", "dose"]].to_dict("list") == frame.to_dict("list")
    assert "decimal" not in " ".join(table.notes)


@pytest.mark.parametrize("separator", [",", ", ", ";", "|", " ", "  "])
@pytest.mark.parametrize(
    "rows",
    [
        '2,"big,3\n3,z,4\n4,"small,5\n',
        '2,"big,3\n3,"z",4\n',
        '2,3,"\n3,4,z\n4,5,"ab"\n',
        '2,",3\n3,z,4\n\n4,",5\n',
        '",x,3\n",z,4\n',
        '",x,3\nx,5",4\n',
        '2,"big,3\n3,z,4\n4,5",5\n',
    ],
)
def test_lone_quotes_never_lose_rows(save, separator, rows):
    text = f"id,s,y\n1,7,2\n{rows}5,q,6\n".replace(",", separator)
    with pytest.raises(BayesiftError, match="quote opened on line 3 "):
        read_table(save(text))


@pytest.mark.parametrize("order", ["sn", "ns", "nsy", "nys"])
@pytest.mark.parametrize(
    "cell", ["\napples, pears,", ", and then, later\nmore", "12 Main St\nSalem, OR", 'a\n"b"']
)
def test_prose_with_line_breaks(save, order, cell):
    frame = pd.DataFrame({"n": [1, 2, 3], "s": ["okay", cell, "okay"], "y": [0.5, 1, 2]})[[*order]]
    read = read_table(save(plain(frame))).frame
    assert read.to_dict("list") == frame.replace(cell, cell.strip()).to_dict("list")


def test_prose_with_as_many_words_as_a_row_has_cells(save):
    frame = read_table(save('n s\n1 "one\ntwo words"\n2 "okay"\n')).frame
    assert frame.to_dict("list") == {"n": [1, 2], "s": ["one\ntwo words", "okay"]}


def test_a_backslash_that_ends_a_cell_beside_inch_marks(save):
    frame = read_table(save('p,s,y\n"C:\\data\\",5",2\n"C:\\temp",7",3\n')).frame
    assert frame.to_dict("list") == {
        "p": ["C:\\data\\", "C:\\temp"],
        "s": ['5"', '7"'],
        "y": [2, 3],
    }


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize(
    "cells", [(r'\"C:\data\\"', "x"), (r"5\"x", r"C:\temp"), (r"5\"x", "D:\\")]
)
def test_backslashes_that_escape_beside_others_that_do_not(save, separator, cells):
    text = '"id","s","y"\n1,"{}",1.5\n2,"{}",2.5\n3,"z",3.5\n'.format(*cells)
    with pytest.raises(BayesiftError, match="line 2 has a quote after a backslash"):
        read_table(save(text.replace(",", separator)))


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("last", ["0", "10", "99", "2,1"])
def test_tick_boxes_with_codes_or_in_click_order(tmp_path, suffix, last):
    frame = pd.DataFrame({"q": ["1,2", "1", "2,3", "2", "3", last], "y": range(6)})
    getattr(frame, "to_" + suffix.replace("xlsx", "excel"))(path := tmp_path / f"a.{suffix}")
    assert read_table(path).frame["q"].tolist() == frame["q"].tolist()
    assert read_table(path, missing=[last]).frame["q"].dropna().tolist() == frame["q"].tolist()[:-1]


@pytest.mark.parametrize("separator", [" ", ","])
def test_rising_decimals_are_not_tick_boxes(save, separator):
    frame = pd.DataFrame({"dose": [1.2, 1.4, 1.6, 1.8, 2, 2.5], "y": range(6)})
    text = plain(frame, sep=separator, decimal=",", float_format="%g")
    assert_frame_equal(read_table(save(text)).frame, frame)
