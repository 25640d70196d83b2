"""Summaries of coefficients and contrasts, whose posteriors have a spike at exactly zero."""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from bayesift.arrays import Floats, Ints
from bayesift.design.levels.equations import sparse_rows
from bayesift.errors import check_number
from bayesift.posterior.mixture import Mixture

COLUMNS = ["mean", "sd", "lower", "upper"]
_ROWS_AT_ONCE = 512
_DRAWS = 512


def tails(level: float) -> Floats:
    """The probabilities at the two ends of an equal-tailed credible interval."""
    check_number("level", level, 0, 1)
    return np.array([(1 - level) / 2, (1 + level) / 2])


def describe_effects(
    mixture: Mixture,
    x: Floats,
    shift: Floats,
    ends: Floats,
    inclusion: Floats | None = None,
    conditional: bool = False,
    noise: Floats | float = 0,
) -> pd.DataFrame:
    """Summarise shift + x'w for each row of x, which runs over the mixture's `used` columns.

    `inclusion` is the probability that x'w is not 0, if that is known better than from the mixture.
    `noise` is more variance, in units of the noise variance.
    """
    slab = mixture.linear(x, noise, cdf_at=-shift)
    inclusion = slab.mass if inclusion is None else inclusion
    mean, variance = x @ mixture.mean[mixture.used], mixture.exact_variance(x, noise)
    exact = ~np.isnan(variance) & (mixture.least_df > 2)
    # Local empirical Bayes shrinks a weak model's coefficients to exactly 0, though they are in.
    shrunk_away = any((block.shrinkage == 0).any() for block in mixture.blocks)
    share = np.minimum(slab.mass, inclusion) if shrunk_away else inclusion * (slab.mass > 0)
    known = np.ones(len(x))
    if conditional:
        known[(slab.mass == 0) & (not shrunk_away)] = np.nan
        given, exact = np.maximum(inclusion, 1e-300), exact & (inclusion > 1e-9)
        share, second = share / given, np.where(exact, variance + mean**2, 0) / given
        mean = np.where(exact, np.where(exact, mean, 0) / given, share * slab.mean)
        variance = second - mean**2
    mass = share if conditional else slab.mass
    variance = np.where(exact, variance, mass * (slab.variance + (1 - mass) * slab.mean**2))
    lower, upper = _spiked_quantiles(mixture, x, noise, ends, share, slab.cdf).T
    columns = {
        "mean": mean + shift if mixture.least_df > 1 else np.where(slab.mass > 0, np.nan, shift),
        "sd": np.sqrt(np.maximum(variance, 0)),
        "lower": lower + shift,
        "upper": upper + shift,
        "p_positive": share * (1 - slab.cdf) + (1 - share) * (shift > 0),
    }
    return pd.DataFrame({"inclusion": inclusion, **{k: v * known for k, v in columns.items()}})


def _spiked_quantiles(
    mixture: Mixture, x: Floats, noise: Floats | float, wanted: Floats, share: Floats, below: Floats
) -> Floats:
    """Of x'w, which is 0 but for a `share`, of which `below` is negative."""
    share, below = share[:, None], below[:, None]
    left, right = wanted < share * below, wanted > 1 - share * (1 - below)
    smooth = left | right | (share == 1)
    within = np.where(left, wanted, wanted - (1 - share)) / np.maximum(share, 1e-300)
    probabilities = np.where(smooth, within, 0.5).clip(1e-15, 1 - 1e-15)
    return np.where(smooth, mixture.linear(x, noise, probabilities).quantiles, 0)


def describe_coefficients(
    mixture: Mixture, intercept: bool, inclusion: Floats, ends: Floats, conditional: bool
) -> pd.DataFrame:
    """One row for each coefficient, on the data's own scale.

    Given inclusion, it is the term's own effect. Otherwise, and for the base model, any
    background is added to that.
    """
    used, parts = mixture.used, []
    for start in range(0, len(used), _ROWS_AT_ONCE):
        x = _picking(mixture, intercept, own := used[start : start + _ROWS_AT_ONCE])
        part = describe_effects(mixture, x, mixture.origin[own], ends, inclusion[own], conditional)
        parts.append(part.to_numpy())
    table = np.full((len(inclusion), 6), np.nan if conditional else 0.0)
    table[used], table[:, 0] = np.concatenate([np.empty((0, 6)), *parts]), inclusion
    if mixture.background is not None and conditional and mixture.base:
        base = mixture.blocks[0].columns[0, : mixture.base]
        table[base, 1:] = _described_whole(mixture, intercept, base, ends)
    elif mixture.background is not None and not conditional:
        table[:, 1:] = _with_background(mixture, intercept, table, ends)
    return pd.DataFrame(table, columns=["inclusion", *COLUMNS, "p_positive"])


def whole_coefficients(
    mixture: Mixture, intercept: bool, own: Ints
) -> tuple[Floats, Floats, Floats]:
    """Each is shift + x'w, with more variance. Returns x, the shift and that variance."""
    x, shift = _picking(mixture, intercept, own), mixture.origin[own]
    if mixture.background is None:
        return x, shift, np.zeros(len(own))
    picks = sparse_rows(np.ones(len(own)), own, np.arange(len(own) + 1), len(mixture.centre))
    pulled, mean, variance = mixture.background.linear(picks)
    return x + pulled, shift + mean, variance


def _picking(mixture: Mixture, intercept: bool, own: Ints) -> Floats:
    """The x that give these coefficients, less their origin."""
    x = np.asarray(own[:, None] == mixture.used, dtype=float)
    if intercept:
        x[own == 0] -= mixture.centre[mixture.used]
    return x


def _with_background(mixture: Mixture, intercept: bool, table: Floats, ends: Floats) -> Floats:
    """An effect of its own is too rare to move most columns' intervals, so theirs are normal."""
    background, (inclusion, own_mean, own_sd) = mixture.background, table[:, :3].T
    assert background is not None
    draws = mixture.draw(_DRAWS, np.random.default_rng(0))
    mean, sd = background.coefficients, np.sqrt(background.variances(draws, mixture.noise))
    lower, upper = mean + np.outer(ndtri(ends), sd)
    positive = ndtr(np.divide(mean, sd, out=np.full(len(sd), -np.inf), where=sd > 0))
    whole = np.column_stack([own_mean + mean, np.hypot(own_sd, sd), lower, upper, positive])
    likely = np.flatnonzero(inclusion > ends[0] / 2)
    for own in np.array_split(likely, 1 + len(likely) // _ROWS_AT_ONCE) if len(likely) else ():
        whole[own] = _described_whole(mixture, intercept, own, ends)
    return whole


def _described_whole(mixture: Mixture, intercept: bool, own: Ints, ends: Floats) -> Floats:
    x, shift, noise = whole_coefficients(mixture, intercept, own)
    return describe_effects(mixture, x, shift, ends, noise=noise).to_numpy()[:, 1:]


def exponentiated(table: pd.DataFrame, scale: float = 1.0) -> pd.DataFrame:
    """Ratios: the mean is the geometric one, and the sd is by the delta method."""
    ratios = {n: np.exp((scale * table[n]).clip(upper=700)) for n in ("mean", "lower", "upper")}
    return table.assign(**ratios, sd=ratios["mean"] * scale * table["sd"])
