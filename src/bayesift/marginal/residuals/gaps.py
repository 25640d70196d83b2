"""Tell wild rows from the far end of a long tail: a gap parts them from all the others."""

import numpy as np

from bayesift.arrays import Floats

_CHANCE = np.log([0.1, 0.02])  # of such a gap, where it begins to count, and where it does in full
_RATIO = 1.8, 2.5  # across the gap, likewise
_MANY, _MANY_RATIO = (0.025, 0.06), 8  # From such a share of the rows, the ratio must be larger.
_CODE_RATIO = 5  # in its place for codes, which hardly a real spike at one value reaches
_MOST_SHARE = 0.3
_FEWEST_LEFT = 4  # rows that are neither tied nor codes
_LEAST_INDEX = 0.2  # of a tail; the normal's is about 0.25


def tame_by_gaps(sizes: Floats, counts: Floats, tied: float, coded: Floats) -> Floats:
    """About 0 for the residuals beyond a gap, and 1 for the others.

    `tied` is the share of the rows that have one same outcome, if that is large. `coded` is
    the part of the counts whose outcome looks like a code. Those may be many.

    The rows below a gap give Hill's index γ of the tail. If the k above it belonged to that tail,
    the log of the ratio across the gap would be exponential with the mean γ / k.
    """
    total = float(counts.sum())
    order, untied = np.flatnonzero(counts > 0), total * (1 - tied)
    order = order[np.argsort(-sizes[order], kind="stable")]
    logs, above = np.log(np.maximum(sizes[order], 1e-300)), np.cumsum(counts[order])
    # Beside many zeros, 2 is twice as far out as 1.
    needed = np.where(above <= 0.7 * untied, (1 + 2 * tied) * _for_many(above, total), np.inf)
    others = above - np.cumsum(coded[order])
    has_codes = (others <= above / 2) & (above + _FEWEST_LEFT <= untied)
    needed = np.where(has_codes, np.minimum(needed, _CODE_RATIO * _for_many(others, total)), needed)
    ratios = np.exp(np.minimum(-np.diff(logs), 100)) / needed[:-1]
    cuts = np.flatnonzero((above[:-1] <= _MOST_SHARE * total) & (ratios > _RATIO[0]))
    k, gaps = above[cuts], logs[cuts] - logs[cuts + 1]
    m = np.minimum(np.clip(untied / 10, 8, 100), (untied - k) / 2)
    sums = np.interp([k, k + m], np.r_[0, above], np.r_[0, np.cumsum(counts[order] * logs)])
    floor = logs[np.searchsorted(above, k + m + 0.5).clip(max=len(logs) - 1)]
    index = np.maximum((sums[1] - sums[0]) / m - floor, _LEAST_INDEX)
    log_chance = np.log(k) - m * np.log1p(k * gaps / (m * index))
    kept = np.ones(len(order))
    kept[cuts] -= np.interp(-log_chance, -_CHANCE, [0, 1]) * np.interp(ratios[cuts], _RATIO, [0, 1])
    tame = np.ones(len(sizes))
    tame[order] = np.cumprod(kept[::-1])[::-1]
    # Only a weight that falls as a power of the residual takes a steady share off its pull.
    lowest = np.exp(logs[cuts[kept[cuts] < 1].max(initial=-1) + 1])
    reach = (lowest / np.maximum(sizes, max(lowest, 1e-300))) ** 6 + 1e-30
    return np.asarray(reach ** (1 - tame))


def _for_many(rows: Floats, total: float) -> Floats:
    """Many rows that lie apart may be a kind of their own."""
    return np.asarray(np.interp((rows - 3) / total, _MANY, [1, _MANY_RATIO]))
