import re
from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest

import bayesift as bs

AWKWARD = ["<b>x</b>", "$a_{", "$x$", "_y", "[/b]", "{{ 7 * 7 }}", "温度"]


class Page(HTMLParser):
    def __init__(self, fit, folder):
        super().__init__()
        self.tags, self.text = [], ""
        fit.report(folder / "report.html")
        self.source = (folder / "report.html").read_text("utf-8")
        self.feed(self.source)
        self.pictures = {
            own["id"]: list(ElementTree.fromstring(b64decode(own["src"].split(",")[1])).itertext())
            for tag, own in self.tags
            if tag == "img"
        }

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def fit(cement):
    return bs.select("y ~ .", cement, threads=1)


def test_it_tells_the_findings_and_the_call_repeats_them(uscrime, tmp_path):
    uscrime.loc[3, "Ed"] = np.nan
    fit = bs.select("y ~ Ed + Ineq + Po1 + Po2 + U1", uscrime, prior="robust", threads=1)
    page = Page(fit, tmp_path)
    given = fit.summary(conditional=True).loc["Ineq"]
    assert f"a rise of 0.1 goes with a change in y of +{given['mean'] / 10:.3f}" in page.text
    for words in "Po1 and Po2 stand in", "Imputed missing values in", "Robust()", bs.__version__:
        assert words in page.text
    assert "Do not rely" not in page.text
    scope = {"table": uscrime}
    exec(page.text[page.text.index("import bayesift") :], scope)
    pd.testing.assert_series_equal(scope["fit"].inclusion, fit.inclusion)


def test_it_stands_alone_refits_nothing_and_is_repeatable(fit, tmp_path, monkeypatch):
    monkeypatch.delattr("bayesift.summaries.sensitivity.fit_selection")
    page = Page(fit, tmp_path)
    assert set(page.pictures) == {
        *["inclusion", "coefficients", "importance", "models", "size", "calibration", "residuals"]
    }
    links = [own[key] for _, own in page.tags for key in ("src", "href") if key in own]
    assert all(link.startswith("data:") for link in links)
    assert not re.search(r"<script|url\(|@import|https?:", page.source)
    with matplotlib.rc_context({"text.color": "white"}):
        before = dict(matplotlib.rcParams.copy())
        assert Page(fit, tmp_path).source == page.source
        assert dict(matplotlib.rcParams.copy()) == before


@pytest.mark.filterwarnings("error")
def test_names_show_as_typed(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((60, len(AWKWARD))), columns=AWKWARD)
    table["</title><i>$y$"] = table.sum(axis=1) + rng.standard_normal(60)
    page = Page(bs.select(table, "</title><i>$y$", threads=1), tmp_path)
    assert not {"b", "i"} & {tag for tag, _ in page.tags}
    assert "What predicts </title><i>$y$?" in page.text
    for name in AWKWARD:
        assert f"{name} almost surely matters" in page.text
        assert all(name in page.pictures[own] for own in ("inclusion", "models", "importance"))
        assert f"{name}: +1" in page.pictures["coefficients"]


def test_a_stored_binary_fit_goes_without_the_pictures_that_need_rows(birthwt, tmp_path):
    fit = bs.select("low ~ lwt + ht + smoke*ui", birthwt, always=["smoke"], threads=1)
    fit.save(tmp_path / "fit")
    whole, stored = Page(fit, tmp_path), Page(bs.load(tmp_path / "fit"), tmp_path)
    assert set(whole.pictures) - set(stored.pictures) == {"residuals", "calibration", "models"}
    ratio = fit.summary(conditional=True, exponentiate=True).loc["ht", "mean"]
    assert all(f"{ratio:.2f} times the odds" in page.text for page in (whole, stored))


def test_counts_are_told_as_rates_and_levels_by_name(tmp_path):
    fit = bs.select("Days ~ .", bs.dataset("quine"), family="negative-binomial", threads=1)
    assert re.search(r"N rather than A goes with 0\.\d+ times the rate", Page(fit, tmp_path).text)


def test_a_term_in_an_interaction_says_where_its_effect_applies(birthwt, tmp_path):
    fit = bs.select("low ~ age*ftv", birthwt, model_prior=bs.Bernoulli(0.9), threads=1)
    assert "age:ftv" in fit.selected()
    assert "a rise of 10, where ftv is 1, goes with" in Page(fit, tmp_path).text


def test_an_unconverged_fit_says_so_first(tmp_path):
    with pytest.warns(bs.BayesiftWarning):
        fit = bs.select(
            "y ~ .", bs.dataset("growth"), method="mcmc", tolerance=1e-6, max_time=0.05, threads=1
        )
    page = Page(fit, tmp_path)
    assert page.text.index("Do not rely") < page.text.index("What was found")
    assert any("NOT CONVERGED" in words for words in page.pictures["convergence"])


def test_a_fit_with_nothing_to_choose(cement, tmp_path):
    page = Page(bs.select("y ~ x1", cement, always=["x1"], threads=1), tmp_path)
    assert "In every model: x1." in page.text
    assert "inclusion" not in page.pictures


def test_a_failure_leaves_the_old_file(fit, tmp_path, monkeypatch):
    with pytest.raises(bs.BayesiftError, match="Cannot write"):
        fit.report(tmp_path / "missing" / "report.html")
    path = tmp_path / "report.html"
    path.write_text("old")
    monkeypatch.setattr("bayesift.views.report._pictures", lambda fit: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit.report(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "formula", "options", "words"),
    [
        ("cement", "y ~ .", {}, "no row is wild. Checked"),
        ("cement", "y ~ .", {"errors": "normal"}, "no row is wild. Not checked"),
        ("birthwt", "bwt ~ age", {}, "Not assumed The noise in 'bwt' is unequal"),
        ("quine", "Days ~ Eth", {"family": "poisson", "prior": "unit"}, "In doubt Over-dispersion"),
        ("birthwt", "low ~ lwt", {}, "What the fit assumes The rows are independent"),
        ("birthwt", "low ~ lwt", {}, "follow neither the order of the rows"),
        ("birthwt", "low ~ lwt", {"cluster": "age"}, "Rows of one cluster may be alike"),
    ],
)
@pytest.mark.filterwarnings("ignore:Over-dispersion")
def test_it_says_what_was_assumed_and_found(name, formula, options, words, tmp_path, monkeypatch):
    monkeypatch.setattr("bayesift.views.report._pictures", lambda fit: {})
    bs.select(formula, bs.dataset(name), **options).save(tmp_path / "fit")
    assert words in " ".join(Page(bs.load(tmp_path / "fit"), tmp_path).text.split())
