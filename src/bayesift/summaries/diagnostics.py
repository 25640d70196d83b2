"""The usual chain diagnostics, from the models that each chain visited."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from bayesift.errors import BayesiftError
from bayesift.search.result import SearchResult

_MOST_TERMS = 200


def diagnose(result: SearchResult, names: Sequence[str]) -> pd.DataFrame:
    """A term that never changed has no R-hat. Its inclusion is still estimated, from its odds."""
    if result.chains is None:
        raise BayesiftError("This fit is exact: there are no chains to diagnose.")
    terms = np.sort(np.argsort(-result.inclusion, kind="stable")[:_MOST_TERMS])
    values = [(result.sample >= 0).sum(axis=1), *((result.sample == t).any(axis=1) for t in terms)]
    traces = np.array(values, dtype=float)[:, result.chains]
    moved = (np.ptp(traces, axis=(1, 2)) > 0) & (traces.shape[2] >= 4)
    table = np.full((len(traces), 2), np.nan)
    if moved.any():
        table[moved, 0] = array_stats.rhat(traces[moved], method="split")
        table[moved, 1] = array_stats.ess(traces[moved], method="mean")
    index = pd.Index(["(model size)", *(names[t] for t in terms)], name="term")
    return pd.DataFrame(table, index, columns=["r_hat", "ess"])
