"""Summaries of coefficients and contrasts, whose posteriors have a spike at exactly zero."""

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.errors import check_number
from bayesift.posterior.mixture import Mixture

_ROWS_AT_ONCE = 512


def tails(level: float) -> Floats:
    check_number("level", level, 0, 1)
    return np.array([(1 - level) / 2, (1 + level) / 2])


def describe_effects(
    mixture: Mixture,
    x: Floats,
    shift: Floats,
    level: float,
    inclusion: Floats | None = None,
    conditional: bool = False,
) -> pd.DataFrame:
    """Summarise shift + x'w for each row of x, which runs over the mixture's `used` columns.

    `inclusion` is the probability that x'w is not 0, if that is known better than from the mixture.
    """
    slab = mixture.linear(x, cdf_at=-shift)
    inclusion = slab.mass if inclusion is None else inclusion
    mean = x @ mixture.mean[mixture.used]
    variance = mixture.exact_variance(x)
    exact = ~np.isnan(variance)
    rough = slab.mass * (slab.variance + (1 - slab.mass) * slab.mean**2)
    variance = np.where(exact & (mixture.least_df > 2), variance, rough)
    # Local empirical Bayes shrinks a weak model's coefficients to exactly 0, though they are in.
    shrunk_away = any((block.shrinkage == 0).any() for block in mixture.blocks)
    share = (
        np.minimum(slab.mass, inclusion) if shrunk_away else np.where(slab.mass > 0, inclusion, 0)
    )
    if conditional:
        with np.errstate(divide="ignore", invalid="ignore"):
            share = np.where(slab.mass > 0, share / inclusion, np.where(shrunk_away, 0, np.nan))
            sound = exact & (inclusion > 1e-9)
            second = np.where(sound, (variance + mean**2) / inclusion, 0)
            mean = np.where(sound, mean / inclusion, share * slab.mean)
            variance = np.where(
                sound, second - mean**2, share * (slab.variance + (1 - share) * slab.mean**2)
            )

    # The spike sits at x'w = 0. Where shift is not 0 there is no spike, and share is 1.
    wanted, share_, below = tails(level), np.nan_to_num(share)[:, None], slab.cdf[:, None]
    left, right = wanted < share_ * below, wanted > 1 - share_ * (1 - below)
    within = np.where(left, wanted, wanted - (1 - share_)) / np.maximum(share_, 1e-300)
    quantiles = mixture.linear(
        x, probabilities=np.where(left | right, within, 0.5).clip(1e-15, 1 - 1e-15)
    ).quantiles
    lower, upper = (
        np.where(left | right | (share_ == 1), quantiles, 0) + (shift + 0 * share)[:, None]
    ).T
    mean = mean + shift if mixture.least_df > 1 else np.where(slab.mass > 0, np.nan, shift)
    p_positive = share * (1 - slab.cdf) + (1 - share) * (shift > 0)
    columns = {"mean": mean, "sd": np.sqrt(np.maximum(variance, 0)), "lower": lower, "upper": upper}
    return pd.DataFrame({"inclusion": inclusion, **columns, "p_positive": p_positive})


def describe_coefficients(
    mixture: Mixture, intercept: bool, inclusion: Floats, level: float, conditional: bool
) -> pd.DataFrame:
    """One row for each coefficient, on the data's own scale."""
    used, parts = mixture.used, []
    for start in range(0, len(used), _ROWS_AT_ONCE):
        own = used[start : start + _ROWS_AT_ONCE]
        x = np.eye(len(own), len(used), start)
        if intercept and start == 0:
            x[0] -= mixture.centre[used]
        part = describe_effects(mixture, x, mixture.origin[own], level, inclusion[own], conditional)
        parts.append(part.to_numpy())
    table = np.full((len(inclusion), 6), np.nan if conditional else 0.0)
    table[used], table[:, 0] = np.concatenate([np.empty((0, 6)), *parts]), inclusion
    return pd.DataFrame(table, columns=["inclusion", "mean", "sd", "lower", "upper", "p_positive"])


def exponentiated(table: pd.DataFrame) -> pd.DataFrame:
    """Ratios: the mean is the geometric one, and the sd is by the delta method."""
    ratios = {name: np.exp(table[name].clip(upper=700)) for name in ("mean", "lower", "upper")}
    return table.assign(**ratios, sd=ratios["mean"] * table["sd"])
