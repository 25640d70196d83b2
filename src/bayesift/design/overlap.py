"""Find the directions that terms share, as two factors do that both have the level "none".

A model is scored at the rank of its columns. It holds a shared direction once, in the first term
that has it, and the later terms' columns for it are aliased: their coefficients are 0.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints, triangular_factor
from bayesift.design.partialling import COLLINEAR, PartialledDesign, independent, project_out
from bayesift.kernels.overlap import OverlapTable

NO_PART = 1e-6  # of a dependence among columns of length 1
MOST_COLUMNS = 2_000  # of a wide table, that are worth a QR factor


class Overlap(NamedTuple):
    """The columns that may be aliased. All the others are independent, with these or without."""

    columns: Ints
    vectors: Floats  # (columns, directions): dependent just as they are, given the others


NO_OVERLAP = Overlap(np.empty(0, dtype=np.int64), np.empty((0, 0)))


def find_overlap(partialled: PartialledDesign, terms: list[list[int]]) -> Overlap:
    """Each term is given by its columns. More columns than rows are dependent by their number
    alone, so then only the factors are looked at, and if they are too many only their levels.
    """
    factors = [own for own in terms if len(own) > 1]
    if partialled.columns.has_gram_matrix and sum(map(len, terms)) < partialled.df:
        return _among_all(partialled, terms)
    if len(factors) < 2:
        return NO_OVERLAP
    if sum(map(len, factors)) < min(partialled.df, MOST_COLUMNS):
        return _among_all(partialled, factors)
    return _among_levels(partialled, factors)


def null_vectors(matrix: Floats) -> Floats:
    """A sparse basis of the dependences among columns of length 1 or less, one in each column."""
    width, triangle = matrix.shape[1], triangular_factor(matrix)
    if len(triangle) == width and (np.diag(triangle) ** 2 > COLLINEAR).all():
        return np.empty((width, 0))
    from scipy.linalg import qr, solve_triangular

    pivoted, order = qr(triangle, mode="r", pivoting=True)
    rank = int((np.diag(pivoted) ** 2 > COLLINEAR).sum())
    slopes = solve_triangular(pivoted[:rank, :rank], pivoted[:rank, rank:])
    vectors = np.vstack([-slopes, np.eye(width - rank)])[np.argsort(order)]
    return np.where(np.abs(vectors) > NO_PART, vectors, 0)


def _among_all(partialled: PartialledDesign, terms: list[list[int]]) -> Overlap:
    columns = np.array([column for own in terms for column in own], dtype=np.int64)
    null = null_vectors(partialled[columns] / np.sqrt(partialled.squares[columns]))
    if not null.size:
        return NO_OVERLAP
    places = np.split(np.arange(len(columns)), np.cumsum([len(own) for own in terms])[:-1])
    shared = np.concatenate([own[last_independent(null[own])] for own in places])
    return Overlap(columns[shared], null_vectors(np.linalg.qr(null[shared])[0].T))


def _among_levels(partialled: PartialledDesign, factors: list[list[int]]) -> Overlap:
    """Levels that hold the same rows have, but for a factor, the same products with any vectors."""
    probes = np.random.default_rng(0).standard_normal((len(partialled.y), 4))
    products = partialled.inner(project_out(partialled.basis, probes))
    levels = {width: _level_contrasts(width) for width in map(len, factors)}
    keys = np.hstack([products[:, own] @ levels[len(own)] for own in factors])
    scales = np.linalg.norm(keys, axis=0) * np.sign(keys[0])
    keys = keys / np.where(scales, scales, 1)
    order = np.argsort(keys[0], kind="stable")
    is_new = np.r_[True, (np.abs(np.diff(keys[:, order])) > 1e-9).any(axis=0)]
    level = np.cumsum(is_new)[np.argsort(order)]
    is_shared = (np.bincount(level)[level] > 1) & (scales != 0)
    directions = np.unique(level[is_shared])
    columns, vectors = [NO_OVERLAP.columns], [np.empty((0, len(directions)))]
    ends = np.cumsum([levels[len(own)].shape[1] for own in factors])
    for own, places in zip(factors, np.split(np.arange(len(level)), ends[:-1]), strict=True):
        if len(found := np.flatnonzero(is_shared[places])):
            found = found[np.argsort(level[places[found]], kind="stable")]
            contrasts = levels[len(own)][:, found] / scales[places[found]]
            distinct = independent(contrasts, (contrasts**2).sum(axis=0))
            shared = last_independent(contrasts[:, distinct])
            is_direction = level[places[found[distinct]], None] == directions
            columns.append(np.array(own)[shared])
            vectors.append(np.linalg.solve(contrasts[np.ix_(shared, distinct)].T, is_direction))
    return Overlap(np.concatenate(columns), np.vstack(vectors))


def _level_contrasts(width: int) -> Floats:
    """The combinations of a factor's columns that are its levels, under any coding."""
    return np.hstack([np.eye(width), np.ones((width, 1)), np.eye(width) - 1 / (width + 1)])


