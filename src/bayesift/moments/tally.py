"""What is kept of a set of rows, and how two such records merge."""

from collections import Counter
from dataclasses import dataclass, field, replace

import pandas as pd

from bayesift.design.build import Omissions
from bayesift.design.cross_products import QRCrossProducts
from bayesift.design.encoding import Encoding, Part
from bayesift.design.formula import Expression, Formula
from bayesift.design.outcome import Outcome
from bayesift.design.terms import Centring, code_terms
from bayesift.errors import BayesiftError, NeedsRows, listing
from bayesift.moments.levels import joined, part_of
from bayesift.moments.recoding import recoded

EVERY_LEVEL = Centring(every_level=True)
MOST_COLUMNS = 5_000
ONLY_GAUSSIAN = (
    "Moments serve only the gaussian family. For a binary or count outcome, fit the table itself; "
    "for a linear model of a 0/1 outcome, say family='gaussian'."
)


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise NeedsRows(
            f"Moments hold at most {MOST_COLUMNS:,} columns, each level of a factor counted, and "
            f"these have {columns:,}. Drop some, or fit the table itself."
        )


@dataclass(frozen=True, eq=False)
class PartialMoments:
    formula: Formula
    outcome: Outcome
    omissions: Omissions
    encoding: Encoding  # with a column for every level, from which any coding can be had
    root: QRCrossProducts | None  # None if no row was usable
    empty: frozenset[str] = frozenset()  # columns without any value so far, which are left out
    specimens: dict[Expression, pd.DataFrame] = field(default_factory=dict)
    match_case: bool = False
    binary: bool = False  # the outcome has been 0 or 1 in every usable row
    rounding: float = 0  # of published correlations
    notes: tuple[str, ...] = ()

    @property
    def parts(self) -> dict[Expression, Part]:
        """Each variable, as a look at all the rows would have described it."""
        own = {part.expression: part for term in self.encoding.terms for part in term.parts}
        return own | {e: part_of(e, specimen) for e, specimen in self.specimens.items()}

    def __add__(self, other: "PartialMoments") -> "PartialMoments":
        self._check_alike(other)
        empty = self.empty & other.empty
        first, second = self._needing_all_but(empty), other._needing_all_but(empty)
        if first.root is None or second.root is None:
            both = second if first.root is None else first
        else:
            both = first._with_rows_of(second)
        notes = tuple(dict.fromkeys([*self.notes, *other.notes]))
        return replace(both, omissions=first.omissions + second.omissions, notes=notes)

    def _check_alike(self, other: "PartialMoments") -> None:
        if self.outcome.sources != other.outcome.sources:
            raise BayesiftError("These Moments have different outcomes, weights or offsets.")
        if self.formula is not other.formula:
            mine, theirs = (
                {":".join(sorted(e.name for e in product)) for product in own.terms}
                | ({"Intercept"} if own.intercept else set())
                for own in (self.formula, other.formula)
            )
            if mine != theirs:
                odd = listing(sorted(mine ^ theirs))
                raise BayesiftError(f"These Moments cannot merge: only one of them holds {odd}.")

    def _needing_all_but(self, empty: frozenset[str]) -> "PartialMoments":
        """If a column that is empty here is filled elsewhere, then every row here lacks it."""
        if empty == self.empty:
            return self
        rows = self.omissions.rows
        gaps = self.omissions.gaps + Counter(dict.fromkeys(sorted(self.empty - empty), rows))
        return replace(self, empty=empty, root=None, omissions=Omissions(rows, rows, gaps))

    def _with_rows_of(self, other: "PartialMoments") -> "PartialMoments":
        assert self.root is not None
        assert other.root is not None
        if odd := {name for name, _ in self.encoding.kinds.items() ^ other.encoding.kinds.items()}:
            raise NeedsRows(
                f"{listing(sorted(odd))} is not of one type (numbers, text or dates) in all parts "
                "of the table. Convert it, or drop it."
            )
        both = replace(
            self,
            match_case=self.match_case or other.match_case,
            binary=self.binary and other.binary,
            rounding=max(self.rounding, other.rounding),
        )
        if self.encoding.terms == other.encoding.terms:
            return replace(both, root=self.root + other.root)
        specimens = {
            e: joined(e, own, other.specimens[e], both.match_case)
            for e, own in self.specimens.items()
        }
        both = replace(both, specimens=specimens)
        terms = code_terms(self.formula.terms, both.parts, self.formula.intercept, EVERY_LEVEL)
        united = replace(self.encoding, terms=terms)
        check_width(len(united.labels))
        root = recoded(self.root, self.encoding, united) + recoded(
            other.root, other.encoding, united
        )
        return replace(both, encoding=united, root=root)
