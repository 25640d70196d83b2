"""Leave out the subtrees whose mass is bounded by a small part of a fixed allowance."""

import math

import numpy as np

from bayesift.kernels.curves import read_table
from bayesift.kernels.elementary import BLOCKED, exp, log
from bayesift.kernels.jit import helper
from bayesift.kernels.lanes import maximum, row, spread, strip, total
from bayesift.kernels.tree.memory import Path, Shortcuts, Tree, Workspace
from bayesift.kernels.tree.schur import largest_model

_LOG_CHOICES = np.log([[max(1, math.comb(n, k)) for k in range(32)] for n in range(32)])


@helper
def skip(
    tree: Tree,
    log_unit: float,
    work: Workspace,
    shortcuts: Shortcuts,
    path: Path,
    terms: int,
) -> bool:
    """Charge the subsets of the lowest terms under a node to the allowance, if they are light.

    None of them fits better than the largest. What one subtree leaves unspent goes to the next.
    """
    node, size, columns = path.node, path.size, path.columns
    curves, priors = tree.curves, strip(work.size_prior)
    limit = shortcuts.unspent[0] / (1 << (tree.free - terms))
    log_factor, r = strip(work.log_factor)[node] - log_unit, row(work.gram, node)[0]
    own = read_table(curves.log_bayes_factor, row(work.curves, columns), r, curves)
    mass = total(exp(log_factor + priors[size] + own))
    if not mass <= limit:
        return False
    r, least_pivot = largest_model(work.gram, node, tree.edge[terms])
    per_term = spread(BLOCKED)
    for t in range(terms):
        per_term = maximum(strip(work.term_factor)[t], per_term)
    if curves.penalised:
        per_term -= 0.5 * log(maximum(least_pivot, 1.0))
    for width in range(1, tree.edge[terms] + 1):
        fit = read_table(curves.log_bayes_factor, row(work.curves, columns + width), r, curves)
        # With wide terms, as many columns may come from fewer terms.
        for more in range(max(1, width - (tree.edge[terms] - terms)), min(width, terms) + 1):
            prior = priors[size + more] + more * per_term + _LOG_CHOICES[terms, more]
            mass += total(exp(log_factor + prior + fit))
        if not mass <= limit:
            return False
    shortcuts.unspent[0] -= mass
    shortcuts.skipped[0] += mass
    return True
