"""The log prior of a model, with heredity and a largest size, up to a constant."""

from typing import NamedTuple

from bayesift.arrays import Bools, Floats, Ints
from bayesift.kernels.elementary import BLOCKED
from bayesift.kernels.jit import inlined, kernel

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
def parents_in(rules: PriorTable, present: Bools, term: int) -> bool:
    missing = 0
    for i in range(rules.parent_start[term], rules.parent_start[term + 1]):
        missing += not present[rules.parents[i]]
    return missing == 0


@inlined
def count_by_stage(
    rules: PriorTable, members: Ints, size: int, present: Bools, tally: Ints
) -> float:
    """Count each stage's ELIGIBLE and CHOSEN terms; return the terms' own log factors.

    The model is those of the first `size` members that are present.
    """
    for stage in range(len(tally)):
        tally[stage, ELIGIBLE] = rules.unconditional[stage]
        tally[stage, CHOSEN] = 0
    factors = 0.0
    for i in range(size):
        term = members[i]
        if not present[term]:
            continue
        tally[rules.stage[term], CHOSEN] += 1
        factors += rules.log_odds[term] if parents_in(rules, present, term) else BLOCKED
        for j in range(rules.child_start[term], rules.child_start[term + 1]):
            child = rules.children[j]
            counts_once = term == rules.parents[rules.parent_start[child]]
            if counts_once and parents_in(rules, present, child):
                tally[rules.stage[child], ELIGIBLE] += 1
                factors += rules.log_out[child]
    return factors


@inlined
def size_prior(rules: PriorTable, tally: Ints, stage: int, more: int) -> float:
    """The log prior of the tally's sizes, with `more` childless terms in `stage`."""
    log_prior, size = 0.0, 0
    for other in range(len(tally)):
        chosen = tally[other, CHOSEN] + (more if other == stage else 0)
        size += chosen
        if chosen < 0 or size > rules.max_size or chosen >= rules.by_size.shape[1]:
            return BLOCKED
        log_prior += rules.by_size[rules.size_row[tally[other, ELIGIBLE]], chosen]
    return log_prior


@kernel
def log_priors(rules: PriorTable, models: Ints, present: Bools, tally: Ints, out: Floats) -> None:
    """Each row of `models` lists terms, then -1s. `present` comes and goes all False."""
    for m in range(len(models)):
        size = 0
        while size < models.shape[1] and models[m, size] >= 0:
            present[models[m, size]] = True
            size += 1
        factors = count_by_stage(rules, models[m], size, present, tally)
        out[m] = factors + size_prior(rules, tally, size * 0, size * 0)
        for i in range(size):
            present[models[m, i]] = False
