"""The functions that a formula may call. A stored fit can call these and no others."""

from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.design.formula import statistics
from bayesift.design.formula.bases import State, b_spline, flag, natural_spline, polynomial, whole
from bayesift.design.formula.statistics import Counts
from bayesift.errors import BayesiftError, count, listing, unknown


class Contrasts(NamedTuple):
    sum_to_zero: bool = False
    reference: Any = None  # a level
    place: int | None = None  # or the reference's place among the levels, from 1


class Factor(NamedTuple):
    values: "pd.Categorical[Any]"
    sum_to_zero: bool = False
    reference: str | None = None  # the level that was asked to be first; some rows may lack it

    @property
    def levels(self) -> list[str]:
        """Those that occur."""
        return [label(level) for level in self.values.remove_unused_categories().categories]

    def check(self, name: str) -> None:
        """Call this once all the fitted rows have been seen."""
        if self.reference is not None and self.reference not in self.levels:
            raise BayesiftError(f"In {name!r}: {unknown(self.reference, self.levels, 'level')}")


def label(level: object) -> str:
    """A level's name. 2, 2.0 and "2" are one level, and so are True and 1."""
    if isinstance(level, float | np.floating | bool | np.bool_):
        return f"{float(level) + 0:.15g}"
    return str(level)


def labels(value: Any) -> Any:
    """A factor, a list or one value, as text."""
    if isinstance(value, Factor):
        return np.array([label(level) for level in value.values.categories])[value.values.codes]
    return [label(item) for item in value] if np.ndim(value) else label(value)


def days(x: str) -> float:
    """A date as its column holds it."""
    return float((np.datetime64(x) - np.datetime64("1970")) / np.timedelta64(1, "D"))


def _coded(x: Any, contr: Any = None, levels: Any = None) -> Factor:
    factor = x if isinstance(x, Factor) else Factor(pd.Categorical(x))
    contrasts = contr() if callable(contr) else contr or Contrasts()
    if not isinstance(contrasts, Contrasts):
        raise BayesiftError("the contrasts must be contr.sum or contr.treatment")
    values = factor.values.remove_unused_categories()
    given = {label(level): level for level in values.categories}
    order = list(given) if levels is None else labels(list(np.ravel(levels)))
    if unlisted := [name for name in given if name not in order]:
        raise BayesiftError(f"its levels lack {listing(unlisted)}")
    reference = factor.reference if contrasts.reference is None else label(contrasts.reference)
    if (place := contrasts.place) is not None:
        reference = order[place - 1] if place <= len(order) else f"number {place}"
    first = [given[name] for name in dict.fromkeys([reference, *order]) if name in given]
    sum_to_zero = contrasts.sum_to_zero or factor.sum_to_zero
    return Factor(values.reorder_categories(first), sum_to_zero, reference)


def _factor(x: Any, levels: Any = None, labels: Any = None, *, ordered: Any = False) -> Factor:
    factor = _coded(x, None, levels)
    if flag(ordered):
        if isinstance(x, Factor) and levels is None and not x.values.ordered:
            raise BayesiftError('text needs its levels in order, as in c("low", "medium", "high")')
        factor = factor._replace(values=factor.values.as_ordered())
    if labels is None:
        return factor
    if levels is None or len(levels) != len(labels):
        raise BayesiftError("its labels need as many levels, to say which is which")
    names = dict(zip(map(label, levels), map(label, labels), strict=True))
    return Factor(factor.values.rename_categories(lambda level: names[label(level)]))


def _interaction(*groups: Any) -> Factor:
    """One level for each combination that occurs."""
    parts = [_coded(group).values for group in groups]
    first, codes = np.zeros(1, dtype=np.int64), np.zeros(len(parts[0]), dtype=np.int64)
    for part in parts:
        joined = codes * len(part.categories) + part.codes
        _, first, codes = np.unique(joined, return_index=True, return_inverse=True)
    names = pd.Index(map(":".join, zip(*(labels(Factor(p[first])) for p in parts), strict=True)))
    if not names.is_unique:
        raise BayesiftError(f"two combinations are both called {names[names.duplicated()][0]!r}")
    return Factor(pd.Categorical.from_codes(codes, names))


def _treatment(n: Any = None, base: Any = None) -> Contrasts:
    """A number is a place, as in R. Text is a level."""
    if base is None and isinstance(n, str):
        base = n
    if base is None or isinstance(base, str):
        return Contrasts(reference=base)
    return Contrasts(place=whole(base))


def _cut(
    x: Floats, breaks: Any, labels: Any = None, *, right: bool = True, state: State, counts: Counts
) -> Any:
    if not np.ndim(breaks):
        if not state:
            edges = np.linspace(x.min(), x.max(), whole(breaks, 2) + 1)
            edges[[0, -1]] += np.ptp(x) / 1000 * np.array([-1, 1])
            state["breaks"] = edges.tolist()
        breaks = state["breaks"]
    if labels is False:
        return np.add(pd.cut(x, sorted(breaks), flag(right), labels=False), 1.0)
    if labels is None:
        shape = "({:g},{:g}]" if flag(right) else "[{:g},{:g})"
        labels = [shape.format(*ends) for ends in pairwise(sorted(breaks))]
    if np.size(labels) != len(breaks) - 1:
        raise BayesiftError("its labels must be FALSE, or one for each interval")
    names = [label(name) for name in np.ravel(labels)]
    return Factor(pd.Categorical(pd.cut(x, sorted(breaks), flag(right), labels=names)))


