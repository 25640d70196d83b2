"""Fill the gaps of a design, and weigh its rows by what they have lost."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Bools, Floats, Ints, chunks_of
from bayesift.design.cross_products import CrossProducts, cross_products
from bayesift.design.encoding import Encoding
from bayesift.design.gaps.baseline import Baseline
from bayesift.design.gaps.columns import Block, most_relevant, related_columns, unrelated
from bayesift.design.gaps.labels import dealt
from bayesift.design.rows import Rows
from bayesift.design.source import Matrix, columns_with_gaps, dense, is_sparse, put
from bayesift.errors import notes_on
from bayesift.families import Family
from bayesift.fitting.gaps.joint import impute_jointly
from bayesift.fitting.gaps.outcome import OutcomeModel

_PROJECTIONS = 12
_CLEARLY = 4.0  # a z score
_FOLLOWS = (
    "The outcome is unusually high or low where these are missing: {}. Their effects rest on the "
    "rows that have them. If a blank stands for a value, such as 0 or none, fill it in."
)


class Imputation(NamedTuple):
    rows: Rows
    blocks: tuple[Block, ...]  # for the gaps of new rows
    notes: list[str]


def impute(rows: Rows, encoding: Encoding, family: Family, weight_type: str) -> Imputation:
    lacking = columns_with_gaps(rows.X)
    shares, baseline = _shares_and_baseline(rows, weight_type)
    X = _filled_singly(rows.X, lacking, baseline, shares, np.empty((len(rows), 0)))
    outcome = OutcomeModel(rows, family, baseline, shares)
    response = family.working_response(rows, None)[0]

    def products_of(columns: Matrix) -> CrossProducts:
        return cross_products(columns, response, shares).counted_as(outcome.n)

    products = products_of(X)
    core = np.sort(most_relevant(products))
    rest = unrelated([core], X.shape[1])
    others = Block(rest, products.mean[rest], products.squares[rest] / products.weight)
    values = dense(rows.X[:, core])
    missing, expected = np.isnan(values), baseline(values, shares)
    values = values - expected
    # What the baseline leaves of a column that is constant within groups is only rounding.
    left = shares @ np.nan_to_num(values) ** 2
    values[:, left < 1e-12 * products.squares[core]] *= 0
    related = related_columns(products_of(np.nan_to_num(values)))
    imputed = impute_jointly(values, expected, related, unrelated(related, len(core)), outcome)
    put(X, core, missing, imputed.values)
    X = _with_columns(X, core[imputed.moved], imputed.values[:, imputed.moved])
    blocks = *(block._replace(columns=core[block.columns]) for block in imputed.blocks), others
    # Weights would scale an error that a row shares with its neighbours in time.
    stand_ins = outcome.stand_ins
    if rows.time is not None:
        stand_ins = replace(rows, offset=rows.offset + outcome.makeup)
    notes = _informative_gaps(outcome, missing, core, encoding)
    return Imputation(with_labels(replace(stand_ins, X=X)), blocks, notes)


def impute_from_base(rows: Rows, base: Ints, weight_type: str) -> Rows:
    """For terms that are tested one at a time, which must not borrow from one another."""
    lacking = columns_with_gaps(rows.X)
    shares, baseline = _shares_and_baseline(rows, weight_type)
    own = dense(rows.X[:, base])
    own = np.nan_to_num(own - baseline(own, shares))
    own = np.column_stack([np.ones(len(rows)), own]) if len(base) else own
    X = _filled_singly(rows.X, np.setdiff1d(lacking, base), baseline, shares, own)
    X = _filled_singly(X, np.intersect1d(lacking, base), baseline, shares, own[:, :0])
    return with_labels(replace(rows, X=X))


def _with_columns(X: Matrix, columns: Ints, values: Floats) -> Matrix:
    if not len(columns):
        return X
    changed = X.tolil() if is_sparse(X) else X
    changed[:, columns] = values
    return changed.tocsc() if is_sparse(X) else changed


def with_labels(rows: Rows) -> Rows:
    if rows.levels is None or (rows.levels >= 0).all():
        return rows
    order = np.lexsort((np.ravel(rows.X.sum(axis=1)), rows.y / rows.trials))
    return replace(rows, levels=dealt(rows.levels, order, rows.X))


def _shares_and_baseline(rows: Rows, weight_type: str) -> tuple[Floats, Baseline]:
    ones = np.ones(len(rows))
    baseline = Baseline(rows, rows.weights if weight_type == "frequency" else ones)
    return ones if weight_type == "precision" else rows.weights, baseline


def _filled_singly(
    X: Matrix, lacking: Ints, baseline: Baseline, shares: Floats, predictors: Floats
) -> Matrix:
    """A copy, with each of these columns filled from its baseline and from the `predictors`."""
    X, roots = X.copy(), np.sqrt(shares)
    projector = np.linalg.pinv(predictors * roots[:, None]) * roots if predictors.size else None
    for columns in chunks_of(lacking, X.shape[0]):
        values = dense(X[:, columns])
        missing, expected = np.isnan(values), baseline(values, shares)
        left = np.nan_to_num(values - expected)
        if projector is not None:
            for _ in range(_PROJECTIONS):
                left = np.where(missing, predictors @ (projector @ left), left)
        put(X, columns, missing, left + expected)
    return X


def _informative_gaps(
    outcome: OutcomeModel, missing: Bools, columns: Ints, encoding: Encoding
) -> list[str]:
    lacking = missing.any(axis=0)
    scores = outcome.mechanism(missing[:, lacking]).follows_outcome
    clear = columns[lacking][scores**2 > _CLEARLY**2 + 2 * np.log(max(len(scores), 1))]
    terms = np.unique(encoding.column_owners[clear])
    return notes_on(_FOLLOWS, [encoding.terms[t].name for t in terms])
