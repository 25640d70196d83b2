"""The columns over which the background is spread evenly, and the rows that it leaves."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Floats, Ints, chunks_of
from bayesift.design.layout import TermLayout
from bayesift.design.partialling import COLLINEAR, CentredDesign, PartialledDesign
from bayesift.design.source import Matrix

_CELLS_AT_ONCE = 2**21
_COSTLY = 1e10  # products, from which single precision is worth its rounding
_HELD_CELLS = 10_000_000


def in_chunks(columns: int, height: int) -> list[Ints]:
    return chunks_of(np.arange(columns), height, _CELLS_AT_ONCE)


class Spectrum(NamedTuple):
    """Of a covariance among the rows."""

    values: Floats
    vectors: Floats

    def scaled(self, factor: float) -> "Spectrum":
        return self._replace(values=self.values * factor)


class BackgroundColumns(NamedTuple):
    """Z = the candidates' partialled columns @ `root`. It is never formed."""

    partialled: PartialledDesign
    among: Ints
    root: Matrix  # sparse, by column

    @classmethod
    def standardised(
        cls, partialled: PartialledDesign, layout: TermLayout, coding: Floats | None = None
    ) -> "BackgroundColumns":
        """Each term is orthonormal, and orthogonal to its parents, whatever its coding.

        Stacked columns are first given this `coding` of the classes, which only rotates each term.
        """
        from scipy.sparse import coo_array

        lengths = np.sqrt(partialled.squares[layout.columns])
        unit = np.divide(1, lengths, out=np.zeros(len(lengths)), where=lengths > 0)
        is_plain = (layout.widths == 1) & ~np.isin(np.arange(len(layout)), list(layout.parents))
        plain = np.flatnonzero(is_plain[layout.owner])
        entries = [(unit[plain], plain, plain)]
        for term in np.flatnonzero(~is_plain).tolist():
            terms = [*layout.parents.get(term, ()), term]
            places = np.concatenate([np.arange(*layout.edges[t : t + 2]) for t in terms])
            block, recoding = partialled[layout.columns[places]], np.diag(unit[places])
            if coding is not None:
                recoding = np.kron(np.eye(len(places) // len(coding)), coding)
                recoding *= (unit[places] > 0) / np.linalg.norm(block @ recoding, axis=0).clip(
                    1e-300
                )
            root = recoding @ _orthonormalising(block @ recoding, layout.widths[term])
            rows, columns = np.meshgrid(places, places[-root.shape[1] :], indexing="ij")
            entries.append((root.ravel(), rows.ravel(), columns.ravel()))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        whole = coo_array((values, (rows, columns)), shape=(len(unit), len(unit)))
        return cls(partialled, layout.columns, whole.tocsc())

    def scaled(self, variances: Floats | float) -> "BackgroundColumns":
        sds = np.sqrt(np.broadcast_to(variances, len(self.among)))
        return self._replace(root=self.root.multiply(sds).tocsc())

    def block(self, places: Ints) -> Floats:
        root = self.root[:, places]
        if np.array_equal(root.indices, places):
            block = self.partialled[self.among[places]]
            block *= root.data
            return block
        needed = np.unique(root.indices)
        return np.asarray(self.partialled[self.among[needed]] @ root[needed])

    def inner(self, vectors: Floats) -> Floats:
        """vectors' Z, for vectors that are orthogonal to the base."""
        return np.asarray(self.partialled.inner(vectors)[:, self.among] @ self.root)

    def spectrum(self) -> Spectrum:
        """Of Z Z', with the largest values first."""
        height = len(self.partialled.y)
        gram = np.zeros((height, height))
        is_costly = height**2 * len(self.among) >= _COSTLY
        for places in in_chunks(len(self.among), height):
            block = self.block(places).astype("f4" if is_costly else "f8", copy=False)
            gram += block @ block.T
        values, vectors = np.linalg.eigh(gram)
        values[values < 1e-12 * values[-1]] = 0
        return Spectrum(values[::-1], np.ascontiguousarray(vectors[:, ::-1]))

    def whitened(self, spectrum: Spectrum) -> PartialledDesign:
        """The whole design, with independent errors once Z times standard normals is among them."""
        own = self.partialled
        return PartialledDesign(WhitenedDesign(own.columns, spectrum), own.base, own.absorbed)


def _orthonormalising(block: Floats, width: int) -> Floats:
    """The combinations that give what the last columns add to the others an orthonormal basis."""
    before, own = block[:, :-width], block[:, -width:]
    combinations = np.vstack([-np.linalg.lstsq(before, own)[0], np.eye(width)])
    rest = block @ combinations
    return combinations @ inverse_root(rest.T @ rest)


def inverse_root(gram: Floats) -> Floats:
    """The symmetric one, of columns that have about unit length and may be dependent."""
    values, vectors = np.linalg.eigh(gram)
    kept = values > 100 * COLLINEAR
    return np.asarray((vectors[:, kept] / np.sqrt(values[kept])) @ vectors.T[kept])


class WhitenedDesign(CentredDesign):
    """The columns times (I + C)^(−½), for a covariance C. Many are whitened as they are read."""

    def __init__(self, design: CentredDesign, covariance: Spectrum) -> None:
        super().__init__(design.products, design.intercept, design.centred)
        values, vectors = covariance
        self.design, self.operator = design, (vectors / np.sqrt(1 + values)) @ vectors.T
        self.held: Floats | None = None
        if (len(self.centre) + 1) * len(values) <= _HELD_CELLS:
            self.held = design[np.arange(len(self.centre) + 1)].T @ self.operator

    def __getitem__(self, indices: Ints) -> Floats:
        return self.operator @ self.design[indices] if self.held is None else self.held[indices].T

    def inner(self, vectors: Floats) -> Floats:
        return self.design.inner(self.operator @ vectors)

    @cached_property
    def squares(self) -> Floats:
        chunks = in_chunks(len(self.centre) + 1, len(self.operator))
        squares = np.concatenate([(self[indices] ** 2).sum(axis=0) for indices in chunks])
        return np.where(self.design.squares > 0, squares, 0)
