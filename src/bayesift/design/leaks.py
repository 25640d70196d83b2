"""Find an outcome that has no noise: a constant, or an exact function of a few columns."""

from collections.abc import Sequence

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.collinearity import EXACT_FIT, forward_path, least_squares, unit_columns
from bayesift.design.data import ModelData
from bayesift.design.partialling import PartialledDesign
from bayesift.design.source import Source
from bayesift.errors import BayesiftError, Noiseless, listing

_LONGEST_LEAK = 30  # columns, where the full model cannot be fitted
_LEAST_EVENTS = 10
_SLIPS = 0.05  # of the rarer outcome's rows: some causes of death are unknown


def check_varies(data: ModelData) -> None:
    """Refuse an outcome of which the base model leaves nothing."""
    total = data.partialled.columns.squares[-1]
    if total == 0:
        name = data.outcome.name
        raise Noiseless(f"The outcome {name!r} is constant, so there is nothing to explain.")
    if data.partialled.rss < EXACT_FIT * total:
        absorbed = [name for name in data.encoding.by_level if name in data.layout.always]
        raise _leaked(data, data.layout.base[int(data.encoding.intercept) :], absorbed)


def check_varies_within_levels(data: ModelData) -> None:
    """Refuse an outcome that is one value for each level of a factor, however often repeated."""
    rows, total = data.require_rows(), data.partialled.columns.squares[-1]
    assert rows.levels is not None
    y = rows.y - rows.offset - data.partialled.columns.y_centre
    for name, codes in zip(data.encoding.by_level, rows.levels.T, strict=True):
        if data.encoding.by_level[name].coding == "random" and codes.max() + 1 == data.n_rows:
            raise BayesiftError(
                f"Each level of {name} has one row, so its effects cannot be told from the noise. "
                "Leave it out."
            )
        means = np.bincount(codes, rows.weights * y) / np.bincount(codes, rows.weights)
        if rows.weights @ (y - means[codes]) ** 2 < EXACT_FIT * total and len(y) > len(means):
            raise _leaked(data, data.layout.base[:0], [name])


def check_leaks(data: ModelData, among: Ints) -> list[str]:
    """Refuse an outcome that some of these columns give away, and note one that nearly does."""
    among = among[data.partialled.squares[among] > 0]  # Its rows may all be outliers.
    if len(leak := _find_leak(data.partialled, among)):
        factors = data.encoding.by_level.items()
        raise _leaked(data, leak, [name for name, f in factors if f.coding == "absorbed"])
    return near_leak_notes(data, among)


def near_leak_notes(data: ModelData, among: Ints) -> list[str]:
    """A close fit is less odd in a small table, or of the one column that it was made for."""
    partialled = data.partialled
    among = among[partialled.squares[among] > 0]
    alone = partialled.inner(partialled.y[:, None])[0, among] ** 2 / partialled.squares[among]
    bar = 0.99 if partialled.df >= 25 and len(among) > 1 else 0.999
    close = among[alone > bar * partialled.rss]
    if not len(close) or partialled.df <= 4:
        return []
    return [
        f"{listing(data.encoding.coefficients[c] for c in close)} alone explains over "
        f"{100 * bar:g}% of {data.outcome.name!r}. If it is the outcome in disguise, drop it."
    ]


def blank_by_outcome(source: Source, factors: Sequence[str], y: Floats) -> list[str]:
    """Those that are filled for just one value of a 0/1 outcome, as a cause of death is.

    Their blank would become a level. `y` is NaN in the rows that are not fitted.
    """
    y = y[fitted := ~np.isnan(y)]
    rarer = min((y == 0).sum(), (y == 1).sum())
    if rarer < _LEAST_EVENTS:
        return []
    blanks = {name: source.frame[name].isna().to_numpy()[fitted] for name in factors}
    return [
        name
        for name, blank in blanks.items()
        if min((blank != y).sum(), (~blank != y).sum()) <= _SLIPS * rarer
    ]


def _leaked(data: ModelData, leak: Ints, factors: Sequence[str] = ()) -> Noiseless:
    names = [*(data.encoding.coefficients[column] for column in leak), *factors]
    weights = np.ones(1) if data.rows is None else data.rows.weights
    has_rows_aside = weights.min() < EXACT_FIT * weights.max()
    where = " in all but some outlying or incomplete rows" if has_rows_aside else ""
    error = Noiseless(
        f"The outcome {data.outcome.name!r} is an exact function of {listing(names)}{where}, which "
        "leaves no noise. Drop the columns that were computed from it or that define it."
    )
    error.columns = names
    return error


def _find_leak(partialled: PartialledDesign, among: Ints) -> Ints:
    """The few columns of which the outcome is an exact function, if there are such."""
    y, most = partialled.y / np.sqrt(partialled.rss), partialled.df // 2
    if partialled.columns.has_gram_matrix and len(among) < partialled.df:
        if least_squares(unit_columns(partialled, among), y)[2] >= EXACT_FIT:
            return among[:0]
        steps = len(among)
    else:
        steps = min(partialled.df - 1, _LONGEST_LEAK if partialled.columns.has_gram_matrix else 12)
    path, fits = forward_path(partialled, among, steps)
    if not len(fits) or fits[-1] >= EXACT_FIT:
        return among[:0]
    coefficients, inflation, _ = least_squares(unit_columns(partialled, path), y)
    needed = np.sort(path[coefficients**2 / inflation >= EXACT_FIT])
    return needed if len(needed) <= most else among[:0]
