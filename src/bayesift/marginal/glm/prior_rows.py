"""A weak prior in the form of more rows, for likelihoods that hold the fitted means too loosely.

A negative binomial's falls only as a power of its mean, which can leave that without a posterior
mean. Robust errors can temper a group's events to nothing, and their stand-ins do not hold the real
rows down.

The prior is the real rows once more, each weighted by its leverage over 1 + the largest count. That
is less than one event for each coefficient, however large the table. Counts are Poisson in it, so
it falls exponentially. It is only for the draws: no marginal likelihood changes.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from bayesift.arrays import Floats, Ints
from bayesift.design.rows import Rows
from bayesift.marginal.base import stratify
from bayesift.marginal.glm.fitter import Fitter, NormalPrior
from bayesift.marginal.glm.likelihood import Likelihood

_MOST_LEVERAGE = 10  # in all, since a model may hold few of the columns
_MOST_ROWS = 1024  # of the prior
_MOST_CELLS = 5_000_000  # of the design whose leverages are found
_MOST_COLUMNS = 500
_PIECES = 1e4  # for each unit of the largest count


@dataclass(frozen=True)
class _WithPriorRows(Likelihood):
    """`rows` has the outcomes of `own`, and then those of the prior's rows. It has no columns."""

    own: Likelihood
    real: Likelihood
    kept: Ints  # the real rows that the prior's are made from

    def design(self, columns: Ints) -> Floats:
        return np.hstack([self.own.design(columns), self.real.design(columns)[:, self.kept]])


def with_prior_rows(fitter: Fitter, real: Likelihood, pilot: Ints) -> Fitter:
    own, seen = fitter.likelihood, real.rows
    kept, leverage = _thinned(_leverage(real, pilot))
    n = len(own.rows) + len(kept)
    largest = seen.y.max() + 1
    # Any count is Poisson once it is cut into enough pieces.
    pieces = _PIECES * largest if own.family.has_heavy_tail else 1
    rows = Rows.of(
        np.empty((n, 0)),
        pd.RangeIndex(n),
        y=np.r_[own.rows.y, seen.y[kept] / pieces],
        trials=np.r_[own.rows.trials, seen.trials[kept]],
        weights=np.r_[own.rows.weights, leverage * pieces / largest],
        offset=np.r_[own.rows.offset, seen.offset[kept] - np.log(pieces)],
    )
    return replace(
        fitter,
        likelihood=_WithPriorRows(own.family, rows, own.columns, own, real, kept),
        prior=partial(_on_first_rows, fitter.prior, len(own.rows)),
        pilot_eta=np.r_[fitter.pilot_eta, fitter.pilot_eta[kept]],
        like=None,
    )


def _on_first_rows(
    prior: NormalPrior, rows: int, coefficients: Ints, X: Floats
) -> tuple[Floats, Floats]:
    return prior(coefficients, X[:, :rows])


def _thinned(leverage: Floats) -> tuple[Ints, Floats]:
    """Some rows, and their parts of the whole leverage."""
    kept, shares = np.arange(len(leverage)), leverage / leverage.sum()
    if len(kept) > _MOST_ROWS:
        _, kept, shares = stratify(shares[None], np.full(1, _MOST_ROWS))
    return kept, shares * min(leverage.sum(), _MOST_LEVERAGE)


def _leverage(likelihood: Likelihood, pilot: Ints) -> Floats:
    """By least squares on all the columns, or on the pilot's if the table is large."""
    width, rows = len(likelihood.scale), likelihood.rows
    is_small = width <= _MOST_COLUMNS and width * len(rows) <= _MOST_CELLS
    X = likelihood.design(np.arange(width) if is_small else pilot)
    X *= np.sqrt(np.maximum(rows.weights, 1))  # A row of little weight needs a limit all the same.
    solved = np.linalg.pinv(X @ X.T, 1e-12, hermitian=True) @ X
    return np.asarray(np.maximum((solved * X).sum(axis=0), 1e-100))
