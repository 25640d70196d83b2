"""Split the fitted rows into those to learn from and those to score."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.rows import Rows
from bayesift.errors import BayesiftError

_MOST_STRATA = 10


class Fold(NamedTuple):
    """How many times each row is in either part: 0 or 1, unless weights count the rows."""

    train: Floats
    test: Floats


def split(rows: Rows, is_counted: bool, folds: int, rng: np.random.Generator) -> Iterator[Fold]:
    counts = rows.given_weights.round() if is_counted else np.ones(len(rows))
    if rows.time is not None:
        # Each fold learns from at least the first half of the times, and scores the next stretch.
        times = np.unique(rows.time)
        _check(folds, len(times) // 2, "times in the later half")
        for own in np.array_split(times[len(times) - len(times) // 2 :], folds):
            yield Fold(counts * (rows.time < own[0]), counts * np.isin(rows.time, own))
        return
    tests: Iterator[Floats]
    if rows.cluster is not None and rows.cluster.any():
        _check(folds, clusters := int(rows.cluster.max()) + 1, "clusters")
        places = (rng.permutation(clusters) % folds)[rows.cluster]
        tests = (counts * (places == fold) for fold in range(folds))
    else:
        _check(folds, int(counts.sum()), "rows")
        tests = _dealt(counts, _shuffled(rows.y, rng), folds, rng)
    yield from (Fold(counts - test, test) for test in tests)


def _shuffled(y: Floats, rng: np.random.Generator) -> Ints:
    """An outcome of few values stays sorted, so that every fold is dealt its share of each."""
    order = rng.permutation(len(y))
    return order if len(np.unique(y)) > _MOST_STRATA else order[np.argsort(y[order], kind="stable")]


def _dealt(counts: Floats, order: Ints, folds: int, rng: np.random.Generator) -> Iterator[Floats]:
    """Single rows are dealt in turn. The copies of the others fall at random."""
    places = np.empty(len(counts), dtype=np.int64)
    places[order] = np.arange(len(counts)) % folds
    copies = counts.astype(np.int64) - 1
    for fold in range(folds):
        taken = rng.binomial(copies, 1 / (folds - fold))
        copies -= taken
        yield (taken + (places == fold)).astype(float)


def _check(folds: int, units: int, what: str) -> None:
    if folds > units:
        raise BayesiftError(f"folds is {folds:,}, but the {what} are only {units:,}.")
