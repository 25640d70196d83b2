"""The functions that a formula may call. A stored fit can call these and no others."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.errors import BayesiftError, unknown

State = dict[str, Any]
"""What a function learns from the rows of the fit, to treat new rows alike."""

_LARGEST_BASIS = 200


class Contrasts(NamedTuple):
    sum_to_zero: bool = False
    reference: Any = None


class Factor(NamedTuple):
    values: pd.Categorical
    sum_to_zero: bool = False


def label(level: object) -> str:
    """A level's name. 2, 2.0 and "2" are one level, and so are True and 1."""
    if isinstance(level, float | np.floating | bool | np.bool_):
        return f"{float(level):.15g}"
    return str(level)


def _factor(x: Any, contrasts: Any = None, levels: Sequence[Any] | None = None) -> Factor:
    values = x.values if isinstance(x, Factor) else pd.Categorical(x)
    contrasts = contrasts() if callable(contrasts) else contrasts or Contrasts()
    if not isinstance(contrasts, Contrasts):
        contrasts, levels = Contrasts(), contrasts
    given = {label(level): level for level in values.categories}
    first = [] if levels is None else [label(level) for level in levels]
    first = first if contrasts.reference is None else [label(contrasts.reference), *first]
    order = [name for name in dict.fromkeys([*first, *given]) if name in given]
    return Factor(values.reorder_categories([given[name] for name in order]), contrasts.sum_to_zero)


def _treatment(reference: Any = None, base: Any = None) -> Contrasts:
    return Contrasts(reference=base if reference is None else reference)


def _relevel(x: Any, ref: Any, *, state: State) -> Factor:
    factor = _factor(x, _treatment(ref))
    levels = [label(level) for level in factor.values.categories]
    if not state and label(ref) not in levels:
        raise unknown(label(ref), levels, "level")
    state["checked"] = True
    return factor


def _numeric(x: Any) -> Floats:
    return np.asarray(x.values if isinstance(x, Factor) else x).astype(float)


def _whole(size: float) -> int:
    if size != int(size) or not 1 <= size <= _LARGEST_BASIS:
        raise BayesiftError(f"a degree or df must be a whole number from 1 to {_LARGEST_BASIS}")
    return int(size)


def _scale(x: Floats, center: bool = True, scale: bool = True, *, state: State) -> Floats:
    if not state:
        middle = float(x.mean()) if center else 0.0
        deviation = float(np.sqrt(((x - middle) ** 2).sum() / (len(x) - 1)))
        state.update(middle=middle, deviation=deviation if scale and deviation else 1.0)
    return np.asarray((x - state["middle"]) / state["deviation"])


def _poly(x: Floats, degree: float = 1, raw: bool = False, *, state: State) -> Floats:
    from formulaic.transforms import poly

    if not state and len(np.unique(x)) <= degree:
        raise BayesiftError("the degree must be less than the number of distinct values")
    return np.asarray(poly(x, _whole(degree), raw=bool(raw), _state=state))


def _b_spline(
    x: Floats, df: float | None = None, knots: Any = None, degree: float = 3, *, state: State
) -> Floats:
    from formulaic.transforms import basis_spline

    size = None if df is None else _whole(df)
    knots = None if knots is None else list(np.atleast_1d(knots))
    basis = basis_spline(x, size, knots, _whole(degree), extrapolation="extend", _state=state)
    return np.column_stack(list(basis.values()))


def _natural_spline(x: Floats, df: float = 1, knots: Any = None, *, state: State) -> Floats:
    from formulaic.transforms import natural_cubic_spline

    if "inner" not in state:
        quantiles = np.linspace(0, 1, _whole(df) + 1)[1:-1]
        inner = np.quantile(x, quantiles) if knots is None else np.atleast_1d(knots)
        state["inner"] = inner.tolist()
    if not state["inner"]:
        return x
    basis = natural_cubic_spline(x, knots=state["inner"], constraints="center", _state=state)
    return np.column_stack(list(basis.values()))


STATEFUL: dict[str, Callable[..., Any]] = {
    "bs": _b_spline,
    "center": lambda x, *, state: _scale(x, scale=False, state=state),
    "cr": _natural_spline,
    "mean": lambda x, *, state: state.setdefault("value", float(np.mean(x))),
    "ns": _natural_spline,
    "poly": _poly,
    "relevel": _relevel,
    "scale": _scale,
    "sd": lambda x, *, state: state.setdefault("value", float(np.std(x, ddof=1))),
}

# Wrapped, so that a second argument cannot be NumPy's `out` and overwrite a column.
_ONE_ARGUMENT = [
    "abs",
    "ceil",
    "cos",
    "exp",
    "expm1",
    "floor",
    "log10",
    "log1p",
    "log2",
    "sign",
    "sin",
    "sqrt",
    "tan",
    "tanh",
]
STATELESS: dict[str, Callable[..., Any]] = {
    **{name: lambda x, /, *, _f=getattr(np, name): _f(x) for name in _ONE_ARGUMENT},
    "C": _factor,
    "I": lambda x: x,
    "Sum": lambda: Contrasts(sum_to_zero=True),
    "Treatment": _treatment,
    "c": lambda *values: list(values),
    "ceiling": lambda x: np.ceil(x),
    "contr.sum": lambda: Contrasts(sum_to_zero=True),
    "contr.treatment": _treatment,
    "factor": _factor,
    "ifelse": lambda test, yes, no: np.where(test, yes, no),
    "log": lambda x, base=np.e: np.log(x) / np.log(base),
    "maximum": lambda a, b: np.maximum(a, b),
    "minimum": lambda a, b: np.minimum(a, b),
    "numeric": _numeric,
    "pmax": lambda a, b: np.maximum(a, b),
    "pmin": lambda a, b: np.minimum(a, b),
    "round": lambda x, digits=0: np.round(x, int(digits)),
}
CONSTANTS = {"TRUE": True, "FALSE": False, "T": True, "F": False, "pi": np.pi}
