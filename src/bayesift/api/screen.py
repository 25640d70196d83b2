"""Each term alone."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bayesift.api.arguments import takes
from bayesift.arrays import Floats
from bayesift.design.spec import ModelSpec
from bayesift.errors import check_number, warn
from bayesift.fitting.options import ScreenOptions
from bayesift.fitting.prepare import prepare
from bayesift.fitting.records import Priors
from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.curves import read_curve
from bayesift.marginal.g_priors import GPriorMarginal
from bayesift.priors import Uniform, as_prior


@takes(ScreenOptions)
def screen(spec: ModelSpec, options: ScreenOptions) -> pd.DataFrame:
    """Add each term alone to the base model. The data are given as for `select`.

    Returns, by term: `r2`, `f`, `p_value`, `log_bayes_factor` and `inclusion`, with the notes in
    `.attrs["notes"]`. For binary and counts, `f` is the likelihood ratio statistic per column.
    """
    prior = Priors(as_prior(options.prior), Uniform()).prior
    prior_log_odds = logit(check_number("prior_inclusion", options.prior_inclusion, 0, 1))
    data, family = prepare(spec, options, prior.centring(True, False), heredity=False)
    marginal, layout, notes = family.marginal(data, prior), data.layout, list(data.notes)
    for warning in marginal.warnings:
        warn(warning)

    log_bayes_factor, r2 = _single_columns(marginal)
    rest = np.flatnonzero(np.isnan(r2))
    log_bayes_factor[rest], r2[rest], _ = marginal.score(rest[:, None])
    log_bayes_factor += marginal.score_offset
    r2, f, p_value = marginal.classical(np.arange(len(layout))[:, None], r2)
    table = pd.DataFrame(
        {"r2": r2, "f": f, "p_value": p_value, "log_bayes_factor": log_bayes_factor},
        index=pd.Index(layout.names, name="term"),
    ).assign(inclusion=expit(log_bayes_factor + prior_log_odds))
    if len(layout) + len(layout.always) < len(layout.reported):
        table = table.reindex([name for name in layout.reported if name not in layout.always])
        table = table.fillna({"inclusion": 0})
    table.attrs = {"notes": [*notes, *marginal.notes, *marginal.warnings], "n_rows": data.n_rows}
    return table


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
