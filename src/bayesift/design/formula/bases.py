"""Polynomials and splines, with the same columns as R's poly, bs and ns.

Each keeps in `state` what it learned from the fitted rows, as plain numbers.
"""

from typing import Any

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.formula import statistics
from bayesift.design.formula.statistics import Counts
from bayesift.errors import BayesiftError

State = dict[str, Any]

_LARGEST = 200


def whole(size: Any, least: int = 1) -> int:
    if np.ndim(size) or size % 1 or not least <= size <= _LARGEST:
        raise BayesiftError(f"its degree or size must be a whole number from {least} to {_LARGEST}")
    return int(size)


def flag(value: Any) -> bool:
    if np.ndim(value) or value not in (0, 1):
        raise BayesiftError("an option takes TRUE or FALSE. Is T or F the name of something else?")
    return bool(value)


def polynomial(
    x: Floats, degree: float = 1, raw: bool = False, *, state: State, counts: Counts
) -> Floats:
    """Orthonormal on the fitted rows, by the three-term recurrence."""
    size = whole(degree)
    if flag(raw):
        return np.asarray(x[:, None] ** np.arange(1, size + 1))
    if not state and len(np.unique(x)) <= size:
        raise BayesiftError("the degree must be less than the number of distinct values")
    first = state.setdefault("constant", statistics.size(x, counts) ** -0.5)
    steps = state.setdefault("steps", [])
    columns, length = [np.zeros(len(x)), np.full(len(x), first)], 0.0
    for k in range(size):
        centre = steps[k][0] if k < len(steps) else statistics.total(x * columns[-1] ** 2, counts)
        column = (x - centre) * columns[-1] - length * columns[-2]
        if k == len(steps):
            steps.append([centre, statistics.total(column**2, counts) ** 0.5])
        length = steps[k][1]
        columns.append(column / length)
    return np.column_stack(columns[2:])


def b_spline(
    x: Floats,
    df: float | None = None,
    knots: Any = None,
    degree: float = 3,
    *,
    boundary_knots: Any = None,
    state: State,
    counts: Counts,
) -> Floats:
    """Beyond the boundary, the outer pieces go on."""
    order = whole(degree)
    inner = 0 if df is None else whole(df, order) - order
    return np.asarray(_splines(x, inner, knots, boundary_knots, order, state, counts)(x)[:, 1:])


def natural_spline(
    x: Floats,
    df: float = 1,
    knots: Any = None,
    *,
    boundary_knots: Any = None,
    state: State,
    counts: Counts,
) -> Floats:
    """Cubic, without curvature at the boundary, and straight beyond it."""
    splines = _splines(x, whole(df) - 1, knots, boundary_knots, 3, state, counts)
    ends = splines.t[[0, -1]]
    within = np.clip(x, *ends)
    basis = splines(within) + (x - within)[:, None] * splines(within, 1)
    straight = np.linalg.qr(splines(ends, 2)[:, 1:].T, mode="complete").Q[:, 2:]
    return np.asarray(basis[:, 1:] @ straight)


def _splines(
    x: Floats, inner: int, knots: Any, boundary: Any, degree: int, state: State, counts: Counts
) -> Any:
    from scipy.interpolate import BSpline

    if not state:
        low, high = (x.min(), x.max()) if boundary is None else sorted(boundary)
        if knots is None:
            within, shares = (low <= x) & (x <= high), np.linspace(0, 1, inner + 2)[1:-1]
            counts = None if counts is None else counts[within]
            knots = statistics.quantiles(x[within], counts, shares)
        knots = np.sort(np.ravel(knots))
        whole(len(knots), 0)
        if not (low < high and np.all((low < knots) & (knots < high))):
            raise BayesiftError(
                f"its knots must lie strictly between {low:g} and {high:g}. Give other knots, or "
                "a smaller df"
            )
        state["knots"] = np.r_[[low] * (degree + 1), knots, [high] * (degree + 1)].tolist()
    return BSpline(state["knots"], np.eye(len(state["knots"]) - degree - 1), degree)
