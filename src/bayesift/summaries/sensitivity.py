"""Refit under other priors."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bayesift.errors import warn
from bayesift.fitting.records import Priors, SelectionRecord
from bayesift.fitting.selection import fit_selection
from bayesift.parallel import Workers
from bayesift.priors import (
    Adaptive,
    Bernoulli,
    BetaBinomial,
    GPrior,
    HyperGN,
    Robust,
    Uniform,
    ZellnerSiow,
    as_model_prior,
    as_prior,
    name_of,
)
from bayesift.priors.wide import LearnedSize
from bayesift.search.context import Context
from bayesift.search.space import ModelSpace
from bayesift.summaries.terms import by_term


def sensitivity(fit: SelectionRecord, priors: Any = None, model_priors: Any = None) -> pd.DataFrame:
    columns = {}
    for name, other in _alternatives(fit.priors, fit.space, priors, model_priors).items():
        result = fit.result
        if other != fit.priors:
            context = Context(Workers(fit.threads))
            result = fit_selection(fit.data, fit.family, other, fit.options, context)[0].result
            if not result.converged:
                warn(f"Under {name}: {result.notes[0]}")
        columns[name] = by_term(fit.data.layout, result.inclusion, name)
    own = by_term(fit.data.layout, fit.result.inclusion, "own")
    table = pd.DataFrame(columns).iloc[np.argsort(-own.to_numpy(), kind="stable")]
    differs = table.gt(0.5).ne(own.gt(0.5).reindex(table.index), axis=0)
    table.attrs["flips"] = list(table.index[differs.any(axis=1)])
    return table


def _alternatives(
    own: Priors, space: ModelSpace, priors: Any, model_priors: Any
) -> dict[str, Priors]:
    """Every pair of those given. With neither given, one change at a time from the fit's own."""
    if priors is None and model_priors is None:
        sparse = (
            Bernoulli(expected_size=min(5, space.candidates.main_effects / 4))
            if space.candidates.main_effects
            else Uniform()
        )
        # The flat priors select noise when the table is wide, and take long over it.
        flat = [Uniform()] if len(space) <= space.effective_n / 2 else []
        wide = (
            [BetaBinomial(expected_size=min(10, space.candidates.main_effects / 2))]
            if not flat
            else []
        )
        repeats = own.prior == Adaptive() and not isinstance(space.prior, LearnedSize)
        cauchy = [] if repeats else [ZellnerSiow()]
        usual = [own.prior, *cauchy, GPrior("unit"), GPrior("bric"), HyperGN(), Robust()]
        return {
            **{name_of(p): Priors(p, own.model_prior, own.max_size) for p in usual},
            **{
                f"{name_of(own.prior)}, {name_of(m)}": Priors(own.prior, m, own.max_size)
                for m in [*flat, *wide, sparse]
                if m != own.model_prior
            },
        }
    pairs = product(
        _named(priors, own.prior, as_prior), _named(model_priors, own.model_prior, as_model_prior)
    )
    return {
        ", ".join(filter(None, [first, second])): Priors(prior, model_prior, own.max_size)
        for (first, prior), (second, model_prior) in pairs
    }


def _named(given: Any, own: Any, convert: Any) -> Iterator[tuple[str, Any]]:
    if given is None:
        yield "", own
    elif isinstance(given, Mapping):
        yield from ((str(name), convert(value)) for name, value in given.items())
    else:
        for value in (
            given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        ):
            yield value if isinstance(value, str) else name_of(convert(value)), convert(value)
