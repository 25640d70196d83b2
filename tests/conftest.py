import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import bayesift as bs
from bayesift.families import FAMILIES

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

DATA = Path(__file__).parent / "data"


def reference(name):
    return json.loads((DATA / f"{name}.json").read_text())


def by_r_label(coefficients):
    """Key coefficients, whether R's or ours, by labels that agree: race[white] is racewhite."""

    def key(label):
        if label.startswith("C(race"):  # R numbers the levels of explicit contrasts.
            label = label.replace("[black", "[1").replace("[other", "[2").replace("[white", "[3")
        label = re.sub(r"(?<=[\w)])\[(.*?)\](?=:|$)", r"\1", label)
        label = re.sub(r"""[ '"()]|splines::|TRUE$""", "", label)
        return ":".join(sorted(label.split(":")))

    keyed = {key(label): value for label, value in coefficients.items()}
    assert len(keyed) == len(coefficients)
    return keyed


def random_table(seed, n=60, numbers=4, factors=(3,), strength=0.5):
    """Correlated numbers x0, x1, ..., factors f0, f1, ..., weights w, and y."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, numbers)) + 0.7 * rng.standard_normal((n, 1))
    y = 2 + X @ (strength * rng.standard_normal(numbers) * (rng.random(numbers) < 0.6))
    table = pd.DataFrame(X * rng.uniform(0.5, 20, numbers) + 3).add_prefix("x")
    for i, levels in enumerate(factors):
        codes = rng.permutation(np.arange(n) % levels)
        table[f"f{i}"] = np.array(list("abcdefgh"))[codes]
        y = y + strength * rng.standard_normal(levels)[codes]
    table["w"] = rng.uniform(0.3, 3, n)
    return table.assign(y=y + rng.standard_normal(n))


@pytest.fixture(autouse=True)
def _forget_added_families():
    """The manual's samples define one."""
    known = set(FAMILIES)
    yield
    for name in FAMILIES.keys() - known:
        del FAMILIES[name]


@pytest.fixture
def uscrime():
    return bs.dataset("uscrime")


@pytest.fixture
def birthwt():
    return bs.dataset("birthwt")


@pytest.fixture
def cement():
    return bs.dataset("cement")
