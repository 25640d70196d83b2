"""Which columns a model needs, when some of its terms span the same directions."""

import math
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Bools, Floats, Ints
from bayesift.kernels.jit import ZERO, helper, inlined, kernel

_LEAST_SQUARE = 1e-12  # of what is left of a unit vector that adds a direction


class OverlapTable(NamedTuple):
    """Terms that overlap form a group. Only a few of their columns can ever be aliased."""

    group: Ints  # by term, or -1
    start: Ints  # (groups + 1,): group g has the shared columns start[g]:start[g + 1]
    dimension: Ints  # (groups,): of the space that its vectors span
    term: Ints  # by shared column, as are the next three
    place: Ints  # among its term's columns
    may_be_redundant: Bools  # it is the first of a term that has shared columns only
    vectors: Floats  # of length 1, and dependent just as the columns are
    heredity: Ints  # (pairs, 2): a term that may be redundant, and a child that needs it


class Basis(NamedTuple):
    kept: Bools  # by shared column
    vectors: Floats  # working memory


def new_basis(table: OverlapTable) -> Basis:
    most = table.vectors.shape[1]
    return Basis(np.zeros(len(table.term), dtype=bool), np.zeros((most + 1, most)))


@helper
def _rank(table: OverlapTable, group: int, present: Bools, without: int, basis: Basis) -> int:
    """Keep each column that adds to those before it, by Gram–Schmidt."""
    rank, size, vectors = 0, table.dimension[group], basis.vectors
    for j in range(table.start[group], table.start[group + 1]):
        basis.kept[j] = False
        if rank == size or not present[table.term[j]] or table.term[j] == without:
            continue
        for i in range(size):
            vectors[rank, i] = table.vectors[j, i]
        for earlier in range(rank):
            along = 0.0
            for i in range(size):
                along += vectors[earlier, i] * vectors[rank, i]
            for i in range(size):
                vectors[rank, i] -= along * vectors[earlier, i]
        square = 0.0
        for i in range(size):
            square += vectors[rank, i] ** 2
        if square > _LEAST_SQUARE:
            for i in range(size):
                vectors[rank, i] /= math.sqrt(square)
            basis.kept[j] = True
            rank += 1
    return rank


@inlined
def _is_needed(table: OverlapTable, present: Bools, term: int) -> bool:
    for pair in range(len(table.heredity)):
        if table.heredity[pair, 0] == term and present[table.heredity[pair, 1]]:
            return True
    return False


@helper
def choose_basis(table: OverlapTable, group: int, present: Bools, basis: Basis) -> int:
    """Fill in the group's part of `kept`. Return a term that adds no rank, or else -1.

    A term that is there for its child's sake need not add any.
    """
    redundant, most = -1, -1
    for j in range(table.start[group], table.start[group + 1]):
        term = table.term[j]
        if table.may_be_redundant[j] and present[term] and not _is_needed(table, present, term):
            rank = _rank(table, group, present, term, basis)
            if rank >= most:
                redundant, most = term, rank
    return redundant if _rank(table, group, present, ZERO - 1, basis) == most else -1


@helper
def choose_bases(table: OverlapTable, present: Bools, basis: Basis) -> int:
    """The same for all groups."""
    redundant = -1
    for group in range(len(table.dimension)):
        redundant = max(redundant, choose_basis(table, group, present, basis))
    return redundant


@kernel
def find_aliased(
    table: OverlapTable,
    models: Ints,
    present: Bools,
    basis: Basis,
    aliased: Bools,
    redundant: Bools,
) -> None:
    """Each row of `models` lists terms, then -1s. `present` comes and goes all False."""
    for m in range(len(models)):
        for term in models[m]:
            if term >= 0:
                present[term] = True
        redundant[m] = choose_bases(table, present, basis) >= 0
        for j in range(len(table.term)):
            aliased[m, j] = present[table.term[j]] and not basis.kept[j]
        for term in models[m]:
            present[term] = False
