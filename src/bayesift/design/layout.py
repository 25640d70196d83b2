"""Which terms are in every model, which are up for selection, and what each of those needs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

import numpy as np
import pandas as pd

from bayesift.arrays import Bools, Ints
from bayesift.design.encoding import Encoding, Term
from bayesift.design.formula import Expression
from bayesift.design.overlap import NO_OVERLAP, Overlap, overlap_table
from bayesift.design.spec import Names, as_names
from bayesift.design.terms import find_term
from bayesift.errors import BayesiftError, listing, notes_on
from bayesift.kernels.overlap import OverlapTable, find_aliased, new_basis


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
    overlap: Overlap = NO_OVERLAP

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
        candidates, always = pd.Index(self.names), pd.Index(self.always)
        return index, index.get_indexer(candidates), index.get_indexer(always)

    @cached_property
    def with_columns(self) -> Ints:
        """The candidates that a search takes. The others are factors with a scale of their own."""
        return np.flatnonzero(self.widths)

    @cached_property
    def overlap_table(self) -> OverlapTable:
        return overlap_table(self.overlap, self.edges, self.columns, self.parents)

    @cached_property
    def shared(self) -> Ints:
        """The columns of the `overlap_table`."""
        table = self.overlap_table
        return np.asarray(self.columns[self.edges[table.term] + table.place])

    def shared_places(self, terms: Ints) -> Ints:
        """For each column of these terms, its place among the `shared` ones, or -1."""
        columns = self.columns_of(terms)
        if not len(self.shared):
            return np.full(len(columns), -1)
        return np.asarray(pd.Index(self.shared).get_indexer(pd.Index(columns)), dtype=np.int64)

    def without_overlap(self) -> "TermLayout":
        """For a prior that is proper whatever the rank."""
        return replace(self, overlap=NO_OVERLAP) if len(self.overlap.columns) else self

    def searched(self) -> "TermLayout":
        return self if len(self.with_columns) == len(self) else self._of_terms(self.with_columns)

    def without_columns(self, columns: Ints) -> "TermLayout":
        """Also without the terms that have no others."""
        is_kept = ~np.isin(self.columns, columns)
        edges = np.r_[0, np.cumsum(is_kept)][self.edges]
        narrower = replace(self, edges=edges, columns=self.columns[is_kept], overlap=NO_OVERLAP)
        return narrower._of_terms(np.flatnonzero((narrower.widths > 0) | (self.widths == 0)))

    def _of_terms(self, kept: Ints) -> "TermLayout":
        """The other terms have no columns."""
        number = {old: new for new, old in enumerate(kept.tolist())}
        parents = {
            number[child]: own
            for child in self.parents
            if child in number
            if (own := tuple(number[p] for p in self.parents[child] if p in number))
        }
        names, edges = tuple(self.names[t] for t in kept), np.r_[0, self.edges[kept + 1]]
        return replace(self, names=names, edges=edges, parents=parents, stage=self.stage[kept])

    def with_always(self, names: Iterable[str]) -> list[str]:
        """These terms and those that are always in, in the order given."""
        held = {*names, *self.always}
        return [name for name in self.reported if name in held]

    def widths_of(self, models: Ints) -> Ints:
        """The number of columns that each model needs. It is given as terms padded with -1."""
        if not len(self):
            return np.zeros(len(models), dtype=np.int64)
        widths = (self.widths[models] * (models >= 0)).sum(axis=1)
        return np.asarray(widths - self.aliased(models)[0].sum(axis=1))

    def aliased(self, models: Ints) -> tuple[Bools, Bools]:
        """By model: the `shared` columns that earlier ones hold, and if a term adds no rank."""
        aliased = np.zeros((len(models), len(self.shared)), dtype=bool)
        redundant = np.zeros(len(models), dtype=bool)
        if aliased.size:
            table, present = self.overlap_table, np.zeros(len(self), dtype=bool)
            models = np.ascontiguousarray(models)
            find_aliased(table, models, present, new_basis(table), aliased, redundant)
        return aliased, redundant

    def bases_of(self, models: Ints) -> Ints:
        """The columns that each model needs, and then -1s."""
        columns = self.columns_of(models[models >= 0])
        if len(self.shared):
            owners = np.repeat(np.nonzero(models >= 0)[0], self.widths[models[models >= 0]])
            model, place = np.nonzero(self.aliased(models)[0])
            step = self.columns.max() + 1
            columns = columns[~np.isin(owners * step + columns, model * step + self.shared[place])]
        widths = self.widths_of(models)
        bases = np.full((len(models), widths.max(initial=0)), -1)
        bases[np.arange(bases.shape[1]) < widths[:, None]] = columns
        return bases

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
class TermHierarchy:
    """The same by name, before constant and collinear columns are left out."""

    columns: dict[str, list[int]]  # of each term or group
    always: list[str]
    parents: dict[str, list[str]]  # each term comes after its own parents
    degree: dict[str, int]  # of the terms with parents: 2 for a:b
    notes: list[str]

    def layout(self, base: Ints, kept: Mapping[str, list[int]], overlap: Overlap) -> TermLayout:
        """`kept` has the candidates that are left, and their columns."""
        number = {name: t for t, name in enumerate(kept)}
        stage = np.zeros(len(number), dtype=np.int64)
        parents = {}
        for name in (name for name in self.parents if name in kept):
            own = tuple(number[parent] for parent in self.parents[name] if parent in kept)
            stage[number[name]] = max([self.degree[name] - 1, *(stage[p] + 1 for p in own)])
            if own:
                parents[number[name]] = own
        edges = np.cumsum([0, *map(len, kept.values())])
        columns = np.array([column for own in kept.values() for column in own], dtype=np.int64)
        every, always = tuple(self.columns), tuple(self.always)
        return TermLayout(every, always, base, tuple(kept), edges, columns, parents, stage, overlap)


def term_hierarchy(
    encoding: Encoding, always: Names, groups: Mapping[str, Names] | None, heredity: bool
) -> TermHierarchy:
    terms = [term.name for term in encoding.terms]
    for names in terms, encoding.coefficients:
        if len(set(names)) < len(names):
            twice = listing(name for name, times in Counter(names).items() if times > 1)
            raise BayesiftError(f"Two coefficients would be called {twice}. Rename a column.")
    group = _groups(terms, groups or {})
    edges = (encoding.edges + encoding.intercept).tolist()
    columns: dict[str, list[int]] = {}
    for t, name in enumerate(terms):
        columns.setdefault(group[name], []).extend(range(edges[t], edges[t + 1]))

    parents: dict[str, list[str]] = {}
    degree: dict[str, int] = {}
    for term, lower in lower_terms(encoding) if heredity else ():
        child, parent = group[term.name], group[lower]
        if child != parent and parent not in parents.setdefault(child, []):
            parents[child].append(parent)
            degree[child] = max(len(term.variables), degree.get(child, 0))
    try:
        parents = {n: parents[n] for n in TopologicalSorter(parents).static_order() if n in parents}
    except CycleError as error:
        raise BayesiftError(
            f"Under heredity, {listing(error.args[1][1:])} each need the other to be in first. "
            "Join them in one group, or set heredity=False."
        ) from error

    asked = [find_term(name, columns | group) for name in as_names(always)]
    random = [name for name, factor in encoding.by_level.items() if factor.coding == "random"]
    forced = list(dict.fromkeys(group.get(name, name) for name in asked + random))
    named = len(forced)
    for name in forced:
        forced += [parent for parent in parents.get(name, ()) if parent not in forced]
    notes = notes_on("Also in every model, by heredity: {}.", forced[named:])
    return TermHierarchy(
        columns, [name for name in columns if name in forced], parents, degree, notes
    )


def _groups(terms: list[str], groups: Mapping[str, Names]) -> dict[str, str]:
    """Each term's group, which is the term itself if it is in none."""
    alone = {name: name for name in terms}
    owner: dict[str, str] = {}
    for group, names in groups.items():
        own = [find_term(name, alone) for name in as_names(names)]
        if not own:
            raise BayesiftError(f"The group {group!r} is empty.")
        if group in alone and group not in own:
            raise BayesiftError(f"The group {group!r} has the name of another term. Rename it.")
        for name in own:
            if owner.setdefault(name, str(group)) != str(group):
                raise BayesiftError(f"{name!r} is in two groups, {owner[name]!r} and {group!r}.")
    return alone | owner


def lower_terms(encoding: Encoding) -> Iterable[tuple[Term, str]]:
    """Each interaction, with each of the formula's terms that it contains."""
    crossed = [term for term in encoding.terms if len(term.variables) > 1]
    if not crossed:
        return
    known = {frozenset(v.expression for v in term.variables): term.name for term in encoding.terms}
    for term in crossed:
        own = [v.expression for v in term.variables]
        if 2 ** len(own) > len(known):
            subsets: Iterable[frozenset[Expression]] = (k for k in known if k and k < {*own})
        else:
            subsets = (frozenset(c) for n in range(1, len(own)) for c in combinations(own, n))
        yield from ((term, known[subset]) for subset in subsets if subset in known)
