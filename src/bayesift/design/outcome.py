"""The outcome and its companions (weights, offset and so on), for fitted rows and for new ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesift.arrays import Floats, Ints
from bayesift.design.encoding import NO_SCOPE, Evaluator, level_codes
from bayesift.design.formula import Expression, Factor
from bayesift.design.source import Source, refuse, values_of
from bayesift.design.spec import SURVIVAL
from bayesift.errors import BayesiftError

LOG_BASES = {"log": np.e, "log2": 2.0, "log10": 10.0}


@dataclass(frozen=True)
class Outcome:
    name: str
    levels: tuple[str, ...] | None = None  # of an outcome of classes; of two, the event is the last
    sources: dict[str, tuple[Expression, ...]] = field(default_factory=dict)
    """By role ("y", "weights" and so on): what is summed to compute it from a table."""
    arrays: tuple[str, ...] = ()
    """The roles that were given as arrays, and so cannot be computed from a table."""
    weight_type: str = "precision"  # also where there are no weights
    ordered: bool = False  # the levels were declared to have an order
    strata: tuple[str, ...] = ()

    def has(self, role: str) -> bool:
        return role in self.sources or role in self.arrays

    def columns(self, *roles: str) -> list[str]:
        """Those that these roles, or all, are computed from."""
        expressions = (e for role in roles or self.sources for e in self.sources.get(role, ()))
        return [name for expression in expressions for name in expression.columns]

    def label(self, role: str) -> str:
        """For messages."""
        if role in SURVIVAL and role in self.sources:
            return self.sources[role][0].name
        return self.name if role == "y" else role

    @property
    def has_classes(self) -> bool:
        """Three labels or more."""
        return len(self.levels or ()) > 2 and not self.has("exit")

    @property
    def log_base(self) -> float | None:
        """If the outcome is written as the logarithm of something, its base."""
        trees = [e.tree for e in self.sources.get("y", ()) if e.tree and e.tree.kind == "call"]
        if len(trees) != 1 or len(trees[0].children) != 1 or self.has("exit"):
            return None
        return LOG_BASES.get(trees[0].value.removeprefix("np."))

    @property
    def is_rescaled(self) -> bool:
        """Is it written with a function that bends or shifts its scale?"""
        calls = {name.removeprefix("np.") for e in self.sources.get("y", ()) for name in e.calls}
        return bool(calls & {*LOG_BASES, "log1p", "sqrt", "asinh", "arcsinh", "scale", "center"})

    def summands(
        self, role: str, source: Source, evaluator: Evaluator, scope: Mapping[str, Any] = NO_SCOPE
    ) -> list[Floats | Factor]:
        given = [values_of(source.arrays[role])] if role in self.arrays else []
        return [*given, *(evaluator(e, source, scope) for e in self.sources.get(role, ()))]

    def values(
        self, role: str, source: Source, evaluator: Evaluator, scope: Mapping[str, Any] = NO_SCOPE
    ) -> Any:
        """What `Rows` holds for this role."""
        if role == "stratum":
            [labels] = self.summands(role, source, evaluator, scope)
            return level_codes(self.label(role), self.strata, labels)
        if role != "cluster":
            return self.numbers(role, source, evaluator, scope)
        # Labels are taken as they stand, since long identifiers would merge as floats.
        if role in self.arrays:
            return pd.factorize(source.arrays[role], sort=True)[0]
        [expression] = self.sources[role]
        if expression.tree is None and source.sparse is None:
            return pd.factorize(source.frame[expression.name], sort=True)[0]
        return _cluster_codes(evaluator(expression, source, scope))

    def numbers(
        self, role: str, source: Source, evaluator: Evaluator, scope: Mapping[str, Any] = NO_SCOPE
    ) -> Floats:
        """The sum: one checked number for each row."""
        total = np.zeros(len(source.frame))
        name = self.label(role)
        for values in self.summands(role, source, evaluator, scope):
            if role == "y" and self.levels is not None:
                values = level_codes(name, self.levels, values).astype(float)
            if isinstance(values, Factor) or values.size != len(total):
                dates = " or dates" if role == "time" else ""
                raise BayesiftError(f"{name!r} must be one column of numbers{dates}.")
            total += values.ravel()
        refuse(~np.isfinite(total), name, total, source.frame.index)
        if role in ("weights", "trials"):
            refuse(total < 0, name, total, source.frame.index, "0 or more")
        if role == "trials":
            refuse(total % 1 != 0, name, total, source.frame.index, "a whole number")
        return total


def _cluster_codes(labels: Floats | Factor) -> Ints:
    values = labels.values.codes if isinstance(labels, Factor) else labels
    if values.size != len(values):
        raise BayesiftError("'cluster' must be one column.")
    return np.unique(values.ravel(), return_inverse=True)[1]
