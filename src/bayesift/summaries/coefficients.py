"""Summaries and draws of the coefficients."""

import numpy as np
import pandas as pd

from bayesift.errors import BayesiftError, check_count
from bayesift.fitting.records import FitRecord
from bayesift.io.limits import check_fits
from bayesift.posterior.effects import describe_coefficients, exponentiated, tails


def coefficient_table(
    fit: FitRecord, level: float = 0.95, conditional: bool = False, exponentiate: bool = False
) -> pd.DataFrame:
    if exponentiate:
        check_ratios(fit)
    encoding = fit.data.encoding
    table = describe_coefficients(
        fit.posterior, encoding.intercept, fit.coefficient_inclusion, tails(level), conditional
    )
    table.index = pd.Index(encoding.coefficients, name="coefficient")
    return exponentiated(table) if exponentiate else table


def check_ratios(fit: FitRecord) -> None:
    if fit.family.ratio is None:
        raise BayesiftError(
            f"Odds and rate ratios need a binary or count family, not {fit.family.name}."
        )


def coefficient_draws(fit: FitRecord, n: int, seed: int) -> pd.DataFrame:
    posterior, encoding = fit.posterior, fit.data.encoding
    check_fits(8 * check_count("n", n) * len(encoding.coefficients))
    rng = np.random.default_rng(check_count("seed", seed, 0))
    draws, used = np.zeros((n, len(encoding.coefficients))), posterior.used
    draws[:, used] = posterior.draw(n, rng)
    if encoding.intercept:
        draws[:, 0] -= draws[:, used] @ posterior.centre[used]
    draws += posterior.origin
    return pd.DataFrame(draws, columns=encoding.coefficients, copy=False)
