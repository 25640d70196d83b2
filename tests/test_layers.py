"""Imports point the way that docs/architecture.md says, and the public names all exist."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import bayesift as bs

PACKAGE = Path(bs.__file__).parent
MANUAL = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| (`.*?) \|", MANUAL.partition("## ")[0], re.M)
LAYER = {name: place for place, row in enumerate(ROWS) for name in re.findall(r"`(\w+)", row)}


def test_imports_point_one_way():
    upward = []
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            parts = (getattr(node, "module", None) or "").split(".")
            ours = isinstance(node, ast.ImportFrom) and parts[0] == "bayesift" and parts[1:]
            if ours and not own.startswith("__") and LAYER[parts[1]] > LAYER[own]:
                upward.append((path.name, node.module))
    assert not upward


def test_every_public_name_loads_and_is_documented():
    assert all(getattr(bs, name).__doc__ for name in bs.__all__)


def test_the_main_job_needs_no_extra_and_the_rest_name_theirs(tmp_path):
    script = """
import sys
sys.modules.update(dict.fromkeys(["matplotlib", "jinja2", "pyarrow", "sklearn", "arviz", "dask"]))
import bayesift as bs
fit = bs.select("y ~ .", bs.dataset("cement"))
print(fit)
for step in lambda: fit.plot.size(), fit.to_arviz, lambda: fit.report("r.html"):
    try:
        step()
    except bs.BayesiftError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    said = done.stdout.decode(errors="replace")
    assert "Worth keeping: x1 and x2" in said, done.stderr
    assert re.findall(r"with its '(\w+)' extra", said) == ["plot", "arviz", "plot"]
