import io
import json
import os
import re
import signal
import subprocess
import sys
import time
from functools import partial
from inspect import signature
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import by_r_label, random_table, reference
from numpy.testing import assert_allclose

import bayesift as bs
from bayesift.cli import fitting, main
from bayesift.families import FAMILIES
from bayesift.io import read_table
from bayesift.priors import MODEL_PRIORS, PRIORS

BIRTHS = Path(bs.__file__).parent / "datasets" / "birthwt.csv"
COMMAND = [sys.executable, "-m", "bayesift"]
TABLE = random_table(1)

pytestmark = pytest.mark.filterwarnings("always::bayesift.BayesiftWarning")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run words, and then arguments that hold spaces, in a folder that has t.csv."""
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv", index=False)

    def run(words, *more, status=0):
        found = main([*words.split(), *map(str, more)])
        output = capsys.readouterr()
        assert found == status, output.err
        return output._replace(err=re.sub("bayesift: compiling.*\n", "", output.err))

    return run


def strict(output):
    return json.loads(output.out, parse_constant=pytest.fail)


def means(result):
    return {name: row["mean"] for name, row in result["coefficients"].items()}


def test_help_and_version_import_nothing_heavy():
    code = (
        "import sys; from bayesift.cli import main; main(['--version']); main(['--help'])"
        "; assert not {'numpy', 'pandas', 'numba'} & {*sys.modules}"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True, encoding="utf-8")
    assert output.startswith(bs.__version__)
    assert "Test each term alone" in output


def test_help_lists_the_registries_and_every_option():
    code = (
        "from bayesift.families import Poisson; from bayesift.cli import main\n"
        "class Added(Poisson): name = 'added-just-now'\n"
        "main(['select', '--help'])"
    )
    wide = os.environ | {"COLUMNS": "400"}
    output = subprocess.check_output([sys.executable, "-c", code], encoding="utf-8", env=wide)
    names = {*PRIORS, *MODEL_PRIORS, *FAMILIES, "added-just-now", "--no-heredity"} - {"reference"}
    keywords = [*signature(bs.select).parameters, *signature(bs.Reading).parameters][2:]
    names |= {"--" + name.replace("_", "-") for name in keywords} - {"--groups", "--executor"}
    assert names <= set(re.findall(r"[\w-]+", output))
    assert re.search(r"--tolerance .*default: 0.005", output)


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("", {}),
        ("--drop x0,x1 --drop w --always f0", {"drop": ["x0", "x1", "w"], "always": "f0"}),
        ("--weights w --offset x3 --max-size 2", {"weights": "w", "offset": "x3", "max_size": 2}),
        (
            "--prior g=9 --model-prior bernoulli=0.2",
            {"prior": "g=9", "model_prior": "bernoulli=.2"},
        ),
        ("--expected-size 1", {"model_prior": bs.BetaBinomial(expected_size=1)}),
        ("--expected-size 1 --model-prior bernoulli", {"model_prior": bs.Bernoulli(0.5, 1)}),
        ("--group g=x0,f0 --max-time inf --no-progress", {"groups": {"g": ["x0", "f0"]}}),
        (
            "--method mcmc --tolerance 0.05 --seed 4",
            {"method": "mcmc", "tolerance": 0.05, "seed": 4},
        ),
        ("--method exact --checkpoint c", {}),
    ],
)
def test_select_gives_what_python_gives(run, words, options):
    output = run(f"select t.csv --target y --json --threads 1 {words}")
    result, fit = strict(output), bs.select(TABLE, "y", threads=1, **options)
    assert (result["method"], result["converged"], result["n_rows"]) == (fit.method, True, 60)
    assert result["inclusion"] == pytest.approx(fit.inclusion.to_dict())
    assert means(result) == pytest.approx(fit.summary()["mean"].to_dict())
    assert result["top_models"][0]["terms"] == list(fit.top_models()["terms"][0])
    assert (result["notes"], output.err) == (fit.notes, "")


def test_text_is_what_python_prints(run):
    fit = bs.select("y ~ x0 * x1", TABLE, heredity=False)
    assert run("select t.csv --no-heredity --formula", "y ~ x0 * x1").out == f"{fit}\n"


def test_formulas_are_those_of_r(run):
    for formula, expected in reference("formulas")["fits"].items():
        result = strict(run("regress --json", BIRTHS, "--formula", formula))
        coefficients = by_r_label(expected["coefficients"])
        assert by_r_label(means(result)) == pytest.approx(coefficients, rel=1e-8)


def test_trials(run):
    TABLE.assign(y=np.arange(60) % 5, n=6).to_csv("t.csv", index=False)
    named = strict(run("regress t.csv --json --trials n --formula y~x0"))
    assert named["family"] == "binomial"
    assert strict(run("regress t.csv --json --save f --formula cbind(y,n-y)~x0")) == named
    counts, chances = (
        pd.read_csv(io.StringIO(run(f"predict f t.csv --trials {n}").out)) for n in "n1"
    )
    assert_allclose(counts["mean"], 6 * chances["mean"])


def test_screen(run):
    TABLE.assign(same=1).to_csv("t.csv", index=False)
    terms = strict(run("screen t.csv --target y --json --output all.csv"))["terms"]
    assert terms["x2"]["r2"] == pytest.approx(TABLE.x2.corr(TABLE.y) ** 2)
    assert terms["same"]["r2"] is None
    assert list(pd.read_csv("all.csv")["term"]) == list(terms)
    assert "Each term alone" in run("screen t.csv --target y").out


def test_reading_options_and_standard_input(run, monkeypatch):
    messy = TABLE.assign(f0=TABLE.f0.map({"a": 1, "b": 2, "c": 3}), x0=TABLE.x0.shift(2))
    text = messy.fillna({"x0": -99}).to_csv(sep=";", decimal=",", index=False)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode("utf-16"))))
    result = strict(run("regress - --target Y --json --missing -99,- --factors f0 --decimal ,"))
    expected = bs.regress(messy.astype({"f0": "category"}), "y").summary()["mean"]
    assert (result["n_rows"], means(result)) == (60, pytest.approx(expected.to_dict()))


def test_odd_names_stay_text(run):
    names = {"x0": "kg, net", "x1": "[/b]", "x2": "red\x1b[31m", "x3": '["a"]', "w": "None"}
    TABLE.rename(columns=names).to_csv("t.csv", index=False)
    text = run("select t.csv --target y").out
    assert all(name in text for name in ["kg, net", "[/b]", r"red\x1b[31m"])
    assert "\x1b" not in text + run("select t.csv --formula", "y ~ \x1b(", status=2).err
    words = "select t.csv --target y --json --weights None --always [/b],f0 --drop"
    for drop in ["kg, net", "--drop", '["a"]'], ['`kg, net`,["a"]']:
        inclusion = strict(run(words, *drop))["inclusion"]
        assert (list(inclusion), inclusion["[/b]"]) == (["[/b]", "red\x1b[31m", "f0"], 1)
    poly = strict(
        run("select t.csv --json --formula", "y~f0+poly(None, 2)", "--always=poly(None,2)")
    )
    assert poly["inclusion"]["poly(None, 2)"] == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("selct t.csv", "select"),
        ("select t.csv --targt y", "Did you mean --target"),
        ("select t.csv", "either --target"),
        ("select t.csv --target y --formula y~.", "either --target"),
        ("select t.csv --target yy", "Did you mean 'y'"),
        ("select none.csv --target y", "no such file"),
        ("select t.csv --target y --prior robst", "Did you mean 'robust'"),
        ("select t.csv --target y --threads many", "many"),
        ("select t.csv --target y --group x0,x1", "name=a,b"),
        (
            "select t.csv --target y --model-prior uniform --expected-size 2",
            "--expected-size needs",
        ),
        ("select t.csv --formula y~I(x0*model)", "no column 'model'"),
        ("select t.csv --target y --save ./t.csv", "overwrite the input"),
        ("select t.csv --target y --checkpoint t.csv", "overwrite the input"),
        ("select t.csv --target y --save a --report a", "overwrite the file of --report"),
        ("select t.csv --target nonsense --report no/r.html", "folder does not exist"),
        ("regress t.csv --target y --save=-", "needs the path of a file"),
        ("regress t.csv --stream --formula y~relevel(f0,'z')", "no level 'z'"),
        ("regress t.csv --target y --save .", "not an ordinary file"),
        ("regress t.csv --stream --formula y~poly(x0,2)", "cannot be streamed"),
        ("predict t.csv t.csv", "not a bayesift fit"),
        ("predict f t.csv --output t.csv", "overwrite the input"),
    ],
)
def test_bad_input_exits_with_one_message(run, words, message):
    before = Path("t.csv").read_bytes()
    output = run(words, status=2)
    [line] = output.err.splitlines()
    assert message in line.replace('"--target"', "--target")  # as cyclopts 4 quotes it
    assert (output.out, os.listdir(), Path("t.csv").read_bytes()) == ("", ["t.csv"], before)


def test_a_warning_is_a_plain_line_on_standard_error(run):
    bs.dataset("quine").to_csv("t.csv", index=False)
    output = run("regress t.csv --target days --family poisson --prior reference --json")
    [line] = output.err.splitlines()
    assert line.removeprefix("bayesift: warning: ") in strict(output)["notes"]
    assert "negative-binomial" in line


def test_an_error_gives_its_advice_as_a_flag(run):
    TABLE.assign(sick=TABLE["y"] > TABLE["y"].median(), w=2).to_csv("t.csv", index=False)
    error = run("regress t.csv --target sick --weights w", status=2).err
    assert "say --weight-type frequency." in error


def test_save_report_and_predict(run):
    run("select t.csv --target y --weights w --save f --report r.html")
    assert "x2" in Path("r.html").read_text(encoding="utf-8")
    new = TABLE[:4].assign(id=["007", "=1+1", "NA", "na"], x1=[1, np.nan, 2, 3])
    new.to_csv("new.csv", sep=";", decimal=",", index=False)
    output = run("predict f new.csv --keep id --level 0.8 --output out.csv")
    assert (output.out, "No prediction" in output.err) == ("", False)
    found = pd.read_csv("out.csv", dtype={"id": str}, keep_default_na=False, na_values="")
    assert list(found.pop("id")) == ["007", "'=1+1", "NA", "na"]
    assert_allclose(found, bs.select(TABLE, "y", weights="w").predict_interval(new, 0.8))
    new.assign(f0="z").to_csv("new.csv", index=False)
    assert "'f0' holds 'z', predicted as a new level" in run("predict f new.csv").err
    new.assign(w=[1, 1, None, 1]).to_csv("new.csv", index=False)
    assert "No prediction for 1 row" in run("predict f new.csv").err


@pytest.mark.parametrize(
    ("file", "words", "streams"),
    [
        ("big.csv", "select --target y --drop sick --weights w --always f0", True),
        ("big.parquet", "regress --formula y~x0*relevel(f0,'c')+offset(x1)", True),
        ("big.csv", "regress --formula y~x0+C(f0,contr.sum)", True),
        ("big.csv", "regress --formula sick~x0 --family gaussian", True),
        ("big.csv", "regress --formula sick~x0", False),
        ("big.csv", "regress --formula y~x0 --incomplete impute", False),
        ("big.csv", "regress --formula y~x1 --incomplete impute", True),
        ("big.csv", "regress --formula cbind(2*sick,3)~x0", False),
        ("big.csv", "select --formula y~poly(x0,2)+x1", False),
        ("big.csv", "select --formula y~x0*x1 --no-heredity", True),
        ("big.csv", "select --formula y~x0+x0:x1 --no-heredity", False),
    ],
)
def test_a_large_file_gives_the_result_of_reading_it_whole(run, monkeypatch, file, words, streams):
    table = random_table(2, n=10_050, numbers=2, strength=0.03).round(3)
    table = table.assign(sick=(table.y > 2).astype(int), x0=table.x0.shift(3))
    (table.to_csv if file.endswith("csv") else table.to_parquet)(file, index=False)
    words += "" if "--incomplete" in words else " --incomplete drop"
    whole = strict(run(f"{words} {file} --json"))
    reads = []
    monkeypatch.setattr(fitting, "LARGE", 0)
    monkeypatch.setattr(fitting, "read_table", lambda *a: reads.append(a) or read_table(*a))
    large = strict(run(f"{words} {file} --json"))
    assert bool(reads) != streams
    assert means(large) == pytest.approx(means(whole), rel=1e-7)
    assert large.get("inclusion", 0) == pytest.approx(whole.get("inclusion", 0), abs=1e-9)
    assert [large[key] for key in ("family", "notes")] == [whole["family"], whole["notes"]]


def test_a_dask_cluster_gives_the_same_result(run):
    from distributed import LocalCluster

    words = "select t.csv --target y --json --method mcmc --tolerance 0.05"
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster:
        found = strict(run(words, "--scheduler", cluster.scheduler_address))
        assert cluster.scheduler.n_tasks > 0
    assert found == strict(run(words))


def test_a_closed_pipe_is_quiet():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "regress", BIRTHS, "--target", "bwt"], **pipes) as process:
        process.stdout.close()
        errors = [line for line in process.stderr if b"compiling" not in line]
    assert (process.returncode, errors) == (141, [])


def test_ctrl_c_is_quiet(tmp_path):
    random_table(0, n=200, numbers=44, strength=0.1).to_csv(tmp_path / "t.csv", index=False)
    words = "select t.csv --target y --method exact --max-time inf --threads 1 --checkpoint c"
    # A shell's background job would hand down an ignored SIGINT.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "preexec_fn": listen}
    with subprocess.Popen([*COMMAND, *words.split()], **options) as job:
        try:
            while job.poll() is None and not (tmp_path / "c").exists():
                time.sleep(0.05)
            time.sleep(0.5)
            job.send_signal(signal.SIGINT)
            errors = job.communicate(timeout=120)[1].splitlines()
        finally:
            job.kill()
    assert (job.returncode, [line for line in errors if b"compiling" not in line]) == (130, [])


def test_missing_codes_by_column(run):
    TABLE.assign(x0=[99, 98, *TABLE["x0"][2:]], x1=[*TABLE["x1"][1:], 99]).to_csv("t.csv")
    command = "regress t.csv --target y --incomplete drop --json --missing x0=98,99"
    assert strict(run(command))["n_rows"] == len(TABLE) - 2
    assert strict(run(command, "--missing", "x1=99"))["n_rows"] == len(TABLE) - 3
    assert "not both" in run("regress t.csv --target y --missing 9,x0=9", status=2).err


def test_output_never_puts_text_in_a_workbook(run):
    Path("book.xlsx").write_text("precious")
    assert ".parquet" in run("screen t.csv --target y --output book.xlsx", status=2).err
    assert Path("book.xlsx").read_text() == "precious"
