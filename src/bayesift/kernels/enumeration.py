"""Sum over every subset of the *tail* terms, for one subset of the *head* terms in each lane.

Terms are numbered from the tail's last to the head's first, and term t is bit t of a model.
Heads are projected out by Gram–Schmidt, which keeps the precision that a Gram matrix loses.
The tail is a tree of Schur complements, with constant work for each model. Node t of a path has
just taken term t, and has the terms below t left; the root is node `tail`.
"""

from typing import NamedTuple

from bayesift.arrays import Bools, Floats, Ints
from bayesift.kernels import curves as by_size
from bayesift.kernels.curves import Curves, argument
from bayesift.kernels.elementary import BLOCKED, exp, log
from bayesift.kernels.jit import helper, inlined, kernel
from bayesift.kernels.lanes import (
    LANES,
    Lanes,
    any_lane,
    floor,
    interpolate,
    lane,
    maximum,
    minimum,
    spread,
    strip,
    strip_from,
    where,
)
from bayesift.kernels.model_prior import Rules, parents_in, size_prior, take_tally
from bayesift.kernels.schur import (
    NOISE,
    SPREAD,
    WEIGHT,
    absorb,
    eliminate,
    packed,
    substitute,
    sums_length,
)

LARGEST_INFLATION = 1e14
"""A model with a larger variance inflation factor lacks full rank."""
_LEAST_TAIL_PIVOT = 1e-12
_LEAST_BOUNDED_NODE = 7
"""Bounding a subtree costs about as much as walking one with fewer terms than this."""


class Tree(NamedTuple):
    root: Floats  # (1 + columns, rows): y and the columns; column j has columns + 1 - j rows
    edge: Ints  # (terms + 1,): term t has the columns edge[t] + 1 ... edge[t + 1]
    term: Ints  # (terms,): each term's number in the rules
    log_factor: Floats  # (terms,): the evidence's own log factor for a term
    jitter: Floats  # (terms + 1,): a model's lot is the sum of its terms' and the last, modulo 1
    tail: int
    tail_stage: int


class Limits(NamedTuple):
    log_unit: float  # weights are exp(log weight - log_unit)
    log_skip: float  # a subtree of models that are all lighter than this is skipped
    keep_weight: float  # a model is kept if it is heavier than this,
    keep_priority: float  # or if its weight over its lot exceeds this


class Desk(NamedTuple):
    """Working memory. Float arrays have a last axis of LANES."""

    residuals: Floats  # (1 + columns, rows + head columns)
    inflation: Floats  # (head columns,)
    slopes: Floats  # (1 + columns, 1 + columns)
    inverse: Floats  # (1 + columns,)
    gram: Floats  # (tail + 2, packed)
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


class Totals(NamedTuple):
    """Running sums. The first five have a last axis of LANES."""

    sums: Floats
    included: Floats  # (terms,)
    excluded: Floats  # (terms,)
    size: Floats  # (terms + 1,)
    best: Floats  # (1,): the largest log weight
    models: Ints  # the kept models, with their log weights and lots
    log_weights: Floats
    lots: Floats
    counts: Ints  # (2,): models kept, and subtrees skipped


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


@kernel
def sum_heads(
    tree: Tree, rules: Rules, curves: Curves, limits: Limits, heads: Ints, desk: Desk, out: Totals
) -> int:
    """Add the models under `heads` to `out` while it has room; return how many heads were done."""
    done = 0
    while done < len(heads) and out.counts[0] + (LANES << tree.tail) <= len(out.models):
        batch = heads[done : done + LANES]
        _seat(tree, rules, curves, batch, desk)
        _project_heads(tree, curves.penalised, desk)
        if _may_matter(tree, curves, limits, desk, tree.tail, done * 0, done * 0):
            _walk(tree, curves, limits, batch, desk, out)
            _collect(tree, desk, out)
        else:
            out.counts[1] += 1
        done += len(batch)
    return done


