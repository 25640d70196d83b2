"""The log prior of a model, with heredity and a largest size, up to a constant."""

from typing import NamedTuple

from bayesift.arrays import Bools, Floats, Ints
from bayesift.kernels.elementary import BLOCKED
from bayesift.kernels.jit import ZERO, inlined, kernel

ELIGIBLE, CHOSEN = range(2)


class PriorTable(NamedTuple):
    stage: Ints  # (terms,): the prior applies to one stage after another
    unconditional: Ints  # (stages,): terms that wait for no parent
    parent_start: Ints  # (terms + 1,): term t's are parents[parent_start[t]:parent_start[t + 1]]
    parents: Ints
    child_start: Ints
    children: Ints
    log_odds: Floats  # (terms,): the log factor for holding a term
    log_out: Floats  # (terms,): the log factor for a term whose parents are in
    size_row: Ints  # eligible terms -> row of by_size
    by_size: Floats  # (rows, sizes): the log prior of one choice of that many eligible terms
    max_size: int


@inlined
def parents_in(prior: PriorTable, present: Bools, term: int) -> bool:
    for i in range(prior.parent_start[term], prior.parent_start[term + 1]):
        if not present[prior.parents[i]]:
            return False
    return True


@inlined
def count_by_stage(
    prior: PriorTable, members: Ints, size: int, present: Bools, counts: Ints
) -> float:
    """Count each stage's ELIGIBLE and CHOSEN terms; return the terms' own log factors.

    The model is those of the first `size` members that are present.
    """
    for stage in range(len(counts)):
        counts[stage, ELIGIBLE] = prior.unconditional[stage]
        counts[stage, CHOSEN] = 0
    factors = 0.0
    for i in range(size):
        term = members[i]
        if not present[term]:
            continue
        counts[prior.stage[term], CHOSEN] += 1
        factors += prior.log_odds[term] if parents_in(prior, present, term) else BLOCKED
        for j in range(prior.child_start[term], prior.child_start[term + 1]):
            child = prior.children[j]
            counts_once = term == prior.parents[prior.parent_start[child]]
            if counts_once and parents_in(prior, present, child):
                counts[prior.stage[child], ELIGIBLE] += 1
                factors += prior.log_out[child]
    return factors


@inlined
def size_prior(prior: PriorTable, counts: Ints, stage: int, more: int) -> float:
    """The log prior of the counted sizes, with `more` childless terms in `stage`."""
    log_prior, size = 0.0, 0
    for other in range(len(counts)):
        chosen = counts[other, CHOSEN] + (more if other == stage else 0)
        size += chosen
        if chosen < 0 or size > prior.max_size or chosen >= prior.by_size.shape[1]:
            return BLOCKED
        log_prior += prior.by_size[prior.size_row[counts[other, ELIGIBLE]], chosen]
    return log_prior


@kernel
def log_priors(prior: PriorTable, models: Ints, present: Bools, counts: Ints, out: Floats) -> None:
    """Each row of `models` lists terms, then -1s. `present` comes and goes all False."""
    for m in range(len(models)):
        size = ZERO
        while size < models.shape[1] and models[m, size] >= 0:
            present[models[m, size]] = True
            size += 1
        factors = count_by_stage(prior, models[m], size, present, counts)
        out[m] = factors + size_prior(prior, counts, ZERO, ZERO)
        for i in range(size):
            present[models[m, i]] = False
