"""Files and foreign tables in, clean pandas tables out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    notes: tuple[str, ...] = ()
    faults: Mapping[str, str] = field(default_factory=dict)


def as_table(source: Any, factors: Any = ()) -> Table:
    return Table(source if isinstance(source, pd.DataFrame) else pd.read_csv(source))
