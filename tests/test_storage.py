import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
import stored_fits
from conftest import DATA, random_table
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import bayesift as bs
from bayesift.storage import schema

STORED = DATA / "stored"
"""For each format, fits that it wrote, and beside each some rows and the `answers` of that day."""

NAMES = ["binomial", "gaussian", "negative-binomial", "normal", "regression", "sampled", "wide"]
FAMILIES = ["gaussian", "binomial", "poisson", "negative-binomial"]
TERMS = ["x0", "scale(x0)", "poly(x1, 2)", "bs(x2, df=4)", "ns(x3, 2)", "f0", "C(f1, contr.sum)"]
TERMS += ["x0 * f0", "I(x2 > median(x2))"]


def answers(fit, rows):
    tables = {"summary": fit.summary()[:8], "intervals": fit.predict_interval(rows)}
    if isinstance(fit, bs.Selection):
        tables["inclusion"] = fit.inclusion[:8]
    return {name: table.to_numpy().tolist() for name, table in tables.items()}


def random_fit(seed):
    rng = np.random.default_rng(seed)
    table, family = random_table(seed, n=120, factors=(3, 2), strength=0.3), FAMILIES[seed % 4]
    table["o"] = rng.normal(0, 0.2, 120)
    if family == "binomial":
        table["y"] = np.where(table.y > table.y.median(), "yes", "no")
    elif family != "gaussian":
        table["y"] = rng.poisson(np.exp(1 + 0.3 * table.x0 / table.x0.std()))
    terms = [TERMS[seed % 2], *rng.choice(TERMS[2:7], 2, replace=False), TERMS[8 - (seed % 6 == 0)]]
    priors = ["zellner-siow", "unit", "robust", "bic", "normal", "hyper-g-n", "eb-local"]
    options = {"family": family, "prior": priors[seed % 7]}
    options |= {role: role[0] for role in ("weights", "offset") if rng.random() < 0.5}
    options |= {"errors": "normal"} if family == "gaussian" else {}
    formula = f"y ~ {' + '.join(terms)}"
    if seed % 3 == 2:
        return bs.regress(formula, table, **options), table
    method = ["exact", "mcmc"][seed % 3]
    return bs.select(formula, table, method=method, tolerance=0.05, threads=1, **options), table


def assert_same(fit, loaded, table):
    assert type(loaded) is type(fit)
    assert str(loaded) == str(fit)
    rows = table[:6]
    asks = [
        lambda f: f.summary(level=0.9),
        lambda f: f.predict(rows).to_frame(),
        lambda f: f.predict_interval(rows),
        lambda f: f.log_score(rows).to_frame(),
        lambda f: f.draws(20, seed=3),
    ]
    if isinstance(fit, bs.Selection):
        asks += [bs.Selection.term_summary, bs.Selection.top_models, bs.Selection.credible_sets]
        asks += [bs.Selection.jointness, lambda f: f.summary(conditional=True)]
    for ask in asks:
        assert_frame_equal(ask(loaded), ask(fit), check_exact=True)


def stored_numbers(path):
    with zipfile.ZipFile(path) as file:
        arrays = [np.load(io.BytesIO(file.read(n))) for n in file.namelist() if n.endswith(".npy")]
    return np.concatenate([array.ravel().astype(float) for array in arrays])


def rewrite(path, old, new):
    with zipfile.ZipFile(path) as file:
        members = {name: file.read(name) for name in file.namelist()}
    assert old.encode() in members["index.json"]
    members["index.json"] = members["index.json"].replace(old.encode(), new.encode())
    with zipfile.ZipFile(path, "w") as file:
        for name, content in members.items():
            file.writestr(name, content)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fit"


@pytest.fixture
def saved(path, cement):
    bs.regress(f"y ~ sqrt({cement.columns.drop('y')[0]})", cement).save(path)
    return path


@pytest.mark.filterwarnings("ignore:Over-dispersion")  # The weights and offsets are arbitrary.
@pytest.mark.parametrize("seed", range(24))
def test_random_fits_come_back_the_same_and_without_their_rows(path, seed):
    fit, table = random_fit(seed)
    fit.save(path)
    bs.load(path).save(path)
    assert_same(fit, bs.load(path), table)
    assert not np.isin(table.filter(regex="^[xwo]"), stored_numbers(path)).any()


@pytest.mark.parametrize("options", [{"max_size": 1}, {"method": "mcmc", "tolerance": 0.05}])
def test_a_wide_fit(path, options):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(40, 600))).add_prefix("x")
    table["y"] = 3 * table.x5 + rng.normal(size=40)
    fit = bs.select(table, "y", threads=1, **options)
    fit.save(path)
    assert_same(fit, bs.load(path), table)
    assert not np.isin(table, stored_numbers(path)).any()
    with pytest.raises(bs.BayesiftError, match="needs the rows"):
        bs.load(path).model("x5")


@pytest.mark.parametrize(
    "prior",
    [
        bs.Reference(),
        bs.GPrior(20, mean={"x0": 0.1}),
        bs.Normal(sd={"x0": 2}, noise_sd=1.5),
        bs.NormalInverseGamma(0, 10, 2, 1),
    ],
)
def test_priors_of_a_regression(path, prior):
    table = random_table(0)
    fit = bs.regress("y ~ x0 + f0", table, prior=prior)
    fit.save(path)
    assert_same(fit, bs.load(path), table)
    assert bs.load(path).prior == prior


