"""From cross-products with a column for every level to those of any other coding."""

from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.design.cross_products import QRCrossProducts
from bayesift.design.encoding import Encoding, Part, level_codes
from bayesift.design.formula import Expression, Factor
from bayesift.errors import NeedsRows

_LACKING = (
    "To centre the numbers in an interaction, as is done without heredity, Moments must hold all "
    "its lower terms. Add them to the formula, or fit the table itself."
)


def with_centres(
    parts: dict[Expression, Part], held: Encoding, products: QRCrossProducts
) -> dict[Expression, Part]:
    """Give each number its mean, which is NaN if it is held only within interactions."""
    means = {
        term.parts[0].expression: tuple(products.mean[slice(*held.edges[t : t + 2])].tolist())
        for t, term in enumerate(held.terms)
        if len(term.parts) == 1
    }
    return {
        e: part if part.levels else part._replace(centre=means.get(e, (np.nan,) * part.width))
        for e, part in parts.items()
    }


def recoded(products: QRCrossProducts, source: Encoding, target: Encoding) -> QRCrossProducts:
    # The rows are the source's columns, y, and a constant.
    matrix = np.zeros((len(source.labels) + 2, len(target.labels) + 1))
    matrix[-2, -1] = 1
    held: dict[frozenset[Expression], tuple[tuple[Part, ...], slice]] = {
        frozenset(p.expression for p in term.parts): (term.parts, slice(*source.edges[s : s + 2]))
        for s, term in enumerate(source.terms)
    }
    held[frozenset()] = (), slice(-1, None)
    for t, term in enumerate(target.terms):
        if not term.labels:
            continue
        new = {part.expression: part for part in term.parts}
        # Multiply out (x - centre): each centred number is either kept or replaced by -centre.
        choices = ([True] if part.centre is None else [True, False] for part in term.parts)
        for kept in product(*choices):
            lower = frozenset(e for e, keep in zip(new, kept, strict=True) if keep)
            if lower not in held:
                raise NeedsRows(_LACKING)
            old, rows = held[lower]
            blocks: dict[Expression, Any]
            blocks = {p.expression: _block(p, new[p.expression]) for p in old}
            blocks |= {e: -np.array([new[e].centre]) for e in new if e not in lower}
            # The target may spell a:b as b:a.
            axes = [1 + list(blocks).index(expression) for expression in new]
            whole = reduce(np.kron, blocks.values())
            whole = whole.reshape(-1, *(b.shape[1] for b in blocks.values())).transpose(0, *axes)
            matrix[rows, slice(*target.edges[t : t + 2])] = whole.reshape(len(whole), -1)
    if np.isnan(matrix).any():
        raise NeedsRows(_LACKING)
    products = products @ matrix[:-1]
    return replace(products, mean=products.mean + matrix[-1])


def _block(old: Part, new: Part) -> Floats:
    if old.levels is None or new.levels is None:
        return new.contrasts
    levels = Factor(pd.Categorical(old.levels))
    return new.contrasts[level_codes(new.expression.name, new.levels, levels)]
