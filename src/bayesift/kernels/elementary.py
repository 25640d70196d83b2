"""exp and log for lanes, to full precision. Calls to the C library would not be vectorised."""

import math

from bayesift.kernels.jit import inlined
from bayesift.kernels.lanes import (
    Lanes,
    Strip,
    absolute,
    floor,
    into_exponent,
    maximum,
    minimum,
    out_of_exponent,
    where,
)

BLOCKED = -1e30
"""The log weight of a model that is ruled out. Unlike -inf, it can be subtracted from itself."""
EXP_RANGE = 600.0
"""`exp` is 0 below minus this and capped above it, so that products stay normal numbers."""

_BIAS = 2.0**52 + 1023
_LOG2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12))
_REMAINDER_SERIES = _EXP_SERIES[2:]
_ATANH_SERIES = tuple(2 / power for power in range(1, 20, 2))


@inlined
def polynomial(coefficients: Strip, terms: int, x: Lanes) -> Lanes:
    """Σ coefficients[i] xⁱ by Horner's rule. Taking the terms in pairs halves the latency."""
    square, value = x * x, coefficients[terms - 1] * x + coefficients[terms - 2]
    for i in range(terms - 4, -1, -2):
        value = value * square + (coefficients[i + 1] * x + coefficients[i])
    return value


@inlined
def exp(x: Lanes) -> Lanes:
    bounded = minimum(maximum(x, -EXP_RANGE), EXP_RANGE)
    octaves = floor(bounded * (1 / _LOG2) + 0.5)
    value = polynomial(_EXP_SERIES, 12, bounded - octaves * _LOG2) * into_exponent(octaves + _BIAS)
    return where(x > -EXP_RANGE, value, 0.0)


@inlined
def exp_remainder(x: Lanes) -> Lanes:
    """exp(x) − 1 − x, also where that is tiny."""
    return where(absolute(x) < 0.2, x * x * polynomial(_REMAINDER_SERIES, 10, x), exp(x) - 1 - x)


@inlined
def _log_of_sum(x: Lanes, one: float) -> Lanes:
    """log(one + x) = k log 2 + 2 atanh(s), without rounding one + x first."""
    octaves = out_of_exponent((one + x) * math.sqrt(2)) - _BIAS
    scale = into_exponent(_BIAS - octaves)
    s = (x * scale + (one * scale - 1)) / (x * scale + (one * scale + 1))
    return octaves * _LOG2 + s * polynomial(_ATANH_SERIES, 10, s * s)


@inlined
def log(x: Lanes) -> Lanes:
    return _log_of_sum(x, 0.0)


@inlined
def log1p(x: Lanes) -> Lanes:
    return _log_of_sum(x, 1.0)
