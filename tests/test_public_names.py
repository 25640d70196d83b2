"""The public names all exist, and load only what they need."""

import re
import subprocess
import sys

import bayesift as bs


def test_every_public_name_loads_and_is_documented():
    assert {"select", "regress", "infer", "ZellnerSiow"} <= set(bs.__all__)
    for name in bs.__all__:
        # A dataclass without a docstring is given its signature as one.
        docstring = getattr(bs, name).__doc__
        assert docstring, name
        assert not docstring.startswith(f"{name}("), name


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, bayesift; print({'numpy', 'pandas', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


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
