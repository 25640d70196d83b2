"""Which rows were left out or imputed, and why. The counts merge, so they serve streams too."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from bayesift.arrays import Bools
from bayesift.design.source import Source
from bayesift.errors import BayesiftError, count


@dataclass(frozen=True)
class RowCounts:
    total: int
    incomplete: int = 0  # and left out for that
    missing: Counter[str] = field(default_factory=Counter)  # cells of each column
    weightless: int = 0
    imputed: int = 0  # rows that were kept with their gaps, which those of a stream never are
    gaps: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(
            self.total + other.total,
            self.incomplete + other.incomplete,
            self.missing + other.missing,
            self.weightless + other.weightless,
        )

    def with_gaps(self, gaps: Mapping[str, Bools], source: Source) -> "RowCounts":
        if not gaps:
            return self
        cells = Counter({name: source.count(rows) for name, rows in gaps.items()})
        return replace(self, imputed=source.count(reduce(np.logical_or, gaps.values())), gaps=cells)

    def notes(self, imputes: bool = False) -> list[str]:
        """Say what became of the rows, or refuse if too few are left."""
        if self.total == 0:
            raise BayesiftError("The table has no rows.")
        where = _where(self.missing)
        if self.incomplete == self.total and imputes:
            raise BayesiftError(f"Every row has {where}, which cannot be imputed.")
        if self.incomplete > self.total / 2 and not imputes:
            raise BayesiftError(
                f"{self.incomplete:,} of {self.total:,} rows, more than half, have {where}. Drop "
                "those columns, or fit the table itself with incomplete='impute'."
            )
        if self.incomplete + self.weightless == self.total:
            raise BayesiftError("No row has a positive weight and a positive number of trials.")
        notes = []
        if self.incomplete:
            notes.append(f"Left out {self.incomplete:,} of {self.total:,} rows for {where}.")
        if self.weightless:
            notes.append(f"Left out {count(self.weightless, 'row')} with no weight or no trials.")
        if self.imputed:
            notes.append(f"Imputed {_where(self.gaps)}, in {count(self.imputed, 'row')}.")
        return notes


def _where(cells: Counter[str]) -> str:
    ranked = sorted(cells, key=lambda name: (-cells[name], name))
    worst = ", ".join(f"{name!r} ({cells[name]:,})" for name in ranked[:8])
    return f"missing values in {worst}{', ...' if len(ranked) > 8 else ''}"
