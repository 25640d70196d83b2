"""The tables of effects, importance, scores, influence and sensitivity, as text."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from bayesift.views.tables import MOST_ROWS, TextTable
from bayesift.views.wording import number, percent

_TITLES = {
    "effects": "Average effects, for one more of a number or against a factor's first level",
    "ratios": "Ratios of the average outcome, for one more of a number or against the first level",
    "importance": "Shares of the explained variation",
    "cross_validation": "Scores on held-out folds",
    "test": "Scores on the test file",
    "influence": "What moves an inclusion probability most",
    "effect_influence": "What moves the treatment's effect most",
    "sensitivity": "Inclusion under other priors",
}
_OF_PROBABILITIES = "importance", "influence", "sensitivity"
_SORTED = "importance", "sensitivity"  # Their last rows can be spared.


def answer_table(key: str, table: pd.DataFrame) -> TextTable:
    shown, footnotes = table, []
    if key in _SORTED and len(table) > MOST_ROWS:
        shown, footnotes = table[:MOST_ROWS], [f"Not shown: {len(table) - MOST_ROWS:,} more."]
    show: Callable[[float], str] = percent if key in _OF_PROBABILITIES else _score
    if "sd" in table:
        rows = [
            [_label(name), *(number(v, row["sd"]) for v in row)] for name, row in shown.iterrows()
        ]
    else:
        rows = [[str(name), *(_cell(v, show) for v in row)] for name, *row in shown.itertuples()]
    align = "".join("r" if kind.kind == "f" else "l" for kind in table.dtypes)
    header = [", ".join(map(str, filter(None, table.index.names))), *map(str, table.columns)]
    return TextTable(_TITLES[key], header, rows, f"l{align}", footnotes)


def _label(name: object) -> str:
    return ", ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def _score(value: float) -> str:
    """Close scores differ only in their later digits."""
    return f"{value:.3f}" if 0.1 <= abs(value) < 100 else number(value)


def _cell(value: Any, show: Callable[[float], str]) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return show(value) if isinstance(value, float) else str(value)
