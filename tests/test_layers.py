"""The code has the shape that docs/architecture.md gives it, and a breach would be seen."""

import re
from pathlib import Path

import pytest
from source_rules import (
    Package,
    family_identifiers,
    family_questions,
    import_circle,
    imports_of_later_layers,
    top_level,
)

import bayesift as bs


@pytest.fixture(scope="module")
def package():
    return Package(Path(bs.__file__).parent)


@pytest.fixture(scope="module")
def layers():
    """The names in the first column of the page's first table, row by row."""
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text("utf-8")
    table = re.search(r"(^\|.*\n)+", page, re.M)[0]
    return [re.findall(r"`(\w+)", row.split("|")[1]) for row in table.splitlines()[2:]]


def test_the_table_lists_each_file_and_folder_once(package, layers):
    present = set(map(top_level, package.trees)) - {"__init__", "__main__"}
    assert sorted(name for layer in layers for name in layer) == sorted(present)


def test_no_module_imports_a_later_layer(package, layers):
    breaches = imports_of_later_layers(package, layers)
    assert not breaches, "\n".join(breaches)


def test_no_imports_form_a_circle(package):
    circle = import_circle(package)
    assert not circle, " imports ".join(circle)


def test_only_the_families_ask_which_family_they_have(package):
    classes, names = family_identifiers(package)
    assert {"Gaussian", "Binomial", "Poisson", "NegativeBinomial"} <= classes
    assert {"gaussian", "binomial", "poisson", "negative-binomial"} <= names
    questions = family_questions(package)
    assert not questions, "\n".join(questions)


# A small package that keeps the rules, for breaches to be planted in.
TOY_LAYERS = [["errors"], ["families", "design"], ["api"]]
TOY = {
    "__init__.py": "__version__ = '1'",
    "__init__.pyi": "from .api.select import select as select\nfrom .errors import Error as Error",
    "errors.py": "from toy import __version__",
    "families/__init__.py": "from .base import Family, Poisson\nisinstance(family, Poisson)",
    "families/base.py": (
        "class Family: ...\nclass Counts(Family): ...\nclass Poisson(Counts): name = 'poisson'"
    ),
    "design/__init__.py": "",
    "design/terms.py": "import numpy\nfrom toy import Error",
    "api/__init__.py": "",
    "api/select.py": "from toy.design import terms",
}


@pytest.fixture
def planted(tmp_path):
    def planted(code, file="design/terms.py"):
        for name, text in (TOY | {file: f"{TOY.get(file, '')}\n{code}"}).items():
            path = tmp_path / "toy" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return Package(tmp_path / "toy")

    return planted


@pytest.mark.parametrize(
    "code",
    [
        "import toy.api.select",
        "import os, toy.api.select as chosen",
        "from toy.api.select import select",
        "from toy.api.select import *",
        "from toy.api import select",
        "from toy import select",
        "from toy import select as choose",
        "from toy import *",
        "import toy as t",
        "import toy.errors\ntoy.select()",
        "from ..api.select import select",
        "from ..api import select",
        "from .. import select",
        "def late():\n    from toy.api.select import select",
        "if TYPE_CHECKING:\n    from toy.api.select import select",
        "import_module('toy.api.select')",
        "importlib.import_module(name='toy.api.select')",
        "import_module('..api.select', __package__)",
        "import_module('.select', package='toy.api')",
        "__import__('toy.api.select')",
        "__import__('toy.api', fromlist=['select'])",
    ],
)
def test_a_planted_import_is_seen(planted, code):
    toy = planted(code)
    assert "toy.design.terms imports toy.api.select" in imports_of_later_layers(toy, TOY_LAYERS)
    assert set(import_circle(toy)) == {"toy.design.terms", "toy.api.select"}


@pytest.mark.parametrize("code", ["from toy import api", "from .. import api"])
def test_a_planted_import_of_a_folder_is_seen(planted, code):
    breaches = imports_of_later_layers(planted(code), TOY_LAYERS)
    assert breaches == ["toy.design.terms imports toy.api"]


def test_a_circle_within_one_layer_is_seen(planted):
    toy = planted("from . import Family", "families/base.py")
    assert not imports_of_later_layers(toy, TOY_LAYERS)
    assert set(import_circle(toy)) == {"toy.families", "toy.families.base"}


def test_a_circle_through_a_package_on_the_way_is_seen(planted):
    toy = planted("from toy.api import select", "design/__init__.py")
    assert set(import_circle(toy)) == {"toy.design", "toy.api.select"}


@pytest.mark.parametrize(
    "code",
    [
        "isinstance(x, Poisson)",
        "isinstance(x, Counts)",
        "isinstance(x, (str, families.Poisson))",
        "isinstance(x, Poisson | None)",
        "issubclass(kind, Poisson)",
        "from toy.families import Poisson as P\nisinstance(x, P)",
        "match x:\n    case Poisson(): ...",
        "match x.name:\n    case 'other' | 'poisson': ...",
        "x == Poisson()",
        "type(x) is Poisson",
        "name != 'poisson'",
        "name in ('poisson', 'other')",
        "fit.family == DEFAULT",
        "fit.family.name in COUNTS",
        "options['family'] == DEFAULT",
        "type(family).__name__ == 'Poisson'",
    ],
)
def test_a_planted_family_question_is_seen(planted, code):
    [question] = family_questions(planted(code))
    assert question.startswith("toy.design.terms:")


@pytest.mark.parametrize(
    "code",
    [
        "from toy.families import Poisson\ndefault = Poisson()",
        "import toy.errors",
        "import_module('scipy.linalg'), import_module(name)",
        "isinstance(family, Family | str)",
        "family is None",
        "fit.family == other.family",
        "family.effective_n(y) > 3",
        "print(f'the {family.name} family')",
    ],
)
def test_what_keeps_the_rules_passes(planted, code):
    toy = planted(code)
    assert imports_of_later_layers(toy, TOY_LAYERS) == []
    assert import_circle(toy) == []
    assert family_questions(toy) == []
