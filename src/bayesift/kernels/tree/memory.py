"""What the enumeration kernels read and write.

Terms are numbered from the tail's last to the head's first, and term t is bit t of a model.
"""

from typing import NamedTuple

from bayesift.arrays import Bools, Floats, Ints

TWIG = 4
"""The subsets of this many last terms are handled together, in flat loops that pipeline well."""


class Tree(NamedTuple):
    root: Floats  # (1 + columns, rows): y and the columns; column j has columns + 1 - j rows
    edge: Ints  # (terms + 1,): term t has the columns edge[t] + 1 ... edge[t + 1]
    term: Ints  # (terms,): each term's number in the rules
    log_factor: Floats  # (terms,): the evidence's own log factor for a term
    jitter: Floats  # (terms + 1,): a model's lot is the sum of its terms' and the last, modulo 1
    tail: int
    tail_stage: int
    twig: int  # TWIG, or the tail if that is shorter
    twig_shape: Ints  # (2**twig, 2): each subset's terms and columns


class Limits(NamedTuple):
    log_unit: float  # weights are exp(log weight - log_unit)
    log_skip: float  # a subtree of models that are all lighter than this is skipped
    keep_weight: float  # a model is kept if it is heavier than this,
    keep_priority: float  # or if its weight over its lot exceeds this


class Desk(NamedTuple):
    """Working memory. Float arrays have a last axis of LANES."""

    residuals: Floats  # (1 + columns, rows + head columns)
    inflation: Floats  # (head columns,)
    slopes: Floats  # (packed,): row j is that of the column's elimination on the current path
    gram: Floats  # (tail + 3, packed): of each node on the path, and two spare
    sums: Floats  # (tail + 1, packed)
    log_factor: Floats  # (tail + 1,): of each node on the path, without the prior on its size
    taken: Floats  # (terms,): 1 if the lane's head holds the term, else 0
    allowed: Floats  # (tail,): a tail term's log factor in each lane
    prior: Floats  # (tail + 1,): by number of tail terms
    curves: Floats  # (tail columns + 1, 4): rows of Curves.by_size, by number of tail columns
    lot: Floats  # (1,)
    size: Floats  # (tail + 1,): mass by number of tail terms
    head_size: Ints  # (LANES,)
    members: Ints
    present: Bools
    tally: Ints
    path: Ints  # (tail + 1,): the parent of each node
    local: Floats  # (tail columns + 1, 3, LONG): see `local_curves`
    local_range: Floats  # (2,): middle and stretch
    local_values: Floats  # (LONG + 2,)
    twig_gram: Floats  # (2**twig, packed), and so on: as above, for each subset of the twig
    twig_sums: Floats
    twig_slopes: Floats
    twig_log_factor: Floats  # (2**twig,), as are the rest
    twig_r: Floats
    twig_z: Floats
    twig_log_weight: Floats
    twig_shrunk: Floats
    twig_spread: Floats


class Totals(NamedTuple):
    """Running sums. The first six have a last axis of LANES."""

    sums: Floats
    noise: Floats  # (1,): of w E[σ²]
    included: Floats  # (terms,)
    excluded: Floats  # (terms,)
    size: Floats  # (terms + 1,)
    best: Floats  # (1,): the largest log weight, if any model was worth keeping
    models: Ints  # the kept models, with their log weights and lots
    log_weights: Floats
    uniforms: Floats
    counts: Ints  # (2,): models kept, and subtrees skipped
