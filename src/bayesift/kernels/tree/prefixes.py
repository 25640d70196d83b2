"""The heads of the enumeration: one subset of the leading terms in each lane.

They are projected out by Gram–Schmidt, which keeps the precision that a Gram matrix loses.
"""

from bayesift.arrays import Ints
from bayesift.kernels.curves import BayesFactorCurves
from bayesift.kernels.elementary import BLOCKED, log
from bayesift.kernels.jit import helper, kernel
from bayesift.kernels.lanes import LANES, minimum, spread, strip, strip_from, where
from bayesift.kernels.model_prior import PriorTable, count_by_stage, parents_in, size_prior
from bayesift.kernels.tree.memory import Desk, Totals, Tree
from bayesift.kernels.tree.schur import WEIGHT, packed, substitute

LARGEST_INFLATION = 1e14
"""A model with a larger variance inflation factor lacks full rank."""


@kernel
def list_heads(needs: Ints, max_size: int, first: int, counter: int, out: Ints) -> tuple[int, int]:
    """Fill `out` with the next heads that obey heredity and max_size; return (count, counter).

    needs[b] has the bits of b's parents, which are all higher. Counter 0 stands for `first`.
    """
    count, bits = 0, len(needs)
    while count < len(out) and counter >> bits == 0:
        head, size, fault = counter ^ first, 0, -1
        for bit in range(bits - 1, -1, -1):
            size += head >> bit & 1
            if head >> bit & 1 and (size > max_size or needs[bit] & ~head):
                fault = bit
                break
        if fault < 0:
            out[count] = head
            count, fault = count + 1, 0
        counter = (counter >> fault) + 1 << fault
    return count, counter


@helper
def seat_heads(
    tree: Tree, rules: PriorTable, curves: BayesFactorCurves, heads: Ints, desk: Desk
) -> None:
    """Give each lane its head's priors and tables. Spare lanes are blocked."""
    tail = tree.tail
    for seat in range(LANES):
        head = heads[min(seat, len(heads) - 1)] << tail
        size, columns, lot = 0, 0, tree.jitter[len(tree.term)]
        log_factor = 0.0 if seat < len(heads) else BLOCKED
        for t in range(tail, len(tree.term)):
            desk.taken[t, seat] = head >> t & 1
            desk.present[tree.term[t]] = head >> t & 1
            if head >> t & 1:
                desk.members[size] = tree.term[t]
                size += 1
                columns += tree.edge[t + 1] - tree.edge[t]
                log_factor += tree.log_factor[t]
                lot += tree.jitter[t]
        log_factor += count_by_stage(rules, desk.members, size, desk.present, desk.tally)
        desk.log_factor[tail, seat], desk.lot[0, seat], desk.head_size[seat] = log_factor, lot, size
        for t in range(tail):
            own = tree.log_factor[t] + rules.log_odds[tree.term[t]]
            desk.allowed[t, seat] = (
                own if parents_in(rules, desk.present, tree.term[t]) else BLOCKED
            )
        for more in range(tail + 1):
            desk.prior[more, seat] = size_prior(rules, desk.tally, tree.tail_stage, more)
        for more in range(tree.edge[tail] + 1):
            k = min(columns + more, len(curves.by_size) - 1)
            for field in range(4):
                desk.curves[more, field, seat] = curves.by_size[k, field]


@helper
def project_heads(tree: Tree, penalised: bool, desk: Desk) -> None:
    """Project each lane's head out of y and the tail, and form their Gram matrix.

    An identity matrix rides under the columns and becomes the inverse of the triangular factor,
    which gives the variance inflation factors.
    """
    last, rows = len(tree.root) - 1, tree.root.shape[1]
    depth, inflation = desk.residuals.shape[1], strip(desk.inflation)
    for j in range(last + 1):
        column = strip_from(desk.residuals, j * depth)
        for i in range(depth):
            column[i] = tree.root[j, i] if i < rows else 1.0 * (i - rows == last - j)
    log_factor = strip(desk.log_factor)[tree.tail]
    for t in range(len(tree.term) - 1, tree.tail - 1, -1):
        taken = strip(desk.taken)[t] > 0.5
        for j in range(tree.edge[t + 1], tree.edge[t], -1):
            pivot, height = strip_from(desk.residuals, j * depth), min(last - j + 1, rows)
            norm = spread(1e-300)
            for i in range(height):
                norm += pivot[i] * pivot[i]
            inverse = where(taken, minimum(1 / norm, 2 * LARGEST_INFLATION), 0.0)
            inflation[last - j] = 0.0
            for i in range(last - j + 1):
                inflation[i] += pivot[rows + i] * pivot[rows + i] * inverse
                log_factor = where(inflation[i] > LARGEST_INFLATION, BLOCKED, log_factor)
            if penalised:
                log_factor -= where(taken, 0.5 * log(norm), 0.0)
            inverse = where(log_factor > BLOCKED / 2, inverse, 0.0)
            slopes = strip_from(desk.slopes, packed(j))
            slopes[j] = inverse
            for a in range(j):
                column, slope = strip_from(desk.residuals, a * depth), spread(0.0)
                for i in range(height):
                    slope += pivot[i] * column[i]
                slope *= inverse
                slopes[a] = slope
                for i in range(height):
                    column[i] -= slope * pivot[i]
                for i in range(rows, rows + last - j + 1):
                    column[i] -= slope * pivot[i]
    strip(desk.log_factor)[tree.tail] = log_factor
    gram = strip_from(desk.gram, tree.tail * desk.gram.shape[1])
    for a in range(tree.edge[tree.tail] + 1):
        for b in range(a + 1):
            first, second = (
                strip_from(desk.residuals, a * depth),
                strip_from(desk.residuals, b * depth),
            )
            product = spread(0.0)
            for i in range(min(last - a + 1, rows)):
                product += first[i] * second[i]
            gram[packed(a) + b] = product


@helper
def collect_heads(tree: Tree, desk: Desk, out: Totals) -> None:
    """Carry the tail's sums up through the heads, and add them to the totals."""
    sums = strip_from(desk.sums, tree.tail * desk.sums.shape[1])
    for j in range(tree.edge[tree.tail] + 1, len(tree.root)):
        substitute(sums, j, strip_from(desk.slopes, packed(j)), sums)
    for i in range(len(out.sums)):
        strip(out.sums)[i] += sums[i]
    for t in range(tree.tail, len(tree.term)):
        taken = strip(desk.taken)[t]
        strip(out.included)[t] += sums[WEIGHT] * taken
        strip(out.excluded)[t] += sums[WEIGHT] * (1 - taken)
    for more in range(tree.tail + 1):
        for seat in range(LANES):
            out.size[desk.head_size[seat] + more, seat] += desk.size[more, seat]
            desk.size[more, seat] = 0.0
