"""What ordered and unordered classes share: their labels."""

from dataclasses import replace

import numpy as np

from bayesift.design.build import Design
from bayesift.design.formula import label
from bayesift.errors import BayesiftError, listing

MOST_CLASSES = 50


def with_classes(design: Design, family: str) -> Design:
    """Numbers become the labels of classes, in rising order."""
    outcome, rows = design.outcome, design.rows
    values, codes = np.unique(rows.y, return_inverse=True)
    if len(values) > MOST_CLASSES:
        examples = outcome.levels or [*map(label, values[:3])]
        raise BayesiftError(
            f"The outcome {outcome.name!r} has {len(values):,} different values, such as "
            f"{listing(examples[:3])}, and the {family} family takes at most {MOST_CLASSES} "
            "classes. Merge the rare ones."
        )
    if len(values) < 2:
        raise BayesiftError(
            f"The outcome {outcome.name!r} is constant, so there is nothing to explain."
        )
    outcome = replace(outcome, levels=outcome.levels or tuple(map(label, values)))
    return design._replace(outcome=outcome, rows=replace(rows, y=codes.astype(float)))