def last_independent(rows: Floats) -> Ints:
    """The places of the rows that add something to the ones after them."""
    squares = (rows**2).sum(axis=1)[::-1]
    return np.asarray(len(rows) - 1 - independent(rows[::-1].T, 1e4 * squares)[::-1])


def overlap_table(
    overlap: Overlap, edges: Ints, columns: Ints, parents: Mapping[int, tuple[int, ...]]
) -> OverlapTable:
    """For the candidates of a `TermLayout`.

    A group of single columns is left out: any dependence there makes some term redundant.
    """
    places = np.flatnonzero(np.isin(columns, overlap.columns))
    vectors = overlap.vectors[np.isin(overlap.columns, columns)]
    term, widths = np.searchsorted(edges, places, side="right") - 1, np.diff(edges)
    all_shared = np.bincount(term, minlength=len(widths)) == widths
    pairs = [
        (parent, child) for child in parents for parent in parents[child] if all_shared[parent]
    ]
    heredity = np.array(pairs, dtype=np.int64).reshape(-1, 2)
    links = [*(term[np.flatnonzero(direction)] for direction in vectors.T), *heredity]
    groups = [
        members
        for members in _connected(links)
        if (widths[members] > 1).any() or np.isin(members, heredity).any()
    ]
    group = np.full(len(widths), -1)
    for number, members in enumerate(groups):
        group[members] = number
    rows = [np.flatnonzero(group[term] == number) for number in range(len(groups))]
    blocks = [vectors[own][:, vectors[own].any(axis=0)] for own in rows]
    dimension = np.array([block.shape[1] for block in blocks], dtype=np.int64)
    order, start = np.concatenate([places[:0], *rows]), np.cumsum([0, *map(len, rows)])
    packed = np.zeros((len(order), dimension.max(initial=0)))
    for first, block in zip(start, blocks, strict=False):
        unit = block / np.linalg.norm(block, axis=1, keepdims=True)
        packed[first : first + len(block), : block.shape[1]] = unit
    term, place = term[order], (places - edges[term])[order]
    is_first = all_shared[term] & (place == 0)
    return OverlapTable(group, start, dimension, term, place, is_first, packed, heredity)


def _connected(links: list[Ints]) -> list[list[int]]:
    """The groups of two or more terms that the links join."""
    links_of = defaultdict(list)
    for link in links:
        members = set(link.tolist())
        for term in members:
            links_of[term].append(members)
    groups = []
    while links_of:
        group, queue = [], [min(links_of)]
        while queue:
            if (term := queue.pop()) in links_of:
                group.append(term)
                for members in links_of.pop(term):
                    queue += members
                    members.clear()
        groups.append(sorted(group))
    return [group for group in groups if len(group) > 1]
