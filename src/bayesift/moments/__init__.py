"""A table boiled down to what a Gaussian fit needs, in one pass and constant memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

from bayesift.design.build import Omissions
from bayesift.design.cross_products import QRCrossProducts
from bayesift.design.encoding import Encoding, Part
from bayesift.design.formula import Expression, Formula, parse
from bayesift.design.outcome import Outcome
from bayesift.design.spec import ModelSpec, Names, as_names
from bayesift.design.terms import Centring, code_terms
from bayesift.errors import BayesiftError, NeedsRows, count, listing
from bayesift.families import Family, Gaussian, as_family
from bayesift.io import Reading, find_column
from bayesift.moments.correlations import check_precision, read_correlations
from bayesift.moments.levels import check_reference
from bayesift.moments.recipe import Order
from bayesift.moments.recoding import recoded, with_centres
from bayesift.moments.streaming import tally_table
from bayesift.moments.tally import EVERY_LEVEL, ONLY_GAUSSIAN, PartialMoments
from bayesift.signatures import as_call

__all__ = ["Moments", "NeedsRows"]


@dataclass(frozen=True, eq=False)
class Moments:
    """Centred cross-products of a table, which `select`, `regress` and `screen` take in its place.

    Those of two sets of rows merge with `+`, even if their factors have different levels.
    """

    _tally: PartialMoments
    standardised: bool = False
    origin: str = "moments"  # the Python that makes them, for the printed call

    @classmethod
    def from_table(
        cls,
        table: Any,
        target: str | None = None,
        *,
        formula: str | None = None,
        weights: str | None = None,
        offset: str | None = None,
        drop: Names = (),
        keep: Names = (),
        family: Family | str | None = "gaussian",
        reading: Reading | None = None,
    ) -> "Moments":
        """Make one pass over the rows.

        Parameters
        ----------
        table
            A table, a file's path, a folder of Parquet files, a Dask DataFrame, or a list or an
            iterator of tables or paths.
        target, formula
            The outcome's name, or else a formula whose functions need no look at all rows.
        weights, offset
            The name of a column.
        drop
            Columns to ignore. A row that lacks any other column is left out of every fit.
        keep
            Text columns to keep even if they look like identifiers.
        family
            Only "gaussian" can be served. With None, as in `select`, a 0/1 outcome is binomial,
            and is refused as soon as it is seen.
        reading
            How to read a file.
        """
        if (target is None) == (formula is None):
            raise BayesiftError("Moments.from_table needs either a target or a formula.")
        if not all(isinstance(name, str | None) for name in (target, formula, weights, offset)):
            raise BayesiftError("Moments.from_table takes the names of columns, not arrays.")
        if (named := as_family(family)) and named.needs_rows:
            raise NeedsRows(ONLY_GAUSSIAN)
        roles = {"weights": weights, "offset": offset}
        companions = {role: name for role, name in roles.items() if name is not None}
        request = ModelSpec(None, formula, target, tuple(as_names(drop)), companions)
        match_case = reading is not None and reading.match_case
        order = Order(request, tuple(as_names(keep)), match_case, refuse_binary=family is None)
        given: dict[str, Any] = {"target": target, "formula": formula, **companions}
        given |= {"drop": request.drop, "keep": order.keep}
        given |= {"reading": None if reading == Reading() else reading}
        source = "path" if given["reading"] and isinstance(table, str | PathLike) else "table"
        origin = as_call("bs.Moments.from_table", source, **{k: v for k, v in given.items() if v})
        return cls(tally_table(table, order, reading), origin=origin)

    @classmethod
    def from_correlation(
        cls,
        correlation: Any,
        n: int,
        target: str,
        *,
        means: Mapping[str, float] | Sequence[float] | None = None,
        sds: Mapping[str, float] | Sequence[float] | None = None,
        names: Sequence[str] | None = None,
    ) -> "Moments":
        """From a published correlation matrix of n rows, which includes the outcome.

        One triangle may be missing. An array needs `names`. Without `means` and `sds`,
        coefficients are standardised and nothing can be predicted.
        """
        names, root, rounding = read_correlations(correlation, n, target, means, sds, names)
        formula = Formula.of_columns(names[-1], names)
        outcome = Outcome(names[-1], None, {"y": (Expression.column(names[-1]),)})
        parts = {e: Part(e, plain=True) for (e,) in formula.terms}
        encoding = Encoding(code_terms(formula.terms, parts, True, EVERY_LEVEL), True, {})
        notes = ("The coefficients are standardised: no means and sds were given.",) * (sds is None)
        tally = PartialMoments(
            formula, outcome, Omissions(n), encoding, root, rounding=rounding, notes=notes
        )
        return cls(tally, standardised=sds is None)

    @property
    def n_rows(self) -> int:
        """The rows that were usable."""
        return 0 if self._tally.root is None else self._tally.root.n

    def __repr__(self) -> str:
        return f"<Moments of {count(self.n_rows, 'row')}: {self._content}>"

    @property
    def _content(self) -> str:
        terms = (":".join(e.name for e in product) for product in self._tally.formula.terms)
        return f"{self._tally.outcome.name!r} on {listing(terms) or 'no terms'}"

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        if self.standardised or other.standardised:
            raise BayesiftError("Moments from correlations merge only if they have means and sds.")
        origin = self.origin if self.origin == other.origin else Moments.origin
        return Moments(self._tally + other._tally, origin=origin)

    def __radd__(self, other: int) -> "Moments":
        return self if other == 0 else NotImplemented  # So that sum() works.

    def coded(
        self, request: ModelSpec, family: Family | None, centring: Centring
    ) -> tuple[Encoding, Outcome, QRCrossProducts, Family, list[str]]:
        """Recode for a fit, which may use only some of the terms."""
        tally = self._tally
        omitted, parts = tally.omissions.notes(), tally.parts
        if tally.root is None:
            raise BayesiftError("No row has both a positive weight and all its values.")
        if family.needs_rows if family else tally.binary:
            raise NeedsRows(ONLY_GAUSSIAN)
        formula, notes = _without_blanks(self._formula_for(request), tally, parts)
        for expression, specimen in tally.specimens.items():
            check_reference(expression, specimen)
        parts = with_centres(parts, tally.encoding, tally.root)
        terms = code_terms(formula.terms, parts, formula.intercept, centring)
        encoding = replace(tally.encoding, terms=terms, intercept=formula.intercept)
        root = recoded(tally.root, tally.encoding, encoding)
        notes = [*tally.notes, *notes, *omitted, *check_precision(root, tally.rounding)]
        return encoding, tally.outcome, root, family or Gaussian(), notes

    def _formula_for(self, request: ModelSpec) -> Formula:
        held, outcome = self._tally.formula, self._tally.outcome
        target = outcome.name if request.outcome is None else request.outcome
        if request.companions or not isinstance(target, str) or target != outcome.name:
            raise BayesiftError("Give the outcome, weights and offset when the Moments are made.")
        formula = held
        if request.formula is not None:
            spare = {*outcome.columns("offset")} - {*held.columns}
            columns = dict.fromkeys([*outcome.columns("y"), *held.columns, *spare])
            formula = parse(request.formula, list(columns), spare)
            if (
                (formula.outcome, formula.trials) != (held.outcome, None)
                or formula.offsets not in ((), held.offsets)
                or not {*map(frozenset, formula.terms)} <= {*map(frozenset, held.terms)}
            ):
                raise NeedsRows(f"These Moments hold only {self._content}.")
        dropped = {find_column(name, held.columns) for name in request.drop}
        terms = [p for p in formula.terms if not any(dropped & {*e.columns} for e in p)]
        return replace(formula, terms=terms, named=formula.named | held.named)


def _without_blanks(
    formula: Formula, tally: PartialMoments, parts: Mapping[Expression, Part]
) -> tuple[Formula, list[str]]:
    """Note the empty columns, and drop identifiers that the first rows were too few to show."""
    rows = 0 if tally.root is None else tally.root.n
    swept = {Expression.column(name) for name in formula.columns if name not in formula.named}
    identifiers = [
        e for e in parts if e in swept and rows >= 20 and len(parts[e].levels or ()) > 0.9 * rows
    ]
    remarks = {
        "Left out as an identifier, since nearly every value differs: {}.": [
            e.name for e in identifiers
        ],
        "Left out as empty: {}.": sorted(tally.empty & {*formula.columns}),
    }
    terms = [product for product in formula.terms if {*product}.isdisjoint(identifiers)]
    notes = [text.format(listing(names)) for text, names in remarks.items() if names]
    return replace(formula, terms=terms), notes