@pytest.mark.parametrize(
    "model_prior", [bs.Bernoulli({"x0": 0.9}), bs.SizePrior([1, 2, 1]), bs.BetaBinomial(2, 3)]
)
def test_a_gaussian_selection_can_still_refit(path, model_prior):
    table, limit = random_table(0), np.float32(2)
    options = {"model_prior": model_prior, "groups": {"both": ["x1", "x2"]}, "always": "f0"}
    fit = bs.select("y ~ x0 + x1 + x2 + f0 + I(x3 > limit)", table, prior="eb-global", **options)
    fit.save(path)
    loaded = bs.load(path)
    assert_same(fit, loaded, table)
    assert_same(fit.model("both"), loaded.model("both"), table)
    assert_frame_equal(loaded.sensitivity(["bic"]), fit.sensitivity(["bic"]))
    assert loaded.predict(table.assign(x3=limit)).equals(fit.predict(table.assign(x3=0)))


@pytest.mark.parametrize("name", NAMES)
def test_larger_fits_of_the_first_format_still_load(name):
    file = STORED / "format-1" / f"{name}.fit"
    fit, record = bs.load(file), json.loads(file.with_suffix(".json").read_text())
    found = answers(fit, record["rows"])
    assert found.keys() == record["answers"].keys()
    for key, expected in record["answers"].items():
        assert_allclose(found[key], expected, 1e-6, 1e-9)
    assert fit.outcome in str(fit)


def test_every_format_has_its_fits():
    folders = {record.parent.name for record in STORED.glob("*/answers.json")}
    assert folders >= {f"format-{number}" for number in range(1, schema.FORMAT + 1)}


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        (record.parent.name, name)
        for record in sorted(STORED.glob("*/answers.json"))
        for name in json.loads(record.read_text())
    ],
)
def test_every_record_of_every_format_gives_its_answers(folder, name, path):
    expected = json.loads((STORED / folder / "answers.json").read_text())[name]
    fit = bs.load(STORED / folder / f"{name}.fit")
    fit.save(path)
    for found in stored_fits.answers(fit, name), stored_fits.answers(bs.load(path), name):
        assert found["words"] == expected["words"]
        assert found["numbers"].keys() == expected["numbers"].keys()
        for key, values in expected["numbers"].items():
            assert_allclose(found["numbers"][key], values, 1e-7, 1e-9, err_msg=key)


def test_the_callers_function_is_refused_at_save(path):
    def twice(x):
        return 2 * x

    with pytest.raises(bs.BayesiftError, match="its formula calls 'twice'"):
        bs.regress("y ~ twice(x0)", random_table(0)).save(path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"sqrt"', '"print"', "calls 'print', which a stored fit may not"),
        ('"sqrt"', '"np.savetxt"', "calls 'np.savetxt'"),
        ('"kind": "call"', '"kind": "attribute"', "damaged"),
        (f'"format": {schema.FORMAT}', '"format": 99', "format 99, from a newer bayesift"),
        ("bayesift fit", "bayesift checkpoint", "not a fit"),
        ('"regression"', '"Path"', "damaged"),
        ('"Reference"', '"Path"', "There is no prior 'Path'"),
        ('{"array": 0}', '{"array": 999}', "damaged"),
    ],
)
def test_an_edited_file_is_refused_on_loading(saved, old, new, message):
    rewrite(saved, old, new)
    with pytest.raises(bs.BayesiftError, match=message):
        bs.load(saved)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("print(_0)", "calls 'print', which a stored fit may not"),
        ("log2(_0.tolist())", "calls '_0.tolist'"),
        ("log2(_0[0])", "damaged"),
        ("log2(_0", "damaged"),
    ],
)
def test_edited_code_of_the_first_format_is_refused(path, code, message):
    path.write_bytes((STORED / "format-1" / "functions.fit").read_bytes())
    rewrite(path, "log2(_0)", code)
    with pytest.raises(bs.BayesiftError, match=message):
        bs.load(path)


def test_ufuncs_and_the_deepest_formula_can_be_stored(path):
    table = random_table(0)
    fit = bs.regress(f"y ~ np.hypot(x0, np.e) + {'abs(' * 97}scale(x1){')' * 97}", table)
    fit.save(path)
    assert_same(fit, bs.load(path), table)


def test_damage_is_refused_or_harmless(saved):
    whole, expected = saved.read_bytes(), bs.load(saved).summary()
    refused = 0
    for place in np.random.default_rng(0).integers(len(whole), size=60):
        flipped = whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :]
        for content in whole[:place], flipped:
            saved.write_bytes(content)
            try:
                assert_frame_equal(bs.load(saved).summary(), expected)
            except bs.BayesiftError:
                refused += 1
    assert refused > 80


def test_foreign_and_absent_files(path):
    with pytest.raises(bs.BayesiftError, match="No such file"):
        bs.load(path)
    pd.DataFrame({"a": [1]}).to_pickle(path)
    with pytest.raises(bs.BayesiftError, match="not a bayesift fit"):
        bs.load(path)


def test_a_failed_write_leaves_the_old_file(saved, monkeypatch):
    def full(*args, **kwargs):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(np, "save", full)
    with pytest.raises(bs.BayesiftError, match="No space left"):
        bs.load(saved).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
