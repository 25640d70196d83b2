"""Each script in examples/ makes the pictures that its page shows."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib
import pytest
from PIL import Image

matplotlib.use("Agg")

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("script", "page", "printed"),
    [
        ("gallery", "plots", "47 rows, 15 candidate terms"),
        ("crickets", "tutorial-crickets", "slope 0, Zellner–Siow: median log10 Bayes factor -2.0"),
        ("spike_and_slab", "tutorial-spike-and-slab", "y_noise: inclusion 0.0956 exactly"),
        ("birth_weight", "tutorial-birth-weight", "In every model: age and race."),
        ("prognosis", "tutorial-prognosis", "There are 161 events."),
        ("pruning", "tutorial-pruning", "Kept a_1 b_2 c_1 d_2\n"),
    ],
)
def test_a_script_makes_the_pictures_of_its_page(
    script, page, printed, tmp_path, monkeypatch, capsys
):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", [script, str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / f"{script}.py"))

    shown = set(re.findall(r"\(images/(.+?)\)", (ROOT / "docs" / f"{page}.md").read_text("utf-8")))
    assert shown == {path.name for path in tmp_path.iterdir()}
    for name in shown:
        with Image.open(tmp_path / name) as new, Image.open(ROOT / "docs/images" / name) as kept:
            assert new.size == kept.size
            assert len(new.getcolors()) > 10
    assert printed in capsys.readouterr().out