@helper
def _seat(tree: Tree, rules: Rules, curves: Curves, heads: Ints, desk: Desk) -> None:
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
        log_factor += take_tally(rules, desk.members, size, desk.present, desk.tally)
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
def _project_heads(tree: Tree, penalised: bool, desk: Desk) -> None:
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
            strip(desk.inverse)[j] = inverse
            for a in range(j):
                column, slope = strip_from(desk.residuals, a * depth), spread(0.0)
                for i in range(height):
                    slope += pivot[i] * column[i]
                slope *= inverse
                strip_from(desk.slopes, j * (last + 1))[a] = slope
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


@inlined
def _argument(curves: Curves, desk: Desk, r: Lanes, columns: int) -> tuple[Lanes, Lanes]:
    row = strip_from(desk.curves, 4 * columns)
    z = argument(r, curves.least_r, row[by_size.ORIGIN], row[by_size.SLOPE])
    return row[by_size.OFFSET], z


@helper
def _may_matter(
    tree: Tree, curves: Curves, limits: Limits, desk: Desk, node: int, size: int, columns: int
) -> bool:
    """Could any model under this node be heavy enough? None fits better than the largest."""
    if limits.log_skip <= BLOCKED:
        return True
    stride = desk.gram.shape[1]
    gram, spare = (
        strip_from(desk.gram, node * stride),
        strip_from(desk.gram, (tree.tail + 1) * stride),
    )
    for j in range(tree.edge[node], 0, -1):
        pivot = gram[packed(j) + j]
        inverse = where(pivot > _LEAST_TAIL_PIVOT, 1 / pivot, 0.0)
        eliminate(gram, j, inverse, strip(desk.slopes), spare)
        gram = spare
    room = limits.log_skip - strip(desk.log_factor)[node]
    for t in range(node):
        room -= maximum(strip(desk.allowed)[t], 0.0)
    single_columns, prior = tree.edge[node] == node, spread(BLOCKED)
    for more in range(tree.edge[node] + 1):
        own = strip(desk.prior)[size + min(more, node)]
        prior = own if single_columns else maximum(prior, own)
        offset, z = _argument(curves, desk, gram[0], columns + more)
        if any_lane(prior + interpolate(curves.log_bayes_factor, offset, z) > room):
            return True
    return False


