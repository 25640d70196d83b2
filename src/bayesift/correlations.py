"""Cross-products from a published correlation matrix, and what its rounding leaves knowable."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.crossproducts import Root
from bayesift.errors import BayesiftError, check_count, listing
from bayesift.evidence.rank import least_squares
from bayesift.priors.base import spread_over
from bayesift.tables import find_column

_NOTED_ERROR, _WORST_ERROR = 0.01, 0.5  # in a log Bayes factor


def read_correlations(
    given: Any, n: int, target: str, means: Any, sds: Any, names: Sequence[str] | None
) -> tuple[list[str], Root, float]:
    """Returns the names with the target last, the cross-products, and the entries' rounding."""
    check_count("n", n, least=3)
    try:
        matrix = np.array(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise BayesiftError(f"The correlations must all be numbers: {error}") from error
    names = getattr(given, "columns", None) if names is None else names
    if names is None:
        raise BayesiftError("Give the correlations as a DataFrame, or their names as names=.")
    names = [str(name) for name in names]
    if matrix.shape != (len(names), len(names)) or len({*names}) < len(names):
        raise BayesiftError(
            "The correlations must be a square matrix with one name for each column."
        )
    if isinstance(given, pd.DataFrame) and {*map(str, given.index)} == {*names}:
        matrix = matrix[pd.Index(map(str, given.index)).get_indexer(pd.Index(names))]
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)  # Papers print one triangle.
    np.fill_diagonal(matrix, np.nan_to_num(np.diag(matrix), nan=1))
    sound = np.isclose(matrix, matrix.T, 0, 1e-9) & (np.abs(matrix) <= 1 + 1e-9)
    sound[np.diag_indices(len(names))] &= np.isclose(np.diag(matrix), 1, 0, 1e-6)
    if not sound.all():
        a, b = np.argwhere(~sound)[0]
        raise BayesiftError(
            f"The correlation of {names[a]!r} and {names[b]!r} is {matrix[a, b]:g}. A correlation "
            "matrix is symmetric, with 1 on the diagonal and nothing beyond ±1."
        )
    if (means is None) != (sds is None):
        raise BayesiftError("Give both means and sds, or neither.")
    mean, sd = (
        spread_over(_plain(v), names, np.nan if means is not None else usual)
        for v, usual in [(means, 0), (sds, 1)]
    )
    if lacking := [
        name
        for name, m, s in zip(names, mean, sd, strict=True)
        if not (np.isfinite(m + s) and s > 0)
    ]:
        raise BayesiftError(f"{listing(lacking)} needs a finite mean and a positive sd.")

    values, vectors = np.linalg.eigh(matrix)
    if values[0] < -1e-13 * len(names):
        worst = listing(names[i] for i in np.argsort(-np.abs(vectors[:, 0]))[:3])
        raise BayesiftError(
            f"The correlation matrix is not positive semi-definite (it has the eigenvalue "
            f"{values[0]:.2g}), so no data could have it. Check the entries for {worst}; pairwise "
            "deletion and rounding are the usual causes."
        )
    values[values < 1e-14 * len(names)] = 0
    root = (vectors * np.sqrt(values)).T * sd * np.sqrt(n - 1)
    order = np.argsort(np.array(names) == find_column(target, names), kind="stable")
    return (
        [names[i] for i in order],
        Root(n, float(n), 0.0, mean[order], root[:, order]),
        _rounding(matrix),
    )


def _plain(values: Any) -> Any:
    return (
        {str(name): value for name, value in values.items()} if hasattr(values, "items") else values
    )


def _rounding(matrix: Floats) -> float:
    """Half a unit of the last digit that the entries have."""
    for digits in range(2, 13):
        if np.abs(matrix - matrix.round(digits)).max() < 1e-15:
            return 0.5 * 10.0**-digits
    return 3e-8 if (matrix == matrix.astype(np.float32)).all() else 2.2e-16


def check_precision(root: Root, rounding: float) -> list[str]:
    """Refuse if rounding could swing the evidence for a term whose inclusion is in doubt.

    The log Bayes factor of a term is about t² / 2, so its error is t times the error in t.
    """
    unit = root.root / np.sqrt(root.squares)
    beta, inflation, r = least_squares(unit[:, :-1], unit[:, -1])
    t = np.abs(beta) * np.sqrt(root.n / inflation / max(r, 1e-300))
    slip = rounding * np.sqrt(root.n * (1 + beta @ beta) * inflation / 3 / max(r, 1e-300))
    doubtful = (t - 3 * slip < np.sqrt(np.log(root.n)) + 3) & (inflation < 1e14)
    error = float(((t + slip) * slip)[doubtful].max(initial=0))
    error = np.inf if r < 10 * rounding * (1 + beta @ beta) else error
    if error > _WORST_ERROR:
        raise BayesiftError(
            f"The correlations are too imprecise for an answer: with n = {root.n:,} and R² = "
            f"{1 - r:.6g}, errors of {rounding:.0e} in them could decide which terms are in. Use "
            "more digits, fewer overlapping terms, or the rows themselves."
        )
    note = f"The correlations are rounded, which can move a log Bayes factor by about {error:.1g}."
    return [note] * (error > _NOTED_ERROR)
