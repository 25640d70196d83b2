"""The rules on unusable rows and odd columns. Their facts merge, so they serve streams too."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesift.arrays import Bools, Floats
from bayesift.design.formula import Formula
from bayesift.design.source import Source
from bayesift.design.suspects import Suspect, suspect_notes
from bayesift.errors import notes_on


@dataclass(frozen=True)
class ColumnProfile:
    """What the columns hold, in all rows, usable or not."""

    rows: int
    empty: frozenset[str] = frozenset()
    dates: frozenset[str] = frozenset()
    filled: Counter[str] = field(default_factory=Counter)  # cells of each text column
    levels: dict[str, Any] = field(default_factory=dict)  # the distinct ones among those
    counters: dict[str, Any] = field(default_factory=dict)  # the ends of columns that rise by 1
    suspects: tuple[Suspect, ...] = ()  # from a sample of the rows

    @classmethod
    def of(cls, source: Source, names: list[str]) -> "ColumnProfile":
        source.check(set(names))
        frame, types = source.frame, source.column_types
        if source.sparse is not None or not names or not len(frame):
            return cls(len(frame))
        head = frame.iloc[:10].to_numpy()
        start_blank = {name for name, cell in zip(types, pd.isna(head[0]), strict=True) if cell}
        empty = frozenset(n for n in start_blank.intersection(names) if not frame[n].count())
        dates = frozenset(name for name in names if types[name] == "date")
        text = {name: frame[name].dropna() for name in names if types[name] == "factor"}
        filled = Counter({name: source.count(frame[name].notna().to_numpy()) for name in text})
        levels = {name: np.asarray(cells.unique(), object) for name, cells in text.items()}
        numbers = [name for name in names if types[name] == "number"]
        if source.frequencies is not None and (source.frequencies > 1).any():
            numbers = []  # A repeated row repeats its number.
        start = head[:, source.places(numbers)].astype(float)
        counters = {}
        for j in np.flatnonzero(_counts_up(start)):
            values = frame[numbers[j]].to_numpy(dtype=float)
            if _counts_up(values):
                counters[numbers[j]] = values[[0, -1]]
        return cls(len(frame), empty, dates, filled, levels, counters)

    def __add__(self, later: "ColumnProfile") -> "ColumnProfile":
        if not self.rows or not later.rows:
            return self if self.rows else later
        levels = self.levels | later.levels
        for name in self.levels.keys() & later.levels.keys():
            levels[name] = pd.unique(np.r_[self.levels[name], later.levels[name]])
        counters = {
            name: (first, later.counters[name][1])
            for name, (first, last) in self.counters.items()
            if name in later.counters and later.counters[name][0] - last == 1
        }
        empty, dates = self.empty & later.empty, self.dates | later.dates
        rows, filled = self.rows + later.rows, self.filled + later.filled
        suspects = tuple(dict.fromkeys(self.suspects + later.suspects))
        return ColumnProfile(rows, empty, dates, filled, levels, counters, suspects)

    def without_identifiers(
        self, formula: Formula, keep: Collection[str], numbers: Collection[str] = ()
    ) -> tuple[Formula, list[str]]:
        """Of text, and the `numbers` that are known to be."""
        filled, levels = self.filled, self.levels
        text = {n for n in levels if filled[n] >= 20 and len(levels[n]) > 0.9 * filled[n]}
        found = [
            name
            for name in formula.columns
            if name in text or name in numbers
            if name not in formula.named and name not in keep
        ]
        note = "Left out as an identifier, since nearly every value differs: {}."
        return formula.without(found), notes_on(note, found)

    def notes(self, names: list[str], outcome: Collection[str]) -> list[str]:
        """On the columns of the terms, and those of the outcome."""
        dates = [name for name in names if name in self.dates and name not in self.empty]
        counters = [name for name in names if name in self.counters and self.rows >= 10]
        used = {*names, *outcome}.difference(counters) if self.suspects else set()
        suspects = [suspect for suspect in self.suspects if suspect.column in used]
        return [
            *notes_on("Left out as empty: {}.", sorted(self.empty.intersection(names))),
            *notes_on("Dates count as days since 1970-01-01: {}.", dates),
            *notes_on("Kept, but looks like a row counter (drop it if it is one): {}.", counters),
            *suspect_notes(suspects),
        ]


def _counts_up(values: Floats) -> Bools:
    """In steps of 1, down each column."""
    with np.errstate(invalid="ignore"):  # Infinite cells are refused later.
        return np.asarray((np.diff(values, axis=0) == 1).all(axis=0))
