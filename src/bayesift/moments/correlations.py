"""Cross-products from a published correlation matrix, and what its rounding leaves knowable."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesift.arrays import Floats, Ints
from bayesift.design.cross_products import QRCrossProducts
from bayesift.errors import BayesiftError, check_count, listing, warn
from bayesift.io import find_column
from bayesift.moments.panel import Panel

_EXACT = 2.2e-16
_ZERO = 1e-14  # eigenvalue, for each column
_NOTED_SLIP, _WORST_SLIP = 0.005, 0.7  # in standard errors; the worst adds half to a variance
_WARNED_SWING = 1.5  # in a log Bayes factor: from 0.5 to 0.8 in a probability
_ANOTHER_SAMPLE = " If the predictors' correlations come from another sample, give n_reference."
_CONTRADICT = (
    "Left out, since the correlation with the outcome contradicts those of the columns most like "
    "it, as a flipped sign does: {}. Check how each is coded in the study and in the reference "
    "sample. If it is right, name it in keep."
)
_WORTH = "The study's {0:,} rows count as {2:,}, since the reference sample has only {1:,}."


class Published(NamedTuple):
    names: list[str]  # with the target last
    products: QRCrossProducts
    rounding: float  # of the entries, unless n allows for it
    notes: tuple[str, ...]


def read_correlations(
    given: Any,
    n: int,
    target: str,
    means: Any,
    sds: Any,
    names: Sequence[str] | None,
    n_reference: int | None,
    keep: Sequence[str],
) -> Published:
    n = check_count("n", n, least=3)
    names, matrix = _matrix(given, names)
    order = np.argsort(np.array(names) == find_column(target, names), kind="stable")
    if (means is None) != (sds is None):
        raise BayesiftError("Give both means and sds, or neither.")
    mean = np.zeros(len(names)) if means is None else _by_name("means", means, names)
    sd = np.ones(len(names)) if sds is None else _by_name("sds", sds, names)
    if len(lacking := np.array(names)[~(np.isfinite(mean) & np.isfinite(sd) & (sd > 0))]):
        raise BayesiftError(f"{listing(lacking)} needs a finite mean and a positive sd.")
    keep = [find_column(name, names) for name in keep]

    notes: tuple[str, ...] = ()
    if n_reference is None:
        root, rounding = _root(matrix, names, n)[:, order], _rounding(matrix)
    else:
        rows, ordered = check_count("n_reference", n_reference, least=4), [names[i] for i in order]
        panel, kept = _consistent(matrix[np.ix_(order, order)], ordered, n, rows, keep)
        if left_out := [ordered[i] for i in np.setdiff1d(np.arange(len(names) - 1), kept)]:
            notes = (_CONTRADICT.format(listing(left_out)),)
            warn(notes[0])
        worth = panel.effective_n()
        notes += (_WORTH.format(n, rows, worth),)
        order, n, rounding = order[[*kept, -1]], worth, 0
        root = _root(panel.joint(), names, np.inf)
    root = root * sd[order] * np.sqrt(n - 1)
    products = QRCrossProducts(n, float(n), 0.0, mean[order], root)
    return Published([names[i] for i in order], products, rounding, notes)


def _consistent(
    matrix: Floats, names: list[str], n: int, rows: int, keep: list[str]
) -> tuple[Panel, Ints]:
    """The panel without the predictors that contradict the rest, and the places of the others."""
    if len(names) < 2:
        raise BayesiftError("With n_reference, the correlations need at least one predictor.")
    among = matrix[:-1, :-1]
    # Rounding, and pairs with gaps, may take the matrix this far from being semi-definite.
    _spectrum(among, names, 2 * np.sqrt(len(among)) * (_rounding(among) + 0.5 / np.sqrt(rows)))
    panel = Panel.of(matrix, n, rows, _rounding(matrix[-1]))
    kept = panel.consistent(np.isin(names[:-1], keep))
    return panel.only(kept), kept


def _spectrum(
    matrix: Floats, names: list[str], slack: float, advice: str = ""
) -> tuple[Floats, Floats]:
    values, vectors = np.linalg.eigh(matrix)
    if values[0] < -slack:
        worst = listing(names[i] for i in np.argsort(-np.abs(vectors[:, 0]))[:3])
        raise BayesiftError(
            f"The correlation matrix is not positive semi-definite (it has the eigenvalue "
            f"{values[0]:.2g}), so no data could have it. Check the entries for {worst}; pairwise "
            f"deletion and rounding are the usual causes.{advice}"
        )
    return values, vectors


def _root(matrix: Floats, names: list[str], n: float) -> Floats:
    values, vectors = _spectrum(matrix, names, 10 * _ZERO * len(names), _ANOTHER_SAMPLE)
    kept = values > _ZERO * len(names)
    if kept.sum() >= n:
        raise BayesiftError(
            f"These correlations have rank {kept.sum():,}, which n = {n:,} rows cannot give. "
            "Check n, or give the correlations unrounded."
        )
    return np.asarray((vectors[:, kept] * np.sqrt(values[kept])).T)


def _matrix(given: Any, names: Sequence[str] | None) -> tuple[list[str], Floats]:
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
    if isinstance(given, pd.DataFrame) and {*given.index} == {*given.columns}:
        matrix = matrix[given.index.get_indexer(given.columns)]
    matrix = np.where(np.isnan(matrix), matrix.T, matrix)  # Papers print one triangle.
    np.fill_diagonal(matrix, np.nan_to_num(np.diag(matrix), nan=1))
    sound = np.isclose(matrix, matrix.T, 0, 1e-6) & (np.abs(matrix) <= 1 + 1e-6)
    sound[np.diag_indices(len(names))] &= np.isclose(np.diag(matrix), 1, 0, 1e-6)
    if not sound.all():
        a, b = np.argwhere(~sound)[0]
        entries = " or ".join(dict.fromkeys([f"{matrix[a, b]:g}", f"{matrix[b, a]:g}"]))
        raise BayesiftError(
            f"The correlation of {names[a]!r} and {names[b]!r} is {entries}. A correlation "
            "matrix is symmetric, with 1 on the diagonal and nothing beyond ±1."
        )
    return names, matrix


def _by_name(what: str, given: Any, names: list[str]) -> Floats:
    if hasattr(given, "items"):
        named = {str(name): value for name, value in given.items()}
        given = [named.get(name, np.nan) for name in names]
    if np.shape(given) != (len(names),):
        raise BayesiftError(f"{what} needs one number for each of {listing(names)}.")
    return np.asarray(pd.to_numeric(pd.Series(given), errors="coerce"), dtype=float)


def _rounding(matrix: Floats) -> float:
    """Half a unit of the last digit that the entries have, in either precision of storage."""
    single = (matrix == matrix.astype(np.float32)).all()
    for digits in range(2, 6 if single else 13):
        if np.abs(matrix - matrix.round(digits)).max() < (6e-8 if single else 1e-15):
            return 0.5 * 10.0**-digits
    return 3e-8 if single else _EXACT


def check_precision(products: QRCrossProducts, rounding: float) -> list[str]:
    """Refuse if rounding rivals sampling error for a term whose inclusion is in doubt.

    Errors E in the correlations move the coefficients by R⁻¹ (E_y − E β). `slip` is the standard
    deviation of that, in standard errors. A log Bayes factor is about t² / 2, and moves by t slip.
    """
    if not rounding or products.root.shape[1] == 1:
        return []
    unit = products.root / np.sqrt(products.squares)
    half = np.linalg.pinv(unit[:, :-1], rtol=1e-8)
    inverse, beta = half @ half.T, half @ unit[:, -1]
    r, size = ((unit[:, -1] - unit[:, :-1] @ beta) ** 2).sum(), 1 + beta @ beta
    if rounding == _EXACT and r < _ZERO:
        return []  # A leak, or more columns than rows: as for the table itself.
    error = np.sqrt(np.diag(inverse) * max(r, _ZERO) / products.n)
    slip = rounding * np.sqrt(size * (inverse**2).sum(axis=1) / 3) / error
    t = np.abs(beta) / error
    doubtful = t - 3 * slip < np.sqrt(np.log(products.n)) + 2
    if r < 4 * rounding * size or (slip[doubtful] > _WORST_SLIP).any():
        raise BayesiftError(
            f"The correlations are too imprecise for an answer: with n = {products.n:,} and R² = "
            f"{1 - r:.6g}, errors of {rounding:.1g} in them could decide which terms matter. Use "
            "more digits, fewer overlapping terms, or the rows themselves."
        )
    if slip.max() < _NOTED_SLIP:
        return []
    swing = ((t + slip) * slip)[doubtful].max(initial=0)
    note = f"Rounding in the correlations moves a coefficient by about {_rough(slip.max())} "
    note += "standard errors"
    note += f", and a doubtful term's log Bayes factor by about {_rough(swing)}." if swing else "."
    if swing > _WARNED_SWING:
        warn(note := f"{note} Treat the probabilities that are not near 1 as rough.")
    return [note]


def _rough(value: float) -> str:
    return f"{float(f'{value:.1g}'):g}"
