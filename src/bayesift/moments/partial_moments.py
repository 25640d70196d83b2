"""What is kept of a set of rows, and how two such records merge."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.design.cross_products import QRCrossProducts
from bayesift.design.encoding import Encoding, Variable
from bayesift.design.formula import Expression, Formula
from bayesift.design.outcome import Outcome
from bayesift.design.profile import ColumnProfile
from bayesift.design.row_counts import RowCounts
from bayesift.design.terms import Centring, code_terms, factor_variable
from bayesift.errors import BayesiftError, NeedsRows, listing
from bayesift.moments.levels import factor_of, row_for_each_level, stacked
from bayesift.moments.recoding import recoded

EVERY_LEVEL = Centring(every_level=True)
ONLY_GAUSSIAN = (
    "Moments serve only the gaussian family. For a binary or count outcome, fit the table itself; "
    "for a linear model of an outcome that is 0 or 1, say family='gaussian'."
)
_MOST_VALUES = 20


def first_distinct(y: Floats) -> Floats:
    """Enough of an outcome's values for a family to be chosen by."""
    early = pd.unique(y[:1000])
    return (early if len(early) >= _MOST_VALUES else pd.unique(y))[:_MOST_VALUES]


@dataclass(frozen=True, eq=False)
class PartialMoments:
    formula: Formula
    outcome: Outcome
    encoding: Encoding  # with a column for every level, from which any coding can be had
    products: QRCrossProducts | None  # None if no row was usable
    counts: RowCounts
    profile: ColumnProfile  # its empty columns are left out
    outcome_values: Floats  # the first few distinct ones, or NaN if they are not known
    level_rows: dict[Expression, pd.DataFrame] = field(default_factory=dict)
    match_case: bool = False
    rounding: float = 0  # of published correlations
    notes: tuple[str, ...] = ()

    def variables(self, all_rows: bool) -> dict[Expression, Variable]:
        """As a table of these rows would describe them."""
        variables = {v.expression: v for term in self.encoding.terms for v in term.variables}
        for e, rows in self.level_rows.items():
            variables[e] = factor_variable(e, factor_of(e, rows), all_rows)
        return variables

    def __add__(self, other: "PartialMoments") -> "PartialMoments":
        self._check_same_model(other)
        profile = self.profile + other.profile
        first, second = self._within(profile), other._within(profile)
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        counts = first.counts + second.counts
        return replace(first._with_rows_of(second), counts=counts, profile=profile, notes=notes)

    def _check_same_model(self, other: "PartialMoments") -> None:
        mine, theirs = self.outcome, other.outcome
        if (mine.sources, mine.weight_type) != (theirs.sources, theirs.weight_type):
            raise BayesiftError("These Moments have different outcomes, weights or offsets.")
        if self.formula is not other.formula:
            odd = listing(sorted(_term_names(self.formula) ^ _term_names(other.formula)))
            if odd:
                raise BayesiftError(f"These Moments cannot merge: only one of them holds {odd}.")

    def _within(self, whole: ColumnProfile) -> "PartialMoments":
        """If a column that is empty here is filled elsewhere, then every row here lacks it."""
        lacking, rows = self.profile.empty - whole.empty, self.counts.total
        if not lacking:
            return self
        missing = self.counts.missing + Counter(dict.fromkeys(lacking, rows))
        return replace(self, products=None, counts=RowCounts(rows, rows, missing))

    def _with_rows_of(self, other: "PartialMoments") -> "PartialMoments":
        if self.products is None or other.products is None:
            return other if self.products is None else self
        if odd := {
            name
            for name, _ in self.encoding.column_types.items() ^ other.encoding.column_types.items()
        }:
            raise NeedsRows(
                f"{listing(sorted(odd))} is not of one type (numbers, text or dates) in all parts "
                "of the table. Convert it, or drop it."
            )
        both = replace(
            self,
            outcome_values=first_distinct(np.r_[self.outcome_values, other.outcome_values]),
            match_case=self.match_case or other.match_case,
            rounding=max(self.rounding, other.rounding),
        )
        if self.encoding.terms == other.encoding.terms:
            return replace(both, products=self.products + other.products)
        level_rows = {
            e: row_for_each_level(e, stacked(rows, other.level_rows[e], both.match_case))
            for e, rows in self.level_rows.items()
        }
        both = replace(both, level_rows=level_rows)
        terms = code_terms(self.formula, both.variables(all_rows=False), EVERY_LEVEL)
        encoding = replace(self.encoding, terms=terms)
        products = recoded(self.products, self.encoding, encoding)
        products += recoded(other.products, other.encoding, encoding)
        return replace(both, encoding=encoding, products=products)


def _term_names(formula: Formula) -> set[str]:
    names = {":".join(sorted(e.name for e in term)) for term in formula.terms}
    return names | {"Intercept"} if formula.intercept else names
