"""The manual's samples run, its links lead somewhere, and its limits are those of the code."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import bayesift as bs
from bayesift.search import dispatch

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


# test_tutorials.py runs the tutorials.
WITH_SAMPLES = [p for p in PAGES if samples(p) and not p.name.startswith("tutorial-")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_python_block_is_written_so_that_it_is_run(page):
    """A sample that cannot run here, such as one that needs a cluster, is marked `py`."""
    assert len(samples(page)) == page.read_text("utf-8").lower().count("```python")


@pytest.mark.parametrize("page", WITH_SAMPLES, ids=lambda page: page.name)
def test_samples_run_without_an_error_or_a_warning_of_ours(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names = {"__name__": __name__}
    for sample in samples(page):
        exec(compile(sample, page.name, "exec"), names)
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_methods_cite_just_what_they_list():
    text, references = (ROOT / "docs" / "methods.md").read_text("utf-8").split("## References\n")
    listed = set(re.findall(r"^- (?:\w+ )?(\w+),.*?\((\d{4})\)", references, re.M))
    name = r"[A-Z]\w+"
    others = rf"(?:,? (?:and )?(?:{name} )?{name})*(?: et al\.)?"
    citations = re.findall(rf"({name}{others}) \(?(\d{{4}})[);]", " ".join(text.split()))
    cited = [{(author, year) for author in re.findall(name, names)} for names, year in citations]
    assert len(listed) > 30
    assert all(citation & listed for citation in cited)
    assert listed <= set().union(*cited)


GUIDE = (ROOT / "docs" / "guide.md").read_text("utf-8")
LIMITS = re.findall(r"^\| `(\S+)` \| `(\S+)` \| (\d+) \| (\d+) \|", GUIDE, re.M)


class Planned(Exception):
    """Holds the seconds that the exact search would take."""


def test_the_guide_says_how_many_terms_are_enumerated(monkeypatch):
    best_exact, rng = dispatch._best_exact, np.random.default_rng(0)

    def plan(*arguments):
        raise Planned(best_exact(*arguments).seconds)

    def is_exact(family, prior, n, p):
        y = rng.integers(2 if family == "binomial" else 3, size=n)
        y = np.c_[rng.random(n), y > 0] if family == "cox" else y
        with pytest.raises(Planned) as planned:
            bs.select(rng.normal(size=(n, p)), y, family=family, prior=prior, errors="normal")
        return planned.value.args[0] <= dispatch._WORTH_WAITING

    monkeypatch.setattr(dispatch, "_best_exact", plan)
    assert len(LIMITS) > 5
    for family, prior, *limits in LIMITS:
        for n, most in zip([200, 20_000], map(int, limits), strict=True):
            assert is_exact(family, prior, n, most - 1), (family, prior, n)
            assert not is_exact(family, prior, n, most + 2), (family, prior, n)
