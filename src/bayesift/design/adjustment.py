"""What robust errors change: the models are fitted to stand-ins for the rows or their sums."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from bayesift.arrays import Floats
from bayesift.design.cross_products import CrossProducts, QRCrossProducts
from bayesift.design.noise import Noise
from bayesift.design.rows import Rows


class Overdispersion(NamedTuple):
    """A count's variance is the family's times scale + slope × its size.

    The size is the mean of a Poisson count, and (trials − 1) p (1 − p) for a binomial one.
    """

    scale: float = 1.0
    slope: float = 0.0

    def ratio(self, size: Floats) -> Floats:
        return self.scale + self.slope * size


@dataclass(frozen=True)
class Adjustment:
    strength: float  # from 0 for the family's own errors to 1 for the sandwich's
    fingerprint: Floats  # Marginal likelihoods are comparable only if they share it.
    overdispersion: Overdispersion | None = None
    products: CrossProducts | None = None
    discount: float = 0.0  # from 0 for least squares to 1 for Student-t errors
    noise: Noise | None = None  # of new rows, if it is not the textbook's
    design_effect: float = 1.0  # how many rows that `products` count are worth an independent one
    rows: Rows | None = None  # never stored, and nor are the next
    average_row: Floats | None = None  # its columns, and then the reference model's η there
    parameters: Mapping[str, float] = field(default_factory=dict)  # of the family, now held fixed
    intercept_variance: float = 0.0  # that `rows` leave out
    correlation: float = 0.0  # of errors one step apart in time

    @property
    def errors(self) -> str:
        if not self.strength:  # They may still follow an AR(1).
            return "normal"
        return "student-t" if self.discount else "robust"

    @property
    def is_in_full(self) -> bool:
        """Naming the errors then gives the same fit."""
        return self.strength == 1 and self.discount in (0, 1)

    def without_rows(self) -> "Adjustment":
        products = self.products if isinstance(self.products, QRCrossProducts) else None
        return replace(self, products=products, rows=None, average_row=None)
