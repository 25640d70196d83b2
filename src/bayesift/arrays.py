"""Array type aliases, and a few forms of NumPy's algebra."""

from typing import cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


def chunks_of(places: Ints, cells_each: int, cells: int = 2**22) -> list[Ints]:
    """Runs of about so many `cells` at most, which bounds the memory of a step."""
    return np.array_split(places, 1 + len(places) * cells_each // cells)


def triangular_factor(matrix: Floats) -> Floats:
    """The R of a QR factorisation, of one matrix or of a stack."""
    return cast(Floats, np.linalg.qr(matrix, mode="r"))


def inverse_of(matrix: Floats) -> Floats:
    return cast(Floats, np.linalg.inv(matrix))


def solve_scaled(matrix: Floats, vectors: Floats) -> Floats:
    """For a Gram matrix of any scale, which may be singular."""
    scale = np.sqrt(np.diag(matrix)) + 1e-300
    unit = matrix / np.outer(scale, scale) + 1e-10 * np.eye(len(matrix))
    return np.asarray((np.linalg.solve(unit, (vectors.T / scale).T).T / scale).T)


def root_of(covariances: Floats) -> Floats:
    """The symmetric roots of a stack of them."""
    variances, vectors = np.linalg.eigh(covariances)
    return np.asarray(vectors * np.sqrt(variances.clip(0))[:, None] @ vectors.swapaxes(1, 2))
