"""Summaries and draws of the coefficients."""

import numpy as np
import pandas as pd

from bayesift.design.rows import Rows
from bayesift.design.terms import find_term
from bayesift.errors import BayesiftError, check_count
from bayesift.fitting.records import FitRecord
from bayesift.io.limits import check_fits
from bayesift.marginal.background.columns import in_chunks
from bayesift.posterior.effects import (
    COLUMNS,
    describe_coefficients,
    describe_effects,
    exponentiated,
    tails,
)
from bayesift.posterior.predictive import Intercepts
from bayesift.summaries.undetermined import widen_draws

_LEVELS_AT_ONCE = 4096


def coefficient_table(
    fit: FitRecord, level: float = 0.95, conditional: bool = False, exponentiate: bool = False
) -> pd.DataFrame:
    """It starts with what takes the intercept's place, if anything does."""
    if exponentiate:
        check_ratios(fit)
    encoding, ends = fit.coefficients, tails(level)
    inclusion = np.repeat(fit.coefficient_inclusion, fit.data.encoding.predictors)
    table = describe_coefficients(fit.posterior, encoding.intercept, inclusion, ends, conditional)
    table.index = pd.Index(encoding.coefficients)
    if (own := _intercepts(fit)) is not None:
        first = describe_effects(fit.posterior, own.x, own.shift, ends, noise=own.variance)
        rest = table.iloc[fit.data.encoding.predictors :]
        table = pd.concat([first.set_axis(own.names), rest]) if len(first) else rest
    table = table.rename_axis("coefficient")
    return exponentiated(table, fit.ratio_scale) if exponentiate else table


def _intercepts(fit: FitRecord) -> Intercepts | None:
    if not fit.family.has_nuisance:
        return None
    zeros = Rows.of(np.zeros((1, len(fit.data.encoding.labels))), pd.RangeIndex(1))
    return fit.predictive.intercepts(fit.centred(zeros), fit.data.outcome)


def level_table(fit: FitRecord, name: str, level: float) -> pd.DataFrame:
    factors = fit.data.encoding.by_level
    places = {name: j for j, name in enumerate(factors)}
    places |= {factor.expression.name: j for j, factor in enumerate(factors.values())}
    terms = dict.fromkeys(term.name for term in fit.data.encoding.terms)
    if (found := find_term(name, terms | places)) not in places:
        raise BayesiftError(f"{found!r} has coefficients of its own, which summary gives.")
    factor = list(factors.values())[places[found]]
    x, shift, noise = fit.levels.linear(fit.levels.of_factor(places[found]))
    ends, parts = tails(level), []
    for some in np.array_split(np.arange(len(x)), 1 + len(x) // _LEVELS_AT_ONCE):
        parts.append(describe_effects(fit.posterior, x[some], shift[some], ends, noise=noise[some]))
    table = pd.concat(parts)[COLUMNS]
    index = pd.Index(factor.levels or (), name=factor.expression.name)
    if (classes := fit.data.encoding.classes) is not None:
        index = pd.MultiIndex.from_product([index, pd.Index(classes.labels[1:], name="outcome")])
    return table.set_axis(index)


def check_ratios(fit: FitRecord) -> None:
    if fit.ratio is None:
        raise BayesiftError(
            f"Ratios need a binary or count family, not {fit.family.name}. Times, classes, "
            "the gamma family and an outcome written as log(y) have them too."
        )


def coefficient_draws(fit: FitRecord, n: int, seed: int) -> pd.DataFrame:
    posterior, encoding, width = fit.posterior, fit.coefficients, fit.data.encoding.predictors
    n_bytes = 16 * check_count("n", n) * (len(encoding.coefficients) + 2)
    check_fits(n_bytes, f"{n:,} draws", "Ask for fewer.")
    rng = np.random.default_rng(check_count("seed", seed, 0))
    draws, used = np.zeros((n, len(encoding.coefficients))), posterior.used
    draws[:, used] = w = posterior.draw(n, rng)
    if encoding.intercept:
        draws[:, 0] -= draws[:, used] @ posterior.centre[used]
    draws += posterior.origin
    for predictor in range(width):
        widen_draws(fit, draws[:, predictor::width], rng)
    if (background := posterior.background) is not None:
        for some in in_chunks(*draws.shape):
            draws[some] += background.draw(w[some], posterior.noise, rng)
    if (own := _intercepts(fit)) is None:
        return pd.DataFrame(draws, columns=encoding.coefficients, copy=False)
    noise = np.sqrt(own.variance) * rng.standard_normal((n, len(own.x)))
    draws = np.hstack([own.shift + w @ own.x.T + noise, draws[:, width:]])
    return pd.DataFrame(draws, columns=[*own.names, *encoding.coefficients[width:]], copy=False)
