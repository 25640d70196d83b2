"""A few sums that tell whether two fits had the same rows and outcome, and reveal no one row."""

from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.cross_products import CrossProducts
from bayesift.design.rows import Rows


class Fingerprint(NamedTuple):
    rows: Floats  # how many were used, and the sum of the places of the others
    weights: Floats  # their sum, and that of their logs
    outcome: Floats  # its mean and spread, and the sum of the trials
    shape: Floats | None = None  # of its distribution. This and the next need the rows
    order: float | None = None  # the only one that changes when the rows are shuffled

    @classmethod
    def of(cls, products: CrossProducts, rows: Rows | None, repeated: bool) -> "Fingerprint":
        """With `repeated`, the weights count rows."""
        weights = np.array([products.weight, products.log_weights])
        if rows is None:
            mean, spread = products.mean[-1], np.sqrt(products.squares[-1]) or 1
            outcome = np.array([mean / spread, np.log(spread), products.n])
            return cls(np.array([products.n, 0.0]), weights, outcome)
        y = _one_number(rows)
        mean = rows.weights @ y / products.weight
        spread = np.sqrt(rows.weights @ (y - mean) ** 2) or 1
        counts = rows.given_weights if repeated else np.ones(len(rows))
        z = (y - mean) * np.sqrt(rows.weights / counts) / spread
        return cls(
            np.array([products.n, rows.gaps], float),
            weights,
            np.array([mean / spread, np.log(spread), counts @ rows.trials]),
            np.array([counts @ np.abs(z), counts @ (z * z * z)]),
            float(counts * z @ np.random.default_rng(0).random(len(z))),
        )


def _one_number(rows: Rows) -> Floats:
    """Partial likelihoods are comparable only if their times and strata agree too."""
    parts = [part for part in (rows.exit, rows.entry, rows.stratum) if part is not None]
    return rows.y + sum(np.sqrt(2 + j) * part / (part.max() or 1) for j, part in enumerate(parts))
