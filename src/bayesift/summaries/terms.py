"""Which terms and models the posterior favours."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logit

from bayesift.design.layout import TermLayout
from bayesift.errors import BayesiftError, check_count, check_number, choose
from bayesift.fitting.records import SelectionRecord
from bayesift.posterior.joint_inclusion import HALF


def by_term(
    layout: TermLayout, values: ArrayLike, name: str, always: float = 1, left_out: float = 0
) -> pd.Series:
    """The candidates' values, among those of the terms that are always in or were left out."""
    index, candidates, forced = layout.places
    full = np.full(len(index), float(left_out))
    full[candidates], full[forced] = values, always
    return pd.Series(full, index, name=name)


def term_table(fit: SelectionRecord) -> pd.DataFrame:
    layout, result = fit.data.layout, fit.result
    with np.errstate(invalid="ignore"):
        log_bayes_factor = result.log_odds - logit(fit.prior_inclusion)
        # Odds that an extreme prior alone put beyond resolution say nothing of the evidence.
        log_bayes_factor[result.bounded & (log_bayes_factor * result.log_odds < 0)] = np.nan
    columns = [
        by_term(layout, fit.prior_inclusion, "prior_inclusion"),
        by_term(layout, result.inclusion, "inclusion"),
        by_term(layout, result.error, "inclusion_error", always=0),
        by_term(layout, log_bayes_factor, "log_bayes_factor", np.nan, np.nan),
        by_term(layout, result.bounded, "is_bound", always=0).astype(bool),
    ]
    return pd.DataFrame({column.name: column.to_numpy() for column in columns}, columns[0].index)


def top_models(fit: SelectionRecord, n: int) -> pd.DataFrame:
    result, names = fit.result, fit.data.layout.names
    log_bayes_factor, r2, log_prior = fit.averages.top_scores(check_count("n", n))
    log_probability = log_bayes_factor + log_prior - result.log_total
    best = np.argsort(-(log_bayes_factor + log_prior), kind="stable")[:n]
    terms = [tuple(names[t] for t in row if t >= 0) for row in result.sample[result.top[best]]]
    return pd.DataFrame(
        {
            "terms": terms,
            "size": list(map(len, terms)),
            "probability": np.exp(np.minimum(log_probability[best], 0)),
            "log_bayes_factor": log_bayes_factor[best] + fit.score_offset,
            "r2": r2[best],
        }
    )


def selected(fit: SelectionRecord, rule: str | None = None, fdr: float | None = None) -> list[str]:
    """The candidates to keep, in the order given."""
    layout, inclusion = fit.data.layout, fit.result.inclusion
    chosen: Iterable[int]
    if fdr is not None:
        if rule is not None:
            raise BayesiftError("Give selected a rule or an fdr, not both.")
        order = np.argsort(-inclusion.round(12), kind="stable")
        rates = np.cumsum(1 - inclusion[order]) / np.arange(1, len(order) + 1)
        # Sure terms would leave room in the rate for one that is probably false.
        chosen = order[(rates <= check_number("fdr", fdr, 0, 1)) & (inclusion[order] > HALF)]
    elif rule is None:
        kept = (t for terms, needed in fit.joint_inclusion.stand_ins() for t in terms[:needed])
        sure = np.setdiff1d(np.flatnonzero(inclusion > 0.5), fit.averages.correlation.terms)
        chosen = layout.with_parents([*kept, *sure])
    elif choose(rule, {"median": True, "best": False}, "rule"):
        chosen = np.flatnonzero(inclusion > HALF)
    else:
        return list(top_models(fit, 1)["terms"][0])
    return [layout.names[t] for t in sorted(chosen)]


def jointness(fit: SelectionRecord) -> pd.DataFrame:
    terms, joint = fit.joint_inclusion.pairs(0.01, 200)
    names = [fit.data.layout.names[t] for t in terms]
    return pd.DataFrame(joint, index=pd.Index(names, name="term"), columns=names)
