"""The difference, or the odds or rate ratio, between two stated rows."""

from typing import Any

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.design.data import ModelData
from bayesift.design.new_rows import as_source, encode_new
from bayesift.design.rows import Rows
from bayesift.errors import BayesiftError
from bayesift.fitting.records import FitRecord
from bayesift.io import find_column
from bayesift.io.table import matching_columns
from bayesift.posterior.effects import COLUMNS, describe_effects, exponentiated
from bayesift.summaries.coefficients import check_ratios
from bayesift.summaries.prediction import class_index
from bayesift.summaries.undetermined import doubt_of_pair

_DRAWS = 40_000


def contrast(fit: FitRecord, a: Any, b: Any, ratio: bool, ends: Floats) -> Any:
    """On the link scale it is exact. A difference of risks or counts comes from draws."""
    if ratio:
        check_ratios(fit)
    data, posterior, on_link_scale = fit.data, fit.posterior, ratio or fit.predictive.is_linear
    frames = [as_source(data, row).frame for row in (a, b)]
    if (sizes := [len(frame) for frame in frames]) != [1, 1]:
        raise BayesiftError(f"contrast takes two single rows, not {sizes[0]} and {sizes[1]}.")
    stated = _stated_columns(data, frames)
    skip, given = set(fit.unused_terms), dict.fromkeys(["offset", "trials"])
    if on_link_scale:  # Terms of which nothing is said cancel, and so does such an offset.
        for term in data.encoding.terms:
            if not any(stated.intersection(part.expression.columns) for part in term.variables):
                skip.add(term.name)
        given = dict.fromkeys(["offset"] if stated & {*data.outcome.columns("offset")} else [])
    pair = [encode_new(data, row, skip, given).rows for row in (a, b)]
    if not all(map(len, pair)) or any(np.isnan(row.X).any() for row in pair):
        raise BayesiftError("A row of the contrast has a missing value or an unseen level.")
    a, b = map(fit.centred, pair)
    classes: Any = class_index(fit)
    doubt = fit.doubt_between(*pair)
    unseen = doubt_of_pair(fit, pair[0], pair[1], on_link_scale)
    if on_link_scale:
        doubt = doubt + unseen
        noise = max(doubt.trace() - 2 * doubt[0, 1], 0)
        table = describe_effects(posterior, a.X - b.X, a.offset - b.offset, ends, noise=noise)
        table = (exponentiated(table, fit.ratio_scale) if ratio else table).drop(
            columns="inclusion"
        )
        if len(table) > 1:  # Each class has its own, against the first.
            return table.set_axis(classes).iloc[1:]
        return table.iloc[0].rename(fit.ratio if ratio else "difference")
    rng = np.random.default_rng(0)
    draws = posterior.draw(min(_DRAWS, 2**25 // (a.X.size + 1)), rng)
    noises = rng.multivariate_normal(np.zeros(2), doubt, len(draws)).T

    def gaps_under(noises: Floats) -> Floats:
        first, second = (
            fit.predictive.means_under(row, draws, _noise_of(row, noise))[0]
            for row, noise in zip((a, b), noises, strict=True)
        )
        return np.asarray(first - second)

    mean = (gaps := gaps_under(noises)).mean(axis=-1)
    if unseen.any():
        gaps = gaps_under(noises + rng.multivariate_normal(np.zeros(2), unseen, len(draws)).T)
    values = mean, gaps.std(axis=-1), *np.quantile(gaps, ends, axis=-1), (gaps > 0).mean(axis=-1)
    columns = dict(zip([*COLUMNS, "p_positive"], values, strict=True))
    return (
        pd.Series(columns, name="difference") if classes is None else pd.DataFrame(columns, classes)
    )


def _noise_of(row: Rows, noise: Floats) -> Floats:
    """Each class of a stacked row has the same draws in another order, or they would cancel."""
    return np.array([np.roll(noise, k) / min(len(row), 2) ** 0.5 for k in range(len(row))])


def _stated_columns(data: ModelData, frames: list[pd.DataFrame]) -> set[str]:
    """The fit's columns that the rows give. Others are fine in a whole row, slips in a part."""
    known = [*data.encoding.columns(), *data.outcome.columns("offset")]
    names = [name for frame in frames for name in frame.columns]
    stated = {match for name in names for match in matching_columns(name, known)}
    if not stated >= {*known}:
        spare = [name for role in data.outcome.sources for name in data.outcome.columns(role)]
        for name in names:
            find_column(name, list(dict.fromkeys([*known, *spare])))
    return stated
