"""Where the columns lie and how far they vary, so that effects can be told in sensible steps."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.cross_products import CrossProducts
from bayesift.design.encoding import Encoding
from bayesift.design.formula import Expression
from bayesift.design.source import Source

_MOST_READ = 200  # terms whose cells are looked at
_MOST_ROWS = 100_000


class Spreads(NamedTuple):
    """The arrays run over the columns of the terms."""

    mean: Floats
    sd: Floats  # NaN if it is not known
    is_whole: Bools
    spans: dict[str, tuple[float, ...]]  # a low and a high value of each column that has a curve

    @property
    def is_binary(self) -> Bools:
        """Any other whole numbers with this mean would vary more."""
        return np.asarray(self.is_whole & (self.sd**2 <= self.mean * (1 - self.mean) + 1e-9))


def spreads_of(
    encoding: Encoding, products: CrossProducts | None, source: Source | None, likeliest: Ints
) -> Spreads:
    """The sums alone show a 0/1 column. One with gaps needs the table, as does a curve."""
    if products is None:
        unknown = np.full(len(encoding.labels), np.nan)
        return Spreads(unknown, unknown, np.zeros(len(unknown), bool), {})
    mean, variance = products.mean[:-1], products.squares[:-1] / products.weight
    is_whole, spans = np.isclose(variance, mean * (1 - mean), 1e-9, 0), {}
    if source is not None:
        if (n := len(source.frame)) > _MOST_ROWS:
            source = source.take(np.arange(n) % (1 + n // _MOST_ROWS) == 0)
        for t in likeliest[:_MOST_READ]:
            if (term := encoding.terms[t]).plain:
                values = np.asarray(source.column(term.name))
                is_whole[encoding.span(t)] = not (values % 1 > 0).any()
        spans = {name: _span(np.asarray(source.column(name))) for name in curved(encoding)}
    return Spreads(mean, np.sqrt(variance), is_whole, spans)


def curved(encoding: Encoding) -> list[str]:
    """The table's numbers that have a spline, or several functions such as x and x²."""
    functions: dict[str, set[Expression]] = {}
    splines: set[str] = set()
    for term in encoding.terms:
        if len(term.variables) == 1 and len((v := term.variables[0]).expression.columns) == 1:
            if not term.is_by_level:
                functions.setdefault(v.expression.columns[0], set()).add(v.expression)
            splines.update(v.expression.columns if v.width > 1 else ())
    names: Iterable[str] = (n for n, own in functions.items() if len(own) > 1 or n in splines)
    return [name for name in names if encoding.column_types.get(name, "number") == "number"]


def _span(values: Floats) -> tuple[float, ...]:
    """The quartiles, unless they tie."""
    low, high = np.nanquantile(values, [0.25, 0.75], method="nearest").tolist()
    return (low, high) if low < high else (float(np.nanmin(values)), float(np.nanmax(values)))
