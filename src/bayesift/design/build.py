"""Turn a request into rows of numbers, and say what was done on the way."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesift.arrays import Bools, Floats
from bayesift.design.encoding import Encoding, Evaluator, Part
from bayesift.design.formula import Expression, Factor, Formula, label
from bayesift.design.outcome import Outcome
from bayesift.design.rows import Rows
from bayesift.design.source import Source
from bayesift.design.spec import COMPANIONS, ModelSpec
from bayesift.design.terms import Centring, code_terms
from bayesift.errors import BayesiftError, count, listing
from bayesift.io.rules import sort_levels

MOST_LEVELS = 2_000


@dataclass(frozen=True)
class Omissions:
    """Which rows were not used, and why."""

    rows: int = 0  # in the table
    incomplete: int = 0
    gaps: Counter[str] = field(default_factory=Counter)
    weightless: int = 0

    def __add__(self, other: "Omissions") -> "Omissions":
        return Omissions(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def notes(self) -> list[str]:
        if self.rows == 0:
            raise BayesiftError("The table has no rows.")
        worst = [f"{name!r} ({number:,})" for name, number in self.gaps.most_common(8)]
        where = f"missing values in {', '.join(worst)}{', ...' if len(self.gaps) > 8 else ''}"
        if self.incomplete > self.rows / 2:
            raise BayesiftError(
                f"{self.incomplete:,} of {self.rows:,} rows, more than half, have {where}. Drop "
                "those columns, fill the cells, or remove the rows yourself."
            )
        notes = []
        if self.incomplete:
            notes.append(f"Left out {self.incomplete:,} of {self.rows:,} rows for {where}.")
        if self.weightless:
            notes.append(f"Left out {count(self.weightless, 'row')} with no weight or no trials.")
        return notes


@dataclass(frozen=True)
class Design:
    encoding: Encoding
    outcome: Outcome
    rows: Rows
    omissions: Omissions
    notes: tuple[str, ...]


def build(request: ModelSpec, centring: Centring, named: Collection[str] = ()) -> Design:
    """`named` columns are kept even if they look like identifiers."""
    source = Source.of(request.data)
    formula, empty, notes = survey(request.formula_for(source), source, named)
    design = encode(request, formula, source, centring, empty)
    notes += design.omissions.notes()
    if not len(design.rows.y):
        raise BayesiftError("No row has a positive weight and a positive number of trials.")
    return replace(design, notes=(*source.table.notes, *notes))


def survey(
    formula: Formula, source: Source, named: Collection[str] = ()
) -> tuple[Formula, set[str], list[str]]:
    """Take identifiers out of the formula, and find the empty columns."""
    used = formula.columns
    source.check(set(used))
    frame, kinds, rows = source.frame, source.kinds, len(source.frame)
    factors = [n for n in used if kinds[n] == "factor"]
    identifiers = [
        name
        for name in factors
        if name not in formula.named
        and name not in named
        and (filled := frame[name].count()) >= 20
        and frame[name].nunique() > 0.9 * filled
    ]
    start_blank = set(frame.columns[np.flatnonzero(frame.iloc[:1].isna())])
    empty = {name for name in start_blank.intersection(used) if not frame[name].count()}
    dates = [name for name in used if kinds[name] == "date" and name not in empty]
    numbers = [name for name in used if kinds[name] == "number"]
    counters = _counters(source, numbers) if rows >= 10 and source.sparse is None else []
    remarks = {
        "Left out as an identifier, since nearly every value differs: {}.": identifiers,
        "Left out as empty: {}.": sorted(empty),
        "Dates count as days since 1970-01-01: {}.": dates,
        "Kept, but looks like a row counter (drop it if it is one): {}.": counters,
    }
    if identifiers:
        gone = {Expression.column(name) for name in identifiers}
        formula = replace(formula, terms=[p for p in formula.terms if gone.isdisjoint(p)])
    return formula, empty, [text.format(listing(names)) for text, names in remarks.items() if names]


def _counters(source: Source, names: list[str]) -> list[str]:
    if not names:
        return []
    start = source.frame.iloc[:10][names].to_numpy(dtype=float)
    likely = np.flatnonzero((np.diff(start, axis=0) == 1).all(axis=0))
    return [names[i] for i in likely if (np.diff(np.asarray(source.column(names[i]))) == 1).all()]


def encode(
    request: ModelSpec, formula: Formula, source: Source, centring: Centring, empty: Collection[str]
) -> Design:
    """Code the complete rows that carry weight."""
    arrays = {"y": request.outcome} if formula.outcome is None else {}
    arrays |= {role: v for role, v in request.companions.items() if not isinstance(v, str)}
    source, scope, evaluator = source.with_arrays(arrays), request.scope, Evaluator()
    outcome = _outcome(request, formula, source)
    variables = list(dict.fromkeys(e for product in formula.terms for e in product))
    if empty:
        variables = [e for e in variables if not any(name in empty for name in e.columns)]
    used = list(dict.fromkeys([*outcome.columns(), *(n for e in variables for n in e.columns)]))

    kept, omissions = _usable(source, used, outcome, scope)
    rows, places = source.take(kept), int((np.flatnonzero(~kept) + 1).sum())
    if not kept.any():
        nothing = Rows.of(np.empty((0, 0)), rows.frame.index)
        return Design(Encoding((), True, {}), outcome, nothing, omissions, ())

    outcome = _with_levels(outcome, *outcome.pieces("y", rows, evaluator, scope))
    roles = {r: outcome.numbers(r, rows, evaluator, scope) for r in COMPANIONS if outcome.has(r)}
    crossed = {e for product in formula.terms if len(product) > 1 for e in product}
    parts = {
        e: Part(e, plain=True)
        if e.tree is None and source.kinds[e.name] == "number" and e not in crossed
        else _part(e, evaluator(e, rows, scope), rows, roles.get("weights"), centring)
        for e in variables
    }
    encoding = Encoding(
        code_terms(formula.terms, parts, formula.intercept, centring),
        formula.intercept,
        {name: source.kinds[name] for name in used if source.kinds[name] != "number"},
        evaluator,
        len(source.kinds) if source.positional else None,
    )
    y = outcome.numbers("y", rows, evaluator, scope)
    numbers = Rows.of(encoding.matrix(rows), rows.frame.index, places, y=y, **roles)
    return Design(encoding, outcome, numbers, omissions, ())


def _outcome(request: ModelSpec, formula: Formula, source: Source) -> Outcome:
    sources: dict[str, tuple[Expression, ...]] = (
        {"y": (formula.outcome,)} if formula.outcome else {}
    )
    sources |= {role: (column,) for role, column in request.companion_columns(source).items()}
    if formula.offsets:
        sources["offset"] = (*sources.get("offset", ()), *formula.offsets)
    if formula.trials:
        if "trials" in request.companions:
            raise BayesiftError("Give either cbind(successes, failures) or trials, not both.")
        sources["trials"] = (formula.trials,)
    name = formula.outcome.name if formula.outcome else str(source.arrays["y"].name)
    return Outcome(name, None, sources, tuple(source.arrays))


def _usable(
    source: Source, used: list[str], outcome: Outcome, scope: Mapping[str, Any]
) -> tuple[Bools, Omissions]:
    kept, gaps = source.complete(used)
    complete = int(kept.sum())
    for role in filter(outcome.has, ("weights", "trials")):
        if kept.any():
            kept[kept] = outcome.numbers(role, source.take(kept), Evaluator(), scope) > 0
    return kept, Omissions(len(kept), len(kept) - complete, gaps, complete - int(kept.sum()))


def _with_levels(outcome: Outcome, y: Floats | Factor) -> Outcome:
    """The event is the label that sorts last, unless the formula sets the order."""
    if not isinstance(y, Factor):
        return outcome
    y.check(outcome.name)
    ordered = any(e.tree is not None for e in outcome.sources.get("y", ()))
    return replace(outcome, levels=tuple(_levels(y) if ordered else sort_levels(_levels(y))))


def _levels(factor: Factor) -> list[str]:
    return [label(level) for level in factor.values.remove_unused_categories().categories]


def _part(
    expression: Expression,
    value: Floats | Factor,
    rows: Source,
    weights: Floats | None,
    centring: Centring,
) -> Part:
    if not isinstance(value, Factor):
        centre = tuple(np.average(value, axis=0, weights=weights).tolist())
        plain = expression.tree is None and rows.kinds[expression.name] == "number"
        return Part(expression, width=value.shape[1], centre=centre, plain=plain)
    if not centring.every_level:  # Later chunks may yet bring the reference level.
        value.check(expression.name)
    levels = _levels(value)
    if len(levels) > MOST_LEVELS:
        raise BayesiftError(
            f"The factor {expression.name!r} has {len(levels):,} levels, and the limit is "
            f"{MOST_LEVELS:,}. Drop it, or merge its rare levels."
        )
    return Part(expression, tuple(levels), coding="sum" if value.sum_to_zero else "treatment")
