"""Each term's effect over a step of a sensible size, for the print and the pictures."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.design.encoding import Term, Variable
from bayesift.design.outcome import LOG_BASES
from bayesift.design.source import Source, dense
from bayesift.design.spreads import curved
from bayesift.fitting.records import FitRecord
from bayesift.io import Table
from bayesift.summaries.ranking import term_sizes
from bayesift.summaries.sums import Sum, describe_sums

_FACTORS = {1.01: "+1%", 1.1: "+10%", 2.0: "×2", 10.0: "×10"}


class Step(NamedTuple):
    term: str
    name: str  # of what changes: the term, or the column under a logarithm or a curve
    change: str  # such as "+10" or "b vs a"
    words: str  # the same, for a sentence
    weights: Sum
    where: str = ""  # the values of whatever the term interacts with
    is_crossed: bool = False  # then it is how one change alters the effect of another


class _Move(NamedTuple):
    label: str  # of the variable's column
    name: str
    change: str
    words: str
    size: float = 1.0


class Steps:
    def __init__(self, fit: FitRecord, per_sd: bool | None = None) -> None:
        """Numbers move by a round step; or if `per_sd` is given, by one sd or one unit."""
        self.fit, self.per_sd = fit, per_sd
        self.encoding, self.spreads = fit.data.encoding, fit.spreads
        self.is_binary = self.spreads.is_binary
        self.inclusion = fit.coefficient_inclusion[int(self.encoding.intercept) :]
        self.places = self.encoding.places
        self.curves = curved(self.encoding)

    @cached_property
    def sizes(self) -> "pd.Series[float]":
        return term_sizes(self.fit)

    def likeliest(self) -> list[Term]:
        """The terms that have coefficients: a treatment, the likely by size, and the rest."""
        encoding = self.encoding
        chances = np.zeros(len(encoding.terms))
        np.maximum.at(chances, encoding.column_owners, self.inclusion)
        sizes, treatment = self.sizes, self.fit.treatment and self.fit.treatment.name
        order = np.lexsort((-sizes, -chances.clip(max=0.5).round(9), sizes.index != treatment))
        return [encoding.terms[t] for t in order if chances[t] > 0]

    def columns(self) -> Iterator[str]:
        """The table's columns that have a term of their own, in the same order."""
        alone = (
            t.variables[0].expression.columns for t in self.likeliest() if len(t.variables) == 1
        )
        return (own[0] for own in alone if len(own) == 1)

    def terms_in(self, name: str) -> list[Term]:
        """The one of that name, or those of a group."""
        layout, encoding = self.fit.data.layout, self.encoding
        if name in self.places or name not in layout.names:
            return [encoding.terms[self.places[name]]] if name in self.places else []
        columns = layout.columns_of(np.array([layout.names.index(name)]))
        return [encoding.terms[t] for t in np.unique(encoding.owners(columns))]

    def of_terms(self, terms: Iterable[Term]) -> list[Step]:
        """A curve has one step, which goes with the first of its terms."""
        steps: list[Step] = []
        seen = set()
        for term in terms:
            if (column := self.curve_of(term)) is None:
                steps += self._straight(term)
            elif column in self.spreads.spans and column not in seen and len(term.variables) == 1:
                seen.add(column)
                steps.append(self._along(term, column))
        return [step for step in steps if self.inclusion[list(step.weights)].any()]

    def curve_of(self, term: Term) -> str | None:
        """The column, if the term is part of a curve."""
        columns = (v.expression.columns for v in term.variables)
        return next((own[0] for own in columns if len(own) == 1 and own[0] in self.curves), None)

    def _straight(self, term: Term) -> Iterator[Step]:
        """A factor with a column for every level says where a slope holds, or else is compared."""
        if not term.width:
            return
        moving = [j for j, v in enumerate(term.variables) if v.coding != "full"]
        options = list(product(*(self._moves(v, term) for v in term.variables)))
        for moves in options if moving else options[1:]:
            weights = self._sum(term, moves)
            name = term.name if len(moves) > 1 else moves[0].name
            if moving:
                change, words = " & ".join(m.change for m in moves), moves[moving[0]].words
                words += "".join(f" {m.change}" for j, m in enumerate(moves) if j not in moving)
            else:
                weights |= {c: -weight for c, weight in self._sum(term, options[0]).items()}
                change, words = _between(
                    *(":".join(m.words for m in o) for o in (moves, options[0]))
                )
            yield Step(
                term.name, name, change, words, weights, self._where([term]), len(moving) > 1
            )

    def _sum(self, term: Term, moves: Sequence[_Move]) -> Sum:
        labels = {v.expression.name: m.label for v, m in zip(term.variables, moves, strict=True)}
        weights = {self._columns(term)[":".join(labels.values())]: 1.0} | self._passed_on(labels)
        return {column: prod(m.size for m in moves) * w for column, w in weights.items()}

    def _along(self, first: Term, column: str) -> Step:
        terms = [
            t
            for t in self.encoding.terms
            if [v.expression.columns for v in t.variables] == [(column,)] and t.width
        ]
        ends = self.spreads.spans[column]
        source = Source(Table(pd.DataFrame({column: ends})))
        low, high = dense(replace(self.encoding, terms=tuple(terms)).matrix(source))
        rises, weights = iter(high - low), Sum()
        for term in terms:
            for (label, place), rise in zip(self._columns(term).items(), rises, strict=False):
                own = {place: 1.0} | self._passed_on({term.variables[0].expression.name: label})
                weights |= {c: rise * weight for c, weight in own.items()}
        change = _between(plain(ends[1]), plain(ends[0]))
        return Step(first.name, column, *change, weights, self._where(terms))

    def _columns(self, term: Term) -> dict[str, int]:
        first = int(self.encoding.edges[self.places[term.name]])
        return {label: first + j for j, label in enumerate(term.labels)}

    def _alone(self, variable: Variable) -> int | None:
        """The column of a number's main effect."""
        t = self.places.get(variable.expression.name)
        is_number = variable.levels is None and variable.width == 1
        return int(self.encoding.edges[t]) if t is not None and is_number else None

    def _moves(self, variable: Variable, term: Term) -> list[_Move]:
        name, labels, levels = variable.expression.name, variable.labels, variable.levels
        if levels is None:
            return [self._move(variable, label, term) for label in labels]
        own = {label: label[len(name) + 1 : -1] for label in labels}
        if variable.coding == "full":
            return [_Move(label, name, f"at {level}", level) for label, level in own.items()]
        first = "average" if variable.coding == "sum" else levels[0]
        return [_Move(label, name, *_between(level, first)) for label, level in own.items()]

    def _move(self, variable: Variable, label: str, term: Term) -> _Move:
        column = self._alone(variable)
        sd = self._nested_sd(term) if column is None else self.spreads.sd[column]
        if column is not None and self.is_binary[column]:
            return _Move(label, label, *_between("1", "0"))
        if self.per_sd is False or not sd > 0:
            return _Move(label, label, "+1", "a rise of 1")
        if self.per_sd:
            return _Move(
                label, label, "+1 sd", "a rise of 1 sd", sd / np.sqrt(1 - 1 / self.fit.data.n_rows)
            )
        if (base := _log_base(variable)) is not None:
            factor = min(_FACTORS, key=lambda f: abs(np.log(np.log(f) / np.log(base) / sd)))
            name = variable.expression.columns[0]
            return _Move(
                label,
                name,
                _FACTORS[factor],
                f"{factor:g} times the {name}",
                np.log(factor) / np.log(base),
            )
        size = _round_step(sd, column is not None and self.spreads.is_whole[column])
        return _Move(label, label, f"+{plain(size)}", f"a rise of {plain(size)}", size)

    def _nested_sd(self, term: Term) -> float:
        """Of a number that has a slope for each level of some factors, and no main effect."""
        if sum(v.coding != "full" for v in term.variables) != 1:
            return np.nan
        span = self.encoding.span(self.places[term.name])
        mean, sd = self.spreads.mean[span], self.spreads.sd[span]
        return float(np.sqrt(np.maximum((sd**2 + mean**2).sum() - mean.sum() ** 2, 0)))

    def size_of(self, name: str) -> float:
        """The round step of a term that is one number."""
        t = self.places.get(name)
        if t is None or self.encoding.terms[t].width != 1:
            return 1.0
        sd, is_whole = (v[self.encoding.edges[t]] for v in (self.spreads.sd, self.spreads.is_whole))
        return _round_step(sd, is_whole) if sd > 0 else 1.0

    @cached_property
    def _interactions(self) -> list[Term]:
        crossed = (t for t in self.encoding.terms if len(t.variables) > 1)
        return [t for t in crossed if self.inclusion[list(self._columns(t).values())].any()]

    def _above(self, names: Iterable[str]) -> Iterator[tuple[Term, list[Variable]]]:
        """The interactions that hold these variables, and the others that each holds."""
        own = set(names)
        for term in self._interactions:
            others = [v for v in term.variables if v.expression.name not in own]
            if others and len(others) + len(own) == len(term.variables):
                yield term, others

    def _typical(self, variable: Variable) -> float | None:
        """A round number near the mean, since 0 may lie far outside the data."""
        if (column := self._alone(variable)) is None or not self.spreads.sd[column] > 0:
            return None
        if self.is_binary[column]:
            return 0.0
        digits = -int(np.floor(np.log10(self.spreads.sd[column] / 2)))
        digits = min(digits, 0) if self.spreads.is_whole[column] else digits
        return round(float(self.spreads.mean[column]), digits)

    def _passed_on(self, labels: dict[str, str]) -> Sum:
        """What interactions with numbers add to a coefficient, at their typical values."""
        weights = {}
        for term, others in self._above(labels):
            label = ":".join(labels.get(n := v.expression.name, n) for v in term.variables)
            values = [(self._typical(v), (v.centre or (0,))[0]) for v in others]
            weight = prod(0 if value is None else value - centre for value, centre in values)
            if weight and (column := self._columns(term).get(label)) is not None:
                weights[column] = weight
        return weights

    def _where(self, terms: Iterable[Term]) -> str:
        above = (self._above(v.expression.name for v in term.variables) for term in terms)
        others = (v for found in above for _, variables in found for v in variables)
        return " and ".join(dict.fromkeys(map(self._held_at, others)))

    def _held_at(self, variable: Variable) -> str:
        name = variable.expression.name
        if variable.levels is not None:
            first = variable.coding == "treatment"
            return f"{name} is {variable.levels[0] if first else 'averaged over its levels'}"
        if (value := self._typical(variable)) is None:
            return f"{name} is {'at its mean' if variable.centre else 0}"
        return f"{name} is {plain(value, 12)}"


