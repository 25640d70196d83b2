"""Make imputed cells obey the exact linear relations that hold among the known ones.

Otherwise one imputed row would seem to tell apart columns that no real row does.
"""

from dataclasses import replace

import numpy as np

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.encoding import Encoding
from bayesift.design.overlap import null_vectors
from bayesift.design.partialling import COLLINEAR
from bayesift.design.rows import Rows
from bayesift.design.source import Matrix, is_sparse

_MOST_COLUMNS = 400
_SPARE_ROWS = 5  # beyond those that any columns would fit exactly
_MOST_SWEEPS = 200


def with_exact_relations(rows: Rows, given: Matrix, encoding: Encoding) -> Rows:
    """`given` is X with NaN in its gaps. A relation may hold only within absorbed levels."""
    if is_sparse(given) or given.shape[1] > _MOST_COLUMNS:
        return rows
    missing, factors = np.isnan(given), [np.zeros(len(rows), dtype=np.int64)]
    if rows.levels is not None:
        pairs = zip(encoding.by_level.values(), rows.levels.T, strict=True)
        factors = [codes for factor, codes in pairs if factor.coding == "absorbed"] or factors
    complete = ~missing.any(axis=1)
    used = given.shape[1] + sum(len(np.unique(codes[complete])) for codes in factors)
    if complete.all() or complete.sum() < used + _SPARE_ROWS:
        return rows
    centre, sd = rows.X.mean(axis=0), rows.X.std(axis=0)
    lengths = np.where(sd > 0, sd, 1) * np.sqrt(len(rows))
    unit, relations, misses = (rows.X - centre) / lengths, [], []
    for relation in null_vectors(_within(unit, factors, complete)[complete]).T:
        if (known := ~missing[:, relation != 0].any(axis=1)).all():
            continue
        miss = _within(unit @ relation[:, None], factors, known)[:, 0]
        if miss[known] @ miss[known] < COLLINEAR:  # It is no accident of the complete rows.
            relations.append(relation)
            misses.append(miss)
    if not relations:
        return rows
    X, null, missed = rows.X.copy(), np.array(relations), np.transpose(misses)
    missing &= null.any(axis=0)
    patterns, owners = np.unique(missing, axis=0, return_inverse=True)
    for number, gaps in enumerate(patterns):  # The least change that mends all the relations.
        own = np.flatnonzero(owners.ravel() == number)
        X[np.ix_(own, gaps)] -= missed[own] @ np.linalg.pinv(null[:, gaps]).T * lengths[gaps]
    return replace(rows, X=X)


def _within(values: Floats, factors: list[Ints], known: Bools) -> Floats:
    """Less the levels' effects in the known rows. A level without any goes by all its rows."""
    values = values.copy()
    for _ in range(_MOST_SWEEPS):
        largest = 0.0
        for codes in factors:
            weights = known | (np.bincount(codes, known) == 0)[codes]
            sums = np.transpose([np.bincount(codes, weights * column) for column in values.T])
            means = sums / np.bincount(codes, weights).clip(1)[:, None]
            values -= means[codes]
            largest = max(largest, np.abs(means).max())
        if len(factors) == 1 or largest < 1e-14:
            break
    return values
