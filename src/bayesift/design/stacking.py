"""An outcome with a linear predictor for each class, as one long regression.

The long table has all rows once for each class, class by class. With J classes beside the
reference, coefficient c of the short table has the J coefficients c J to c J + J − 1 in it. The
first J are the classes' intercepts, at the average row. Level l of a factor without columns has
the J + 1 levels from l (J + 1) on.
"""

from dataclasses import replace

import numpy as np

from bayesift.arrays import Floats, Ints, root_of
from bayesift.design.data import ModelData, products_of
from bayesift.design.encoding import Classes
from bayesift.design.layout import TermLayout
from bayesift.design.overlap import Overlap
from bayesift.design.rows import Rows
from bayesift.design.source import dense
from bayesift.io.limits import check_fits

_ADVICE = "Merge some classes, or fit each against the rest."
_COPIES = 3  # of the long table, while it is fitted


def stacked(data: ModelData) -> ModelData:
    """What the models are fitted to. That is the data themselves, for one linear predictor."""
    if (classes := data.encoding.classes) is None:
        return data
    rows = data.long_rows or stacked_rows(data.require_rows(), classes)
    width = data.encoding.predictors
    return replace(
        data,
        encoding=data.encoding.stacked,
        layout=_stacked_layout(data.layout, width),
        products=products_of(rows, "precision").counted_as(data.partialled.columns.n * width),
        rows=rows,
        checksum=None,
    )


def check_stackable(rows: int, columns: int, classes: int) -> None:
    cells = classes * rows * (columns + 1) * (classes - 1)
    check_fits(8 * _COPIES * cells, f"With {classes} classes, the table", _ADVICE)


def stacked_rows(rows: Rows, classes: Classes) -> Rows:
    """y is 1 in a row's own class, and the rows that were one row share a stratum."""
    (n, p), size = rows.X.shape, len(classes.labels)
    X = np.zeros((size * n, (p + 1) * (size - 1)), order="F")
    short = np.column_stack([np.ones(n), dense(rows.X) - classes.centre])
    for k in range(1, size):
        X[k * n : (k + 1) * n, k - 1 :: size - 1] = short
    origin = np.tile(np.arange(n), size)
    long = replace(rows, X=np.empty((n, 0)), class_offsets=None, class_blur=None)[origin]
    return replace(
        long,
        X=X,
        y=np.asarray(long.y == np.repeat(np.arange(size), n), dtype=float),
        offset=long.offset if rows.class_offsets is None else _by_class(rows.class_offsets),
        stratum=origin,
        levels=None if rows.levels is None else stacked_levels(rows.levels, size),
        class_blur=None if rows.class_blur is None else _by_class(rows.class_blur),
    )


def stacked_levels(codes: Ints, classes: int) -> Ints:
    """A level that is new or unsaid stays so."""
    return np.vstack([np.where(codes < 0, codes, codes * classes + k) for k in range(classes)])


def widened(columns: Ints, width: int) -> Ints:
    """The long table's columns, along the last axis."""
    long = columns[..., None] * width + np.arange(width)
    return np.asarray(long.reshape(*columns.shape[:-1], columns.shape[-1] * width))


def with_blur(long: Rows, covariance: Floats) -> Rows:
    """With more doubt about η, of shape (observations, classes, classes)."""
    if long.class_blur is not None:
        blur = long.class_blur.reshape(-1, *covariance.shape[:2])
        covariance = covariance + np.einsum("kid,lid->ikl", blur, blur)
    return replace(long, class_blur=_by_class(root_of(covariance)))


def class_weights(long: Rows) -> Floats:
    """Of shape (classes, observations): each one's weight, in its own class."""
    return np.asarray(long.weights * long.y).reshape(-1, np.count_nonzero(long.y))


def neutral_coding(long: Rows) -> Floats:
    """Its columns are a column's J coefficients in a coding that the data set, not the labels."""
    seen = class_weights(long)
    X = dense(long.X[-seen.shape[1] :])
    squares = ((X - np.average(X, axis=0, weights=seen.sum(axis=0))) ** 2).sum(axis=1)  # for ties
    contrasts = np.eye(len(seen))[:, np.lexsort((seen @ squares, -seen.sum(axis=1)))[1:]]
    return np.asarray(contrasts[1:] - contrasts[0])


def _by_class(values: Floats) -> Floats:
    return np.concatenate(values.swapaxes(0, 1))


def _stacked_layout(layout: TermLayout, width: int) -> TermLayout:
    vectors = np.asarray(np.kron(layout.overlap.vectors, np.eye(width)), dtype=float)
    return replace(
        layout,
        base=widened(layout.base, width),
        edges=layout.edges * width,
        columns=widened(layout.columns, width),
        overlap=Overlap(widened(layout.overlap.columns, width), vectors),
    )
