"""Which terms are in every model, which are up for selection, and what each of those needs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

import numpy as np
import pandas as pd

from bayesift.arrays import Ints
from bayesift.design.encoding import Encoding
from bayesift.design.formula import Expression
from bayesift.design.spec import Names, as_names
from bayesift.design.terms import find_term
from bayesift.errors import BayesiftError, listing


@dataclass(frozen=True)
class TermLayout:
    """Columns are numbered like the coefficients, and candidates in the order given."""

    reported: tuple[str, ...]  # every term: always in, candidate or left out
    always: tuple[str, ...]
    base: Ints  # the columns of the intercept and the `always` terms
    names: tuple[str, ...]  # of the candidates
    edges: Ints  # candidate t has columns[edges[t]:edges[t + 1]]
    columns: Ints
    parents: dict[int, tuple[int, ...]]  # candidates that must be in before this one
    stage: Ints  # 0 without parents; otherwise by order, and after every parent

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def widths(self) -> Ints:
        return np.diff(self.edges)

    @cached_property
    def owner(self) -> Ints:
        """The candidate that each of `columns` belongs to."""
        return np.repeat(np.arange(len(self)), self.widths)

    @cached_property
    def places(self) -> tuple[pd.Index, Ints, Ints]:
        """Every term's name, and where the candidates and the `always` terms are among those."""
        index = pd.Index(self.reported, name="term")
        return (
            index,
            index.get_indexer(pd.Index(self.names)),
            index.get_indexer(pd.Index(self.always)),
        )

    def with_always(self, names: Iterable[str]) -> list[str]:
        """These terms and those that are always in, in the order given."""
        held = {*names, *self.always}
        return [name for name in self.reported if name in held]

    def widths_of(self, models: Ints) -> Ints:
        """The number of columns of each model, given as terms padded with -1."""
        if not len(self):
            return np.zeros(len(models), dtype=np.int64)
        return np.asarray((self.widths[models] * (models >= 0)).sum(axis=1))

    def columns_of(self, terms: Ints) -> Ints:
        widths = self.widths[terms]
        within = np.arange(widths.sum()) - np.repeat(np.cumsum(widths) - widths, widths)
        return np.asarray(self.columns[np.repeat(self.edges[terms], widths) + within])

    def with_parents(self, terms: Iterable[int]) -> set[int]:
        closed = {int(term) for term in terms}
        for term in list(closed):
            closed |= self.with_parents(self.parents.get(term, ()))
        return closed


@dataclass(frozen=True)
class Roles:
    """The same by name, before any column has been looked at."""

    members: dict[str, list[int]]  # term or group -> terms of the encoding
    always: list[str]
    parents: dict[str, list[str]]
    order: dict[str, int]  # of the terms with parents
    notes: list[str]

    def layout(self, base: Ints, columns: Mapping[str, list[int]]) -> TermLayout:
        """`columns` has the candidates that are left, and their columns."""
        number = {name: t for t, name in enumerate(columns)}
        stage = np.zeros(len(number), dtype=np.int64)
        parents = {}
        for name in filter(self.parents.__contains__, filter(number.__contains__, self.descent)):
            own = tuple(number[parent] for parent in self.parents[name] if parent in number)
            stage[number[name]] = max([self.order[name] - 1, *(stage[p] + 1 for p in own)])
            if own:
                parents[number[name]] = own
        edges = np.cumsum([0, *map(len, columns.values())])
        flat = np.array([column for own in columns.values() for column in own], dtype=np.int64)
        return TermLayout(
            tuple(self.members),
            tuple(self.always),
            base,
            tuple(number),
            edges,
            flat,
            parents,
            stage,
        )

    @cached_property
    def descent(self) -> list[str]:
        """The terms that have or are parents, parents first."""
        try:
            return list(TopologicalSorter(self.parents).static_order())
        except CycleError as error:
            raise BayesiftError(
                f"Under heredity, {listing(error.args[1][1:])} each need the other to be in first. "
                "Join them in one group, or set heredity=False."
            ) from error


def assign_roles(
    encoding: Encoding, always: Names, groups: Mapping[str, Names] | None, heredity: bool
) -> Roles:
    number = {term.name: t for t, term in enumerate(encoding.terms)}
    for names in [term.name for term in encoding.terms], encoding.coefficients:
        if len({*names}) < len(names):
            twice = listing(name for name, times in Counter(names).items() if times > 1)
            raise BayesiftError(f"Two coefficients would be called {twice}. Rename a column.")
    owner = _owners(number, groups or {})
    members: dict[str, list[int]] = {}
    for name, t in number.items():
        members.setdefault(owner.get(name, name), []).append(t)

    parents: dict[str, list[str]] = {}
    order: dict[str, int] = {}
    for child, parent in _lineage(encoding) if heredity else ():
        size = len(encoding.terms[number[child]].parts)
        child, parent = owner.get(child, child), owner.get(parent, parent)
        if child != parent and parent not in parents.setdefault(child, []):
            parents[child].append(parent)
            order[child] = max(size, order.get(child, 0))

    asked = [find_term(name, {**members, **number}) for name in as_names(always)]
    forced = list(dict.fromkeys(owner.get(name, name) for name in asked))
    count = len(forced)
    for name in forced:
        forced += [parent for parent in parents.get(name, ()) if parent not in forced]
    notes = [f"Also in every model, by heredity: {listing(forced[count:])}."] * (
        len(forced) > count
    )
    return Roles(members, [name for name in members if name in forced], parents, order, notes)


def _owners(terms: Mapping[str, int], groups: Mapping[str, Names]) -> dict[str, str]:
    owner: dict[str, str] = {}
    for group, names in groups.items():
        own = [find_term(name, terms) for name in as_names(names)]
        if not own:
            raise BayesiftError(f"The group {group!r} is empty.")
        if group in terms and group not in own:
            raise BayesiftError(f"The group {group!r} has the name of another term. Rename it.")
        for name in own:
            if owner.setdefault(name, str(group)) != str(group):
                raise BayesiftError(f"{name!r} is in two groups, {owner[name]!r} and {group!r}.")
    return owner


def _lineage(encoding: Encoding) -> Iterable[tuple[str, str]]:
    """Each interaction, with each of the formula's terms that it contains."""
    crossed = [term for term in encoding.terms if len(term.parts) > 1]
    known = {
        frozenset(part.expression for part in term.parts): term.name
        for term in (encoding.terms if crossed else ())
    }
    for term in crossed:
        own = [part.expression for part in term.parts]
        if 2 ** len(own) > len(known):
            subsets: Iterable[frozenset[Expression]] = (k for k in known if k and k < {*own})
        else:
            subsets = (frozenset(c) for n in range(1, len(own)) for c in combinations(own, n))
        yield from ((term.name, known[subset]) for subset in subsets if subset in known)
