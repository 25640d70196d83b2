"""From cross-products with a column for every level to those of any other coding."""

from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.design.cross_products import QRCrossProducts
from bayesift.design.encoding import Encoding, Variable, level_codes
from bayesift.design.formula import Expression, Factor
from bayesift.errors import NeedsRows

_LACKING = (
    "To centre the numbers in an interaction, as is done without heredity, Moments must hold all "
    "its lower terms. Add them to the formula, or fit the table itself."
)


def with_centres(
    variables: dict[Expression, Variable], held: Encoding, products: QRCrossProducts
) -> dict[Expression, Variable]:
    """Give each number its mean, which is NaN if it is held only within interactions."""
    means = {
        term.variables[0].expression: tuple(products.mean[held.span(t)].tolist())
        for t, term in enumerate(held.terms)
        if len(term.variables) == 1
    }
    return {
        e: v if v.levels else v._replace(centre=means.get(e, (np.nan,) * v.width))
        for e, v in variables.items()
    }


def recoded(products: QRCrossProducts, source: Encoding, target: Encoding) -> QRCrossProducts:
    matrix = recoding(source, target)
    products = products @ matrix[:-1]
    return replace(products, mean=products.mean + matrix[-1])


def recoding(source: Encoding, target: Encoding) -> Floats:
    """From the source's columns, y and a constant, to the target's columns and y."""
    matrix = np.zeros((len(source.labels) + 2, len(target.labels) + 1))
    matrix[-2, -1] = 1
    held = {frozenset(v.expression for v in t.variables): s for s, t in enumerate(source.terms)}
    for t, term in enumerate(target.terms):
        if not term.labels:
            continue
        new = {v.expression: v for v in term.variables}
        # Multiply out (x - centre): each centred number is either kept or replaced by -centre.
        choices = ([True] if v.centre is None else [True, False] for v in term.variables)
        for kept in product(*choices):
            lower = frozenset(e for e, keep in zip(new, kept, strict=True) if keep)
            if lower and lower not in held:
                raise NeedsRows(_LACKING)
            old = source.terms[held[lower]].variables if lower else ()
            rows = source.span(held[lower]) if lower else slice(-1, None)
            blocks: dict[Expression, Any] = {v.expression: _block(v, new) for v in old}
            blocks |= {e: -np.array([new[e].centre]) for e in new if e not in lower}
            # The target may spell a:b as b:a.
            axes = [1 + list(blocks).index(expression) for expression in new]
            whole = reduce(np.kron, blocks.values())
            whole = whole.reshape(-1, *(b.shape[1] for b in blocks.values())).transpose(0, *axes)
            matrix[rows, target.span(t)] = whole.reshape(len(whole), -1)
    if np.isnan(matrix).any():
        raise NeedsRows(_LACKING)
    return matrix


def _block(old: Variable, codings: dict[Expression, Variable]) -> Floats:
    new = codings[old.expression]
    if old.levels is None or new.levels is None:
        return new.contrasts
    levels = Factor(pd.Categorical(old.levels))
    return new.contrasts[level_codes(new.expression.name, new.levels, levels)]
