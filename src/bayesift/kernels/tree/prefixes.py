"""One prefix in each lane, projected out by Gram–Schmidt: a Gram matrix would lose precision."""

from bayesift.arrays import Ints
from bayesift.kernels.elementary import BLOCKED, log
from bayesift.kernels.jit import ZERO, helper, kernel
from bayesift.kernels.lanes import LANES, minimum, row, spread, strip, strip_from, where
from bayesift.kernels.model_prior import PriorTable, count_by_stage, parents_in, size_prior
from bayesift.kernels.overlap import choose_bases
from bayesift.kernels.tree.memory import Accumulators, Tree, Workspace
from bayesift.kernels.tree.schur import WEIGHT, add_sums, packed, substitute

LARGEST_INFLATION = 1e14
"""A model with a larger variance inflation factor lacks full rank."""


@kernel
def list_prefixes(
    parents: Ints, max_size: int, first: int, counter: int, out: Ints
) -> tuple[int, int]:
    """Fill `out` with the next prefixes that obey heredity and max_size; return (count, counter).

    parents[b] has the bits of b's parents, which are all higher. Counter 0 stands for `first`.
    """
    count, bits = 0, len(parents)
    while count < len(out) and counter < 1 << bits:
        prefix, size = counter ^ first, 0
        for bit in range(bits - 1, -1, -1):
            if prefix >> bit & 1:
                size += 1
                if size > max_size or parents[bit] & ~prefix:
                    counter = ((counter >> bit) + 1) << bit  # No lower bit can mend it.
                    break
        else:
            out[count] = prefix
            count += 1
            counter += 1
    return count, counter


@helper
def load_prefixes(tree: Tree, prior: PriorTable, prefixes: Ints, work: Workspace) -> None:
    """Give each lane its prefix's priors and curves. Spare lanes are blocked."""
    free, by_size = tree.free, tree.curves.by_size
    for lane in range(LANES):
        model = prefixes[min(lane, len(prefixes) - 1)]
        size = columns = ZERO
        uniform = tree.shift[-1]
        log_factor = 0.0 if lane < len(prefixes) else BLOCKED
        for t in range(free, len(tree.term)):
            work.in_prefix[t, lane] = work.present[tree.term[t]] = model >> t & 1
            if model >> t & 1:
                work.members[size] = tree.term[t]
                size += 1
                columns += tree.edge[t + 1] - tree.edge[t]
                log_factor += tree.log_factor[t]
                uniform += tree.shift[t]
        log_factor += count_by_stage(prior, work.members, size, work.present, work.counts)
        if len(tree.shared) and choose_bases(tree.overlap, work.present, work.basis) >= 0:
            log_factor = BLOCKED
        for j in range(len(tree.shared)):
            is_aliased = work.present[tree.overlap.term[j]] and not work.basis.kept[j]
            work.is_aliased[tree.shared[j], lane] = is_aliased
            columns -= is_aliased
        work.log_factor[free, lane] = log_factor
        work.uniform[0, lane] = uniform
        work.prefix_size[lane] = size
        for t in range(free):
            work.term_factor[t, lane] = tree.log_factor[t] + prior.log_odds[tree.term[t]]
            if not parents_in(prior, work.present, tree.term[t]):
                work.term_factor[t, lane] = BLOCKED
        for more in range(free + 1):
            work.size_prior[more, lane] = size_prior(prior, work.counts, tree.free_stage, more)
        for more in range(tree.edge[free] + 1):
            k = min(columns + more, len(by_size) - 1)
            for field in range(4):
                work.curves[more, field, lane] = by_size[k, field]


@helper
def project_prefixes(tree: Tree, work: Workspace) -> None:
    """Project each lane's prefix out of y and the free columns, and form their Gram matrix.

    An identity matrix rides under the columns and becomes the inverse of the triangular factor,
    which gives the variance inflation factors.
    """
    last, rows = len(tree.root) - 1, tree.root.shape[1]
    for j in range(last + 1):
        column = row(work.residuals, j)
        for i in range(work.residuals.shape[1]):
            column[i] = tree.root[j, i] if i < rows else 0.0
        if j > tree.edge[tree.free]:
            column[rows + last - j] = 1.0
    inflation, log_factor = strip(work.inflation), strip(work.log_factor)[tree.free]
    for t in range(len(tree.term) - 1, tree.free - 1, -1):
        for j in range(tree.edge[t + 1], tree.edge[t], -1):
            taken = strip(work.in_prefix)[t] - strip(work.is_aliased)[j] > 0.5
            pivot, height = row(work.residuals, j), min(last - j + 1, rows)
            norm = spread(1e-300)
            for i in range(height):
                norm += pivot[i] * pivot[i]
            inverse = where(taken, minimum(1 / norm, 2 * LARGEST_INFLATION), 0.0)
            inflation[last - j] = 0.0
            for i in range(last - j + 1):
                inflation[i] += pivot[rows + i] * pivot[rows + i] * inverse
                log_factor = where(inflation[i] > LARGEST_INFLATION, BLOCKED, log_factor)
            if tree.curves.penalised:
                log_factor -= where(taken, 0.5 * log(norm), 0.0)
            inverse = where(log_factor > BLOCKED / 2, inverse, 0.0)
            slopes = strip_from(work.slopes, packed(j))
            slopes[j] = inverse
            for a in range(j):
                column, slope = row(work.residuals, a), spread(0.0)
                for i in range(height):
                    slope += pivot[i] * column[i]
                slope *= inverse
                slopes[a] = slope
                for i in range(height):
                    column[i] -= slope * pivot[i]
                for i in range(rows, rows + last - j + 1):
                    column[i] -= slope * pivot[i]
    strip(work.log_factor)[tree.free] = log_factor
    for a in range(tree.edge[tree.free] + 1):
        for b in range(a + 1):
            product = spread(0.0)
            for i in range(min(last - a + 1, rows)):
                product += row(work.residuals, a)[i] * row(work.residuals, b)[i]
            row(work.gram, tree.free)[packed(a) + b] = product


@helper
def collect_prefixes(tree: Tree, work: Workspace, out: Accumulators) -> None:
    """Carry the root's sums up through the prefixes, and add them to `out`."""
    sums = row(work.sums, tree.free)
    for j in range(tree.edge[tree.free] + 1, len(tree.root)):
        substitute(j, sums, strip_from(work.slopes, packed(j)), sums)
    add_sums(len(tree.root) - 1, strip(out.sums), sums)
    for t in range(tree.free, len(tree.term)):
        taken = strip(work.in_prefix)[t]
        strip(out.included)[t] += sums[WEIGHT] * taken
        strip(out.excluded)[t] += sums[WEIGHT] * (1 - taken)
    for more in range(tree.free + 1):
        for lane in range(LANES):
            out.size[work.prefix_size[lane] + more, lane] += work.size_mass[more, lane]
        strip(work.size_mass)[more] = 0.0