def plain(value: float, digits: int = 4) -> str:
    """Without trailing zeros, or an exponent that it can do without."""
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value + 0:,.{digits}g}"


def _round_step(sd: float, is_whole: bool) -> float:
    return float(max(10.0 ** round(np.log10(sd)), is_whole))


def _between(level: str, reference: str) -> tuple[str, str]:
    return f"{level} vs {reference}", f"{level} rather than {reference}"


def _log_base(variable: Variable) -> float | None:
    """If the variable is the logarithm of a bare column."""
    tree = variable.expression.tree
    if tree is None or tree.kind != "call" or [c.kind for _, c in tree.children] != ["column"]:
        return None
    return LOG_BASES.get(tree.value.removeprefix("np."))


def step_table(
    fit: FitRecord, steps: Sequence[Step], ends: Floats, conditional: bool = False
) -> pd.DataFrame:
    """The steps' fields, their `outcome` class if there is one, and `describe_sums`' columns."""
    classes = fit.data.encoding.classes
    outcomes = classes.labels[1:] if classes else ("",)
    table = pd.DataFrame(
        [(*step, outcome) for step in steps for outcome in outcomes],
        columns=[*Step._fields, "outcome"],
    )
    if not steps:
        return table.assign(inclusion=0.0, mean=0.0, sd=0.0, lower=0.0, upper=0.0)
    return table.join(describe_sums(fit, [step.weights for step in steps], ends, conditional))
