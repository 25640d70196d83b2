"""The difference, or the odds or rate ratio, between two stated rows."""

from typing import Any

import numpy as np
import pandas as pd

from bayesift.errors import BayesiftError
from bayesift.families import CountFamily
from bayesift.io import find_column
from bayesift.io.table import matching_columns
from bayesift.posterior.effects import describe_effects, exponentiated, tails
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.new_rows import as_source, encode_new
from bayesift.study import ModelData

_DRAWS = 40_000


def contrast(
    study: ModelData,
    mixture: Mixture,
    unused: frozenset[str],
    pair: tuple[Any, Any],
    ratio: bool,
    level: float,
) -> pd.Series:
    """On the link scale it is exact. A difference of risks or counts comes from draws."""
    family, frames = study.family, [as_source(study, row).frame for row in pair]
    if (sizes := [len(frame) for frame in frames]) != [1, 1]:
        raise BayesiftError(f"contrast takes two single rows, not {sizes[0]} and {sizes[1]}.")
    stated = _stated_columns(study, frames)
    skip, given = set(unused), dict.fromkeys(["offset", "trials"])
    if ratio or not isinstance(family, CountFamily):
        # Terms of which nothing is said cancel, and so does such an offset.
        for term in study.encoding.terms:
            if not any(stated.intersection(part.expression.columns) for part in term.parts):
                skip.add(term.name)
        given = dict.fromkeys(["offset"] if stated & {*study.outcome.columns("offset")} else [])
    a, b = (encode_new(study, row, skip, given) for row in pair)
    if not (a.complete[0] and b.complete[0]):
        raise BayesiftError("A row of the contrast has a missing value.")
    xa, certain_a = a.centred(mixture, study.encoding.intercept, slice(1))
    xb, certain_b = b.centred(mixture, study.encoding.intercept, slice(1))

    if isinstance(family, CountFamily) and not ratio:
        draws = mixture.draw(min(_DRAWS, 2**25 // (xa.size + 1)), np.random.default_rng(0))
        gaps = family.mean(certain_a + draws @ xa[0], a.roles["trials"])
        gaps = gaps - family.mean(certain_b + draws @ xb[0], b.roles["trials"])
        values = gaps.mean(), gaps.std(), *np.quantile(gaps, tails(level)), (gaps > 0).mean()
        return pd.Series(values, ["mean", "sd", "lower", "upper", "p_positive"], name="difference")
    table = describe_effects(mixture, xa - xb, certain_a - certain_b, level).drop(
        columns="inclusion"
    )
    if isinstance(family, CountFamily):
        return exponentiated(table).iloc[0].rename(family.ratio)
    return table.iloc[0].rename("difference")


def _stated_columns(study: ModelData, frames: list[pd.DataFrame]) -> set[str]:
    """The fit's columns that the rows give. Others are fine in a whole row, slips in a part."""
    known = [*study.encoding.columns(), *study.outcome.columns("offset")]
    names = [name for frame in frames for name in frame.columns]
    stated = {match for name in names for match in matching_columns(name, known)}
    if not stated >= {*known}:
        spare = [name for role in study.outcome.sources for name in study.outcome.columns(role)]
        for name in names:
            find_column(name, list(dict.fromkeys([*known, *spare])))
    return stated
