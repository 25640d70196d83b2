"""What the caller asked to fit: which columns play which part."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from bayesift.design.formula import Expression, Formula, parse, parse_variable
from bayesift.design.source import Source
from bayesift.design.weights import check_weight_type
from bayesift.errors import BayesiftError, choose
from bayesift.io.table import as_strings, find_column, matching_columns

Names = str | Iterable[str]
DEPENDENCE = ("cluster", "time")
COMPANIONS = ("weights", "offset", "trials", *DEPENDENCE)
SURVIVAL = ("entry", "exit", "stratum")


def as_names(names: Names | None) -> list[str]:
    return [] if names is None else list(as_strings(names))


@dataclass(frozen=True)
class ModelSpec:
    data: Any
    formula: str | None = None
    outcome: Any = None  # a column's name or an array, unless the formula has it
    drop: tuple[str, ...] = ()
    companions: Mapping[str, Any] = field(default_factory=dict)  # a column's name or an array each
    scope: Mapping[str, Any] = field(default_factory=dict)
    weight_type: str | None = None
    incomplete: str = "impute"
    parsed: Formula | None = None  # in place of `formula`, for a refit

    def __post_init__(self) -> None:
        check_weight_type(self.weight_type, "weights" in self.companions)
        choose(self.incomplete, dict.fromkeys(["impute", "drop"]), "value of incomplete")

    @classmethod
    def of(
        cls, first: Any, second: Any, drop: Names, scope: Mapping[str, Any], **companions: Any
    ) -> "ModelSpec":
        """Sort out the two ways to call: (formula, table) and (X or table, y or its name)."""
        given = {role: _named(value) for role, value in companions.items() if value is not None}
        spec = cls(first, None, _named(second), tuple(as_names(drop)), given, scope)
        if not isinstance(first, str) or os.path.isfile(os.path.expanduser(first)):
            return spec
        if "~" not in first.lstrip("~") and not hasattr(second, "columns"):
            return spec  # A path, about which the reader will complain.
        if second is None:
            raise BayesiftError("A formula needs a table as the second argument.")
        return replace(spec, data=second, formula=first, outcome=None)

    def on(self, source: Source) -> "ModelSpec":
        """For these rows, and the arrays that they have beside them."""
        companions = {**self.companions, **source.arrays}
        outcome = companions.pop("y", self.outcome if isinstance(self.outcome, str) else None)
        return replace(self, data=source, outcome=outcome, companions=companions)

    def formula_for(self, source: Source) -> Formula:
        if self.parsed is not None:
            return self.parsed
        columns = list(source.column_types)
        dropped = {find_column(name, source.column_types) for name in self.drop}
        spare = dropped.union(*(e.columns for e in self.companion_columns(source).values()))
        if self.formula is not None:
            return parse(self.formula, columns, spare).without(dropped)
        if self.outcome is None:
            raise BayesiftError("Give a formula and a table, or X and y, or a table and y's name.")
        outcome = None
        if isinstance(self.outcome, str):
            if "~" in self.outcome and self.outcome not in source.column_types:
                raise BayesiftError("Give the formula first, and then the table.")
            if "(" in self.outcome and not matching_columns(self.outcome, columns):
                return parse(f"{self.outcome} ~ .", columns, spare).without(dropped)
            outcome = find_column(self.outcome, columns)
        return Formula.of_columns(outcome, (name for name in columns if name not in spare))

    def companion_columns(self, source: Source) -> dict[str, Expression]:
        return {
            role: parse_variable(value, list(source.column_types))
            for role, value in self.companions.items()
            if isinstance(value, str)
        }


def _named(value: Any) -> Any:
    """pandas may call a column by an integer."""
    return str(value) if isinstance(value, Integral) else value
