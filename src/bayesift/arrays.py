"""Array type aliases, and typed forms of two NumPy functions."""

from typing import cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


def triangular_factor(matrix: Floats) -> Floats:
    """The R of a QR factorisation, of one matrix or of a stack."""
    return cast(Floats, np.linalg.qr(matrix, mode="r"))


def inverse_of(matrix: Floats) -> Floats:
    return cast(Floats, np.linalg.inv(matrix))
