"""Each term alone."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import betainc, expit, logit

from bayesift.api.arguments import takes
from bayesift.arrays import Floats
from bayesift.design.data import ModelData
from bayesift.design.spec import ModelSpec
from bayesift.design.stacking import stacked
from bayesift.errors import check_number, warn
from bayesift.families import Family
from bayesift.fitting.adapt import adapt
from bayesift.fitting.error_choice import ErrorChoice
from bayesift.fitting.levels.corrections import factor_alone
from bayesift.fitting.options import ScreenOptions
from bayesift.fitting.prepare import prepare
from bayesift.fitting.records import Priors
from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.curves import read_curve
from bayesift.marginal.g_priors import GPriorMarginal
from bayesift.priors import Prior, Uniform, as_prior

_LOG_SPACING = 0.4
_FEW_TERMS = 10


@takes(ScreenOptions)
def screen(spec: ModelSpec, options: ScreenOptions) -> pd.DataFrame:
    """Add each term alone to the base model. The data are given as for `select`.

    Returns, by term: `r2`, `f`, `p_value`, `log_bayes_factor` and `inclusion`, with the notes in
    `.attrs["notes"]`. For binary and counts, `f` is the likelihood ratio statistic per column.
    Unless `prior_inclusion` is given, `inclusion` allows for the number of terms.
    """
    prior = Priors(as_prior(options.prior), Uniform()).prior
    if (share := options.prior_inclusion) is not None:
        check_number("prior_inclusion", share, 0, 1)
    data, family = prepare(spec, options, prior.centring(True, False), heredity=False, singly=True)
    whitened, choice = adapt(data, family, prior, options.errors, prior.adapts, np.empty(0, int))
    factors = {
        data.layout.names[t]: factor_alone(data, family, prior, t, choice.row_errors)
        for t in np.flatnonzero(data.layout.widths == 0).tolist()
    }
    data = stacked(whitened if choice.whitening is None else choice.whitening.data)
    data = replace(data, layout=(layout := data.layout.searched()))
    marginal = family.marginal(replace(data, adjustment=choice.adjustment), prior)
    warnings = [*choice.warnings, *marginal.warnings]
    for warning in warnings:
        warn(warning)

    if choice.sandwich is None or not len(layout):
        scores = _scores(marginal)
    else:
        scores = _robust_scores(data, family, prior, choice)
    columns = ["r2", "f", "p_value", "log_bayes_factor"]
    table = pd.DataFrame(scores.T, pd.Index(layout.names, name="term"), columns)
    for name, values in factors.items():
        table.loc[name] = values
    evidence = table["log_bayes_factor"].to_numpy()
    prior_log_odds = _learned_log_odds(evidence) if share is None else logit(share)
    table["inclusion"] = expit(evidence + prior_log_odds)
    if len(layout) + len(layout.always) < len(layout.reported):
        table = table.reindex([name for name in layout.reported if name not in layout.always])
        table = table.fillna({"inclusion": 0})
    notes = [*data.notes, *choice.notes, *marginal.notes, *warnings]
    table.attrs = {"notes": notes, "n_rows": data.n_rows}
    return table


def _learned_log_odds(log_bayes_factors: Floats) -> Floats:
    """Each term's prior log odds, from what the others say about the share of real terms.

    The share has a symmetric beta prior. That is narrow for a few terms, and for many it keeps
    enough mass on there being none. The odds are at most even, since correlated terms repeat
    one another's evidence.
    """
    shape = 1 / np.log1p(max(len(log_bayes_factors), 1) / _FEW_TERMS)
    edges = np.asarray(expit(np.r_[-np.inf, np.linspace(-20, 20, 401), np.inf]))
    masses, shares = np.diff(betainc(shape, shape, edges)), (edges[1:] + edges[:-1]) / 2
    rounded = np.nan_to_num(log_bayes_factors).clip(-30, 30).round(2)
    values, place, counts = np.unique(rounded, return_inverse=True, return_counts=True)
    each = np.log1p(np.outer(np.expm1(values), shares))
    others = counts @ each - each + np.log(masses.clip(min=1e-300))
    weights = np.exp(others - others.max(axis=1, keepdims=True))
    odds: Floats = (weights @ shares) / (weights @ (1 - shares))
    return np.asarray(np.log(odds[place].clip(max=1)))


def _scores(marginal: MarginalLikelihood) -> Floats:
    """r2, f, the p value and the log Bayes factor, of shape (4, terms)."""
    log_bayes_factor, r2 = _single_columns(marginal)
    rest = np.flatnonzero(np.isnan(r2))
    log_bayes_factor[rest], r2[rest], _ = marginal.score(rest[:, None])
    log_bayes_factor += marginal.score_offset
    return np.array([*marginal.classical(np.arange(len(r2))[:, None], r2), log_bayes_factor])


def _robust_scores(data: ModelData, family: Family, prior: Prior, choice: ErrorChoice) -> Floats:
    """Each term's likelihood is tempered by its own design effect, as in a robust score test.

    The scores, with the log of the p value, are nearly linear in the factor, so a few will do.
    """
    sandwich, strength = choice.sandwich_of(data.base_alone(), family), choice.strength
    factors = sandwich.design_effects(data.layout) ** -strength
    low, high = factors.min() / 1.001, factors.max()
    nodes = np.geomspace(low, high, 2 + int(np.log(high / low) / _LOG_SPACING))
    total = np.zeros((4, len(factors)))
    for node, unit in zip(nodes, np.eye(len(nodes)), strict=True):
        if (shares := np.interp(factors, nodes, unit)).any():
            adjustment = sandwich.tempered(np.full(len(sandwich.rows), node), strength)
            scores = _scores(family.marginal(replace(data, adjustment=adjustment), prior))
            with np.errstate(divide="ignore"):
                scores[2] = np.log(scores[2])
            total += shares * np.where(shares > 0, scores, 0)
    total[2] = np.exp(total[2])
    return total


def _single_columns(marginal: MarginalLikelihood) -> tuple[Floats, Floats]:
    """Log Bayes factors and r2 from one product X'y; NaN for the terms that need more."""
    layout, partialled = marginal.layout, marginal.partialled
    log_bayes_factor, r2 = np.full((2, len(layout)), np.nan)
    if isinstance(marginal, GPriorMarginal) and len(layout):
        first = layout.columns[layout.edges[:-1]]
        products = partialled.inner(partialled.y[:, None])[0, first]
        explained = products**2 / partialled.squares[first] / partialled.rss
        # Near 1, the subtraction 1 - r2 would lose the digits that matter.
        easy = (layout.widths == 1) & (explained < 0.999)
        r2[easy] = explained[easy]
        log_bayes_factor[easy] = read_curve(
            marginal.tabulator(1e-3).up_to(min(1, marginal.most_columns)),
            1,
            r2[easy] / (1 - r2[easy]),
        )
    return log_bayes_factor, r2
