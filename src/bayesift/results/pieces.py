"""Predict a long table piece by piece, so that its columns are never all coded at once."""

import re
import warnings
from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from bayesift.design.new_rows import as_source
from bayesift.errors import BayesiftWarning, warn

Method = TypeVar("Method", bound=Callable[..., Any])

_CELLS = 2**23  # of a piece
_BY_ROW = ("y", "weights", "offset", "trials")


def in_pieces(method: Method) -> Method:
    """For a method of a fit that takes `new` rows, and gives a pandas result in their order."""

    @wraps(method)
    def whole(fit: Any, new: Any, *arguments: Any, **keywords: Any) -> Any:
        data = fit._record.data
        source = as_source(data, new)
        n, step = len(source.frame), 1 + _CELLS // (int(data.encoding.edges[-1]) + 10)
        if n <= step or source.sparse is not None:
            return method(fit, source, *arguments, **keywords)
        call = signature(method).bind(fit, source, *arguments, **keywords)
        given = call.arguments
        arrays = {r: source.beside(given[r], r) for r in _BY_ROW if np.ndim(given.get(r, 0))}
        parts = []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", BayesiftWarning)
            for start in range(0, n, step):
                given["new"] = source.slice(start, start + step)
                given |= {role: own.iloc[start : start + step] for role, own in arrays.items()}
                parts.append(method(*call.args, **call.kwargs))
        # Each piece has counted only its own rows.
        for message in {re.sub(r"[\d,]+ rows?\b", "some rows", str(w.message)): 0 for w in caught}:
            warn(message)
        return pd.concat(parts)

    return cast(Method, whole)
