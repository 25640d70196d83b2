"""Factors whose levels lie within those of another."""

from dataclasses import replace

import numpy as np

from bayesift.arrays import Ints
from bayesift.design.collinearity import ALREADY_HELD
from bayesift.design.encoding import Encoding, Term
from bayesift.design.rows import Rows
from bayesift.errors import notes_on


def is_within(inner: Ints, outer: Ints) -> bool:
    """Does each level of the one factor lie in a single level of the other?"""
    home = np.zeros(inner.max() + 1, dtype=np.int64)
    home[inner] = outer
    return bool((home[inner] == outer).all())


def is_same(first: Ints, second: Ints) -> bool:
    return is_within(first, second) and is_within(second, first)


def without_held_factors(encoding: Encoding, rows: Rows) -> tuple[Encoding, Rows, list[str]]:
    """Leave out a candidate such as the state, beside an absorbed county or (1 | state)."""
    if rows.levels is None:
        return encoding, rows, []
    codes = dict(zip(encoding.by_level, rows.levels.T, strict=True))
    codings = {name: factor.coding for name, factor in encoding.by_level.items()}
    absorbed, random, shrunk = (
        [name for name in codes if codings[name] == coding]
        for coding in ("absorbed", "random", "shrunk")
    )
    held = [
        name
        for name in shrunk
        if any(is_within(codes[other], codes[name]) for other in absorbed)
        or any(is_same(codes[other], codes[name]) for other in random)
    ]
    if held:
        terms = tuple(Term(t.name, ()) if t.name in held else t for t in encoding.terms)
        encoding = replace(encoding, terms=terms)
        rows = replace(rows, levels=rows.levels[:, [name not in held for name in codes]])
    return encoding, rows, notes_on(ALREADY_HELD, held)
