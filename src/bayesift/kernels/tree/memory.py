"""What the tree's kernels read and write. Shapes leave out the last axis of a `scratch` array.

Term t is bit t of a model. The free terms come first, and those of the prefixes follow.
"""

from typing import NamedTuple

import numpy as np

from bayesift.arrays import Bools, Floats, Ints
from bayesift.kernels.curves import BayesFactorCurves
from bayesift.kernels.elementary import BLOCKED
from bayesift.kernels.lanes import LANES, scratch
from bayesift.kernels.overlap import Basis, OverlapTable, new_basis
from bayesift.kernels.tree.schur import packed, sums_length

LEAF_TERMS = 4
"""The subsets of this many terms form a leaf block, whose flat loops pipeline well."""
PLAIN_TERMS = 10
"""See `plain_subtree`."""
CURVES = 3
"""The local ones: the Bayes factor, E[κ] and E[s κ]."""


class Tree(NamedTuple):
    root: Floats  # (1 + columns, rows): y and the columns; column j has columns + 1 - j rows
    edge: Ints  # (terms + 1,): term t has the columns edge[t] + 1 ... edge[t + 1]
    term: Ints  # (terms,): each term's number in the layout
    log_factor: Floats  # (terms,): the evidence's own log factor for a term
    shift: Floats  # (terms + 1,): see `random_shifts`
    curves: BayesFactorCurves
    free: int  # how many terms are free
    free_stage: int
    leaf_terms: int
    leaf_size: Ints  # (2**leaf_terms,): each subset's number of terms
    leaf_width: Ints  # and of columns
    overlap: OverlapTable  # Its terms are all in the prefixes.
    shared: Ints  # the numbers here of its columns


class Cutoffs(NamedTuple):
    log_unit: float  # weights are exp(log weight - log_unit)
    weight: float  # a model is kept if it is heavier than this,
    priority: float  # or if its weight over its uniform exceeds this


class Path(NamedTuple):
    """A node, and the free terms that were taken on the way to it."""

    node: int
    size: int
    columns: int
    model: int
    shift: float


class LeafBlock(NamedTuple):
    """By subset. See `Workspace` and `BayesFactorCurves`."""

    gram: Floats
    sums: Floats
    slopes: Floats
    log_factor: Floats
    r: Floats
    z: Floats
    log_weight: Floats
    kappa: Floats
    s_kappa: Floats


class Workspace(NamedTuple):
    residuals: Floats  # of y and each column on the prefix
    inflation: Floats  # the variance inflation factors of the prefix's columns
    slopes: Floats  # packed: row j is from column j's elimination on the current path
    gram: Floats  # by node, and two spare
    sums: Floats  # by node
    log_factor: Floats  # by node, without the prior on its size
    parent: Ints  # by node
    in_prefix: Floats  # by term: 1 or 0
    is_aliased: Floats  # by column: 1 or 0
    basis: Basis
    term_factor: Floats  # the log factor for adding each free term
    size_prior: Floats  # by number of free terms
    size_mass: Floats  # likewise
    curves: Floats  # rows of `BayesFactorCurves.by_size`, by number of free columns
    uniform: Floats  # the prefix's
    prefix_size: Ints
    members: Ints  # these three are for `count_by_stage`
    present: Bools
    counts: Ints
    leaf: LeafBlock


class Shortcuts(NamedTuple):
    """What only a large search has, so that a small one has less to compile."""

    tolerance: float  # for the relative error of a weight
    allowance: float  # the mass that may be skipped for each prefix
    unspent: Floats  # (1,): what is left of the allowances so far
    skipped: Floats  # (1,): a bound on the mass skipped
    coefficients: Floats  # of the local curves, by number of free columns
    log_peak: Floats  # likewise: the log Bayes factor at the least r
    scale: Floats  # the rest are for `plain_subtree`
    term_factor: Floats
    block_shift: Floats
    cutoffs: Floats
    weights: Floats


class Accumulators(NamedTuple):
    sums: Floats  # see `schur`
    included: Floats  # masses by term
    excluded: Floats
    size: Floats
    best: Floats  # the largest log weight, if any model was worth keeping
    models: Ints  # those kept
    log_weights: Floats
    uniforms: Floats
    kept: Ints  # (1,): how many


def new_workspace(tree: Tree, stages: int) -> Workspace:
    width, rows = tree.root.shape
    terms, nodes, free_columns = len(tree.term), tree.free + 1, tree.edge[tree.free]
    prefix_columns = width - 1 - free_columns
    subsets, leaf_columns = 2**tree.leaf_terms, tree.edge[tree.leaf_terms]
    # Odd strides spread the subsets over the cache's sets.
    lengths = packed(leaf_columns), sums_length(leaf_columns), packed(leaf_columns + 1)
    leaf = LeafBlock(*(scratch(subsets, n | 1) for n in lengths), *scratch(6, subsets))
    leaf.kappa[:] = tree.curves.fixed_kappa
    leaf.s_kappa[:] = leaf.kappa * (1 - leaf.kappa)
    return Workspace(
        residuals=scratch(width, rows + prefix_columns),
        inflation=scratch(prefix_columns),
        slopes=scratch(packed(width)),
        gram=scratch(nodes + 2, packed(free_columns + 1)),
        sums=scratch(nodes, sums_length(width - 1)),
        log_factor=scratch(nodes),
        parent=np.zeros(nodes, dtype=np.int64),
        in_prefix=scratch(terms),
        is_aliased=scratch(width),
        basis=new_basis(tree.overlap),
        term_factor=scratch(tree.free),
        size_prior=scratch(nodes),
        size_mass=scratch(nodes),
        curves=scratch(free_columns + 1, 4),
        uniform=scratch(1),
        prefix_size=np.zeros(LANES, dtype=np.int64),
        members=np.zeros(terms, dtype=np.int64),
        present=np.zeros(terms, dtype=bool),
        counts=np.zeros((stages, 2), dtype=np.int64),
        leaf=leaf,
    )


def new_shortcuts(tree: Tree, tolerance: float, allowance: float) -> Shortcuts:
    widths, upper = tree.edge[tree.free] + 1, np.arange(PLAIN_TERMS - LEAF_TERMS)
    blocks = np.arange(2 ** len(upper))[:, None] >> upper & 1
    return Shortcuts(
        tolerance,
        allowance,
        unspent=np.zeros(1),
        skipped=np.zeros(1),
        coefficients=scratch(widths, CURVES),
        log_peak=np.zeros(widths),
        scale=scratch(PLAIN_TERMS + 1),
        term_factor=scratch(PLAIN_TERMS),
        block_shift=blocks @ tree.shift[LEAF_TERMS + upper],
        cutoffs=scratch(len(blocks)),
        weights=scratch(2**PLAIN_TERMS),
    )


def new_accumulators(tree: Tree, sample_size: int) -> Accumulators:
    terms, capacity = len(tree.term), (LANES << tree.free) + 2 * sample_size
    return Accumulators(
        sums=scratch(sums_length(len(tree.root) - 1)),
        included=scratch(terms),
        excluded=scratch(terms),
        size=scratch(terms + 1),
        best=scratch(1) + BLOCKED,
        models=np.empty(capacity, dtype=np.int64),
        log_weights=np.empty(capacity),
        uniforms=np.empty(capacity),
        kept=np.zeros(1, dtype=np.int64),
    )
