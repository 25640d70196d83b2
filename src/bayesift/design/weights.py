"""What a row's weight means."""

from dataclasses import replace

import numpy as np

from bayesift.design.rows import Rows
from bayesift.errors import BayesiftError, choose

WEIGHT_TYPES = dict.fromkeys(["precision", "frequency", "sampling"])


def check_weight_type(weight_type: str | None, has_weights: bool) -> None:
    if weight_type is None:
        return
    choose(weight_type, WEIGHT_TYPES, "weight_type")
    if not has_weights:
        raise BayesiftError("weight_type says what the weights mean, but there are no weights.")


def settle_weights(rows: Rows, weight_type: str | None, default: str) -> tuple[Rows, str]:
    """The rows, with sampling weights scaled to a mean of 1, and the type of their weights."""
    weights = rows.weights
    if weight_type is None:
        weight_type = default
        if default == "sampling" and not (weights % 1).any() and (weights != 1).any():
            raise BayesiftError(
                "The weights are whole numbers, which could mean two things. If a row stands for "
                "that many observed rows, say weight_type='frequency'. If it stands for that many "
                "members of a population that was sampled, say weight_type='sampling'."
            )
    if weight_type != "sampling":
        return rows, weight_type
    relative = weights / weights.max()
    if relative.min() > 1 - 1e-12:  # A simple random sample needs no weights.
        return replace(rows, weights=np.ones(len(rows))), "precision"
    return replace(rows, weights=relative / relative.mean()), weight_type
