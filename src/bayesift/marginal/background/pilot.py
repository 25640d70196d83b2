"""Learn the size of the background and of the effects, by a short run of a cheaper model.

Each standardised column has a coefficient that is 0 or normal. The rows are rotated to the
background's eigenvectors, where its variance only reweighs them.
"""

from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.collinearity import forward_path
from bayesift.design.partialling import project_out
from bayesift.kernels.lanes import padded
from bayesift.kernels.spike_and_slab import Regression, draw_coefficients
from bayesift.marginal.background.columns import BackgroundColumns, Spectrum, inverse_root
from bayesift.priors.wide import background_prior, size_prior, slab_prior

_SCANS, _BURN_IN = 1000, 150
_CELLS = 500_000  # that one scan may read
_LEAST_COLUMNS = 500
_G_QUANTILE = 0.7  # The search's prior on g falls steeply below this, and slowly above.
_SIZE_QUANTILE = 0.7  # To expect too few effects costs more than to expect too many.
_LEAST_SHARE = 0.04  # that is worth the loss of exact zeros
_FADING = 0.3, 0.5  # the probabilities of a background at which it sets in, and is in full


class Sizes(NamedTuple):
    """Variances are those of a standardised column's coefficient, in units of the noise."""

    ratio: float  # of the background's variance to the noise's, in the average row
    variance: float  # that this gives each column
    g: float
    size: float  # how many columns have an effect of their own
    own_variances: Floats  # by column: the posterior mean square of its own effect
    noise: float = 1.0  # its variance, on the outcome's own scale


def learn_sizes(
    columns: BackgroundColumns,
    spectrum: Spectrum,
    df: int,
    effective_n: float,
    n: float,
    wideness: float,
    mode: Ints,
) -> Sizes:
    """The background's share is its posterior mean, fading to 0 as the data speak against one.

    `effective_n` is the model prior's count of the rows, and `n` the g-prior's. The run starts
    from the columns of the `mode`. They are made orthonormal, as a g-prior sees them, or else
    those that hide one another would need huge coefficients.
    """
    values, vectors = spectrum
    p, height = len(columns.among), len(values)
    unevenness = max(df * (values @ values) / values.sum() ** 2 - 1, 0)
    ratios, log_ratio_prior = background_prior(wideness, unevenness)
    gs, log_g_prior = slab_prior(wideness, n)
    places = np.union1d(_shortlist(columns), mode)
    Z, precisions = padded(len(places), height), padded(len(ratios), height) + 1
    Z[:, :height] = columns.block(places).T @ vectors
    held = np.searchsorted(places, mode)
    mixing = inverse_root(Z[held] @ Z[held].T)
    Z[held] = mixing @ Z[held]
    precisions[:, :height] = 1 / (1 + np.outer(ratios * df / values.sum(), values))
    squares = precisions @ (Z**2).T
    # g is measured against what the whitening leaves of the average column.
    ridges = (precisions[:, :height] @ values / values.sum())[:, None] / gs
    log_prior = (log_ratio_prior + np.log(precisions).sum(axis=1) / 2)[:, None] + log_g_prior
    # Among correlated columns many effects mimic a background, which is then the simpler account.
    log_odds = np.diff(size_prior(wideness / (1 + unevenness), p, effective_n, len(places)))

    rng, beta, residuals = np.random.default_rng(0), np.zeros(len(places)), padded(height)
    residuals[:height] = columns.partialled.y @ vectors / np.sqrt(columns.partialled.rss)
    beta[held] = Z[held] @ residuals
    residuals -= beta[held] @ Z[held]
    by_ratio, by_g, own_variances = np.zeros(len(ratios)), np.zeros(len(gs)), np.zeros(p)
    sizes, noises, log_ridges = [], [], np.log(ridges)
    for step in range(_SCANS):
        size = np.count_nonzero(beta)
        misfits = (precisions @ residuals**2)[:, None] + ridges * (beta @ beta)
        logs = log_prior + (size * log_ridges - (df + size) * np.log(misfits)) / 2
        posterior = np.exp(logs - logs.max())
        posterior /= posterior.sum()
        drawn = np.searchsorted(np.cumsum(posterior), rng.random() * (1 - 1e-9))
        i, j = divmod(int(drawn), len(gs))
        noise = misfits[i, j] / rng.chisquare(df + size)
        if step >= _BURN_IN:
            by_ratio += posterior.sum(axis=1)
            sizes.append(size)
            own_variances[places] += beta**2 / noise / (_SCANS - _BURN_IN)
            noises.append(noise)
            by_g += (size + 1e-9) * posterior.sum(axis=0)  # With no effects it is only the prior.
        problem = Regression(Z, precisions[i], squares[i], noise, ridges[i, j], log_odds)
        residuals *= precisions[i]
        draw_coefficients(
            problem, beta, residuals, rng.logistic(size=len(Z)), rng.standard_normal(len(Z))
        )
        residuals /= precisions[i]
    own_variances[mode] = mixing**2 @ own_variances[mode]
    by_ratio, by_g = by_ratio / by_ratio.sum(), by_g / by_g.sum()
    share = by_ratio @ (ratios / (1 + ratios)) * np.interp(1 - by_ratio[0], _FADING, [0, 1])
    ratio = round(share / (1 - share), 2) if share > _LEAST_SHARE else 0.0
    g = gs[np.searchsorted(np.cumsum(by_g), _G_QUANTILE)]
    effects = float(np.quantile(sizes, _SIZE_QUANTILE))
    noise = float(np.mean(noises)) * columns.partialled.rss
    return Sizes(ratio, ratio * df / values.sum(), g, effects, own_variances, noise)


def _shortlist(columns: BackgroundColumns) -> Ints:
    """Among very many, the columns that do best alone, or beside a few strong ones."""
    partialled, p = columns.partialled, len(columns.among)
    if p <= (most := max(_LEAST_COLUMNS, _CELLS // len(partialled.y))):
        return np.arange(p)
    path, _ = forward_path(partialled, columns.among, min(10, partialled.df // 4))
    outcomes = np.column_stack([partialled.y, partialled.y])
    outcomes[:, 1] = project_out(np.linalg.qr(partialled[path])[0], partialled.y)
    scores = np.abs(columns.inner(outcomes / np.linalg.norm(outcomes, axis=0))).max(axis=0)
    scores[np.isin(columns.among, path)] = np.inf
    return np.sort(np.argsort(-scores, kind="stable")[:most])