@helper
def _walk(tree: Tree, curves: Curves, limits: Limits, heads: Ints, desk: Desk, out: Totals) -> None:
    """Visit the tail's subsets depth first. Gram matrices go down the tree, and sums come up."""
    edge, root = tree.edge, tree.tail
    gram_stride, sums_stride, width = desk.gram.shape[1], desk.sums.shape[1], len(tree.root)
    log_factors, inverses, sizes = strip(desk.log_factor), strip(desk.inverse), strip(desk.size)
    node, size, columns, model, jitter = root, 0, 0, 0, 0.0
    best, deepest = strip(out.best)[0], root
    while deepest > 0 and not any_lane(strip(desk.prior)[deepest] > BLOCKED / 2):
        deepest -= 1
    while True:
        # Weigh the node's own model.
        gram, sums = (
            strip_from(desk.gram, node * gram_stride),
            strip_from(desk.sums, node * sums_stride),
        )
        offset, z = _argument(curves, desk, gram[0], columns)
        log_weight = interpolate(curves.log_bayes_factor, offset, z) - limits.log_unit
        log_weight += log_factors[node] + strip(desk.prior)[size]
        weight, best = exp(log_weight), maximum(best, log_weight)
        sizes[size] += weight
        if curves.fixed_shrunk < 0:
            shrunk = interpolate(curves.shrunk, offset, z)
            spread_ = interpolate(curves.spread, offset, z)
        else:
            shrunk = spread(curves.fixed_shrunk)
            spread_ = shrunk * (1 - shrunk)
        known = weight * curves.known_noise
        scaled = weight * strip_from(desk.curves, 4 * columns)[by_size.NOISE]
        sums[SPREAD] = known + scaled * (spread_ + gram[0] * (1 - shrunk - spread_))
        sums[NOISE] = known + scaled * (shrunk + gram[0] * (1 - shrunk))
        sums[WEIGHT] = weight
        sums[WEIGHT + 1] = weight * (shrunk - 1)
        sums[WEIGHT + 2] = weight * (1 - shrunk - spread_)
        lot = strip(desk.lot)[0] + jitter
        lot -= floor(lot)
        bar = minimum(lot * limits.keep_priority, limits.keep_weight)
        if any_lane(weight > bar):
            for seat in range(len(heads)):
                if lane(weight, seat) > lane(bar, seat) and lane(log_weight, seat) > BLOCKED / 2:
                    i = out.counts[0]
                    out.models[i], out.lots[i] = heads[seat] << root | model, lane(lot, seat)
                    out.log_weights[i] = lane(log_weight, seat)
                    out.counts[0] += 1

        child = 0
        while True:
            if child == node:
                # All its children are done: hand the node's sums to its parent.
                if node == root:
                    strip(out.best)[0] = best
                    return
                parent = desk.path[node]
                for j in range(edge[node] + 1, edge[node + 1] + 1):
                    substitute(sums, j, inverses[j], strip_from(desk.slopes, j * width))
                strip(out.included)[node] += sums[WEIGHT]
                above = strip_from(desk.sums, parent * sums_stride)
                absorb(above, sums, sums_length(edge[node]), sums_length(edge[node + 1]))
                size, columns = size - 1, columns - (edge[node + 1] - edge[node])
                model, jitter = model ^ 1 << node, jitter - tree.jitter[node]
                node, child, sums = parent, node + 1, above
                continue

            # The models so far under this node are just those that pass over the child's term.
            strip(out.excluded)[child] += sums[WEIGHT]
            log_factor = log_factors[node] + strip(desk.allowed)[child]
            if size < deepest and any_lane(log_factor > BLOCKED / 2):
                source = strip_from(desk.gram, node * gram_stride)
                target = strip_from(desk.gram, child * gram_stride)
                for j in range(edge[child + 1], edge[child], -1):
                    pivot = source[packed(j) + j]
                    if curves.penalised:
                        log_factor -= 0.5 * log(pivot)
                    log_factor = where(pivot > _LEAST_TAIL_PIVOT, log_factor, BLOCKED)
                    inverse = where(log_factor > BLOCKED / 2, 1 / pivot, 0.0)
                    inverses[j] = inverse
                    eliminate(source, j, inverse, strip_from(desk.slopes, j * width), target)
                    source = target
                log_factors[child] = log_factor
                wider = columns + edge[child + 1] - edge[child]
                if child < _LEAST_BOUNDED_NODE or _may_matter(
                    tree, curves, limits, desk, child, size + 1, wider
                ):
                    desk.path[child] = node
                    node, size, columns = child, size + 1, wider
                    model, jitter = model | 1 << child, jitter + tree.jitter[child]
                    break
                out.counts[1] += 1
            for i in range(sums_length(edge[child]), sums_length(edge[child + 1])):
                sums[i] = 0.0
            child += 1


@helper
def _collect(tree: Tree, desk: Desk, out: Totals) -> None:
    """Carry the tail's sums up through the heads, and add them to the totals."""
    sums, width = strip_from(desk.sums, tree.tail * desk.sums.shape[1]), len(tree.root)
    for j in range(tree.edge[tree.tail] + 1, width):
        substitute(sums, j, strip(desk.inverse)[j], strip_from(desk.slopes, j * width))
    absorb(strip(out.sums), sums, len(out.sums), len(out.sums))
    for t in range(tree.tail, len(tree.term)):
        taken = strip(desk.taken)[t]
        strip(out.included)[t] += sums[WEIGHT] * taken
        strip(out.excluded)[t] += sums[WEIGHT] * (1 - taken)
    for more in range(tree.tail + 1):
        for seat in range(LANES):
            out.size[desk.head_size[seat] + more, seat] += desk.size[more, seat]
            desk.size[more, seat] = 0.0