def _numeric(x: Any) -> Floats:
    return np.asarray(labels(x).tolist() if isinstance(x, Factor) else x, dtype=float)


def _either(test: Any, yes: Any, no: Any) -> Any:
    if isinstance(test, Factor):
        raise BayesiftError("its test must be a comparison")
    text = any(isinstance(value, Factor | str) for value in (yes, no))
    return np.where(test, labels(yes), labels(no)) if text else np.where(test, yes, no)


def _scale(
    x: Floats, center: Any = True, scale: Any = True, *, state: State, counts: Counts
) -> Floats:
    """As in R, each option is whether to do it, or the number to do it with."""
    if not state:
        if x.ndim > 1 or np.ndim(center) or np.ndim(scale):
            raise BayesiftError("it takes one column, and options that are TRUE, FALSE or a number")
        middle = statistics.mean(x, counts) if center is True else float(center)
        deviation = statistics.deviation(x, counts, middle) if scale is True else scale
        state.update(middle=middle, deviation=float(deviation or 1))
    return np.asarray((x - state["middle"]) / state["deviation"])


def _statistic(function: Callable[[Floats, Counts], Any]) -> Callable[..., float]:
    def remembered(x: Floats, *, state: State, counts: Counts) -> float:
        if not state:
            state["value"] = float(function(x, counts))
        return float(state["value"])

    return remembered


def _elementwise(ufunc: np.ufunc) -> Callable[..., Any]:
    def apply(x: Any, *others: Any) -> Any:
        if 1 + len(others) != ufunc.nin:  # One more would be NumPy's `out`, and overwrite a column.
            raise BayesiftError(f"{ufunc.__name__} takes {count(ufunc.nin, 'argument')}")
        return ufunc(*map(_numeric, (x, *others)))

    return apply


STATEFUL: dict[str, Callable[..., Any]] = {
    "bs": b_spline,
    "center": lambda x, *, state, counts: _scale(x, scale=False, state=state, counts=counts),
    "cut": _cut,
    "max": _statistic(lambda x, counts: np.max(x)),
    "mean": _statistic(statistics.mean),
    "median": _statistic(statistics.median),
    "min": _statistic(lambda x, counts: np.min(x)),
    "ns": natural_spline,
    "poly": polynomial,
    "scale": _scale,
    "sd": _statistic(statistics.deviation),
}
"""These may learn from the fitted rows, to treat new rows alike."""

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "C": _coded,
    "I": lambda x: x,
    "Sum": lambda: Contrasts(sum_to_zero=True),
    "Treatment": lambda reference=None: Contrasts(reference=reference),
    "as.Date": days,
    "as.factor": _factor,
    "as.integer": lambda x: np.trunc(_numeric(x)),
    "as.numeric": _numeric,
    "c": lambda *values: [item for v in values for item in (v if np.ndim(v) else [v])],
    "ceiling": _elementwise(np.ceil),
    "contr.sum": lambda n=None: Contrasts(sum_to_zero=True),
    "contr.treatment": _treatment,
    "factor": _factor,
    "ifelse": _either,
    "interaction": _interaction,
    "list": lambda *values: list(values),
    "log": lambda x, base=np.e: np.log(_numeric(x)) / np.log(base),
    "ordered": lambda x, levels=None, labels=None: _factor(x, levels, labels, ordered=True),
    "pmax": lambda *values: reduce(np.maximum, values),
    "pmin": lambda *values: reduce(np.minimum, values),
    "relevel": lambda x, ref: _coded(x, Contrasts(reference=ref)),
    "round": lambda x, digits=0: np.round(_numeric(x), int(digits)),
    "np.where": _either,
}
"""Arguments have R's order and names: `Boundary.knots` arrives as `boundary_knots`."""

_UFUNCS = "abs ceil cos exp expm1 floor log10 log1p log2 sign sin sqrt square tan tanh trunc"
STATEFUL |= {f"np.{name}": STATEFUL[name] for name in ("max", "mean", "median", "min")}
FUNCTIONS |= STATEFUL | {"np.round": FUNCTIONS["round"]}
FUNCTIONS |= {name: _elementwise(getattr(np, name)) for name in _UFUNCS.split()}
FUNCTIONS |= {
    f"np.{name}": _elementwise(value)
    for name, value in vars(np).items()
    if isinstance(value, np.ufunc) and value.nout == 1 and value.signature is None
}
CONSTANTS: dict[str, Any] = {"pi": np.pi, "np.pi": np.pi, "np.e": np.e}
CONSTANTS |= {"Inf": np.inf, "np.inf": np.inf}
CONSTANTS |= {"TRUE": True, "True": True, "T": True, "FALSE": False, "False": False, "F": False}
CONSTANTS |= {c: FUNCTIONS[c] for c in ("Sum", "Treatment", "contr.sum", "contr.treatment")}
