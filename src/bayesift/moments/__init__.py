"""A table boiled down to what a Gaussian fit needs, in one pass and constant memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from bayesift.design.cross_products import QRCrossProducts
from bayesift.design.encoding import Encoding, Variable
from bayesift.design.formula import Expression, Formula, parse
from bayesift.design.outcome import Outcome
from bayesift.design.profile import ColumnProfile
from bayesift.design.row_counts import RowCounts
from bayesift.design.rows import RowStream
from bayesift.design.spec import DEPENDENCE, ModelSpec, Names, as_names
from bayesift.design.terms import Centring, Roles, code_terms, coding_by_level
from bayesift.errors import BayesiftError, NeedsRows, count, listing, warn
from bayesift.families import Family, as_family, implied_family
from bayesift.io import Reading, find_column
from bayesift.moments.correlations import check_precision, read_correlations
from bayesift.moments.levels import factor_of
from bayesift.moments.partial_moments import ONLY_GAUSSIAN, PartialMoments
from bayesift.moments.recoding import recoded, with_centres
from bayesift.moments.second_pass import Rereadable, SecondPass
from bayesift.moments.spec import GROUPINGS_NEED_ROWS, StreamingSpec
from bayesift.moments.streaming import accumulate, can_be_read_again
from bayesift.signatures import as_call

__all__ = ["Coded", "Moments", "NeedsRows"]

_FEW_LOST = 0.02  # of the rows
_LOST = (
    "Moments cannot impute, and the rows that are left may not be typical. Fit the table itself, "
    "or say incomplete='drop'."
)


class Coded(NamedTuple):
    encoding: Encoding
    outcome: Outcome
    products: QRCrossProducts
    family: Family
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Moments:
    """Centred cross-products of a table, which `select`, `regress` and `screen` take in its place.

    Those of two sets of rows merge with `+`, even if their factors have different levels.
    """

    _held: PartialMoments
    standardised: bool = False
    origin: str = "moments"  # the Python that makes them, for the printed call
    _sources: tuple[Rereadable, ...] | None = None  # if all the rows can be read again

    @classmethod
    def from_table(
        cls,
        table: Any,
        target: str | None = None,
        *,
        formula: str | None = None,
        weights: str | None = None,
        weight_type: str | None = None,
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
        weight_type
            "precision", the default, or "frequency". Sampling weights need the rows.
        drop
            Columns to ignore. A row that lacks any other column is left out of every fit.
        keep
            Text columns to keep even if they look like identifiers.
        family
            Only "gaussian" can be served. With None, as in `select`, a 0/1 outcome is binomial,
            and so is refused.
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
        dropped = tuple(as_names(drop))
        model = ModelSpec(None, formula, target, dropped, companions, {}, weight_type, "drop")
        if weight_type == "sampling":
            raise NeedsRows("Moments cannot serve weight_type='sampling'. Fit the table itself.")
        match_case = reading is not None and reading.match_case
        keep = tuple(as_names(keep))
        given: dict[str, Any] = {"target": target, "formula": formula, **companions}
        given |= {"weight_type": weight_type, "drop": model.drop, "keep": keep}
        given |= {"reading": None if reading == Reading() else reading}
        source = "path" if isinstance(table, str | PathLike) else "table"
        origin = as_call("bs.Moments.from_table", source, **{k: v for k, v in given.items() if v})
        decide = partial(StreamingSpec.of, model, keep, match_case)
        held, spec = accumulate(table, decide, reading)
        sources = (Rereadable(table, spec, reading),) if can_be_read_again(table) else None
        moments = cls(held, False, origin, sources)
        if moments.n_rows:
            moments._served(named)
        return moments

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
        n_reference: int | None = None,
        keep: Names = (),
    ) -> "Moments":
        """From a published correlation matrix of n rows, which includes the outcome.

        One triangle may be missing. An array needs `names`. Without `means` and `sds`,
        coefficients are standardised and nothing can be predicted.

        `n_reference` is the size of another sample that gave the correlations among the
        predictors. Those that contradict the rest, as by a flipped sign, are then left out with a
        warning, unless they are named in `keep`.
        """
        names, products, rounding, notes = read_correlations(
            correlation, n, target, means, sds, names, n_reference, as_names(keep)
        )
        formula = Formula.of_columns(names[-1], names)
        outcome = Outcome(names[-1], None, {"y": (Expression.column(names[-1]),)})
        variables = {e: Variable(e, plain=True) for (e,) in formula.terms}
        encoding = Encoding(code_terms(formula, variables, Centring()), True, {})
        unseen = RowCounts(n), ColumnProfile(n), np.array([np.nan])
        held = PartialMoments(
            formula, outcome, encoding, products, *unseen, rounding=rounding, notes=notes
        )
        return cls(held, standardised=sds is None)

    @property
    def n_rows(self) -> int:
        """The rows that were usable."""
        return self._held.products.n if self._held.products else 0

    @property
    def n_incomplete(self) -> int:
        """The rows that were left out for lack of a predictor, but not of the outcome."""
        counts = self._held.counts
        lack_outcome = sum(counts.missing[name] for name in set(self._held.outcome.columns()))
        return max(counts.incomplete - lack_outcome, 0)

    def __repr__(self) -> str:
        return f"<Moments of {count(self.n_rows, 'row')}: {self._content}>"

    @property
    def _content(self) -> str:
        terms = (":".join(e.name for e in product) for product in self._held.formula.terms)
        return f"{self._held.outcome.name!r} on {listing(terms) or 'no terms'}"

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        if self.standardised or other.standardised:
            raise BayesiftError("Moments from correlations merge only if they have means and sds.")
        origin = self.origin if self.origin == other.origin else Moments.origin
        sources = self._sources + other._sources if self._sources and other._sources else None
        return Moments(self._held + other._held, False, origin, sources)

    def __radd__(self, other: int) -> "Moments":
        return self if other == 0 else NotImplemented  # So that sum() works.

    def coded(
        self, spec: ModelSpec, family: Family | None, centring: Centring, roles: Roles
    ) -> Coded:
        """Recode for a fit, which may use only some of the terms."""
        held = self._held
        left_out = held.counts.notes()
        assert held.products is not None
        family, choice = self._served(family)
        # Moments that were added up may each have had too few rows to show an identifier.
        formula, notes = held.profile.without_identifiers(
            self._formula_for(spec), held.formula.named
        )
        variables = with_centres(held.variables(all_rows=True), held.encoding, held.products)
        for e, rows in held.level_rows.items():
            if coding := coding_by_level(e, factor_of(e, rows), formula, centring, roles):
                variables[e] = variables[e]._replace(coding=coding)
        terms = code_terms(formula, variables, centring)
        encoding = replace(held.encoding, terms=terms, intercept=formula.intercept)
        products = recoded(held.products, held.encoding, encoding)
        odd = held.profile.notes(formula.columns, held.outcome.columns("y"))
        notes = [*held.notes, *notes, *odd, *left_out, *choice]
        if spec.incomplete == "impute" and self.n_incomplete > _FEW_LOST * held.counts.total:
            notes.append(_LOST)
            warn(f"{left_out[0]} {_LOST}")
        if self.standardised:
            notes.append("The coefficients are standardised: no means and sds were given.")
        notes += check_precision(products, held.rounding)
        return Coded(encoding, held.outcome, products, family, notes)

    def stream(self, encoding: Encoding) -> RowStream | None:
        """The rows once more, coded for a fit, if their source allows that."""
        return SecondPass(self._sources, self._held, encoding) if self._sources else None

    def _served(self, family: Family | None) -> tuple[Family, list[str]]:
        """This family, or else the one that the outcome implies, unless it needs the rows."""
        notes: list[str] = []
        if family is None:
            family, notes = implied_family(self._held.outcome, self._held.outcome_values)
        if family.needs_rows:
            raise NeedsRows(ONLY_GAUSSIAN)
        return family, notes

    def _formula_for(self, spec: ModelSpec) -> Formula:
        held, outcome = self._held.formula, self._held.outcome
        target = outcome.name if spec.outcome is None else spec.outcome
        for role in spec.companions.keys() & DEPENDENCE:
            raise NeedsRows(f"Moments cannot serve {role}=. Fit the table itself.")
        if spec.companions or not isinstance(target, str) or target != outcome.name:
            raise BayesiftError("Give the outcome, weights and offset when the Moments are made.")
        formula = held
        if spec.formula is not None:
            spare = set(outcome.columns("offset")) - set(held.columns)
            columns = dict.fromkeys([*outcome.columns("y"), *held.columns, *spare])
            formula = parse(spec.formula, list(columns), spare)
            if formula.groupings:
                raise NeedsRows(GROUPINGS_NEED_ROWS)
            if (
                (formula.outcome, formula.roles) != (held.outcome, {})
                or formula.offsets not in ((), held.offsets)
                or not set(map(frozenset, formula.terms)) <= set(map(frozenset, held.terms))
            ):
                raise NeedsRows(f"These Moments hold only {self._content}.")
        return formula.without(find_column(name, held.columns) for name in spec.drop)
